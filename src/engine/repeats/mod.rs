//! Applies the repeat rule to calls that have no business ID.
//!
//! It gives such a call an operation ID, or answers it. `model::repeat_rule` has the table, and
//! `docs/repeats.md` the reasons.

mod history;
mod judge;
mod release;

pub(super) use judge::{Judged, judge};
pub(crate) use release::Release;
