//! Turns git repositories into a BundleDeployment per cluster and rolls their status up.

mod agent_standing;
mod agents;
mod brake;
mod compact;
mod deployments;
mod finalizers;
mod fleets_agents;
mod history;
mod hub;
mod image_scans;
mod ledger;
mod metrics;
mod notes;
mod registration;
#[cfg(test)]
mod released_format;
mod roster;
mod schedules;
mod settings;
mod sources;
mod status;
mod sync_report;

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use fleet_runtime::process::{self, Process, StartOver};
use futures::future::OptionFuture;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::deployments::Deployer;
use crate::hub::Hub;
use crate::roster::Roster;
use crate::schedules::Schedules;
use crate::status::RollUp;

/// The hub of fleet-rs. It runs in the management cluster.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    process: process::Flags,

    #[command(flatten)]
    sources: sources::Options,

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
    fleet_runtime::limit_arenas(2);
    let arguments = Arguments::parse();
    process::run(arguments.process.clone(), async |process| {
        let definitions = fleet_crds::definitions::PLURALS;
        process::require_crds(&process.client, definitions).await?;
        // A standby is ready too, or a rolling update could never replace the leader.
        process.readiness.set(Ok(()));
        let dash = if arguments.shard_id.is_empty() { "" } else { "-" };
        let lease = format!("{}{dash}{}", fleet_install::CONTROLLER_LEASE, arguments.shard_id);
        // A Service sends webhooks to standbys too.
        let webhooks = sources::webhooks::router(process.client.clone(), process.namespace.clone());
        let metrics = metrics::Endpoint::default();
        tokio::select! {
            Some(ended) = OptionFuture::from(arguments.metrics_listen.map(|address| serve(address, metrics.router()))) => ended,
            Some(ended) = OptionFuture::from(arguments.listen.map(|address| serve(address, webhooks))) => ended,
            ended = process.lead(&lease, work(&process, arguments, &metrics)) => ended,
        }
    })
}

/// Runs every part until one of them fails.
async fn work(process: &Process, arguments: Arguments, metrics: &metrics::Endpoint) -> Result<()> {
    let hub = Hub::start(process.client.clone(), process.namespace.clone(), arguments.shard_id).await?;
    let mut parts: JoinSet<Result<()>> = JoinSet::new();

    let roster = Roster::new(hub.clone());
    let roll_up = RollUp::new(hub.clone(), roster.clone());
    let schedules = Schedules::start(hub.clone(), roster.clone()).await;
    let deployer = Deployer::start(hub.clone(), roster, roll_up.clone(), schedules.clone()).await;
    parts.spawn(until_restored(&hub, &deployer));
    metrics.publish(hub.clone(), deployer.deployments.clone());
    parts.spawn(fleets_agents::run(hub.clone(), deployer.deployments.clone(), deployer.orders.clone()));
    parts.spawn(roll_up.run());
    parts.spawn(sources::run(hub.clone(), deployer.contents.clone(), arguments.sources));
    parts.spawn(deployer.run());
    parts.spawn(schedules.run());
    parts.spawn(history::notifier::run(hub.clone()));
    parts.spawn(image_scans::run(hub.clone()));

    if hub.is_default_shard() {
        let registry = registration::Registry::start(hub.clone(), process.config.cluster_url.to_string()).await;
        let shared = registry.clone();
        parts.spawn(async move { agents::run(shared).await });
        parts.spawn(async move { registration::run(registry).await });
    }

    while let Some(ended) = parts.join_next().await {
        ended.context("a part of the controller crashed")??;
    }
    Ok(())
}

/// Totals, rollouts and what is known to be written all assume that generations only rise, so none of it survives.
fn until_restored(hub: &Hub, deployer: &Deployer) -> impl Future<Output = Result<()>> + use<> {
    let restored = CancellationToken::new();
    hub.git_repos.stop_at_restore(&restored);
    hub.helm_ops.stop_at_restore(&restored);
    hub.bundles.stop_at_restore(&restored);
    hub.clusters.stop_at_restore(&restored);
    deployer.deployments.stop_at_restore(&restored);
    deployer.orders.stop_at_restore(&restored);
    async move {
        restored.cancelled().await;
        Err(StartOver("the hub has been restored to an earlier state").into())
    }
}

async fn serve(address: SocketAddr, routes: axum::Router) -> Result<()> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("failed to listen on {address}"))?;
    Ok(axum::serve(listener, routes).await?)
}
