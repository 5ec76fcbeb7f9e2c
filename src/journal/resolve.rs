//! A person's word on an operation that nothing else can settle.

use std::time::Duration;

use super::handle::Journal;
use crate::effects::liveness;
use crate::engine::{LockedOperation, withdraw_retry};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{
    Event, Execution, Hidden, Liveness, OperationId, Phase, Secrets, Source, State, Witness,
};
use crate::store::Commit;
use crate::sys::process_exists;
use crate::wait::WaitLimit;

/// How long a resolution waits for a caller who is looking into an interrupted attempt.
const HOLDER_LIMIT: Duration = Duration::from_secs(60);

/// What a person has found out about an `unknown` operation, for [`Journal::resolve`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Resolution {
    state: State,
    reason: String,
    user: Option<String>,
    attempt: Option<u32>,
    force: bool,
}

impl Resolution {
    /// The effect applied. Later calls are replays without a result.
    pub fn done(reason: impl Into<String>) -> Self {
        Self { state: State::Done, reason: reason.into(), user: None, attempt: None, force: false }
    }

    /// No attempt applied, and none still can. The next call runs the effect again.
    pub fn failed(reason: impl Into<String>) -> Self {
        Self { state: State::Failed, ..Self::done(reason) }
    }

    /// Records who says so.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Says which attempt the person looked into. If another has started since, nothing is recorded.
    pub fn attempt(self, number: u32) -> Self {
        Self { attempt: Some(number), ..self }
    }

    /// Goes ahead although processes of the attempt may still be running, and without looking at a
    /// file effect's own evidence. It also turns a wrong `failed` into `done`. Nothing overrides an executor that holds the operation's lock.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }
}

impl Journal {
    /// Settles an `unknown` or interrupted operation on a person's word. Saying the same thing
    /// twice is no error. A caller who is only looking into the operation does not keep it out.
    ///
    /// ```
    /// use action_journal::{Journal, Operation, Outcome, Resolution};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    ///
    /// let mail = Operation::new("mail:17", "send_mail", "hello")?;
    /// let outcome = journal.run::<()>(mail.clone(), |_| Err("timed out".into()))?;
    /// assert_eq!(outcome.name(), "unknown");
    /// journal.resolve("mail:17", Resolution::done("it is in the Sent folder").user("ops"))?;
    /// assert!(matches!(journal.run::<()>(mail, |_| unreachable!())?, Outcome::Done(_)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`]; [`ErrorKind::InProgress`] if it may still be running;
    /// [`ErrorKind::WrongState`] if it is settled the other way; [`ErrorKind::InvalidInput`] if
    /// the reason is blank; and the journal's own troubles.
    pub fn resolve(&self, id: impl AsRef<str>, resolution: Resolution) -> Result<()> {
        let id = OperationId::new(id.as_ref())?;
        if resolution.reason.trim().is_empty() {
            return Err(Error::invalid(
                "the reason is empty",
                "say how you know, for whoever looks at this later",
            ));
        }
        // A `failed` is about the attempts so far, and never about one that starts while we wait.
        let attempts = self.store().state(&id)?.map(|state| state.attempts);
        let attempt = resolution.attempt.or(attempts.filter(|_| resolution.state == State::Failed));
        let resolution = Resolution { attempt, ..resolution };
        let wait_limit = WaitLimit::new(HOLDER_LIMIT);
        loop {
            let locked = match LockedOperation::open_soon(&self.engine, &id)? {
                Some(locked) => Some(locked),
                None => self.open_past_holder(&id, &wait_limit)?,
            };
            let Some(mut locked) = locked else { continue };
            let Some(events) = self.events_for(&mut locked, &resolution)? else { return Ok(()) };
            locked.context.user.clone_from(&resolution.user);
            locked.context.check()?;
            match locked.record(events, Commit::Outcome) {
                Err(error) if error.kind() == ErrorKind::InProgress => continue,
                recorded => recorded?,
            }
            locked.tidy_if_possible();
            return Ok(());
        }
    }

    /// Decides what to do about a caller who goes on holding the operation. `None` means wait.
    fn open_past_holder(
        &self,
        id: &OperationId,
        wait_limit: &WaitLimit,
    ) -> Result<Option<Box<LockedOperation>>> {
        let locked = LockedOperation::open_without_lock(&self.engine, id)?;
        let Some(state) = &locked.recorded else { return Err(id.not_found()) };
        let is_executor = match &state.phase {
            Phase::Executing(doubt) => self.may_be_alive(&doubt.latest.execution),
            // The holder is no executor, and has no files to move, so it can only be looking.
            _ if state.stages.is_none() => return Ok(Some(locked)),
            _ => false,
        };
        if is_executor || wait_limit.left().is_zero() {
            let hint = "wait for it to finish, or end its process; `journal inspect` names it";
            return Err(Error::new(ErrorKind::InProgress, format!("{id} is running"), hint));
        }
        Ok(None)
    }

    /// Process IDs are reused, so this decides only whether the lock is worth waiting for.
    fn may_be_alive(&self, execution: &Execution) -> bool {
        execution.host != self.engine.host || process_exists(execution.pid)
    }

    /// `None` if the record says so already.
    fn events_for(
        &self,
        locked: &mut LockedOperation,
        resolution: &Resolution,
    ) -> Result<Option<Vec<Event>>> {
        let (id, &Resolution { state: wanted, attempt, force, .. }) =
            (locked.id.clone(), resolution);
        let state = locked.recorded.as_ref().ok_or_else(|| id.not_found())?;
        if let Some(number) = attempt.filter(|&number| number != state.attempts) {
            let message = format!("the latest attempt of {id} is {}, not {number}", state.attempts);
            return Err(Error::wrong_state(
                message,
                "look into that one; `journal inspect` shows it",
            ));
        }
        if let Some(doubt) = state.doubt().filter(|_| !force) {
            refuse_unless_gone(&id, liveness(self.store(), doubt)?)?;
            if matches!(doubt.latest.execution.witness, Some(Witness::Files(_))) {
                // The files know better than a person, and a batch may be half applied.
                locked.recover()?;
            }
        }
        let (state, reason) = (locked.state(), Secrets::default().reason(&resolution.reason));
        // A retry that has not started leaves these arguments on record as failed.
        let has_failed = state.first_attempt_at.is_some()
            && !matches!(state.state(), State::Executing | State::Unknown | State::Done);
        let present =
            if has_failed && wanted == State::Done { State::Failed } else { state.state() };
        let event = match (present, wanted) {
            (State::Failed, State::Done) if !force => {
                let hint = "if it did take effect, add `--force`, so that it is not run again";
                return Err(Error::wrong_state(format!("{id} is on record as failed"), hint));
            }
            (State::Executing | State::Unknown | State::Failed, State::Done) => Event::Done {
                by: Source::Person,
                result: None,
                hidden: Hidden::default(),
                reason: Some(reason),
            },
            (State::Executing | State::Unknown, _) => {
                Event::Failed { by: Source::Person, reason, output: None }
            }
            (present, wanted) if present == wanted => return Ok(None),
            (present, _) => {
                let why =
                    locked.state().reason().map(|why| format!(" ({why})")).unwrap_or_default();
                let hint = "only an unknown or interrupted operation can be resolved";
                return Err(Error::wrong_state(format!("{id} is {present}{why}"), hint));
            }
        };
        Ok(Some(withdraw_retry(state).into_iter().chain([event]).collect()))
    }
}

fn refuse_unless_gone(id: &OperationId, liveness: Liveness) -> Result<()> {
    let message = match liveness {
        Liveness::Gone => return Ok(()),
        Liveness::Alive => format!("processes that {id} started are still running"),
        Liveness::CannotTell => {
            format!("there is no telling from here whether {id} is still running")
        }
    };
    Err(Error::new(
        ErrorKind::InProgress,
        message,
        "once you are sure that it can no longer act, add `--force`",
    ))
}
