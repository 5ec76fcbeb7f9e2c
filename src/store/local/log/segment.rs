//! Segment files: of a fixed size, written out with zeros before use, and opened by number.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use uuid::Uuid;

use super::record::{self, Bookmark, Head, Header, Place, Seq};
use crate::disk::{self, Access, Dir, File, if_present};
use crate::error::{Error, IoContext, Result};

/// The format that this release writes, and the newest that it reads.
const FORMAT: u32 = 1;
const GENERATION: u32 = 1;
const MAX_HEADER_BYTES: usize = 1024;

/// The directory of segments.
#[derive(Debug)]
pub(crate) struct Segments {
    pub(super) dir: Box<dyn Dir>,
    pub(super) path: PathBuf,
    pub(super) access: Access,
}

#[derive(Debug)]
pub(crate) struct Segment {
    pub(super) header: Header,
    pub(super) file: Box<dyn File>,
    pub(super) path: PathBuf,
}

pub(crate) fn number_of(name: &str) -> Option<u32> {
    name.strip_suffix(".log")?.parse().ok().filter(|&number| name_of(number) == name)
}

pub(super) fn name_of(number: u32) -> String {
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

    pub(crate) fn journal_id(&self) -> Result<Uuid> {
        Ok(self.open(1)?.header.journal)
    }

    /// Makes a durable segment that holds its header alone, as the record after `prev`.
    pub(crate) fn create(
        &self,
        journal: Uuid,
        prev: &Bookmark,
        durable: Seq,
        bytes: u32,
    ) -> Result<()> {
        // A page cache that is filled in large pieces may then write it back in large pieces.
        const ZEROS: [u8; 16 << 10] = [0; 16 << 10];
        let number = prev.place.segment + 1;
        let header = Header { format: FORMAT, journal, generation: GENERATION, number, bytes };
        let (line, _) = record::encode(prev, durable, &json!({ "segment": header }).to_string());
        disk::install(&*self.dir, "next.tmp", |file| {
            // Overwriting is faster than growing, and the room is ours before an effect needs it.
            for offset in (0..bytes as usize).step_by(ZEROS.len()) {
                file.write_at(offset as u64, &ZEROS[..ZEROS.len().min(bytes as usize - offset)])?;
            }
            file.write_at(0, &line).map(|()| name_of(number))
        })
        .doing("create", &self.path.join(name_of(number)))
    }

    pub(super) fn open_file(
        &self,
        number: u32,
        access: Access,
    ) -> Result<(Box<dyn File>, PathBuf)> {
        let path = self.path.join(name_of(number));
        match if_present(self.dir.open(&name_of(number), access)).doing("open", &path)? {
            Some(file) => Ok((file, path)),
            None => Err(Error::damaged(format_args!("{} is missing", path.display()))),
        }
    }

    pub(super) fn open(&self, number: u32) -> Result<Segment> {
        let (file, path) = self.open_file(number, self.access)?;
        let start = read(&*file, 0, MAX_HEADER_BYTES).doing("read", &path)?;
        let line = start.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();

        // The version comes before the hash, which a later format may compute differently.
        let loose: Value = serde_json::from_slice(line).unwrap_or_default();
        if let Some(format) = loose["segment"]["format"].as_u64().filter(|&n| n > FORMAT.into()) {
            let path = path.display();
            return Err(Error::newer_format(format_args!(
                "{path} has format {format}, and this release reads up to {FORMAT}"
            )));
        }
        let head = record::is_intact(line).then(|| serde_json::from_slice::<Head>(line).ok());
        let header = head.flatten().and_then(|head| head.segment);
        let Some(header) = header.filter(|header| header.number == number) else {
            return Err(damage(&path, 0, "this is not the segment's header"));
        };
        if header.generation != GENERATION {
            return Err(Error::newer_format(format_args!(
                "{} is of a log that was rewritten",
                path.display()
            )));
        }
        let len = file.stat().doing("examine", &path)?.len;
        if len != u64::from(header.bytes) {
            let what = format_args!("the file ends here, and should have {} bytes", header.bytes);
            return Err(damage(&path, len, what));
        }
        Ok(Segment { header, file, path })
    }

    /// Reads the record at `place`, checking its hash and its number.
    pub(crate) fn read_record<T: DeserializeOwned>(&self, place: Place) -> Result<T> {
        let (file, path) = self.open_file(place.segment, Access::Read)?;
        let line = read(&*file, place.offset, place.len as usize).doing("read", &path)?;
        let Seq(seq) = place.seq;
        if !record::is_intact(&line) || !line.starts_with(format!("{{\"seq\":{seq},").as_bytes()) {
            return Err(damage(&path, place.offset, format_args!("record {seq} cannot be read")));
        }
        parse(&line, &path, place.offset)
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

/// Parses a record whose hash is right. If that fails, it holds something that we do not know.
pub(super) fn parse<T: DeserializeOwned>(
    line: &[u8],
    path: &std::path::Path,
    offset: u32,
) -> Result<T> {
    serde_json::from_slice(line).map_err(|cause| {
        Error::newer_format(format_args!("{} at offset {offset}: {cause}", path.display()))
    })
}

pub(super) fn damage(path: &std::path::Path, offset: impl Display, what: impl Display) -> Error {
    Error::damaged(format_args!("{} at offset {offset}: {what}", path.display()))
}

fn read(file: &dyn File, offset: u32, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let read = file.read_at(offset.into(), &mut bytes)?;
    bytes.truncate(read);
    Ok(bytes)
}
