//! `fleetctl versions`

use anyhow::Result;
use fleet_client::releases::{self, Detail};
use fleet_explain::releases::{Releases, table};
use fleet_explain::{Kind, Subject};
use kube::Client;
use serde_json::json;

use crate::global::Global;
use crate::output::{Format, Tone, paint};
use crate::{selection, views};

/// Show which version of each bundle runs where, with its commit, chart and images
///
/// Clusters of a partition that run the same are one row. It asks only the hub.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl versions
  fleetctl versions shop --by env
  fleetctl versions cluster/edge-7 -o json")]
pub struct Args {
    /// NAME or KIND/NAME, where KIND is gitrepo, helmop, bundle or cluster [default: every bundle]
    #[arg(value_name = "NAME", num_args = 0..=2)]
    name: Vec<String>,

    /// Group clusters by this label, in place of their partition
    #[arg(long, value_name = "LABEL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    by: Option<String>,

    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT", help = "The form of the output")]
    output: Format,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client().await?;
    if args.name.is_empty() {
        return show(&client, global.scope().as_deref(), None, args.by.as_deref(), args.output).await;
    }
    let subject = selection::one(&client, global, &Kind::ALL, &args.name).await?;
    show(&client, Some(&subject.key.namespace), Some(&subject), args.by.as_deref(), args.output).await
}

pub async fn show(
    client: &Client,
    namespace: Option<&str>,
    subject: Option<&Subject>,
    label: Option<&str>,
    output: Format,
) -> Result<()> {
    let cluster = subject.filter(|subject| subject.kind == Kind::Cluster);
    let detail = cluster.map_or(Detail::Deployments, |cluster| Detail::Cluster(&cluster.key));
    let snapshot = releases::load(client, namespace, subject, detail).await?;
    let releases = Releases::of(&snapshot);
    let rows = table::rows(&releases, subject, label)?;
    views::note_gaps(&snapshot);
    if !releases.knows_clusters() {
        let warning = paint(Tone::Warning, "warning:");
        note!("{warning} you may not see single clusters, so their names and their images are left out");
    }
    views::note_stopped_controller(&snapshot);
    let stopped_since = snapshot.controller_stopped_since();
    if !output.print(&json!({"by": label, "bundles": rows, "controllerStoppedSince": stopped_since}))? {
        say!("{}", views::versions::lines(&rows, label, output == Format::Wide).join("\n"));
    }
    Ok(())
}
