//! How fast the dashboard and the command line answer for a large fleet. `docs/reference/performance.md` gives the method.

use std::time::{Duration, Instant};

use fleet_e2e::*;

use crate::crowd::{Crowd, Failures};
use crate::size;
use crate::workloads::{BUNDLES, folders};

const RUNS: usize = 9;
const PAGE_TIME: Duration = Duration::from_millis(100);
const FIRST_PAGE_TIME: Duration = Duration::from_secs(2);
const PAGE_BYTES: usize = 500_000;
const COMMAND_TIME: Duration = Duration::from_secs(1);

pub fn run() {
    let bundles = size("BUNDLES", BUNDLES);
    let clusters = size("CLUSTERS", 400);
    let world = World::private(0);
    let app = populate(&world, bundles, clusters);
    println!("One GitRepo, {bundles} bundles, {clusters} clusters: {} BundleDeployments", bundles * clusters);
    println!("{:66} {:>9} {:>9} {:>7}", format!("{RUNS} runs of"), "median", "slowest", "size");

    let mut met = true;
    let commands = [
        &["status"][..],
        &["status", "shop"],
        &["why", "shop"],
        &["why", "cluster/edge-0000"],
        &["history", "shop"],
        &["versions", "bundle/shop-app-00"],
        &["versions", "cluster/edge-0000"],
    ];
    for arguments in commands {
        let name = format!("fleetctl {}", arguments.join(" "));
        met &= measure(&name, COMMAND_TIME, || {
            let output = app.hub.command(program("fleetctl")).args(arguments).output().unwrap();
            assert!(matches!(output.status.code(), Some(0 | 3)), "{output:?}");
            output.stdout.len()
        });
    }

    let started = Instant::now();
    let dashboard = Dashboard::start(&world, "bench", &app.hub, &[]);
    let bearer = dashboard.authorization();
    let [first_page, every_page] = ["/", "/map"].map(|page| {
        assert_eq!(dashboard.request("GET", page, &[("authorization", &bearer)]).0, 200);
        started.elapsed()
    });
    let pages = [
        "/",
        "/map",
        "/map?group=region",
        "/map?like=bench/edge-0001",
        "/versions",
        "/versions?state=unready",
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
            let (status, body) = dashboard.request("GET", page, &[("authorization", &bearer)]);
            assert_eq!(status, 200, "{page}");
            body.len()
        });
    }
    println!("From the dashboard's start: {first_page:.1?} to the overview, and {every_page:.1?} to every page.");
    assert!(met && first_page < FIRST_PAGE_TIME, "a goal was missed");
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

/// The real controller deploys to simulated clusters.
fn populate(world: &World, bundles: usize, clusters: usize) -> App {
    let crowd = Crowd::gather(world, clusters, Failures::Some);
    let app = crowd.workspace.app("shop");
    app.deploy(
        folders(bundles, |_| files! {"web.yaml" => deployment("web", "web:1")}),
        json!({"pollingInterval": "1h"}),
    );

    let failing = bundles.div_ceil(10) * clusters.div_ceil(10);
    until_within(3600, "every deployment has reported", || {
        std::thread::sleep(Duration::from_secs(1));
        let summary = app.gitrepo()["status"]["summary"].take();
        summary["ready"] == bundles * clusters - failing && summary["notReady"] == failing
    });
    until_within(600, "every Cluster has counted them", || {
        std::thread::sleep(Duration::from_secs(1));
        app.hub.list("Cluster", "").iter().all(|cluster| {
            let count = |state: &str| cluster["status"]["summary"][state].as_u64().unwrap_or(0);
            count("ready") + count("notReady") == bundles as u64
        })
    });
    app
}
