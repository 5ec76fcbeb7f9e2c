//! The scans that views use: all entries on several threads, or only where the index points.

use std::iter::{from_fn, once};

use super::handle::LocalStore;
use super::log::{BackwardScan, READING, ReadAhead, Reader, Scan, Segments};
use crate::error::{Error, Result};
use crate::model::Entry;
use crate::parallel::Job;
use crate::progress;
use crate::store::interface::{Items, Store as _};
use crate::store::leads::Leads;
use crate::store::position::{Cursor, Seq, Span};
use crate::store::stored::Stored;

impl LocalStore {
    pub(super) fn scan_pieces<T: Send + 'static>(
        &self,
        after: Cursor,
        work: Job<Vec<Stored>, T>,
    ) -> Items<T> {
        let (segments, mark, total) = (self.segments.clone(), self.mark.clone(), self.mark.seq().0);
        let reader = Reader::after(segments.clone(), after.0).ok();
        let mut quick = reader.map(|reader| ReadAhead::new(reader, Seq(u64::MAX), work.clone()));
        let (mut last, mut rest) = (after.0, None);
        Box::new(from_fn(move || {
            if let Some((reached, value)) = quick.as_mut().and_then(Iterator::next) {
                if reached.place.segment != last.place.segment {
                    progress::report(READING, reached.place.seq.0.min(total), total);
                }
                last = reached;
                return Some(Ok(value));
            }
            quick = None;
            let rest = rest.get_or_insert_with(|| Scan::new(segments.clone(), mark.clone(), last));
            Some(rest.next()?.map(|(cursor, entry)| work(vec![Stored::parsed(cursor, entry)])))
        }))
    }

    /// The spans that hold the indexed `leads`, and where the index ends. `None` if there is no index
    /// to go by. In a log that is known to be damaged, a search should read everything.
    pub(super) fn find_spans(&self, leads: Option<&Leads>) -> Option<(Vec<Span>, Cursor)> {
        let (index, checkpoint) =
            self.folder.is_suspect().ok().filter(|it| !it).and(self.index())?;
        let Some(leads) = leads else { return Some((Vec::new(), Cursor::default())) };
        let open = matches!(leads, Leads::OfOpenOperations).then(|| self.open_operations(None));
        let open = open.transpose().ok()?.unwrap_or_default();
        Some((index.spans(leads, &open).ok()?, Cursor(checkpoint.last)))
    }

    pub(super) fn scan_spans(&self, spans: Vec<Span>) -> Items<Stored> {
        let segments = self.segments.clone();
        Box::new(spans.into_iter().flat_map(move |span| match read_span(&segments, span) {
            Ok(entries) => entries.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        }))
    }

    pub(super) fn scan_backward(&self, before: u64, leads: Option<&Leads>) -> Items<(u64, Entry)> {
        // Records after the end of the chain are what a power cut has left, and never counted.
        let end = self.with_view(|view| Ok(view.end()));
        let before = end.as_ref().map_or(before, |end| end.next().0.min(before));
        let segments = self.segments.clone();
        let all_before = move |before| -> Items<_> {
            match BackwardScan::new(segments.clone(), Seq(before)) {
                Ok(scan) => Box::new(scan),
                Err(error) => Box::new(once(Err(error))),
            }
        };
        let found = leads.filter(|_| end.is_ok()).and_then(|leads| self.find_spans(Some(leads)));
        let Some((mut spans, indexed)) = found else {
            return Box::new(end.err().map(Err).into_iter().chain(all_before(before)));
        };
        let first_unindexed = indexed.position() + 1;
        let unindexed =
            (before > first_unindexed).then(|| all_before(before)).into_iter().flatten();
        let unindexed =
            unindexed.take_while(move |it| it.as_ref().map_or(true, |it| it.0 >= first_unindexed));

        let (segments, mut before) = (self.segments.clone(), before.min(first_unindexed));
        spans.retain(|span| span.start.seq.0 < before);
        let in_spans = from_fn(move || -> Option<Items<_>> {
            let span = spans.pop()?;
            let Some(mut entries) = segments.read_span(span) else {
                spans.clear();
                return Some(all_before(before));
            };
            entries.retain(|entry| entry.cursor.position() < before);
            before = span.start.seq.0;
            let parse = |entry: Stored| Ok((entry.cursor.position(), entry.into_entry()?));
            Some(Box::new(entries.into_iter().rev().map(parse)))
        });
        Box::new(unindexed.chain(in_spans.flatten()))
    }
}

fn read_span(segments: &Segments, span: Span) -> Result<Vec<Stored>, Error> {
    segments.read_span(span).ok_or_else(|| segments.unreadable(span.start))
}
