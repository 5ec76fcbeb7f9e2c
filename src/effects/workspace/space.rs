//! Bounds the space that tracking takes, with no one running a prune.

use std::io;
use std::path::Path;

use super::calls::{Calls, OpenCall, name_of};
use super::index::field;
use crate::error::{Error, IoContext as _, Result};
use crate::model::Digest;
use crate::store::Store;
use crate::sys::{Access, DIRECTORY_LOCK, Dir, File, Lock, Stat, if_present, now, unless_present};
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

/// For this long, a call whose end nobody has seen keeps its snapshot from being removed.
const OPEN_DAYS: i64 = 7;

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
/// rest take at most `limit`. One that is in use is spared. Returns how many bytes that frees.
pub(super) fn remove_old_snapshots(
    snapshots: &dyn Dir,
    calls: &Calls,
    limit: u64,
) -> io::Result<u64> {
    let mut all = Vec::new();
    for name in snapshots.list()? {
        let Ok(dir) = snapshots.open_dir(&name) else { continue };
        let mut stats = dir.list()?.into_iter().filter_map(|file| dir.stat(&file).transpose());
        let add = |(used, bytes): (i64, u64), stat: io::Result<Stat>| {
            stat.map(|stat| (used.max(stat.changed), bytes + stat.len))
        };
        all.push((stats.try_fold((0, 0), add)?, name));
    }
    all.sort_unstable();
    let (now, mut total, mut freed) = (now().wall.as_nanosecond() as i64, 0, 0);
    let is_within = |days: i64, then: i64| now - then < days * DAY_NANOS;
    for ((used, bytes), name) in all.into_iter().rev() {
        if total + bytes <= limit && is_within(UNUSED_DAYS, used) {
            total += bytes;
            continue;
        }
        let Some(dir) = if_present(snapshots.open_dir(&name))? else { continue };
        let no_wait = WaitLimit::new(Default::default());
        let Some(held) = lock(&*dir, (".", Access::Read), &no_wait)? else { continue };
        let mut open = calls.all()?;
        open.retain(|call| name_of(&call.root) == name);
        let is_needed = |call: &OpenCall| {
            call.background.is_none() && is_within(OPEN_DAYS, call.began_at.as_nanosecond() as i64)
        };
        if open.iter().any(is_needed) {
            continue;
        }
        open.iter().try_for_each(|call| calls.remove(&call.op))?;
        // Once the lock's own file is gone, another process can take the lock.
        let mut files = dir.list()?;
        files.sort_by_key(|file| file == DIRECTORY_LOCK);
        files.iter().try_for_each(|file| if_present(dir.remove_file(file)).map(drop))?;
        let is_removed = || match if_present(snapshots.remove_dir(&name)) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(false),
            other => other.map(|_| true),
        };
        // On some of Windows' file systems, that file stays until it is closed.
        if !is_removed()? {
            drop(held);
            is_removed()?;
        }
        freed += bytes;
    }
    Ok(freed)
}
