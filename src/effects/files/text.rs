//! A file's encoding, and turning text into that file's bytes and back.
//!
//! An encoding is never guessed. It comes from a byte-order mark or from the caller, and is UTF-8
//! otherwise. Where the file's bytes contradict it, the text is refused.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

use encoding_rs::{
    DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_874, WINDOWS_1252, WINDOWS_1254,
};

/// The `encoding` under which arguments are taken as bytes, exactly as given.
pub(super) const BINARY: &str = "binary";

/// How much of either end of a file is enough to find its byte-order mark or its line ends.
pub(super) const END_BYTES: u64 = 16 << 10;

/// The escape sequence that ISO-2022-JP puts before Japanese text.
const START_OF_KANJI: &[u8] = b"\x1b$B";

const GIVE_ENCODING: &str =
    "give its \"encoding\", such as \"windows-1252\", \"shift_jis\" or \"binary\"";

/// A file's content, which can be read in parts.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) len: u64,
    pub(super) read: &'a dyn Fn(Range<u64>) -> Box<dyn Read + 'a>,
}

/// Says what is wrong, as the rest of a sentence that starts with the file's name.
pub(super) type Fault = String;

pub(super) fn unreadable(error: std::io::Error) -> Fault {
    format!("cannot be read: {error}")
}

impl Source<'_> {
    /// Gives `work` the source for content that is in memory.
    pub(super) fn with_bytes<T>(bytes: &[u8], work: impl FnOnce(Source<'_>) -> T) -> T {
        let within = |offset: u64| offset.min(bytes.len() as u64) as usize;
        let part = |range: Range<u64>| &bytes[within(range.start)..within(range.end)];
        work(Source { len: bytes.len() as u64, read: &|range| Box::new(part(range)) })
    }

    pub(super) fn bytes(&self, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        (self.read)(range).read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    /// Whether the first `limit` bytes are well formed in `encoding`, and if so, whether they are
    /// all ASCII.
    fn scan(&self, encoding: &'static Encoding, limit: u64) -> Result<Option<bool>, Fault> {
        const CHUNK: usize = 64 << 10;
        let (mut decoder, mut reader) =
            (encoding.new_decoder_without_bom_handling(), (self.read)(0..limit));
        let (mut chunk, mut decoded, mut is_ascii) = (Vec::new(), vec![0; 4 * CHUNK], true);
        loop {
            chunk.clear();
            reader.by_ref().take(CHUNK as u64).read_to_end(&mut chunk).map_err(unreadable)?;
            is_ascii &= chunk.is_ascii();
            let is_last = chunk.is_empty() && limit >= self.len;
            match decoder.decode_to_utf8_without_replacement(&chunk, &mut decoded, is_last).0 {
                DecoderResult::InputEmpty if chunk.is_empty() => return Ok(Some(is_ascii)),
                DecoderResult::InputEmpty => {}
                DecoderResult::Malformed(..) | DecoderResult::OutputFull => return Ok(None),
            }
        }
    }

    pub(super) fn check_is_utf8(&self, limit: u64) -> Result<(), Fault> {
        // These bytes are all ASCII, and so are well formed in UTF-8 too.
        if memchr::memmem::find(&self.bytes(0..END_BYTES)?, START_OF_KANJI).is_some() {
            return Err("is not UTF-8; give its \"encoding\", such as \"iso-2022-jp\"".to_owned());
        }
        let mut is_utf8 = self.scan(UTF_8, limit)?.is_some();
        if is_utf8 && limit < self.len {
            let end = self.bytes(self.len.saturating_sub(END_BYTES)..self.len)?;
            let cut_off = end.iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count();
            is_utf8 = str::from_utf8(&end[cut_off..]).is_ok();
        }
        if is_utf8 { Ok(()) } else { Err(format!("is not UTF-8; {GIVE_ENCODING}")) }
    }
}

/// An encoding as a caller names it.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub(super) encoding: &'static Encoding,
    /// Whether a new file starts with a byte-order mark.
    has_mark: bool,
    subset: Option<Subset>,
}

/// The library takes these for the Windows code pages that extend them. The bytes that those add
/// mean something else, or nothing, to a program that reads the file as it was named.
#[derive(Clone, Copy)]
enum Subset {
    Ascii,
    Iso8859,
}

impl Subset {
    fn named(label: &str, encoding: &'static Encoding) -> Option<Self> {
        let is_extended = [WINDOWS_1252, WINDOWS_1254, WINDOWS_874].contains(&encoding);
        match label {
            "ascii" | "us-ascii" | "ansi-x3.4-1968" => Some(Self::Ascii),
            _ if ["1252", "1254", "874"].iter().any(|page| label.ends_with(page)) => None,
            _ => is_extended.then_some(Self::Iso8859),
        }
    }

    fn has(self, byte: &u8) -> bool {
        match self {
            Self::Ascii => byte.is_ascii(),
            Self::Iso8859 => !(0x80..0xa0).contains(byte),
        }
    }
}

impl Label {
    /// Takes the names of the WHATWG Encoding Standard, and the ways in which Python spells them.
    pub(super) fn parse(name: &str) -> Result<Self, String> {
        let dashed = name.trim().to_ascii_lowercase().replace('_', "-");
        let (standard, has_mark) = match &*dashed {
            "utf-8-sig" | "utf-8-bom" => ("utf-8", true),
            "utf-16" | "utf16" => ("utf-16le", true),
            "utf-16-le" | "utf16le" => ("utf-16le", false),
            "utf-16-be" | "utf16be" => ("utf-16be", false),
            "mac-roman" => ("macintosh", false),
            "iso2022-jp" => ("iso-2022-jp", false),
            "cp932" => ("shift_jis", false),
            "cp936" => ("gbk", false),
            "cp949" => ("euc-kr", false),
            "cp950" => ("big5", false),
            other => (other, false),
        };
        let spellings = [standard, name, &standard.replace('-', "")];
        let found =
            spellings.iter().find_map(|it| Encoding::for_label_no_replacement(it.as_bytes()));
        let label =
            |encoding| Self { encoding, has_mark, subset: Subset::named(standard, encoding) };
        found.map(label).ok_or_else(|| {
            let known = "\"utf-16le\", \"windows-1252\", \"shift_jis\" or \"binary\"";
            format!("\"{name:.40}\" is not a known encoding, such as {known}")
        })
    }

    fn agrees_with_mark(self, marked: &'static Encoding) -> bool {
        self.encoding == marked || (self.has_mark && is_utf16(self.encoding) && is_utf16(marked))
    }
}

/// How the text of one file is stored.
#[derive(Clone, Copy)]
pub(super) struct Codec {
    pub(super) encoding: &'static Encoding,
    /// The length of the byte-order mark that the file starts with.
    pub(super) mark_len: usize,
    /// Whether the file is empty, and is to start with a byte-order mark.
    pub(super) needs_mark: bool,
    /// Whether nothing says what the encoding is. ASCII is the same in nearly all of them, but other
    /// text needs [`Source::check_is_utf8`].
    pub(super) is_assumed: bool,
    subset: Option<Subset>,
}

impl Codec {
    /// For a write. A named encoding is compared with the file's first `limit` bytes.
    pub(super) fn of(file: Source<'_>, name: Option<&str>, limit: u64) -> Result<Self, Fault> {
        let codec = Self::stated(file, name)?;
        if codec.is_assumed || codec.mark_len > 0 || file.len == 0 {
            return Ok(codec);
        }
        // Almost any bytes are well formed in an older encoding, but hardly any are so in UTF-8.
        let as_utf8 = file.scan(UTF_8, limit)?;
        let is_utf8 = match is_utf16(codec.encoding) {
            true => as_utf8.is_some() && !file.bytes(0..END_BYTES)?.contains(&0),
            false => as_utf8 == Some(false),
        };
        if is_utf8 && codec.encoding != UTF_8 {
            let remedy = "leave out \"encoding\" if it is UTF-8, or else give the bytes as base64";
            return Err(format!("looks like UTF-8, and not {}; {remedy}", codec.encoding.name()));
        }
        codec.check_is_well_formed(file, limit).map(|()| codec)
    }

    /// What the byte-order mark or the caller says, which is enough for a read.
    pub(super) fn stated(file: Source<'_>, name: Option<&str>) -> Result<Self, Fault> {
        let (label, head) = (name.map(Label::parse).transpose()?, file.bytes(0..END_BYTES)?);
        let utf8 = Self {
            encoding: UTF_8,
            mark_len: 0,
            needs_mark: false,
            is_assumed: false,
            subset: None,
        };
        if head.starts_with(b"\xff\xfe\0\0") || head.starts_with(b"\0\0\xfe\xff") {
            return Err("is UTF-32, which can only be handled as \"binary\"".to_owned());
        }
        if let Some((encoding, mark_len)) = Encoding::for_bom(&head) {
            if let Some(label) = label.filter(|label| !label.agrees_with_mark(encoding)) {
                let (found, named) = (encoding.name(), label.encoding.name());
                return Err(format!("is {found} by its byte-order mark, and not {named}"));
            }
            return Ok(Self { encoding, mark_len, ..utf8 });
        }
        let Some(Label { encoding, has_mark, subset }) = label else {
            return Ok(Self { is_assumed: true, ..utf8 });
        };
        if file.len == 0 {
            return Ok(Self { encoding, needs_mark: has_mark, subset, ..utf8 });
        }
        if !is_utf16(encoding) {
            check_is_narrow(file)?;
        } else if has_mark {
            return Err("has no byte-order mark; say \"utf-16le\" or \"utf-16be\"".to_owned());
        }
        Ok(Self { encoding, subset, ..utf8 })
    }

    pub(super) fn check_is_well_formed(self, file: Source<'_>, limit: u64) -> Result<(), Fault> {
        file.scan(self.encoding, limit)?.map(drop).ok_or_else(|| self.malformed())
    }

    fn malformed(self) -> Fault {
        let remedy = "\"encoding\" names what the file is in now, and \"binary\" takes any bytes";
        format!("has bytes that are not {}; {remedy}", self.encoding.name())
    }

    /// `bytes` has no byte-order mark.
    pub(super) fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, Fault> {
        let text = self.encoding.decode_without_bom_handling_and_without_replacement(bytes);
        text.ok_or_else(|| self.malformed())
    }

    pub(super) fn encode(self, text: &str) -> Result<Vec<u8>, Fault> {
        if is_utf16(self.encoding) {
            // The library decodes UTF-16, but does not encode it.
            let to_bytes =
                if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            return Ok(text.encode_utf16().flat_map(to_bytes).collect());
        }
        // An encoder substitutes for a character that it lacks, so the bytes are read back.
        let exactly = |text: &str| {
            let bytes = self.encoding.encode(text).0.into_owned();
            let fits = self.subset.is_none_or(|subset| bytes.iter().all(|byte| subset.has(byte)));
            (fits && self.decode(&bytes).is_ok_and(|found| found == text)).then_some(bytes)
        };
        exactly(text).ok_or_else(|| {
            let is_lacking = |letter: &char| exactly(letter.encode_utf8(&mut [0; 4])).is_none();
            let letter = text.chars().find(is_lacking).unwrap_or(char::REPLACEMENT_CHARACTER);
            let (name, code) = (self.encoding.name(), u32::from(letter));
            let lacks = format!("which has no {letter:?} (U+{code:04X})");
            match self.subset {
                None => format!("is {name}, {lacks}"),
                Some(Subset::Ascii) => format!("is said to be ASCII, {lacks}"),
                Some(Subset::Iso8859) => {
                    format!("is said to be in ISO 8859, {lacks}; say \"{name}\" if it is that")
                }
            }
        })
    }

    /// The offsets in `bytes` of these offsets in the text that they decode to. They are ascending.
    pub(super) fn byte_offsets(self, bytes: &[u8], offsets: &[usize]) -> Vec<usize> {
        const MOST_AT_ONCE: usize = 4096;
        let mut decoder = self.encoding.new_decoder_without_bom_handling();
        let (mut read, mut written, mut buffer) = (0, 0, vec![0; 4 * MOST_AT_ONCE]);
        let advance_to = |&offset: &usize| {
            while written < offset && read < bytes.len() {
                // A byte decodes to at most three, so this never passes the offset.
                let count = ((offset - written) / 4).saturating_sub(4).clamp(1, MOST_AT_ONCE);
                let part = &bytes[read..bytes.len().min(read + count)];
                written += decoder.decode_to_utf8(part, &mut buffer, false).2;
                read += part.len();
            }
            read
        };
        offsets.iter().map(advance_to).collect()
    }
}

/// Fails if zero bytes stand between a file's other bytes, as they do in UTF-16 and UTF-32. The long
/// runs of zeros in a sparse or truncated log do not count.
pub(super) fn check_is_narrow(file: Source<'_>) -> Result<(), Fault> {
    let head = file.bytes(0..END_BYTES)?;
    let is_short = |zeros: &[u8]| (1..=3).contains(&zeros.len());
    if head.split(|byte| *byte != 0).filter(|zeros| is_short(zeros)).count() < 2 {
        return Ok(());
    }
    let remedy = "give its \"encoding\", such as \"utf-16le\" or \"binary\"";
    Err(format!("has zero bytes and no byte-order mark, so it is not UTF-8 text; {remedy}"))
}

fn is_utf16(encoding: &'static Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}

/// A file's content as UTF-8, for a person to read. Without a byte-order mark or a `named` encoding
/// that fits, the bytes stay as they are.
pub(crate) fn readable<'a>(bytes: &'a [u8], named: Option<&'static Encoding>) -> Cow<'a, [u8]> {
    let decoded =
        Encoding::for_bom(bytes).or(named.map(|named| (named, 0))).and_then(|(it, mark)| {
            it.decode_without_bom_handling_and_without_replacement(&bytes[mark..])
        });
    match decoded {
        Some(Cow::Borrowed(text)) => text.as_bytes().into(),
        Some(Cow::Owned(text)) => text.into_bytes().into(),
        None => bytes.into(),
    }
}
