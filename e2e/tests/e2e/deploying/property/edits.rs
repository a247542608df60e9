//! What people do to live objects with kubectl. An edit that the API server refuses simply changes nothing.

use fleet_e2e::*;
use rand::prelude::*;

use super::{kubectl_with, live, manifests};

/// Edits the live version of `object`, and returns the command.
pub fn make_one(app: &App, object: &Value, random: &mut StdRng) -> String {
    let kind = object["kind"].as_str().unwrap();
    let name = object["metadata"]["name"].as_str().unwrap();
    let target = match kind {
        "Widget" => format!("widgets.{}/{name}", manifests::GROUP),
        kind => format!("{kind}/{name}"),
    };
    let other = manifests::random_object(kind, name, random);
    let part = if kind == "ConfigMap" { "data" } else { "spec" };
    let key = ["a", "b", "extra"].choose(random).unwrap();
    let variable = ["A", "B", "EXTRA"].choose(random).unwrap();
    let has_pods = object["spec"]["template"].is_object();

    let with_file = |arguments: &[&str], manifest: &Value| {
        kubectl_with(app, arguments, &manifest.to_string());
        format!("{} {manifest}", arguments.join(" "))
    };
    let command = match random.random_range(0..if has_pods { 11 } else { 7 }) {
        0 => return with_file(&["apply"], &other),
        1 => return with_file(&["apply", "--server-side", "--force-conflicts"], &other),
        // It changes no value, but shares the ownership of each.
        2 => return with_file(&["apply", "--server-side", "--field-manager=other"], object),
        3 => {
            let mut edited = live(&app.one, object);
            edited[part] = other[part].clone();
            edited["metadata"]["managedFields"].take();
            return with_file(&["replace", "--field-manager=kubectl-edit"], &edited);
        }
        4 => format!("patch {target} --type=merge --patch={}", json!({part: other[part]})),
        5 => format!("label --overwrite {target} {key}=edited"),
        6 => format!("annotate --overwrite {target} {key}=edited"),
        7 => format!("set env {target} {variable}=edited"),
        8 => format!("set env {target} {variable}-"),
        9 => format!("set image {target} main=web:hotfix"),
        _ => format!("scale {target} --replicas=1"),
    };
    app.one.kubectl(&Vec::from_iter(command.split(' ')));
    command
}
