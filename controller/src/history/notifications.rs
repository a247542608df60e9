//! The notifications about single versions, and which of all notifications have reached their receiver.

use std::collections::BTreeSet;

use fleet_crds::condition::shortened;
use fleet_crds::{ActionKind, GitRepo, GitRepoStatus, Notification, PendingPromotion, names, outcome};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

pub(super) const MESSAGE_BYTES: usize = 300;
const WARNING: &str = "notifications cannot be delivered, and are tried again";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NotificationDeliveries {
    /// The IDs of those that were accepted and may still be listed in the status.
    pub accepted: BTreeSet<String>,
    pub failure: Option<String>,
}

impl NotificationDeliveries {
    pub fn show_in(&self, git_repo: &GitRepo, status: &mut GitRepoStatus) {
        status.pending_notifications.retain(|each| !self.accepted.contains(&notification_id(git_repo, each)));
        let failure = self.failure.as_deref().filter(|_| !status.pending_notifications.is_empty());
        set_warning(status, WARNING, failure);
    }
}

/// Adds, replaces or removes the warning that begins with `summary`.
pub(super) fn set_warning(status: &mut GitRepoStatus, summary: &str, cause: Option<&str>) {
    // Until the source has been read after a restart, the warnings are the stored ones, which are only text.
    status.common.warnings.retain(|warning| !warning.starts_with(summary));
    if let Some(cause) = cause {
        status.common.warnings.push(format!("{summary}: {cause}"));
    }
}

/// The same each time that one notification is sent, so that a receiver can tell a repeat after a restart.
pub fn notification_id(
    git_repo: &GitRepo,
    Notification { event, commit, time, versions, .. }: &Notification,
) -> String {
    // The versions count only if there are any, so that the IDs of format version 1 stay.
    let identity = json!([git_repo.metadata.uid, commit, event, time]).to_string() + &versions.join(",");
    format!("{:.16}", names::sha256(identity))
}

/// Tells of each promotion and rollback that has been recorded since the last call.
pub fn add_for_actions(status: &mut GitRepoStatus) {
    let actions = &status.common.actions;
    let new: Vec<_> = actions.iter().take_while(|record| record.id != status.last_notified_action).collect();
    // The rollback of a whole commit names no version, and is told of as that commit's outcome.
    for record in new.into_iter().rev().filter(|record| record.refusal.is_empty() && !record.versions.is_empty()) {
        let event = match record.action {
            ActionKind::Promote => Notification::PROMOTED,
            ActionKind::Rollback => outcome::ROLLED_BACK,
            _ => continue,
        };
        let separator = if record.reason.is_empty() { "" } else { ": " };
        status.pending_notifications.push(Notification {
            event: event.into(),
            commit: record.commit.clone(),
            message: shortened(format!("{}{separator}{}", record.details, record.reason), MESSAGE_BYTES),
            versions: record.versions.clone(),
            user: record.user.clone(),
            time: record.time.clone(),
        });
    }
    status.last_notified_action = actions.first().map(|newest| newest.id.clone()).unwrap_or_default();
}

/// Tells of the versions that have become fit for a promotion since the `stored` status.
pub fn add_for_pending_promotions(stored: &GitRepoStatus, status: &mut GitRepoStatus, now: Timestamp) {
    let is_new = |pending: &&PendingPromotion| {
        pending.obstacle.is_empty() && !stored.common.pending_promotions.contains(pending)
    };
    let new: Vec<_> = status.common.pending_promotions.iter().filter(is_new).collect();
    let Some(PendingPromotion { bundle, partition, command, not_before, .. }) = new.first() else { return };
    let others = if new.len() > 1 { format!(" (and {} more)", new.len() - 1) } else { String::new() };
    let when = not_before.as_ref().map(|time| format!(" from {} on", time.0)).unwrap_or_default();
    let message = format!("{bundle}{others} can be promoted to {partition}{when}: `{command}`");
    status.pending_notifications.push(Notification {
        event: outcome::HELD.into(),
        commit: status.commit.clone(),
        message: shortened(message, MESSAGE_BYTES),
        versions: new.iter().map(|pending| format!("{}@{}", pending.bundle, pending.version)).collect(),
        time: Some(Time(now)),
        ..Notification::default()
    });
}
