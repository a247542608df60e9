//! The team can write the Secrets of its namespace, among them the records of a bundle that has the agent's rights.

use std::io::{Read, Write};

use base64::prelude::*;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use fleet_e2e::*;

use super::{Teams, in_blue};

const RELEASE: &str = "platform";
const PROGRESS: &str = "fleet.cattle.io/progress";

pub fn forge_records(Teams { red, blue, world, .. }: &Teams) {
    let platform = world.app(RELEASE);
    let version =
        |value: &str| files! {"fleet.yaml" => "defaultNamespace: red", "a.yaml" => config_map(RELEASE, value)};
    platform.deploy(version("1"), unconfined());
    platform.until_ready();
    let agent = world.agent("one");

    agent.kill();
    let mut pending = newest_record(&red.one);
    pending["version"] = json!(2);
    pending["info"]["status"] = json!("pending-upgrade");
    add_to_manifest(&mut pending, &in_blue("planted"));
    change_progress(&mut pending, json!({"applied": false, "pruned": false, "action": "upgrade"}));
    store(&red.one, &pending);
    agent.start().unwrap();
    until_eq("the record is replaced", || red.one.revision(RELEASE), (3, "deployed".to_owned()));
    assert!(agent.log().contains("neither this agent's nor what the hub asks for"));
    assert!(!blue.one.exists("ConfigMap", "planted"));

    // What an earlier revision had is pruned, and what a failed one had is undone.
    for status in ["deployed", "failed"] {
        let mut greedy = newest_record(&red.one);
        greedy["info"]["status"] = json!(status);
        add_to_manifest(&mut greedy, &in_blue("own"));
        if status == "failed" {
            change_progress(&mut greedy, json!({"action": "install", "setback": {"undoDue": true}}));
        }
        store(&red.one, &greedy);
        platform.commit(version(status));
        platform.until_ready();
        assert_eq!(blue.one.value("own"), "blue");
    }

    let mut hooked = newest_record(&red.one);
    let hook = json!({"name": "planted", "kind": "ConfigMap", "path": "a", "manifest": in_blue("planted"), "events": ["pre-delete"]});
    hooked["hooks"] = json!([hook]);
    add_to_manifest(&mut hooked, &in_blue("own"));
    store(&red.one, &hooked);
    platform.delete();
    until("it is uninstalled", || red.one.revision(RELEASE).0 == 0 && !red.one.exists("ConfigMap", RELEASE));
    assert!(!blue.one.exists("ConfigMap", "planted"));
}

fn newest_record(namespace: &Kube) -> Value {
    let secret = namespace.get("Secret", &secret_name(namespace.revision(RELEASE).0));
    let packed = BASE64_STANDARD.decode(secret["data"]["release"].as_str().unwrap()).unwrap();
    let mut text = String::new();
    GzDecoder::new(&BASE64_STANDARD.decode(packed).unwrap()[..]).read_to_string(&mut text).unwrap();
    serde_json::from_str(&text).unwrap()
}

/// It keeps the annotations of the newest Secret, its signature included.
fn store(namespace: &Kube, record: &Value) {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(record.to_string().as_bytes()).unwrap();
    let newest = namespace.get("Secret", &secret_name(namespace.revision(RELEASE).0));
    let version = record["version"].as_u64().unwrap();
    let labels = json!({"version": version.to_string(), "status": record["info"]["status"]});
    let labels = merged(newest["metadata"]["labels"].clone(), &labels);
    let body = json!({
        "metadata": {"labels": labels, "annotations": newest["metadata"]["annotations"]},
        "type": newest["type"],
        "stringData": {"release": BASE64_STANDARD.encode(encoder.finish().unwrap())},
    });
    if namespace.exists("Secret", &secret_name(version)) {
        namespace.patch("Secret", &secret_name(version), body);
    } else {
        namespace.create("Secret", &secret_name(version), body);
    }
}

fn secret_name(version: u64) -> String {
    format!("sh.helm.release.v1.{RELEASE}.v{version}")
}

fn add_to_manifest(record: &mut Value, manifest: &str) {
    record["manifest"] = json!(format!("{}\n{manifest}", record["manifest"].as_str().unwrap()));
}

fn change_progress(record: &mut Value, patch: Value) {
    let progress = &mut record["chart"]["metadata"]["annotations"][PROGRESS];
    *progress = json!(merged(serde_json::from_str(progress.as_str().unwrap()).unwrap(), &patch).to_string());
}
