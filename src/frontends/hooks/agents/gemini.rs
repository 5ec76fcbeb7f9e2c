//! Gemini CLI's hooks.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::agent::{Agent, Answer};
use super::input::{self, Transcript, content, dialect_of, text};
use crate::frontends::hooks::event::{
    EndStatus, EventKind, FileAction, HookEvent, Reply, ToolAction, ToolEnd,
};

/// The part of the conversation that a compaction keeps is logged again after the summary.
const TRANSCRIPT_BYTES: u64 = 2 << 20;

/// What Gemini CLI puts after a summary.
const AFTER_SUMMARY: &str = r#""content":[{"text":"Got it. Thanks for the additional context!"}]"#;

pub(super) struct Gemini;

impl Agent for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn read(&self, input: &Value) -> Result<Option<HookEvent>, String> {
        let name = text(input, "hook_event_name")?;
        let call = || input::tool_call(input, None, action);
        let kind = match name {
            "SessionStart" => input::session_start(input),
            "BeforeAgent" => EventKind::Prompt(without_context(text(input, "prompt")?).to_owned()),
            // Without a terminal it waits for an answer for ever, and it does not say if it has one.
            "BeforeTool" => EventKind::BeforeTool { call: call()?, can_ask: false },
            "AfterTool" => EventKind::AfterTool(call()?, end(input)),
            "AfterAgent" => EventKind::Idle,
            "SessionEnd" => EventKind::Ended,
            _ => return input::other_event(input, name),
        };
        let can_tell = matches!(name, "SessionStart" | "BeforeAgent" | "AfterTool");
        let mut event = input::event(input, kind, can_tell)?;
        event.project = Some(event.folder.clone());
        event.unreported.compaction =
            matches!(name, "BeforeAgent" | "BeforeTool") && is_just_compacted(input);
        Ok(Some(event))
    }

    fn answer(&self, input: &Value, reply: &Reply) -> Answer {
        match reply {
            Reply::Ask(reason) | Reply::Deny(reason) => {
                Answer::json(json!({ "decision": "deny", "reason": reason }))
            }
            _ => Answer::usual(input, reply),
        }
    }
}

#[rustfmt::skip]
const INTERNAL: &[&str] = &[
    "invoke_agent", "complete_task", "activate_skill", "ask_user", "update_topic", "write_todos",
    "enter_plan_mode", "exit_plan_mode", "list_background_processes", "read_background_output",
    "web_fetch", "google_web_search", "get_internal_docs", "list_mcp_resources", "read_mcp_resource",
];

fn action(tool: &str, input: &Value) -> Result<ToolAction, String> {
    match tool {
        "run_shell_command" => {
            input::shell(dialect_of(Gemini.name(), tool), input, Some("dir_path"))
        }
        "read_file" => input::read(input, "file_path"),
        "list_directory" | "glob" | "grep_search" => input::search(input, "dir_path"),
        "read_many_files" => {
            let patterns = input["include"].as_array().ok_or("it has no list under \"include\"")?;
            Ok(ToolAction::Read(
                patterns.iter().filter_map(Value::as_str).map(PathBuf::from).collect(),
            ))
        }
        "write_file" => input::edit(FileAction::Write, input, "file_path"),
        "replace" => input::edit(FileAction::Edit, input, "file_path"),
        _ if INTERNAL.contains(&tool) => Ok(ToolAction::Internal),
        _ => Ok(ToolAction::Other),
    }
}

/// What the hooks said at the start of a session comes back in front of the first prompt.
fn without_context(prompt: &str) -> &str {
    let rest =
        prompt.strip_prefix("<hook_context>").and_then(|it| it.split_once("</hook_context>"));
    rest.map_or(prompt, |(_, prompt)| prompt)
}

/// Whether no call has succeeded since a compaction. The `PreCompress` event is no help, since it
/// comes before every request to the model.
fn is_just_compacted(event: &Value) -> bool {
    let transcript = Transcript::tail(event, TRANSCRIPT_BYTES);
    transcript.last(AFTER_SUMMARY) > transcript.last(r#""status":"success""#)
}

fn end(event: &Value) -> ToolEnd {
    let response = &event["tool_response"];
    let whole = content(&response["llmContent"]);
    let text = whole.trim_start_matches("<untrusted_context>\n");
    let text = text.trim_end_matches("\n</untrusted_context>");
    let has_failed = !response["error"].is_null();
    let (status, output) = match text.strip_prefix("Output: ") {
        _ if event["tool_name"] != "run_shell_command" && !has_failed => {
            (EndStatus::Succeeded, text)
        }
        _ if event["tool_name"] != "run_shell_command" => (EndStatus::Failed(None), text),
        Some(report) => command_end(report, &content(&response["returnDisplay"]), has_failed),
        None if text.starts_with("Command moved to background")
            || text.starts_with("Command is running in background") =>
        {
            (EndStatus::InBackground, text)
        }
        None if text.starts_with("Command was cancelled by user before it could start") => {
            (EndStatus::NeverRan, text)
        }
        None if text.starts_with("Command was ") => (EndStatus::Interrupted, text),
        None if has_failed => (EndStatus::Failed(None), text),
        None => (EndStatus::Ended, text),
    };
    ToolEnd { status, output: output.to_owned() }
}

/// `report` is a command's output and then lines such as `Exit Code: 3`. `shown` lacks those lines.
fn command_end<'a>(mut report: &'a str, shown: &str, has_failed: bool) -> (EndStatus, &'a str) {
    let mut status = if has_failed { EndStatus::Failed(None) } else { EndStatus::Succeeded };
    while let Some((rest, line)) = report.rsplit_once('\n').filter(|_| report != shown) {
        match line.split_once(": ") {
            Some(("Exit Code", code)) if status != EndStatus::Interrupted => {
                status = EndStatus::Failed(code.parse().ok());
            }
            Some(("Signal", _)) => status = EndStatus::Interrupted,
            Some(("Background PIDs", _)) => status = EndStatus::InBackground,
            Some(("Process Group PGID" | "Exit Code", _)) => {}
            _ => break,
        }
        report = rest;
    }
    (status, report)
}
