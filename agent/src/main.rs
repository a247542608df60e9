//! Installs a cluster's BundleDeployments and reports their state.

mod agent;
mod api;
mod claims;
mod connection;
mod copies;
mod dependencies;
mod deployment;
mod fleets_hub;
mod halt;
mod hub;
mod inputs;
mod kinds;
mod kubeconfig;
mod manifest;
mod merge;
mod monitor;
mod namespace;
mod object;
mod operation;
mod ownership;
mod pass;
mod reconcile;
mod release;
mod removal;
mod rendering;
mod restores;
mod siblings;
mod status;
mod watches;
mod workers;

use std::process::ExitCode;

use clap::Parser;
use fleet_runtime::process::{self, Process};

use crate::connection::HubConnection;

/// Installs this cluster's BundleDeployments and reports their state to the hub.
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(flatten)]
    process: process::Flags,

    /// Sets this agent's objects apart from those of another agent in the same cluster.
    #[arg(long, env = "AGENT_SCOPE", default_value = "", value_name = "NAME")]
    agent_scope: String,
}

fn main() -> ExitCode {
    fleet_runtime::limit_arenas(1);
    let args = Args::parse();
    process::run(args.process, async |process| {
        // A new pod proves that it reaches the hub while the old one still leads.
        let Some(hub) = process.shutdown.run_until_cancelled(connection::establish(&process)).await else {
            return Ok(());
        };
        process.lead("fleet-agent", serve(&process, hub, &args.agent_scope)).await
    })
}

/// All work is resumable, so on a new connection it is simply dropped and started again.
async fn serve(process: &Process, mut hub: HubConnection, scope: &str) -> anyhow::Result<()> {
    loop {
        tokio::select! {
            () = connection::maintain(process, &hub) => {}
            () = workers::run(process, &hub, scope) => {}
        }
        hub = connection::establish(process).await;
    }
}
