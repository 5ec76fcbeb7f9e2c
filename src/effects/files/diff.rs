//! Unified diffs for people, with secrets masked.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::time::Duration;

use encoding_rs::Encoding;
use similar::udiff::UnifiedHunkHeader;
use similar::{ChangeTag, TextDiff};

use super::text::readable;
use crate::model::visible::{visible_line, visible_text};
use crate::model::{Syntax, mask_lines};

/// Larger files are summed up in a line.
pub(crate) const MAX_DIFFED_BYTES: u64 = 1 << 20;

const CONTEXT_LINES: usize = 3;

/// `None` stands for no file.
pub(crate) fn unified(path: &str, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    unified_in(None, path, old, new)
}

/// Like `unified`, for a file whose encoding a step has named.
pub(crate) fn unified_in(
    encoding: Option<&'static Encoding>,
    path: &str,
    old: Option<&[u8]>,
    new: Option<&[u8]>,
) -> String {
    let lengths = [old, new].map(|side| side.map(|bytes| bytes.len() as u64));
    let mut sides = [old, new].map(Option::unwrap_or_default).map(Cow::Borrowed);
    let [old_mark, new_mark] = sides.each_ref().map(|side| Encoding::for_bom(side));
    // If the encoding itself changes, the decoded texts would hide that.
    if old_mark == new_mark || sides.iter().any(|side| side.is_empty()) {
        sides = [old, new].map(|side| readable(side.unwrap_or_default(), encoding));
    }
    match hunks(path, &sides[0], &sides[1]) {
        Some(hunks) => header(path, lengths) + &hunks,
        None => in_a_line(path, lengths, "binary"),
    }
}

/// For an append, whose bytes are known without the rest of the file.
/// `text` is what they say, as UTF-8 if that is known.
pub(crate) fn appended(path: &str, offset: u64, bytes: &[u8], text: &[u8]) -> String {
    let added = bytes.len() as u64;
    let lengths = [Some(offset), Some(offset + added)];
    if added > MAX_DIFFED_BYTES {
        return in_a_line(path, lengths, "too large to show");
    }
    let Some(hunk) = hunks(path, b"", text) else { return in_a_line(path, lengths, "binary") };
    let lines = hunk.split_once('\n').unwrap_or_default().1;
    format!("{}@@ at byte {offset} @@\n{lines}", header(path, lengths))
}

/// Says `why` the content is not shown. The lengths are those before and after.
pub(crate) fn in_a_line(path: &str, lengths: [Option<u64>; 2], why: &str) -> String {
    let [old, new] = lengths.map(Option::unwrap_or_default);
    format!("{}{why}: {old} bytes before, {new} after\n", header(path, lengths))
}

fn header(path: &str, [old, new]: [Option<u64>; 2]) -> String {
    let path = visible_line(path);
    let name =
        |side, len: Option<u64>| len.map_or("/dev/null".into(), |_| format!("{side}/{path}"));
    format!("--- {}\n+++ {}\n", name("a", old), name("b", new))
}

/// `None` if either side is binary.
///
/// The real lines are compared, so that a change to a secret shows. Each side is masked whole,
/// since a hunk may hold the middle of a private key without the line that says what it is.
fn hunks(path: &str, old: &[u8], new: &[u8]) -> Option<String> {
    if old.contains(&0) || new.contains(&0) {
        return None;
    }
    let texts = [old, new].map(as_text);
    let masked = texts.each_ref().map(|text| mask_lines(text, Syntax::of_file(path)));
    let [old, new, masked_old, masked_new] = [&texts[0], &texts[1], &masked[0], &masked[1]]
        .map(|text| text.split_inclusive('\n').collect::<Vec<_>>());

    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&old, &new);
    let mut hunks = String::new();
    for group in diff.grouped_ops(CONTEXT_LINES) {
        let _ = writeln!(hunks, "{}", UnifiedHunkHeader::new(&group));
        for change in group.iter().flat_map(|op| diff.iter_changes(op)) {
            let before = change.old_index().map(|index| masked_old[index]);
            let after = change.new_index().map(|index| masked_new[index]);
            // A line that both sides have may be part of a secret on only one of them.
            let is_masked = |line: &&str| *line != change.value();
            let line = before.filter(is_masked).or(after).or(before).unwrap_or_default();
            hunks.push(match change.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            });
            hunks += &visible_text(line);
            if !line.ends_with('\n') {
                hunks += "\n\\ No newline at end of file\n";
            }
        }
    }
    Some(hunks)
}

/// Bytes that are not UTF-8 become `\xNN`, so that a change from one to another shows.
fn as_text(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_of_a_private_key_shows_whether_it_is_deleted_or_changed_in_the_middle() {
        let key = |middle: &str| {
            let lines = "HUSHHUSHHUSHHUSHHUSH\n".repeat(6);
            format!(
                "-----BEGIN PRIVATE KEY-----\n{lines}{middle}\n{lines}-----END PRIVATE KEY-----\n"
            )
        };
        let (old, new) = (key(&"HUSHa".repeat(4)), key(&"HUSHb".repeat(4)));
        let deleted = unified("k", Some(old.as_bytes()), None);
        let changed = unified("k", Some(old.as_bytes()), Some(new.as_bytes()));
        assert!(!deleted.contains("HUSH") && deleted.contains("-[masked]\n"), "{deleted}");
        assert!(
            !changed.contains("HUSH") && changed.contains("-[masked]\n+[masked]\n"),
            "{changed}"
        );
    }
}
