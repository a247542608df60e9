//! `fleetctl approve`

use std::io::IsTerminal;

use anyhow::{Result, bail};
use fleet_crds::HeldRemoval;
use fleet_explain::Kind;
use fleet_explain::words::number;

use crate::exit::Exit;
use crate::global::Global;
use crate::output::clean;

/// Let the removals go ahead that the deletion brake holds for a GitRepo or HelmOp
///
/// It approves exactly what is held now. Whatever is held later needs an approval of its own.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl approve shop
  fleetctl approve helmop/cache --id 3f9c2a7be410")]
pub struct Args {
    /// NAME or KIND/NAME, where KIND is gitrepo or helmop
    name: String,

    /// Approve only the set with this ID, as `fleetctl why` shows it, and fail if that has changed
    #[arg(long, value_name = "ID")]
    id: Vec<String>,

    /// Do not ask on a terminal
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client().await?;
    let kinds = [Kind::GitRepo, Kind::HelmOp];
    let source = fleet_access::resolve(&client, global.scope().as_deref(), &kinds, &args.name).await?;
    let mut holds = fleet_access::held_removals(&client, &source).await?;
    let is_named = !args.id.is_empty();
    if holds.is_empty() && !is_named {
        bail!("{source} holds no removal that awaits approval");
    }
    holds.retain(|hold| !is_named || args.id.contains(&hold.id));
    holds.iter().for_each(show);
    if !args.yes && !is_named && std::io::stdin().is_terminal() {
        note!("This cannot be undone. Go on? [y/N]");
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            return Err(Exit::Failed.into());
        }
    }
    let ids = if is_named { args.id } else { holds.into_iter().map(|hold| hold.id).collect() };
    fleet_access::approve(&client, &source, &ids).await?;
    say!("Approved {} of {}", clean(ids.join(", ")), clean(source.to_string()));
    Ok(())
}

fn show(hold: &HeldRemoval) {
    say!("{}", clean(hold.message.clone()));
    for item in &hold.items {
        say!("  {}", clean(item.clone()));
    }
    let unlisted = usize::try_from(hold.count).unwrap_or_default().saturating_sub(hold.items.len());
    if unlisted > 0 {
        say!("  and {} more", number(unlisted));
    }
}
