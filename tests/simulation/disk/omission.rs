//! Leaves out the syncs that one line of the journal asks for, to show that the tests notice.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::Location;

use crate::sys::Kind;

/// Where a sync is asked for, and whether of a directory.
pub(crate) type Site = (&'static Location<'static>, bool);

thread_local! {
    static SEEN: RefCell<BTreeSet<Site>> = const { RefCell::new(BTreeSet::new()) };
    static OMITTED: Cell<Option<Site>> = const { Cell::new(None) };
}

/// The sites that this thread has reached since it last asked.
pub(crate) fn take_seen() -> BTreeSet<Site> {
    SEEN.take()
}

/// Holds for every machine on this thread.
pub(crate) fn omit(site: Option<Site>) {
    OMITTED.set(site);
}

#[track_caller]
pub(super) fn omits_caller(kind: Kind) -> bool {
    let site = (Location::caller(), kind == Kind::Dir);
    SEEN.with_borrow_mut(|seen| seen.insert(site));
    OMITTED.get() == Some(site)
}
