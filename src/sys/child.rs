//! What each system is told about a child process, and tells of it.

use std::path::Path;

use uuid::Uuid;

use super::disk::Descriptor;

/// How to start the first process of an attempt.
pub(crate) struct TreeOptions<'a> {
    pub(crate) attempt: Uuid,
    pub(crate) console: Console,
    /// A lock for every process of the tree to hold. On Windows the tree's job stands in for it.
    #[cfg_attr(windows, expect(dead_code))]
    pub(crate) lock: Option<Descriptor<'a>>,
    /// Whether a watchdog will be started for the tree.
    #[cfg_attr(unix, expect(dead_code))]
    pub(crate) is_watched: bool,
}

/// What a program may do with this process's terminal.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Console {
    /// It cannot open the terminal, and so cannot prompt.
    Hidden,
    /// Ctrl-C does not reach it.
    Background,
    Shared,
}

#[derive(Clone, Copy)]
pub(crate) enum ChildStatus {
    /// This signal has stopped the process.
    #[cfg_attr(windows, expect(dead_code))]
    Stopped(i32),
    Ended {
        code: Option<i32>,
        signal: Option<i32>,
    },
}

/// How the system's own shell is given a line, and the words that the line may refer to.
pub(crate) struct Shell {
    pub(crate) argv: Vec<String>,
    pub(crate) variables: Vec<(String, String)>,
}

impl Shell {
    /// Whether a line that exited with `code` may have failed to start one of its programs.
    pub(crate) fn lacked_a_program(line: &str, cwd: &Path, code: i32) -> bool {
        matches!(code, 126 | 127) || code != 0 && super::shell_lacks_a_program(line, cwd)
    }

    /// The words are `$0`, `$1` and so on.
    #[cfg(unix)]
    pub(crate) fn running(line: &str, words: &[String]) -> Self {
        let argv = ["sh", "-c", line].map(str::to_owned).into_iter().chain(words.iter().cloned());
        Self { argv: argv.collect(), variables: Vec::new() }
    }

    /// The words are `!JOURNAL_ARG_0!` and so on, which `cmd` expands after it has parsed the line.
    /// That expansion drops every other `!`, so it is on only for a line that uses it.
    #[cfg(windows)]
    pub(crate) fn running(line: &str, words: &[String]) -> Self {
        let delayed =
            if line.to_uppercase().contains("!JOURNAL_ARG_") { "/v:on" } else { "/v:off" };
        let numbered = words.iter().enumerate();
        Self {
            argv: ["cmd", "/d", delayed, "/s", "/c", line].map(str::to_owned).into(),
            variables: numbered.map(|(n, it)| (format!("JOURNAL_ARG_{n}"), it.clone())).collect(),
        }
    }
}
