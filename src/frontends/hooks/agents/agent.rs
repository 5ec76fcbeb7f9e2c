//! What each translation provides, and the forms of answer that they share.

use serde_json::{Value, json};

use crate::frontends::hooks::event::{HookEvent, Reply};

pub(crate) trait Agent: Sync {
    /// Its name on the command line and in the journal.
    fn name(&self) -> &'static str;

    /// `None` for an event that is of no interest. The error says what is missing from the input.
    fn read(&self, input: &Value) -> Result<Option<HookEvent>, String>;

    /// Answers `input`, which `read` has accepted.
    fn answer(&self, input: &Value, reply: &Reply) -> Answer;

    /// Answers input that could not be understood. If it may announce a call, the call is stopped.
    fn refuse(&self, input: Option<&Value>, message: &str) -> Answer {
        let input = input.unwrap_or(&Value::Null);
        let may_announce_a_call = match input["hook_event_name"].as_str() {
            Some("PreToolUse" | "BeforeTool") => true,
            Some("PostToolUse" | "PostToolUseFailure" | "AfterTool") => false,
            Some(_) => input.get("tool_name").is_some(),
            // To block the end of a turn would keep the model going for ever.
            None => input.get("stop_hook_active").is_none(),
        };
        // PowerShell, which may have started the hook, turns every failure into exit code 1.
        if may_announce_a_call && cfg!(windows) {
            return self.answer(input, &Reply::Deny(message.to_owned()));
        }
        // Every agent takes 2 as a refusal, and 1 as a hook that failed.
        let code = if may_announce_a_call { 2 } else { 1 };
        Answer { stdout: None, stderr: Some(message.to_owned()), code }
    }
}

/// What the hook prints, and its exit code.
#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub(crate) stdout: Option<Value>,
    pub(crate) stderr: Option<String>,
    pub(crate) code: u8,
}

impl Answer {
    pub(super) fn json(output: Value) -> Self {
        Self { stdout: Some(output), ..Self::default() }
    }

    pub(super) fn decision(decision: &str, reason: &str) -> Self {
        Self::json(json!({ "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": decision,
            "permissionDecisionReason": reason,
        }}))
    }

    /// The form that Claude Code began and the others follow, for an agent that can only be stopped.
    pub(super) fn usual(input: &Value, reply: &Reply) -> Self {
        match reply {
            Reply::Nothing | Reply::Allow(_) => Self::default(),
            // These agents ignore a question, and would run the call.
            Reply::Ask(reason) | Reply::Deny(reason) => Self::decision("deny", reason),
            Reply::Tell(text) => Self::json(json!({ "hookSpecificOutput": {
                "hookEventName": input["hook_event_name"],
                "additionalContext": text,
            }})),
            Reply::Warn(text) => Self::json(json!({ "systemMessage": text })),
        }
    }
}
