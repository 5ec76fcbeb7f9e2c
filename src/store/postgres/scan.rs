//! Reading all entries in the order of their numbers, although they commit in another.
//!
//! A statement locks the table before it draws a number, and lets go only after its commit can be
//! seen. So once those who had the table locked when a number was the highest have all finished,
//! nothing more will appear up to that number. A scan goes that far and no further.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::Row;

use super::chain::Link;
use super::damaged;
use super::fault::Fault;
use super::pool::Pool;
use crate::error::{Error, ErrorKind, Result};
use crate::model::Entry;
use crate::store::Cursor;
use crate::store::local::Bookmark;
use crate::wait::WaitLimit;

const WRITER_LIMIT: Duration = Duration::from_secs(10);

/// The locks are listed after the snapshot is taken.
const HIGHEST: &str = "
    SELECT coalesce(max(seq), 0), array(
        SELECT virtualtransaction FROM pg_locks
        WHERE relation = 'entries'::regclass AND mode = 'RowExclusiveLock'
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
    FROM entries";

const STILL_WRITING: &str = "SELECT FROM pg_locks WHERE virtualtransaction = ANY ($1) LIMIT 1";

/// The last column says whether the entry's neighbours in its operation's chain are there.
const PAGE: &str = "
    SELECT seq, op, is_note, prev, hash, body, is_note OR (
        (prev IS NULL OR (SELECT true FROM entries p WHERE p.op = e.op AND NOT p.is_note AND p.hash = e.prev LIMIT 1))
        AND coalesce((SELECT true FROM operations o WHERE o.id = e.op AND o.hash = e.hash),
                     (SELECT true FROM entries n, operations o
                      WHERE n.op = e.op AND NOT n.is_note AND n.prev = e.hash AND o.id = e.op LIMIT 1))
    ) IS TRUE
    FROM entries e WHERE seq > $1 AND seq <= $2 ORDER BY seq LIMIT 512";

const OPERATIONS_PAGE: &str = "
    SELECT max(id), min(id) FILTER (
        WHERE (SELECT true FROM entries WHERE op = page.id AND NOT is_note LIMIT 1) IS NULL)
    FROM (SELECT id FROM operations WHERE id > $1 ORDER BY id LIMIT 10000) AS page";

pub(super) struct Scan {
    pool: Arc<Pool>,
    read: i64,
    /// `None` until the first page is wanted.
    end: Option<i64>,
    rows: VecDeque<Row>,
}

impl Scan {
    pub(super) fn new(pool: Arc<Pool>, after: Cursor) -> Self {
        Self { pool, read: after.position() as i64, end: None, rows: VecDeque::new() }
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        let end = self.end.map_or_else(|| settled_end(&self.pool), Ok)?;
        self.end = Some(end);
        if self.rows.is_empty() && self.read < end {
            self.rows = self.pool.query(PAGE, &[&self.read, &end])?.into();
            self.read = self.rows.back().and_then(|row| row.try_get(0).ok()).unwrap_or(end);
        }
        Ok(self.rows.pop_front())
    }
}

impl Iterator for Scan {
    type Item = Result<(Cursor, Entry)>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = self.next_row().inspect_err(|_| self.end = Some(0)).transpose()?;
        Some(row.and_then(|row| {
            checked(&row).map_err(|fault| fault.into_error(&self.pool.address.shown))
        }))
    }
}

pub(super) fn end(pool: &Arc<Pool>) -> Result<Cursor> {
    Ok(Cursor(Bookmark::unplaced(settled_end(pool)? as u64, Default::default())))
}

/// A scan meets an operation only through its entries.
pub(super) fn check_each_operation_has_entries(pool: &Arc<Pool>) -> Result<()> {
    let mut after = Some(String::new());
    while let Some(id) = after {
        after = pool.lease().run(|session| {
            let row = session.connection.query_one(OPERATIONS_PAGE, &[&id])?;
            match row.try_get::<_, Option<&str>>(1)? {
                Some(id) => Err(damaged(format_args!("the entries of {id:?} are missing")).into()),
                None => Ok(row.try_get(0)?),
            }
        })?;
    }
    Ok(())
}

fn settled_end(pool: &Arc<Pool>) -> Result<i64> {
    let (highest, writers): (i64, Vec<String>) = pool.lease().run(|session| {
        let row = session.connection.query_one(HIGHEST, &[])?;
        Ok((row.try_get(0)?, row.try_get(1)?))
    })?;
    let have_finished =
        || Ok(writers.is_empty() || pool.query(STILL_WRITING, &[&writers])?.is_empty());
    if WaitLimit::new(WRITER_LIMIT).until::<Error>(have_finished)? {
        return Ok(highest);
    }
    let message = format!("a write to the journal has not committed within {WRITER_LIMIT:?}");
    Err(Error::new(ErrorKind::Busy, message, "pg_stat_activity shows what it is waiting for"))
}

fn checked(row: &Row) -> Result<(Cursor, Entry), Fault> {
    let Link { seq, hash, entry, .. } = Link::of(row)?;
    match row.try_get(6)? {
        true => Ok((Cursor(Bookmark::unplaced(seq as u64, hash)), entry)),
        false => {
            Err(damaged(format_args!("the chain of {} is broken beside entry {seq}", entry.op))
                .into())
        }
    }
}
