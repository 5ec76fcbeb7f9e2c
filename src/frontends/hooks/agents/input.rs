//! Reads the parts of a hook's input that the agents have in common.

use std::fs::File;
use std::io::{self, Read as _, Seek as _, SeekFrom};
use std::path::{Path, PathBuf};

use memchr::memmem;
use serde_json::Value;

use crate::frontends::hooks::event::{
    EventKind, FileAction, HookEvent, ToolAction, ToolCall, Unreported,
};
use crate::policy::{Dialect, Platform};

pub(super) fn text<'a>(object: &'a Value, key: &str) -> Result<&'a str, String> {
    object[key].as_str().ok_or_else(|| format!("it has no text under {key:?}"))
}

pub(super) fn event(input: &Value, kind: EventKind, can_tell: bool) -> Result<HookEvent, String> {
    Ok(HookEvent {
        session: text(input, "session_id")?.to_owned(),
        subagent: input["agent_id"].as_str().map(str::to_owned),
        folder: text(input, "cwd")?.into(),
        project: None,
        can_tell,
        kind,
        unreported: Unreported::default(),
    })
}

pub(super) fn session_start(input: &Value) -> EventKind {
    match input["source"].as_str() {
        Some("resume") => EventKind::Resumed,
        Some("compact") => EventKind::Compacted,
        _ => EventKind::Started,
    }
}

/// An unknown event about a tool may be a known one under a new name, so it is not passed over.
pub(super) fn other_event(input: &Value, name: &str) -> Result<Option<HookEvent>, String> {
    match input.get("tool_name").is_some() && !name.starts_with("Permission") {
        true => Err(format!("the event {name:?} is unknown")),
        false => Ok(None),
    }
}

/// The call that an event is about. `action` gets the tool's name and its input.
pub(super) fn tool_call(
    event: &Value,
    id_key: Option<&str>,
    action: fn(&str, &Value) -> Result<ToolAction, String>,
) -> Result<ToolCall, String> {
    let tool = text(event, "tool_name")?;
    let input = event.get("tool_input").ok_or("it has no \"tool_input\"")?;
    Ok(ToolCall {
        id: id_key.map(|key| text(event, key)).transpose()?.map(str::to_owned),
        tool: tool.to_owned(),
        input: input.clone(),
        action: action(tool, input).map_err(|why| format!("in the call of {tool}, {why}"))?,
    })
}

/// The shell in which an agent's tool runs its lines.
pub(crate) fn dialect_of(agent: &str, tool: &str) -> Dialect {
    dialect_on(Platform::this(), agent, tool, &std::env::var("SHELL").unwrap_or_default())
}

/// On Windows, Claude Code's and Kimi Code's `Bash` is Git Bash, and Codex's is PowerShell. OpenCode
/// takes the shell that `SHELL` names, and otherwise PowerShell.
fn dialect_on(platform: Platform, agent: &str, tool: &str, login_shell: &str) -> Dialect {
    let login_shell = platform.program(login_shell);
    match (agent, login_shell.rsplit('/').next().unwrap_or_default()) {
        _ if !platform.is_windows() => Dialect::Posix,
        _ if tool == "PowerShell" => Dialect::PowerShell,
        ("claude-code" | "kimi", _) | ("opencode", "bash" | "dash" | "sh" | "zsh") => {
            Dialect::Posix
        }
        ("opencode", "cmd") => Dialect::Cmd,
        _ => Dialect::PowerShell,
    }
}

pub(super) fn shell(
    dialect: Dialect,
    input: &Value,
    folder_key: Option<&str>,
) -> Result<ToolAction, String> {
    let folder = folder_key.and_then(|key| input[key].as_str()).map(PathBuf::from);
    Ok(ToolAction::Shell { line: text(input, "command")?.to_owned(), dialect, folder })
}

pub(super) fn read(input: &Value, key: &str) -> Result<ToolAction, String> {
    Ok(ToolAction::Read(vec![text(input, key)?.into()]))
}

/// Without a path, a search covers the agent's folder.
pub(super) fn search(input: &Value, key: &str) -> Result<ToolAction, String> {
    Ok(ToolAction::Read(vec![input[key].as_str().unwrap_or(".").into()]))
}

pub(super) fn edit(action: FileAction, input: &Value, key: &str) -> Result<ToolAction, String> {
    Ok(ToolAction::Edit(vec![(action, text(input, key)?.into())]))
}

/// The files of a patch in the format of Codex's `apply_patch`.
pub(super) fn patch(input: &Value, key: &str) -> Result<ToolAction, String> {
    let mut files: Vec<(FileAction, PathBuf)> = Vec::new();
    let headers = text(input, key)?.lines().filter_map(|line| line.trim().strip_prefix("*** "));
    for (header, path) in headers.filter_map(|header| header.split_once(':')) {
        let action = match header {
            "Add File" | "Move to" => FileAction::Write,
            "Update File" => FileAction::Edit,
            "Delete File" => FileAction::Delete,
            _ => continue,
        };
        if let ("Move to", Some((source, _))) = (header, files.last_mut()) {
            *source = FileAction::Delete;
        }
        files.push((action, path.trim().into()));
    }
    match files.is_empty() {
        true => Err("the patch has no line such as `*** Update File: PATH`".to_owned()),
        false => Ok(ToolAction::Edit(files)),
    }
}

/// The text in a result or a message, which may be a list of parts as in MCP.
pub(super) fn content(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) => {
            let texts = parts.iter().filter_map(|part| part["text"].as_str());
            texts.collect::<Vec<_>>().join("\n")
        }
        other => other.get("content").map_or_else(|| other.to_string(), content),
    }
}

/// The end of the agent's own log, which is in JSON Lines. No agent promises to keep that format,
/// so a log that is missing or has changed only leaves something unknown.
pub(super) struct Transcript(Vec<u8>);

impl Transcript {
    pub(super) fn tail(event: &Value, bytes: u64) -> Self {
        let read = |path: &Path| -> io::Result<Vec<u8>> {
            let (mut file, mut tail) = (File::open(path)?, Vec::new());
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
            file.take(bytes).read_to_end(&mut tail)?;
            Ok(tail)
        };
        let path = event["transcript_path"].as_str().map(Path::new).filter(|path| path.is_file());
        Self(path.and_then(|path| read(path).ok()).unwrap_or_default())
    }

    /// Where `marker` last occurs.
    pub(super) fn last(&self, marker: &str) -> Option<usize> {
        memmem::rfind(&self.0, marker.as_bytes())
    }

    /// The lines in which `marker` occurs.
    pub(super) fn lines_with(&self, marker: &str) -> Vec<Value> {
        let line_at = |at: usize| {
            let start = memchr::memrchr(b'\n', &self.0[..at]).map_or(0, |before| before + 1);
            let end = at + memchr::memchr(b'\n', &self.0[at..])?;
            serde_json::from_slice(&self.0[start..end]).ok()
        };
        memmem::find_iter(&self.0, marker).filter_map(line_at).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_is_read_in_the_language_of_the_shell_that_runs_it() {
        for (agent, tool, login_shell, on_windows) in [
            ("claude-code", "Bash", "", Dialect::Posix),
            ("claude-code", "PowerShell", "/usr/bin/bash", Dialect::PowerShell),
            ("codex", "Bash", "/usr/bin/bash", Dialect::PowerShell),
            ("gemini", "run_shell_command", "", Dialect::PowerShell),
            ("kimi", "Bash", "", Dialect::Posix),
            ("opencode", "bash", "", Dialect::PowerShell),
            ("opencode", "bash", r"C:\Program Files\Git\usr\bin\bash.exe", Dialect::Posix),
        ] {
            assert_eq!(
                dialect_on(Platform::Windows, agent, tool, login_shell),
                on_windows,
                "{agent}"
            );
            assert_eq!(dialect_on(Platform::Linux, agent, tool, login_shell), Dialect::Posix);
        }
    }
}
