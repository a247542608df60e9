//! Builds a kustomization with the real kustomize.
//!
//! Left alone, kustomize downloads URLs and enters any folder of the machine. So every reference is checked first,
//! and the files that hold references are written anew from what was checked. Remote bases and charts come with the
//! bundle, and the Helm that kustomize starts only renders them.

mod downloads;
mod outside_files;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use fleet_gocompat::yaml::{Document, Outline};
use fleet_gocompat::{kustomization, yaml};
use serde_json::Value;

use crate::consumed::without_outer_comments;
use crate::documents::{self, Gathered, Origin};
use crate::helm::Schemas;
use crate::job::Job;
use crate::process::{LIMITS, Run, locate};
use crate::tree::{File, Scratch, Tree, has_extension, join};
use crate::{Error, PackedObject, manifest, sops};

const ROOT: &str = "tree";
/// Where a kustomization finds Helm's output.
const HELM_OUTPUT: &str = "fleet-manifests.yaml";
const SPELLINGS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub(crate) struct Built {
    pub objects: Vec<PackedObject>,
    /// Some kustomization has `helmCharts`.
    pub has_charts: bool,
}

struct Layout {
    scratch: Scratch,
    /// The name of the kustomization.
    source: String,
    has_charts: bool,
}

pub(crate) async fn build(job: &Arc<Job>, folder: String, from_helm: String) -> Result<Built, Error> {
    let mut arguments = vec!["build".into(), format!("./{ROOT}/{folder}")];
    let Layout { scratch, source, has_charts } = job.step(move |job| lay_out(job, &folder, from_helm)).await?;
    if has_charts {
        let helm = locate("helm", &job.request.programs.helm)?;
        arguments.extend(["--enable-helm".into(), format!("--helm-command={}", helm.display())]);
    }
    let program = &job.request.programs.kustomize;
    let run =
        Run { name: "kustomize", program, arguments, environment: &[], scratch: &scratch, input: b"", limits: LIMITS };
    let printed = run.output().await.map_err(|error| match error.is_transient() {
        true => error,
        false => Error::at(&source, None, cause(&error.message)),
    })?;
    job.step(move |_| {
        drop(scratch);
        let mut gathered = Gathered::default();
        for part in yaml::split(&String::from_utf8_lossy(&printed)) {
            gathered.add(manifest::parse_from(&source, part.text)?)?;
        }
        Ok(Built { objects: gathered.objects, has_charts })
    })
    .await
}

/// Leaves out the command line that follows a complaint of Helm, whose temporary names differ each time.
fn cause(complaint: &str) -> String {
    let cause = complaint.split_once(": unable to run: '").map_or(complaint, |(cause, _)| cause);
    cause.trim_start_matches("Error: ").replace(&format!("/{ROOT}/"), "").replace(outside_files::FOLDER, "")
}

fn lay_out(job: &Job, folder: &str, from_helm: String) -> Result<Layout, Error> {
    let tree = Tree::new(&job.request.files)?;
    let source = tree.file_in(folder, SPELLINGS[0]).map_or(SPELLINGS[0], |file| file.name);
    let mut walk = Walk {
        job,
        tree,
        top: folder,
        has_helm_output: !from_helm.trim().is_empty(),
        pending: vec![Visit { folder: folder.to_owned(), plugins_of: None }],
        rewritten: BTreeMap::from([(join(folder, HELM_OUTPUT).unwrap_or_default(), from_helm)]),
        decrypted: BTreeMap::new(),
        in_config_maps: HashSet::new(),
        verbatim: HashSet::new(),
        charts: BTreeSet::new(),
    };
    let mut visited = HashSet::new();
    while let Some(visit) = walk.pending.pop() {
        if visited.insert(visit.clone()) {
            walk.kustomization(&visit)?;
        }
    }
    // A ConfigMap is no place for plain text. The file then stays encrypted, which is refused once it is built.
    walk.decrypted.retain(|path, _| !walk.in_config_maps.contains(path));
    let scratch = Scratch::new()?;
    let others = walk.tree.below("").filter(|(path, _)| !walk.rewritten.contains_key(*path));
    let rewritten = walk.rewritten.iter().map(|(path, text)| (path.as_str(), text.as_bytes()));
    let others = others.map(|(path, file)| (path, walk.decrypted.get(path).map_or(file.bytes, Vec::as_slice)));
    let mut schemas = Schemas::new();
    for (path, bytes) in others.chain(rewritten) {
        scratch.write(&format!("{ROOT}/{path}"), walk.confined(&mut schemas, path, bytes)?)?;
        walk.note_if_read(path, bytes);
    }
    job.consume("kustomization".into(), folder);
    Ok(Layout { scratch, source: source.to_owned(), has_charts: !walk.charts.is_empty() })
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Visit {
    folder: String,
    /// Set if the folder yields settings of plugins: the folder of the kustomization that runs them.
    plugins_of: Option<String>,
}

struct Walk<'a> {
    job: &'a Job,
    tree: Tree<'a>,
    top: &'a str,
    has_helm_output: bool,
    pending: Vec<Visit>,
    /// What kustomize gets in place of the bundle's bytes, by path.
    rewritten: BTreeMap<String, String>,
    /// The encrypted files that go into Secrets, by path.
    decrypted: BTreeMap<String, Vec<u8>>,
    /// The files that go into ConfigMaps, by path.
    in_config_maps: HashSet<String>,
    /// The files that kustomize reads, and of which every byte may count, by path.
    verbatim: HashSet<String>,
    /// The folders of the charts in `helmCharts`.
    charts: BTreeSet<String>,
}

impl Walk<'_> {
    fn kustomization(&mut self, Visit { folder, plugins_of }: &Visit) -> Result<(), Error> {
        // Of a folder with none or several, kustomize complains.
        let found =
            SPELLINGS.iter().filter_map(|name| join(folder, name)).find_map(|path| Some((self.tree.get(&path)?, path)));
        let Some((file, path)) = found else { return Ok(()) };
        let mut written = sops::read_documents(self.job, file.name, file.bytes)?.into_iter();
        let first = written.next();
        if let Some(second) = written.next() {
            return Err(Error::at(file.name, second.line, "a kustomization is one YAML document; remove the `---`"));
        }
        // It is written anew below, which would hide the repeat from kustomize.
        first.iter().try_for_each(|first| documents::refuse_conflict(file.name, first))?;
        let empty = || Document { value: Value::Null, line: 1, repeated: Vec::new(), outline: Outline::default() };
        let mut document = first.unwrap_or_else(empty);
        let mut fields = document.value.as_object().into_iter().flatten().map(|(field, _)| field.as_str());
        if plugins_of.is_some()
            && !fields.all(|field| matches!(field, "apiVersion" | "kind" | "metadata" | "resources"))
        {
            return Err(Error::at(file.name, None, "a folder of transformers or generators may only list `resources`"));
        }
        outside_files::localize(&mut self.tree, folder, &mut document.value);
        let downloaded = downloads::localize_bases(&mut self.tree, folder, file, &mut document)?;
        for chart in downloads::localize_charts(&mut self.tree, folder, file, &mut document)? {
            self.verbatim.extend(self.tree.below(&chart).map(|(name, _)| format!("{chart}/{name}")));
            self.charts.insert(chart);
        }
        let value = &document.value;
        for reference in kustomization::references(value) {
            let target = match join(folder, &reference) {
                Some(target) if downloaded.contains(&reference) => target,
                _ => self.resolve(folder, &reference, file, &document)?,
            };
            let is_resource = kustomization::resources(value).any(|entry| entry == reference);
            let is_plugin = kustomization::plugins(value).any(|entry| entry == reference);
            let plugins_of = if is_plugin { Some(folder.clone()) } else { plugins_of.clone() };
            match (self.tree.get(&target), plugins_of) {
                (None, plugins_of) => self.pending.push(Visit { folder: target, plugins_of }),
                (Some(settings), Some(user)) => {
                    let checked =
                        self.plugins(&user, settings, &sops::read_text(self.job, settings.name, settings.bytes)?)?;
                    self.rewritten.insert(target, checked);
                }
                (Some(found), None) if is_resource => self.manifests(target, found)?,
                (Some(found), None) => self.other_file(target, found, value, &reference)?,
            }
        }
        for inline in kustomization::plugins(value).filter(|entry| kustomization::is_inline(entry)) {
            // kustomize takes for a path whatever it cannot read as settings.
            if inline.contains("/..") {
                return Err(Error::at(file.name, None, "inline settings of a plugin may not contain `/..`"));
            }
            // They are passed on as written, and kustomize may take the other of two values.
            for settings in yaml::documents(inline).map_err(|error| Error::in_file(file.name, error))? {
                documents::refuse_conflict(file.name, &settings)?;
            }
            self.plugins(folder, file, inline)?;
        }
        if folder == self.top && self.has_helm_output {
            list_helm_output(&mut document.value);
        }
        self.rewritten.insert(path, yaml::to_string(&document.value));
        Ok(())
    }

    /// Helm would load what a chart's schema refers to.
    fn confined<'b>(&self, schemas: &mut Schemas, path: &str, bytes: &'b [u8]) -> Result<Cow<'b, [u8]>, Error> {
        let mut bytes = Cow::Borrowed(bytes);
        for in_chart in self.charts.iter().filter_map(|chart| path.strip_prefix(chart)?.strip_prefix('/')) {
            if let Some(confined) = schemas.confine(path, in_chart, &bytes)? {
                self.job.warn(confined.warning);
                bytes = Cow::Owned(confined.bytes);
            }
        }
        Ok(bytes)
    }

    fn note_if_read(&self, path: &str, bytes: &[u8]) {
        let name = format!("kustomize/{path}");
        if join(self.top, HELM_OUTPUT).as_deref() == Some(path) {
            // What Helm has read stands for its output, which may be random.
        } else if self.verbatim.contains(path) {
            self.job.consume(name, bytes);
        } else if let Some(text) = self.rewritten.get(path) {
            self.job.consume(name, without_outer_comments(text));
        }
    }

    fn manifests(&mut self, path: String, file: File<'_>) -> Result<(), Error> {
        let text = sops::read_text(self.job, file.name, file.bytes)?;
        for mut document in
            yaml::documents_with_strict_booleans(&text).map_err(|error| Error::in_file(file.name, error))?
        {
            documents::refuse_conflict(file.name, &document)?;
            // kustomize puts quotes around any annotation.
            if let Some(annotations) =
                document.value.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)
            {
                annotations.retain(|_, value| !value.is_number() && !value.is_boolean());
            }
            // Unlike a raw bundle, kustomize does not ask for an apiVersion.
            if document.value.get("kind").is_none() || document.value.get("apiVersion").is_some() {
                documents::objects(file.name, Origin::File, document)?;
            }
        }
        self.rewritten.entry(path).or_insert(text);
        Ok(())
    }

    /// Patches are text, whereas what a generator packs must keep its bytes.
    fn other_file(&mut self, path: String, file: File<'_>, user: &Value, reference: &str) -> Result<(), Error> {
        if kustomization::config_map_files(user).any(|entry| entry == reference) {
            self.in_config_maps.insert(path.clone());
        } else if kustomization::secret_files(user).any(|entry| entry == reference) {
            if let Some(plain) = sops::open_packed(self.job, file.name, file.bytes)? {
                self.decrypted.insert(path.clone(), plain);
            }
        } else if has_extension(&path, &["yaml", "yml", "json"]) {
            let text = sops::read_text(self.job, file.name, file.bytes)?;
            self.rewritten.entry(path).or_insert(text);
            return Ok(());
        }
        self.verbatim.insert(path);
        Ok(())
    }

    /// Checks settings of plugins, whose paths start from the folder of the kustomization that uses them.
    fn plugins(&mut self, user: &str, file: File<'_>, text: &str) -> Result<String, Error> {
        let mut checked = Vec::new();
        for document in yaml::documents_with_strict_booleans(text).map_err(|error| Error::in_file(file.name, error))? {
            for settings in documents::objects(file.name, Origin::Program, document.clone())? {
                if settings.api_version() != "builtin" || settings.value.get("items").is_some() {
                    return Err(Error::at(file.name, document.line, "only kustomize's built-in plugins can run"));
                }
                if settings.kind() == "HelmChartInflationGenerator" {
                    let message = "HelmChartInflationGenerator is not supported; list the chart under helmCharts";
                    return Err(Error::at(file.name, document.line, message));
                }
                for reference in kustomization::plugin_references(&settings.value) {
                    let path = self.resolve(user, &reference, file, &document)?;
                    self.verbatim.insert(path);
                }
                checked.push(settings);
            }
        }
        Ok(manifest::write(checked))
    }

    fn resolve(&self, folder: &str, reference: &str, file: File<'_>, document: &Document) -> Result<String, Error> {
        let exists = |path: &str| {
            self.tree.get(path).is_some() || self.rewritten.contains_key(path) || self.tree.has_folder(path)
        };
        let message = match path_in_repository(&self.tree, folder, reference) {
            // The address is not shown, as it may hold a token.
            _ if downloads::is_address(&self.tree, folder, reference) => {
                "kustomize may not download this: only resources, bases and components may be addresses; commit the file".into()
            }
            Some(path) if exists(&path) => return Ok(path),
            Some(_) => format!("{reference:?} is not in the bundle"),
            None => format!("{reference:?} leads out of the repository"),
        };
        Err(Error::at(file.name, line_of(reference, &document.value, &document.outline), message))
    }
}

/// Where a reference leads, unless that is outside the repository that `folder` belongs to.
fn path_in_repository(tree: &Tree<'_>, folder: &str, reference: &str) -> Option<String> {
    let path = join(folder, reference).filter(|_| !reference.starts_with('/'))?;
    (downloads::repository_of(tree, &path) == downloads::repository_of(tree, folder)).then_some(path)
}

fn list_helm_output(kustomization: &mut Value) {
    if kustomization.is_null() || kustomization.is_object() {
        let mut resources = kustomization["resources"].as_array().cloned().unwrap_or_default();
        if !resources.iter().any(|entry| entry == HELM_OUTPUT) {
            resources.insert(0, HELM_OUTPUT.into());
        }
        kustomization["resources"] = resources.into();
    }
}

/// The line of the first string that ends in `reference`.
fn line_of(reference: &str, value: &Value, outline: &Outline) -> Option<usize> {
    if value.as_str().is_some_and(|text| text.ends_with(reference)) {
        return Some(outline.line);
    }
    outline.children.iter().find_map(|(step, child)| {
        line_of(reference, value.get(step).or_else(|| value.get(step.parse::<usize>().ok()?))?, child)
    })
}
