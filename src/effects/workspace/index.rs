//! What each path of a workspace held at the last scan. It is used as it is read, without parsing.
//!
//! The file `index` has a block for each folder. The file `recent` has the blocks that have changed
//! since, so a small change to a large workspace writes little. Numbers are little-endian.
//!
//! ```text
//! file:   magic[8]  base's checksum[32]  scan:i64  pack's length:u64  block…  checksum[32]
//! block:  length:u32  exclusion:u8  stamp:u64  path's length:u32  path  entry…
//! entry:  kind:u8  exclusion:u8  mode:u16  stamp:u64  offset:u64  length:u32  blake3[32]
//!         name's length:u16  name  NUL
//! ```

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::CStr;
use std::io;

use serde::{Deserialize, Serialize};

use super::pack::Packed;
use crate::model::Exclusion;
use crate::sys::{self, Access, Dir, Rename, if_present};

pub(super) const BASE: &str = "index";
const RECENT: &str = "recent";
const TEMPORARY: &str = "index.tmp";

const MAGIC: &[u8; 8] = b"ajindex1";
const FILE_HEADER: usize = 56;
const BLOCK_HEADER: usize = 17;
const ENTRY_HEADER: usize = 58;

/// The stamp of something that must be read again, whatever its status says.
pub(super) const UNTRUSTED: u64 = 0;

/// Each is stored as its position here, counted from 1.
const EXCLUSIONS: [Exclusion; 6] = {
    use Exclusion::{Generated, NotUtf8, Repository, Special, TooLarge, Unreadable};
    [Repository, Generated, TooLarge, Unreadable, Special, NotUtf8]
};

/// What a path holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Node {
    File { mode: u16, copy: Packed },
    Link { target: Packed },
    Dir { mode: u16 },
    Excluded(Exclusion),
}

#[derive(Clone, Debug)]
pub(super) struct Entry<'a> {
    pub(super) name: Cow<'a, CStr>,
    /// A hash of the status that it had when it was read.
    pub(super) stamp: u64,
    pub(super) node: Node,
}

/// One folder, with its entries in the order of their names. An excluded folder has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Block<'a>(pub(super) &'a [u8]);

/// The two files, once their checksums are verified.
#[derive(Debug, Default)]
pub(super) struct Index {
    base: Vec<u8>,
    recent: Vec<u8>,
}

impl Node {
    pub(super) fn copy(self) -> Option<Packed> {
        match self {
            Self::File { copy, .. } | Self::Link { target: copy } => Some(copy),
            Self::Dir { .. } | Self::Excluded(_) => None,
        }
    }

    pub(super) fn exclusion(self) -> Option<Exclusion> {
        if let Self::Excluded(why) = self { Some(why) } else { None }
    }

    pub(super) fn is_dir(self) -> bool {
        matches!(self, Self::Dir { .. })
    }
}

impl Index {
    /// An index that is missing or damaged, or that names more than the pack has, is empty.
    pub(super) fn load(workspace: &dyn Dir, pack_len: u64) -> io::Result<Self> {
        let is_usable = |file: &Vec<u8>| {
            let Some((body, checksum)) = file.split_last_chunk::<32>() else { return false };
            body.len() >= FILE_HEADER
                && body.starts_with(MAGIC)
                && blake3::hash(body) == *checksum
                && u64::from_le_bytes(field(body, 48)) <= pack_len
        };
        let Some(base) = read_file(workspace, BASE)?.filter(is_usable) else {
            return Ok(Self::default());
        };
        let recent = read_file(workspace, RECENT)?.filter(is_usable);
        let recent = recent.filter(|recent| base.ends_with(&recent[8..40])).unwrap_or_default();
        Ok(Self { base, recent })
    }

    /// The scan that wrote it, or `None` if it is empty.
    pub(super) fn scan(&self) -> Option<i64> {
        let newest = [&self.recent, &self.base].into_iter().find(|file| !file.is_empty())?;
        Some(i64::from_le_bytes(field(newest, 40)))
    }

    /// By path. It may include folders that are gone, so follow only the entries of their parents.
    pub(super) fn blocks(&self) -> HashMap<&[u8], Block<'_>> {
        let blocks = blocks_in(&self.base).chain(blocks_in(&self.recent));
        blocks.map(|block| (block.path(), block)).collect()
    }

    /// Replaces the index with `blocks`, which are those of every folder.
    pub(super) fn save(
        &self,
        workspace: &dyn Dir,
        blocks: &[Block<'_>],
        (scan, pack_len): (i64, u64),
    ) -> io::Result<()> {
        let encode = |base: &[u8], blocks: &[Block<'_>]| {
            let mut file = [MAGIC, base, &scan.to_le_bytes(), &pack_len.to_le_bytes()].concat();
            blocks.iter().for_each(|block| file.extend_from_slice(block.0));
            let checksum = blake3::hash(&file);
            file.extend_from_slice(checksum.as_bytes());
            file
        };
        let is_in_base = |block: &&Block<'_>| self.base.as_ptr_range().contains(&block.0.as_ptr());
        let recent: Vec<_> = blocks.iter().filter(|block| !is_in_base(block)).copied().collect();
        let bytes = |blocks: &[Block<'_>]| blocks.iter().map(|block| block.0.len()).sum::<usize>();
        let obsolete = self.base.len().saturating_sub(bytes(blocks) - bytes(&recent));
        if self.base.is_empty() || bytes(&recent).max(obsolete) > self.base.len() / 8 + (64 << 10) {
            return sys::install(workspace, TEMPORARY, |file| {
                file.write_at(0, &encode(&[0; 32], blocks)).map(|()| BASE.to_owned())
            });
        }
        // No sync. If a power cut loses it, the next scan finds the same changes again.
        if_present(workspace.remove_file(TEMPORARY))?;
        let file = workspace.create(TEMPORARY, 0o600)?;
        file.write_at(0, &encode(&self.base[self.base.len() - 32..], &recent))?;
        workspace.rename(TEMPORARY, workspace, RECENT, Rename::Replace)
    }
}

/// The whole of one of the journal's own files, if it exists.
pub(super) fn read_file(dir: &dyn Dir, name: &str) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = if_present(dir.open(name, Access::Read))? else { return Ok(None) };
    let mut bytes = vec![0; file.stat()?.len as usize];
    let len = file.read_at(0, &mut bytes)?;
    bytes.truncate(len);
    Ok(Some(bytes))
}

fn blocks_in(file: &[u8]) -> impl Iterator<Item = Block<'_>> {
    let mut rest = file.get(FILE_HEADER..file.len().saturating_sub(32)).unwrap_or_default();
    std::iter::from_fn(move || {
        let len = u32::from_le_bytes(*rest.first_chunk()?);
        rest.split_off(..len as usize).map(Block)
    })
}

impl<'a> Block<'a> {
    pub(super) fn encode(
        path: &str,
        stamp: u64,
        exclusion: Option<Exclusion>,
        entries: &[Entry<'_>],
    ) -> Vec<u8> {
        let mut block = vec![0, 0, 0, 0, encode_exclusion(exclusion)];
        block.extend(stamp.to_le_bytes());
        block.extend((path.len() as u32).to_le_bytes());
        block.extend(path.as_bytes());
        for Entry { name, stamp, node } in entries {
            let (kind, mode) = match *node {
                Node::File { mode, .. } => (b'f', mode),
                Node::Link { .. } => (b'l', 0),
                Node::Dir { mode } => (b'd', mode),
                Node::Excluded(_) => (b'x', 0),
            };
            let (copy, name) = (node.copy(), name.to_bytes_with_nul());
            block.extend([kind, encode_exclusion(node.exclusion())]);
            block.extend(mode.to_le_bytes());
            block.extend(stamp.to_le_bytes());
            block.extend(copy.map_or(0, |copy| copy.offset).to_le_bytes());
            block.extend(copy.map_or(0, |copy| copy.len).to_le_bytes());
            block.extend(copy.map_or([0; 32], |copy| copy.blake3.to_bytes()));
            block.extend((name.len() as u16).to_le_bytes());
            block.extend(name);
        }
        let len = block.len() as u32;
        block[..4].copy_from_slice(&len.to_le_bytes());
        block
    }

    pub(super) fn exclusion(self) -> Option<Exclusion> {
        decode_exclusion(self.0[4])
    }

    pub(super) fn stamp(self) -> u64 {
        u64::from_le_bytes(field(self.0, 5))
    }

    fn path(self) -> &'a [u8] {
        &self.0[BLOCK_HEADER..][..u32::from_le_bytes(field(self.0, 13)) as usize]
    }

    pub(super) fn entries(self) -> impl Iterator<Item = Entry<'a>> {
        let mut rest = &self.0[BLOCK_HEADER + self.path().len()..];
        std::iter::from_fn(move || {
            let head = rest.split_off(..ENTRY_HEADER)?;
            let name = rest.split_off(..usize::from(u16::from_le_bytes(field(head, 56))))?;
            let mode = u16::from_le_bytes(field(head, 2));
            let copy = Packed {
                offset: u64::from_le_bytes(field(head, 12)),
                len: u32::from_le_bytes(field(head, 20)),
                blake3: blake3::Hash::from_bytes(field(head, 24)).into(),
            };
            let node = match head[0] {
                b'f' => Node::File { mode, copy },
                b'l' => Node::Link { target: copy },
                b'd' => Node::Dir { mode },
                _ => Node::Excluded(decode_exclusion(head[1])?),
            };
            let name = Cow::Borrowed(CStr::from_bytes_with_nul(name).ok()?);
            Some(Entry { name, stamp: u64::from_le_bytes(field(head, 4)), node })
        })
    }
}

pub(super) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the field lies within its header")
}

fn encode_exclusion(exclusion: Option<Exclusion>) -> u8 {
    EXCLUSIONS.iter().position(|known| Some(*known) == exclusion).map_or(0, |at| at as u8 + 1)
}

fn decode_exclusion(code: u8) -> Option<Exclusion> {
    EXCLUSIONS.get(usize::from(code).checked_sub(1)?).copied()
}
