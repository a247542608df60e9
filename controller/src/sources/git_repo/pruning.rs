//! Which Bundles that a commit no longer makes may go.

use std::sync::Arc;

use fleet_crds::Bundle;
use fleet_crds::condition::reason::REMOVAL_HELD;
use kube::ResourceExt;

use crate::sources::Fault;

const NAMES_SHOWN: usize = 10;

pub struct Pruning {
    pub removals: Vec<Arc<Bundle>>,
    pub hold: Option<Fault>,
}

/// Only a read without any problem may prune: what seems gone could have moved to where the problem is.
pub fn plan(leftovers: Vec<Arc<Bundle>>, paused: bool, has_problems: bool) -> Pruning {
    let (held, removals): (Vec<_>, _) =
        leftovers.into_iter().partition(|bundle| paused || has_problems || bundle.spec.paused);
    let until = match (has_problems, paused) {
        (true, _) => "the other problems are mended",
        (false, true) => "the GitRepo is resumed",
        (false, false) => "resumed, or deleted by hand",
    };
    let mut names: Vec<_> = held.iter().take(NAMES_SHOWN).map(|bundle| bundle.name_any()).collect();
    names.extend((held.len() > NAMES_SHOWN).then(|| format!("and {} more", held.len() - NAMES_SHOWN)));
    let message =
        format!("no longer among this GitRepo's bundles, but not removed until {until}: {}", names.join(", "));
    Pruning { removals, hold: (!held.is_empty()).then(|| Fault::new(REMOVAL_HELD, message)) }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::clean(false, false, &["gone"], "until resumed, or deleted by hand: frozen")]
    #[case::paused(true, false, &[], "until the GitRepo is resumed: gone, frozen")]
    #[case::problem(false, true, &[], "until the other problems are mended: gone, frozen")]
    fn removals_and_holds(
        #[case] paused: bool,
        #[case] has_problems: bool,
        #[case] removed: &[&str],
        #[case] hold: &str,
    ) {
        let leftovers =
            json!([{"metadata": {"name": "gone"}}, {"metadata": {"name": "frozen"}, "spec": {"paused": true}}]);
        let pruning = plan(serde_json::from_value(leftovers).unwrap(), paused, has_problems);
        assert_eq!(pruning.removals.iter().map(|bundle| bundle.name_any()).collect::<Vec<_>>(), removed);
        assert!(pruning.hold.unwrap().to_string().ends_with(hold));
    }
}
