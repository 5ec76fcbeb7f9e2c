//! Translates between each agent's hook protocol and the events in [`event`](super::event).

mod agent;
mod claude_code;
mod codex;
mod gemini;
mod input;
mod kimi;
mod opencode;

pub(crate) use agent::{Agent, Answer};
pub(crate) use input::dialect_of;

pub(crate) const AGENTS: &[&dyn Agent] =
    &[&claude_code::ClaudeCode, &codex::Codex, &gemini::Gemini, &opencode::OpenCode, &kimi::Kimi];
