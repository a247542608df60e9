//! Gauges for the status of each object. They are read from the caches at each scrape, so none can go stale.

use std::fmt;
use std::sync::Arc;

use fleet_crds::condition::READY;
use fleet_crds::{BundleState, BundleSummary, Cluster, ClusterStatus, Key, ResourceCounts, SourceStatus, labels};
use fleet_runtime::Cache;
use kube::{Resource, ResourceExt};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;

use super::labels::{Labels, named};
use super::states::{self, Family};
use crate::api::Kind;
use crate::context::Context;
use crate::index::compact::Deployments;

type Field<T> = (&'static str, fn(&T) -> i64);

pub struct StatusGauges {
    pub context: Arc<Context>,
    pub deployments: Deployments,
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

impl Collector for StatusGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let context = &self.context;
        let encoder = &mut encoder;
        let all_states = BundleState::WORST_FIRST.map(|state| state.to_string());

        let leader = (vec![("shard", context.shard.clone())], 1);
        encode(
            encoder,
            Family {
                name: "controller_leader",
                help: "Always 1. Only the leader of a shard serves it.",
                samples: vec![leader],
            },
        )?;
        let snapshot = states::snapshot(context, &self.deployments);
        for family in states::of_sources(&snapshot) {
            encode(encoder, family)?;
        }

        let git_repos = rows(&context.git_repos, |each| {
            let spec = &each.spec;
            vec![
                ("repo", fleet_http::redact(&spec.repo)),
                ("branch", spec.branch.clone()),
                ("paths", spec.paths.join(";")),
            ]
        });
        gauges(encoder, "gitrepo", &git_repos, |each| &each.status.common, SOURCE)?;
        let helm_ops = rows(&context.helm_ops, |each| {
            let helm = each.spec.bundle.options.helm.clone().unwrap_or_default();
            vec![
                ("repo", fleet_http::redact(&helm.repo)),
                ("chart", fleet_http::redact(&helm.chart)),
                ("version", each.status.version.clone()),
            ]
        });
        gauges(encoder, "helmop", &helm_ops, |each| &each.status.common, SOURCE)?;

        let bundles = rows(&context.bundles, |each| {
            vec![
                label("commit", each, labels::COMMIT),
                label("repo", each, labels::REPO_NAME),
                generation(each),
                ("state", each.status.summary.worst().to_string()),
            ]
        });
        gauges(encoder, "bundle", &bundles, |each| &each.status.summary, BUNDLE)?;
        state_gauge(encoder, "bundle", &bundles, &all_states)?;

        let deployments = self.deployments.list().into_iter().map(|compact| compact.to_deployment());
        let own = deployments.filter(|each| context.is_of_this_shard(each));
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

        if !context.is_default_shard() {
            return Ok(());
        }
        for family in states::of_clusters(&snapshot) {
            encode(encoder, family)?;
        }
        let clusters = rows(&context.clusters, |each| {
            let names = [
                label("cluster_name", each, "management.cattle.io/cluster-name"),
                label("cluster_display_name", each, labels::CLUSTER_DISPLAY_NAME),
            ];
            names.into_iter().chain([generation(each), ("state", cluster_state(each).into())]).collect()
        });
        gauges(encoder, "cluster", &clusters, |each| &each.status, CLUSTER)?;
        gauges(encoder, "cluster_resources_count", &clusters, |each| &each.status.resource_counts, RESOURCES)?;
        state_gauge(
            encoder,
            "cluster",
            &clusters,
            &["Ready", "NotReady", ClusterStatus::WAIT_CHECK_IN, ClusterStatus::OFFLINE].map(String::from),
        )?;
        let groups = rows(&context.cluster_groups, |each| {
            vec![
                generation(each),
                ("state", if each.status.non_ready_cluster_count == 0 { "Ready" } else { "NotReady" }.into()),
            ]
        });
        gauges(encoder, "cluster_group", &groups, |each| &each.status, GROUP)?;
        gauges(encoder, "cluster_group_resource_count", &groups, |each| &each.status.resource_counts, RESOURCES)?;
        state_gauge(encoder, "cluster_group", &groups, &["Ready", "NotReady"].map(String::from))
    }
}

impl fmt::Debug for StatusGauges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("StatusGauges")
    }
}

fn rows<K: Kind>(cache: &Cache<K>, labels: impl Fn(&K) -> Labels) -> Vec<(Labels, Arc<K>)> {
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
fn state_gauge<K>(
    encoder: &mut DescriptorEncoder,
    prefix: &str,
    rows: &[(Labels, Arc<K>)],
    all: &[String],
) -> fmt::Result {
    let samples = rows.iter().filter_map(|(labels, _)| labels.split_last()).flat_map(|((_, actual), others)| {
        all.iter().map(move |state| ([others, &[("state", state.clone())]].concat(), i64::from(state == actual)))
    });
    gauge(encoder, &format!("{prefix}_state"), samples)
}

fn gauge(encoder: &mut DescriptorEncoder, name: &str, samples: impl Iterator<Item = (Labels, i64)>) -> fmt::Result {
    encode_samples(encoder, name, "From the object's status.", samples)
}

fn encode(encoder: &mut DescriptorEncoder, family: Family) -> fmt::Result {
    encode_samples(encoder, family.name, family.help, family.samples.into_iter())
}

fn encode_samples(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    mut samples: impl Iterator<Item = (Labels, i64)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    samples.try_for_each(|(labels, value)| ConstGauge::new(value).encode(family.encode_family(&labels)?))
}

fn cluster_state(cluster: &Cluster) -> &str {
    let status = &cluster.status;
    // Fleet's hub calls a Cluster Ready before its first check-in, so the condition alone does not tell.
    if status.agent.last_seen.is_none() {
        ClusterStatus::WAIT_CHECK_IN
    } else if status.is_offline() {
        ClusterStatus::OFFLINE
    } else if status.conditions.is_true(READY) {
        "Ready"
    } else {
        "NotReady"
    }
}

fn label(name: &'static str, object: &impl Resource, key: &str) -> (&'static str, String) {
    (name, object.labels().get(key).cloned().unwrap_or_default())
}

fn generation(object: &impl Resource) -> (&'static str, String) {
    ("generation", object.meta().generation.unwrap_or_default().to_string())
}
