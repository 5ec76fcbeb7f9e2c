//! The first pass over the log, which finds out which operations match and how many entries each
//! has. It keeps 24 bytes for an operation.
//!
//! IDs and fingerprints stand as 64-bit hashes, under a key that is new for every survey. Among a
//! million operations, two share one in about one survey out of 30 million.

use std::hash::{BuildHasher as _, RandomState};

use super::query::Met;
use super::summary::call_in;
use super::{Inspector, Query, is_obsolete};
use crate::error::Error;
use crate::model::{Entry, OperationId, State};
use crate::store::Store;

/// Short sorted lists waste no room, where a hash table at its emptiest takes three times as much.
const SHARDS: usize = 4096;

/// Past this many, another error tells nothing new.
const MAX_ERRORS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key(u64);

pub(super) struct Survey {
    hasher: RandomState,
    shards: Vec<Vec<Tally>>,
    pub(super) errors: Vec<Error>,
}

struct Tally {
    key: Key,
    fingerprint: Option<std::num::NonZeroU64>,
    entries: u32,
    state: State,
    met: Met,
}

const _: () = assert!(size_of::<Tally>() == 24);

impl Inspector {
    /// The survey holds just the operations that may match. `also` sees every entry on the way.
    pub(super) fn survey(&self, query: &Query, mut also: impl FnMut(&Entry)) -> Survey {
        let shards = std::iter::repeat_with(Vec::new).take(SHARDS).collect();
        let mut survey = Survey { hasher: RandomState::new(), shards, errors: Vec::new() };
        for entry in self.entries() {
            match entry {
                Ok(entry) => {
                    also(&entry);
                    survey.add(&*self.store, query, &entry);
                }
                Err(error) => survey.note_error(error),
            }
        }
        let matches = |tally: &Tally| query.may_match(tally.met, tally.state);
        match query.duplicates {
            true => survey.keep_duplicates(matches),
            false => survey.keep(matches),
        }
        survey
    }
}

impl Survey {
    pub(super) fn key(&self, id: &OperationId) -> Key {
        Key(self.hasher.hash_one(id))
    }

    pub(super) fn operations(&self) -> usize {
        self.shards.iter().map(Vec::len).sum()
    }

    /// How many entries an operation has, for a second pass to count down.
    pub(super) fn entries(&mut self, key: Key) -> Option<&mut u32> {
        let (shard, at) = self.find(key);
        Some(&mut shard[at.ok()?].entries)
    }

    pub(super) fn note_error(&mut self, error: Error) {
        let is_new = self.errors.iter().all(|known| known.to_string() != error.to_string());
        if is_new && self.errors.len() < MAX_ERRORS {
            self.errors.push(error);
        }
    }

    fn find(&mut self, key: Key) -> (&mut Vec<Tally>, Result<usize, usize>) {
        let shard = &mut self.shards[key.0 as usize % SHARDS];
        let at = shard.binary_search_by_key(&key, |tally| tally.key);
        (shard, at)
    }

    fn add(&mut self, store: &(dyn Store + 'static), query: &Query, entry: &Entry) {
        let key = self.key(&entry.op);
        let fingerprint = call_in(entry).map(|(_, it)| self.hasher.hash_one(it.as_str()));
        let (shard, at) = self.find(key);
        let at = at.unwrap_or_else(|at| {
            if shard.len() == shard.capacity() {
                shard.reserve_exact(shard.len() / 8 + 4);
            }
            let (state, met) = (State::Unknown, Met::default());
            shard.insert(at, Tally { key, fingerprint: None, entries: 0, state, met });
            at
        });
        let tally = &mut shard[at];
        if entry.is_restatement() {
            (tally.fingerprint, tally.met) = Default::default();
        }
        tally.entries = tally.entries.saturating_add(1);
        tally.state = entry.state.unwrap_or(tally.state);
        tally.fingerprint = fingerprint.and_then(std::num::NonZero::new).or(tally.fingerprint);
        if let Err(error) = query.note(store, entry, &mut tally.met)
            && !is_obsolete(store, entry)
        {
            self.note_error(error);
        }
    }

    fn keep(&mut self, is_wanted: impl Fn(&Tally) -> bool) {
        self.shards.iter_mut().for_each(|shard| shard.retain(&is_wanted));
    }

    /// Keeps each group of operations that ran with one fingerprint, if any of them `matches`.
    fn keep_duplicates(&mut self, matches: impl Fn(&Tally) -> bool) {
        self.keep(|tally| matches!(tally.state, State::Executing | State::Unknown | State::Done));
        let tallies = || self.shards.iter().flatten();
        let mut repeated: Vec<_> = tallies().filter_map(|tally| tally.fingerprint).collect();
        repeated.sort_unstable();
        let mut before = None;
        repeated.retain(|&fingerprint| before.replace(fingerprint) == Some(fingerprint));
        repeated.dedup();

        let group = |tally: &Tally| repeated.binary_search(&tally.fingerprint?).ok();
        let mut is_wanted = vec![false; repeated.len()];
        for group in tallies().filter(|tally| matches(tally)).filter_map(group) {
            is_wanted[group] = true;
        }
        self.keep(|tally| group(tally).is_some_and(|group| is_wanted[group]));
    }
}
