//! Appends entries: as many as are waiting with one turn at the lock, one write and one sync.

use std::collections::HashSet;

use super::log::{Body, Seq, Turn, Writer};
use super::recent::EntrySummary;
use super::view::View;
use super::{LocalStore, Wait};
use crate::error::Result;
use crate::model::{Entry, Event};
use crate::store::{Commit, Version};

#[derive(Debug)]
pub(super) struct Append {
    body: Body,
    gist: EntrySummary,
    unchanged_since: Seq,
    leads_to_effect: bool,
}

/// `None` if the entry's operation had changed.
pub(super) type Appended = Result<Option<Seq>>;

impl LocalStore {
    pub(super) fn append_entry(
        &self,
        entry: &Entry,
        Version(since): Version,
        how: Commit,
    ) -> Appended {
        let mut json = Vec::with_capacity(1000);
        serde_json::to_writer(&mut json, entry).expect("an entry is JSON");
        let body = Body::new(json, how == Commit::Outcome)?;
        let leads_to_effect = entry.events.iter().any(|event| {
            matches!(event, Event::Intent(_) | Event::Staging { .. } | Event::Executing(_))
        });
        let (gist, unchanged_since) = (EntrySummary::of(entry), Seq(since as u64));
        let append = Append { body, gist, unchanged_since, leads_to_effect };
        match (how, entry.state) {
            (Commit::Written, _) => self.write_all(&[append], Wait::UpToLimit).remove(0),
            (Commit::Optional, Some(_)) => self.write_all(&[append], Wait::UnlessHeldUp).remove(0),
            // It stays out of the queue, whose leader may be waiting for a stopped process.
            (Commit::Optional, None) => self.commit_all(&[append], Wait::UnlessHeldUp).remove(0),
            (Commit::Durable | Commit::Outcome, _) => {
                self.queue.submit(append, |all| self.commit_all(&all, Wait::UpToLimit))
            }
        }
    }

    fn commit_all(&self, appends: &[Append], wait: Wait) -> Vec<Appended> {
        let mut results = self.write_all(appends, wait);
        if let Some(&last) = results.iter().flatten().flatten().max()
            && let Err(error) = self.make_durable_in_company(last)
        {
            results
                .iter_mut()
                .filter(|result| result.is_ok())
                .for_each(|result| *result = Err(error.clone()));
        }
        results
    }

    fn write_all(&self, appends: &[Append], wait: Wait) -> Vec<Appended> {
        if self.sharing.has_company() {
            self.read_ahead(); // So that less is left to read while the others wait for the lock.
        }
        let mut results = Vec::with_capacity(appends.len());
        // Each write has a turn of its own, in which what a failed one has torn is cut.
        while let rest @ [_, ..] = &appends[results.len()..] {
            match self
                .in_turn(wait, |view, writer, turn| write_some(self, view, writer, turn, rest))
            {
                Ok(some) => results.extend(some),
                Err(error) => results.resize(appends.len(), Err(error)),
            }
        }
        let written = || results.iter().flatten().flatten();
        if let Some((&first, &last)) = written().next().zip(written().last()) {
            self.sharing.note_appended(first, last);
        }
        results
    }
}

/// Deals with the first of `appends`, and with as many more as can share its write.
fn write_some(
    store: &LocalStore,
    view: &mut View,
    writer: &mut Writer,
    turn: &Turn,
    appends: &[Append],
) -> Result<Vec<Appended>> {
    let (mut bodies, mut changing) = (Vec::new(), HashSet::new());
    let mut is_checked = false;
    for Append { body, gist, unchanged_since, leads_to_effect } in appends {
        if *leads_to_effect && !is_checked {
            match store.check_not_replaced(&view.reader, writer) {
                Ok(()) => is_checked = true,
                Err(refusal) if bodies.is_empty() => return Ok(vec![Err(refusal)]),
                Err(_) => break,
            }
        }
        if gist.state.is_some()
            && ((appends.len() > 1 && !changing.insert(&gist.op))
                || view.changed_since(&gist.op, *unchanged_since)?)
        {
            break;
        }
        bodies.push(body);
    }
    if bodies.is_empty() {
        return Ok(vec![Ok(None)]);
    }
    match writer.make_room(turn, &mut view.reader, &bodies) {
        Ok(count) => bodies.truncate(count),
        Err(error) => return Ok(vec![Err(error)]),
    }
    let places = match writer.append(turn, &mut view.reader, &bodies) {
        Ok(places) => places,
        Err(error) => return Ok(vec![Err(error); bodies.len()]),
    };
    appends
        .iter()
        .zip(&places)
        .for_each(|(append, &place)| view.recent.add(append.gist.clone(), place));
    Ok(places.iter().map(|place| Ok(Some(place.seq))).collect())
}
