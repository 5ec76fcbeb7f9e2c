//! Where payments happen. It never loses power.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::task::{Job, Payment, Task};

/// Clones are the same bank.
#[derive(Clone, Default)]
pub(super) struct Bank(Arc<Mutex<BTreeMap<String, Account>>>);

#[derive(Clone)]
struct Account {
    task: Task,
    /// The idempotency key of each payment.
    keys: Vec<String>,
}

impl Bank {
    pub(super) fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().unwrap().clone())))
    }

    pub(super) fn pay(&self, task: &Task, key: &str) {
        let mut accounts = self.0.lock().unwrap();
        let new = Account { task: task.clone(), keys: Vec::new() };
        let Account { keys, .. } = accounts.entry(task.id.clone()).or_insert(new);
        let is_idempotent = matches!(task.job, Job::Pay(Payment::Idempotent, _));
        if !(is_idempotent && keys.iter().any(|seen| seen == key)) {
            keys.push(key.to_owned());
        }
    }

    pub(super) fn times_paid(&self, id: &str) -> usize {
        self.0.lock().unwrap().get(id).map_or(0, |account| account.keys.len())
    }

    pub(super) fn receipt(&self, id: &str) -> Option<String> {
        self.0.lock().unwrap().get(id)?.task.receipt()
    }
}
