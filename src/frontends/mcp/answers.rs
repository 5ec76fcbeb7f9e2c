//! What the proxy says in the server's place.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::json::Object;
use super::request::{CANCELLED, ToolCall};
use crate::engine::{Done, Held, Outcome, Question};
use crate::error::{Error, ErrorKind, with_causes};
use crate::frontends::stand_ins;

/// A result as it is stored. There is none for a call that is never replayed.
pub(super) type Stored = Option<Box<RawValue>>;

pub(super) const PARSE_ERROR: i64 = -32700;
pub(super) const INVALID_REQUEST: i64 = -32600;
pub(super) const METHOD_NOT_FOUND: i64 = -32601;
pub(super) const INVALID_PARAMS: i64 = -32602;
pub(super) const INTERNAL_ERROR: i64 = -32603;

pub(super) const TOO_LONG: &str = "it is larger than the limit of 64 MiB";

/// The key in a result's `_meta` that says that it is the proxy's, and why.
const OUTCOME: &str = "action-journal/outcome";

/// Marks a stored result that is a reconciler's, and not the tool's own.
pub(super) const LOOKED_UP: &str = "action-journal/looked-up";

pub(super) fn error(id: &Value, code: i64, text: &str) -> String {
    let mut message = Object::message(id);
    message.set("error", &json!({ "code": code, "message": format!("action-journal: {text}") }));
    message.to_line()
}

/// The notification that withdraws the request with this ID.
pub(super) fn cancellation(id: &Value) -> String {
    json!({ "jsonrpc": "2.0", "method": CANCELLED, "params": { "requestId": id } }).to_string()
}

pub(super) fn refusal(id: &Value, code: i64, why: &str) -> String {
    error(id, code, &format!("the message was not passed on: {why}"))
}

pub(super) fn reply(to: &ToolCall, mut result: Object) -> String {
    // A stored result may be from the other era.
    if to.era.is_modern() && result.raw("resultType").is_none() {
        result.set("resultType", &"complete");
    }
    success(&to.id, &result)
}

pub(super) fn success(id: &Value, result: &Object) -> String {
    let mut message = Object::message(id);
    message.set("result", result);
    stand_ins::restore_non_finite(message.to_line())
}

/// `approve` starts the command by which a person approves a call.
pub(super) fn outcome(outcome: &Outcome<Stored>, needs_structure: bool, approve: &str) -> Object {
    let (report, message) = (outcome.report(), outcome.message());
    let result = match outcome {
        Outcome::Done(done) => replay(done, needs_structure),
        Outcome::Held(held) => self::held(held, message),
        Outcome::InProgress(_) => tool_error(&format!(
            "{message} Make the very same call again later, to learn what became of it."
        )),
        Outcome::AwaitingApproval(_) => {
            let (id, token) = (report.id(), report.question().map_or("", Question::token));
            let id = crate::frontends::quoting::quoted(id);
            tool_error(&format!(
                "{message} They can allow it with `{approve} --token {token} -- {id}`. After \
                 that, the very same call runs it."
            ))
        }
        Outcome::Failed(_)
        | Outcome::Unknown(_)
        | Outcome::Conflict(_)
        | Outcome::Denied(_)
        | Outcome::Invalid(_)
        | Outcome::Paused(_)
        | Outcome::Cancelled(_) => tool_error(message),
    };
    marked(result, outcome, matches!(outcome, Outcome::Done(_)))
}

/// The answer of the release tool.
pub(super) fn release(outcome: &Outcome<String>) -> Object {
    let result = match outcome {
        Outcome::Done(done) => {
            let mut result = Object::default();
            result.set("content", &[text(done.value().map_or("", String::as_str))]);
            result
        }
        other => tool_error(&format!("Nothing was released: {}.", other.report().reason())),
    };
    marked(result, outcome, false)
}

/// For a tool that is read-only or idempotent, whose reply was lost for the reason `why`.
pub(super) fn safe_to_repeat(why: &str, outcome: &Outcome<Stored>) -> Object {
    let message = format!("No reply came, because {why}. It is safe to make this call again.");
    marked(tool_error(&message), outcome, false)
}

/// The operation whose stored result this is, if it is a replay.
pub(super) fn replayed_id(result: &Object) -> Option<String> {
    let about: Value = result.get::<Object>("_meta")?.get(OUTCOME)?;
    about["id"].as_str().filter(|_| about["replayed"] == true).map(str::to_owned)
}

fn marked<T>(mut result: Object, outcome: &Outcome<T>, replayed: bool) -> Object {
    let (id, outcome) = (outcome.report().id(), outcome.name());
    let about = json!({ "id": id, "outcome": outcome, "replayed": replayed });
    result.edit("_meta", |meta| meta.set(OUTCOME, &about));
    result
}

pub(super) fn stored(value: Option<&Stored>) -> Option<Object> {
    let raw = value?.as_ref()?;
    let is_a_tools = |result: &Object| {
        let has_content = result.get::<Vec<Object>>("content").is_some();
        has_content || ["structuredContent", LOOKED_UP].iter().any(|key| result.raw(key).is_some())
    };
    let result = serde_json::from_str::<Object>(raw.get()).ok().filter(is_a_tools);
    Some(result.unwrap_or_else(|| given_by_a_person(raw)))
}

/// A person who resolves a call can give any JSON as its result.
fn given_by_a_person(raw: &RawValue) -> Object {
    let mut result = Object::default();
    let string = serde_json::from_str::<String>(raw.get());
    result.set("content", &[text(string.as_deref().unwrap_or(raw.get()))]);
    if raw.get().starts_with('{') {
        result.set("structuredContent", &raw);
    }
    result
}

/// An error, because clients drop the notes that come with a success.
fn held(held: &Held<Stored>, message: &str) -> Object {
    let Some(earlier) = stored(held.earlier_result()) else { return tool_error(message) };
    let mut content: Vec<Box<RawValue>> = earlier.get("content").unwrap_or_default();
    if let Some(structured) = earlier.raw("structuredContent").filter(|_| content.is_empty()) {
        content.push(raw_text(structured.get()));
    }
    content.insert(0, raw_text(&format!("{message} The earlier call's result was:")));
    let mut result = tool_error("");
    result.set("content", &content);
    result
}

fn replay(done: &Done<Stored>, needs_structure: bool) -> Object {
    let stored = stored(done.value());
    let mut note = match &stored {
        Some(_) => {
            "Note: this was already done, and was not run again. This is the result from then."
        }
        None => done.message(),
    }
    .to_owned();
    let mut result: Object = stored.unwrap_or_default();
    // Clients throw on a success that lacks what the schema promises, and the model sees nothing.
    let is_its_own = result.raw("content").is_some() && result.raw(LOOKED_UP).is_none();
    result.remove(LOOKED_UP);
    if needs_structure && !is_its_own && result.raw("structuredContent").is_none() {
        result.set("isError", &true);
        note +=
            " It succeeded: this is marked as an error only because its own result is not at hand.";
    }
    let mut content: Vec<Box<RawValue>> = result.get("content").unwrap_or_default();
    content.push(raw_text(&note));
    result.set("content", &content);
    result
}

pub(super) fn trouble(error: &Error) -> Object {
    let cause = with_causes(error);
    tool_error(&match (error.effect_may_have_run(), error.kind()) {
        (true, _) => format!(
            "The journal failed: {cause}. Do not repeat the call or do it another way; tell the user."
        ),
        (false, ErrorKind::InvalidInput) => {
            format!("The call is invalid, and nothing ran: {cause}.")
        }
        (false, _) => format!(
            "This call did nothing, because the journal cannot be used: {cause}. Tell the user."
        ),
    })
}

pub(super) fn not_run() -> Object {
    tool_error("This call did nothing, because the server has ended.")
}

fn tool_error(message: &str) -> Object {
    let mut result = Object::default();
    result.set("content", &[text(message)]);
    result.set("isError", &true);
    result
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn raw_text(words: &str) -> Box<RawValue> {
    to_raw_value(&text(words)).expect("it is JSON")
}
