//! What the table and a look before the attempt say about one command.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::curl;
use super::git::GitState;
use super::github::Creation;
use super::lines::Lines;
use super::programs::{is_installed, only_reads};
use super::registry::Release;
use super::runner::{Looked, Runner};
use super::taken::Taken;
use crate::effects::Evidence;
use crate::effects::command::look::{Found, Occasion, Place};
use crate::effects::command::output::Exit;
use crate::effects::command::output::is_listed_code;
use crate::model::{Finding, Secrets, holds_mask};
use crate::policy::commands::{CommandTable, Expression, KnownCommand, Method, sole_command};
use crate::wait::millis;

/// It is stored with the attempt, and holds all that a later look needs. A change to the table
/// therefore does not affect an attempt that has started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandWitness {
    cwd: PathBuf,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    failed_on: Vec<u8>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    failed_on_stderr: BTreeMap<u8, Expression>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    settle_ms: Option<u64>,
    before: Taken<State>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    OnlyReads,
    Git(Box<GitState>),
    Github(Creation),
    Registry(Release),
    Lines(Lines),
}

impl CommandWitness {
    /// Looks before `argv` runs in `place`. `None` if nothing could prove anything
    /// about it later.
    pub(crate) fn take(table: &CommandTable, argv: &[String], place: Place<'_>) -> Option<Self> {
        let runner = &Runner::new(place, Occasion::Call);
        let new = |runner: &Runner, before| Self {
            cwd: runner.cwd.clone(),
            failed_on: Vec::new(),
            failed_on_stderr: BTreeMap::new(),
            settle_ms: None,
            before,
        };
        if only_reads(table, argv, runner) {
            return Some(new(runner, Taken::of(State::OnlyReads)));
        }
        let (sole, folder) = sole_command(argv)?;
        if sole != argv && !is_installed(&argv[0], runner) {
            return None;
        }
        let runner = runner.in_folder(folder);
        let command = table.find(&sole, is_installed(&sole[0], &runner));
        let mut before = look_before(table, &command, &runner).unwrap_or_else(|why| {
            tracing::debug!(why, "the table's evidence does not cover this command");
            Taken { exit_counts: false, ..Taken::nothing() }
        });
        if command.lines().iter().any(Option::is_some) {
            let lines = Lines::take(&command, &runner);
            let lines =
                lines.inspect_err(|why| tracing::warn!("the table's `before` failed: {why}"));
            before = Taken { state: lines.ok().map(State::Lines), refusal: None, ..before };
        }
        let mut witness = Self { settle_ms: command.settle().map(millis), ..new(&runner, before) };
        if witness.before.exit_counts {
            (witness.failed_on, witness.failed_on_stderr) =
                (command.failed_on(), command.failed_on_stderr());
        }
        let has_codes = !(witness.failed_on.is_empty() && witness.failed_on_stderr.is_empty());
        (witness.can_look() || has_codes).then_some(witness)
    }

    /// Leaves out a state that holds a secret, since a look with masked text would find nothing.
    pub(crate) fn for_storage(&self, secrets: &Secrets) -> Self {
        let mut stored = self.clone();
        stored
            .before
            .state
            .take_if(|state| any_text(state, &|text| secrets.mask_text(text) != text));
        stored.before.refusal = stored.before.refusal.map(|why| secrets.mask_text(&why));
        stored
    }

    /// A variable that the command must run with.
    pub(crate) fn variable(&self) -> Option<(&str, &str)> {
        let Some(State::Git(git)) = &self.before.state else { return None };
        git.variable()
    }

    /// Whether anything but an exit code can settle it.
    pub(crate) fn can_look(&self) -> bool {
        self.before.state.is_some() || self.before.refusal.is_some()
    }

    /// Whether a look is quick, and its answer final.
    pub(crate) fn is_local(&self) -> bool {
        match &self.before.state {
            None | Some(State::OnlyReads) => true,
            Some(State::Git(git)) => git.is_local(),
            Some(State::Github(_) | State::Registry(_) | State::Lines(_)) => false,
        }
    }

    pub(crate) fn settle(&self) -> Option<Duration> {
        self.settle_ms.map(Duration::from_millis)
    }

    /// Finds out whether the command applied. Its processes must be gone. `exit` is how it ended, if
    /// it ended by itself. `None` if there is nothing to say.
    pub(crate) fn look(
        &self,
        exit: Option<Exit>,
        place: Place<'_>,
        occasion: Occasion,
    ) -> Option<Found> {
        let (Taken { state, refusal, acts_before, acts_after, .. }, mut must_settle) =
            (&self.before, false);
        let runner = Runner::new(place, occasion).in_folder(&self.cwd);
        let found = match (exit, refusal, state) {
            (Some(Exit { code: 0, .. }), ..) => {
                return Some(Found { evidence: Evidence::applied("it exited 0"), must_settle });
            }
            (_, Some(why), _) => Ok(Evidence::not_applied(why)),
            (Some(exit), ..) if self.is_refusal(exit) => {
                let is_code_enough = is_listed_code(&self.failed_on, exit.code);
                let proof = if is_code_enough { "that code" } else { "the error that it printed" };
                Ok(Evidence::not_applied(format!("{proof} shows that it did nothing")))
            }
            (.., Some(state)) => {
                must_settle = !self.is_local();
                state.look(&runner, exit.is_some())
            }
            (.., None) => return None,
        };
        let evidence = found.unwrap_or_else(Evidence::unknown);
        let but = |doubt: String| Evidence::unknown(format!("{}, but {doubt}", evidence.reason));
        let evidence = match (evidence.finding, acts_before, acts_after) {
            (Finding::NotApplied, Some(script), _) => but(format!("{script} may have had effects")),
            (Finding::Applied, _, Some(work)) => but(format!("{work} may not have finished")),
            _ => evidence,
        };
        Some(Found { evidence, must_settle })
    }

    /// Removes what a killed program has left in the way of the next one. Call it only once the
    /// attempt's processes are gone.
    pub(crate) fn clean_up(&self, finding: Finding) {
        if let Some(State::Git(git)) = &self.before.state {
            git.remove_locks(finding != Finding::NotApplied);
        }
    }

    fn is_refusal(&self, Exit { code, stderr }: Exit) -> bool {
        let (Ok(code), stderr) = (u8::try_from(code), String::from_utf8_lossy(stderr)) else {
            return false;
        };
        is_listed_code(&self.failed_on, code.into())
            || self.failed_on_stderr.get(&code).is_some_and(|words| words.is_found_in(&stderr))
            || matches!(&self.before.state, Some(State::Git(git)) if git.was_refused(&stderr))
    }
}

fn look_before(
    table: &CommandTable,
    command: &KnownCommand,
    runner: &Runner,
) -> Looked<Taken<State>> {
    if !command.is_understood() {
        return Err("it has a flag that the table does not list".to_owned());
    }
    Ok(match command.method() {
        Method::None => Taken::nothing(),
        Method::Curl => curl::check_one_request(command, runner).map(|()| Taken::nothing())?,
        Method::GitCommit | Method::GitTag | Method::GitPush => {
            GitState::take(table, command, runner)?.map(|git| State::Git(Box::new(git)))
        }
        Method::GhIssueCreate | Method::GhPrCreate => {
            Creation::take(command, runner)?.map(State::Github)
        }
        Method::NpmPublish => Release::of_npm(table, command, runner)?.map(State::Registry),
        Method::CargoPublish => Release::of_cargo(command, runner)?.map(State::Registry),
    })
}

impl State {
    fn look(&self, runner: &Runner, has_exited: bool) -> Looked<Evidence> {
        // An import of a masked export can have masks anywhere.
        if any_text(self, &holds_mask) {
            return Err("its evidence was masked".to_owned());
        }
        match self {
            Self::OnlyReads => Ok(Evidence::not_applied("it only reads")),
            Self::Git(git) => git.look(runner, has_exited),
            Self::Github(creation) => creation.look(runner),
            Self::Registry(release) => release.look(runner),
            Self::Lines(lines) => lines.look(runner),
        }
    }
}

/// A state with a path that is not UTF-8 cannot be stored, and passes every test.
fn any_text(state: &State, test: &dyn Fn(&str) -> bool) -> bool {
    fn any_in(value: &Value, test: &dyn Fn(&str) -> bool) -> bool {
        match value {
            Value::String(text) => test(text),
            Value::Array(items) => items.iter().any(|item| any_in(item, test)),
            Value::Object(fields) => fields.values().any(|field| any_in(field, test)),
            _ => false,
        }
    }
    serde_json::to_value(state).map_or(true, |value| any_in(&value, test))
}
