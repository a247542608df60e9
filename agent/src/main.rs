//! Installs a cluster's BundleDeployments and reports their state to the hub, the management cluster.
//!
//! A change flows through these modules from top to bottom. `reconcile.rs` is the place to start reading.
//!
//! ```text
//! workers/      turns watch events into reconciles and status reports
//! reconcile.rs  the steps for one BundleDeployment
//!   desired/    what should run: dependencies, values, rendering
//!   apply/      records a Helm revision, runs its hooks, writes its objects
//!   removal/    deletes objects; `decision.rs` decides whether one may be deleted
//!   uninstall/  takes down the release of a bundle that is gone
//! monitor/      watches what was applied; `health.rs` decides whether it is healthy or has drifted
//! status/       makes the status, and its Ready condition, from the last reconcile and the health
//! ```
//!
//! They build on these. No two modules of the crate import each other, directly or by way of a third.
//!
//! ```text
//! context/       the state that reconciles share, and that of a single one
//! hub/           registration, check-ins and requests to the hub
//! compat/        all that exists only for Rancher Fleet's hub and its release records
//! deployment.rs  a BundleDeployment's options, with their defaults
//! release/       Helm's release records, and which step a release needs next
//! memory/        the memory budget
//! error/         why a reconcile stopped; `wait.rs` lists all that it can wait for
//! cluster/       the client for this cluster: discovery, server-side apply, watches
//! object.rs      Kubernetes objects as plain JSON
//! ```

mod apply;
mod cluster;
mod compat;
mod context;
mod deployment;
mod desired;
mod error;
mod hub;
mod memory;
mod monitor;
mod object;
mod reconcile;
mod release;
mod removal;
mod status;
mod uninstall;
mod workers;

use std::process::ExitCode;

use clap::Parser;
use fleet_runtime::LeaseExpired;
use fleet_runtime::process::{self, Process};

use crate::hub::{HubConnection, own_cluster};

/// Installs this cluster's BundleDeployments and reports their state to the hub.
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(flatten)]
    process: process::Flags,

    /// Sets this agent's objects apart from those of another agent in the same cluster.
    #[arg(long, env = "AGENT_SCOPE", default_value = "", value_name = "NAME")]
    agent_scope: String,

    /// The memory that the agent may use. By default, the limit of its container.
    #[arg(long, env = "MEMORY_LIMIT_MIB", value_name = "MiB", value_parser = clap::value_parser!(u32).range(1..))]
    memory_limit: Option<u32>,
}

fn main() -> ExitCode {
    fleet_runtime::tune_allocator(1);
    let args = Args::parse();
    process::run(args.process, async |process| {
        memory::set_limit(args.memory_limit);
        // A new pod proves that it reaches the hub while the old one still leads.
        let Some(mut connection) = process.shutdown.run_until_cancelled(hub::connect(&process)).await else {
            return Ok(());
        };
        let outcome = process.lead(own_cluster::LEASE, serve(&process, &mut connection, &args.agent_scope)).await;
        // The next process cannot tell the hub: its credential is behind the very API server that does not answer.
        if outcome.as_ref().is_err_and(|error| error.is::<LeaseExpired>()) {
            own_cluster::report_if_lost(&process, &connection).await;
        }
        outcome
    })
}

/// All work is resumable, so on a new connection it is simply dropped and started again.
async fn serve(process: &Process, connection: &mut HubConnection, scope: &str) -> anyhow::Result<()> {
    loop {
        tokio::select! {
            () = hub::keep_checking_in(process, connection) => {}
            () = workers::run(process, connection, scope) => {}
        }
        *connection = hub::connect(process).await;
    }
}
