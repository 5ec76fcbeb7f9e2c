//! The index: where in the log each operation's records lie, up to a checkpoint.
//!
//! It holds only durable records and can be deleted at any time. It is trusted with nothing: a
//! record that it points to is checked when read, and "no such operation", the one answer that
//! could repeat an effect, comes with a proof: see [`counts`].

mod backend;
mod codec;
mod counts;
mod sieve;
mod update;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use redb::{ConcurrencyMode, ReadOnlyDatabase, ReadableDatabase, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::backend::Backend;
use self::counts::COUNTS;
pub(super) use self::sieve::BloomFilter;
pub(super) use self::update::Indexer;
use super::log::{Bookmark, Seq};
use super::recent::{Change, OpenOperations, Places};
use crate::model::OperationId;
use crate::store::{Detail, StateCounts};
use crate::sys::{Access, Dir, if_present};

pub(super) const FILE: &str = "index.redb";

/// redb's default is 1 GiB.
const CACHE_BYTES: usize = 4 << 20;

/// A [`Row`] for each operation, by the hash of its ID.
const OPERATIONS: TableDefinition<u128, &[u8]> = TableDefinition::new("operations");
/// By the hash of the ID and the record's number. Apart, so that replays do not make a row grow.
const NOTES: TableDefinition<(u128, u64), &[u8]> = TableDefinition::new("notes");
const CHECKPOINT: TableDefinition<(), &[u8]> = TableDefinition::new("checkpoint");

/// How far the index goes. It is written in the same transaction as the rows.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    journal: Uuid,
    pub(super) last: Bookmark,
    pub(super) open: OpenOperations,
    pub(super) census: StateCounts,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Row {
    /// With this and the states, a repair can tell what lost records were about.
    pub(super) id: OperationId,
    pub(super) changes: Vec<Change>,
}

/// Why the index cannot answer. The log always can.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// It is junk, or another journal's, and must be made anew.
    #[error("{0}")]
    Unsound(String),
    /// It may be fine another time.
    #[error("{0}")]
    Unavailable(String),
}

/// Opened read-only, which costs no write and no sync.
pub(super) struct Index(ReadOnlyDatabase);

impl Index {
    /// `None` if there is no index.
    pub(super) fn open(home: &dyn Dir, journal: Uuid) -> Result<Option<(Self, Checkpoint)>, Fault> {
        guarded(|| {
            let Some(file) = if_present(home.open_for_locks(FILE, Access::Read))? else {
                return Ok(None);
            };
            let database = builder().open_read_only_with_backend(Backend(file))?;
            let checkpoint =
                read_checkpoint(&database.begin_read()?.open_table(CHECKPOINT)?, journal)?;
            let checkpoint = checkpoint.ok_or_else(|| Fault::unsound("it has no checkpoint"))?;
            Ok(Some((Self(database), checkpoint)))
        })
    }

    /// The records up to `through`, which a checkpoint of this index has reached.
    pub(super) fn places(
        &self,
        id: &OperationId,
        detail: Detail,
        through: Seq,
    ) -> Result<Places, Fault> {
        guarded(|| {
            let (key, transaction) = (key_of(id), self.0.begin_read()?);
            let count = counts::in_bucket(&transaction.open_table(COUNTS)?, key, through)?;
            let changes = checked_row(&transaction.open_table(OPERATIONS)?, key, count)?;
            let mut places = Places { changes, notes: Vec::new() };
            if detail == Detail::WithNotes {
                for note in transaction.open_table(NOTES)?.range((key, 0)..=(key, u64::MAX))? {
                    places.notes.push(codec::decode(key, note?.1.value())?);
                }
            }
            // Another process may have taken the index further.
            places.retain(|place| place.seq <= through);
            Ok(places)
        })
    }

    /// Shows `visit` each row, and then fails unless they were all that there are up to `through`.
    pub(super) fn visit_rows(
        &self,
        through: Seq,
        mut visit: impl FnMut(Row) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        guarded(|| {
            let (transaction, mut found, mut last) = (self.0.begin_read()?, 0, None);
            for row in transaction.open_table(OPERATIONS)?.iter()? {
                let (key, value) = row?;
                // A page that shows twice would make up the count for one that is missing.
                if last.replace(key.value()) >= Some(key.value()) {
                    return Err(Fault::unsound("its rows are out of order"));
                }
                let row: Row = codec::decode(key.value(), value.value())?;
                found += row.changes.len() as u64;
                visit(row)?;
            }
            match found == counts::in_all(&transaction.open_table(COUNTS)?, through)? {
                true => Ok(()),
                false => Err(Fault::unsound("a row is missing or out of date")),
            }
        })
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}

fn builder() -> redb::Builder {
    let mut builder = redb::Builder::new();
    builder.set_concurrency_mode(ConcurrencyMode::MultiWriter).set_cache_size(CACHE_BYTES);
    builder
}

fn key_of(id: &OperationId) -> u128 {
    let mut hash = [0; 16];
    blake3::Hasher::new().update(id.as_str().as_bytes()).finalize_xof().fill(&mut hash);
    u128::from_be_bytes(hash)
}

/// The row for `key`, or nothing, once its bucket is found to have `count` records.
fn checked_row(
    table: &impl ReadableTable<u128, &'static [u8]>,
    key: u128,
    count: u64,
) -> Result<Vec<Change>, Fault> {
    let mut rows = BTreeMap::<u128, Row>::new();
    for row in table.range(counts::bucket(key))? {
        let (found, value) = row?;
        rows.insert(found.value(), codec::decode(found.value(), value.value())?);
    }
    let found: usize = rows.range(counts::bucket(key)).map(|(_, row)| row.changes.len()).sum();
    match found as u64 == count {
        true => Ok(rows.remove(&key).map(|row| row.changes).unwrap_or_default()),
        false => Err(Fault::unsound("a row is missing or out of date")),
    }
}

fn read_checkpoint(
    table: &impl ReadableTable<(), &'static [u8]>,
    journal: Uuid,
) -> Result<Option<Checkpoint>, Fault> {
    let Some(value) = table.get(())? else { return Ok(None) };
    let checkpoint: Checkpoint = codec::decode(0, value.value())?;
    match checkpoint.journal == journal {
        true => Ok(Some(checkpoint)),
        false => Err(Fault::unsound("it belongs to another journal")),
    }
}

/// redb may panic on a damaged file, and we live in someone else's process.
fn guarded<T, E: From<Fault>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Fault::unsound("it is damaged").into()))
}

impl Fault {
    fn unsound(why: impl Display) -> Self {
        Self::Unsound(why.to_string())
    }
}

impl<E: Into<redb::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        use redb::Error::{
            DatabaseAlreadyOpen, Io, LockProtocolMismatch, PreviousIo, RepairAborted,
        };
        match error.into() {
            Io(error) if matches!(error.kind(), InvalidData | UnexpectedEof) => {
                Self::unsound(error)
            }
            error @ (Io(_) | PreviousIo | RepairAborted | DatabaseAlreadyOpen
            | LockProtocolMismatch) => Self::Unavailable(error.to_string()),
            error => Self::unsound(error),
        }
    }
}
