//! `fleetctl status`

use std::io::IsTerminal;

use anyhow::Result;
use fleet_client::{Live, Scope};
use fleet_explain::{Kind, Snapshot, Subject, SubjectStatus, Verdict};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::global::Global;
use crate::output::{self, Format, Tone, paint};
use crate::views::{self, statuses::Layout};

/// How many rows of each table fit on a screen.
const ROWS_SHOWN: usize = 15;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show GitRepos, HelmOps, bundles and clusters, worst first, and the removals still open
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl status
  fleetctl status shop --watch
  fleetctl status -n fleet-default -o json")]
pub struct Args {
    /// Only this GitRepo or HelmOp, and its bundles
    name: Option<String>,

    /// Keep the output current
    #[arg(short, long)]
    watch: bool,

    /// The form of the output
    #[arg(short, long, value_parser = Format::for_lists(), default_value = "text", value_name = "FORMAT")]
    output: Format,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client().await?;
    let mut namespace = global.scope();
    let mut source = None;
    if let Some(name) = &args.name {
        let found = fleet_client::resolve(&client, namespace.as_deref(), &[Kind::GitRepo, Kind::HelmOp], name).await?;
        namespace = Some(found.key.namespace.to_string());
        source = Some(found);
    }
    let report = Report { source, format: args.output, namespaces: namespace.is_none() };
    if !args.watch {
        let snapshot =
            fleet_client::load_statuses(&client, namespace.as_deref(), views::depth_for(args.output)).await?;
        views::note_gaps(&snapshot);
        views::note_stopped_controller(&snapshot);
        return report.print(&snapshot);
    }
    let live = Live::start(client, Scope { namespace, detailed: false }).await?;
    let redraws = std::io::stdout().is_terminal() && matches!(args.output, Format::Text | Format::Wide);
    let mut shown = Value::Null;
    views::follow(&live, |snapshot| {
        // A terminal is always redrawn, to update the ages. A pipe gets output only if something changed.
        let data = report.data(snapshot);
        if redraws {
            output::raw(CLEAR_SCREEN);
        } else if data == shown {
            return Ok(());
        } else if args.output == Format::Yaml {
            say!("---");
        } else if !shown.is_null() && args.output != Format::Name {
            say!();
        }
        shown = data;
        views::note_stopped_controller(snapshot);
        report.print(snapshot)
    })
    .await
}

struct Report {
    source: Option<Subject>,
    format: Format,
    namespaces: bool,
}

impl Report {
    fn statuses(&self, snapshot: &Snapshot, kind: Kind) -> Vec<SubjectStatus> {
        let Some(source) = &self.source else { return snapshot.statuses(kind) };
        let subjects = match kind {
            Kind::Bundle => snapshot.bundles_of(source).into_iter().map(|(key, _)| Subject::new(kind, key)).collect(),
            _ if kind == source.kind => vec![source.clone()],
            _ => Vec::new(),
        };
        snapshot.statuses_of(&subjects)
    }

    fn data(&self, snapshot: &Snapshot) -> Value {
        let rows = |kind| -> Vec<Value> {
            let row = |status: SubjectStatus| {
                let mut row = json!(status);
                row["why"] = snapshot.headline(&status.subject).into();
                if let Some(source) = snapshot.source(&status.subject) {
                    row["origin"] = json!(source.origin());
                }
                row
            };
            self.statuses(snapshot, kind).into_iter().map(row).collect()
        };
        json!({
            "gitRepos": rows(Kind::GitRepo),
            "helmOps": rows(Kind::HelmOp),
            "bundles": rows(Kind::Bundle),
            "clusters": rows(Kind::Cluster),
            "removals": snapshot.removals_of(self.source.as_ref(), None),
        })
    }

    fn print(&self, snapshot: &Snapshot) -> Result<()> {
        if matches!(self.format, Format::Json | Format::Yaml) {
            return self.format.print(&self.data(snapshot)).map(drop);
        }
        if self.format == Format::Name {
            for status in Kind::ALL.into_iter().flat_map(|kind| self.statuses(snapshot, kind)) {
                output::print_name(status.subject.kind.word(), &status.subject.key.name);
            }
            return Ok(());
        }
        let layout = Layout { namespaces: self.namespaces, wide: self.format == Format::Wide, now: Timestamp::now() };
        let shown = if layout.wide { usize::MAX } else { ROWS_SHOWN };
        let mut tables = Vec::new();
        let mut worst = None;
        for kind in Kind::ALL {
            let statuses = self.statuses(snapshot, kind);
            if let Some(first) = statuses.first() {
                if worst.is_none() && first.verdict != Verdict::Ready {
                    worst = Some(first.subject.clone());
                }
                tables.push(views::statuses::lines(snapshot, kind, &statuses, shown, layout).join("\n"));
            }
        }
        let removals = snapshot.removals_of(self.source.as_ref(), None);
        if !removals.is_empty() {
            tables.push(views::removals(&removals, shown, layout.now).join("\n"));
        }
        if !tables.is_empty() {
            say!("{}", tables.join("\n\n"));
        }
        if snapshot.git_repos.is_empty() && snapshot.helm_ops.is_empty() {
            let place = if self.namespaces { "yet" } else { "in this namespace (-A looks in all)" };
            note!("\nThere is no GitRepo {place}. Add one with `fleetctl repo add NAME URL`.");
        } else if let Some(worst) = worst {
            note!("\n{}", paint(Tone::Muted, format!("For the whole story: {}", worst.command("why"))));
        }
        Ok(())
    }
}
