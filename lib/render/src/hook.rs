use fleet_gocompat::yaml;
use serde::{Deserialize, Serialize};

use crate::order::{Rank, install_rank};
use crate::{Error, Object, manifest};

pub(crate) const HOOK: &str = "helm.sh/hook";
const WEIGHT: &str = "helm.sh/hook-weight";
const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
const DELETE_POLICIES: [&str; 3] = ["before-hook-creation", "hook-succeeded", "hook-failed"];

/// A hook as the release record stores it, less its last run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hook {
    pub name: String,
    pub kind: String,
    pub path: String,
    pub manifest: String,
    pub events: Vec<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub weight: i64,
    /// None means `before-hook-creation`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delete_policies: Vec<String>,
}

impl Hook {
    /// Gives nothing if the object is no hook, or if an event is unknown.
    pub(crate) fn of(object: &Object) -> Option<Self> {
        object.annotation(HOOK)?;
        let weight = object.annotation(WEIGHT).and_then(|weight| weight.parse().ok());
        Some(Self {
            name: object.name().to_owned(),
            kind: object.kind().to_owned(),
            path: object.source.clone(),
            manifest: yaml::to_string(&object.value),
            events: words(object, HOOK).map(known_event).collect::<Option<_>>()?,
            weight: weight.unwrap_or(0),
            delete_policies: words(object, DELETE_POLICY).collect(),
        })
    }

    /// The key to sort by. Charts give a Job and its ServiceAccount one name, and rely on the order of kinds.
    pub fn running_order(&self) -> (i64, String, Rank) {
        (self.weight, self.name.clone(), install_rank(&self.kind))
    }

    pub fn object(&self) -> Result<Object, Error> {
        let first = manifest::parse_from(&self.path, &self.manifest)?.into_iter().next();
        first.ok_or_else(|| Error::at(&self.path, None, format!("the hook {} has no manifest", self.name)))
    }
}

/// What Helm would pass over among an object's hook annotations, and so drop the object or run it otherwise.
pub(crate) fn fault(object: &Object) -> Option<String> {
    object.annotation(HOOK)?;
    if let Some(event) = words(object, HOOK).find(|word| known_event(word.clone()).is_none()) {
        return Some(format!(
            "{event:?} in {HOOK} is no event; use pre- or post- with install, upgrade, rollback or delete, or test"
        ));
    }
    if let Some(policy) = words(object, DELETE_POLICY).find(|word| !DELETE_POLICIES.contains(&word.as_str())) {
        return Some(format!("{policy:?} in {DELETE_POLICY} is none of {}", DELETE_POLICIES.join(", ")));
    }
    let weight = object.annotation(WEIGHT).filter(|weight| weight.parse::<i64>().is_err())?;
    Some(format!("{weight:?} in {WEIGHT} is no whole number"))
}

fn words<'a>(object: &'a Object, annotation: &str) -> impl Iterator<Item = String> + use<'a> {
    let words = object.annotation(annotation).into_iter().flat_map(|list| list.split(','));
    words.map(|word| word.trim().to_lowercase())
}

fn known_event(word: String) -> Option<String> {
    match word.split_once('-') {
        Some(("pre" | "post", "install" | "upgrade" | "rollback" | "delete")) => Some(word),
        Some(("test", "success")) => Some("test".into()),
        _ => (word == "test").then_some(word),
    }
}

fn is_zero(weight: &i64) -> bool {
    *weight == 0
}
