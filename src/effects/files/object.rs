//! What a path holds, in enough detail to recognize it later and to make it again.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::Root;
use crate::model::{Bytes, Digest};
use crate::sys::{Access, File, FileReader, Kind, Stat};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Object {
    #[serde(flatten)]
    pub(crate) content: Content,
    #[serde(flatten)]
    pub(super) identity: Identity,
    /// Recorded for what is replaced or deleted, so that undoing can bring it back as it was.
    /// Also for a replacement, if they differ from those of the file that it replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) attributes: Option<Attributes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Content {
    File {
        blake3: Digest,
        bytes: u64,
    },
    Link {
        target: String,
    },
    Dir,
    /// A pipe, a socket or a device. No effect touches one.
    Special,
}

/// Without the device number, which can change at a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    inode: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    born: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Attributes {
    pub(super) mode: u32,
    uid: u32,
    gid: u32,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    extended: BTreeMap<String, Bytes>,
}

/// What is found at a path, as against an object on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sight {
    Absent,
    /// That very object, whatever it holds by now.
    Same,
    /// Another object with its content.
    Alike,
    Other,
}

impl Identity {
    pub(super) fn of(stat: &Stat) -> Self {
        Self { inode: stat.inode, born: stat.born }
    }
}

/// Reads what is at `path`, hashing a file in bounded memory.
pub(crate) fn look(root: &Root, path: &str) -> io::Result<Option<Object>> {
    let Some(mut stat) = root.stat(path)? else { return Ok(None) };
    let content = match stat.kind {
        Kind::Dir => Content::Dir,
        Kind::Special => Content::Special,
        Kind::Link => {
            let (dir, name) = root.locate(path)?;
            let target = dir.read_link(name)?.into_os_string().into_string();
            Content::Link {
                target: target.map_err(|_| io::Error::other("its target is not UTF-8"))?,
            }
        }
        Kind::File => {
            let file = root.open_file(path, Access::Read)?;
            stat = file.stat()?;
            let mut hasher = blake3::Hasher::new();
            hasher.update_reader(FileReader::whole(file))?;
            Content::File { blake3: hasher.finalize().into(), bytes: hasher.count() }
        }
    };
    Ok(Some(Object { content, identity: Identity::of(&stat), attributes: None }))
}

impl Object {
    pub(super) fn sight(&self, root: &Root, path: &str) -> io::Result<Sight> {
        let Some(stat) = root.stat(path)? else { return Ok(Sight::Absent) };
        let same_identity = Identity::of(&stat) == self.identity;
        // Inode numbers are reused, so without a birth time the content must match too.
        if same_identity && self.identity.born.is_some() {
            return Ok(Sight::Same);
        }
        Ok(match (self.content.is_at(root, path)?, same_identity) {
            (true, true) => Sight::Same,
            (true, false) => Sight::Alike,
            (false, _) => Sight::Other,
        })
    }
}

impl Content {
    /// A file's length.
    pub(crate) fn len(&self) -> Option<u64> {
        if let Self::File { bytes, .. } = self { Some(*bytes) } else { None }
    }

    pub(crate) fn is_at(&self, root: &Root, path: &str) -> io::Result<bool> {
        if let Self::File { bytes, .. } = self
            && root.stat(path)?.is_none_or(|stat| stat.len != *bytes)
        {
            return Ok(false);
        }
        Ok(look(root, path)?.is_some_and(|found| found.content == *self))
    }
}

impl Attributes {
    pub(super) fn read(file: &dyn File) -> io::Result<Self> {
        let Stat { mode, uid, gid, .. } = file.stat()?;
        // The kernel derives these from the content and the inode.
        let derived = |name: &str| matches!(name, "security.ima" | "security.evm");
        let extended = file.extended_attributes()?.into_iter().filter(|(name, _)| !derived(name));
        Ok(Self { mode, uid, gid, extended: extended.map(|(name, v)| (name, Bytes(v))).collect() })
    }

    /// The owner goes first, since changing it clears other attributes, and the mode last, since it
    /// may take away our right to set the rest.
    pub(super) fn give_to(&self, file: &dyn File) -> io::Result<()> {
        let explain = |what: &str, error: io::Error| {
            io::Error::new(error.kind(), format!("its {what} cannot be kept: {error}"))
        };
        let present = Self::read(file)?;
        if (present.uid, present.gid) != (self.uid, self.gid) {
            file.set_owner(self.uid, self.gid).map_err(|error| explain("owner", error))?;
        }
        // A new file inherits its folder's access list, which may let in more than the old one did.
        let inherited = present.extended.keys().filter(|name| name.starts_with("system.posix_acl"));
        for name in self.extended.keys().chain(inherited) {
            let wanted = self.extended.get(name);
            if wanted != present.extended.get(name) {
                let set = file.set_extended_attribute(name, wanted.map(|value| &*value.0));
                set.map_err(|error| explain(&format!("attribute {name}"), error))?;
            }
        }
        file.set_mode(self.mode).map_err(|error| explain("mode", error))
    }
}
