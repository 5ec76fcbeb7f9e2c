//! Content too large for a record. Each blob is a file named by its BLAKE3 hash.

use std::io::{self, Read};

use super::folder::{BLOBS, JournalFolder};
use crate::error::{Error, IoContext, Result, unless_damaged};
use crate::model::{Digest, OperationId};
use crate::store::interface::VerifyingReader;
use crate::store::locks::Locks;
use crate::sys::{self, Access, FileReader, if_present};

/// Writes even if the blob exists, since the existing file may be damaged or not yet durable.
pub(super) fn put(
    folder: &JournalFolder,
    locks: &Locks,
    owner: &OperationId,
    content: &mut dyn Read,
) -> Result<Digest> {
    let path = folder.path.join(BLOBS);
    let dir = folder.dir.open_dir(BLOBS).doing("open", &path)?;
    let mut digest = Digest::of(b"");
    sys::install(&*dir, &temporary_name(owner), |file| {
        digest = sys::fill(file, content)?.0.into();
        // Pin before the rename. Otherwise a sweep could remove it as an old blob of that name.
        locks.pin(Some(owner), digest).map_err(io::Error::other)?;
        Ok(digest.to_string())
    })
    .doing("write to", &path)?;
    Ok(digest)
}

pub(super) fn open(folder: &JournalFolder, digest: Digest) -> Result<Box<dyn Read + Send>> {
    let path = folder.path.join(BLOBS).join(digest.to_string());
    let file =
        folder.dir.open_dir(BLOBS).and_then(|dir| dir.open(&digest.to_string(), Access::Read));
    let Some(file) = if_present(file).doing("open", &path)? else {
        return Err(Error::missing(&path));
    };
    Ok(VerifyingReader::boxed(FileReader::whole(file), digest, path.display().to_string()))
}

/// The whole of a blob, or `None` if it is missing or altered.
pub(super) fn read_if_intact(folder: &JournalFolder, digest: Digest) -> Result<Option<Vec<u8>>> {
    let Some(mut blob) = unless_damaged(open(folder, digest))? else { return Ok(None) };
    let mut content = Vec::new();
    match blob.read_to_end(&mut content) {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(None),
        read => read
            .map(|_| Some(content))
            .doing("read", &folder.path.join(BLOBS).join(digest.to_string())),
    }
}

pub(super) fn list(folder: &JournalFolder) -> Result<impl Iterator<Item = Digest>> {
    let names = folder.dir.open_dir(BLOBS).and_then(|dir| dir.list());
    let names = if_present(names).doing("list", &folder.path.join(BLOBS))?;
    Ok(names.into_iter().flatten().filter_map(|name| Digest::from_hex(name.as_bytes())))
}

/// Returns the blob's size. If a power cut undoes the removal, the next sweep repeats it.
pub(super) fn remove(folder: &JournalFolder, digest: Digest) -> Result<u64> {
    let name = digest.to_string();
    let removed = folder.dir.open_dir(BLOBS).and_then(|dir| {
        let size = dir.stat(&name)?.map_or(0, |stat| stat.len);
        if_present(dir.remove_file(&name)).map(|_| size)
    });
    removed.doing("remove", &folder.path.join(BLOBS).join(name))
}

pub(super) fn discard_partial(folder: &JournalFolder, owner: &OperationId) -> Result<()> {
    let removed =
        folder.dir.open_dir(BLOBS).and_then(|dir| dir.remove_file(&temporary_name(owner)));
    if_present(removed).map(drop).doing("tidy", &folder.path.join(BLOBS))
}

/// Every attempt uses the same name, so that a retry replaces what a killed writer left.
fn temporary_name(owner: &OperationId) -> String {
    format!("{:.32}.tmp", Digest::of(owner.as_str().as_bytes()))
}
