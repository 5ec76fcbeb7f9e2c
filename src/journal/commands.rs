//! Running a program as an operation.

use std::path::Path;

use serde_json::json;

use super::handle::Journal;
use super::run::run_effect;
use super::tracking::Tracking;
use crate::effects::command::environment::changes_since;
use crate::effects::command::{Command, CommandOutput, Input, Launch, OutputForwarder};
use crate::effects::{Evidence, liveness};
use crate::engine::{
    Action, Call, Effect, Ending, Masking, Operation, Outcome, Preparation, PrepareError, Proposal,
    QuestionDetails, Request, Running, command_environment, note,
};
use crate::error::{Error, Result};
use crate::model::{Digest, Event, Liveness, OperationId, Phase, Source, Witness, json};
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
        let call = (TOOL.into(), json!({ "argv": command.argv }), scope);
        let (action, abort) =
            (Action::Command(Box::new(command.clone()), cwd.clone()), request.abort.clone());
        let call = Call::new(Proposal::new(&self.engine, request, call, Masking::On, action)?);
        let mut effect = Program { command, cwd, forwarder: OutputForwarder::default() };
        let outcome = match effect.command.checks.track.then(|| effect.cwd.clone()) {
            Some(root) => {
                run_effect(call, &mut Tracking { journal: self, root, effect: &mut effect })
            }
            None => run_effect(call, &mut effect),
        };
        let stream_error = effect.forwarder.finish(&abort);
        Ok(outcome?
            .map(|output| output.with_stream_error(stream_error))
            .summed_up(|_| String::new()))
    }

    /// Whether a `done` operation that has no result to replay did have one, which was lost. One
    /// that a person or a check settled never had any, and a prune takes it on purpose.
    pub(crate) fn has_lost_result(&self, id: &str) -> Result<bool> {
        Ok(self.store().state(&OperationId::new(id)?)?.is_some_and(|state| {
            matches!(state.phase, Phase::Done { by: Source::Effect, .. }) && !state.args_are_gone
        }))
    }
}

/// A command, as an [`Effect`].
struct Program {
    command: Command,
    cwd: String,
    forwarder: OutputForwarder,
}

impl Program {
    /// Refuses a command that would run on a person's approval in another environment than the one
    /// in which it was proposed. The approval stays, for a caller that has the right environment.
    fn check_environment(&self, Preparation(admitted): &Preparation) -> Result<(), PrepareError> {
        // A pending event is a new intent or a new authorization, on which the call then rests.
        let approval = admitted.locked.recorded.as_ref().map(|state| &state.approval);
        let approved =
            approval.filter(|it| admitted.pending.is_empty() && it.approved_at.is_some());
        let Some((asked, _)) = approved.and_then(|it| it.question.as_ref()) else { return Ok(()) };
        let shown: QuestionDetails = admitted.locked.store().get(&asked.shown)?;
        let counts = |name: &str| !self.command.accepted_variables.iter().any(|it| it == name);
        let differences = shown.environment.map(|then| changes_since(&then, counts));
        let Some(differences) = differences.filter(|found| !found.is_empty()) else {
            return Ok(());
        };
        let Proposal { engine, request, fingerprint, .. } = &*admitted.proposal;
        let recorded = differences.iter().take(MOST_RECORDED_VARIABLES).cloned().collect();
        let event = Event::Conflict { fingerprint: fingerprint.clone(), differences: recorded };
        note(engine, &request.id, &request.context, event)?;
        Err(PrepareError::conflict(differences))
    }
}

impl Effect for Program {
    type Output = CommandOutput;

    fn prepare(&mut self, preparation: &mut Preparation) -> Result<(), PrepareError> {
        self.check_environment(preparation)?;
        let (checks, locked) = (
            self.command.checks.for_attempt(&preparation.request().secrets),
            &preparation.0.locked,
        );
        preparation.0.witness = Some(Witness::Command(locked.store().put(&locked.id, &checks)?));
        Ok(())
    }

    fn apply(&mut self, Running(running): &mut Running) -> Ending<CommandOutput> {
        let (command, cwd) = (&self.command, Path::new(&self.cwd));
        let not_started = |why: &dyn std::fmt::Display| {
            let program = &command.argv[0];
            Ending::new(
                Evidence::not_applied(format!("cannot start {program:?} in {cwd:?}: {why}")),
                None,
            )
        };
        let lock = match running.locked.store().lock_for_children(running.attempt_id) {
            Ok(lock) => lock,
            Err(error) => return not_started(&error),
        };
        let spawned = lock.descriptor().and_then(|lock| {
            let launch = Launch {
                argv: &command.argv,
                cwd,
                environment: &command_environment(
                    running.attempt.operation_id(),
                    running.attempt.idempotency_key(),
                ),
                attempt: running.attempt_id,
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
        if let Err(error) = running.locked.record(group.into_iter().collect(), Commit::Written) {
            tracing::debug!(%error, "the process group is not on record");
        }

        let output = child.wait(&running.attempt.abort, &mut self.forwarder);
        if output.succeeded() {
            return Ending::new(Evidence::applied("").with_result(&output), Some(output));
        }
        let doubt = running.locked.state().doubt().expect("the attempt is running");
        let gone =
            liveness(running.locked.store(), doubt).is_ok_and(|found| found == Liveness::Gone);
        let ending = format!("the command {}", output.ending());
        // After a signal, the code may tell how it took the signal and not how far it had got.
        let says_failed = command.checks.means_failed(&output) && !running.attempt.is_aborted();
        let evidence = match (gone, says_failed) {
            (true, true) => Evidence::not_applied(ending),
            (true, false) => Evidence::unknown(ending),
            (false, _) => Evidence::unknown(format!("{ending}, and left processes running")),
        };
        Ending { gone, ..Ending::new(evidence.with_result(&output.masked(&running.secrets)), None) }
    }
}
