//! The index: where in the log each operation's records lie, up to a checkpoint.
//!
//! It holds only durable records and can be deleted at any time. It is trusted with nothing: a
//! record that it points to is checked when read, and "no such operation", the one answer that
//! could repeat an effect, comes with a proof. Each row names the next key, so the row before a
//! missing key shows that nothing lies between.

mod backend;
mod codec;
mod update;

use std::fmt::{self, Display};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use redb::{ConcurrencyMode, ReadOnlyDatabase, ReadableDatabase, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::backend::Backend;
pub(super) use self::update::Indexer;
use super::log::{Bookmark, Place};
use super::recent::{OpenOperations, Places};
use crate::disk::{Access, Dir, if_present};
use crate::operation::OperationId;
use crate::store::Detail;

pub(super) const FILE: &str = "index.redb";

/// redb's default is 1 GiB.
const CACHE_BYTES: usize = 4 << 20;

/// By the hash of the ID. Key 0 is always there, to prove that a key below all others is missing.
const OPERATIONS: TableDefinition<u128, &[u8]> = TableDefinition::new("operations");
/// By the hash of the ID and the record's number. Apart, so that replays do not make a row grow.
const NOTES: TableDefinition<(u128, u64), &[u8]> = TableDefinition::new("notes");
const CHECKPOINT: TableDefinition<(), &[u8]> = TableDefinition::new("checkpoint");

#[derive(Debug, Default, Serialize, Deserialize)]
struct Row {
    next_key: Option<[u8; 16]>,
    places: Vec<Place>,
}

/// How far the index goes. It is written in the same transaction as the rows.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    journal: Uuid,
    pub(super) last: Bookmark,
    pub(super) open: OpenOperations,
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

    pub(super) fn places(&self, id: &OperationId, detail: Detail) -> Result<Places, Fault> {
        guarded(|| {
            let (key, transaction) = (key_of(id), self.0.begin_read()?);
            let (found, row) = row_at_or_before(&transaction.open_table(OPERATIONS)?, key)?;
            let mut places = Places::default();
            if found == key {
                places.changes = row.places;
            }
            if found == key && detail == Detail::WithNotes {
                for note in transaction.open_table(NOTES)?.range((key, 0)..=(key, u64::MAX))? {
                    places.notes.push(codec::decode(key, note?.1.value())?);
                }
            }
            Ok(places)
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

/// The row for `key`, or else the row that proves there is none.
fn row_at_or_before(
    table: &impl ReadableTable<u128, &'static [u8]>,
    key: u128,
) -> Result<(u128, Row), Fault> {
    let lost = || Fault::unsound("a row is missing");
    let (found, value) = table.range(..=key)?.next_back().ok_or_else(lost)??;
    let (found, row) = (found.value(), codec::decode::<Row>(found.value(), value.value())?);
    let covers_key =
        found <= key && row.next_key.is_none_or(|next| key < u128::from_be_bytes(next));
    if covers_key { Ok((found, row)) } else { Err(lost()) }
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
        .unwrap_or_else(|_| Err(Fault::unsound("redb panicked").into()))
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
