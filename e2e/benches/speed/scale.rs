//! How the controller's costs grow with the fleet and with the repository.

use std::thread::sleep;
use std::time::Duration;

use fleet_e2e::*;

use crate::crowd::{self, Crowd, Failures};
use crate::meter::{self, Meter, print, timed};
use crate::stage::Stage;
use crate::workloads::{BUNDLES, LOOSELY, folder_name, folders, is_ready, is_ready_at};
use crate::{floor, size};

/// Processor time is counted in hundredths of a second, so a small step is measured many times over.
const REPORTS: usize = 100;
const NEW_CLUSTERS: usize = 5;
const FOLDERS: usize = 1000;
const FOLDER_BYTES: usize = 100_000;
/// No request for this long means that the controller has come to rest. It writes a Content's count after 10 s.
const QUIET: Duration = Duration::from_secs(15);

pub fn fleet() {
    let clusters = size("CLUSTERS", 200);
    let stage = Stage::start(0);
    let crowd = Crowd::gather(&stage.world, clusters, Failures::None);
    let app = crowd.workspace.app("app");
    let small = crowd.workspace.app("small");
    let content = |name: &str, value| files! {"a.yaml" => config_map(name, value)};
    app.commit(folders(BUNDLES, |name| content(name, "1")));
    small.commit(content("small", "1"));
    println!("\nscale: {BUNDLES} bundles on {clusters} clusters");

    let first = app.hub.within(&fleet_crds::names::cluster_namespace(crowd::NAMESPACE, &crowd::cluster_name(0)));
    let mut overtaking = 0.0;
    step(&stage, "first rollout", 1, || {
        timed(|| app.create(json!({})), LOOSELY, || app.gitrepo()["status"]["summary"]["ready"].as_u64() > Some(100));
        let create = || small.create(json!({"targets": [{"clusterName": crowd::cluster_name(0)}]}));
        overtaking = timed(create, LOOSELY, || first.exists("BundleDeployment", "small"));
        timed(|| (), 10 * LOOSELY, || is_ready(&app.gitrepo(), BUNDLES * clusters));
    });
    print("a small GitRepo meanwhile", &vec![(meter::TIME, overtaking)]);

    step(&stage, "one status report", REPORTS, || {
        for is_healthy in [false, true].into_iter().cycle().take(REPORTS) {
            let report = || drop(first.patch_status("BundleDeployment", "app-app-00", json!({"ready": is_healthy})));
            timed(report, LOOSELY / 10, || is_ready(&app.gitrepo(), BUNDLES * clusters) == is_healthy);
        }
    });
    step(&stage, "one new cluster", NEW_CLUSTERS, || {
        for number in clusters..clusters + NEW_CLUSTERS {
            timed(|| crowd.add(number), LOOSELY, || is_ready(&app.gitrepo(), BUNDLES * (number + 1)));
        }
    });
    let clusters = clusters + NEW_CLUSTERS;
    step(&stage, "one folder, per 100 clusters", clusters / 100, || {
        let commit = app.commit(content(&folder_name(0), "2").under(&folder_name(0)));
        until_at(&app, &commit, BUNDLES * clusters);
    });
    print("all of the above", &vec![(meter::PEAK_MEMORY, meter::peak_mib(&stage.controllers))]);

    stage.world.controller().kill();
    print("a bare list of the deployments", &floor::list_of_deployments(&stage));
    stage.world.controller().start().unwrap();
    // The small GitRepo's Ready shows that every Bundle has been looked at. It costs a dozen writes.
    step(&stage, "a restart and a small commit", 1, || until_at(&small, &small.commit(content("small", "2")), 1));
    print("since the restart", &vec![(meter::PEAK_MEMORY, meter::peak_mib(&stage.controllers))]);
}

pub fn repository() {
    let stage = Stage::start(0);
    let crowd = Crowd::gather(&stage.world, 1, Failures::None);
    let app = crowd.workspace.app("app");
    // Text that does not compress, so that git and the hub hold all of it.
    let content = |name: &str, version: u8| {
        let digests = (0..FOLDER_BYTES / 64).map(|line| fleet_crds::names::sha256(format!("{name} {version} {line}")));
        files! {"a.yaml" => config_map(name, &digests.collect::<String>())}
    };
    let commit = app.commit(folders(FOLDERS, |name| content(name, 1)));
    println!("\nlarge_repository: {FOLDERS} folders of {} KB", FOLDER_BYTES / 1000);
    step(&stage, "first commit", 1, || {
        app.create(json!({}));
        until_at(&app, &commit, FOLDERS);
    });
    step(&stage, "a commit to one folder", 1, || {
        until_at(&app, &app.commit(content(&folder_name(7), 2).under(&folder_name(7))), FOLDERS);
    });
    print("both", &vec![(meter::PEAK_MEMORY, meter::peak_mib(&stage.controllers))]);
    print("a bare clone", &floor::clone(&app.repo));
    let bundles = app.hub.list("Bundle", "");
    drop((crowd, stage));
    print("a bare client's writes", &floor::first_commit(&Stage::without_programs(0), &bundles));
}

fn until_at(app: &App, commit: &str, deployments: usize) {
    timed(|| (), LOOSELY, || is_ready_at(app, commit, deployments));
}

/// Prints the cost of one of the `count` things that `act` does, with the writes that trail it.
fn step(stage: &Stage, name: &str, count: usize, act: impl FnOnce()) {
    let start = || Meter::start(&stage.world, &stage.controllers, "hub");
    let meter = start();
    act();
    let seconds = meter.seconds();
    loop {
        let tail = start();
        sleep(QUIET);
        if tail.requests().is_empty() {
            break;
        }
    }
    let totals = [(meter::TIME, seconds), ("CPU, ms", meter.processor_seconds() * 1000.0), ("writes", meter.writes())];
    print(name, &totals.map(|(name, total)| (name, total / count.max(1) as f64)).to_vec());
}
