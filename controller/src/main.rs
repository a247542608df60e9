//! Turns git repositories into a BundleDeployment per cluster, and reports their state on the GitRepo.
//!
//! ```text
//! GitRepo, HelmOp ─► reconcile/fetch ─► Bundle ─► reconcile/deployment ─► BundleDeployment ─► agent
//!    ▲                                                     │ desired state        │ reported state
//!    └─ status, Ready ◄─ reconcile/source ◄─ index ◄───────┴──────────────────────┘
//! ```
//!
//! Each module imports only modules that are listed below it.
//!
//! | Module | Job |
//! |---|---|
//! | `reconcile` | The control loops, one module for each job. None imports another |
//! | `readiness` | When the pod is ready |
//! | `metrics` | Prometheus metrics |
//! | `version_store`, `content_store` | The Secrets that hold Bundles' earlier versions; the Contents that hold their files |
//! | `context` | What the loops share: the client, the caches, the indexes and their messages to each other |
//! | `artifacts` | The files of Bundles in OCI storage |
//! | `removal` | Pure. **Decides every deletion** of a Bundle, a BundleDeployment or an artifact |
//! | `history` | Pure. The versions of each Bundle, which of them have gone bad, and the record of commits and actions |
//! | `status` | Pure. Computes each status. **Ready is decided** in `status/source/ready.rs` |
//! | `status_queue` | Says when a changed status is written |
//! | `index` | What is desired and reported on each cluster, with running totals |
//! | `compat` | All that exists only for Fleet's agents, and for objects that Fleet stored |
//! | `api`, `settings` | Helpers for the Kubernetes API; the controller's ConfigMap |

mod api;
mod artifacts;
mod compat;
mod content_store;
mod context;
mod history;
mod index;
mod metrics;
mod readiness;
mod reconcile;
#[cfg(test)]
mod released_format;
mod removal;
mod settings;
mod status;
mod status_queue;
mod version_store;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Parser;
use fleet_runtime::process::{self, Process, Restart};
use futures::future::OptionFuture;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::compat::check_in::CheckInCleanup;
use crate::context::Context;
use crate::metrics::Activity;
use crate::reconcile::cluster::{self, Registry};
use crate::reconcile::deployment::DeploymentReconciler;
use crate::reconcile::schedule::Schedules;
use crate::reconcile::source::SourceReconciler;
use crate::reconcile::status_writer::StatusWriter;
use crate::reconcile::{action, fetch, images, notification};

/// The hub of fleet-rs. It runs in the management cluster.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    process: process::Flags,

    #[command(flatten)]
    fetch: fetch::Options,

    /// Take webhooks at this address.
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,

    /// Serve Prometheus metrics at /metrics on this address. It is apart from webhooks, which are often public.
    #[arg(long, value_name = "IP:PORT")]
    metrics_listen: Option<SocketAddr>,

    /// Handle only the GitRepos, HelmOps and Bundles labelled fleet.cattle.io/shard-ref=ID.
    #[arg(long, default_value = "", hide_default_value = true, value_name = "ID")]
    shard_id: String,
}

fn main() -> ExitCode {
    fleet_runtime::tune_allocator(2);
    let arguments = Arguments::parse();
    process::run(arguments.process.clone(), async |process| {
        let definitions = fleet_crds::definitions::PLURALS;
        process::require_crds(&process.client, definitions).await?;
        let is_leader = AtomicBool::new(false);
        let is_default_shard = arguments.shard_id.is_empty();
        let lease_duration = Duration::from_secs(arguments.process.leader_lease_seconds.into());
        let become_ready = async {
            if is_default_shard {
                readiness::until_bootstrapped(&process, lease_duration, &is_leader).await?;
            }
            process.readiness.set(Ok(()));
            anyhow::Ok(())
        };
        let dash = if is_default_shard { "" } else { "-" };
        let lease = format!("{}{dash}{}", fleet_registration::CONTROLLER_LEASE, arguments.shard_id);
        // A Service sends webhooks to standbys too.
        let webhooks = fetch::webhooks::router(process.client.clone(), process.namespace.clone());
        let metrics = metrics::Endpoint::default();
        let metrics_server =
            OptionFuture::from(arguments.metrics_listen.map(|address| serve(address, metrics.router())));
        let webhook_server = OptionFuture::from(arguments.listen.map(|address| serve(address, webhooks)));
        let lead = async {
            is_leader.store(true, Ordering::Relaxed);
            run_reconcilers(&process, arguments, &metrics).await
        };
        tokio::select! {
            Err(error) = become_ready => Err(error),
            Some(ended) = metrics_server => ended,
            Some(ended) = webhook_server => ended,
            ended = process.lead_visibly(&lease, lead) => ended,
        }
    })
}

/// Runs every reconciler until one of them fails.
async fn run_reconcilers(process: &Process, arguments: Arguments, metrics: &metrics::Endpoint) -> Result<()> {
    let context = Context::start(process.client.clone(), process.namespace.clone(), arguments.shard_id).await?;
    let activity = Activity::default();

    // The order matters. Closed deployment windows are known before any Bundle is targeted, and the index knows every
    // deployment and open removal before any status is computed.
    let schedules = Schedules::start(context.clone()).await;
    let deployments = DeploymentReconciler::start(context.clone(), schedules.namespace_waker()).await;
    let status_writer = StatusWriter::start(context.clone());
    let sources = SourceReconciler::start(context.clone(), activity.clone());
    metrics.publish(context.clone(), &activity, deployments.deployments.clone());
    let check_in_cleanup = CheckInCleanup {
        client: context.client.clone(),
        shard: context.shard.clone(),
        clusters: context.clusters.clone(),
        deployments: deployments.deployments.clone(),
        removals: deployments.removals.clone(),
    };

    let mut tasks: JoinSet<Result<()>> = JoinSet::new();
    tasks.spawn(until_restored(&context, &deployments));
    tasks.spawn(check_in_cleanup.run());
    tasks.spawn(status_writer.run());
    tasks.spawn(sources.run());
    tasks.spawn(fetch::run(context.clone(), deployments.contents.clone(), activity, arguments.fetch));
    tasks.spawn(deployments.clone().run());
    tasks.spawn(schedules.run());
    tasks.spawn(action::run(context.clone()));
    tasks.spawn(notification::run(context.clone()));
    tasks.spawn(reconcile::commit_status::run(context.clone()));
    tasks.spawn(images::run(context.clone()));

    if context.is_default_shard() {
        tasks.spawn(reconcile::artifacts::run(context.clone(), deployments.deployments.clone()));
        let registry = Registry::start(context.clone(), process.config.cluster_url.to_string()).await;
        let shared = registry.clone();
        tasks.spawn(async move { cluster::agents::run(shared).await });
        tasks.spawn(async move { cluster::registration::run(registry).await });
    }

    while let Some(ended) = tasks.join_next().await {
        ended.context("a part of the controller crashed")??;
    }
    Ok(())
}

/// Restarts the controller when etcd is restored from a backup. All that it holds in memory assumes that generations
/// only rise.
fn until_restored(context: &Context, reconciler: &DeploymentReconciler) -> impl Future<Output = Result<()>> + use<> {
    let restored = CancellationToken::new();
    context.git_repos.stop_at_restore(&restored);
    context.helm_ops.stop_at_restore(&restored);
    context.bundles.stop_at_restore(&restored);
    context.clusters.stop_at_restore(&restored);
    reconciler.deployments.stop_at_restore(&restored);
    reconciler.removals.stop_at_restore(&restored);
    async move {
        restored.cancelled().await;
        Err(Restart("the hub has been restored to an earlier state").into())
    }
}

async fn serve(address: SocketAddr, routes: axum::Router) -> Result<()> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("failed to listen on {address}"))?;
    Ok(axum::serve(listener, routes).await?)
}
