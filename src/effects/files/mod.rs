//! File effects.
//!
//! A file effect goes through these stages:
//!
//! 1. `plan` reduces its steps to what each path holds now and what it is to hold.
//! 2. `stage` writes the new content to temporary files, called *stages*, and makes them durable.
//! 3. `witness` lists the renames that carry out the plan. It is recorded with `executing`.
//! 4. `renames` performs them. A rename is atomic, so after a crash the place where each file is
//!    found tells how far the work got.
//!
//! An `append` to an existing file is not a rename, and nor is a change that is made `in_place`.

mod append;
mod change;
mod claims;
pub(crate) mod diff;
mod edit;
mod effect;
mod expected;
mod in_place;
mod mode;
mod object;
mod piece_table;
mod plan;
mod planned_tree;
mod planner;
mod preview;
mod read;
mod refusal;
mod renames;
mod reversal;
mod root;
mod route;
mod secret_edits;
mod session_undo;
mod spelling;
mod stage;
mod text;
mod witness;

pub use change::{ChangeKind, FileChange, FileChanges};
pub(crate) use claims::Claims;
pub(crate) use edit::content_after;
pub use effect::FileEffect;
pub(crate) use effect::{READ_TOOL, Step, TOOLS};
pub(crate) use expected::{Expected, Found};
pub(crate) use object::Content;
pub(crate) use piece_table::Opener;
pub(crate) use plan::{Plan, StartingPoint, Work, claims_of, obstacles};
pub use preview::Preview;
pub use read::{FileContent, ReadFile};
pub(crate) use refusal::Refusal;
pub(crate) use reversal::{Restoration, Reversal};
pub(crate) use root::Root;
pub(crate) use secret_edits::secrets_in_steps;
pub use session_undo::SessionUndo;
pub(crate) use session_undo::UndoOptions;
pub(crate) use stage::{Leftovers, Stages, stage, tidy};
pub(crate) use text::readable;
pub(crate) use witness::FileWitness;
