//! Each file of rules has a fixture of the same name in `fixtures/projects`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::*;
use crate::{Facts, Policy, assess, check_rule};

const FIXTURES: [&str; 14] = [
    include_str!("../../../fixtures/projects/argo-rollouts.yaml"),
    include_str!("../../../fixtures/projects/cert-manager.yaml"),
    include_str!("../../../fixtures/projects/cloudnative-pg.yaml"),
    include_str!("../../../fixtures/projects/cluster-api.yaml"),
    include_str!("../../../fixtures/projects/crossplane.yaml"),
    include_str!("../../../fixtures/projects/external-secrets.yaml"),
    include_str!("../../../fixtures/projects/fleet.yaml"),
    include_str!("../../../fixtures/projects/flux.yaml"),
    include_str!("../../../fixtures/projects/gateway-api.yaml"),
    include_str!("../../../fixtures/projects/istio.yaml"),
    include_str!("../../../fixtures/projects/keda.yaml"),
    include_str!("../../../fixtures/projects/knative.yaml"),
    include_str!("../../../fixtures/projects/prometheus-operator.yaml"),
    include_str!("../../../fixtures/projects/strimzi.yaml"),
];

/// A case of a fixture, on one of the kinds that it is for.
struct Case {
    name: String,
    object: Value,
    expected: String,
}

/// A fixture is a list of groups: `kinds`, each `apiVersion/Kind`, and `cases` that hold for all of them. A case has
/// `expect` and the object's `metadata`, `spec` and `status`, or `conditions` alone. The generation is 2.
fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for fixture in FIXTURES {
        let groups = fleet_gocompat::yaml::parse(fixture).unwrap();
        for group in groups.list("") {
            for kind in group.list("/kinds") {
                let (api_version, kind) = kind.text("").rsplit_once('/').unwrap();
                for (name, case) in group["cases"].as_object().unwrap() {
                    let object = object_of(api_version, kind, case);
                    let expected = case.text("/expect").to_owned();
                    cases.push(Case { name: format!("{api_version} {kind}: {name}"), object, expected });
                }
            }
        }
    }
    cases
}

fn object_of(api_version: &str, kind: &str, case: &Value) -> Value {
    let metadata = json!({"namespace": "shop", "name": "main", "generation": 2});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    json_patch::merge(&mut object, case);
    if let Some(conditions) = case.get("conditions") {
        json_patch::merge(&mut object, &json!({"status": {"conditions": conditions}}));
    }
    object
}

#[test]
fn objects_are_judged_as_their_fixtures_say() {
    let mut failures = Vec::new();
    for Case { name, object, expected } in cases() {
        let actual = assess(&object, &Policy::default(), &Facts::default()).to_string();
        if actual != expected {
            failures.push(format!("{name}\n  expected {expected}\n  got      {actual}"));
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
fn every_rule_has_a_case_for_each_verdict_that_it_can_give() {
    let mut seen = BTreeMap::<*const Rule, BTreeSet<Verdict>>::new();
    for Case { object, .. } in cases() {
        if let Some(found) = rule_for(&object) {
            seen.entry(found.rule).or_default().insert(found.assess(&object).verdict);
        }
    }
    for LazyRule { source, compiled } in PROJECTS.iter().flat_map(Project::rules) {
        let mut expected = BTreeSet::from([Verdict::Ready]);
        if source.ready != "true" || !source.progressing.is_empty() {
            expected.insert(Verdict::Progressing);
        }
        if !source.failed.is_empty() {
            expected.insert(Verdict::Failed);
        }
        let verdicts = compiled.get().and_then(|rule| seen.get(&std::ptr::from_ref(rule)));
        assert_eq!(verdicts, Some(&expected), "{} {}", source.api_version, source.kind);
    }
}

#[test]
fn every_rule_is_one_that_a_user_could_write() {
    let rules = PROJECTS.iter().flat_map(Project::rules);
    let faults: Vec<_> = rules.filter_map(|rule| check_rule(&rule.source).err()).collect();
    assert_eq!(faults, []);
}

#[test]
fn reading_a_file_compiles_nothing() {
    let project = Project::new("keda.sh", include_str!("../../../rules/keda.yaml"));
    assert!(project.rules.get().is_none());
    assert!(project.rules().iter().all(|rule| rule.compiled.get().is_none()));
}
