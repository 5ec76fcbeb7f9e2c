//! Codex's hooks.

use serde_json::Value;

use super::agent::{Agent, Answer};
use super::input::{self, Transcript, content, dialect_of, text};
use crate::frontends::hooks::event::{EndStatus, EventKind, HookEvent, Reply, ToolAction, ToolEnd};

const TRANSCRIPT_BYTES: u64 = 512 << 10;

/// How Codex's own answer starts when it has not run a call. A command's output has a header.
const REFUSALS: [&str; 4] = [
    "apply_patch verification failed",
    "patch rejected",
    "exec command rejected",
    "exec_command failed: CreateProcess",
];

pub(super) struct Codex;

impl Agent for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn read(&self, input: &Value) -> Result<Option<HookEvent>, String> {
        let name = text(input, "hook_event_name")?;
        let call = || input::tool_call(input, Some("tool_use_id"), action);
        let transcript = Transcript::tail(input, TRANSCRIPT_BYTES);
        let kind = match name {
            "SessionStart" => input::session_start(input),
            "UserPromptSubmit" => EventKind::Prompt(text(input, "prompt")?.to_owned()),
            // Nothing runs after a review.
            "PreToolUse" if input["review_only"] == true => return Ok(None),
            "PreToolUse" => EventKind::BeforeTool { call: call()?, can_ask: false },
            "PostToolUse" => EventKind::AfterTool(call()?, end(input, &transcript)),
            "Stop" | "SubagentStop" | "Interrupt" => EventKind::Idle,
            "SessionEnd" => EventKind::Ended,
            _ => return input::other_event(input, name),
        };
        let can_tell = matches!(name, "SessionStart" | "UserPromptSubmit" | "PostToolUse");
        let mut event = input::event(input, kind, can_tell)?;
        // `cwd` is the folder of this one command.
        event.project = std::env::current_dir().ok();
        event.unreported.never_ran = refused_calls(&transcript);
        // Codex takes a shell line that calls `apply_patch` for a patch, and starts no shell.
        event.unreported.never_ran.extend(input["parent_tool_use_id"].as_str().map(str::to_owned));
        event.unreported.in_background = background_calls(&transcript);
        event.unreported.in_background.retain(|id| input["tool_use_id"] != *id);
        Ok(Some(event))
    }

    fn answer(&self, input: &Value, reply: &Reply) -> Answer {
        Answer::usual(input, reply)
    }
}

#[rustfmt::skip]
const INTERNAL: &[&str] = &[
    "update_plan", "request_user_input", "tool_search", "web_search", "list_agent_models",
    "spawn_agent", "send_input", "send_message", "followup_task", "resume_agent", "wait_agent",
    "close_agent", "interrupt_agent", "list_agents", "get_goal", "create_goal", "update_goal",
    "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource",
];

fn action(tool: &str, input: &Value) -> Result<ToolAction, String> {
    match tool {
        "Bash" => input::shell(dialect_of(Codex.name(), tool), input, None),
        "apply_patch" => input::patch(input, "command"),
        "view_image" => input::read(input, "path"),
        _ if INTERNAL.contains(&tool) => Ok(ToolAction::Internal),
        _ => Ok(ToolAction::Other),
    }
}

fn end(event: &Value, transcript: &Transcript) -> ToolEnd {
    let response = &event["tool_response"];
    let output = content(response);
    let by_code = |code: Option<i64>| match code.map(i32::try_from) {
        Some(Ok(0)) => EndStatus::Succeeded,
        Some(Ok(code)) => EndStatus::Failed(Some(code)),
        _ => EndStatus::Ended,
    };
    let status = match event["tool_name"].as_str() {
        // Only the transcript has a command's exit code.
        Some("Bash") => {
            let lines = transcript.lines_with(&format!("\"id\":{}", event["tool_use_id"]));
            by_code(lines.iter().find_map(|line| line["payload"]["item"]["exit_code"].as_i64()))
        }
        Some("apply_patch") => {
            let code = output.lines().next().and_then(|line| line.strip_prefix("Exit code: "));
            by_code(code.and_then(|code| code.parse().ok()))
        }
        _ if response["isError"] == true => EndStatus::Failed(None),
        _ => EndStatus::Succeeded,
    };
    ToolEnd { status, output }
}

/// No hook hears of a patch that does not fit, or of a call that was refused.
fn refused_calls(transcript: &Transcript) -> Vec<String> {
    let lines = REFUSALS.iter().flat_map(|it| transcript.lines_with(&format!("\"output\":\"{it}")));
    let id = |line: Value| {
        let output = line["payload"]["output"].as_str()?;
        let id = line["payload"]["call_id"].as_str()?;
        REFUSALS.iter().any(|start| output.starts_with(start)).then(|| id.to_owned())
    };
    lines.filter_map(id).collect()
}

/// A command that outlives Codex's wait gets its hook only if the model asks about it later.
fn background_calls(transcript: &Transcript) -> Vec<String> {
    const RUNNING: &str = "Process running with session ID";
    let id = |line: Value| {
        let (header, _) = line["payload"]["output"].as_str()?.split_once("\nOutput:")?;
        let id = line["payload"]["call_id"].as_str()?;
        header.contains(RUNNING).then(|| id.to_owned())
    };
    transcript.lines_with(RUNNING).into_iter().filter_map(id).collect()
}
