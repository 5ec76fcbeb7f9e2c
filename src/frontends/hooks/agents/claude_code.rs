//! Claude Code's hooks.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Agent, Answer};
use crate::frontends::hooks::event::{
    EndStatus, EventKind, FileAction, HookEvent, Reply, ToolAction, ToolCall, ToolEnd,
};

pub(super) struct ClaudeCode;

impl Agent for ClaudeCode {
    fn name(&self) -> &'static str {
        "claude-code"
    }

    fn read(&self, input: &Value) -> Result<Option<HookEvent>, String> {
        let name = text(input, "hook_event_name")?;
        let kind = match (name, input["source"].as_str()) {
            ("SessionStart", Some("resume")) => EventKind::Resumed,
            ("SessionStart", Some("compact")) => EventKind::Compacted,
            ("SessionStart", _) => EventKind::Started,
            ("UserPromptSubmit", _) => EventKind::Prompt(text(input, "prompt")?.to_owned()),
            ("PreToolUse", _) => EventKind::BeforeTool { call: call(input)?, can_ask: true },
            ("PostToolUse", _) => EventKind::AfterTool(call(input)?, success(input)),
            ("PostToolUseFailure", _) => EventKind::AfterTool(call(input)?, failure(input)),
            ("Stop" | "SubagentStop", _) => EventKind::Idle,
            ("SessionEnd", _) => EventKind::Ended,
            _ => return Ok(None),
        };
        Ok(Some(HookEvent {
            session: text(input, "session_id")?.to_owned(),
            subagent: input["agent_id"].as_str().map(str::to_owned),
            folder: text(input, "cwd")?.into(),
            project: std::env::var_os("CLAUDE_PROJECT_DIR").map(PathBuf::from),
            can_tell: name.starts_with("Post")
                || matches!(name, "SessionStart" | "UserPromptSubmit"),
            kind,
        }))
    }

    fn answer(&self, input: &Value, reply: &Reply) -> Answer {
        let name = &input["hook_event_name"];
        let decide = |decision, reason| json!({ "hookEventName": name, "permissionDecision": decision, "permissionDecisionReason": reason });
        let output = match reply {
            Reply::Nothing => return Answer::default(),
            Reply::Warn(text) => {
                return Answer { stdout: None, stderr: Some(text.clone()), code: 1 };
            }
            Reply::Tell(text) => json!({ "hookEventName": name, "additionalContext": text }),
            Reply::Allow(reason) => decide("allow", reason),
            Reply::Ask(reason) => decide("ask", reason),
            Reply::Deny(reason) => decide("deny", reason),
        };
        Answer { stdout: Some(json!({ "hookSpecificOutput": output })), ..Answer::default() }
    }

    fn refuse(&self, input: Option<&Value>, message: &str) -> Answer {
        let name = input.and_then(|input| input["hook_event_name"].as_str());
        let code = if name.is_none_or(|name| name == "PreToolUse") { 2 } else { 1 };
        Answer { stdout: None, stderr: Some(message.to_owned()), code }
    }
}

fn text<'a>(object: &'a Value, key: &str) -> Result<&'a str, String> {
    object[key].as_str().ok_or_else(|| format!("it has no text under {key:?}"))
}

fn call(event: &Value) -> Result<ToolCall, String> {
    let (tool, input) = (text(event, "tool_name")?, &event["tool_input"]);
    let path = |key| text(input, key).map(PathBuf::from);
    let action = match tool {
        "Bash" => ToolAction::Shell { line: text(input, "command")?.to_owned(), folder: None },
        "Read" => ToolAction::Read(vec![path("file_path")?]),
        "Grep" | "Glob" => ToolAction::Read(vec![path("path").unwrap_or(".".into())]),
        "Write" => ToolAction::Edit(vec![(FileAction::Write, path("file_path")?)]),
        "Edit" => ToolAction::Edit(vec![(FileAction::Edit, path("file_path")?)]),
        "Agent" | "Task" | "TodoWrite" | "WebSearch" | "WebFetch" => ToolAction::Internal,
        _ => ToolAction::Other,
    };
    let id = event["tool_use_id"].as_str().map(str::to_owned);
    Ok(ToolCall { id, tool: tool.to_owned(), input: input.clone(), action })
}

fn success(event: &Value) -> ToolEnd {
    let response = &event["tool_response"];
    let streams = ["stdout", "stderr"].map(|key| response[key].as_str().unwrap_or_default());
    let status = match (&response["backgroundTaskId"], &response["interrupted"]) {
        (Value::String(_), _) => EndStatus::InBackground,
        (_, Value::Bool(true)) => EndStatus::Interrupted,
        _ => EndStatus::Succeeded,
    };
    ToolEnd { status, output: streams.join("\n") }
}

fn failure(event: &Value) -> ToolEnd {
    let output = event["error"].as_str().unwrap_or_default();
    let code = output.lines().next().and_then(|line| line.strip_prefix("Exit code ")?.parse().ok());
    let status = match event["is_interrupt"] == true {
        true => EndStatus::Interrupted,
        false => EndStatus::Failed(code),
    };
    ToolEnd { status, output: output.to_owned() }
}
