//! Appends entries: as many as are waiting with one turn at the lock, one write and one sync.

use std::collections::HashSet;

use super::LocalStore;
use super::log::{Body, Seq, Turn, Writer};
use super::recent::Gist;
use super::view::View;
use crate::error::Result;
use crate::operation::Entry;
use crate::store::{Commit, Version};

#[derive(Debug)]
pub(super) struct Append {
    body: Body,
    gist: Gist,
    unchanged_since: Seq,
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
        let append = Append { body, gist: Gist::of(entry), unchanged_since: Seq(since as u64) };
        match how {
            Commit::Written => self.write_all(&[append]).remove(0),
            Commit::Durable | Commit::Outcome => {
                self.queue.submit(append, |all| self.commit_all(&all))
            }
        }
    }

    fn commit_all(&self, appends: &[Append]) -> Vec<Appended> {
        let mut results = self.write_all(appends);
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

    fn write_all(&self, appends: &[Append]) -> Vec<Appended> {
        if self.sharing.has_company() {
            self.read_ahead(); // So that less is left to read while the others wait for the lock.
        }
        let mut results = Vec::with_capacity(appends.len());
        // Each write has a turn of its own, in which what a failed one has torn is cut.
        while let rest @ [_, ..] = &appends[results.len()..] {
            match self.in_turn(|view, writer, turn| write_some(view, writer, turn, rest)) {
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
    view: &mut View,
    writer: &mut Writer,
    turn: &Turn,
    appends: &[Append],
) -> Result<Vec<Appended>> {
    let (mut bodies, mut changing) = (Vec::new(), HashSet::new());
    for Append { body, gist, unchanged_since } in appends {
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
