//! Running a program as an operation.

use std::path::Path;

use serde_json::json;

use super::admitted::Admitted;
use super::call::{Call, Masking};
use super::ledger::{LockedOperation, note};
use super::proposal::Proposal;
use super::question::QuestionDetails;
use super::request::Request;
use super::running::{Ending, Running};
use super::{Journal, Operation, Outcome};
use crate::effects::command::environment::changes_since;
use crate::effects::command::{Checks, Command, CommandOutput, Echoes, Input, Launch};
use crate::effects::{AbortSignal, Evidence, liveness};
use crate::error::{Error, Result};
use crate::model::{Digest, Event, Liveness, Witness, json};
use crate::store::Commit;

pub(super) const TOOL: &str = "command";

/// Keeps the record of a conflict small. The caller is told of every variable.
const MOST_RECORDED_VARIABLES: usize = 16;

impl Operation<Command> {
    /// An operation for [`Journal::run_command`]. See [`Command`] for an example.
    ///
    /// # Errors
    ///
    /// If the ID is not 1 to 512 bytes without control characters, no program is named, a check is empty, or the
    /// arguments or the input are over 64 MiB.
    pub fn command(id: impl AsRef<str>, command: Command) -> Result<Self> {
        let request = Request::new(id.as_ref())?;
        if command.argv.first().is_none_or(String::is_empty) {
            return Err(Error::invalid(
                "no program is named",
                "give the program, then its arguments",
            ));
        }
        if matches!(&command.input, Input::Bytes(input) if input.len() > json::MAX_BYTES) {
            let hint = "put it in a file, and pass the file's name";
            return Err(Error::invalid("the input is larger than the limit of 64 MiB", hint));
        }
        // `sh -c ''` exits 0, so an unset variable would pass for proof.
        if [&command.checks.done_if, &command.checks.retry_if]
            .into_iter()
            .flatten()
            .any(|line| line.trim().is_empty())
        {
            return Err(Error::invalid(
                "a check is empty, and would prove nothing",
                "give a shell line, or leave the check out",
            ));
        }
        json::to_text(&command.argv)?;
        Ok(Self { request, kind: command })
    }
}

impl Journal {
    /// Runs a program, unless the operation has run or may have.
    ///
    /// The program gets a process group of its own, and finds `ACTION_JOURNAL_OPERATION_ID` and
    /// `ACTION_JOURNAL_IDEMPOTENCY_KEY` in its environment. If it does not exit 0, or this process
    /// dies, the operation is in progress for as long as any process that it started lives. See
    /// [`Command`] for an example.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn run_command(&self, operation: Operation<Command>) -> Result<Outcome<CommandOutput>> {
        let Operation { request, kind: command } = operation;
        let cwd = self.folder_name(&command.current_dir)?;
        let mut scope = json!({ "cwd": cwd });
        if let Input::Bytes(input) = &command.input {
            scope["stdin"] = Digest::of(input).to_string().into();
        }
        let (args, proposal) = (
            json!({ "argv": command.argv }),
            Proposal::Command(Box::new(command.clone()), cwd.clone()),
        );
        let call = Call::new(self, request, (TOOL.into(), args, scope), Masking::On, proposal)?;
        let started = match call.admit()? {
            Ok(admitted) => {
                if let Some(conflict) = admitted.conflict_of_environments(&command)? {
                    return Ok(conflict);
                }
                let checks = command.checks.for_attempt(&admitted.call.request.secrets);
                let witness = Witness::Command(self.store().put(&admitted.locked.id, &checks)?);
                admitted.start(Some(witness))?
            }
            Err(outcome) => Err(outcome),
        };
        let outcome = match started {
            Ok(mut running) => {
                let (abort, mut echoes) = (running.attempt.abort.clone(), Echoes::default());
                let ending = running.execute(&command, Path::new(&cwd), &mut echoes);
                let outcome = running.finish(ending);
                let stream_error = echoes.finish(&abort);
                outcome?.map(|output| output.with_stream_error(stream_error))
            }
            Err(outcome) => outcome,
        };
        Ok(outcome.summed_up(|_| String::new()))
    }

    /// Whether a `done` operation that has no result to replay did have one, which was lost. One
    /// that a person or a check settled never had any, and a prune takes it on purpose.
    #[cfg(feature = "cli")]
    pub(crate) fn has_lost_result(&self, id: &str) -> Result<bool> {
        use crate::model::{OperationId, Phase, Source};
        Ok(self.store().op_state(&OperationId::new(id)?)?.0.is_some_and(|op_state| {
            matches!(op_state.phase, Phase::Done { by: Source::Effect, .. })
                && !op_state.args_are_gone
        }))
    }
}

impl Admitted {
    /// Refuses a command that would run on a person's approval in another environment than the one
    /// in which it was proposed. The approval stays, for a caller that has the right environment.
    fn conflict_of_environments<T>(&self, command: &Command) -> Result<Option<Outcome<T>>> {
        // A pending event is a new intent or a new authorization, on which the call then rests.
        let approved = (self.locked.op_state.as_ref())
            .filter(|op_state| self.pending.is_empty() && op_state.approval.approved_at.is_some());
        let Some(op_state) = approved else { return Ok(None) };
        let Some((asked, _)) = &op_state.approval.question else { return Ok(None) };
        let shown: QuestionDetails = self.locked.store().get(&asked.shown)?;
        let counts = |name: &str| !command.accepted_variables.iter().any(|it| it == name);
        let differences = shown.environment.map(|then| changes_since(&then, counts));
        let Some(differences) = differences.filter(|found| !found.is_empty()) else {
            return Ok(None);
        };
        let Call { journal, request, fingerprint, .. } = &*self.call;
        let recorded = differences.iter().take(MOST_RECORDED_VARIABLES).cloned().collect();
        let event = Event::Conflict { fingerprint: fingerprint.clone(), differences: recorded };
        note(journal, &request.id, &request.context, event)?;
        Ok(Some(Outcome::conflict(&request.id, op_state, differences)))
    }
}

impl Running {
    fn execute(
        &mut self,
        command: &Command,
        cwd: &Path,
        echoes: &mut Echoes,
    ) -> Ending<CommandOutput> {
        let not_started = |why: &dyn std::fmt::Display| {
            let program = &command.argv[0];
            Ending::new(
                Evidence::not_applied(format!("cannot start {program:?} in {cwd:?}: {why}")),
                None,
            )
        };
        let lock = match self.locked.store().lock_for_children(self.attempt_id) {
            Ok(lock) => lock,
            Err(error) => return not_started(&error),
        };
        let spawned = lock.descriptor().and_then(|lock| {
            let launch = Launch {
                argv: &command.argv,
                cwd,
                environment: &environment(
                    self.attempt.operation_id(),
                    self.attempt.idempotency_key(),
                ),
                attempt: self.attempt_id,
                input: &command.input,
                echo: command.echo,
                timeout: command.timeout,
                inherit: Some(lock),
            };
            launch.spawn()
        });
        drop(lock);
        let child = match spawned {
            Ok(child) => child,
            Err(error) => return not_started(&error),
        };
        // No sync: a power cut ends the group too. Without this record the lock still covers it.
        let group = child.tree.recorded.clone().map(Event::Spawned);
        if let Err(error) = self.locked.record(group.into_iter().collect(), Commit::Written) {
            tracing::debug!(%error, "the process group is not on record");
        }

        let output = child.wait(&self.attempt.abort, echoes);
        if output.succeeded() {
            return Ending::new(Evidence::applied("").with_result(&output), Some(output));
        }
        let doubt = self.locked.op_state().doubt().expect("the attempt is running");
        let gone = liveness(self.locked.store(), doubt).is_ok_and(|found| found == Liveness::Gone);
        let ending = format!("the command {}", output.ending());
        // After a signal, the code may tell how it took the signal and not how far it had got.
        let says_failed = command.checks.means_failed(&output) && !self.attempt.is_aborted();
        let evidence = match (gone, says_failed) {
            (true, true) => Evidence::not_applied(ending),
            (true, false) => Evidence::unknown(ending),
            (false, _) => Evidence::unknown(format!("{ending}, and left processes running")),
        };
        Ending { gone, ..Ending::new(evidence.with_result(&output.masked(&self.secrets)), None) }
    }
}

impl LockedOperation {
    pub(super) fn check_command(&self, checks: &Checks, abort: &AbortSignal) -> Option<Evidence> {
        let intent = &self.op_state().intent;
        let (cwd, key) = (
            intent.scope["cwd"].as_str().unwrap_or("/"),
            intent.fingerprint.idempotency_key(&self.id),
        );
        checks.ask(Path::new(cwd), &environment(self.id.as_str(), &key), abort)
    }
}

fn environment<'a>(id: &'a str, key: &'a str) -> [(&'static str, &'a str); 2] {
    [("ACTION_JOURNAL_OPERATION_ID", id), ("ACTION_JOURNAL_IDEMPOTENCY_KEY", key)]
}
