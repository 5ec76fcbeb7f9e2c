//! Takes a backup, and judges it.

use std::path::Path;

use super::caller::{Answer, BankBehavior, Called, Caller, JOURNAL};
use super::disk::Process;
use super::task::Job;
use super::world::World;
use crate::Result;
use crate::store::Store as _;
use crate::store::local::{LocalStore, Mode, Settings};
use crate::sys::Disk as _;

const BACKUP: &str = "/backups/daily/journal";

pub(super) fn back_up(process: &Process, settings: Settings) -> Result<()> {
    let settings = Settings { mode: Mode::ReadOnly, ..settings };
    LocalStore::open(process, Path::new(JOURNAL), &settings)?.back_up(process, Path::new(BACKUP))
}

impl World {
    pub(super) fn make_backup_folder(&self) {
        let mut dir = self.machine.start().open_dir(Path::new("/")).unwrap();
        for name in BACKUP.split('/').skip(1) {
            dir.create_dir(name, 0o700).unwrap();
            dir = dir.open_dir(name).unwrap();
        }
    }

    /// Returns whether the backup was reported as made.
    pub(super) fn back_up(&mut self) -> bool {
        let process = self.machine.start();
        let result = back_up(&process, self.settings);
        self.log(format_args!("back up: {result:?}"));
        result.map_err(|error| self.check_error(&error)).is_ok() && process.is_alive()
    }

    /// The backup must remember all that anyone has been told is done. One that was not reported as
    /// made may instead be no journal at all.
    pub(super) fn check_backup(&self, is_made: bool) {
        let World { machine, bank, .. } = self.copy();
        let settings = Settings { mode: Mode::Existing, ..self.settings };
        let ignores_all = machine.read(&format!("{BACKUP}/.gitignore")).as_deref() == Some(b"*\n");
        let caller = match Caller::open_at(BACKUP, machine.start(), &bank, settings) {
            Ok(caller) if ignores_all => caller,
            Ok(_) => self.fail("Git would not ignore the backup"),
            Err(_) if !is_made && machine.tree(&format!("{BACKUP}/log")).is_empty() => return,
            Err(error) => self.fail(format_args!("the backup does not open: {error}")),
        };
        if machine.read(&format!("{BACKUP}/log/backup")).is_none() {
            self.fail("nothing marks the backup as one");
        }
        let done = self.past.oracle.told_done.iter().map(|id| &self.past.tasks[id]);
        for task in done.filter(|task| !matches!(task.job, Job::Undo(_))) {
            match caller.call(task, BankBehavior::Good) {
                Called { result: Ok(Answer::Done { replayed: true, receipt }), has_run: false } => {
                    self.check_receipt(task, true, &receipt)
                }
                Called { result, .. } => {
                    self.fail(format_args!("in the backup, {} is {result:?}", task.id))
                }
            }
        }
    }
}
