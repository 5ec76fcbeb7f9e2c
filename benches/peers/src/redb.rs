//! redb with no log in front of it: one commit before the effect and one after it.

use std::path::Path;
use std::sync::Arc;

use redb::{ConcurrencyMode, Database, TableDefinition};

use crate::harness::contender::{Handle, Sharing};
use crate::harness::{Result, workload};

/// The arguments and the result, by ID.
type Row<'a> = (&'a str, Option<&'a str>);
const OPERATIONS: TableDefinition<&str, Row> = TableDefinition::new("operations");

pub(crate) fn open(dir: &Path, sharing: Sharing) -> Result<Arc<dyn Handle>> {
    let mode = match sharing {
        Sharing::OneProcess => ConcurrencyMode::ExclusiveWriter,
        Sharing::ManyProcesses => ConcurrencyMode::MultiWriter,
    };
    Ok(Arc::new(Database::builder().set_concurrency_mode(mode).create(dir.join("table.redb"))?))
}

impl Handle for Database {
    fn run(&self, id: &str) -> Result {
        let args = serde_json::to_string(&workload::args(id))?;
        if commit(self, id, (&args, None))? {
            return Err("it has run before".into());
        }
        commit(self, id, (&args, Some(&workload::effect(id)))).map(drop)
    }
}

/// Returns whether the row was there before.
fn commit(database: &Database, id: &str, row: Row) -> Result<bool> {
    let transaction = database.begin_write()?;
    let existed = transaction.open_table(OPERATIONS)?.insert(id, row)?.is_some();
    transaction.commit()?;
    Ok(existed)
}
