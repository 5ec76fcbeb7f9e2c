//! What our plugin for OpenCode sends. The plugin is `install/opencode.js`.

use serde_json::Value;

use super::agent::{Agent, Answer};
use super::input::{self, content, dialect_of, text};
use crate::frontends::hooks::event::{
    EndStatus, EventKind, FileAction, HookEvent, Reply, ToolAction, ToolEnd,
};

/// How OpenCode 1 starts the error of a call that its permissions or a person refused.
const REFUSALS: [&str; 2] =
    ["The user rejected permission to use", "The user has specified a rule which prevents"];

pub(super) struct OpenCode;

impl Agent for OpenCode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn read(&self, input: &Value) -> Result<Option<HookEvent>, String> {
        let name = text(input, "hook_event_name")?;
        let call = || input::tool_call(input, Some("tool_use_id"), action);
        let kind = match name {
            "SessionStart" => input::session_start(input),
            "UserPromptSubmit" => EventKind::Prompt(text(input, "prompt")?.to_owned()),
            "PreToolUse" => EventKind::BeforeTool { call: call()?, can_ask: false },
            "PostToolUse" => EventKind::AfterTool(call()?, result(input)),
            "PostToolUseFailure" => EventKind::AfterTool(call()?, failure(input)),
            "Stop" => EventKind::Idle,
            "SessionEnd" => EventKind::Ended,
            _ => return input::other_event(input, name),
        };
        let can_tell = !matches!(name, "PreToolUse" | "Stop" | "SessionEnd");
        input::event(input, kind, can_tell).map(Some)
    }

    fn answer(&self, input: &Value, reply: &Reply) -> Answer {
        Answer::usual(input, reply)
    }
}

#[rustfmt::skip]
const INTERNAL: &[&str] = &[
    "task", "subagent", "skill", "question", "todowrite", "todoread", "plan_enter", "plan_exit",
    "webfetch", "websearch", "codesearch", "invalid",
];

fn action(tool: &str, input: &Value) -> Result<ToolAction, String> {
    // OpenCode 1 has the first name, and OpenCode 2 the second.
    let path = if input.get("filePath").is_some() { "filePath" } else { "path" };
    match tool {
        "bash" | "shell" => input::shell(dialect_of(OpenCode.name(), tool), input, Some("workdir")),
        "read" => input::read(input, path),
        "grep" | "glob" | "list" | "lsp" => input::search(input, path),
        "write" => input::edit(FileAction::Write, input, path),
        "edit" => input::edit(FileAction::Edit, input, path),
        "apply_patch" | "patch" => input::patch(input, "patchText"),
        _ if INTERNAL.contains(&tool) => Ok(ToolAction::Internal),
        _ => Ok(ToolAction::Other),
    }
}

fn result(event: &Value) -> ToolEnd {
    let response = &event["tool_response"];
    let about = &response["metadata"];
    let is_command = event["tool_name"] == "bash" || event["tool_name"] == "shell";
    let status = match about["exit"].as_i64().map(i32::try_from) {
        _ if response["isError"] == true || about["error"] == true => EndStatus::Failed(None),
        _ if !is_command => EndStatus::Succeeded,
        Some(Ok(0)) => EndStatus::Succeeded,
        Some(code) => EndStatus::Failed(code.ok()),
        None if about["status"] == "running" => EndStatus::InBackground,
        None => EndStatus::Interrupted,
    };
    ToolEnd { status, output: content(response.get("content").unwrap_or(&response["output"])) }
}

fn failure(event: &Value) -> ToolEnd {
    let output = content(&event["error"]);
    let kind = event["error_type"].as_str().unwrap_or_default().to_lowercase();
    let is_refusal =
        kind.starts_with("permission.") || REFUSALS.iter().any(|start| output.starts_with(start));
    // A script may have done something before one of its own calls was refused.
    let status = if is_refusal && event["tool_name"] != "execute" {
        EndStatus::NeverRan
    } else if kind == "aborted" || output == "Tool execution aborted" {
        EndStatus::Interrupted
    } else {
        EndStatus::Failed(None)
    };
    ToolEnd { status, output }
}
