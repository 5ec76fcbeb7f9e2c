//! The least that a SQLite table can do: an insert before the effect and an update after it.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::{Connection, Params};

use crate::harness::contender::{Handle, Sharing};
use crate::harness::{Result, workload};

/// SQLite has one writer at a time, and threads get their turn sooner from a mutex than from its
/// busy handler, which sleeps.
struct Table(Mutex<Connection>);

pub(crate) fn open(dir: &Path, _: Sharing) -> Result<Arc<dyn Handle>> {
    let connection = Connection::open(dir.join("table.db"))?;
    connection.busy_timeout(Duration::from_secs(30))?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         CREATE TABLE IF NOT EXISTS operations (id TEXT PRIMARY KEY, args TEXT, result TEXT)",
    )?;
    Ok(Arc::new(Table(Mutex::new(connection))))
}

impl Handle for Table {
    fn run(&self, id: &str) -> Result {
        let args = serde_json::to_string(&workload::args(id))?;
        self.commit("INSERT INTO operations (id, args) VALUES (?1, ?2)", (id, args))?;
        self.commit("UPDATE operations SET result = ?2 WHERE id = ?1", (id, workload::effect(id)))
    }
}

impl Table {
    fn commit(&self, sql: &str, values: impl Params) -> Result {
        let connection = self.0.lock().expect("no caller panics");
        assert_eq!(connection.prepare_cached(sql)?.execute(values)?, 1);
        Ok(())
    }
}
