//! The status that GitRepo and HelmOp share.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    ActionRecord, BrakeRecord, BundleSummary, Conditions, HeldRemoval, ObjectReference, PendingPromotion,
    ResourceCounts,
};

api_type! {
    /// The state of everything that one source deploys.
    pub struct SourceStatus {
        /// Ready is True when the current version is applied and healthy on every targeted cluster.
        pub conditions: Conditions,
        /// The generation of the spec that this status describes.
        pub observed_generation: i64,
        /// Short texts for tables.
        pub display: SourceDisplay,
        /// When a poll last gave a new result.
        pub last_polling_triggered: Option<Time>,
        /// Its deployments by state.
        pub summary: BundleSummary,
        /// The deployed objects by state, over all clusters.
        pub resource_counts: ResourceCounts,
        /// The deployed objects by state, for each cluster.
        pub per_cluster_resource_counts: BTreeMap<String, ResourceCounts>,
        /// The deployed objects, each with its state on every cluster.
        pub resources: Vec<SourceResource>,
        /// The lists here name only what is not ready, or were cut, to keep the status small. Counts are exact.
        pub incomplete_state: bool,
        /// What could not be read or written. Whatever it had deployed stays as it is.
        pub problems: Vec<Problem>,
        /// What is accepted but probably not what was meant.
        pub warnings: Vec<String>,
        /// Who signed the current version: its commit or tag, and the first twenty charts.
        pub signatures: Vec<crate::Signature>,
        /// The removals that wait for approval.
        pub held_removals: Vec<HeldRemoval>,
        /// The first ten versions that wait for a promotion. Those without an obstacle come first.
        pub pending_promotions: Vec<PendingPromotion>,
        /// The latest promotions, rollbacks, approvals, pauses and forced updates, newest first.
        pub actions: Vec<ActionRecord>,
        /// What the deletion brake must not forget over a restart.
        pub deletion_brake: BrakeRecord,
    }
    plain {
        /// How many clusters get at least one bundle.
        #[serde(default)]
        pub desired_ready_clusters: i64,
        /// How many of them have every bundle Ready.
        #[serde(default)]
        pub ready_clusters: i64,
    }
}

api_type! {
    /// Short texts for tables.
    pub struct SourceDisplay {
        /// Ready deployments out of desired ones, such as `4/6`.
        pub ready_bundle_deployments: String,
        /// The worst state of any deployment. Empty when all are Ready.
        pub state: String,
        /// The message of the worst deployment, or of a problem with the source.
        pub message: String,
        /// Something has failed.
        pub error: bool,
    }
}

api_type! {
    /// A fault in a source.
    pub struct Problem {
        /// The cause in one word, such as FetchFailed or PathMissing.
        pub reason: String,
        /// The folder that it concerns. Empty if it concerns the whole source.
        pub path: String,
        /// The Bundle that has this problem, if the source only repeats it.
        pub bundle: String,
        /// The commit that a rollback cannot return to, or that lacks a signature, if that is the problem.
        pub commit: String,
        /// What is wrong, and how to fix it.
        pub message: String,
    }
}

api_type! {
    /// One deployed object, across clusters.
    pub struct SourceResource {
        /// Its group and kind, such as `apps.deployment`.
        pub r#type: String,
        /// Its namespace and name.
        pub id: String,
        /// Its state on the first cluster where it is not Ready, else Ready.
        pub state: String,
        /// It has failed on that cluster.
        pub error: bool,
        /// It is still being worked on there.
        pub transitioning: bool,
        /// What is wrong there.
        pub message: String,
        /// `perClusterState` does not name every cluster.
        pub incomplete_state: bool,
    }
    plain {
        #[serde(flatten)]
        pub object: ObjectReference,
        /// The clusters, as `namespace/name`, by the object's state on them.
        pub per_cluster_state: PerClusterState,
    }
}

api_type! {
    /// Clusters by the state of one object on them.
    pub struct PerClusterState {
        /// Where it is healthy and unchanged.
        pub ready: Vec<String>,
        /// Where it waits for a change to be applied.
        pub wait_applied: Vec<String>,
        /// Where it is pending.
        pub pending: Vec<String>,
        /// Where it was changed.
        pub modified: Vec<String>,
        /// Where it should no longer be.
        pub orphaned: Vec<String>,
        /// Where it is missing.
        pub missing: Vec<String>,
        /// Where its state is not known.
        pub unknown: Vec<String>,
        /// Where it is not healthy.
        pub not_ready: Vec<String>,
    }
}
