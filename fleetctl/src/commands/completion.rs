//! `fleetctl completion`

use anyhow::Result;
use clap::CommandFactory;

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(fleetctl completion bash)
  fleetctl completion fish > ~/.config/fish/completions/fleetctl.fish")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: &Args) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "fleetctl", &mut script);
    crate::output::raw(&String::from_utf8(script)?);
    Ok(())
}
