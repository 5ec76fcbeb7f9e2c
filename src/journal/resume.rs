//! Running what a person approved, from the record alone.

use std::time::Duration;

use serde_json::Value;

use super::question::{QuestionDetails, never_asked};
use super::request::Request;
use super::{Journal, Operation, ToolCall, commands};
use crate::effects::command::Command;
use crate::effects::files;
use crate::error::{Error, ErrorKind, Result};
use crate::model::OperationId;
use crate::policy::Policy;

/// A call that a person was asked about, as the record has it.
pub(crate) struct StoredCall {
    pub(crate) request: Request,
    pub(crate) tool: String,
    pub(crate) args: Value,
    root: Option<String>,
    shown: QuestionDetails,
}

impl Journal {
    /// The call of a built-in tool that a person was asked about, rebuilt from the record, for
    /// [`run_tool`](Self::run_tool). `policy` is today's, which may have come to deny it.
    ///
    /// It runs only on that approval. Otherwise its outcome is the one on record, and no new
    /// question is asked for what was denied, was cancelled or has failed. A command is a
    /// `Conflict` if this process's environment is not the one in which it was proposed.
    ///
    /// ```
    /// use action_journal::{Answer, FileEffect, Journal, Operation, Policy};
    /// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let journal = Journal::open(dir.path())?;
    /// let policy = Policy::new();
    /// let save = Operation::files("save:1", root.path(), FileEffect::create_file("a", "hello"))?;
    /// let outcome = journal.run_files(save.policy(&policy))?;
    /// assert_eq!(outcome.name(), "awaiting_approval");
    ///
    /// journal.answer("save:1", Answer::approve())?;
    /// let outcome = journal.run_tool(journal.resumption("save:1", Some(&policy))?)?;
    /// assert_eq!(outcome.name(), "done");
    /// assert!(root.path().join("a").exists());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`]; [`ErrorKind::WrongState`] if nobody was asked, the tool is
    /// not built in, or the call held secrets or input, which are not stored; and if the journal
    /// cannot be read.
    pub fn resumption(
        &self,
        id: impl AsRef<str>,
        policy: Option<&Policy>,
    ) -> Result<Operation<ToolCall>> {
        let mut stored = self.stored_call(id.as_ref())?;
        stored.request.gate.policy = policy.cloned();
        stored.into_built_in()
    }

    pub(crate) fn stored_call(&self, id: &str) -> Result<StoredCall> {
        let (mut request, id) = (Request::new(id)?, OperationId::new(id)?);
        let op_state = self.store().op_state(&id)?.0.ok_or_else(|| id.not_found())?;
        let (asked, _) =
            op_state.approval.question.as_ref().ok_or_else(|| never_asked(&id, &op_state))?;
        let (shown, intent): (QuestionDetails, _) =
            (self.store().get(&asked.shown)?, &op_state.intent);
        // Masked text is never executed.
        if intent.masked || shown.checks.as_ref().is_some_and(|checks| checks.masked) {
            return Err(cannot_resume(&id, "it holds a secret, which was not stored"));
        }
        if shown.has_input {
            return Err(cannot_resume(&id, "its input was not stored"));
        }
        (request.context, request.repeat, request.gate.resumes) =
            (shown.caller.clone(), shown.repeat, true);
        let root =
            intent.scope["root"].as_str().or(intent.scope["cwd"].as_str()).map(str::to_owned);
        Ok(StoredCall {
            request,
            tool: intent.tool.clone(),
            args: self.store().get(&intent.args)?,
            root,
            shown,
        })
    }
}

impl StoredCall {
    pub(crate) fn into_built_in(self) -> Result<Operation<ToolCall>> {
        let Self { request, tool, args, root, shown } = self;
        let Some(root) =
            root.filter(|_| tool == commands::TOOL || files::TOOLS.contains(&tool.as_str()))
        else {
            return Err(cannot_resume(&request.id, &format!("{tool} is not a built-in tool")));
        };
        let checks = shown.checks.unwrap_or_default();
        let options = Command {
            checks,
            timeout: shown.timeout_ms.map(Duration::from_millis),
            ..Command::new([""; 0])
        };
        Ok(Operation::of_tool_call(request, root.into(), tool, args, Some(options)))
    }
}

fn cannot_resume(id: &OperationId, why: &str) -> Error {
    let hint = "make the original call again under this ID; once it is approved, that runs it";
    Error::new(
        ErrorKind::WrongState,
        format!("{id} cannot be resumed from the record: {why}"),
        hint,
    )
}
