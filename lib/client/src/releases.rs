//! Reads what it takes to tell which version runs where.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use fleet_crds::{BundleDeployment, Key, labels};
use fleet_explain::releases::Releases;
use fleet_explain::{Kind, Snapshot, Subject};
use kube::Client;
use kube::api::ListParams;
use tokio::time::{Instant, sleep};

use crate::liveness;
use crate::load::{Reader, bundles_in};

/// The hub writes a Bundle's status within a moment of its spec.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
const STATUS_INTERVAL: Duration = Duration::from_millis(250);

/// What to read beside sources and Bundles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail<'a> {
    Nothing,
    /// Clusters and open removals.
    Clusters,
    /// Clusters and deployments.
    Deployments,
    /// One cluster, with its deployments and removals.
    Cluster(&'a Key),
}

/// Without a subject it reads all bundles of the namespace, or of every one.
///
/// Sources are read first, then Bundles, then deployments, so that nothing is older than the status that sums it up.
pub async fn load(
    client: &Client,
    namespace: Option<&str>,
    subject: Option<&Subject>,
    detail: Detail<'_>,
) -> Result<Snapshot> {
    let reader = Reader::new(client);
    let all = ListParams::default;
    let (liveness, git_repos, helm_ops) =
        tokio::join!(liveness::read(client), reader.list(namespace, all()), reader.optional(namespace, all()));
    let mut snapshot = Snapshot {
        liveness,
        git_repos: git_repos.context("cannot list gitrepos")?,
        helm_ops: helm_ops?,
        ..Snapshot::default()
    };
    snapshot.bundles = reader.optional(namespace, subject.map_or_else(all, bundles_of)).await?;

    match detail {
        Detail::Nothing => {}
        Detail::Clusters => {
            add_clusters(&reader, namespace, all(), &mut snapshot).await?;
            snapshot.removals = reader.optional(None, all().labels(&bundles_in(namespace))).await?;
        }
        Detail::Cluster(cluster) => {
            add_clusters(&reader, Some(&cluster.namespace), named(&cluster.name), &mut snapshot).await?;
            reader.deployments_on(cluster, &mut snapshot).await?;
            let own = fleet_crds::names::cluster_namespace(&cluster.namespace, &cluster.name);
            snapshot.removals = reader.optional(Some(&own), all()).await?;
            if subject.is_some_and(|subject| subject.kind == Kind::Cluster) {
                add_mapped_sources(&reader, cluster, &mut snapshot).await?;
            }
        }
        Detail::Deployments => {
            let mut deployed = Snapshot::default();
            let deployments = add_deployments(&reader, namespace, subject, &mut deployed);
            tokio::try_join!(deployments, add_clusters(&reader, namespace, all(), &mut snapshot))?;
            snapshot.deployments = deployed.deployments;
            for other in other_namespaces(&snapshot, namespace) {
                add_clusters(&reader, Some(&other), all(), &mut snapshot).await?;
            }
        }
    }
    Ok(reader.finish(snapshot))
}

/// The subject's bundles and deployments. A status that has yet to list the newest version is given a moment to.
pub async fn load_current(client: &Client, subject: &Subject) -> Result<Snapshot> {
    let deadline = Instant::now() + STATUS_TIMEOUT;
    loop {
        let snapshot = load(client, Some(&subject.key.namespace), Some(subject), Detail::Deployments).await?;
        let is_current = Releases::of(&snapshot).bundles_of(subject).iter().all(|bundle| bundle.is_observed());
        if is_current || Instant::now() >= deadline {
            return Ok(snapshot);
        }
        sleep(STATUS_INTERVAL).await;
    }
}

fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

fn bundles_of(subject: &Subject) -> ListParams {
    match subject.kind.bundle_label() {
        Some(label) => ListParams::default().labels(&format!("{label}={}", subject.key.name)),
        None if subject.kind == Kind::Bundle => named(&subject.key.name),
        None => ListParams::default(),
    }
}

async fn add_clusters(
    reader: &Reader<'_>,
    namespace: Option<&str>,
    which: ListParams,
    snapshot: &mut Snapshot,
) -> Result<()> {
    let (clusters, groups) =
        tokio::try_join!(reader.optional(namespace, which), reader.optional(namespace, ListParams::default()))?;
    snapshot.clusters.extend(clusters);
    snapshot.groups.extend(groups);
    Ok(())
}

/// The sources and Bundles that a BundleNamespaceMapping has led to the cluster.
async fn add_mapped_sources(reader: &Reader<'_>, cluster: &Key, snapshot: &mut Snapshot) -> Result<()> {
    let mut namespaces: BTreeSet<_> = snapshot.deployments.keys().map(|bundle| bundle.namespace.clone()).collect();
    namespaces.remove(&cluster.namespace);
    for namespace in namespaces {
        let all = ListParams::default;
        let (git_repos, helm_ops, bundles) = tokio::try_join!(
            reader.optional(Some(&namespace), all()),
            reader.optional(Some(&namespace), all()),
            reader.optional(Some(&namespace), all()),
        )?;
        snapshot.git_repos.extend(git_repos);
        snapshot.helm_ops.extend(helm_ops);
        snapshot.bundles.extend(bundles);
    }
    Ok(())
}

/// Those of a source or bundle, also where the Bundle is gone, or else all in the namespace.
async fn add_deployments(
    reader: &Reader<'_>,
    namespace: Option<&str>,
    subject: Option<&Subject>,
    snapshot: &mut Snapshot,
) -> Result<()> {
    let mut selector = bundles_in(namespace);
    if let Some(Subject { kind, key }) = subject {
        selector += &format!(",{}={}", kind.bundle_label().unwrap_or(labels::BUNDLE_NAME), key.name);
    }
    let from_cache = ListParams::default().labels(&selector).match_any();
    for deployment in reader.optional::<BundleDeployment>(None, from_cache).await?.into_values() {
        snapshot.add_deployment(deployment);
    }
    Ok(())
}

/// Where a BundleNamespaceMapping has led the bundles.
fn other_namespaces(snapshot: &Snapshot, own: Option<&str>) -> BTreeSet<String> {
    let Some(own) = own else { return BTreeSet::new() };
    let deployed = snapshot.deployments.values().flat_map(|by_cluster| by_cluster.keys()).map(|key| &*key.namespace);
    let holds = snapshot.bundles.values().flat_map(|bundle| &bundle.status.holds);
    let held = holds.flat_map(|hold| &hold.clusters).filter_map(|name| Some(name.split_once('/')?.0));
    deployed.chain(held).filter(|namespace| *namespace != own).map(str::to_owned).collect()
}
