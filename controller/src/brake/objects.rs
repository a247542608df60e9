//! The objects that agents hold: shown as one set on the source, whose approval is passed on to each of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use fleet_crds::labels::annotation::APPROVE_REMOVAL;
use fleet_crds::{BundleDeployment, BundleRemoval, HeldRemoval, Key, labels};
use fleet_runtime::Change;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::{Patch, PatchParams};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Braked;
use crate::finalizers::Kind;
use crate::hub::Hub;
use crate::status::RollUp;
use crate::sync_report::SourceKey;

/// Tells these marks from those of deployments, among which they are stored.
const MARK_PREFIX: &str = "o:";
const CONCURRENT_WRITES: usize = 8;

/// The open orders whose agents hold something, by source.
#[derive(Clone, Default)]
pub struct HeldOrders(Arc<Mutex<BTreeMap<SourceKey, BTreeMap<Key, Report>>>>);

/// What one agent holds of one bundle.
#[derive(Clone, PartialEq)]
pub struct Report {
    key: Key,
    is_order: bool,
    cluster: Key,
    holds: Vec<HeldRemoval>,
    /// The IDs that it has been told are approved.
    delivered: BTreeSet<String>,
}

pub struct Delivery {
    key: Key,
    is_order: bool,
    ids: Vec<String>,
}

/// The agents' holds that are approved and still reported.
#[derive(Clone, Default)]
pub struct Approvals(BTreeSet<String>);

impl HeldOrders {
    /// Gives the source, if what is held of it has changed.
    pub fn note(&self, change: &Change<BundleRemoval>) -> Option<SourceKey> {
        let source = SourceKey::behind(&**change.new.as_ref().or(change.old.as_ref())?)?;
        let held = change.new.as_deref().filter(|order| !order.status.held_removals.is_empty());
        let new = held.map(|order| Report::of(order, true, &order.status.held_removals));
        let mut all = self.0.lock();
        let reports = all.entry(source.clone()).or_default();
        let old = match new.clone() {
            Some(new) => reports.insert(change.key.clone(), new),
            None => reports.remove(&change.key),
        };
        if reports.is_empty() {
            all.remove(&source);
        }
        (old != new).then_some(source)
    }
}

pub fn reports(hub: &Hub, roll_up: &RollUp, source: &SourceKey) -> Vec<Report> {
    let mut reports: Vec<_> = roll_up.ledger(|ledger| {
        let holding = ledger.sources.get(source).into_iter().flat_map(|book| book.holding_objects.values());
        holding.map(|deployment| Report::of(&**deployment, false, &deployment.status.held_removals)).collect()
    });
    reports.extend(hub.brake.held_orders.0.lock().get(source).into_iter().flat_map(BTreeMap::values).cloned());
    reports
}

impl Report {
    fn of(object: &impl kube::Resource, is_order: bool, holds: &[HeldRemoval]) -> Self {
        Self {
            key: Key::of(object),
            is_order,
            cluster: labels::key(object, labels::CLUSTER_NAMESPACE, labels::CLUSTER).unwrap_or_default(),
            holds: holds.to_vec(),
            delivered: HeldRemoval::approved_on(object.meta()).map(str::to_owned).collect(),
        }
    }

    /// An agent chooses its IDs, and must not be able to name another's.
    fn mark(&self, hold: &HeldRemoval) -> String {
        HeldRemoval::id_of(&self.key.to_string(), [hold.id.as_str()])
    }
}

impl Approvals {
    pub fn take_from(stored: &mut Vec<String>) -> Self {
        let own = stored.iter().filter_map(|mark| mark.strip_prefix(MARK_PREFIX)).map(str::to_owned).collect();
        stored.retain(|mark| !mark.starts_with(MARK_PREFIX));
        Self(own)
    }

    pub fn marks(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|mark| format!("{MARK_PREFIX}{mark}"))
    }

    /// Gives what still awaits approval, and the approvals that have yet to reach their agents.
    pub fn review(
        &mut self,
        source: &Braked<'_>,
        reports: Vec<Report>,
        now: Timestamp,
    ) -> (Option<HeldRemoval>, Vec<Delivery>) {
        let all =
            reports.iter().flat_map(|report| report.holds.iter().map(move |hold| (report.mark(hold), (report, hold))));
        let mut waiting: BTreeMap<_, _> = all.collect();
        self.0.retain(|mark| waiting.remove(mark).is_some());
        waiting.retain(|_, (report, hold)| !report.delivered.contains(&hold.id));
        let id = HeldRemoval::id_of("", waiting.keys().map(String::as_str));
        if !source.settings.protects_objects()
            || HeldRemoval::approved_on(source.metadata).any(|approved| approved == id)
        {
            self.0.extend(std::mem::take(&mut waiting).into_keys());
        }

        let delivery = |report: &Report| {
            let approved = report.holds.iter().filter(|hold| self.0.contains(&report.mark(hold)));
            let ids: Vec<_> = approved.map(|hold| hold.id.clone()).collect();
            let is_news = ids.iter().any(|id| !report.delivered.contains(id));
            is_news.then(|| Delivery { key: report.key.clone(), is_order: report.is_order, ids })
        };
        let earlier = source.stored.held_removals.iter().find(|hold| hold.kind == HeldRemoval::OBJECTS);
        let since = earlier.and_then(|hold| hold.since.clone()).unwrap_or(Time(now));
        (summary(id, waiting.into_values().collect(), since), reports.iter().filter_map(delivery).collect())
    }
}

fn summary(id: String, mut waiting: Vec<(&Report, &HeldRemoval)>, since: Time) -> Option<HeldRemoval> {
    waiting.sort_by_key(|(report, _)| (&report.cluster, &report.key));
    let holds: Vec<_> = waiting.into_iter().map(|(report, hold)| (&report.cluster, hold)).collect();
    Some(HeldRemoval { since: Some(since), ..HeldRemoval::of_agents(id, &holds)? })
}

/// One that fails holds no other up.
pub async fn deliver(hub: &Hub, deliveries: Vec<Delivery>) -> Result<()> {
    let write = |Delivery { key, is_order, ids }| async move {
        let approval = json!({"metadata": {"annotations": {APPROVE_REMOVAL: ids.join(",")}}});
        match is_order {
            true => patch::<BundleRemoval>(hub, &key, approval).await,
            false => patch::<BundleDeployment>(hub, &key, approval).await,
        }
    };
    let outcomes: Vec<_> = stream::iter(deliveries).map(write).buffer_unordered(CONCURRENT_WRITES).collect().await;
    outcomes.into_iter().collect::<kube::Result<()>>().context("failed to pass an approval on")
}

pub async fn patch<K: Kind>(hub: &Hub, key: &Key, patch: Value) -> kube::Result<()> {
    let api = Api::<K>::namespaced(hub.client.clone(), &key.namespace);
    match api.patch_metadata(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        outcome => outcome.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use fleet_crds::SourceStatus;

    use super::*;
    use crate::sync_report::SourceKind;

    /// Each word is `cluster:id`. Gives the hold, and the clusters that are sent an approval.
    fn review(approvals: &mut Approvals, reports: &str, approved: &str, settings: Value) -> (HeldRemoval, String) {
        let report = |word: &str| {
            let (cluster, id) = word.split_once(':').unwrap();
            let holds = serde_json::from_value(json!([{"id": id, "count": 1, "items": ["Namespace shop"]}])).unwrap();
            let (key, cluster) = (Key::new(cluster, "app"), Key::new("fleet", cluster));
            Report { key, is_order: false, cluster, holds, delivered: BTreeSet::new() }
        };
        let source = Braked {
            key: &SourceKey { kind: SourceKind::GitRepo, key: Key::default() },
            metadata: &serde_json::from_value(json!({"annotations": {APPROVE_REMOVAL: approved}})).unwrap(),
            settings: serde_json::from_value(settings).unwrap(),
            stored: &SourceStatus::default(),
        };
        let (hold, sent) = approvals.review(&source, reports.split(' ').map(report).collect(), Timestamp::UNIX_EPOCH);
        (hold.unwrap_or_default(), sent.iter().map(|delivery| &*delivery.key.namespace).collect())
    }

    #[test]
    fn an_approval_reaches_the_agents_that_it_was_given_for_and_no_others() {
        let mut approvals = Approvals::default();
        let (hold, sent) = review(&mut approvals, "a:1 b:2", "", json!({}));
        assert_eq!(hold.message, "2 objects would be deleted: Namespace shop on fleet/a and 1 more");
        assert_eq!(sent, "");
        assert_eq!(review(&mut approvals, "a:1 b:2 c:3", &hold.id, json!({})).1, "");
        assert_eq!(review(&mut approvals, "a:1 b:2", &hold.id, json!({})), (HeldRemoval::default(), "ab".into()));

        let mut restarted = Approvals::take_from(&mut approvals.marks().collect());
        let (later, sent) = review(&mut restarted, "a:9 b:2 c:2", &hold.id, json!({}));
        assert_eq!((later.count, sent.as_str()), (2, "b"));
    }

    #[test]
    fn without_protection_all_is_approved() {
        let reviewed = review(&mut Approvals::default(), "a:1", "", json!({"protectObjects": false}));
        assert_eq!(reviewed, (HeldRemoval::default(), "a".into()));
    }
}
