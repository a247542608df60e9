//! Target clusters and their groups.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Affinity, EnvVar, ResourceRequirements, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::condition::{READY, reason};
use crate::declare::{free_form, undescribed};
use crate::{BundleSummary, Conditions, LabelSelector, ResourceCounts, Values};

/// What an agent can list in `status.agent.capabilities`. Fleet's agents list nothing.
pub mod capability {
    use crate::BundleDeploymentOptions;

    /// Its reports name the generation that they are about.
    pub const OBSERVED_GENERATION: &str = "observedGeneration";
    /// It uninstalls on a BundleRemoval, and only then.
    pub const REMOVALS: &str = "removals";
    /// It judges readiness by the `health` rules of a bundle.
    pub const HEALTH_RULES: &str = "healthRules";
    /// It reads a Content that is stored in parts.
    pub const SPLIT_CONTENT: &str = "splitContent";
    /// It builds kustomizations with the remote bases and charts that travel in the bundle.
    pub const KUSTOMIZE_DOWNLOADS: &str = "kustomizeDownloads";
    /// It replaces variables in a bundle that sets `substitute`.
    pub const SUBSTITUTE: &str = "substitute";
    /// It runs a chart's tests if `helm.runTests` is set.
    pub const HELM_TESTS: &str = "helmTests";
    /// It reads files from OCI storage, as Fleet's agent does too.
    pub const OCI_STORAGE: &str = "ociStorage";
    /// It downloads a HelmOp's chart by `helm.verifiedDigest`.
    pub const CHART_DIGESTS: &str = "chartDigests";
    /// All that an agent of this version can do.
    pub const ALL: &[&str] = &[
        OBSERVED_GENERATION,
        REMOVALS,
        HEALTH_RULES,
        SPLIT_CONTENT,
        KUSTOMIZE_DOWNLOADS,
        SUBSTITUTE,
        HELM_TESTS,
        OCI_STORAGE,
        CHART_DIGESTS,
    ];

    /// Says which check of these options an agent leaves out for lack of a capability, so that its Ready does not count.
    pub fn omitted_check(options: &BundleDeploymentOptions, lacks: impl Fn(&str) -> bool) -> Option<&'static str> {
        if !options.health.is_empty() && lacks(HEALTH_RULES) {
            return Some("the bundle's health rules are not checked");
        }
        if options.helm.as_ref().is_some_and(|helm| helm.run_tests) && lacks(HELM_TESTS) {
            return Some("the chart's tests are not run");
        }
        None
    }
}

api_kind! {
    /// A Cluster is one target of deployments. Its labels decide which bundles it gets.
    pub struct Cluster("clusters", NamespaceResourceScope) {
        /// How the cluster joins, and how its agent runs.
        pub spec: ClusterSpec,
        /// The state of its agent and its bundles.
        pub status: ClusterStatus,
    }
}

api_type! {
    /// How a cluster joins, and how its agent runs.
    pub struct ClusterSpec {
        /// Holds every change and removal for this cluster back. Health is still reported.
        pub paused: bool,
        /// The ID by which an agent claims this Cluster when it registers.
        #[serde(rename = "clientID")]
        pub client_id: String,
        /// A Secret whose key `value` is a kubeconfig, with which the hub installs the agent.
        pub kube_config_secret: String,
        /// That Secret's namespace. Defaults to the Cluster's. A Secret elsewhere must list
        /// this namespace in its annotation `fleet.cattle.io/offered-to`.
        pub kube_config_secret_namespace: String,
        /// Raise this number to make the hub install the agent again.
        pub redeploy_agent_generation: i64,
        /// Raise this number to give the agent a new credential and revoke the old one.
        pub agent_credential_generation: i64,
        /// Data that `${ }` templates see as `.ClusterValues`.
        #[schemars(schema_with = "free_form")]
        pub template_values: Option<Values>,
        /// The namespace that the agent runs in. Defaults to the controller's.
        pub agent_namespace: String,
        /// A registry to pull the agent's image from.
        #[serde(rename = "privateRepoURL")]
        pub private_repo_url: String,
        /// Secrets for pulling the agent's image.
        pub agent_pull_secrets: Option<Vec<NameReference>>,
        /// Environment variables for the agent's container.
        #[schemars(schema_with = "undescribed::<Vec<EnvVar>>")]
        pub agent_env_vars: Vec<EnvVar>,
        /// Tolerations for the agent's pod.
        #[schemars(schema_with = "undescribed::<Vec<Toleration>>")]
        pub agent_tolerations: Vec<Toleration>,
        /// The affinity of the agent's pod.
        #[schemars(schema_with = "undescribed::<Affinity>")]
        pub agent_affinity: Option<Affinity>,
        /// Requests and limits for the agent's container.
        #[schemars(schema_with = "undescribed::<ResourceRequirements>")]
        pub agent_resources: Option<ResourceRequirements>,
        /// A priority class and a disruption budget for the agent.
        pub agent_scheduling_customization: Option<AgentSchedulingCustomization>,
        /// Runs the agent in the node's network, as it must if it is to install the cluster's network plugin.
        pub host_network: Option<bool>,
    }
}

api_type! {
    /// Names an object in the same namespace.
    pub struct NameReference {
        /// The object's name.
        pub name: String,
    }
}

api_type! {
    /// How the agent's pod is protected from eviction.
    pub struct AgentSchedulingCustomization {
        /// A PriorityClass to create for the agent.
        pub priority_class: Option<AgentPriorityClass>,
        /// A PodDisruptionBudget to create for the agent.
        pub pod_disruption_budget: Option<AgentDisruptionBudget>,
    }
}

api_type! {
    /// The agent's priority.
    pub struct AgentPriorityClass {
        /// The priority; higher is more important.
        pub value: i64,
        /// PreemptLowerPriority or Never.
        pub preemption_policy: String,
    }
}

api_type! {
    /// The agent's disruption budget. Set one of the two.
    pub struct AgentDisruptionBudget {
        /// How many of its pods must stay: a number or a percentage.
        pub min_available: String,
        /// How many of its pods may be evicted: a number or a percentage.
        pub max_unavailable: String,
    }
}

api_type! {
    /// The state of a cluster's agent and bundles.
    pub struct ClusterStatus {
        /// Ready is True when the agent is in touch and every bundle is Ready.
        pub conditions: Conditions,
        /// The generation of the spec that this status describes.
        pub observed_generation: i64,
        /// The namespace on the hub that holds this cluster's BundleDeployments.
        pub namespace: String,
        /// Its deployments by state.
        pub summary: BundleSummary,
        /// Its deployed objects by state.
        pub resource_counts: ResourceCounts,
        /// Short texts for tables.
        pub display: ClusterDisplay,
        /// What the agent says of itself.
        pub agent: AgentStatus,
        /// The latest pauses, forced updates and approvals of this cluster, newest first.
        pub actions: Vec<crate::ActionRecord>,
        /// A Schedule covers this cluster.
        pub scheduled: bool,
        /// That Schedule's window is open.
        pub active_schedule: bool,
        /// The `redeployAgentGeneration` that was last acted on.
        pub agent_deployed_generation: Option<i64>,
        /// A digest of the credential and hub certificates that the agent should use.
        pub agent_connection_hash: String,
        /// A digest of all that the hub last installed the agent with.
        pub agent_install_hash: String,
        /// The agent's settings changed, and it is yet to be installed with them.
        pub agent_config_changed: bool,
        /// A digest of the affinity that the agent was installed with.
        pub agent_affinity_hash: String,
        /// A digest of the environment that the agent was installed with.
        pub agent_env_vars_hash: String,
        /// A digest of the requests and limits that the agent was installed with.
        pub agent_resources_hash: String,
        /// A digest of the scheduling settings that the agent was installed with.
        pub agent_scheduling_customization_hash: String,
        /// A digest of the tolerations that the agent was installed with.
        pub agent_tolerations_hash: String,
        /// The agent was installed in the node's network.
        pub agent_host_network: bool,
        /// The registry that the agent was installed from.
        #[serde(rename = "agentPrivateRepoURL")]
        pub agent_private_repo_url: String,
        /// How the agent was told to check the hub's certificate.
        #[serde(rename = "agentTLSMode")]
        pub agent_tls_mode: String,
        /// The hub address that the agent was given.
        #[serde(rename = "apiServerURL")]
        pub api_server_url: String,
        /// A digest of the hub certificate that the agent was given.
        #[serde(rename = "apiServerCAHash")]
        pub api_server_ca_hash: String,
        /// Fleet's record of an agent setting. Kept as it is.
        pub garbage_collection_interval: String,
        /// Fleet's record of a finished migration. Kept as it is.
        pub agent_migrated: bool,
        /// Fleet's record of a finished migration. Kept as it is.
        pub agent_namespace_migrated: bool,
        /// Fleet's record of a finished migration. Kept as it is.
        pub cattle_namespace_migrated: bool,
    }
    plain {
        /// How many GitRepos deploy to it.
        #[serde(default)]
        pub desired_ready_git_repos: i64,
        /// How many of them have every bundle Ready here.
        #[serde(default)]
        pub ready_git_repos: i64,
        /// How many HelmOps deploy to it.
        #[serde(default)]
        pub desired_ready_helm_ops: i64,
        /// How many of them are Ready here.
        #[serde(default)]
        pub ready_helm_ops: i64,
    }
}

api_type! {
    /// Short texts for tables.
    pub struct ClusterDisplay {
        /// Ready bundles out of desired ones, such as `2/3`.
        pub ready_bundles: String,
        /// WaitCheckIn, Offline, or the worst state of any deployment. Empty when all is well.
        pub state: String,
    }
}

api_type! {
    /// What an agent says of itself with each heartbeat.
    pub struct AgentStatus {
        /// When it last checked in, by its own clock.
        pub last_seen: Option<Time>,
        /// When it found that its own cluster's API server does not answer. Its next check-in ends that.
        pub api_server_lost_at: Option<Time>,
        /// The namespace that it runs in.
        pub namespace: String,
        /// Its version. Empty for Fleet's agents.
        pub version: String,
        /// What it can do beyond Fleet's agents.
        pub capabilities: Vec<String>,
        /// The time between its heartbeats, such as `1m`. Empty for Fleet's agents.
        pub checkin_interval: String,
        /// A digest of the image and settings that its pod was made from, if the hub made it.
        pub revision: String,
        /// A fingerprint of the registration whose credential it uses.
        pub registration: String,
        /// A digest of the credential and hub certificates that it uses.
        pub connection_hash: String,
        /// The cluster's Kubernetes version.
        pub kubernetes_version: String,
        /// What the cluster serves: each API version and its kinds, such as `v1 Pod /Node`. `/` marks cluster scope.
        pub apis: Vec<String>,
        /// Releases with neither a BundleDeployment nor a BundleRemoval. They are left running.
        pub unclaimed_releases: Vec<String>,
    }
}

api_kind! {
    /// A ClusterGroup names the Clusters in its namespace that match a selector, so that they can be targeted as one.
    pub struct ClusterGroup("clustergroups", NamespaceResourceScope) {
        /// Which clusters belong to it.
        pub spec: ClusterGroupSpec,
        /// The state of those clusters.
        pub status: ClusterGroupStatus,
    }
}

api_type! {
    /// Which clusters belong to a group.
    pub struct ClusterGroupSpec {
        /// Chooses the members by their labels. Without it the group is empty.
        pub selector: Option<LabelSelector>,
    }
}

api_type! {
    /// The state of a group's clusters.
    pub struct ClusterGroupStatus {
        /// Ready is True when every member is Ready.
        pub conditions: Conditions,
        /// The generation of the spec that this status describes.
        pub observed_generation: i64,
        /// The first ten members that are not Ready.
        pub non_ready_clusters: Vec<String>,
        /// The members' deployments by state.
        pub summary: BundleSummary,
        /// The members' deployed objects by state.
        pub resource_counts: ResourceCounts,
        /// Short texts for tables.
        pub display: ClusterGroupDisplay,
    }
    plain {
        /// How many members it has.
        #[serde(default)]
        pub cluster_count: i64,
        /// How many of them are not Ready.
        #[serde(default)]
        pub non_ready_cluster_count: i64,
    }
}

api_type! {
    /// Short texts for tables.
    pub struct ClusterGroupDisplay {
        /// Ready members out of all, and the names of the others, such as `2/3 (north)`.
        pub ready_clusters: String,
        /// Ready deployments out of desired ones.
        pub ready_bundles: String,
        /// The worst state of any deployment. Empty when all are Ready.
        pub state: String,
    }
}

impl AgentStatus {
    /// How often it checks in.
    pub fn interval(&self) -> Duration {
        // Fleet's agents report no interval.
        const FLEETS: Duration = Duration::from_secs(15 * 60);
        let interval = crate::duration::parse(&self.checkin_interval).ok().flatten().unwrap_or(FLEETS);
        interval.min(Duration::from_secs(24 * 3600))
    }

    /// How long it may be silent before it is offline: a few missed heartbeats, and fewer when they are rare.
    pub fn silence_limit(&self) -> Duration {
        let interval = self.interval();
        (interval * 4).min(interval * 2 + Duration::from_secs(120)).max(Duration::from_secs(10))
    }

    /// Whether its last heartbeat is older than that. This compares two clocks, so the controller's word comes first.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        let Some(last_seen) = &self.last_seen else { return false };
        Duration::try_from(now.duration_since(last_seen.0)).is_ok_and(|silence| silence > self.silence_limit())
    }

    /// Whether the last that it said is that its own cluster's API server does not answer.
    pub fn has_lost_api_server(&self) -> bool {
        self.api_server_lost_at.is_some() && self.api_server_lost_at >= self.last_seen
    }

    /// An entry of `apis`, from kinds that each say whether they are namespaced.
    pub fn api<'a>(api_version: &str, kinds: impl Iterator<Item = (&'a str, bool)>) -> String {
        let word = |(kind, is_namespaced)| format!(" {}{kind}", if is_namespaced { "" } else { "/" });
        api_version.to_owned() + &kinds.map(word).collect::<String>()
    }

    /// Reads such an entry.
    pub fn kinds_of(api: &str) -> (&str, impl Iterator<Item = (&str, bool)>) {
        let (api_version, kinds) = api.split_once(' ').unwrap_or((api, ""));
        (
            api_version,
            kinds.split_whitespace().map(|word| word.strip_prefix('/').map_or((word, true), |kind| (kind, false))),
        )
    }
}

impl ClusterStatus {
    /// `display.state` of a cluster whose agent has gone silent.
    pub const OFFLINE: &str = "Offline";
    /// `display.state` of a cluster whose agent has never checked in.
    pub const WAIT_CHECK_IN: &str = "WaitCheckIn";

    /// Whether the hub has found the agent silent. Fleet's hub never does, and gives Ready no such reason.
    pub fn is_offline(&self) -> bool {
        self.conditions.get(READY).is_some_and(|ready| ready.is_false() && ready.reason == reason::OFFLINE)
    }
}
