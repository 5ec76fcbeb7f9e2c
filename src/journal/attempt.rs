//! What passes between the journal and an effect of the caller's own.

use std::error::Error as StdError;
use std::fmt;
use std::sync::OnceLock;

use crate::effects::{AbortSignal, Evidence};
use crate::error::with_causes;
use crate::model::{Fingerprint, OperationId};

/// What an effect is told about the attempt that it is running in.
#[derive(Clone)]
pub struct Attempt {
    pub(super) id: OperationId,
    pub(super) number: u32,
    pub(super) fingerprint: Fingerprint,
    pub(super) idempotency_key: OnceLock<String>,
    pub(super) abort: AbortSignal,
}

impl Attempt {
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
    pub fn idempotency_key(&self) -> &str {
        self.idempotency_key.get_or_init(|| self.fingerprint.idempotency_key(&self.id))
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

    pub(super) fn evidence(&self) -> Evidence {
        match self.not_applied {
            true => Evidence::not_applied(self.to_string()),
            false => Evidence::unknown(self.to_string()),
        }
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
