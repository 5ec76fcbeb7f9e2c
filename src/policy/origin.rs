//! Where a rule or a setting comes from.

use std::fmt;
use std::sync::Arc;

/// Nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Session,
    User,
    Project,
    System,
    BuiltIn,
}

/// Where a rule or a setting was written.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub(super) source: Source,
    pub(super) file: Option<Arc<str>>,
    pub(super) line: Option<u32>,
}

impl Source {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::User => "user",
            Self::Project => "project",
            Self::System => "system",
            Self::BuiltIn => "built_in",
        }
    }
}

impl Origin {
    pub(super) const BUILT_IN: Self = Self { source: Source::BuiltIn, file: None, line: None };
    /// A flag, or a call of the API.
    pub(super) const CALLER: Self = Self { source: Source::Session, file: None, line: None };
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}"),
            (None, Some(line)) => write!(f, "{} policy, line {line}", self.source.name()),
            (_, None) => f.write_str(self.source.name()),
        }
    }
}
