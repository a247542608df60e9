//! Which change queues which reconcile or report.

use std::sync::Arc;

use fleet_crds::{BundleDeployment, BundleRemoval, labels};
use fleet_runtime::Change;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::startup::retry_until_ok;
use super::{LONGEST_RETRY, Workers};
use crate::context::siblings::Source;
use crate::deployment::DeploymentExt;
use crate::desired::dependencies;
use crate::removal::approval;

impl Workers {
    /// Returns a token that is cancelled when either cluster's etcd is restored from a backup.
    ///
    /// Results are remembered by generation and by revision, and after a restore those numbers are given out again.
    pub fn detect_etcd_restore(&self) -> CancellationToken {
        let restored = CancellationToken::new();
        let caches = &self.agent.caches;
        caches.deployments.stop_at_restore(&restored);
        if let Some(removals) = &caches.removals {
            removals.stop_at_restore(&restored);
        }
        self.agent.releases.stop_at_restore(&restored);

        // The hub may have written a deployment up to its old generation before we could list it.
        let generation_reused = restored.clone();
        caches.deployments.subscribe(move |change| {
            let (Some(old), Some(new)) = (&change.old, &change.new) else { return };
            if old.spec_version() == new.spec_version() && old.spec.deployment_id != new.spec.deployment_id {
                generation_reused.cancel();
            }
        });
        restored
    }

    pub fn subscribe(self: &Arc<Self>) {
        let caches = &self.agent.caches;
        caches.deployments.subscribe(self.callback(Self::on_deployment_change));
        if let Some(removals) = &caches.removals {
            removals.subscribe(self.callback(Self::on_removal_change));
        }
        let on_account_change = self.callback(|workers, ()| workers.reconcile_all());
        caches.accounts.subscribe(move |_| on_account_change(&()));
        let on_key_change = self.callback(|workers, ()| workers.reconcile_all());
        caches.age_keys.on_change(move || on_key_change(&()));
        self.agent.releases.on_deletion(self.callback(Self::on_record_deletion));
    }

    /// Makes a method into a callback. That holds the workers weakly, because they own the cache that stores it.
    fn callback<T: ?Sized + 'static>(self: &Arc<Self>, method: fn(&Self, &T)) -> impl Fn(&T) + Send + Sync + use<T> {
        let workers = Arc::downgrade(self);
        move |event| {
            if let Some(workers) = workers.upgrade() {
                method(&workers, event);
            }
        }
    }

    fn on_deployment_change(&self, change: &Change<BundleDeployment>) {
        let Some(deployment) = change.new.as_ref().or(change.old.as_ref()) else { return };
        self.agent.newest_markers.on_change(change);
        let old_spec = change.old.as_deref().map(DeploymentExt::spec_version);
        let new_spec = change.new.as_deref().map(DeploymentExt::spec_version);
        if old_spec != new_spec {
            self.on_new_work(&deployment.metadata);
        }
        self.reports.add(deployment.name_any());
        self.agent.signals.recheck.notify_one();
        self.reconcile_on_approval(change);
        self.reconcile_dependants(change);
    }

    fn on_removal_change(&self, change: &Change<BundleRemoval>) {
        let Some(removal) = change.new.as_ref().or(change.old.as_ref()) else { return };
        let is_new = change.new.is_some() && change.old.as_ref().is_none_or(|old| old.uid() != removal.uid());
        if is_new {
            self.on_new_work(&removal.metadata);
        }
        self.reports.add(removal.name_any());
        self.agent.signals.recheck.notify_one();
        self.reconcile_on_approval(change);
    }

    /// A release record of this bundle has been deleted.
    fn on_record_deletion(&self, name: &str) {
        let agent = &self.agent;
        agent.signals.recheck.notify_one();
        let has_lost_release =
            agent.deployment(name).is_some_and(|deployment| !agent.releases.exists(&deployment.release_key()));
        if has_lost_release || agent.hub.unclaimed_releases.lock().contains_key(name) {
            self.reconciles.add(name.to_owned());
        }
    }

    fn on_new_work(&self, metadata: &ObjectMeta) {
        self.agent.signals.last_changes.send_modify(|changes| {
            changes.retain(|_, time| time.elapsed() < LONGEST_RETRY);
            changes.insert(Source::of(metadata), Instant::now());
        });
        self.reconciles.add(metadata.name.clone().unwrap_or_default());
    }

    fn reconcile_on_approval<K: kube::Resource>(&self, change: &Change<K>) {
        let (Some(old), Some(new)) = (&change.old, &change.new) else { return };
        if approval::may_have_changed(old.meta(), new.meta()) {
            self.reconciles.add(change.key.name.to_string());
        }
    }

    /// A deployment that goes, or loses a label, may no longer be what another's `dependsOn` selects.
    fn reconcile_dependants(&self, change: &Change<BundleDeployment>) {
        let Some(old) = &change.old else { return };
        if change.new.as_deref().is_some_and(|new| is_still_selected(old, new)) {
            return;
        }
        for name in dependencies::dependants_of(old, &self.agent.deployments()) {
            self.reconciles.add(name);
        }
    }

    fn reconcile_all(&self) {
        for deployment in self.agent.deployments() {
            self.reconciles.add(deployment.name_any());
        }
    }

    /// Whenever the agent's state changes, queues the deployments that were waiting for that. It never returns.
    pub async fn requeue_unblocked(&self) {
        loop {
            self.agent.signals.recheck.notified().await;
            // The checks take this lock too, so they are copied out before they run.
            let mut blockers = Vec::new();
            for (name, last) in self.agent.last_reconciles.lock().iter() {
                blockers.extend(last.blockers.iter().map(|blocker| (name.clone(), blocker.clone())));
            }
            let rest = fleet_runtime::rest_after_round(blockers.len());
            for (name, still_blocked) in blockers {
                if still_blocked() {
                    continue;
                }
                // Each blocker queues its deployment only once.
                if let Some(last) = self.agent.last_reconciles.lock().get_mut(&name) {
                    last.blockers.retain(|blocker| !Arc::ptr_eq(blocker, &still_blocked));
                }
                self.reconciles.add(name);
            }
            if let Some(rest) = rest {
                tokio::time::sleep(rest).await;
            }
        }
    }

    /// A release whose deployment went while no agent ran is in neither cache of the hub, so no event would queue it.
    pub async fn queue_releases_without_deployment(&self) {
        for (_, bundle) in retry_until_ok(|| self.agent.releases.ours()).await {
            if self.agent.deployment(&bundle).is_none() {
                self.reconciles.add(bundle);
            }
        }
    }
}

/// Whether a selector that matched `old` matches `new` too. The labels that change with each commit do not count.
fn is_still_selected(old: &BundleDeployment, new: &BundleDeployment) -> bool {
    let changes_with_commits = |key: &str| [labels::COMMIT, labels::CONTENT_NAME].contains(&key);
    let mut lasting_labels = old.labels().iter().filter(|(key, _)| !changes_with_commits(key));
    new.metadata.deletion_timestamp.is_none() && lasting_labels.all(|(key, value)| new.labels().get(key) == Some(value))
}
