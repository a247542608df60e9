//! What all reconcilers share: the client, the caches, the indexes, and their messages to each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_bundle::policy::Rules;
use fleet_crds::{
    Bundle, BundleRemoval, Cluster, ClusterGroup, Condition, DeletionBrake, GitRepo, GitRepoRestriction, HelmOp, Key,
    Policy, labels,
};
use fleet_runtime::Cache;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Client, Resource};
use parking_lot::Mutex;

use crate::artifacts::Artifacts;
use crate::history::commit_statuses::CommitStatusDeliveries;
use crate::history::{NotificationDeliveries, RetainedCommit};
use crate::index::clusters::ClusterIndex;
use crate::index::deployments::DeploymentIndex;
use crate::index::image_reports::{ImageReport, ImageSource};
use crate::index::liveness::Liveness;
use crate::index::source_key::{SourceKey, SourceKind};
use crate::index::sync_report::{SyncReport, WriteProgress};
use crate::index::watched_map::WatchedMap;
use crate::removal::brake::AllowedRemovals;
use crate::removal::protection::SourceState;
use crate::settings;
use crate::status_queue::StatusQueue;

pub struct Context {
    pub client: Client,
    /// The controller's own namespace.
    pub namespace: String,
    /// Empty for the default shard, which alone looks after clusters and what all shards share.
    pub shard: String,
    pub settings: settings::Current,
    /// These three hold only this shard's objects.
    pub git_repos: Cache<GitRepo>,
    pub helm_ops: Cache<HelmOp>,
    pub bundles: Cache<Bundle>,
    pub clusters: Cache<Cluster>,
    pub cluster_groups: Cache<ClusterGroup>,
    pub policies: Cache<Policy>,
    pub restrictions: Cache<GitRepoRestriction>,
    /// The metadata of all Secrets but Helm's release records: enough to know when to read one again.
    pub secrets: Cache<PartialObjectMeta<Secret>>,
    /// Without `spec.options`, which only agents read.
    pub removals: Cache<BundleRemoval>,

    pub artifacts: Artifacts,
    pub cluster_index: Arc<ClusterIndex>,
    deployment_index: Mutex<DeploymentIndex>,
    /// `reconcile::status_writer` records each heartbeat here.
    pub liveness: Mutex<Liveness>,
    pub status_queue: StatusQueue,

    /// From `fetch` to `source`: the result of reading each source.
    pub sync_reports: WatchedMap<SourceKey, SyncReport>,
    /// From `fetch` to `source`: the latest good commit that is retained for a rollback.
    pub retained_commits: WatchedMap<SourceKey, RetainedCommit>,
    /// From `fetch` to `deployment`: whether all of a commit's Bundles are written.
    pub write_progress: WatchedMap<SourceKey, WriteProgress>,
    /// From `source` to `deployment`: the removals of each Bundle that the deletion brake allows.
    pub allowed_removals: WatchedMap<Key, AllowedRemovals>,
    /// From `source` to `fetch`: the UIDs of the Bundles that have left git and that the brake lets go.
    pub deletable_bundles: WatchedMap<SourceKey, BTreeSet<String>>,
    /// From `notification` to `source`: the notifications that were delivered.
    pub notification_deliveries: WatchedMap<SourceKey, NotificationDeliveries>,
    /// From `commit_status` to `source`: the statuses that the git host has accepted.
    pub commit_status_deliveries: WatchedMap<SourceKey, CommitStatusDeliveries>,
    /// From `fetch` to `images`: the commit of each GitRepo that new tags may be put on.
    pub image_sources: WatchedMap<SourceKey, ImageSource>,
    /// From `images` to `source`: what was pushed, or why not.
    pub image_reports: WatchedMap<SourceKey, ImageReport>,
    /// From `cluster` to `status_writer`: conditions to show on a Cluster.
    pub cluster_conditions: WatchedMap<Key, Vec<Condition>>,
}

impl Context {
    /// Returns once every cache is complete, so that no reconciler takes an empty one for a deletion.
    pub async fn start(client: Client, namespace: String, shard: String) -> anyhow::Result<Arc<Self>> {
        let all = watcher::Config::default;
        let own = || shard_config(&shard);
        // The default shard writes the status of Clusters, which shows the held removals of every shard.
        let visible_removals = if shard.is_empty() { all() } else { own() };
        let clusters = Cache::start_with_view(&client, None, all(), without_apis);
        let cluster_groups = Cache::start(&client, None, all());
        let policies = Cache::start(&client, None, all());
        let restrictions = Cache::start(&client, None, all());
        let secrets = Cache::start(&client, None, all().fields("type!=helm.sh/release.v1"));
        let context = Self {
            artifacts: Artifacts::new(client.clone(), secrets.clone(), policies.clone(), restrictions.clone()),
            git_repos: Cache::start(&client, None, own()),
            helm_ops: Cache::start(&client, None, own()),
            // Bundles hold their files, so a page of them can be large.
            bundles: Cache::start(&client, None, own().page_size(50)),
            cluster_index: ClusterIndex::new(clusters.clone(), cluster_groups.clone()),
            clusters,
            cluster_groups,
            policies,
            restrictions,
            secrets,
            removals: Cache::start_with_view(&client, None, visible_removals, without_options),
            deployment_index: Mutex::default(),
            liveness: Mutex::default(),
            status_queue: StatusQueue::new(shard.is_empty()),
            sync_reports: WatchedMap::default(),
            retained_commits: WatchedMap::default(),
            write_progress: WatchedMap::default(),
            image_sources: WatchedMap::default(),
            image_reports: WatchedMap::default(),
            allowed_removals: WatchedMap::default(),
            deletable_bundles: WatchedMap::default(),
            notification_deliveries: WatchedMap::default(),
            commit_status_deliveries: WatchedMap::default(),
            cluster_conditions: WatchedMap::default(),
            settings: settings::watch(&client, &namespace).await?,
            client,
            namespace,
            shard,
        };
        tokio::join!(
            context.git_repos.ready(),
            context.helm_ops.ready(),
            context.bundles.ready(),
            context.clusters.ready(),
            context.cluster_groups.ready(),
            context.policies.ready(),
            context.restrictions.ready(),
            context.secrets.ready(),
            context.removals.ready(),
        );
        Ok(Arc::new(context))
    }

    /// Holds the index's lock while `read` runs, so `read` must be quick.
    pub fn read_index<T>(&self, read: impl FnOnce(&DeploymentIndex) -> T) -> T {
        read(&self.deployment_index.lock())
    }

    /// Changes the index, and queues every status that the change makes outdated.
    pub fn update_index<T>(&self, update: impl FnOnce(&mut DeploymentIndex) -> T) -> T {
        let mut index = self.deployment_index.lock();
        let result = update(&mut index);
        let outdated = index.take_outdated_statuses();
        drop(index);
        for (key, urgency) in outdated {
            self.status_queue.add(key, urgency);
        }
        result
    }

    pub fn source_state(&self, source: Option<&SourceKey>) -> SourceState {
        let Some(source) = source else { return SourceState::Never };
        let state = |metadata: &ObjectMeta, settings: &Option<DeletionBrake>| {
            let settings = settings.clone().unwrap_or_default();
            if metadata.deletion_timestamp.is_some() {
                SourceState::BeingDeleted(settings)
            } else {
                SourceState::Live(settings)
            }
        };
        let found = match source.kind {
            SourceKind::GitRepo => {
                self.git_repos.get(&source.key).map(|found| state(&found.metadata, &found.spec.deletion_brake))
            }
            SourceKind::HelmOp => {
                self.helm_ops.get(&source.key).map(|found| state(&found.metadata, &found.spec.deletion_brake))
            }
        };
        found.unwrap_or(SourceState::Missing)
    }

    pub fn bundles_of(&self, source: &SourceKey) -> Vec<Arc<Bundle>> {
        let mut bundles = self.bundles.in_namespace(&source.key.namespace);
        bundles.retain(|bundle| labels::source_of(&**bundle) == Some((source.kind, &source.key.name)));
        bundles
    }

    pub fn is_default_shard(&self) -> bool {
        self.shard.is_empty()
    }

    pub fn is_of_this_shard(&self, object: &impl Resource) -> bool {
        labels::get(object, labels::SHARD).unwrap_or_default() == self.shard
    }

    pub fn is_rolling_back(&self, source: &SourceKey) -> bool {
        self.sync_reports.get(source).is_some_and(|report| report.rollback.is_some())
    }

    pub fn rules(&self, namespace: &str) -> Rules {
        Rules::new(&self.policies.in_namespace(namespace), &self.restrictions.in_namespace(namespace))
    }

    /// Tells `reconcile::source` what was read. Report a new version as in progress before writing any of its Bundles.
    pub fn report_sync(&self, source: &SourceKey, report: SyncReport) {
        self.sync_reports.update(source, |stored| *stored = report);
    }

    /// Has `reconcile::status_writer`, which alone writes a Cluster's conditions, show this one.
    pub fn set_cluster_condition(&self, cluster: &Key, condition: Condition) {
        self.cluster_conditions.update(cluster, |conditions| {
            match conditions.iter_mut().find(|old| old.r#type == condition.r#type) {
                Some(old) => *old = condition,
                None => conditions.push(condition),
            }
        });
    }
}

/// Only `fleetctl plan` reads that list, and it is most of a Cluster.
fn without_apis(mut cluster: Cluster) -> Cluster {
    cluster.status.agent.apis = Vec::new();
    cluster
}

/// Watches the objects that belong to a shard.
pub fn shard_config(shard: &str) -> watcher::Config {
    let selector = if shard.is_empty() { format!("!{}", labels::SHARD) } else { format!("{}={shard}", labels::SHARD) };
    watcher::Config::default().labels(&selector)
}

fn without_options(mut removal: BundleRemoval) -> BundleRemoval {
    removal.spec.options = Default::default();
    removal
}
