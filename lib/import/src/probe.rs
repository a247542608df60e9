//! Finds out which objects a workload holds, by rendering it as it would be deployed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use fleet_bundle::{Entry, EntryKind, Problem, Tree, path};
use fleet_gocompat::{kustomization, yaml};
use serde_json::{Value, json};

use crate::json;
use crate::layout::{self, Files};
use crate::repository::{Repository, is_kustomization_name};
use crate::workload::{Content, Overlay};

/// A folder at the root that no repository has.
const FOLDER: &str = "fleetctl-import-probe";

pub trait Renderer {
    /// The objects and hooks of the bundle in a folder. Nothing may be downloaded for it.
    fn render(&self, tree: &dyn Tree, folder: &str) -> Result<Vec<Value>, Problem>;
}

pub struct Probe<'a> {
    pub repository: &'a Repository,
    tree: &'a dyn Tree,
    renderer: &'a dyn Renderer,
    /// Clusters share most of what is rendered.
    results: RefCell<BTreeMap<Files, Result<Vec<Value>, String>>>,
}

#[derive(Default)]
pub struct Built {
    pub objects: Vec<Value>,
    pub files: BTreeSet<String>,
    /// It also has remote bases or `helmCharts`, whose objects are not among `objects`.
    pub is_partial: bool,
}

impl<'a> Probe<'a> {
    pub fn new(tree: &'a dyn Tree, repository: &'a Repository, renderer: &'a dyn Renderer) -> Self {
        Self { repository, tree, renderer, results: RefCell::default() }
    }

    pub fn overlay(&self, overlay: &Overlay) -> Result<Built, String> {
        let files = self.files_of(overlay);
        let is_partial = self.needs_downloads(overlay);
        let is_plain = overlay.bases.is_empty() && overlay.components.is_empty() && json::is_empty(&overlay.settings);
        if !is_plain {
            let settings = without_downloads(&overlay.settings).unwrap_or_else(|| overlay.settings.clone());
            let local = Overlay { remote_bases: Vec::new(), settings, ..overlay.clone() };
            let objects = if files.is_empty() { Vec::new() } else { self.render(json!({}), &Content::Overlay(local))? };
            return Ok(Built { objects, files, is_partial });
        }
        let mut objects = Vec::new();
        for (name, file) in overlay.files.iter().filter_map(|name| Some((name, self.repository.file(name)?))) {
            if let Some(error) = &file.error {
                return Err(error.in_file(name));
            }
            objects.extend(file.objects().cloned());
        }
        Ok(Built { objects, files, is_partial })
    }

    pub fn files_of(&self, overlay: &Overlay) -> BTreeSet<String> {
        let references = kustomization::references(&overlay.settings);
        let in_settings: Vec<_> = references.iter().filter_map(|it| Some(it.strip_prefix('/')?.to_owned())).collect();
        let listed = overlay.bases.iter().chain(&overlay.files).chain(&overlay.components);
        self.repository.read_by_kustomize(listed.chain(&overlay.copy_of).chain(&in_settings))
    }

    pub fn needs_downloads(&self, overlay: &Overlay) -> bool {
        !overlay.remote_bases.is_empty() || self.files_of(overlay).iter().any(|name| self.local_part(name).is_some())
    }

    /// `options` name the chart in `folder`.
    pub fn chart(&self, folder: &str, options: &Value) -> Result<Built, String> {
        let mut options = json!({"helm": options["helm"], "defaultNamespace": options["defaultNamespace"]});
        json::set(&mut options, "/helm/disablePreProcess", true);
        let objects = self.render(options, &Content::Named)?;
        Ok(Built { objects, files: [path::join(folder, "Chart.yaml")].into(), is_partial: false })
    }

    fn render(&self, options: Value, content: &Content) -> Result<Vec<Value>, String> {
        let files = layout::single_bundle(FOLDER, options, content);
        if let Some(result) = self.results.borrow().get(&files) {
            return result.clone();
        }
        let result = self
            .renderer
            .render(&ProbeTree { probe: self, files: &files }, FOLDER)
            .map_err(|problem| if problem.file.starts_with(FOLDER) { problem.message } else { problem.to_string() });
        self.results.borrow_mut().insert(files, result.clone());
        result
    }

    /// `None` unless the file is a kustomization that downloads something.
    fn local_part(&self, name: &str) -> Option<Value> {
        if !is_kustomization_name(name) {
            return None;
        }
        without_downloads(&self.repository.file(name)?.documents.first()?.value)
    }
}

/// A kustomization without what it would download, if it has any such thing.
fn without_downloads(written: &Value) -> Option<Value> {
    let mut local = written.as_object()?.clone();
    local.remove("helmCharts");
    for key in ["resources", "bases", "components"] {
        if let Some(Value::Array(entries)) = local.get_mut(key) {
            entries.retain(|entry| !entry.as_str().is_some_and(kustomization::is_remote));
        }
    }
    if written.as_object() == Some(&local) {
        return None;
    }
    // These may be meant for the objects that are now missing, and would then be errors.
    for key in ["patchesStrategicMerge", "replacements", "replicas", "helmGlobals"] {
        local.remove(key);
    }
    if let Some(Value::Array(patches)) = local.get_mut("patches") {
        patches.retain(|patch| patch.get("target").is_some());
    }
    // kustomize refuses a kustomization that says nothing.
    local.entry("buildMetadata").or_insert(json!(["managedByLabel"]));
    Some(local.into())
}

/// The repository, with one more folder.
struct ProbeTree<'a> {
    probe: &'a Probe<'a>,
    files: &'a Files,
}

impl Tree for ProbeTree<'_> {
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let entry = |name: &str, kind| Entry { name: name.to_owned(), kind, id: String::new() };
        if folder == FOLDER {
            return Ok(self.files.keys().map(|name| entry(path::split(name).1, EntryKind::File)).collect());
        }
        let mut entries = self.probe.tree.list(folder)?;
        if folder.is_empty() {
            entries.push(entry(FOLDER, EntryKind::Folder));
        }
        Ok(entries)
    }

    fn read(&self, file: &str, limit: u64) -> io::Result<Vec<u8>> {
        if let Some(text) = self.files.get(file) {
            return Ok(text.clone().into_bytes());
        }
        match self.probe.local_part(file) {
            Some(local) => Ok(yaml::to_string(&local).into_bytes()),
            None => self.probe.tree.read(file, limit),
        }
    }
}
