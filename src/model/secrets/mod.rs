//! Finds secrets and masks them, before arguments and errors are stored and before anything is shown.

mod assignments;
pub(super) mod detect;
pub(super) mod mask;
pub(super) mod positions;
pub(super) mod syntax;
mod words;
