//! The index: where in the log each operation's records lie, up to a checkpoint.
//!
//! It holds only durable records and can be deleted at any time. It is trusted with nothing: a
//! record that it points to is checked when read, and "no such operation", the one answer that
//! could repeat an effect, comes with a proof: see [`counts`].

mod backend;
mod counts;
mod lookup;
mod memory;
mod update;

pub(super) use backend::Fault;
pub(super) use lookup::{BloomFilter, Checkpoint, Index, Row};
pub(super) use memory::{EntrySummary, MemoryIndex, Places};
pub(super) use update::Indexer;
