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
mod weighing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use fleet_crds::condition::reason;
use fleet_crds::{BrakeRecord, BundleDeployment, BundleRemoval, DeletionBrake, HeldRemoval, Key, SourceStatus};
use fleet_runtime::Cache;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;

pub use self::objects::release_orders;
use self::objects::{Approvals, HeldOrders};
use self::weighing::Weighing;
use crate::hub::{Hub, shard_config};
use crate::ledger::{Hold, Targeting};
use crate::notes::Notes;
use crate::status::RollUp;
use crate::sync_report::{SourceKey, SourceKind};

/// The status must stay small. What is cleared beyond this is judged again after a restart.
const STORED_MARKS: usize = 1000;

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
        Self {
            orders: Cache::start_with_view(client, None, shard_config(shard), without_options),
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
    if deployment.spec.deployment_id.is_empty() || settings(hub, targeting.source.as_ref()?)?.disabled {
        return None;
    }
    targeting.leaving.insert(cluster.clone());
    let ruling = hub.brake.rulings.get(&deployment.bundle()?).unwrap_or_default();
    (!ruling.cleared.contains(&mark(deployment.uid().as_deref()))).then(|| match ruling.holds_some {
        true => {
            Hold::new(reason::AWAITING_APPROVAL, "the cluster is no longer targeted, and the removal awaits approval")
        }
        false => Hold::new(reason::PROGRESSING, "it is removed once the deletion brake has seen the whole change"),
    })
}

/// Whether the agent is to hold back what has data when it uninstalls this deployment.
pub fn protects_objects(hub: &Hub, deployment: &BundleDeployment) -> bool {
    let source = deployment.bundle().and_then(|bundle| SourceKey::of(deployment, &bundle.namespace));
    source.and_then(|source| settings(hub, &source)).is_some_and(|settings| settings.protects_objects())
}

/// `None` for a source that is deleted, which is deliberate.
fn settings(hub: &Hub, source: &SourceKey) -> Option<DeletionBrake> {
    let unless_deleted = |metadata: &ObjectMeta, settings: &Option<DeletionBrake>| {
        metadata.deletion_timestamp.is_none().then(|| settings.clone().unwrap_or_default())
    };
    match source.kind {
        SourceKind::GitRepo => {
            hub.git_repos.get(&source.key).and_then(|found| unless_deleted(&found.metadata, &found.spec.deletion_brake))
        }
        SourceKind::HelmOp => {
            hub.helm_ops.get(&source.key).and_then(|found| unless_deleted(&found.metadata, &found.spec.deletion_brake))
        }
    }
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
        let (rulings, again) = memory.weighing.weigh(hub, roll_up, source, now);
        let reports = objects::reports(hub, roll_up, source.key);
        let (held_objects, deliveries) = memory.approvals.review(source, reports, now);
        let mut record = memory.weighing.record.clone();
        record.cleared.extend(memory.approvals.marks());
        record.cleared.truncate(STORED_MARKS);
        let holds = memory.weighing.hold.clone().into_iter().chain(held_objects).collect();
        Self { holds, record, again, memory, rulings, deliveries }
    }

    /// Whether a restart would forget something that counts, were this enacted without a write of the status.
    pub fn must_be_stored(&self, stored: &SourceStatus) -> bool {
        let (new, old) = (&self.record, &stored.deletion_brake);
        (&new.recent, &new.held_since, new.most_held) != (&old.recent, &old.held_since, old.most_held)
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
