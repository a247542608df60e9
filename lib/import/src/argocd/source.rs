//! One source of an Application: a directory, a kustomization or a chart.

use fleet_bundle::path;
use globset::Glob;
use serde_json::{Value, json};

use super::{KINDS, Reader, is_argos, template_of_applications};
use crate::probe::Built;
use crate::report::{Effect, Watched};
use crate::repository::is_manifest_name;
use crate::resource::{LeftOut, Resource};
use crate::workload::{Content, Overlay, Workload, remote_folder};
use crate::{Tool, edits, json, manifests, placeholder};

const RENDER_IT: &str = "commit what it renders, and deploy that folder";

impl Reader<'_> {
    /// `None` if the source deploys nothing, or only Argo CD's own objects.
    pub(super) fn source(
        &mut self,
        application: &Resource,
        at: &str,
        mut workload: Workload,
    ) -> Result<Option<Workload>, LeftOut> {
        let field = |key: &str| format!("{at}/{key}");
        if application.peek(at).is_null() {
            return Err(application.leave_out(at, "is missing; write its bundle by hand"));
        }
        if !application.peek(&field("plugin")).is_null() {
            return Err(
                application.leave_out(&field("plugin"), &format!("is a plugin, and none can run here; {RENDER_IT}"))
            );
        }
        application.without_effect(at, "name ref");
        let url = application.url(&field("repoURL"));
        let chart = application.text(&field("chart"));
        let written_path = application.text(&field("path"));
        if !chart.is_empty() || (url.starts_with("oci://") && application.has(&field("helm"))) {
            if url.starts_with("http") {
                workload.set("/helm/repo", url);
                workload.set("/helm/chart", chart);
            } else {
                let registry = url.trim_start_matches("oci://").trim_end_matches('/');
                workload.set("/helm/repo", format!("oci://{}", path::join(registry, &chart)));
            }
            manifests::refuse_the_tools_chart(application, &workload, &["argo-cd"])?;
            if application.peek(&field("chart")) == "argocd-apps" {
                return Err(application.leave_out(
                    &field("chart"),
                    "gives Applications; save what `helm template` prints, and import that",
                ));
            }
            workload.set("/helm/version", manifests::chart_version(application, &field("targetRevision")));
            self.helm(application, at, None, &mut workload)?;
            return Ok(Some(workload));
        }
        let revision = application.text(&field("targetRevision"));
        if written_path.is_empty() && application.has(&field("ref")) {
            return Ok(None);
        }
        if !self.is_own(&url) {
            let address = remote_folder(&url, &written_path, &revision);
            return self.foreign_source(application, at, address, workload).map(Some);
        }
        follow_revision(application, &field("targetRevision"), &mut workload);

        let repository = self.probe.repository;
        let folder = path::resolve("", &written_path).filter(|folder| repository.has_folder(folder));
        let Some(folder) = folder else {
            let message =
                format!("{:?} is no folder of this checkout; correct it", placeholder::as_template(&written_path));
            return Err(application.leave_out(&field("path"), &message));
        };
        for name in [".argocd-source.yaml".to_owned(), format!(".argocd-source-{}.yaml", application.name())] {
            if repository.file(&path::join(&folder, &name)).is_some() {
                let message =
                    format!("holds {name}, which overrides the source; move its settings into the Application");
                application.note(Effect::Paused, &field("path"), &message);
            }
        }
        let is_directory = application.has(&field("directory"));
        let is_kustomization = repository.kustomization_in(&folder).is_some();
        let asks_for_kustomize = is_kustomization && application.has(&field("kustomize"));
        if repository.is_chart(&folder) && !is_directory && !asks_for_kustomize {
            return self.local_chart(application, at, &folder, workload);
        }
        let overlay = match is_kustomization && !is_directory {
            true => {
                let mut edits = kustomize(application, &field("kustomize"), &folder);
                edits.bases.push(folder.clone());
                if application.flag(&field("kustomize/ignoreMissingComponents")) {
                    edits.components.retain(|component| repository.has_folder(component));
                }
                edits::carry_over(edits, &folder, Tool::ArgoCd, self.probe, application, &field("path"))
            }
            false => self.directory(application, at, &folder)?,
        };
        self.manifests(application, at, &folder, overlay, workload)
    }

    fn foreign_source(
        &self,
        application: &Resource,
        at: &str,
        address: String,
        mut workload: Workload,
    ) -> Result<Workload, LeftOut> {
        let kustomize_at = format!("{at}/kustomize");
        if application.has(&format!("{at}/helm")) {
            workload.set("/helm/chart", format!("git::{address}"));
            self.helm(application, at, None, &mut workload)?;
        } else if application.has(&kustomize_at) && !application.has(&format!("{kustomize_at}/components")) {
            let edits = edits::on_top(kustomize(application, &kustomize_at, ""));
            if json::entries(&edits.settings).any(|(key, _)| key != "namespace") {
                let message = "is edited into another repository's kustomization, and here lies on top of it; see that \
                               `fleetctl plan` shows no change";
                application.note(Effect::Paused, &kustomize_at, message);
            }
            workload.content = Content::Overlay(Overlay { remote_bases: vec![address], ..edits });
        } else {
            let message = "is another repository, whose files are not known here; copy this Application into a checkout \
                           of that one, and import it there";
            return Err(application.leave_out(&format!("{at}/repoURL"), message));
        }
        Ok(workload)
    }

    fn local_chart(
        &mut self,
        application: &Resource,
        at: &str,
        folder: &str,
        mut workload: Workload,
    ) -> Result<Option<Workload>, LeftOut> {
        workload.set("/helm/chart", format!("/{folder}"));
        self.helm(application, at, Some(folder), &mut workload)?;
        let Some(template) = template_of_applications(self.probe.repository, folder) else { return Ok(Some(workload)) };
        let mut options = workload.options.clone();
        if workload.values_come_last {
            // The probe has no file for these values, so it gets everything as values.
            let mut values = Value::Null;
            let files = options["helm"]["valuesFiles"].take();
            for file in
                json::items(&files).iter().filter_map(|name| self.probe.repository.file(name.as_str()?.get(1..)?))
            {
                json::merge(&mut values, &file.values());
            }
            json::merge(&mut values, &options["helm"]["values"]);
            options["helm"]["values"] = values;
        }
        let built = self.probe.chart(folder, &options).map_err(|error| unrendered(application, at, &error))?;
        self.objects(&built, template);
        if built.objects.iter().all(is_argos) {
            return Ok(None);
        }
        let mut overlay = Overlay::default();
        delete_argos(&mut overlay);
        workload.content = Content::Overlay(overlay);
        Ok(Some(workload))
    }

    fn manifests(
        &mut self,
        application: &Resource,
        at: &str,
        folder: &str,
        mut overlay: Overlay,
        mut workload: Workload,
    ) -> Result<Option<Workload>, LeftOut> {
        let repository = self.probe.repository;
        let files = self.probe.files_of(&overlay);
        let may_lead_on =
            files.iter().filter_map(|name| repository.file(name)).any(|file| file.objects().any(is_argos));
        let built = match may_lead_on || !overlay.files.is_empty() {
            true => self.probe.overlay(&overlay).map_err(|error| unrendered(application, at, &error))?,
            false => Built { is_partial: true, ..Built::default() },
        };
        if may_lead_on {
            self.objects(&built, application.place(&format!("{at}/path")));
            if manifests::drop_files_of(&mut overlay, is_argos, repository) {
                delete_argos(&mut overlay);
            }
        }
        if !built.is_partial && built.objects.iter().all(is_argos) {
            return Ok(None);
        }
        manifests::deploy(&mut workload, overlay, folder, repository);
        Ok(Some(workload))
    }

    fn directory(&mut self, application: &Resource, at: &str, folder: &str) -> Result<Overlay, LeftOut> {
        let recurses = application.flag(&format!("{at}/directory/recurse"));
        if recurses {
            self.report.watched.push((Watched::Below(folder.to_owned()), application.place(&format!("{at}/path"))));
        }
        let pattern = |key: &str| {
            let pointer = format!("{at}/directory/{key}");
            match application.text(&pointer) {
                text if text.is_empty() => Ok(None),
                text => Glob::new(&text)
                    .map(|glob| Some(glob.compile_matcher()))
                    .map_err(|_| application.leave_out(&pointer, "is no valid pattern; correct it")),
            }
        };
        let included = pattern("include")?;
        let excluded = pattern("exclude")?;
        application.without_effect(at, "directory/jsonnet");
        let mut overlay = Overlay::default();
        for (name, file) in self.probe.repository.files_below(folder) {
            let relative = path::within(name, folder).unwrap_or(name);
            let is_chosen = (recurses || !relative.contains('/'))
                && included.as_ref().is_none_or(|pattern| pattern.is_match(relative))
                && !excluded.as_ref().is_some_and(|pattern| pattern.is_match(relative))
                && !file.text.contains("+argocd:skip-file-rendering");
            if is_chosen && name.ends_with(".jsonnet") {
                let message = format!("holds Jsonnet ({name}), which is not supported; {RENDER_IT}");
                return Err(application.leave_out(&format!("{at}/path"), &message));
            }
            if is_chosen && is_manifest_name(name) && (file.error.is_some() || file.objects().next().is_some()) {
                overlay.files.push(name.to_owned());
            }
        }
        if overlay.files.is_empty() {
            return Err(application
                .leave_out(&format!("{at}/path"), &format!("holds no manifest; if a plugin reads it, {RENDER_IT}")));
        }
        Ok(overlay)
    }
}

/// The new files exist only from the next commit on, so a GitRepo cannot stay at an older one.
pub(super) fn follow_revision(application: &Resource, pointer: &str, workload: &mut Workload) {
    let revision = application.text(pointer);
    let is_commit = revision.len() >= 7 && revision.chars().all(|letter| letter.is_ascii_hexdigit());
    let is_version =
        revision.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit() || "<>=^~*".contains(first));
    if is_commit || is_version || revision.starts_with("refs/tags/") || placeholder::is_in(&revision) {
        application.note(Effect::Paused, pointer, manifests::PINNED);
    } else if !matches!(revision.as_str(), "" | "HEAD") {
        let branch = revision.trim_start_matches("refs/heads/");
        if workload.git.branch.is_empty() {
            branch.clone_into(&mut workload.git.branch);
        } else if workload.git.branch != branch {
            application.note(Effect::Paused, pointer, manifests::OTHER_BRANCH);
        }
    }
}

/// For a source's `helm` or `kustomize`.
pub(super) fn name_capabilities(application: &Resource, at: &str) {
    let message = "has no counterpart, as charts see the real cluster; see that `fleetctl plan` shows no change";
    for key in ["kubeVersion", "apiVersions"] {
        application.note_if_set(Effect::Paused, &format!("{at}/{key}"), message);
    }
}

/// For a field in which Argo CD replaces its variables.
pub(super) fn name_build_environment(application: &Resource, pointer: &str) {
    let text = application.peek(pointer).to_string().replace("${", "$");
    if text.contains("$ARGOCD_") || text.contains("$KUBE_") {
        application.note(Effect::Paused, pointer, "uses Argo CD's build environment; write the value out");
    }
}

fn unrendered(application: &Resource, at: &str, error: &str) -> LeftOut {
    application
        .leave_out(&format!("{at}/path"), &format!("cannot be rendered; correct this, and import again: {error}"))
}

fn delete_argos(overlay: &mut Overlay) {
    manifests::delete(overlay, json!({"group": "argoproj.io", "kind": KINDS.join("|")}));
}

/// What Argo CD would edit into the kustomization.
fn kustomize(application: &Resource, at: &str, folder: &str) -> Overlay {
    let field = |key: &str| application.take(&format!("{at}/{key}"));
    application.without_effect(at, "version forceCommonLabels forceCommonAnnotations ignoreMissingComponents");
    name_capabilities(application, at);
    for key in ["images", "commonLabels"] {
        name_build_environment(application, &format!("{at}/{key}"));
    }
    let mut overlay = Overlay::default();
    for key in ["namePrefix", "nameSuffix", "namespace", "commonAnnotations"] {
        json::set(&mut overlay.settings, &format!("/{key}"), field(key).clone());
    }
    let has_selectors = field("labelWithoutSelector") != true;
    let has_templates = field("labelIncludeTemplates") == true;
    if !json::is_empty(field("commonLabels")) {
        let mut labels = json!({"pairs": field("commonLabels")});
        json::set(&mut labels, "/includeSelectors", has_selectors);
        json::set(&mut labels, "/includeTemplates", has_templates);
        overlay.settings["labels"] = json!([labels]);
    }
    for image in json::items(field("images")) {
        json::push(&mut overlay.settings["images"], image_entry(&json::printed(image)));
    }
    for replicas in json::items(field("replicas")) {
        let count = json::helm_typed(&json::printed(&replicas["count"]));
        json::push(&mut overlay.settings["replicas"], json!({"name": replicas["name"], "count": count}));
    }
    let components = json::items(field("components")).iter();
    overlay.components = components.filter_map(|component| path::resolve(folder, &json::printed(component))).collect();
    manifests::add_patches(&mut overlay, application, &format!("{at}/patches"));
    overlay
}

/// From `[old=]image[:tag][@digest]`.
fn image_entry(written: &str) -> Value {
    let (old, new) = written.split_once('=').unwrap_or(("", written));
    let (new, digest) = new.split_once('@').unwrap_or((new, ""));
    let (image, tag) = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((new, ""));
    let mut entry = json!({"name": if old.is_empty() { image } else { old }});
    json::set(&mut entry, "/newName", if old.is_empty() { "" } else { image });
    json::set(&mut entry, "/newTag", tag);
    json::set(&mut entry, "/digest", digest);
    entry
}
