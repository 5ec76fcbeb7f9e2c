//! Tells the repeat rule which replies the client has got, and which it has turned its back on.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;

use super::Proxy;
use super::call::Call;
use super::request::Key;
use super::switchboard::MOST_CALLS;
use crate::journal::{Delivery, Turn};
use crate::model::OperationId;
use crate::wait::lock;

#[derive(Default)]
pub(super) struct Receipts {
    /// The latest requests, with their operations and when they came. A cancellation can cross its
    /// reply, so those that have been answered are kept too.
    requests: Mutex<VecDeque<(Key, OperationId, Timestamp)>>,
    /// Whether the client has ever cancelled a request. If so, it does not time out in silence.
    client_cancels: AtomicBool,
}

impl Receipts {
    /// Forgets the request that has this ID, and returns its operation and when it came.
    pub(super) fn take(&self, key: &Key) -> Option<(OperationId, Timestamp)> {
        let mut requests = lock(&self.requests);
        let index = requests.iter().position(|(other, ..)| other == key)?;
        requests.remove(index).map(|(_, id, asked_at)| (id, asked_at))
    }
}

impl Proxy {
    /// This runs on the thread that reads the client, so a retry that follows finds it on record.
    pub(super) fn note_cancellation(&self, key: &Key) {
        self.receipts.client_cancels.store(true, Ordering::Relaxed);
        if let Some((id, asked_at)) = self.receipts.take(key)
            && let Err(error) = self.guard.gave_up(&id, asked_at)
        {
            tracing::warn!(%error, hint = error.hint(), "a cancellation is not on record");
        }
    }
}

impl Call {
    /// Notes that a cancellation of this request would give up the operation `id`.
    pub(super) fn waits_for(&self, id: &OperationId) {
        let Some(key) = Key::of(&self.request.id) else { return };
        self.proxy.receipts.take(&key);
        let mut requests = lock(&self.proxy.receipts.requests);
        requests.push_front((key, id.clone(), self.request.asked_at));
        requests.truncate(MOST_CALLS);
    }

    /// Sends the client an outcome, and records that it was sent. `error` is its text, if it is an
    /// error that leaves the effect in doubt.
    pub(super) fn deliver(&self, line: &[u8], turn: Option<Turn>, error: Option<&str>) {
        let sent_at = Timestamp::now();
        let is_sent = self.proxy.client.deliver(line);
        // A client that has closed its output may still be reading, or may have timed out.
        let is_awaited = !self.is_cancelled && !self.client_has_left;
        let client_cancels = self.proxy.receipts.client_cancels.load(Ordering::Relaxed);
        let asked_at = self.request.asked_at;
        match turn {
            Some(turn) if is_sent && is_awaited => {
                turn.replied(&Delivery { asked_at, sent_at, client_cancels, error })
            }
            turn => turn.into_iter().for_each(Turn::missed),
        }
    }
}
