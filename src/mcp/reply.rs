//! What a server's reply to a call says of its effect.

use serde_json::Value;
use serde_json::value::RawValue;

use super::object::Object;

const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const UNSUPPORTED_VERSION: i64 = -32022;

/// How servers begin to say that they have not run the tool.
const REFUSALS: [&str; 8] = [
    "unknown tool",
    "tool not found",
    "method not found",
    "invalid param",
    "invalid argument",
    "input validation",
    "missing required",
    "failed to deserialize parameters",
];

/// How the SDKs say that what a tool has returned does not fit. By then it has run.
const ABOUT_RESULT: [&str; 5] = [
    "output validation",
    "output schema",
    "structured content",
    "tools/call result",
    "task creation",
];

pub(super) struct Reply {
    /// What the client is to get.
    pub(super) line: Vec<u8>,
    pub(super) members: Object,
}

pub(super) enum Meaning {
    Result(Box<RawValue>),
    Error {
        text: String,
        blame: Blame,
    },
    /// The client is to send the call again, with this `requestState`.
    InputRequired(Option<String>),
    /// The outcome will be that of the task with this ID.
    Task(String),
    Unreadable,
}

/// What an error is about.
#[derive(Clone, Copy)]
pub(super) enum Blame {
    /// The server refused it.
    Request,
    Tool,
    /// The result, or the task, of a tool that may have succeeded.
    Elsewhere,
}

impl Reply {
    pub(super) fn result(&self) -> Option<Object> {
        self.members.get("result")
    }

    pub(super) fn meaning(&self, tool: &str) -> Meaning {
        meaning(&self.members, tool)
    }

    /// As the reply to `tasks/result`, whose own errors cannot be told from the tool's.
    pub(super) fn meaning_as_result_of_task(&self, tool: &str) -> Meaning {
        match (self.meaning(tool), self.members.raw("error")) {
            (Meaning::Error { text, .. }, Some(_)) => {
                Meaning::Error { text, blame: Blame::Elsewhere }
            }
            (meaning, _) => meaning,
        }
    }

    /// As the reply to `tasks/get`. `None` while it tells nothing final.
    pub(super) fn meaning_for_task(&self, tool: &str) -> Option<Meaning> {
        let task = self.result()?;
        match task.get::<String>("status")?.as_str() {
            "completed" => task.raw("result").map(|_| meaning(&task, tool)),
            status @ ("failed" | "cancelled") => {
                Some(Meaning::Error { text: format!("its task {status}"), blame: Blame::Elsewhere })
            }
            _ => None,
        }
    }
}

fn meaning(message: &Object, tool: &str) -> Meaning {
    if let Some(said) = message.get::<Value>("error") {
        let (code, text) = (&said["code"], said["message"].as_str().unwrap_or_default());
        return error(format!("error {code}: {text}"), is_refusal_code(code.as_i64(), text, tool));
    }
    let Some((raw, result)) = message.raw("result").zip(message.get::<Object>("result")) else {
        return Meaning::Unreadable;
    };
    let task = result.get::<Object>("task").and_then(|task| task.get("taskId"));
    match (result.get::<String>("resultType").as_deref(), task, result.try_get("isError")) {
        (Some("input_required"), ..) => Meaning::InputRequired(result.get("requestState")),
        (Some("task"), task, _) | (None, task @ Some(_), _) => {
            task.or(result.get("taskId")).map_or(Meaning::Unreadable, Meaning::Task)
        }
        (None | Some("complete"), _, Ok(None | Some(false))) => Meaning::Result(raw.to_owned()),
        (None | Some("complete"), _, Ok(Some(true))) => {
            let content: Vec<Value> = result.get("content").unwrap_or_default();
            let texts: Vec<_> = content.iter().filter_map(|part| part["text"].as_str()).collect();
            let text = texts.join("\n");
            let is_refusal = is_refusal_text(&text, tool);
            error(text, is_refusal)
        }
        (Some(_), ..) | (None, _, Err(_)) => Meaning::Unreadable,
    }
}

/// A code alone shows nothing, since the SDKs pass up the errors that a running tool meets.
fn is_refusal_code(code: Option<i64>, text: &str, tool: &str) -> bool {
    let words = format!("{:.200}", text.trim_start_matches("MCP error -32602: ")).to_lowercase();
    let says_so = REFUSALS.iter().any(|opening| words.starts_with(opening))
        || words == format!("tool {tool} not found").to_lowercase();
    match code {
        Some(UNSUPPORTED_VERSION) => true,
        Some(METHOD_NOT_FOUND | INVALID_PARAMS) => says_so,
        _ => false,
    }
}

fn error(text: String, is_refusal: bool) -> Meaning {
    let opening = format!("{text:.200}").to_lowercase();
    let blame = match (ABOUT_RESULT.iter().any(|words| opening.contains(words)), is_refusal) {
        (true, _) => Blame::Elsewhere,
        (false, true) => Blame::Request,
        (false, false) => Blame::Tool,
    };
    Meaning::Error { text, blame }
}

/// The official SDKs turn their own refusals into tool errors, with these words.
fn is_refusal_text(text: &str, tool: &str) -> bool {
    let after = |opening: &str| text.strip_prefix(opening);
    let typescript = after("MCP error -32602: ").is_some_and(|rest| {
        rest.starts_with(&format!("Input validation error: Invalid arguments for tool {tool}:"))
            || rest == format!("Tool {tool} not found")
            || rest == format!("Tool {tool} disabled")
    });
    let python = after(&format!("Error executing tool {tool}: ")).is_some_and(|rest| {
        let words: Vec<_> = rest.lines().next().unwrap_or_default().split(' ').collect();
        matches!(words[..], [_, "validation", "error" | "errors", "for", model]
            if model == format!("{tool}Arguments"))
    });
    typescript || python || after("Unknown tool: ") == Some(tool)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(reply: Value) -> &'static str {
        match meaning(&serde_json::from_str(&reply.to_string()).unwrap(), "pay") {
            Meaning::Result(_) => "done",
            Meaning::Error { blame: Blame::Request, .. } => "failed",
            Meaning::Error { .. } | Meaning::Unreadable => "unknown",
            Meaning::InputRequired(_) | Meaning::Task(_) => "open",
        }
    }

    #[test]
    fn only_a_refusal_of_this_very_call_is_a_failure() {
        let error = |code, message| json!({ "error": { "code": code, "message": message } });
        let said = |text| json!({ "result": { "isError": true, "content": [{ "text": text }] } });
        for (reply, expected) in [
            (json!({ "result": { "content": [] } }), "done"),
            (json!({ "result": { "resultType": "complete", "isError": false } }), "done"),
            (json!({ "result": { "resultType": "input_required" } }), "open"),
            (json!({ "result": { "task": { "taskId": "1" } } }), "open"),
            (json!({ "result": { "resultType": "later" } }), "unknown"),
            (json!({ "result": { "isError": "yes" } }), "unknown"),
            (json!({ "result": {}, "error": { "code": 1 } }), "unknown"),
            (json!({ "result": null }), "unknown"),
            (error(-32602, "Unknown tool"), "failed"),
            (error(-32602, "MCP error -32602: Invalid structured content for tool"), "unknown"),
            (error(-32603, "Internal error"), "unknown"),
            (said("Unknown tool: pay"), "failed"),
            (said("Unknown tool: notify"), "unknown"),
            (said("MCP error -32602: Tool pay not found"), "failed"),
            (said("MCP error -32602: Output validation error: no"), "unknown"),
            (said("Error executing tool pay: 1 validation error for payArguments\nn"), "failed"),
            (said("Error executing tool pay: 1 validation error for Receipt\nn"), "unknown"),
        ] {
            assert_eq!(verdict(reply.clone()), expected, "{reply}");
        }
    }
}
