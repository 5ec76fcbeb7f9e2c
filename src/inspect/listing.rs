//! Lists the operations that match a query, in two passes over the log.
//!
//! The first pass builds a [`Selection`]. The second, [`Listing`], yields each operation once its last
//! entry has been read. That entry can come much later, as a replay does, and the operations queued
//! behind it must not pile up. So an operation that holds up a whole window is looked up in the index
//! instead.

use std::collections::{HashMap, VecDeque};

use super::first_page::{FirstPage, MAX_LOOKED_UP_ENTRIES};
use super::selection::{IdHash, Selection};
use super::{Inspector, Query, Summary};
use crate::error::Result;
use crate::model::{Entry, OperationId};
use crate::store::{Cursor, Detail, Items, Stored};

/// How many operations may wait behind an unfinished one.
const WINDOW: usize = if cfg!(test) { 4 } else { 4096 };

/// A value that is built from one operation's entries.
pub(super) trait Accumulator: Send + 'static {
    fn starting_with(entry: &Entry) -> Self;
    fn add(&mut self, entry: Entry);
}

impl Accumulator for Summary {
    fn starting_with(entry: &Entry) -> Self {
        Self::starting_with(entry)
    }

    fn add(&mut self, entry: Entry) {
        self.add(&entry);
    }
}

impl Accumulator for Vec<Entry> {
    fn starting_with(_: &Entry) -> Self {
        Self::new()
    }

    fn add(&mut self, entry: Entry) {
        if entry.is_restatement() {
            self.clear();
        }
        self.push(entry);
    }
}

impl Query {
    /// Whether it compares operations with each other, so that only [`Inspector::operations`] can answer it.
    pub(crate) fn compares_operations(&self) -> bool {
        self.duplicates || self.never_retried
    }
}

impl Inspector {
    /// The operations that match, oldest first. See [`Query`] for an example.
    ///
    /// In a folder, the index finds the first 10,000, unless the query is by text. For the rest it reads
    /// the log twice, and keeps about 30 bytes for each operation. If it meets damage, the last items
    /// are errors, and the others are what could still be read.
    ///
    /// An operation may be listed late if it has thousands of replays, if the journal is damaged and
    /// it was called again long after it began, or if 10,000 younger ones matched before it did.
    pub fn operations<'a>(
        &'a self,
        query: &Query,
    ) -> impl Iterator<Item = Result<Summary>> + use<'a> {
        let FirstPage { operations: first, is_all } = self.first_page(query).unwrap_or_default();
        let rest = (!is_all)
            .then(|| (query.clone(), Vec::from_iter(first.iter().map(|it| it.id.clone()))));
        let rest = rest.into_iter().flat_map(move |(query, listed)| {
            let mut selection = self.select(&query);
            listed.iter().for_each(|id| selection.remove(id));
            let summaries = self.list(selection).map(|summary| Ok(self.with_status(summary?)));
            summaries.filter(move |item| item.as_ref().map_or(true, |it| query.matches_status(it)))
        });
        first.into_iter().map(Ok).chain(rest)
    }

    /// The second pass.
    pub(super) fn list<T: Accumulator>(&self, from: Selection) -> impl Iterator<Item = Result<T>> {
        let key_of = from.key_maker();
        let groups = self.store.map_runs(Cursor::default(), move |run| Group::all_in(run, &key_of));
        Listing {
            inspector: self,
            groups: Some(groups),
            remaining: from.operations(),
            selection: from,
            queue: VecDeque::new(),
            unfinished: HashMap::new(),
        }
    }
}

/// One operation's entries in a run of the log. They are usually all that it has, so the thread that
/// has read them works out their value too.
struct Group<T> {
    key: IdHash,
    entries: Vec<Stored>,
    value: T,
}

impl<T: Accumulator> Group<T> {
    /// In the order of their first entries.
    fn all_in(run: Vec<Stored>, key_of: impl Fn(&OperationId) -> IdHash) -> Vec<Result<Self>> {
        let (mut groups, mut places) = (Vec::new(), HashMap::with_capacity(run.len()));
        for stored in run.into_iter().filter(|stored| !stored.id.is_internal()) {
            let entry = match stored.entry() {
                Ok(entry) => entry,
                Err(error) => {
                    groups.push(Err(error));
                    continue;
                }
            };
            let key = key_of(&stored.id);
            let place = *places.entry(key).or_insert_with(|| {
                groups.push(Ok(Self { key, entries: Vec::new(), value: T::starting_with(&entry) }));
                groups.len() - 1
            });
            if let Ok(group) = &mut groups[place] {
                group.entries.push(stored);
                group.value.add(entry);
            }
        }
        groups
    }
}

struct Listing<'a, T> {
    inspector: &'a Inspector,
    /// `None` once there is no more to read.
    groups: Option<Items<Group<T>>>,
    selection: Selection,
    /// How many operations are still to be yielded.
    remaining: usize,
    queue: VecDeque<Queued<T>>,
    unfinished: HashMap<IdHash, Unfinished<T>>,
}

enum Queued<T> {
    Whole(T),
    Unfinished(IdHash),
}

struct Unfinished<T> {
    id: OperationId,
    value: T,
    /// Whether it has left the queue to let others pass.
    is_deferred: bool,
}

impl<T: Accumulator> Listing<'_, T> {
    /// The operation at the head of the queue, if all its entries are read or can be looked up.
    fn take_head(&mut self) -> Option<T> {
        let key = match self.queue.pop_front()? {
            Queued::Whole(value) => return Some(value),
            Queued::Unfinished(key) => key,
        };
        let may_look_up = self.selection.errors.is_empty();
        let (unread, head) = (self.selection.entries(key)?, self.unfinished.get_mut(&key)?);
        let is_whole = *unread == 0 || self.groups.is_none();
        if !is_whole && self.queue.len() < WINDOW {
            self.queue.push_front(Queued::Unfinished(key));
            return None;
        }
        if !is_whole {
            let load = || self.inspector.store.load(&head.id, Detail::WithNotes).ok();
            let loaded = (may_look_up && *unread <= MAX_LOOKED_UP_ENTRIES).then(load).flatten();
            let Some(whole) = loaded.and_then(|(entries, _)| accumulate(entries)) else {
                head.is_deferred = true;
                return None;
            };
            (head.value, *unread) = (whole, 0);
        }
        self.unfinished.remove(&key).map(|head| head.value)
    }

    fn add(&mut self, Group { key, entries, value }: Group<T>) {
        // Skips operations that do not match, were already yielded, or began after the first pass.
        let Some(unread) = self.selection.entries(key).filter(|unread| **unread > 0) else {
            return;
        };
        // Entries that came after the first pass are left out, since they could change what it found.
        let (count, is_all_wanted) =
            (entries.len().min(*unread as usize), entries.len() <= *unread as usize);
        *unread -= count as u32;
        let (id, mut wanted) = (entries[0].id.clone(), entries.into_iter().take(count));
        let parsed = std::iter::from_fn(|| wanted.next()?.into_entry().ok());
        if let Some(operation) = self.unfinished.get_mut(&key) {
            parsed.for_each(|entry| operation.value.add(entry));
            if *unread == 0 && std::mem::take(&mut operation.is_deferred) {
                self.queue.push_front(Queued::Unfinished(key));
            }
            return;
        }
        let fewer = (!is_all_wanted).then(|| accumulate(parsed.collect())).flatten();
        let value = fewer.unwrap_or(value);
        if *unread == 0 {
            return self.queue.push_back(Queued::Whole(value));
        }
        self.queue.push_back(Queued::Unfinished(key));
        self.unfinished.insert(key, Unfinished { id, value, is_deferred: false });
    }

    /// If the log was pruned after the first pass, some of the entries that it counted never come.
    fn stop_reading(&mut self) {
        self.groups = None;
        let deferred = self.unfinished.iter().filter(|(_, operation)| operation.is_deferred);
        self.queue.extend(deferred.map(|(&key, _)| Queued::Unfinished(key)));
    }
}

impl<T: Accumulator> Iterator for Listing<'_, T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.remaining > 0 {
            if let Some(whole) = self.take_head() {
                self.remaining -= 1;
                return Some(Ok(whole));
            }
            match self.groups.as_mut().map(Iterator::next) {
                Some(Some(Ok(group))) => self.add(group),
                Some(Some(Err(error))) => self.selection.add_error(error),
                Some(None) => self.stop_reading(),
                None => break,
            }
        }
        (!self.selection.errors.is_empty()).then(|| Err(self.selection.errors.remove(0)))
    }
}

fn accumulate<T: Accumulator>(entries: Vec<Entry>) -> Option<T> {
    let mut whole = T::starting_with(entries.first()?);
    entries.into_iter().for_each(|entry| whole.add(entry));
    Some(whole)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Journal, Operation};

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        /// With a window of four, these histories exercise both look-ups and deferral.
        #[test]
        fn each_operation_is_listed_once_with_all_its_replays(
            calls in prop::collection::vec(prop_oneof![0..2_u8, 0..24_u8], 0..80),
        ) {
            let dir = tempfile::tempdir().unwrap();
            let journal = Journal::open(dir.path()).unwrap();
            let mut expected: Vec<(String, u64)> = Vec::new();
            for id in calls.iter().map(u8::to_string) {
                let outcome = journal.run(Operation::new(&id, "t", &()).unwrap(), |_| Ok(()));
                prop_assert_eq!(outcome.unwrap().name(), "done");
                match expected.iter_mut().find(|(known, _)| *known == id) {
                    Some((_, replays)) => *replays += 1,
                    None => expected.push((id, 0)),
                }
            }

            let inspector = Inspector::open(dir.path()).unwrap();
            let listed = inspector.operations(&Query::new()).map(Result::unwrap);
            let mut listed: Vec<_> = listed.map(|it| (it.id().to_owned(), it.replays())).collect();
            // Those with too many replays to look up may come late. The rest keep their order.
            for list in [&mut listed, &mut expected] {
                let is_late = |replays| replays > u64::from(MAX_LOOKED_UP_ENTRIES);
                list.sort_by_key(|(id, replays)| is_late(*replays).then(|| id.clone()));
            }
            prop_assert_eq!(listed, expected);
        }
    }
}
