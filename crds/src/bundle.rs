//! A set of files, with the clusters that get them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    ActionRecord, BundleDependency, BundleDeploymentOptions, BundleResource, BundleSummary, BundleVersion,
    ClusterMatcher, Conditions, HelmOpOptions, ObjectReference, PartitionStatus, PendingPromotion, RolloutStrategy,
};

api_kind! {
    /// A Bundle is one deployable folder: its files, its options and the clusters that get it.
    pub struct Bundle("bundles", NamespaceResourceScope) {
        /// What to deploy, and where.
        pub spec: BundleSpec,
        /// How far the deployment has come on each cluster.
        pub status: BundleStatus,
    }
}

api_type! {
    /// What to deploy, and where.
    pub struct BundleSpec {
        /// Holds every change and removal back. Health is still reported.
        pub paused: bool,
        /// The order and pace in which clusters get a change.
        pub rollout_strategy: Option<RolloutStrategy>,
        /// The files.
        pub resources: Vec<BundleResource>,
        /// Whether a cluster gets the first customization that matches it, or all of them in order.
        pub target_customization_mode: Option<TargetCustomizationMode>,
        /// The clusters that get the bundle, each entry with its own options. Customizations come first.
        pub targets: Vec<BundleTarget>,
        /// If set, a cluster must also match one of these, so that customizations add no clusters.
        pub target_restrictions: Vec<ClusterMatcher>,
        /// If set, it is an error to target a cluster that matches none of these. They are the GitRepo's targets, for a
        /// `fleet.yaml` with `overrideTargets`.
        pub target_limits: Vec<ClusterMatcher>,
        /// Bundles that must be deployed to a cluster before this one.
        pub depends_on: Vec<BundleDependency>,
        /// The ID of the files, if they are in OCI storage and not in `resources`. The Secret of that name says where.
        pub contents_id: String,
        /// How agents reach the chart, for the Bundle of a HelmOp.
        pub helm_op_options: Option<HelmOpOptions>,
        /// The digest of the Secret, named like the Bundle, that holds its Helm values.
        pub values_hash: String,
    }
    plain {
        #[serde(flatten)]
        pub options: BundleDeploymentOptions,
    }
}

impl Bundle {
    /// The value of the annotation `paused-by` if the bundle's `fleet.yaml` has `paused: true`.
    pub const PAUSED_BY_FLEET_YAML: &str = "options";
}

impl BundleSpec {
    /// The options of each target, and then those of the top level.
    pub fn all_options(&self) -> impl Iterator<Item = &BundleDeploymentOptions> {
        self.targets.iter().map(|target| &target.options).chain([&self.options])
    }

    /// The ID of the artifact that holds the files, if they are in OCI storage.
    pub fn artifact(&self) -> Option<&str> {
        (!self.contents_id.is_empty()).then_some(&self.contents_id)
    }

    /// Puts the files of its artifact in the place of the ID. Deployment IDs and the version stay the same.
    pub fn inline(&mut self, files: Vec<BundleResource>) {
        self.contents_id.clear();
        self.resources = files;
    }

    /// The SHA-256 digest of the Content that holds the files, if they are too large for the Bundle itself.
    pub fn split_content(&self) -> Option<&str> {
        let [only] = self.resources.as_slice() else { return None };
        only.referenced_digest()
    }
}

/// How many matching customizations apply to a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub enum TargetCustomizationMode {
    #[default]
    FirstMatch,
    AllMatches,
}

api_type! {
    /// Some clusters, and the options that differ for them.
    pub struct BundleTarget {
        /// Leaves these clusters out.
        pub do_not_deploy: bool,
    }
    plain {
        #[serde(flatten)]
        pub matcher: ClusterMatcher,
        #[serde(flatten)]
        pub options: BundleDeploymentOptions,
    }
}

api_type! {
    /// The state of a Bundle across its clusters.
    pub struct BundleStatus {
        /// Ready is True when every targeted cluster runs the current spec and is healthy.
        pub conditions: Conditions,
        /// Its deployments by state.
        pub summary: BundleSummary,
        /// How many BundleDeployments the latest step of the rollout created.
        pub newly_created: i64,
        /// The stages of the rollout, in order.
        pub partitions: Vec<PartitionStatus>,
        /// Short texts for tables.
        pub display: BundleDisplay,
        /// No longer filled in. The GitRepo and the BundleDeployments list the objects.
        pub resource_key: Vec<ObjectReference>,
        /// The address of the files, if they are in OCI storage.
        pub oci_reference: String,
        /// The digest of the files, unless they are in OCI storage.
        pub resources_sha256_sum: String,
        /// What the hub is holding back, and why. Clusters with one cause share an entry.
        pub holds: Vec<Hold>,
        /// Settings that are accepted but probably not what was meant.
        pub warnings: Vec<String>,
        /// Its latest versions, newest first, and where each runs and was healthy.
        pub history: Vec<BundleVersion>,
        /// The partitions that wait for a promotion.
        pub pending_promotions: Vec<PendingPromotion>,
        /// The latest actions on this Bundle, newest first. Promotions and rollbacks are on its source, if it has one.
        pub actions: Vec<ActionRecord>,
    }
    plain {
        /// How many clusters have a change that is not yet applied and ready.
        #[serde(default)]
        pub unavailable: i64,
        /// How many partitions are over their limit.
        #[serde(default)]
        pub unavailable_partitions: i64,
        /// How many clusters may be unavailable.
        #[serde(default)]
        pub max_unavailable: i64,
        /// How many partitions may be over their limit.
        #[serde(default)]
        pub max_unavailable_partitions: i64,
        /// The generation of the spec that this status describes.
        #[serde(default)]
        pub observed_generation: i64,
    }
}

api_type! {
    /// Short texts for tables.
    pub struct BundleDisplay {
        /// Ready clusters out of targeted ones, such as `2/3`.
        pub ready_clusters: String,
        /// The worst state of any deployment. Empty when all are Ready.
        pub state: String,
    }
}

api_type! {
    /// Why the hub has not passed a change, or a removal, on to some clusters.
    pub struct Hold {
        /// The cause in one word, such as Paused, RolloutHeld or TemplateError.
        pub reason: String,
        /// The cause in a sentence.
        pub message: String,
        /// How many clusters it holds.
        pub count: i64,
        /// The first twenty of them, as `namespace/name`.
        pub clusters: Vec<String>,
        /// If there are more: the partitions that they are in.
        pub partitions: Vec<String>,
        /// If there are more: the versions that last changed their deployments.
        pub versions: Vec<String>,
        /// When it began.
        pub since: Option<Time>,
    }
}
