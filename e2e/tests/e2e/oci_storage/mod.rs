//! The files of bundles in an OCI registry.

mod agents;
mod hub;
mod registry;

use base64::prelude::*;
use fleet_e2e::*;

/// A bundle with one ConfigMap. No two tests may have the same files, since artifacts of one ID wait for each other.
fn folder(name: &str, value: &str) -> Files {
    files! {"fleet.yaml" => "", "a.yaml" => config_map(name, value)}.under(name)
}

#[track_caller]
fn artifact_of(app: &App, bundle: &str) -> String {
    until_some(&format!("{bundle} is in the registry"), || {
        app.bundle(bundle)["spec"]["contentsId"].as_str().map(str::to_owned)
    })
}

/// All that a Secret holds, as `key=value` on lines.
fn data_of(secret: &Value) -> String {
    let decoded =
        |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap());
    let entries = secret["data"].as_object().into_iter().flatten();
    entries.map(|(key, value)| format!("{key}={}\n", decoded(value).unwrap())).collect()
}
