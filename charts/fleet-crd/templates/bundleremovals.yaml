# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: bundleremovals.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    kind: BundleRemoval
    listKind: BundleRemovalList
    plural: bundleremovals
    singular: bundleremoval
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A BundleRemoval tells an agent to uninstall the bundle of its name. The agent deletes it when that is done.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to remove, and why.
            properties:
              deliberate:
                description: |-
                  Somebody deleted the GitRepo, HelmOp or Bundle itself. Only data, and what is not the bundle's, is then
                  held.
                type: boolean
              dependsOn:
                description: The bundles that it depended on, which are removed after it.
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
              deploymentUID:
                description: The UID of the removed BundleDeployment. One of the same name with another UID cancels the removal.
                type: string
              options:
                description: The options that the bundle was last given.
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
              protectObjects:
                description: Objects that hold data are deleted only after approval.
                type: boolean
              reason:
                description: Why the hub removes the bundle.
                type: string
            type: object
          status:
            description: What the agent is waiting for.
            properties:
              conditions:
                description: Ready is False until the uninstall has finished, and says what it waits for.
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
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
