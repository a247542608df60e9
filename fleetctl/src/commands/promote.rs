//! `fleetctl promote`

use anyhow::{Context, Result, bail};
use fleet_client::{releases, requests};
use fleet_explain::releases::Releases;
use fleet_explain::releases::promotion::{self, Proposal};
use fleet_explain::words::counted;
use fleet_explain::{Kind, Subject};
use jiff::Timestamp;
use kube::Client;

use crate::global::Global;
use crate::output::{Tone, clean, paint};
use crate::reason::Reason;
use crate::waiting::{Extent, Goal, Limits, wait_for};
use crate::{confirmation, plan, selection, views};

/// Let a partition with `requireApproval` have a version of a bundle, or of each bundle of a GitRepo
///
/// It shows the diff and asks. The approval names exactly the versions that were shown, whatever git has by then.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl promote shop --to prod
  fleetctl promote bundle/shop-web --to prod --yes --wait --reason CHG-1042
  fleetctl promote helmop/ingress --to prod --dry-run")]
pub struct Args {
    /// GITREPO, helmop/NAME or bundle/NAME
    #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
    name: Vec<String>,

    /// The partition
    #[arg(long, value_name = "PARTITION")]
    to: String,

    /// A version from `fleetctl history bundle/NAME`, by its ID, commit or chart version [default: the newest]
    #[arg(long, value_name = "ID")]
    version: Option<String>,

    /// Also promote what has not been healthy in the partitions before, or has yet to soak there
    #[arg(long)]
    force: bool,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    reason: Reason,

    /// Show the diff, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,

    /// Show progress until the version is healthy in the partition
    #[arg(long)]
    wait: bool,

    #[command(flatten)]
    limits: Limits,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client().await?;
    let subject = selection::one(&client, global, &Kind::WITH_VERSIONS, &args.name).await?;
    promote(&client, &subject, args).await
}

pub async fn promote(client: &Client, subject: &Subject, args: Args) -> Result<()> {
    let partition = &args.to;
    let snapshot = releases::load_current(client, subject).await?;
    let releases = Releases::of(&snapshot);
    let cannot = || format!("cannot promote {subject} to {partition}");
    let proposal = promotion::propose(&releases, subject, partition, args.version.as_deref(), Timestamp::now());
    let proposal = proposal.with_context(cannot)?;
    check_fitness(&proposal, args.force).with_context(cannot)?;
    let Proposal { mut request, already_promoted, .. } = proposal;
    request.reason = args.reason.text;

    if request.versions.is_empty() {
        say!("Nothing of {} waits for a promotion to {}.", clean(subject.to_string()), clean(partition));
    } else {
        let moves = releases.moves(&subject.key.namespace, &request);
        say!("{}", views::releases::request(&snapshot, subject, &request, &moves).join("\n"));
        let diff = plan::of_request(client, subject, &request).await.context("cannot make the diff")?;
        say!("\n{}", views::releases::diff(&diff).join("\n"));
        if args.dry_run {
            return Ok(());
        }
        let what = counted(request.versions.len(), "bundle");
        if !args.yes {
            let question = format!("Promote {what} to {}?", clean(partition));
            confirmation::ask(&question, "nothing was promoted: there is no terminal to ask on, so pass --yes")?;
        }
        requests::request(client, &releases.recipient(subject), request.clone()).await?;
        say!("{} {what} to {}.", paint(Tone::Good, "Promoted"), clean(partition));
        views::releases::note_pauses(&snapshot, &moves);
    }
    if !args.wait {
        return Ok(());
    }
    let promoted = request.versions.into_iter().filter_map(|(bundle, mut ids)| Some((bundle, ids.pop()?)));
    let extent = Extent::Promoted { partition: args.to, versions: promoted.chain(already_promoted).collect() };
    wait_for(client, Goal::ready(subject.clone()).within(extent), args.limits).await
}

fn check_fitness(proposal: &Proposal, is_forced: bool) -> Result<()> {
    if proposal.unfit.is_empty() {
        return Ok(());
    }
    if !is_forced || proposal.request.versions.is_empty() {
        let mut lines = vec!["nothing was promoted".to_owned()];
        lines.extend(proposal.unfit.iter().map(|it| format!("  {}@{}: {}", it.bundle, it.version, it.obstacle)));
        if proposal.request.forced {
            lines.push("--force promotes it all the same.".into());
        } else if !proposal.request.versions.is_empty() {
            lines.push("--force promotes the other bundles.".into());
        }
        bail!(lines.join("\n"));
    }
    for unfit in &proposal.unfit {
        let outcome = if unfit.can_be_forced { "is forced, though" } else { "is left out, since" };
        let words = format!("{}@{} {outcome} {}", unfit.bundle, unfit.version, unfit.obstacle);
        note!("{} {}", paint(Tone::Warning, "warning:"), clean(words));
    }
    Ok(())
}
