//! The index: where in the log each operation's records lie, up to a checkpoint.
//!
//! It covers only durable records, and can be deleted at any time. Its answers are all checked. A
//! record that it points to is verified when read. The answer "no such operation" could repeat an
//! effect, so it comes with a proof: see [`counts`].

mod backend;
mod counts;
mod lookup;
mod memory;
mod update;

pub(super) use backend::Fault;
pub(super) use lookup::{BloomFilter, Checkpoint, Index, Row};
pub(super) use memory::{EntrySummary, MemoryIndex, Places};
pub(super) use update::Indexer;
