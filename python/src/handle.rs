//! An open journal.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Mutex;

use action_journal::{
    Answer, ForkGuard, Journal, OpenOptions, Operation, Resolution, SessionUndo, ToolSpec,
};
use pyo3::prelude::*;
use serde_json::json;

use crate::call::Tool;
use crate::convert::{self, detached, raised, stale, to_json};
use crate::hooks::{Hooks, Reconcile};
use crate::terms::{Caller, Policy, Terms};
use crate::{built_in, grant, queries, warnings};

#[pyclass(frozen, module = "action_journal._native")]
pub(crate) struct Handle {
    /// `None` once closed.
    journal: Mutex<Option<Journal>>,
    /// Unlike `path`, it has the password.
    source: PathBuf,
    allow_network_fs: bool,
    fork: ForkGuard,
    #[pyo3(get)]
    path: OsString,
    #[pyo3(get)]
    was_created: bool,
}

#[pymethods]
impl Handle {
    #[new]
    fn new(
        py: Python<'_>,
        path: Option<PathBuf>,
        create: bool,
        allow_network_fs: bool,
    ) -> PyResult<Self> {
        warnings::keep();
        let path =
            path.map_or_else(Journal::default_location, Ok).map_err(|error| raised(&error))?;
        let options = OpenOptions::new().create(create).allow_network_fs(allow_network_fs);
        let journal = detached(py, || options.open(&path))?;
        // A folder must still be found once the working directory has changed.
        let source = if journal.path().is_absolute() { journal.path().to_owned() } else { path };
        let (path, was_created) = (journal.path().into(), journal.was_created());
        let (journal, fork) = (Mutex::new(Some(journal)), ForkGuard::new());
        Ok(Self { journal, source, allow_network_fs, fork, path, was_created })
    }

    /// Whether it came here through a fork.
    #[getter]
    fn is_inherited(&self) -> bool {
        self.fork.is_in_child()
    }

    fn open_again(&self, py: Python<'_>) -> PyResult<Self> {
        Self::new(py, Some(self.source.clone()), false, self.allow_network_fs)
    }

    fn close(&self, py: Python<'_>) {
        let journal = self.journal.lock().expect("nothing panics under this lock").take();
        py.detach(|| drop(journal));
    }

    fn call(
        &self,
        py: Python<'_>,
        call: (String, PathBuf, String, String),
        caller: Caller,
        policy: Option<&Policy>,
        wait: f64,
        approve: Option<Py<PyAny>>,
    ) -> PyResult<convert::Answer> {
        let (id, root, tool, args) = call;
        let operation = detached(py, || caller.sign(Operation::tool_call(id, root, tool, &args)?))?;
        let operation = Terms::new(policy, wait)?.impose(operation);
        built_in::run(py, self.journal()?, operation, approve.as_ref())
    }

    fn undo(&self, py: Python<'_>, id: &str, caller: Caller) -> PyResult<convert::Answer> {
        let outcome = self.with(py, |journal| journal.undo(caller.sign(Operation::undo(id)?)?))?;
        Ok(convert::answer(&outcome))
    }

    fn undo_session(
        &self,
        py: Python<'_>,
        session: &str,
        agent: Option<String>,
        user: Option<String>,
        keep_going: bool,
    ) -> PyResult<String> {
        let options = agent.iter().fold(SessionUndo::new(session), SessionUndo::agent);
        let options = user.iter().fold(options, SessionUndo::user);
        let options = if keep_going { options.keep_going() } else { options };
        let all = self.with(py, |journal| journal.undo_session_with(options))?;
        let rows = all.iter().map(|one| {
            let (outcome, message) = match one.outcome() {
                Ok(outcome) if one.is_held_back() => ("held_back", outcome.message().to_owned()),
                Ok(outcome) => (outcome.name(), outcome.message().to_owned()),
                Err(why) => ("not_undoable", why.to_string()),
            };
            json!({
                "id": one.id(), "tool": one.tool(), "paths": one.paths(),
                "outcome": outcome, "message": message,
            })
        });
        Ok(to_json(&rows.collect::<Vec<_>>()))
    }

    fn recover(
        &self,
        py: Python<'_>,
        tools: Vec<(Py<Tool>, Option<Reconcile>)>,
    ) -> PyResult<String> {
        let hooks = Hooks::default();
        let tools: Vec<_> = (tools.into_iter())
            .map(|(tool, reconcile)| {
                let reconciler = reconcile.map(|it| hooks.reconciler(it)).transpose()?;
                Ok(reconciler.into_iter().fold(tool.get().spec.clone(), ToolSpec::reconciler))
            })
            .collect::<PyResult<_>>()?;
        // A handle of its own, so that the reconcilers, which may be bound to an event loop, end
        // with this call.
        let recovered = self.with(py, |_| {
            let options = OpenOptions::new().create(false).allow_network_fs(self.allow_network_fs);
            let journal = options.open(&self.source)?;
            tools.iter().for_each(|tool| journal.register(tool));
            journal.recover()
        });
        hooks.raise_if_interrupted()?;
        let rows = recovered?.into_iter().map(|one| {
            json!({
                "id": one.id(), "tool": one.tool(), "state": one.state(), "attempts": one.attempts(),
                "in_progress": one.is_in_progress(), "reason": one.reason(),
            })
        });
        Ok(to_json(&rows.collect::<Vec<_>>()))
    }

    fn resolve(
        &self,
        py: Python<'_>,
        id: &str,
        word: (bool, String),
        user: Option<String>,
        attempt: Option<u32>,
        force: bool,
    ) -> PyResult<()> {
        let (applied, reason) = word;
        let word = if applied { Resolution::done(reason) } else { Resolution::failed(reason) };
        let word = user.into_iter().fold(word, Resolution::user);
        let word = attempt.into_iter().fold(word, Resolution::attempt);
        self.with(py, |journal| journal.resolve(id, if force { word.force() } else { word }))
    }

    /// `approves` is `None` to withdraw the question.
    fn answer(
        &self,
        py: Python<'_>,
        id: &str,
        approves: Option<bool>,
        token: Option<String>,
        user: Option<String>,
        reason: Option<String>,
    ) -> PyResult<()> {
        let answer = match approves {
            Some(true) => Answer::approve(),
            Some(false) => Answer::deny(),
            None => Answer::cancel(),
        };
        let answer =
            user.into_iter().fold(token.into_iter().fold(answer, Answer::token), Answer::user);
        self.with(py, |journal| journal.answer(id, reason.into_iter().fold(answer, Answer::reason)))
    }

    fn pending_questions(&self, py: Python<'_>) -> PyResult<String> {
        self.with(py, |journal| Ok(to_json(&journal.pending_questions()?)))
    }

    fn grant(&self, py: Python<'_>, session: String, terms: &Bound<'_, PyAny>) -> PyResult<String> {
        let grant = grant::from_keywords(session, terms)?;
        self.with(py, |journal| journal.add_grant(grant))
    }

    fn revoke_grant(&self, py: Python<'_>, session: &str, id: &str) -> PyResult<()> {
        self.with(py, |journal| journal.revoke_grant(session, id))
    }

    fn operations(&self, py: Python<'_>, filter: &Bound<'_, PyAny>) -> PyResult<String> {
        let query = queries::from_keywords(filter)?;
        self.with(py, |journal| queries::operations(journal, &query))
    }

    fn history(&self, py: Python<'_>, id: &str) -> PyResult<String> {
        self.with(py, |journal| queries::history(journal, id))
    }
}

impl Handle {
    pub(crate) fn journal(&self) -> PyResult<Journal> {
        let journal = self.journal.lock().expect("nothing panics under this lock").clone();
        journal.ok_or_else(|| stale("the journal is closed", "open it again", false))
    }

    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Journal) -> action_journal::Result<T> + Send,
    ) -> PyResult<T> {
        let journal = self.journal()?;
        detached(py, move || work(&journal))
    }
}
