//! What the return of a whole GitRepo to a commit would do, from the copy of that commit which the hub retains.

use std::sync::Arc;

use anyhow::{Context, Result};
use fleet_bundle::values;
use fleet_crds::commit_snapshot::{self, CommitSnapshot, RetainedBundle};
use fleet_crds::{Bundle, BundleResource, GitRepo, Key, names};
use fleet_explain::releases::{Releases, VersionAtCommit};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};

use super::changes::{self, BundleChanges};
use super::clusters::{self, PlannedCluster};
use super::inventory::Inventory;
use super::live::LiveClusters;
use super::report::{Findings, Report};
use super::sources::{self, PlannedSource, TreeBundles};
use super::stored::DeployedState;
use super::{forecasts, groups, rendering};

/// Both sides, as they stand before the return is requested.
pub struct ReturnComparison {
    commit: String,
    inventory: Inventory,
    clusters: Vec<PlannedCluster>,
    sources: Vec<PlannedSource>,
    stored: DeployedState,
    findings: Findings,
}

impl ReturnComparison {
    pub async fn load(client: &Client, git_repo: &GitRepo, commit: &str) -> Result<Self> {
        let key = Key::of(git_repo);
        let mut inventory = Inventory::of_hub(client, Some(&key.namespace)).await?;
        inventory.complete(Some(client), std::slice::from_ref(git_repo), &[]).await?;
        let clusters = clusters::all(&inventory, &[])?;
        let rules = inventory.rules(&key.namespace);
        let git_repo = &GitRepo { spec: rules.admit_git_repo(&git_repo.spec)?, ..git_repo.clone() };

        let (copy, old) = tokio::try_join!(retained(client, git_repo, commit), sources::stored_bundles(client, &key))?;
        let mut new = TreeBundles::default();
        for retained in copy.bundles {
            let mut bundle = restored(retained, git_repo)?;
            if let Some(earlier) = old.get(&bundle.name_any()) {
                sources::continue_from(&mut bundle, earlier);
            }
            new.bundles.insert(bundle.name_any(), Some(Arc::new(bundle)));
        }
        let mut findings = Findings::default();
        let status = &git_repo.status.common;
        let mut sources = vec![PlannedSource {
            name: format!("GitRepo {key}"),
            brake: Some(git_repo.spec.deletion_brake.clone().unwrap_or_default()),
            record: status.deletion_brake.clone(),
            deployments: Some(status.summary.desired_ready),
            is_only_relabeled: false,
            bundles: sources::pair(&key.namespace, old, new, &rules, git_repo.spec.paused, &mut findings),
        }];
        let stored = DeployedState::load(client, &mut sources, &inventory, &clusters).await?;
        Ok(Self { commit: commit.into(), inventory, clusters, sources, stored, findings })
    }

    /// `releases` is from before the request too.
    pub async fn report(self, client: &Client, releases: &Releases<'_>) -> Result<Report> {
        let Self { commit, inventory, clusters, sources, stored, mut findings } = self;
        let mut bundles = changes::all(&sources, &clusters, &inventory, Some(&stored), &mut findings);
        for planned in &mut bundles {
            leave_out_gated(planned, releases, &commit, &mut findings);
        }
        let changes: Vec<_> = bundles.iter().flat_map(|planned| &planned.changes).collect();
        let rendered = rendering::all(&changes, Some(client), &mut findings).await?;
        let groups = groups(&changes, rendered, &LiveClusters::default(), &mut findings).await?;
        let held = sources.iter().flat_map(|source| forecasts::brake(source, &bundles)).collect();
        Ok(Report::new(clusters.len(), groups, held, Vec::new(), findings))
    }
}

async fn retained(client: &Client, git_repo: &GitRepo, commit: &str) -> Result<CommitSnapshot> {
    let listed = git_repo.history_entry(commit).map(|entry| &entry.retained);
    let digest = listed.filter(|digest| !digest.is_empty()).ok_or(commit_snapshot::Error::NotRetained)?;
    let secrets = Api::<Secret>::namespaced(client.clone(), &Key::of(git_repo).namespace);
    let mut parts = Vec::new();
    loop {
        let name = commit_snapshot::part_name(git_repo, digest, parts.len());
        match secrets.get_opt(&name).await.with_context(|| format!("cannot read the Secret {name}"))? {
            Some(part) => parts.push(part),
            None => break,
        }
    }
    let copy = CommitSnapshot::open(&parts, digest)?;
    copy.check_settings(git_repo)?;
    Ok(copy)
}

/// With its values, and a reference to its files.
fn restored(RetainedBundle { mut bundle, content, values }: RetainedBundle, git_repo: &GitRepo) -> Result<Bundle> {
    fleet_bundle::apply_git_repo_overrides(&mut bundle.spec, &git_repo.spec);
    bundle.spec.options.force_sync_generation = git_repo.spec.force_sync_generation;
    values::restore(&mut bundle.spec, &values)?;
    if bundle.spec.resources.is_empty() {
        bundle.spec.inline(vec![BundleResource::reference(&names::digest_behind(&content))]);
    }
    Ok(bundle)
}

/// A partition that requires approval goes back only to what it has had.
fn leave_out_gated(planned: &mut BundleChanges<'_>, releases: &Releases<'_>, commit: &str, findings: &mut Findings) {
    let key = &planned.versions.key;
    let Some(new) = &planned.versions.new else { return };
    let stages = fleet_bundle::rollout::Stages::of(&new.spec);
    let follows = |gate: &str| {
        let Some(bundle) = releases.bundle(key) else { return false };
        let VersionAtCommit::Known(version) = bundle.version_at(commit) else { return false };
        bundle.decisions.follows_return(gate, version, bundle.history())
    };
    planned.changes.retain(|change| match stages.gate_of(&change.cluster.after) {
        Some(gate) if !change.is_removal() && !follows(gate) => {
            let message = format!("{} needs a promotion to {gate}", key.name);
            findings.held.add(message, [&change.cluster.key]);
            false
        }
        _ => true,
    });
}
