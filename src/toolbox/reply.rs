//! What goes back to the model, and the record that it did.

use jiff::Timestamp;
use serde_json::Value;

use super::call::ModelCall;
use crate::effects::AbortSignal;
use crate::engine::{Delivery, Outcome, Receipt, Report};
use crate::journal::Journal;
use crate::model::ErrorWording;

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
            (Outcome::Done(done), Some(result)) if done.replayed() => Report::replay_text(&result),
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

/// Tells the repeat rule that a reply has reached the host.
pub(super) struct PendingReceipt {
    pub(super) receipt: Receipt,
    asked_at: Timestamp,
    abort: AbortSignal,
    /// Whether the host has a way to say that it has stopped waiting.
    pub(super) host_cancels: bool,
    /// Set if nothing will retry the call's ID, so that an error which the host has is history.
    pub(super) closes_errors_in: Option<Journal>,
}

impl PendingReceipt {
    pub(super) fn new(call: &ModelCall, asked_at: Timestamp) -> Self {
        let (abort, host_cancels) = (call.abort.clone(), call.can_be_aborted);
        Self { receipt: Receipt::default(), asked_at, abort, host_cancels, closes_errors_in: None }
    }

    /// Returns the work of recording `reply`, which is about to be given to the host.
    pub(super) fn report_on(self, reply: &Reply) -> impl FnOnce() + Send + use<> {
        let (outcome, sent_at) = (reply.outcome(), Timestamp::now());
        let output = outcome.report().command_output();
        let error = matches!(outcome, Outcome::Unknown(_)).then(|| {
            let stderr = output.map(|it| String::from_utf8_lossy(it.stderr())).unwrap_or_default();
            format!("{}\n{stderr}", outcome.report().reason())
        });
        // A host that has aborted the call may ignore the reply, and a program that was killed has
        // not said how far it got.
        let is_told = !self.abort.is_aborted()
            && output.is_none_or(|output| output.signal().is_none())
            && (error.is_some() || matches!(outcome, Outcome::Done(done) if !done.replayed()));
        let is_plain = error.as_deref().map(ErrorWording::of) == Some(ErrorWording::Plain);
        let history = (is_told && is_plain).then(|| outcome.report().clone());
        move || {
            let Self { receipt, asked_at, host_cancels: client_cancels, closes_errors_in, .. } =
                self;
            if let Some((journal, report)) = closes_errors_in.zip(history) {
                journal.close(&report);
            }
            match is_told {
                true => receipt.report(Some(&Delivery {
                    asked_at,
                    sent_at,
                    client_cancels,
                    error: error.as_deref(),
                })),
                false => receipt.discard(),
            }
        }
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
