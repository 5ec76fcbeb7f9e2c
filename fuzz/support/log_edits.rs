//! What disks, tools and people do to a journal's files.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::choices::Choices;
use super::log_bases::{Base, Files, INDEX};

pub(super) const MARK: &str = "durable";
const SECTOR: usize = 512;

/// Changes one file. The index is only removed, since any change to it fails a checksum.
pub(super) fn damage(files: &mut Files, base: &Base, choices: &mut Choices<'_>) {
    let known = base.files.iter().chain(&base.earlier);
    let known: Vec<_> = known.filter(|(name, _)| is_read_as_records(name)).collect();
    let (name, other) = (choices.one_of(&known).0.clone(), choices.one_of(&known).1);
    let mut bytes = files.remove(&name).unwrap_or_default();
    let (size, line) = (bytes.len(), any_line(&bytes, choices));
    let at = line.start + choices.below(line.len());
    match choices.below(14) {
        0 => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << choices.below(8)),
        1 => overwrite(&mut bytes, at, choices.bytes()),
        2 => overwrite(&mut bytes, at, &vec![0; choices.below(2 * SECTOR)]),
        3 => overwrite(&mut bytes, at / SECTOR * SECTOR, &[0; SECTOR]),
        4 => bytes[at..].fill(0),
        5 => bytes.truncate(at),
        6 => overwrite(&mut bytes, line.start, &other[any_line(other, choices)]),
        7 => bytes = other.clone(),
        8 => bytes = base.earlier.get(&name).unwrap_or(other).clone(),
        9 => return,
        10 => drop(files.remove(Path::new(INDEX))),
        // These move what follows, as an editor would, and then hide the change of size.
        edit => {
            let (range, new) = match edit {
                11 => (line, &[][..]),
                12 => (line.start..line.start, &other[any_line(other, choices)]),
                _ => (at..line.end.min(at + choices.below(32)), choices.bytes()),
            };
            bytes.splice(range, new.iter().copied());
            bytes.resize(size, 0);
        }
    }
    files.insert(name, bytes);
}

/// Gives every line of the log the hashes that `docs/format.md` asks for, whatever it says.
pub(super) fn forge_chain(files: &mut Files) {
    const SUFFIX: usize = r#","hash":""#.len() + 32 + "\"}\n".len();
    let mut prev = None::<String>;
    for (_, bytes) in files.iter_mut().filter(|(name, _)| name.starts_with("log")) {
        for line in bytes.split_inclusive_mut(|&byte| byte == b'\n') {
            let covered = line.len().checked_sub(SUFFIX).filter(|_| line.ends_with(b"\n"));
            let Some(covered) = covered else { continue };
            if let Some((at, prev)) = memchr::memmem::find(line, br#""prev":""#).zip(prev) {
                overwrite(line, at + r#""prev":""#.len(), prev.as_bytes());
            }
            let hash = blake3::hash(&line[..covered]).to_hex()[..32].to_owned();
            overwrite(line, covered, format!(",\"hash\":\"{hash}\"}}\n").as_bytes());
            prev = Some(hash);
        }
    }
}

/// The log's last record, with the newline before it.
pub(super) fn last_record(files: &Files) -> (&PathBuf, Range<usize>) {
    let segment = files.iter().rfind(|(name, _)| name.starts_with("log"));
    let (name, bytes) = segment.expect("a journal has a log");
    let newlines: Vec<_> = memchr::memrchr_iter(b'\n', bytes).take(2).collect();
    (name, newlines[1]..newlines[0] + 1)
}

fn is_read_as_records(name: &Path) -> bool {
    name.starts_with("log") || name == Path::new(MARK)
}

/// The zeros at the end count as a line. Going by lines keeps an input's meaning from run to run,
/// although a process ID changes the length of a record.
fn any_line(bytes: &[u8], choices: &mut Choices<'_>) -> Range<usize> {
    let ends = memchr::memchr_iter(b'\n', bytes).map(|at| at + 1);
    let bounds: Vec<_> = [0].into_iter().chain(ends).chain([bytes.len()]).collect();
    let line = choices.below(bounds.len() - 1);
    bounds[line]..bounds[line + 1]
}

fn overwrite(bytes: &mut [u8], at: usize, new: &[u8]) {
    bytes.iter_mut().skip(at).zip(new).for_each(|(byte, new)| *byte = *new);
}
