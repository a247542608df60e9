//! What a change would do to a fleet. It reads, and never writes.
//!
//! ```text
//! inventory ─► sources ─► changes ──────────► rendering ─► objects ─► report
//! clusters,    Bundles,   what each cluster   once for     compared   grouped, with the forecasts
//! GitRepos     old, new   has and would get   each version            of brake and rollout
//! ```
//!
//! On the clusters whose context is given, `live_inputs` serves the rendering, and `live` corrects the comparison.
//! `requests` feeds the same steps with two versions from the hub, for a promotion or rollback, and `whole_commit` with
//! the copy of a commit that the hub retains.

mod changes;
mod chart_inputs;
mod clusters;
mod dependencies;
mod discovery_server;
mod forecasts;
mod helm_op_chart;
mod impact;
mod inventory;
mod live;
mod live_cluster;
mod live_inputs;
mod masking;
mod objects;
mod rendering;
pub mod report;
mod requests;
mod restrictions;
mod sources;
mod stored;
mod whole_commit;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use fleet_crds::Key;
use kube::Client;

use self::changes::DeploymentChange;
use self::clusters::PlannedCluster;
pub use self::clusters::Relabeling;
use self::inventory::Inventory;
pub use self::live::ClusterContext;
use self::live::LiveClusters;
use self::objects::RenderedChange;
use self::report::{Change, Effect, Findings, Group, Report};
pub use self::requests::{of_moves, of_request};
use self::stored::DeployedState;
pub use self::whole_commit::ReturnComparison;
use crate::repository::revisions::Location;

/// What to compare with what.
#[derive(Default)]
pub struct PlanRequest {
    /// `None` compares no repository, only labels.
    pub folder: Option<PathBuf>,
    /// In place of the working tree.
    pub revision: Option<String>,
    /// In place of what is deployed.
    pub base: Option<String>,
    pub gitrepo_file: Option<PathBuf>,
    pub names: Vec<String>,
    pub branch: Option<String>,
    pub relabelings: Vec<Relabeling>,
    pub contexts: Vec<ClusterContext>,
    /// `None` is every one.
    pub namespace: Option<String>,
}

/// Where the clusters are described.
pub enum ClusterList {
    Hub(Client),
    File(PathBuf),
}

pub async fn make(request: &PlanRequest, fleet: &ClusterList) -> Result<Report> {
    let location = request.folder.as_deref().map(Location::of).transpose()?;
    let (mut inventory, hub) = match fleet {
        ClusterList::Hub(client) => (Inventory::of_hub(client, request.namespace.as_deref()).await?, Some(client)),
        ClusterList::File(file) => (Inventory::of_file(file, request.namespace.as_deref())?, None),
    };
    let git_repos = match &location {
        Some(location) => inventory.choose(request, location, hub.is_none())?,
        None => Vec::new(),
    };
    inventory.complete(hub, &git_repos, &request.relabelings).await?;
    let clusters = clusters::all(&inventory, &request.relabelings)?;

    let mut findings = Findings::default();
    let mut sources = Vec::new();
    if let Some(location) = &location {
        for git_repo in git_repos {
            sources.push(sources::read(git_repo, location, request, hub, &inventory, &mut findings).await?);
        }
    }
    dependencies::check(&sources, hub, &mut findings).await?;
    let stored = match hub {
        Some(client) if request.base.is_none() => {
            Some(DeployedState::load(client, &mut sources, &inventory, &clusters).await?)
        }
        _ => None,
    };
    let mut bundles = changes::all(&sources, &clusters, &inventory, stored.as_ref(), &mut findings);
    let live = live::assign(&request.contexts, &clusters, &bundles)?;
    live.continue_releases(&mut bundles).await?;
    let changes: Vec<_> = bundles.iter().flat_map(|planned| &planned.changes).collect();
    let mut rendered = rendering::all(&changes, hub, &mut findings).await?;
    live::continue_flux_releases(&changes, &mut rendered, hub, &mut findings).await?;
    let groups = groups(&changes, rendered, &live, &mut findings).await?;
    let held = sources.iter().flat_map(|source| forecasts::brake(source, &bundles)).collect();
    let rollouts = bundles.iter().filter_map(|planned| forecasts::rollout(planned, &mut findings)).collect();
    Ok(Report::new(clusters.len(), groups, held, rollouts, findings))
}

/// Clusters that have and get the same renderings are compared once, and those with the same result are one group.
async fn groups(
    changes: &[&DeploymentChange<'_>],
    rendered: Vec<Option<RenderedChange>>,
    live: &LiveClusters,
    findings: &mut Findings,
) -> Result<Vec<Group>> {
    let mut by_cluster = BTreeMap::<&Key, ClusterChanges<'_>>::new();
    for (change, rendered) in changes.iter().zip(rendered) {
        let cluster = change.cluster;
        let entry = by_cluster.entry(&cluster.key).or_insert(ClusterChanges { cluster, rendered: Vec::new() });
        entry.rendered.extend(rendered);
    }

    let mut by_effect = BTreeMap::<_, Vec<Key>>::new();
    for entry in by_cluster.values_mut() {
        if let Some(effect) = live.compare(entry.cluster, &mut entry.rendered, findings).await? {
            by_effect.entry(effect).or_default().push(entry.cluster.key.clone());
        }
    }

    let mut by_input = BTreeMap::<_, Vec<&ClusterChanges<'_>>>::new();
    for entry in by_cluster.values().filter(|entry| !live.has(&entry.cluster.key)) {
        let renderings: Vec<_> = entry.rendered.iter().map(RenderedChange::group_key).collect();
        by_input.entry((entry.cluster.capabilities.number, renderings)).or_default().push(entry);
    }

    for alike in by_input.into_values() {
        let Some(first) = alike.first() else { continue };
        let keys = || alike.iter().map(|entry| &entry.cluster.key);
        let (effect, problems) = objects::compare(&first.rendered, &first.cluster.capabilities);
        for problem in problems {
            findings.problems.add(problem, keys());
        }
        for Change { bundle, .. } in effect.changes.iter().filter(|change| change.may_exist) {
            let unknown = format!(
                "{bundle}: which objects exist already, since with takeOwnership it may adopt and change them; \
                 `fleetctl plan --cluster-context` compares with the live objects"
            );
            findings.unknown.add(unknown, keys());
        }
        by_effect.entry(effect).or_default().extend(keys().cloned());
    }
    by_effect.remove(&Effect::default());
    Ok(by_effect.into_iter().map(|(effect, clusters)| Group { clusters, effect }).collect())
}

struct ClusterChanges<'a> {
    cluster: &'a PlannedCluster,
    rendered: Vec<RenderedChange>,
}
