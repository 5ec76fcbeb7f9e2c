//! Whether the log is all there, and as it was.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::Inspector;
use crate::error::{Error, Result};
use crate::model::{Digest, Event, Gap, OperationId};
use crate::store::{Cursor, Detail};

/// Stands for every entry of a log up to some point. Kept where the journal's owner cannot change
/// it, it shows later that none of them was altered or removed.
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

    /// Whether the log still begins with exactly what `noted` stands for. Pruning and repairing
    /// rewrite the log, so a head holds only until the next of them.
    ///
    /// # Errors
    ///
    /// If the journal is damaged or cannot be read.
    pub fn has_head(&self, noted: &Head) -> Result<bool> {
        Ok(self.head_at(noted.last)? == *noted)
    }

    /// Where repairs have found records to be lost, oldest first.
    ///
    /// # Errors
    ///
    /// If the journal is damaged or cannot be read.
    pub fn gaps(&self) -> Result<Vec<Gap>> {
        let (repairs, _) = self.store.load(&OperationId::of_repairs(), Detail::State)?;
        let gaps =
            repairs.into_iter().flat_map(|entry| entry.events).flat_map(|event| match event {
                Event::Repaired { gaps, .. } => gaps,
                _ => Vec::new(),
            });
        Ok(gaps.collect())
    }

    /// The last record's own hash would not do: a rewritten segment is tied in without changing it.
    fn head_at(&self, limit: u64) -> Result<Head> {
        let (mut hasher, mut last) = (blake3::Hasher::new(), 0);
        hasher.update(self.store.journal_id().as_bytes());
        let mut entries = self.store.scan(Cursor::default());
        while last < limit
            && let Some((cursor, _)) = entries.next().transpose()?
        {
            hasher.update(cursor.hash());
            last = cursor.position();
        }
        Ok(Head { last, hash: hasher.finalize().into() })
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
