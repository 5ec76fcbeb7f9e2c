//! What all the calls on one open journal share.

use std::collections::HashSet;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use super::committer::{Committer, Enqueued};
use super::notifier::Notifier;
use super::registry::Registry;
use crate::effects::files::{Refusal, Root};
use crate::error::{Error, Result};
use crate::model::{Digest, Entry, Execution, Moment, Uptime};
use crate::store::{Location, Store, Version};
use crate::sys::{Disk, now};

/// An open journal. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Engine(Arc<Shared>);

/// An open journal that this value does not keep open.
#[derive(Debug)]
pub(crate) struct WeakEngine(Weak<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    /// First, so that its thread has let go of the store before that closes.
    committer: Committer,
    store: Arc<dyn Store>,
    /// Where file effects happen.
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) location: Location,
    pub(crate) host: String,
    pid: u32,
    pub(crate) reconcilers: Mutex<Registry>,
    pub(crate) notifier: Notifier,
    /// The snapshots of policies that this handle has made durable.
    pub(super) stored_policies: Mutex<HashSet<Digest>>,
}

impl Deref for Engine {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Engine {
    pub(crate) fn new(store: Box<dyn Store>, disk: Arc<dyn Disk>, location: Location) -> Self {
        let ((host, pid), (reconcilers, notifier, stored_policies)) =
            (disk.host_and_pid(), Default::default());
        Self(Arc::new(Shared {
            committer: Committer::new(),
            store: store.into(),
            disk,
            location,
            host,
            pid,
            reconcilers,
            notifier,
            stored_policies,
        }))
    }

    pub(crate) fn downgrade(&self) -> WeakEngine {
        WeakEngine(Arc::downgrade(&self.0))
    }

    pub(crate) fn store(&self) -> &(dyn Store + 'static) {
        &*self.store
    }

    /// As [`Store::enqueue`], and has the entry appended by a thread of the journal's own.
    pub(super) fn enqueue(&self, entry: &Entry, after: Option<Version>) -> Option<Enqueued> {
        self.committer.enqueue(&self.store, entry, after)
    }

    pub(super) fn moment_to_record(&self) -> Moment {
        let (now, shared) = (now(), self.store.spans_machines());
        Moment { uptime: now.uptime.map(|uptime| Uptime { shared, ..uptime }), ..now }
    }

    /// An attempt by this process, with no witness.
    pub(super) fn execution(&self, attempt: u32) -> Execution {
        let (host, pid, locks) = (self.host.clone(), self.pid, self.store.lock_set().to_owned());
        let (attempt_id, repeat, http, judgement, witness, longest_run) = Default::default();
        Execution {
            attempt,
            attempt_id,
            host,
            pid,
            locks,
            repeat,
            http,
            judgement,
            witness,
            longest_run,
        }
    }
}

impl WeakEngine {
    /// `None` once the journal is closed.
    pub(crate) fn upgrade(&self) -> Option<Engine> {
        self.0.upgrade().map(Engine)
    }
}

pub(crate) fn open_root(disk: &Arc<dyn Disk>, root: &str) -> Result<Root, Refusal> {
    Root::open(disk, root)
        .map_err(|error| Refusal::Failed(format!("cannot open the root {root:?}: {error}")))
}

/// The one spelling of a folder, as it is fingerprinted.
pub(crate) fn folder_name(disk: &(dyn Disk + 'static), path: &Path) -> Result<String> {
    let unusable = |why: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot use the folder {path:?}: {why}"), "name another folder")
    };
    let real = disk.real_path(path).map_err(|error| unusable(&error))?;
    real.into_os_string().into_string().map_err(|_| unusable(&"its name is not valid UTF-8"))
}
