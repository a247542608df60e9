//! How fast the dashboard and the command line answer for a large fleet. `docs/dashboard.md` gives the method.
//!
//! `cargo build --release --workspace && cargo bench -p fleet-e2e --bench interface`
#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::process::ExitCode;
use std::time::{Duration, Instant};

use fleet_e2e::*;
use futures::StreamExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};

const NAMESPACE: &str = "bench";
const RUNS: usize = 9;
const PAGE_TIME: Duration = Duration::from_millis(100);
const PAGE_BYTES: usize = 500_000;
const COMMAND_TIME: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    let size = |name, default| std::env::var(name).map_or(default, |text| text.parse::<usize>().unwrap());
    let (bundles, clusters) = (size("BUNDLES", 50), size("CLUSTERS", 400));
    let world = World::private(0);
    let app = populate(&world, bundles, clusters);
    println!("One GitRepo, {bundles} bundles, {clusters} clusters: {} BundleDeployments", bundles * clusters);
    println!("{:66} {:>9} {:>9} {:>7}", format!("{RUNS} runs of"), "median", "slowest", "size");

    let mut met = true;
    for arguments in [&["status"][..], &["status", "shop"], &["why", "shop"], &["why", "cluster/edge-0000"]] {
        let name = format!("fleetctl {}", arguments.join(" "));
        met &= measure(&name, COMMAND_TIME, || {
            let output = app.hub.command(program("fleetctl")).args(arguments).output().unwrap();
            assert!(matches!(output.status.code(), Some(0 | 3)), "{output:?}");
            output.stdout.len()
        });
    }

    let started = Instant::now();
    let dashboard = Dashboard::start(&world, "bench", &app.hub, &[]);
    let (startup, cookie) = (started.elapsed(), dashboard.cookie());
    let pages = [
        "/",
        "/map",
        "/map?group=region",
        "/map?like=bench/edge-0001",
        "/sources",
        "/bundles",
        "/clusters",
        "/search?q=e",
        "/gitrepo/bench/shop",
        "/bundle/bench/shop-app-00",
        "/cluster/bench/edge-0000",
        "/deployment/bench/shop-app-00/bench/edge-0000",
    ];
    for page in pages {
        met &= measure(&format!("GET {page}"), PAGE_TIME, || {
            let (status, body) = dashboard.request("GET", page, &[("cookie", &cookie)]);
            assert_eq!(status, 200, "{page}");
            body.len()
        });
    }
    println!("The dashboard started in {startup:.1?}.");
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints a line, and says whether the median and the size are within their goals.
fn measure(name: &str, goal: Duration, mut run: impl FnMut() -> usize) -> bool {
    let mut bytes = 0;
    let mut times = [(); RUNS].map(|()| {
        let started = Instant::now();
        bytes = run();
        started.elapsed()
    });
    times.sort();
    let met = times[RUNS / 2] < goal && bytes < PAGE_BYTES;
    let [median, slowest] = [RUNS / 2, RUNS - 1].map(|rank| times[rank].as_secs_f64() * 1000.0);
    println!(
        "{name:66} {median:6.0} ms {slowest:6.0} ms {:4} KB{}",
        bytes.div_ceil(1000),
        if met { "" } else { "  over its goal" }
    );
    met
}

/// The real controller deploys to simulated clusters. Every tenth bundle fails on every tenth cluster.
fn populate(world: &World, bundles: usize, clusters: usize) -> App {
    let workspace = world.workspace(NAMESPACE);
    eprintln!("Adding {clusters} clusters...");
    for number in 0..clusters {
        let (name, labels) = (format!("edge-{number:04}"), json!({"region": format!("region-{}", number % 7)}));
        workspace.hub.create("Cluster", &name, json!({"metadata": {"labels": labels}, "spec": {"clientID": name}}));
        let agent = json!({"lastSeen": format!("{:.0}", jiff::Timestamp::now()), "version": env!("CARGO_PKG_VERSION"), "checkinInterval": "1h", "capabilities": fleet_crds::capability::ALL});
        workspace.hub.patch_status("Cluster", &name, json!({"agent": agent}));
    }
    let client = workspace.hub.client();
    let agents = block_on(async { Some(tokio::spawn(answer_for_all_agents(client))) });
    let app = workspace.app("shop");
    let folder = |number| {
        files! {"fleet.yaml" => "{}\n", "web.yaml" => deployment("web", "web:1")}.under(&format!("app-{number:02}"))
    };
    app.deploy((0..bundles).map(folder).fold(Files::default(), std::ops::Add::add), json!({"pollingInterval": "1h"}));

    let failing = bundles.div_ceil(10) * clusters.div_ceil(10);
    eprintln!("Deploying {bundles} bundles...");
    until_within(3600, "every deployment has reported", || {
        std::thread::sleep(Duration::from_secs(1));
        let summary = app.gitrepo()["status"]["summary"].take();
        summary["ready"] == bundles * clusters - failing && summary["notReady"] == failing
    });
    until_within(600, "every Cluster has counted them", || {
        workspace.hub.list("Cluster", "").iter().all(|cluster| {
            let count = |state: &str| cluster["status"]["summary"][state].as_u64().unwrap_or(0);
            count("ready") + count("notReady") == bundles as u64
        })
    });
    agents.inspect(|agents| agents.abort());
    app
}

async fn answer_for_all_agents(client: kube::Client) {
    let changes = watcher(Api::<fleet_crds::BundleDeployment>::all(client.clone()), watcher::Config::default());
    let changes = changes.default_backoff().applied_objects().filter_map(async |change| change.ok());
    let answer = async |deployment: fleet_crds::BundleDeployment| {
        let Some(cluster) =
            deployment.cluster().filter(|_| !deployment.spec.deployment_id.is_empty() && !deployment.is_applied())
        else {
            return;
        };
        let name = deployment.name_any();
        let object = |kind: &str| json!({"apiVersion": "v1", "kind": kind, "namespace": "shop", "name": name});
        let cause = json!({"cause": {"reason": "CrashLoop", "message": "container main exits with code 1"}, "summary": {"error": true}});
        let fails = name.ends_with('0') && cluster.name.ends_with('0');
        let status = json!({
            "observedGeneration": deployment.metadata.generation,
            "appliedDeploymentID": deployment.spec.deployment_id,
            "release": format!("shop/{name}:1"),
            "ready": !fails,
            "nonModified": true,
            "conditions": [{"type": "Deployed", "status": "True"}, {"type": "Ready", "status": if fails { "False" } else { "True" }}],
            "resources": (["Deployment", "Service", "ConfigMap", "ServiceAccount", "Secret"].map(object)),
            "nonReadyStatus": Vec::from_iter(fails.then(|| merged(object("Deployment"), &cause))),
        });
        let api = Api::<fleet_crds::BundleDeployment>::namespaced(client.clone(), &deployment.namespace().unwrap());
        while api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await.is_err()
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    changes.for_each_concurrent(16, answer).await;
}
