//! What passes between the journal and an effect of the caller's own.

use std::error::Error as StdError;
use std::fmt;
use std::sync::OnceLock;

use serde::Serialize;

use super::http::HttpRecorder;
use crate::effects::{AbortSignal, Evidence};
use crate::error::with_causes;
use crate::model::http::numbered_key;
use crate::model::{Fingerprint, Intent, OperationId};

/// What an effect is told about the attempt that it is running in.
#[derive(Clone)]
pub struct Attempt {
    pub(crate) id: OperationId,
    pub(crate) number: u32,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) idempotency_key: OnceLock<String>,
    pub(crate) abort: AbortSignal,
    /// The recorder of its requests, and the number of its first key.
    pub(super) http: Option<(HttpRecorder, u32)>,
}

impl Attempt {
    pub(super) fn new(id: &OperationId, number: u32, intent: &Intent, abort: AbortSignal) -> Self {
        let (id, fingerprint) = (id.clone(), intent.fingerprint.clone());
        Self { id, number, fingerprint, idempotency_key: OnceLock::new(), abort, http: None }
    }

    /// The operation ID.
    pub fn operation_id(&self) -> &str {
        self.id.as_str()
    }

    /// Which attempt this is under its ID, counting from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// A key to send to a provider: 32 hexadecimal digits, made from the ID and the fingerprint
    /// alone, and so the same for every attempt.
    ///
    /// Under [`Operation::http`](crate::Operation::http) it is the key of the first request. It gets
    /// a suffix such as `-1` once a provider has refused that, and might replay the refusal.
    pub fn idempotency_key(&self) -> &str {
        let number = self.http.as_ref().map_or(0, |(_, number)| *number);
        self.idempotency_key
            .get_or_init(|| numbered_key(&self.fingerprint.idempotency_key(&self.id), number))
    }

    /// What a transport tells of its requests, if the tool has declared
    /// [`Operation::http`](crate::Operation::http).
    pub fn http(&self) -> Option<&HttpRecorder> {
        self.http.as_ref().map(|(recorder, _)| recorder)
    }

    /// Whether the caller has withdrawn the call. If the effect can still stop cleanly, it should
    /// return [`EffectError::not_applied`].
    pub fn is_aborted(&self) -> bool {
        self.abort.is_aborted()
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt")
            .field("id", &self.operation_id())
            .field("number", &self.number)
            .field("idempotency_key", &self.idempotency_key())
            .field("abort", &self.abort)
            .finish()
    }
}

/// An effect did not succeed.
///
/// Any error converts into this with `?`, and leaves the operation `unknown`: an error is no proof
/// that nothing happened. Only [`not_applied`](Self::not_applied) makes it `failed`.
///
/// ```
/// use action_journal::{EffectError, Journal, Operation, Outcome};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
///
/// let mail = |id| Operation::new(id, "send_mail", "hello");
/// let refused = journal.run::<()>(mail("a")?, |_| Err(EffectError::not_applied("connection refused")))?;
/// assert!(matches!(refused, Outcome::Failed(_)));
/// let no_reply = journal.run::<()>(mail("b")?, |_| Err("timed out".into()))?;
/// assert!(matches!(no_reply, Outcome::Unknown(_)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct EffectError {
    cause: Box<dyn StdError + Send + Sync>,
    not_applied: bool,
}

impl EffectError {
    /// Says that no part of the effect happened, and that none can happen later. The operation
    /// becomes `failed`, and the next call runs it again.
    pub fn not_applied(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { cause: cause.into(), not_applied: true }
    }

    pub(crate) fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        format!("it panicked: {text}").into()
    }
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for EffectError {
    fn from(cause: E) -> Self {
        Self { cause: cause.into(), not_applied: false }
    }
}

impl fmt::Display for EffectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&with_causes(&*self.cause))
    }
}

/// How an attempt ended, by its own account. Make one from a `Result` with `into()`.
#[must_use]
pub struct Ending<T> {
    pub(crate) evidence: Evidence,
    /// The result, for the caller who is still waiting. It is theirs even if it cannot be stored.
    pub(crate) value: Option<T>,
    /// Whether the attempt has nothing left running.
    pub(crate) gone: bool,
    /// Whether it is known to have left no temporary file.
    pub(crate) clean: bool,
}

impl<T> Ending<T> {
    pub(crate) fn new(evidence: Evidence, value: Option<T>) -> Self {
        Self { evidence, value, gone: true, clean: false }
    }
}

impl<T: Serialize> From<Result<T, EffectError>> for Ending<T> {
    fn from(result: Result<T, EffectError>) -> Self {
        match result {
            Ok(value) => Self::new(Evidence::applied("").with_result(&value), Some(value)),
            Err(error) if error.not_applied => {
                Self::new(Evidence::not_applied(error.to_string()), None)
            }
            Err(error) => Self::new(Evidence::unknown(error.to_string()), None),
        }
    }
}
