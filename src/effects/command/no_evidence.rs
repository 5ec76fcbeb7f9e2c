//! Stands in for `evidence` in a build without the `policy` feature, which has no table of commands.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::look::{Found, Occasion, Place};
use super::output::Exit;
use crate::model::{Finding, Secrets};

/// One that another build has stored is read, and proves nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandWitness {}

impl CommandWitness {
    pub(crate) fn for_storage(&self, _: &Secrets) -> Self {
        Self {}
    }

    pub(crate) fn variable(&self) -> Option<(&str, &str)> {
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
