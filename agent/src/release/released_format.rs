//! The release records that a release of the agent stored open whole.

#[path = "../../../fixtures/load.rs"]
mod fixtures;

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Release, annotations};

fn records() -> Vec<Value> {
    fixtures::on_cluster().into_iter().filter(|secret| secret["type"] == "helm.sh/release.v1").collect()
}

fn release(revision_name: &str) -> Release {
    let mut releases = records().into_iter().map(|secret| Release::from_secret(&secret).unwrap());
    releases.find(|release| release.revision_name() == revision_name).unwrap()
}

/// Decodes a record without the code under test.
fn as_json(secret: &Value) -> Value {
    let text = BASE64_STANDARD.decode(secret["data"]["release"].as_str().unwrap()).unwrap();
    let packed = BASE64_STANDARD.decode(text).unwrap();
    let mut json = String::new();
    flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut json).unwrap();
    serde_json::from_str(&json).unwrap()
}

#[test]
fn records_keep_every_field_and_their_progress() {
    assert_eq!(records().len(), 8);
    for secret in records() {
        let release = Release::from_secret(&secret).unwrap();
        fixtures::assert_whole(&as_json(&secret), &json!(release), &release.revision_name());
        let progress: Value = serde_json::from_str(release.annotation(annotations::PROGRESS)).unwrap();
        fixtures::assert_whole(&progress, &json!(release.progress), &release.revision_name());
    }
    assert_eq!(release("default/back:2").progress.failure_count(), 1);
    assert_eq!(release("shop/app-raw:2").progress.pending_prunes.len(), 1);
}

#[test]
fn a_split_record_is_joined() {
    let mut release = release("default/app-large:1");
    let parts = release.parts().unwrap();
    let stored = fixtures::on_cluster();
    let secret_named = |name: &str| stored.iter().find(|secret| secret["metadata"]["name"] == name).unwrap().clone();
    let secrets = parts.secrets(&release.key()).iter().map(|part| secret_named(&part.name)).collect();
    release.restore_bulk(parts.decode(secrets).unwrap());
    let objects = fleet_render::manifest::parse(release.manifest.as_str()).unwrap();
    let sizes: Vec<_> = objects.iter().map(|object| object.value["data"]["value"].as_str().unwrap().len()).collect();
    assert_eq!(sizes, [530_000, 530_000]);
}
