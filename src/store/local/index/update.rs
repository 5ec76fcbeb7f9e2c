//! Updates the index from the log, without holding the append lock. A rebuild does the same work,
//! starting from an empty file.

use std::mem::{replace, take};
use std::sync::Arc;

use redb::{Database, ReadableDatabase as _, ReadableTable as _, TableError};
use uuid::Uuid;

use super::backend::{Backend, Fault, builder, catch_panic, decode, encode};
use super::counts::{self, COUNTS};
use super::lookup::{CHECKPOINT, Checkpoint, NOTES, OPERATIONS, Row, key_of, read_checkpoint};
use super::memory::MemoryIndex;
use crate::error::{Error, Result};
use crate::progress;
use crate::store::local::folder::{INDEX, JournalFolder};
use crate::store::local::log::{Reader, Segments};
use crate::store::locks::{Locks, Role};
use crate::store::position::Seq;
use crate::sys::{Access, Rename, if_present, unless_present};

const NEW_FILE: &str = "index.tmp";

/// Bounds the memory of a rebuild.
const RECORDS_PER_TRANSACTION: u64 = 32 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Indexer {
    pub(crate) folder: Arc<JournalFolder>,
    pub(crate) segments: Arc<Segments>,
    pub(crate) locks: Arc<Locks>,
    pub(crate) journal: Uuid,
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum UpdateError {
    Index(#[from] Fault),
    Log(#[from] Error),
}

impl Indexer {
    /// Indexes the records up to `durable`. Returns `false` if another handle is indexing. With
    /// `rebuild`, it writes a new index, and the present one stays in use until that is done.
    ///
    /// Only a failure to read the log is an error. An index that cannot be written stays behind.
    pub(crate) fn update(&self, durable: Seq, rebuild: bool) -> Result<bool> {
        let Some(_held) = self.locks.try_become(Role::Indexer)? else { return Ok(false) };
        let mut result = catch_panic(|| self.write(durable, rebuild));
        if let Err(UpdateError::Index(Fault::Unsound(why))) = &result {
            tracing::warn!(%why, "rebuilding the index from the log");
            result = catch_panic(|| self.write(durable, true));
        }
        match result {
            Ok(()) => {}
            Err(UpdateError::Log(error)) => return Err(error),
            Err(UpdateError::Index(why)) => {
                tracing::warn!(%why, "the index cannot be written, and stays behind")
            }
        }
        Ok(true)
    }

    fn write(&self, durable: Seq, rebuild: bool) -> Result<(), UpdateError> {
        let dir = &*self.folder.dir;
        if_present(dir.remove_file(NEW_FILE)).map_err(Fault::from)?;
        let (database, mut checkpoint) = self.open(if rebuild { NEW_FILE } else { INDEX })?;
        let mut reader = Reader::after(self.segments.clone(), checkpoint.last)?;
        loop {
            let mut batch =
                MemoryIndex { open: take(&mut checkpoint.open), ..MemoryIndex::default() };
            let end = durable.min(Seq(checkpoint.last.place.seq.0 + RECORDS_PER_TRANSACTION));
            batch.read_through(&mut reader, end)?;
            let before = replace(&mut checkpoint.last, reader.last());
            commit(&database, before.place.seq, batch, &mut checkpoint)?;
            let Seq(seq) = checkpoint.last.place.seq;
            tracing::debug!(seq, "indexed the log");
            progress::report("indexing the log", end.0, durable.0);
            if end == durable {
                break;
            }
        }
        database.close().map_err(Fault::from)?;
        if rebuild {
            // Handles that have the old file open can go on using it. It is correct, only older.
            dir.rename(NEW_FILE, dir, INDEX, Rename::Replace).map_err(Fault::from)?;
        }
        Ok(())
    }

    fn open(&self, name: &str) -> Result<(Database, Checkpoint), Fault> {
        let dir = &self.folder.dir;
        unless_present(dir.create(name, 0o600))?;
        let database =
            builder().create_with_backend(Backend(dir.open_for_locks(name, Access::ReadWrite)?))?;
        let checkpoint = match database.begin_read()?.open_table(CHECKPOINT) {
            Err(TableError::TableDoesNotExist(_)) => None,
            table => read_checkpoint(&table?, self.journal)?,
        };
        let empty = Checkpoint { journal: self.journal, ..Checkpoint::default() };
        Ok((database, checkpoint.unwrap_or(empty)))
    }
}

/// `batch` has the records after `before`, up to `checkpoint`.
fn commit(
    database: &Database,
    before: Seq,
    batch: MemoryIndex,
    checkpoint: &mut Checkpoint,
) -> Result<(), Fault> {
    let transaction = database.begin_write()?;
    let mut checkpoints = transaction.open_table(CHECKPOINT)?;
    let mut rows = transaction.open_table(OPERATIONS)?;
    let mut notes = transaction.open_table(NOTES)?;

    checkpoint.state_counts.note_latest(&batch);
    checkpoint.open = batch.open;
    let mut batch: Vec<_> =
        batch.places.into_iter().map(|(id, places)| (key_of(&id), id, places)).collect();
    batch.sort_unstable_by_key(|(key, ..)| *key);
    let added = batch.iter().map(|(key, _, places)| (*key, places.changes.len()));
    counts::add(&mut transaction.open_table(COUNTS)?, before..=checkpoint.last.place.seq, added)?;
    for (key, id, places) in batch {
        let row = rows.get(key)?.map(|row| decode(key, row.value())).transpose()?;
        let mut row: Row = row.unwrap_or(Row { id, changes: Vec::new() });
        let before = row.changes.last().map(|change| change.state);
        checkpoint.state_counts.count(&row.id, before, places.state());
        row.changes.extend(places.changes);
        rows.insert(key, &*encode(key, &row))?;
        for place in places.notes {
            notes.insert((key, place.seq.0), &*encode(key, &place))?;
        }
    }
    checkpoints.insert((), &*encode(0, checkpoint))?;
    drop((checkpoints, rows, notes));
    Ok(transaction.commit()?)
}
