//! Builds a cluster's Kustomizations, each once what it refers to is known, and then carries everything over.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use fleet_bundle::path;
use serde_json::json;

use super::kustomization::Applied;
use super::{FLUX_SYSTEM, is_fluxs_kind, is_kustomization};
use crate::probe::Probe;
use crate::report::{Effect, Place, Report};
use crate::resource::Resource;
use crate::workload::{Target, Workload, plain_name};
use crate::{Settings, json};

pub enum Start {
    /// As `flux bootstrap --path` applies it.
    Folder(String),
    /// The files with the outermost Kustomizations.
    Files(BTreeSet<String>),
}

/// An object's kind, namespace and name.
pub type Key = (String, String, String);

/// An object in the cluster.
pub struct Known {
    pub resource: Rc<Resource>,
    /// The Kustomization that applies it.
    pub parent: Option<Key>,
    /// The files that it was built from, among others.
    pub files: Rc<BTreeSet<String>>,
}

pub struct Cluster<'a> {
    pub probe: &'a Probe<'a>,
    pub settings: &'a Settings,
    pub name: &'a str,
    /// Flux's objects, and ConfigMaps and Secrets.
    pub objects: BTreeMap<Key, Known>,
    pub applied: BTreeMap<Key, Applied>,
    /// The sources that the outermost Kustomizations use, and so are this repository.
    pub own_sources: BTreeSet<Key>,
    pub pending: VecDeque<Key>,
}

pub fn key_of(resource: &Resource) -> Key {
    let namespace = if resource.namespace().is_empty() { FLUX_SYSTEM } else { resource.namespace() };
    (resource.kind().to_owned(), namespace.to_owned(), resource.name().to_owned())
}

/// The object that a reference names. Without a namespace, that is the referrer's.
pub fn referred(resource: &Resource, pointer: &str, default_kind: &str) -> Key {
    resource.without_effect(pointer, "apiVersion");
    let field = |key: &str, default: &str| resource.text_or(&format!("{pointer}/{key}"), default);
    (field("kind", default_kind), field("namespace", &key_of(resource).1), field("name", ""))
}

impl<'a> Cluster<'a> {
    pub fn read(probe: &'a Probe<'a>, settings: &'a Settings, name: &'a str, start: Start, report: &mut Report) {
        let own_sources = [("GitRepository".to_owned(), FLUX_SYSTEM.to_owned(), FLUX_SYSTEM.to_owned())].into();
        let mut cluster = Self {
            probe,
            settings,
            name,
            objects: BTreeMap::new(),
            applied: BTreeMap::new(),
            own_sources,
            pending: VecDeque::new(),
        };
        cluster.begin(start);
        while !cluster.pending.is_empty() {
            let next = cluster.pending.iter().position(|key| cluster.has_inputs(&cluster.objects[key].resource));
            if let Some(key) = cluster.pending.remove(next.unwrap_or(0)) {
                cluster.apply(&key, report);
            }
        }
        cluster.carry_over(report);
    }

    fn begin(&mut self, start: Start) {
        let repository = self.probe.repository;
        match start {
            Start::Files(files) => {
                let files = Rc::new(files);
                let objects = files.iter().filter_map(|name| repository.file(name)).flat_map(|file| file.objects());
                for object in objects.filter(|object| is_fluxs_kind(object)) {
                    let resource = Resource::new(object.clone(), repository, &files, Place::default());
                    let folder =
                        path::resolve("", json::text(object, "/spec/path")).filter(|folder| !folder.is_empty());
                    if is_kustomization(object) && folder.is_some_and(|folder| repository.has_folder(&folder)) {
                        self.own_sources.insert(referred(&resource, "/spec/sourceRef", ""));
                    }
                    self.add(resource, None, &files);
                }
            }
            Start::Folder(folder) => {
                // The Kustomization that bootstraps the folder, as the folder itself gives it if it does.
                let built = self.probe.overlay(&self.scan(&folder, "")).unwrap_or_default();
                let is_sync = |object: &&serde_json::Value| {
                    is_kustomization(object)
                        && json::name(object) == FLUX_SYSTEM
                        && object["spec"]["sourceRef"]["name"] == FLUX_SYSTEM
                };
                let sync = built.objects.iter().find(is_sync).cloned().unwrap_or_else(|| {
                    let source = json!({"kind": "GitRepository", "name": FLUX_SYSTEM});
                    json!({
                        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
                        "kind": "Kustomization",
                        "metadata": {"name": FLUX_SYSTEM},
                        "spec": {"path": folder, "prune": true, "sourceRef": source},
                    })
                });
                let files = Rc::new(built.files);
                let place = Place { file: path::shown(&folder).to_owned(), line: 1 };
                self.add(Resource::new(sync, repository, &files, place), None, &files);
            }
        }
    }

    /// The first definition of an object counts, which also ends a Kustomization that applies itself.
    pub fn add(&mut self, resource: Resource, parent: Option<&Key>, files: &Rc<BTreeSet<String>>) {
        let key = key_of(&resource);
        if self.objects.contains_key(&key) {
            return;
        }
        if is_kustomization(&resource.value) {
            self.pending.push_back(key.clone());
        }
        self.objects.insert(key, Known { resource: Rc::new(resource), parent: parent.cloned(), files: files.clone() });
    }

    fn has_inputs(&self, kustomization: &Resource) -> bool {
        let source = referred(kustomization, "/spec/sourceRef", "");
        let has_source = self.own_sources.contains(&source)
            || self.objects.contains_key(&source)
            || self.generator_of(&source).is_some();
        let variables = kustomization.each("/spec/postBuild/substituteFrom");
        has_source && variables.iter().all(|at| self.objects.contains_key(&referred(kustomization, at, "")))
    }

    pub fn workload(&self, resource: &Resource) -> Workload {
        let git = self.own_git_source();
        Workload {
            id: id_of(&key_of(resource)),
            name: plain_name(resource.name()),
            target: Target::named(self.name),
            git,
            ..Workload::default()
        }
    }

    fn carry_over(&self, report: &mut Report) {
        let mut workloads = BTreeMap::new();
        for (key, known) in &self.objects {
            let workload = match key.0.as_str() {
                "HelmRelease" => self.release(known).ok(),
                "Kustomization" => self.manifests(key),
                _ => None,
            };
            workloads.extend(workload.map(|workload| (key.clone(), workload)));
        }
        let written = workloads.keys().cloned().collect();
        let fluxs = || self.objects.iter().filter(|(_, known)| is_fluxs_kind(&known.resource.value));
        for (key, Known { resource, .. }) in fluxs() {
            match key.0.as_str() {
                "HelmRelease" | "Kustomization" => {
                    let dependencies = self.dependencies(key, &written);
                    if let Some(workload) = workloads.get_mut(key) {
                        workload.depends_on = dependencies;
                    }
                }
                "GitRepository" | "HelmRepository" | "OCIRepository" | "HelmChart" | "ArtifactGenerator" => {
                    super::sources::account_for(resource, self.is_own(key))
                }
                "Alert" | "Provider" => {
                    resource.note(Effect::LeftOut, "", "is not carried over; set the GitRepo's `notifications`");
                }
                "Receiver" => resource.note(Effect::LeftOut, "", "is not carried over; point the webhook at the hub"),
                _ => resource.note(
                    Effect::LeftOut,
                    "",
                    "has no counterpart; keep its controller running, or do without it",
                ),
            }
        }
        for (key, known) in fluxs() {
            let workload = workloads.remove(key);
            if workload.is_some()
                && let Some(cause) = self.paused_input(known)
            {
                let message =
                    format!("depends on the {cause}, which is suspended or has a finding; deal with that first");
                known.resource.note(Effect::Paused, "", &message);
            }
            let is_made_up =
                known.parent.is_none() && self.probe.repository.file(&known.resource.place("").file).is_none();
            if workload.is_some() || !is_made_up || known.resource.effect().is_some() {
                known.resource.finish(workload.into_iter().collect(), report);
            }
        }
    }

    /// A source or an enclosing Kustomization because of which git may say something else than what runs.
    fn paused_input(&self, known: &Known) -> Option<String> {
        let resource = &known.resource;
        let references = ["/spec/sourceRef", "/spec/chartRef", "/spec/chart/spec/sourceRef"];
        let sources = references.into_iter().filter(|at| resource.has(at)).map(|at| referred(resource, at, ""));
        let inputs = sources.chain(known.parent.clone()).filter_map(|key| self.objects.get(&key));
        let is_paused =
            |input: &Resource| input.peek("/spec/suspend") == true || input.effect() == Some(Effect::Paused);
        let direct = inputs.map(|input| &input.resource).find(|input| is_paused(input));
        direct.map(|input| input.title()).or_else(|| self.paused_input(self.objects.get(known.parent.as_ref()?)?))
    }
}

pub fn id_of((kind, namespace, name): &Key) -> String {
    format!("{kind}/{namespace}/{name}")
}
