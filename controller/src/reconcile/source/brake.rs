//! Keeps the deletion brake of each source between reconciles, and acts on what it has decided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Poll;

use anyhow::{Context as _, Result};
use fleet_bundle::rollout::Stages;
use fleet_crds::labels::annotation::APPROVE_REMOVAL;
use fleet_crds::{Bundle, BundleDeployment, BundleRemoval, Key};
use fleet_runtime::Change;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;

use crate::api::patch_if_present;
use crate::artifacts::Files;
use crate::context::Context;
use crate::index::source_key::SourceKey;
use crate::removal::brake::{
    AgentReport, ApprovalDelivery, Brake, BrakedSource, Carrier, PendingRemovals, Review, View,
};

const CONCURRENT_WRITES: usize = 8;

#[derive(Default)]
pub struct Brakes {
    by_source: Mutex<BTreeMap<SourceKey, SavedBrake>>,
    /// The open BundleRemovals whose agents hold objects back, by source.
    held_uninstalls: Mutex<BTreeMap<SourceKey, BTreeMap<Key, AgentReport>>>,
}

struct SavedBrake {
    source_uid: Option<String>,
    brake: Brake,
    /// The Bundles that have an entry in `Context::allowed_removals`.
    published_bundles: BTreeSet<Key>,
}

/// What the brake reviews.
pub struct BrakeSnapshot {
    pub pending: PendingRemovals,
    pub agent_reports: Vec<AgentReport>,
}

impl Brakes {
    /// Returns a copy, so that a review whose status cannot be written leaves no trace.
    pub fn load(&self, source: &BrakedSource<'_>) -> Brake {
        match self.by_source.lock().get(source.key) {
            Some(saved) if saved.source_uid == source.metadata.uid => saved.brake.clone(),
            _ => Brake::resume(source.stored),
        }
    }

    pub fn snapshot(&self, context: &Context, source: &BrakedSource<'_>) -> BrakeSnapshot {
        let mut snapshot = context.read_index(|index| {
            let report = context.sync_reports.get(source.key);
            let mut agent_reports = Vec::new();
            if let Some(entry) = index.sources.get(source.key) {
                for deployment in entry.with_held_deletions.values() {
                    agent_reports.push(AgentReport::of(
                        &**deployment,
                        Carrier::BundleDeployment,
                        &deployment.status.held_removals,
                    ));
                }
            }
            BrakeSnapshot { pending: PendingRemovals::of(index, source, report.as_deref()), agent_reports }
        });
        if let Some(reports) = self.held_uninstalls.lock().get(source.key) {
            snapshot.agent_reports.extend(reports.values().cloned());
        }
        snapshot
    }

    /// Lets the allowed removals go ahead, and passes approvals on to agents. The review must be on record by now.
    pub async fn apply(
        &self,
        context: &Context,
        source: &BrakedSource<'_>,
        brake: Brake,
        review: Review,
    ) -> Result<()> {
        let decision = review.decision;
        let saved = SavedBrake {
            source_uid: source.metadata.uid.clone(),
            brake,
            published_bundles: decision.by_bundle.keys().cloned().collect(),
        };
        let earlier = self.by_source.lock().insert(source.key.clone(), saved);
        for bundle in earlier.map(|earlier| earlier.published_bundles).unwrap_or_default() {
            if !decision.by_bundle.contains_key(&bundle) {
                context.allowed_removals.remove(&bundle);
            }
        }
        for (bundle, allowed) in decision.by_bundle {
            context.allowed_removals.update(&bundle, |published| *published = allowed);
        }
        if decision.bundles.is_empty() {
            context.deletable_bundles.remove(source.key);
        } else {
            context.deletable_bundles.update(source.key, |published| *published = decision.bundles);
        }
        deliver(context, review.approvals).await
    }

    pub fn forget(&self, context: &Context, source: &SourceKey) {
        let saved = self.by_source.lock().remove(source);
        for bundle in saved.map(|saved| saved.published_bundles).unwrap_or_default() {
            context.allowed_removals.remove(&bundle);
        }
        context.deletable_bundles.remove(source);
    }

    /// Returns the removal's source, if what its agent holds back has changed.
    pub fn observe_removal(&self, change: &Change<BundleRemoval>) -> Option<SourceKey> {
        let removal = change.new.as_deref().or(change.old.as_deref())?;
        let source = SourceKey::of_deployment(removal)?;
        let holding = change.new.as_deref().filter(|removal| !removal.status.held_removals.is_empty());
        let new =
            holding.map(|removal| AgentReport::of(removal, Carrier::BundleRemoval, &removal.status.held_removals));

        let mut by_source = self.held_uninstalls.lock();
        let reports = by_source.entry(source.clone()).or_default();
        let old = match new.clone() {
            Some(new) => reports.insert(change.key.clone(), new),
            None => reports.remove(&change.key),
        };
        if reports.is_empty() {
            by_source.remove(&source);
        }
        (old != new).then_some(source)
    }
}

/// The brake's view of the running controller.
pub struct LiveView<'a>(pub &'a Context);

impl View for LiveView<'_> {
    fn bundle(&self, key: &Key) -> Option<Arc<Bundle>> {
        self.0.bundles.get(key)
    }

    fn files(&self, artifact: &Key) -> Poll<Option<Files>> {
        self.0.artifacts.poll_files(artifact)
    }

    fn are_wanted(&self, placements: &[(&Key, &Key)]) -> Vec<bool> {
        self.0.read_index(|index| placements.iter().map(|(bundle, cluster)| index.is_wanted(bundle, cluster)).collect())
    }

    fn requires_approval(&self, bundle: &Key, cluster: &Key) -> bool {
        let Some(bundle) = self.0.bundles.get(bundle) else { return false };
        let cluster = self.0.cluster_index.get(cluster);
        cluster.is_some_and(|cluster| Stages::of(&bundle.spec).gate_of(&cluster.attributes).is_some())
    }
}

/// An approval that cannot be written holds no other up.
async fn deliver(context: &Context, approvals: Vec<ApprovalDelivery>) -> Result<()> {
    let write = |ApprovalDelivery { key, carrier, ids }| async move {
        let patch = json!({"metadata": {"annotations": {APPROVE_REMOVAL: ids.join(",")}}});
        match carrier {
            Carrier::BundleDeployment => patch_if_present::<BundleDeployment>(&context.client, &key, patch).await,
            Carrier::BundleRemoval => patch_if_present::<BundleRemoval>(&context.client, &key, patch).await,
        }
    };
    let outcomes: Vec<_> = stream::iter(approvals).map(write).buffer_unordered(CONCURRENT_WRITES).collect().await;
    outcomes.into_iter().collect::<kube::Result<()>>().context("failed to pass an approval on")
}
