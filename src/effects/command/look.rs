//! What goes into a look for a command's effect, and what comes out.

use std::path::Path;

use crate::effects::{AbortSignal, Evidence};

/// Where a command runs, and so where its evidence is gathered.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) cwd: &'a Path,
    /// Those that the command gets besides this process's own.
    pub(crate) variables: &'a [(&'a str, &'a str)],
    pub(crate) abort: &'a AbortSignal,
}

/// Decides how long a look may take.
#[derive(Clone, Copy)]
pub(crate) enum Occasion {
    /// The command is about to run, or has just ended.
    Call,
    Recovery,
}

pub(crate) struct Found {
    pub(crate) evidence: Evidence,
    /// Whether "not applied" holds only after the settle time, since a request may be on its way.
    pub(crate) must_settle: bool,
}
