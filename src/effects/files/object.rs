//! What a path holds, in enough detail to recognize it later and to make it again.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::Root;
use crate::model::{Bytes, Digest};
use crate::sys::{self, Access, File, FileReader, Kind, Stat};

/// A file, a folder or a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Object {
    #[serde(flatten)]
    pub(crate) content: Content,
    #[serde(flatten)]
    pub(super) identity: Identity,
    /// These are recorded for an object that is replaced or deleted, so that an undo can restore it.
    /// They are also recorded for a replacement whose attributes differ from the old file's.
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

/// Tells one object from another. It leaves out the device number, which can change at a reboot.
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

/// How the object at a path compares with a recorded object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Observation {
    Absent,
    /// The recorded object itself, even if its content has changed.
    Same,
    /// Another object with the same content.
    SameContent,
    Other,
}

impl Identity {
    pub(super) fn of(stat: &Stat) -> Self {
        Self { inode: stat.inode, born: stat.born }
    }
}

impl Object {
    /// Reads what is at `path`, hashing a file in bounded memory.
    pub(super) fn read(root: &Root, path: &str) -> io::Result<Option<Self>> {
        let Some(mut stat) = root.stat(path)? else { return Ok(None) };
        let content = match stat.kind {
            Kind::Dir => Content::Dir,
            Kind::Special => Content::Special,
            Kind::Link => {
                let target = root.read_link(path)?.into_os_string().into_string();
                let target = target.map_err(|_| io::Error::other("its target is not UTF-8"))?;
                Content::Link { target }
            }
            Kind::File => {
                let file = root.open_file(path, Access::Read)?;
                stat = file.stat()?;
                let (blake3, bytes) = hash(FileReader::whole(file))?;
                Content::File { blake3, bytes }
            }
        };
        Ok(Some(Self { content, identity: Identity::of(&stat), attributes: None }))
    }

    pub(super) fn observe(&self, root: &Root, path: &str) -> io::Result<Observation> {
        let Some(stat) = root.stat(path)? else { return Ok(Observation::Absent) };
        let same_identity = Identity::of(&stat) == self.identity;
        // Inode numbers are reused, so without a birth time the content must match too.
        if same_identity && self.identity.born.is_some() {
            return Ok(Observation::Same);
        }
        Ok(match (self.content.is_at(root, path)?, same_identity) {
            (true, true) => Observation::Same,
            (true, false) => Observation::SameContent,
            (false, _) => Observation::Other,
        })
    }
}

/// Whether an error means that the system will not let us do something, rather than that it failed.
pub(super) fn is_not_allowed(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    // An owner that this user namespace does not know is an invalid argument.
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported)
}

fn allowed(result: io::Result<()>) -> io::Result<bool> {
    result
        .map(|()| true)
        .or_else(|error| if is_not_allowed(&error) { Ok(false) } else { Err(error) })
}

/// The digest and the length of all that `reader` yields.
pub(super) fn hash(reader: impl io::Read) -> io::Result<(Digest, u64)> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(reader)?;
    Ok((hasher.finalize().into(), hasher.count()))
}

impl Content {
    pub(super) fn of_bytes(bytes: &[u8]) -> Self {
        Self::File { blake3: Digest::of(bytes), bytes: bytes.len() as u64 }
    }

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
        Ok(Object::read(root, path)?.is_some_and(|found| found.content == *self))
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

    /// Whether it admits fewer than its folder does, in a way that its mode does not show.
    pub(super) fn has_own_limits(&self) -> bool {
        self.extended.iter().any(|(name, value)| sys::is_limit_beyond_mode(name, &value.0))
    }

    /// Like `apply_to`, but the file stays ours if we may not give it to its owner.
    pub(super) fn restore_to(&self, file: &dyn File) -> io::Result<()> {
        let Stat { uid, gid, .. } = file.stat()?;
        if (uid, gid) == (self.uid, self.gid) {
            return self.apply_to(file);
        }
        let mut nearest = self.clone();
        if !allowed(file.set_owner(self.uid, self.gid))? {
            // The old rights must not pass to another user or group.
            (nearest.uid, nearest.mode) = (uid, self.mode & !0o6000);
            if !allowed(file.set_owner(uid, self.gid))? {
                (nearest.gid, nearest.mode) = (gid, nearest.mode & (!0o70 | (self.mode & 7) << 3));
            }
        }
        nearest.apply_to(file)
    }

    /// Sets the owner first, since changing it clears other attributes. Sets the mode last, since it
    /// may take away our right to set the rest.
    pub(super) fn apply_to(&self, file: &dyn File) -> io::Result<()> {
        let explain = |what: &str, error: io::Error| {
            io::Error::new(error.kind(), format!("its {what} cannot be kept: {error}"))
        };
        let present = Self::read(file)?;
        if (present.uid, present.gid) != (self.uid, self.gid) {
            file.set_owner(self.uid, self.gid).map_err(|error| explain("owner", error))?;
        }
        // A new file inherits its folder's access list, which may allow more than the old one did.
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
