//! Puts the hooks into each agent's settings, and disturbs nothing else there.

mod agents;
mod codex_trust;
mod command;
mod installation;
mod json;
mod toml;
mod windows_line;

pub(crate) use agents::AgentName;
pub(crate) use command::HookCommand;
pub(crate) use installation::{Installation, Status, is_left_to_project};
