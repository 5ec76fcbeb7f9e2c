//! The checks that tell afterwards whether a command applied. They are the command's witness.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::environment::{changes_since, is_named_in, may_name_variables, record};
use super::evidence::CommandWitness;
use super::look::{Found, Occasion, Place};
use super::output::Exit;
use super::output::is_listed_code;
use super::output::{CommandOutput, OutputForwarder};
use super::supervise::{Input, Launch};
use super::undo_line::UndoLine;
use crate::effects::Evidence;
use crate::model::environment::Environment;
use crate::model::{Finding, Secrets};
use crate::sys;

/// A check that has not finished in this time proves nothing.
const CHECK_LIMIT: Duration = Duration::from_secs(60);

/// A request can outlive its sender, so "it did not apply" is not believed sooner unless the caller
/// says so. This holds for every attempt that was stored without a settle time.
const DEFAULT_SETTLE_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checks {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) failed_on: Vec<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) done_if: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) retry_if: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) settle_ms: Option<u64>,
    /// Whether masking changed a line. Then neither is run: `retry_if` may rely on `done_if`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) masked: bool,
    /// Whether its changes to its folder are recorded. It is kept here so that `resume` knows it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) track: bool,
    /// The variables that the lines name, as the attempt had them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    environment: Option<Environment>,
    /// What the table of known commands says, and what was found before the attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) known: Option<CommandWitness>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) undo: Option<UndoLine>,
}

impl Checks {
    pub(crate) fn for_storage(&self, secrets: &Secrets) -> Self {
        let mask = |line: &Option<String>| line.as_deref().map(|line| secrets.mask_text(line));
        let (done_if, retry_if) = (mask(&self.done_if), mask(&self.retry_if));
        let masked = (&done_if, &retry_if) != (&self.done_if, &self.retry_if);
        let undo = self.undo.as_ref().map(|undo| UndoLine::new(secrets.mask_text(&undo.line)));
        Self {
            done_if,
            retry_if,
            masked,
            undo,
            known: self.known.as_ref().map(|known| known.for_storage(secrets)),
            ..self.clone()
        }
    }

    /// What is stored with an attempt. A line such as `! curl $URL` asks about something else in
    /// another environment, so the variables that the lines name are recorded too.
    pub(crate) fn for_attempt(&self, secrets: &Secrets) -> Self {
        let has_variables = self.lines().any(may_name_variables);
        let environment = has_variables.then(|| record(|name| self.names_variable(name)));
        let stored = self.for_storage(secrets);
        Self { environment, undo: stored.undo.as_ref().map(UndoLine::for_attempt), ..stored }
    }

    fn names_variable(&self, name: &str) -> bool {
        is_named_in(self.lines(), name)
    }

    /// The stored checks, overridden by those that a repeated call brings.
    pub(crate) fn with(self, given: &Self) -> Self {
        let is_given =
            |stored: &Option<String>, given: &Option<String>| stored.is_none() || given.is_some();
        let all_given =
            is_given(&self.done_if, &given.done_if) && is_given(&self.retry_if, &given.retry_if);
        let failed_on =
            if given.failed_on.is_empty() { self.failed_on } else { given.failed_on.clone() };
        Self {
            failed_on,
            done_if: given.done_if.clone().or(self.done_if),
            retry_if: given.retry_if.clone().or(self.retry_if),
            settle_ms: given.settle_ms.or(self.settle_ms),
            masked: self.masked && !all_given,
            track: given.track,
            environment: self.environment.filter(|_| !all_given),
            known: self.known,
            undo: None,
        }
    }

    /// The shell lines that may be run.
    pub(crate) fn lines(&self) -> impl Iterator<Item = &str> {
        self.done_if.iter().chain(&self.retry_if).map(String::as_str)
    }

    /// The lines that a policy judges with the command, since any of them may run later.
    pub(crate) fn judged_lines(&self) -> impl Iterator<Item = &str> {
        self.lines().chain(self.undo.iter().map(|undo| undo.line.as_str()))
    }

    pub(crate) fn in_words(&self) -> Vec<String> {
        let may_run = |question: &str, line: &Option<String>| {
            Some(format!("to learn whether {question}, this may run: {}", line.as_ref()?))
        };
        let codes = Some(&self.failed_on).filter(|codes| !codes.is_empty());
        let words = [
            may_run("it applied", &self.done_if),
            may_run("it did not", &self.retry_if),
            self.undo.as_ref().map(|undo| format!("to undo it, this may run: {}", undo.line)),
            codes.map(|codes| format!("the exit codes {codes:?} count as having done nothing")),
        ];
        words.into_iter().flatten().collect()
    }

    fn settle(&self) -> Duration {
        self.settle_ms.map_or(DEFAULT_SETTLE_TIME, Duration::from_millis)
    }

    pub(crate) fn means_failed(&self, output: &CommandOutput) -> bool {
        let is_listed = |code| is_listed_code(&self.failed_on, code);
        !output.was_interrupted() && output.exit_code().is_some_and(is_listed)
    }

    /// Whether recovery has any evidence to go by.
    pub(crate) fn can_look(&self) -> bool {
        (self.lines().next().is_some() && !self.masked)
            || self.known.as_ref().is_some_and(CommandWitness::can_look)
    }

    /// How long evidence that the command did not apply has to wait, if there can be any.
    pub(crate) fn time_to_settle(&self) -> Option<Duration> {
        match self.retry_if {
            _ if self.masked => None,
            Some(_) => Some(self.settle()),
            None => (!self.known.as_ref()?.is_local()).then(|| self.settle_of_table()),
        }
    }

    fn settle_of_table(&self) -> Duration {
        self.known
            .as_ref()
            .and_then(CommandWitness::settle)
            .filter(|_| self.settle_ms.is_none())
            .unwrap_or_else(|| self.settle())
    }

    /// Gathers the evidence for recovery, with its settle time. `earlier` are the checks of other
    /// attempts in doubt. With `may_clean` it removes what a killed program has left in the way.
    pub(crate) fn gather(
        &self,
        earlier: &[Self],
        place: Place<'_>,
        may_clean: bool,
    ) -> Option<(Evidence, Duration)> {
        let said = match self.ask(place) {
            Said::Something(evidence) => return Some((evidence, self.settle())),
            Said::Nothing(why) => why,
        };
        let mut found = Vec::new();
        for checks in earlier.iter().chain([self]) {
            let known = checks.known.as_ref();
            let one = known.and_then(|known| known.look(None, place, Occasion::Recovery));
            let finding = one.as_ref().map_or(Finding::Unknown, |it| it.evidence.finding);
            if let Some(known) = known.filter(|_| may_clean) {
                known.clean_up(finding);
            }
            found.push((finding, one));
        }
        // One attempt that applied is enough, but only all of them together can show that none did.
        let order = [Finding::Applied, Finding::Unknown, Finding::NotApplied];
        let first = order.iter().find_map(|wanted| found.iter().position(|it| it.0 == *wanted));
        let found = first.and_then(|at| found.swap_remove(at).1);
        match found.filter(|found| self.leaves_to_table(found.evidence.finding)) {
            Some(Found { evidence, must_settle: true }) => Some((evidence, self.settle_of_table())),
            Some(Found { evidence, .. }) => Some((evidence, Duration::ZERO)),
            None => said.map(|why| (Evidence::unknown(why), Duration::ZERO)),
        }
    }

    /// What the table says of a command that has just ended without success, and whose processes
    /// are gone. `exit` is `None` if it was interrupted.
    pub(crate) fn judge(&self, exit: Option<Exit>, place: Place<'_>) -> Option<Evidence> {
        // Whoever has ended a command is not kept waiting for a server.
        let known = self.known.as_ref().filter(|known| exit.is_some() || known.is_local())?;
        let Found { evidence, must_settle } = known.look(exit, place, Occasion::Call)?;
        if exit.is_none() {
            known.clean_up(evidence.finding);
        }
        match evidence.finding {
            Finding::NotApplied if must_settle && !self.settle_of_table().is_zero() => Some(
                Evidence::unknown(format!("{}, but a request may still arrive", evidence.reason)),
            ),
            finding if !self.leaves_to_table(finding) => None,
            Finding::NotApplied if matches!(self.ask(place), Said::Something(_)) => None,
            _ => Some(evidence),
        }
    }

    /// A check of the caller's own takes the place of the table for its question.
    fn leaves_to_table(&self, finding: Finding) -> bool {
        match finding {
            Finding::Applied => self.done_if.is_none(),
            Finding::NotApplied => self.retry_if.is_none(),
            Finding::Unknown => self.lines().next().is_none(),
        }
    }

    /// Runs the lines, if there are any.
    fn ask(&self, Place { cwd, variables: environment, abort }: Place<'_>) -> Said {
        let unknown = |why: String| Said::Something(Evidence::unknown(why));
        if self.masked {
            let why =
                "its checks hold a secret, so they were not stored; repeat the call with them";
            return unknown(why.to_owned());
        }
        let changes = (self.environment.iter())
            .flat_map(|then| changes_since(then, |name| self.names_variable(name)));
        let changes: Vec<String> = changes.map(|change| change.to_string()).collect();
        if !changes.is_empty() {
            return unknown(format!(
                "its checks were not run, because they use variables that differ here ({}); \
                 set those as they were, or repeat the call with its checks",
                changes.join("; ")
            ));
        }
        let lines = [
            (&self.done_if, "--done-if", Evidence::applied as fn(String) -> Evidence),
            (&self.retry_if, "--retry-if", Evidence::not_applied),
        ];
        let mut inconclusive = Vec::new();
        for (line, flag, evidence) in lines {
            let Some(line) = line else { continue };
            let argv = match sys::Shell::running(line, &[]) {
                Ok(shell) => shell.argv,
                Err(why) => return unknown(format!("{flag} {why}")),
            };
            let launch = Launch {
                argv: &argv,
                cwd,
                environment,
                attempt: Uuid::now_v7(),
                input: &Input::Nothing,
                echo: false,
                timeout: Some(CHECK_LIMIT),
                kill_at: None,
                inherit: None,
            };
            let output = match launch.spawn() {
                Ok(child) => child.wait(abort, &mut OutputForwarder::default()),
                Err(error) => return unknown(format!("{flag} cannot be started: {error}")),
            };
            let ending = format!("{flag} {}", output.ending());
            if output.succeeded() {
                return Said::Something(evidence(ending));
            }
            // A check that was interrupted or not found has not said no, and `--retry-if` may rely
            // on a no from `--done-if`.
            let Some(code) = output.exit_code().filter(|_| !output.was_interrupted()) else {
                return unknown(ending);
            };
            if !sys::Shell::has_said_no(line, cwd, code) {
                return unknown(format!("{ending}, and may name a program that is not found"));
            }
            inconclusive.push(ending);
        }
        let why = format!("{}, which proves nothing", inconclusive.join(" and "));
        Said::Nothing((!inconclusive.is_empty()).then_some(why))
    }
}

/// The answer of the caller's own checks.
enum Said {
    /// A yes from one of them, or why they could not be asked.
    Something(Evidence),
    /// Each said no, as described here, or there are none.
    Nothing(Option<String>),
}
