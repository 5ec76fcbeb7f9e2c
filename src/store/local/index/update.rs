//! Brings the index up to date from the log, off the append lock. Rebuilding is the same work
//! from an empty file.

use std::sync::Arc;

use redb::{Database, ReadableDatabase as _, ReadableTable as _, TableError};
use uuid::Uuid;

use super::backend::Backend;
use super::counts::{self, COUNTS};
use super::{
    CHECKPOINT, Checkpoint, FILE, Fault, NOTES, OPERATIONS, Row, builder, codec, guarded, key_of,
    read_checkpoint,
};
use crate::error::{Error, Result};
use crate::progress;
use crate::store::local::home::Home;
use crate::store::local::log::{Reader, Segments, Seq};
use crate::store::local::recent::Recent;
use crate::store::locks::{Locks, Role};
use crate::sys::{Access, Rename, if_present, unless_present};

const NEW_FILE: &str = "index.tmp";

/// Bounds the memory of a rebuild.
const RECORDS_PER_TRANSACTION: u64 = 32 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Indexer {
    pub(crate) home: Arc<Home>,
    pub(crate) segments: Arc<Segments>,
    pub(crate) locks: Arc<Locks>,
    pub(crate) journal: Uuid,
}

enum Stop {
    Index(Fault),
    Log(Error),
}

impl Indexer {
    /// Indexes the records up to `durable`, or returns `false` if another is at it. With `anew`, it
    /// starts from nothing, and the present index serves until the new one takes its place.
    ///
    /// Only the log's troubles are errors. If the index cannot be written, it stays behind.
    pub(crate) fn update(&self, durable: Seq, anew: bool) -> Result<bool> {
        let Some(_held) = self.locks.try_become(Role::Indexer)? else { return Ok(false) };
        let mut result = guarded(|| self.write(durable, anew));
        if let Err(Stop::Index(Fault::Unsound(why))) = &result {
            tracing::warn!(%why, "rebuilding the index from the log");
            result = guarded(|| self.write(durable, true));
        }
        match result {
            Ok(()) => {}
            Err(Stop::Log(error)) => return Err(error),
            Err(Stop::Index(why)) => {
                tracing::warn!(%why, "the index cannot be written, and stays behind")
            }
        }
        Ok(true)
    }

    fn write(&self, durable: Seq, anew: bool) -> Result<(), Stop> {
        let dir = &*self.home.dir;
        if_present(dir.remove_file(NEW_FILE)).map_err(Fault::from)?;
        let (database, mut checkpoint) = self.open(if anew { NEW_FILE } else { FILE })?;
        let mut reader = Reader::after(self.segments.clone(), checkpoint.last)?;
        loop {
            let mut batch = Recent::new(std::mem::take(&mut checkpoint.open));
            let end = durable.min(Seq(checkpoint.last.place.seq.0 + RECORDS_PER_TRANSACTION));
            batch.read_through(&mut reader, end)?;
            let before = std::mem::replace(&mut checkpoint.last, reader.last());
            commit(&database, before.place.seq, batch, &mut checkpoint)?;
            let Seq(seq) = checkpoint.last.place.seq;
            tracing::debug!(seq, "indexed the log");
            progress::report("indexing the log", end.0, durable.0);
            if end == durable {
                break;
            }
        }
        database.close().map_err(Fault::from)?;
        if anew {
            // Handles that have the old file open keep a true, if ageing, view of it.
            dir.rename(NEW_FILE, dir, FILE, Rename::Replace).map_err(Fault::from)?;
        }
        Ok(())
    }

    fn open(&self, name: &str) -> Result<(Database, Checkpoint), Fault> {
        let dir = &self.home.dir;
        unless_present(dir.create(name, 0o600))?;
        let database =
            builder().create_with_backend(Backend(dir.open_for_locks(name, Access::ReadWrite)?))?;
        let checkpoint = match database.begin_read()?.open_table(CHECKPOINT) {
            Err(TableError::TableDoesNotExist(_)) => None,
            table => read_checkpoint(&table?, self.journal)?,
        };
        Ok((
            database,
            checkpoint.unwrap_or(Checkpoint { journal: self.journal, ..Checkpoint::default() }),
        ))
    }
}

/// `batch` has the records after `before`, up to `checkpoint`.
fn commit(
    database: &Database,
    before: Seq,
    batch: Recent,
    checkpoint: &mut Checkpoint,
) -> Result<(), Fault> {
    let transaction = database.begin_write()?;
    let mut checkpoints = transaction.open_table(CHECKPOINT)?;
    let mut rows = transaction.open_table(OPERATIONS)?;
    let mut notes = transaction.open_table(NOTES)?;

    checkpoint.census.note_latest(&batch);
    checkpoint.open = batch.open;
    let mut batch: Vec<_> =
        batch.places.into_iter().map(|(id, places)| (key_of(&id), id, places)).collect();
    batch.sort_unstable_by_key(|(key, ..)| *key);
    let added = batch.iter().map(|(key, _, places)| (*key, places.changes.len()));
    counts::add(&mut transaction.open_table(COUNTS)?, before..=checkpoint.last.place.seq, added)?;
    for (key, id, places) in batch {
        let row = rows.get(key)?.map(|row| codec::decode(key, row.value())).transpose()?;
        let mut row: Row = row.unwrap_or(Row { id, changes: Vec::new() });
        let before = row.changes.last().map(|change| change.state);
        checkpoint.census.count(&row.id, before, places.state());
        row.changes.extend(places.changes);
        rows.insert(key, &*codec::encode(key, &row))?;
        for place in places.notes {
            notes.insert((key, place.seq.0), &*codec::encode(key, &place))?;
        }
    }
    checkpoints.insert((), &*codec::encode(0, checkpoint))?;
    drop((checkpoints, rows, notes));
    Ok(transaction.commit()?)
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Index(fault)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Log(error)
    }
}
