//! Translates between each agent's hook protocol and the events in [`event`](super::event).

mod claude_code;

use serde_json::Value;

use super::event::{HookEvent, Reply};

pub(crate) const AGENTS: &[&dyn Agent] = &[&claude_code::ClaudeCode];

pub(crate) trait Agent: Sync {
    /// Its name on the command line and in the journal.
    fn name(&self) -> &'static str;

    /// `None` for an event that is of no interest. The error says what is missing from the input.
    fn read(&self, input: &Value) -> Result<Option<HookEvent>, String>;

    /// Answers `input`, which `read` has accepted.
    fn answer(&self, input: &Value, reply: &Reply) -> Answer;

    /// Answers input that could not be understood. If it may announce a call, the call is stopped.
    fn refuse(&self, input: Option<&Value>, message: &str) -> Answer;
}

/// What the hook prints, and its exit code.
#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub(crate) stdout: Option<Value>,
    pub(crate) stderr: Option<String>,
    pub(crate) code: u8,
}
