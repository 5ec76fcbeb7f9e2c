//! Reconstructs each file operation from its log entries.

use std::collections::HashMap;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::effects::files::{FileEffect, FileWitness};
use crate::error::Result;
use crate::model::{Context, Entry, Event, Intent, OperationId, Salvage, State};
use crate::store::Store;
use crate::sys::path_below;

/// A file operation, as it was just after a change of state.
#[derive(Clone, Debug)]
pub(super) struct FileOperation {
    pub(super) id: OperationId,
    pub(super) at: Timestamp,
    pub(super) state: State,
    pub(super) attempts: u32,
    pub(super) caller: Context,
    pub(super) intent: Intent,
    /// Absent unless an attempt got as far as planning its changes.
    pub(super) witness: Option<FileWitness>,
    /// Whether the witness describes files that this machine can see.
    is_here: bool,
    pub(super) impact: Impact,
    pub(super) reason: Option<String>,
}

/// What an operation is known to have done to its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Impact {
    /// The files are as the witness describes them.
    Applied,
    /// The files were left alone, or recovery has not examined them yet.
    Nothing,
    /// The files may have changed, and the log will never say how.
    Unknown,
    /// Other operations may have changed the files before this one was found to be done.
    Superseded,
}

/// The file operations that are not done. A denied or failed one may still become done.
#[derive(Default)]
pub(super) struct FileOperations(HashMap<OperationId, FileOperation>);

impl FileOperations {
    /// The final state of the operation that `entries` belong to, if it is a file operation.
    pub(super) fn last(
        store: &(dyn Store + 'static),
        entries: &[Entry],
    ) -> Result<Option<FileOperation>> {
        let (mut ops, mut last) = (Self::default(), None);
        for entry in entries {
            last = ops.add(store, entry)?.or(last);
        }
        Ok(ops.0.into_values().next().or(last.filter(|op| op.state == State::Done)))
    }

    /// Returns the operation if `entry` ends an attempt or a call, or gives up on one.
    pub(super) fn add(
        &mut self,
        store: &(dyn Store + 'static),
        entry: &Entry,
    ) -> Result<Option<FileOperation>> {
        let Some(state) = entry.state else { return Ok(None) };
        for event in &entry.events {
            match event {
                Event::Intent(intent) | Event::Salvaged(Salvage { intent: Some(intent), .. }) => {
                    self.propose(entry, intent)
                }
                Event::Pruned(_) | Event::Salvaged(_) => drop(self.0.remove(&entry.op)),
                _ => {}
            }
        }
        let Some(op) = self.0.get_mut(&entry.op) else { return Ok(None) };
        let before = (op.state, op.impact);
        for event in &entry.events {
            op.add(store, event)?;
        }
        if before == (state, op.impact) {
            return Ok(None);
        }
        (op.state, op.at) = (state, entry.at);
        Ok(match state {
            State::Intent | State::Authorized | State::Executing => None,
            State::Done => self.0.remove(&entry.op),
            State::Failed | State::Unknown => Some(op.clone()),
            State::Denied | State::Invalid | State::Cancelled => Some(op.clone()),
        })
    }

    /// The operations that are still open at the end of the log, oldest first.
    pub(super) fn finish(self) -> Vec<FileOperation> {
        let open = self.0.into_values().filter_map(|op| match (op.state, op.impact) {
            (State::Intent | State::Authorized, _) => Some(op),
            (State::Executing | State::Unknown, Impact::Nothing) => {
                Some(FileOperation { impact: Impact::Unknown, ..op })
            }
            _ => None,
        });
        let mut open: Vec<_> = open.collect();
        open.sort_by_key(|op| op.at);
        open
    }

    fn propose(&mut self, entry: &Entry, intent: &Intent) {
        let attempts = self.0.remove(&entry.op).map_or(0, |earlier| earlier.attempts);
        if intent.scope["root"].is_string() {
            let op = FileOperation {
                id: entry.op.clone(),
                at: entry.at,
                state: State::Intent,
                attempts,
                caller: entry.context.masked(),
                intent: intent.clone(),
                witness: None,
                is_here: true,
                impact: Impact::Nothing,
                reason: None,
            };
            self.0.insert(entry.op.clone(), op);
        }
    }
}

impl FileOperation {
    pub(super) fn root(&self) -> &str {
        self.intent.scope["root"].as_str().unwrap_or_default()
    }

    pub(super) fn absolute(&self, path: &str) -> PathBuf {
        path_below(self.root(), path)
    }

    /// The witness of its changes, if they are known to have applied on this machine.
    pub(super) fn applied(&self) -> Option<&FileWitness> {
        self.witness.as_ref().filter(|_| self.impact == Impact::Applied && self.is_here)
    }

    /// The paths in its witness, or else in its arguments, relative to its root.
    pub(super) fn paths(&self, store: &(dyn Store + 'static)) -> Vec<String> {
        if let Some(witness) = &self.witness {
            return witness.paths().map(str::to_owned).collect();
        }
        let steps = effect_of(store, &self.intent).map(|effect| effect.steps).unwrap_or_default();
        steps.iter().flat_map(|it| it.paths()).map(str::to_owned).collect()
    }

    fn add(&mut self, store: &(dyn Store + 'static), event: &Event) -> Result<()> {
        match event {
            Event::Executing(execution) => {
                (self.attempts, self.reason) = (execution.attempt, None);
                self.witness = FileWitness::of(store, execution.witness.as_ref())?;
                self.is_here = store.shares_folder(Some(&execution.host()), self.root());
            }
            Event::Salvaged(salvage) => self.attempts = salvage.carried.attempts,
            Event::Superseded { .. } => self.impact = Impact::Unknown,
            Event::Done { result, reason, .. } => {
                let (witness, result) = (self.witness.take(), result.as_ref());
                self.impact = match &witness {
                    _ if self.impact != Impact::Nothing => Impact::Superseded,
                    Some(witness) if !witness.is_unplaced(result) => Impact::Applied,
                    Some(_) | None => Impact::Unknown,
                };
                self.witness = witness.map(|it| it.corrected_by(store, result)).transpose()?;
                self.reason.clone_from(reason);
            }
            // Only a person can still mark it done, and others may have changed the files by then.
            Event::Failed { reason, .. } => {
                (self.impact, self.reason) = (Impact::Superseded, Some(reason.clone()));
            }
            Event::Unknown { reason, .. }
            | Event::Denied { reason, .. }
            | Event::Invalid { reason }
            | Event::Cancelled { reason, .. } => self.reason = Some(reason.clone()),
            _ => {}
        }
        Ok(())
    }
}

/// `None` for an undo or a caller's own tool, whose arguments are not a list of steps.
pub(super) fn effect_of(store: &(dyn Store + 'static), intent: &Intent) -> Option<FileEffect> {
    FileEffect::from_json(&intent.tool, &*store.get_value(&intent.args).ok()?).ok()
}
