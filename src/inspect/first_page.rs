//! Finds the start of a listing at a cost that does not grow with history.
//!
//! It reads only where the index says that the query's *leads* are, and looks each of their operations
//! up. That is slower for each operation than the [two passes](super::listing), so it does no more
//! than a page. It leaves anything unusual, such as damage, to them as well.

use std::collections::HashSet;

use super::query::Matched;
use super::{Inspector, Query, Summary};
use crate::error::Result;
use crate::model::{Entry, OperationId};
use crate::store::Stored;

const PAGE: usize = if cfg!(test) { 6 } else { 10_000 };

/// If few leads turn out to match, the two passes are faster.
const MAX_LOOK_UPS: usize = 3 * PAGE;

/// A look-up loads all of an operation's entries into memory.
pub(super) const MAX_LOOKED_UP_ENTRIES: u32 = if cfg!(test) { 8 } else { 10_000 };

#[derive(Default)]
pub(super) struct FirstPage {
    /// Oldest first.
    pub(super) operations: Vec<Summary>,
    /// Whether no other operation matches.
    pub(super) is_all: bool,
}

impl Inspector {
    pub(super) fn first_page(&self, query: &Query) -> Option<FirstPage> {
        let (indexed, end) =
            (!query.compares_operations()).then(|| self.store.leads(query.leads().as_ref()))??;
        let may_be_lead = query.quick_test();
        let later = self.store.map_entries(end, move |it| Ok(may_be_lead(&it).then_some(it)));

        let (mut seen, mut found, mut is_all) = (HashSet::new(), Vec::new(), true);
        for entry in indexed.chain(later) {
            if found.len() == PAGE {
                is_all = false;
                break;
            }
            if seen.len() == MAX_LOOK_UPS {
                return None;
            }
            let Some(id) = self.new_lead(query, entry.ok()?, &seen).ok()? else { continue };
            let most = MAX_LOOKED_UP_ENTRIES as usize;
            let (position, entries) = self.store.load_if_short(&id, most).ok()??;
            found.extend(self.summary_if_match(query, &entries).ok()?.map(|it| (position, it)));
            seen.insert(id);
        }
        found.sort_by_key(|(position, _)| *position);
        Some(FirstPage { operations: found.into_iter().map(|(_, it)| it).collect(), is_all })
    }

    fn new_lead(
        &self,
        query: &Query,
        entry: Stored,
        seen: &HashSet<OperationId>,
    ) -> Result<Option<OperationId>> {
        if entry.id.is_internal() || seen.contains(&entry.id) {
            return Ok(None);
        }
        let entry = entry.into_entry()?;
        Ok(query.is_lead(&*self.store, &entry)?.then_some(entry.op))
    }

    fn summary_if_match(&self, query: &Query, entries: &[Entry]) -> Result<Option<Summary>> {
        let mut matched = Matched::default();
        entries.iter().try_for_each(|it| query.match_entry(&*self.store, it, &mut matched))?;
        Ok(self.checked_summary(query, entries, matched))
    }

    /// The operation's summary, if it meets all the conditions that `matched` does not cover.
    pub(super) fn checked_summary(
        &self,
        query: &Query,
        entries: &[Entry],
        matched: Matched,
    ) -> Option<Summary> {
        let summary = Summary::of(entries).filter(|it| query.may_match(matched, it.state()))?;
        Some(self.with_status(summary)).filter(|summary| query.matches_status(summary))
    }
}
