//! Stands in for `evidence` in a build without the `policy` feature, which has no table of commands.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::look::{Found, Occasion, Place};
use super::output::Exit;
use crate::model::{Finding, Secrets};

/// Those that another build has stored are read, and prove nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Witnesses(Vec<serde_json::Value>);

impl Witnesses {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn for_storage(&self, _: &Secrets) -> Self {
        Self::default()
    }

    pub(crate) fn variable(&self) -> Option<(&'static str, &str)> {
        None
    }

    pub(crate) fn can_look(&self) -> bool {
        false
    }

    pub(crate) fn is_local(&self) -> bool {
        true
    }

    pub(crate) fn settle(&self) -> Option<Duration> {
        None
    }

    pub(crate) fn look(&self, _: Option<Exit>, _: Place<'_>, _: Occasion) -> Option<Found> {
        None
    }

    pub(crate) fn clean_up(&self, _: Finding) {}
}
