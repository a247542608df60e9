//! `fleetctl doctor`

mod checks;
mod finding;
mod forecast;
mod hand_back;
mod image_updates;
mod next_change;
mod permissions;
mod survey;
mod takeover;

use anyhow::{Context, Result};
use fleet_crds::{API_VERSION, GitRepo, HelmOp, definitions, labels};
use fleet_registration::{CONTROLLER, DEFAULT_NAMESPACE, Settings};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Client, ResourceExt};

use self::checks::Facts;
use self::finding::{Check, Severity};
use self::survey::Survey;
use super::cluster::{hub_settings, pod_trouble};
use crate::exit::Exit;
use crate::global::Global;
use crate::hub::list;
use crate::output::{Format, Tone, clean, paint};
use crate::repository::credentials::git_defaults;

/// Check an installation, and say what to fix
///
/// It only reads. It looks at the CRDs, the controller, its settings, and in all namespaces (or the one given
/// with -n) at tokens, registrations and agents. It exits with 3 if it finds a problem; warnings do not count.
///
/// On a hub that still runs Rancher Fleet, it says what fleet-rs lacks of what is in use, and what it would deploy anew.
/// For bundles that Fleet or an earlier version read, it fetches their repositories and says what will differ or be
/// refused at their next change.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl doctor
  fleetctl doctor --hand-back
  fleetctl doctor --context hub -o json")]
pub struct Args {
    /// The namespace of the controller
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE)]
    system_namespace: String,

    /// Check only whether Fleet could take the hub back, and count what blocks that as a problem
    #[arg(long)]
    hand_back: bool,

    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT", help = "The form of the output")]
    output: Format,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client().await?;
    let version = client.apiserver_version().await.context("cannot reach the hub")?;
    let mut checks = vec![checks::kubernetes(&version)];
    checks.extend(examine(&client, &args, global.namespace.as_deref()).await?);
    if !args.output.print(&checks)? {
        checks.iter().for_each(print);
    }
    if checks.iter().any(|check| check.severity == Severity::Problem) { Err(Exit::NotReady.into()) } else { Ok(()) }
}

async fn examine(client: &Client, args: &Args, scope: Option<&str>) -> Result<Vec<Check>> {
    let served = served(client, API_VERSION).await?;
    let missing: Vec<_> =
        definitions::PLURALS.iter().copied().filter(|plural| !served.iter().any(|name| name == plural)).collect();
    if served.is_empty() {
        return Ok(vec![checks::definitions(&missing)]);
    }
    let system = &args.system_namespace;
    let deployments = list(client, Some(system), "").await?;
    let runs_fleet = takeover::runs_fleet(&deployments, &missing);
    if !runs_fleet && !missing.is_empty() {
        return Ok(vec![checks::definitions(&missing)]);
    }
    let git = if args.hand_back { None } else { Some(git_defaults(client, system).await) };
    let Survey { mut incompatibilities, mut hand_back, has_schedules } =
        Survey::of(client, scope, runs_fleet, git).await?;
    if args.hand_back {
        hand_back.push(hand_back::verdict(&hand_back));
        return Ok(hand_back);
    }
    let mut checks = Vec::new();
    if runs_fleet {
        let has_rancher = !self::served(client, "management.cattle.io/v3").await?.is_empty();
        checks.push(finding::ok("the hub runs Fleet, so this is what a takeover would meet"));
        incompatibilities.insert(0, checks::settings(&settings(client, system).await));
        incompatibilities.extend(takeover::installation(&deployments, has_rancher, has_schedules));
        incompatibilities.push(takeover::verdict(&incompatibilities));
    } else {
        checks.push(checks::definitions(&missing));
        checks.extend(checks::installation(&gather(client, system, scope, deployments).await?));
        // Status says the same, and the rest of the installation works.
        incompatibilities.iter_mut().for_each(|check| check.severity = check.severity.max(Severity::Warning));
    }
    Ok(checks.into_iter().chain(incompatibilities).chain(hand_back::as_notes(hand_back)).collect())
}

/// The plurals of an API version.
async fn served(client: &Client, api_version: &str) -> Result<Vec<String>> {
    match client.list_api_group_resources(api_version).await {
        Ok(list) => Ok(list.resources.into_iter().map(|resource| resource.name).collect()),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        Err(error) => Err(error).context("cannot list the hub's kinds"),
    }
}

async fn settings(client: &Client, system: &str) -> Option<Result<Settings, String>> {
    hub_settings(client, system).await.map_err(|error| format!("{error:#}")).transpose()
}

async fn gather(client: &Client, system: &str, scope: Option<&str>, deployments: Vec<Deployment>) -> Result<Facts> {
    let git_repos = list::<GitRepo>(client, scope, labels::SHARD).await?;
    let helm_ops = list::<HelmOp>(client, scope, labels::SHARD).await?;
    let sharded = git_repos.iter().map(ResourceExt::labels).chain(helm_ops.iter().map(ResourceExt::labels));
    Ok(Facts {
        now: fleet_client::hub_time(client).await,
        namespace: system.to_owned(),
        deployments,
        leases: list(client, Some(system), "").await?,
        pod_trouble: pod_trouble(client, system, CONTROLLER).await,
        settings: settings(client, system).await,
        shards: sharded.filter_map(|set| set.get(labels::SHARD).cloned()).collect(),
        clusters: list(client, scope, "").await?,
        tokens: list(client, scope, "").await?,
        requests: list(client, scope, "").await?,
    })
}

fn print(check: &Check) {
    let mark = match check.severity {
        Severity::Ok => paint(Tone::Good, "ok     "),
        Severity::Note => paint(Tone::Muted, "note   "),
        Severity::Warning => paint(Tone::Warning, "warning"),
        Severity::Problem => paint(Tone::Bad, "problem"),
    };
    say!("{mark}  {}", clean(&check.finding));
    if !check.remedy.is_empty() {
        say!("         {}", paint(Tone::Muted, &check.remedy));
    }
}
