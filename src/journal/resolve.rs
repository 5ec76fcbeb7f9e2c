//! A person's word on an operation that nothing else can settle.

use super::Journal;
use super::ledger::Ledger;
use super::recover::Helpers;
use crate::effects::liveness;
use crate::error::{Error, ErrorKind, Result};
use crate::operation::{Event, Liveness, OperationId, Secrets, Source, State, Witness};
use crate::store::Commit;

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
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// Says which attempt the person looked into. If another has started since, nothing is recorded.
    pub fn attempt(mut self, number: u32) -> Self {
        self.attempt = Some(number);
        self
    }

    /// Goes ahead although processes of the attempt may still be running, and without looking at a
    /// file effect's own evidence. It also turns a wrong `failed` into `done`. Nothing overrides an executor that holds the operation's lock.
    pub fn force(mut self) -> Self {
        self.force = true;
        self
    }
}

impl Journal {
    /// Settles an `unknown` or interrupted operation on a person's word. Saying the same thing
    /// twice is no error.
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
        let Resolution { state, reason, user, attempt, force } = resolution;
        let id = OperationId::new(id.as_ref())?;
        if reason.trim().is_empty() {
            return Err(Error::invalid(
                "the reason is empty",
                "say how you know, for whoever looks at this later",
            ));
        }
        let Some(mut ledger) = Ledger::try_open(self, &id)? else {
            let hint = "wait for it to finish, or end its process; `journal inspect` names it";
            return Err(Error::new(ErrorKind::InProgress, format!("{id} is running"), hint));
        };
        let standing = ledger.standing.as_ref().ok_or_else(|| id.not_found())?;
        if let Some(number) = attempt.filter(|&number| number != standing.attempts) {
            let message =
                format!("the latest attempt of {id} is {}, not {number}", standing.attempts);
            return Err(Error::new(
                ErrorKind::WrongState,
                message,
                "look into that one; `journal inspect` shows it",
            ));
        }
        if let Some(doubt) = standing.doubt().filter(|_| !force) {
            refuse_unless_gone(&id, liveness(self.store(), doubt)?)?;
            if matches!(doubt.latest.execution.witness, Some(Witness::Files(_))) {
                // The files know better than a person, and a batch may be half applied.
                Helpers::none(|helpers| ledger.recover(helpers))?;
            }
        }
        let reason = Secrets::default().reason(&reason);
        let event = match (ledger.standing().state(), state) {
            (State::Failed, State::Done) if !force => {
                let hint = "if it did take effect, add `--force`, so that it is not run again";
                return Err(Error::new(
                    ErrorKind::WrongState,
                    format!("{id} is on record as failed"),
                    hint,
                ));
            }
            (State::Executing | State::Unknown | State::Failed, State::Done) => {
                Event::Done { by: Source::Person, result: None, reason: Some(reason) }
            }
            (State::Executing | State::Unknown, _) => {
                Event::Failed { by: Source::Person, reason, output: None }
            }
            (present, wanted) if present == wanted => return Ok(()),
            (present, _) => {
                let why =
                    ledger.standing().reason().map(|why| format!(" ({why})")).unwrap_or_default();
                let hint = "only an unknown or interrupted operation can be resolved";
                return Err(Error::new(
                    ErrorKind::WrongState,
                    format!("{id} is {present}{why}"),
                    hint,
                ));
            }
        };
        ledger.context.user = user;
        ledger.context.check()?;
        ledger.record(vec![event], Commit::Outcome)?;
        ledger.tidy_if_possible();
        Ok(())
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
