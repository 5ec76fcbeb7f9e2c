//! Bounds the space that tracking takes, with no one running a prune.

use std::io;
use std::path::Path;

use super::calls::Calls;
use super::index::field;
use super::pack::PACK;
use crate::error::{Error, IoContext as _, Result};
use crate::model::Digest;
use crate::store::Store;
use crate::sys::{Access, Dir, File, Lock, if_present, now, unless_present};
use crate::wait::WaitLimit;

const LIMIT_VARIABLE: &str = "ACTION_JOURNAL_UNDO_MIB";
const DEFAULT_MIB: u32 = 2048;

/// Lists the records, oldest first: each one's blob, its size, and the total size so far.
const LEDGER: &str = "records";
const ROW: usize = 48;

/// A small blob still takes a block of the disk.
const BLOCK_BYTES: u64 = 4096;

const DAY_NANOS: i64 = 24 * 3600 * 1_000_000_000;
const UNUSED_DAYS: i64 = 30;

/// In bytes. It is the limit on all records together, and on the files of one workspace.
pub(super) fn limit() -> Result<u64> {
    let given = std::env::var_os(LIMIT_VARIABLE).filter(|value| !value.is_empty());
    let parsed = given.as_ref().map_or(Some(DEFAULT_MIB), |it| it.to_str()?.trim().parse().ok());
    parsed.filter(|&mib| mib > 0).map(|mib| u64::from(mib) << 20).ok_or_else(|| {
        let message = format!("{LIMIT_VARIABLE} is {:?}", given.unwrap_or_default());
        Error::invalid(
            message,
            "set it to a whole number of MiB above 0, such as 4096, or unset it",
        )
    })
}

/// Waits for the lock of a file or a folder. `None` if the wait is over first.
pub(super) fn lock(
    dir: &dyn Dir,
    (name, access): (&str, Access),
    wait: &WaitLimit,
) -> io::Result<Option<Box<dyn File>>> {
    let file = dir.open_for_locks(name, access)?;
    Ok(wait.until(|| file.try_lock(&Lock::Whole))?.then_some(file))
}

/// Counts a new record, and drops the oldest others if the limit is passed.
pub(super) fn count_record(
    (area, path): (&dyn Dir, &Path),
    store: &dyn Store,
    (blob, bytes): (Digest, u64),
    (limit, wait): (u64, &WaitLimit),
) -> Result<()> {
    let path = &path.join(LEDGER);
    let row = |blob: Digest, bytes: u64, total: u64| {
        [&blob.to_bytes()[..], &bytes.to_le_bytes(), &total.to_le_bytes()].concat()
    };
    let append = || {
        unless_present(area.create(LEDGER, 0o600))?;
        let file = lock(area, (LEDGER, Access::ReadWrite), wait)?.ok_or(io::ErrorKind::TimedOut)?;
        let (end, mut last) = (file.stat()?.len / ROW as u64 * ROW as u64, [0; ROW]);
        file.read_at(end.saturating_sub(ROW as u64), &mut last[..ROW.min(end as usize)])?;
        let bytes = bytes.next_multiple_of(BLOCK_BYTES);
        let total = u64::from_le_bytes(field(&last, 40)).saturating_add(bytes);
        file.write_at(end, &row(blob, bytes, total))?;
        let mut rows = vec![0; if total > limit { end as usize + ROW } else { 0 }];
        file.read_at(0, &mut rows).map(|_| (file, rows))
    };
    let (file, rows) = append().doing("write to", path)?;
    if rows.is_empty() {
        return Ok(());
    }

    // It drops a little more than it must, so that the next call need not.
    let (mut kept, mut total) = (Vec::new(), 0_u64);
    for row in rows.chunks_exact(ROW).rev() {
        let blob = blake3::Hash::from_bytes(field(row, 0)).into();
        total = total.saturating_add(u64::from_le_bytes(field(row, 32)));
        match kept.is_empty() || total <= limit - limit / 8 {
            true => kept.push((blob, u64::from_le_bytes(field(row, 32)))),
            false => store.remove_blob(blob)?,
        }
    }
    let (mut rows, mut total) = (Vec::new(), 0_u64);
    for (blob, bytes) in kept.into_iter().rev() {
        total = total.saturating_add(bytes);
        rows.extend(row(blob, bytes, total));
    }
    file.write_at(0, &rows).and_then(|()| file.set_len(rows.len() as u64)).doing("write to", path)
}

/// Removes the snapshots that have long been unused, and then the least recently used until the
/// rest take at most `limit`. `current` is spared. `name_of` gives the folder of a root's snapshot.
pub(super) fn remove_old_snapshots(
    snapshots: &dyn Dir,
    calls: &Calls,
    (current, name_of): (&str, fn(&str) -> String),
    limit: u64,
) -> io::Result<()> {
    let mut others = Vec::new();
    for name in snapshots.list()?.into_iter().filter(|name| name != current) {
        let Ok(dir) = snapshots.open_dir(&name) else { continue };
        let Some(folder) = dir.stat(".")? else { continue };
        let pack = dir.stat(PACK)?;
        let used = folder.changed.max(pack.map_or(0, |pack| pack.changed));
        others.push((used, pack.map_or(0, |pack| pack.len), name, dir));
    }
    others.sort_by_key(|(used, ..)| std::cmp::Reverse(*used));
    let (now, mut total) = (now().wall.as_nanosecond() as i64, 0);
    for (used, bytes, name, dir) in others {
        total += bytes;
        if total <= limit && now - used < UNUSED_DAYS * DAY_NANOS {
            continue;
        }
        let no_wait = WaitLimit::new(Default::default());
        let Some(_held) = lock(&*dir, (".", Access::Read), &no_wait)? else { continue };
        let mut open = calls.all()?;
        open.retain(|call| name_of(&call.root) == name);
        if open.iter().any(|call| now - (call.began_at.as_nanosecond() as i64) < DAY_NANOS) {
            continue;
        }
        open.iter().try_for_each(|call| calls.remove(&call.op))?;
        dir.list()?.iter().try_for_each(|file| if_present(dir.remove_file(file)).map(drop))?;
        if_present(snapshots.remove_dir(&name))?;
    }
    Ok(())
}
