# Generated from crds/src.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gitrepos.fleet.cattle.io
spec:
  group: fleet.cattle.io
  names:
    categories:
    - fleet
    kind: GitRepo
    listKind: GitRepoList
    plural: gitrepos
    singular: gitrepo
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.repo
      name: Repo
      type: string
    - jsonPath: .status.commit
      name: Commit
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
        description: A GitRepo deploys the folders of a git repository to the clusters that it targets, and follows new commits.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which repository to deploy, and where.
            properties:
              allowOverrideTargets:
                description: Lets `overrideTargets` in a `fleet.yaml` reach clusters that `targets` leaves out.
                type: boolean
              autoRollback:
                description: Whether and when the hub takes a bad version of a bundle back by itself.
                properties:
                  deadline:
                    description: How long a cluster may take to become ready once it has the version. Defaults to 10m; `0s` is no limit.
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  enabled:
                    description: Turns it on.
                    type: boolean
                  failureGrace:
                    description: How long a failure must last to count, such as `2m`. Defaults to 30s.
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  maxFailedPercent:
                    description: A version is rolled back if it is bad on more than this share of the clusters it has reached. Defaults to 25.
                    format: int64
                    maximum: 99
                    minimum: 0
                    type: integer
                type: object
              branch:
                description: |-
                  The branch to follow. Defaults to `master` if there is one, else to the repository's default branch. The
                  GitRepo then keeps to the branch that it first found.
                type: string
              bundles:
                description: Names each bundle's folder and options file, in place of `paths` and the search for `fleet.yaml`.
                items:
                  description: One bundle of a repository.
                  properties:
                    base:
                      description: Its folder.
                      type: string
                    options:
                      description: The file to use in place of `fleet.yaml`, relative to that folder.
                      type: string
                  type: object
                type: array
              caBundle:
                description: PEM certificates to trust for the repository.
                format: byte
                type: string
              clientSecretName:
                description: The Secret with the repository's credentials. Defaults to `gitcredential`, if that is meant for its host.
                type: string
              commitStatus:
                description: Sets a status on each commit at GitHub, GitLab or Gitea, which shows how far the commit has come.
                properties:
                  prefix:
                    description: The status is named `PREFIX/NAMESPACE/NAME`. Defaults to `fleet`; give each hub its own.
                    pattern: ^[A-Za-z0-9._-]{0,40}$
                    type: string
                  provider:
                    description: |-
                      The host's software: `github`, `gitlab`, `gitea` or `forgejo`. It may be left out for github.com, ghe.com,
                      gitlab.com, gitea.com and codeberg.org.
                    enum:
                    - github
                    - gitlab
                    - gitea
                    - forgejo
                    type: string
                  secretName:
                    description: |-
                      A Secret with a `token`, a `password` or a GitHub App, and perhaps an `api_url`. Defaults to the
                      repository's credentials.
                    type: string
                type: object
              correctDrift:
                description: Whether and how changes made in the clusters are undone.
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
              deleteNamespace:
                description: Deletes a release's namespace in the target cluster once the last bundle in it is removed.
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
              disablePolling:
                description: Looks for a new commit only on a webhook or when this spec changes.
                type: boolean
              forceSyncGeneration:
                description: Raise this number to fetch and deploy again although nothing changed.
                format: int64
                type: integer
              helmRepoURLRegex:
                description: The chart URLs that may be given credentials, matched from their start.
                type: string
              helmSecretName:
                description: The Secret with credentials for chart servers. They are sent only where `helmRepoURLRegex` matches.
                type: string
              helmSecretNameForPaths:
                description: A Secret with chart credentials for each folder. It wins over `helmSecretName`.
                type: string
              imageScanCommit:
                description: Lets the hub commit new image tags to the repository, if at least one of its fields is set.
                properties:
                  authorEmail:
                    description: The author's address. Defaults to `fleet-rs@localhost`.
                    type: string
                  authorName:
                    description: The author's name. Defaults to `fleet-rs`.
                    type: string
                  branch:
                    description: The branch to push to, for a pull request. Defaults to the branch that the GitRepo follows.
                    type: string
                  messageTemplate:
                    description: A Go template for the message. It sees `.GitRepo`, and `.Changes` with `.File`, `.Line`, `.Old` and `.New`.
                    type: string
                type: object
              imageScanInterval:
                description: The least time between two commits of new image tags. Defaults to 15m.
                type: string
              insecureSkipTLSVerify:
                description: Accepts any certificate from the repository and from chart servers.
                type: boolean
              keepResources:
                description: Leaves the objects in the clusters when a bundle is removed.
                type: boolean
              notifications:
                description: Where to send a message when a commit is Ready, fails or is held, and at each promotion and rollback.
                properties:
                  format:
                    description: 'The form of each message: `json`, the default, or `slack`.'
                    enum:
                    - json
                    - slack
                    type: string
                  secretName:
                    description: A Secret whose key `url` is the address. It may also have a bearer `token`, and `cacerts` to trust.
                    type: string
                required:
                - secretName
                type: object
              ociRegistrySecret:
                description: The Secret with the OCI registry that stores the bundles' files. The default is `ocistorage`, if that exists.
                type: string
              paths:
                description: The folders to deploy; `*`, `?` and `[ ]` may be used. Defaults to the whole repository.
                items:
                  type: string
                type: array
              paused:
                description: Holds every change and removal back. Health is still reported.
                type: boolean
              pollingInterval:
                description: How often to look for a new commit, such as `30s` or `5m`. Defaults to 15s.
                type: string
              repo:
                description: The repository's URL, for HTTPS or SSH.
                type: string
              revision:
                description: A tag or full commit hash to stay at. It wins over `branch`.
                type: string
              rolloutStrategy:
                description: The order and pace in which clusters get a change, for all its bundles. It wins over `fleet.yaml`.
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
                description: The service account, in each agent's namespace, whose rights are used to deploy. It wins over `fleet.yaml`.
                type: string
              submoduleURLRegex:
                description: The submodule URLs that may be given the repository's credentials, matched from their start.
                type: string
              targetNamespace:
                description: The namespace forced on every object. A cluster-scoped object is then an error.
                type: string
              targets:
                description: The clusters to deploy to. Defaults to the ClusterGroup `default`.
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
              verify:
                description: The signatures that its commit or tag, and its charts, must have.
                properties:
                  chartSecretName:
                    description: A Secret with cosign keys. Each chart must come from an OCI registry, and be signed by one of them.
                    type: string
                  requireSignedTag:
                    description: Accepts only a signed tag in `revision`, and no signed commit in its place.
                    type: boolean
                  secretName:
                    description: A Secret with SSH or OpenPGP keys, one of which must have signed the commit, or the tag in `revision`.
                    type: string
                type: object
              webhookSecret:
                description: The Secret that webhooks for this repository are checked against.
                type: string
            required:
            - repo
            type: object
          status:
            description: Which commit is being deployed, and how far it has come.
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
              commit:
                description: The commit that the conditions and counts describe.
                type: string
              commitDetails:
                description: That commit's subject, author and time.
                properties:
                  author:
                    description: Its author's name.
                    type: string
                  subject:
                    description: The first line of its message.
                    type: string
                  time:
                    description: When it was made.
                    format: date-time
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              commitStatuses:
                description: What `commitStatus` shows at the git host.
                properties:
                  commits:
                    description: Newest first.
                    items:
                      description: The status of one commit.
                      properties:
                        commit:
                          description: Its full hash.
                          type: string
                        description:
                          description: How far it has come, in words.
                          type: string
                        reference:
                          description: The branch or tag that it was found under. GitLab files statuses by that.
                          type: string
                        sent:
                          description: What the host last accepted.
                          properties:
                            count:
                              description: How many statuses of this commit the host has accepted.
                              format: int64
                              type: integer
                            description:
                              description: Its description. Empty if a later request may have arrived without being answered.
                              type: string
                            pipeline:
                              description: The GitLab pipeline in which it is pending.
                              format: int64
                              type: integer
                            state:
                              description: Its state.
                              type: string
                          type: object
                        state:
                          description: Pending, Success, Failure or Canceled.
                          type: string
                      type: object
                    type: array
                  destination:
                    description: A digest of the repository and of the status's name. When it changes, the list starts afresh.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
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
              gitJobStatus:
                description: Current once the commit is read, InProgress until then, Failed if it could not be.
                type: string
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
              history:
                description: The latest commits, newest first, and what became of each.
                items:
                  description: One commit that was deployed.
                  properties:
                    author:
                      description: Its author's name.
                      type: string
                    bundleNames:
                      description: A digest of the names of its bundles, which shows whether a commit added or removed any.
                      type: string
                    commit:
                      description: Its full hash.
                      type: string
                    message:
                      description: Why it is held, failed or was rolled back.
                      type: string
                    notified:
                      description: The outcomes for which a notification was made.
                      items:
                        type: string
                      type: array
                    outcome:
                      description: Deploying, Ready, Held, Failed, Superseded or RolledBack.
                      type: string
                    partly:
                      description: Only some of its bundles were rolled back.
                      type: boolean
                    readyAt:
                      description: When it became Ready on every online cluster, if it did.
                      format: date-time
                      type: string
                    retained:
                      description: The digest of the copy of its bundles that the hub keeps, if it keeps one.
                      type: string
                    startedAt:
                      description: When the hub began to deploy it.
                      format: date-time
                      type: string
                    subject:
                      description: The first line of its message.
                      type: string
                  type: object
                type: array
              imageUpdates:
                description: What it pushed then, and the scans and markers that cannot be honoured.
                properties:
                  branch:
                    description: The branch that it pushed it to.
                    type: string
                  changes:
                    description: The first twenty values that this commit changed.
                    items:
                      description: One marked value that is replaced.
                      properties:
                        file:
                          description: The file, from the repository's root.
                          type: string
                        line:
                          description: The line, counted from 1.
                          format: int64
                          type: integer
                        new:
                          description: The value after.
                          type: string
                        old:
                          description: The value before.
                          type: string
                      type: object
                    type: array
                  commit:
                    description: The commit that the hub last pushed.
                    type: string
                  problems:
                    description: The first twenty scans and markers that cannot be honoured, each with its place.
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-map-type: atomic
              incompleteState:
                description: The lists here name only what is not ready, or were cut, to keep the status small. Counts are exact.
                type: boolean
              lastNotifiedAction:
                description: The ID of the newest entry of `actions` that has been considered for a notification.
                type: string
              lastPollingTriggered:
                description: When a poll last gave a new result.
                format: date-time
                type: string
              lastSyncedImageScanTime:
                description: When the hub last pushed new image tags.
                format: date-time
                type: string
              lastVerifiedWebhookTime:
                description: When the latest webhook arrived that passed the check against a Secret.
                format: date-time
                type: string
              lastWebhookTime:
                description: When the latest webhook arrived.
                format: date-time
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              pendingNotifications:
                description: The notifications that their receiver has yet to accept, oldest first.
                items:
                  description: A message that its receiver has yet to accept.
                  properties:
                    commit:
                      description: The commit that it is about.
                      type: string
                    event:
                      description: Ready, Failed, Held, Promoted or RolledBack.
                      type: string
                    message:
                      description: The details, in words.
                      type: string
                    time:
                      description: When it happened.
                      format: date-time
                      type: string
                    user:
                      description: Who promoted them or rolled them back.
                      type: string
                    versions:
                      description: The first ten versions that it is about, as `BUNDLE@ID`, unless it is about the whole commit.
                      items:
                        type: string
                      type: array
                  type: object
                type: array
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
              pollingCommit:
                description: The commit that the latest poll found.
                type: string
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
              rollback:
                description: Set while some bundles, or the whole commit that git is at, are rolled back.
                properties:
                  bundles:
                    description: The first twenty bundles that are rolled back. Empty if the whole GitRepo is.
                    items:
                      type: string
                    type: array
                  completedAt:
                    description: When all that was rolled back was healthy again on every online cluster.
                    format: date-time
                    type: string
                  from:
                    description: The commit that was rolled back, or that made the version which was.
                    type: string
                  reason:
                    description: What went wrong, or that a person asked for it.
                    type: string
                  since:
                    description: When it began.
                    format: date-time
                    type: string
                  to:
                    description: The commit that is deployed in its place.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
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
              updateGeneration:
                description: The `forceSyncGeneration` that was last acted on.
                format: int64
                type: integer
              warnings:
                description: What is accepted but probably not what was meant.
                items:
                  type: string
                type: array
              webhookCommit:
                description: The commit that the latest webhook announced.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
