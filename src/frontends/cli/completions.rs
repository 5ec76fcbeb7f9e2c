//! `journal completions`

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::text::print_bytes;

const AFTER_HELP: &str = "\
Examples:
  source <(journal completions bash)
  journal completions zsh > ~/.zfunc/_journal
  journal completions fish > ~/.config/fish/completions/journal.fish";

/// Print a script that lets a shell complete subcommands and flags
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(crate) fn execute(self, mut command: Command) -> Result<Exit> {
        // Not straight to standard output: the generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "journal", &mut script);
        print_bytes(&script).map(|()| Exit::Done)
    }
}
