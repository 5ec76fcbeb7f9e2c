//! The log: segments of hash-chained records, appended to and never changed in place. It is the
//! truth, and everything else in a journal but the blobs can be rebuilt from it.

mod commit;
mod draft;
mod mark;
mod reader;
mod record;
mod scan;
mod segment;
mod survey;
mod tail;
mod turn;
mod writer;

pub(super) use commit::GroupCommit;
pub(super) use draft::Draft;
pub(super) use mark::Mark;
pub(super) use reader::{Reader, Record};
pub(crate) use record::Bookmark;
pub(super) use record::{Head, Place, Seq};
pub(super) use scan::Scan;
pub(super) use segment::{Segments, number_of};
pub(super) use survey::{Survey, identify};
pub(super) use turn::{LOCK_LIMIT, Turn};
pub(crate) use writer::Sizes;
pub(super) use writer::{Body, Writer};
