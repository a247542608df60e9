//! What a promotion or rollback would do to objects. Both versions come from the hub, so it needs no checkout.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fleet_client::releases::load_current;
use fleet_crds::{ActionRequest, Key};
use fleet_explain::releases::{Move, Releases};
use fleet_explain::{Snapshot, Source, Subject};
use kube::Client;

use super::inventory::Inventory;
use super::live::LiveClusters;
use super::report::{Findings, Report};
use super::sources::{PlannedBundle, PlannedSource};
use super::stored::{self, DeployedState};
use super::{changes, clusters, groups, rendering};

/// `subject` is a source or a bundle, and has the bundles that the request names. What cannot be shown, as for lack of
/// rights, is in the report's `unknown`.
pub async fn of_request(client: &Client, subject: &Subject, request: &ActionRequest) -> Result<Report> {
    let mut snapshot = load_current(client, subject).await?;
    let own = Releases::of(&snapshot);
    let source = own.recipient(subject);
    // A bundle that is new to a cluster may take the place of another of its source.
    if source != *subject && own.moves(&subject.key.namespace, request).iter().any(|each| each.from.is_none()) {
        snapshot = load_current(client, &source).await?;
    }
    let releases = Releases::of(&snapshot);
    of_moves(client, &releases, subject, &releases.moves(&subject.key.namespace, request)).await
}

/// As [`of_request`], from what was read earlier. So it can follow the request that it shows.
pub async fn of_moves(client: &Client, releases: &Releases<'_>, subject: &Subject, moves: &[Move]) -> Result<Report> {
    let snapshot = releases.snapshot;
    let mut findings = Findings::default();
    if !releases.knows_clusters() {
        findings.unknown.add("it takes the right to read Clusters, BundleDeployments and Contents", []);
        return Ok(Report::new(0, Vec::new(), Vec::new(), Vec::new(), findings));
    }
    let changing: BTreeSet<_> = moves.iter().flat_map(|each| &each.clusters).collect();
    let inventory = Inventory::of_snapshot(client, snapshot, &subject.key.namespace, &changing).await?;
    let clusters = clusters::all(&inventory, &[])?;
    let source = snapshot.source(&releases.recipient(subject));
    let brake = source.map(|source| match source {
        Source::Git(git_repo) => git_repo.spec.deletion_brake.clone().unwrap_or_default(),
        Source::Helm(helm_op) => helm_op.spec.deletion_brake.clone().unwrap_or_default(),
    });
    let (mut bundles, mut clusters_of_each) = versions_of(client, snapshot, source, moves, &mut findings).await;
    // A bundle that has left git goes once its siblings have arrived, and may hand its objects over to them.
    for leaving in releases.leftovers_of(Some(&releases.recipient(subject))) {
        let has_it = |cluster: &&Key| snapshot.deployment(leaving.key, cluster).is_some();
        let holders: BTreeSet<_> = changing.iter().copied().filter(has_it).collect();
        if !holders.is_empty() {
            let message = format!("{} has left git, and is removed only after that", leaving.key.name);
            findings.held.add(message, holders.iter().copied());
            bundles.push(PlannedBundle { key: leaving.key.clone(), old: None, new: None, is_stuck: false });
            clusters_of_each.push(holders);
        }
    }
    let source = PlannedSource { brake, bundles, ..PlannedSource::default() };

    let stored = DeployedState::of_snapshot(snapshot, &changing);
    let mut changes = Vec::new();
    for (versions, moving) in source.bundles.iter().zip(clusters_of_each) {
        let moving = clusters.iter().filter(|cluster| moving.contains(&cluster.key));
        changes.extend(changes::on_clusters(&source, versions, moving, &inventory, &stored, &mut findings));
    }
    let changes: Vec<_> = changes.iter().collect();
    let rendered = rendering::all(&changes, Some(client), &mut findings).await?;
    let groups = groups(&changes, rendered, &LiveClusters::default(), &mut findings).await?;
    Ok(Report::new(clusters.len(), groups, Vec::new(), Vec::new(), findings))
}

/// The Bundles on both sides of the moves, and the clusters that go from one to the other.
async fn versions_of<'a>(
    client: &Client,
    snapshot: &Snapshot,
    source: Option<Source<'_>>,
    moves: &'a [Move],
    findings: &mut Findings,
) -> (Vec<PlannedBundle>, Vec<BTreeSet<&'a Key>>) {
    let git_repo = match source {
        Some(Source::Git(git_repo)) => Some(&git_repo.spec),
        _ => None,
    };
    let mut steps = BTreeMap::<_, BTreeSet<_>>::new();
    for each in moves {
        steps.entry((&each.bundle, &each.from, &each.to)).or_default().extend(&each.clusters);
    }
    let mut bundles = Vec::new();
    let mut clusters_of_each = Vec::new();
    for ((key, from, to), clusters) in steps {
        let Some(bundle) = snapshot.bundles.get(key) else { continue };
        let new = match stored::bundle_at(client, bundle, git_repo, to).await {
            Ok(new) => new,
            Err(error) => {
                let cause = fleet_client::describe(&error);
                findings.problems.add(format!("{}: version {to} is not compared: {cause}", key.name), clusters);
                continue;
            }
        };
        // Without it, the deployment itself says what the cluster has.
        let old = match from {
            Some(from) => stored::bundle_at(client, bundle, git_repo, from).await.ok(),
            None => None,
        };
        bundles.push(PlannedBundle { key: key.clone(), old, new: Some(new), is_stuck: false });
        clusters_of_each.push(clusters);
    }
    (bundles, clusters_of_each)
}
