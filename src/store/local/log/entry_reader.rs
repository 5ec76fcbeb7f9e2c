//! Reads single entries, at the places where the index has seen them.

use std::path::PathBuf;

use super::record::{self, Head};
use super::segment::{self, Segments};
use crate::error::{IoContext as _, Result};
use crate::model::Entry;
use crate::store::position::{Place, Seq};
use crate::sys::{Access, File};

type FileAndPath = (Box<dyn File>, PathBuf);

/// It keeps a segment open from one entry to the next, so it is for one look-up. A segment that was
/// kept for longer could have been pruned.
pub(crate) struct EntryReader<'a> {
    segments: &'a Segments,
    open: Option<(u32, FileAndPath)>,
}

impl<'a> EntryReader<'a> {
    pub(crate) fn new(segments: &'a Segments) -> Self {
        Self { segments, open: None }
    }

    /// Checks the record's hash and number. `None` if its segment has been rewritten without it.
    pub(crate) fn read(&mut self, place: Place) -> Result<Option<Entry>> {
        let (_, (file, path)) = match &mut self.open {
            Some(open) if open.0 == place.segment => open,
            other => {
                other.insert((place.segment, self.segments.open_file(place.segment, Access::Read)?))
            }
        };
        let line = segment::read(&**file, place.offset, place.len as usize).doing("read", path)?;
        if record::is_intact(&line) {
            if record::is_pack(&line) {
                let head = segment::parse_head(&line, path, place.offset)?;
                if let Some(entry) = take_packed(head, place.seq) {
                    return Ok(Some(entry));
                }
            } else if record::seq_of(&line) == Some(place.seq) {
                return segment::parse(&line, path, place.offset).map(Some);
            }
        }
        self.find_moved(place)
    }

    fn find_moved(&self, place: Place) -> Result<Option<Entry>> {
        let segment = self.segments.open(place.segment)?;
        if !segment.header.is_rewritten() {
            return Err(self.segments.unreadable(place));
        }
        let (bytes, mut offset) = (segment.read(0, usize::MAX)?, 0);
        for end in memchr::memchr_iter(b'\n', &bytes) {
            let (line, start) = (&bytes[offset..=end], offset as u32);
            offset = end + 1;
            // A pack has the number of its last entry.
            let Some(seq) = record::seq_of(line).filter(|&seq| seq >= place.seq) else { continue };
            match (record::is_intact(line), seq == place.seq) {
                (false, true) => {
                    return Err(self.segments.unreadable(Place { offset: start, ..place }));
                }
                (false, false) => {}
                (true, _) if record::is_pack(line) => {
                    let head = segment::parse_head(line, &segment.path, start)?;
                    return Ok(take_packed(head, place.seq));
                }
                (true, true) => return segment::parse(line, &segment.path, start).map(Some),
                (true, false) => break,
            }
        }
        Ok(None)
    }
}

fn take_packed(head: Head, Seq(seq): Seq) -> Option<Entry> {
    let wanted = head.seq.0.checked_sub(seq)?;
    head.pruned?.0.into_iter().find(|(back, _)| *back == wanted).map(|(_, entry)| entry)
}
