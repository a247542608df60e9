//! `fleetctl history`

use anyhow::Result;
use fleet_crds::GitRepo;
use jiff::Timestamp;
use serde_json::json;

use crate::global::Global;
use crate::output::Format;
use crate::{hub, views};

/// List the latest commits of a GitRepo, and what became of each
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl history shop
  fleetctl history shop -o json")]
pub struct Args {
    /// The GitRepo's name
    #[arg(value_name = "GITREPO")]
    name: String,

    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT", help = "The form of the output")]
    output: Format,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let git_repo: GitRepo = hub::find_git_repo(&global.client().await?, global, &args.name).await?;
    let status = &git_repo.status;
    if !args.output.print(&json!({"commit": status.commit, "rollback": status.rollback, "history": status.history}))? {
        say!("{}", views::history::lines(status, args.output == Format::Wide, Timestamp::now()).join("\n"));
    }
    Ok(())
}
