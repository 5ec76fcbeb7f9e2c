//! The `command` effect: a program, and every process that it starts.

mod checks;
pub(crate) mod environment;
#[cfg_attr(not(feature = "policy"), path = "no_evidence.rs")]
pub(crate) mod evidence;
pub(crate) mod look;
mod output;
mod supervise;
mod undo_line;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value, json};

pub(crate) use checks::Checks;
pub(crate) use look::Place;
pub use output::CommandOutput;
pub(crate) use output::{Exit, OutputForwarder};
pub(crate) use supervise::{Input, Launch};
pub(crate) use undo_line::UndoLine;

use crate::error::Error;
use crate::model::mask_text;
use crate::wait::millis;

/// A program to run at most once, for [`Operation::command`](crate::Operation::command).
///
/// Exit status 0 makes the operation `done`. Any other ending makes it `unknown`, because a
/// program that fails may have done part of its work, unless [`failed_on`](Self::failed_on) or the
/// table of known commands proves otherwise. That table needs the `policy` feature.
///
/// The arguments, the working folder, and what is given to [`env`](Self::env) and
/// [`stdin`](Self::stdin) are fingerprinted; the inherited environment and the other options are not.
/// A person's approval, though, holds only in the environment in which it was asked for.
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
    /// Where it runs, relative to `current_dir`, which a policy then takes as the root.
    pub(crate) subfolder: Option<String>,
    pub(crate) variables: BTreeMap<String, String>,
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
            subfolder: None,
            variables: BTreeMap::new(),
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

    /// Sets a variable for the program. It becomes part of the fingerprint, and a policy judges it.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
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

    /// A shell line that takes the effect back. It is stored for [`Journal::undo`](crate::Journal::undo),
    /// which runs it once, in the same folder. Its input is what this program printed, and its `$0`,
    /// `$1` and so on are this program and its arguments.
    pub fn undo_with(mut self, line: impl Into<String>) -> Self {
        self.checks.undo = Some(UndoLine::new(line.into()));
        self
    }
}

impl Command {
    /// Its arguments as the `command` tool. They are fingerprinted, so what is not set is left out.
    pub(crate) fn args(&self) -> Value {
        let mut args = json!({ "argv": self.argv });
        self.subfolder.iter().for_each(|folder| args["cwd"] = json!(folder));
        if !self.variables.is_empty() {
            args["env"] = json!(self.variables);
        }
        args
    }

    /// A shell line that does the same, for a policy to judge. `None` if the arguments say it all.
    pub(crate) fn as_shell_line(&self) -> Option<String> {
        let quoted = |word: &String| format!("'{}'", word.replace('\'', r"'\''"));
        let folder =
            self.subfolder.iter().map(|it| format!("cd {} &&", quoted(&format!("./{it}"))));
        let variables = self.variables.iter().map(|(name, it)| format!("{name}={}", quoted(it)));
        let start: Vec<String> = folder.chain(variables).collect();
        let argv = self.argv.iter().map(quoted);
        (!start.is_empty()).then(|| Vec::from_iter(start.into_iter().chain(argv)).join(" "))
    }

    /// Fails if the system's shell would misread one of its lines.
    pub(crate) fn check_lines(&self) -> Result<(), Error> {
        self.checks.judged_lines().try_for_each(|line| {
            let refusal =
                |why| Error::invalid(format!("the line {line:.100?} {why}"), "nothing was run");
            crate::sys::Shell::running(line, &[]).map(drop).map_err(refusal)
        })
    }

    /// Why its undo could never run, if it could not. The person must learn that before the effect.
    pub(crate) fn check_undo_line(&self) -> Result<(), Error> {
        let Some(UndoLine { line, .. }) = &self.checks.undo else { return Ok(()) };
        let (why, hint) = if line.trim().is_empty() {
            ("is empty, and would take nothing back", "give a shell line, or leave it out")
        } else if mask_text(line) != *line {
            ("holds a secret, which would not be stored", "pass the secret in a variable")
        } else if self.checks.track {
            ("would be a second way to undo a tracked command", "choose one of the two")
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("the line that undoes it {why}"), hint))
    }

    /// Why the program cannot be given its variables, if it cannot.
    pub(crate) fn check_variables(&self) -> Result<(), String> {
        for (name, value) in &self.variables {
            let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !is_name || value.contains('\0') {
                return Err(format!(
                    "{name:.100?} is not a variable's name, or has a zero byte in its value"
                ));
            }
            if name.starts_with("ACTION_JOURNAL") {
                return Err(format!("{name} is one of the journal's own variables"));
            }
        }
        Ok(())
    }
}

/// Leaves out whatever may hold secrets.
impl std::fmt::Debug for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Command").field("program", &self.argv.first()).finish_non_exhaustive()
    }
}

/// The argument vector of a call of the `command` tool, if showing only that hides nothing.
pub(crate) fn plain_argv<'a>(tool: &str, args: &'a Value) -> Option<&'a Vec<Value>> {
    args["argv"]
        .as_array()
        .filter(|_| tool == "command" && args.as_object().map(Map::len) == Some(1))
}
