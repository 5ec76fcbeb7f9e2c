//! The layers of a policy, with the settings that result from them.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use once_cell::race::OnceBox;
use serde_json::Value;

use super::layer::Layer;
use super::rule::Rule;
use super::settings::{Overrides, Settings};
use crate::policy::origin::Source;

/// The content of a `Policy`.
pub(super) struct RuleSet {
    /// Nearest first.
    pub(super) layers: Vec<Arc<Layer>>,
    pub(super) overrides: Overrides,
    /// The policy files that were loaded, and those that would be if they existed.
    pub(super) files: Vec<PathBuf>,
    pub(super) settings: Settings,
    /// The same policy without the project's layers, if it has those and others too. A project may
    /// tighten what that policy says, and may not loosen it.
    pub(super) without_project: Option<Box<RuleSet>>,
    pub(super) snapshot: OnceBox<String>,
}

impl RuleSet {
    pub(super) fn new(layers: Vec<Arc<Layer>>, overrides: Overrides, files: Vec<PathBuf>) -> Self {
        let settings = Settings::merge(&layers, &overrides);
        let (project, others): (Vec<_>, Vec<_>) =
            (layers.iter().filter(|it| it.is_policy).cloned())
                .partition(|layer| layer.source == Source::Project);
        let without_project = (!project.is_empty() && !others.is_empty())
            .then(|| Box::new(Self::new(others, overrides.clone(), files.clone())));
        Self { layers, overrides, files, settings, without_project, snapshot: OnceBox::new() }
    }

    /// Nearest first, and then in the order written.
    pub(super) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.layers.iter().flat_map(|layer| &layer.rules)
    }

    /// Whether the effective `tools` list has this tool.
    pub(super) fn offers(&self, tool: &str) -> bool {
        self.settings.tools.as_ref().is_none_or(|tools| tools.find(tool).is_some())
    }

    pub(super) fn to_json(&self) -> Value {
        self.settings.describe(self.rules())
    }
}

impl fmt::Debug for RuleSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mode, rules) = (self.settings.mode.value, self.rules().count());
        f.debug_struct("Policy").field("mode", &mode).field("rules", &rules).finish_non_exhaustive()
    }
}
