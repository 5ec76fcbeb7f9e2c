//! A machine, a bank and the oracle, kept in step. A broken promise panics with the events so far.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use jiff::Timestamp;

use super::approval::ApprovalState;
use super::bank::Bank;
use super::caller::{Caller, JOURNAL, ROOT};
use super::disk::{DataLoss, Fault, Item, Machine, Tree};
use super::effort;
use super::oracle::{Claim, Oracle};
use super::task::{Task, first_tree};
use crate::store::local::{Mode, Schedule, Settings, Sizes};
use crate::sys::DIRECTORY_LOCK;
use crate::{Error, ErrorKind};

pub(super) struct World {
    pub(super) machine: Machine,
    pub(super) bank: Bank,
    pub(super) past: Past,
    pub(super) settings: Settings,
}

#[derive(Clone, Default)]
pub(super) struct Past {
    pub(super) oracle: Oracle,
    pub(super) tasks: BTreeMap<String, Task>,
    pub(super) approvals: BTreeMap<String, ApprovalState>,
    /// The operations with a call that got no outcome, or `unknown`.
    pub(super) interrupted: BTreeSet<String>,
    /// Those that nothing but a person could settle.
    pub(super) resolved: BTreeSet<String>,
    /// Those that may rightly be `unknown`, because somebody has disturbed their evidence.
    pub(super) obscured: BTreeSet<String>,
    /// Those whose result a failing disk may have cost.
    pub(super) unrecorded: BTreeSet<String>,
    /// What a prune is to go by, and the operations that may have been done by then.
    pub(super) cutoff: Timestamp,
    pub(super) old: BTreeSet<String>,
    /// Those whose result and undo copies a prune may have taken.
    pub(super) pruned: BTreeSet<String>,
    pub(super) has_killed: bool,
    pub(super) has_lost_power: bool,
    pub(super) has_failed_io: bool,
    /// Unlike a failed I/O, it excuses nothing once it has let go.
    pub(super) has_met_scanner: bool,
    planned: Option<Fault>,
    events: Vec<Arc<str>>,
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
        let is_windows = effort::is_on_windows();
        let birth_times = birth_times && !is_windows;
        let machine = Machine::new(birth_times, is_windows);
        machine.put(ROOT, Some(Item::Dir));
        machine.reuse_inodes_below(ROOT);
        for (path, item) in first_tree() {
            machine.put(&format!("{ROOT}/{path}"), Some(item));
        }
        let mut world = Self { machine, bank: Bank::default(), past: Past::default(), settings };
        world.log(format_args!("birth times: {birth_times}; {:?}", settings.schedule));
        world
    }

    /// The same world after all its processes have been killed.
    pub(super) fn copy(&self) -> Self {
        let (machine, bank) = (self.machine.copy(), self.bank.copy());
        Self { machine, bank, past: self.past.clone(), settings: self.settings }
    }

    pub(super) fn log(&mut self, event: impl Display) {
        self.past.events.push(event.to_string().into());
    }

    pub(super) fn fail(&self, why: impl Display) -> ! {
        let events = &self.past.events;
        let latest = events[events.len().saturating_sub(80).max(1)..].join("\n  ");
        panic!("{why}\n  {}; {}\n  {latest}", effort::in_words(), events[0])
    }

    pub(super) fn plan(&mut self, fault: Fault, to_pass: usize, seed: u64) {
        self.log(format_args!("plan {fault:?} after {to_pass} I/Os, seed {seed}"));
        self.past.planned = Some(fault);
        self.machine.plan(fault, to_pass, seed);
    }

    pub(super) fn leave_room(&mut self, bytes: usize) {
        self.log(format_args!("the disk has room for {bytes} bytes"));
        self.past.planned = Some(Fault::NoSpace { lasting: true });
        self.machine.leave_room(bytes);
    }

    /// Ends the faults, and returns whether any was injected.
    pub(super) fn clear_faults(&mut self) -> bool {
        match self.past.planned {
            Some(Fault::Scanner { .. }) => self.past.has_met_scanner |= self.is_failing(),
            _ => self.past.has_failed_io |= self.is_failing(),
        }
        let has_injected_fault = self.machine.clear_faults();
        self.past.has_killed |= self.past.planned.take() == Some(Fault::Kill) && has_injected_fault;
        has_injected_fault
    }

    /// Whether the disk has failed an I/O since the faults were last cleared.
    pub(super) fn is_failing(&self) -> bool {
        self.past.planned.is_some_and(|fault| fault != Fault::Kill)
            && self.machine.has_injected_fault()
    }

    pub(super) fn cut_power(&mut self, loss: DataLoss) {
        self.log(format_args!("power cut: {loss:?}"));
        self.machine.cut_power(loss);
        self.past.has_lost_power = true;
        let files = self.files();
        self.past.oracle.observe_files(&files, true);
    }

    /// `None` if a fault got in the way.
    pub(super) fn open(&mut self) -> Option<Caller> {
        self.log("open");
        let opened = Caller::open(self.machine.start(), &self.bank, self.settings);
        opened.map_err(|error| self.check_error(&error)).ok()
    }

    pub(super) fn inspect_files(&mut self) {
        let files = self.files();
        self.past.oracle.inspect(&files).unwrap_or_else(|why| self.fail(why));
    }

    /// The users' files, without the journal's temporary ones.
    pub(super) fn files(&self) -> Tree {
        let mut tree = self.machine.tree(ROOT);
        tree.retain(|path, _| !path.contains(".tmp"));
        tree
    }

    /// What a folder of the journal holds, without the empty file that Windows locks.
    pub(super) fn stored_in(&self, folder: &str) -> Tree {
        let mut tree = self.machine.tree(&format!("{JOURNAL}/{folder}"));
        tree.remove(DIRECTORY_LOCK);
        tree
    }

    pub(super) fn stages(&self) -> Vec<String> {
        self.machine.tree(ROOT).into_keys().filter(|path| path.ends_with(".tmp")).collect()
    }

    pub(super) fn has_applied(&self, task: &Task) -> bool {
        self.past.oracle.has_applied(&task.id, &self.bank)
    }

    pub(super) fn is_told_done(&self, id: &str) -> bool {
        self.past.oracle.told_done.contains(id)
    }

    /// Only a fault excuses an error, and no fault excuses a report of damage.
    pub(super) fn check_error(&self, error: &Error) {
        let is_told_of_failed_sync =
            self.past.has_failed_io && error.kind() == ErrorKind::StaleHandle;
        if error.kind() == ErrorKind::Damaged
            || !(self.machine.has_injected_fault() || is_told_of_failed_sync)
        {
            self.fail(format_args!("unexpected error: {error:?}"));
        }
    }

    pub(super) fn check_claim(&mut self, task: &Task, claim: Claim) {
        if self.bank.times_paid(&task.id) > 1 {
            self.fail(format_args!("{} was paid twice", task.id));
        }
        if claim == Claim::JustApplied {
            self.past.old.remove(&task.id);
            self.past.pruned.remove(&task.id);
        }
        self.past.oracle.check_claim(task, claim, &self.bank).unwrap_or_else(|why| self.fail(why));
    }
}
