//! The reconcilers that a handle knows, and the choice of one for an operation.
//!
//! A name does not identify a tool: two toolboxes may each have a `refund`. One tool's reconciler
//! would find no trace of the other's effect and call it failed, so it would run again.

#![cfg_attr(not(feature = "cli"), allow(dead_code, unreachable_pub))]

use std::collections::HashMap;

use super::{Journal, Operation, Reconciler};
use crate::model::{Declaration, Intent, OperationId, OperationState};
use crate::wait::lock;

/// What tells a toolbox's tool, or a Python function, from others of the same name.
#[derive(Clone, Debug)]
pub struct ToolIdentity {
    name: String,
    pub(crate) declaration: Declaration,
    /// The text that its IDs start with.
    id_prefix: String,
}

#[derive(Debug, Default)]
pub(super) struct Registry {
    /// Those given to [`Journal::register_reconciler`].
    pub(super) by_name: HashMap<String, Reconciler>,
    tools: HashMap<String, Vec<RegisteredTool>>,
}

#[derive(Debug)]
struct RegisteredTool {
    identity: ToolIdentity,
    reconciler: Option<Reconciler>,
    /// Whether a tool with the same declaration was registered with another reconciler, or none.
    is_ambiguous: bool,
}

pub(super) enum Choice {
    Ask(Reconciler),
    NoReconciler,
    /// A tool of this name has a reconciler, but the operation may belong to another tool.
    OwnerUnknown,
}

impl ToolIdentity {
    /// `details` is whatever else describes the tool and is the same in every process.
    pub fn new(name: &str, template: Option<&str>, details: &str) -> Self {
        let id_prefix = template.and_then(|text| text.split('{').next()).unwrap_or_default();
        let declaration = Declaration::new(template, details);
        Self { name: name.to_owned(), declaration, id_prefix: id_prefix.to_owned() }
    }

    /// Marks `operation` as a call of this tool.
    pub fn mark(&self, mut operation: Operation) -> Operation {
        operation.request.declaration = Some(self.declaration);
        operation
    }

    /// Lets [`Journal::recover`] ask `reconciler` about this tool's operations. A tool that has no
    /// reconciler is registered too, so that its operations are not taken for another tool's.
    pub fn register(&self, journal: &Journal, reconciler: Option<&Reconciler>) {
        let mut registry = lock(&journal.0.reconcilers);
        let tools = registry.tools.entry(self.name.clone()).or_default();
        match tools.iter_mut().find(|tool| tool.identity.declaration == self.declaration) {
            Some(tool) => {
                tool.is_ambiguous |= match (&tool.reconciler, reconciler) {
                    (Some(first), Some(second)) => !first.is_clone_of(second),
                    (first, second) => first.is_some() != second.is_some(),
                };
            }
            None => {
                let (identity, reconciler) = (self.clone(), reconciler.cloned());
                tools.push(RegisteredTool { identity, reconciler, is_ambiguous: false });
            }
        }
    }
}

impl Registry {
    /// Chooses for a repeated call, which may bring its `own` reconciler and `declaration`.
    pub(super) fn for_repeat(
        &self,
        intent: &Intent,
        own: Option<&Reconciler>,
        declaration: Option<Declaration>,
    ) -> Choice {
        // The attempt may have been made through another toolbox than this call.
        let other =
            intent.declaration.filter(|&theirs| declaration.is_some_and(|ours| ours != theirs));
        let owner = self
            .named(&intent.tool)
            .iter()
            .find(|tool| Some(tool.identity.declaration) == other && !tool.is_ambiguous);
        self.or_by_name(owner.map_or(own, |tool| tool.reconciler.as_ref()), &intent.tool)
    }

    /// Chooses for [`Journal::recover`], which has only the record to go by.
    pub(super) fn for_recovery(&self, id: &OperationId, op_state: &OperationState) -> Choice {
        let intent = &op_state.intent;
        // Every writer that records an uptime also records a tool's declaration. Without either,
        // only the ID can show which tool made the call.
        let has_uptime = op_state.first_attempt_at.is_some_and(|at| at.uptime.is_some());
        if intent.declaration.is_none() && has_uptime {
            return self.or_by_name(None, &intent.tool);
        }
        let tools = self.named(&intent.tool);
        let may_own = |tool: &&RegisteredTool| match intent.declaration {
            Some(declaration) => tool.identity.declaration == declaration,
            None => id.as_str().starts_with(&tool.identity.id_prefix),
        };
        let has_reconciler = |tool: &RegisteredTool| tool.is_ambiguous || tool.reconciler.is_some();
        let owners: Vec<_> = tools.iter().filter(may_own).collect();
        match owners[..] {
            [tool] if !tool.is_ambiguous => self.or_by_name(tool.reconciler.as_ref(), &intent.tool),
            [_, ..] if owners.iter().copied().any(has_reconciler) => Choice::OwnerUnknown,
            _ => match self.or_by_name(None, &intent.tool) {
                Choice::NoReconciler if tools.iter().any(has_reconciler) => Choice::OwnerUnknown,
                choice => choice,
            },
        }
    }

    fn named(&self, name: &str) -> &[RegisteredTool] {
        self.tools.get(name).map_or(&[], Vec::as_slice)
    }

    fn or_by_name(&self, own: Option<&Reconciler>, name: &str) -> Choice {
        own.or(self.by_name.get(name)).cloned().map_or(Choice::NoReconciler, Choice::Ask)
    }
}
