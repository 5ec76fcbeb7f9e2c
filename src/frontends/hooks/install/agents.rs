//! Where each agent keeps its hooks, and which of its events we need.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::frontends::settings::home;
use crate::sys::existing_path;

/// Long enough for the first snapshot of a large tree, and the most that Kimi Code accepts. An
/// agent goes on with the call when its hook runs out of time.
const TIME_LIMIT_SECONDS: u64 = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum AgentName {
    ClaudeCode,
    Codex,
    Gemini,
    Opencode,
    Kimi,
}

impl AgentName {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Opencode => "opencode",
            Self::Kimi => "kimi",
        }
    }

    /// The events, each with a time limit in the agent's own unit.
    pub(super) fn events(self) -> Vec<(&'static str, u64)> {
        let names = match self {
            Self::ClaudeCode => {
                "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure Stop \
                 StopFailure SubagentStop SessionEnd"
            }
            Self::Codex => {
                "SessionStart UserPromptSubmit PreToolUse PostToolUse Stop SubagentStop Interrupt \
                 SessionEnd"
            }
            Self::Gemini => "SessionStart BeforeAgent BeforeTool AfterTool AfterAgent SessionEnd",
            Self::Opencode => "plugin",
            Self::Kimi => {
                "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure \
                 PreCompact Stop Interrupt SessionEnd"
            }
        };
        let limit = |event| match (self, event) {
            (Self::Codex, "Interrupt" | "SessionEnd") => 3, // It allows no more.
            (Self::Gemini, _) => 1000 * TIME_LIMIT_SECONDS,
            _ => TIME_LIMIT_SECONDS,
        };
        names.split(' ').map(|event| (event, limit(event))).collect()
    }

    /// The folder of the user's own settings.
    pub(super) fn user_folder(self) -> Result<PathBuf> {
        let set = |name| std::path::absolute(std::env::var_os(name)?).ok();
        let at_home = |name: &str| home().map(|home| home.join(name));
        match self {
            Self::ClaudeCode => set("CLAUDE_CONFIG_DIR").map_or_else(|| at_home(".claude"), Ok),
            // Codex names the file of a trusted hook by this form of the path.
            Self::Codex => set("CODEX_HOME")
                .map_or_else(|| at_home(".codex"), |it| Ok(existing_path(&it).unwrap_or(it))),
            Self::Gemini => Ok(set("GEMINI_CLI_HOME").map_or_else(home, Ok)?.join(".gemini")),
            Self::Opencode => set("OPENCODE_CONFIG_DIR")
                .or_else(|| Some(set("XDG_CONFIG_HOME")?.join("opencode")))
                .map_or_else(|| at_home(".config/opencode"), Ok),
            Self::Kimi => set("KIMI_CODE_HOME").map_or_else(|| at_home(".kimi-code"), Ok),
        }
    }

    /// The files that may hold the hooks of a project, or else the user's. If there are two, the
    /// second is one that a team does not share.
    pub(super) fn files(self, project: Option<&Path>) -> Result<Vec<PathBuf>> {
        let (folder, name) = match self {
            Self::ClaudeCode => (".claude", "settings.json"),
            Self::Codex => (".codex", "hooks.json"),
            Self::Gemini => (".gemini", "settings.json"),
            Self::Opencode => (".opencode", "plugins/action-journal.js"),
            // It reads no hooks from a project.
            Self::Kimi => return Ok(vec![self.user_folder()?.join("config.toml")]),
        };
        let Some(folder) = project.map(|project| project.join(folder)) else {
            return Ok(vec![self.user_folder()?.join(name)]);
        };
        let private = (self == Self::ClaudeCode).then(|| folder.join("settings.local.json"));
        Ok([folder.join(name)].into_iter().chain(private).collect())
    }
}
