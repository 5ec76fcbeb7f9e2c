//! The `journal` command. It lives in the library, so that the Python package can ship it too.

use std::process::ExitCode;

fn main() -> ExitCode {
    action_journal::run_command_line(std::env::args_os()).into()
}
