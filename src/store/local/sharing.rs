//! Lets processes share syncs, by having one at a time sync what all of them have written.
//!
//! It is advice only. Whoever has waited its few pauses syncs anyway, so a stopped process slows the
//! others and blocks none of them.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::LocalStore;
use super::log::Seq;
use crate::error::Result;
use crate::store::locks::Role;
use crate::wait::lock;

const MOST_PAUSES: usize = 8;
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct Sharing(Mutex<Habit>);

#[derive(Clone, Copy, Debug, Default)]
struct Habit {
    /// The last record that this handle has appended.
    last: Seq,
    /// Whether another has appended between this handle's last two appends.
    has_company: bool,
    sync_time: Duration,
}

impl Sharing {
    pub(super) fn note_appended(&self, first: Seq, last: Seq) {
        let mut habit = lock(&self.0);
        habit.has_company = habit.last != Seq::default() && habit.last.next() != first;
        habit.last = last;
    }

    pub(super) fn has_company(&self) -> bool {
        lock(&self.0).has_company
    }
}

impl LocalStore {
    /// Returns once record `seq` is durable, by this process's sync or by another's.
    #[cfg_attr(test, track_caller)]
    pub(super) fn make_durable_in_company(&self, seq: Seq) -> Result<()> {
        let Habit { has_company, sync_time, .. } = *lock(&self.sharing.0);
        let Some(commit) = &self.commit else { return Ok(()) };
        if !has_company {
            return commit.wait_without_mark(seq);
        }
        let mut turn = None;
        for _ in 0..MOST_PAUSES {
            let is_covered = self.mark.seq() >= seq;
            if !is_covered {
                turn = self.locks.try_become(Role::Syncer).ok().flatten();
            }
            if is_covered || turn.is_some() {
                self.read_ahead();
                break;
            }
            std::thread::sleep(sync_time.min(LONGEST_PAUSE));
        }
        let start = Instant::now();
        commit.wait_for(seq)?;
        if turn.is_some() {
            lock(&self.sharing.0).sync_time = (3 * sync_time + start.elapsed()) / 4;
        }
        Ok(())
    }

    /// Learns what others have appended and synced. Whatever fails here will again when it matters.
    pub(super) fn read_ahead(&self) {
        let marked = self.mark.read();
        if let (Ok(()), Some(commit)) = (self.with_view(|_| Ok(())), &self.commit) {
            commit.note_mark(marked);
        }
    }
}
