//! The `agent-effects` crate on its SQLite store, as its quick start sets it up.

use std::path::Path;
use std::sync::Arc;

use agent_effects::{EffectFailure, EffectKind, EffectOutcome, Runtime};
use agent_effects_sqlite::SqliteStore;

use crate::harness::contender::{Handle, Pending, RUNTIME, Sharing};
use crate::harness::{Result, workload};

pub(crate) fn open(dir: &Path, _: Sharing) -> Result<Arc<dyn Handle>> {
    RUNTIME.block_on(async {
        let store = SqliteStore::open(dir.join("effects.db")).await?;
        Ok(Arc::new(Runtime::new(store)) as Arc<dyn Handle>)
    })
}

impl Handle for Runtime<SqliteStore> {
    fn run(&self, id: &str) -> Result {
        RUNTIME.block_on(run(self, id))
    }

    fn run_async(self: Arc<Self>, id: String) -> Pending {
        Box::pin(async move { run(&self, &id).await })
    }
}

async fn run(runtime: &Runtime<SqliteStore>, id: &str) -> Result {
    let result = workload::effect(id);
    let outcome = runtime
        .effect(workload::TOOL, id)
        .kind(EffectKind::IrreversibleWrite)
        .input(&workload::args(id))
        .run(move |_| std::future::ready(Ok::<_, EffectFailure>(result.clone())))
        .await?;
    match outcome {
        EffectOutcome::Committed(_) => Ok(()),
        other => Err(format!("{other:?}").into()),
    }
}
