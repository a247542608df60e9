//! `fleetctl wait`

use anyhow::{Context, Result, bail};
use fleet_explain::Kind;

use crate::exit::Exit;
use crate::global::Global;
use crate::output::Format;
use crate::selection;
use crate::waiting::{Conclusion, Extent, Goal, Limits, parse_commit, wait_and_print};

/// Wait until a GitRepo, HelmOp or bundle is Ready on every cluster, in a partition or on one cluster, or say why it is not
///
/// Exits with 0 once it is Ready, with 3 if it is stuck, replaced by a newer commit or matches no cluster, and with 4
/// when the timeout passes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  git push && fleetctl wait shop --commit \"$(git rev-parse HEAD)\"
  fleetctl wait shop --partition dev --commit \"$(git rev-parse HEAD)\"
  fleetctl wait helmop/ingress --timeout 30m -o json")]
pub struct Args {
    /// NAME, gitrepo/NAME, helmop/NAME or bundle/NAME
    #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
    name: Vec<String>,

    /// Succeed only for this commit. Without it, a commit that the hub has not fetched yet is not waited for
    #[arg(long, value_name = "HASH", value_parser = parse_commit)]
    commit: Option<String>,

    /// Wait only for this partition, and for the bundles that have it
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,

    /// Wait only for this cluster, given as NAME or NAMESPACE/NAME
    #[arg(long, value_name = "NAME", conflicts_with = "partition")]
    cluster: Option<String>,

    #[command(flatten)]
    limits: Limits,

    /// The form of the output. JSON and YAML are one document, whatever the outcome
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let output = args.output;
    let result = wait(args, global).await;
    // A wait that ends with an `Exit` has printed its conclusion.
    if let Err(error) = &result
        && !error.is::<Exit>()
    {
        output.print(&Conclusion::new(Some(Exit::Failed), &fleet_client::describe(error), None))?;
    }
    result
}

async fn wait(args: Args, global: &Global) -> Result<()> {
    let client = global.client().await?;
    let subject = selection::one(&client, global, &Kind::WITH_VERSIONS, &args.name).await?;
    if subject.kind == Kind::HelmOp && args.commit.is_some() {
        bail!("{subject} follows a chart and has no commits; leave out --commit");
    }
    let mut goal = Goal::ready(subject.clone()).at_commit(args.commit.as_deref());
    if let Some(partition) = args.partition {
        goal = goal.within(Extent::Partition(partition));
    } else if let Some(cluster) = &args.cluster {
        let found = selection::cluster_of(&client, &subject, cluster).await;
        goal =
            goal.within(Extent::Cluster(found.context("cannot follow that cluster (--partition needs no Cluster)")?));
    } else if subject.kind == Kind::Bundle {
        goal = goal.within(Extent::EveryPartition);
    }
    wait_and_print(&client, goal, args.limits, args.output).await
}
