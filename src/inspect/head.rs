//! A log's head, which later proves that the log was not altered.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::Inspector;
use crate::error::{Error, Result};
use crate::model::{Digest, Gap};
use crate::store::{Cursor, Store};

/// A hash of every entry of a log up to some point. Store it where the journal's owner cannot
/// change it, and it later proves that none of those entries was altered or removed.
///
/// It displays as, and parses from, the last entry's number, a dash and 64 hexadecimal digits.
///
/// ```
/// use action_journal::{Head, Inspector, Journal, Operation};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
/// let inspector = Inspector::open(journal.path())?;
/// assert_eq!(journal.run(Operation::new("pay:17", "pay", &5000)?, |_| Ok(()))?.name(), "done");
/// let noted = inspector.head()?.to_string();
///
/// assert_eq!(journal.run(Operation::new("pay:18", "pay", &900)?, |_| Ok(()))?.name(), "done");
/// assert!(inspector.has_head(&noted.parse::<Head>()?)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    last: u64,
    hash: Digest,
}

impl Inspector {
    /// The log's present head. It reads the whole log. See [`Head`] for an example.
    ///
    /// # Errors
    ///
    /// If the journal is damaged or cannot be read.
    pub fn head(&self) -> Result<Head> {
        self.head_at(u64::MAX)
    }

    /// Whether the log still begins with exactly the entries that `noted` covers. Pruning and
    /// repairing rewrite the log, so either makes earlier heads invalid.
    ///
    /// # Errors
    ///
    /// If the journal is damaged or cannot be read.
    pub fn has_head(&self, noted: &Head) -> Result<bool> {
        Ok(self.head_at(noted.last)? == *noted)
    }

    /// The places where repairs found that records were lost, oldest first.
    ///
    /// # Errors
    ///
    /// If the journal is damaged or cannot be read.
    pub fn gaps(&self) -> Result<Vec<Gap>> {
        self.store.gaps()
    }

    fn head_at(&self, limit: u64) -> Result<Head> {
        let mut head = HeadBuilder::new(&*self.store);
        let mut cursors = self.store.map_entries(Cursor::default(), |entry| Ok(Some(entry.cursor)));
        while head.last.position() < limit
            && let Some(cursor) = cursors.next().transpose()?
        {
            head.add(cursor);
        }
        Ok(head.finish())
    }
}

/// Hashes all the records' hashes. The last one alone is not enough, because it stays the same when
/// an earlier segment is rewritten.
pub(super) struct HeadBuilder {
    hasher: blake3::Hasher,
    pub(super) last: Cursor,
}

impl HeadBuilder {
    pub(super) fn new(store: &dyn Store) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(store.journal_id().as_bytes());
        Self { hasher, last: Cursor::default() }
    }

    pub(super) fn add(&mut self, entry: Cursor) {
        self.hasher.update(entry.hash());
        self.last = entry;
    }

    pub(super) fn finish(&self) -> Head {
        Head { last: self.last.position(), hash: self.hasher.finalize().into() }
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.last, self.hash)
    }
}

impl FromStr for Head {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().trim_start_matches("Head:").trim_start();
        let head = text.split_once('-').and_then(|(last, hash)| {
            Some(Self { last: last.parse().ok()?, hash: Digest::from_hex(hash.as_bytes())? })
        });
        let message = "a head is a number, a dash and 64 hexadecimal digits";
        head.ok_or_else(|| Error::invalid(message, "give it whole, as `journal verify` printed it"))
    }
}

impl Serialize for Head {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}
