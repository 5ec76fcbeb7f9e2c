//! A machine, the callers' view of it and the oracle, kept in step. A broken promise panics with
//! the story so far.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::caller::{Answer, Caller, ROOT};
use super::disk::{Fate, Fault, Item, Machine, Tree};
use super::oracle::{Claim, Oracle};
use super::task::{Job, Step, Task, first_tree};
use crate::store::local::{Mode, Schedule, Settings, Sizes};
use crate::{Error, ErrorKind, Resolution, State};

pub(super) struct World {
    pub(super) machine: Machine,
    pub(super) past: Past,
    pub(super) settings: Settings,
}

#[derive(Clone)]
pub(super) struct Past {
    pub(super) oracle: Oracle,
    pub(super) tasks: BTreeMap<String, Task>,
    /// The operations with a call that got no outcome.
    pub(super) interrupted: BTreeSet<String>,
    /// Those that nothing but a person could settle.
    pub(super) resolved: BTreeSet<String>,
    /// Those that may rightly be `unknown` although they have evidence.
    obscured: BTreeSet<String>,
    /// Those whose result a failing disk may have cost.
    unrecorded: BTreeSet<String>,
    pub(super) has_lost_power: bool,
    pub(super) has_failed_io: bool,
    story: Vec<String>,
}

/// Segments of a few records each, and an index that is brought up to date this often.
pub(super) fn settings(index_every: Option<u64>) -> Settings {
    let every = index_every.unwrap_or(1 << 40);
    Settings {
        sizes: Sizes { first_segment: 4 << 10, largest_segment: 8 << 10, reserve: 1 << 10 },
        schedule: Schedule { while_open: every, on_close: every, in_background: false },
        ..Settings::new(Mode::Create)
    }
}

impl World {
    /// There are some files, and no journal yet.
    pub(super) fn new(birth_times: bool, settings: Settings) -> Self {
        let machine = Machine::new(birth_times);
        machine.put(ROOT, Some(Item::Dir));
        for (path, item) in first_tree() {
            machine.put(&format!("{ROOT}/{path}"), Some(item));
        }
        let past = Past {
            oracle: Oracle::new(),
            tasks: BTreeMap::new(),
            interrupted: BTreeSet::new(),
            resolved: BTreeSet::new(),
            obscured: BTreeSet::new(),
            unrecorded: BTreeSet::new(),
            has_lost_power: false,
            has_failed_io: false,
            story: vec![format!("birth times: {birth_times}; {:?}", settings.schedule)],
        };
        Self { machine, past, settings }
    }

    /// The same world after all its processes have been killed.
    pub(super) fn copy(&self) -> Self {
        Self { machine: self.machine.copy(), past: self.past.clone(), settings: self.settings }
    }

    /// Heads the story, however long it grows.
    pub(super) fn name(&mut self, name: impl Display) {
        self.past.story[0] = format!("{name}; {}", self.past.story[0]);
    }

    pub(super) fn tell(&mut self, event: impl Display) {
        self.past.story.push(event.to_string());
    }

    pub(super) fn fail(&self, why: impl Display) -> ! {
        let story = &self.past.story;
        let latest = &story[story.len().saturating_sub(60).max(1)..];
        panic!("{why}\n  {}\n  {}", story[0], latest.join("\n  "))
    }

    pub(super) fn plan(&mut self, fault: Fault, to_pass: usize, seed: u64) {
        self.tell(format_args!("plan {fault:?} after {to_pass} I/Os, seed {seed}"));
        self.past.has_failed_io |= fault != Fault::Kill;
        self.machine.plan(fault, to_pass, seed);
    }

    pub(super) fn leave_room(&mut self, bytes: usize) {
        self.tell(format_args!("the disk has room for {bytes} bytes"));
        self.past.has_failed_io = true;
        self.machine.leave_room(bytes);
    }

    pub(super) fn cut_power(&mut self, fate: Fate) {
        self.tell(format_args!("power cut: {fate:?}"));
        self.machine.cut_power(fate);
        self.past.has_lost_power = true;
        let files = self.files();
        self.past.oracle.glimpse(&files, true);
    }

    /// An outside consumer takes the file at `path`, if there is one.
    pub(super) fn take(&mut self, path: &str) {
        if self.files().contains_key(path) {
            self.tell(format_args!("a consumer takes {path}"));
            self.machine.put(&format!("{ROOT}/{path}"), None);
            self.past.oracle.see_taken(path);
            self.past.obscured.extend(self.past.interrupted.clone());
        }
    }

    /// `None` if a fault got in the way.
    pub(super) fn open(&mut self) -> Option<Caller> {
        self.tell("open");
        let opened = Caller::open(self.machine.start(), self.settings);
        opened.map_err(|error| self.excuse(&error)).ok()
    }

    /// `None` if a fault got in the way.
    pub(super) fn call(&mut self, caller: &Caller, task: &Task) -> Option<Answer> {
        self.past.tasks.insert(task.id.clone(), task.clone());
        self.show_payments(caller);
        let mut has_paid = false;
        let result = caller.call(task, || has_paid = true);
        let is_alive = caller.process.is_alive();
        let heard = if is_alive { format!("{result:?}") } else { "killed".to_owned() };
        self.tell(format_args!("{} {:?}: {heard:.300}", task.id, task.job));
        if has_paid && !self.past.oracle.paid.insert(task.id.clone()) {
            self.fail(format_args!("{} was paid twice", task.id));
        }
        let has_struck = self.machine.has_struck();
        if has_struck && self.past.has_failed_io {
            self.past.unrecorded.insert(task.id.clone());
        }
        let claim = match &result {
            _ if !is_alive => Claim::MayHaveApplied,
            Ok(answer) => self.claim_of(task, answer),
            Err(error) if has_paid && !error.effect_may_have_run() => {
                self.fail("an error denies that the effect may have run")
            }
            Err(error) if is_refused_undo(task, error) => return None,
            Err(error) => {
                self.excuse(error);
                Claim::MayHaveApplied
            }
        };
        if claim == Claim::MayHaveApplied {
            self.past.interrupted.insert(task.id.clone());
        }
        self.hear(task, claim);
        let files = self.files();
        self.past.oracle.glimpse(&files, false);
        result.ok().filter(|_| is_alive)
    }

    /// Returns the operations that stay `unknown`, or `None` if a fault got in the way.
    pub(super) fn recover(&mut self, caller: &Caller) -> Option<Vec<Task>> {
        self.show_payments(caller);
        let result = caller.journal.recover();
        self.tell(format_args!("recover: {result:?}"));
        if self.machine.has_struck() && self.past.has_failed_io {
            self.past.unrecorded.extend(self.past.interrupted.clone());
        }
        let all = result.map_err(|error| self.excuse(&error)).ok();
        let mut unknown = Vec::new();
        for recovered in all.filter(|_| caller.process.is_alive())? {
            let task = self.past.tasks[recovered.id()].clone();
            match recovered.state() {
                State::Done => self.hear(&task, Claim::AppliedBefore),
                State::Failed | State::Cancelled => self.hear(&task, Claim::NotApplied),
                State::Unknown => unknown.push(task),
                state => self.fail(format_args!("recovery left {} {state}", task.id)),
            }
        }
        if !self.machine.has_struck() {
            self.inspect_files();
        }
        unknown.iter().for_each(|task| self.check_unknown(task));
        Some(unknown)
    }

    /// A person looks at the world, and tells the journal the truth.
    pub(super) fn resolve(&mut self, caller: &Caller, task: &Task) {
        let (resolution, claim) = match self.past.oracle.has_applied(&task.id) {
            true => (Resolution::done("seen"), Claim::AppliedBefore),
            false => (Resolution::failed("seen"), Claim::NotApplied),
        };
        self.tell(format_args!("a person finds {} {claim:?}", task.id));
        caller.journal.resolve(&task.id, resolution).unwrap_or_else(|error| self.fail(error));
        self.past.resolved.insert(task.id.clone());
        self.hear(task, claim);
    }

    pub(super) fn inspect_files(&mut self) {
        let files = self.files();
        self.past.oracle.inspect(&files).unwrap_or_else(|why| self.fail(why));
    }

    fn files(&self) -> Tree {
        let mut tree = self.machine.tree(ROOT);
        tree.retain(|path, _| !path.contains(".tmp"));
        tree
    }

    fn claim_of(&self, task: &Task, answer: &Answer) -> Claim {
        let (Past { oracle, resolved, unrecorded, .. }, id) = (&self.past, &task.id);
        match answer {
            Answer::Done { replayed, receipt } => {
                let may_be_lost = *replayed && (resolved.contains(id) || unrecorded.contains(id));
                if *receipt != task.receipt() && !(receipt.is_none() && may_be_lost) {
                    self.fail(format_args!("{id} has the wrong result"));
                }
                match replayed {
                    true => Claim::AppliedBefore,
                    false if oracle.told_done.contains(id) => self.fail("it was done before"),
                    false => Claim::JustApplied,
                }
            }
            Answer::Failed(_) if self.machine.has_struck() => Claim::NotApplied,
            Answer::Failed(why) if why.contains("os error") => self.fail(why),
            Answer::Failed(_) => Claim::Impossible,
            Answer::Unknown(_) => {
                self.check_unknown(task);
                Claim::MayHaveApplied
            }
        }
    }

    fn check_unknown(&self, task: &Task) {
        let Past { oracle, interrupted, obscured, has_lost_power, has_failed_io, .. } = &self.past;
        if oracle.told_done.contains(&task.id) {
            self.fail(format_args!("the outcome of {} is lost", task.id));
        }
        let lacks_evidence = match &task.job {
            Job::Pay { has_reconciler, .. } => !has_reconciler,
            // The change time can outlast the bytes, and the file is then not "untouched".
            Job::Files(steps) if matches!(steps[..], [Step::Append(_)]) => {
                (*has_lost_power || *has_failed_io) && !oracle.has_applied(&task.id)
            }
            Job::Files(_) | Job::Undo(_) => false,
        };
        let is_due =
            interrupted.contains(&task.id) && lacks_evidence || obscured.contains(&task.id);
        if !is_due && !self.machine.has_struck() {
            self.fail(format_args!("{} needs a person, although there is evidence", task.id));
        }
    }

    /// Only a fault excuses an error, and no fault excuses a report of damage.
    fn excuse(&mut self, error: &Error) {
        let is_told_of_failed_sync =
            self.past.has_failed_io && error.kind() == ErrorKind::StaleHandle;
        if error.kind() == ErrorKind::Damaged
            || !(self.machine.has_struck() || is_told_of_failed_sync)
        {
            self.fail(format_args!("unexpected error: {error:?}"));
        }
    }

    fn hear(&mut self, task: &Task, claim: Claim) {
        self.past.oracle.hear(task, claim).unwrap_or_else(|why| self.fail(why));
    }

    fn show_payments(&self, caller: &Caller) {
        let Past { oracle, tasks, .. } = &self.past;
        caller.show_payments(oracle.paid.iter().map(|id| tasks[id].clone()).collect());
    }
}

/// What is not done cannot be undone.
fn is_refused_undo(task: &Task, error: &Error) -> bool {
    matches!(task.job, Job::Undo(_))
        && matches!(error.kind(), ErrorKind::WrongState | ErrorKind::NoSuchOperation)
}
