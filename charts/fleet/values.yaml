# An empty tag means the chart's appVersion.
image:
  repository: fleet-controller
  tag: ""
  imagePullPolicy: IfNotPresent

# The image that the hub installs on clusters, and keeps their agents on.
agentImage:
  repository: fleet-agent
  tag: ""
  imagePullPolicy: IfNotPresent

global:
  cattle:
    # The registry, with any path, that goes before both repositories.
    systemDefaultRegistry: ""
    # As [{name: ...}]. They are copied to each cluster on which the hub installs the agent.
    imagePullSecrets: []

# How other clusters reach this cluster's API server, and the PEM certificates that they trust it by.
apiServerURL: ""
apiServerCA: ""
# "auto" trusts only apiServerCA if that is set, and else the image's public authorities. "strict" needs apiServerCA.
# "system-store" tries the public authorities first.
agentTLSMode: auto

# How often agents check in. A cluster is offline after about four missed check-ins.
agentCheckinInterval: 1m
# Keep agents on agentImage, through a Bundle per cluster.
manageAgent: true
# How many clusters may be upgrading their agent at one time.
agentUpgradeBatch: 3
# Give a Cluster that is created by a registration none of the labels that its agent asks for.
ignoreClusterRegistrationLabels: false

gitClientTimeout: 30s
# Lines for the ConfigMap known-hosts, which holds the large public git hosts already.
additionalKnownHosts: []

imagescan:
  # Scan images, and commit new tags for the GitRepos that have imageScanCommit. If this is not set, a new hub does,
  # and an upgrade leaves it as it was: off for a hub that has never scanned.
  enabled: null

# The hub as a target of its own: the Cluster "local".
bootstrap:
  enabled: true
  namespace: fleet-local
  agentNamespace: ""
  localAgentDisabled: false
  clusterLabels: {}
  # With a repo, a GitRepo named "bootstrap" is created for it. Paths are separated by commas.
  repo: ""
  secret: ""
  branch: ""
  paths: ""

controller:
  replicas: 1
  registrationTokenTTL:
    # Delete any ClusterRegistrationToken that has no ttl.
    required: false

agent:
  replicas: 1

leaderElection:
  # In whole seconds. A leader sits out an API server that stalls for three quarters of it.
  leaseDuration: 40s

# Further controllers, as [{id: ..., nodeSelector: {...}}]. Each handles what is labelled fleet.cattle.io/shard-ref=ID.
shards: []

# Where the pods serve webhooks, metrics and the dashboard. Use "[::]" on a cluster that has only IPv6.
listenAddress: 0.0.0.0
metrics:
  enabled: true
  # The first two need the Prometheus Operator. Give them the labels by which your Prometheus selects such objects.
  serviceMonitor:
    enabled: false
    labels: {}
    # Empty means Prometheus' own scrape interval.
    interval: ""
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap with the label grafana_dashboard=1, which Grafana's sidecar loads.
  grafanaDashboard:
    enabled: false
    labels: {}
    # Empty means the controller's namespace.
    namespace: ""

# A dashboard in the cluster. It asks nobody to log in, so put your own authenticating proxy before it.
dashboard:
  enabled: false
  # The host names that browsers use for it.
  hosts: []
  # Show only this namespace. Empty means all.
  namespace: ""
  # Lets each user read and act with their own rights. Without it the dashboard is read-only, and shows everybody the same.
  login:
    # A Secret in this namespace. The proxy must send its key "secret" in the header X-Fleet-Proxy-Secret.
    # Setting this gives the dashboard the right to impersonate.
    proxySecretName: ""
    # The headers in which the proxy names the user and their groups.
    userHeader: X-Forwarded-User
    groupsHeader: X-Forwarded-Groups
    # Put before each name, to match the names in your RoleBindings.
    userPrefix: ""
    groupPrefix: ""
    # The only users and groups that the dashboard may impersonate, with their prefixes. Empty means all.
    users: []
    groups: []
  resources:
    requests:
      cpu: 10m
      memory: 64Mi

# "text" or "json".
logFormat: text
debug: false

proxy: ""
noProxy: 127.0.0.0/8,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,.svc,.cluster.local

resources:
  requests:
    cpu: 50m
    memory: 128Mi
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
extraArgs: []
extraEnv: []
extraLabels:
  fleetController: {}
extraAnnotations:
  fleetController: {}
# For platforms that assign users to pods themselves.
disableSecurityContext: false
