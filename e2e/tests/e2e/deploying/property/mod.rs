//! After any sequence of commits and of edits by kubectl, the live objects are those of a fresh install, apart from
//! fields that git never named.
//!
//! `APPLY_SEED` and `APPLY_ROUNDS` choose other and longer runs.

mod edits;
mod manifests;

use std::collections::{BTreeMap, BTreeSet};

use fleet_e2e::*;
use rand::prelude::*;

use super::*;

/// Each round changes this many sets of objects, which costs less than as many rounds.
const SETS: usize = 3;
const EDITS_PER_ROUND: usize = 6;

/// Each scalar of an object by its path, in which a list item goes by its key.
type Fields = BTreeMap<String, Value>;

#[test]
fn the_live_objects_are_those_of_a_fresh_install() {
    let seed = setting("APPLY_SEED", 1);
    let mut random = StdRng::seed_from_u64(seed);
    let app = world().app("apply-property");
    app.one.apply(manifests::widget_definition());
    let fresh = app.one.within("apply-property-fresh");
    fresh.create("Namespace", &fresh.namespace, json!({}));
    make_namespace(&app);

    // The first commit takes over what `kubectl apply` made.
    let mut objects: Vec<Value> = (0..SETS).flat_map(|set| manifests::random_set(set, &mut random)).collect();
    kubectl_with(&app, &["apply"], &documents(&objects)).ok();
    app.deploy(files! {"fleet.yaml" => "helm: {takeOwnership: true}", "all.yaml" => documents(&objects)}, json!({}));
    until_deployed(&app, 1, "the first commit");

    // What somebody has set while git did not name it. It may stay until git does.
    let mut unnamed: Vec<BTreeSet<String>> = vec![BTreeSet::new(); objects.len()];
    for round in 1..=setting("APPLY_ROUNDS", 4) {
        let mut stories = Vec::from_iter(objects.iter().map(|object| format!("from {object}")));
        for _ in 0..EDITS_PER_ROUND {
            let index = random.random_range(0..objects.len());
            let before = fields(&live(&app.one, &objects[index]));
            stories[index] += &format!("\nkubectl {}", edits::make_one(&app, &objects[index], &mut random));
            let after = fields(&live(&app.one, &objects[index]));
            let touched = before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path));
            let named = fields(&objects[index]);
            unnamed[index].extend(touched.filter(|path| !named.contains_key(*path)).cloned());
        }

        let proposals = (0..SETS).flat_map(|set| manifests::random_set(set, &mut random));
        for (index, proposal) in Vec::from_iter(proposals).into_iter().enumerate() {
            if random.random_bool(0.7) {
                objects[index] = proposal;
            }
        }
        stories.iter_mut().zip(&objects).for_each(|(story, object)| *story += &format!("\nto {object}"));
        app.commit(files! {"all.yaml" => documents(&objects), "round.yaml" => config_map("round", &round.to_string())});
        until_deployed(&app, round + 1, &format!("round {round} of seed {seed}:\n{}", stories.join("\n\n")));

        for ((object, unnamed), story) in objects.iter().zip(&mut unnamed).zip(stories) {
            let named = fields(object);
            unnamed.retain(|path| !named.contains_key(path));
            let found = fields(&live(&app.one, object));
            let expected = fields(&freshly_created(&fresh, object));
            // A `type` that somebody chose decides which defaults are filled in beside it.
            let chosen_by_hand = Vec::from_iter(unnamed.iter().filter_map(|path| path.strip_suffix("type")));
            let is_other_default = |path: &str| {
                !named.contains_key(path)
                    && expected.contains_key(path)
                    && chosen_by_hand.iter().any(|parent| path.starts_with(parent))
            };
            let differs = |path: &&String| {
                found.get(*path) != expected.get(*path) && !unnamed.contains(*path) && !is_other_default(path)
            };
            let show = |path: &String| format!("{path} is {:?}, not {:?}", found.get(path), expected.get(path));
            let faults: BTreeSet<_> = found.keys().chain(expected.keys()).filter(differs).map(show).collect();
            assert!(faults.is_empty(), "{faults:#?} in round {round} of seed {seed}:\n{story}");
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object:#}\n")).collect()
}

/// Every manifest is valid, so a revision that fails is a fault. What is deployed must not count as drift either.
fn until_deployed(app: &App, revision: u64, story: &str) {
    until(story, || {
        let (newest, state) = app.one.revision(&app.name);
        if state == "failed" {
            let said = until_some("the cause", || Some(agent_says(app, &app.name)).filter(|said| !said.is_empty()));
            panic!("{said}\nin {story}");
        }
        // Readiness is not asked for: Kubernetes never scales down a Deployment that turns to `Recreate` in mid-rollout.
        let status = app.bundle_deployment("one", &app.name)["status"].take();
        let is_reported = status["release"].as_str().is_some_and(|name| name.ends_with(&format!(":{revision}")));
        newest == revision && is_reported && status["nonModified"] == true
    });
}

fn live(cluster: &Kube, object: &Value) -> Value {
    let kind = match object["kind"].as_str().unwrap() {
        "Widget" => format!("Widget.{}", manifests::GROUP),
        kind => kind.to_owned(),
    };
    cluster.get(&kind, object["metadata"]["name"].as_str().unwrap())
}

/// What the API server makes of the manifest where no such object exists, which owes nothing to the agent.
fn freshly_created(cluster: &Kube, object: &Value) -> Value {
    let api_version = object["apiVersion"].as_str().unwrap();
    let root = if api_version == "v1" { "api" } else { "apis" };
    let plural = object["kind"].as_str().unwrap().to_lowercase() + "s";
    let path = format!("/{root}/{api_version}/namespaces/{}/{plural}?dryRun=All", cluster.namespace);
    cluster.try_request("POST", &path, object.clone()).unwrap()
}

/// Leaves out the status, bookkeeping, and what the cluster allocates.
fn fields(object: &Value) -> Fields {
    const BOOKKEEPING: [&str; 4] = ["kubernetes.io/", "helm.sh/", "cattle.io/", "template.generation"];
    const ALLOCATED: [&str; 3] = ["clusterIP", "nodePort", "healthCheckNodePort"];
    let mut fields = Fields::new();
    for part in ["/metadata/labels", "/metadata/annotations", "/spec", "/data"] {
        flatten(object.pointer(part).unwrap_or(&Value::Null), part.to_owned(), &mut fields);
    }
    fields.retain(|path, _| !BOOKKEEPING.iter().chain(&ALLOCATED).any(|word| path.contains(word)));
    fields
}

fn flatten(value: &Value, path: String, fields: &mut Fields) {
    match value {
        Value::Null => {}
        Value::Object(entries) => {
            for (key, entry) in entries {
                flatten(entry, format!("{path}/{key}"), fields);
            }
        }
        Value::Array(items) if items.iter().all(Value::is_object) => {
            let mut seen = BTreeMap::<String, usize>::new();
            for item in items {
                let key = match item.get("port") {
                    Some(port) => format!("{port}/{}", item["protocol"].as_str().unwrap_or("TCP")),
                    None => item["name"].to_string(),
                };
                let repeats = seen.entry(key.clone()).or_default();
                flatten(item, format!("{path}[{key}#{repeats}]"), fields);
                *repeats += 1;
            }
        }
        _ => drop(fields.insert(path, value.clone())),
    }
}
