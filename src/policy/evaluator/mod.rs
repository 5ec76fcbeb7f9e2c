//! [`Policy`]: reads the text of policy files, and evaluates their rules against a call.

mod argument;
mod command;
mod decide;
mod layer;
mod lint;
pub(crate) mod mcp;
mod precedence;
mod protection;
mod rule;
mod rule_set;
mod settings;
mod shell;
mod startup_files;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};

pub(crate) use layer::{Layer, MAX_POLICY_BYTES};
pub(crate) use protection::POLICY_FILE;

use crate::error::Result;
use crate::policy::origin::Source;
use crate::policy::{Decision, Mode, Permission, Rules, Subject};
use rule_set::RuleSet;
use settings::Overrides;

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
        lint::warnings(&self.0)
    }

    /// Whether any of its files says more than how to proxy a server.
    pub(crate) fn is_written(&self) -> bool {
        self.0.layers.iter().any(|layer| layer.is_policy)
    }

    /// What its files say of the MCP server with this name.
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

    /// Whether the effective `tools` list has this tool.
    pub(crate) fn offers(&self, tool: &str) -> bool {
        self.0.offers(tool)
    }

    /// This policy, as the engine holds it. It does not allocate.
    pub(crate) fn as_rules(&self) -> Arc<dyn Rules> {
        self.0.clone()
    }

    pub(crate) fn decide(&self, call: &Subject<'_>) -> Decision {
        self.as_rules().decide(call)
    }

    pub(crate) fn unanswered(&self, decision: Decision) -> Decision {
        self.0.unanswered(decision)
    }

    pub(crate) fn snapshot(&self) -> &str {
        self.0.snapshot()
    }

    pub(crate) fn approval_lifetime(&self) -> Duration {
        self.0.approval_lifetime()
    }

    pub(crate) fn session_file(&self) -> Option<&str> {
        self.0.session_file()
    }

    #[cfg(test)]
    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.0.files
    }

    fn assemble(layers: Vec<Arc<Layer>>, overrides: Overrides, files: Vec<PathBuf>) -> Self {
        Self(Arc::new(RuleSet::new(layers, overrides, files)))
    }
}

impl Rules for RuleSet {
    fn decide(&self, call: &Subject<'_>) -> Decision {
        self.evaluate(call)
    }

    fn unanswered(&self, decision: Decision) -> Decision {
        match (self.mode(), decision.permission()) {
            (Mode::DontAsk, Permission::Ask) => {
                decision.denied("dont_ask mode denies what would be asked about").finish()
            }
            _ => decision,
        }
    }

    fn mode(&self) -> Mode {
        self.settings.mode.value
    }

    fn snapshot(&self) -> &str {
        self.snapshot.get_or_init(|| Box::new(self.to_json().to_string()))
    }

    fn approval_lifetime(&self) -> Duration {
        self.settings.approval_expires.value
    }

    fn session_file(&self) -> Option<&str> {
        self.overrides.session_file.as_deref()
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
