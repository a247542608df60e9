//! Where a source's files and charts are.

use fleet_bundle::path;

use super::cluster::{Cluster, Key, referred};
use crate::report::Effect;
use crate::resource::{LeftOut, Resource};
use crate::workload::{GitSource, Workload, is_same_repository, remote_folder};
use crate::{json, manifests};

pub enum Location {
    /// A folder of this repository.
    Here(String),
    /// As kustomize writes it.
    Remote(String),
}

impl Cluster<'_> {
    /// Where `folder` is in the source that the reference at `pointer` names.
    pub(super) fn locate(&self, user: &Resource, pointer: &str, folder: &str) -> Result<Location, LeftOut> {
        let source = referred(user, pointer, "");
        let folder = path::resolve("", folder)
            .ok_or_else(|| user.leave_out(pointer, "has a path that leads out of it; correct that"))?;
        if let Some((generator, artifact)) = self.generator_of(&source) {
            let copied = self.copied_from(generator, &artifact, &folder);
            return copied.map(Location::Here).ok_or_else(|| {
                user.leave_out(
                    pointer,
                    "is an artifact that does not simply copy a folder of this repository; name that folder instead",
                )
            });
        }
        if source.0 != "GitRepository" {
            return Err(user.leave_out(
                pointer,
                &format!("is of the kind {}, and bundles come from git; commit its files", source.0),
            ));
        }
        if self.is_own(&source) {
            match (self.objects.get(&source).map(|known| &known.resource), self.main_source()) {
                (Some(source), _) if is_pinned(source) => user.note(Effect::Paused, pointer, manifests::PINNED),
                (Some(source), Some(main)) if branch_of(source) != branch_of(main) => {
                    user.note(Effect::Paused, pointer, manifests::OTHER_BRANCH);
                }
                _ => {}
            }
            return Ok(Location::Here(folder));
        }
        let repository = self.source(user, pointer)?;
        if repository.has("/spec/ref/semver") || repository.has("/spec/include") {
            user.note(
                Effect::Paused,
                pointer,
                "follows a range of tags, or includes other sources; name one `ref` in the address",
            );
        }
        let revisions = ["commit", "name", "tag", "branch"].map(|key| repository.text(&format!("/spec/ref/{key}")));
        let revision = revisions.iter().find(|revision| !revision.is_empty()).map_or("master", String::as_str);
        Ok(Location::Remote(remote_folder(&repository.url("/spec/url"), &folder, revision)))
    }

    /// Sets the chart that a HelmRelease names, and gives its source's folder if that is this repository.
    pub(super) fn chart(&self, release: &Resource, workload: &mut Workload) -> Result<Vec<String>, LeftOut> {
        if !release.has("/spec/chartRef") {
            release.without_effect("/spec/chart", "metadata");
            return self.chart_of_spec(release, "/spec/chart/spec", workload);
        }
        let source = self.source(release, "/spec/chartRef")?;
        if source.kind() == "HelmChart" {
            return self
                .chart_of_spec(source, "/spec", workload)
                .map_err(|_| release.leave_out("/spec/chartRef", "is a HelmChart that is left out"));
        }
        if source.kind() != "OCIRepository" {
            return Err(
                release.leave_out("/spec/chartRef", "is no OCIRepository or HelmChart; name the chart in helm.chart")
            );
        }
        workload.set("/helm/repo", source.url("/spec/url"));
        let field = if source.has("/spec/ref/semver") { "/spec/ref/semver" } else { "/spec/ref/tag" };
        let version = manifests::chart_version(source, field);
        workload.set("/helm/version", if version == "latest" { String::new() } else { version.replace('_', "+") });
        if source.has("/spec/ref/digest") || source.has("/spec/ref/semverFilter") {
            release.note(
                Effect::Paused,
                "/spec/chartRef",
                "chooses its chart by a digest or a filter; set helm.version to the one that runs",
            );
        }
        Ok(Vec::new())
    }

    /// Gives the values files that it names.
    fn chart_of_spec(&self, user: &Resource, at: &str, workload: &mut Workload) -> Result<Vec<String>, LeftOut> {
        let field = |key: &str| format!("{at}/{key}");
        user.without_effect(at, "interval reconcileStrategy ignoreMissingValuesFiles");
        user.note_if_set(Effect::Differs, &field("verify"), UNVERIFIED);
        let chart = user.text(&field("chart"));
        let reference = field("sourceRef");
        if referred(user, &reference, "").0 == "HelmRepository" {
            let repository = self.source(user, &reference)?;
            let url = repository.url("/spec/url");
            if url.starts_with("oci://") {
                workload.set("/helm/repo", format!("{}/{chart}", url.trim_end_matches('/')));
            } else {
                workload.set("/helm/repo", url);
                workload.set("/helm/chart", chart);
            }
            workload.set("/helm/version", manifests::chart_version(user, &field("version")));
            return Ok(Vec::new());
        }
        // As in Flux, a chart in git has the version that it has.
        user.without_effect(at, "version");
        match self.locate(user, &reference, &chart)? {
            Location::Remote(address) => {
                workload.set("/helm/chart", format!("git::{address}"));
                Ok(Vec::new())
            }
            Location::Here(folder) if self.probe.repository.is_chart(&folder) => {
                workload.set("/helm/chart", format!("/{folder}"));
                let mut files = Vec::new();
                for pointer in user.each(&field("valuesFiles")) {
                    match self.locate(user, &reference, &user.text(&pointer))? {
                        Location::Here(file) if self.probe.repository.file(&file).is_some() => files.push(file),
                        _ if user.flag(&field("ignoreMissingValuesFiles")) => {}
                        _ => user.note(
                            Effect::Paused,
                            &pointer,
                            "is no file of this checkout; add its values to the bundle",
                        ),
                    }
                }
                if !files.is_empty() && !files.contains(&path::join(&folder, "values.yaml")) {
                    let message =
                        "replace the chart's values.yaml in Flux, and are laid over it here; see that nothing changes";
                    user.note(Effect::Paused, &field("valuesFiles"), message);
                }
                Ok(files)
            }
            Location::Here(_) => Err(user.leave_out(&field("chart"), "is no chart of this checkout; correct it")),
        }
    }

    fn source(&self, user: &Resource, pointer: &str) -> Result<&Resource, LeftOut> {
        let key = referred(user, pointer, "");
        let found = self.objects.get(&key).map(|known| known.resource.as_ref());
        found.ok_or_else(|| {
            user.leave_out(
                pointer,
                &format!(
                    "names the {} {}/{}, which this cluster does not get from git; commit it",
                    key.0, key.1, key.2
                ),
            )
        })
    }

    pub(super) fn is_own(&self, source: &Key) -> bool {
        let url_of = |key: &Key| self.objects.get(key).map(|known| json::text(&known.resource.value, "/spec/url"));
        let given = self.settings.repo.iter().chain(&self.settings.origin).map(String::as_str);
        let mut own_urls = given.chain(self.own_sources.iter().filter_map(url_of));
        self.own_sources.contains(source)
            || url_of(source).is_some_and(|url| own_urls.any(|own| is_same_repository(own, url)))
    }

    /// The source that the GitRepos stand in for, if it is in git.
    fn main_source(&self) -> Option<&Resource> {
        self.own_sources.iter().find_map(|key| self.objects.get(key)).map(|known| known.resource.as_ref())
    }

    pub(super) fn own_git_source(&self) -> GitSource {
        self.main_source().map_or_else(GitSource::default, |repository| GitSource {
            url: repository.url("/spec/url"),
            branch: branch_of(repository),
            secret: repository.text("/spec/secretRef/name"),
        })
    }

    /// The ArtifactGenerator that makes an ExternalArtifact, and the pointer of that among its artifacts.
    pub(super) fn generator_of(&self, (kind, namespace, name): &Key) -> Option<(&Resource, String)> {
        let generators = self
            .objects
            .iter()
            .filter(|(key, _)| kind == "ExternalArtifact" && key.0 == "ArtifactGenerator" && key.1 == *namespace);
        generators.map(|(_, known)| known.resource.as_ref()).find_map(|generator| {
            let mut artifacts = generator.each("/spec/artifacts").into_iter();
            Some((generator, artifacts.find(|at| generator.peek(&format!("{at}/name")) == name.as_str())?))
        })
    }

    /// The folder of this repository that an artifact has as `folder`, if only one is copied there, and all of it.
    fn copied_from(&self, generator: &Resource, artifact: &str, folder: &str) -> Option<String> {
        let mut origins = Vec::new();
        for at in generator.each(&format!("{artifact}/copy")) {
            let copy = generator.peek(&at);
            let to = path::resolve("", json::text(copy, "/to").strip_prefix("@artifact")?)?;
            let Some(rest) = path::within(folder, &to) else {
                if path::within(&to, folder).is_some() {
                    return None;
                }
                continue;
            };
            let (alias, from) = json::text(copy, "/from").strip_prefix('@')?.strip_suffix("**")?.split_once('/')?;
            let source = generator
                .each("/spec/sources")
                .into_iter()
                .find(|at| generator.peek(&format!("{at}/alias")) == alias)?;
            if json::entries(copy).count() > 2 || !self.is_own(&referred(generator, &source, "")) {
                return None;
            }
            origins.push(path::resolve(from, rest)?);
        }
        if origins.len() == 1 { origins.pop() } else { None }
    }
}

const UNVERIFIED: &str = "is not carried over: signatures are not checked until you set verify on the GitRepo";

/// Without any `ref`, Flux follows `master`.
fn branch_of(repository: &Resource) -> String {
    if !repository.has("/spec/ref") {
        return "master".to_owned();
    }
    let name = repository.text("/spec/ref/name");
    name.strip_prefix("refs/heads/").map_or_else(|| repository.text("/spec/ref/branch"), str::to_owned)
}

fn is_pinned(repository: &Resource) -> bool {
    let is_tag = json::text(&repository.value, "/spec/ref/name").starts_with("refs/tags/");
    is_tag || ["tag", "semver", "commit"].iter().any(|key| repository.has(&format!("/spec/ref/{key}")))
}

/// The fields of a source that say nothing of where it is. Those that do are read by what uses it.
pub fn account_for(source: &Resource, is_this_repository: bool) {
    source.without_effect("/spec", "url ref suspend type interval timeout layerSelector recurseSubmodules gitImplementation sparseCheckout sources artifacts");
    if source.kind() == "HelmChart" {
        source.without_effect("/spec", "chart version sourceRef reconcileStrategy");
    }
    let secret =
        if source.kind() == "GitRepository" { "clientSecretName" } else { "helmSecretName and helmRepoURLRegex" };
    let message = format!(
        "is a Secret in the cluster, and here the hub downloads; create it on the hub, for the GitRepo's {secret}"
    );
    for field in ["secretRef", "certSecretRef", "proxySecretRef", "serviceAccountName", "passCredentials"] {
        source.note_if_set(Effect::Differs, &format!("/spec/{field}"), &message);
    }
    if source.text_or("/spec/provider", "generic") != "generic" {
        source.note(
            Effect::Differs,
            "/spec/provider",
            &format!("has no counterpart; give the GitRepo credentials in {secret}"),
        );
    }
    source.note_if_set(Effect::Differs, "/spec/verify", UNVERIFIED);
    source.note_if_set(Effect::Differs, "/spec/insecure", "has no counterpart; serve the registry with TLS");
    if is_this_repository {
        source.without_effect("/spec", "ignore");
    }
    let unread: &[&str] = if is_this_repository { &["/spec/include"] } else { &["/spec/ignore", "/spec/include"] };
    for field in unread {
        source.note_if_set(
            Effect::Differs,
            field,
            "is not carried over; see with `fleetctl plan` that no bundle has other files for it",
        );
    }
}
