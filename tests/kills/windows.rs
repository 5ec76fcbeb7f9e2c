//! Disturbs a scene on Windows, with the `debugger`. It offers what `strace.rs` does on Linux.

use std::process::{Command, Output};

use windows_sys::Win32::Foundation::{
    NTSTATUS, STATUS_ACCESS_DENIED, STATUS_DISK_FULL, STATUS_INVALID_PARAMETER,
    STATUS_IO_DEVICE_ERROR, STATUS_SUCCESS,
};

use crate::cases::{Case, Refused};
use crate::debugger::{Action, Call, KILLED, debug};
use crate::scene::{Fault, JOURNAL, Point, Scene};

pub(crate) const NAME: &str = "debugger";
/// How many times fewer cases and points are tried by default, since a process is slow to start.
pub(crate) const COST: usize = 4;

pub(crate) const RENAMES: &[&str] = &["rename", "posix_rename"];
pub(crate) const DELETES: &[&str] = &["delete", "posix_delete"];
pub(crate) const APPENDS: &[&str] = &["write", "flush"];

impl Point {
    fn of(call: &Call<'_>) -> Self {
        Self { call: call.name.to_owned(), nth: call.nth }
    }

    fn is(&self, call: &Call<'_>) -> bool {
        call.name == self.call && call.nth == self.nth
    }
}

impl Scene<'_> {
    /// The error of a call that always fails.
    fn refusal(&self, call: &Call<'_>) -> Option<NTSTATUS> {
        let is_stage = |name: String| name.starts_with(".journal-") && name.ends_with(".tmp");
        match self.case.refused? {
            Refused::RenameFlags => {
                call.name.starts_with("posix_").then_some(STATUS_INVALID_PARAMETER)
            }
            Refused::Stages => (call.name == "create" && is_stage(call.name_given()?))
                .then_some(STATUS_ACCESS_DENIED),
        }
    }

    fn trace_and_pause(
        &self,
        args: &[impl AsRef<str>],
        mut decide: impl FnMut(&Call<'_>) -> Action,
        meanwhile: impl FnOnce(),
    ) -> Output {
        let decide =
            |call: &Call<'_>| self.refusal(call).map_or_else(|| decide(call), Action::Return);
        debug(&mut self.command(Command::new(JOURNAL), args), decide, meanwhile)
    }

    fn trace(&self, args: &[impl AsRef<str>], decide: impl FnMut(&Call<'_>) -> Action) -> Output {
        self.trace_and_pause(args, decide, || {})
    }

    /// Runs a command undisturbed, and keeps what `pick` makes of each call.
    fn watch<T>(
        &self,
        args: &[impl AsRef<str>],
        pick: impl Fn(&Call<'_>) -> Option<T>,
    ) -> (Output, Vec<T>) {
        let mut picked = Vec::new();
        let output = self.trace(args, |call| {
            picked.extend(pick(call));
            Action::Allow
        });
        (output, picked)
    }

    pub(crate) fn run_with_refusal(&self, args: &[impl AsRef<str>]) -> Output {
        self.trace(args, |_| Action::Allow)
    }

    /// Runs a command undisturbed, to learn where it can be disturbed.
    pub(crate) fn points(self, args: &[impl AsRef<str>]) -> Vec<Point> {
        let changes =
            |call: &Call<'_>| !matches!(call.name, "open" | "open_to_remove" | "lock" | "unlock");
        let (output, points) = self.watch(args, |call| changes(call).then(|| Point::of(call)));
        assert!(!points.is_empty(), "{}: {output:?}", self.story());
        points
    }

    /// Runs a command, and returns the path of what each of its syncs made durable.
    pub(crate) fn synced(&self, args: &[&str]) -> Vec<String> {
        let (output, paths) =
            self.watch(args, |call| (call.name == "flush").then(|| call.path())?);
        assert!(output.status.success(), "{output:?}");
        paths
    }

    pub(crate) fn kill(&mut self, point: &Point, args: &[impl AsRef<str>]) {
        self.note(&format!("killed at {point:?}"));
        let output =
            self.trace(args, |call| if point.is(call) { Action::Kill } else { Action::Allow });
        assert_eq!(output.status.code(), Some(KILLED), "{}: {output:?}", self.story());
    }

    pub(crate) fn fail(&mut self, point: &Point, fault: Fault) -> Output {
        self.note(&format!("{fault:?} at {point:?}"));
        let mut has_failed = false;
        let output = self.trace(&self.case.command, |call| {
            has_failed |= point.is(call);
            match fault {
                Fault::StaysFull if has_failed && call.name == point.call => {
                    Action::Return(STATUS_DISK_FULL)
                }
                Fault::FailsOnce if point.is(call) => Action::Return(STATUS_IO_DEVICE_ERROR),
                _ => Action::Allow,
            }
        });
        assert!(has_failed, "{}: nothing failed", self.story());
        output
    }

    /// Runs the case's command on a file system that says that it has renamed a file, and has not.
    pub(crate) fn skip_renames(&self) -> Output {
        self.trace(&self.case.command, |call| match RENAMES.contains(&call.name) {
            true => Action::Return(STATUS_SUCCESS),
            false => Action::Allow,
        })
    }

    /// Runs a command that may not make its second rename, however often it tries.
    pub(crate) fn deny_second_rename(&mut self, args: &[&str]) -> Output {
        let mut names = Vec::new();
        self.trace(args, |call| {
            let name = call.name_given().filter(|_| RENAMES.contains(&call.name));
            names.extend(name.clone());
            names.dedup();
            match name.is_some() && name.as_ref() == names.get(1) {
                true => Action::Return(STATUS_ACCESS_DENIED),
                false => Action::Allow,
            }
        })
    }

    /// Stops the case's command just after `point`, does something else, and lets it go on.
    pub(crate) fn pause(&mut self, point: &Point, meanwhile: impl FnOnce()) -> Output {
        self.note(&format!("paused after {point:?}"));
        let mut has_paused = false;
        let output = self.trace_and_pause(
            &self.case.command,
            |call| if point.is(call) { Action::PauseAfter } else { Action::Allow },
            || (has_paused, ()) = (true, meanwhile()),
        );
        assert!(has_paused, "{}", self.story());
        output
    }

    /// Pauses once the `executing` record is written and the append lock is free. Its sync then fails.
    pub(crate) fn pause_before_failed_sync(&mut self, meanwhile: impl FnOnce()) -> Output {
        let (mut is_written, mut has_paused) = (false, false);
        let decide = |call: &Call<'_>| match call.name {
            "write" if call.path().is_some_and(|path| path.ends_with(".log")) => {
                is_written = true;
                Action::Allow
            }
            "unlock" if is_written && !has_paused => {
                has_paused = true;
                Action::PauseAfter
            }
            "flush" => Action::Return(STATUS_IO_DEVICE_ERROR),
            _ => Action::Allow,
        };
        let output = self.trace_and_pause(&self.case.command, decide, meanwhile);
        assert!(has_paused, "{output:?}");
        output
    }
}

/// The rename with which a case's command gives a file this name. Where the system refuses a
/// rename with POSIX semantics, that is the second try.
pub(crate) fn rename_to(case: &Case, name: &str) -> Point {
    let is_it = |call: &Call<'_>| {
        RENAMES.contains(&call.name) && call.name_given().as_deref() == Some(name)
    };
    let (output, mut tries) =
        Scene::new(case).watch(&case.command, |call| is_it(call).then(|| Point::of(call)));
    tries.pop().unwrap_or_else(|| panic!("{output:?}"))
}
