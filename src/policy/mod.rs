//! Who may do what: rules, layers, modes and the decision. Pure: no files, clock or randomness.

mod argument;
mod command;
mod decide;
mod decision;
mod layer;
mod lint;
#[cfg_attr(not(feature = "mcp"), allow(dead_code))]
pub(crate) mod mcp;
mod mode;
mod pattern;
mod precedence;
mod protection;
mod rule;
mod settings;
mod shell;
mod startup_files;
mod subject;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use once_cell::race::OnceBox;
use serde::{Serialize, Serializer};

pub(crate) use decision::Basis;
pub use decision::{Decision, Permission};
pub(crate) use layer::{Layer, MAX_POLICY_BYTES, Source};
pub use mode::Mode;
pub(crate) use pattern::Pattern;
pub(crate) use protection::POLICY_FILE;
pub(crate) use subject::{Access, CommandLine, Subject};

use crate::error::Result;
use rule::Rule;
use settings::{Overrides, Settings};

/// Says which tool calls are allowed, which need a person's approval, and which are denied.
///
/// A policy is made of layers from four sources, nearest first: session, user, project and system.
/// The project's layer comes with a clone, so it never loosens what another layer says.
/// A policy never changes, and clones are cheap. It serializes as its effective settings and rules, each
/// with where it came from. It judges what a call says, and is no sandbox.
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
pub struct Policy(Arc<Shared>);

struct Shared {
    /// Nearest first.
    layers: Vec<Arc<Layer>>,
    overrides: Overrides,
    files: Vec<PathBuf>,
    settings: Settings,
    /// The same policy without the project's layers, if it has those and others too. A project may
    /// tighten what that policy says, and may not loosen it.
    without_project: Option<Policy>,
    snapshot: OnceBox<String>,
}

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
    /// or has a key or a value that a policy does not.
    pub fn parse(toml: &str) -> Result<Self> {
        Self::new().with_session_toml(toml)
    }

    /// Adds the text of a policy file to the session source. Its settings override those of an
    /// earlier session layer, and its rules stand beside that layer's.
    ///
    /// # Errors
    ///
    /// As for [`parse`](Self::parse).
    pub fn with_session_toml(self, toml: &str) -> Result<Self> {
        let mut layers = self.0.layers.clone();
        layers.insert(0, Arc::new(Layer::parse(Source::Session, None, toml)?));
        Ok(Self::assemble(layers, self.0.overrides.clone(), self.0.files.clone()))
    }

    /// Sets the mode, over that of every layer.
    #[must_use]
    pub fn with_mode(self, mode: Mode) -> Self {
        let overrides = Overrides { mode: Some(mode), ..self.0.overrides.clone() };
        Self::assemble(self.0.layers.clone(), overrides, self.0.files.clone())
    }

    /// Sets the name of the model, over that of every layer. It goes on record, and decides nothing.
    #[must_use]
    pub fn with_model(self, name: impl Into<String>) -> Self {
        let overrides = Overrides { model: Some(name.into()), ..self.0.overrides.clone() };
        Self::assemble(self.0.layers.clone(), overrides, self.0.files.clone())
    }

    /// The effective mode.
    pub fn mode(&self) -> Mode {
        self.0.settings.mode.value
    }

    /// What is valid but probably not meant, such as a rule that can never win. Each warning is a
    /// line for a person, and starts with the file and line that it is about.
    pub fn warnings(&self) -> Vec<String> {
        lint::warnings(self)
    }

    /// Whether any of its files says more than how to proxy a server.
    pub(crate) fn is_written(&self) -> bool {
        self.0.layers.iter().any(|layer| layer.is_policy)
    }

    /// What its files say of the MCP server with this name.
    #[cfg(feature = "mcp")]
    pub(crate) fn mcp_settings(&self, server: &str) -> mcp::Settings {
        let (project, others): (Vec<_>, Vec<_>) =
            self.0.layers.iter().partition(|layer| layer.source == Source::Project);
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
        Self::assemble(layers.into_iter().map(Arc::new).collect(), Overrides::default(), files)
    }

    /// Notes the real path of the file that the session layer came from.
    pub(crate) fn with_session_file(self, path: String) -> Self {
        let overrides = Overrides { session_file: Some(path), ..self.0.overrides.clone() };
        Self::assemble(self.0.layers.clone(), overrides, self.0.files.clone())
    }

    pub(crate) fn session_file(&self) -> Option<&str> {
        self.0.overrides.session_file.as_deref()
    }

    /// Whether the effective `tools` list has this tool.
    pub(crate) fn offers(&self, tool: &str) -> bool {
        self.0.settings.tools.as_ref().is_none_or(|tools| tools.find(tool).is_some())
    }

    /// How long an approval stays good.
    pub(crate) fn approval_lifetime(&self) -> Duration {
        self.0.settings.approval_expires.value
    }

    /// The effective settings and rules as JSON. The same layers always give the same text.
    pub(crate) fn snapshot(&self) -> &str {
        self.0
            .snapshot
            .get_or_init(|| Box::new(serde_json::to_string(self).expect("a policy is JSON")))
    }

    /// The policy files that were loaded, and those that would be if they existed.
    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.0.files
    }

    /// Nearest first, and then in the order written.
    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.0.layers.iter().flat_map(|layer| &layer.rules)
    }

    fn assemble(layers: Vec<Arc<Layer>>, overrides: Overrides, files: Vec<PathBuf>) -> Self {
        let settings = Settings::merge(&layers, &overrides);
        let (project, others): (Vec<_>, Vec<_>) =
            (layers.iter().filter(|it| it.is_policy).cloned())
                .partition(|layer| layer.source == Source::Project);
        let without_project = (!project.is_empty() && !others.is_empty())
            .then(|| Self::assemble(others, overrides.clone(), files.clone()));
        let snapshot = OnceBox::new();
        Self(Arc::new(Shared { layers, overrides, files, settings, without_project, snapshot }))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::new()
    }
}

impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.settings.describe(self.rules()).serialize(serializer)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mode, rules) = (self.mode(), self.rules().count());
        f.debug_struct("Policy").field("mode", &mode).field("rules", &rules).finish_non_exhaustive()
    }
}
