//! `fleetctl`, the command line of fleet-rs. Each command is a file under `commands/`.

#[macro_use]
mod output;

mod commands;
mod confirmation;
mod errors;
mod exit;
mod global;
mod hub;
mod oci_storage;
mod plan;
mod reason;
mod repository;
mod selection;
mod targets;
mod views;
mod waiting;

use std::process::ExitCode;

use clap::Parser;

/// Deploy what is in git to many Kubernetes clusters, and see the truth about the result.
#[derive(Parser)]
#[command(name = "fleetctl", version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,

    #[command(flatten)]
    global: global::Global,
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    fleet_runtime::process::install_tls();
    match cli.command.run(&cli.global).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => errors::report(&error).into(),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::Cli;

    #[test]
    fn flags_do_not_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_command_shows_an_example() {
        fn check(command: &clap::Command) {
            if command.has_subcommands() {
                return command.get_subcommands().for_each(check);
            }
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(command.is_hide_set() || help.contains("fleetctl "), "{} has no example", command.get_name());
        }
        check(&Cli::command());
    }
}
