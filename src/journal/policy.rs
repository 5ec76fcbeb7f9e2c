//! The functions that take a [`Policy`].

use std::path::Path;
use std::sync::Arc;

use super::handle::Journal;
use super::tools::{ToolCall, Understood};
use crate::effects::files::{Refusal, Work};
use crate::engine::{Action, Custom, Operation, PolicyInput, folder_name};
use crate::error::{Error, Result};
use crate::policy::{Decision, Policy};
use crate::store::Location;
use crate::sys::{Disk, SystemDisk};

impl<K> Operation<K> {
    /// Has `policy` judge this call. Without one, making the call authorizes it.
    ///
    /// Where the policy asks, the question goes on record and the outcome is
    /// [`AwaitingApproval`](crate::Outcome::AwaitingApproval). See [`Answer`](crate::Answer) for
    /// an example.
    pub fn policy(mut self, policy: &Policy) -> Self {
        self.request.gate.policy = Some(policy.as_rules());
        self.known_commands(policy)
    }

    /// Takes the `[commands]` of `files`, and none of their rules.
    pub(crate) fn known_commands(mut self, files: &Policy) -> Self {
        self.request.gate.commands = files.commands();
        self
    }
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
    /// [`NoSuchOperation`](crate::ErrorKind::NoSuchOperation); [`WrongState`](crate::ErrorKind::WrongState) if nobody was asked, the tool is
    /// not built in, or the call held secrets or input, which are not stored; and if the journal
    /// cannot be read.
    pub fn resumption(
        &self,
        id: impl AsRef<str>,
        policy: Option<&Policy>,
    ) -> Result<Operation<ToolCall>> {
        let mut stored = self.stored_call(id.as_ref())?;
        stored.request.gate.policy = policy.map(Policy::as_rules);
        stored.request.gate.commands = policy.map(Policy::commands).unwrap_or_default();
        stored.into_built_in()
    }
}

impl Operation<ToolCall> {
    /// What `policy` says of this call, if no grant answers for it. Nothing is run or recorded, and
    /// `journal` need not exist. A tool that is not built in is taken to write. See [`Decision`]
    /// for an example.
    ///
    /// # Errors
    ///
    /// If the arguments are not those of the built-in tool, or a path cannot be resolved.
    pub fn explain(&self, policy: &Policy, journal: impl AsRef<Path>) -> Result<Decision> {
        let disk: Arc<dyn Disk> = Arc::new(SystemDisk);
        let (journal, root) =
            (Location::of(&*disk, journal.as_ref())?, folder_name(&*disk, &self.kind.root)?);
        let Custom { tool, mut args } = self.kind.call.clone();
        let mut request = self.request.clone();
        let action = match self.understand() {
            Ok(Understood::Read(mut operation)) => {
                operation.declare_path(&root).map_err(invalid)?;
                (request, args) = (operation.request, operation.kind.file.args());
                Action::Custom
            }
            Ok(Understood::Command(operation)) => Action::Command(Box::new(operation.kind), root),
            Ok(Understood::Files(Operation { kind: mut files, .. })) => {
                files.normalize(&root).map_err(invalid)?;
                args = files.effect.args();
                Action::Files(Arc::new(Work::Steps(files.effect.steps)), root)
            }
            Err(reason) if ToolCall::is_built_in(&tool) => {
                return Err(invalid(reason));
            }
            Err(_) => Action::Custom,
        };
        let case = PolicyInput {
            disk: &disk,
            journal: journal.folder(),
            request: &request,
            action: &action,
            tool: &tool,
            args: &args,
        };
        let rules = policy.as_rules();
        match case.parts() {
            Ok(parts) => Ok(rules.unanswered(case.decide(&*rules, &parts, None))),
            Err(Refusal::Denied(reason)) => Ok(Decision::protecting(reason)),
            Err(Refusal::Failed(reason)) => Err(invalid(reason)),
            Err(Refusal::Journal(error)) => Err(error),
        }
    }
}

fn invalid(reason: String) -> Error {
    Error::invalid(reason, "`journal call --help` lists the tools and their arguments")
}
