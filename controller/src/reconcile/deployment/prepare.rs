//! Makes a Bundle's spec ready for targeting, once for each generation.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use fleet_bundle::targeting::{self, KnownGroup};
use fleet_bundle::{options, values, version};
use fleet_crds::condition::reason;
use fleet_crds::labels::force_sync;
use fleet_crds::{Bundle, BundleSpec, Key, Problem, names};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

use super::DeploymentReconciler;
use super::targets::PreparedBundle;
use crate::artifacts::AgentNeeds;
use crate::history::versions;
use crate::index::source_key::{SourceKey, SourceKind};

/// The spec that was last prepared, with what identifies the Bundle that it was made from.
#[derive(Default)]
pub struct PreparedCache(Option<(BundleIdentity, Arc<PreparedBundle>)>);

#[derive(PartialEq)]
struct BundleIdentity {
    uid: String,
    generation: i64,
    force_sync: i64,
}

impl PreparedCache {
    pub fn latest(&self) -> Option<Arc<PreparedBundle>> {
        self.0.as_ref().map(|(_, prepared)| prepared.clone())
    }
}

impl DeploymentReconciler {
    /// A problem leaves every deployment of the Bundle as it is.
    pub(super) async fn prepare(
        &self,
        bundle: &Bundle,
        cache: &mut PreparedCache,
    ) -> Result<Result<Arc<PreparedBundle>, Problem>> {
        let key = Key::of(bundle);
        let identity = BundleIdentity {
            uid: bundle.uid().unwrap_or_default(),
            generation: bundle.metadata.generation.unwrap_or_default(),
            force_sync: force_sync(bundle),
        };
        if let Some(error) = self.context.bundles.unreadable(&key) {
            return Ok(Err(problem(reason::INVALID_SPEC, format!("the Bundle cannot be read: {error}"))));
        }
        let artifact = bundle.spec.artifact().map(|id| Key::new(&key.namespace, id));
        if let Some(fault) = fault_of_contents_id(&bundle.spec) {
            return Ok(Err(problem(reason::INVALID_SPEC, fault)));
        }
        let split_content = bundle.spec.split_content();
        if let Some(name) = split_content.map(names::content_name).filter(|name| !self.contents.is_complete(name)) {
            let message = format!(
                "waiting for the Content {name} with its files, or a part of it; if `fleetctl apply` made this \
                 Bundle, run that again"
            );
            return Ok(Err(problem(reason::PROGRESSING, message)));
        }
        if let Some((made_from, prepared)) = &cache.0
            && *made_from == identity
        {
            return Ok(Ok(prepared.clone()));
        }
        let mut spec = bundle.spec.clone();
        let resources = std::mem::take(&mut spec.resources);
        let mut data = Default::default();
        if !spec.values_hash.is_empty() {
            let secret = match self.context.secrets.get(&key) {
                Some(_) => {
                    Api::<Secret>::namespaced(self.context.client.clone(), &key.namespace).get_opt(&key.name).await
                }
                None => Ok(None),
            };
            data =
                secret.context("failed to read its values Secret")?.and_then(|secret| secret.data).unwrap_or_default();
            match values::restore(&mut spec, &data) {
                Ok(()) => {}
                Err(values::Error::HashMismatch) => {
                    return Ok(Err(problem(
                        reason::PROGRESSING,
                        format!("waiting for the Secret {key} to hold the values that valuesHash names"),
                    )));
                }
                Err(error) => return Ok(Err(problem(reason::INVALID_SPEC, error.to_string()))),
            }
        }
        let source = SourceKey::of(bundle, &key.namespace);
        // A folder's options were checked when it was read. One that an earlier version read is kept until it changes.
        let is_of_git_repo = source.as_ref().is_some_and(|source| source.kind == SourceKind::GitRepo);
        if !is_of_git_repo && let Err(fault) = options::validate(&spec) {
            return Ok(Err(problem(reason::INVALID_SPEC, fault)));
        }
        // What a GitRepo has stored needs no download, so its registry may be down when the controller starts.
        let recorded_needs = artifact.as_ref().and_then(|artifact| self.context.artifacts.record(artifact)?.needs);
        let needs = match recorded_needs {
            Some(needs) if is_of_git_repo => needs,
            _ => {
                let files = match &artifact {
                    Some(artifact) => self.context.artifacts.pull(artifact).await?,
                    None => Arc::new(resources),
                };
                // A Bundle that was written by hand lists none.
                if split_content.is_none() {
                    options::note_mentioned_variables(&mut spec, &files);
                }
                AgentNeeds::of(&files)
            }
        };
        let content_digest = version::content_digest(&bundle.spec);
        let content_name = if content_digest.is_empty() { String::new() } else { names::content_name(&content_digest) };
        let versions = if source.is_none() && !key.name.starts_with(names::AGENT_BUNDLE_PREFIX) {
            let digest = version::digest(&bundle.spec, &content_digest);
            self.record_applied_version(bundle, digest, data).await.context("failed to retain its version")?
        } else {
            versions::of(bundle, &content_digest, self.git_repo_of(bundle).as_deref())
        };
        let mut prepared = PreparedBundle {
            name: key.name.to_string(),
            version: versions.first().map_or("", |newest| &newest.id).into(),
            versions: versions.into(),
            owner: source.map_or_else(|| key.clone(), |source| source.key),
            needs,
            spec,
            content_name,
            content_digest,
            is_split: split_content.is_some(),
            is_in_registry: artifact.is_some(),
            force_sync: identity.force_sync,
            ..PreparedBundle::default()
        };
        if options::has_random_values(&prepared.spec) {
            self.load_random_values(&key, &mut prepared)
                .await
                .context("failed to read what keeps its random values")?;
        }
        let prepared = Arc::new(prepared);
        cache.0 = Some((identity, prepared.clone()));
        Ok(Ok(prepared))
    }
}

fn fault_of_contents_id(spec: &BundleSpec) -> Option<&'static str> {
    if names::digest_in(spec.artifact()?).is_none() {
        return Some("contentsId must be s- and 61 hexadecimal digits");
    }
    let has_other_files = !spec.resources.is_empty() || spec.helm_op_options.is_some();
    has_other_files.then_some("contentsId takes the place of resources and of helmOpOptions; keep only one")
}

/// What in a spec has no effect. `groups` are those of its clusters' namespace, if they are all in the Bundle's own.
pub fn warnings(spec: &BundleSpec, groups: Option<&[KnownGroup]>) -> Vec<String> {
    // A customization's group holds its clusters back, which status says already.
    let mut warnings: Vec<_> = spec
        .targets
        .iter()
        .skip(targeting::customization_count(spec))
        .filter_map(|target| {
            let fault = targeting::missing_or_broken_group(&target.matcher, groups?)?;
            Some(format!("the target {:?} may miss clusters: {fault}", target.matcher.name))
        })
        .collect();
    let keeps_history =
        spec.all_options().any(|options| options.correct_drift.as_ref().is_some_and(|drift| drift.keep_fail_history));
    if keeps_history {
        warnings.push("correctDrift.keepFailHistory is unsupported: a repair makes no release revision".into());
    }
    warnings
}

pub fn problem(reason: &str, message: impl Into<String>) -> Problem {
    Problem { reason: reason.into(), message: message.into(), ..Problem::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_missing_group_and_an_unsupported_option_are_warned_of() {
        let spec =
            json!({"targets": [{"name": "eu", "clusterGroup": "europe"}], "correctDrift": {"keepFailHistory": true}});
        let expected = [
            "the target \"eu\" may miss clusters: the ClusterGroup \"europe\" does not exist",
            "correctDrift.keepFailHistory is unsupported: a repair makes no release revision",
        ];
        assert_eq!(warnings(&serde_json::from_value(spec).unwrap(), Some(&[])), expected);
    }
}
