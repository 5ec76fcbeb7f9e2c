//! The second pass over the log, which hands out each operation once its last entry has been read.
//!
//! An operation can come back at any time, as a replay does, and those behind it must not pile up
//! meanwhile. So one that holds up a whole window is looked up in the index instead.

use std::collections::{HashMap, VecDeque};

use super::survey::{Key, Survey};
use super::{Entries, Inspector, Query, Summary};
use crate::error::Result;
use crate::model::{Entry, OperationId};
use crate::store::Detail;

/// How many operations may wait behind an unfinished one.
const WINDOW: usize = if cfg!(test) { 4 } else { 4096 };

/// A look-up holds all of an operation's entries at once.
const MAX_LOOKED_UP_ENTRIES: u32 = if cfg!(test) { 8 } else { 10_000 };

/// What is made of one operation's entries.
pub(super) trait Gather {
    fn starting_with(entry: &Entry) -> Self;
    fn add(&mut self, entry: Entry);
}

impl Gather for Summary {
    fn starting_with(entry: &Entry) -> Self {
        Self::starting_with(entry)
    }

    fn add(&mut self, entry: Entry) {
        self.add(&entry);
    }
}

impl Gather for Vec<Entry> {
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

impl Inspector {
    /// The operations that match, oldest first. See [`Query`] for an example.
    ///
    /// It reads the log twice, and keeps about 30 bytes for each operation. If part of the log is
    /// damaged, the last items are errors, and the others are what could still be read.
    ///
    /// An operation comes later than its turn if it has had thousands of replays, or if the
    /// journal is damaged and it came back long after it began.
    pub fn operations<'a>(
        &'a self,
        query: &Query,
    ) -> impl Iterator<Item = Result<Summary>> + use<'a> {
        let (survey, query) = (self.survey(query, |_| {}), query.clone());
        let summaries = self.gather(survey).map(|summary| Ok(self.with_status(summary?)));
        summaries.filter(move |item| item.as_ref().ok().is_none_or(|found| query.confirms(found)))
    }

    pub(super) fn gather<T: Gather>(&self, survey: Survey) -> impl Iterator<Item = Result<T>> {
        Listing {
            inspector: self,
            entries: Some(self.entries()),
            to_come: survey.operations(),
            survey,
            queue: VecDeque::new(),
            unfinished: HashMap::new(),
        }
    }
}

struct Listing<'a, T> {
    inspector: &'a Inspector,
    /// `None` once there is no more to read.
    entries: Option<Entries>,
    survey: Survey,
    /// How many operations have not been handed out.
    to_come: usize,
    queue: VecDeque<Key>,
    unfinished: HashMap<Key, Unfinished<T>>,
}

struct Unfinished<T> {
    id: OperationId,
    so_far: T,
    /// Whether it has left the queue to let others pass.
    stands_aside: bool,
}

impl<T: Gather> Listing<'_, T> {
    /// The operation at the head of the queue, if it is whole or can be made so.
    fn take_head(&mut self) -> Option<T> {
        let key = *self.queue.front()?;
        let may_look_up = self.survey.errors.is_empty();
        let (unread, head) = (self.survey.entries(key)?, self.unfinished.get_mut(&key)?);
        let is_whole = *unread == 0 || self.entries.is_none();
        if !is_whole && self.queue.len() <= WINDOW {
            return None;
        }
        self.queue.pop_front();
        if !is_whole {
            let load = || self.inspector.store.load(&head.id, Detail::WithNotes).ok();
            let loaded = (may_look_up && *unread <= MAX_LOOKED_UP_ENTRIES).then(load).flatten();
            let Some(whole) = loaded.and_then(|(entries, _)| gathered(entries)) else {
                head.stands_aside = true;
                return None;
            };
            (head.so_far, *unread) = (whole, 0);
        }
        self.to_come -= 1;
        self.unfinished.remove(&key).map(|head| head.so_far)
    }

    fn add(&mut self, entry: Entry) {
        let key = self.survey.key(&entry.op);
        // The others do not match, were handed out, or were written after the survey.
        let Some(unread) = self.survey.entries(key).filter(|unread| **unread > 0) else { return };
        *unread -= 1;
        let operation = self.unfinished.entry(key).or_insert_with(|| {
            self.queue.push_back(key);
            let (id, so_far) = (entry.op.clone(), T::starting_with(&entry));
            Unfinished { id, so_far, stands_aside: false }
        });
        operation.so_far.add(entry);
        if *unread == 0 && std::mem::take(&mut operation.stands_aside) {
            self.queue.push_front(key);
        }
    }

    /// If the log was pruned after the survey, some of the entries counted there never come.
    fn stop_reading(&mut self) {
        self.entries = None;
        let aside = self.unfinished.iter().filter(|(_, operation)| operation.stands_aside);
        self.queue.extend(aside.map(|(key, _)| key));
    }
}

impl<T: Gather> Iterator for Listing<'_, T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.to_come > 0 {
            if let Some(whole) = self.take_head() {
                return Some(Ok(whole));
            }
            match self.entries.as_mut().map(Iterator::next) {
                Some(Some(Ok(entry))) => self.add(entry),
                Some(Some(Err(error))) => self.survey.note_error(error),
                Some(None) => self.stop_reading(),
                None => break,
            }
        }
        (!self.survey.errors.is_empty()).then(|| Err(self.survey.errors.remove(0)))
    }
}

fn gathered<T: Gather>(entries: Vec<Entry>) -> Option<T> {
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

        /// With a window of four, these histories go through look-ups and standing aside.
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
