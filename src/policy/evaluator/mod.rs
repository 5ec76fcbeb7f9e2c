//! [`Policy`]: reads the text of policy files, and evaluates their rules against a call.

mod command_pattern;
mod conditions;
mod decide;
mod every_error;
mod flag_pattern;
mod folding;
mod layer;
mod lint;
pub(crate) mod mcp;
mod names;
pub(crate) mod narrowest;
mod path_pattern;
mod preset;
mod protection;
mod reach;
mod rule;
mod rule_set;
mod startup_files;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Serialize, Serializer};

pub(crate) use layer::{Layer, MAX_POLICY_BYTES};
pub(crate) use names::{KnownNames, similar};
pub(crate) use protection::POLICY_FILE;

use crate::error::Result;
use crate::policy::{Mode, Rules, Source};
use rule_set::{Inputs, RuleSet};

/// Says which tool calls are allowed, which need a person's approval, and which are denied.
///
/// A policy is made of layers from four sources, nearest first: session, user, project and system.
/// The project's layer arrives with a cloned repository, so it can never loosen another layer. A
/// policy is immutable and cheap to clone. It serializes as its effective settings and rules, each
/// with its origin. It judges only the text of a call, and is not a sandbox.
///
/// ```
/// use action_journal::{Mode, Policy};
///
/// let policy = Policy::parse(
///     r#"
///     mode = "accept_edits"
///
///     [[rule]]
///     id = "no-rm"
///     decision = "deny"
///     command = "rm *"
///     "#,
/// )?;
/// assert_eq!(policy.mode(), Mode::AcceptEdits);
/// # Ok::<(), action_journal::Error>(())
/// ```
#[derive(Clone)]
pub struct Policy(Arc<RuleSet>);

impl Policy {
    /// A policy with no rules, in the default mode: read-only tools run, and the rest are asked about.
    pub fn new() -> Self {
        Self::of_layers(Vec::new(), Vec::new())
    }

    /// A policy with one session layer, from the text of a policy file. It reads no file.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), naming the line, if the text is not TOML
    /// or has an unknown key or an invalid value.
    pub fn parse(toml: &str) -> Result<Self> {
        Self::new().with_session_toml(toml)
    }

    /// Adds the text of a policy file as a session layer. Its settings override those of an earlier
    /// session layer. The rules of both layers apply.
    ///
    /// # Errors
    ///
    /// As for [`parse`](Self::parse).
    pub fn with_session_toml(self, toml: &str) -> Result<Self> {
        let layer = Arc::new(Layer::parse(Source::Session, None, toml)?);
        Ok(self.with(|inputs| inputs.layers.insert(0, layer)))
    }

    /// Sets the mode, overriding every layer.
    #[must_use]
    pub fn with_mode(self, mode: Mode) -> Self {
        self.with(|inputs| inputs.mode = Some(mode))
    }

    /// Sets the name of the model, overriding every layer. It is recorded, and decides nothing.
    #[must_use]
    pub fn with_model(self, name: impl Into<String>) -> Self {
        self.with(|inputs| inputs.model = Some(name.into()))
    }

    /// The effective mode.
    pub fn mode(&self) -> Mode {
        self.0.mode()
    }

    /// Warnings about what is valid but probably a mistake, such as a rule that can never win. Each
    /// is one line of text that starts with the file and line number.
    pub fn warnings(&self) -> Vec<String> {
        [self.unmatched_names(&KnownNames::default()), self.warnings_about_precedence()].concat()
    }

    pub(crate) fn warnings_about_precedence(&self) -> Vec<String> {
        lint::warnings(&self.0)
    }

    /// Warnings about the rules and names that can match nothing.
    pub(crate) fn unmatched_names(&self, known: &KnownNames) -> Vec<String> {
        names::warnings(&self.0, known)
    }

    /// Whether it names any tool or MCP server.
    pub(crate) fn names_other_tools(&self) -> bool {
        self.0.inputs.layers.iter().any(|layer| {
            !(layer.mcp_names.is_empty()
                && layer.tools.items.is_empty()
                && layer.bypass_immune.items.is_empty())
                || layer.rules.iter().any(|rule| rule.tool.is_some())
        })
    }

    /// The table of known commands, with the entries of its files.
    pub(crate) fn commands(&self) -> super::commands::CommandTable {
        self.0.commands()
    }

    /// Whether any of its files has more than `[mcp]` and `[commands]`.
    pub(crate) fn is_written(&self) -> bool {
        self.0.inputs.layers.iter().any(|layer| layer.is_policy)
    }

    /// Whether a project's file is part of it.
    pub(crate) fn has_project_file(&self) -> bool {
        self.0.inputs.layers.iter().any(|layer| layer.source == Source::Project && layer.is_policy)
    }

    /// The settings for the MCP server with this name.
    pub(crate) fn mcp_settings(&self, server: &str) -> mcp::Settings {
        let (project, others): (Vec<_>, Vec<_>) =
            self.0.inputs.layers.iter().partition(|layer| layer.source == Source::Project);
        let settings = |layers: &[&Arc<Layer>]| {
            mcp::Settings::merge(layers.iter().filter_map(|layer| layer.mcp.as_ref()), server)
        };
        let all = settings(&[others.as_slice(), &project].concat());
        match others.iter().any(|layer| layer.is_policy) {
            true => all.trusting_only(&settings(&others)),
            false => all,
        }
    }

    /// `layers` are nearest first, and `files` are real, absolute paths.
    pub(crate) fn of_layers(layers: Vec<Layer>, files: Vec<PathBuf>) -> Self {
        let layers = layers.into_iter().map(Arc::new).collect();
        Self(Arc::new(RuleSet::new(Inputs { layers, files, ..Inputs::default() })))
    }

    /// Records the real path of the file that the session layer came from.
    pub(crate) fn with_session_file(self, path: String) -> Self {
        self.with(|inputs| inputs.session_file = Some(path))
    }

    /// Whether the effective `tools` list has this tool.
    pub(crate) fn offers(&self, tool: &str) -> bool {
        self.0.offers(tool)
    }

    /// This policy, as the engine holds it. It does not allocate.
    pub(crate) fn as_rules(&self) -> Arc<dyn Rules> {
        self.0.clone()
    }

    #[cfg(test)]
    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.0.inputs.files
    }

    fn with(self, change: impl FnOnce(&mut Inputs)) -> Self {
        let mut inputs = self.0.inputs.clone();
        change(&mut inputs);
        Self(Arc::new(RuleSet::new(inputs)))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::new()
    }
}

impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.to_json().serialize(serializer)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
