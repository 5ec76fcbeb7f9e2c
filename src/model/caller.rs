//! What is recorded about the caller of a call that has no business ID. Part of the lasting format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::OperationId;
use super::event::{is_default, with_six_decimals};

/// A short hash that can be compared with another of the same journal, and shows nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tag(#[serde(with = "hex")] [u8; 8]);

impl Tag {
    /// `key` is the journal's ID. Without it, nobody can test a guess at a secret in `text`.
    pub(crate) fn new(key: &[u8], text: &str) -> Self {
        let mut tag = [0; 8];
        blake3::Hasher::new().update(key).update(text.as_bytes()).finalize_xof().fill(&mut tag);
        Self(tag)
    }

    pub(crate) fn to_hex(self) -> String {
        hex::encode(self.0)
    }
}

/// Where a call came from. Only an operation that the repeat rule has named has one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The server, its environment and folder, and the user, agent and session.
    pub(crate) scope: Tag,
    /// The scope, the tool and the arguments. Two calls are identical if this is the same.
    pub(crate) call: Tag,
    pub(crate) client: Tag,
    /// Whether it can be repeated freely, so that nobody needs to learn what became of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) harmless: bool,
}

/// What a caller was told, or has said. Each is a note, and changes no state.
///
/// Losing one in a crash can only make a later call be held, so most need no sync.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(crate) enum CallerEvent {
    /// The outcome was sent to a client.
    Replied {
        client: Tag,
        /// When the request came that this answers.
        #[serde(serialize_with = "with_six_decimals")]
        asked_at: Timestamp,
        #[serde(serialize_with = "with_six_decimals")]
        sent_at: Timestamp,
        /// Whether it took so long that the client may have stopped waiting without saying so.
        #[serde(default, skip_serializing_if = "is_default")]
        slow: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<ErrorWording>,
    },
    /// A client withdrew the request that came at `asked_at`, and so ignores any reply to it.
    GaveUp {
        client: Tag,
        #[serde(serialize_with = "with_six_decimals")]
        asked_at: Timestamp,
    },
    /// A later call did not run, because it may be a retry of this one.
    Held { scope: Tag, call: Tag },
    /// The caller says that the held `call` is to run.
    Released {
        call: Tag,
        reason: String,
        /// The client that may repeat the call from here on, if it has asked for that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        repeatable_by: Option<Tag>,
    },
    /// Belongs to a client, and to no operation: a call that may change something has begun.
    Began { op: OperationId, tool: String, scope: Tag },
    /// Belongs to a server and user, and to no operation: a caller has missed the outcome of `op`.
    /// It lets a retry that is not identical find `op`, even once that is done.
    Missed { op: OperationId },
}

/// What an error sounds like. That can hold a call, but never proves that nothing happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ErrorWording {
    Plain,
    /// It speaks of a timeout or a lost connection, so the tool itself may not know the outcome.
    LostReply,
}

#[rustfmt::skip]
const LOST_REPLY: &[&str] = &[
    "timeout", "timed out", "time out", "time-out", "timedout", "deadline", "broken pipe", "epipe",
    "connection reset", "connection closed", "connection lost", "connection aborted",
    "connection error", "connectionerror", "connectionreset", "lost connection", "econnreset",
    "econnaborted", "disconnected", "hung up", "hang up", "unexpected eof", "empty reply",
    "no response", "bad gateway", "network error", "fetch failed", "readerror",
];

impl ErrorWording {
    pub(crate) fn of(text: &str) -> Self {
        let text = text.to_lowercase();
        match LOST_REPLY.iter().any(|words| text.contains(words)) {
            true => Self::LostReply,
            false => Self::Plain,
        }
    }
}
