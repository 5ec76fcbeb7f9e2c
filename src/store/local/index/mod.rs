//! The index: where in the log each operation's records lie, up to a checkpoint.
//!
//! It is a few sorted [tables](table) and a [checkpoint] that names them. New records become a new
//! table, and small tables are merged, so an update costs the same however large the index is.
//!
//! It covers only durable records, and can be deleted at any time. A wrong "no such operation" would
//! repeat an effect. So every block that is read has its checksum in the block that points to it, up
//! to the checkpoint. A block that is damaged, stale or misplaced is therefore never believed.

mod batch;
mod block;
mod checkpoint;
mod fault;
mod lookup;
mod memory;
mod merge;
mod rows;
mod table;
mod table_writer;
mod update;

pub(super) use checkpoint::Checkpoint;
pub(super) use fault::Fault;
pub(super) use lookup::{Index, Row};
pub(super) use memory::{EntrySummary, MemoryIndex, Places};
pub(super) use update::{Indexer, Update};
