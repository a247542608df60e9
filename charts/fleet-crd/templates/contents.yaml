# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: contents.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: Content
    listKind: ContentList
    plural: contents
    singular: content
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Content holds the files of a bundle for agents to read. It is named by their digest and never changes.
        properties:
          apiVersion:
            type: string
          content:
            description: The files as JSON, compressed with gzip.
            format: byte
            type: string
          kind:
            type: string
          metadata:
            type: object
          parts:
            description: 'For files too large for one object: the Contents whose data, joined in this order, stands for `content`.'
            items:
              type: string
            type: array
          sha256sum:
            description: The SHA-256 digest of that JSON.
            type: string
          status:
            description: Whether it is in use.
            properties:
              referenceCount:
                description: How many BundleDeployments use it, and Bundles if it is in parts. It is deleted when none does and no commit retains it.
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
