//! Reads `imageScans` apart from the other options. A fault in an entry stops that scan, and no deploy.

use std::collections::BTreeMap;

use fleet_crds::{ImagePolicy, NameReference};
use fleet_gocompat::{text, yaml};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::normalize::{Normalizer, Position};
use super::{KeyLines, as_written, get_ignoring_case, locate, refuse_conflict, schema};
use crate::{Problem, repository::Repository};

const KEY: &str = "imageScans";

/// An image whose newest tag is looked for.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ImageScanYaml {
    /// The name by which markers refer to this scan.
    pub tag_name: String,
    /// The image, without a tag.
    pub image: String,
    /// How often to scan, such as `5m`. Defaults to 15m.
    pub interval: String,
    /// How the newest tag is chosen.
    pub policy: ImagePolicy,
    /// A Secret of the type `kubernetes.io/dockerconfigjson` that lists the image's registry.
    pub secret_ref: Option<NameReference>,
    /// Stops the scan, and leaves the marked values as they are.
    pub suspend: bool,
    /// A note for people.
    pub name: String,
}

pub(crate) struct Entry {
    /// As far as it can be read, so that markers still find a faulty entry.
    pub tag_name: String,
    pub scan: Result<ImageScanYaml, Problem>,
    /// By JSON pointer into the entry.
    pub key_lines: KeyLines,
}

pub(crate) fn read(repository: &Repository, folder: &str, options_file: &str) -> Result<Vec<Entry>, Problem> {
    let Some((file, bytes)) = locate(repository, folder, options_file)? else { return Ok(Vec::new()) };
    let text = text::decode(&bytes).map_err(|error| Problem::syntax(&file, error))?;
    // This runs for each folder of each commit, and most have no scan.
    if !text.to_ascii_lowercase().contains(&KEY.to_ascii_lowercase()) {
        return Ok(Vec::new());
    }
    let documents = yaml::documents(&text).map_err(|error| Problem::syntax(&file, error))?;
    let Some(document) = documents.first() else { return Ok(Vec::new()) };
    refuse_conflict(&file, document)?;
    let found = document.value.as_object().into_iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case(KEY));
    let (key, items) = match found {
        None | Some((_, Value::Null)) => return Ok(Vec::new()),
        Some((key, Value::Array(items))) => (key, items),
        Some(_) => return Err(Problem::new(file, "imageScans must be a list")),
    };
    let outline = document.outline.children.iter().find(|(name, _)| name == key).map(|(_, outline)| outline);
    let list = Position::root(&document.outline).key(outline, key, KEY);
    let as_written = as_written(&text);
    let entry = |(index, item)| read_entry(&file, &as_written, item, &list.item(index), index);
    Ok(items.iter().enumerate().map(entry).collect())
}

fn read_entry(file: &str, as_written: &Value, item: &Value, at: &Position, index: usize) -> Entry {
    let mut unknown_keys = Vec::new();
    let mut normalizer = Normalizer { file, as_written, warnings: &mut unknown_keys, lines: BTreeMap::new() };
    let normalized = normalizer.normalize(item, schema::of_image_scan(), at);
    let prefix = format!("/{KEY}/{index}");
    let within_entry = |(pointer, line): (String, usize)| Some((pointer.strip_prefix(&prefix)?.to_owned(), line));
    let lines = normalizer.lines.into_iter().filter_map(within_entry).collect();

    // Without a key that was meant to limit it, the scan would choose a tag that nobody wants.
    let normalized = match unknown_keys.into_iter().next() {
        Some(unknown) => Err(Problem { message: format!("{}, so this scan is not run", unknown.message), ..unknown }),
        None => normalized,
    };
    let scan: Result<ImageScanYaml, _> = normalized.and_then(|normalized| {
        serde_json::from_value(normalized).map_err(|error| Problem::new(file, error.to_string()))
    });
    let tag_name = match &scan {
        Ok(scan) => scan.tag_name.as_str(),
        Err(_) => get_ignoring_case(item, "tagName").and_then(Value::as_str).unwrap_or_default(),
    };
    Entry { tag_name: tag_name.to_owned(), scan, key_lines: KeyLines { file: file.to_owned(), lines } }
}
