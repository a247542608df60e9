use std::sync::Arc;

use fleet_crds::labels::{self, annotation};
use fleet_crds::{ActionKind, ActionRequest, Bundle, Decisions, Key};
use jiff::Timestamp;
use rstest::rstest;
use serde_json::{Value, json};

use super::rollback::Proposal;
use super::*;
use crate::{Kind, Snapshot, Subject};

fn key(name: &str) -> Key {
    Key::new("fleet", name)
}

fn parse<T: serde::de::DeserializeOwned>(value: Value) -> Arc<T> {
    Arc::new(serde_json::from_value(value).unwrap())
}

fn commit(number: char) -> String {
    number.to_string().repeat(40)
}

fn time(second: char) -> String {
    format!("2027-01-01T00:00:0{second}Z")
}

/// The GitRepo `app` on the clusters and partitions `dev` and `prod`. Each bundle is written as `NAME VERSIONS DEV PROD`:
/// its versions, newest first and named like their commits, and the one on each cluster, with `!` if it is broken.
fn fleet(bundles: &[&str], is_gated: bool) -> Snapshot {
    let mut snapshot = Snapshot::default();
    let history: Vec<_> =
        "4321".chars().map(|each| json!({"commit": commit(each), "outcome": "Ready", "bundleNames": "same"})).collect();
    snapshot.git_repos.insert(key("app"), parse(json!({"status": {"commit": commit('4'), "history": history}})));
    for name in ["dev", "prod"] {
        snapshot.clusters.insert(key(name), parse(json!({"metadata": {"namespace": "fleet", "name": name}})));
    }
    for text in bundles {
        let [name, versions, dev, prod] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("{text}") };
        let clusters = [("dev", dev), ("prod", prod)];
        let version = |id: char| {
            let reached = clusters.iter().filter(|(_, state)| state.starts_with(|running| running >= id));
            let partitions = reached.map(|(partition, state)| {
                let broken = i64::from(*state == format!("{id}!"));
                json!({
                    "name": partition, "clusters": i64::from(state.starts_with(id)), "unhealthy": broken,
                    "broken": broken, "healthyAt": (broken == 0).then(|| time(id)),
                })
            });
            json!({"id": id, "commit": commit(id), "createdAt": time(id), "retained": true, "partitions": Vec::from_iter(partitions)})
        };
        let partitions = json!([
            {"name": "dev", "clusterName": "dev"},
            {"name": "prod", "clusterName": "prod", "requireApproval": is_gated},
        ]);
        let sizes = clusters.map(|(name, _)| json!({"name": name, "summary": {"desiredReady": 1}}));
        let bundle = json!({
            "metadata": {"namespace": "fleet", "name": name, "labels": {labels::REPO_NAME: "app"}},
            "spec": {"rolloutStrategy": {"partitions": partitions}},
            "status": {"history": Vec::from_iter(versions.chars().map(version)), "partitions": sizes},
        });
        snapshot.bundles.insert(key(name), parse(bundle));
        for (cluster, state) in clusters {
            let deployment = json!({
                "metadata": {"annotations": {annotation::VERSION: &state[..1]}},
                "spec": {"deploymentID": "a"},
                "status": {"appliedDeploymentID": "a", "ready": !state.ends_with('!'), "images": [format!("{name}:{state}")]},
            });
            snapshot.deployments.entry(key(name)).or_default().insert(key(cluster), parse(deployment));
        }
    }
    snapshot
}

fn as_tenant(mut snapshot: Snapshot) -> Snapshot {
    snapshot.clusters.clear();
    snapshot.deployments.clear();
    snapshot.forbidden_kinds.insert("BundleDeployment".into());
    snapshot
}

/// Records the request in the Bundles at that second, as the hub does.
fn decide(snapshot: &mut Snapshot, request: &ActionRequest, second: char) {
    let id = ActionRequest::new_id(time(second).parse().unwrap());
    for (name, versions) in &request.versions {
        let bundle: &mut Bundle = Arc::make_mut(snapshot.bundles.get_mut(&key(name)).unwrap());
        let mut decisions = Decisions::of(bundle).unwrap();
        versions.iter().for_each(|version| decisions.apply(&id, request, version));
        let annotations = bundle.metadata.annotations.get_or_insert_default();
        annotations.insert(annotation::DECISIONS.into(), decisions.annotation_value().unwrap());
    }
}

fn subject(name: &str) -> Subject {
    Subject::new(if name == "app" { Kind::GitRepo } else { Kind::Bundle }, &key(name))
}

fn requests(snapshot: &Snapshot, name: &str, clusters: &[&str], to: Option<&str>) -> Result<Proposal, Refusal> {
    let clusters: Vec<_> = clusters.iter().map(|name| key(name)).collect();
    rollback::propose(&Releases::of(snapshot), &subject(name), &clusters, to)
}

fn moves(snapshot: &Snapshot, requests: &[ActionRequest]) -> String {
    let releases = Releases::of(snapshot);
    let all = requests.iter().flat_map(|request| releases.moves("fleet", request));
    let words = all.map(|it| format!("{} {} {}>{}", it.bundle.name, it.partition, it.from.unwrap(), it.to));
    words.collect::<Vec<_>>().join(", ")
}

#[rstest]
#[case::only_what_went_bad(&["web 31 3! 1", "db 32 3 3"], "app", "web dev 3>1")]
#[case::bad_since_an_earlier_commit(&["web 21 2! 1", "db 31 3 3"], "app", "web dev 2>1")]
#[case::else_the_latest_change(&["web 21 2 2", "db 31 3 3"], "app", "db dev 3>1, db prod 3>1")]
#[case::a_bundle(&["web 21 2 2", "db 31 3 3"], "web", "web dev 2>1, web prod 2>1")]
#[case::not_the_fix_on_its_way(&["web 321 3 2!"], "web", "web prod 2>1")]
fn what_a_rollback_takes_back(#[case] bundles: &[&str], #[case] name: &str, #[case] expected: &str) {
    for snapshot in [fleet(bundles, false), as_tenant(fleet(bundles, false))] {
        let Ok(Proposal::Versions(requests)) = requests(&snapshot, name, &[], None) else { panic!("no versions") };
        assert_eq!(moves(&snapshot, &requests), expected);
    }
}

#[rstest]
#[case::a_git_repo(&["web 321 3! 2", "db 31 3 3"], &["web 321 2 2", "db 31 3 3"], "app", &[])]
#[case::a_bundle(&["web 321 3 3"], &["web 321 2 2"], "web", &[])]
#[case::beside_a_fix(&["web 321 3 2!"], &["web 321 3 1"], "web", &[])]
#[case::a_cluster(&["web 321 3 3"], &["web 321 3 2"], "web", &["prod"])]
fn a_second_rollback_goes_no_further(
    #[case] before: &[&str],
    #[case] after: &[&str],
    #[case] name: &str,
    #[case] clusters: &[&str],
) {
    let Ok(Proposal::Versions(first)) = requests(&fleet(before, false), name, clusters, None) else { panic!() };
    for state in [before, after] {
        let mut snapshot = fleet(state, false);
        decide(&mut snapshot, &first[0], '5');
        assert_eq!(requests(&snapshot, name, clusters, None), Ok(Proposal::AlreadyDone));
    }
}

#[test]
fn a_change_after_a_rollback_can_be_rolled_back() {
    let Ok(Proposal::Versions(first)) = requests(&fleet(&["web 21 2! 1"], false), "app", &[], None) else { panic!() };
    let mut snapshot = fleet(&["web 21 1 1", "db 41 4 1"], false);
    decide(&mut snapshot, &first[0], '3');
    let Ok(Proposal::Versions(second)) = requests(&snapshot, "app", &[], None) else { panic!() };
    assert_eq!(moves(&snapshot, &second), "db dev 4>1");
}

#[rstest]
#[case::each_cluster_takes_one_step(&["dev", "prod"], None, "web prod 2>1, web dev 3>2")]
#[case::to_a_version(&[], Some("1"), "web dev 3>1, web prod 2>1")]
#[case::to_a_commit(&["dev"], Some("1111111"), "web dev 3>1")]
fn clusters_and_targets(#[case] clusters: &[&str], #[case] to: Option<&str>, #[case] expected: &str) {
    let snapshot = fleet(&["web 321 3 2"], false);
    let Ok(Proposal::Versions(requests)) = requests(&snapshot, "web", clusters, to) else { panic!("no versions") };
    assert_eq!(moves(&snapshot, &requests), expected);
}

#[test]
fn the_whole_commit_goes_back_if_versions_cannot_undo_it() {
    assert_eq!(requests(&fleet(&["web 4 4 4"], false), "app", &[], None), Ok(Proposal::WholeCommit));

    let with_other_bundles = |bundles| {
        let mut snapshot = fleet(bundles, false);
        Arc::make_mut(snapshot.git_repos.get_mut(&key("app")).unwrap()).status.history[0].bundle_names = "new".into();
        requests(&snapshot, "app", &[], None)
    };
    assert_eq!(with_other_bundles(&["web 41 4 4"]), Ok(Proposal::WholeCommit));
    assert!(matches!(with_other_bundles(&["web 41 4! 1"]), Ok(Proposal::Versions(_))));
}

#[test]
fn a_promotion_names_the_unfit_and_passes_over_what_has_nothing_to_bring() {
    let bundles = ["web 21 2 1", "db 31 3! 1", "sick 1 1! 1"];
    for snapshot in [fleet(&bundles, true), as_tenant(fleet(&bundles, true))] {
        let releases = Releases::of(&snapshot);
        let propose = |name, to| promotion::propose(&releases, &subject(name), to, None, Timestamp::now());
        let all = propose("app", "prod").unwrap();
        assert_eq!(Vec::from_iter(all.unfit.iter().map(|unfit| &unfit.bundle)), ["db"]);
        assert!(all.request.forced && !propose("web", "prod").unwrap().request.forced);
        assert_eq!(moves(&snapshot, &[all.request]), "db prod 1>3, web prod 1>2");
        assert!(propose("app", "dev").is_err_and(|refusal| refusal.0.ends_with("only prod")));
    }
}

#[test]
fn a_promotion_of_a_commit_includes_what_earlier_commits_changed() {
    let snapshot = fleet(&["web 431 4 1", "db 21 2 1"], true);
    let proposal =
        promotion::propose(&Releases::of(&snapshot), &subject("app"), "prod", Some(&commit('3')), Timestamp::now());
    assert_eq!(moves(&snapshot, &[proposal.unwrap().request]), "db prod 1>2, web prod 1>3");
}

#[rstest]
#[case::after_two_changes("web 431 4 1", None, '2', Some("1"))]
#[case::before_it_was_added("web 43 4 3", None, '2', None)]
#[case::one_change_that_came_back("web 41 4 1", Some(0), '2', Some("1"))]
#[case::one_of_two_came_back("web 431 4 1", Some(0), '2', Some("unknown"))]
#[case::after_a_whole_return("web 412 4 1", Some(1), '3', Some("unknown"))]
fn the_version_at_a_commit_that_did_not_change_the_bundle(
    #[case] bundle: &str,
    #[case] came_back: Option<usize>,
    #[case] number: char,
    #[case] expected: Option<&str>,
) {
    let mut snapshot = fleet(&[bundle], false);
    if let Some(position) = came_back {
        Arc::make_mut(snapshot.bundles.get_mut(&key("web")).unwrap()).status.history[position].came_back = true;
    }
    let releases = Releases::of(&snapshot);
    let found = match releases.bundle(&key("web")).unwrap().version_at(&commit(number)) {
        VersionAtCommit::Known(version) => Some(version.id.as_str()),
        VersionAtCommit::Absent => None,
        VersionAtCommit::Unknown => Some("unknown"),
    };
    assert_eq!(found, expected);
}

#[test]
fn the_newest_version_is_no_target_of_a_rollback() {
    let refusal = requests(&fleet(&["web 21 2 2"], false), "web", &[], Some("2")).unwrap_err();
    assert!(refusal.0.contains("is its newest version"), "{refusal}");
}

#[test]
fn a_whole_commit_that_would_undo_a_healthy_change_must_be_named() {
    let mut snapshot = fleet(&["web 4 4 4", "db 31 3 3"], false);
    let history = &mut Arc::make_mut(snapshot.git_repos.get_mut(&key("app")).unwrap()).status.history;
    history[0].bundle_names = "new".into();
    history[1].outcome = "Superseded".into();
    assert!(requests(&snapshot, "app", &[], None).is_err_and(|refusal| refusal.0.contains("healthy change to db")));
}

#[rstest]
#[case::a_fix_waits("web 321 3 1", "2", "2", "AwaitingPromotion")]
#[case::the_newest_is_bad("web 21 1 1", "1", "2", "RolledBack")]
fn behind_a_gate_the_table_names_what_keeps_the_newest_version_away(
    #[case] bundle: &str,
    #[case] promoted: &str,
    #[case] rolled_back: &str,
    #[case] expected: &str,
) {
    let mut snapshot = fleet(&[bundle], true);
    for (action, version) in [(ActionKind::Promote, promoted), (ActionKind::Rollback, rolled_back)] {
        let versions = [("web".into(), vec![version.into()])].into();
        decide(&mut snapshot, &ActionRequest { partition: "prod".into(), versions, ..ActionRequest::new(action) }, '5');
    }
    let rows = table::rows(&Releases::of(&snapshot), None, None).unwrap();
    assert_eq!(json!(rows[0].groups)[1]["behind"], expected);
}

#[test]
fn the_table_says_what_runs_and_why_it_is_behind() {
    let snapshot = fleet(&["web 21 2! 1"], true);
    let rows = table::rows(&Releases::of(&snapshot), None, None).unwrap();
    let groups = json!(rows[0].groups);
    let of = |field: &str| json!([groups[0][field], groups[1][field]]);
    assert_eq!(of("images"), json!([["web:2!"], ["web:1"]]));
    assert_eq!(of("unready"), json!([1, 0]));
    assert_eq!(of("behind"), json!([null, "AwaitingPromotion"]));
}

#[test]
fn a_cluster_that_has_yet_to_apply_its_version_is_a_group_of_its_own() {
    let mut snapshot = fleet(&["web 1 1 1"], false);
    let deployment = snapshot.deployments.get_mut(&key("web")).unwrap().get_mut(&key("prod")).unwrap();
    Arc::make_mut(deployment).status.applied_deployment_id.clear();
    let rows = table::rows(&Releases::of(&snapshot), None, Some("absent")).unwrap();
    let groups = rows[0].groups.iter().map(|group| (group.deployed.pending, &*group.clusters[0].name));
    assert_eq!(Vec::from_iter(groups), [(false, "dev"), (true, "prod")]);
}
