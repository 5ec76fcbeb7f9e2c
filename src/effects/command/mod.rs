//! The `command` effect: a program, and every process that it starts.

mod checks;
pub(crate) mod environment;
mod output;
mod supervise;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use checks::Checks;
pub use output::CommandOutput;
pub(crate) use output::OutputForwarder;
pub(crate) use supervise::{Input, Launch};

use crate::wait::millis;

/// A program to run at most once, for [`Operation::command`](crate::Operation::command).
///
/// Exit status 0 makes the operation `done`. Any other ending makes it `unknown`, because a
/// program that fails may have done part of its work, unless [`failed_on`](Self::failed_on) says
/// otherwise. The arguments, the working folder and the input given to [`stdin`](Self::stdin) are
/// fingerprinted; the environment and the other options are not. A person's approval, though, holds
/// only in the environment in which it was asked for.
///
/// ```
/// use action_journal::{Command, Journal, Operation, Outcome};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
///
/// let shout = Command::new(["tr", "a-z", "A-Z"]).stdin("hello");
/// let Outcome::Done(done) = journal.run_command(Operation::command("shout:1", shout)?)? else {
///     panic!("tr failed");
/// };
/// assert_eq!(done.value().unwrap().stdout(), b"HELLO");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Command {
    pub(crate) argv: Vec<String>,
    pub(crate) current_dir: PathBuf,
    pub(crate) input: Input,
    /// Whether the output is also forwarded to this process's own streams.
    pub(crate) echo: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) checks: Checks,
    /// The variables that may differ from those that a person approved it with.
    pub(crate) accepted_variables: Vec<String>,
}

impl Command {
    /// The program, then its arguments. No shell is involved.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            current_dir: ".".into(),
            input: Input::Nothing,
            echo: false,
            timeout: None,
            checks: Checks::default(),
            accepted_variables: Vec::new(),
        }
    }

    /// The working folder. By default it is this process's.
    pub fn current_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { current_dir: path.into(), ..self }
    }

    /// Gives the program this input, which becomes part of the fingerprint. By default it has none.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: Input::Bytes(input.into().into()), ..self }
    }

    /// Lets the program read this process's standard input, and use its terminal.
    pub fn inherit_stdin(self) -> Self {
        Self { input: Input::Inherit, ..self }
    }

    /// Also passes the program's output on to this process's own, as it comes. If that fails,
    /// [`CommandOutput::stream_error`] says why.
    pub fn stream_output(self) -> Self {
        Self { echo: true, ..self }
    }

    /// Ends the whole process tree after this long: `SIGTERM`, and a second later `SIGKILL`.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// The exit codes with which this program says that it did nothing.
    pub fn failed_on(mut self, codes: impl IntoIterator<Item = u8>) -> Self {
        self.checks.failed_on = codes.into_iter().collect();
        self
    }

    /// A shell line that exits 0 if the effect applied. It is stored for recovery.
    pub fn done_if(mut self, line: impl Into<String>) -> Self {
        self.checks.done_if = Some(line.into());
        self
    }

    /// A shell line that exits 0 if the effect did not apply. It is stored for recovery, and
    /// asked only if [`done_if`](Self::done_if) has not answered.
    pub fn retry_if(mut self, line: impl Into<String>) -> Self {
        self.checks.retry_if = Some(line.into());
        self
    }

    /// How long to wait after the program has ended before [`retry_if`](Self::retry_if) is believed,
    /// since a request can outlive its sender. The default is a minute. For a program whose whole
    /// effect ends with its processes, [`Duration::ZERO`] is safe.
    pub fn settle(mut self, time: Duration) -> Self {
        self.checks.settle_ms = Some(millis(time));
        self
    }

    /// Records what the program changes below its [folder](Self::current_dir), and keeps the old
    /// content for [`Journal::undo`](crate::Journal::undo). If the folder cannot be tracked, for
    /// instance because it is a home folder, the operation fails and the program does not run.
    pub fn track(mut self) -> Self {
        self.checks.track = true;
        self
    }
}

/// Leaves out whatever may hold secrets.
impl std::fmt::Debug for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Command").field("program", &self.argv.first()).finish_non_exhaustive()
    }
}
