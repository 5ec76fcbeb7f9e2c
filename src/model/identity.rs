//! The IDs and hashes that identify an operation, a call, a tool, a file or some content. They are
//! part of the stored format.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{PSEUDONYM_START, json};
use crate::error::{Error, ErrorKind, Result};

const MAX_NAME_BYTES: usize = 512;
const SESSION_MARK: char = '\u{1f}';
const NOTES_MARK: char = '\u{1d}';
const PAUSES: &str = "\u{1e}pauses";

/// The caller's name for one business fact.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct OperationId(Arc<str>);

impl OperationId {
    pub(crate) fn new(id: &str) -> Result<Self> {
        let hint = "name the business fact in 1 to 512 bytes, such as `refund:order-17`";
        if let Some(problem) = name_problem(id) {
            return Err(Error::invalid(format!("the operation ID {problem}"), hint));
        }
        // Keeping a stray space would run the operation again, and trimming it might merge two.
        if id.trim() != id {
            let message = format!("the operation ID {id:?} begins or ends with white space");
            return Err(Error::invalid(message, "remove the white space"));
        }
        Ok(Self(id.into()))
    }

    /// An ID or an internal key that was read from a journal, and so needs no check.
    pub(crate) fn stored(id: &str) -> Self {
        Self(id.into())
    }

    /// The ID that this one has on record for a tenant. The first `/` ends the tenant's name, so two
    /// tenants never share an ID.
    pub(crate) fn within(self, tenant: Option<&str>) -> Result<Self> {
        let Some(tenant) = tenant else { return Ok(self) };
        check_name("tenant", tenant)?;
        if tenant.trim() != tenant {
            let message = format!("the tenant {tenant:?} begins or ends with white space");
            return Err(Error::invalid(message, "remove the white space"));
        }
        Self::new(&format!("tenant:{}/{}", tenant.replace('%', "%25").replace('/', "%2F"), self.0))
    }

    /// The key under which a session's grants are recorded. It is not a valid operation ID.
    pub(crate) fn of_session(session: &str) -> Result<Self> {
        check_name("session", session).map(|()| Self(format!("{SESSION_MARK}{session}").into()))
    }

    /// The key under which repairs are recorded.
    pub(crate) fn of_repairs() -> Self {
        Self("\u{1e}repairs".into())
    }

    /// The key under which pauses are recorded.
    pub(crate) fn of_pauses() -> Self {
        Self(PAUSES.into())
    }

    pub(crate) fn is_of_pauses(&self) -> bool {
        *self.0 == *PAUSES
    }

    /// The key for the repeat rule's notes about one client, or one server and user, in one hour.
    pub(crate) fn of_hour(about: Tag, at: jiff::Timestamp) -> Self {
        let hour = at.as_second() / 3600;
        Self(format!("{NOTES_MARK}{}:{hour}", about.to_hex()).into())
    }

    /// The key for the note that says which operation an MCP server's task belongs to.
    pub(crate) fn of_task(task: Tag) -> Self {
        Self(format!("{NOTES_MARK}task:{}", task.to_hex()).into())
    }

    /// The key for the notes of the coding agent's session whose calls' IDs start with `stem`.
    #[cfg(feature = "cli")]
    pub(crate) fn of_agent_session(stem: &str) -> Self {
        Self(format!("{NOTES_MARK}{stem}").into())
    }

    /// Whether it is a key for notes that a prune drops once they are old.
    pub(crate) fn is_for_notes(&self) -> bool {
        self.0.starts_with(NOTES_MARK)
    }

    /// The session, if this is such a key.
    pub(crate) fn session(&self) -> Option<&str> {
        self.0.strip_prefix(SESSION_MARK)
    }

    /// Whether this is a key for the journal's own records, and not an operation.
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
    match name_problem(name) {
        Some(problem) => Err(Error::invalid(
            format!("the {what} {problem}"),
            "use 1 to 512 bytes without control characters",
        )),
        None => Ok(()),
    }
}

fn name_problem(name: &str) -> Option<String> {
    if name.is_empty() {
        return Some("is empty".to_owned());
    }
    if name.len() > MAX_NAME_BYTES {
        return Some(format!("is {} bytes long; the limit is {MAX_NAME_BYTES}", name.len()));
    }
    if name.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return None;
    }
    let control = name.chars().find(|c| c.is_control())?;
    Some(format!("holds the control character {control:?}"))
}

/// The BLAKE3 hash of some content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Digest(#[serde(with = "hex")] [u8; 32]);

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    pub(crate) fn to_bytes(self) -> [u8; 32] {
        self.0
    }

    pub(crate) fn from_hex(digits: &[u8]) -> Option<Self> {
        hex::FromHex::from_hex(digits).ok().map(Self)
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}

/// What makes two calls the same call: the scheme's version, a colon, and a hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Fingerprint(Arc<str>);

impl Fingerprint {
    /// `scope` is what the arguments are relative to, such as the root. It is `null` for most tools.
    pub(crate) fn new(tool: &str, args: &Value, scope: &Value) -> Self {
        let mut text = Vec::with_capacity(512);
        serde_json::to_writer(&mut text, tool).expect("a vector takes any bytes");
        text.push(b'\n');
        for part in [args, scope] {
            json::write_canonical(part, &mut text).expect("a vector takes any bytes");
            text.push(b'\n');
        }
        Self::from_digest(Digest::of(&text))
    }

    pub(crate) fn from_digest(Digest(hash): Digest) -> Self {
        Self(["1:", const_hex::Buffer::<32>::new().format(&hash)].concat().into())
    }

    /// The hash from which [`from_digest`](Self::from_digest) gives this very fingerprint, if any does.
    pub(crate) fn digest(&self) -> Option<Digest> {
        let digest = const_hex::decode_to_array(self.0.strip_prefix("1:")?).ok().map(Digest);
        digest.filter(|&digest| Self::from_digest(digest) == *self)
    }

    pub(crate) fn stored(text: &str) -> Self {
        Self(text.into())
    }

    /// Replaces a fingerprint that damage has destroyed.
    pub(super) fn lost() -> Self {
        Self("lost".into())
    }

    pub(crate) fn is_lost(&self) -> bool {
        *self == Self::lost()
    }

    /// Whether a masked export put it in place of the real one. It matches no call.
    pub(crate) fn is_pseudonym(&self) -> bool {
        self.0.contains(PSEUDONYM_START)
    }

    /// Whether a call with the fingerprint `other` may be the call on record.
    pub(super) fn may_be(&self, other: &Self) -> bool {
        self == other || self.is_lost()
    }

    /// 32 hexadecimal digits that depend only on the ID and this fingerprint. Every attempt
    /// therefore sends the same key, on any machine and in any release.
    pub(crate) fn idempotency_key(&self, id: &OperationId) -> String {
        format!("{:.32}", Digest::of(format!("{}\n{}", id.as_str(), self.0).as_bytes()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// A hash of a file that an operation changes, or of a tool that is paused. A collision only makes
/// a call wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Claim(#[serde(with = "hex")] pub(crate) [u8; 8]);

impl Claim {
    pub(crate) fn on(name: &str) -> Self {
        // Case is folded because some file systems fold it.
        let Digest(hash) = Digest::of(name.to_lowercase().as_bytes());
        Self(std::array::from_fn(|index| hash[index]))
    }
}

/// A short hash that reveals nothing. It can be compared with another from the same journal.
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

/// A hash of how a tool is declared. It is recorded with each call, so that recovery can find that
/// tool's reconciler, even in another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Declaration(#[serde(with = "hex")] [u8; 8]);

impl Declaration {
    /// An ID template such as `refund:{order}` is enough: tools with the same name and template
    /// name the same operations. Other templates, such as `refund:{$new}`, say nothing about whose
    /// call it is. For those, and for tools without a template, `details` count too.
    pub(crate) fn new(template: Option<&str>, details: &str) -> Self {
        let details = if template.is_some_and(|text| !text.contains('$')) { "" } else { details };
        let hash = blake3::hash(format!("{}\n{details}", template.unwrap_or_default()).as_bytes());
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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

    fn of(args: Value) -> Fingerprint {
        Fingerprint::new("refund", &args, &Value::Null)
    }

    /// Journals hold these values and providers hold the keys, so they can never change.
    #[test]
    fn the_scheme_is_the_documented_one() {
        let fingerprint = of(json!({"order": 17, "cents": 5e3}));
        let hash = blake3::hash(b"\"refund\"\n{\"cents\":5000,\"order\":17}\nnull\n");
        assert_eq!(fingerprint.as_str(), format!("1:{hash}"));

        let key = fingerprint.idempotency_key(&OperationId::new("refund:17").unwrap());
        assert_eq!(key, blake3::hash(format!("refund:17\n1:{hash}").as_bytes()).to_hex()[..32]);
    }

    #[test]
    fn meaning_makes_a_difference() {
        assert_ne!(of(json!(1)), of(json!(true)));
        assert_ne!(of(json!(1)), of(json!("1")));
        assert_ne!(of(json!([1, 2])), of(json!([2, 1])));
        assert_ne!(of(json!(9007199254740992_u64)), of(json!(9007199254740993_u64)));
        assert_ne!(of(json!(1)), Fingerprint::new("charge", &json!(1), &Value::Null));
        assert_ne!(of(json!(1)), Fingerprint::new("refund", &json!(1), &json!({"root": "/"})));
    }
}
