//! A damaged journal, and what a repair of it may and may not lose.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use super::caller::{Answer, BankBehavior, Called, Caller, JOURNAL};
use super::disk::{DataLoss, Item, Tree};
use super::sample_journal::SampleJournal;
use super::tally::Tally;
use super::task::Task;
use super::world::World;
use crate::{ErrorKind, Loss, OpenOptions, Repaired, Resolution, Result};

pub(super) struct DamagedJournal {
    pub(super) world: World,
    pub(super) loss: Loss,
    tasks: Vec<Task>,
    /// Empty unless the repair demands that loss be accepted. Then, those with no record left.
    may_be_forgotten: BTreeSet<String>,
}

pub(super) fn repair(world: &mut World, loss: Loss) -> Result<Repaired> {
    let options = OpenOptions { settings: world.settings, disk: Arc::new(world.machine.start()) };
    let result = options.repair(JOURNAL, loss);
    world.log(format_args!("repair, {loss:?}: {result:?}"));
    result
}

impl DamagedJournal {
    /// `None` if the damage has made it look like a newer format, which no repair will touch.
    pub(super) fn new(
        sound: &SampleJournal,
        damaged: SampleJournal,
        case: impl Display,
    ) -> Option<Self> {
        let SampleJournal { mut world, tasks } = damaged;
        world.log(case);
        let (mut refused, mut may_be_forgotten) = (world.copy(), BTreeSet::new());
        let loss = match repair(&mut refused, Loss::Refuse).map_err(|error| error.kind()) {
            Ok(_) => Loss::Refuse,
            Err(ErrorKind::NewerFormat) => return None,
            Err(ErrorKind::LossNotAccepted) if segments(&refused) == segments(&world) => {
                let left = &records(&sound.world) & &records(&world);
                let is_named = |id: &String| {
                    let [in_entry, in_pack] = [format!(r#""op":"{id}""#), format!(r#","{id}",""#)];
                    left.iter().any(|line| line.contains(&in_entry) || line.contains(&in_pack))
                };
                may_be_forgotten
                    .extend(tasks.iter().map(|it| it.id.clone()).filter(|id| !is_named(id)));
                Loss::Accept
            }
            Err(_) => refused.fail("the repair fails, or changes what it has refused to"),
        };
        Some(Self { world, loss, tasks, may_be_forgotten })
    }

    /// Takes a world in which a repair may have begun. Nothing more may be forgotten, before the
    /// repair is made again or after.
    pub(super) fn check(&self, mut world: World, tally: &mut Tally) {
        self.repeat_all(&mut world.copy(), true);
        let repaired = repair(&mut world, self.loss).unwrap_or_else(|error| world.fail(error));
        world.cut_power(DataLoss::LoseAll);
        let damaged = segments(&self.world);
        for path in repaired.kept() {
            let kept = world.machine.read(path.to_str().unwrap());
            let is_copy = |item: &Item| matches!(item, Item::File { bytes, .. } if Some(bytes) == kept.as_ref());
            if !damaged.values().any(is_copy) {
                world.fail(format_args!("{path:?} is not the damaged file"));
            }
        }
        self.check_repaired(world, tally);
    }

    /// Takes a world in which a repair has reported success.
    pub(super) fn check_repaired(&self, mut world: World, tally: &mut Tally) {
        tally.count("forgotten_with_consent", self.repeat_all(&mut world, false));
        if !repair(&mut world, Loss::Refuse).is_ok_and(|again| !again.was_damaged()) {
            world.fail("the repaired journal is still damaged");
        }
    }

    /// Returns how many were forgotten.
    fn repeat_all(&self, world: &mut World, may_refuse: bool) -> usize {
        world.log("open, and repeat every payment");
        let refuse = |error: crate::Error| match error.kind() {
            ErrorKind::Damaged if may_refuse => false,
            _ => world.fail(error),
        };
        let caller = match Caller::open(world.machine.start(), &world.bank, world.settings) {
            Ok(caller) => caller,
            Err(error) => return refuse(error).into(),
        };
        let is_forgotten = |task: &&Task| {
            let Called { mut result, has_run } = caller.call(task, BankBehavior::Good);
            if let Ok(Answer::Unknown(_)) = result {
                let resolved = caller.journal.resolve(&task.id, Resolution::done("seen"));
                result = resolved.and_then(|()| caller.call(task, BankBehavior::Good).result);
            }
            match result {
                _ if has_run && self.may_be_forgotten.contains(&task.id) => true,
                Ok(Answer::Done { replayed: true, receipt })
                    if !has_run && (receipt.is_none() || receipt == task.receipt()) =>
                {
                    false
                }
                Err(error) if !has_run => refuse(error),
                result => world.fail(format_args!("{} is forgotten: {result:?}", task.id)),
            }
        };
        self.tasks.iter().filter(is_forgotten).count()
    }
}

fn segments(world: &World) -> Tree {
    let mut files = world.stored_in("log");
    files.retain(|name, _| name.ends_with(".log"));
    files
}

/// Every whole line of the log, as `tr` and `grep` would find it.
fn records(world: &World) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for item in segments(world).into_values() {
        let Item::File { bytes, .. } = item else { continue };
        let text = String::from_utf8_lossy(&bytes);
        let pieces = text.split('\0').flat_map(|piece| piece.split_inclusive('\n'));
        lines.extend(pieces.filter(|line| line.ends_with('\n')).map(str::to_owned));
    }
    lines
}
