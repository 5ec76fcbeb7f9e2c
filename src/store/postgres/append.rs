//! Appending an entry: one statement, which commits it only if its operation is unchanged.
//!
//! If the reply is lost, the very same statement is sent again. That waits for the first if it is
//! still committing, so exactly one of the two goes in, and the hash then shows that it is ours.

use std::time::SystemTime;

use super::chain::{self, Hash};
use super::fault::Fault;
use super::pool::Session;
use crate::model::{Entry, State};
use crate::store::Version;

/// With `$8`, it needs that lock, and keeps it if the entry goes in.
const FIRST: &str = "
    WITH begun AS (
        INSERT INTO operations (id, hash, state, is_open, claims)
        SELECT $1::text, $2::bytea, $5::text, $6::boolean, $7::bytea[]
        WHERE CASE WHEN EXISTS (SELECT FROM entries WHERE op = $1) THEN false
                   ELSE coalesce(pg_try_advisory_xact_lock($8), true) END
        ON CONFLICT DO NOTHING RETURNING id)
    INSERT INTO entries (op, hash, at, body, is_note) SELECT id, $2, $3, $4, false FROM begun
    RETURNING pg_try_advisory_lock($8)";

/// With `$8`, that lock passes to the transaction, and so ends with the commit.
const NEXT: &str = "
    WITH moved AS (
        UPDATE operations SET hash = $2, state = $5, is_open = $6, claims = $7
        WHERE id = $1 AND hash = $9 RETURNING id)
    INSERT INTO entries (op, hash, at, body, is_note, prev) SELECT id, $2, $3, $4, false, $9 FROM moved
    RETURNING CASE WHEN pg_try_advisory_xact_lock($8) THEN pg_advisory_unlock($8) END";

const NOTE: &str = "
    INSERT INTO entries (op, hash, at, body, is_note) SELECT $1::text, $2::bytea, $3, $4, true
    WHERE NOT $5 OR NOT EXISTS (SELECT FROM entries WHERE op = $1 AND is_note AND hash = $2)";

/// It writes, because a commit can be seen although its wait for a standby was cut short.
const CONFIRM: &str = "
    UPDATE operations SET hash = hash
    WHERE id = $1 AND EXISTS (SELECT FROM entries WHERE op = $1 AND NOT is_note AND hash = $2)
    RETURNING id";

pub(super) struct Append<'a> {
    entry: &'a Entry,
    body: String,
    prev: Option<Hash>,
    hash: Hash,
    /// That of the operation's lock.
    key: i64,
}

impl<'a> Append<'a> {
    pub(super) fn new(entry: &'a Entry, unchanged_since: Version, key: i64) -> Self {
        let body = serde_json::to_string(entry).expect("an entry is JSON");
        let prev = entry.state.and(unchanged_since.last_hash());
        let hash = chain::hash(prev.as_ref().map(|prev| &prev[..]), &body);
        Self { entry, body, prev, hash, key }
    }

    /// Takes the operation's lock too.
    pub(super) fn begin(&self, session: &mut Session<'_>) -> Result<Option<Version>, Fault> {
        // The lost session may still have the lock, and it is that one's commit that we must see.
        let version = self.send(session, (!session.is_retry).then_some(self.key))?;
        match (version, session.is_retry) {
            (None, _) => {}
            (Some(_), false) => _ = session.locks.insert(self.key),
            (Some(_), true) => _ = session.try_lock(&[self.key])?,
        }
        Ok(version)
    }

    pub(super) fn add(&self, session: &mut Session<'_>) -> Result<Option<Version>, Fault> {
        // Nothing can follow it, so letting go of the lock now saves a trip.
        let is_last =
            self.entry.state == Some(State::Done) && !self.entry.open && self.prev.is_some();
        let released =
            (is_last && !session.is_retry && session.locks.contains(&self.key)).then_some(self.key);
        let version = self.send(session, released)?;
        if let (Some(_), Some(key)) = (version, released) {
            session.locks.remove(&key);
        }
        Ok(version)
    }

    fn send(&self, session: &mut Session<'_>, lock: Option<i64>) -> Result<Option<Version>, Fault> {
        let Self { entry, body, .. } = self;
        let (id, hash, connection) = (entry.op.as_str(), &self.hash[..], &mut *session.connection);
        let at = SystemTime::try_from(entry.at).unwrap_or(SystemTime::UNIX_EPOCH);
        let Some(state) = entry.state.map(State::name) else {
            connection.query(NOTE, &[&id, &hash, &at, body, &session.is_retry])?;
            return Ok(Some(Version::ANY));
        };
        let (open, claims) =
            (&entry.open, Vec::from_iter(entry.claims.iter().map(|claim| &claim.0[..])));
        let mut rows = match &self.prev {
            None => {
                connection.query(FIRST, &[&id, &hash, &at, body, &state, open, &claims, &lock])?
            }
            Some(prev) => connection
                .query(NEXT, &[&id, &hash, &at, body, &state, open, &claims, &lock, &&prev[..]])?,
        };
        if rows.is_empty() && session.is_retry {
            rows = connection.query(CONFIRM, &[&id, &hash])?;
        }
        Ok((!rows.is_empty()).then(|| Version::after(self.hash)))
    }
}
