//! Tells an installed program from a local script of the same name, about which the table knows
//! nothing.

use std::fs::File;
use std::io::Read as _;
use std::path::{Path, PathBuf, is_separator};

use super::runner::Runner;
use crate::policy::commands::CommandTable;
use crate::policy::programs::{self, ShellLine};
use crate::sys::{existing_path, program_in};

/// A script here came with the system, as `egrep` does.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/bin", "/bin"];

/// Whether `program` would start a compiled program on the `PATH`, one of the system's, or npm.
pub(super) fn is_installed(program: &str, runner: &Runner) -> bool {
    let real = |path: &Path| existing_path(&runner.cwd.join(path)).ok();
    let on_path = on_path(program.rsplit(is_separator).next().unwrap_or_default(), runner);
    let file = match &on_path {
        _ if program.contains(is_separator) => real(program.as_ref()),
        Some(path) => real(path),
        // Only the shell's own commands, such as `cd`, can run without a file.
        None => return true,
    };
    let Some(file) = file else { return false };
    let is_script = || {
        let mut start = [0; 4];
        let is_read = File::open(&file).and_then(|mut file| file.read_exact(&mut start)).is_ok();
        // The first bytes of a compiled program are not all text.
        !is_read || start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
    };
    let is_npm = file.ends_with("npm/bin/npm-cli.js")
        || file.ends_with("npm.cmd") && file.with_file_name("node_modules/npm").is_dir();
    let is_on_path =
        on_path.is_some_and(|path| path.is_absolute() && real(&path).as_ref() == Some(&file));
    file.parent().is_some_and(|folder| SYSTEM_FOLDERS.iter().any(|it| folder == Path::new(it)))
        || (is_on_path && (is_npm || !is_script()))
}

fn on_path(name: &str, runner: &Runner) -> Option<PathBuf> {
    let folders = runner.variable("PATH").unwrap_or_else(|| SYSTEM_FOLDERS.join(":"));
    std::env::split_paths(&folders).find_map(|folder| program_in(&runner.cwd, &folder, name))
}

/// Whether every command that `argv` may run certainly changes nothing.
pub(super) fn only_reads(table: &CommandTable, argv: &[String], runner: &Runner) -> bool {
    let line = ShellLine::of_argv(argv);
    let (commands, all_read) = (line.commands(), line.only_reads());
    let reads = |words: &[String]| {
        let is_installed = is_installed(&words[0], runner);
        table.find(words, is_installed).only_reads().unwrap_or(is_installed && all_read)
    };
    match &commands[..] {
        [only] if only.words == argv => reads(argv),
        [] => false,
        _ if !is_installed(&argv[0], runner) => false,
        _ if all_read => commands.iter().all(|command| reads(&command.words)),
        // The line may still consist of reads, if the table declares some of them.
        _ => {
            let is_declared = |words| table.find(words, false).only_reads() == Some(true);
            let is_read = |words: &[String]| {
                programs::only_reads(words)
                    && is_installed(&words[0], runner)
                    && table.find(words, true).only_reads().is_none()
            };
            line.is_understood()
                && !line.writes_a_file()
                && commands.iter().any(|it| is_declared(&it.words))
                && commands
                    .iter()
                    .all(|it| it.is_known && (is_declared(&it.words) || is_read(&it.words)))
        }
    }
}
