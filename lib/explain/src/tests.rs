//! What takes a fleet too large, too slow or too old to set up for real. `fleetctl` tests the rest on recordings.

use std::sync::Arc;

use fleet_crds::{Key, labels};
use jiff::Timestamp;
use rstest::rstest;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Controller, Kind, Liveness, Snapshot, Subject, Targeting, Verdict};

fn key(name: &str) -> Key {
    Key::new("fleet", name)
}

fn object<K: DeserializeOwned>(name: &str, labels: Value, spec: Value, status: Value) -> Arc<K> {
    let metadata = json!({"namespace": "fleet", "name": name, "generation": 1, "labels": labels});
    Arc::new(serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap())
}

fn with(mut base: Value, change: Value) -> Value {
    base.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
    base
}

#[derive(Default)]
struct Hub(Snapshot);

impl Hub {
    fn cluster(&mut self, name: &str, status: Value) -> &mut Self {
        let status = with(
            json!({"agent": {"lastSeen": "2026-01-01T00:00:00Z"}, "conditions": [{"type": "Ready", "status": "True"}]}),
            status,
        );
        self.0.clusters.insert(key(name), object(name, json!({"env": name}), json!({}), status));
        self
    }

    /// A bundle for all clusters, of which the hub counts so many as Ready.
    fn bundle(&mut self, name: &str, (ready, desired): (usize, usize), spec: Value, status: Value) -> &mut Self {
        let conditions = json!([{"type": "Ready", "status": if ready == desired { "True" } else { "False" }}]);
        let summary = json!({"ready": ready, "desiredReady": desired, "notReady": desired - ready});
        let status = with(json!({"observedGeneration": 1, "conditions": conditions, "summary": summary}), status);
        self.0.bundles.insert(
            key(name),
            object(name, json!({}), with(json!({"targets": [{"clusterSelector": {}}]}), spec), status),
        );
        self
    }

    fn deployment(&mut self, bundle: &str, cluster: &str, spec: Value, status: Value) -> &mut Self {
        let labels = json!({labels::BUNDLE_NAMESPACE: "fleet", labels::BUNDLE_NAME: bundle, labels::CLUSTER_NAMESPACE: "fleet", labels::CLUSTER: cluster});
        let spec = with(json!({"deploymentID": "new", "stagedDeploymentID": "new"}), spec);
        let status = with(
            json!({"observedGeneration": 1, "appliedDeploymentID": "new", "ready": true, "nonModified": true}),
            status,
        );
        self.0.add_deployment(object(bundle, labels, spec, status));
        self
    }

    /// Each finding's verdict, title and number of clusters.
    fn why(&self, bundle: &str) -> Vec<String> {
        let findings = self.0.explain(&Subject::new(Kind::Bundle, &key(bundle))).unwrap().findings;
        findings.iter().map(|found| format!("{}: {} ({})", found.verdict, found.title, found.cluster_count())).collect()
    }

    fn verdicts(&self, bundle: &str) -> Vec<Verdict> {
        let (key, bundle) = self.0.bundles.get_key_value(&key(bundle)).unwrap();
        let mut placements = Targeting::new(&self.0).placements(key, bundle);
        placements.sort_by_key(|placement| placement.cluster_key.clone());
        placements.iter().map(|placement| placement.verdict).collect()
    }
}

fn unhealthy(reason: &str, message: &str) -> Value {
    json!({"ready": false, "nonReadyStatus": [{"kind": "Deployment", "name": "web", "cause": {"reason": reason, "message": message}}]})
}

#[test]
fn a_thousand_clusters_with_two_causes_are_two_findings() {
    let mut hub = Hub::default();
    hub.bundle("web", (0, 1000), json!({}), json!({}));
    for number in 0..1000 {
        let name = format!("edge-{number}");
        let status = match number % 10 {
            0 => unhealthy("ImagePull", "no image web:2"),
            _ => unhealthy("Unschedulable", &format!("0/{number} nodes of {name} are available")),
        };
        hub.cluster(&name, json!({})).deployment("web", &name, json!({}), status);
    }
    assert_eq!(
        hub.why("web"),
        ["Failed: Deployment web cannot pull its image (100)", "Waiting: Deployment web fits on no node (900)"]
    );
    assert_eq!(hub.0.all_findings().iter().map(|finding| finding.varies).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn an_offline_cluster_is_one_finding_and_its_last_report_is_not_believed() {
    let mut hub = Hub::default();
    hub.cluster("silent", json!({"display": {"state": "Offline"}, "conditions": [{"type": "Ready", "status": "False", "reason": "Offline"}]}))
        .cluster("idle", json!({"display": {"state": "Offline"}, "conditions": [{"type": "Ready", "status": "False", "reason": "Offline"}]}));
    hub.bundle("web", (0, 1), json!({}), json!({})).deployment("web", "silent", json!({}), json!({}));
    hub.bundle("api", (0, 1), json!({}), json!({})).deployment(
        "api",
        "silent",
        json!({}),
        unhealthy("CrashLoop", "exit 1"),
    );
    let [finding] = &hub.0.all_findings()[..] else { panic!("{:#?}", hub.0.all_findings()) };
    assert_eq!((finding.verdict, finding.bundles.len(), finding.clusters.len()), (Verdict::Offline, 2, 2));
    assert_eq!(finding.since, "2026-01-01T00:00:00Z".parse::<Timestamp>().ok());
}

#[test]
fn an_agent_that_lacks_what_a_bundle_needs_is_named() {
    let skew = json!([{"type": "AgentCurrent", "status": "False", "reason": "AgentOutdated", "message": "its agent is Fleet's"}]);
    let mut hub = Hub::default();
    hub.cluster("old", json!({"conditions": skew})).bundle("web", (0, 1), json!({}), json!({}));
    hub.deployment("web", "old", json!({"options": {"health": [{"kind": "Queue", "ready": "true"}]}}), json!({}));
    assert_eq!(hub.why("web"), ["Waiting: The agent is too old for this bundle (1)"]);
    assert_eq!(
        hub.0.explain(&Subject::new(Kind::Bundle, &key("web"))).unwrap().warnings,
        ["On old: its agent is Fleet's"]
    );
}

#[test]
fn a_wait_for_a_dependency_leads_to_its_cause_and_a_cycle_ends() {
    let waiting = json!({"conditions": [{"type": "Deployed", "status": "Unknown", "reason": "WaitingForDependency"}]});
    let mut hub = Hub::default();
    hub.cluster("one", json!({}));
    hub.bundle("web", (0, 1), json!({"dependsOn": [{"name": "api"}]}), json!({})).deployment(
        "web",
        "one",
        json!({}),
        waiting.clone(),
    );
    hub.bundle("api", (0, 1), json!({"dependsOn": [{"name": "store"}, {"name": "web"}]}), json!({})).deployment(
        "api",
        "one",
        json!({}),
        waiting,
    );
    hub.bundle("store", (0, 1), json!({}), json!({})).deployment(
        "store",
        "one",
        json!({}),
        unhealthy("CrashLoop", "exit 1"),
    );
    assert_eq!(
        hub.why("web"),
        ["Failed: Deployment web keeps crashing (1)", "Waiting: A bundle in dependsOn is not ready (1)"]
    );
}

#[rstest]
#[case::rollout(json!({}), json!({}), "Waiting: The rollout waits for other clusters (1)")]
#[case::pause(json!({"paused": true}), json!({}), "Paused: Bundle fleet/web is paused (1)")]
#[case::schedule(json!({}), json!({"scheduled": true}), "Waiting: The cluster is outside its Schedule's window (1)")]
fn a_held_cluster_that_no_list_names_is_explained(#[case] spec: Value, #[case] cluster: Value, #[case] expected: &str) {
    let mut hub = Hub::default();
    hub.cluster("one", cluster).bundle("web", (0, 1), spec, json!({}));
    hub.deployment("web", "one", json!({"stagedDeploymentID": "newer"}), json!({}));
    assert_eq!(hub.why("web"), [expected]);
}

#[test]
fn an_old_healthy_deployment_is_not_called_ready_while_a_template_may_fail_for_it() {
    let mut hub = Hub::default();
    hub.bundle(
        "web",
        (0, 2),
        json!({}),
        json!({"holds": [{"reason": "TemplateError", "count": 2, "clusters": ["fleet/a"]}]}),
    );
    for name in ["a", "b"] {
        hub.cluster(name, json!({})).deployment("web", name, json!({}), json!({}));
    }
    assert_eq!(hub.verdicts("web"), [Verdict::Failed, Verdict::Unknown]);
}

#[rstest]
#[case::all_are_named(1, Verdict::Ready, "1/2")]
#[case::some_are_not(0, Verdict::Unknown, "0/2")]
fn without_deployments_the_summaries_stand_in(#[case] ready: usize, #[case] other: Verdict, #[case] counts: &str) {
    let listed = with(unhealthy("ImagePull", "no image"), json!({"name": "fleet/a", "bundleState": "NotReady"}));
    let summary = json!({"ready": ready, "desiredReady": 2, "notReady": 2 - ready, "nonReadyResources": [listed]});
    let mut hub = Hub::default();
    hub.cluster("a", json!({})).cluster("b", json!({"summary": {"desiredReady": 11}}));
    hub.bundle("web", (ready, 2), json!({}), json!({"summary": summary}));
    assert_eq!(hub.verdicts("web"), [Verdict::Failed, other]);
    assert_eq!(hub.why("web")[0], "Failed: Deployment web cannot pull its image (1)");
    assert_eq!(hub.why("web").len(), 2 - ready);
    assert_eq!(hub.0.statuses(Kind::Bundle)[0].counts.to_string(), counts);
}

#[test]
fn a_report_counts_before_the_hub_has_counted_it() {
    let mut hub = Hub::default();
    hub.cluster("one", json!({})).bundle("web", (1, 1), json!({}), json!({}));
    hub.deployment("web", "one", json!({}), unhealthy("CrashLoop", "exit 1"));
    let status = &hub.0.statuses(Kind::Bundle)[0];
    assert_eq!((status.verdict, status.counts.to_string().as_str()), (Verdict::Failed, "0/1"));
}

#[rstest]
#[case::edit_not_seen(json!({"observedGeneration": 0}), "Progressing: The controller is yet to act on the latest change (0)")]
#[case::cause_from_a_later_version(json!({"conditions": [{"type": "Ready", "status": "False", "reason": "New"}]}), "Failed: The hub cannot pass the change on (0)")]
fn ready_deployments_do_not_overrule_the_hub(#[case] status: Value, #[case] expected: &str) {
    let mut hub = Hub::default();
    hub.cluster("one", json!({})).bundle("web", (1, 1), json!({}), status).deployment(
        "web",
        "one",
        json!({}),
        json!({}),
    );
    assert_eq!(hub.why("web"), [expected]);
}

#[rstest]
#[case::a_name_is_no_clue(
    "failed to apply job.batch hook/immutable-forbidden: timeout",
    "The bundle cannot be deployed"
)]
#[case::a_webhook_is_no_hook(
    "admission webhook \"policy\" denied the request",
    "The target cluster forbids the change"
)]
#[case::cycle("dependsOn forms a cycle: a -> b -> a", "Bundles wait for each other")]
#[case::unknown_kind("this cluster does not serve the kind Queue in a.test/v1", "The target cluster lacks a kind")]
fn the_words_of_an_error_pick_its_advice(#[case] message: &str, #[case] title: &str) {
    let mut hub = Hub::default();
    hub.cluster("one", json!({})).bundle("web", (0, 1), json!({}), json!({}));
    hub.deployment(
        "web",
        "one",
        json!({}),
        json!({"conditions": [{"type": "Deployed", "status": "False", "message": message}]}),
    );
    assert_eq!(hub.why("web"), [format!("Failed: {title} (1)")]);
}

#[test]
fn a_wait_for_another_bundle_to_render_is_not_called_progress() {
    let message = "nothing is deleted until the bundle api renders, as objects may be moving there";
    let deployed = json!({"type": "Deployed", "status": "Unknown", "reason": "Progressing", "message": message});
    let mut hub = Hub::default();
    hub.cluster("one", json!({})).bundle("web", (0, 1), json!({}), json!({}));
    hub.deployment("web", "one", json!({}), json!({"conditions": [deployed]}));
    assert_eq!(hub.why("web"), ["Waiting: The deploy waits for another bundle of its source (1)"]);
}

#[rstest]
#[case("OwnedByOtherBundle", "Waiting: Another bundle has what this one wants (1)")]
#[case("WaitingForRestore", "Waiting: The hub may be only half restored (1)")]
fn a_wait_for_a_person_is_not_called_progress(#[case] cause: &str, #[case] expected: &str) {
    let deployed = json!({"type": "Deployed", "status": "Unknown", "reason": "Progressing"});
    let mut hub = Hub::default();
    hub.cluster("one", json!({})).bundle("web", (0, 1), json!({}), json!({}));
    hub.deployment("web", "one", json!({}), json!({"cause": cause, "conditions": [deployed]}));
    assert_eq!(hub.why("web"), [expected]);
}

#[test]
fn a_hold_covers_the_clusters_that_it_gives_only_by_partition_and_version() {
    let partition = |name: &str, clusters: &[&str]| json!({"name": name, "clusterSelector": {"matchExpressions": [{"key": "env", "operator": "In", "values": clusters}]}});
    let spec =
        json!({"rolloutStrategy": {"partitions": [partition("dev", &["a"]), partition("prod", &["b", "c", "d"])]}});
    let hold = json!({"reason": "AwaitingPromotion", "count": 2, "clusters": ["fleet/b"], "partitions": ["prod"], "versions": ["old"]});
    let mut hub = Hub::default();
    hub.bundle("web", (2, 4), spec, json!({"holds": [hold]}));
    for (name, version) in [("a", "old"), ("b", "old"), ("c", "old"), ("d", "new")] {
        hub.cluster(name, json!({"summary": {"ready": 1, "desiredReady": 1}})).deployment(
            "web",
            name,
            json!({}),
            json!({}),
        );
        let deployment = hub.0.deployments.get_mut(&key("web")).unwrap().get_mut(&key(name)).unwrap();
        Arc::make_mut(deployment).metadata.annotations =
            Some([(labels::annotation::VERSION.into(), version.into())].into());
    }
    let expected = [Verdict::Ready, Verdict::Waiting, Verdict::Waiting, Verdict::Ready];
    assert_eq!(hub.verdicts("web"), expected);
    assert_eq!(hub.why("web"), ["Waiting: A new version awaits promotion (2)"]);
    let of_cluster = |name| hub.0.status(&Subject::new(Kind::Cluster, &key(name))).unwrap().verdict;
    assert_eq!(["a", "b", "c", "d"].map(of_cluster), expected);
}

#[rstest]
#[case::the_controller_has_the_say(Controller::Running, Verdict::Ready)]
#[case::nobody_else_may_notice(Controller::Unknown, Verdict::Offline)]
fn a_cluster_past_its_limit(#[case] controller: Controller, #[case] expected: Verdict) {
    let mut hub = Hub::default();
    hub.cluster("one", json!({})).bundle("web", (1, 1), json!({}), json!({}));
    hub.deployment("web", "one", json!({}), json!({}));
    hub.0.set_liveness(Liveness { controller, now: "2026-01-01T01:00:00Z".parse().unwrap() });
    assert_eq!([Kind::Bundle, Kind::Cluster].map(|kind| hub.0.statuses(kind)[0].verdict), [expected; 2]);
}

#[rstest]
#[case::images("ImagePull", ["no image web:1", "no image web:2"], 2)]
#[case::one_image("ImagePull", ["\"web:1\": 10.0.0.1 refuses", "\"web:1\": 10.0.0.2 refuses"], 1)]
#[case::exit_codes("CrashLoop", ["exit code 1", "exit code 137"], 2)]
#[case::secrets("MissingConfiguration", ["secret \"db1\" not found", "secret \"db2\" not found"], 2)]
#[case::pod_addresses("Probe", ["Get \"http://10.0.0.1/\"", "Get \"http://10.0.0.2/\""], 1)]
fn names_part_causes_and_addresses_do_not(#[case] reason: &str, #[case] messages: [&str; 2], #[case] causes: usize) {
    let mut hub = Hub::default();
    hub.bundle("web", (0, 2), json!({}), json!({}));
    for (name, message) in ["a", "b"].into_iter().zip(messages) {
        hub.cluster(name, json!({})).deployment("web", name, json!({}), unhealthy(reason, message));
    }
    assert_eq!(hub.why("web").len(), causes);
}

#[rstest]
#[case::all_are_named(json!({"notReady": 1}), false)]
#[case::the_rest_are_offline(json!({"notReady": 1, "offline": 30}), false)]
#[case::one_more_is_unhealthy(json!({"notReady": 2}), true)]
#[case::one_more_waits(json!({"notReady": 1, "waitApplied": 1}), true)]
fn deployments_are_needed_only_where_a_verdict_is_open(#[case] counts: Value, #[case] expected: bool) {
    let desired: i64 = counts.as_object().unwrap().values().filter_map(Value::as_i64).sum();
    let listed = json!([{"name": "fleet/a", "bundleState": "NotReady"}]);
    let summary = with(counts, json!({"desiredReady": desired, "nonReadyResources": listed}));
    let mut hub = Hub::default();
    hub.cluster("a", json!({})).bundle("web", (0, 1), json!({}), json!({"summary": summary}));
    assert_eq!(hub.0.bundles_that_need_deployments().contains(&key("web")), expected);
}

#[test]
fn a_problem_of_a_folder_began_at_one_time_for_its_source_and_its_bundle() {
    let since = |time: &str| json!({"lastTransitionTime": time, "lastUpdateTime": time});
    let conditions = [
        with(json!({"type": "Ready", "status": "False"}), since("2026-01-01T00:00:00Z")),
        with(json!({"type": "Stalled", "status": "True"}), since("2026-01-02T00:00:00Z")),
    ];
    let problem = fleet_crds::Problem { reason: "PathMissing".into(), ..Default::default() };
    let status = json!({"observedGeneration": 1, "conditions": conditions, "problems": [problem]});
    let mut hub = Hub::default();
    hub.0.git_repos.insert(key("shop"), object("shop", json!({}), json!({"repo": "https://git.test/shop"}), status));
    let bundle = object("web", json!({labels::REPO_NAME: "shop"}), json!({}), json!({}));
    hub.0.bundles.insert(key("web"), Arc::clone(&bundle));

    let of_source = &hub.0.explain(&Subject::new(Kind::GitRepo, &key("shop"))).unwrap().findings[0];
    let fault = crate::bundle_fault::BundleFault::Folder(&problem);
    let of_bundle = crate::advice::source::bundle_fault(&hub.0, &key("web"), &bundle, fault);
    assert_eq!([of_source.since, of_bundle.since], ["2026-01-02T00:00:00Z".parse().ok(); 2]);
}
