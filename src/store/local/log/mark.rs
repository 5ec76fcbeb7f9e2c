//! The durable mark: a small file that names the last record known to be durable.
//!
//! It is written after each sync and never synced itself, so it may lag but cannot lead. That is
//! enough to show that a log has lost its end, to let processes share syncs, and to spare a new
//! handle from rewriting what is already safe. A mark that cannot be read is no mark.

use std::io;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::record::{self, Bookmark, ChainHash, Place, Seq};
use crate::sys::File;
use crate::wait::lock;

/// Every write is this long, so that it covers the one before.
const BYTES: usize = 320;

#[derive(Debug)]
pub(crate) struct Mark {
    file: Option<Box<dyn File>>,
    journal: Uuid,
    /// The bytes that were last read or written, which are usually the next to be read.
    known: Mutex<([u8; BYTES], Option<Content>)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Content {
    journal: Uuid,
    place: Place,
    link: ChainHash,
}

impl Mark {
    pub(crate) fn new(file: Option<Box<dyn File>>, journal: Uuid) -> Self {
        Self { file, journal, known: Mutex::new(([0; BYTES], None)) }
    }

    /// The start of the log, if there is no mark.
    pub(crate) fn read(&self) -> Bookmark {
        let ours = self.content().ok().flatten().filter(|content| content.journal == self.journal);
        ours.map(|Content { place, link, .. }| Bookmark { place, hash: link }).unwrap_or_default()
    }

    /// The journal that it says it belongs to, and how far that is durable. It is for a repair,
    /// which would reuse the numbers of lost records if it took a failed read for no mark.
    pub(crate) fn testimony(&self) -> io::Result<Option<(Uuid, Seq)>> {
        Ok(self.content()?.map(|content| (content.journal, content.place.seq)))
    }

    fn content(&self) -> io::Result<Option<Content>> {
        let (Some(file), mut bytes) = (&self.file, [0; BYTES]) else { return Ok(None) };
        file.read_at(0, &mut bytes)?;
        let mut known = lock(&self.known);
        if known.0 != bytes {
            let line = record::intact_lines(&bytes).next();
            *known = (bytes, line.and_then(|(_, line)| serde_json::from_slice(line).ok()));
        }
        Ok(known.1)
    }

    pub(crate) fn seq(&self) -> Seq {
        self.read().place.seq
    }

    pub(crate) fn write(&self, Bookmark { place, hash: link }: Bookmark) -> io::Result<()> {
        let (content, mut bytes) = (Content { journal: self.journal, place, link }, [0; BYTES]);
        let line =
            record::encode(&Bookmark::default(), Seq::default(), &serde_json::to_string(&content)?);
        bytes[..line.len()].copy_from_slice(&line);
        *lock(&self.known) = (bytes, Some(content));
        self.file.as_ref().map_or(Ok(()), |file| file.write_at(0, &bytes))
    }
}
