//! A person's answer to a question.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::ledger::{LockedOperation, now};
use super::question::never_asked;
use super::{Journal, Question};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{
    Authority, DecisionBasis, Event, OperationId, OperationState, Secrets, State, check_name,
};
use crate::store::Commit;
use crate::wait::WaitLimit;

/// What a person says to a [`Question`], for [`Journal::answer`].
///
/// ```
/// use action_journal::{Answer, Journal, Operation, Outcome, Policy};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
///
/// let transfer = Operation::new("transfer:17", "transfer", &100)?.policy(&Policy::new());
/// assert!(matches!(journal.run(transfer.clone(), |_| Ok(()))?, Outcome::AwaitingApproval(_)));
///
/// // Later, and perhaps in another process.
/// for question in journal.pending_questions()? {
///     journal.answer(question.id(), Answer::approve().token(question.token()).user("ops"))?;
/// }
/// assert!(matches!(journal.run(transfer, |_| Ok(()))?, Outcome::Done(_)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Answer {
    word: Word,
    token: Option<String>,
    user: Option<String>,
    how: String,
    reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Word {
    Approve,
    Deny,
    Cancel,
}

impl Answer {
    /// Allows one attempt at what was shown, until the approval expires. It also lifts a person's
    /// earlier denial. It runs nothing: the waiting call, a repeat or a resume does.
    pub fn approve() -> Self {
        Self { word: Word::Approve, token: None, user: None, how: "api".to_owned(), reason: None }
    }

    /// Refuses it, or takes back an approval that has not been used. From then on only a person can allow anything under its ID.
    pub fn deny() -> Self {
        Self { word: Word::Deny, ..Self::approve() }
    }

    /// Withdraws the question, or an approval that has not been used. A later call asks again.
    pub fn cancel() -> Self {
        Self { word: Word::Cancel, ..Self::approve() }
    }

    /// Says which question this answers. An approval needs it once the ID has had more than one.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Records who answered.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// Records how they answered, such as `"chat"`. The default is `"api"`.
    pub fn how(mut self, how: impl Into<String>) -> Self {
        self.how = how.into();
        self
    }

    /// Records why. The caller is told the reason for a denial.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.reason = Some(reason.into());
        self
    }

    fn check(&self, id: &OperationId, op_state: &OperationState) -> Result<()> {
        let (approval, state) = (&op_state.approval, op_state.state());
        let refuse = |what: String, hint: &str| {
            Err(Error::new(ErrorKind::WrongState, format!("{id} {what}"), hint))
        };
        let (asked, _) = approval.question.as_ref().ok_or_else(|| never_asked(id, op_state))?;
        match (state, self.word) {
            (State::Intent, Word::Approve) if !approval.is_current(now()) => {
                return refuse(
                    "waited too long, and its question has expired".into(),
                    "repeat the call to ask again",
                );
            }
            (State::Intent, _) | (State::Authorized, Word::Cancel | Word::Deny) => {}
            (State::Denied, Word::Approve) if approval.denied_this => {}
            _ => {
                return refuse(
                    format!("is already decided: it is {state}"),
                    "`journal inspect` shows by whom",
                );
            }
        }
        let hint = "look at the present question with `journal inspect`, and give its `--token`";
        match &self.token {
            Some(token) if token.trim() != asked.token => {
                refuse("has another question than the one with this token".into(), hint)
            }
            None if self.word == Word::Approve && approval.questions > 1 => refuse(
                format!(
                    "has had {} questions, so an approval must say which it is for",
                    approval.questions
                ),
                hint,
            ),
            Some(_) | None => Ok(()),
        }
    }

    fn event(&self) -> Event {
        let said = |verb: &str| match &self.reason {
            Some(reason) => Secrets::default().reason(&format!("a person {verb}: {reason}")),
            None => format!("a person {verb}"),
        };
        let (by, how) = (Authority::Person, Some(self.how.clone()));
        let grounds = DecisionBasis { how: how.clone(), ..DecisionBasis::default() };
        match self.word {
            Word::Approve => Event::Authorized { by, reason: Some(said("approved")), grounds },
            Word::Deny => Event::Denied { by, reason: said("said no"), grounds },
            Word::Cancel => Event::Cancelled { reason: said("withdrew it"), how },
        }
    }
}

/// Puts questions to a person from inside this process, for instance through a dialog.
///
/// It is asked once the question is on record, and holds no lock meanwhile. If it returns `None`
/// or panics, the question stays open for [`Journal::answer`].
#[derive(Clone)]
pub struct Approver(Arc<Ask>);

type Ask = dyn Fn(&Question) -> Option<Answer> + Send + Sync;

impl Approver {
    /// An approver that may block for as long as the person takes.
    pub fn new(ask: impl Fn(&Question) -> Option<Answer> + Send + Sync + 'static) -> Self {
        Self(Arc::new(ask))
    }

    pub(super) fn ask(&self, question: &Question) -> Option<Answer> {
        catch_unwind(AssertUnwindSafe(|| (self.0)(question))).ok().flatten()
    }
}

impl fmt::Debug for Approver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Approver").finish_non_exhaustive()
    }
}

impl Journal {
    /// Records a person's answer, durably, even while another caller holds the operation. See
    /// [`Answer`] for an example.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`]; [`ErrorKind::WrongState`] if there is no question, it is
    /// already decided or has expired, or the token is wrong or lacking; and the journal's own troubles.
    pub fn answer(&self, id: impl AsRef<str>, answer: Answer) -> Result<()> {
        let id = OperationId::new(id.as_ref())?;
        check_name("way of answering", &answer.how)?;
        loop {
            let mut locked = match LockedOperation::open_soon(self, &id)? {
                Some(locked) => locked,
                None => LockedOperation::open_without_lock(self, &id)?,
            };
            answer.check(&id, locked.op_state.as_ref().ok_or_else(|| id.not_found())?)?;
            locked.context.user.clone_from(&answer.user);
            locked.context.check()?;
            match locked.record(vec![answer.event()], Commit::Durable) {
                // The holder has just recorded something, so the answer is checked against that.
                Err(error) if error.kind() == ErrorKind::InProgress => {}
                recorded => return recorded,
            }
        }
    }

    /// Waits until an operation's question is answered or expires, or `limit` has passed. Returns
    /// the state then, which is [`State::Intent`] if there is no answer.
    ///
    /// To wait and then run, give the call itself a [`wait`](crate::Operation::wait).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`], and if the journal cannot be read.
    pub fn wait_for_answer(&self, id: impl AsRef<str>, limit: Duration) -> Result<State> {
        let (id, wait_limit) = (OperationId::new(id.as_ref())?, WaitLimit::new(limit));
        loop {
            let op_state = self.store().op_state(&id)?.0.ok_or_else(|| id.not_found())?;
            if op_state.open_question(now()).is_none() || !wait_limit.pause() {
                return Ok(op_state.state());
            }
        }
    }
}
