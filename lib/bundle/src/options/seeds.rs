//! Seeds for the random functions of templates. This is a stored format: another formula would change every password.
//!
//! A value's seed comes from the hub's secret key, the release, the cluster, the keys that lead to the value and its
//! template. So it outlasts every other change, and tells nothing of another value.

use fleet_crds::Key;
use fleet_gocompat::{template::Seed, yaml};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Request, templating::OPENING};

const IDENTIFYING: [&str; 7] = ["account", "database", "db", "email", "host", "login", "user"];

impl Request<'_> {
    /// The seed of this release on this cluster. `owner` is the source, since two of them could name one release.
    pub fn seed(&self, key: &Seed, owner: &Key, bundle: &str) -> Seed {
        let release = [self.merged.release_namespace(), &self.merged.release_name(bundle)];
        derive(key, &json!([*owner.namespace, *owner.name, release, self.cluster.namespace, self.cluster.name]))
    }
}

pub(super) fn derive(seed: &Seed, purpose: &Value) -> Seed {
    Sha256::new().chain_update(seed).chain_update(purpose.to_string()).finalize().into()
}

/// The seeds of the templates in a YAML text, each with the line on which its value starts.
pub(super) struct LineSeeds {
    fallback: Seed,
    starts: Vec<(usize, Seed)>,
}

impl LineSeeds {
    pub fn new(seed: &Seed, text: &str) -> Self {
        let mut seeds = Self { fallback: *seed, starts: Vec::new() };
        let has_random_values = super::usage::calls_random_function(text);
        if has_random_values && let Some(document) = yaml::documents(text).unwrap_or_default().first() {
            seeds.collect(&document.value, &document.outline, &mut Vec::new());
        }
        seeds
    }

    pub fn of(&self, line: usize) -> Seed {
        let begun = self.starts.partition_point(|(start, _)| *start <= line);
        self.starts[..begun].last().map_or(self.fallback, |(_, seed)| *seed)
    }

    fn collect(&mut self, value: &Value, outline: &yaml::Outline, path: &mut Vec<String>) {
        if let Some(source) = value.as_str().filter(|text| text.contains(OPENING)) {
            self.starts.push((outline.line, derive(&self.fallback, &json!([path, source]))));
        }
        for (index, (key, below)) in outline.children.iter().enumerate() {
            let child = if value.is_array() { &value[index] } else { &value[key] };
            path.push(if value.is_array() { step_to(index, child) } else { key.clone() });
            if key.contains(OPENING) {
                self.starts.push((below.line, derive(&self.fallback, &json!([path]))));
            }
            self.collect(child, below, path);
            path.pop();
        }
    }
}

/// Names an item of a list. One that says whose it is keeps its password when another is put before it.
pub(super) fn step_to(index: usize, item: &Value) -> String {
    if let Some(name) = item["name"].as_str() {
        return name.to_owned();
    }
    let identifies = |key: &str| IDENTIFYING.contains(&key) || key.to_lowercase().ends_with("name");
    let fields = item.as_object().into_iter().flatten().filter(|(key, _)| identifies(key));
    let names: Vec<&str> = fields.filter_map(|(_, value)| value.as_str()).collect();
    if names.is_empty() { index.to_string() } else { names.join("/") }
}
