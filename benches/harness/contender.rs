//! Whatever can run an effect once under an ID: the journal, and its peers.

use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};

use action_journal::{Journal, Operation, Outcome};
use tokio::runtime::Runtime;

use super::{Result, workload};

pub(crate) static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new().expect("the runtime starts"));

pub(crate) type Pending = Pin<Box<dyn Future<Output = Result> + Send>>;

pub(crate) struct Contender {
    pub(crate) name: &'static str,
    /// Opens or creates its files in a folder.
    pub(crate) open: fn(&Path, Sharing) -> Result<Arc<dyn Handle>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    OneProcess,
    ManyProcesses,
}

pub(crate) trait Handle: Send + Sync + 'static {
    /// Durably records that `id` is starting, runs the workload's effect, and durably records its
    /// result. An ID that has run before is an error.
    fn run(&self, id: &str) -> Result;

    fn run_async(self: Arc<Self>, id: String) -> Pending {
        Box::pin(async { tokio::task::spawn_blocking(move || self.run(&id)).await? })
    }
}

pub(super) const JOURNAL: Contender =
    Contender { name: "action-journal", open: |dir, _| Ok(Arc::new(Journal::open(dir)?)) };

impl Handle for Journal {
    fn run(&self, id: &str) -> Result {
        expect_done(&Journal::run(self, operation(id)?, |_| Ok(workload::effect(id)))?, false)
    }

    fn run_async(self: Arc<Self>, id: String) -> Pending {
        Box::pin(async move {
            let operation = operation(&id)?;
            let effect = move |_| async move { Ok(workload::effect(&id)) };
            expect_done(&Journal::run_async(&self, operation, effect).await?, false)
        })
    }
}

pub(super) fn operation(id: &str) -> Result<Operation> {
    Ok(Operation::new(id, workload::TOOL, &workload::args(id))?)
}

pub(super) fn expect_done<T>(outcome: &Outcome<T>, replayed: bool) -> Result {
    match outcome {
        Outcome::Done(done) if done.replayed() == replayed => Ok(()),
        other => Err(other.message().into()),
    }
}
