//! `fleetctl rollback`

mod whole_commit;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fleet_client::{releases, requests};
use fleet_crds::{ActionKind, ActionRequest, Key};
use fleet_explain::releases::Releases;
use fleet_explain::releases::rollback::{self, Proposal};
use fleet_explain::words::suggestion;
use fleet_explain::{Kind, Subject};
use kube::Client;

use crate::global::Global;
use crate::output::{Tone, clean, paint};
use crate::plan::report::Report;
use crate::reason::Reason;
use crate::waiting::{Departure, Extent, Goal, Limits, wait_for};
use crate::{plan, selection, views};

/// Whoever rolls back is in a hurry, so the diff comes after the request and is given no longer than this.
const DIFF_TIME: Duration = Duration::from_secs(5);

/// Take back the versions that went bad, each cluster to the last one that was healthy there
///
/// For a GitRepo these are the bundles that went bad, or else those that its latest change touched. A version stays away
/// until its bundle changes, while other bundles go on. Pauses and the deletion brake hold as for any other change.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl rollback shop --wait
  fleetctl rollback bundle/shop-web --cluster edge-7 --reason \"checkout fails\"
  fleetctl rollback shop --to 3f9c2a7
  fleetctl rollback shop --cancel")]
pub struct Args {
    /// GITREPO, helmop/NAME or bundle/NAME
    #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
    name: Vec<String>,

    /// Only on this cluster, given as NAME or NAMESPACE/NAME; may be repeated
    #[arg(long, value_name = "NAME")]
    cluster: Vec<String>,

    /// For a bundle or HelmOp, a version's ID, commit or chart version. For a GitRepo, the commit that all of it returns
    /// to: one from `fleetctl history`, or the full hash of any that git has
    #[arg(long, value_name = "ID_OR_COMMIT")]
    to: Option<String>,

    /// End the rollback, and deploy what was taken back after all
    #[arg(long, conflicts_with_all = ["to", "cluster"])]
    cancel: bool,

    #[command(flatten)]
    reason: Reason,

    /// Show what would change, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,

    /// Show progress until every online cluster that it changes is healthy again
    #[arg(long)]
    wait: bool,

    #[command(flatten)]
    limits: Limits,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client().await?;
    let subject = selection::one(&client, global, &Kind::WITH_VERSIONS, &args.name).await?;
    let snapshot = releases::load_current(&client, &subject).await?;
    let releases = Releases::of(&snapshot);
    let git_repo = if subject.kind == Kind::GitRepo { snapshot.git_repos.get(&subject.key) } else { None };
    let cannot = || format!("cannot roll {subject} back");

    let goal = if args.cancel {
        let mut goal = None;
        if let Some(request) = rollback::cancellation(&releases, &subject) {
            goal = Some(send(&client, &releases, &subject, vec![request], &args).await?);
        }
        if let Some(git_repo) = git_repo.filter(|git_repo| whole_commit::in_effect(git_repo).is_some()) {
            goal = Some(whole_commit::run(&client, &releases, git_repo, &args).await?);
        }
        goal.with_context(|| format!("{subject} is not rolled back, so there is nothing to cancel"))?
    } else {
        let clusters = args.cluster.iter().map(|typed| find_cluster(&releases, &subject, typed));
        let clusters = clusters.collect::<Result<Vec<_>>>()?;
        match rollback::propose(&releases, &subject, &clusters, args.to.as_deref()).with_context(cannot)? {
            Proposal::Versions(requests) => send(&client, &releases, &subject, requests, &args).await?,
            Proposal::WholeCommit => {
                whole_commit::run(&client, &releases, git_repo.with_context(cannot)?, &args).await?
            }
            Proposal::AlreadyDone => {
                say!("{} is rolled back already; --to goes further back.", clean(subject.to_string()));
                let bundles = releases.bundles_of(&subject);
                let rolled_back = bundles.iter().filter(|bundle| !bundle.decisions.rollbacks.is_empty());
                let departures = rolled_back.map(|bundle| Departure::new(bundle, &bundle.pending_returns()));
                Goal::ready(subject.clone()).within(Extent::Moved(departures.collect()))
            }
        }
    };
    if args.wait { wait_for(&client, goal, args.limits).await } else { Ok(()) }
}

/// Shows and makes the requests. Returns what `--wait` waits for.
async fn send(
    client: &Client,
    releases: &Releases<'_>,
    subject: &Subject,
    requests: Vec<ActionRequest>,
    args: &Args,
) -> Result<Goal> {
    let snapshot = releases.snapshot;
    let mut all_moves = Vec::new();
    let mut departures = Vec::new();
    for request in &requests {
        let moves = releases.moves(&subject.key.namespace, request);
        say!("{}", views::releases::request(snapshot, subject, request, &moves).join("\n"));
        all_moves.extend(moves);
    }
    for bundle in releases.bundles_of(subject) {
        let naming = requests.iter().find_map(|request| Some((request, request.versions.get(&*bundle.key.name)?)));
        let Some((request, versions)) = naming else { continue };
        departures.push(if releases.knows_clusters() || request.clusters.is_empty() {
            Departure::new(&bundle, &all_moves)
        } else {
            Departure::of_unseen_clusters(&bundle, versions, request.clusters.len())
        });
    }

    if !args.dry_run {
        for request in &requests {
            let request = ActionRequest { reason: args.reason.text.clone(), ..request.clone() };
            requests::request(client, &releases.recipient(subject), request).await?;
        }
    }
    show_diff(in_time(plan::of_moves(client, releases, subject, &all_moves), args).await);
    if !args.dry_run {
        let outcome = match requests.first().map(|request| request.action) {
            Some(ActionKind::CancelRollback) => "The rollback is cancelled.",
            _ => "Rolled back. Each of these versions stays away until its bundle changes, or until --cancel.",
        };
        say!("\n{}", paint(Tone::Good, outcome));
        views::releases::note_pauses(snapshot, &all_moves);
    }
    Ok(Goal::ready(subject.clone()).within(Extent::Moved(departures)))
}

/// Gives up on a step towards the diff after [`DIFF_TIME`], except in a dry run.
async fn in_time<T>(step: impl Future<Output = Result<T>>, args: &Args) -> Result<T> {
    let limit = if args.dry_run { Duration::MAX } else { DIFF_TIME };
    tokio::time::timeout(limit, step).await.map_err(|_| anyhow!("it takes more than {DIFF_TIME:?} to make"))?
}

fn show_diff(diff: Result<Report>) {
    match diff {
        Ok(diff) => say!("\n{}", views::releases::diff(&diff).join("\n")),
        Err(error) => note!("No diff is shown: {}", clean(fleet_client::describe(&error))),
    }
}

/// Whoever may not list Clusters still finds their names in the status of the source.
fn find_cluster(releases: &Releases<'_>, subject: &Subject, typed: &str) -> Result<Key> {
    let snapshot = releases.snapshot;
    let mut known: Vec<_> = snapshot.clusters.keys().cloned().collect();
    if !releases.knows_clusters() {
        if let Some((namespace, name)) = typed.split_once('/') {
            return Ok(Key::new(namespace, name));
        }
        let source = snapshot.source(&releases.recipient(subject));
        let named = source.into_iter().flat_map(|source| source.status().per_cluster_resource_counts.keys());
        known =
            named.filter_map(|key| key.split_once('/')).map(|(namespace, name)| Key::new(namespace, name)).collect();
    }
    let matching: Vec<_> = known.iter().filter(|key| *key.name == *typed || key.to_string() == typed).collect();
    match matching[..] {
        [only] => Ok(only.clone()),
        [] => {
            let hint = suggestion(typed, known.iter().map(|key| &*key.name));
            bail!("no Cluster is named {typed:?}{}", hint.as_deref().unwrap_or("; try NAMESPACE/NAME"))
        }
        _ => bail!("several namespaces have a Cluster named {typed:?}; write it as NAMESPACE/NAME"),
    }
}
