//! For random repositories and fleets, a plan names exactly the objects that a deploy then creates, changes and deletes,
//! and the hooks that it runs.
//!
//! `PLAN_SEED` and `PLAN_ROUNDS` choose other and longer runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fleet_e2e::*;
use rand::prelude::*;

use super::model::{self, Model};
use super::{changes, report};

/// By `CLUSTER` and `KIND NAME`: the UID, and all that a deploy may set.
type Objects = BTreeMap<(&'static str, String), (Value, Value)>;

#[test]
fn a_plan_names_exactly_what_a_deploy_then_does() {
    let (seed, world) = (setting("PLAN_SEED", 1), World::private(2));
    let (app, mut random, mut model) = (world.app("shop"), StdRng::seed_from_u64(seed), Model::default());
    for cluster in [&app.one, &app.two] {
        cluster.apply(definition("Widget", model::GROUP));
    }
    app.deploy(
        model.files(),
        merged(json!({"deletionBrake": {"disabled": true}, "targetNamespace": null}), &everywhere()),
    );
    settle(&app);
    let (manifest, mut seen) = (world.scratch().join("gitrepo.json"), BTreeSet::new());
    for round in 0..setting("PLAN_ROUNDS", 12) {
        let before = objects(&app);
        let planned = match round % 4 {
            1 => {
                let (cluster, (key, value)) = (["one", "two"].choose(&mut random).unwrap(), model::label(&mut random));
                let planned = prediction(&app, &[&format!("--set-label={cluster}:{key}={value}")]);
                app.hub.patch("Cluster", cluster, json!({"metadata": {"labels": {key: value}}}));
                planned
            }
            3 if random.random() => {
                let targets = json!({"targets": model::targets(&mut random)});
                fs::write(&manifest, merged(app.gitrepo(), &json!({"spec": targets})).to_string()).unwrap();
                let planned = prediction(&app, &["--gitrepo", manifest.to_str().unwrap()]);
                app.edit(targets);
                planned
            }
            _ => {
                (0..if round == 0 { 14 } else { 5 }).for_each(|_| model.edit(&mut random));
                app.repo.git(&["rm", "-r", "."]);
                app.repo.write(model.files());
                let planned = prediction(&app, &[]);
                app.commit(Files::default());
                planned
            }
        };
        settle(&app);
        let what = format!("what round {round} of seed {seed} does, with {model:?}");
        let (left, touched): (BTreeSet<_>, _) = planned.iter().cloned().partition(|line| line.contains(" leave "));
        until_eq(&what, || difference(&before, &objects(&app)), touched);
        left.iter().for_each(|line| clear_away(&app, line));
        seen.extend(planned.iter().filter_map(|line| Some(line.split(' ').nth(1)?.to_owned())));
    }
    // Not every seed leaves an object behind.
    seen.remove("leave");
    assert_eq!(Vec::from_iter(seen), ["change", "create", "delete", "run"]);
}

/// A plan cannot know that a new object exists already, so what is left behind must not come back.
fn clear_away(app: &App, line: &str) {
    let [cluster, _, kind, name] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
    if cluster == "one" { &app.one } else { &app.two }.delete(kind, name);
}

/// `CLUSTER ACTION KIND NAME`
fn prediction(app: &App, arguments: &[&str]) -> BTreeSet<String> {
    let chosen: &[&str] = if arguments.contains(&"--gitrepo") { &[] } else { &["--name", &app.name] };
    let output = app.fleetctl(&[&["plan", "-ojson", app.repo.folder.to_str().unwrap()], chosen, arguments].concat());
    assert!(output.code < 2, "{output:?}");
    let mut lines = BTreeSet::new();
    for group in serde_json::from_str::<Value>(&output.stdout).unwrap()["groups"].as_array().unwrap() {
        for cluster in group["clusters"].as_array().unwrap() {
            let cluster = cluster.as_str().unwrap().rsplit('/').next().unwrap();
            lines.extend(changes(group).iter().map(|change| format!("{cluster} {change}")));
        }
    }
    lines
}

/// Until the hub has passed everything on, and the agents have done all of it.
fn settle(app: &App) {
    app.until_ready();
    until_eq("the plan of no change", || prediction(app, &[]), BTreeSet::new());
    let is_done = |deployment: &Value| {
        let (status, metadata) = (&deployment["status"], &deployment["metadata"]);
        status["appliedDeploymentID"] == deployment["spec"]["deploymentID"] && metadata["deletionTimestamp"].is_null()
    };
    until("every deployment is applied and every removal is over", || {
        ["one", "two"].iter().all(|cluster| {
            let hub = app.hub.within(app.hub.get("Cluster", cluster)["status"]["namespace"].as_str().unwrap());
            hub.list("BundleDeployment", "").iter().all(is_done) && hub.list("BundleRemoval", "").is_empty()
        })
    });
    app.until_ready();
    assert_eq!(report(app, 0, &[])["groups"], json!([]));
}

fn objects(app: &App) -> Objects {
    let mut all = Objects::new();
    for (name, cluster) in [("one", &app.one), ("two", &app.two)] {
        for kind in model::KINDS {
            let is_ours = |object: &Value| {
                ["object-", "hook-"].iter().any(|start| object["metadata"]["name"].as_str().unwrap().starts_with(start))
            };
            for object in cluster.list(kind, "").into_iter().filter(is_ours) {
                let metadata = &object["metadata"];
                let annotations =
                    ["meta.helm.sh/release-name", "helm.sh/resource-policy", "argocd.argoproj.io/sync-options"]
                        .map(|key| &metadata["annotations"][key]);
                let content = json!([object["data"], object["spec"], metadata["labels"], annotations]);
                let key = (name, format!("{kind} {}", metadata["name"].as_str().unwrap()));
                all.insert(key, (metadata["uid"].clone(), content));
            }
        }
    }
    all
}

fn difference(before: &Objects, after: &Objects) -> BTreeSet<String> {
    let line = |key @ (cluster, object): &(&'static str, String)| {
        let action = match (before.get(key), after.get(key)) {
            (old, Some(new)) if object.contains(" hook-") && old != Some(new) => "run",
            (None, _) => "create",
            (_, None) => "delete",
            (Some(old), Some(new)) if old.0 != new.0 => "replace",
            (old, new) if old != new => "change",
            _ => return None,
        };
        Some(format!("{cluster} {action} {object}"))
    };
    before.keys().chain(after.keys()).filter_map(line).collect()
}
