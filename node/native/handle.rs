//! An open journal. Each method starts a job and returns at once.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use action_journal::{Journal, OpenOptions, Operation};
use napi_derive::napi;
use serde::Deserialize;

use crate::call::{self, Stage};
use crate::http::Recorder;
use crate::pool::{Lane, Pool};
use crate::port::{Job, Link, Port, Slot};
use crate::reply::{Failure, Millis, Reply, Result, Stored, from_json};
use crate::terms::Terms;
use crate::tool::{Declared, Policy, Tool};
use crate::undo::Undo;
use crate::{lock, logging, recovery, requests, tickets};

#[napi]
pub struct Handle {
    link: Link,
    pool: Pool,
    journal: Arc<Slot>,
    source: Arc<OnceLock<Source>>,
}

/// Where a journal is. Unlike its path, this has the password.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    location: Option<PathBuf>,
    allow_network_fs: bool,
}

#[derive(Deserialize)]
struct BuiltInCall {
    /// Only a read may have none.
    id: Option<String>,
    root: PathBuf,
    tool: String,
    terms: Terms,
}

#[napi]
impl Handle {
    #[napi(constructor, catch_unwind)]
    pub fn new(port: &Port) -> Self {
        let journal = Arc::default();
        port.link.close_at_the_end(&journal);
        Self { link: port.link.clone(), pool: Pool::default(), journal, source: Arc::default() }
    }

    #[napi(catch_unwind)]
    pub fn open(&self, job: u32, source: String, create: bool) {
        let (slot, known) = (self.journal.clone(), self.source.clone());
        self.link.job(job).start(&self.pool, Lane::Request, move |job| {
            let mut source: Source = from_json(&source)?;
            let journal = source.open(create, job)?;
            let path = journal.path();
            // A folder must still be found once the working directory has changed.
            if path.is_absolute() {
                source.location = Some(path.to_owned());
            }
            known.get_or_init(|| source);
            let opened = (path.to_string_lossy().into_owned(), journal.was_created());
            *lock(&slot) = Some(journal);
            Ok(Reply::value(&opened))
        });
    }

    #[napi(catch_unwind)]
    pub fn close(&self, job: u32) {
        let journal = lock(&self.journal).take();
        self.link.job(job).start(&self.pool, Lane::Request, move |_| {
            drop(journal);
            Ok(Reply::value(&()))
        });
    }

    #[napi(catch_unwind)]
    pub fn begin(&self, job: u32, tool: &Tool, args: String, options: String) {
        let (tool, is_short) =
            (tool.declared.clone(), args.len() + options.len() <= tickets::MAX_BYTES);
        let begin = move |journal: &Journal| call::begin(journal, &tool, &args, &options);
        let Some(journal) = lock(&self.journal).clone().filter(|_| is_short) else {
            return self.start(job, Lane::Step, move |job, journal| {
                begin(journal)?.map_or_else(Ok, |call| call::advance(job, call))
            });
        };
        let job = self.link.job(job);
        match begin(&journal) {
            Ok(Ok(call)) => tickets::start(job, self.pool.clone(), call),
            Ok(Err(reply)) => job.send(reply),
            Err(failure) => job.send(Reply::error(failure)),
        }
    }

    #[napi(catch_unwind)]
    pub fn resume(&self, job: u32, word: String, text: String) {
        self.link.job(job).start(&self.pool, Lane::Step, |job| call::resume(job, (word, text)));
    }

    #[napi(catch_unwind)]
    pub fn finish(&self, job: u32, word: String, text: String, unrecorded: Option<String>) {
        // It is taken here, so that the outcome is recorded even if the event loop ends first.
        let job = self.link.job(job);
        let is_usual =
            word == "applied" && text.len() <= tickets::MAX_BYTES && unrecorded.is_none();
        match job.take() {
            Some(Stage::Run(running)) if is_usual => {
                tickets::succeed(job, self.pool.clone(), running, Stored::new(text, true));
            }
            stage => job.start(&self.pool, Lane::Outcome, |_| {
                call::finish(stage, (word, text), unrecorded)
            }),
        }
    }

    #[napi(catch_unwind)]
    pub fn withdraw(&self, job: u32) {
        let job = self.link.job(job);
        let stage = job.take();
        // Recovery may be waiting for a reconciler.
        let lane =
            if matches!(stage, Some(Stage::Recover(_))) { Lane::Slow } else { Lane::Outcome };
        job.start(&self.pool, lane, |_| call::withdraw(stage));
    }

    /// The recorder of a call that is running, if its tool declares `http`.
    #[napi(catch_unwind)]
    pub fn recorder(&self, job: u32) -> Option<Recorder> {
        let recorder = self.link.job(job).look_at(|stage| stage.attempt()?.http().cloned())?;
        Some(Recorder { recorder, link: self.link.clone(), pool: self.pool.clone() })
    }

    /// The milliseconds that are left of an attempt's longest run.
    #[napi(catch_unwind)]
    pub fn time_left(&self, job: u32) -> Option<f64> {
        let left = self.link.job(job).look_at(|stage| stage.attempt()?.time_left())?;
        Some(left.as_secs_f64() * 1000.0)
    }

    /// Runs a file tool or a command. Its questions go to JavaScript.
    #[napi(catch_unwind)]
    pub fn call_built_in(&self, job: u32, call: String, args: String, policy: Option<&Policy>) {
        let (policy, abort) = (policy.and_then(Policy::rules), self.link.job(job).abort_signal());
        self.start(job, Lane::Slow, move |job, journal| {
            let BuiltInCall { id, root, tool, terms } = from_json(&call)?;
            let id = id.unwrap_or_else(|| action_journal::ToolCall::id_of_read(&root, &args));
            let operation = Operation::tool_call(id, root, tool, &args)?;
            let operation = terms.impose(operation, policy.as_ref())?.abort_on(&abort);
            Ok(Reply::outcome(journal.run_tool(operation.approver(call::approver(job)))?))
        });
    }

    /// Asks JavaScript for the verdicts of `tools`.
    #[napi(catch_unwind)]
    pub fn recover(&self, job: u32, tools: Vec<&Tool>) {
        let open = self.opener_with(&tools);
        self.start(job, Lane::Slow, |job, _| Ok(Reply::value(&open(job)?.recover()?)));
    }

    /// Replies once it has started. It goes on asking until the job is withdrawn.
    #[napi(catch_unwind)]
    pub fn recover_in_background(&self, job: u32, tools: Vec<&Tool>, interval: String) {
        let open = self.opener_with(&tools);
        self.start(job, Lane::Request, move |job, _| {
            recovery::start_in_background(job, open(job)?, from_json::<Millis>(&interval)?.into())
        });
    }

    /// Tells recovery in the background of a tool that was defined after its start.
    #[napi(catch_unwind)]
    pub fn add_to_recovery(&self, job: u32, place: u32, tool: &Tool) {
        let job = self.link.job(job);
        job.look_at(|stage| {
            let Stage::Recover(background) = stage else { return None };
            recovery::register(&background.journal, &job, place, &tool.declared);
            Some(())
        });
    }

    /// Asks JavaScript to run the compensations of `tools`.
    #[napi(catch_unwind)]
    pub fn undo(&self, job: u32, what: String, tools: Vec<&Tool>, policy: Option<&Policy>) {
        let open = (!tools.is_empty()).then(|| self.opener_with(&tools));
        let policy = policy.and_then(Policy::rules);
        self.start(job, Lane::Slow, move |job, journal| {
            let own = open.map(|open| open(job)).transpose()?;
            from_json::<Undo>(&what)?.carry_out(
                job,
                own.as_ref().unwrap_or(journal),
                policy.as_ref(),
            )
        });
    }

    #[napi(catch_unwind)]
    pub fn request(&self, job: u32, request: String) {
        self.start(job, Lane::Request, move |_, journal| {
            requests::serve(journal, from_json(&request)?)
        });
    }
}

impl Handle {
    /// What is registered with a journal belongs to one job, so each gets a journal of its own.
    fn opener_with(&self, tools: &[&Tool]) -> impl FnOnce(&Job) -> Result<Journal> + Send + use<> {
        let tools: Vec<Arc<Declared>> = tools.iter().map(|tool| tool.declared.clone()).collect();
        let source = self.source.clone();
        move |job| {
            let journal = source.get().ok_or_else(closed)?.open(false, job)?;
            for (place, tool) in (0..).zip(&tools) {
                recovery::register(&journal, job, place, tool);
            }
            Ok(journal)
        }
    }

    fn start(
        &self,
        job: u32,
        lane: Lane,
        work: impl FnOnce(&Job, &Journal) -> Result<Reply> + Send + 'static,
    ) {
        let journal = lock(&self.journal).clone();
        self.link
            .job(job)
            .start(&self.pool, lane, move |job| work(job, &journal.ok_or_else(closed)?));
    }
}

/// The garbage collector drops a handle on the event loop.
impl Drop for Handle {
    fn drop(&mut self) {
        if lock(&self.journal).is_some() {
            self.close(0);
        }
    }
}

impl Source {
    fn open(&self, create: bool, job: &Job) -> Result<Journal> {
        let location = self.location.clone().map_or_else(Journal::default_location, Ok)?;
        let options = OpenOptions::new().create(create).allow_network_fs(self.allow_network_fs);
        let journal = options.open(location)?;
        logging::forward_notices(&journal, job);
        Ok(journal)
    }
}

fn closed() -> Failure {
    Failure::new("stale_handle", "the journal is closed", "open it again")
}
