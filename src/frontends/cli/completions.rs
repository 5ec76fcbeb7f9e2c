//! `journal completions`

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

use super::exit::Exit;
use super::output::print_bytes;

const AFTER_HELP: &str = "\
Examples:
  source <(journal completions bash)
  journal completions zsh > ~/.zfunc/_journal
  journal completions fish > ~/.config/fish/completions/journal.fish";

/// Print a tab-completion script for your shell
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Completions {
    /// The shell to write the script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(crate) fn execute(self, mut command: Command) -> Result<Exit> {
        // Buffered, because the generator panics if it writes to a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "journal", &mut script);
        print_bytes(&script).map(|()| Exit::Done)
    }
}
