//! The durable mark: a small file that names the last record known to be durable.
//!
//! It is written after each sync and never synced itself, so it may lag but cannot lead. That is
//! enough to show that a log has lost its end, to let processes share syncs, and to spare a new
//! handle from rewriting what is already safe. A mark that cannot be read is no mark.

use std::io;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::record::{self, Bookmark, Place, Seq};
use crate::disk::File;

/// Every write is this long, so that it covers the one before.
const BYTES: usize = 320;

#[derive(Debug)]
pub(crate) struct Mark {
    file: Option<Box<dyn File>>,
    journal: Uuid,
}

#[derive(Serialize, Deserialize)]
struct Content {
    journal: Uuid,
    place: Place,
}

impl Mark {
    pub(crate) fn new(file: Option<Box<dyn File>>, journal: Uuid) -> Self {
        Self { file, journal }
    }

    pub(crate) fn read(&self) -> Option<Place> {
        self.content()
            .filter(|content| content.journal == self.journal)
            .map(|content| content.place)
    }

    /// The journal that it says it belongs to.
    pub(crate) fn owner(&self) -> Option<Uuid> {
        self.content().map(|content| content.journal)
    }

    fn content(&self) -> Option<Content> {
        let mut bytes = [0; BYTES];
        self.file.as_ref()?.read_at(0, &mut bytes).ok()?;
        let (_, line) = record::intact_lines(&bytes).next()?;
        serde_json::from_slice(line).ok()
    }

    pub(crate) fn seq(&self) -> Seq {
        self.read().unwrap_or_default().seq
    }

    pub(crate) fn write(&self, place: Place) -> io::Result<()> {
        let body = serde_json::to_string(&Content { journal: self.journal, place })?;
        let (mut line, _) = record::encode(&Bookmark::default(), Seq::default(), &body);
        line.resize(BYTES, 0);
        self.file.as_ref().map_or(Ok(()), |file| file.write_at(0, &line))
    }
}
