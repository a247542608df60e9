# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gitreporestrictions.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: GitRepoRestriction
    listKind: GitRepoRestrictionList
    plural: gitreporestrictions
    singular: gitreporestriction
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .defaultServiceAccount
      name: Default-ServiceAccount
      type: string
    - jsonPath: .allowedServiceAccounts
      name: Allowed-ServiceAccounts
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A GitRepoRestriction limits the GitRepos in its namespace. An empty list allows everything.
        properties:
          allowedClientSecretNames:
            description: The credentials that may be named.
            items:
              type: string
            type: array
          allowedRepoPatterns:
            description: Regular expressions, of which one must be found in the repository's URL.
            items:
              type: string
            type: array
          allowedServiceAccounts:
            description: The service accounts that may be named.
            items:
              type: string
            type: array
          allowedTargetNamespaceSelector:
            description: Labels that the `targetNamespace` must have in the target cluster. It then must be set.
            properties:
              matchExpressions:
                description: Further terms that must all hold.
                items:
                  description: One term of a selector.
                  properties:
                    key:
                      description: The label's name.
                      type: string
                    operator:
                      description: One of In, NotIn, Exists and DoesNotExist.
                      type: string
                    values:
                      description: The values for In and NotIn. Leave it out for the other operators.
                      items:
                        type: string
                      type: array
                  required:
                  - key
                  - operator
                  type: object
                type: array
              matchLabels:
                additionalProperties:
                  type: string
                description: Labels that must be present with exactly these values.
                type: object
            type: object
          allowedTargetNamespaces:
            description: The values that `targetNamespace` may have. It then must be set.
            items:
              type: string
            type: array
          apiVersion:
            type: string
          defaultClientSecretName:
            description: The credentials for GitRepos that name none.
            type: string
          defaultServiceAccount:
            description: The service account for GitRepos that name none.
            type: string
          kind:
            type: string
          metadata:
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
