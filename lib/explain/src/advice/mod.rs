//! The words for each cause: what is wrong, and what to do next. There is one file for each place where it can lie.

mod agent;
pub(crate) mod cluster;
pub(crate) mod hub;
mod object;
pub(crate) mod postponed;
pub(crate) mod source;

use fleet_crds::{BundleState, Key};

use crate::symptom::Symptom;
use crate::{Finding, Kind, Placement, Snapshot, Subject, compat};

/// A finding with its title and advice filled in.
pub(crate) fn for_symptom(snapshot: &Snapshot, symptom: Symptom<'_>, placement: &Placement<'_>) -> Finding {
    match symptom {
        Symptom::Offline => cluster::offline(placement.cluster),
        Symptom::NeverSeen => cluster::never_seen(),
        Symptom::Held { reason, .. } => hub::held(snapshot, reason, placement.bundle_key, Some(&placement.cluster_key)),
        Symptom::NotReported => agent::not_reported(),
        Symptom::Waiting { reason, .. } => agent::waiting(snapshot, reason, placement),
        Symptom::ApplyFailed { cause, message } => agent::apply_failed(compat::apply_error(cause, message)),
        Symptom::Unhealthy(status) => object::unhealthy(status),
        Symptom::Drift(status) => object::drifted(status, placement),
        Symptom::OfBundle(fault) => source::bundle_fault(snapshot, placement.bundle_key, placement.bundle, fault),
        Symptom::ToBeRemoved(held) => {
            source::awaiting_approval(snapshot, &owner_of(snapshot, placement.bundle_key), held)
        }
        Symptom::Other { state: BundleState::Pending, .. } => Finding::new(
            symptom.verdict(),
            "The hub is yet to create the deployment",
            "This takes seconds. If it lasts, run `fleetctl doctor`.",
        ),
        Symptom::Other { state, .. } => Finding::new(
            symptom.verdict(),
            format!("The deployment is {state}"),
            "The agent gave no further cause. See its log in the target cluster.",
        ),
    }
}

/// The source of a bundle, or the bundle itself if it has none.
fn owner_of(snapshot: &Snapshot, bundle: &Key) -> Subject {
    snapshot.source_of(bundle).unwrap_or_else(|| Subject::new(Kind::Bundle, bundle))
}
