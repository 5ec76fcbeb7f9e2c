//! The first pass of a [listing](super::listing): which operations match, and how many entries each has.
//!
//! It keeps 24 bytes for an operation, with the ID and fingerprint as 64-bit hashes under a random key.
//! Among a million operations, two hashes collide in about one listing out of 30 million.

use std::collections::HashSet;
use std::hash::{BuildHasher as _, RandomState};
use std::num::NonZeroU64;

use super::inspector::is_obsolete;
use super::query::Matched;
use super::retries::Retries;
use super::summary::{call_in, is_harmless_call};
use super::{Inspector, Query};
use crate::error::Error;
use crate::model::{Entry, OperationId, State};
use crate::store::{Cursor, Store};

/// Short sorted lists waste no memory, whereas a hash table can take three times as much. With fewer,
/// inserting would take much of the time at ten million operations.
const SHARDS: usize = 16_384;

/// More errors than this would tell the reader nothing new.
const MAX_ERRORS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct IdHash(u64);

pub(super) struct Selection {
    hasher: RandomState,
    shards: Vec<Vec<Candidate>>,
    pub(super) errors: Vec<Error>,
}

struct Candidate {
    key: IdHash,
    /// `None` if it can be no other operation's duplicate.
    fingerprint: Option<NonZeroU64>,
    entries: u32,
    state: State,
    matched: Matched,
}

const _: () = assert!(size_of::<Candidate>() == 24);

impl Inspector {
    /// The first pass. It selects the operations that may match.
    pub(super) fn select(&self, query: &Query) -> Selection {
        if !query.goes_by_state_alone() {
            return self.select_visiting(query, |_| {});
        }
        let mut selection = Selection::new();
        let key_of = selection.key_maker();
        let states = self.store.map_entries(Cursor::default(), move |entry| {
            Ok((!entry.id.is_internal()).then(|| (key_of(&entry.id), entry.state)))
        });
        for item in states {
            match item {
                Ok((key, state)) => selection.count(key, state).matched = Matched::ANY_ENTRY,
                Err(error) => selection.add_error(error),
            }
        }
        selection.keep(|it| query.may_match(it.matched, it.state));
        selection
    }

    /// Like [`select`](Self::select), and calls `visit` on every entry.
    pub(super) fn select_visiting(
        &self,
        query: &Query,
        mut visit: impl FnMut(&Entry),
    ) -> Selection {
        let mut selection = Selection::new();
        let mut retries = query.never_retried.then(Retries::default);
        for entry in self.entries() {
            match entry {
                Ok(entry) => {
                    visit(&entry);
                    retries.iter_mut().for_each(|retries| retries.add(&entry));
                    selection.add(&*self.store, query, &entry);
                }
                Err(error) => selection.add_error(error),
            }
        }
        let needless = retries.iter().flat_map(|retries| &retries.needless);
        let needless: HashSet<_> = needless.map(|id| selection.key(id)).collect();
        let matches =
            |it: &Candidate| query.may_match(it.matched, it.state) && !needless.contains(&it.key);
        match query.duplicates {
            true => selection.keep_duplicates(matches),
            false => selection.keep(matches),
        }
        selection
    }
}

impl Selection {
    fn new() -> Self {
        let shards = std::iter::repeat_with(Vec::new).take(SHARDS).collect();
        Self { hasher: RandomState::new(), shards, errors: Vec::new() }
    }

    pub(super) fn remove(&mut self, id: &OperationId) {
        if let (shard, Ok(at)) = self.find(self.key(id)) {
            shard.remove(at);
        }
    }

    pub(super) fn contains(&mut self, id: &OperationId) -> bool {
        self.find(self.key(id)).1.is_ok()
    }

    /// [`key`](Self::key), for another thread.
    pub(super) fn key_maker(&self) -> impl Fn(&OperationId) -> IdHash + Send + Sync + use<> {
        let hasher = self.hasher.clone();
        move |id| IdHash(hasher.hash_one(id))
    }

    fn key(&self, id: &OperationId) -> IdHash {
        IdHash(self.hasher.hash_one(id))
    }

    pub(super) fn operations(&self) -> usize {
        self.shards.iter().map(Vec::len).sum()
    }

    /// How many entries an operation has, for a second pass to count down.
    pub(super) fn entries(&mut self, key: IdHash) -> Option<&mut u32> {
        let (shard, at) = self.find(key);
        Some(&mut shard[at.ok()?].entries)
    }

    pub(super) fn add_error(&mut self, error: Error) {
        let is_new = self.errors.iter().all(|known| known.to_string() != error.to_string());
        if is_new && self.errors.len() < MAX_ERRORS {
            self.errors.push(error);
        }
    }

    fn find(&mut self, key: IdHash) -> (&mut Vec<Candidate>, Result<usize, usize>) {
        let shard = &mut self.shards[key.0 as usize % SHARDS];
        let at = shard.binary_search_by_key(&key, |candidate| candidate.key);
        (shard, at)
    }

    /// Counts one more entry of an operation.
    fn count(&mut self, key: IdHash, state: Option<State>) -> &mut Candidate {
        let (shard, at) = self.find(key);
        let at = at.unwrap_or_else(|at| {
            if shard.len() == shard.capacity() {
                shard.reserve_exact(shard.len() / 8 + 4);
            }
            let (state, matched) = (State::Unknown, Matched::default());
            shard.insert(at, Candidate { key, fingerprint: None, entries: 0, state, matched });
            at
        });
        let candidate = &mut shard[at];
        candidate.entries = candidate.entries.saturating_add(1);
        candidate.state = state.unwrap_or(candidate.state);
        candidate
    }

    fn add(&mut self, store: &(dyn Store + 'static), query: &Query, entry: &Entry) {
        let fingerprint = call_in(entry).map(|(_, it)| self.hasher.hash_one(it.as_str()));
        let candidate = self.count(self.key(&entry.op), entry.state);
        if entry.is_restatement() {
            (candidate.fingerprint, candidate.matched) = Default::default();
        }
        if let Some(fingerprint) = fingerprint {
            candidate.fingerprint =
                NonZeroU64::new(fingerprint).filter(|_| !is_harmless_call(entry));
        }
        if let Err(error) = query.match_entry(store, entry, &mut candidate.matched)
            && !is_obsolete(store, entry)
        {
            self.add_error(error);
        }
    }

    fn keep(&mut self, is_wanted: impl Fn(&Candidate) -> bool) {
        self.shards.iter_mut().for_each(|shard| shard.retain(&is_wanted));
    }

    /// Keeps each group of operations that ran with one fingerprint, if any of them `matches`.
    fn keep_duplicates(&mut self, matches: impl Fn(&Candidate) -> bool) {
        self.keep(|it| matches!(it.state, State::Executing | State::Unknown | State::Done));
        let candidates = || self.shards.iter().flatten();
        let mut repeated: Vec<_> = candidates().filter_map(|it| it.fingerprint).collect();
        repeated.sort_unstable();
        let mut before = None;
        repeated.retain(|&fingerprint| before.replace(fingerprint) == Some(fingerprint));
        repeated.dedup();

        let group = |candidate: &Candidate| repeated.binary_search(&candidate.fingerprint?).ok();
        let mut is_wanted = vec![false; repeated.len()];
        for group in candidates().filter(|candidate| matches(candidate)).filter_map(group) {
            is_wanted[group] = true;
        }
        self.keep(|candidate| group(candidate).is_some_and(|group| is_wanted[group]));
    }
}
