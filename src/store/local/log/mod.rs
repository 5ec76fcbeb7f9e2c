//! The log: append-only segments of hash-chained records. It is the source of truth. Everything
//! else in a journal, except the blobs, can be rebuilt from it.

mod backward;
mod commit;
mod entry_reader;
mod pack;
mod read_ahead;
mod reader;
mod record;
mod repair_plan;
mod rewrite;
mod scan;
mod segment;
mod writer;

pub(super) use backward::BackwardScan;
pub(super) use commit::{GroupCommit, Mark};
pub(super) use entry_reader::EntryReader;
pub(super) use pack::packable;
pub(super) use read_ahead::ReadAhead;
pub(super) use reader::{Reader, Record};
pub(super) use record::Head;
pub(super) use repair_plan::{RepairPlan, identify};
pub(super) use rewrite::SegmentBuilder;
pub(super) use scan::{READING, Scan};
pub(super) use segment::{Segments, name_of, number_of};
pub(crate) use writer::Sizes;
pub(super) use writer::{AppendLock, Body, LOCK_LIMIT, Writer};
