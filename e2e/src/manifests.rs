//! Small manifests and sets of files. Each manifest starts with `---`, so they can be joined with `+`.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Add;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

/// Files by their path in a repository. Of two sets that are added, the second wins.
#[derive(Clone, Debug, Default)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

/// `files! {"a.yaml" => config_map("a", "1"), "logo.png" => vec![0x89]}`
#[macro_export]
macro_rules! files {
    ($($path:expr => $content:expr),* $(,)?) => {
        $crate::Files([$((String::from($path), Vec::<u8>::from($content))),*].into())
    };
}

impl Files {
    pub fn write_into(self, folder: &Path) {
        for (path, content) in self.0 {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
    }

    /// The same files, in a folder.
    pub fn under(self, folder: &str) -> Self {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        Self(self.0.into_iter().map(|(path, content)| (format!("{prefix}{path}"), content)).collect())
    }
}

impl Add for Files {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}

impl std::iter::Sum for Files {
    fn sum<I: Iterator<Item = Self>>(sets: I) -> Self {
        sets.fold(Self::default(), Add::add)
    }
}

/// A chart named `demo`, of version 1.0.0.
pub fn chart(folder: &str, values: &str, templates: Files) -> Files {
    let own = files! {"Chart.yaml" => "apiVersion: v2\nname: demo\nversion: 1.0.0\n", "values.yaml" => values};
    (own + templates.under("templates")).under(folder)
}

/// Holds `value` under the key `value`. It stands between double quotes as it is, so it may be a template.
pub fn config_map(name: &str, value: &str) -> String {
    format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: \"{value}\"\n")
}

/// Holds `value` under the key `value`.
pub fn secret(name: &str, value: &str) -> String {
    object("v1", "Secret", name, json!({"stringData": {"value": value}}))
}

/// Its pods have the label `app=NAME` and one container, `main`.
pub fn deployment(name: &str, image: &str) -> String {
    let labels = json!({"app": name});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}});
    object("apps/v1", "Deployment", name, json!({"spec": {"selector": {"matchLabels": labels}, "template": pod}}))
}

/// Tries once. Its pod has the label `app=NAME`.
pub fn job(name: &str, image: &str) -> String {
    let spec = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    object("batch/v1", "Job", name, json!({"spec": {"backoffLimit": 0, "template": pod}}))
}

pub fn service(name: &str) -> String {
    object("v1", "Service", name, json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}))
}

/// The CRD of a namespaced kind with any fields, at version `v1`. Give each test a group of its own.
pub fn definition(kind: &str, group: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"), json!({"spec": spec}))
}

pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> String {
    document(merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), &rest))
}

/// One manifest, changed by a JSON merge patch.
pub fn with(manifest: impl AsRef<str>, patch: Value) -> String {
    document(merged(serde_yaml::from_str(manifest.as_ref()).unwrap(), &patch))
}

/// A spec for bundles with cluster-scoped objects, which a GitRepo's `targetNamespace` forbids.
pub fn unconfined() -> Value {
    json!({"targetNamespace": null})
}

/// `base` with a JSON merge patch applied: objects merge, `null` removes, anything else replaces.
pub fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// As JSON, which every YAML reader reads alike.
fn document(object: Value) -> String {
    format!("---\n{object:#}\n")
}

/// A folder with these files, which goes when it is dropped.
pub fn working_tree(files: Files) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.write_into(folder.path());
    folder
}
