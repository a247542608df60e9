//! A Kustomization: the objects that it applies, and the workload for those that are not Flux's.

use std::rc::Rc;

use fleet_bundle::ignore::Rule;
use fleet_bundle::path;
use fleet_gocompat::yaml;
use serde_json::{Value, json};

use super::cluster::{Cluster, Key, referred};
use super::sources::Location;
use super::variables::Variables;
use super::{is_fluxs, is_fluxs_kind, is_part_of_flux};
use crate::probe::Built;
use crate::report::{Effect, Report, Watched};
use crate::repository::{Repository, SOURCE_IGNORE};
use crate::resource::{LeftOut, Resource};
use crate::workload::{Overlay, Workload};
use crate::{Tool, edits, json, manifests};

/// A Kustomization that was built.
pub struct Applied {
    folder: String,
    overlay: Overlay,
    built: Built,
    variables: Option<Variables>,
}

impl Cluster<'_> {
    pub(super) fn apply(&mut self, key: &Key, report: &mut Report) {
        let kustomization = self.objects[key].resource.clone();
        let Ok(applied) = self.build(&kustomization, report) else { return };
        let files = Rc::new(applied.built.files.clone());
        report.reached.extend(files.iter().cloned());
        let is_input =
            |object: &Value| json::group(object).is_empty() && matches!(json::kind(object), "ConfigMap" | "Secret");
        for object in applied.built.objects.iter().filter(|object| is_fluxs_kind(object) || is_input(object)) {
            let mut resource =
                Resource::new(object.clone(), self.probe.repository, &files, kustomization.place("/spec/path"));
            if let Some(variables) = &applied.variables {
                variables.substitute(&mut resource);
            }
            self.add(resource, Some(key), &files);
        }
        self.applied.insert(key.clone(), applied);
    }

    fn build(&self, kustomization: &Resource, report: &mut Report) -> Result<Applied, LeftOut> {
        refuse_unreadable(kustomization)?;
        let repository = self.probe.repository;
        let (folder, mut overlay) = match self.locate(
            kustomization,
            "/spec/sourceRef",
            &kustomization.text("/spec/path"),
        )? {
            Location::Here(folder) if repository.has_folder(&folder) => {
                if repository.kustomization_in(&folder).is_none() {
                    report.watched.push((Watched::Below(folder.clone()), kustomization.place("/spec/path")));
                }
                let source = self.objects.get(&referred(kustomization, "/spec/sourceRef", ""));
                let ignored = source.map_or("", |source| json::text(&source.resource.value, "/spec/ignore"));
                (folder.clone(), self.scan(&folder, ignored))
            }
            Location::Here(folder) => {
                let message =
                    format!("{:?} is no folder of this checkout; correct it", crate::placeholder::as_template(&folder));
                return Err(kustomization.leave_out("/spec/path", &message));
            }
            Location::Remote(address) => {
                let message = "is another repository, which was not read; see that the folder has a kustomization, and \
                               import any HelmRelease in it there";
                kustomization.note(Effect::Paused, "/spec/sourceRef", message);
                (String::new(), Overlay { remote_bases: vec![address], ..Overlay::default() })
            }
        };
        for (field, key) in [
            ("targetNamespace", "namespace"),
            ("namePrefix", "namePrefix"),
            ("nameSuffix", "nameSuffix"),
            ("images", "images"),
        ] {
            json::set(&mut overlay.settings, &format!("/{key}"), kustomization.take(&format!("/spec/{field}")).clone());
        }
        manifests::add_patches(&mut overlay, kustomization, "/spec/patches");
        let may_be_missing = kustomization.flag("/spec/ignoreMissingComponents");
        for at in kustomization.each("/spec/components") {
            match path::resolve(&folder, &kustomization.text(&at)).filter(|component| repository.has_folder(component))
            {
                Some(component) => overlay.components.push(component),
                None if may_be_missing => {}
                None => return Err(kustomization.leave_out(&at, "is no folder of this checkout; correct it")),
            }
        }
        if overlay.remote_bases.is_empty() {
            overlay = edits::carry_over(overlay, &folder, Tool::Flux, self.probe, kustomization, "/spec/path");
        }
        manifests::add_metadata(&mut overlay, kustomization, "/spec/commonMetadata");
        let built = self.probe.overlay(&overlay).map_err(|error| {
            kustomization.leave_out("/spec/path", &format!("cannot be built; correct this, and import again: {error}"))
        })?;
        Ok(Applied { folder, overlay, built, variables: self.variables(kustomization) })
    }

    /// A folder's kustomization, or the one that Flux generates: all YAML below it, and subfolders' kustomizations.
    /// `ignored` is the source's `spec.ignore`.
    pub(super) fn scan(&self, folder: &str, ignored: &str) -> Overlay {
        let repository = self.probe.repository;
        let rules = ignore_rules(repository, ignored);
        let mut overlay = Overlay::default();
        for (name, file) in repository.files_below(folder) {
            let ancestors = name.match_indices('/').map(|(end, _)| &name[..end]);
            let mut folders = std::iter::once(folder).chain(ancestors.filter(|ancestor| ancestor.len() > folder.len()));
            match folders.find(|candidate| repository.kustomization_in(candidate).is_some()) {
                Some(base) if overlay.bases.iter().any(|known| known == base) => {}
                Some(base) if is_ignored(&rules, &path::join(base, "kustomization.yaml")) => {}
                Some(base) => overlay.bases.push(base.to_owned()),
                None if is_ignored(&rules, name) => {}
                None if !name.ends_with(".yaml") && !name.ends_with(".yml") => {}
                None if file.error.is_some() || file.objects().next().is_some() => overlay.files.push(name.to_owned()),
                None => {}
            }
        }
        overlay
    }

    /// `None` if it was not built, or applies only Flux's objects.
    pub(super) fn manifests(&self, key: &Key) -> Option<Workload> {
        let kustomization = &self.objects.get(key)?.resource;
        let Applied { folder, overlay, built, variables } = self.applied.get(key)?;
        kustomization.without_effect("/spec", "interval retryInterval timeout wait healthChecks");
        if !built.is_partial && built.objects.iter().all(is_fluxs) {
            kustomization.without_effect(
                "/spec",
                "prune deletionPolicy decryption force suspend serviceAccountName healthCheckExprs",
            );
            return None;
        }
        let mut workload = self.workload(kustomization);
        let mut overlay = overlay.clone();
        if manifests::drop_files_of(&mut overlay, is_fluxs, self.probe.repository) || !overlay.remote_bases.is_empty() {
            remove_fluxs(&mut overlay, built);
        }
        let own: Vec<_> = built.objects.iter().filter(|object| !is_fluxs(object)).collect();
        remove_hook_annotations(&mut overlay, &own, kustomization);
        if let Some(variables) = variables {
            variables.carry_over(kustomization, &own, built.is_partial, &mut workload);
        }
        let is_encrypted = built
            .files
            .iter()
            .filter_map(|name| self.probe.repository.file(name))
            .any(|file| file.text.contains(fleet_gocompat::sops::VALUE_PREFIX));
        kustomization.without_effect("/spec", "decryption");
        if is_encrypted {
            kustomization.note_if_set(
                Effect::Differs,
                "/spec/decryption",
                "needs its age key in the agent's Secret sops-age; copy it there",
            );
        }
        let annotation = |object: &Value, key: &str| {
            json::printed(&object["metadata"]["annotations"][format!("kustomize.toolkit.fluxcd.io/{key}")])
                .to_lowercase()
        };
        for object in own.iter().filter(|object| {
            matches!(annotation(object, "ssa").as_str(), "ignore" | "ifnotpresent")
                || annotation(object, "reconcile") == "disabled"
        }) {
            let message = format!(
                "holds the {} {}, which Flux is told not to update, and the agent would; list its fields in diff.comparePatches",
                json::kind(object),
                json::name(object)
            );
            kustomization.note(Effect::Paused, "/spec/path", &message);
        }
        workload.set("/defaultNamespace", kustomization.text("/spec/targetNamespace"));
        workload.set("/correctDrift/enabled", true);
        carry_over_pruning(kustomization, &mut workload);
        carry_over_common_fields(kustomization, &mut workload);
        let message =
            "has no counterpart for a whole bundle; annotate objects with fleet.cattle.io/recreate-on-immutable-change";
        kustomization.note_if_set(Effect::Differs, "/spec/force", message);
        manifests::deploy(&mut workload, overlay, folder, self.probe.repository);
        Some(workload)
    }
}

/// What Flux's copy of the repository lacks: the files of CI services, what a `.sourceignore` lists, and `ignored`.
fn ignore_rules(repository: &Repository, ignored: &str) -> Vec<Rule> {
    const BY_DEFAULT: &str = ".github/ .circleci/ .travis.yml .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml \
        codeship-services.yml codeship-steps.yml .goreleaser.yml .sops.yaml .flux.yaml";
    let mut files: Vec<_> =
        repository.files_below("").filter(|(name, _)| path::split(name).1 == SOURCE_IGNORE).collect();
    files.sort_by_key(|(name, _)| name.len());
    let written =
        files.into_iter().flat_map(|(name, file)| file.text.lines().map(|line| (path::split(name).0, line.trim())));
    let lines = BY_DEFAULT.split_whitespace().map(|line| ("", line)).chain(written);
    let lines = lines.chain(ignored.lines().map(|line| ("", line.trim())));
    let patterns = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    patterns.filter_map(|(folder, line)| Rule::new(folder, line).ok()).collect()
}

/// Unlike in git, a later rule can bring back a file of an ignored folder.
fn is_ignored(rules: &[Rule], file: &str) -> bool {
    let covers = |rule: &&Rule| {
        rule.matches(file, false) || file.match_indices('/').any(|(end, _)| rule.matches(&file[..end], true))
    };
    rules.iter().rfind(covers).is_some_and(|rule| !rule.is_negated())
}

fn remove_fluxs(overlay: &mut Overlay, built: &Built) {
    if built.is_partial || built.objects.iter().any(is_fluxs_kind) {
        manifests::delete(overlay, json!({"group": r".*\.fluxcd\.io|fluxcd\.controlplane\.io"}));
    }
    if built.objects.iter().any(is_part_of_flux) {
        manifests::delete(overlay, json!({"labelSelector": "app.kubernetes.io/part-of=flux"}));
    }
}

/// Flux applies such an object like any other, whereas here it would be a hook or be skipped.
fn remove_hook_annotations(overlay: &mut Overlay, objects: &[&Value], kustomization: &Resource) {
    for key in ["helm.sh/hook", "argocd.argoproj.io/hook"] {
        if objects.iter().any(|object| object["metadata"]["annotations"].get(key).is_some()) {
            let removal =
                json!([{"op": "remove", "path": format!("/metadata/annotations/{}", key.replace('/', "~1"))}]);
            let patch = json!({"target": {"annotationSelector": key}, "patch": yaml::to_string(&removal)});
            json::push(&mut overlay.settings["patches"], patch);
            let message = format!("has objects with {key}, which Flux ignores, so a patch removes that annotation");
            kustomization.note(Effect::Differs, "/spec/path", &message);
        }
    }
}

fn carry_over_pruning(kustomization: &Resource, workload: &mut Workload) {
    let prunes = kustomization.flag("/spec/prune");
    let keeps = match kustomization.text_or("/spec/deletionPolicy", "MirrorPrune").as_str() {
        "MirrorPrune" => !prunes,
        policy => policy == "Orphan",
    };
    workload.set("/keepResources", keeps);
    if !prunes {
        kustomization.note(Effect::Differs, "/spec/prune", manifests::ALWAYS_PRUNES);
    }
}

/// For a Kustomization or a HelmRelease.
pub fn refuse_unreadable(resource: &Resource) -> Result<(), LeftOut> {
    if resource.has("/spec/kubeConfig") {
        return Err(resource.leave_out(
            "/spec/kubeConfig",
            "leads to another cluster; register that one, and import this without the field",
        ));
    }
    if resource.is_encrypted() {
        return Err(
            resource.leave_out("", "is encrypted; move what is secret into a file of its own, and import again")
        );
    }
    Ok(())
}

/// The fields that a Kustomization and a HelmRelease share.
pub fn carry_over_common_fields(resource: &Resource, workload: &mut Workload) {
    workload.set("/paused", resource.flag("/spec/suspend"));
    workload.set("/serviceAccount", resource.text("/spec/serviceAccountName"));
    let message = "must exist in the agent's namespace; create it there, with the same rights";
    resource.note_if_set(Effect::Differs, "/spec/serviceAccountName", message);
    let message = "are not carried over; if the kind's conditions do not tell its health, write a `health` rule";
    resource.note_if_set(Effect::Differs, "/spec/healthCheckExprs", message);
}
