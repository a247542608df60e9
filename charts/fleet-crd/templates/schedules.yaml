# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: schedules.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: Schedule
    listKind: ScheduleList
    plural: schedules
    singular: schedule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.schedule
      name: Schedule
      type: string
    - jsonPath: .spec.duration
      name: Duration
      type: string
    - jsonPath: .status.active
      name: Active
      type: string
    - jsonPath: .status.nextStartTime
      name: NextStart
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Schedule lets some clusters be changed only within recurring windows.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The windows and the clusters.
            properties:
              duration:
                description: How long it stays open, such as `2h`. It must close before the next one opens.
                type: string
              location:
                description: The time zone, such as `Europe/Oslo`. Defaults to the controller's.
                type: string
              schedule:
                description: When each window opens, in Quartz's cron form with seconds, such as `0 0 22 * * ?`.
                type: string
              targets:
                description: What it covers.
                properties:
                  clusters:
                    description: The clusters, from the Schedule's namespace.
                    items:
                      description: Chooses clusters. Every criterion that is set must hold; with none set, no cluster is chosen.
                      properties:
                        clusterGroup:
                          description: The name of a ClusterGroup that the cluster must belong to.
                          type: string
                        clusterGroupSelector:
                          description: Chooses, by their labels, ClusterGroups of which the cluster must belong to one.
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
                        clusterName:
                          description: The name or display name of one Cluster.
                          type: string
                        clusterSelector:
                          description: Chooses Clusters by their labels. `{}` chooses all.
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
                        name:
                          description: A name for this entry, used in messages.
                          type: string
                      type: object
                    type: array
                type: object
            type: object
          status:
            description: Whether a window is open.
            properties:
              active:
                description: A window is open.
                type: boolean
              conditions:
                description: Ready is False if the spec is invalid. The window then stays closed.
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
              matchingClusters:
                description: The names of the clusters that it covers.
                items:
                  type: string
                type: array
              nextStartTime:
                description: When the next one opens.
                format: date-time
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
