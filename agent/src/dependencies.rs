//! `dependsOn`: the order in which bundles are deployed to this cluster and, reversed, removed from it.

use std::sync::Arc;
use std::time::Duration;

use fleet_crds::change::{Mark, State};
use fleet_crds::{BundleDependency, BundleDeployment, BundleRemoval, BundleState};
use kube::{Resource, ResourceExt};

use crate::halt::{Halt, Result, Retry, Topic};
use crate::siblings::Source;

/// Halts until every dependency is in an accepted state.
///
/// One that `is_only_pruning` counts as Ready, since its pruning may be waiting for this very bundle to render.
pub fn check(
    deployment: &BundleDeployment,
    all: &[Arc<BundleDeployment>],
    is_only_pruning: impl Fn(&BundleDeployment) -> bool,
) -> Result {
    let mut unready = Vec::new();
    for dependency in &deployment.spec.depends_on {
        let accepted = accepted_states(dependency).map_err(|problem| Halt::failed(Topic::Dependency, problem))?;
        check_one_is_present(dependency, deployment, all)?;
        let found = all.iter().filter(|other| dependency.selects(deployment, &***other));
        let is_accepted = |other: &BundleDeployment| {
            accepted.contains(&other.state()) || (accepted.contains(&BundleState::Ready) && is_only_pruning(other))
        };
        unready.extend(found.filter(|other| !is_accepted(other)));
    }
    if unready.is_empty() {
        return Ok(());
    }
    if let Some(cycle) = cycle_through(deployment, all, |waiting| &waiting.spec.depends_on, |other| !other.is_applied())
    {
        return Err(Halt::failed(Topic::Dependency, format!("dependsOn forms a cycle: {}", cycle.join(" -> "))));
    }
    let mut names: Vec<String> = unready.iter().map(|other| other.name_any()).collect();
    names.sort();
    names.dedup();
    Err(Halt::waiting(Topic::Dependency, format!("dependent bundle(s) are not ready: [{}]", names.join(" "))))
}

/// Halts while a dependency is not on this cluster at all. That shows a rename before the dependant's next change.
pub fn check_present(deployment: &BundleDeployment, all: &[Arc<BundleDeployment>]) -> Result {
    deployment.spec.depends_on.iter().try_for_each(|dependency| check_one_is_present(dependency, deployment, all))
}

fn check_one_is_present(
    dependency: &BundleDependency,
    owner: &BundleDeployment,
    all: &[Arc<BundleDeployment>],
) -> Result {
    if all.iter().any(|other| dependency.selects(owner, &**other)) {
        return Ok(());
    }
    let message = format!("waiting for {} of dependsOn, which is not deployed to this cluster", dependency.describe());
    Err(Halt::waiting(Topic::Dependency, message))
}

/// The deployments that may have lost a dependency, now that `changed` is gone or has other labels.
pub fn dependants_of(changed: &BundleDeployment, all: &[Arc<BundleDeployment>]) -> Vec<String> {
    let needs_it =
        |other: &&Arc<BundleDeployment>| other.spec.depends_on.iter().any(|each| each.selects(&***other, changed));
    all.iter().filter(needs_it).map(|other| other.name_any()).collect()
}

/// Halts while a bundle that depends on this one is being removed. In a cycle there is no order to keep.
pub fn check_removal(order: &BundleRemoval, open: &[Arc<BundleRemoval>]) -> Result {
    let mut dependants = open.iter().filter(|other| depends_on(other, order));
    match dependants.next() {
        Some(first) if cycle_through(order, open, |order| &order.spec.depends_on, |_| true).is_none() => {
            let message = format!("waiting for the bundle {}, which depends on it, to be removed", first.name_any());
            Err(Halt::waiting(Topic::Dependency, message))
        }
        _ => Ok(()),
    }
}

/// A dependant that is still deployed may be about to go too, and is waited for while there is `patience` left.
/// Not so one of the same source, if the hub vouches for that: it would have been ordered away first.
pub fn check_live_dependants(
    order: &BundleRemoval,
    live: &[Arc<BundleDeployment>],
    patience: Option<Duration>,
) -> Result {
    let vouched_for =
        Mark::of(&order.metadata).filter(|mark| mark.state == State::Complete).map(|_| Source::of(&order.metadata));
    let needs_it = |other: &BundleDeployment| {
        other.spec.depends_on.iter().any(|dependency| dependency.selects(other, order))
            && !vouched_for.as_ref().is_some_and(|source| source.has(&other.metadata))
    };
    let (Some(left), Some(dependant)) = (patience, live.iter().find(|other| needs_it(other))) else { return Ok(()) };
    let message = format!(
        "waiting up to a minute for the bundle {}, which depends on it, to be removed too",
        dependant.name_any()
    );
    Err(Halt::waiting(Topic::Dependency, message).retry(Retry::After(left)))
}

fn depends_on(dependant: &BundleRemoval, other: &BundleRemoval) -> bool {
    dependant.spec.depends_on.iter().any(|dependency| dependency.selects(dependant, other))
}

fn accepted_states(dependency: &BundleDependency) -> std::result::Result<Vec<BundleState>, String> {
    match &dependency.selector {
        None if dependency.name.is_empty() => return Err("dependsOn: an entry has neither name nor selector".into()),
        None => {}
        Some(selector) => selector.validate().map_err(|error| format!("dependsOn: {error}"))?,
    }
    if dependency.accepted_states.is_empty() {
        return Ok(vec![BundleState::Ready]);
    }
    dependency
        .accepted_states
        .iter()
        .map(|state| state.parse().map_err(|error| format!("dependsOn: {error}")))
        .collect()
}

/// The shortest chain of dependencies from `start` back to itself, over the bundles that `counts`.
fn cycle_through<K: Resource>(
    start: &K,
    all: &[Arc<K>],
    dependencies: impl Fn(&K) -> &Vec<BundleDependency>,
    counts: impl Fn(&K) -> bool,
) -> Option<Vec<String>> {
    let mut unvisited: Vec<&K> = all.iter().map(Arc::as_ref).filter(|other| counts(other)).collect();
    let mut paths = std::collections::VecDeque::from([(start, vec![start.name_any()])]);
    while let Some((last, path)) = paths.pop_front() {
        let is_next = |other: &mut &K| dependencies(last).iter().any(|dependency| dependency.selects(last, *other));
        for next in unvisited.extract_if(.., is_next) {
            let path = [path.clone(), vec![next.name_any()]].concat();
            if next.meta().name == start.meta().name {
                return Some(path);
            }
            paths.push_back((next, path));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use fleet_crds::labels;
    use rstest::rstest;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    /// Each word is `name[!][:dependency,…]`; `!` marks a ready one, and the dependency `*` is a selector of all.
    fn bundles<K: DeserializeOwned>(words: &str) -> Vec<Arc<K>> {
        let bundle = |word: &str| {
            let (name, dependencies) = word.split_once(':').unwrap_or((word, ""));
            let entry = |name: &str| if name == "*" { json!({"selector": {}}) } else { json!({"name": name}) };
            let depends_on: Vec<Value> = dependencies.split_terminator(',').map(entry).collect();
            let ready = json!({"appliedDeploymentID": "id", "ready": true, "nonModified": true});
            let (name, status) = name.strip_suffix('!').map_or((name, json!({})), |name| (name, ready));
            let metadata = json!({"name": name, "labels": {labels::BUNDLE_NAME: name}});
            let spec = json!({"deploymentID": "id", "stagedDeploymentID": "id", "dependsOn": depends_on});
            Arc::new(serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap())
        };
        words.split(' ').map(bundle).collect()
    }

    #[rstest]
    #[case("web:db db!", "")]
    #[case("web:db,cache db cache", "Waiting: dependent bundle(s) are not ready: [cache db]")]
    #[case("web:db", "Waiting: waiting for the bundle db of dependsOn, which is not deployed to this cluster")]
    #[case("web:* db!", "")]
    #[case("web:web", "Failed: dependsOn forms a cycle: web -> web")]
    #[case("web:db db:queue queue:web", "Failed: dependsOn forms a cycle: web -> db -> queue -> web")]
    #[case("web:db db:queue queue:db", "Waiting: dependent bundle(s) are not ready: [db]")]
    fn what_the_first_bundle_waits_for(#[case] words: &str, #[case] expected: &str) {
        let all = bundles(words);
        assert_eq!(check(&all[0], &all, |_| false).err().map(|halt| format!("{halt:?}")).unwrap_or_default(), expected);
    }

    #[test]
    fn other_states_can_be_accepted() {
        let mut all: Vec<Arc<BundleDeployment>> = bundles("web:db db");
        Arc::make_mut(&mut all[0]).spec.depends_on[0].accepted_states = vec!["WaitApplied".into()];
        assert!(check(&all[0], &all, |_| false).is_ok());
    }

    #[rstest]
    #[case::may_be_about_to_go("web:db", Some(Duration::from_secs(1)), false)]
    #[case::is_evidently_staying("web:db", None, true)]
    #[case::needs_another("web:cache", Some(Duration::from_secs(1)), true)]
    fn a_deployed_dependant_delays_a_removal(
        #[case] live: &str,
        #[case] patience: Option<Duration>,
        #[case] may_go: bool,
    ) {
        let orders: Vec<Arc<BundleRemoval>> = bundles("db");
        assert_eq!(check_live_dependants(&orders[0], &bundles(live), patience).is_ok(), may_go);
    }

    #[rstest]
    #[case("db web:db", false)]
    #[case("web:db db", true)]
    #[case("db:web web:db", true)]
    fn dependants_are_removed_first(#[case] words: &str, #[case] may_go: bool) {
        let open = bundles(words);
        assert_eq!(check_removal(&open[0], &open).is_ok(), may_go);
    }
}
