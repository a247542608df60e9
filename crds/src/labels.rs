//! The labels, annotations, finalizers and Secret types that tie objects together.

use kube::{Resource, ResourceExt};

use crate::Key;

/// How most of these keys begin.
pub const PREFIX: &str = "fleet.cattle.io/";

/// On a Bundle, BundleDeployment, BundleRemoval or ImageScan: the GitRepo that it comes from.
pub const REPO_NAME: &str = "fleet.cattle.io/repo-name";
/// On a Bundle, BundleDeployment or BundleRemoval: the HelmOp that it comes from.
pub const HELM_OP_NAME: &str = "fleet.cattle.io/fleet-helm-name";
/// The commit that last changed the object. Never a way to tell whether a commit is deployed.
pub const COMMIT: &str = "fleet.cattle.io/commit";
/// On a BundleDeployment or BundleRemoval: the name of its Bundle.
pub const BUNDLE_NAME: &str = "fleet.cattle.io/bundle-name";
/// On a BundleDeployment or BundleRemoval: the namespace of its Bundle.
pub const BUNDLE_NAMESPACE: &str = "fleet.cattle.io/bundle-namespace";
/// The name of a Cluster, on it and on its deployments. Also an annotation on the cluster's namespace, as is
/// `CLUSTER_NAMESPACE`.
pub const CLUSTER: &str = "fleet.cattle.io/cluster";
/// On a BundleDeployment or BundleRemoval: the namespace of its Cluster.
pub const CLUSTER_NAMESPACE: &str = "fleet.cattle.io/cluster-namespace";
/// On a Cluster: its name in Rancher, which a target's `clusterName` also matches.
pub const CLUSTER_DISPLAY_NAME: &str = "management.cattle.io/cluster-display-name";
/// Set to `true` on objects that the hub creates and looks after.
pub const MANAGED: &str = "fleet.cattle.io/managed";
/// On a BundleDeployment: the Content that holds its files.
pub const CONTENT_NAME: &str = "fleet.cattle.io/content-name";
/// The shard whose controller handles the object. Without it, the controller that has no shard does.
pub const SHARD: &str = "fleet.cattle.io/shard-ref";
/// On a ClusterRegistration: the ClusterRegistrationToken that the agent used.
pub const REGISTRATION_TOKEN: &str = "fleet.cattle.io/registration-token";
/// On a Cluster that Fleet's agent registered: the name of that agent's pod.
pub const CREATED_BY_AGENT_POD: &str = "fleet.cattle.io/created-by-agent-pod";
/// On the Secrets that keep the random values of templates the same, so that a backup finds them.
pub const RANDOM_VALUES: &str = "fleet.cattle.io/random-values";
/// On a copy made for `downstreamResources`: the BundleDeployment that it is for.
pub const BUNDLE_DEPLOYMENT: &str = "fleet.cattle.io/bundledeployment";
/// On every deployed object: `names::set_hash` of its set ID.
pub const SET_HASH: &str = "objectset.rio.cattle.io/hash";
/// Set to `false` on a GitRepo or HelmOp of Fleet's hub, which has no `deletionBrake` but passes labels on to agents.
pub const PROTECT_OBJECTS: &str = "fleet.cattle.io/protect-objects";
/// Set to `true` on a Secret of the hub, it lets the bundles of its namespace copy it with `downstreamResources`.
pub const OFFERED: &str = "fleet.cattle.io/offered";
/// Set to `true` on the Secrets, named like an artifact in OCI storage, that say how to reach it.
pub const INTERNAL_SECRET: &str = "fleet.cattle.io/bundle-internal-secret";
/// On what `fleetctl tenant add` makes: the tenant's name.
pub const TENANT: &str = "fleet.cattle.io/tenant";

pub mod annotation {
    /// On a kubeconfig Secret: the other namespaces whose Clusters may use it, with commas between.
    pub const OFFERED_TO: &str = "fleet.cattle.io/offered-to";
    /// On a copy beside a BundleDeployment: the namespace of its original. Fleet's copies lack it.
    pub const COPIED_FROM: &str = "fleet.cattle.io/copied-from";
    /// On the Secret `gitcredential`: the servers that may be sent its password, with commas between.
    pub const HOSTS: &str = "fleet.cattle.io/hosts";
    /// On a GitRepo that names no branch: a digest of its `repo`, a space, and the branch that it first resolved.
    pub const DEFAULT_BRANCH: &str = "fleet.cattle.io/default-branch";
    /// The IDs of held removals that may go ahead, with commas between. A person puts it on a GitRepo or HelmOp, and
    /// the hub on the BundleDeployments and BundleRemovals concerned.
    pub const APPROVE_REMOVAL: &str = "fleet.cattle.io/approve-removal";
    /// On a Bundle or BundleDeployment: the digest of all that it was made from.
    pub const INPUTS: &str = "fleet.cattle.io/inputs";
    /// On a Bundle: the signatures that were verified when it was read.
    pub const SIGNATURES: &str = "fleet.cattle.io/signatures";
    /// On a Bundle or Cluster: a number added to the `forceSyncGeneration` of its deployments.
    pub const FORCE_SYNC: &str = "fleet.cattle.io/force-sync";
    /// Who paused a Bundle: `source` or `options`. A pause without it was set by hand, and only a person lifts it.
    pub const PAUSED_BY: &str = "fleet.cattle.io/paused-by";
    /// On a Cluster, set to `true`: it matches no Bundle but its agent's, so that everything is uninstalled.
    pub const UNINSTALL: &str = "fleet.cattle.io/uninstall";
    /// On a BundleDeployment or BundleRemoval: whether the cluster has been given all of its source's change.
    pub const CHANGE: &str = "fleet.cattle.io/change";
    /// On a BundleDeployment or BundleRemoval: the UID of the Cluster that it was written for.
    pub const CLUSTER_UID: &str = "fleet.cattle.io/cluster-uid";
    /// On a BundleDeployment of format version 1: a ClusterGroup that was missing when it was written.
    pub const MISSING_REFERENCE: &str = "fleet.cattle.io/doubt";
    /// On a deployment whose Bundle went before its BundleRemoval could be written: the reason for the removal.
    pub const REMOVAL_DUE: &str = "fleet.cattle.io/removal-due";
    /// On the same, set to `true`: a person deleted the Bundle or its source.
    pub const REMOVAL_DELIBERATE: &str = "fleet.cattle.io/removal-deliberate";
    /// On the same, set to `true`: its source was deleted while its `deletionBrake` protected no objects.
    pub const REMOVAL_UNPROTECTED: &str = "fleet.cattle.io/removal-unprotected";
    /// On a Bundle, set to `true`: its GitRepo deletes it for having left git, which may be a mistake.
    pub const PRUNED: &str = "fleet.cattle.io/pruned";
    /// On a GitRepo, as `FROM..TO`: while git is at the first commit, the second is deployed.
    pub const ROLLBACK: &str = "fleet.cattle.io/rollback";
    /// With an ID after it, on a GitRepo, HelmOp, Bundle or Cluster: an action that the hub has yet to record.
    pub const ACTION: &str = "fleet.cattle.io/action-";
    /// On a Bundle: its latest versions, as JSON.
    pub const VERSIONS: &str = "fleet.cattle.io/versions";
    /// On a Bundle: the promotions and rollbacks that stand, as JSON.
    pub const DECISIONS: &str = "fleet.cattle.io/decisions";
    /// On a BundleDeployment: the version of its Bundle that last changed it.
    pub const VERSION: &str = "fleet.cattle.io/version";
    /// On the same: the earlier versions that were healthy on its cluster, newest first, with commas between.
    pub const HEALTHY_VERSIONS: &str = "fleet.cattle.io/healthy-versions";
    /// On the same, set to `true`: it had fallen ill before it got this version.
    pub const UNHEALTHY_BEFORE: &str = "fleet.cattle.io/unhealthy-before";
    /// On the same, set to `true`: it got this version in a rollback.
    pub const ROLLED_BACK: &str = "fleet.cattle.io/rolled-back";
    /// On the same: the version that was unhealthy there when that rollback took it away.
    pub const FAILED_VERSION: &str = "fleet.cattle.io/failed-version";
    /// On a Secret with a part of a retained commit: the digest of the whole.
    pub const RETAINED: &str = "fleet.cattle.io/retained";
    /// On the same, or on a Secret with a retained version: the Contents that it needs, with commas between.
    pub const RETAINED_CONTENTS: &str = "fleet.cattle.io/retained-contents";
    /// On the same: the artifacts in OCI storage that it needs, with commas between.
    pub const RETAINED_ARTIFACTS: &str = "fleet.cattle.io/retained-artifacts";
    /// On the Secret that is named like an artifact in OCI storage: what the hub knows of it, as JSON.
    pub const ARTIFACT: &str = "fleet.cattle.io/artifact";
    /// On a cluster's copy of that Secret: the resource version of the original.
    pub const COPIED_VERSION: &str = "fleet.cattle.io/copied-version";
    /// Set to `true` on a deployed object, it allows deleting it when a change cannot be made in place.
    pub const RECREATE: &str = "fleet.cattle.io/recreate-on-immutable-change";
    /// Set to `true` on a deployed object, it makes its deletion wait for approval.
    pub const PROTECT: &str = "fleet.cattle.io/protect";
    /// On every deployed object: `names::set_id` of its BundleDeployment.
    pub const SET_ID: &str = "objectset.rio.cattle.io/id";
}

pub mod finalizer {
    /// Keeps a deleted GitRepo until its Bundles are gone.
    pub const GIT_REPO: &str = "fleet.cattle.io/gitrepo-finalizer";
    /// Keeps a deleted HelmOp until its Bundle is gone.
    pub const HELM_OP: &str = "fleet.cattle.io/helmop-finalizer";
    /// Keeps a deleted Bundle until its BundleDeployments are gone.
    pub const BUNDLE: &str = "fleet.cattle.io/bundle-finalizer";
    /// Fleet's finalizer on a BundleDeployment.
    pub const BUNDLE_DEPLOYMENT: &str = "fleet.cattle.io/bundle-deployment-finalizer";
    /// Keeps a deleted Cluster until the hub has cleaned up after it.
    pub const CLUSTER: &str = "fleet.cattle.io/cluster-finalizer";
    /// Fleet's finalizer on a Schedule.
    pub const SCHEDULE: &str = "fleet.cattle.io/schedule-finalizer";
}

pub mod secret_type {
    /// A Bundle's Helm values.
    pub const BUNDLE_VALUES: &str = "fleet.cattle.io/bundle-values/v1alpha1";
    /// A BundleDeployment's Helm values, under the JSON keys `values` and `stagedValues`.
    pub const BUNDLE_DEPLOYMENT_VALUES: &str = "fleet.cattle.io/bundle-deployment/v1alpha1";
    /// The copy of a HelmOp's registry credentials that an agent reads.
    pub const HELM_OP_ACCESS: &str = "fleet.cattle.io/bundle-helmops-access/v1alpha1";
    /// A registry for the files of bundles, with its credentials.
    pub const OCI_STORAGE: &str = "fleet.cattle.io/bundle-oci-storage/v1alpha1";
    /// A part of the copy of a commit's Bundles that is kept for a rollback.
    pub const RETAINED_COMMIT: &str = "fleet.cattle.io/retained-commit/v1alpha1";
    /// An earlier version of a Bundle, which is kept for promotions and rollbacks.
    pub const RETAINED_VERSION: &str = "fleet.cattle.io/retained-version/v1alpha1";
    /// The credential that the hub gives to an agent when it registers.
    pub const AGENT_CREDENTIAL: &str = "fleet.cattle.io/agent-credential";
}

/// Whether the programs act on a label or annotation of this key, or may in a later version. Git cannot set these.
pub fn is_reserved(key: &str) -> bool {
    key.starts_with(PREFIX) || key == SET_HASH || key == annotation::SET_ID
}

pub fn get<'a>(object: &'a impl Resource, label: &str) -> Option<&'a str> {
    object.labels().get(label).map(String::as_str)
}

/// The entries of an annotation that has commas between them.
pub fn listed<'a>(object: &'a impl Resource, annotation: &str) -> impl Iterator<Item = &'a str> {
    let list = object.annotations().get(annotation).map_or("", String::as_str);
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

/// Whether the bundles of its namespace may copy this Secret to their clusters.
pub fn is_offered(secret: &impl Resource) -> bool {
    get(secret, OFFERED) == Some("true")
}

/// Whether the Clusters of another namespace may use this kubeconfig Secret.
pub fn is_offered_to(secret: &impl Resource, namespace: &str) -> bool {
    listed(secret, annotation::OFFERED_TO).any(|listed| listed == namespace)
}

/// The object that a pair of labels points to.
pub fn key(object: &impl Resource, namespace_label: &str, name_label: &str) -> Option<Key> {
    Some(Key::new(get(object, namespace_label)?, get(object, name_label)?))
}

/// How often an update of this Cluster or Bundle alone has been forced.
pub fn force_sync(object: &impl Resource) -> i64 {
    object.annotations().get(annotation::FORCE_SYNC).and_then(|count| count.parse().ok()).unwrap_or_default()
}

/// The kinds that write Bundles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SourceKind {
    GitRepo,
    HelmOp,
}

impl SourceKind {
    /// The label that names the source on whatever comes from it.
    pub fn label(self) -> &'static str {
        match self {
            Self::GitRepo => REPO_NAME,
            Self::HelmOp => HELM_OP_NAME,
        }
    }
}

impl std::fmt::Display for SourceKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, formatter)
    }
}

/// The kind and name of the source that a Bundle, BundleDeployment or BundleRemoval comes from.
pub fn source_of(object: &impl Resource) -> Option<(SourceKind, &str)> {
    match get(object, REPO_NAME) {
        Some(name) => Some((SourceKind::GitRepo, name)),
        None => Some((SourceKind::HelmOp, get(object, HELM_OP_NAME)?)),
    }
}
