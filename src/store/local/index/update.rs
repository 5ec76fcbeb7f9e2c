//! Updates the index from the log, without holding the append lock. A rebuild does the same work,
//! starting from no tables.

use std::io;
use std::sync::Arc;

use uuid::Uuid;

use super::batch::{Batch, PieceSummary};
use super::checkpoint::{Checkpoint, table_name, table_number};
use super::fault::Fault;
use super::lookup::Index;
use super::memory::MemoryIndex;
use super::merge::{MergedRows, first_to_merge};
use super::table::Table;
use super::table_writer::TableWriter;
use crate::error::{Error, Result};
use crate::progress;
use crate::store::Detail;
use crate::store::local::folder::{INDEX, JournalFolder};
use crate::store::local::log::{ReadAhead, Reader, Segments};
use crate::store::locks::{Locks, Role};
use crate::store::position::Seq;
use crate::sys::{Dir, if_present, unless_present};

/// Bounds the memory of a rebuild.
const ENTRIES_PER_TABLE: usize = if cfg!(test) { 16 } else { 64 << 10 };

/// Bounds the files that a rebuild has open.
const MAX_TABLES: usize = if cfg!(test) { 4 } else { 64 };

/// A long merge stops after this many rows to index new records. Until they are indexed, every
/// handle keeps them in memory.
const ROWS_BETWEEN_UPDATES: u64 = if cfg!(test) { 16 } else { 256 << 10 };

#[derive(Clone, Debug)]
pub(crate) struct Indexer {
    pub(crate) folder: Arc<JournalFolder>,
    pub(crate) segments: Arc<Segments>,
    pub(crate) locks: Arc<Locks>,
    pub(crate) journal: Uuid,
}

/// What an update is asked to do.
#[derive(Clone, Copy)]
pub(crate) struct Update<'a> {
    /// Gives the last record that is known to be durable.
    pub(crate) durable: &'a dyn Fn() -> Seq,
    /// An index that lacks fewer records than this is left as it is.
    pub(crate) min_records: u64,
    /// Whether to write a new index. The present one stays in use until that is done.
    pub(crate) rebuild: bool,
    /// An index that has been in use, and so has some of its tables in memory.
    pub(crate) earlier: Option<&'a Index>,
}

impl<'a> Update<'a> {
    pub(crate) fn up_to(durable: &'a dyn Fn() -> Seq) -> Self {
        Self { durable, min_records: 1, rebuild: false, earlier: None }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum UpdateError {
    Index(#[from] Fault),
    Log(#[from] Error),
}

impl From<io::Error> for UpdateError {
    fn from(error: io::Error) -> Self {
        Self::Index(error.into())
    }
}

impl Indexer {
    /// Returns `false` if another handle is indexing.
    ///
    /// Only a failure to read the log is an error. An index that cannot be written stays behind.
    pub(crate) fn update(&self, update: Update<'_>) -> Result<bool> {
        let Some(_held) = self.locks.try_become(Role::Indexer)? else { return Ok(false) };
        let mut result = self.write(update);
        if let Err(UpdateError::Index(Fault::Unsound(why))) = &result {
            tracing::warn!(%why, "rebuilding the index from the log");
            result = self.write(Update { rebuild: true, ..update });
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

    fn write(&self, update: Update<'_>) -> Result<(), UpdateError> {
        let folder = &*self.folder.dir;
        let present = match update.rebuild {
            true => None,
            false => Index::open(folder, self.journal, update.earlier)?,
        };
        let (index, mut checkpoint) = present.unwrap_or_default();
        let durable = (update.durable)();
        if !update.rebuild && durable.0 < checkpoint.last.place.seq.0 + update.min_records {
            return Ok(());
        }
        checkpoint.journal = self.journal;
        unless_present(folder.create_dir(INDEX, 0o700))?;
        let dir = folder.open_dir(INDEX)?;
        let found = table_numbers(&*dir)?;
        let next_number = found.iter().max().map_or(1, |last| last + 1);
        let named = checkpoint.tables.iter().map(|table| table.number).collect();
        let in_use = if update.rebuild { found } else { named };
        let segments = &self.segments;
        let mut work =
            Work { segments, update, dir, index, checkpoint, in_use, next_number, is_whole: true };
        work.remove_unused_tables()?;
        let result = work.run(durable);
        work.remove_unused_tables()?;
        result
    }
}

fn table_numbers(dir: &dyn Dir) -> io::Result<Vec<u64>> {
    Ok(dir.list()?.iter().filter_map(|name| table_number(name)).collect())
}

struct Work<'a> {
    segments: &'a Arc<Segments>,
    update: Update<'a>,
    dir: Box<dyn Dir>,
    index: Index,
    checkpoint: Checkpoint,
    /// The tables that the checkpoint on disk may name.
    in_use: Vec<u64>,
    next_number: u64,
    /// Whether the tables have all the records up to the checkpoint.
    is_whole: bool,
}

impl Work<'_> {
    fn run(&mut self, durable: Seq) -> Result<(), UpdateError> {
        // For many records, counting all operations afresh is faster than looking up each of theirs.
        let behind = durable.0.saturating_sub(self.checkpoint.last.place.seq.0);
        self.checkpoint.has_stale_counts |= behind > ENTRIES_PER_TABLE as u64;
        self.add_records(durable)?;
        self.merge()?;
        self.index.count_if_stale(&mut self.checkpoint)?;
        self.publish()
    }

    /// Handles that have a removed table open can go on using it. It is correct, only older.
    fn remove_unused_tables(&self) -> io::Result<()> {
        let mut unused = table_numbers(&*self.dir)?;
        unused.retain(|number| !self.in_use.contains(number));
        unused
            .iter()
            .try_for_each(|&it| if_present(self.dir.remove_file(&table_name(it))).map(drop))
    }

    fn add_records(&mut self, end: Seq) -> Result<(), UpdateError> {
        let mut batch = Batch::default();
        loop {
            let start = self.checkpoint.last;
            let reader = Reader::after(self.segments.clone(), start)?;
            for (last, piece) in ReadAhead::new(reader, end, Arc::new(PieceSummary::of)) {
                batch.add(piece, &mut self.checkpoint.open);
                self.checkpoint.last = last;
                if batch.entries >= ENTRIES_PER_TABLE {
                    self.add_table(std::mem::take(&mut batch))?;
                    self.pause_in_a_long_update()?;
                    progress::report("indexing the log", last.place.seq.0.min(end.0), end.0);
                }
            }
            if self.checkpoint.last.place.seq >= end {
                progress::report("indexing the log", end.0, end.0);
                return self.add_table(batch);
            }
            // It also stops at stray bytes after a seal, and goes on when it is started again.
            if self.checkpoint.last == start {
                // Reading record by record finds out what is wrong.
                let mut reader = Reader::after(self.segments.clone(), start)?;
                MemoryIndex::default().read_through(&mut reader, end)?;
                return Err(Fault::Unavailable("reading the log was interrupted".into()).into());
            }
        }
    }

    fn pause_in_a_long_update(&mut self) -> Result<(), UpdateError> {
        let tables = self.index.tables.len();
        if !self.checkpoint.has_stale_counts {
            return Ok(());
        }
        if tables >= MAX_TABLES {
            self.merge()?;
        }
        // A process that is always killed before the end, such as a hook, still gets there in time.
        if tables.is_multiple_of(MAX_TABLES / 8 + 1) && !self.update.rebuild {
            self.publish()?;
        }
        Ok(())
    }

    fn add_table(&mut self, batch: Batch) -> Result<(), UpdateError> {
        if batch.entries == 0 {
            return Ok(());
        }
        let last = self.checkpoint.last.place.seq;
        self.checkpoint.state_counts.note_latest(batch.latest());
        let (table, states) = self.write_table(|_, table| Ok(batch.write(table, last)?))?;
        let has_stale_counts = self.checkpoint.has_stale_counts;
        for (id, state) in states.iter().filter(|_| !has_stale_counts) {
            let before = self.index.places(id, Detail::State, last)?.state();
            self.checkpoint.state_counts.count(id, before, Some(*state));
        }
        self.index.tables.push(table);
        Ok(())
    }

    /// If there is no room for a merge, a smaller one is tried. The index is correct without any.
    fn merge(&mut self) -> Result<(), UpdateError> {
        let mut skipped = 0;
        while let Some(first) = first_to_merge(&self.index.tables[skipped..]) {
            match self.merge_from(skipped + first) {
                Err(UpdateError::Index(Fault::Unavailable(why))) if self.is_whole => {
                    tracing::warn!(%why, "some of the index's tables cannot be merged");
                    skipped += first + 1;
                }
                merged => return merged,
            }
        }
        Ok(())
    }

    fn merge_from(&mut self, first: usize) -> Result<(), UpdateError> {
        let tables = self.index.tables[first..].to_vec();
        let (merged, ()) = self.write_table(|work, table| {
            let (mut rows, mut count) = (MergedRows::new(&tables, b"")?, 0_u64);
            while rows.advance()? {
                table.push(&rows.key, &rows.value)?;
                count += 1;
                if count.is_multiple_of(ROWS_BETWEEN_UPDATES) && !work.checkpoint.has_stale_counts {
                    work.keep_up()?;
                }
            }
            Ok(())
        })?;
        self.index.tables.splice(first..first + tables.len(), [merged]);
        Ok(())
    }

    fn keep_up(&mut self) -> Result<(), UpdateError> {
        let durable = (self.update.durable)();
        if durable.0 >= self.checkpoint.last.place.seq.0 + self.update.min_records {
            self.is_whole = false;
            self.add_records(durable)?;
            self.is_whole = true;
            self.publish()?;
        }
        Ok(())
    }

    fn write_table<T>(
        &mut self,
        write: impl FnOnce(&mut Self, &mut TableWriter<'_>) -> Result<T, UpdateError>,
    ) -> Result<(Arc<Table>, T), UpdateError> {
        let number = self.next_number;
        self.next_number += 1;
        let file = self.dir.create(&table_name(number), 0o600)?;
        let mut writer = TableWriter::new(&*file);
        let written = write(self, &mut writer).and_then(|it| Ok((it, writer.finish(number)?)));
        // This frees space on a full disk. If it fails, the next update removes the file.
        let (value, root) =
            written.inspect_err(|_| _ = self.dir.remove_file(&table_name(number)))?;
        Ok((Arc::new(Table::new(file, root, &self.index.cache_size)?), value))
    }

    fn publish(&mut self) -> Result<(), UpdateError> {
        for table in self.index.tables.iter().filter(|it| !self.in_use.contains(&it.root.number)) {
            table.file().sync_data()?; // Otherwise a power cut could cost a whole rebuild.
        }
        self.checkpoint.tables = self.index.tables.iter().map(|it| it.root.clone()).collect();
        let numbers = Vec::from_iter(self.checkpoint.tables.iter().map(|table| table.number));
        // A checkpoint that fails to be written may be in place all the same.
        self.in_use.extend(&numbers);
        self.checkpoint.write(&*self.dir)?;
        self.in_use = numbers;
        tracing::debug!(seq = self.checkpoint.last.place.seq.0, "indexed the log");
        Ok(())
    }
}
