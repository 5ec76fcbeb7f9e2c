//! Operation IDs and the other names that a caller chooses.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};

const MAX_NAME_BYTES: usize = 512;
const SESSION_MARK: char = '\u{1f}';
const HOUR_MARK: char = '\u{1d}';

/// The caller's name for one business fact.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct OperationId(Arc<str>);

impl OperationId {
    pub(crate) fn new(id: &str) -> Result<Self> {
        let hint = "name the business fact in 1 to 512 bytes, such as `refund:order-17`";
        if let Some(fault) = fault(id) {
            return Err(Error::invalid(format!("the operation ID {fault}"), hint));
        }
        // Taken as it is, a stray space would run the operation again. Trimmed, it might merge two.
        if id.trim() != id {
            let message = format!("the operation ID {id:?} begins or ends with white space");
            return Err(Error::invalid(message, "remove the white space"));
        }
        Ok(Self(id.into()))
    }

    /// The key under which a session's grants are recorded. No caller can name it.
    pub(crate) fn of_session(session: &str) -> Result<Self> {
        check_name("session", session).map(|()| Self(format!("{SESSION_MARK}{session}").into()))
    }

    /// The key under which repairs are recorded.
    pub(crate) fn of_repairs() -> Self {
        Self("\u{1e}repairs".into())
    }

    /// The key for the repeat rule's notes about one client, or one server and user, in one hour.
    pub(crate) fn of_hour(about: super::Tag, at: jiff::Timestamp) -> Self {
        let hour = at.as_second() / 3600;
        Self(format!("{HOUR_MARK}{}:{hour}", about.to_hex()).into())
    }

    pub(crate) fn is_of_hour(&self) -> bool {
        self.0.starts_with(HOUR_MARK)
    }

    /// The session, if this is such a key.
    pub(crate) fn session(&self) -> Option<&str> {
        self.0.strip_prefix(SESSION_MARK)
    }

    /// Whether the journal keeps records of its own under this key, which is then no operation.
    pub(crate) fn is_internal(&self) -> bool {
        self.0.starts_with(char::is_control)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn not_found(&self) -> Error {
        let message = format!("the journal has no operation {self}");
        Error::new(ErrorKind::NoSuchOperation, message, "`journal inspect` lists those that it has")
    }
}

/// Displays in quotes, as every message shows an ID.
impl fmt::Display for OperationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0)
    }
}

/// Checks a tool name, or a session, agent, user or call ID.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    match fault(name) {
        Some(fault) => Err(Error::invalid(
            format!("the {what} {fault}"),
            "use 1 to 512 bytes without control characters",
        )),
        None => Ok(()),
    }
}

fn fault(name: &str) -> Option<String> {
    if name.is_empty() {
        return Some("is empty".to_owned());
    }
    if name.len() > MAX_NAME_BYTES {
        return Some(format!("is {} bytes long; the limit is {MAX_NAME_BYTES}", name.len()));
    }
    let control = name.chars().find(|c| c.is_control())?;
    Some(format!("holds the control character {control:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_at_the_limits() {
        for good in ["a", "退款:17", "../a b/c", &"x".repeat(512)] {
            assert_eq!(OperationId::new(good).unwrap().as_str(), good);
        }
        for bad in ["", " ", "a ", "a\r", "a\u{1b}[0m", "a\u{85}b", &"x".repeat(513)] {
            assert!(OperationId::new(bad).is_err(), "{bad:?}");
        }
    }
}
