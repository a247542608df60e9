//! A source's deployed objects, each with its state on each cluster.

use std::collections::BTreeMap;

use fleet_crds::condition::shortened;
use fleet_crds::{BundleState, HealthSummary, ObjectReference, PerClusterState, SourceResource};

use crate::ledger::{Ledger, Placement, SourceBook};

/// More than this could not fit in a status, so they are not even visited.
const MOST_ENTRIES: i64 = 2000;
const MOST_OBJECTS: usize = 300;
const UNREADY_DEPLOYMENTS: usize = 100;
const READY: &str = "Ready";

/// Every object on every cluster, or None if that is too much.
pub fn complete(ledger: &Ledger, book: &SourceBook) -> Option<Vec<SourceResource>> {
    if book.listed_resources.max(book.tally.summary.desired_ready) > MOST_ENTRIES {
        return None;
    }
    let books = book.bundles.keys().filter_map(|bundle| ledger.bundles.get(bundle));
    Some(list(books.flat_map(|book| book.placements.values()).map(|placement| &**placement), true))
}

/// The objects of the worst deployments and of one deployment of each bundle. Only unready clusters are named.
pub fn abridged(ledger: &Ledger, book: &SourceBook) -> Vec<SourceResource> {
    let worst = book.tally.unready().map(|(_, placement)| placement).take(UNREADY_DEPLOYMENTS);
    let books = book.bundles.keys().filter_map(|bundle| ledger.bundles.get(bundle)).take(MOST_OBJECTS);
    let samples = books.filter_map(|book| book.placements.values().next()).map(|placement| &**placement);
    let mut resources = list(worst.chain(samples.filter(|sample| sample.state() == BundleState::Ready)), false);
    // An object may be unready in a deployment that was not visited.
    if book.tally.unready().nth(UNREADY_DEPLOYMENTS).is_some() {
        resources.iter_mut().filter(|each| each.state == READY).for_each(|each| each.state = "Unknown".into());
    }
    resources
}

/// Halves the list, giving up Ready objects first.
pub fn halve(resources: &mut Vec<SourceResource>) {
    resources.sort_by_key(|resource| resource.state == READY);
    resources.truncate(resources.len() / 2);
    sort(resources);
}

fn list<'a>(placements: impl Iterator<Item = &'a Placement>, complete: bool) -> Vec<SourceResource> {
    let mut placements: Vec<_> = placements.collect();
    placements.sort_by_key(|placement| &placement.cluster);
    let mut resources = BTreeMap::<&ObjectReference, SourceResource>::new();
    for placement in placements {
        let cut_short = placement.deployment.as_ref().is_some_and(|deployment| deployment.status.incomplete_state);
        for (object, (state, health)) in states(placement) {
            if !complete && state == READY && resources.len() >= MOST_OBJECTS {
                continue;
            }
            let resource = resources.entry(object).or_insert_with(|| new_resource(object));
            resource.incomplete_state |= cut_short || !complete;
            if resource.state == READY && state != READY {
                resource.state = state.into();
                if let Some(health) = health {
                    (resource.error, resource.transitioning) = (health.error, health.transitioning);
                    resource.message = shortened(health.message.join("; "), 256);
                }
            }
            if complete || state != READY {
                clusters_in(&mut resource.per_cluster_state, state).push(placement.cluster.to_string());
            }
        }
    }
    let mut resources: Vec<_> = resources.into_values().collect();
    sort(&mut resources);
    resources
}

fn states(placement: &Placement) -> BTreeMap<&ObjectReference, (&str, Option<&HealthSummary>)> {
    let Some(deployment) = &placement.deployment else { return BTreeMap::new() };
    let status = &deployment.status;
    let unlisted = match placement.state() {
        BundleState::Offline => "Unknown",
        BundleState::NotReady | BundleState::Modified if status.incomplete_state => "Unknown",
        BundleState::Ready | BundleState::NotReady | BundleState::Modified => READY,
        BundleState::Pending => "Pending",
        BundleState::WaitApplied | BundleState::OutOfSync => "WaitApplied",
        BundleState::ErrApplied => "ErrApplied",
    };
    let all = status.resources.iter().map(|each| (&each.object, (unlisted, None)));
    let unready = status.non_ready_status.iter().map(|each| {
        let state = Some(each.summary.state.as_str()).filter(|state| !["", READY].contains(state));
        (&each.object, (state.unwrap_or("NotReady"), Some(&each.summary)))
    });
    let modified = status.modified_status.iter().map(|each| {
        let state = match (each.missing, each.delete) {
            (true, _) => "Missing",
            (false, true) => "Orphaned",
            (false, false) => "Modified",
        };
        (&each.object, (state, None))
    });
    let mut states = BTreeMap::new();
    states.extend(all.chain(unready).chain(modified));
    states
}

fn clusters_in<'a>(lists: &'a mut PerClusterState, state: &str) -> &'a mut Vec<String> {
    match state {
        READY => &mut lists.ready,
        "WaitApplied" => &mut lists.wait_applied,
        "Pending" => &mut lists.pending,
        "Modified" => &mut lists.modified,
        "Orphaned" => &mut lists.orphaned,
        "Missing" => &mut lists.missing,
        "Unknown" => &mut lists.unknown,
        _ => &mut lists.not_ready,
    }
}

fn new_resource(object: &ObjectReference) -> SourceResource {
    let kind = object.kind.to_lowercase();
    let r#type = if object.group().is_empty() { kind } else { format!("{}.{kind}", object.group()) };
    SourceResource { r#type, id: object.id(), state: READY.into(), object: object.clone(), ..Default::default() }
}

fn sort(resources: &mut [SourceResource]) {
    resources.sort_by(|left, right| (&left.r#type, &left.id).cmp(&(&right.r#type, &right.id)));
}
