//! Running a program as an operation.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::handle::Journal;
use super::run::run_effect;
use super::tracking::Tracking;
use crate::effects::command::environment::changes_since;
use crate::effects::command::evidence::CommandWitness;
use crate::effects::command::{
    Command, CommandOutput, Exit, Input, Launch, OutputForwarder, Place,
};
use crate::effects::{AbortSignal, Evidence, liveness};
use crate::engine::{
    Action, Call, Effect, Ending, LockedOperation, Masking, Operation, Outcome, Preparation,
    PrepareError, Proposal, QuestionDetails, Report, Request, Running, command_environment,
    folder_name, note,
};
use crate::error::{Error, Result};
use crate::model::{
    Digest, ErrorWording, Event, Finding, Liveness, OperationId, Phase, Source, Witness, json,
};
use crate::store::Commit;
use crate::sys::SystemDisk;
use crate::wait::WaitLimit;

/// A program that fails may not wait for its helpers, as `git push` does not. They end just after it.
const TIME_FOR_HELPERS: Duration = Duration::from_secs(1);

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
        command.check_variables().map_err(|why| Error::invalid(why, "leave that variable out"))?;
        command.check_undo_line()?;
        command.check_lines()?;
        json::to_text(&command.args())?;
        Ok(Self { request, kind: command })
    }
}

/// The arguments of the `command` tool.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Args {
    argv: Vec<String>,
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    timeout: Option<f64>,
}

/// The call of the `command` tool with `args`. The error is for the caller.
pub(super) fn of_args(args: &Value, root: &Path, options: Command) -> Result<Command, String> {
    let parsed = Args::deserialize(args).ok().filter(|_| args.is_object());
    let has_program = |args: &Args| args.argv.first().is_some_and(|program| !program.is_empty());
    let Some(Args { argv, cwd, env, timeout }) = parsed.filter(has_program) else {
        let is_wrong = |(name, value): &(&String, &Value)| {
            let mut alone = json!({ "argv": [] });
            alone[name.as_str()] = (*value).clone();
            Args::deserialize(&alone).is_err()
        };
        let wrong = args.as_object().into_iter().flatten().find(is_wrong);
        let wrong = wrong.map_or("argv", |(name, _)| name.as_str());
        return Err(format!(
            "\"{wrong:.100}\" is wrong: command takes \"argv\", an array of strings that starts with \
             the program, and may take \"cwd\" (a folder), \"env\" (an object of strings) and \
             \"timeout\" (a number of seconds)"
        ));
    };
    let timeout = timeout.map(|seconds| {
        let limit = Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero());
        limit.ok_or("\"timeout\" must be a number of seconds above zero")
    });
    let subfolder = cwd.map(|cwd| {
        let real = |path: &Path| folder_name(&SystemDisk, path).map_err(|error| error.to_string());
        let (root, folder) = (real(root)?, real(&root.join(&cwd))?);
        let inside = Path::new(&folder).strip_prefix(root);
        let inside = inside.map_err(|_| format!("the folder {cwd:?} is outside the root"))?;
        Ok::<_, String>(inside.to_string_lossy().into_owned())
    });
    let command = Command {
        argv,
        subfolder: subfolder.transpose()?.filter(|inside| !inside.is_empty()),
        variables: env.unwrap_or_default(),
        timeout: timeout.transpose()?.or(options.timeout),
        ..options
    };
    command.check_variables()?;
    Ok(command.current_dir(root))
}

impl<K> Operation<K> {
    /// Says that the ID was made for this one call, so that nothing will retry it.
    pub(crate) fn with_new_id(mut self, is_new: bool) -> Self {
        self.request.about.is_always_new = is_new;
        self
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
        let Operation { mut request, kind: command } = operation;
        request.about.is_reading_command = request.about.is_always_new && only_reads(&command.argv);
        let cwd = self.folder_name(&command.current_dir)?;
        let mut scope = json!({ "cwd": cwd });
        if let Input::Bytes(input) = &command.input {
            scope["stdin"] = Digest::of(input).to_string().into();
        }
        let call = (TOOL.into(), command.args(), scope);
        let (action, abort) =
            (Action::Command(Box::new(command.clone()), cwd.clone()), request.abort.clone());
        let call = Call::new(Proposal::new(&self.engine, request, call, Masking::On, action)?);
        let (forwarder, errors, is_history) = Default::default();
        let mut effect = Program { command, cwd, forwarder, errors, is_history };
        let outcome = match effect.command.checks.track.then(|| effect.cwd.clone()) {
            Some(root) => {
                run_effect(call, &mut Tracking { journal: self, root, effect: &mut effect })
            }
            None => run_effect(call, &mut effect),
        };
        let stream_error = effect.forwarder.finish(&abort);
        let outcome = outcome?;
        if let (Outcome::Unknown(report), true) = (&outcome, effect.is_history) {
            self.close(report);
        }
        Ok(outcome
            .map(|output| output.with_stream_error(stream_error))
            .summed_up(|_| String::new()))
    }

    /// Takes an `unknown` outcome off the list of what needs a person, since its caller has the
    /// error. If that cannot be recorded, it merely stays on the list.
    pub(crate) fn close(&self, report: &Report) {
        let close =
            || match LockedOperation::open_soon(&self.engine, &OperationId::new(report.id())?)? {
                Some(locked) if locked.state().attempts == report.attempts() => locked.close(),
                _ => Ok(()),
            };
        if let Err(error) = close() {
            tracing::debug!(%error, "an error stays on the list for a person");
        }
    }

    /// Whether a `done` operation that has no result to replay did have one, which was lost. One
    /// that a person or a check settled never had any, and a prune takes it on purpose.
    pub(crate) fn has_lost_result(&self, id: &str) -> Result<bool> {
        Ok(self.store().state(&OperationId::new(id)?)?.is_some_and(|state| {
            matches!(state.phase, Phase::Done { by: Source::Effect, .. }) && !state.args_are_gone
        }))
    }
}

#[cfg(feature = "policy")]
fn only_reads(argv: &[String]) -> bool {
    crate::policy::programs::ShellLine::of_argv(argv).only_reads()
}

#[cfg(not(feature = "policy"))]
fn only_reads(_: &[String]) -> bool {
    false
}

/// A command, as an [`Effect`].
struct Program {
    command: Command,
    cwd: String,
    forwarder: OutputForwarder,
    errors: Errors,
    /// Whether it has ended with an error that needs nobody.
    is_history: bool,
}

/// Which of a command's errors are history once its caller has them.
#[derive(Clone, Copy, Default)]
enum Errors {
    #[default]
    None,
    /// Those that do not speak of a lost reply. Nothing will retry its ID.
    Plain,
    /// It builds or tests, so its output may speak of anything.
    All,
}

impl Program {
    fn folder(&self) -> PathBuf {
        self.command.subfolder.iter().fold(PathBuf::from(&self.cwd), |root, it| root.join(it))
    }

    /// The variables that it and its evidence get, besides this process's own.
    fn variables<'a>(&'a self, id: &'a str, key: &'a str) -> Vec<(&'a str, &'a str)> {
        let given = self.command.variables.iter().map(|(name, value)| (&**name, &**value));
        given
            .chain(self.command.checks.known.iter().filter_map(CommandWitness::variable))
            .chain(command_environment(id, key))
            .collect()
    }

    /// Takes the evidence that the table of known commands needs from before the attempt.
    #[cfg(feature = "policy")]
    fn consult_table(&mut self, proposal: &Proposal) {
        use crate::policy::commands::Conduct;
        use crate::policy::programs::ShellLine;

        let (request @ Request { gate, id, abort, .. }, argv) =
            (&proposal.request, &self.command.argv);
        let table = &gate.commands;
        let key = proposal.fingerprint.idempotency_key(id);
        let place =
            Place { cwd: &self.folder(), variables: &self.variables(id.as_str(), &key), abort };
        let known = CommandWitness::take(table, argv, place);
        self.errors = match table.conduct_of_line(&ShellLine::of_argv(argv)) {
            Conduct::Routine => Errors::All,
            // It may have lost its reply without saying so, as `curl --silent` does.
            Conduct::Outward => Errors::None,
            _ if request.about.is_always_new => Errors::Plain,
            _ => Errors::None,
        };
        self.command.checks.known = known;
    }

    /// Whether nobody needs to look into a command that has exited like this.
    fn needs_nobody(&self, Exit { code, stderr }: Exit) -> bool {
        // With these, a shell or `timeout` passes on that a program was killed.
        let was_killed = matches!(code, 124 | 130..=159);
        match self.errors {
            _ if was_killed || self.command.checks.can_look() => false,
            Errors::None => false,
            Errors::Plain => {
                ErrorWording::of(&String::from_utf8_lossy(stderr)) == ErrorWording::Plain
            }
            Errors::All => true,
        }
    }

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
        #[cfg(feature = "policy")]
        self.consult_table(&preparation.0.proposal);
        let (checks, locked) = (
            self.command.checks.for_attempt(&preparation.request().secrets),
            &preparation.0.locked,
        );
        preparation.0.witness = Some(Witness::Command(locked.store().put(&locked.id, &checks)?));
        Ok(())
    }

    fn apply(&mut self, Running(running): &mut Running) -> Ending<CommandOutput> {
        let mut forwarder = std::mem::take(&mut self.forwarder);
        let (command, cwd, attempt) = (&self.command, &self.folder(), &running.attempt);
        let traceparent = attempt.traceparent();
        // It comes first, so that a variable which the caller has set takes its place.
        let mut variables = Vec::from_iter(traceparent.as_deref().map(|it| ("TRACEPARENT", it)));
        variables.extend(self.variables(attempt.operation_id(), attempt.idempotency_key()));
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
                environment: &variables,
                attempt: running.attempt_id,
                input: &command.input,
                echo: command.echo,
                timeout: command.timeout,
                kill_at: attempt.deadline,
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

        let output = child.wait(&attempt.abort, &mut forwarder);
        // After a signal, the code may tell how it took the signal and not how far it had got.
        let exit = output.exit().filter(|_| !attempt.is_aborted());
        let doubt = running.locked.state().doubt().expect("the attempt is running");
        let is_gone = || liveness(running.locked.store(), doubt).map(|it| it == Liveness::Gone);
        let gone =
            output.succeeded() || WaitLimit::new(TIME_FOR_HELPERS).until(is_gone).unwrap_or(false);
        let ending = match output.timed_out() && attempt.time_left() == Some(Duration::ZERO) {
            true => "the command ran past its longest run and was killed".to_owned(),
            false => format!("the command {}", output.ending()),
        };
        let evidence = match exit {
            _ if output.succeeded() => Evidence::applied(""),
            _ if !gone => Evidence::unknown(format!("{ending}, and left processes running")),
            Some(_) if command.checks.means_failed(&output) => Evidence::not_applied(ending),
            _ => {
                // After Ctrl-C there is still time for a look at a local repository.
                let abort = if attempt.is_aborted() { &AbortSignal::new() } else { &attempt.abort };
                match command.checks.judge(exit, Place { cwd, variables: &variables, abort }) {
                    Some(it) => Evidence { reason: format!("{ending}; {}", it.reason), ..it },
                    None => Evidence::unknown(ending),
                }
            }
        };
        self.is_history =
            gone && doubt.earlier.is_empty() && exit.is_some_and(|exit| self.needs_nobody(exit));
        self.forwarder = forwarder;
        if evidence.finding == Finding::Applied {
            return Ending::new(evidence.with_result(&output), Some(output));
        }
        Ending { gone, ..Ending::new(evidence.with_result(&output.masked(&running.secrets)), None) }
    }
}
