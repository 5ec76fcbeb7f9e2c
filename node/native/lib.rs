//! The native part of the npm package.
//!
//! JavaScript starts a numbered job, which runs on the journal's own threads, and the answer comes
//! back through a [`port::Port`]. Structured values cross as JSON text. Nothing that runs on an event
//! loop touches the disk, and that includes dropping a value.

pub mod environment;
pub mod handle;
pub mod http;
pub mod port;
pub mod tickets;
mod tool;

mod call;
mod logging;
mod pool;
mod recovery;
mod reply;
mod requests;
mod terms;
mod undo;

use std::sync::{Mutex, MutexGuard, PoisonError};

use napi_derive::napi;

/// The text to give a model in place of a replayed result.
#[napi(catch_unwind)]
pub fn replay_text(result: String) -> String {
    action_journal::Report::replay_text(&result)
}

/// The name and the first attributes of a call's span, as JSON.
#[napi(catch_unwind)]
pub fn span_start(
    tool: String,
    session: Option<String>,
    agent: Option<String>,
    call_id: Option<String>,
) -> String {
    let (session, agent, call_id) = (session.as_deref(), agent.as_deref(), call_id.as_deref());
    reply::to_json(&action_journal::SpanStart::new(&tool, session, agent, call_id))
}

/// Each of our mutexes guards single steps, so a panic cannot leave its value half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
