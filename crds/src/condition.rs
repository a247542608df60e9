//! Status conditions, their reasons, and the one way to set them.

use jiff::Timestamp;

pub const READY: &str = "Ready";
pub const DEPLOYED: &str = "Deployed";
pub const INSTALLED: &str = "Installed";
pub const MONITORED: &str = "Monitored";
pub const ACCEPTED: &str = "Accepted";
pub const GIT_POLLING: &str = "GitPolling";
pub const POLLED: &str = "Polled";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const PROCESSED: &str = "Processed";
pub const IMPORTED: &str = "Imported";
pub const RECONCILED: &str = "Reconciled";
/// On an ImageScan: the latest scan found a tag.
pub const IMAGE_SCANNED: &str = "ImageScanned";
/// On a GitRepo with image scans: git has all that they found. It has no part in Ready.
pub const IMAGE_SYNCED: &str = "ImageSynced";
/// On a Cluster, and only while it is True: an uninstall there awaits approval.
pub const REMOVALS_HELD: &str = "RemovalsHeld";

/// The longest message that a condition keeps, in bytes.
pub const MAX_MESSAGE_BYTES: usize = 4096;

/// The reasons of conditions, holds and problems that more than one program knows.
/// A Ready condition that is False because of a deployment has that deployment's state as its reason.
pub mod reason {
    /// Whether the hub holds a change back because it has failed, and not because it waits.
    pub fn is_hub_error(reason: &str) -> bool {
        matches!(reason, TEMPLATE_ERROR | WRITE_FAILED)
    }

    /// Something failed. Fleet's tools know only this one.
    pub const ERROR: &str = "Error";
    /// Ready, but only because no cluster is targeted.
    pub const NO_TARGETS: &str = "NoTargets";
    /// A new spec or commit is being read or targeted.
    pub const PROGRESSING: &str = "Progressing";
    /// The repository or chart could not be reached.
    pub const FETCH_FAILED: &str = "FetchFailed";
    /// An entry of `paths` or `bundles` is not in the repository.
    pub const PATH_MISSING: &str = "PathMissing";
    /// A folder could not be turned into a Bundle.
    pub const READ_FAILED: &str = "ReadFailed";
    /// A Policy or GitRepoRestriction forbids it.
    pub const DISALLOWED: &str = "Disallowed";
    /// A commit, tag or chart lacks a required signature, or the keys to check it with cannot be used.
    pub const UNVERIFIED: &str = "Unverified";
    /// The spec cannot be acted on as it is.
    pub const INVALID_SPEC: &str = "InvalidSpec";
    /// An image has no tag that the scan's policy allows.
    pub const NO_MATCHING_TAG: &str = "NoMatchingTag";
    /// New image tags are on a branch of their own.
    pub const AWAITING_MERGE: &str = "AwaitingMerge";
    pub const UNSUPPORTED: &str = "Unsupported";
    /// The hub's API server refused a write.
    pub const WRITE_FAILED: &str = "WriteFailed";
    /// Files cannot be written to OCI storage, or read from it.
    pub const STORAGE_FAILED: &str = "StorageFailed";
    /// A `${ }` template failed for a cluster.
    pub const TEMPLATE_ERROR: &str = "TemplateError";
    /// A ClusterGroup that may decide a cluster's options is missing or broken.
    pub const GROUP_MISSING: &str = "ClusterGroupMissing";
    pub const PAUSED: &str = "Paused";
    pub const CLUSTER_PAUSED: &str = "ClusterPaused";
    pub const OFF_SCHEDULE: &str = "OffSchedule";
    /// The rollout waits for other clusters.
    pub const ROLLOUT_HELD: &str = "RolloutHeld";
    /// No partition covers the cluster.
    pub const NO_PARTITION: &str = "NoPartition";
    /// A removal is due, but not safe or not allowed yet.
    pub const REMOVAL_HELD: &str = "RemovalHeld";
    /// The deletion brake holds a removal until a person approves it.
    pub const AWAITING_APPROVAL: &str = "AwaitingApproval";
    /// An agent is uninstalling what is no longer wanted.
    pub const REMOVING: &str = "Removing";
    /// An agent fails to uninstall what is no longer wanted.
    pub const REMOVAL_FAILED: &str = "RemovalFailed";
    /// An outage, throttling or a lost race stopped the agent, which says nothing about the bundle.
    pub const INTERRUPTED: &str = "Interrupted";
    /// A partition with `requireApproval` has not been given the newest version.
    pub const AWAITING_PROMOTION: &str = "AwaitingPromotion";
    /// An earlier version or commit is deployed in place of the one that git is at.
    pub const ROLLED_BACK: &str = "RolledBack";
    pub const OFFLINE: &str = "Offline";
    /// The cluster's agent has never checked in.
    pub const WAIT_CHECK_IN: &str = "WaitCheckIn";
    /// The cluster's agent cannot do what the bundle needs.
    pub const AGENT_OUTDATED: &str = "AgentOutdated";
    /// The agent waits for a bundle in `dependsOn`.
    pub const WAITING_FOR_DEPENDENCY: &str = "WaitingForDependency";
    /// The agent waits for the hub to say that the cluster has all of a change.
    pub const WAITING_FOR_HUB: &str = "WaitingForHub";
    /// The same, while that depends on the rollout of another bundle.
    pub const WAITING_FOR_ROLLOUT: &str = "WaitingForRollout";
    /// The agent waits for a hook to end.
    pub const WAITING_FOR_HOOK: &str = "WaitingForHook";
    /// The agent waits for readiness before it finishes a deploy.
    pub const WAITING_FOR_READINESS: &str = "WaitingForReadiness";
}

api_type! {
    /// One aspect of an object's state.
    pub struct Condition {
        /// The cause in one word.
        pub reason: String,
        /// The cause in full.
        pub message: String,
        /// When the status, reason or message last changed.
        pub last_update_time: String,
        /// When the status last changed.
        pub last_transition_time: String,
    }
    plain {
        /// The aspect, such as Ready.
        pub r#type: String,
        /// True, False or Unknown.
        pub status: String,
    }
}

impl Condition {
    pub fn new(r#type: &str, holds: bool) -> Self {
        Self { r#type: r#type.into(), status: if holds { "True" } else { "False" }.into(), ..Self::default() }
    }

    /// Neither true nor false yet.
    pub fn waiting(r#type: &str, reason: &str, message: impl Into<String>) -> Self {
        Self { status: "Unknown".into(), ..Self::new(r#type, false) }.because(reason, message)
    }

    /// False, with the reason `Error`.
    pub fn failed(r#type: &str, message: impl Into<String>) -> Self {
        Self::new(r#type, false).because(reason::ERROR, message)
    }

    pub fn because(self, reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: shortened(message.into(), MAX_MESSAGE_BYTES), ..self }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn is_false(&self) -> bool {
        self.status == "False"
    }

    /// Since when it has had this status. Fleet records only the update time.
    pub fn since(&self) -> Option<Timestamp> {
        self.last_transition_time.parse().or_else(|_| self.last_update_time.parse()).ok()
    }
}

/// The conditions of one object, at most one of each type.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, r#type: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == r#type)
    }

    pub fn is_true(&self, r#type: &str) -> bool {
        self.get(r#type).is_some_and(Condition::is_true)
    }

    pub fn is_false(&self, r#type: &str) -> bool {
        self.get(r#type).is_some_and(Condition::is_false)
    }

    /// Empty if there is no such condition.
    pub fn message(&self, r#type: &str) -> &str {
        self.get(r#type).map_or("", |condition| &condition.message)
    }

    /// Times move only with a change, so setting the same condition again leaves an equal status and causes no write.
    pub fn set(&mut self, mut condition: Condition, now: Timestamp) {
        let now = format!("{now:.0}");
        condition.last_update_time = now.clone();
        condition.last_transition_time = now;
        let Some(old) = self.0.iter_mut().find(|old| old.r#type == condition.r#type) else {
            return self.0.push(condition);
        };
        if old.status == condition.status {
            if (&old.reason, &old.message) == (&condition.reason, &condition.message) {
                return;
            }
            if !old.last_transition_time.is_empty() {
                condition.last_transition_time = std::mem::take(&mut old.last_transition_time);
            }
        }
        *old = condition;
    }

    pub fn remove(&mut self, r#type: &str) {
        self.0.retain(|condition| condition.r#type != r#type);
    }
}

/// Cuts a text to at most so many bytes, and marks the cut.
pub fn shortened(mut text: String, bytes: usize) -> String {
    const MARK: &str = "…";
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes.saturating_sub(MARK.len())));
        text.push_str(MARK);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_move_only_with_a_change() {
        let mut conditions = Conditions::default();
        let mut set = |condition, second| {
            conditions.set(condition, Timestamp::new(second, 5).unwrap());
            let ready = conditions.get(READY).unwrap();
            (ready.since().unwrap().as_second(), ready.last_update_time.clone())
        };
        assert_eq!(set(Condition::failed(READY, "a"), 1), (1, "1970-01-01T00:00:01Z".into()));
        assert_eq!(set(Condition::failed(READY, "a"), 2), (1, "1970-01-01T00:00:01Z".into()));
        assert_eq!(set(Condition::failed(READY, "b"), 3), (1, "1970-01-01T00:00:03Z".into()));
        assert_eq!(set(Condition::new(READY, true), 4), (4, "1970-01-01T00:00:04Z".into()));
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(shortened("ééééé".into(), 8), "éé…");
        assert_eq!(shortened("éééé".into(), 8), "éééé");
    }
}
