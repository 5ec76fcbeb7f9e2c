//! What goes back to the model.

use serde_json::Value;

use crate::journal::Outcome;

/// Room for the note that says how much was cut.
const NOTE_BYTES: usize = 80;

/// The outcome of a [`ModelCall`](crate::ModelCall), and the text to give the model for it.
#[derive(Clone, Debug)]
pub struct Reply {
    outcome: Outcome<Value>,
    text: String,
    truncated: bool,
}

impl Reply {
    pub(super) fn new(outcome: Outcome<Value>, limit: usize) -> Self {
        let result = match &outcome {
            Outcome::Done(done) => done.value().filter(|value| !value.is_null()).map(as_text),
            Outcome::Held(held) if held.earlier_result().is_some_and(|it| !it.is_null()) => {
                held.earlier_result().map(as_text)
            }
            other => {
                other.report().command_output().map(|output| serde_json::json!(output).to_string())
            }
        };
        let text = match (&outcome, result) {
            (Outcome::Done(done), Some(result)) if done.replayed() => {
                format!(
                    "This was already done, and was not run again. The result then was:\n{result}"
                )
            }
            (Outcome::Done(_), Some(result)) => result,
            (Outcome::Held(_), Some(result)) => {
                format!("{} The earlier call's result was:\n{result}", outcome.message())
            }
            (other, Some(output)) => format!("{}\n{output}", other.message()),
            (other, None) => other.message().to_owned(),
        };
        let truncated = text.len() > limit;
        Self { outcome, text: if truncated { cut(&text, limit) } else { text }, truncated }
    }

    /// The tool's result, or the outcome's message, within the toolbox's output limit.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether to mark the text as an error, where a model API has such a flag.
    pub fn is_error(&self) -> bool {
        !matches!(self.outcome, Outcome::Done(_))
    }

    /// Whether the text was cut. The outcome and the journal have the whole result.
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    /// The outcome, with the whole result.
    pub fn outcome(&self) -> &Outcome<Value> {
        &self.outcome
    }
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Keeps both ends: a program's errors tend to come last.
fn cut(text: &str, limit: usize) -> String {
    let half = (limit - NOTE_BYTES) / 2;
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}\n[{} bytes are left out here]\n{}", &text[..head], tail - head, &text[tail..])
}
