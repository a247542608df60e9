//! Bundles beyond one object's size. `LARGE_BUNDLE_KB` sets the size, which by default is just enough.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fleet_e2e::*;
use serde_json::Value;

const RELEASE_PART: &str = "fleet.cattle.io/release-part";
const KB_PER_FILE: usize = 400;
/// In seconds. Programs built without optimisation compress slowly.
const SLOW_STEP: u64 = 600;

/// What a ConfigMap holds: bytes that do not compress, in base64.
fn noise(seed: u64) -> String {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut next = || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state.to_le_bytes()
    };
    BASE64_STANDARD.encode((0..KB_PER_FILE * 125).flat_map(|_| next()).collect::<Vec<_>>())
}

/// The ConfigMaps `noise-0` and so on, by file name.
pub fn large_files(seed: u64) -> impl Iterator<Item = (String, String)> {
    let size: usize = std::env::var("LARGE_BUNDLE_KB").map_or(1200, |size| size.parse().unwrap());
    (0..size.div_ceil(KB_PER_FILE) as u64).map(move |index| {
        let header = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: noise-{index}}}\n");
        (format!("{index}.yaml"), format!("{header}data:\n  value: {}\n", noise(seed + index)))
    })
}

fn content_of(deployment: &Value) -> String {
    fleet_crds::names::content_of(deployment["spec"]["deploymentID"].as_str().unwrap()).to_owned()
}

fn parts_of(hub: &Kube, content: &str) -> Vec<String> {
    serde_json::from_value(hub.get("Content", content)["parts"].take()).unwrap()
}

#[test]
fn a_large_bundle_deploys_heals_upgrades_prunes_and_leaves_nothing() {
    let app = world().app("large");
    let leftover = "s-large-crashed.0123456789abcdef";
    app.hub.create("Content", leftover, json!({"content": "AAAA"}));
    let files = large_files(100)
        .fold(files! {"a.yaml" => config_map("a", "1")}, |all, (name, text)| all + files! {name => text});
    app.deploy(files, json!({}));
    until_within(SLOW_STEP, "it is Ready", || app.is_ready());
    assert!(app.one.value("noise-2") == noise(102));
    assert!(app.bundle("large").to_string().len() < 20_000);
    assert!(app.one.helm(&["list"]).ok().contains("deployed"));
    let uid = app.one.uid("ConfigMap", "noise-0");
    let first = content_of(&app.bundle_deployment("one", "large"));

    let mut contents = parts_of(&app.hub, &first);
    app.hub.delete("Content", &contents[1]);
    until_within(SLOW_STEP, "the part is back", || app.hub.exists("Content", &contents[1]));

    // Without a file, the default size is too small to split the Bundle, but not the release.
    app.repo.remove(&["1.yaml"]);
    until_within(SLOW_STEP, "it is Ready", || app.is_ready());
    assert!(!app.one.exists("ConfigMap", "noise-1"));
    assert_eq!((app.one.uid("ConfigMap", "noise-0"), app.one.revision("large")), (uid, (2, "deployed".into())));

    app.delete();
    until_within(SLOW_STEP, "it is uninstalled", || {
        !app.one.exists("ConfigMap", "noise-0") && !app.one.exists("ConfigMap", "a")
    });
    until("no record or part is left", || {
        app.one.list("Secret", "owner=helm").is_empty() && app.one.list("Secret", RELEASE_PART).is_empty()
    });
    contents.extend([first, leftover.into()]);
    for content in contents {
        until("the Content and its parts are collected", || !app.hub.exists("Content", &content));
    }
}

#[test]
fn an_applied_large_bundle_goes_only_to_agents_that_can_read_it() {
    let workspace = world().workspace("large-applied");
    let [ours, fleets] = ["ours", "fleets"].map(|name| workspace.cluster(name, json!({"env": "dev"})));
    workspace.hub.patch_status("Cluster", "fleets", json!({"agent": {"version": null, "capabilities": null}}));
    until("the hub knows", || condition(&workspace.hub.get("Cluster", "fleets"), "AgentCurrent")["status"] == "False");
    let tree = tempfile::tempdir().unwrap();
    large_files(200).for_each(|(name, text)| fs::write(tree.path().join(name), text).unwrap());
    let apply = ["apply", tree.path().to_str().unwrap(), "--name=app", "--cluster-selector=env=dev"];
    assert_eq!(workspace.hub.fleetctl(&apply).ok(), "bundle/app created\n");

    ours.report_ready("app");
    assert!(parts_of(&workspace.hub, &content_of(&ours.deployment("app"))).len() > 1);
    until("the Bundle says what the other cluster needs", || {
        let hold = workspace.hub.get("Bundle", "app")["status"]["holds"][0].clone();
        hold["clusters"] == json!(["large-applied/fleets"]) && hold["message"].to_string().contains("agent of fleet-rs")
    });
    assert!(fleets.deployment("app").is_null());
    workspace.hub.delete("Bundle", "app");
}

#[test]
fn a_damaged_content_or_record_stops_only_its_own_bundle() {
    let app = world().app("damaged-storage");
    let folder = |name: &str, value| files! {format!("{name}/a.yaml") => config_map(&format!("damaged-{name}"), value)};
    let all = |value| folder("content", value) + folder("record", value) + folder("sound", value);
    app.deploy(all("1"), json!({"paths": ["content", "record", "sound"]}));
    app.until_ready();

    let content = content_of(&app.bundle_deployment("one", "damaged-storage-content"));
    app.hub.patch("Content", &content, json!({"content": "AAAA"}));
    app.one.patch("Secret", "sh.helm.release.v1.damaged-storage-record.v1", json!({"data": {"release": "AAAA"}}));
    // A change of options has the agent read the same Content again.
    app.commit(files! {"content/fleet.yaml" => "helm: {maxHistory: 5}"} + folder("record", "2") + folder("sound", "2"));
    for (name, cause) in [("content", format!("{content} is damaged")), ("record", "record.v1 is damaged".into())] {
        let status = || app.bundle_deployment("one", &format!("damaged-storage-{name}"))["status"].to_string();
        until(&cause, || status().contains(&cause));
        assert_eq!(app.one.value(&format!("damaged-{name}")), "1");
    }
    until_eq("the sound bundle's value", || app.one.value("damaged-sound"), "2");
    app.one.delete("Secret", "sh.helm.release.v1.damaged-storage-record.v1");
}
