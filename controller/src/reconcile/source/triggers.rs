//! Which changes queue a source's status. The index queues it too, whenever one of the source's totals changes.

use std::sync::Arc;

use fleet_crds::Key;

use super::SourceReconciler;
use crate::index::deployments::{OpenRemoval, StatusKey, Urgency};
use crate::index::source_key::{SourceKey, SourceKind};

impl SourceReconciler {
    /// Also keeps the index's open removals current, which Ready waits for.
    pub(super) fn subscribe(self: &Arc<Self>) {
        let context = &self.context;
        let status_key = |kind, key: &Key| StatusKey::Source(SourceKey { kind, key: key.clone() });
        let shared = context.clone();
        context.git_repos.subscribe(move |change| {
            shared.status_queue.add_for_change(status_key(SourceKind::GitRepo, &change.key), change)
        });
        let shared = context.clone();
        context.helm_ops.subscribe(move |change| {
            shared.status_queue.add_for_change(status_key(SourceKind::HelmOp, &change.key), change)
        });

        let shared = context.clone();
        context.bundles.subscribe(move |change| {
            let Some(bundle) = change.new.as_deref() else { return };
            let before = change.old.as_ref().map_or(&[][..], |old| &old.status.pending_promotions);
            if before != bundle.status.pending_promotions
                && let Some(source) = SourceKey::of(bundle, &change.key.namespace)
            {
                shared.status_queue.add(StatusKey::Source(source), Urgency::Paced);
            }
        });

        let shared = context.clone();
        let enqueue_now =
            move |source: &SourceKey| shared.status_queue.add(StatusKey::Source(source.clone()), Urgency::Now);
        context.sync_reports.on_change(enqueue_now.clone());
        context.image_reports.on_change(enqueue_now.clone());
        context.retained_commits.on_change(enqueue_now.clone());
        context.commit_status_deliveries.on_change(enqueue_now.clone());
        context.notification_deliveries.on_change(enqueue_now);

        let this = self.clone();
        context.removals.subscribe(move |change| {
            if let Some(source) = this.brakes.observe_removal(change) {
                this.context.status_queue.add(StatusKey::Source(source), Urgency::Paced);
            }
            let old = change.old.as_deref().and_then(OpenRemoval::of);
            let new = change.new.as_deref().and_then(OpenRemoval::of);
            this.context.update_index(|index| index.replace_removal(old, new));
        });
    }
}
