//! `fleetctl doctor`

mod checks;

use anyhow::{Context, Result};
use fleet_crds::{API_VERSION, GitRepo, HelmOp, definitions, labels};
use fleet_install::{CONTROLLER, DEFAULT_NAMESPACE};
use jiff::Timestamp;
use kube::{Client, ResourceExt};

use self::checks::{Check, Facts, Severity};
use super::cluster::{hub_settings, pod_trouble};
use crate::exit::Exit;
use crate::global::Global;
use crate::hub::list;
use crate::output::{Format, Tone, clean, paint};

/// Check an installation, and say what to mend
///
/// It only reads. It looks at the CRDs, the controller, its settings, and in all namespaces (or the one given
/// with -n) at tokens, registrations and agents. It exits with 3 if it finds a problem; warnings do not count.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl doctor
  fleetctl doctor --context hub -o json")]
pub struct Args {
    /// The namespace of the controller
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE)]
    system_namespace: String,

    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT", help = "The form of the output")]
    output: Format,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client().await?;
    let version = client.apiserver_version().await.context("cannot reach the hub")?;
    let served = match client.list_api_group_resources(API_VERSION).await {
        Ok(list) => list.resources.into_iter().map(|resource| resource.name).collect(),
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        Err(error) => return Err(error).context("cannot list the hub's kinds"),
    };
    let missing: Vec<_> =
        definitions::PLURALS.iter().copied().filter(|plural| !served.iter().any(|name| name == plural)).collect();
    let mut checks = vec![checks::kubernetes(&version), checks::definitions(&missing)];
    if missing.is_empty() {
        checks
            .extend(checks::installation(&gather(&client, &args.system_namespace, global.namespace.as_deref()).await?));
    }
    if !args.output.print(&checks)? {
        checks.iter().for_each(print);
    }
    if checks.iter().any(|check| check.severity == Severity::Problem) { Err(Exit::NotReady.into()) } else { Ok(()) }
}

async fn gather(client: &Client, system: &str, scope: Option<&str>) -> Result<Facts> {
    let git_repos = list::<GitRepo>(client, scope, labels::SHARD).await?;
    let helm_ops = list::<HelmOp>(client, scope, labels::SHARD).await?;
    let sharded = git_repos.iter().map(ResourceExt::labels).chain(helm_ops.iter().map(ResourceExt::labels));
    Ok(Facts {
        now: Timestamp::now(),
        namespace: system.to_owned(),
        deployments: list(client, Some(system), "").await?,
        leases: list(client, Some(system), "").await?,
        pod_trouble: pod_trouble(client, system, CONTROLLER).await,
        settings: hub_settings(client, system).await.map_err(|error| format!("{error:#}")).transpose(),
        shards: sharded.filter_map(|set| set.get(labels::SHARD).cloned()).collect(),
        clusters: list(client, scope, "").await?,
        tokens: list(client, scope, "").await?,
        requests: list(client, scope, "").await?,
    })
}

fn print(check: &Check) {
    let mark = match check.severity {
        Severity::Ok => paint(Tone::Good, "ok     "),
        Severity::Warning => paint(Tone::Warning, "warning"),
        Severity::Problem => paint(Tone::Bad, "problem"),
    };
    say!("{mark}  {}", clean(&check.finding));
    if !check.remedy.is_empty() {
        say!("         {}", paint(Tone::Muted, &check.remedy));
    }
}
