//! What a version of a bundle consists of, its ID, and the list of a Bundle's versions.
//!
//! A version is what a cluster deploys: files, options, values and customizations. Which clusters are targeted, the
//! rollout's strategy, pauses and forced updates are no part of it, so none of them undoes a rollback or calls for a
//! promotion.

use std::collections::BTreeMap;
use std::io::Write;

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use fleet_crds::names::{concat, content_name, digest_in, sha256};
use fleet_crds::{BundleDeploymentOptions, BundleSpec, BundleTarget, BundleVersion, Bytes, Decisions, GitRepoSpec};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{apply_git_repo_overrides, content, targeting, values};

const ID_DIGITS: usize = 12;
/// A list has this many versions, and more only if they are retained.
const LISTED: usize = 10;
/// No more are retained for being in use.
const MOST_RETAINED: usize = 20;
/// Beside those in use, this many of the versions that were healthy somewhere are retained.
const HEALTHY_RETAINED: usize = 3;

/// An earlier version, as it is kept in a Secret. This is a stored format: JSON in gzip.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetainedVersion {
    /// Without values, and without files unless they are only a reference.
    pub spec: BundleSpec,
    /// The digest of its files. Empty for a HelmOp.
    pub content: String,
    /// The data of the Bundle's values Secret.
    pub values: BTreeMap<String, Bytes>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its Secret has been edited or is damaged")]
pub struct Damaged;

/// The digest of a spec's files. Empty for a HelmOp, which has none. Of files in OCI storage, only the digits in
/// their ID are known.
pub fn content_digest(spec: &BundleSpec) -> String {
    match spec.split_content() {
        _ if spec.helm_op_options.is_some() => String::new(),
        _ if let Some(digits) = digest_in(&spec.contents_id) => digits.to_owned(),
        Some(digest) => digest.to_owned(),
        None => content::digest(&spec.resources),
    }
}

/// The digest of a version, from a spec whose values are still extracted. This is a stored format.
pub fn digest(spec: &BundleSpec, content_digest: &str) -> String {
    let options = BundleDeploymentOptions {
        force_sync_generation: 0,
        keep_resources: false,
        overwrites: Vec::new(),
        ..spec.options.clone()
    };
    let customizations = &spec.targets[..customization_count(spec)];
    let mode = spec.target_customization_mode.unwrap_or_default();
    let chart_access = &spec.helm_op_options;
    // The ID of files in OCI storage has only these digits, and a version is the same wherever its files are.
    let files = format!("{content_digest:.61}");
    sha256(json!([files, options, customizations, mode, spec.depends_on, chart_access, spec.values_hash]).to_string())
}

pub fn id_of(digest: &str) -> String {
    format!("{digest:.ID_DIGITS$}")
}

/// How many targets at the front say what clusters get. The rest only say which clusters get the bundle.
fn customization_count(spec: &BundleSpec) -> usize {
    if !spec.target_restrictions.is_empty() {
        return targeting::customization_count(spec);
    }
    spec.targets.iter().rposition(customizes).map_or(0, |last| last + 1)
}

fn customizes(target: &BundleTarget) -> bool {
    target.do_not_deploy || target.options != BundleDeploymentOptions::default()
}

/// Lays over a spec what its GitRepo imposes on every version.
pub fn impose(spec: &mut BundleSpec, git_repo: &GitRepoSpec) {
    apply_git_repo_overrides(spec, git_repo);
    spec.options.delete_namespace |= git_repo.delete_namespace;
}

impl RetainedVersion {
    /// The key of its Secret.
    pub const KEY: &str = "version";

    pub fn secret_name(bundle: &str, id: &str) -> String {
        concat(&[bundle, "version", id])
    }

    /// `None` unless `values` are those that the spec was written with.
    pub fn new(spec: &BundleSpec, values: BTreeMap<String, Bytes>) -> Option<Self> {
        let mut probe = BundleSpec { values_hash: spec.values_hash.clone(), ..BundleSpec::default() };
        values::restore(&mut probe, &values).ok()?;
        let content = content_digest(spec);
        let mut spec = spec.clone();
        if spec.split_content().is_none() {
            spec.resources = Vec::new();
        }
        Some(Self { spec, content, values })
    }

    /// The name of the Content or the artifact with its files. Empty for a HelmOp.
    pub fn content_name(&self) -> String {
        if self.content.is_empty() { String::new() } else { content_name(&self.content) }
    }

    pub fn encode(&self) -> std::io::Result<Vec<u8>> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&serde_json::to_vec(self)?)?;
        encoder.finish()
    }

    /// `version` comes from the Bundle, so whoever may only write Secrets cannot forge one.
    pub fn decode(packed: &[u8], version: &BundleVersion) -> Result<Self, Damaged> {
        let json = std::io::Read::take(GzDecoder::new(packed), fleet_crds::MAX_UNPACKED_BYTES);
        let retained: Self = serde_json::from_reader(std::io::BufReader::new(json)).map_err(|_| Damaged)?;
        if digest(&retained.spec, &retained.content) == version.digest { Ok(retained) } else { Err(Damaged) }
    }

    /// The spec to deploy it with, values included and files left out: its own options under today's targets.
    pub fn into_spec(self, current: &BundleSpec, git_repo: Option<&GitRepoSpec>) -> Result<BundleSpec, Damaged> {
        let Self { spec: mut own, values, .. } = self;
        own.targets.truncate(customization_count(&own));
        values::restore(&mut own, &values).map_err(|_| Damaged)?;
        let without_options =
            |target: &BundleTarget| BundleTarget { matcher: target.matcher.clone(), ..<_>::default() };
        // Without restrictions, each of today's targets brings clusters in, also those that customize.
        let first_to_target = targeting::customization_count(current);
        own.targets
            .extend(current.targets[first_to_target..].iter().filter(|each| !each.do_not_deploy).map(without_options));

        // Today's credentials are sent only where they were meant to go.
        let server = |spec: &BundleSpec| spec.options.helm.as_ref().map(|helm| (helm.repo.clone(), helm.chart.clone()));
        if server(&own) == server(current) {
            own.helm_op_options.clone_from(&current.helm_op_options);
        }
        let mut spec = BundleSpec {
            options: own.options,
            targets: own.targets,
            target_customization_mode: own.target_customization_mode,
            depends_on: own.depends_on,
            helm_op_options: own.helm_op_options,
            values_hash: own.values_hash,
            target_restrictions: current.target_restrictions.clone(),
            target_limits: current.target_limits.clone(),
            rollout_strategy: current.rollout_strategy.clone(),
            paused: current.paused,
            ..BundleSpec::default()
        };
        spec.options.force_sync_generation = current.options.force_sync_generation;
        spec.options.keep_resources |= current.options.keep_resources;
        if let Some(git_repo) = git_repo {
            impose(&mut spec, git_repo);
        }
        Ok(spec)
    }
}

/// Puts a new version at the head of a list, and decides which of the earlier ones stay retained.
///
/// `history` is the Bundle's, and says which were healthy. The version that is replaced always stays,
/// as do those that `decisions` rely on.
pub fn prepend(
    new: BundleVersion,
    earlier: Vec<BundleVersion>,
    history: &[BundleVersion],
    decisions: &Decisions,
    is_in_use: impl Fn(&str) -> bool,
) -> Vec<BundleVersion> {
    let was_healthy = |id: &str| history.iter().any(|version| version.id == id && version.was_healthy_anywhere());
    let mut versions = vec![new];
    let mut healthy_count = 0;
    let mut retained_count = 1;
    for mut version in earlier {
        if version.id == versions[0].id {
            continue;
        }
        healthy_count += usize::from(was_healthy(&version.id));
        let is_recent_and_healthy = was_healthy(&version.id) && healthy_count <= HEALTHY_RETAINED;
        let is_wanted = versions.len() == 1 || is_recent_and_healthy || is_in_use(&version.id);
        version.retained &= decisions.rely_on(&version.id) || (is_wanted && retained_count < MOST_RETAINED);
        retained_count += usize::from(version.retained);
        if version.retained || versions.len() < LISTED {
            versions.push(version);
        }
    }
    versions
}
