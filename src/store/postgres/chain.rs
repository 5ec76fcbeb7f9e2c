//! An operation's entries as rows, each tied by a hash to the one before it.
//!
//! `hash` is the first 16 bytes of the BLAKE3 of `prev`, if there is one, and then `body`. A note has
//! no `prev` and is nobody's, since it is written without the operation's lock.

use tokio_postgres::Row;

use super::connection::Connection;
use super::damaged;
use super::fault::Fault;
use crate::error::Error;
use crate::model::{Entry, OperationId};
use crate::store::{Detail, Version};

pub(super) type Hash = [u8; 16];

/// Last comes the operation's own row, from the same snapshot.
const LOAD: &str = "
    SELECT seq, op, is_note, prev, hash, body FROM entries WHERE op = $1 AND is_note <= $2
    UNION ALL SELECT NULL, NULL, NULL, NULL, hash, NULL FROM operations WHERE id = $1
    ORDER BY seq";

pub(super) struct Link {
    pub(super) seq: i64,
    pub(super) hash: Hash,
    pub(super) entry: Entry,
    prev: Option<Vec<u8>>,
}

impl Link {
    /// From a row that starts with `seq, op, is_note, prev, hash, body`.
    pub(super) fn of(row: &Row) -> Result<Self, Fault> {
        let (seq, op, is_note): (i64, &str, bool) =
            (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        let (prev, body): (Option<Vec<u8>>, &str) = (row.try_get(3)?, row.try_get(5)?);
        let (hash, altered) = (hash(prev.as_deref(), body), || {
            damaged(format_args!("entry {seq}, of {op:?}, is altered"))
        });
        if row.try_get::<_, &[u8]>(4)? != hash {
            return Err(altered().into());
        }
        let entry: Entry = serde_json::from_str(body).map_err(Error::newer_format)?;
        match entry.op.as_str() == op && entry.state.is_none() == is_note {
            true => Ok(Self { seq, hash, entry, prev }),
            false => Err(altered().into()),
        }
    }
}

impl Version {
    /// That of an operation with no entries.
    pub(super) const NEW: Self = Self(0);

    pub(super) fn after(hash: Hash) -> Self {
        Self(u128::from_be_bytes(hash))
    }

    pub(super) fn last_hash(self) -> Option<Hash> {
        (self.0 != Self::NEW.0).then(|| self.0.to_be_bytes())
    }
}

pub(super) fn hash(prev: Option<&[u8]>, body: &str) -> Hash {
    let (mut hasher, mut hash) = (blake3::Hasher::new(), Hash::default());
    hasher.update(prev.unwrap_or_default()).update(body.as_bytes()).finalize_xof().fill(&mut hash);
    hash
}

pub(super) fn load(
    connection: &mut Connection,
    id: &OperationId,
    detail: Detail,
) -> Result<(Vec<Entry>, Version), Fault> {
    let mut rows = connection.query(LOAD, &[&id.as_str(), &(detail == Detail::WithNotes)])?;
    let own = rows.pop_if(|row| matches!(row.try_get::<_, Option<i64>>(0), Ok(None)));
    follow(id, &rows, own.as_ref().map(|row| row.try_get(4)).transpose()?)
}

/// The entries in `rows` from the last restatement on, if they lead to the hash `end`.
pub(super) fn follow(
    id: &OperationId,
    rows: &[Row],
    end: Option<&[u8]>,
) -> Result<(Vec<Entry>, Version), Fault> {
    let (mut entries, mut last) = (Vec::new(), None::<Hash>);
    for row in rows {
        let Link { seq, hash, entry, prev } = Link::of(row)?;
        if entry.state.is_some() && prev.as_deref() != last.replace(hash).as_ref().map(|it| &it[..])
        {
            return Err(damaged(format_args!(
                "what came before entry {seq}, of {id}, is missing or altered"
            ))
            .into());
        }
        if entry.is_restatement() {
            entries.clear();
        }
        entries.push(entry);
    }
    if last.as_ref().map(|it| &it[..]) != end {
        return Err(damaged(format_args!("the last record of {id} is missing or altered")).into());
    }
    Ok((entries, last.map_or(Version::NEW, Version::after)))
}
