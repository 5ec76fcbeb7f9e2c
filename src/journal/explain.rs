//! What a policy would say of a call, without making it.

use std::path::Path;
use std::sync::Arc;

use super::files::folder_name;
use super::proposal::{Case, Proposal};
use super::tools::Understood;
use super::{Custom, Operation, ToolCall, commands};
use crate::effects::files::{self, Refusal, Work};
use crate::error::{Error, Result};
use crate::policy::{Decision, Policy};
use crate::store::Location;
use crate::sys::{Disk, SystemDisk};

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
        let proposal = match self.understand() {
            Ok(Understood::Command(operation)) => Proposal::Command(Box::new(operation.kind), root),
            Ok(Understood::Files(Operation { kind: mut files, .. })) => {
                files.normalize(&root).map_err(invalid)?;
                args = files.effect.args();
                Proposal::Files(Arc::new(Work::Steps(files.effect.steps)), root)
            }
            Err(reason) if tool == commands::TOOL || files::TOOLS.contains(&&*tool) => {
                return Err(invalid(reason));
            }
            Err(_) => Proposal::Custom,
        };
        let case = Case {
            disk: &disk,
            journal: journal.folder(),
            request: &self.request,
            proposal: &proposal,
            tool: &tool,
            args: &args,
        };
        match case.parts() {
            Ok(parts) => Ok(policy.unanswered(case.decide(policy, &parts, None))),
            Err(Refusal::Denied(reason)) => Ok(Decision::protecting(reason)),
            Err(Refusal::Failed(reason)) => Err(invalid(reason)),
            Err(Refusal::Journal(error)) => Err(error),
        }
    }
}

fn invalid(reason: String) -> Error {
    Error::invalid(reason, "`journal call --help` lists the tools and their arguments")
}
