//! The health of each deployed object.

use std::cmp::Reverse;
use std::collections::HashMap;

use fleet_crds::{BundleState, ObjectReference};

use crate::symptom::{Symptom, drift_word};
use crate::{Placement, Tally, Verdict};

/// One object, over the clusters that have it.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectHealth<'a> {
    pub object: &'a ObjectReference,
    pub tally: Tally,
    /// What is wrong where it is worst, or else a remark.
    pub note: &'a str,
}

impl<'a> ObjectHealth<'a> {
    /// Worst first. Without BundleDeployments, only the objects that are not well are known.
    pub fn of(placements: &[Placement<'a>]) -> Vec<Self> {
        let mut objects: HashMap<&ObjectReference, Self> = HashMap::new();
        for (object, verdict, note) in placements.iter().flat_map(reported) {
            let health = objects.entry(object).or_insert_with(|| Self { object, tally: Tally::default(), note });
            if health.tally.worst() < Some(verdict) {
                health.note = note;
            }
            health.tally.add(verdict, 1);
        }
        let mut objects: Vec<_> = objects.into_values().collect();
        objects.sort_by_key(|health| (Reverse(health.tally.worst()), &health.object.kind, health.object));
        objects
    }
}

fn reported<'a>(placement: &Placement<'a>) -> Vec<(&'a ObjectReference, Verdict, &'a str)> {
    let unhealthy = placement.unhealthy().iter().map(|status| {
        let cause = status.cause.as_ref().map(|cause| &cause.message).or(status.summary.message.first());
        (&status.object, Symptom::Unhealthy(status).verdict(), cause.map_or("", String::as_str))
    });
    let mut objects: Vec<_> = unhealthy.collect();
    let drifted =
        placement.drift().iter().filter(|status| placement.unhealthy().iter().all(|sick| sick.object != status.object));
    objects.extend(drifted.map(|status| (&status.object, Verdict::Drifted, drift_word(status))));
    if let Some(status) = placement.deployment.map(|deployment| &deployment.status) {
        // The lists of what is wrong stop at ten, and an object that is on neither may then be unwell too.
        let unlisted = if status.incomplete_state { Verdict::Unknown } else { Verdict::Ready };
        let others =
            status.resources.iter().filter(|resource| objects.iter().all(|(object, ..)| **object != resource.object));
        let others: Vec<_> = others.map(|resource| (&resource.object, unlisted, resource.note.as_str())).collect();
        objects.extend(others);
    }
    if placement.state == BundleState::Offline {
        objects.iter_mut().for_each(|(_, verdict, _)| *verdict = Verdict::Offline);
    }
    objects
}
