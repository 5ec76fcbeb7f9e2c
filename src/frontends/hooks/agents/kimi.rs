//! Kimi Code's hooks.

use serde_json::{Value, json};

use super::agent::{Agent, Answer};
use super::input::{self, content, dialect_of, text};
use crate::frontends::hooks::event::{
    EndStatus, EventKind, FileAction, HookEvent, Reply, ToolAction, ToolEnd,
};

pub(super) struct Kimi;

impl Agent for Kimi {
    fn name(&self) -> &'static str {
        "kimi"
    }

    fn read(&self, input: &Value) -> Result<Option<HookEvent>, String> {
        let name = text(input, "hook_event_name")?;
        let call = || input::tool_call(input, Some("tool_call_id"), action);
        let kind = match name {
            "SessionStart" => input::session_start(input),
            "PreCompact" => EventKind::Compacted,
            // The person has spoken while calls go on.
            "UserPromptSubmit" if input["is_steer"] == true => EventKind::Checkpoint,
            "UserPromptSubmit" => {
                EventKind::Prompt(content(input.get("prompt").ok_or("it has no \"prompt\"")?))
            }
            "PreToolUse" => EventKind::BeforeTool { call: call()?, can_ask: false },
            "PostToolUse" => EventKind::AfterTool(call()?, success(input)),
            "PostToolUseFailure" => EventKind::AfterTool(call()?, failure(input)),
            // This may be a subagent's, while other calls go on. Kimi Code does not wait for the hook
            // after a call, and may be about to exit.
            "Stop" => EventKind::Checkpoint,
            "Interrupt" => EventKind::Idle,
            "SessionEnd" => EventKind::Ended,
            _ => return input::other_event(input, name),
        };
        input::event(input, kind, name == "UserPromptSubmit").map(Some)
    }

    fn answer(&self, input: &Value, reply: &Reply) -> Answer {
        match reply {
            Reply::Tell(text) | Reply::Warn(text) => Answer::json(json!({ "message": text })),
            _ => Answer::usual(input, reply),
        }
    }
}

#[rustfmt::skip]
const INTERNAL: &[&str] = &[
    "Agent", "AgentSwarm", "Skill", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "TodoList",
    "CreateGoal", "GetGoal", "UpdateGoal", "SetGoalBudget", "CronList", "TaskList", "TaskOutput",
    "WaitFor", "FetchURL", "WebSearch",
];

fn action(tool: &str, input: &Value) -> Result<ToolAction, String> {
    match tool {
        "Bash" => input::shell(dialect_of(Kimi.name(), tool), input, Some("cwd")),
        "Read" | "ReadMediaFile" => input::read(input, "path"),
        "Grep" | "Glob" => input::search(input, "path"),
        "Write" => input::edit(FileAction::Write, input, "path"),
        "Edit" => input::edit(FileAction::Edit, input, "path"),
        _ if INTERNAL.contains(&tool) => Ok(ToolAction::Internal),
        _ => Ok(ToolAction::Other),
    }
}

fn success(event: &Value) -> ToolEnd {
    let output = content(&event["tool_output"]);
    let is_task = output.starts_with("task_id: ") && output.contains("\nstatus: running\n");
    let status = match event["tool_name"] == "Bash" && is_task {
        true => EndStatus::InBackground,
        false => EndStatus::Succeeded,
    };
    ToolEnd { status, output }
}

fn failure(event: &Value) -> ToolEnd {
    let output = content(&event["error"]["message"]);
    let about_the_tool = output.strip_prefix(&format!("Tool {} was ", event["tool_name"]));
    let is_refusal = |rest: &str| rest.starts_with("not run") || rest.starts_with("denied by");
    let command_end = |line: &str| match line.strip_prefix("Command failed with exit code: ") {
        Some(code) => Some(EndStatus::Failed(code.split('.').next()?.parse().ok())),
        None => (line.starts_with("Command killed") || line.starts_with("Interrupted by user"))
            .then_some(EndStatus::Interrupted),
    };
    let ended = output.lines().rev().find_map(command_end).filter(|_| event["tool_name"] == "Bash");
    let refused = about_the_tool.is_some_and(is_refusal).then_some(EndStatus::NeverRan);
    ToolEnd { status: ended.or(refused).unwrap_or(EndStatus::Failed(None)), output }
}
