//! What the agent does to a cluster: releases, hooks, ownership and removal.

mod applying;
mod argo;
mod backups;
mod fields;
mod hooks;
mod inputs;
mod moves;
mod ordering;
mod precious;
mod property;
mod refusals;
mod removal;
mod restarts;
mod tenants;
mod uncertainty;
mod unconcerned;
mod waiting;

use fleet_e2e::*;

/// A `fleet.yaml` that deploys into the app's namespace, with further lines.
fn options(app: &App, more: &str) -> Files {
    files! {"fleet.yaml" => format!("defaultNamespace: {}\n{more}", app.name)}
}

/// A bundle folder with one file of manifests.
fn folder(name: &str, fleet_yaml: &str, manifests: String) -> Files {
    files! {"fleet.yaml" => fleet_yaml, "all.yaml" => manifests}.under(name)
}

fn annotated(manifest: String, annotations: Value) -> String {
    with(manifest, json!({"metadata": {"annotations": annotations}}))
}

fn hook(manifest: String, events: &str) -> String {
    annotated(manifest, json!({"helm.sh/hook": events}))
}

fn deployed(revision: u64) -> (u64, String) {
    (revision, "deployed".to_owned())
}

/// The message of the BundleDeployment's Deployed condition on the cluster `one`.
fn agent_says(app: &App, bundle: &str) -> String {
    condition(&app.bundle_deployment("one", bundle), "Deployed")["message"].as_str().unwrap_or_default().to_owned()
}

#[track_caller]
fn until_agent_says(app: &App, bundle: &str, words: &str) {
    until(&format!("the agent says {words:?}"), || agent_says(app, bundle).contains(words));
}

/// The open removal order for a bundle on the cluster `one`, or `Null`.
fn order(app: &App, bundle: &str) -> Value {
    let cluster = app.hub.get("Cluster", "one");
    app.hub.within(cluster["status"]["namespace"].as_str().unwrap()).get("BundleRemoval", bundle)
}

#[track_caller]
fn until_order_says(app: &App, bundle: &str, words: &str) {
    let says = || condition(&order(app, bundle), "Ready")["message"].as_str().is_some_and(|said| said.contains(words));
    until(&format!("the order says {words:?}"), says);
}

fn make_namespace(app: &App) {
    app.one.create("Namespace", &app.name, json!({}));
}

/// Runs kubectl on the cluster `one`, with `manifests` as its file.
fn kubectl_with(app: &App, arguments: &[&str], manifests: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, manifests).unwrap();
    app.one.kubectl(&[arguments, &["--filename", file.path().to_str().unwrap()]].concat())
}

/// Installs a chart on the cluster `one` with the helm command.
fn helm_install(app: &App, release: &str, chart: Files, flags: &[&str]) {
    let folder = working_tree(chart);
    app.one.helm(&[&["install", release, folder.path().to_str().unwrap()], flags].concat()).ok();
}
