//! Prometheus metrics under Fleet's names. Gauges are read from the caches at each scrape, so none can go stale.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use fleet_crds::{BundleState, BundleSummary, Cluster, ClusterStatus, Key, ResourceCounts, SourceStatus, labels};
use fleet_runtime::Cache;
use kube::{Resource, ResourceExt};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::compact::Deployments;
use crate::hub::Hub;

type Labels = Vec<(&'static str, String)>;
type Field<T> = (&'static str, fn(&T) -> i64);

/// Serves no samples until this process leads.
#[derive(Clone, Default)]
pub struct Endpoint(Arc<OnceLock<Registry>>);

/// Counts the work done for each GitRepo.
#[derive(Clone)]
pub struct Activity {
    polls: Timed,
    reads: Timed,
    latest_read: Family<Labels, Gauge<f64, std::sync::atomic::AtomicU64>>,
}

#[derive(Clone)]
struct Timed {
    successes: Family<Labels, Counter>,
    failures: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram, fn() -> Histogram>,
}

impl Endpoint {
    pub fn router(&self) -> Router {
        let registry = self.0.clone();
        let scrape = async move || {
            let mut body = String::new();
            // Writing to a string cannot fail.
            let _ = text::encode(&mut body, registry.get().unwrap_or(&Registry::default()));
            ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
        };
        Router::new().route("/metrics", get(scrape))
    }

    pub fn publish(&self, hub: Arc<Hub>, deployments: Deployments) {
        let mut registry = Registry::with_prefix("fleet");
        let Activity { polls, reads, latest_read } = &hub.activity;
        polls.register(
            &mut registry,
            "gitrepo_fetch_latest_commit",
            "gitrepo_fetch_latest_commit",
            "Polls of the repository",
        );
        reads.register(&mut registry, "gitjobs_created", "gitjob", "Reads of a commit");
        registry.register("gitjob_duration_seconds_gauge", "Duration of the latest read", latest_read.clone());
        registry.register_collector(Box::new(Objects { hub, deployments }));
        let _ = self.0.set(registry);
    }
}

impl Default for Activity {
    fn default() -> Self {
        let timed = || Timed {
            successes: Family::default(),
            failures: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 4.0, 8))),
        };
        Self { polls: timed(), reads: timed(), latest_read: Family::default() }
    }
}

impl Activity {
    pub fn polled(&self, git_repo: &Key, took: Duration, succeeded: bool) {
        self.polls.record(&named(git_repo), took, succeeded);
    }

    pub fn read(&self, git_repo: &Key, took: Duration, succeeded: bool) {
        self.reads.record(&named(git_repo), took, succeeded);
        self.latest_read.get_or_create(&named(git_repo)).set(took.as_secs_f64());
    }

    pub fn forget(&self, git_repo: &Key) {
        let labels = named(git_repo);
        self.latest_read.remove(&labels);
        for timed in [&self.polls, &self.reads] {
            timed.successes.remove(&labels);
            timed.failures.remove(&labels);
            timed.seconds.remove(&labels);
        }
    }
}

impl Timed {
    fn record(&self, labels: &Labels, took: Duration, succeeded: bool) {
        if succeeded { &self.successes } else { &self.failures }.get_or_create(labels).inc();
        self.seconds.get_or_create(labels).observe(took.as_secs_f64());
    }

    fn register(&self, registry: &mut Registry, counter: &str, histogram: &str, what: &str) {
        registry.register(format!("{counter}_success"), format!("{what} that succeeded"), self.successes.clone());
        registry.register(format!("{counter}_failure"), format!("{what} that failed"), self.failures.clone());
        registry.register(
            format!("{histogram}_duration_seconds"),
            format!("{what}, by duration"),
            self.seconds.clone(),
        );
    }
}

struct Objects {
    hub: Arc<Hub>,
    deployments: Deployments,
}

const SOURCE: &[Field<SourceStatus>] = &[
    ("desired_ready_clusters", |status| status.desired_ready_clusters),
    ("ready_clusters", |status| status.ready_clusters),
    ("resources_desired_ready", |status| status.resource_counts.desired_ready),
    ("resources_ready", |status| status.resource_counts.ready),
    ("resources_not_ready", |status| status.resource_counts.not_ready),
    ("resources_missing", |status| status.resource_counts.missing),
    ("resources_modified", |status| status.resource_counts.modified),
    ("resources_orphaned", |status| status.resource_counts.orphaned),
    ("resources_unknown", |status| status.resource_counts.unknown),
    ("resources_wait_applied", |status| status.resource_counts.wait_applied),
];
const BUNDLE: &[Field<BundleSummary>] = &[
    ("desired_ready", |summary| summary.desired_ready),
    ("ready", |summary| summary.ready),
    ("not_ready", |summary| summary.not_ready),
    ("pending", |summary| summary.pending),
    ("modified", |summary| summary.modified),
    ("out_of_sync", |summary| summary.out_of_sync),
    ("wait_applied", |summary| summary.wait_applied),
    ("err_applied", |summary| summary.err_applied),
    ("offline", |summary| summary.offline),
];
const CLUSTER: &[Field<ClusterStatus>] = &[
    ("desired_ready_git_repos", |status| status.desired_ready_git_repos),
    ("ready_git_repos", |status| status.ready_git_repos),
    ("desired_ready_helm_ops", |status| status.desired_ready_helm_ops),
    ("ready_helm_ops", |status| status.ready_helm_ops),
    ("resources_count_desiredready", |status| status.resource_counts.desired_ready),
];
const GROUP: &[Field<fleet_crds::ClusterGroupStatus>] = &[
    ("cluster_count", |status| status.cluster_count),
    ("non_ready_cluster_count", |status| status.non_ready_cluster_count),
    ("bundle_desired_ready", |status| status.summary.desired_ready),
    ("bundle_ready", |status| status.summary.ready),
    ("resource_count_desired_ready", |status| status.resource_counts.desired_ready),
];
const RESOURCES: &[Field<ResourceCounts>] = &[
    ("ready", |counts| counts.ready),
    ("notready", |counts| counts.not_ready),
    ("missing", |counts| counts.missing),
    ("modified", |counts| counts.modified),
    ("orphaned", |counts| counts.orphaned),
    ("unknown", |counts| counts.unknown),
    ("waitapplied", |counts| counts.wait_applied),
];

impl Collector for Objects {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (hub, encoder) = (&self.hub, &mut encoder);
        let all_states = BundleState::WORST_FIRST.map(|state| state.to_string());

        let git_repos = rows(&hub.git_repos, |each| {
            let spec = &each.spec;
            vec![
                ("repo", fleet_http::redact(&spec.repo)),
                ("branch", spec.branch.clone()),
                ("paths", spec.paths.join(";")),
            ]
        });
        gauges(encoder, "gitrepo", &git_repos, |each| &each.status.common, SOURCE)?;
        let helm_ops = rows(&hub.helm_ops, |each| {
            let helm = each.spec.bundle.options.helm.clone().unwrap_or_default();
            vec![
                ("repo", fleet_http::redact(&helm.repo)),
                ("chart", fleet_http::redact(&helm.chart)),
                ("version", each.status.version.clone()),
            ]
        });
        gauges(encoder, "helmop", &helm_ops, |each| &each.status.common, SOURCE)?;

        let bundles = rows(&hub.bundles, |each| {
            vec![
                label("commit", each, labels::COMMIT),
                label("repo", each, labels::REPO_NAME),
                generation(each),
                ("state", each.status.summary.worst().to_string()),
            ]
        });
        gauges(encoder, "bundle", &bundles, |each| &each.status.summary, BUNDLE)?;
        states(encoder, "bundle", &bundles, &all_states)?;

        let deployments = self.deployments.list().into_iter().map(|compact| compact.whole());
        let own = deployments.filter(|each| hub.is_of_this_shard(each));
        let samples = own.map(|each| {
            let names = [
                ("cluster_name", labels::CLUSTER),
                ("cluster_namespace", labels::CLUSTER_NAMESPACE),
                ("repo", labels::REPO_NAME),
                ("commit", labels::COMMIT),
                ("bundle", labels::BUNDLE_NAME),
                ("bundle_namespace", labels::BUNDLE_NAMESPACE),
            ];
            let mut all = named(&Key::of(&each));
            all.extend(names.map(|(name, key)| label(name, &each, key)));
            all.extend([generation(&each), ("state", each.state().to_string())]);
            (all, 1)
        });
        // One sample each: a zero for every other state would be most of a large fleet's scrape.
        gauge(encoder, "bundledeployment_state", samples)?;

        if !hub.is_default_shard() {
            return Ok(());
        }
        let clusters = rows(&hub.clusters, |each| {
            let names = [
                label("cluster_name", each, "management.cattle.io/cluster-name"),
                label("cluster_display_name", each, labels::CLUSTER_DISPLAY_NAME),
            ];
            names.into_iter().chain([generation(each), ("state", cluster_state(each).into())]).collect()
        });
        gauges(encoder, "cluster", &clusters, |each| &each.status, CLUSTER)?;
        gauges(encoder, "cluster_resources_count", &clusters, |each| &each.status.resource_counts, RESOURCES)?;
        states(
            encoder,
            "cluster",
            &clusters,
            &["Ready", "NotReady", ClusterStatus::WAIT_CHECK_IN, ClusterStatus::OFFLINE].map(String::from),
        )?;
        let groups = rows(&hub.cluster_groups, |each| {
            vec![
                generation(each),
                ("state", if each.status.non_ready_cluster_count == 0 { "Ready" } else { "NotReady" }.into()),
            ]
        });
        gauges(encoder, "cluster_group", &groups, |each| &each.status, GROUP)?;
        gauges(encoder, "cluster_group_resource_count", &groups, |each| &each.status.resource_counts, RESOURCES)?;
        states(encoder, "cluster_group", &groups, &["Ready", "NotReady"].map(String::from))
    }
}

impl fmt::Debug for Objects {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Objects")
    }
}

fn rows<K: crate::finalizers::Kind>(cache: &Cache<K>, labels: impl Fn(&K) -> Labels) -> Vec<(Labels, Arc<K>)> {
    let row = |object: Arc<K>| ([named(&Key::of(&*object)), labels(&object)].concat(), object);
    cache.list().into_iter().map(row).collect()
}

fn gauges<K, T>(
    encoder: &mut DescriptorEncoder,
    prefix: &str,
    rows: &[(Labels, Arc<K>)],
    part: fn(&K) -> &T,
    fields: &[Field<T>],
) -> fmt::Result {
    fields.iter().try_for_each(|(name, value)| {
        gauge(
            encoder,
            &format!("{prefix}_{name}"),
            rows.iter().map(|(labels, object)| (labels.clone(), value(part(object)))),
        )
    })
}

/// 1 for the state in a row's last label, and 0 for each other state.
fn states<K>(encoder: &mut DescriptorEncoder, prefix: &str, rows: &[(Labels, Arc<K>)], all: &[String]) -> fmt::Result {
    let samples = rows.iter().filter_map(|(labels, _)| labels.split_last()).flat_map(|((_, actual), others)| {
        all.iter().map(move |state| ([others, &[("state", state.clone())]].concat(), i64::from(state == actual)))
    });
    gauge(encoder, &format!("{prefix}_state"), samples)
}

fn gauge(encoder: &mut DescriptorEncoder, name: &str, mut samples: impl Iterator<Item = (Labels, i64)>) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, "From the object's status.", None, MetricType::Gauge)?;
    samples.try_for_each(|(labels, value)| ConstGauge::new(value).encode(family.encode_family(&labels)?))
}

fn cluster_state(cluster: &Cluster) -> &str {
    match cluster.status.display.state.as_str() {
        "" => "Ready",
        state @ (ClusterStatus::WAIT_CHECK_IN | ClusterStatus::OFFLINE) => state,
        _ => "NotReady",
    }
}

fn named(key: &Key) -> Labels {
    vec![("name", key.name.to_string()), ("namespace", key.namespace.to_string())]
}

fn label(name: &'static str, object: &impl Resource, key: &str) -> (&'static str, String) {
    (name, object.labels().get(key).cloned().unwrap_or_default())
}

fn generation(object: &impl Resource) -> (&'static str, String) {
    ("generation", object.meta().generation.unwrap_or_default().to_string())
}
