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
        description: An ImageScan finds the newest tag of an image. The hub makes one for each entry of `imageScans` in a `fleet.yaml`.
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
                description: The GitRepo whose markers may refer to it.
                type: string
              image:
                description: The image, without a tag.
                type: string
              interval:
                description: How often to scan, such as `5m`. Defaults to 15m.
                type: string
              policy:
                description: How the newest tag is chosen.
                properties:
                  alphabetical:
                    description: By the alphabet.
                    properties:
                      order:
                        description: 'The first tag in this order is chosen: with `desc`, the default, the greatest, and with `asc` the least.'
                        type: string
                    type: object
                  semver:
                    description: By semantic version, which is the default. It wins over `alphabetical`.
                    properties:
                      range:
                        description: The versions that qualify, such as `1.x`. Defaults to `*`, which leaves out prereleases.
                        type: string
                    type: object
                type: object
              secretRef:
                description: A Secret of the type `kubernetes.io/dockerconfigjson` that lists the image's registry.
                properties:
                  name:
                    description: The object's name.
                    type: string
                type: object
              suspend:
                description: Stops the scan, and leaves the marked values as they are.
                type: boolean
              tagName:
                description: The name by which markers refer to this scan.
                type: string
            required:
            - image
            - interval
            type: object
          status:
            description: What was found.
            properties:
              canonicalImageName:
                description: The image's name with its registry.
                type: string
              conditions:
                description: Ready and ImageScanned say whether the latest scan found a tag.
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
                description: When a scan last gave a new result.
                format: date-time
                type: string
              latestDigest:
                description: That image's digest.
                type: string
              latestImage:
                description: The newest image that the policy allows, with its tag.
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
