//! The roll-up as a whole: a model of sources, targeting and agents drives the ledger, in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_crds::condition::{READY, STALLED, reason};
use fleet_crds::{BundleDeployment, BundleState, Condition, GitRepo, Key, Problem};
use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::source;
use crate::agent_standing::Standing;
use crate::compact::Compact;
use crate::ledger::{Desire, Hold, Ledger, Targeting};
use crate::sync_report::{SourceKey, SourceKind, SyncReport};

#[derive(Clone, Debug)]
enum Happening {
    /// A commit changes these bundles, and lacks those.
    Commit {
        changed: BTreeSet<usize>,
        dropped: BTreeSet<usize>,
    },
    /// The source writes the Bundles of the latest commit.
    Read,
    Target(usize),
    /// An agent reports on what it was last given, or repeats what it applied before.
    Report {
        bundle: usize,
        cluster: usize,
        healthy: bool,
        late: bool,
    },
    Relabel(usize),
    Silence(usize),
    DeleteOrRestoreCluster(usize),
}

struct Model {
    ledger: Ledger,
    git_repo: GitRepo,
    report: SyncReport,
    commits: i64,
    /// For each bundle, the commit that last changed it: in git, and in the Bundles written.
    in_git: BTreeMap<usize, i64>,
    written: BTreeMap<usize, i64>,
    targeted: BTreeSet<usize>,
    standings: BTreeMap<usize, Arc<Standing>>,
    deployments: BTreeMap<(usize, usize), Arc<BundleDeployment>>,
    passes: BTreeMap<usize, (Targeting, BTreeMap<Key, Desire>)>,
    objects_per_bundle: usize,
}

fn bundle(index: usize) -> Key {
    Key::new("team", &format!("app-{index}"))
}

fn cluster(index: usize) -> Key {
    Key::new("team", &format!("shop-{index:04}"))
}

fn source_key() -> SourceKey {
    SourceKey { kind: SourceKind::GitRepo, key: Key::new("team", "app") }
}

impl Model {
    fn new(bundles: usize, clusters: usize) -> Self {
        let metadata = json!({"namespace": "team", "name": "app", "uid": "u", "generation": 1});
        let mut model = Self {
            ledger: Ledger::default(),
            git_repo: serde_json::from_value(json!({"metadata": metadata})).unwrap(),
            report: SyncReport { uid: "u".into(), generation: 1, ..Default::default() },
            commits: 0,
            in_git: (0..bundles).map(|index| (index, 1)).collect(),
            written: BTreeMap::new(),
            targeted: (0..clusters).collect(),
            standings: BTreeMap::new(),
            deployments: BTreeMap::new(),
            passes: BTreeMap::new(),
            objects_per_bundle: 1,
        };
        (0..clusters).for_each(|index| model.happen(Happening::DeleteOrRestoreCluster(index)));
        model.happen(Happening::Commit { changed: BTreeSet::new(), dropped: BTreeSet::new() });
        model
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Commit { changed, dropped } => {
                self.commits += 1;
                self.in_git.extend(changed.into_iter().map(|index| (index, self.commits)));
                self.in_git.retain(|index, _| !dropped.contains(index));
                (self.report.version, self.report.in_progress) = (format!("commit-{}", self.commits), true);
            }
            Happening::Read => {
                let before = std::mem::replace(&mut self.written, self.in_git.clone());
                let changed = before
                    .keys()
                    .chain(self.written.keys())
                    .filter(|index| before.get(index) != self.written.get(index));
                changed.for_each(|index| self.ledger.mark_stale(&bundle(*index)));
                self.report.bundles =
                    self.written.iter().map(|(index, version)| (bundle(*index).name.to_string(), *version)).collect();
                self.report.in_progress = false;
            }
            Happening::Target(index) => self.target(index),
            Happening::Report { bundle, cluster, healthy, late } => self.agent_reports(bundle, cluster, healthy, late),
            Happening::Relabel(index) => {
                if !self.targeted.remove(&index) {
                    self.targeted.insert(index);
                }
                self.set_standing(index, self.standings.get(&index).cloned());
            }
            Happening::Silence(index) => {
                let toggled = |old: &Arc<Standing>| Standing {
                    silent_since: old.silent_since.xor(Some(Timestamp::UNIX_EPOCH)),
                    ..Standing::clone(old)
                };
                self.set_standing(index, self.standings.get(&index).map(toggled).map(Arc::new));
            }
            Happening::DeleteOrRestoreCluster(index) => {
                let standing = Arc::new(Standing { checked_in: true, ..Default::default() });
                self.set_standing(index, (!self.standings.contains_key(&index)).then_some(standing));
            }
        }
    }

    fn set_standing(&mut self, index: usize, standing: Option<Arc<Standing>>) {
        self.written.keys().for_each(|index| self.ledger.mark_stale(&bundle(*index)));
        self.ledger.set_standing(&cluster(index), standing.clone());
        match standing {
            Some(standing) => self.standings.insert(index, standing),
            None => self.standings.remove(&index),
        };
    }

    fn wanted_clusters(&self) -> Vec<usize> {
        self.targeted.iter().copied().filter(|index| self.standings.contains_key(index)).collect()
    }

    fn target(&mut self, index: usize) {
        let (key, version) = (bundle(index), self.written.get(&index).copied());
        let round = self.ledger.round(&key);
        let wanted = if version.is_some() { self.wanted_clusters() } else { Vec::new() };
        let unwanted: Vec<_> =
            self.deployments.keys().copied().filter(|(of, on)| *of == index && !wanted.contains(on)).collect();
        unwanted.into_iter().for_each(|place| self.set_deployment(place, None));
        let Some(version) = version else {
            self.passes.remove(&index);
            return self.ledger.forget_targeting(&key, round);
        };
        let id = version.to_string();
        let desires: BTreeMap<_, _> = wanted
            .iter()
            .map(|on| (cluster(*on), Desire { deployment_id: Some(id.as_str().into()), ..Default::default() }))
            .collect();
        let targeting =
            Targeting { round, generation: version, source: Some(source_key()), settled: true, ..Default::default() };
        self.ledger.set_targeting(&key, targeting.clone(), desires.clone());
        self.passes.insert(index, (targeting, desires));
        for on in wanted {
            let mut deployment =
                self.deployments.get(&(index, on)).map(|each| BundleDeployment::clone(each)).unwrap_or_default();
            if deployment.spec.deployment_id != id {
                (deployment.spec.deployment_id, deployment.spec.staged_deployment_id) = (id.clone(), id.clone());
                *deployment.metadata.generation.get_or_insert_default() += 1;
                self.set_deployment((index, on), Some(deployment));
            }
        }
    }

    fn agent_reports(&mut self, of: usize, on: usize, healthy: bool, late: bool) {
        let Some(mut deployment) = self.deployments.get(&(of, on)).map(|each| BundleDeployment::clone(each)) else {
            return;
        };
        let object = |index| json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": format!("web-{of}-{index}")});
        let mut unready = object(0);
        unready["summary"] = json!({"state": "updating", "transitioning": true, "message": ["Available: 0/1"]});
        let (id, generation) = match late {
            true => (&deployment.status.applied_deployment_id, deployment.status.observed_generation),
            false => (&deployment.spec.deployment_id, deployment.metadata.generation.unwrap()),
        };
        let (count, short) = (self.objects_per_bundle, usize::from(!healthy));
        let status = json!({
            "appliedDeploymentID": id, "observedGeneration": generation, "ready": healthy, "nonModified": true,
            "resources": (0..count).map(object).collect::<Value>(),
            "nonReadyStatus": vec![unready; short],
            "resourceCounts": {"desiredReady": count, "ready": count - short, "notReady": short},
        });
        deployment.status = serde_json::from_value(status).unwrap();
        self.set_deployment((of, on), Some(deployment));
    }

    fn set_deployment(&mut self, (of, on): (usize, usize), deployment: Option<BundleDeployment>) {
        let deployment = deployment.map(Arc::new);
        self.ledger.set_deployment(
            &bundle(of),
            &cluster(on),
            deployment.clone().map(|each| Compact::alone(each).into()),
        );
        match deployment {
            Some(deployment) => self.deployments.insert((of, on), deployment),
            None => self.deployments.remove(&(of, on)),
        };
    }

    fn settle(&mut self, bundles: usize) {
        self.happen(Happening::Read);
        (0..bundles).for_each(|index| self.target(index));
        for (of, on) in self.deployments.keys().copied().collect::<Vec<_>>() {
            self.agent_reports(of, on, true, false);
        }
    }

    /// Stores the GitRepo's status as the controller would, and gives its Ready condition if one was worked out.
    fn roll_up(&mut self) -> Option<Condition> {
        self.git_repo.status =
            source::of_git_repo(&self.git_repo, Some(&self.report), &[], &self.ledger, Timestamp::UNIX_EPOCH)?;
        self.git_repo.status.common.conditions.get(READY).cloned()
    }

    fn recounted(&self) -> Ledger {
        let mut ledger = Ledger::default();
        self.deployments.iter().for_each(|((of, on), each)| {
            ledger.set_deployment(&bundle(*of), &cluster(*on), Some(Compact::alone(each.clone()).into()))
        });
        self.passes.iter().for_each(|(index, (targeting, desires))| {
            ledger.set_targeting(&bundle(*index), targeting.clone(), desires.clone());
        });
        self.standings
            .iter()
            .for_each(|(index, standing)| ledger.set_standing(&cluster(*index), Some(standing.clone())));
        ledger
    }

    /// Judged without the ledger: git's every bundle is applied and healthy on every targeted, online cluster.
    fn is_truly_ready(&self) -> bool {
        let is_done = |(of, version): (&usize, &i64), on: &usize| {
            let status = self.deployments.get(&(*of, *on)).map(|deployment| &deployment.status);
            self.standings[on].silent_since.is_none()
                && status.is_some_and(|status| status.ready && status.applied_deployment_id == version.to_string())
        };
        self.wanted_clusters().iter().all(|on| self.in_git.iter().all(|bundle| is_done(bundle, on)))
    }
}

fn happening() -> impl Strategy<Value = Happening> {
    let (bundle, cluster) = (0..3usize, 0..3usize);
    let some = |most| prop::collection::btree_set(0..3usize, 0..most);
    prop_oneof![
        1 => (some(3), some(2)).prop_map(|(changed, dropped)| Happening::Commit { changed, dropped }),
        4 => Just(Happening::Read),
        10 => bundle.clone().prop_map(Happening::Target),
        25 => (bundle, cluster.clone(), 0..10, 0..5).prop_map(|(bundle, cluster, health, lateness)| {
            Happening::Report { bundle, cluster, healthy: health > 0, late: lateness == 0 }
        }),
        1 => cluster.clone().prop_map(Happening::Relabel),
        1 => cluster.clone().prop_map(Happening::Silence),
        1 => cluster.prop_map(Happening::DeleteOrRestoreCluster),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_roll_up_equals_a_recount_and_is_never_ready_early(
        starts_ready: bool,
        happenings in prop::collection::vec(happening(), 0..80),
    ) {
        let mut model = Model::new(3, 3);
        if starts_ready {
            model.settle(3);
        }
        for happening in happenings {
            model.happen(happening);
            let recounted = model.recounted();
            prop_assert_eq!((&model.ledger.bundles, &model.ledger.sources, &model.ledger.clusters), (&recounted.bundles, &recounted.sources, &recounted.clusters));
            let says_ready = model.roll_up().is_some_and(|ready| ready.is_true());
            prop_assert!(!says_ready || model.is_truly_ready(), "Ready too early: {:?}", model.git_repo.status);
        }
        model.settle(3);
        prop_assert_eq!(model.roll_up().map(|ready| ready.is_true()), Some(model.is_truly_ready()));
        let settled = model.git_repo.status.clone();
        prop_assert_eq!(settled.common.summary.desired_ready as usize, model.in_git.len() * model.wanted_clusters().len());
        model.roll_up();
        prop_assert_eq!(settled, model.git_repo.status, "a settled status changed");
    }
}

fn ready_model(bundles: usize, clusters: usize) -> Model {
    let mut model = Model::new(bundles, clusters);
    model.settle(bundles);
    assert!(model.roll_up().unwrap().is_true());
    model
}

fn verdict(model: &mut Model) -> String {
    let ready = model.roll_up().unwrap();
    format!("{} {}: {}", ready.status, ready.reason, ready.message)
}

#[test]
fn each_cause_has_its_own_reason_and_names_the_cluster() {
    let mut model = ready_model(1, 2);
    model.agent_reports(0, 1, false, false);
    let unready = "NotReady(1) [Cluster team/shop-0001]; deployment.apps shop/web-0-0 [progressing] Available: 0/1";
    assert_eq!(verdict(&mut model), format!("False NotReady: {unready}"));
    let web = &model.git_repo.status.common.resources[0];
    assert_eq!(
        (web.r#type.as_str(), web.id.as_str(), web.state.as_str()),
        ("apps.deployment", "shop/web-0-0", "updating")
    );
    assert_eq!(json!(web.per_cluster_state), json!({"ready": ["team/shop-0000"], "notReady": ["team/shop-0001"]}));
    assert_eq!(
        (model.git_repo.status.common.ready_clusters, model.git_repo.status.common.desired_ready_clusters),
        (1, 2)
    );

    model.agent_reports(0, 1, true, false);
    model.happen(Happening::Silence(0));
    let silent =
        "Offline(1) [Cluster team/shop-0000: the cluster is offline: its agent last reported at 1970-01-01T00:00:00Z]";
    assert_eq!(verdict(&mut model), format!("False Offline: {silent}"));
    assert_eq!(model.git_repo.status.common.resource_counts.unknown, 1);

    model.happen(Happening::Silence(0));
    model.target(0);
    let (targeting, mut desires) = model.passes[&0].clone();
    let held = Desire {
        deployment_id: Some("next".into()),
        hold: Some(Hold::new(reason::CLUSTER_PAUSED, "the cluster is paused")),
        ..Default::default()
    };
    desires.insert(cluster(1), held);
    model.ledger.set_targeting(&bundle(0), targeting, desires);
    assert_eq!(
        verdict(&mut model),
        "False ClusterPaused: OutOfSync(1) [Cluster team/shop-0001: the cluster is paused]"
    );
    assert_eq!(model.ledger.bundles[&bundle(0)].tally.summary.worst(), BundleState::WaitApplied);
}

#[test]
fn a_failed_fetch_is_not_ready_and_keeps_the_counts() {
    let mut model = ready_model(1, 1);
    model.report.version.clear();
    model.report.fetch_error =
        Some(Problem { reason: reason::FETCH_FAILED.into(), message: "no route".into(), ..Default::default() });
    assert_eq!(verdict(&mut model), "False FetchFailed: no route");
    let status = &model.git_repo.status;
    assert!(status.common.conditions.is_true(STALLED) && status.common.conditions.is_false("GitPolling"));
    assert_eq!((status.commit.as_str(), status.common.display.ready_bundle_deployments.as_str()), ("commit-1", "1/1"));
}

#[test]
fn a_bundle_that_waits_for_its_values_is_no_fault() {
    let mut model = ready_model(1, 1);
    let (mut targeting, desires) = model.passes[&0].clone();
    targeting.problem =
        Some(Problem { reason: reason::PROGRESSING.into(), message: "waiting".into(), ..Default::default() });
    model.ledger.set_targeting(&bundle(0), targeting, desires);
    assert_eq!(verdict(&mut model), "False Progressing: Bundle app-0: waiting");
    let status = &model.git_repo.status.common;
    assert!(status.problems.is_empty() && status.conditions.is_false(STALLED));
}

#[test]
fn no_target_is_ready_and_says_so() {
    assert_eq!(verdict(&mut ready_model(1, 0)), "True NoTargets: no cluster matches its targets");
}

#[test]
fn a_restart_writes_nothing_until_something_is_known_to_be_wrong() {
    let mut model = ready_model(1, 1);
    let after_restart =
        |model: &Model| source::of_git_repo(&model.git_repo, None, &[], &model.recounted(), Timestamp::MAX);
    assert_eq!(after_restart(&model), None);
    model.agent_reports(0, 0, false, false);
    assert!(after_restart(&model).unwrap().common.conditions.is_false(READY));
}

#[test]
fn a_large_fleet_has_a_small_status_with_exact_counts() {
    let mut model = Model::new(4, 400);
    model.objects_per_bundle = 5;
    model.settle(4);
    model.agent_reports(2, 321, false, false);
    model.roll_up();
    let status = &model.git_repo.status.common;
    assert!(status.incomplete_state && json!(status).to_string().len() < 64 << 10);
    assert_eq!((status.summary.ready, status.resource_counts.ready, status.resources.len()), (1599, 7999, 20));
    assert_eq!(status.per_cluster_resource_counts.keys().collect::<Vec<_>>(), ["team/shop-0321"]);
    let named: Vec<_> = status.resources.iter().filter(|each| each.per_cluster_state != Default::default()).collect();
    assert_eq!(
        json!(named.iter().map(|each| (&each.object.name, &each.per_cluster_state)).collect::<Vec<_>>()),
        json!([["web-2-0", {"notReady": ["team/shop-0321"]}]])
    );
}
