//! One thing that the old tool deploys to one set of clusters, in the terms of `fleet.yaml`.

use std::collections::BTreeSet;

use fleet_crds::names;
use serde_json::{Value, json};

use crate::json;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// What dependencies call it. Unique for its target.
    pub id: String,
    /// The name that its bundle should have.
    pub name: String,
    pub target: Target,
    pub git: GitSource,
    /// Keys of `fleet.yaml`. A path that starts with `/` counts from the repository's root.
    pub options: Value,
    /// Its `helm.values` must win over its `valuesFiles`.
    pub values_come_last: bool,
    pub content: Content,
    pub depends_on: BTreeSet<Dependency>,
    /// The old tool's object, and its file.
    pub origin: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub cluster_name: Option<String>,
    /// A label selector, or null.
    pub selector: Value,
}

/// Where the old tool reads this repository. Each field may be unknown, and so empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GitSource {
    pub url: String,
    pub branch: String,
    pub secret: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Content {
    /// The options name a chart or a kustomization that needs no change.
    #[default]
    Named,
    /// All the manifests below this folder.
    Folder(String),
    Overlay(Overlay),
}

/// A kustomization that is to be written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overlay {
    /// Folders with a kustomization.
    pub bases: Vec<String>,
    pub remote_bases: Vec<String>,
    pub files: Vec<String>,
    pub components: Vec<String>,
    /// Its other keys. A path that starts with `/` counts from the repository's root.
    pub settings: Value,
    /// The kustomization that `settings` are an edited copy of. They then list the resources and components too.
    pub copy_of: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency {
    pub id: String,
    pub until: Until,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Until {
    Applied,
    Ready,
}

impl Workload {
    pub fn set(&mut self, pointer: &str, value: impl Into<Value>) {
        json::set(&mut self.options, pointer, value);
    }
}

impl Target {
    pub fn named(name: &str) -> Self {
        Self { cluster_name: Some(name.to_owned()), selector: Value::Null }
    }

    /// A word for names of folders, customizations and GitRepos.
    pub fn word(&self) -> String {
        let labels = json::entries(&self.selector["matchLabels"]).map(|(key, value)| match value.as_str() {
            Some("true" | "") | None => key.clone(),
            Some(value) => value.to_owned(),
        });
        let words: Vec<_> = self.cluster_name.iter().cloned().chain(labels).collect();
        let word = if words.is_empty() { "all".to_owned() } else { words.join("-") };
        if json::is_empty(&self.selector["matchExpressions"]) {
            return plain_name(&word);
        }
        plain_name(&format!("{word}-{}", &names::sha256(self.selector.to_string())[..5]))
    }

    pub fn matcher(&self) -> Value {
        let mut matcher = json!({});
        json::set(&mut matcher, "/clusterName", self.cluster_name.clone());
        if !json::is_empty(&self.selector) || self.cluster_name.is_none() {
            matcher["clusterSelector"] = if self.selector.is_null() { json!({}) } else { self.selector.clone() };
        }
        matcher
    }
}

/// A name for a bundle or a folder, with a hash only if it is too long.
pub fn plain_name(text: &str) -> String {
    names::safe_name(&text.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-"))
}

/// Whether two URLs name one repository, be it over HTTPS or SSH.
pub fn is_same_repository(one: &str, other: &str) -> bool {
    let essence = |url: &str| {
        let address = url.split_once("://").map_or(url, |(_, rest)| rest);
        let address = address.rsplit_once('@').map_or(address, |(_, rest)| rest);
        address.trim_end_matches('/').trim_end_matches(".git").replace(":22/", "/").replace(':', "/").to_lowercase()
    };
    essence(one) == essence(other)
}

/// How kustomize names a folder of another repository. Behind `git::` it names a chart.
pub fn remote_folder(url: &str, folder: &str, revision: &str) -> String {
    let folder = folder.trim_start_matches("./").trim_matches('/');
    let folder = if matches!(folder, "" | ".") { String::new() } else { format!("//{folder}") };
    let query = if matches!(revision, "" | "HEAD") { String::new() } else { format!("?ref={revision}") };
    format!("{}{folder}{query}", url.trim_end_matches('/'))
}

/// A URL that still works with a Secret, without the credentials and the query that it may hold.
pub fn without_user(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| !scheme.contains("ssh")) else {
        return url.to_owned();
    };
    let rest = rest.split('?').next().unwrap_or_default();
    format!("{scheme}://{}", rest.rsplit_once('@').map_or(rest, |(_, address)| address))
}
