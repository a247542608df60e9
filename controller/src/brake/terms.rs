//! What an agent is to hold back when it uninstalls a deployment, also once the source that decides that is gone.

use anyhow::{Context, Result};
use fleet_crds::labels::annotation::{PRUNED, REMOVAL_DELIBERATE, REMOVAL_UNPROTECTED};
use fleet_crds::{Bundle, BundleDeployment, BundleRemoval, DeletionBrake, Key, labels};
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::objects::patch;
use crate::finalizers::Kind;
use crate::hub::Hub;
use crate::sync_report::{SourceKey, SourceKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RemovalTerms {
    pub protect_objects: bool,
    /// A person asked for this very removal, so only data is held.
    pub deliberate: bool,
}

/// The GitRepo or HelmOp that a deployment came from.
#[derive(Debug)]
pub enum SourceState {
    /// Its Bundle was applied by hand.
    Never,
    Live(DeletionBrake),
    BeingDeleted(DeletionBrake),
    /// It was deleted, or is not restored yet.
    Missing,
}

impl SourceState {
    pub fn of(hub: &Hub, source: Option<&SourceKey>) -> Self {
        let Some(source) = source else { return Self::Never };
        let state = |metadata: &ObjectMeta, settings: &Option<DeletionBrake>| {
            let settings = settings.clone().unwrap_or_default();
            if metadata.deletion_timestamp.is_some() { Self::BeingDeleted(settings) } else { Self::Live(settings) }
        };
        let found = match source.kind {
            SourceKind::GitRepo => {
                hub.git_repos.get(&source.key).map(|found| state(&found.metadata, &found.spec.deletion_brake))
            }
            SourceKind::HelmOp => {
                hub.helm_ops.get(&source.key).map(|found| state(&found.metadata, &found.spec.deletion_brake))
            }
        };
        found.unwrap_or(Self::Missing)
    }
}

impl RemovalTerms {
    /// `bundle` is `None` once it is gone. What was known of it until then is noted on the deployment.
    pub fn decide(
        source: &SourceState,
        bundle: Option<&Bundle>,
        deployment: &BundleDeployment,
        cluster_is_uninstalled: bool,
    ) -> Self {
        let is_noted = |annotation| deployment.annotations().contains_key(annotation);
        let protect_objects = match source {
            SourceState::Live(settings) | SourceState::BeingDeleted(settings) => settings.protects_objects(),
            SourceState::Missing => !is_noted(REMOVAL_UNPROTECTED),
            SourceState::Never => true,
        };
        let is_deleted_by_hand = bundle.is_some_and(|bundle| {
            bundle.metadata.deletion_timestamp.is_some() && !bundle.annotations().contains_key(PRUNED)
        });
        let deliberate = cluster_is_uninstalled
            || is_deleted_by_hand
            || is_noted(REMOVAL_DELIBERATE)
            || matches!(source, SourceState::BeingDeleted(_));
        Self { protect_objects, deliberate }
    }
}

/// Leaves a deleted source's last word on the removals that outlast it, those of bundles that it dropped earlier too.
pub async fn hand_over_removals(hub: &Hub, source: &SourceKey) -> Result<()> {
    let SourceState::BeingDeleted(settings) = SourceState::of(hub, Some(source)) else { return Ok(()) };
    let protects = settings.protects_objects();

    // Deployments first: one that is replaced by its order meanwhile is then found among the orders.
    let notes = json!({REMOVAL_DELIBERATE: "true", REMOVAL_UNPROTECTED: (!protects).then_some("true")});
    for deployment in list::<BundleDeployment>(hub, source).await? {
        amend(hub, &deployment, json!({"metadata": {"annotations": notes}})).await?;
    }
    for order in list::<BundleRemoval>(hub, source).await? {
        if !order.spec.deliberate || order.spec.protect_objects != protects {
            let terms = json!({"spec": {"deliberate": true, "protectObjects": protects.then_some(true)}});
            amend(hub, &order, terms).await?;
        }
    }
    Ok(())
}

/// The cache may lack the latest, and there is no second chance.
async fn list<K: Kind>(hub: &Hub, source: &SourceKey) -> Result<Vec<K>> {
    let label = if source.kind == SourceKind::GitRepo { labels::REPO_NAME } else { labels::HELM_OP_NAME };
    let own = format!("{}={},{label}={}", labels::BUNDLE_NAMESPACE, source.key.namespace, source.key.name);
    let mut found = match Api::<K>::all(hub.client.clone()).list(&ListParams::default().labels(&own)).await {
        // A name that is too long for a label has never deployed anything.
        Err(kube::Error::Api(status)) if status.code == 400 => return Ok(Vec::new()),
        found => found.context("failed to list the open removals")?.items,
    };
    found.retain(|object| SourceKey::behind(object).as_ref() == Some(source));
    Ok(found)
}

async fn amend<K: Kind>(hub: &Hub, object: &K, change: Value) -> Result<()> {
    patch::<K>(hub, &Key::of(object), change).await.context("failed to amend an open removal")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::SourceState::*;
    use super::*;

    fn on() -> DeletionBrake {
        DeletionBrake::default()
    }

    fn off() -> DeletionBrake {
        DeletionBrake { protect_objects: Some(false), ..on() }
    }

    /// The expected terms are `(protect_objects, deliberate)`.
    #[rstest]
    #[case::no_longer_targeted(Live(on()), "live", &[], (true, false))]
    #[case::dropped_by_a_commit(Live(on()), "pruned", &[], (true, false))]
    #[case::dropped_and_postponed(Live(on()), "gone", &[], (true, false))]
    #[case::bundle_deleted_by_hand(Live(on()), "deleted", &[], (true, true))]
    #[case::protection_is_off(Live(off()), "pruned", &[], (false, false))]
    #[case::source_deleted(BeingDeleted(on()), "pruned", &[], (true, true))]
    #[case::source_deleted_without_protection(BeingDeleted(off()), "deleted", &[], (false, true))]
    #[case::source_gone(Missing, "gone", &[REMOVAL_DELIBERATE], (true, true))]
    #[case::source_gone_without_protection(Missing, "gone", &[REMOVAL_DELIBERATE, REMOVAL_UNPROTECTED], (false, true))]
    #[case::source_made_anew(Live(on()), "gone", &[REMOVAL_DELIBERATE, REMOVAL_UNPROTECTED], (true, true))]
    #[case::source_not_restored_yet(Missing, "live", &[], (true, false))]
    #[case::applied_and_no_longer_targeted(Never, "live", &[], (true, false))]
    #[case::applied_and_deleted(Never, "deleted", &[], (true, true))]
    fn terms_of_an_order(
        #[case] source: SourceState,
        #[case] bundle: &str,
        #[case] notes: &[&str],
        #[case] expected: (bool, bool),
    ) {
        let deleted = "2026-01-01T00:00:00Z";
        let bundle = match bundle {
            "live" => json!({}),
            "deleted" => json!({"metadata": {"deletionTimestamp": deleted}}),
            "pruned" => json!({"metadata": {"deletionTimestamp": deleted, "annotations": {PRUNED: "true"}}}),
            _ => Value::Null,
        };
        let bundle: Option<Bundle> = serde_json::from_value(bundle).unwrap();
        let mut deployment = BundleDeployment::default();
        deployment.annotations_mut().extend(notes.iter().map(|note| (note.to_string(), "true".into())));
        let terms = RemovalTerms::decide(&source, bundle.as_ref(), &deployment, false);
        assert_eq!((terms.protect_objects, terms.deliberate), expected);
    }
}
