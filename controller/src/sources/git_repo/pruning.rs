//! Which Bundles that a commit no longer makes may go.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_crds::condition::reason::{PATH_MISSING, REMOVAL_HELD};
use fleet_crds::{Bundle, Problem};
use kube::ResourceExt;

use crate::sources::Fault;
use crate::sync_report::Dropped;

const NAMES_SHOWN: usize = 10;

pub struct Pruning {
    pub removals: Vec<Arc<Bundle>>,
    /// For the deletion brake, which clears them or says that it holds them.
    pub dropped: Option<Dropped>,
    pub(super) hold: Option<Fault>,
}

/// Only a read without any problem may prune: what seems gone could have moved to where the problem is. If paths are
/// missing and no more, an approval overrules that. `cleared` has the UIDs that the deletion brake lets go.
pub fn plan(leftovers: Vec<Arc<Bundle>>, paused: bool, problems: &[Problem], cleared: &BTreeSet<String>) -> Pruning {
    let uid = |bundle: &Bundle| bundle.uid().unwrap_or_default();
    let in_doubt = !problems.is_empty();
    let dropped = problems.iter().all(|problem| problem.reason == PATH_MISSING).then(|| Dropped {
        bundles: leftovers.iter().map(|bundle| (bundle.name_any(), uid(bundle))).collect(),
        in_doubt,
    });
    let is_frozen = |bundle: &Bundle| paused || bundle.spec.paused;
    let (removals, mut held): (Vec<_>, Vec<_>) = (leftovers.into_iter())
        .partition(|bundle| dropped.is_some() && !is_frozen(bundle) && cleared.contains(&uid(bundle)));
    held.retain(|bundle| in_doubt || is_frozen(bundle));
    let until = match (in_doubt, paused) {
        (true, _) => "the other problems are mended",
        (false, true) => "the GitRepo is resumed",
        (false, false) => "resumed, or deleted by hand",
    };
    let mut names: Vec<_> = held.iter().take(NAMES_SHOWN).map(|bundle| bundle.name_any()).collect();
    names.extend((held.len() > NAMES_SHOWN).then(|| format!("and {} more", held.len() - NAMES_SHOWN)));
    let message =
        format!("no longer among this GitRepo's bundles, but not removed until {until}: {}", names.join(", "));
    Pruning { removals, dropped, hold: (!held.is_empty()).then(|| Fault::new(REMOVAL_HELD, message)) }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::clean(false, None, &["gone"], "until resumed, or deleted by hand: frozen")]
    #[case::paused(true, None, &[], "until the GitRepo is resumed: gone, braked, frozen")]
    #[case::problem(false, Some("ReadFailed"), &[], "until the other problems are mended: gone, braked, frozen")]
    #[case::approved(false, Some(PATH_MISSING), &["gone"], "until the other problems are mended: braked, frozen")]
    fn removals_and_holds(
        #[case] paused: bool,
        #[case] problem: Option<&str>,
        #[case] removed: &[&str],
        #[case] hold: &str,
    ) {
        let leftovers = ["gone", "braked", "frozen"]
            .map(|name| json!({"metadata": {"name": name, "uid": name}, "spec": {"paused": name == "frozen"}}));
        let problems = Vec::from_iter(problem.map(|reason| Problem { reason: reason.into(), ..Problem::default() }));
        let cleared = ["gone".to_owned(), "frozen".to_owned()].into();
        let pruning = plan(serde_json::from_value(json!(leftovers)).unwrap(), paused, &problems, &cleared);
        assert_eq!(pruning.removals.iter().map(|bundle| bundle.name_any()).collect::<Vec<_>>(), removed);
        assert_eq!(pruning.dropped.is_none(), problem == Some("ReadFailed"));
        assert!(pruning.hold.unwrap().to_string().ends_with(hold));
    }
}
