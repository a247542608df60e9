//! The monitor's decisions, on orders of events that a real API server produces only now and then.

use std::sync::Arc;
use std::time::Duration;

use fleet_crds::{BundleDeploymentOptions, BundleDeploymentStatus, labels};
use fleet_render::Packed;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::deployment::MonitoredDeployment;
use super::drift_check::Finding;
use super::state::{State, Work};
use super::target::WatchTarget;
use super::watch::Update;
use super::{HealthReport, Tracked, TrackedObject};
use crate::object::{self, ObjectRef};

struct Scene {
    state: State,
    now: Instant,
    desired: Value,
    resource: ApiResource,
}

impl Scene {
    fn new(api_version: &str, kind: &str, spec: Value) -> Self {
        let labels = json!({labels::SET_HASH: "ours", "app.kubernetes.io/managed-by": "Helm"});
        let metadata = json!({"namespace": "shop", "name": "web", "labels": labels});
        let desired = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        let version = api_version.rsplit('/').next().unwrap();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(object::group(api_version), version, kind));
        Self { state: State::default(), now: Instant::now(), desired, resource }
    }

    fn workload() -> Self {
        Self::new("apps/v1", "Deployment", json!({"replicas": 1}))
    }

    fn widget() -> Self {
        Self::new("example.test/v1", "Widget", json!({}))
    }

    fn expiring_job() -> Self {
        Self::new("batch/v1", "Job", json!({"ttlSecondsAfterFinished": 0}))
    }

    fn live(&self, version: u64, generation: u64, status: Value) -> Value {
        let mut live = self.desired.clone();
        object::set(&mut live, &["metadata", "resourceVersion"], version.to_string());
        object::set(&mut live, &["metadata", "generation"], generation);
        object::set(&mut live, &["status"], status);
        live
    }

    fn target(&self) -> WatchTarget {
        WatchTarget::Deployed(Arc::new(self.resource.clone()))
    }

    fn track(&mut self, response: Option<Value>, completed_jobs: &[&str]) -> Work {
        let object = TrackedObject {
            resource: self.resource.clone(),
            desired: Packed::new(&self.desired),
            response: response.as_ref().map(Packed::new),
        };
        self.track_all(vec![object], completed_jobs)
    }

    fn track_all(&mut self, objects: Vec<TrackedObject>, jobs: &[&str]) -> Work {
        let options: BundleDeploymentOptions =
            serde_json::from_value(json!({"correctDrift": {"enabled": true}})).unwrap();
        let completed_jobs = jobs.iter().map(|job| job.to_string()).collect();
        let tracked = Tracked {
            set_hash: "ours".into(),
            options: &options,
            objects,
            completed_jobs,
            confidential: false,
            public_images: Default::default(),
        };
        let (deployment, responses) = MonitoredDeployment::new(tracked);
        self.state.track("app", deployment, responses);
        self.advance(0)
    }

    fn list(&mut self, version: u64, objects: Vec<Value>) -> Work {
        let snapshots = objects.into_iter().map(|object| self.target().snapshot(object)).collect();
        self.watch(Update::Listed { version, snapshots })
    }

    fn change(&mut self, object: Value) -> Work {
        self.watch(Update::Changed(self.target().snapshot(object)))
    }

    fn delete(&mut self, object: Value) -> Work {
        self.watch(Update::Deleted(self.target().snapshot(object)))
    }

    /// Lists the definition of widgets, which prints their Ready condition or nothing.
    fn define(&mut self, version: u64, prints_ready: bool) -> Work {
        let snapshots = vec![widget_definition().snapshot(definition(version, prints_ready))];
        self.state.record_update(&widget_definition(), Update::Listed { version, snapshots });
        self.advance(0)
    }

    fn watch(&mut self, update: Update) -> Work {
        self.state.record_update(&self.target(), update);
        self.advance(0)
    }

    /// Answers the one drift check that `work` asks for.
    fn answer(&mut self, work: &Work, live: Option<Value>) -> Work {
        assert_eq!(work.checks.len(), 1);
        let found = live.map(|live| Finding::Found { snapshot: self.target().snapshot(live), drift: None });
        self.state.record_check(&work.checks[0].id, Ok(found.unwrap_or(Finding::NotFound)), self.now);
        self.advance(0)
    }

    fn advance(&mut self, seconds: u64) -> Work {
        self.now += Duration::from_secs(seconds);
        self.state.advance(self.now, &CancellationToken::new())
    }

    fn health(&mut self) -> Option<HealthReport> {
        self.state.health("app", self.now)
    }

    fn message(&mut self) -> String {
        self.health().unwrap().message
    }

    fn status(&mut self) -> BundleDeploymentStatus {
        let mut status = BundleDeploymentStatus::default();
        self.health().unwrap().write_to(&mut status);
        status
    }
}

fn available(generation: u64) -> Value {
    json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1, "readyReplicas": 1})
}

fn complete() -> Value {
    json!({"conditions": [{"type": "Complete", "status": "True"}]})
}

fn widget_definition() -> WatchTarget {
    WatchTarget::Crd("widgets.example.test".into())
}

fn definition(version: u64, prints_ready: bool) -> Value {
    let path = if prints_ready { ".status.conditions[?(@.type=='Ready')].status" } else { ".spec.size" };
    let labels = json!({labels::SET_HASH: "ours", "app.kubernetes.io/managed-by": "Helm"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.test", "resourceVersion": version.to_string(), "labels": labels},
        "spec": {"versions": [{"name": "v1", "additionalPrinterColumns": [{"jsonPath": path}]}]},
        "status": {"conditions": [{"type": "Established", "status": "True"}]},
    })
}

#[test]
fn a_custom_resource_without_a_status_follows_its_definition() {
    let mut scene = Scene::widget();
    let work = scene.track(Some(scene.live(5, 1, json!({}))), &[]);
    assert!(work.watches.iter().any(|(target, _)| *target == widget_definition()));
    assert_eq!(scene.health(), None);

    assert!(scene.define(6, false).changed.contains("app") && scene.status().ready);
    assert!(scene.define(7, true).changed.contains("app"));
    assert!(scene.message().ends_with("waiting for its controller to report a Ready condition"));
}

#[test]
fn a_definition_is_watched_only_until_the_ready_condition_is_there() {
    let mut scene = Scene::widget();
    let watches = scene.track(Some(scene.live(5, 1, json!({}))), &[]).watches;
    scene.change(scene.live(6, 1, json!({"conditions": [{"type": "Ready", "status": "True"}]})));
    assert!(scene.status().ready);
    scene.advance(61);
    assert!(watches.iter().all(|(target, stop)| stop.is_cancelled() == (*target == widget_definition())));
}

#[test]
fn a_definition_in_the_same_bundle_counts_before_its_watch_has_heard() {
    let mut scene = Scene::widget();
    scene.track(Some(scene.live(5, 1, json!({}))), &[]);
    scene.define(6, false);

    let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    let applied = |resource, live: Value| TrackedObject {
        resource,
        desired: Packed::new(&live),
        response: Some(Packed::new(&live)),
    };
    let objects = vec![
        applied(ApiResource::from_gvk(&kind), definition(7, true)),
        applied(scene.resource.clone(), scene.live(5, 1, json!({}))),
    ];
    scene.track_all(objects, &[]);
    assert!(scene.message().ends_with("a Ready condition"));
}

#[test]
fn a_kind_without_a_definition_is_ready_and_an_unreadable_definition_is_an_error() {
    let mut scene = Scene::widget();
    scene.track(Some(scene.live(5, 1, json!({}))), &[]);
    scene.state.record_update(&widget_definition(), Update::Failed("forbidden".into()));
    let health = scene.health().unwrap();
    assert_eq!((health.ready, health.error), (false, Some("forbidden".into())));

    scene.state.record_update(&widget_definition(), Update::Listed { version: 6, snapshots: Vec::new() });
    assert!(scene.status().ready);
}

#[test]
fn a_watch_that_lags_behind_the_apply_never_makes_it_ready() {
    let mut scene = Scene::workload();
    scene.track(Some(scene.live(20, 2, available(1))), &[]);
    assert!(!scene.status().ready);
    scene.list(10, vec![scene.live(9, 1, available(1))]);
    scene.change(scene.live(15, 1, available(1)));
    assert!(!scene.status().ready);

    let work = scene.change(scene.live(21, 2, available(2)));
    assert!(scene.status().ready && work.changed.contains("app") && work.checks.is_empty());
}

#[test]
fn a_restart_asks_nothing_about_untouched_objects_and_then_rests() {
    let mut scene = Scene::workload();
    assert_eq!(scene.track(None, &[]).watches.len(), 1);
    assert_eq!(scene.health(), None);
    let work = scene.list(10, vec![scene.live(9, 1, available(1))]);
    assert!(work.checks.is_empty() && work.watches.is_empty() && work.next_deadline.is_none());
    assert_eq!(scene.message(), "");
    assert!(scene.list(30, vec![scene.live(9, 1, available(1))]).changed.is_empty());
}

#[test]
fn details_of_a_rollout_are_reported_together_and_readiness_at_once() {
    let mut scene = Scene::workload();
    scene.track(Some(scene.live(5, 1, json!({}))), &[]);
    assert!(scene.change(scene.live(6, 1, json!({"observedGeneration": 1}))).changed.is_empty());
    assert!(scene.change(scene.live(7, 1, json!({"observedGeneration": 1, "replicas": 1}))).changed.is_empty());
    assert!(scene.advance(1).changed.contains("app"));
    assert!(scene.change(scene.live(8, 1, available(1))).changed.contains("app"));
}

#[test]
fn pods_are_watched_only_while_something_stays_unready() {
    let mut scene = Scene::workload();
    assert_eq!(scene.track(Some(scene.live(5, 1, json!({}))), &[]).watches.len(), 1);
    let targets_for_cause = scene.advance(1).watches;
    assert!(targets_for_cause.iter().any(|(target, _)| *target == WatchTarget::Pods("shop".into())));
    scene.change(scene.live(6, 1, available(1)));
    scene.advance(6);
    assert!(targets_for_cause.iter().all(|(_, stop)| stop.is_cancelled()));
}

#[test]
fn an_object_that_a_relist_lacks_is_missing_once_a_read_confirms_it() {
    let mut scene = Scene::workload();
    scene.track(Some(scene.live(5, 1, available(1))), &[]);
    let work = scene.list(10, Vec::new());
    assert!(scene.health().is_none() && scene.state.take_repair("app", scene.now).is_none());
    scene.answer(&work, None);
    assert_eq!(scene.message(), "deployment.apps shop/web missing");
    assert_eq!(scene.state.take_repair("app", scene.now).unwrap().apply, [scene.desired.clone()]);
    assert_eq!(scene.state.take_repair("app", scene.now), None);
}

#[test]
fn a_removed_label_is_not_a_deletion() {
    let mut scene = Scene::workload();
    scene.track(None, &[]);
    scene.list(5, vec![scene.live(5, 1, available(1))]);
    let work = scene.delete(scene.live(6, 1, available(1)));
    let mut unlabelled = scene.live(6, 1, available(1));
    unlabelled["metadata"]["labels"] = json!({});
    assert!(scene.answer(&work, Some(unlabelled)).checks.is_empty());
    assert_eq!(scene.message(), "deployment.apps shop/web is not owned by us");
}

#[test]
fn what_another_bundle_has_claimed_is_not_taken_back() {
    let mut scene = Scene::workload();
    scene.track(Some(scene.live(5, 1, available(1))), &[]);
    let mut claimed = scene.live(6, 1, available(1));
    claimed["metadata"]["labels"][labels::SET_HASH] = json!("theirs");
    scene.change(claimed);
    assert!(scene.message().contains("another bundle"));
    assert_eq!(scene.state.take_repair("app", scene.now), None);
}

#[test]
fn an_answer_about_an_earlier_deploy_is_dropped() {
    let mut scene = Scene::workload();
    scene.track(None, &[]);
    let work = scene.list(5, Vec::new());
    scene.track(Some(scene.live(6, 1, available(1))), &[]);
    scene.answer(&work, None);
    assert_eq!(scene.message(), "");
}

#[test]
fn a_job_that_completes_and_expires_in_one_breath_stays_ready_across_a_restart() {
    let mut scene = Scene::expiring_job();
    scene.track(Some(scene.live(5, 1, json!({}))), &[]);
    assert!(scene.health().unwrap().only_jobs_unready);
    scene.delete(scene.live(7, 1, complete()));
    let before = scene.status();
    assert!(before.ready && before.non_modified && before.resource_counts.ready == 1);

    let mut restarted = Scene::expiring_job();
    restarted.track(None, &[&before.completed_jobs[0]]);
    restarted.list(9, Vec::new());
    assert_eq!(restarted.status(), before);
}

#[test]
fn a_job_that_expired_unseen_is_missing_but_never_run_again() {
    let mut scene = Scene::expiring_job();
    scene.track(None, &[]);
    let work = scene.list(9, Vec::new());
    scene.answer(&work, None);
    assert!(scene.message().starts_with("job.batch shop/web missing: it is not run again"));
    assert_eq!(scene.state.take_repair("app", scene.now), None);
}

#[test]
fn a_pruned_object_is_extra_until_it_is_gone() {
    let mut scene = Scene::workload();
    let pruned =
        TrackedObject { resource: scene.resource.clone(), desired: Packed::new(&scene.desired), response: None };
    scene.track_all(Vec::new(), &[]);
    scene.state.expect_gone("app", &[pruned]);
    scene.advance(0);
    let work = scene.list(5, vec![scene.live(5, 1, json!({}))]);
    assert_eq!(scene.message(), "", "the watch may only be late");
    scene.answer(&work, Some(scene.live(5, 1, json!({}))));
    assert_eq!(scene.message(), "deployment.apps shop/web extra");
    let repair = scene.state.take_repair("app", scene.now).unwrap();
    assert_eq!(ObjectRef::of(&repair.remove[0]), ObjectRef::of(&scene.desired));
    scene.delete(scene.live(6, 1, json!({})));
    assert_eq!(scene.status().resource_counts.desired_ready, 0);
}

#[test]
fn what_cannot_be_watched_is_not_called_ready() {
    let mut scene = Scene::workload();
    scene.track(Some(scene.live(5, 1, available(1))), &[]);
    scene.watch(Update::Failed("forbidden".into()));
    let health = scene.health().unwrap();
    assert_eq!((health.ready, health.error), (false, Some("forbidden".into())));
    scene.list(9, vec![scene.live(5, 1, available(1))]);
    assert!(scene.status().ready);
}

#[test]
fn long_lists_are_cut_and_counts_stay_exact() {
    let mut scene = Scene::workload();
    let objects = (0..12).map(|number| {
        let mut live = scene.live(5 + number, 1, json!({}));
        live["metadata"]["name"] = json!(format!("web-{number}"));
        TrackedObject {
            resource: scene.resource.clone(),
            desired: Packed::new(&live),
            response: Some(Packed::new(&live)),
        }
    });
    scene.track_all(objects.collect(), &[]);
    let status = scene.status();
    assert_eq!(
        (status.non_ready_status.len(), status.resource_counts.not_ready, status.incomplete_state),
        (10, 12, true)
    );
}
