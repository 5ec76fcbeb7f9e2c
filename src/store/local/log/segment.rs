//! Segment files. Each has a fixed size, is filled with zeros before use, and is named by number.

use std::fmt::Display;
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use uuid::Uuid;

use super::record::{self, Head, Header};
use crate::error::{Error, IoContext, Result};
use crate::store::position::{Bookmark, ChainHash, Place, Seq};
use crate::store::stored;
use crate::sys::{self, Access, Dir, File, FileReader, if_present};

/// The format of a segment that has no packs, which every release can read.
pub(super) const FORMAT: u32 = 1;
/// The newest format that this release reads.
pub(super) const FORMAT_WITH_PACKS: u32 = 2;
const SPARE: &str = "spare";
const MAX_HEADER_BYTES: usize = 1024;
/// No segment is larger, so no more than this is read from a file with a segment's name.
const MAX_SEGMENT_BYTES: u64 = 1 << 30;

/// The directory of segments.
#[derive(Debug)]
pub(crate) struct Segments {
    pub(super) dir: Box<dyn Dir>,
    pub(crate) path: PathBuf,
    pub(super) access: Access,
}

#[derive(Debug)]
pub(crate) struct Segment {
    pub(super) header: Header,
    /// The header's own record, and its `prev`.
    pub(super) start: (Bookmark, ChainHash),
    pub(super) file: Box<dyn File>,
    pub(super) path: PathBuf,
}

pub(crate) fn number_of(name: &str) -> Option<u32> {
    name.strip_suffix(".log")?.parse().ok().filter(|&number| name_of(number) == name)
}

pub(crate) fn name_of(number: u32) -> String {
    format!("{number:010}.log")
}

impl Segments {
    pub(crate) fn new(dir: Box<dyn Dir>, path: PathBuf, access: Access) -> Self {
        Self { dir, path, access }
    }

    /// The numbers of the segments that exist, in order.
    pub(crate) fn numbers(&self) -> Result<Vec<u32>> {
        let names = self.dir.list().doing("list", &self.path)?;
        let mut numbers: Vec<u32> = names.iter().filter_map(|name| number_of(name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(super) fn exists(&self, number: u32) -> Result<bool> {
        Ok(self.dir.stat(&name_of(number)).doing("examine", &self.path)?.is_some())
    }

    pub(crate) fn journal_id(&self) -> Result<Uuid> {
        Ok(self.open(1)?.header.journal)
    }

    /// Creates a durable segment that holds only its header, as the record after `prev`.
    pub(crate) fn create(
        &self,
        journal: Uuid,
        prev: &Bookmark,
        durable: Seq,
        bytes: u32,
    ) -> Result<()> {
        let number = prev.place.segment + 1;
        let header = Header { format: FORMAT, journal, generation: 1, number, bytes };
        let line = record::encode(prev, durable, &json!({ "segment": header }).to_string());
        let write = || {
            let spare = if_present(self.dir.open(SPARE, Access::ReadWrite))?;
            let fits = |file: &dyn File| file.stat().is_ok_and(|it| it.len == u64::from(bytes));
            let (file, name, zeros) = match spare.filter(|spare| fits(&**spare)) {
                // A writer that crashed may have left its header in it.
                Some(spare) => (spare, SPARE, MAX_HEADER_BYTES as u32),
                None => (sys::create_anew(&*self.dir, "next.tmp")?, "next.tmp", bytes),
            };
            sys::install_file(&*self.dir, name, &*file, |file| {
                write_zeros(file, zeros)?;
                file.write_at(0, &line).map(|()| name_of(number))
            })
        };
        write().doing("create", &self.path.join(name_of(number)))
    }

    /// Fills a file with zeros for [`create`](Self::create) to use, unless there is one. That takes
    /// as long as hundreds of appends, and here it needs no append lock.
    pub(crate) fn prepare_spare(&self, bytes: u32) -> io::Result<()> {
        if self.dir.stat(SPARE)?.is_some_and(|spare| spare.len == u64::from(bytes)) {
            return Ok(());
        }
        sys::install(&*self.dir, "spare.tmp", |it| write_zeros(it, bytes).map(|()| SPARE.into()))
    }

    /// The caller holds the append lock, so nobody is turning it into a segment.
    pub(super) fn remove_spare(&self) -> Result<()> {
        if_present(self.dir.remove_file(SPARE)).map(drop).doing("write to", &self.path)
    }

    /// Opens a segment whose records may be acted on, or put into the index.
    pub(super) fn open_to_follow(&self, number: u32) -> Result<Segment> {
        let segment = self.open(number)?;
        if segment.header.is_rewritten() && self.access != Access::Read {
            // The process that renamed it may have died before syncing. A power cut would then
            // bring back the original, which has no tombstones for the records that we skipped.
            self.dir.sync().doing("sync", &self.path)?;
        }
        Ok(segment)
    }

    pub(super) fn open_file(
        &self,
        number: u32,
        access: Access,
    ) -> Result<(Box<dyn File>, PathBuf)> {
        let path = self.path.join(name_of(number));
        let file = if_present(self.dir.open(&name_of(number), access)).doing("open", &path)?;
        Ok((file.ok_or_else(|| Error::missing(&path))?, path))
    }

    pub(super) fn open(&self, number: u32) -> Result<Segment> {
        let segment = self.open_at_any_length(number)?;
        let Segment { header: Header { bytes, .. }, file, path, .. } = &segment;
        let len = file.stat().doing("examine", path)?.len;
        if len != u64::from(*bytes) {
            let what = format!("the file ends here, and should have {bytes} bytes");
            return Err(damage(path, len, what));
        }
        Ok(segment)
    }

    pub(super) fn open_at_any_length(&self, number: u32) -> Result<Segment> {
        let (file, path) = self.open_file(number, self.access)?;
        let start = read(&*file, 0, MAX_HEADER_BYTES).doing("read", &path)?;
        let line = start.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();

        // Check the version before the hash, which a later format may compute differently.
        let loose: Value = serde_json::from_slice(line).unwrap_or_default();
        let format = loose["segment"]["format"].as_u64();
        if let Some(format) = format.filter(|&format| format > FORMAT_WITH_PACKS.into()) {
            let path = path.display();
            return Err(Error::newer_format(format_args!(
                "{path} has format {format}, and this release reads up to {FORMAT_WITH_PACKS}"
            )));
        }
        let head = record::is_intact(line).then(|| serde_json::from_slice::<Head>(line).ok());
        let head = head.flatten().filter(|head| head.segment.is_some_and(|h| h.number == number));
        let Some(Head { segment: Some(header), seq, prev, hash, .. }) = head else {
            return Err(damage(&path, 0, "this is not the segment's header"));
        };
        let place = Place { seq, segment: number, offset: 0, len: line.len() as u32 };
        Ok(Segment { header, start: (Bookmark { place, hash }, prev), file, path })
    }

    /// Copies a segment durably, up to the record `end`. The inner error is a failure to write.
    pub(crate) fn copy_to(&self, dir: &dyn Dir, number: u32, end: Place) -> Result<io::Result<()>> {
        let mut bytes = self.open(number)?.read(0, usize::MAX)?;
        if number == end.segment {
            bytes[end.end() as usize..].fill(0);
        }
        Ok(sys::install(dir, "next.tmp", |file| file.write_at(0, &bytes).map(|()| name_of(number))))
    }

    /// Reads a whole file, without checking that it is a valid segment.
    pub(super) fn read_whole(&self, number: u32) -> Result<Vec<u8>> {
        let (file, path) = self.open_file(number, Access::Read)?;
        let len = file.stat().doing("examine", &path)?.len.min(MAX_SEGMENT_BYTES);
        let mut bytes = Vec::with_capacity(len as usize);
        FileReader::new(file, 0..MAX_SEGMENT_BYTES).read_to_end(&mut bytes).doing("read", &path)?;
        Ok(bytes)
    }

    /// Saves bytes that are about to be overwritten in a subfolder of the log. Returns the copy's
    /// name under the log's folder.
    pub(super) fn set_aside(&self, folder: &str, prefix: &str, bytes: &[u8]) -> Result<String> {
        let name = format!("{prefix}.{:.8}", blake3::hash(bytes).to_hex());
        let kept = sys::unless_present(self.dir.create_dir(folder, 0o700)).and_then(|()| {
            self.dir.sync()?; // Otherwise a power cut could take the folder, and with it the only copy.
            sys::install(&*self.dir.open_dir(folder)?, "next.tmp", |file| {
                file.write_at(0, bytes).map(|()| name.clone())
            })
        });
        kept.doing("write", &self.path.join(folder).join(&name))
            .map(|()| format!("{folder}/{name}"))
    }

    pub(crate) fn unreadable(&self, Place { seq: Seq(seq), segment, offset, .. }: Place) -> Error {
        let path = self.path.join(name_of(segment));
        damage(&path, offset, format_args!("record {seq} cannot be read"))
    }
}

impl Segment {
    pub(super) fn read(&self, offset: u32, len: usize) -> Result<Vec<u8>> {
        let len = len.min(self.header.bytes.saturating_sub(offset) as usize);
        read(&*self.file, offset, len).doing("read", &self.path)
    }

    pub(super) fn write(&self, offset: u32, bytes: &[u8]) -> Result<()> {
        self.file.write_at(offset.into(), bytes).doing("write to", &self.path)
    }
}

pub(super) fn is_record(line: &[u8], seq: Seq) -> bool {
    record::is_intact(line) && record::seq_of(line) == Some(seq)
}

/// Parses a record whose hash is valid. A failure then means that a newer release wrote it.
pub(super) fn parse<T: DeserializeOwned>(line: &[u8], path: &Path, offset: u32) -> Result<T> {
    stored::parse(line).map_err(|cause| stored::unparsed(path, offset, &cause))
}

pub(super) fn parse_head(line: &[u8], path: &Path, offset: u32) -> Result<Head> {
    Head::parse(line).map_err(|cause| stored::unparsed(path, offset, &cause))
}

/// Overwriting is faster than growing, and it reserves the space before an effect runs.
fn write_zeros(file: &dyn File, bytes: u32) -> io::Result<()> {
    // Large writes can make the page cache write back in large pieces at each later sync.
    const ZEROS: [u8; 4 << 10] = [0; 4 << 10];
    (0..bytes as usize).step_by(ZEROS.len()).try_for_each(|offset| {
        file.write_at(offset as u64, &ZEROS[..ZEROS.len().min(bytes as usize - offset)])
    })
}

pub(super) fn damage(path: &Path, offset: impl Display, what: impl Display) -> Error {
    Error::damaged(format_args!("{} at offset {offset}: {what}", path.display()))
}

pub(super) fn read(file: &dyn File, offset: u32, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let read = file.read_at(offset.into(), &mut bytes)?;
    bytes.truncate(read);
    Ok(bytes)
}
