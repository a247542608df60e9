//! The output of `why` for hubs that the end-to-end tests broke and recorded (see `e2e/tests/e2e/why.rs`).

use std::path::Path;
use std::sync::Arc;

use fleet_crds::Key;
use fleet_explain::{Kind, Objects, Snapshot};
use jiff::Timestamp;
use serde_json::{Value, from_value};

/// The first line has the time of the recording, and each other one an object.
fn read(recording: &Path) -> (Snapshot, Timestamp) {
    fn add<K: kube::Resource + serde::de::DeserializeOwned>(objects: &mut Objects<K>, object: Value) {
        let object: K = from_value(object).unwrap();
        objects.insert(Key::of(&object), Arc::new(object));
    }
    let text = std::fs::read_to_string(recording).unwrap();
    let mut lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let now = from_value(lines.next().unwrap()["now"].take()).unwrap();
    let mut snapshot = Snapshot::default();
    for object in lines {
        match object["kind"].as_str().unwrap() {
            "GitRepo" => add(&mut snapshot.git_repos, object),
            "HelmOp" => add(&mut snapshot.helm_ops, object),
            "Bundle" => add(&mut snapshot.bundles, object),
            "Cluster" => add(&mut snapshot.clusters, object),
            _ => snapshot.add_deployment(Arc::new(from_value(object).unwrap())),
        }
    }
    (snapshot, now)
}

#[test]
fn why_explains_each_recorded_breakage() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/views/recordings");
    let recordings: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(recordings.len() >= 15);
    for recording in recordings {
        let (mut snapshot, now) = read(&recording);
        let source = [Kind::GitRepo, Kind::HelmOp].iter().flat_map(|kind| snapshot.subjects(*kind)).next().unwrap();
        let explanation = snapshot.explain(&source).unwrap();
        let text = super::explanation::lines(&explanation, None, false, now).join("\n");
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(recording.file_stem().unwrap().to_str().unwrap(), anstream::adapter::strip_str(&text).to_string());
        });

        // A user who may not read BundleDeployments is told the same causes.
        snapshot.deployments.clear();
        let titles = |findings: Vec<fleet_explain::Finding>| {
            findings.into_iter().map(|finding| finding.title).collect::<Vec<_>>()
        };
        assert_eq!(titles(snapshot.explain(&source).unwrap().findings), titles(explanation.findings), "{recording:?}");
    }
}
