# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: helmops.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    categories:
    - fleet
    kind: HelmOp
    listKind: HelmOpList
    plural: helmops
    singular: helmop
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.helm.repo
      name: Repo
      type: string
    - jsonPath: .spec.helm.chart
      name: Chart
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.display.readyBundleDeployments
      name: BundleDeployments-Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A HelmOp deploys a chart straight from a URL, a Helm repository or an OCI registry.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which chart to deploy, and where.
            properties:
              allowedTargetNamespaceSelector:
                description: Labels that the release's namespace must already have. Set from a GitRepoRestriction.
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
              contentsId:
                description: The ID of the files, if they are in OCI storage and not in `resources`. The Secret of that name says where.
                type: string
              correctDrift:
                description: Whether and how changes made in the cluster are undone.
                properties:
                  enabled:
                    description: Restores modified and missing objects.
                    type: boolean
                  force:
                    description: Replaces objects whole, which also removes fields that others added.
                    type: boolean
                  keepFailHistory:
                    description: Accepted for compatibility. A repair makes no release revision, so there is none to keep or drop.
                    type: boolean
                type: object
              createNamespace:
                description: Whether to create the release's namespace when it is absent. Defaults to true.
                type: boolean
              defaultNamespace:
                description: The namespace for objects that name none. Defaults to `default`.
                type: string
              deleteCRDResources:
                description: Lets the bundle's CRDs be deleted, and with them every resource of their kinds.
                type: boolean
              deleteNamespace:
                description: Deletes the release's namespace in the target cluster once the last bundle in it is removed.
                type: boolean
              deletionBrake:
                description: Which removals wait for approval. By default, a mass removal and the pruning of objects that hold data do.
                properties:
                  disabled:
                    description: 'Turns the brake off: neither mass removals nor objects wait for approval.'
                    type: boolean
                  maxDeployments:
                    description: |-
                      A removal is held if it takes more deployments than this, and more than `maxPercent`, of the source or of
                      one bundle. Defaults to 20.
                    format: int64
                    minimum: 0
                    type: integer
                  maxPercent:
                    description: |-
                      The share of deployments that may go without approval. Defaults to 50. Unless it is 100, removing all of
                      three or more is held whatever `maxDeployments` says.
                    format: int64
                    maximum: 100
                    minimum: 0
                    type: integer
                  protectObjects:
                    description: |-
                      Holds the pruning of a Namespace, a bound PersistentVolumeClaim, a CustomResourceDefinition that has
                      resources, and a GitRepo, HelmOp or Cluster. Defaults to true.
                    type: boolean
                  windowMinutes:
                    description: Removals within so many minutes count together. Defaults to 10.
                    format: int64
                    maximum: 1440
                    minimum: 0
                    type: integer
                type: object
              dependsOn:
                description: Bundles that must be deployed to a cluster before this one.
                items:
                  description: Other bundles that must be deployed to the same cluster first.
                  properties:
                    acceptedStates:
                      description: The states that count as done. Defaults to Ready alone.
                      items:
                        type: string
                      type: array
                    name:
                      description: The Bundle's name.
                      type: string
                    selector:
                      description: Chooses Bundles by their labels.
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
                  type: object
                type: array
              diff:
                description: Differences between git and the cluster that do not count as drift.
                properties:
                  comparePatches:
                    description: Each entry names objects, and the parts of them that are not compared.
                    items:
                      description: Parts of some objects that are not compared.
                      properties:
                        apiVersion:
                          description: The objects' apiVersion.
                          type: string
                        jsonPointers:
                          description: JSON pointers, such as `/spec/replicas`, to leave out on both sides.
                          items:
                            type: string
                          type: array
                        kind:
                          description: The objects' kind.
                          type: string
                        name:
                          description: The object's name. Empty means any.
                          type: string
                        namespace:
                          description: The objects' namespace.
                          type: string
                        operations:
                          description: JSON Patch operations to apply to both sides before comparing.
                          items:
                            description: One JSON Patch operation.
                            properties:
                              op:
                                description: Usually `remove`. `ignore` lets the whole object be missing.
                                type: string
                              path:
                                description: The JSON pointer that the operation acts on.
                                type: string
                              value:
                                description: The value, for operations that take one.
                                type: string
                            type: object
                          type: array
                      type: object
                    type: array
                type: object
              downstreamResources:
                description: |-
                  Secrets and ConfigMaps to copy from the Bundle's namespace to the release's. A Secret needs the label
                  `fleet.cattle.io/offered=true`.
                items:
                  description: An object in the Bundle's namespace to copy to each target cluster.
                  properties:
                    kind:
                      description: Secret or ConfigMap.
                      type: string
                    name:
                      description: The object's name.
                      type: string
                  type: object
                type: array
              forceSyncGeneration:
                description: Raise this number to deploy again although nothing changed.
                format: int64
                type: integer
              health:
                description: Rules that say when a custom resource is ready. Changing them causes no redeploy.
                items:
                  description: Says when objects of one kind are ready. Each expression is CEL over the object's top-level fields.
                  properties:
                    apiVersion:
                      description: The objects' apiVersion, or only their group for every version.
                      type: string
                    failed:
                      description: True when the object has failed. It is checked first.
                      type: string
                    kind:
                      description: The objects' kind.
                      type: string
                    message:
                      description: 'What to show while the object is not ready: text such as `status.message`, a condition, or a list of those.'
                      type: string
                    progressing:
                      description: True while the object is being worked on, even if `ready` is true too.
                      type: string
                    ready:
                      description: True when the object is ready, such as `status.phase == "Running"`.
                      type: string
                  type: object
                type: array
              helm:
                description: Options for the chart and for the Helm release that records every bundle.
                properties:
                  atomic:
                    description: Waits for readiness, and goes back to the previous revision if the deploy fails.
                    type: boolean
                  chart:
                    description: A folder, a chart's name in `repo`, or the URL of an archive or git repository.
                    type: string
                  disableDNS:
                    description: Turns `getHostByName` off in the chart's templates.
                    type: boolean
                  disableDependencyUpdate:
                    description: Does not download the chart's missing dependencies.
                    type: boolean
                  disablePreProcess:
                    description: Turns `${ }` templating of values off.
                    type: boolean
                  force:
                    description: Replaces objects whole instead of merging into them.
                    type: boolean
                  maxHistory:
                    description: How many release revisions to keep. Defaults to 2.
                    format: int64
                    type: integer
                  releaseName:
                    description: The release's name, at most 53 characters. Defaults to one made from the bundle's name.
                    type: string
                  repo:
                    description: The URL of a Helm repository, or an `oci://` reference.
                    type: string
                  runTests:
                    description: Runs the chart's tests once a revision is healthy. It is not Ready until they pass.
                    type: boolean
                  skipSchemaValidation:
                    description: Does not check values against the chart's `values.schema.json`.
                    type: boolean
                  takeOwnership:
                    description: Adopts objects that already exist and belong to no other bundle.
                    type: boolean
                  templateValues:
                    additionalProperties:
                      type: string
                    description: Top-level values, each given as a `${ }` template whose output is read as YAML.
                    type: object
                  timeoutSeconds:
                    description: If above 0, how long each hook may run and how long a deploy waits for readiness.
                    format: int64
                    type: integer
                  values:
                    description: Values for the chart. `${ }` templates in them are filled in for each cluster.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  valuesFiles:
                    description: Files of values, relative to the bundle. Later files win, and all win over `values`.
                    items:
                      type: string
                    type: array
                  valuesFrom:
                    description: ConfigMaps and Secrets in the target cluster with more values. Later ones win.
                    items:
                      description: A source of values in the target cluster.
                      properties:
                        configMapKeyRef:
                          description: A key of a ConfigMap.
                          properties:
                            key:
                              description: The key that holds the values. Defaults to `values.yaml`.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                            namespace:
                              description: The object's namespace. Defaults to the release's.
                              type: string
                          type: object
                        secretKeyRef:
                          description: A key of a Secret.
                          properties:
                            key:
                              description: The key that holds the values. Defaults to `values.yaml`.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                            namespace:
                              description: The object's namespace. Defaults to the release's.
                              type: string
                          type: object
                      type: object
                    type: array
                  verifiedDigest:
                    description: |-
                      The digest of the OCI manifest whose signature was verified, by which agents download a HelmOp's chart. Set by
                      the controller.
                    type: string
                  version:
                    description: The chart's version, or a range such as `^1.2`. Defaults to the newest stable one.
                    type: string
                  waitForJobs:
                    description: Makes the wait set by `timeoutSeconds` or `atomic` include Jobs.
                    type: boolean
                type: object
              helmOpOptions:
                description: How agents reach the chart, for the Bundle of a HelmOp.
                properties:
                  helmOpCABundle:
                    description: PEM certificates to trust for the repository.
                    format: byte
                    type: string
                  helmOpInsecureSkipTLSVerify:
                    description: Accepts any certificate from the repository.
                    type: boolean
                  helmOpSecretName:
                    description: The Secret with the repository's credentials.
                    type: string
                type: object
              helmSecretName:
                description: The Secret with the repository's credentials.
                type: string
              ignore:
                description: What to disregard when judging readiness.
                properties:
                  conditions:
                    description: 'A status condition that has every field of one entry, such as `{type: Active, status: "False"}`, is skipped.'
                    items:
                      additionalProperties:
                        type: string
                      type: object
                    type: array
                type: object
              insecureSkipTLSVerify:
                description: Accepts any certificate from the repository.
                type: boolean
              keepResources:
                description: Leaves the objects in the cluster when the bundle is removed.
                type: boolean
              kustomize:
                description: Options for a bundle that kustomize builds.
                properties:
                  dir:
                    description: The folder with `kustomization.yaml`, relative to the bundle.
                    type: string
                type: object
              labels:
                additionalProperties:
                  type: string
                description: Labels for its Bundle.
                type: object
              namespace:
                description: The namespace forced on every object. A cluster-scoped object is then an error.
                type: string
              namespaceAnnotations:
                additionalProperties:
                  type: string
                description: Annotations for the release's namespace. Annotations that others set stay.
                type: object
              namespaceLabels:
                additionalProperties:
                  type: string
                description: Labels for the release's namespace. Labels that others set stay.
                type: object
              overwrites:
                description: Objects that this bundle takes over from a removed one. Set by the controller.
                items:
                  description: An object that moved here from a removed bundle.
                  properties:
                    kind:
                      description: The object's kind.
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: The object's namespace.
                      type: string
                  type: object
                type: array
              paused:
                description: Holds every change and removal back. Health is still reported.
                type: boolean
              pollingInterval:
                description: How often to look for a newer version within the range, such as `5m`. Unset means never.
                type: string
              resources:
                description: The files.
                items:
                  description: One file of a bundle.
                  properties:
                    content:
                      description: Its content, encoded as `encoding` says.
                      type: string
                    encoding:
                      description: Empty for text, else `base64` or `base64+gz`; `base64+split` refers to a Content that holds all files.
                      type: string
                    name:
                      description: Its path, relative to the bundle.
                      type: string
                  type: object
                type: array
              rolloutStrategy:
                description: The order and pace in which clusters get a change.
                properties:
                  autoPartitionSize:
                    description: 'The size of each automatic partition: a number or a percentage. Defaults to 25%; 0 turns them off.'
                    x-kubernetes-int-or-string: true
                  autoPartitionThreshold:
                    description: From how many clusters on partitions are made automatically. Defaults to 200; 0 turns them off.
                    format: int64
                    type: integer
                  maxNew:
                    description: How many BundleDeployments are created in one step. Defaults to 50, or a quarter of the clusters.
                    format: int64
                    type: integer
                  maxUnavailable:
                    description: 'How many clusters may be updating or unready at a time: a number or a percentage. Defaults to 100%.'
                    x-kubernetes-int-or-string: true
                  maxUnavailablePartitions:
                    description: How many partitions may be over their limit before later ones are held back. Defaults to 0.
                    x-kubernetes-int-or-string: true
                  partitions:
                    description: Groups of clusters, in the order in which they get a change. A cluster in none of them gets nothing.
                    items:
                      description: One stage of a rollout.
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
                        maxUnavailable:
                          description: |-
                            How many of its clusters may be updating or unready while the rollout goes on. Defaults to the strategy's.
                            With neither set, all update at once and must be healthy before the next starts.
                          x-kubernetes-int-or-string: true
                        name:
                          description: A name for this entry, used in messages.
                          type: string
                        requireApproval:
                          description: It and the partitions after it get a version only after `fleetctl promote`. It needs a `name`.
                          type: boolean
                        soakTime:
                          description: How long it must stay healthy before the next starts. Defaults to the strategy's; `0s` is not at all.
                          type: string
                      type: object
                    type: array
                  skipOffline:
                    description: Lets the rollout pass offline clusters by. They catch up when they return.
                    type: boolean
                  soakTime:
                    description: How long a partition must stay healthy before the next starts, such as `10m`.
                    type: string
                type: object
              serviceAccount:
                description: The service account, in the agent's namespace, whose rights are used to deploy.
                type: string
              substitute:
                description: Replaces `${name}` in the objects of a raw or kustomize bundle.
                properties:
                  enabled:
                    description: Replaces `${name}` with the variable, or else the cluster's template value or label, of that name.
                    type: boolean
                  mentioned:
                    description: The variables that the bundle's files name. Set by the controller.
                    items:
                      type: string
                    type: array
                  variables:
                    additionalProperties:
                      type: string
                    description: Variables that win over the cluster's. A customization's are merged over the top level's.
                    type: object
                type: object
              targetCustomizationMode:
                default: FirstMatch
                description: Whether a cluster gets the first customization that matches it, or all of them in order.
                enum:
                - FirstMatch
                - AllMatches
                type: string
              targetLimits:
                description: |-
                  If set, it is an error to target a cluster that matches none of these. They are the GitRepo's targets, for a
                  `fleet.yaml` with `overrideTargets`.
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
              targetRestrictions:
                description: If set, a cluster must also match one of these, so that customizations add no clusters.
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
              targets:
                description: The clusters that get the bundle, each entry with its own options. Customizations come first.
                items:
                  description: Some clusters, and the options that differ for them.
                  properties:
                    allowedTargetNamespaceSelector:
                      description: Labels that the release's namespace must already have. Set from a GitRepoRestriction.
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
                    correctDrift:
                      description: Whether and how changes made in the cluster are undone.
                      properties:
                        enabled:
                          description: Restores modified and missing objects.
                          type: boolean
                        force:
                          description: Replaces objects whole, which also removes fields that others added.
                          type: boolean
                        keepFailHistory:
                          description: Accepted for compatibility. A repair makes no release revision, so there is none to keep or drop.
                          type: boolean
                      type: object
                    createNamespace:
                      description: Whether to create the release's namespace when it is absent. Defaults to true.
                      type: boolean
                    defaultNamespace:
                      description: The namespace for objects that name none. Defaults to `default`.
                      type: string
                    deleteCRDResources:
                      description: Lets the bundle's CRDs be deleted, and with them every resource of their kinds.
                      type: boolean
                    deleteNamespace:
                      description: Deletes the release's namespace in the target cluster once the last bundle in it is removed.
                      type: boolean
                    diff:
                      description: Differences between git and the cluster that do not count as drift.
                      properties:
                        comparePatches:
                          description: Each entry names objects, and the parts of them that are not compared.
                          items:
                            description: Parts of some objects that are not compared.
                            properties:
                              apiVersion:
                                description: The objects' apiVersion.
                                type: string
                              jsonPointers:
                                description: JSON pointers, such as `/spec/replicas`, to leave out on both sides.
                                items:
                                  type: string
                                type: array
                              kind:
                                description: The objects' kind.
                                type: string
                              name:
                                description: The object's name. Empty means any.
                                type: string
                              namespace:
                                description: The objects' namespace.
                                type: string
                              operations:
                                description: JSON Patch operations to apply to both sides before comparing.
                                items:
                                  description: One JSON Patch operation.
                                  properties:
                                    op:
                                      description: Usually `remove`. `ignore` lets the whole object be missing.
                                      type: string
                                    path:
                                      description: The JSON pointer that the operation acts on.
                                      type: string
                                    value:
                                      description: The value, for operations that take one.
                                      type: string
                                  type: object
                                type: array
                            type: object
                          type: array
                      type: object
                    doNotDeploy:
                      description: Leaves these clusters out.
                      type: boolean
                    downstreamResources:
                      description: |-
                        Secrets and ConfigMaps to copy from the Bundle's namespace to the release's. A Secret needs the label
                        `fleet.cattle.io/offered=true`.
                      items:
                        description: An object in the Bundle's namespace to copy to each target cluster.
                        properties:
                          kind:
                            description: Secret or ConfigMap.
                            type: string
                          name:
                            description: The object's name.
                            type: string
                        type: object
                      type: array
                    forceSyncGeneration:
                      description: Raise this number to deploy again although nothing changed.
                      format: int64
                      type: integer
                    health:
                      description: Rules that say when a custom resource is ready. Changing them causes no redeploy.
                      items:
                        description: Says when objects of one kind are ready. Each expression is CEL over the object's top-level fields.
                        properties:
                          apiVersion:
                            description: The objects' apiVersion, or only their group for every version.
                            type: string
                          failed:
                            description: True when the object has failed. It is checked first.
                            type: string
                          kind:
                            description: The objects' kind.
                            type: string
                          message:
                            description: 'What to show while the object is not ready: text such as `status.message`, a condition, or a list of those.'
                            type: string
                          progressing:
                            description: True while the object is being worked on, even if `ready` is true too.
                            type: string
                          ready:
                            description: True when the object is ready, such as `status.phase == "Running"`.
                            type: string
                        type: object
                      type: array
                    helm:
                      description: Options for the chart and for the Helm release that records every bundle.
                      properties:
                        atomic:
                          description: Waits for readiness, and goes back to the previous revision if the deploy fails.
                          type: boolean
                        chart:
                          description: A folder, a chart's name in `repo`, or the URL of an archive or git repository.
                          type: string
                        disableDNS:
                          description: Turns `getHostByName` off in the chart's templates.
                          type: boolean
                        disableDependencyUpdate:
                          description: Does not download the chart's missing dependencies.
                          type: boolean
                        disablePreProcess:
                          description: Turns `${ }` templating of values off.
                          type: boolean
                        force:
                          description: Replaces objects whole instead of merging into them.
                          type: boolean
                        maxHistory:
                          description: How many release revisions to keep. Defaults to 2.
                          format: int64
                          type: integer
                        releaseName:
                          description: The release's name, at most 53 characters. Defaults to one made from the bundle's name.
                          type: string
                        repo:
                          description: The URL of a Helm repository, or an `oci://` reference.
                          type: string
                        runTests:
                          description: Runs the chart's tests once a revision is healthy. It is not Ready until they pass.
                          type: boolean
                        skipSchemaValidation:
                          description: Does not check values against the chart's `values.schema.json`.
                          type: boolean
                        takeOwnership:
                          description: Adopts objects that already exist and belong to no other bundle.
                          type: boolean
                        templateValues:
                          additionalProperties:
                            type: string
                          description: Top-level values, each given as a `${ }` template whose output is read as YAML.
                          type: object
                        timeoutSeconds:
                          description: If above 0, how long each hook may run and how long a deploy waits for readiness.
                          format: int64
                          type: integer
                        values:
                          description: Values for the chart. `${ }` templates in them are filled in for each cluster.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        valuesFiles:
                          description: Files of values, relative to the bundle. Later files win, and all win over `values`.
                          items:
                            type: string
                          type: array
                        valuesFrom:
                          description: ConfigMaps and Secrets in the target cluster with more values. Later ones win.
                          items:
                            description: A source of values in the target cluster.
                            properties:
                              configMapKeyRef:
                                description: A key of a ConfigMap.
                                properties:
                                  key:
                                    description: The key that holds the values. Defaults to `values.yaml`.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                  namespace:
                                    description: The object's namespace. Defaults to the release's.
                                    type: string
                                type: object
                              secretKeyRef:
                                description: A key of a Secret.
                                properties:
                                  key:
                                    description: The key that holds the values. Defaults to `values.yaml`.
                                    type: string
                                  name:
                                    description: The object's name.
                                    type: string
                                  namespace:
                                    description: The object's namespace. Defaults to the release's.
                                    type: string
                                type: object
                            type: object
                          type: array
                        verifiedDigest:
                          description: |-
                            The digest of the OCI manifest whose signature was verified, by which agents download a HelmOp's chart. Set by
                            the controller.
                          type: string
                        version:
                          description: The chart's version, or a range such as `^1.2`. Defaults to the newest stable one.
                          type: string
                        waitForJobs:
                          description: Makes the wait set by `timeoutSeconds` or `atomic` include Jobs.
                          type: boolean
                      type: object
                    ignore:
                      description: What to disregard when judging readiness.
                      properties:
                        conditions:
                          description: 'A status condition that has every field of one entry, such as `{type: Active, status: "False"}`, is skipped.'
                          items:
                            additionalProperties:
                              type: string
                            type: object
                          type: array
                      type: object
                    keepResources:
                      description: Leaves the objects in the cluster when the bundle is removed.
                      type: boolean
                    kustomize:
                      description: Options for a bundle that kustomize builds.
                      properties:
                        dir:
                          description: The folder with `kustomization.yaml`, relative to the bundle.
                          type: string
                      type: object
                    name:
                      description: A name for this entry, used in messages.
                      type: string
                    namespace:
                      description: The namespace forced on every object. A cluster-scoped object is then an error.
                      type: string
                    namespaceAnnotations:
                      additionalProperties:
                        type: string
                      description: Annotations for the release's namespace. Annotations that others set stay.
                      type: object
                    namespaceLabels:
                      additionalProperties:
                        type: string
                      description: Labels for the release's namespace. Labels that others set stay.
                      type: object
                    overwrites:
                      description: Objects that this bundle takes over from a removed one. Set by the controller.
                      items:
                        description: An object that moved here from a removed bundle.
                        properties:
                          kind:
                            description: The object's kind.
                            type: string
                          name:
                            description: The object's name.
                            type: string
                          namespace:
                            description: The object's namespace.
                            type: string
                        type: object
                      type: array
                    serviceAccount:
                      description: The service account, in the agent's namespace, whose rights are used to deploy.
                      type: string
                    substitute:
                      description: Replaces `${name}` in the objects of a raw or kustomize bundle.
                      properties:
                        enabled:
                          description: Replaces `${name}` with the variable, or else the cluster's template value or label, of that name.
                          type: boolean
                        mentioned:
                          description: The variables that the bundle's files name. Set by the controller.
                          items:
                            type: string
                          type: array
                        variables:
                          additionalProperties:
                            type: string
                          description: Variables that win over the cluster's. A customization's are merged over the top level's.
                          type: object
                      type: object
                    yaml:
                      description: Options for a bundle of plain manifests.
                      properties:
                        overlays:
                          description: Folders under `overlays/`, applied in order. A file replaces its namesake; `x_patch.yaml` patches `x.yaml`.
                          items:
                            type: string
                          type: array
                      type: object
                  type: object
                type: array
              valuesHash:
                description: The digest of the Secret, named like the Bundle, that holds its Helm values.
                type: string
              verify:
                description: The signature that its chart must have.
                properties:
                  secretName:
                    description: A Secret with cosign public keys. The chart must come from an OCI registry, and be signed by one of them.
                    type: string
                type: object
              yaml:
                description: Options for a bundle of plain manifests.
                properties:
                  overlays:
                    description: Folders under `overlays/`, applied in order. A file replaces its namesake; `x_patch.yaml` patches `x.yaml`.
                    items:
                      type: string
                    type: array
                type: object
            type: object
          status:
            description: Which version is being deployed, and how far it has come.
            properties:
              actions:
                description: The latest promotions, rollbacks, approvals, pauses and forced updates, newest first.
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
              conditions:
                description: Ready is True when the current version is applied and healthy on every targeted cluster.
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
              deletionBrake:
                description: What the deletion brake must not forget over a restart.
                properties:
                  bundles:
                    additionalProperties:
                      description: What the deletion brake counts for one bundle.
                      properties:
                        mostHeld:
                          description: The most of its deployments that the present hold has had.
                          format: int64
                          type: integer
                        recent:
                          description: Its latest removals that went ahead without approval, oldest first.
                          items:
                            description: Deployments that were removed at one time.
                            properties:
                              count:
                                description: How many.
                                format: int64
                                type: integer
                              size:
                                description: Out of how many.
                                format: int64
                                type: integer
                              time:
                                description: When.
                                format: date-time
                                type: string
                            type: object
                          type: array
                        size:
                          description: How many deployments it had before the present change.
                          format: int64
                          type: integer
                      type: object
                    description: The same counts for each bundle that is large enough to be held, by its name.
                    type: object
                  cleared:
                    description: The IDs of the removals that may go ahead and are not over yet.
                    items:
                      type: string
                    type: array
                  heldSince:
                    description: Since when deployments have been held. Until that ends, `recent` does not lapse.
                    format: date-time
                    type: string
                  mostHeld:
                    description: The most that the limits have held at once since then, so that half a revert releases nothing.
                    format: int64
                    type: integer
                  recent:
                    description: The latest removals that went ahead without approval, oldest first.
                    items:
                      description: Deployments that were removed at one time.
                      properties:
                        count:
                          description: How many.
                          format: int64
                          type: integer
                        size:
                          description: Out of how many.
                          format: int64
                          type: integer
                        time:
                          description: When.
                          format: date-time
                          type: string
                      type: object
                    type: array
                  size:
                    description: How many deployments there were before the present change. Left out while there are too few to matter.
                    format: int64
                    type: integer
                type: object
                x-kubernetes-map-type: atomic
              desiredReadyClusters:
                description: How many clusters get at least one bundle.
                format: int64
                type: integer
              display:
                description: Short texts for tables.
                properties:
                  error:
                    description: Something has failed.
                    type: boolean
                  message:
                    description: The message of the worst deployment, or of a problem with the source.
                    type: string
                  readyBundleDeployments:
                    description: Ready deployments out of desired ones, such as `4/6`.
                    type: string
                  state:
                    description: The worst state of any deployment. Empty when all are Ready.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              heldRemovals:
                description: The removals that wait for approval.
                items:
                  description: A set of removals that waits for approval.
                  properties:
                    count:
                      description: How many.
                      format: int64
                      type: integer
                    groups:
                      description: All of them by cluster, as far as the names fit into 10 KiB.
                      items:
                        description: Clusters that would lose the same bundles, or the same objects of one bundle.
                        properties:
                          bundles:
                            description: The bundles that would be uninstalled, or the one whose objects would be deleted.
                            items:
                              type: string
                            type: array
                          clusterCount:
                            description: How many clusters there are, if `clusters` was cut short too.
                            format: int64
                            type: integer
                          clusters:
                            description: The clusters, as `namespace/name`.
                            items:
                              type: string
                            type: array
                          count:
                            description: How many bundles or objects each of the clusters would lose.
                            format: int64
                            type: integer
                          objects:
                            description: The objects that would be deleted. Empty if whole bundles are uninstalled.
                            items:
                              type: string
                            type: array
                        type: object
                      type: array
                    id:
                      description: Put this into the annotation `fleet.cattle.io/approve-removal` to release exactly this set.
                      type: string
                    items:
                      description: The first twenty of them. An agent names up to 200.
                      items:
                        type: string
                      type: array
                    kind:
                      description: 'What would be removed: Deployments or Objects.'
                      type: string
                    message:
                      description: What is held and why, in a sentence.
                      type: string
                    since:
                      description: When the hold began.
                      format: date-time
                      type: string
                  type: object
                type: array
              incompleteState:
                description: The lists here name only what is not ready, or were cut, to keep the status small. Counts are exact.
                type: boolean
              lastPollingTriggered:
                description: When a poll last gave a new result.
                format: date-time
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              pendingPromotions:
                description: The first ten versions that wait for a promotion. Those without an obstacle come first.
                items:
                  description: A version that a partition with `requireApproval` has not been given.
                  properties:
                    bundle:
                      description: The Bundle's name.
                      type: string
                    command:
                      description: The command that promotes it.
                      type: string
                    notBefore:
                      description: When the `soakTime` of the partitions before ends.
                      format: date-time
                      type: string
                    obstacle:
                      description: Why it should not be promoted yet. Empty once the partitions before have been healthy with it.
                      type: string
                    partition:
                      description: The partition's name.
                      type: string
                    version:
                      description: The version's ID.
                      type: string
                  type: object
                type: array
              perClusterResourceCounts:
                additionalProperties:
                  description: Objects by state.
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
                description: The deployed objects by state, for each cluster.
                type: object
                x-kubernetes-map-type: atomic
              problems:
                description: What could not be read or written. Whatever it had deployed stays as it is.
                items:
                  description: A fault in a source.
                  properties:
                    bundle:
                      description: The Bundle that has this problem, if the source only repeats it.
                      type: string
                    commit:
                      description: The commit that a rollback cannot return to, or that lacks a signature, if that is the problem.
                      type: string
                    message:
                      description: What is wrong, and how to fix it.
                      type: string
                    path:
                      description: The folder that it concerns. Empty if it concerns the whole source.
                      type: string
                    reason:
                      description: The cause in one word, such as FetchFailed or PathMissing.
                      type: string
                  type: object
                type: array
              readyClusters:
                description: How many of them have every bundle Ready.
                format: int64
                type: integer
              resourceCounts:
                description: The deployed objects by state, over all clusters.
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
              resources:
                description: The deployed objects, each with its state on every cluster.
                items:
                  description: One deployed object, across clusters.
                  properties:
                    apiVersion:
                      description: The object's apiVersion.
                      type: string
                    error:
                      description: It has failed on that cluster.
                      type: boolean
                    id:
                      description: Its namespace and name.
                      type: string
                    incompleteState:
                      description: '`perClusterState` does not name every cluster.'
                      type: boolean
                    kind:
                      description: The object's kind.
                      type: string
                    message:
                      description: What is wrong there.
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: The object's namespace, if it has one.
                      type: string
                    perClusterState:
                      description: The clusters, as `namespace/name`, by the object's state on them.
                      properties:
                        missing:
                          description: Where it is missing.
                          items:
                            type: string
                          type: array
                        modified:
                          description: Where it was changed.
                          items:
                            type: string
                          type: array
                        notReady:
                          description: Where it is not healthy.
                          items:
                            type: string
                          type: array
                        orphaned:
                          description: Where it should no longer be.
                          items:
                            type: string
                          type: array
                        pending:
                          description: Where it is pending.
                          items:
                            type: string
                          type: array
                        ready:
                          description: Where it is healthy and unchanged.
                          items:
                            type: string
                          type: array
                        unknown:
                          description: Where its state is not known.
                          items:
                            type: string
                          type: array
                        waitApplied:
                          description: Where it waits for a change to be applied.
                          items:
                            type: string
                          type: array
                      type: object
                    state:
                      description: Its state on the first cluster where it is not Ready, else Ready.
                      type: string
                    transitioning:
                      description: It is still being worked on there.
                      type: boolean
                    type:
                      description: Its group and kind, such as `apps.deployment`.
                      type: string
                  required:
                  - perClusterState
                  type: object
                type: array
              signatures:
                description: 'Who signed the current version: its commit or tag, and the first twenty charts.'
                items:
                  description: A signature that was verified.
                  properties:
                    key:
                      description: The key's fingerprint.
                      type: string
                    signer:
                      description: The name that the list of trusted keys has for the key.
                      type: string
                    subject:
                      description: 'What is signed: a commit, a tag, or a chart with the digest of its manifest.'
                      type: string
                  type: object
                type: array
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
              version:
                description: The chart version that the conditions and counts describe.
                type: string
              warnings:
                description: What is accepted but probably not what was meant.
                items:
                  type: string
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
