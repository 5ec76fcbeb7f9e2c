//! Reads the log as a series of things that file effects did, or did not.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::effects::files::{FileEffect, FileWitness};
use crate::error::Result;
use crate::model::{Context, Entry, Event, Intent, OperationId, Salvage, State};
use crate::store::Store;

/// A file effect, at a moment when its state changed.
#[derive(Clone, Debug)]
pub(super) struct Step {
    pub(super) id: OperationId,
    pub(super) at: Timestamp,
    pub(super) state: State,
    pub(super) attempts: u32,
    pub(super) caller: Context,
    pub(super) intent: Intent,
    /// Absent unless an attempt got as far as planning its changes.
    pub(super) witness: Option<FileWitness>,
    /// Whether the witness speaks of files that can be seen from this machine.
    is_here: bool,
    pub(super) reach: Reach,
    pub(super) reason: Option<String>,
}

/// What a step says of the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// They are as the witness has them.
    Applied,
    /// Nothing: they were left alone, or recovery has yet to look.
    Nothing,
    /// They may have changed, and there will be no telling how.
    Lost,
    /// It is done, but others had changed its paths before that was found out.
    Overtaken,
}

/// The file effects that are not done. Even a denied or a failed one may yet be.
#[derive(Default)]
pub(super) struct Steps(HashMap<OperationId, Step>);

impl Steps {
    /// Where one operation's entries leave it, if it is a file effect.
    pub(super) fn last(store: &(dyn Store + 'static), entries: &[Entry]) -> Result<Option<Step>> {
        let (mut steps, mut last) = (Self::default(), None);
        for entry in entries {
            last = steps.add(store, entry)?.or(last);
        }
        Ok(steps.0.into_values().next().or(last.filter(|step| step.state == State::Done)))
    }

    /// Returns a step if the entry ends an attempt or a call, or gives up on one.
    pub(super) fn add(
        &mut self,
        store: &(dyn Store + 'static),
        entry: &Entry,
    ) -> Result<Option<Step>> {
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
        let Some(step) = self.0.get_mut(&entry.op) else { return Ok(None) };
        let before = (step.state, step.reach);
        for event in &entry.events {
            step.add(store, event)?;
        }
        if before == (state, step.reach) {
            return Ok(None);
        }
        (step.state, step.at) = (state, entry.at);
        Ok(match state {
            State::Intent | State::Authorized | State::Executing => None,
            State::Done => self.0.remove(&entry.op),
            State::Failed | State::Unknown => Some(step.clone()),
            State::Denied | State::Invalid | State::Cancelled => Some(step.clone()),
        })
    }

    /// The last word on those that the log leaves open, oldest first.
    pub(super) fn finish(self) -> Vec<Step> {
        let open = self.0.into_values().filter_map(|step| match (step.state, step.reach) {
            (State::Intent | State::Authorized, _) => Some(step),
            (State::Executing | State::Unknown, Reach::Nothing) => {
                Some(Step { reach: Reach::Lost, ..step })
            }
            _ => None,
        });
        let mut open: Vec<_> = open.collect();
        open.sort_by_key(|step| step.at);
        open
    }

    fn propose(&mut self, entry: &Entry, intent: &Intent) {
        let attempts = self.0.remove(&entry.op).map_or(0, |earlier| earlier.attempts);
        if intent.scope["root"].is_string() {
            let step = Step {
                id: entry.op.clone(),
                at: entry.at,
                state: State::Intent,
                attempts,
                caller: entry.context.masked(),
                intent: intent.clone(),
                witness: None,
                is_here: true,
                reach: Reach::Nothing,
                reason: None,
            };
            self.0.insert(entry.op.clone(), step);
        }
    }
}

impl Step {
    pub(super) fn root(&self) -> &str {
        self.intent.scope["root"].as_str().unwrap_or_default()
    }

    /// What it has done to this machine's files, if that is known.
    pub(super) fn applied(&self) -> Option<&FileWitness> {
        self.witness.as_ref().filter(|_| self.reach == Reach::Applied && self.is_here)
    }

    /// The paths that it changes, or failing a witness those that it names, below its root.
    pub(super) fn paths(&self, store: &(dyn Store + 'static)) -> Vec<String> {
        if let Some(witness) = &self.witness {
            return witness.paths().map(str::to_owned).collect();
        }
        let steps = effect_of(store, &self.intent).map(|effect| effect.steps).unwrap_or_default();
        steps.iter().flat_map(|step| step.paths()).map(str::to_owned).collect()
    }

    fn add(&mut self, store: &(dyn Store + 'static), event: &Event) -> Result<()> {
        match event {
            Event::Executing(execution) => {
                (self.attempts, self.reason) = (execution.attempt, None);
                self.witness = FileWitness::of(store, execution.witness.as_ref())?;
                self.is_here = store.sees(Some(&execution.host()), self.root());
            }
            Event::Salvaged(salvage) => self.attempts = salvage.carried.attempts,
            Event::Superseded { .. } => self.reach = Reach::Lost,
            Event::Done { result, reason, .. } => {
                let (witness, result) = (self.witness.take(), result.as_ref());
                self.reach = match &witness {
                    _ if self.reach != Reach::Nothing => Reach::Overtaken,
                    Some(witness) if !witness.is_unplaced(result) => Reach::Applied,
                    Some(_) | None => Reach::Lost,
                };
                self.witness = witness.map(|it| it.corrected_by(store, result)).transpose()?;
                self.reason.clone_from(reason);
            }
            // Only a person can still call it done, and others may have had the files by then.
            Event::Failed { reason, .. } => {
                (self.reach, self.reason) = (Reach::Overtaken, Some(reason.clone()));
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

/// `None` for an undo or a caller's own tool, whose arguments are no list of steps.
pub(super) fn effect_of(store: &(dyn Store + 'static), intent: &Intent) -> Option<FileEffect> {
    FileEffect::from_json(&intent.tool, &*store.get_value(&intent.args).ok()?).ok()
}
