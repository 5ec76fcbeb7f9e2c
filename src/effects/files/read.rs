//! Reads a file for a caller, with the hash that a later write can expect.

use std::io::Read as _;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::effect::{Fields, READ_TOOL, normal_path};
use super::refusal::{OrFail, Refusal, fail};
use super::root::Root;
use super::text::{BINARY, Codec, Fault, Label, Source, check_is_narrow};
use crate::model::{Bytes, Digest};
use crate::sys::{Access, FileReader, Kind};

const MOST_READ_BYTES: u64 = 64 << 20;

/// Which file to read, for [`Journal::read_file`](crate::Journal::read_file), which has an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReadFile {
    pub(crate) path: String,
    encoding: Option<String>,
    offset: Option<u64>,
    limit: Option<u64>,
}

/// What a file held when it was read. See [`Journal::read_file`](crate::Journal::read_file).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileContent {
    path: String,
    blake3: String,
    bytes: u64,
    encoding: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lines: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    content: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    content_base64: Option<String>,
}

impl ReadFile {
    /// Reads all of a file, as UTF-8 or as its byte-order mark says.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), encoding: None, offset: None, limit: None }
    }

    /// Names the file's encoding, as for [`FileEffect::encoding`](crate::FileEffect::encoding).
    pub fn encoding(self, name: impl Into<String>) -> Self {
        Self { encoding: Some(name.into()), ..self }
    }

    /// Gives only `limit` lines, from the line `offset` on. The first line is 1.
    pub fn lines(self, offset: u64, limit: u64) -> Self {
        Self { offset: Some(offset), limit: Some(limit), ..self }
    }

    /// The error is the reason why the arguments are invalid.
    pub(crate) fn from_json(args: &Value) -> Result<Self, String> {
        let mut args = Fields::of(READ_TOOL, args)?;
        let (path, encoding) = (args.text("path")?, args.optional_text("encoding")?);
        let (offset, limit) = (args.count("offset")?, args.count("limit")?);
        args.finish().map(|()| Self { path, encoding, offset, limit })
    }

    /// Checks what can be checked without the disk. `roots` are the spellings of the root.
    pub(crate) fn normalize(&mut self, roots: [&Path; 2]) -> Result<(), String> {
        self.path = normal_path(&self.path, false, roots)?;
        let name = self.encoding.take().map(|name| name.trim().to_ascii_lowercase());
        self.encoding = name.filter(|name| !name.is_empty());
        match self.encoding.as_deref() {
            Some(BINARY) if self.offset.or(self.limit).is_some() => {
                Err("\"offset\" and \"limit\" count lines, so they are only for text".to_owned())
            }
            Some(BINARY) | None => Ok(()),
            Some(name) => Label::parse(name).map(drop),
        }
    }

    pub(crate) fn args(&self) -> Value {
        let fields = [
            ("path", Some(Value::from(&*self.path))),
            ("encoding", self.encoding.as_deref().map(Value::from)),
            ("offset", self.offset.map(Value::from)),
            ("limit", self.limit.map(Value::from)),
        ];
        let given = fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        Map::from_iter(given).into()
    }

    /// `path` is the path with its links resolved. The hash is of the very bytes that are returned.
    pub(crate) fn read(&self, root: &Root, path: &str) -> Result<FileContent, Refusal> {
        match root.stat(path).or_fail("examine", path)?.map(|stat| (stat.kind, stat.len)) {
            None => return fail(path, "does not exist"),
            Some((Kind::File, ..=MOST_READ_BYTES)) => {}
            Some((Kind::File, _)) => return fail(path, "is larger than the limit of 64 MiB"),
            Some((Kind::Dir, _)) => return fail(path, "is a folder"),
            Some((Kind::Link | Kind::Special, _)) => return fail(path, "is not a regular file"),
        }
        let (file, mut bytes) =
            (root.open_file(path, Access::Read).or_fail("read", path)?, Vec::new());
        FileReader::new(file, 0..MOST_READ_BYTES).read_to_end(&mut bytes).or_fail("read", path)?;
        let mut found = FileContent {
            path: path.to_owned(),
            blake3: Digest::of(&bytes).to_string(),
            bytes: bytes.len() as u64,
            encoding: BINARY.to_owned(),
            lines: None,
            content: None,
            content_base64: None,
        };
        match self.encoding.as_deref() {
            Some(BINARY) => found.content_base64 = Some(Bytes(bytes).to_base64()),
            _ => self.decode(&bytes, &mut found).or_else(|why| fail(path, why))?,
        }
        Ok(found)
    }

    fn decode(&self, bytes: &[u8], found: &mut FileContent) -> Result<(), Fault> {
        let codec = Source::with_bytes(bytes, |file| {
            let codec = Codec::stated(file, self.encoding.as_deref())?;
            if codec.is_assumed {
                check_is_narrow(file)?;
                file.check_is_utf8(u64::MAX)?;
            }
            Ok::<_, Fault>(codec)
        })?;
        let text = codec.decode(&bytes[codec.mark_len..])?;
        let count = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
        let lines = || text.split_inclusive('\n');
        let wanted = lines().skip(self.offset.map_or(0, count).saturating_sub(1));
        found.content = Some(wanted.take(self.limit.map_or(usize::MAX, count)).collect());
        (found.lines, found.encoding) =
            (Some(lines().count()), codec.encoding.name().to_lowercase());
        Ok(())
    }
}

impl FileContent {
    /// The text, or the lines of it that were asked for, without a byte-order mark. `None` if the
    /// encoding was `"binary"`.
    pub fn text(&self) -> Option<&str> {
        self.content.as_deref()
    }

    /// The text as UTF-8, or with the encoding `"binary"` the file's own bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        match &self.content_base64 {
            Some(encoded) => Bytes::from_base64(encoded).map(|bytes| bytes.0).unwrap_or_default(),
            None => self.text().unwrap_or_default().into(),
        }
    }

    /// The BLAKE3 of the whole file, for
    /// [`write_file_expecting`](crate::FileEffect::write_file_expecting).
    pub fn blake3(&self) -> &str {
        &self.blake3
    }

    /// The encoding that it was read in, such as `"utf-8"`.
    pub fn encoding(&self) -> &str {
        &self.encoding
    }

    /// What goes on record. Even a hash would give a short secret away.
    pub(crate) fn for_record(&self) -> Value {
        serde_json::json!({ "path": self.path, "bytes": self.bytes })
    }

    pub(crate) fn summary(&self) -> String {
        format!("It read {}.", self.path)
    }
}
