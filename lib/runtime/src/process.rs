//! What a long-running program needs before its own work starts: flags, logs, a client and a clean stop.

use std::{
    io::IsTerminal,
    net::{IpAddr, SocketAddr},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, ExitCode},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use clap::{ArgAction, ValueEnum, value_parser};
use kube::{
    Client, Config,
    config::{Kubeconfig, KubeconfigError},
};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{Level, info, warn};
use tracing_subscriber::EnvFilter;

use crate::presence::Presence;
use crate::{connect, describe, leader::Election, probes::Readiness};

/// Long enough for a leader to sit out an API server that stalls for 30 s.
pub(crate) const DEFAULT_LEASE_SECONDS: u16 = 40;

/// The error with which a program's work asks to be started again, with nothing in memory.
#[derive(Debug, thiserror::Error)]
#[error("starting over, since {0}")]
pub struct Restart(pub &'static str);

/// The flags that controller and agent share.
#[derive(Clone, Debug, clap::Args)]
pub struct Flags {
    /// The namespace that holds this program's settings and its Lease.
    #[arg(long, env = "NAMESPACE", default_value = "cattle-fleet-system")]
    pub namespace: String,

    /// Work only while holding a Lease, so that several replicas can run.
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = true, default_missing_value = "true", value_name = "BOOL")]
    pub leader_elect: bool,

    /// How long a standby waits for a leader that died without handing over.
    #[arg(long, default_value_t = DEFAULT_LEASE_SECONDS, value_parser = value_parser!(u16).range(3..), value_name = "SECONDS")]
    pub leader_lease_seconds: u16,

    /// Serve /healthz and /readyz on this port.
    #[arg(long, value_name = "PORT")]
    pub probe_port: Option<u16>,

    /// The address that the probes are served on.
    #[arg(long, env = "POD_IP", default_value = "127.0.0.1", value_name = "IP")]
    pub probe_address: IpAddr,

    /// Keep this file in existence while ready: a probe for pods that cannot have a port of their own.
    #[arg(long, value_name = "FILE")]
    pub ready_file: Option<PathBuf>,

    /// One of error, warn, info, debug and trace. RUST_LOG, when set, wins.
    #[arg(long, env = "LOG_LEVEL", default_value_t = Level::INFO, value_name = "LEVEL")]
    pub log_level: Level,

    /// The format of the log on standard error.
    #[arg(long, env = "LOG_FORMAT", value_enum, default_value_t = LogFormat::Text)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// A started program's link to the cluster that it runs in.
#[derive(Clone)]
pub struct Process {
    pub namespace: String,
    pub config: Config,
    pub client: Client,
    /// Cancelled on SIGTERM and SIGINT.
    pub shutdown: CancellationToken,
    pub readiness: Readiness,
    elects_a_leader: bool,
    lease_duration: Duration,
}

/// Runs `work` as the whole of a program. An error is printed as one line.
pub fn run(flags: Flags, work: impl AsyncFnOnce(Process) -> Result<()>) -> ExitCode {
    start_logging(&flags);
    install_tls();
    let outcome = tokio::runtime::Runtime::new().context("failed to start threads").and_then(|runtime| {
        let outcome = runtime.block_on(async { until_stopped(Process::start(&flags).await?, work).await });
        // Blocking work, such as a fetch, is safe to abandon and must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    let Err(mut error) = outcome else { return ExitCode::SUCCESS };
    if error.is::<Restart>() {
        warn!("{error}");
        error = anyhow!(replace_process()).context("failed to start over");
    }
    match flags.log_format {
        LogFormat::Text => eprintln!("error: {error:#}"),
        LogFormat::Json => tracing::error!("{error:#}"),
    }
    ExitCode::FAILURE
}

/// Runs this program anew in this process, which needs no supervisor and meets no restart delay. Returns on failure.
fn replace_process() -> std::io::Error {
    match std::env::current_exe() {
        Ok(program) => Command::new(program).args(std::env::args_os().skip(1)).exec(),
        Err(error) => error,
    }
}

/// Chooses rustls's cryptography, which must happen before the first TLS connection.
pub fn install_tls() {
    // The only failure is that it was done before.
    let _ = fleet_http::crypto_provider().install_default();
}

/// Waits until the API server answers, and fails with advice unless it serves each of these Fleet resources.
pub async fn require_crds(client: &Client, plurals: &[&str]) -> Result<()> {
    let served = loop {
        match client.list_api_group_resources(fleet_crds::API_VERSION).await {
            Ok(list) => break list.resources,
            Err(kube::Error::Api(status)) if status.code == 404 => break Vec::new(),
            Err(kube::Error::Api(status)) if status.code == 401 => {
                bail!("the cluster does not accept this credential: check the user in the kubeconfig")
            }
            Err(error) => warn!("waiting for the Kubernetes API: {}", describe(&error)),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    };
    let missing: Vec<_> = plurals.iter().copied().filter(|name| served.iter().all(|kind| kind.name != *name)).collect();
    if !missing.is_empty() {
        let which = if served.is_empty() { "Fleet's kinds".to_owned() } else { missing.join(", ") };
        bail!("the hub lacks the CRDs of {which}: run `helm upgrade --install fleet-crd charts/fleet-crd`");
    }
    Ok(())
}

impl Process {
    async fn start(flags: &Flags) -> Result<Self> {
        let shutdown = shutdown_on_signal()?;
        let config = load_config()?;
        let client =
            connect(config.clone()).map_err(|error| anyhow!("the kubeconfig cannot be used: {}", describe(&error)))?;
        let readiness = Readiness::new(flags.ready_file.clone());
        if let Some(port) = flags.probe_port {
            let address = SocketAddr::new(flags.probe_address, port);
            readiness.serve(address).await.with_context(|| format!("failed to serve probes on {address}"))?;
        }
        let lease_duration = Duration::from_secs(flags.leader_lease_seconds.into());
        info!(version = env!("CARGO_PKG_VERSION"), cluster = %config.cluster_url, "starting");
        Ok(Self {
            namespace: flags.namespace.clone(),
            config,
            client,
            shutdown,
            readiness,
            elects_a_leader: flags.leader_elect,
            lease_duration,
        })
    }

    /// Runs `work` once this process holds the Lease `name`, until it ends or the process is told to stop.
    ///
    /// Losing the Lease is an error, on which the program must exit: tasks that `work` spawned still run.
    pub async fn lead(&self, name: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        let work = async { self.shutdown.run_until_cancelled(work).await.unwrap_or(Ok(())) };
        if !self.elects_a_leader {
            return work.await;
        }
        // With connections of its own, a renewal never has to work through a pool of dead ones.
        let election =
            Election::new(crate::plain_client(self.config.clone())?, &self.namespace, name, self.lease_duration);
        let Some(term) = self.shutdown.run_until_cancelled(election.win()).await else { return Ok(()) };
        term.hold_during(work).await
    }

    /// As [`Self::lead`], but the Lease shows that this process runs even if it elects no leader.
    pub async fn lead_visibly(&self, name: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        if self.elects_a_leader {
            return self.lead(name, work).await;
        }
        let leases = kube::Api::namespaced(crate::plain_client(self.config.clone())?, &self.namespace);
        let presence = Presence { leases, name: name.to_owned(), duration: self.lease_duration };
        presence.show_during(self.lead(name, work)).await
    }
}

/// Gives `work` a moment to end by itself after a signal, which is enough to hand a Lease over.
async fn until_stopped(process: Process, work: impl AsyncFnOnce(Process) -> Result<()>) -> Result<()> {
    let shutdown = process.shutdown.clone();
    let grace_ended = async {
        shutdown.cancelled().await;
        info!("stopping");
        tokio::time::sleep(Duration::from_secs(3)).await;
    };
    tokio::select! {
        outcome = work(process) => outcome,
        () = grace_ended => Ok(()),
    }
}

/// A kubeconfig that is present but broken is an error, never a reason to use the pod's own account.
fn load_config() -> Result<Config> {
    let named = std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
    match Kubeconfig::read() {
        Ok(kubeconfig) => crate::client_config(&kubeconfig, None)
            .map_err(|error| anyhow!("the kubeconfig cannot be used: {error}; check it with `kubectl config view`")),
        Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)) if !named => Config::incluster()
            .map_err(|_| anyhow!("no kubeconfig found: set KUBECONFIG to one, or run this program in a pod")),
        Err(KubeconfigError::ReadConfig(error, path)) => {
            bail!("cannot read the kubeconfig {}: {error}; set KUBECONFIG to an existing one", path.display())
        }
        // The parser's own text quotes the file, credentials included.
        Err(KubeconfigError::Parse(_)) => bail!("the kubeconfig is not valid: check it with `kubectl config view`"),
        Err(error) => bail!("the kubeconfig cannot be used: {error}; check it with `kubectl config view`"),
    }
}

fn start_logging(flags: &Flags) {
    // Libraries stay at `warn`: their debug output can hold request bodies, and we report failed requests ourselves.
    let default =
        format!("warn,kube_client=off,kube_runtime=error,rustls_platform_verifier=off,fleet={}", flags.log_level);
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match flags.log_format {
        LogFormat::Text => logger.with_target(false).with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
}

fn shutdown_on_signal() -> Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind).context("failed to listen for signals")?;
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            signals.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use rstest::rstest;

    use super::*;

    #[derive(Parser)]
    struct Program {
        #[command(flatten)]
        flags: Flags,
    }

    #[rstest]
    #[case(&[], true)]
    #[case(&["--leader-elect"], true)]
    #[case(&["--leader-elect=false"], false)]
    fn leader_election_is_on_unless_switched_off(#[case] arguments: &[&str], #[case] expected: bool) {
        let flags = Program::parse_from([&["program"], arguments].concat()).flags;
        assert_eq!(flags.leader_elect, expected);
        assert_eq!(flags.probe_port, None);
    }
}
