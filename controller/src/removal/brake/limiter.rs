//! Judges all pending removals of one source together, once the whole change is in sight.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use fleet_bundle::brake::{self, BrakeInput, DeclaredObjects, ExceededLimit, Limits, RemovalKind};
use fleet_crds::{BrakeRecord, Bundle, BundleDeployment, BundleResource, HeldRemoval, Key, RemovalGroup};
use jiff::Timestamp;

use super::pending::{PendingRemoval, PendingRemovals, removal_id};
use super::source::BrakedSource;

/// One command may relabel many clusters, one after the other. The brake waits this long for the rest.
const QUIET_PERIOD: Duration = Duration::from_secs(2);
/// A fleet that never comes to rest is judged after this long by what is known. Later removals are judged apart.
const MAX_WAIT: Duration = Duration::from_secs(30);
const DOWNLOAD_CHECK: Duration = Duration::from_millis(500);

/// What the brake looks up to tell a move from a removal. That is rare, and too costly to copy for every review.
pub trait View {
    fn bundle(&self, key: &Key) -> Option<Arc<Bundle>>;
    /// The files of an artifact in OCI storage. `None` if they cannot be had.
    fn files(&self, _artifact: &Key) -> Poll<Option<Arc<Vec<BundleResource>>>> {
        Poll::Ready(None)
    }
    /// Whether each `(bundle, cluster)` is targeted, all at one moment.
    fn are_wanted(&self, placements: &[(&Key, &Key)]) -> Vec<bool>;
    /// Whether the cluster gets versions of the bundle only by promotion.
    fn requires_approval(&self, _bundle: &Key, _cluster: &Key) -> bool {
        false
    }
}

/// The present, by the clock that is stored and by the one that waits are measured with.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: Timestamp,
    pub instant: Instant,
}

#[derive(Clone, Default)]
pub struct RemovalLimiter {
    pub record: BrakeRecord,
    pub hold: Option<HeldRemoval>,
    /// The IDs of the removals in `hold`.
    held: BTreeSet<String>,
    wait: Option<Wait>,
    /// By Bundle, with the UID and generation that each was taken from.
    declared_objects: BTreeMap<Key, (Version, Arc<DeclaredObjects>)>,
}

type Version = (Option<String>, Option<i64>);

/// Removals that are yet to be judged.
#[derive(Clone)]
struct Wait {
    ids: BTreeSet<String>,
    began: Instant,
    changed: Instant,
}

#[derive(Default)]
pub struct BrakeDecision {
    pub by_bundle: BTreeMap<Key, AllowedRemovals>,
    /// The UIDs of the dropped Bundles that may be deleted.
    pub bundles: BTreeSet<String>,
}

/// The brake's decision on the clusters that leave one Bundle. The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AllowedRemovals {
    pub ids: BTreeSet<String>,
    /// The other removals wait for a person, not only for the rest of the change.
    pub awaits_approval: bool,
}

impl AllowedRemovals {
    pub fn contains(&self, deployment: &BundleDeployment) -> bool {
        self.ids.contains(&removal_id(deployment.metadata.uid.as_deref()))
    }
}

/// When the pending removals can be judged.
#[derive(Debug, PartialEq)]
enum Timing {
    Now,
    After(Duration),
    /// A change that is under way will cause another review.
    OnNextChange,
}

impl RemovalLimiter {
    pub fn resume(record: BrakeRecord, holds: &[HeldRemoval]) -> Self {
        let hold = holds.iter().find(|hold| hold.kind == HeldRemoval::DEPLOYMENTS).cloned();
        Self { record, hold, ..Self::default() }
    }

    /// Returns the decision, and when to review again although nothing changes.
    pub fn review(
        &mut self,
        view: &impl View,
        source: &BrakedSource<'_>,
        pending: &PendingRemovals,
        now: Moment,
    ) -> (BrakeDecision, Option<Duration>) {
        if pending.is_read && pending.is_current {
            // A permission ends with the removal, or when the deployment is wanted again.
            let unwanted: BTreeSet<_> = pending.unwanted.iter().map(|removal| &removal.id).collect();
            self.record.cleared.retain(|id| unwanted.contains(id));
        }
        let allowed: BTreeSet<_> = self.record.cleared.iter().cloned().collect();
        let due: Vec<_> = pending.unwanted.iter().filter(|removal| !allowed.contains(&removal.id)).collect();
        let present = pending.deployments - (pending.unwanted.len() - due.len()) as i64;

        let limits = Limits::of(&source.settings);
        // A commit that may not change a cluster unasked may not empty it either.
        let is_gated = |removal: &PendingRemoval| {
            !source.settings.disabled && view.requires_approval(&removal.bundle, &removal.cluster)
        };
        let has_gated = due.iter().any(|removal| is_gated(removal));
        let is_harmless = !has_gated && limits.allow_anything(&self.record, present, now.time);
        let timing = if is_harmless && self.record.held_since.is_none() {
            Timing::Now
        } else {
            self.timing(pending, &due, now.instant)
        };
        match timing {
            Timing::Now => {}
            Timing::After(delay) => return (self.decision(pending), Some(delay)),
            Timing::OnNextChange => return (self.decision(pending), None),
        }

        let may_have_moves = !is_harmless && !due.is_empty();
        if may_have_moves && tokio::task::block_in_place(|| self.update_declared_objects(view, pending)).is_pending() {
            return (self.decision(pending), Some(DOWNLOAD_CHECK));
        }
        self.wait = None;

        let moves = if may_have_moves { self.find_moves(view, pending, &due) } else { BTreeSet::new() };
        let classify = |(position, removal): (usize, &&PendingRemoval)| {
            let kind = if pending.has_missing_path && pending.dropped.contains_key(&removal.bundle) {
                RemovalKind::Unverified
            } else if moves.contains(&position) {
                RemovalKind::Move
            } else if is_gated(removal) {
                RemovalKind::Gated
            } else {
                RemovalKind::Removal
            };
            brake::PendingRemoval { id: removal.id.clone(), bundle: removal.bundle.name.to_string(), kind }
        };
        let input = BrakeInput {
            pending: due.iter().enumerate().map(classify).collect(),
            present,
            present_by_bundle: pending.present_by_bundle(&allowed),
            is_complete: pending.is_complete,
            is_idle: pending.is_read && pending.is_current && pending.is_written,
            held_before: std::mem::take(&mut self.held),
            approved: HeldRemoval::approved_on(source.metadata).map(str::to_owned).collect(),
        };
        let decision = brake::decide(&limits, &self.record, &input, now.time);
        self.hold = hold(&decision, &limits, pending);
        self.record = decision.record;
        self.held = decision.held;
        (self.decision(pending), None)
    }

    fn timing(&mut self, pending: &PendingRemovals, due: &[&PendingRemoval], now: Instant) -> Timing {
        if !pending.is_read {
            self.wait = None;
            return Timing::OnNextChange;
        }
        if pending.is_current && due.iter().all(|each| self.held.contains(&each.id)) {
            return Timing::Now;
        }
        if due.is_empty() {
            return Timing::OnNextChange;
        }
        // A commit drops its Bundles all at once, so there is no rest to wait for.
        if pending.is_current && due.iter().all(|each| pending.dropped.contains_key(&each.bundle)) {
            return Timing::Now;
        }
        let ids: BTreeSet<_> = due.iter().map(|each| each.id.clone()).collect();
        let wait = self.wait.get_or_insert_with(|| Wait { ids: ids.clone(), began: now, changed: now });
        if wait.ids != ids {
            wait.ids = ids;
            wait.changed = now;
        }
        let at_most = wait.began + MAX_WAIT;
        let end = if pending.is_current { at_most.min(wait.changed + QUIET_PERIOD) } else { at_most };
        if end <= now { Timing::Now } else { Timing::After(end - now) }
    }

    /// The positions in `due` of the deployments whose objects stay on their cluster, in other bundles.
    fn find_moves(&self, view: &impl View, pending: &PendingRemovals, due: &[&PendingRemoval]) -> BTreeSet<usize> {
        let objects_of = |bundle: &Key| self.declared_objects.get(bundle).map(|(_, objects)| &**objects);

        // For each bundle that leaves a cluster, the other bundles that declare some of its objects.
        let mut new_owners = BTreeMap::<&Key, Vec<(&Key, &DeclaredObjects)>>::new();
        for removal in due {
            new_owners.entry(&removal.bundle).or_insert_with(|| {
                let Some(own) = objects_of(&removal.bundle) else { return Vec::new() };
                let others = pending.staying.iter().filter(|other| **other != removal.bundle);
                others
                    .filter_map(|other| Some((other, objects_of(other)?)))
                    .filter(|(_, objects)| own.overlaps(objects))
                    .collect()
            });
        }
        let new_owners_of = |removal: &PendingRemoval| new_owners.get(&removal.bundle).map_or(&[][..], Vec::as_slice);

        let mut placements = Vec::new();
        for removal in due {
            placements.extend(new_owners_of(removal).iter().map(|(owner, _)| (*owner, &removal.cluster)));
        }
        // The answers come in the order of `placements`, in which the loop below takes them.
        let mut answers = view.are_wanted(&placements).into_iter();

        let mut moves = BTreeSet::new();
        for (position, removal) in due.iter().enumerate() {
            let candidates = new_owners_of(removal);
            let mut on_the_cluster = Vec::new();
            for (_, objects) in candidates {
                if answers.next() == Some(true) {
                    on_the_cluster.push(*objects);
                }
            }
            if !candidates.is_empty()
                && objects_of(&removal.bundle).is_some_and(|own| own.is_taken_over_by(&on_the_cluster))
            {
                moves.insert(position);
            }
        }
        moves
    }

    /// Pending while files are being downloaded. Without its files, a bundle moves only with its release.
    fn update_declared_objects(&mut self, view: &impl View, pending: &PendingRemovals) -> Poll<()> {
        let mut known = std::mem::take(&mut self.declared_objects);
        let mut progress = Poll::Ready(());
        for key in pending.staying.iter().chain(pending.dropped.keys()) {
            let Some(mut bundle) = view.bundle(key) else { continue };
            let mut version = (bundle.metadata.uid.clone(), bundle.metadata.generation);
            if let Some(taken) = known.remove(key).filter(|(taken_from, _)| *taken_from == version) {
                self.declared_objects.insert(key.clone(), taken);
                continue;
            }
            match bundle.spec.artifact().map(|id| view.files(&Key::new(&key.namespace, id))) {
                None => {}
                Some(Poll::Ready(Some(files))) => Arc::make_mut(&mut bundle).spec.inline(files.to_vec()),
                // No Bundle has this version, so the next review asks again.
                Some(Poll::Ready(None)) => version = Version::default(),
                Some(Poll::Pending) => {
                    progress = Poll::Pending;
                    continue;
                }
            }
            self.declared_objects.insert(key.clone(), (version, Arc::new(DeclaredObjects::of(&bundle))));
        }
        progress
    }

    fn decision(&self, pending: &PendingRemovals) -> BrakeDecision {
        let cleared: BTreeSet<_> = self.record.cleared.iter().collect();
        let mut by_bundle = BTreeMap::<Key, AllowedRemovals>::new();
        let mut waiting = BTreeSet::new();
        for PendingRemoval { bundle, id, .. } in &pending.unwanted {
            let allowed = by_bundle.entry(bundle.clone()).or_default();
            if cleared.contains(id) {
                allowed.ids.insert(id.clone());
            } else {
                allowed.awaits_approval |= self.hold.is_some();
                waiting.insert(bundle);
            }
        }
        // While a path is missing, only an approval lets a Bundle go, and one without deployments has none.
        let may_go =
            |bundle: &Key| !waiting.contains(bundle) && (!pending.has_missing_path || by_bundle.contains_key(bundle));
        let bundles = pending.dropped.iter().filter(|(bundle, _)| may_go(bundle)).map(|(_, uid)| uid.clone()).collect();
        BrakeDecision { by_bundle, bundles }
    }
}

fn hold(decision: &brake::BrakeDecision, limits: &Limits, pending: &PendingRemovals) -> Option<HeldRemoval> {
    let count = decision.held.len();
    if count == 0 {
        return None;
    }
    let what = if count == 1 { "1 deployment".into() } else { format!("{count} deployments") };
    let mut message = match &decision.exceeded_limit {
        None if pending.has_missing_path => format!("{what} would be removed, though a path is missing"),
        None => format!("{what} would be removed from partitions that require approval"),
        Some(ExceededLimit { bundle: None, size, .. }) => format!("{what} of {size} would be removed"),
        Some(ExceededLimit { bundle: Some(bundle), size, .. }) => {
            format!("{what} would be removed, which takes the bundle {bundle} off too many of its {size} clusters")
        }
    };
    if let Some(ExceededLimit { earlier: earlier @ 1.., .. }) = decision.exceeded_limit {
        message += &format!(", after {earlier} within {} minutes", limits.window_minutes);
    }
    let held = pending.unwanted.iter().filter(|each| decision.held.contains(&each.id));
    let groups = RemovalGroup::of_deployments(held.clone().map(|each| (&*each.bundle.name, &each.cluster)));
    Some(HeldRemoval {
        id: decision.id.clone(),
        kind: HeldRemoval::DEPLOYMENTS.into(),
        count: count as i64,
        message,
        items: held.take(HeldRemoval::LISTED).map(|each| format!("{} on {}", each.bundle.name, each.cluster)).collect(),
        groups: RemovalGroup::abridged(groups),
        since: decision.record.held_since.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unwanted(count: usize) -> Vec<PendingRemoval> {
        (0..count)
            .map(|number| PendingRemoval { bundle: Key::default(), cluster: Key::default(), id: number.to_string() })
            .collect()
    }

    #[test]
    fn a_change_is_judged_once_it_has_stopped_growing_or_patience_ends() {
        let mut limiter = RemovalLimiter::default();
        let start = Instant::now();
        let mut wait = |second, count, is_current| {
            let pending = PendingRemovals { is_read: true, is_current, ..PendingRemovals::default() };
            let timing =
                limiter.timing(&pending, &Vec::from_iter(&unwanted(count)), start + Duration::from_secs(second));
            match timing {
                Timing::Now => None,
                Timing::After(delay) => Some(delay.as_secs()),
                Timing::OnNextChange => panic!("it waits without a deadline"),
            }
        };
        assert_eq!(
            [wait(0, 1, true), wait(1, 1, true), wait(1, 2, true), wait(3, 2, true)],
            [Some(2), Some(1), Some(2), None]
        );
        assert_eq!([wait(10, 2, false), wait(30, 3, false)], [Some(20), None]);
    }

    #[test]
    fn nothing_is_judged_while_the_source_is_being_read() {
        let pending = PendingRemovals { is_current: true, ..PendingRemovals::default() };
        assert_eq!(RemovalLimiter::default().timing(&pending, &[], Instant::now()), Timing::OnNextChange);
    }
}
