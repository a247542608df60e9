//! `fleet.yaml`: its keys, its schema, and how it is read. The crate's documentation says how to add an option.
//!
//! A file passes through `normalize` (types and unknown keys), `validate` (bad values), `unreachable` (options that
//! would be lost) and `no_effect` (warnings), in this order.

pub(crate) mod image_scans;
mod no_effect;
mod normalize;
mod schema;
mod unknown;
mod unreachable;
mod validate;

use std::collections::BTreeMap;

use fleet_crds::{
    BundleDependency, BundleDeploymentOptions, BundleTarget, ClusterMatcher, RolloutStrategy, TargetCustomizationMode,
};
use fleet_gocompat::{text, yaml};
pub use schema::schema;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Entry, EntryKind, Problem, path,
    repository::{self, Repository},
};

/// In order of preference.
pub(crate) const FILE_NAMES: [&str; 2] = ["fleet.yaml", "fleet.yml"];

/// Makes its folder a bundle, and says how and where that is deployed.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "fleet.yaml")]
pub(crate) struct FleetYaml {
    /// The Bundle's name. By default it is made from the GitRepo's name and the folder.
    pub name: String,
    /// Labels of the Bundle and its deployments, which `dependsOn` can select.
    pub labels: BTreeMap<String, String>,
    /// Annotations of the Bundle.
    pub annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    pub options: BundleDeploymentOptions,
    /// Holds every change back from the clusters.
    pub paused: bool,
    /// How many clusters get a change at a time, and in which order.
    pub rollout_strategy: Option<RolloutStrategy>,
    /// Bundles that must be deployed to a cluster before this one.
    pub depends_on: Vec<BundleDependency>,
    /// Whether a cluster gets the first customization that matches it, or all of them in order.
    pub target_customization_mode: Option<TargetCustomizationMode>,
    /// Options for some of the targeted clusters. A customization never adds a cluster.
    pub target_customizations: Vec<BundleTarget>,
    /// The older name of `targetCustomizations`. These come first.
    pub targets: Vec<BundleTarget>,
    /// The clusters to deploy to, in place of the GitRepo's targets.
    pub override_targets: Option<Vec<ClusterMatcher>>,
    /// The images whose newest tags replace the values that are marked with `# {"$imagescan": "TAG_NAME"}`.
    // The module `image_scans` reads the entries, so that a fault in one holds up no deploy.
    pub image_scans: Vec<Value>,
}

impl FleetYaml {
    /// Each customization in the order of matching, with its JSON pointer.
    pub fn customizations(&self) -> impl Iterator<Item = (String, &BundleTarget)> {
        let lists = [("targets", &self.targets), ("targetCustomizations", &self.target_customizations)];
        lists
            .into_iter()
            .flat_map(|(key, list)| list.iter().zip(0..).map(move |(each, index)| (format!("/{key}/{index}"), each)))
    }

    /// The top-level options and those of each customization, with their JSON pointers.
    pub fn all_options(&self) -> impl Iterator<Item = (String, &BundleDeploymentOptions)> {
        [(String::new(), &self.options)].into_iter().chain(self.customizations().map(|(at, each)| (at, &each.options)))
    }

    pub fn all_options_mut(&mut self) -> impl Iterator<Item = (String, &mut BundleDeploymentOptions)> {
        let pointers: Vec<_> = self.all_options().map(|(at, _)| at).collect();
        let customized = self.targets.iter_mut().chain(&mut self.target_customizations).map(|each| &mut each.options);
        pointers.into_iter().zip([&mut self.options].into_iter().chain(customized))
    }
}

/// The line of each key in one options file, so that a problem can name it.
#[derive(Clone, Debug, Default)]
pub struct KeyLines {
    /// The file, or the bundle's folder if it has none.
    file: String,
    lines: BTreeMap<String, usize>,
}

impl KeyLines {
    /// A problem with the key at a JSON pointer, or else with the nearest one above it.
    pub fn problem(&self, pointer: &str, message: impl Into<String>) -> Problem {
        let mut ancestors = std::iter::successors(Some(pointer), |pointer| Some(pointer.rsplit_once('/')?.0));
        Problem::new(&self.file, message).at(ancestors.find_map(|pointer| self.lines.get(pointer).copied()))
    }

    /// The JSON pointer of the customization at an index of the Bundle's `targets`.
    pub fn customization(&self, index: usize) -> String {
        match (0..=index).find(|position| !self.has(&format!("/targets/{position}"))) {
            Some(older) => format!("/targetCustomizations/{}", index - older),
            None => format!("/targets/{index}"),
        }
    }

    pub fn has(&self, pointer: &str) -> bool {
        self.lines.contains_key(pointer)
    }
}

/// The name of the file that makes the listed folder a bundle.
pub(crate) fn among(listing: &[Entry]) -> Option<&'static str> {
    FILE_NAMES
        .into_iter()
        .find(|name| listing.iter().any(|entry| entry.name == *name && entry.kind != EntryKind::Folder))
}

/// The options of a folder, checked. A folder without an options file has the defaults.
pub(crate) fn read(
    repository: &Repository,
    folder: &str,
    options_file: &str,
    warnings: &mut Vec<Problem>,
) -> Result<(FleetYaml, KeyLines), Problem> {
    let Some((file, bytes)) = locate(repository, folder, options_file)? else {
        return Ok((FleetYaml::default(), KeyLines { file: path::shown(folder).to_owned(), lines: BTreeMap::new() }));
    };
    let (fleet_yaml, key_lines) = parse(&file, &bytes, warnings)?;
    validate::check(&fleet_yaml, &key_lines)?;
    unreachable::check(&fleet_yaml, &key_lines)?;
    warnings.extend(no_effect::warnings(&fleet_yaml, &key_lines));
    Ok((fleet_yaml, key_lines))
}

/// The bundle name that a folder's options set. A fault elsewhere in them must not rename the bundle.
pub(crate) fn chosen_name(repository: &Repository, folder: &str, options_file: &str) -> Option<String> {
    let (file, bytes) = locate(repository, folder, options_file).ok()??;
    let name = match get_ignoring_case(&first_document(&file, &bytes)?, "name")? {
        Value::String(name) => name.clone(),
        scalar @ (Value::Number(_) | Value::Bool(_)) => scalar.to_string(),
        _ => return None,
    };
    Some(name).filter(|name| !name.is_empty())
}

/// The charts that another bundle's options name, as far as they can be read.
pub(crate) fn named_charts(bytes: &[u8]) -> Vec<String> {
    let options = first_document("", bytes).unwrap_or_default();
    let lists =
        ["targets", "targetCustomizations"].map(|key| get_ignoring_case(&options, key).and_then(Value::as_array));
    let levels = lists.into_iter().flatten().flatten().chain([&options]);
    let charts = levels.filter_map(|level| get_ignoring_case(get_ignoring_case(level, "helm")?, "chart")?.as_str());
    charts.map(str::to_owned).collect()
}

/// Whether a file of another name has the content of a `fleet.yaml`.
pub(crate) fn looks_like_options(bytes: &[u8]) -> bool {
    let options = first_document("", bytes).unwrap_or_default();
    let Some(known) = schema::for_reading()["properties"].as_object() else { return false };
    let is_manifest = options.get("apiVersion").is_some();
    !is_manifest && known.keys().any(|key| get_ignoring_case(&options, key).is_some())
}

fn first_document(file: &str, bytes: &[u8]) -> Option<Value> {
    Some(repository::documents(file, bytes).ok()?.into_iter().next()?.value)
}

fn get_ignoring_case<'a>(options: &'a Value, name: &str) -> Option<&'a Value> {
    options.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn locate(repository: &Repository, folder: &str, options_file: &str) -> Result<Option<(String, Vec<u8>)>, Problem> {
    if !options_file.is_empty() {
        let outside =
            || Problem::new(path::join(folder, options_file), "this options file lies outside the repository");
        let file = path::resolve(folder, options_file).ok_or_else(outside)?;
        let missing =
            || Problem::new(&file, format!("this options file does not exist{}", repository.suggestion(&file)));
        let bytes = repository.settings(&file)?.ok_or_else(missing)?;
        return Ok(Some((file, bytes)));
    }
    for file in FILE_NAMES.map(|name| path::join(folder, name)) {
        if let Some(bytes) = repository.settings(&file)? {
            return Ok(Some((file, bytes)));
        }
    }
    Ok(None)
}

fn parse(file: &str, bytes: &[u8], warnings: &mut Vec<Problem>) -> Result<(FleetYaml, KeyLines), Problem> {
    let text = text::decode(bytes).map_err(|error| Problem::syntax(file, error))?;
    let documents = yaml::documents(&text).map_err(|error| Problem::syntax(file, error))?;
    let Some(document) = documents.first() else {
        return Ok((FleetYaml::default(), KeyLines { file: file.to_owned(), lines: BTreeMap::new() }));
    };
    if let Some(second) = documents.get(1) {
        return Err(Problem::new(file, "the options must be one YAML document; remove the `---`").at(second.line));
    }
    refuse_conflict(file, document)?;
    refuse_no_break_space(file, &text)?;
    let as_written = as_written(&text);
    let schema = schema::for_reading();
    let mut normalizer = normalize::Normalizer { file, as_written: &as_written, warnings, lines: BTreeMap::new() };
    let normalized = normalizer.normalize(&document.value, schema, &normalize::Position::root(&document.outline))?;
    let fleet_yaml = serde_json::from_value(normalized).map_err(|error| Problem::new(file, error.to_string()))?;
    Ok((fleet_yaml, KeyLines { file: file.to_owned(), lines: normalizer.lines }))
}

/// The first document, with its numbers and booleans as text, in their own spelling.
fn as_written(text: &str) -> Value {
    let spelt = yaml::documents_keeping_text(text, &|_, read| !read.is_null());
    spelt.ok().and_then(|all| all.into_iter().next()).map(|first| first.value).unwrap_or_default()
}

pub(crate) fn refuse_conflict(file: &str, document: &yaml::Document) -> Result<(), Problem> {
    match document.conflict() {
        Some(conflict) => Err(Problem::new(file, conflict.complaint()).at(conflict.line)),
        None => Ok(()),
    }
}

/// After a no-break space, YAML takes a key for part of a text.
pub(crate) fn refuse_no_break_space(file: &str, text: &str) -> Result<(), Problem> {
    // Within a block of text, such a space is meant.
    let starts_a_value = |number: usize| {
        let earlier = text.lines().take(number - 1).filter(|line| !line.trim().is_empty());
        earlier.last().is_none_or(|line| line.trim_end().ends_with(':'))
    };
    match text.lines().zip(1..).find(|(line, _)| yaml::has_false_space(line)) {
        Some((_, number)) if starts_a_value(number) => Err(Problem::new(file, yaml::FALSE_SPACE).at(number)),
        _ => Ok(()),
    }
}
