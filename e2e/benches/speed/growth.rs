//! What an agent needs for many bundles, for large objects and for many objects.

use std::thread::sleep;
use std::time::Duration;

use fleet_e2e::*;

use crate::meter::{self, Figures, Meter, PeakWithChildren, TIME, timed};
use crate::stage::Stage;
use crate::workloads::{LOOSELY, folders, is_ready_at};

const DEFINITIONS: usize = 20;
const CONFIG_MAPS: usize = 5000;
const CHART_APPLICATIONS: usize = 100;
/// What follows a deploy has ended by then.
const REST: Duration = Duration::from_secs(3);

/// A commit replaces an object in each bundle, and then the GitRepo is deleted.
pub fn pruning() {
    println!("\npruning: agent and controller together");
    for count in [50, 500] {
        let stage = Stage::start(1);
        let app = stage.world.app("app");
        let tree = |version| folders(count, |name| files! {"a.yaml" => config_map(&format!("{name}-{version}"), "1")});
        let first = app.deploy(tree(1), json!({}));
        timed(|| (), LOOSELY, || is_ready_at(&app, &first, count));
        let programs = [stage.controllers.clone(), stage.agents.clone()].concat();
        let start = || Meter::start(&stage.world, &programs, "one");

        let second = app.commit(tree(2));
        let meter = start();
        timed(|| (), 2 * LOOSELY, || is_ready_at(&app, &second, count));
        meter::print(&format!("{count} bundles prune"), &meter.read());
        let meter = start();
        timed(|| app.hub.delete("GitRepo", &app.name), 2 * LOOSELY, || !app.hub.exists("GitRepo", &app.name));
        meter::print(&format!("{count} bundles are removed"), &meter.read());
    }
}

/// One bundle is installed, and then one of its objects changes.
pub fn large_bundles() {
    println!("\nlarge_bundles: the agent");
    let definitions = |version| {
        let file =
            |number| files! {format!("{number}.yaml") => definition(number, if number == 0 { version } else { 0 })};
        (0..DEFINITIONS).map(file).sum::<Files>()
    };
    let config_maps = |version: usize| {
        let manifest =
            |number| config_map(&format!("map-{number}"), &if number == 0 { version } else { 0 }.to_string());
        files! {"all.yaml" => (0..CONFIG_MAPS).map(manifest).collect::<String>()}
    };
    let with_kustomize = |version| config_maps(version) + files! {"kustomization.yaml" => "resources: [all.yaml]"};
    meter::print("20 CRDs of 600 kB", &install_and_upgrade(definitions));
    meter::print("the same, as a chart", &install_and_upgrade(|version| chart("", "", definitions(version))));
    meter::print("5,000 ConfigMaps", &install_and_upgrade(config_maps));
    meter::print("the same, with kustomize", &install_and_upgrade(with_kustomize));
}

/// A chart of 300 objects and two large CRDs, from its commit to Ready, beside `helm upgrade --install`.
pub fn large_chart() {
    println!("\nlarge_chart");
    let tree = |version: usize| {
        let application =
            |number| crate::workloads::application(&format!("app-{number}")).replace("web:1", "{{ .Values.image }}");
        let templates = files! {"all.yaml" => (0..CHART_APPLICATIONS).map(application).collect::<String>()};
        let crds = files! {"crds/all.yaml" => definition(0, 0) + &definition(1, 0)};
        chart("", &format!("image: web:{version}"), templates) + crds
    };
    let stage = Stage::start(1);
    let app = stage.world.app("app");
    let commit = app.commit(tree(1));
    let install = timed(|| app.create(json!({})), LOOSELY / 2, || is_ready_at(&app, &commit, 1));
    sleep(REST);
    let commit = app.commit(tree(2));
    let upgrade = timed(|| (), LOOSELY / 2, || is_ready_at(&app, &commit, 1));
    meter::print("fleet-rs", &vec![("install, s", install), ("upgrade, s", upgrade)]);
    drop(stage);

    let stage = Stage::without_programs(1);
    let app = stage.world.app("app");
    let folder = app.repo.folder.to_str().unwrap();
    let [install, upgrade] = [1, 2].map(|version| {
        sleep(REST);
        app.repo.write(tree(version));
        timed(
            || drop(app.one.helm(&["upgrade", "--install", "--create-namespace", "app", folder]).ok()),
            LOOSELY,
            || true,
        )
    });
    meter::print("helm upgrade --install", &vec![("install, s", install), ("upgrade, s", upgrade)]);
}

fn install_and_upgrade(tree: impl Fn(usize) -> Files) -> Figures {
    let stage = Stage::start(1);
    let app = stage.world.app("app");
    let peak = PeakWithChildren::follow(&stage.agents);
    // A bundle that is confined to a namespace may hold no CRDs.
    let first = app.deploy(tree(1), unconfined());
    timed(|| (), LOOSELY, || is_ready_at(&app, &first, 1));
    let second = app.commit(tree(2));
    let upgrade = timed(|| (), LOOSELY, || is_ready_at(&app, &second, 1));
    sleep(REST);
    vec![
        (TIME, upgrade),
        (meter::PEAK_MEMORY, meter::peak_mib(&stage.agents)),
        (meter::WITH_CHILDREN, peak.stop()),
        ("at rest, MiB", meter::resident_mib(&stage.agents)),
    ]
}

/// 3,500 described fields, as a large operator has.
fn definition(number: usize, version: usize) -> String {
    let description =
        format!("A field of kind {number} in version {version}. {}", "It is described at length. ".repeat(4));
    let with_fields = |count: usize, field: &Value| {
        let fields: serde_json::Map<_, _> = (0..count).map(|index| (format!("f{index}"), field.clone())).collect();
        json!({"type": "object", "properties": fields})
    };
    let schema = with_fields(70, &with_fields(50, &json!({"type": "string", "description": description})));
    let spec = json!({
        "group": "large.test", "scope": "Namespaced",
        "names": {"kind": format!("Kind{number}"), "plural": format!("kind{number}s")},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
    });
    let name = format!("kind{number}s.large.test");
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": spec}))
}
