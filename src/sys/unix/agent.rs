//! Finds a coding agent's processes from inside its hook.
//!
//! The agent starts its commands itself, so they carry no mark of ours. They are recognized by their
//! command line, their folder and their age. A wrong match only makes a call seem to run for longer.

use std::path::Path;

use super::process::ancestors;
use super::process_table::{all_processes, arguments, earliest_start, working_folder};
use crate::model::Moment;
use crate::sys::clock::now;

/// The agent's process: the nearest ancestor that is not a shell which runs one line. It is 0 if
/// the agent is outside this container.
#[cfg(feature = "cli")]
pub(crate) fn owner_of_hook() -> u32 {
    let parent = super::process::parent_process_id();
    let is_wrapper = |pid: u32| {
        let words = command_line(pid);
        // A longer script may be the agent itself.
        shell_line(&words)
            .is_some_and(|line| line.contains(" hook ") && !line.contains([';', '\n']))
    };
    ancestors(parent).find(|&pid| !is_wrapper(pid)).unwrap_or(0)
}

/// Whether a process that began after `since` runs `program`, such as `git push`, in or around
/// `folder`, or is a shell that is about to.
pub(crate) fn is_command_running(program: &str, folder: &Path, since: Moment) -> bool {
    let Some(start) = earliest_start(since, now()) else { return false };
    let ours: Vec<_> = ancestors(std::process::id()).collect();
    // The system gives a working folder without links, and on macOS even `/tmp` is one.
    let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let is_near =
        |cwd: &Path| [folder, &real].iter().any(|it| cwd.starts_with(it) || it.starts_with(cwd));
    all_processes().unwrap_or_default().iter().any(|process| {
        process.may_have_started_since(start)
            && !ours.contains(&process.pid)
            && runs(&command_line(process.pid), program)
            && working_folder(process.pid).is_some_and(|it| is_near(&it))
    })
}

fn runs(words: &[String], program: &str) -> bool {
    let is_separator = |it: char| !(it.is_alphanumeric() || "-_".contains(it));
    let has = |words: &[String], wanted| {
        words.iter().flat_map(|word| word.split(is_separator)).any(|word| word == wanted)
    };
    // A script's name comes after its interpreter's.
    let start = if shell_line(words).is_some() { words } else { &words[..words.len().min(2)] };
    let mut wanted = program.split(is_separator);
    wanted.next().is_some_and(|name| has(start, name)) && wanted.all(|word| has(words, word))
}

fn shell_line(words: &[String]) -> Option<&String> {
    let name = Path::new(words.first()?).file_name()?.to_str()?;
    let is_line_flag =
        |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let is_shell = ["sh", "bash", "dash", "zsh", "ksh", "fish"].contains(&name);
    (is_shell && words[1..].iter().any(is_line_flag)).then(|| words.last())?
}

fn command_line(pid: u32) -> Vec<String> {
    let bytes = arguments(pid).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}
