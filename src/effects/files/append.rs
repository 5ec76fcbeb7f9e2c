//! Appending in place. The witness is the file's identity, length and change time, and only the
//! end of the file is ever read.

use std::io;

use serde::{Deserialize, Serialize};

use super::Root;
use super::object::Identity;
use super::root::ancestors;
use crate::effects::Evidence;
use crate::model::Bytes;
use crate::sys::{Access, File, Kind};

/// The witness of an append. It is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Append {
    pub(super) path: String,
    #[serde(flatten)]
    identity: Identity,
    /// The file's length before the append.
    pub(super) offset: u64,
    /// The file's change time before the append.
    changed: i64,
    pub(super) content: Bytes,
}

/// What recovery finds at the end of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tail {
    /// Our bytes are at the recorded offset.
    Ours,
    Untouched,
    /// The file ends in this many bytes, each of them ours or zero.
    Torn(usize),
    /// Someone else has changed the file.
    Foreign,
}

pub(super) fn prepare(root: &Root, path: &str, content: &Bytes) -> io::Result<Append> {
    let file = root.open_file(path, Access::Append)?;
    let stat = file.stat()?;
    if stat.kind != Kind::File {
        return Err(io::Error::other("it is not a file"));
    }
    // Otherwise a power cut could change what we are about to record, or take the file away.
    file.sync_all()?;
    root.sync_parents(ancestors(path).chain([path]))?;
    let (path, content, identity) = (path.to_owned(), content.clone(), Identity::of(&stat));
    Ok(Append { path, identity, offset: stat.len, changed: stat.changed, content })
}

pub(super) fn apply(root: &Root, append: &mut Append) -> Evidence {
    let (path, content) = (&append.path, &append.content.0);
    let opened = root.open_file(path, Access::Append).and_then(|file| Ok((file.stat()?, file)));
    let (before, file) = match opened {
        Ok((stat, file)) if Identity::of(&stat) == append.identity => (stat.len, file),
        Ok(_) => {
            let why = format!("{path:?} was replaced by someone else meanwhile");
            return Evidence::not_applied(why);
        }
        Err(error) => return Evidence::not_applied(format!("cannot open {path:?}: {error}")),
    };
    if content.is_empty() {
        return Evidence::applied("");
    }
    match file.append(content) {
        Ok(end) => append.offset = end.saturating_sub(content.len() as u64),
        Err(error) => {
            let reason = format!("cannot append to {path:?}: {error}");
            return match roll_back(&*file, before, content) {
                Ok(true) => Evidence::not_applied(reason),
                Ok(false) | Err(_) => Evidence::unknown(reason),
            };
        }
    }
    // Otherwise a power cut could take the bytes after we have reported them.
    match file.sync_data().and_then(|()| read(&*file, append.offset, content.len())) {
        Ok(found) if found == *content => Evidence::applied(""),
        Ok(_) => Evidence::unknown(format!("{path:?} does not read back as it was written")),
        Err(error) => Evidence::unknown(format!("cannot make {path:?} durable: {error}")),
    }
}

/// Removes the bytes that were written before the disk filled up, unless other bytes follow them.
fn roll_back(file: &dyn File, before: u64, content: &[u8]) -> io::Result<bool> {
    let piece = read(file, before, content.len() + 1)?;
    if !content.starts_with(&piece) {
        return Ok(false);
    }
    if !piece.is_empty() {
        file.set_len(before)?;
        file.sync_data()?; // Otherwise a power cut could bring the piece back after `failed`.
    }
    Ok(true)
}

pub(super) fn recover(root: &Root, append: &Append, may_finish: bool) -> io::Result<Evidence> {
    let Append { path, offset, content: Bytes(content), .. } = append;
    let unknown = |why: String| Ok(Evidence::unknown(why));
    if root.stat(path)?.is_none_or(|stat| Identity::of(&stat) != append.identity) {
        return unknown(format!("{path:?} has been moved or replaced since"));
    }
    let file = root.open_file(path, if may_finish { Access::ReadWrite } else { Access::Read })?;
    let stat = file.stat()?;
    let untouched = (stat.len, stat.changed) == (*offset, append.changed);
    let found = read(&*file, *offset, content.len() + 1)?;
    let (written, reason) = match classify(content, &found, untouched) {
        Tail::Untouched => {
            let why = "it stopped before the append, and the file was untouched";
            return Ok(Evidence::not_applied(why));
        }
        Tail::Foreign => {
            return unknown(format!(
                "{path:?} has been changed since, and our bytes are not where they would be"
            ));
        }
        Tail::Torn(_) if !may_finish => {
            return unknown(format!("it stopped halfway through appending to {path:?}"));
        }
        Tail::Torn(len) => (len, "it stopped halfway through the append, which was finished"),
        Tail::Ours => (content.len(), "it stopped after the append, which was found in place"),
    };
    if may_finish {
        // Bytes that read back correctly are written again, since a failed sync may have lost them.
        file.write_at(*offset, &content[..written])?;
        // The rest is appended, so that it cannot overwrite what another writer has just added.
        if written < content.len()
            && root.open_file(path, Access::Append)?.append(&content[written..])?
                != offset + content.len() as u64
        {
            return unknown(format!(
                "someone else appended to {path:?} in the middle of our bytes"
            ));
        }
        file.sync_data()?; // Otherwise a power cut could take the bytes after the verdict.
    }
    Ok(Evidence::applied(reason))
}

/// `found` is the file from the recorded offset on, up to one byte more than `content`.
fn classify(content: &[u8], found: &[u8], untouched: bool) -> Tail {
    // After a power cut, an append can come back at its full length with zeros for content.
    let is_piece = || found.iter().zip(content).all(|(found, ours)| found == ours || *found == 0);
    match found.len() {
        _ if found.starts_with(content) => Tail::Ours,
        0 if untouched => Tail::Untouched,
        // It may have been appended and then cut off again, as by log rotation.
        0 => Tail::Foreign,
        len if len <= content.len() && is_piece() => Tail::Torn(len),
        _ => Tail::Foreign,
    }
}

fn read(file: &dyn File, offset: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let read = file.read_at(offset, &mut bytes)?;
    bytes.truncate(read);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_that_the_file_can_end() {
        for (found, untouched, end) in [
            (&b"abc"[..], false, Tail::Ours),
            (b"abcX", false, Tail::Ours),
            (b"", true, Tail::Untouched),
            (b"", false, Tail::Foreign),
            (b"ab", false, Tail::Torn(2)),
            (b"\0\0\0", false, Tail::Torn(3)),
            (b"a\0c", false, Tail::Torn(3)),
            (b"\0\0\0X", false, Tail::Foreign),
            (b"aX", false, Tail::Foreign),
        ] {
            assert_eq!(classify(b"abc", found, untouched), end, "{found:?}");
        }
    }
}
