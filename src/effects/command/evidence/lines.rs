//! Evidence from the shell lines of an entry that a user has added to the table.

use serde::{Deserialize, Serialize};

use super::runner::{Looked, Printed, Runner};
use crate::effects::Evidence;
use crate::effects::command::environment::{changes_since, is_named_in, record};
use crate::model::environment::Environment;
use crate::policy::commands::KnownCommand;
use crate::sys::Shell;

/// It is passed in a variable, and systems limit the size of those.
const MOST_BEFORE_BYTES: usize = 16 << 10;

const BEFORE: &str = "ACTION_JOURNAL_BEFORE";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Lines {
    done_if: Option<String>,
    retry_if: Option<String>,
    /// The lines get these as `$0`, `$1` and so on.
    argv: Vec<String>,
    /// What the entry's `before` printed.
    before: String,
    /// The variables that the lines name, as the attempt had them.
    environment: Environment,
}

impl Lines {
    pub(super) fn take(command: &KnownCommand, runner: &Runner) -> Looked<Self> {
        let [before, done_if, retry_if] = command.lines().map(|line| line.map(str::to_owned));
        let argv = command.argv().to_vec();
        let before = before.map(|line| run(&line, &argv, runner)?.text()).transpose()?;
        let before = before.unwrap_or_default();
        if before.len() > MOST_BEFORE_BYTES {
            return Err("`before` printed more than 16 KiB".to_owned());
        }
        let environment = record(|name| is_named_in(done_if.iter().chain(&retry_if), name));
        Ok(Self { done_if, retry_if, argv, before, environment })
    }

    pub(super) fn look(&self, runner: &Runner) -> Looked<Evidence> {
        let lines = || self.done_if.iter().chain(&self.retry_if);
        let changes = changes_since(&self.environment, |name| is_named_in(lines(), name));
        if let Some(change) = changes.first() {
            return Err(format!("the table's checks use a variable that differs here ({change})"));
        }
        let runner = runner.clone().with(&[(BEFORE, &self.before)]);
        let says_yes = |line: &Option<String>| {
            let Some(line) = line else { return Ok(false) };
            let printed = run(line, &self.argv, &runner)?;
            // A check that was not found has not said no, and `retry_if` may rely on that no.
            let is_no = Shell::has_said_no(line, &runner.cwd, printed.code);
            if is_no { Ok(false) } else { printed.text().map(|_| true) }
        };
        if says_yes(&self.done_if)? {
            return Ok(Evidence::applied("the table's done_if exited 0"));
        }
        match says_yes(&self.retry_if)? {
            true => Ok(Evidence::not_applied("the table's retry_if exited 0")),
            false => Err("the table's checks prove nothing".to_owned()),
        }
    }
}

fn run(line: &str, argv: &[String], runner: &Runner) -> Looked<Printed> {
    let Shell { argv, variables } =
        Shell::running(line, argv).map_err(|why| format!("the table's check {why}"))?;
    let variables = Vec::from_iter(variables.iter().map(|(name, value)| (&**name, &**value)));
    runner.clone().with(&variables).run(&Vec::from_iter(argv.iter().map(|it| &**it)))
}
