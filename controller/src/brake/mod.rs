//! The deletion brake: no deployment of a GitRepo or HelmOp is removed until it is cleared here.
//!
//! ```text
//! deployments ── clusters that leave a Bundle ─┐                        ┌─► rulings ─► deployments
//! sources ────── Bundles that a commit drops ──┼─► review ─► status ─► enact ─► cleared Bundles ─► sources
//! agents ─────── objects that they hold ───────┘                        └─► approvals ─► agents
//! ```
//! The roll-up runs the review with each status of a source, because it sees all of a change, and because what is
//! cleared must be on record before it is removed. `fleet_bundle::brake` decides.

mod objects;
#[cfg(test)]
mod simulation;
mod terms;
mod weighing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet_crds::condition::reason;
use fleet_crds::{BrakeRecord, Bundle, BundleDeployment, BundleRemoval, DeletionBrake, HeldRemoval, Key, SourceStatus};
use fleet_runtime::Cache;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use kube::runtime::watcher;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;

use self::objects::{Approvals, HeldOrders};
pub use self::terms::{RemovalTerms, SourceState, hand_over_removals};
use self::weighing::{Moment, View, Weighing};
use crate::hub::{Hub, shard_config};
use crate::ledger::{Hold, Ledger, Targeting};
use crate::notes::Notes;
use crate::status::RollUp;
use crate::sync_report::{SourceKey, SyncReport};

/// The status must stay small. What is cleared beyond this is judged again after a restart.
const STORED_MARKS: usize = 1000;
/// After a restart, the other bundles are counted from the deployments that they have then.
const STORED_BUNDLES: usize = 50;

pub struct Brake {
    /// By Bundle. `deployments` reads them.
    pub rulings: Notes<Key, Ruling>,
    /// The UIDs of the dropped Bundles that may be deleted. `sources` reads them.
    pub cleared_bundles: Notes<SourceKey, BTreeSet<String>>,
    pub orders: Cache<BundleRemoval>,
    held_orders: HeldOrders,
    memories: Mutex<BTreeMap<SourceKey, Memory>>,
}

/// About the clusters that leave one Bundle.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ruling {
    cleared: BTreeSet<String>,
    holds_some: bool,
}

#[derive(Clone, Default)]
struct Memory {
    uid: Option<String>,
    weighing: Weighing,
    approvals: Approvals,
    ruled_bundles: BTreeSet<Key>,
}

/// A GitRepo or HelmOp, as the brake sees it.
pub struct Braked<'a> {
    pub key: &'a SourceKey,
    pub metadata: &'a ObjectMeta,
    pub settings: DeletionBrake,
    pub stored: &'a SourceStatus,
}

/// What the brake has decided, and not yet acted on.
pub struct Review {
    pub holds: Vec<HeldRemoval>,
    pub record: BrakeRecord,
    /// When to review again although nothing changes.
    pub again: Option<Duration>,
    memory: Memory,
    rulings: weighing::Rulings,
    deliveries: Vec<objects::Delivery>,
}

impl Brake {
    pub fn start(client: &Client, shard: &str) -> Self {
        let without_options = |mut order: BundleRemoval| {
            order.spec.options = Default::default();
            order
        };
        // The default instance writes the status of Clusters, which shows the holds of every shard.
        let visible = if shard.is_empty() { watcher::Config::default() } else { shard_config(shard) };
        Self {
            orders: Cache::start_with_view(client, None, visible, without_options),
            rulings: Notes::default(),
            cleared_bundles: Notes::default(),
            held_orders: HeldOrders::default(),
            memories: Mutex::default(),
        }
    }

    /// Calls `wake` whenever an agent changes what it holds of a source's removed bundles.
    pub fn follow_orders(&self, wake: impl Fn(SourceKey) + Send + Sync + 'static) {
        let held_orders = self.held_orders.clone();
        self.orders.subscribe(move |change| held_orders.note(change).into_iter().for_each(&wake));
    }

    pub fn forget(&self, source: &SourceKey) {
        let memory = self.memories.lock().remove(source).unwrap_or_default();
        memory.ruled_bundles.iter().for_each(|bundle| self.rulings.remove_if(bundle, || true));
        self.cleared_bundles.remove_if(source, || true);
    }
}

/// Asks to remove a deployment from a cluster that has left its Bundle. `None` means that it may go.
pub fn ask(hub: &Hub, targeting: &mut Targeting, cluster: &Key, deployment: &BundleDeployment) -> Option<Hold> {
    let is_braked =
        matches!(SourceState::of(hub, targeting.source.as_ref()), SourceState::Live(settings) if !settings.disabled);
    if !is_braked || deployment.spec.deployment_id.is_empty() {
        return None;
    }
    targeting.leaving.insert(cluster.clone());
    hub.brake.rulings.get(&deployment.bundle()?).unwrap_or_default().hold_of(deployment)
}

impl Ruling {
    fn hold_of(&self, deployment: &BundleDeployment) -> Option<Hold> {
        if self.cleared.contains(&mark(deployment.uid().as_deref())) {
            None
        } else if self.holds_some {
            let message = "the cluster is no longer targeted, and the removal awaits approval";
            Some(Hold::new(reason::AWAITING_APPROVAL, message))
        } else {
            Some(Hold::new(reason::PROGRESSING, "it is removed once the deletion brake has seen the whole change"))
        }
    }
}

/// The running controller's memory.
struct LiveView<'a> {
    hub: &'a Hub,
    roll_up: &'a RollUp,
}

impl View for LiveView<'_> {
    fn ledger<T>(&self, read: impl FnOnce(&Ledger) -> T) -> T {
        self.roll_up.ledger(|ledger| read(ledger))
    }

    fn report(&self, source: &SourceKey) -> Option<Arc<SyncReport>> {
        self.hub.sync_reports.get(source)
    }

    fn bundle(&self, key: &Key) -> Option<Arc<Bundle>> {
        self.hub.bundles.get(key)
    }
}

/// Keeps the bundles with a hold or with recent removals, and then the largest.
fn abridge(record: &mut BrakeRecord) {
    record.cleared.truncate(STORED_MARKS);
    let mut bundles = Vec::from_iter(std::mem::take(&mut record.bundles));
    bundles.sort_by_key(|(_, bundle)| std::cmp::Reverse((bundle.most_held, !bundle.recent.is_empty(), bundle.size)));
    record.bundles = bundles.into_iter().take(STORED_BUNDLES).collect();
}

/// Whether a restart would forget something that counts, if it found only the `old` record.
fn differs_in_what_counts(new: &BrakeRecord, old: &BrakeRecord) -> bool {
    // Whatever is counted for a bundle is counted for its source too.
    (&new.recent, &new.held_since, new.most_held) != (&old.recent, &old.held_since, old.most_held)
}

/// The last group of a UID, which is random.
fn mark(uid: Option<&str>) -> String {
    uid.unwrap_or_default().rsplit('-').next().unwrap_or_default().to_owned()
}

impl Review {
    pub fn of(hub: &Hub, roll_up: &RollUp, source: &Braked<'_>, now: Timestamp) -> Self {
        let known = hub.brake.memories.lock().get(source.key).cloned();
        let mut memory = known.clone().filter(|known| known.uid == source.metadata.uid).unwrap_or_else(|| {
            let mut record = source.stored.deletion_brake.clone();
            Memory {
                uid: source.metadata.uid.clone(),
                approvals: Approvals::take_from(&mut record.cleared),
                weighing: Weighing::resume(record, &source.stored.held_removals),
                ruled_bundles: known.map(|known| known.ruled_bundles).unwrap_or_default(),
            }
        });
        if source.metadata.deletion_timestamp.is_some() {
            (memory.weighing, memory.approvals) = Default::default();
            let (holds, record, rulings, deliveries) = Default::default();
            return Self { holds, record, again: None, memory, rulings, deliveries };
        }
        let moment = Moment { time: now, instant: Instant::now() };
        let (rulings, again) = memory.weighing.weigh(&LiveView { hub, roll_up }, source, moment);
        let reports = objects::reports(hub, roll_up, source.key);
        let (held_objects, deliveries) = memory.approvals.review(source, reports, now);
        let mut record = memory.weighing.record.clone();
        record.cleared.extend(memory.approvals.marks());
        abridge(&mut record);
        let holds = memory.weighing.hold.clone().into_iter().chain(held_objects).collect();
        Self { holds, record, again, memory, rulings, deliveries }
    }

    /// Whether a restart would forget something that counts, were this enacted without a write of the status.
    pub fn must_be_stored(&self, stored: &SourceStatus) -> bool {
        differs_in_what_counts(&self.record, &stored.deletion_brake)
    }

    pub async fn enact(self, hub: &Hub, source: &SourceKey) -> Result<Option<Duration>> {
        let Self { mut memory, rulings, deliveries, again, .. } = self;
        let brake = &hub.brake;
        for bundle in memory.ruled_bundles.iter().filter(|bundle| !rulings.by_bundle.contains_key(bundle)) {
            brake.rulings.remove_if(bundle, || true);
        }
        memory.ruled_bundles = rulings.by_bundle.keys().cloned().collect();
        brake.memories.lock().insert(source.clone(), memory);
        for (bundle, ruling) in rulings.by_bundle {
            brake.rulings.update(&bundle, |noted| *noted = ruling);
        }
        match rulings.bundles.is_empty() {
            true => brake.cleared_bundles.remove_if(source, || true),
            false => brake.cleared_bundles.update(source, |noted| *noted = rulings.bundles),
        }
        objects::deliver(hub, deliveries).await.map(|()| again)
    }
}
