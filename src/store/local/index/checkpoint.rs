//! The checkpoint: the one file of the index that is ever replaced. It names the tables, and says
//! how far they go.

use std::io::{self, Read as _};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::block::checksum;
use super::fault::{Fault, ensure};
use super::memory::OpenOperations;
use super::table::TableRoot;
use crate::store::StateCounts;
use crate::store::local::folder::CHECKPOINT;
use crate::store::position::Bookmark;
use crate::sys::{self, Access, Dir, FileReader, if_present};

/// Changing it makes every existing index unsound, so that it is rebuilt.
const LAYOUT: &[u8] = b"action-journal index 4\n";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(super) journal: Uuid,
    pub(crate) last: Bookmark,
    pub(crate) open: OpenOperations,
    pub(crate) state_counts: StateCounts,
    /// Set in the middle of a long update. See [`Index::count_if_stale`](super::Index::count_if_stale).
    pub(super) has_stale_counts: bool,
    /// The oldest first.
    pub(super) tables: Vec<TableRoot>,
}

impl Checkpoint {
    /// `None` if there is none. `dir` is the index's folder.
    pub(super) fn read(dir: &dyn Dir, journal: Uuid) -> Result<Option<Self>, Fault> {
        let Some(file) = if_present(dir.open(CHECKPOINT, Access::Read))? else { return Ok(None) };
        let mut bytes = Vec::with_capacity(8 << 10);
        FileReader::whole(file).read_to_end(&mut bytes)?;
        let intact = bytes.split_last_chunk();
        let intact = intact.filter(|(body, sum)| **sum == checksum(body).to_le_bytes());
        let body = intact.and_then(|(body, _)| body.strip_prefix(LAYOUT));
        let body = body.ok_or_else(|| Fault::unsound("its checkpoint cannot be read"))?;
        let decoded = bincode::serde::decode_from_slice(body, bincode::config::standard());
        let (checkpoint, _): (Self, _) = decoded.map_err(Fault::unsound)?;
        ensure(checkpoint.journal == journal, "it belongs to another journal")?;
        Ok(Some(checkpoint))
    }

    pub(super) fn write(&self, dir: &dyn Dir) -> io::Result<()> {
        let encoded = bincode::serde::encode_to_vec(self, bincode::config::standard());
        let mut bytes = [LAYOUT, &encoded.expect("a checkpoint is plain data")].concat();
        bytes.extend(checksum(&bytes).to_le_bytes());
        sys::install(dir, "next.tmp", |file| file.write_at(0, &bytes).map(|()| CHECKPOINT.into()))
    }
}

pub(super) fn table_name(number: u64) -> String {
    format!("{number}.table")
}

pub(super) fn table_number(name: &str) -> Option<u64> {
    name.strip_suffix(".table")?.parse().ok()
}
