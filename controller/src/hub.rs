//! What every part of the controller shares: the client, the watched objects, and the notes bound for status.
//!
//! ```text
//! GitRepo, HelmOp ── sources ─► Bundle ─┬─ deployments ─► BundleDeployment, Content, BundleRemoval
//! Cluster, ClusterGroup, Schedule ──────┘        │                │
//!        ▲                                       ▼                ▼
//!        └────────────── status ◄──────────── ledger ◄──── agents' reports
//! ```

use std::sync::Arc;

use fleet_bundle::policy::Rules;
use fleet_crds::{Bundle, Cluster, ClusterGroup, Condition, GitRepo, GitRepoRestriction, HelmOp, Key, Policy, labels};
use fleet_runtime::Cache;
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Client, Resource};

use crate::brake::Brake;
use crate::history::History;
use crate::metrics::Activity;
use crate::notes::Notes;
use crate::settings;
use crate::sync_report::{SourceKey, SyncReport, Written};

pub struct Hub {
    pub client: Client,
    /// The controller's own namespace.
    pub namespace: String,
    /// Empty for the default instance, which alone looks after clusters and what all shards share.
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
    pub brake: Brake,
    pub history: History,
    pub activity: Activity,
    pub sync_reports: Notes<SourceKey, SyncReport>,
    pub written: Notes<SourceKey, Written>,
    pub cluster_conditions: Notes<Key, Vec<Condition>>,
}

impl Hub {
    /// Returns once every cache is complete, so that no reconciler takes an empty one for a deletion.
    pub async fn start(client: Client, namespace: String, shard: String) -> anyhow::Result<Arc<Self>> {
        let (all, own) = (watcher::Config::default, || shard_config(&shard));
        let hub = Self {
            git_repos: Cache::start(&client, None, own()),
            helm_ops: Cache::start(&client, None, own()),
            // Bundles hold their files, so a page of them can be large.
            bundles: Cache::start(&client, None, own().page_size(50)),
            clusters: Cache::start_with_view(&client, None, all(), without_apis),
            cluster_groups: Cache::start(&client, None, all()),
            policies: Cache::start(&client, None, all()),
            restrictions: Cache::start(&client, None, all()),
            secrets: Cache::start(&client, None, all().fields("type!=helm.sh/release.v1")),
            brake: Brake::start(&client, &shard),
            history: History::default(),
            activity: Activity::default(),
            sync_reports: Notes::default(),
            written: Notes::default(),
            cluster_conditions: Notes::default(),
            settings: settings::watch(&client, &namespace).await?,
            client,
            namespace,
            shard,
        };
        tokio::join!(
            hub.git_repos.ready(),
            hub.helm_ops.ready(),
            hub.bundles.ready(),
            hub.clusters.ready(),
            hub.cluster_groups.ready(),
            hub.policies.ready(),
            hub.restrictions.ready(),
            hub.secrets.ready(),
            hub.brake.orders.ready(),
        );
        Ok(Arc::new(hub))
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

    /// Tells the roll-up what was read. Report a new version as in progress before writing any of its Bundles.
    pub fn report_sync(&self, source: &SourceKey, report: SyncReport) {
        self.sync_reports.update(source, |stored| *stored = report);
    }

    /// Has the roll-up, which alone writes a Cluster's conditions, show this one.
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
