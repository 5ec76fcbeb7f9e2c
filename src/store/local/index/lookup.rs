//! Opens the index, and looks things up in it.

use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

use super::block::KeyHash;
use super::checkpoint::{Checkpoint, table_name};
use super::fault::Fault;
use super::memory::{Change, Places};
use super::merge::MergedRows;
use super::rows::{self, Item, OPERATIONS, TIMES, TimedSpan};
use super::table::{CacheSize, Table, TableRoot};
use crate::model::OperationId;
use crate::store::Detail;
use crate::store::leads::Leads;
use crate::store::local::folder::INDEX;
use crate::store::position::{Seq, Span};
use crate::sys::{Access, Dir, if_present};

/// How often to start over because an update has removed a table since the checkpoint was read.
const TRIES: usize = 8;

/// One operation's changes. A repair goes by them to tell what a lost record was about.
#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) id: OperationId,
    pub(crate) changes: Vec<Change>,
}

/// The tables of one checkpoint. They stay readable, and the same, whatever later updates do.
#[derive(Clone, Default)]
pub(crate) struct Index {
    /// The oldest first.
    pub(super) tables: Vec<Arc<Table>>,
    pub(super) cache_size: CacheSize,
}

impl Index {
    /// `None` if there is no index. It shares the tables of `earlier` that are still in use.
    pub(crate) fn open(
        folder: &dyn Dir,
        journal: Uuid,
        earlier: Option<&Self>,
    ) -> Result<Option<(Self, Checkpoint)>, Fault> {
        let Some(dir) = if_present(folder.open_dir(INDEX))? else { return Ok(None) };
        let earlier = earlier.cloned().unwrap_or_default();
        for _ in 0..TRIES {
            let Some(checkpoint) = Checkpoint::read(&*dir, journal)? else { return Ok(None) };
            let tables = checkpoint.tables.iter().map(|root| earlier.table(&*dir, root));
            if let Some(tables) = tables.collect::<Result<_, _>>()? {
                return Ok(Some((Self { tables, ..earlier }, checkpoint)));
            }
        }
        Err(Fault::unsound("a table is missing"))
    }

    fn table(&self, dir: &dyn Dir, root: &TableRoot) -> Result<Option<Arc<Table>>, Fault> {
        if let Some(table) = self.tables.iter().find(|table| table.root == *root) {
            return Ok(Some(table.clone()));
        }
        let file = if_present(dir.open(&table_name(root.number), Access::Read))?;
        file.map(|file| Table::new(file, root.clone(), &self.cache_size).map(Arc::new)).transpose()
    }

    /// An operation's records up to `through`.
    pub(crate) fn places(
        &self,
        id: &OperationId,
        detail: Detail,
        through: Seq,
    ) -> Result<Places, Fault> {
        let mut places = Places { changes: self.items(&rows::operation_key(id))?, notes: vec![] };
        if detail == Detail::WithNotes {
            places.notes = self.items(&rows::notes_key(id))?;
        }
        places.retain(|place| place.seq <= through);
        Ok(places)
    }

    /// The parts of the log that hold the `leads` which the index covers, in order. `open` has
    /// the operations that are open now, which some may not have been at the checkpoint.
    pub(crate) fn spans(&self, leads: &Leads, open: &[OperationId]) -> Result<Vec<Span>, Fault> {
        let mut spans = Vec::new();
        match leads {
            Leads::Named(field, name) => {
                let quoted = serde_json::to_vec(name).expect("text is JSON");
                spans = self.items(&rows::name_key(*field, &quoted[1..quoted.len() - 1]))?;
            }
            Leads::During(period) => {
                // A stored time is rounded down to a microsecond, or before 1970 up.
                let [since, until] = [period.start(), period.end()].map(|it| it.as_microsecond());
                let all = self.items::<TimedSpan>(TIMES)?.into_iter();
                let wanted = all.filter(|it| since <= *it.1.end() && *it.1.start() <= until);
                spans.extend(wanted.map(|it| it.0));
            }
            Leads::InStates(states) => {
                for &state in states {
                    spans.extend(self.items::<Span>(&rows::state_key(state))?);
                }
            }
            Leads::OfOpenOperations => {
                for id in open {
                    let places = self.places(id, Detail::WithNotes, Seq(u64::MAX))?;
                    let changes = places.changes.iter().map(|change| change.place);
                    spans.extend(changes.chain(places.notes).map(Span::of));
                }
            }
        }
        spans.sort_unstable_by_key(|span| span.start.seq);
        spans.dedup_by(|next, span| span.absorb(*next, 0));
        Ok(spans)
    }

    /// Calls `visit` on the row of each operation.
    pub(crate) fn visit_rows(&self, mut visit: impl FnMut(Row)) -> Result<(), Fault> {
        let mut rows = MergedRows::new(&self.tables, OPERATIONS)?;
        while rows.advance()?
            && let Some(id) = rows.key.strip_prefix(OPERATIONS)
        {
            let id = OperationId::stored(str::from_utf8(id).map_err(Fault::unsound)?);
            let mut changes = Vec::new();
            Change::take_all(&rows.value, &mut changes)?;
            visit(Row { id, changes });
        }
        Ok(())
    }

    /// Counts the operations in each state afresh, if the checkpoint's counts cannot be used.
    pub(crate) fn count_if_stale(&self, checkpoint: &mut Checkpoint) -> Result<(), Fault> {
        if std::mem::take(&mut checkpoint.has_stale_counts) {
            let counts = &mut checkpoint.state_counts;
            counts.counts.clear();
            self.visit_rows(|row| {
                counts.count(&row.id, None, row.changes.last().map(|it| it.state))
            })?;
        }
        Ok(())
    }

    /// The items under `key` or, if it ends with a zero byte, under all the keys that start with it.
    fn items<T: Item>(&self, key: &[u8]) -> Result<Vec<T>, Fault> {
        let (hash, is_start, mut items) = (KeyHash::of(key), key.ends_with(b"\0"), Vec::new());
        for table in &self.tables {
            let mut rows = table.rows_like(key, hash)?;
            if !is_start && !rows.is_at_end() && rows.key() == key {
                T::take_all(rows.value(), &mut items)?;
            }
            while is_start && !rows.is_at_end() && rows.key().starts_with(key) {
                T::take_all(rows.value(), &mut items)?;
                rows.advance()?;
            }
        }
        Ok(items)
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("tables", &self.tables.len()).finish_non_exhaustive()
    }
}
