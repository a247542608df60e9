//! Whether a cluster has been given all that a source has for it, and who must leave before whom. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_crds::change::{Mark, State};
use fleet_crds::condition::{reason, shortened};
use fleet_crds::{BundleDeployment, Key};

use crate::ledger::{Hold, Ledger};
use crate::sync_report::Written;

const LONGEST_CAUSE: usize = 256;

/// What is still to happen before something may be deleted from a cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// Its Bundles are being written, or this process has not read it yet.
    SourceUnread,
    SourceFaulty,
    SourceMissing,
    /// With what holds it back, unless it is on its way.
    Sibling(Key, Option<Hold>),
    Dependant(Key),
}

impl Wait {
    /// It may last, so it is worth a write to name it.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::SourceFaulty | Self::SourceMissing | Self::Sibling(_, Some(_)))
    }

    pub fn state(&self) -> State {
        match self {
            Self::Sibling(_, Some(hold)) if hold.reason == reason::ROLLOUT_HELD => State::Rollout,
            _ => State::Incomplete,
        }
    }

    /// Words that follow "until".
    pub fn awaited(&self) -> String {
        match self {
            Self::SourceUnread => "the hub has read all of the GitRepo".into(),
            Self::SourceFaulty => "the GitRepo can be read without a problem".into(),
            Self::SourceMissing => "the GitRepo that the Bundle came from exists".into(),
            Self::Sibling(bundle, None) => format!("the bundle {} has reached the cluster", bundle.name),
            Self::Sibling(bundle, Some(hold)) => {
                let cause = shortened(hold.message.to_string(), LONGEST_CAUSE);
                format!("the bundle {} has reached the cluster ({cause})", bundle.name)
            }
            Self::Dependant(bundle) => format!("the bundle {}, which depends on it, is being removed", bundle.name),
        }
    }

    pub fn hold_of_a_removal(&self) -> Hold {
        let reason = if self.is_lasting() { reason::REMOVAL_HELD } else { reason::PROGRESSING };
        Hold::new(reason, format!("it is not removed until {}", self.awaited()))
    }
}

/// What is about to be written to the cluster, and so is not waited for.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    Release(&'a Key),
    Removal(&'a Key),
    Answer,
}

/// The source's Bundles, once they are all of one version. A deliberate removal does not wait for a broken folder.
pub fn written_in_full(written: Option<&Written>, is_deliberate: bool) -> Result<&BTreeMap<Key, i64>, Wait> {
    match written.filter(|written| written.is_done) {
        None => Err(Wait::SourceUnread),
        Some(written) if written.is_faulty && !is_deliberate => Err(Wait::SourceFaulty),
        Some(written) => Ok(&written.bundles),
    }
}

/// A bundle that the cluster has yet to get. `bundles` are the source's, with the generations that it wrote.
pub fn awaited_sibling(
    ledger: &Ledger,
    bundles: &BTreeMap<Key, i64>,
    exists: impl Fn(&Key) -> bool,
    cluster: &Key,
    occasion: Occasion,
) -> Option<Wait> {
    let wait = |bundle: &Key, generation: i64| {
        let sibling = |hold| Some(Wait::Sibling(bundle.clone(), hold));
        let Some(targeting) = ledger.targeting(bundle).filter(|_| !ledger.is_stale(bundle)) else {
            return sibling(None);
        };
        // The hub was restored under this process, and the source will write the Bundle again.
        if targeting.generation < generation {
            return sibling(None);
        }
        if let Some(problem) = &targeting.problem {
            let is_a_fault = problem.reason != reason::PROGRESSING;
            return sibling(is_a_fault.then(|| Hold::new(reason::ERROR, "its Bundle reports a problem")));
        }
        if matches!(occasion, Occasion::Release(own) if own == bundle) {
            return None;
        }
        let placement = ledger.placement(bundle, cluster)?;
        let is_wanted = placement.desire.as_ref().is_some_and(|desire| !desire.is_removal());
        let never_comes = placement.hold().is_some_and(|hold| hold.reason == reason::NO_PARTITION);
        // A deployment ID that could not be computed is none, and so equals that of a missing deployment.
        let is_unknown = placement.desire.as_ref().is_some_and(|desire| desire.deployment_id.is_none());
        let is_due = is_wanted && (placement.is_outdated() || is_unknown) && !never_comes;
        is_due.then(|| Wait::Sibling(bundle.clone(), placement.hold().cloned()))
    };
    // Bundles are passed on in the order of their names, so the last is the likeliest to be outstanding.
    let mut others =
        bundles.iter().rev().filter(|(each, _)| !matches!(occasion, Occasion::Removal(own) if own == *each));
    others.find_map(|(bundle, generation)| wait(bundle, *generation).filter(|_| exists(bundle)))
}

/// One of the cluster's `leaving` deployments that depends on this one. In a cycle there is no order to keep.
pub fn leaving_dependant(deployment: &BundleDeployment, leaving: &[Arc<BundleDeployment>]) -> Option<Wait> {
    let needs = |owner: &BundleDeployment, other: &BundleDeployment| {
        owner.spec.depends_on.iter().any(|dependency| dependency.selects(owner, other))
    };
    let mut unneeded: Vec<_> =
        leaving.iter().map(Arc::as_ref).filter(|other| other.metadata.name != deployment.metadata.name).collect();
    let mut needed = vec![deployment];
    while let Some(owner) = needed.pop() {
        needed.extend(unneeded.extract_if(.., |other| needs(owner, other)));
    }
    unneeded.iter().find(|other| needs(other, deployment))?.bundle().map(Wait::Dependant)
}

/// Whether a cluster that asks must be sent a new mark. A complete one from before `asked_at` may be out of a backup.
pub fn needs_an_answer(newest: Option<Mark>, wait: Option<&Wait>, asked_at: u64) -> bool {
    match (wait, newest) {
        (None, newest) => newest.is_none_or(|mark| mark.state != State::Complete || mark.stamp < asked_at),
        (Some(wait), newest) => wait.is_lasting() && newest.is_none_or(|mark| mark.awaited != wait.awaited()),
    }
}

#[cfg(test)]
#[path = "siblings_tests.rs"]
mod tests;
