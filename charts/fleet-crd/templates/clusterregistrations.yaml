# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: clusterregistrations.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: ClusterRegistration
    listKind: ClusterRegistrationList
    plural: clusterregistrations
    singular: clusterregistration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.clusterName
      name: Cluster-Name
      type: string
    - jsonPath: .spec.clusterLabels
      name: Labels
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A ClusterRegistration is an agent's request for a credential. Agents create it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Who asks.
            properties:
              clientID:
                description: Claims the Cluster with this ID. If there is none, one is created.
                type: string
              clientRandom:
                description: A random text that names the Secret in which the credential is handed over.
                type: string
              clusterLabels:
                additionalProperties:
                  type: string
                description: Labels for a newly created Cluster.
                type: object
            type: object
          status:
            description: The hub's answer.
            properties:
              clusterName:
                description: The Cluster that the agent now serves.
                type: string
              granted:
                description: The credential has been issued.
                type: boolean
              message:
                description: Why the request is not granted.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
