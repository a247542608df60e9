# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: policies.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: Policy
    listKind: PolicyList
    plural: policies
    singular: policy
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Policy limits the GitRepos, HelmOps and Bundles in its namespace. An empty list allows everything.
        properties:
          allowNamespaceCreation:
            description: Lets bundles create their namespace although a service account is required.
            type: boolean
          allowedServiceAccounts:
            description: The service accounts that may be named.
            items:
              type: string
            type: array
          apiVersion:
            type: string
          gitRepo:
            description: Defaults and limits for GitRepos.
            properties:
              allowedClientSecretNames:
                description: The credentials that may be named.
                items:
                  type: string
                type: array
              allowedImagePatterns:
                description: Regular expressions for the whole of the images that may be scanned, with their registry and without a tag.
                items:
                  type: string
                type: array
              allowedNotificationPatterns:
                description: |-
                  Regular expressions for the whole of the addresses that notifications may be sent to, and commit statuses
                  if their Secret names an API of its own.
                items:
                  type: string
                type: array
              allowedRepoPatterns:
                description: |-
                  Regular expressions, of which one must match the whole URL of the repository and of each submodule. Charts,
                  scanned images and notifications must then match these too, or the patterns of their own.
                items:
                  type: string
                type: array
              defaultClientSecretName:
                description: The credentials for GitRepos that name none.
                type: string
              defaultServiceAccount:
                description: The service account for GitRepos that name none.
                type: string
            type: object
          helmOp:
            description: Defaults and limits for HelmOps.
            properties:
              allowedChartPatterns:
                description: Regular expressions, of which one must match the whole of `helm.chart`.
                items:
                  type: string
                type: array
              allowedHelmRepoPatterns:
                description: Regular expressions, of which one must match the whole of `helm.repo`.
                items:
                  type: string
                type: array
              allowedHelmSecretNames:
                description: The credentials that may be named.
                items:
                  type: string
                type: array
              defaultHelmSecretName:
                description: The credentials for HelmOps that name none.
                type: string
              defaultServiceAccount:
                description: The service account for HelmOps that name none.
                type: string
            type: object
          kind:
            type: string
          metadata:
            type: object
          requireServiceAccount:
            description: Everything must deploy with a service account, never with the agent's own rights.
            type: boolean
          verify:
            description: The signatures that GitRepos and HelmOps must have.
            properties:
              chartKeys:
                description: Cosign public keys, as text. Each chart must come from an OCI registry, and be signed by one of them.
                items:
                  type: string
                type: array
              gitKeys:
                description: SSH or OpenPGP public keys, as text. One of them must have signed each GitRepo's commit or tag.
                items:
                  type: string
                type: array
              requireSignedTag:
                description: Accepts only a signed tag in `revision`, and no signed commit in its place.
                type: boolean
            type: object
        type: object
    served: true
    storage: true
