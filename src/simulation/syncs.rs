//! The harness proves itself: with any one sync left out, a search finds a broken promise.
//!
//! A helper that syncs for several callers counts as one. The index is not searched: it may be lost.

use std::panic::catch_unwind;

use super::crashes;
use super::disk::omission::{omit, take_seen};

const SEARCHES: [fn(); 3] = [
    crashes::batch_is_whole_or_absent_after_a_power_cut_at_any_io,
    crashes::journal_whose_creation_was_interrupted_keeps_every_promise,
    crashes::append_is_finished_durably_and_taken_back_durably,
];

#[test]
fn every_sync_is_needed() {
    let sites_of = SEARCHES.map(|search| {
        search();
        take_seen()
    });
    let mut unneeded: std::collections::BTreeSet<_> = sites_of.iter().flatten().copied().collect();
    assert!(unneeded.len() >= 10, "only {unneeded:?} were reached");
    unneeded.retain(|site| {
        omit(Some(*site));
        let mut reaching = SEARCHES.iter().zip(&sites_of).filter(|(_, sites)| sites.contains(site));
        // A search also fails if it had too few I/Os to strike, and that proves nothing.
        let is_broken_promise = |panic: Box<dyn std::any::Any + Send>| {
            panic.downcast_ref::<String>().is_some_and(|story| story.contains("power cut"))
        };
        let is_needed =
            reaching.any(|(search, _)| catch_unwind(search).is_err_and(is_broken_promise));
        !is_needed
    });
    omit(None);
    assert!(unneeded.is_empty(), "nothing fails without {unneeded:?}");
}
