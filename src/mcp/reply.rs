//! What a server's reply to a call says of its effect.

use serde_json::Value;
use serde_json::value::RawValue;

use super::object::Object;

const INVALID_PARAMS: i64 = -32602;

/// Unreadable, not a request, no such method, and a version that the server does not speak.
const NEVER_DISPATCHED: [i64; 4] = [-32700, -32600, -32601, -32022];

pub(super) struct Reply {
    /// What the client is to get.
    pub(super) line: Vec<u8>,
    pub(super) members: Object,
}

pub(super) enum Meaning {
    Result(Box<RawValue>),
    Error {
        text: String,
        /// Whether it shows that the tool never ran.
        is_refusal: bool,
    },
    /// The client is to send the call again, with this `requestState`.
    InputRequired(Option<String>),
    /// The outcome will be that of the task with this ID.
    Task(String),
    Unreadable,
}

impl Reply {
    pub(super) fn result(&self) -> Option<Object> {
        self.members.get("result")
    }

    pub(super) fn meaning(&self, tool: &str) -> Meaning {
        meaning(&self.members, tool)
    }

    /// As the reply to `tasks/get`. `None` while it tells nothing final.
    pub(super) fn meaning_for_task(&self, tool: &str) -> Option<Meaning> {
        let task = self.result()?;
        match task.get::<String>("status")?.as_str() {
            "completed" => task.raw("result").map(|_| meaning(&task, tool)),
            status @ ("failed" | "cancelled") => {
                Some(Meaning::Error { text: format!("its task {status}"), is_refusal: false })
            }
            _ => None,
        }
    }
}

fn meaning(message: &Object, tool: &str) -> Meaning {
    if let Some(error) = message.get::<Value>("error") {
        let (code, text) = (error["code"].as_i64(), error["message"].as_str().unwrap_or_default());
        let is_refusal = code.is_some_and(|code| is_refusal_code(code, text));
        return Meaning::Error { text: format!("error {}: {text}", error["code"]), is_refusal };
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
            Meaning::Error { is_refusal: is_refusal_text(&text, tool), text }
        }
        (Some(_), ..) | (None, _, Err(_)) => Meaning::Unreadable,
    }
}

fn is_refusal_code(code: i64, text: &str) -> bool {
    // The TypeScript SDK has also used this code for a result that does not fit the tool's output
    // schema, and by then the tool has run.
    let is_about_output = || {
        let opening = format!("{text:.200}").to_lowercase();
        [
            "output validation",
            "output schema",
            "structured content",
            "tools/call result",
            "task creation",
        ]
        .iter()
        .any(|words| opening.contains(words))
    };
    NEVER_DISPATCHED.contains(&code) || (code == INVALID_PARAMS && !is_about_output())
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
            Meaning::Error { is_refusal: true, .. } => "failed",
            Meaning::Error { is_refusal: false, .. } | Meaning::Unreadable => "unknown",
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
