//! One module per command, each with `Args` and `run`. The doc comment of `Args` is the command's help.

mod completion;

use crate::global::Global;

#[derive(clap::Subcommand)]
pub enum Command {
    // Looking.

    // Changing.

    // Working on a repository.

    // Setting up.

    // The shell.
    Completion(completion::Args),
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        match self {
            // Looking.

            // Changing.

            // Working on a repository.

            // Setting up.

            // The shell.
            Self::Completion(args) => completion::run(&args),
        }
    }
}
