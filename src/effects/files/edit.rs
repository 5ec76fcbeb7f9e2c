//! What a write, an append or an edit does to a file's bytes.
//!
//! Text goes in with the file's encoding and line ends. Every byte that a step is not about stays
//! as it is.

use std::io::Read;
use std::ops::Range;

use encoding_rs::{ISO_2022_JP, UTF_8};
use memchr::memmem;

use super::effect::Step;
use super::text::{BINARY, Codec, END_BYTES, Fault, Source, check_is_narrow, unreadable};

/// Counting stops here, since overlapping matches can take quadratic time.
const MOST_COUNTED: usize = 10_000;

/// The largest file that is held in memory, for an edit that cannot be streamed.
const MOST_HELD_BYTES: u64 = 256 << 20;

/// How much of a file an append compares with its encoding. A log may be very long.
const MOST_CHECKED_BYTES: u64 = 4 << 20;

const WHOLE: u64 = u64::MAX;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Puts `bytes` in the place of a range of the file.
pub(super) struct Splice {
    pub(super) range: Range<u64>,
    pub(super) bytes: Vec<u8>,
}

/// A range of a text, and what takes its place.
type Replacement = (Range<usize>, Vec<u8>);

pub(super) fn splice(step: &Step, file: Source<'_>) -> Result<Splice, Fault> {
    let (name, is_binary) = (step.encoding(), step.encoding() == Some(BINARY));
    let (whole, end) = (0..file.len, file.len..file.len);
    match step {
        Step::Create { content, .. } | Step::Write { content, .. } => {
            match content.as_text().filter(|_| !is_binary) {
                Some(text) => write(file, text, name),
                None => Ok(Splice { range: whole, bytes: content.0.clone() }),
            }
        }
        Step::Append { content, .. } => match content.as_text().filter(|_| !is_binary) {
            Some(text) => Ok(Splice { range: end, bytes: append(file, text, name)? }),
            None => Ok(Splice { range: end, bytes: content.0.clone() }),
        },
        Step::Edit { old, new, replace_all, .. } => {
            let is_text = !is_binary && old.as_text().and(new.as_text()).is_some();
            let edit = Edit { file, old: &old.0, new: &new.0, replace_all: *replace_all, is_text };
            if is_text { edit.in_text(name) } else { edit.in_bytes(false) }
        }
        Step::Move { .. } | Step::Delete { .. } | Step::CreateDir { .. } | Step::SetMode { .. } => {
            Ok(Splice { range: end, bytes: Vec::new() })
        }
    }
}

/// What a file that holds `bytes` holds after `step`. `None` if the step would fail.
pub(crate) fn content_after(step: &Step, bytes: &[u8]) -> Option<Vec<u8>> {
    let found = Source::with_bytes(bytes, |file| splice(step, file)).ok()?;
    let (start, end) = (found.range.start as usize, found.range.end as usize);
    Some([&bytes[..start], &found.bytes, &bytes[end..]].concat())
}

/// The file keeps its encoding and its byte-order mark. Its line ends are those of `text`.
fn write(file: Source<'_>, text: &str, name: Option<&str>) -> Result<Splice, Fault> {
    let codec = Codec::of(file, name, WHOLE)?;
    if codec.is_assumed && !text.is_empty() {
        check_is_narrow(file)?;
        if !text.is_ascii() {
            file.check_is_utf8(WHOLE)?;
        }
    }
    let adds_mark = (codec.mark_len > 0 || codec.needs_mark) && !text.starts_with(BYTE_ORDER_MARK);
    let mark = if adds_mark { codec.encode(&BYTE_ORDER_MARK.to_string())? } else { Vec::new() };
    Ok(Splice { range: 0..file.len, bytes: [mark, codec.encode(text)?].concat() })
}

/// The new lines end as the file's last line does.
fn append(file: Source<'_>, text: &str, name: Option<&str>) -> Result<Vec<u8>, Fault> {
    if file.len == 0 || text.is_empty() {
        return Ok(if text.is_empty() { Vec::new() } else { write(file, text, name)?.bytes });
    }
    let codec = Codec::of(file, name, MOST_CHECKED_BYTES)?;
    if codec.is_assumed {
        check_is_narrow(file)?;
    }
    if codec.encoding != UTF_8 {
        codec.check_is_well_formed(file, MOST_CHECKED_BYTES)?;
    } else if !text.is_ascii() {
        file.check_is_utf8(MOST_CHECKED_BYTES)?;
    }
    // An even offset is the start of a unit in UTF-16.
    let end = file.bytes(file.len.saturating_sub(END_BYTES) & !1..file.len)?;
    let end = codec.encoding.decode_without_bom_handling(&end).0;
    // The text may complete a line end that an earlier append began.
    let has_crlf = end.rfind('\n').is_some_and(|at| end[..at].ends_with('\r'));
    match has_crlf && !end.ends_with('\r') {
        true => codec.encode(&text.replace("\r\n", "\n").replace('\n', "\r\n")),
        false => codec.encode(text),
    }
}

#[derive(Clone, Copy)]
struct Edit<'a, 'file> {
    file: Source<'file>,
    old: &'a [u8],
    new: &'a [u8],
    replace_all: bool,
    is_text: bool,
}

impl Edit<'_, '_> {
    fn in_text(self, name: Option<&str>) -> Result<Splice, Fault> {
        let codec = Codec::of(self.file, name, WHOLE)?;
        if codec.encoding != UTF_8 {
            return self.in_encoding(codec);
        }
        let is_ascii = self.old.is_ascii() && self.new.is_ascii();
        // Two ASCII characters in a row never match the bytes of two characters in UTF-16.
        let narrow = if codec.is_assumed { check_is_narrow(self.file) } else { Ok(()) };
        match (narrow, is_ascii && self.old.len() > 1) {
            (Err(fault), false) => Err(fault),
            (Err(fault), true) => Self { is_text: false, ..self }.in_bytes(false).or(Err(fault)),
            (Ok(()), _) if is_ascii => self.in_bytes(codec.is_assumed),
            (Ok(()), _) => self.file.check_is_utf8(WHOLE).and_then(|()| self.in_bytes(false)),
        }
    }

    /// With `may_be_multibyte`, the file may be in an encoding such as Shift-JIS, where the second
    /// byte of a character can look like a letter or a backslash.
    fn in_bytes(self, may_be_multibyte: bool) -> Result<Splice, Fault> {
        let Self { file, old, new, .. } = self;
        let check_start = |before: &[u8]| match before.last() {
            Some(0x80..) if may_be_multibyte && old[0] >= b'0' => file.check_is_utf8(WHOLE),
            _ => Ok(()),
        };
        let spans_lines =
            (self.matches_either_line_end() && old.contains(&b'\n')) || self.adapts_new();
        if !self.replace_all && (!spans_lines || find(file, b"\r\n", 1)?.is_empty()) {
            let at = only(&find(file, old, MOST_COUNTED)?)?;
            check_start(&file.bytes(at.saturating_sub(1)..at)?)?;
            return Ok(Splice { range: at..at + old.len() as u64, bytes: new.to_vec() });
        }
        let bytes = self.whole_file()?;
        let replacements = self.replacements(&bytes)?;
        let mut before = replacements.iter().map(|(range, _)| &bytes[..range.start]);
        before
            .find(|it| it.last().is_some_and(|byte| *byte >= 0x80))
            .map_or(Ok(()), check_start)?;
        Ok(Splice { range: 0..file.len, bytes: replaced(&bytes, &replacements) })
    }

    /// The rest of the file is not encoded again, since some characters have several codes.
    fn in_encoding(self, codec: Codec) -> Result<Splice, Fault> {
        let whole = self.whole_file()?;
        let bytes = &whole[codec.mark_len..];
        let text = codec.decode(bytes)?;
        let replacements = self.replacements(text.as_bytes())?;
        let encode = |text: &[u8]| codec.encode(&String::from_utf8_lossy(text));
        let wanted = replaced(text.as_bytes(), &replacements);
        let bytes = if codec.encoding == ISO_2022_JP {
            encode(&wanted)? // What its bytes mean depends on those before them.
        } else {
            let ends = replacements.iter().flat_map(|(range, _)| [range.start, range.end]);
            let ends = codec.byte_offsets(bytes, &Vec::from_iter(ends));
            let encoded = (ends.chunks(2).zip(&replacements))
                .map(|(ends, (_, new))| Ok((ends[0]..ends[1], encode(new)?)));
            replaced(bytes, &encoded.collect::<Result<Vec<_>, Fault>>()?)
        };
        if codec.decode(&bytes)?.as_bytes() != wanted {
            return Err("holds \"old\" only as a part of a character".to_owned());
        }
        Ok(Splice { range: codec.mark_len as u64..self.file.len, bytes })
    }

    fn whole_file(self) -> Result<Vec<u8>, Fault> {
        check_fits(self.file.len).and_then(|()| self.file.bytes(0..self.file.len))
    }

    /// A caller who writes `\r` in `old` means its line ends exactly as given.
    fn matches_either_line_end(self) -> bool {
        self.is_text && !self.old.contains(&b'\r')
    }

    /// `old` may be copied from the file while `new` is typed. But an edit that changes nothing
    /// except line ends is meant to change them.
    fn adapts_new(self) -> bool {
        let [old, new] = [self.old, self.new].map(|it| it.iter().filter(|byte| **byte != b'\r'));
        let is_copied = self.is_text && memmem::find(self.old, b"\r\n").is_some() && old.ne(new);
        self.new.contains(&b'\n') && (self.matches_either_line_end() || is_copied)
    }

    fn replacements(self, text: &[u8]) -> Result<Vec<Replacement>, Fault> {
        // The search is in the text without the `\r` of each `\r\n`. These are where they were.
        let crlfs = memmem::find_iter(text, b"\r\n").filter(|_| self.matches_either_line_end());
        let removed = Vec::from_iter(crlfs.zip(0..).map(|(at, earlier)| at - earlier));
        let mut plain = Vec::with_capacity(text.len());
        let mut next = 0;
        for at in removed.iter().zip(0..).map(|(at, earlier)| at + earlier) {
            plain.extend(&text[std::mem::replace(&mut next, at + 1)..at]);
        }
        plain.extend(&text[next..]);

        let in_text = |at: usize| at + removed.partition_point(|&end| end < at);
        let range = |at: usize| in_text(at)..in_text(at + self.old.len());
        let starts = if self.replace_all {
            let count = memmem::find_iter(&plain, self.old).count() as u64;
            check_fits(count.saturating_mul(self.new.len().max(16) as u64))?;
            Vec::from_iter(memmem::find_iter(&plain, self.old))
        } else {
            let all = Vec::from_iter(overlapping(&plain, self.old).take(MOST_COUNTED));
            // Among matches that differ in their line ends, the one that is as typed is meant.
            let as_typed = all.iter().copied().filter(|&at| range(at).len() == self.old.len());
            vec![only(&Vec::from_iter(as_typed)).or_else(|_| only(&all))?]
        };
        if starts.is_empty() {
            return Err("holds \"old\" 0 times".to_owned());
        }
        let adapts = self.adapts_new() && memmem::find(text, b"\r\n").is_some();
        let replacement = |range: Range<usize>| match adapts {
            true => (range.clone(), with_line_ends_of(text, range, self.new)),
            false => (range, self.new.to_vec()),
        };
        Ok(starts.into_iter().map(range).map(replacement).collect())
    }
}

/// `new`, with the line ends of the part of `text` that it replaces. A line that is not changed
/// keeps its end, and any other gets that of the line whose place it takes.
fn with_line_ends_of(text: &[u8], range: Range<usize>, new: &[u8]) -> Vec<u8> {
    fn lines(text: &[u8]) -> Vec<(&[u8], &[u8])> {
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        lines.map(|line| line.split_at(line.len() - ending(line).len())).collect()
    }
    fn ending(line: &[u8]) -> &'static [u8] {
        [&b"\r\n"[..], b"\n"].into_iter().find(|end| line.ends_with(end)).unwrap_or_default()
    }
    let (old, new) = (lines(&text[range.clone()]), lines(new));
    let last = range.end - 1;
    let nearest = memchr::memchr(b'\n', &text[last..]).map(|at| last + at);
    let nearest = nearest.or_else(|| memchr::memrchr(b'\n', &text[..last]));
    let nearest = nearest.map_or(&b"\n"[..], |at| ending(&text[..=at]));

    let same_at_end =
        old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a.0 == b.0).count();
    let mut bytes = Vec::new();
    for (index, &(line, typed)) in new.iter().enumerate() {
        let from_end = new.len() - index;
        let counterpart = if from_end <= same_at_end { old.len() - from_end } else { index };
        let end = old.get(counterpart).map(|(_, end)| *end).filter(|end| !end.is_empty());
        bytes.extend(line);
        bytes.extend(if typed == b"\n" { end.unwrap_or(nearest) } else { typed });
    }
    bytes
}

fn replaced(text: &[u8], replacements: &[Replacement]) -> Vec<u8> {
    let (mut bytes, mut next) = (Vec::with_capacity(text.len()), 0);
    for (range, new) in replacements {
        bytes.extend(&text[std::mem::replace(&mut next, range.end)..range.start]);
        bytes.extend(new);
    }
    bytes.extend(&text[next..]);
    bytes
}

fn check_fits(bytes: u64) -> Result<(), Fault> {
    if bytes <= MOST_HELD_BYTES {
        return Ok(());
    }
    let limit = "\"replace_all\", other encodings and changes of several CRLF lines";
    Err(format!("is too large for this edit: the limit for {limit} is 256 MiB"))
}

fn only<T: Copy>(matches: &[T]) -> Result<T, Fault> {
    let (count, hint) = match matches {
        [only] => return Ok(*only),
        [] => (0, ""),
        all => (all.len(), "; include more of the text around it, or give \"replace_all\": true"),
    };
    let or_more = if count == MOST_COUNTED { " or more" } else { "" };
    Err(format!("holds \"old\" {count}{or_more} times, and must hold it exactly once{hint}"))
}

fn overlapping<'a>(text: &'a [u8], needle: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    let finder = memmem::Finder::new(needle);
    std::iter::successors(finder.find(text), move |at| Some(at + 1 + finder.find(&text[at + 1..])?))
}

/// The offsets of the first `most` matches of `needle`, overlaps included. It reads in bounded memory.
fn find(file: Source<'_>, needle: &[u8], most: usize) -> Result<Vec<u64>, Fault> {
    let (chunk, mut reader) = (needle.len().max(256 << 10) as u64, (file.read)(0..file.len));
    let (mut window, mut window_offset, mut found) = (Vec::new(), 0, Vec::new());
    while found.len() < most
        && reader.by_ref().take(chunk).read_to_end(&mut window).map_err(unreadable)? > 0
    {
        let matches = overlapping(&window, needle).take(most - found.len());
        found.extend(matches.map(|at| window_offset + at as u64));
        // What stays is too short to hold a match, so none is counted twice.
        let done = window.len().saturating_sub(needle.len() - 1);
        window.drain(..done);
        window_offset += done as u64;
    }
    Ok(found)
}
