//! A journal at rest, the means to damage it, and what it then says of the payments in it.

use std::fmt::Display;

use super::caller::{Answer, BankBehavior, Called, Caller, JOURNAL};
use super::disk::{DataLoss, Item};
use super::tally::Tally;
use super::task::Task;
use super::workloads::{PAY, with_journal};
use super::world::World;
use crate::{Error, ErrorKind};

pub(super) const CHECKPOINT: &str = "index/checkpoint";
pub(super) const MARK: &str = "durable";

/// A journal at rest, and the payments that have been made through it.
pub(super) struct SampleJournal {
    pub(super) world: World,
    pub(super) tasks: Vec<Task>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Response {
    Remembers,
    Refuses,
}

impl SampleJournal {
    pub(super) fn new(payments: usize, index_every: Option<u64>) -> Self {
        let mut sample = Self { world: with_journal(true, index_every), tasks: Vec::new() };
        sample.pay(payments);
        sample
    }

    pub(super) fn pay(&mut self, payments: usize) {
        let tasks: Vec<_> =
            (self.tasks.len()..).take(payments).map(|n| Task::new(n, PAY)).collect();
        self.world.run_process(false, &tasks);
        self.world.cut_power(DataLoss::KeepAll);
        self.tasks.extend(tasks);
    }

    /// Two segments. The last record is the `executing` of a payment that was made.
    pub(super) fn interrupted() -> Self {
        Self::new(3, None).then_interrupted()
    }

    /// Adds a payment that was first declined, and one whose `executing` is the last record.
    pub(super) fn then_interrupted(self) -> Self {
        let (mut sample, retried, last) = (self, Task::new("retried", PAY), Task::new("last", PAY));
        let caller = sample.world.open().unwrap();
        sample.world.call_with(&caller, &retried, BankBehavior::Declined);
        sample.world.call(&caller, &retried);
        assert!(sample.world.call_with(&caller, &last, BankBehavior::DiesAfterPaying).is_none());
        sample.tasks.extend([retried, last]);
        sample
    }

    pub(super) fn read(&self, name: &str) -> Vec<u8> {
        self.world.machine.read(&format!("{JOURNAL}/{name}")).unwrap()
    }

    pub(super) fn names_in(&self, dir: &str) -> Vec<String> {
        let names = self.world.stored_in(dir).into_keys();
        names.map(|name| format!("{dir}/{name}")).collect()
    }

    /// A copy in which a file has other content, or is gone.
    pub(super) fn with(&self, name: &str, bytes: Option<Vec<u8>>) -> Self {
        let mut world = self.world.copy();
        world.log(format_args!("{name} is damaged"));
        let item = bytes.map(|bytes| Item::File { mode: 0o600, bytes });
        world.machine.put(&format!("{JOURNAL}/{name}"), item);
        Self { world, tasks: self.tasks.clone() }
    }

    /// The files of the index, with their content.
    pub(super) fn index(&self) -> Vec<(String, Vec<u8>)> {
        self.names_in("index").into_iter().map(|name| (name.clone(), self.read(&name))).collect()
    }

    /// A copy into which the files of another index have been put.
    pub(super) fn with_index(&self, files: &[(String, Vec<u8>)]) -> Self {
        files.iter().fold(self.copy(), |copy, (name, bytes)| copy.with(name, Some(bytes.clone())))
    }

    pub(super) fn with_bit_flipped(&self, name: &str, offset: usize, bit: usize) -> Self {
        let mut bytes = self.read(name);
        bytes[offset] ^= 1 << bit;
        self.with(name, Some(bytes))
    }

    /// Prunes the payments so far, and makes two more.
    pub(super) fn then_pruned(mut self) -> Self {
        self.world.age();
        let caller = self.world.open().unwrap();
        assert_eq!(self.world.prune(&caller), Some(self.tasks.len() as u64));
        self.pay(2);
        self
    }

    pub(super) fn copy(&self) -> Self {
        Self { world: self.world.copy(), tasks: self.tasks.clone() }
    }

    /// Opens the journal and repeats every payment. Fails if one is forgotten.
    pub(super) fn response(&self, case: impl Display, tally: &mut Tally) -> Response {
        tally.count("trials", 1);
        tally.count("damages", 1);
        let mut world = self.world.copy();
        world.log(case);
        let caller = match Caller::open(world.machine.start(), &world.bank, world.settings) {
            Ok(caller) => caller,
            Err(error) => return refusal(&world, &error),
        };
        let mut response = Response::Remembers;
        for task in self.tasks.iter().rev() {
            match caller.call(task, BankBehavior::Good) {
                Called { has_run: true, .. } => world.fail(format_args!("{} ran again", task.id)),
                Called { result, .. } => match result {
                    Ok(Answer::Done { receipt, .. }) => world.check_receipt(task, true, &receipt),
                    Ok(Answer::Unknown(_)) if !world.is_told_done(&task.id) => {}
                    Ok(answer) => world.fail(format_args!("{} is now {answer:?}", task.id)),
                    Err(error) => response = refusal(&world, &error),
                },
            }
        }
        response
    }
}

/// A refusal must say where to look: which file, and the offset in it unless it is missing.
fn refusal(world: &World, error: &Error) -> Response {
    let message = error.to_string();
    let says_where = match error.kind() {
        ErrorKind::Damaged => message.contains(".log at offset ") || message.ends_with(" missing"),
        // A changed version number reads as a newer format.
        ErrorKind::NewerFormat => message.contains(".log has format "),
        _ => false,
    };
    if !says_where || !message.contains(&format!("{JOURNAL}/log")) {
        world.fail(format_args!("the refusal does not say where the damage is: {error:?}"));
    }
    Response::Refuses
}

pub(super) fn written_len(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}
