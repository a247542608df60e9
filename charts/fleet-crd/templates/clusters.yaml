# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: clusters.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: Cluster
    listKind: ClusterList
    plural: clusters
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.display.readyBundles
      name: Bundles-Ready
      type: string
    - jsonPath: .status.agent.lastSeen
      name: Last-Seen
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Cluster is one target of deployments. Its labels decide which bundles it gets.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: How the cluster joins, and how its agent runs.
            properties:
              agentAffinity:
                description: The affinity of the agent's pod.
                properties:
                  nodeAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            preference:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        properties:
                          nodeSelectorTerms:
                            items:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              agentCredentialGeneration:
                description: Raise this number to give the agent a new credential and revoke the old one.
                format: int64
                type: integer
              agentEnvVars:
                description: Environment variables for the agent's container.
                items:
                  properties:
                    name:
                      type: string
                    value:
                      type: string
                    valueFrom:
                      properties:
                        configMapKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          properties:
                            apiVersion:
                              type: string
                            fieldPath:
                              type: string
                          required:
                          - fieldPath
                          type: object
                        resourceFieldRef:
                          properties:
                            containerName:
                              type: string
                            divisor:
                              x-kubernetes-int-or-string: true
                            resource:
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                type: array
              agentNamespace:
                description: The namespace that the agent runs in. Defaults to the controller's.
                type: string
              agentPullSecrets:
                description: Secrets for pulling the agent's image.
                items:
                  description: Names an object in the same namespace.
                  properties:
                    name:
                      description: The object's name.
                      type: string
                  type: object
                type: array
              agentResources:
                description: Requests and limits for the agent's container.
                properties:
                  claims:
                    items:
                      properties:
                        name:
                          type: string
                        request:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                  requests:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                type: object
              agentSchedulingCustomization:
                description: A priority class and a disruption budget for the agent.
                properties:
                  podDisruptionBudget:
                    description: A PodDisruptionBudget to create for the agent.
                    properties:
                      maxUnavailable:
                        description: 'How many of its pods may be evicted: a number or a percentage.'
                        type: string
                      minAvailable:
                        description: 'How many of its pods must stay: a number or a percentage.'
                        type: string
                    type: object
                  priorityClass:
                    description: A PriorityClass to create for the agent.
                    properties:
                      preemptionPolicy:
                        description: PreemptLowerPriority or Never.
                        type: string
                      value:
                        description: The priority; higher is more important.
                        format: int64
                        type: integer
                    type: object
                type: object
              agentTolerations:
                description: Tolerations for the agent's pod.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    operator:
                      type: string
                    tolerationSeconds:
                      format: int64
                      type: integer
                    value:
                      type: string
                  type: object
                type: array
              clientID:
                description: The ID by which an agent claims this Cluster when it registers.
                type: string
              hostNetwork:
                description: Runs the agent in the node's network, as it must if it is to install the cluster's network plugin.
                type: boolean
              kubeConfigSecret:
                description: A Secret whose key `value` is a kubeconfig, with which the hub installs the agent.
                type: string
              kubeConfigSecretNamespace:
                description: |-
                  That Secret's namespace. Defaults to the Cluster's. A Secret elsewhere must list
                  this namespace in its annotation `fleet.cattle.io/offered-to`.
                type: string
              paused:
                description: Holds every change and removal for this cluster back. Health is still reported.
                type: boolean
              privateRepoURL:
                description: A registry to pull the agent's image from.
                type: string
              redeployAgentGeneration:
                description: Raise this number to make the hub install the agent again.
                format: int64
                type: integer
              templateValues:
                description: Data that `${ }` templates see as `.ClusterValues`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            description: The state of its agent and its bundles.
            properties:
              actions:
                description: The latest pauses, forced updates and approvals of this cluster, newest first.
                items:
                  description: Something that a person, or `autoRollback`, did.
                  properties:
                    action:
                      description: Promote, Rollback, CancelRollback, Approve, Pause, Resume or ForceUpdate.
                      type: string
                    clusters:
                      description: The first ten clusters that a rollback was limited to, as `NAMESPACE/NAME`.
                      items:
                        type: string
                      type: array
                    commit:
                      description: The commit that made the first of them.
                      type: string
                    details:
                      description: What it concerned, in words.
                      type: string
                    endedAt:
                      description: When it ended. Unset while it is in force or under way.
                      format: date-time
                      type: string
                    generation:
                      description: The generation of the spec at that time.
                      format: int64
                      type: integer
                    id:
                      description: Unique, and the same in its notification.
                      type: string
                    ids:
                      description: The IDs of the removals that were approved, or the commit that a whole GitRepo returned to.
                      items:
                        type: string
                      type: array
                    partition:
                      description: The partition of a promotion.
                      type: string
                    reason:
                      description: Why, in that user's words.
                      type: string
                    refusal:
                      description: Why the hub refused it, if it did.
                      type: string
                    time:
                      description: When the hub took it in.
                      format: date-time
                      type: string
                    user:
                      description: As the API server names them. Empty for `autoRollback`, and for a pause that was set without `fleetctl`.
                      type: string
                    versions:
                      description: The first ten versions that it concerned, as `BUNDLE@ID`.
                      items:
                        type: string
                      type: array
                  type: object
                type: array
              activeSchedule:
                description: That Schedule's window is open.
                type: boolean
              agent:
                description: What the agent says of itself.
                properties:
                  apiServerLostAt:
                    description: When it found that its own cluster's API server does not answer. Its next check-in ends that.
                    format: date-time
                    type: string
                  apis:
                    description: 'What the cluster serves: each API version and its kinds, such as `v1 Pod /Node`. `/` marks cluster scope.'
                    items:
                      type: string
                    type: array
                  capabilities:
                    description: What it can do beyond Fleet's agents.
                    items:
                      type: string
                    type: array
                  checkinInterval:
                    description: The time between its heartbeats, such as `1m`. Empty for Fleet's agents.
                    type: string
                  connectionHash:
                    description: A digest of the credential and hub certificates that it uses.
                    type: string
                  kubernetesVersion:
                    description: The cluster's Kubernetes version.
                    type: string
                  lastSeen:
                    description: When it last checked in, by its own clock.
                    format: date-time
                    type: string
                  namespace:
                    description: The namespace that it runs in.
                    type: string
                  registration:
                    description: A fingerprint of the registration whose credential it uses.
                    type: string
                  revision:
                    description: A digest of the image and settings that its pod was made from, if the hub made it.
                    type: string
                  unclaimedReleases:
                    description: Releases with neither a BundleDeployment nor a BundleRemoval. They are left running.
                    items:
                      type: string
                    type: array
                  version:
                    description: Its version. Empty for Fleet's agents.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              agentAffinityHash:
                description: A digest of the affinity that the agent was installed with.
                type: string
              agentConfigChanged:
                description: The agent's settings changed, and it is yet to be installed with them.
                type: boolean
              agentConnectionHash:
                description: A digest of the credential and hub certificates that the agent should use.
                type: string
              agentDeployedGeneration:
                description: The `redeployAgentGeneration` that was last acted on.
                format: int64
                type: integer
              agentEnvVarsHash:
                description: A digest of the environment that the agent was installed with.
                type: string
              agentHostNetwork:
                description: The agent was installed in the node's network.
                type: boolean
              agentInstallHash:
                description: A digest of all that the hub last installed the agent with.
                type: string
              agentMigrated:
                description: Fleet's record of a finished migration. Kept as it is.
                type: boolean
              agentNamespaceMigrated:
                description: Fleet's record of a finished migration. Kept as it is.
                type: boolean
              agentPrivateRepoURL:
                description: The registry that the agent was installed from.
                type: string
              agentResourcesHash:
                description: A digest of the requests and limits that the agent was installed with.
                type: string
              agentSchedulingCustomizationHash:
                description: A digest of the scheduling settings that the agent was installed with.
                type: string
              agentTLSMode:
                description: How the agent was told to check the hub's certificate.
                type: string
              agentTolerationsHash:
                description: A digest of the tolerations that the agent was installed with.
                type: string
              apiServerCAHash:
                description: A digest of the hub certificate that the agent was given.
                type: string
              apiServerURL:
                description: The hub address that the agent was given.
                type: string
              cattleNamespaceMigrated:
                description: Fleet's record of a finished migration. Kept as it is.
                type: boolean
              conditions:
                description: Ready is True when the agent is in touch and every bundle is Ready.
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
              desiredReadyGitRepos:
                description: How many GitRepos deploy to it.
                format: int64
                type: integer
              desiredReadyHelmOps:
                description: How many HelmOps deploy to it.
                format: int64
                type: integer
              display:
                description: Short texts for tables.
                properties:
                  readyBundles:
                    description: Ready bundles out of desired ones, such as `2/3`.
                    type: string
                  state:
                    description: WaitCheckIn, Offline, or the worst state of any deployment. Empty when all is well.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              garbageCollectionInterval:
                description: Fleet's record of an agent setting. Kept as it is.
                type: string
              namespace:
                description: The namespace on the hub that holds this cluster's BundleDeployments.
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              readyGitRepos:
                description: How many of them have every bundle Ready here.
                format: int64
                type: integer
              readyHelmOps:
                description: How many of them are Ready here.
                format: int64
                type: integer
              resourceCounts:
                description: Its deployed objects by state.
                properties:
                  desiredReady:
                    description: How many objects there should be.
                    format: int64
                    type: integer
                  missing:
                    description: How many are missing.
                    format: int64
                    type: integer
                  modified:
                    description: How many were changed in the cluster.
                    format: int64
                    type: integer
                  notReady:
                    description: How many are not healthy.
                    format: int64
                    type: integer
                  orphaned:
                    description: How many should no longer be there.
                    format: int64
                    type: integer
                  ready:
                    description: How many are healthy and unchanged.
                    format: int64
                    type: integer
                  unknown:
                    description: How many are in an unknown state.
                    format: int64
                    type: integer
                  waitApplied:
                    description: How many wait for a change to be applied.
                    format: int64
                    type: integer
                type: object
                x-kubernetes-map-type: atomic
              scheduled:
                description: A Schedule covers this cluster.
                type: boolean
              summary:
                description: Its deployments by state.
                properties:
                  desiredReady:
                    description: How many there should be.
                    format: int64
                    type: integer
                  errApplied:
                    description: How many could not be applied.
                    format: int64
                    type: integer
                  modified:
                    description: How many were changed in the cluster.
                    format: int64
                    type: integer
                  nonReadyResources:
                    description: Up to ten that are not Ready, worst first.
                    items:
                      description: A deployment that is not Ready.
                      properties:
                        bundleState:
                          description: The deployment's state.
                          type: string
                        cause:
                          description: The same in one word such as WaitingForHook or HookFailed, if there is one.
                          type: string
                        cluster:
                          description: The cluster, as `namespace/name`.
                          type: string
                        message:
                          description: What it waits for, or its error.
                          type: string
                        modifiedStatus:
                          description: Its objects that are missing, extra or changed.
                          items:
                            description: An object that differs from what was deployed.
                            properties:
                              apiVersion:
                                description: The object's apiVersion.
                                type: string
                              delete:
                                description: It is in the cluster, but no longer in the bundle.
                                type: boolean
                              exist:
                                description: An object of its name is there, but it is not this bundle's.
                                type: boolean
                              fields:
                                description: The first eight changed fields, such as `spec.replicas`.
                                items:
                                  type: string
                                type: array
                              kind:
                                description: The object's kind.
                                type: string
                              live:
                                description: The values that those fields have in the cluster, in the form of `patch`.
                                type: string
                              managers:
                                description: The field managers that set them, such as `kubectl-edit`.
                                items:
                                  type: string
                                type: array
                              missing:
                                description: It is not in the cluster.
                                type: boolean
                              moreFields:
                                description: How many more fields were changed.
                                format: int64
                                type: integer
                              name:
                                description: The object's name.
                                type: string
                              namespace:
                                description: The object's namespace, if it has one.
                                type: string
                              note:
                                description: Why `correctDrift` has not undone it.
                                type: string
                              patch:
                                description: The JSON merge patch that would restore it. A Secret's data is masked.
                                type: string
                              values:
                                description: The values of each of `fields`. Only a BundleDeployment has them.
                                items:
                                  description: The two values of a changed field, as JSON. Of long ones, only the part where they begin to differ is given.
                                  properties:
                                    desired:
                                      description: What was deployed. Empty if the field should be unset, and `(hidden)` if it is secret.
                                      type: string
                                    live:
                                      description: What the cluster has, in the same form.
                                      type: string
                                  type: object
                                type: array
                            type: object
                          type: array
                        name:
                          description: On a Bundle, the cluster as `namespace/name`. Elsewhere, the bundle's name.
                          type: string
                        nonReadyStatus:
                          description: Its objects that are not healthy.
                          items:
                            description: An object that is not healthy.
                            properties:
                              apiVersion:
                                description: The object's apiVersion.
                                type: string
                              cause:
                                description: The underlying reason, found in its pods and events.
                                properties:
                                  events:
                                    description: The latest three warning events about the object itself. Only a BundleDeployment has them.
                                    items:
                                      description: A Kubernetes event of the type Warning.
                                      properties:
                                        message:
                                          description: Its message. Left out if the bundle has secret values, which it might quote.
                                          type: string
                                        reason:
                                          description: Its reason, such as BackOff.
                                          type: string
                                        since:
                                          description: When it first occurred.
                                          format: date-time
                                          type: string
                                      type: object
                                    type: array
                                  failingPodCount:
                                    description: How many failing pods there are.
                                    format: int64
                                    type: integer
                                  failingPods:
                                    description: The first three of the workload's failing pods. Only a BundleDeployment has them.
                                    items:
                                      description: A pod that is not ready, and is not merely starting.
                                      properties:
                                        events:
                                          description: The latest three warning events about it.
                                          items:
                                            description: A Kubernetes event of the type Warning.
                                            properties:
                                              message:
                                                description: Its message. Left out if the bundle has secret values, which it might quote.
                                                type: string
                                              reason:
                                                description: Its reason, such as BackOff.
                                                type: string
                                              since:
                                                description: When it first occurred.
                                                format: date-time
                                                type: string
                                            type: object
                                          type: array
                                        message:
                                          description: The cause in a sentence.
                                          type: string
                                        name:
                                          description: The pod's name.
                                          type: string
                                        reason:
                                          description: The cause in one word, such as ImagePull or CrashLoop.
                                          type: string
                                        replicaSet:
                                          description: The ReplicaSet between a Deployment and this pod.
                                          type: string
                                      type: object
                                    type: array
                                  message:
                                    description: The cause in a sentence, without the pod's name, so that it reads alike on every cluster.
                                    type: string
                                  pod:
                                    description: The pod that shows it, if there is one.
                                    type: string
                                  reason:
                                    description: The cause in one word, such as ImagePull or Unschedulable.
                                    type: string
                                  since:
                                    description: When it began.
                                    format: date-time
                                    type: string
                                type: object
                              kind:
                                description: The object's kind.
                                type: string
                              name:
                                description: The object's name.
                                type: string
                              namespace:
                                description: The object's namespace, if it has one.
                                type: string
                              summary:
                                description: The verdict on it.
                                properties:
                                  error:
                                    description: It has failed.
                                    type: boolean
                                  message:
                                    description: What is missing or wrong, the underlying cause included.
                                    items:
                                      type: string
                                    type: array
                                  state:
                                    description: Its state in one word.
                                    type: string
                                  transitioning:
                                    description: It is still being worked on.
                                    type: boolean
                                type: object
                              uid:
                                description: The object's UID.
                                type: string
                            type: object
                          type: array
                        since:
                          description: When it stopped being Ready, or began to wait.
                          format: date-time
                          type: string
                      type: object
                    type: array
                  notReady:
                    description: How many are applied but not healthy.
                    format: int64
                    type: integer
                  offline:
                    description: How many are on clusters whose agent has gone silent.
                    format: int64
                    type: integer
                  outOfSync:
                    description: How many are healthy, with a change that waits for its turn.
                    format: int64
                    type: integer
                  pending:
                    description: How many have no BundleDeployment yet.
                    format: int64
                    type: integer
                  ready:
                    description: How many are applied, healthy and unchanged.
                    format: int64
                    type: integer
                  waitApplied:
                    description: How many wait for their agent to apply a change.
                    format: int64
                    type: integer
                type: object
                x-kubernetes-map-type: atomic
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
