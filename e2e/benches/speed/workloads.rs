//! The workloads that run by default.

use std::thread::sleep;
use std::time::Duration;

use fleet_e2e::*;

use crate::crowd::{Crowd, Failures};
use crate::meter::{self, Figures, Meter, PeakWithChildren, REQUESTS, median, timed};
use crate::size;
use crate::stage::Stage;

pub const BUNDLES: usize = 50;
const SAMPLES: usize = 5;
const IDLE_REPOSITORIES: usize = 20;
const CLOSELY: Duration = Duration::from_millis(5);
pub const LOOSELY: Duration = Duration::from_millis(100);
/// Before each sample, so that no work is left from the one before.
const REST: Duration = Duration::from_secs(6);

pub fn latency(stage: &Stage) -> Figures {
    let app = stage.world.app("app");
    app.deploy(files! {"web.yaml" => deployment("web", "web:1")}, json!({"pollingInterval": null}));
    timed(|| (), LOOSELY, || is_ready(&app.gitrepo(), 1));
    let sample = |behaviour, ready| {
        sleep(REST);
        timed(|| app.one.set_pods("app=web", behaviour), CLOSELY, || is_ready(&app.gitrepo(), 1) == ready)
    };
    let (failed, ready) =
        (0..SAMPLES).map(|_| (sample(Behaviour::Crashing, false), sample(Behaviour::Healthy, true))).unzip();
    vec![("pod failed to status, s", median(failed)), ("pod ready to status, s", median(ready))]
}

pub fn push(stage: &Stage) -> Figures {
    let app = stage.world.app("app");
    app.deploy(files! {"web.yaml" => deployment("web", "web:1")}, json!({"disablePolling": true, "branch": "master"}));
    timed(|| (), LOOSELY, || is_ready(&app.gitrepo(), 1));
    let sample = |generation: usize| {
        sleep(2 * REST);
        let marker = format!("marker-{generation}");
        let manifests = deployment("web", &format!("web:{generation}")) + &config_map(&marker, "1");
        let commit = app.commit(files! {"web.yaml" => manifests});
        let event = json!({"ref": "refs/heads/master", "after": commit, "repository": {"html_url": app.repo.url}});
        let request = web_client().post(stage.world.listen_url()).header("X-GitHub-Event", "push").json(&event);
        let announce = || drop(block_on(async { request.send().await }).unwrap());
        let applied =
            timed(announce, CLOSELY, || app.one.get("Deployment", "web")["metadata"]["generation"] == generation);
        let has_arrived = || {
            let gitrepo = app.gitrepo();
            let status = &gitrepo["status"];
            status["commit"] == commit && status["resources"].to_string().contains(&marker) && is_ready(&gitrepo, 1)
        };
        (applied, applied + timed(|| (), CLOSELY, has_arrived))
    };
    let (applied, ready) = (2..2 + SAMPLES).map(sample).unzip();
    vec![("push to applied, s", median(applied)), ("push to Ready, s", median(ready))]
}

pub fn raw_bundles(stage: &Stage) -> Figures {
    on_one_agent(stage, |name| files! {"all.yaml" => application(name)})
}

pub fn helm_bundles(stage: &Stage) -> Figures {
    on_one_agent(stage, |name| chart("", "", files! {"all.yaml" => application(name)}))
}

pub fn kustomize_bundles(stage: &Stage) -> Figures {
    on_one_agent(
        stage,
        |name| files! {"all.yaml" => application(name), "kustomization.yaml" => "resources: [all.yaml]"},
    )
}

fn on_one_agent(stage: &Stage, content: impl Fn(&str) -> Files) -> Figures {
    let app = stage.world.app("app");
    app.commit(folders(BUNDLES, content));
    let meter = Meter::start(&stage.world, &stage.agents, "one");
    let peak = PeakWithChildren::follow(&stage.agents);
    timed(|| app.create(json!({"pollingInterval": null})), LOOSELY, || is_ready(&app.gitrepo(), BUNDLES));
    [meter.read(), vec![(meter::WITH_CHILDREN, peak.stop())]].concat()
}

pub fn idle(stage: &Stage) -> Figures {
    let apps: Vec<_> = (0..IDLE_REPOSITORIES).map(|number| stage.world.app(&format!("app-{number}"))).collect();
    for app in &apps {
        app.deploy(files! {"all.yaml" => application(&app.name)}, json!({"pollingInterval": null}));
    }
    timed(|| (), LOOSELY, || apps.iter().all(|app| is_ready(&app.gitrepo(), 1)));
    sleep(Duration::from_secs(20));
    let meter = Meter::start(&stage.world, &stage.controllers, "hub");
    sleep(Duration::from_secs(60));
    let requests = meter.requests().into_iter().filter(|(_, resource)| resource != "clusters");
    vec![
        ("hub memory, MiB", meter::peak_mib(&stage.controllers)),
        ("agent memory, MiB", meter::peak_mib(&stage.agents)),
        (REQUESTS, requests.count() as f64),
    ]
}

pub fn fan_out_clusters() -> usize {
    size("CLUSTERS", 100)
}

pub fn fan_out(stage: &Stage) -> Figures {
    let clusters = fan_out_clusters();
    let crowd = Crowd::gather(&stage.world, clusters, Failures::None);
    let app = crowd.workspace.app("app");
    app.commit(folders(BUNDLES, |name| files! {"a.yaml" => config_map(name, "1")}));
    let meter = Meter::start(&stage.world, &stage.controllers, "hub");
    timed(
        || app.create(json!({"pollingInterval": null})),
        5 * LOOSELY,
        || is_ready(&app.gitrepo(), BUNDLES * clusters),
    );
    meter.read()
}

/// Three objects, and no pod to wait for.
pub fn application(name: &str) -> String {
    with(deployment(name, "web:1"), json!({"spec": {"replicas": 0}})) + &service(name) + &config_map(name, "1")
}

pub fn folder_name(number: usize) -> String {
    format!("app-{number:02}")
}

pub fn folders(count: usize, content: impl Fn(&str) -> Files) -> Files {
    (0..count).map(folder_name).map(|name| (content(&name) + files! {"fleet.yaml" => ""}).under(&name)).sum()
}

pub fn is_ready(gitrepo: &Value, deployments: usize) -> bool {
    gitrepo["status"]["summary"]["ready"] == deployments && condition(gitrepo, "Ready")["status"] == "True"
}

pub fn is_ready_at(app: &App, commit: &str, deployments: usize) -> bool {
    let gitrepo = app.gitrepo();
    gitrepo["status"]["commit"] == commit && is_ready(&gitrepo, deployments)
}
