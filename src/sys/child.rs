//! What each system is told about a child process, and tells of it.

use uuid::Uuid;

use super::disk::Descriptor;

/// Whether a process has only started this program, and ends when it does. The npm package's
/// `journal` is such a process, and says so in a variable.
pub(super) fn is_launcher(pid: u32) -> bool {
    std::env::var("ACTION_JOURNAL_LAUNCHER").is_ok_and(|it| it.parse() == Ok(pid))
}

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
