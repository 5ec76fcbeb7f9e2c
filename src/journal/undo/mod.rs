//! Taking back changes to files. An undo is an operation like any other, so it too runs once,
//! survives a crash, and can be undone.
//!
//! `selection` finds the operations of a session or a turn, `target` says what there is to take back
//! of each, `plan` tries that out against the files, and `execute` carries it out.

mod execute;
mod plan;
mod selection;
mod target;

pub use execute::{Undo, Undone};
