//! Claude Code's hooks.

use std::path::PathBuf;

use serde_json::Value;

use super::agent::{Agent, Answer};
use super::input::{self, Transcript, content, dialect_of, text};
use crate::frontends::hooks::event::{
    EndStatus, EventKind, FileAction, HookEvent, Reply, ToolAction, ToolEnd,
};

const TRANSCRIPT_BYTES: u64 = 512 << 10;

pub(super) struct ClaudeCode;

impl Agent for ClaudeCode {
    fn name(&self) -> &'static str {
        "claude-code"
    }

    fn read(&self, input: &Value) -> Result<Option<HookEvent>, String> {
        let name = text(input, "hook_event_name")?;
        let call = || input::tool_call(input, Some("tool_use_id"), action);
        let kind = match name {
            "SessionStart" => input::session_start(input),
            "UserPromptSubmit" => match text(input, "prompt")? {
                // A background command has ended. No person has spoken.
                prompt if prompt.starts_with("<task-notification>") => return Ok(None),
                prompt => EventKind::Prompt(prompt.to_owned()),
            },
            "PreToolUse" => EventKind::BeforeTool { call: call()?, can_ask: true },
            "PostToolUse" => EventKind::AfterTool(call()?, success(input)),
            "PostToolUseFailure" => EventKind::AfterTool(call()?, failure(input)),
            "Stop" | "StopFailure" | "SubagentStop" => EventKind::Idle,
            "SessionEnd" => EventKind::Ended,
            _ => return input::other_event(input, name),
        };
        let is_after = matches!(kind, EventKind::AfterTool(..));
        let can_tell = is_after || matches!(name, "SessionStart" | "UserPromptSubmit");
        let mut event = input::event(input, kind, can_tell)?;
        event.project = std::env::var_os("CLAUDE_PROJECT_DIR").map(PathBuf::from);
        if !is_after {
            event.unreported.never_ran = refused_calls(input);
        }
        Ok(Some(event))
    }

    fn answer(&self, input: &Value, reply: &Reply) -> Answer {
        match reply {
            Reply::Allow(reason) => Answer::decision("allow", reason),
            Reply::Ask(reason) => Answer::decision("ask", reason),
            _ => Answer::usual(input, reply),
        }
    }
}

#[rustfmt::skip]
const INTERNAL: &[&str] = &[
    "Agent", "Task", "Workflow", "ListAgents", "Skill", "ToolSearch", "AskUserQuestion",
    "EnterPlanMode", "ExitPlanMode", "TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate",
    "TaskOutput", "BashOutput", "ReportFindings", "ScheduleWakeup", "CronList", "StructuredOutput",
    "WebFetch", "WebSearch", "ListMcpResourcesTool", "ReadMcpResourceTool",
];

fn action(tool: &str, input: &Value) -> Result<ToolAction, String> {
    match tool {
        "Bash" => input::shell(dialect_of(ClaudeCode.name(), tool), input, None),
        "PowerShell" if cfg!(windows) => {
            input::shell(dialect_of(ClaudeCode.name(), tool), input, None)
        }
        "Monitor" if input["command"].is_string() => {
            input::shell(dialect_of(ClaudeCode.name(), tool), input, None)
        }
        "Read" => input::read(input, "file_path"),
        "Grep" | "Glob" => input::search(input, "path"),
        "LSP" => input::search(input, "filePath"),
        "Write" => input::edit(FileAction::Write, input, "file_path"),
        "Edit" | "MultiEdit" => input::edit(FileAction::Edit, input, "file_path"),
        "NotebookEdit" => input::edit(FileAction::Edit, input, "notebook_path"),
        _ if INTERNAL.contains(&tool) => Ok(ToolAction::Internal),
        _ => Ok(ToolAction::Other),
    }
}

fn success(event: &Value) -> ToolEnd {
    let response = &event["tool_response"];
    let status = if response["backgroundTaskId"].is_string() || event["tool_name"] == "Monitor" {
        EndStatus::InBackground
    } else if response["interrupted"] == true {
        EndStatus::Interrupted
    } else {
        EndStatus::Succeeded
    };
    let output = match response["stdout"].as_str() {
        Some(stdout) => format!("{stdout}\n{}", content(&response["stderr"])),
        None => content(response),
    };
    ToolEnd { status, output }
}

fn failure(event: &Value) -> ToolEnd {
    let output = content(&event["error"]);
    let code = output.lines().next().and_then(|line| line.strip_prefix("Exit code ")?.parse().ok());
    let status = match event["is_interrupt"] == true {
        true => EndStatus::Interrupted,
        false => EndStatus::Failed(code.filter(|_| event["tool_name"] == "Bash")),
    };
    ToolEnd { status, output }
}

/// No hook hears of a call that a person or Claude Code's own permissions refused.
fn refused_calls(event: &Value) -> Vec<String> {
    let denials = Transcript::tail(event, TRANSCRIPT_BYTES).lines_with("\"toolDenialKind\":");
    // A command that was interrupted is logged as a denial too, but has neither of these marks.
    let never_ran = denials.iter().filter(|line| {
        let is_refused = line["toolDenialBeforeRun"] == true
            || line["permissionDecision"]["decision"] == "reject";
        is_refused && line.get("toolCallEnded").is_none()
    });
    let ids = never_ran.filter_map(|line| line["message"]["content"][0]["tool_use_id"].as_str());
    ids.map(str::to_owned).collect()
}
