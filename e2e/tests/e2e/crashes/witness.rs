//! Hears of every object that is ever made, so that one that was deleted and made again cannot pass for the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_e2e::*;
use parking_lot::Mutex;

use super::rig::{Verdict, must_be};

const LABEL: &str = "life";

/// The UIDs seen, by namespace and then by `name/life`.
type Lives = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

pub struct Witness {
    lives: Arc<Mutex<Lives>>,
    _observers: [Observer; 4],
}

/// Marks an object that must be made only once for as long as `life` stays the same.
pub fn witnessed(manifest: String, life: &str) -> String {
    with(manifest, json!({"metadata": {"labels": {LABEL: life}}}))
}

impl Witness {
    pub fn start(cluster: &Kube) -> Self {
        let lives = Arc::<Mutex<Lives>>::default();
        let kinds = [("v1", "ConfigMap"), ("v1", "Pod"), ("batch/v1", "Job"), ("apps/v1", "Deployment")];
        let observers = kinds.map(|(api_version, kind)| {
            let lives = lives.clone();
            Observer::start(cluster, api_version, kind, LABEL, move |object, _| {
                let [namespace, name, uid] = ["namespace", "name", "uid"].map(|key| text(&object["metadata"][key]));
                let life = format!("{name}/{}", text(&object["metadata"]["labels"][LABEL]));
                lives.lock().entry(namespace).or_default().entry(life).or_default().insert(uid);
            })
        });
        Self { lives, _observers: observers }
    }

    pub fn has_seen(&self, namespace: &str, name: &str, life: &str) -> bool {
        self.lives.lock().get(namespace).is_some_and(|lives| lives.contains_key(&format!("{name}/{life}")))
    }

    pub fn check(&self, namespace: &str) -> Verdict {
        let lives = self.lives.lock();
        let twice = lives.get(namespace).into_iter().flatten().find(|(_, uids)| uids.len() > 1);
        must_be(&format!("made anew in {namespace}"), twice.map(|(life, _)| life), None)
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
