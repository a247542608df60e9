# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: bundledeployments.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: BundleDeployment
    listKind: BundleDeploymentList
    plural: bundledeployments
    singular: bundledeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.display.deployed
      name: Deployed
      type: string
    - jsonPath: .status.display.monitored
      name: Monitored
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A BundleDeployment is one Bundle on one cluster. The hub writes its spec, and that cluster's agent its status.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the agent is to deploy.
            properties:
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
              dependsOn:
                description: Bundles that must be deployed to this cluster first.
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
              deploymentID:
                description: 'What to deploy: the Content''s name, a colon, and a digest of the options.'
                type: string
              downstreamResourcesGeneration:
                description: Goes up whenever a copied Secret or ConfigMap changes.
                format: int64
                type: integer
              helmChartOptions:
                description: How the agent reaches the chart of a HelmOp.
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
              ociContents:
                description: The files are in OCI storage. The Secret that is named like their ID says where.
                type: boolean
              offSchedule:
                description: The cluster is outside its Schedule's window, so the agent changes nothing.
                type: boolean
              options:
                description: The options to deploy with. Helm values are in the Secret named like this object.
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
              paused:
                description: Stops the agent from changing anything. It still reports health.
                type: boolean
              stagedDeploymentID:
                description: The ID of the change that waits for its turn in the rollout.
                type: string
              stagedOptions:
                description: The options of the change that waits for its turn in the rollout.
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
              valuesHash:
                description: The digest of the Secret with the Helm values.
                type: string
              waitingForValues:
                description: The Secret with the Helm values is not written yet, so the agent changes nothing.
                type: boolean
            type: object
            x-kubernetes-map-type: atomic
          status:
            description: What the agent last saw.
            properties:
              appliedDeploymentID:
                description: The deployment ID that was last applied in full.
                type: string
              cause:
                description: Why Deployed is not True, in one word such as WaitingForHook or HookFailed. Not every failure has one.
                type: string
              chart:
                description: The deployed chart's name and version, as `name-version`. Empty unless the bundle has a chart.
                type: string
              completedJobs:
                description: Jobs that were seen complete, so that their expiry is not drift.
                items:
                  type: string
                type: array
              conditions:
                description: Deployed, Installed, Monitored and Ready. Deployed is Unknown while the agent waits, and says for what.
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
              display:
                description: Short texts for tables.
                properties:
                  deployed:
                    description: The status of the condition Deployed, or its error.
                    type: string
                  monitored:
                    description: The status of the condition Monitored, or its error.
                    type: string
                  state:
                    description: Ready, NotReady, Modified, OutOfSync, WaitApplied or ErrApplied.
                    type: string
                type: object
              downstreamResourcesGeneration:
                description: The `downstreamResourcesGeneration` that was last applied.
                format: int64
                type: integer
              heldRemovals:
                description: The objects whose deletion waits for approval.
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
              images:
                description: The first twenty images that its workloads run, in order of name.
                items:
                  type: string
                type: array
              incompleteState:
                description: One of the lists here was cut short. The counts are still exact.
                type: boolean
              lastReadyDeploymentID:
                description: The deployment ID that was last found applied and healthy.
                type: string
              modifiedStatus:
                description: The first ten objects that are missing, extra or changed.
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
              nonModified:
                description: No object is missing, extra or changed.
                type: boolean
              nonReadyStatus:
                description: The first ten objects that are not healthy.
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
              observedGeneration:
                description: The generation of the spec that this report is about.
                format: int64
                type: integer
              ready:
                description: Every deployed object is healthy.
                type: boolean
              release:
                description: The Helm release, as `namespace/name:revision`.
                type: string
              resourceCounts:
                description: The deployed objects by state.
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
              resources:
                description: The deployed objects.
                items:
                  description: An object that a bundle put in the cluster.
                  properties:
                    apiVersion:
                      description: The object's apiVersion.
                      type: string
                    createdAt:
                      description: When it was created.
                      format: date-time
                      type: string
                    kind:
                      description: The object's kind.
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: The object's namespace, if it has one.
                      type: string
                    note:
                      description: A remark on an object that counts as ready, such as that a Job is suspended.
                      type: string
                  type: object
                type: array
              syncGeneration:
                description: The `forceSyncGeneration` that was last applied.
                format: int64
                type: integer
              warnings:
                description: Things worth knowing that do not keep the deployment from being ready.
                items:
                  type: string
                type: array
            type: object
            x-kubernetes-map-type: atomic
        type: object
    served: true
    storage: true
    subresources:
      status: {}
