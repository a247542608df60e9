# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: imagescans.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: ImageScan
    listKind: ImageScanList
    plural: imagescans
    singular: imagescan
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.image
      name: Repository
      type: string
    - jsonPath: .status.latestTag
      name: Latest
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An ImageScan asks for new image tags to be committed to git. It is unsupported, and its status says so.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which image to scan.
            properties:
              gitrepoName:
                description: The GitRepo that it belongs to.
                type: string
              image:
                description: The image, without a tag.
                type: string
              interval:
                description: How often to scan.
                type: string
              policy:
                description: How the newest tag is chosen.
                properties:
                  alphabetical:
                    description: By the alphabet.
                    properties:
                      order:
                        description: '`asc` or `desc`.'
                        type: string
                    type: object
                  semver:
                    description: By semantic version.
                    properties:
                      range:
                        description: The versions that qualify.
                        type: string
                    type: object
                type: object
              secretRef:
                description: The Secret with the registry's credentials.
                properties:
                  name:
                    description: The object's name.
                    type: string
                type: object
              suspend:
                description: Stops the scan.
                type: boolean
              tagName:
                description: The name by which manifests refer to this scan.
                type: string
            required:
            - image
            - interval
            type: object
          status:
            description: Says that image scans are unsupported.
            properties:
              canonicalImageName:
                description: The image's name with its registry.
                type: string
              conditions:
                description: Ready is False with the reason Unsupported.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      type: string
                    lastUpdateTime:
                      description: When the status, reason or message last changed.
                      type: string
                    message:
                      description: The cause in full.
                      type: string
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              lastScanTime:
                description: When Fleet last scanned.
                format: date-time
                type: string
              latestDigest:
                description: That image's digest.
                type: string
              latestImage:
                description: The image that Fleet last found.
                type: string
              latestTag:
                description: That image's tag.
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
