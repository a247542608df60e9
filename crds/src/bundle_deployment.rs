//! One bundle on one cluster, and the request that removes it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    BundleDependency, BundleDeploymentOptions, Conditions, CorrectDrift, DeploymentCause, HeldRemoval, HelmOpOptions,
    Key, ModifiedStatus, NonReadyStatus, ObjectReference, ResourceCounts, labels,
};

api_kind! {
    /// A BundleDeployment is one Bundle on one cluster. The hub writes its spec, and that cluster's agent its status.
    pub struct BundleDeployment("bundledeployments", NamespaceResourceScope) {
        /// What the agent is to deploy.
        pub spec: BundleDeploymentSpec,
        /// What the agent last saw.
        pub status: BundleDeploymentStatus,
    }
}

api_type! {
    /// What an agent is to deploy.
    pub struct BundleDeploymentSpec {
        /// Stops the agent from changing anything. It still reports health.
        pub paused: bool,
        /// The options of the change that waits for its turn in the rollout.
        pub staged_options: BundleDeploymentOptions,
        /// The ID of the change that waits for its turn in the rollout.
        #[serde(rename = "stagedDeploymentID")]
        pub staged_deployment_id: String,
        /// The options to deploy with. Helm values are in the Secret named like this object.
        pub options: BundleDeploymentOptions,
        /// What to deploy: the Content's name, a colon, and a digest of the options.
        #[serde(rename = "deploymentID")]
        pub deployment_id: String,
        /// Bundles that must be deployed to this cluster first.
        pub depends_on: Vec<BundleDependency>,
        /// Whether and how changes made in the cluster are undone.
        pub correct_drift: Option<CorrectDrift>,
        /// The files are in OCI storage. The Secret that is named like their ID says where.
        pub oci_contents: bool,
        /// How the agent reaches the chart of a HelmOp.
        pub helm_chart_options: Option<HelmOpOptions>,
        /// The digest of the Secret with the Helm values.
        pub values_hash: String,
        /// Goes up whenever a copied Secret or ConfigMap changes.
        pub downstream_resources_generation: i64,
        /// The cluster is outside its Schedule's window, so the agent changes nothing.
        pub off_schedule: bool,
        /// The Secret with the Helm values is not written yet, so the agent changes nothing.
        pub waiting_for_values: bool,
    }
}

api_type! {
    /// What an agent last saw.
    pub struct BundleDeploymentStatus {
        /// Deployed, Installed, Monitored and Ready. Deployed is Unknown while the agent waits, and says for what.
        pub conditions: Conditions,
        /// Why Deployed is not True, in one word such as WaitingForHook or HookFailed. Not every failure has one.
        #[schemars(with = "String")]
        pub cause: Option<DeploymentCause>,
        /// The generation of the spec that this report is about.
        pub observed_generation: i64,
        /// The deployment ID that was last applied in full.
        #[serde(rename = "appliedDeploymentID")]
        pub applied_deployment_id: String,
        /// The deployment ID that was last found applied and healthy.
        #[serde(rename = "lastReadyDeploymentID")]
        pub last_ready_deployment_id: String,
        /// The deployed chart's name and version, as `name-version`. Empty unless the bundle has a chart.
        pub chart: String,
        /// The first twenty images that its workloads run, in order of name.
        pub images: Vec<String>,
        /// The Helm release, as `namespace/name:revision`.
        pub release: String,
        /// Every deployed object is healthy.
        pub ready: bool,
        /// No object is missing, extra or changed.
        pub non_modified: bool,
        /// The first ten objects that are not healthy.
        pub non_ready_status: Vec<NonReadyStatus>,
        /// The first ten objects that are missing, extra or changed.
        pub modified_status: Vec<ModifiedStatus>,
        /// One of the lists here was cut short. The counts are still exact.
        pub incomplete_state: bool,
        /// Short texts for tables.
        pub display: BundleDeploymentDisplay,
        /// The `forceSyncGeneration` that was last applied.
        pub sync_generation: Option<i64>,
        /// The deployed objects.
        pub resources: Vec<DeployedResource>,
        /// The deployed objects by state.
        pub resource_counts: ResourceCounts,
        /// The `downstreamResourcesGeneration` that was last applied.
        pub downstream_resources_generation: i64,
        /// Jobs that were seen complete, so that their expiry is not drift.
        pub completed_jobs: Vec<String>,
        /// Things worth knowing that do not keep the deployment from being ready.
        pub warnings: Vec<String>,
        /// The objects whose deletion waits for approval.
        pub held_removals: Vec<HeldRemoval>,
    }
}

api_type! {
    /// Short texts for tables.
    pub struct BundleDeploymentDisplay {
        /// The status of the condition Deployed, or its error.
        pub deployed: String,
        /// The status of the condition Monitored, or its error.
        pub monitored: String,
        /// Ready, NotReady, Modified, OutOfSync, WaitApplied or ErrApplied.
        pub state: String,
    }
}

api_type! {
    /// An object that a bundle put in the cluster.
    pub struct DeployedResource {
        /// When it was created.
        pub created_at: Option<Time>,
        /// A remark on an object that counts as ready, such as that a Job is suspended.
        pub note: String,
    }
    plain {
        #[serde(flatten)]
        pub object: ObjectReference,
    }
}

api_kind! {
    /// A BundleRemoval tells an agent to uninstall the bundle of its name. The agent deletes it when that is done.
    pub struct BundleRemoval("bundleremovals", NamespaceResourceScope) {
        /// What to remove, and why.
        pub spec: BundleRemovalSpec,
        /// What the agent is waiting for.
        pub status: BundleRemovalStatus,
    }
}

api_type! {
    /// A request to uninstall. Its labels are those of the removed BundleDeployment.
    pub struct BundleRemovalSpec {
        /// Why the hub removes the bundle.
        pub reason: String,
        /// The UID of the removed BundleDeployment. One of the same name with another UID cancels the removal.
        #[serde(rename = "deploymentUID")]
        pub deployment_uid: String,
        /// The options that the bundle was last given.
        pub options: BundleDeploymentOptions,
        /// The bundles that it depended on, which are removed after it.
        pub depends_on: Vec<BundleDependency>,
        /// Objects that hold data are deleted only after approval.
        pub protect_objects: bool,
        /// Somebody deleted the GitRepo, HelmOp or Bundle itself. Only data, and what is not the bundle's, is then
        /// held.
        pub deliberate: bool,
    }
}

api_type! {
    /// The progress of an uninstall.
    pub struct BundleRemovalStatus {
        /// Ready is False until the uninstall has finished, and says what it waits for.
        pub conditions: Conditions,
        /// The objects whose deletion waits for approval.
        pub held_removals: Vec<HeldRemoval>,
    }
}

impl BundleDeployment {
    /// The Bundle that it was made from.
    pub fn bundle(&self) -> Option<Key> {
        labels::key(self, labels::BUNDLE_NAMESPACE, labels::BUNDLE_NAME)
    }

    /// The Cluster that it is for.
    pub fn cluster(&self) -> Option<Key> {
        labels::key(self, labels::CLUSTER_NAMESPACE, labels::CLUSTER)
    }
}
