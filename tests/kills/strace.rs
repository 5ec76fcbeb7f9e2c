//! Disturbs a scene on Linux, with `strace`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::cases::{Case, Refused};
use crate::scene::{Fault, JOURNAL, Point, Scene};

pub(crate) const NAME: &str = "strace";
/// How many times fewer cases and points are tried by default.
pub(crate) const COST: usize = 1;

/// Every system call that changes a file. `?` lets an architecture lack it.
pub(crate) const CHANGES: &str = "write,pwrite64,ftruncate,fallocate,fsync,fdatasync,fchmod,?rename,?renameat,\
    renameat2,linkat,?mkdir,mkdirat,?unlink,unlinkat,symlinkat";

pub(crate) const RENAMES: &[&str] = &["renameat2"];
pub(crate) const DELETES: &[&str] = &["unlinkat"];
pub(crate) const APPENDS: &[&str] = &["write", "fdatasync"];

impl Scene<'_> {
    fn launch(&self, strace: Command, args: &[impl AsRef<str>]) -> Child {
        let mut strace = self.command(strace, args);
        strace.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("strace is installed")
    }

    /// The system call that always fails, and its error.
    fn refusal(&self) -> Option<(&'static str, &'static str)> {
        self.case.refused.map(|refused| match refused {
            Refused::RenameFlags => ("renameat2", "EINVAL"),
            // The probe for an exchange of names comes before any stage.
            Refused::Stages => ("renameat2", "EACCES"),
        })
    }

    pub(crate) fn run_with_refusal(&self, args: &[impl AsRef<str>]) -> Output {
        self.trace(&["--seccomp-bpf", "-e", "trace=none"], args).0
    }

    /// Returns the trace too.
    pub(crate) fn trace(&self, options: &[&str], args: &[impl AsRef<str>]) -> (Output, String) {
        let (mut strace, log) = (Command::new("strace"), self.root.with_file_name("trace"));
        let mut options = Vec::from_iter(options.iter().map(|option| option.to_string()));
        if let Some((call, error)) = self.refusal() {
            // Only a call that is traced can be failed.
            for traced in options.iter_mut().filter(|option| option.starts_with("trace=")) {
                *traced = format!("{traced},{call}").replace("none,", "");
            }
            options.push(format!("--inject={call}:error={error}"));
        }
        strace.args(["-f", "-o"]).arg(&log).args(options).arg(JOURNAL);
        let output = self.launch(strace, args).wait_with_output().unwrap();
        (output, fs::read_to_string(log).unwrap())
    }

    /// Runs a command undisturbed, to learn where it can be disturbed.
    pub(crate) fn points(self, args: &[impl AsRef<str>]) -> Vec<Point> {
        let (_, trace) = self.trace(&["-e", &format!("trace={CHANGES}")], args);
        let mut points = points_in(&trace);
        points.retain(|point| self.refusal().is_none_or(|(call, _)| point.call != call));
        assert!(!points.is_empty(), "{}: {trace}", self.story());
        points
    }

    /// Runs a command, and returns the path of what each of its syncs made durable.
    pub(crate) fn synced(&self, args: &[&str]) -> Vec<String> {
        let (output, trace) = self.trace(&["-y", "-e", "trace=fsync,fdatasync"], args);
        assert!(output.status.success(), "{output:?}");
        let calls = trace.split("sync(").skip(1);
        calls.map(|call| call.split(['<', '>']).nth(1).unwrap().to_owned()).collect()
    }

    fn inject(&mut self, call: &str, what: &str, args: &[impl AsRef<str>]) -> (Output, String) {
        self.note(&format!("{call}:{what}"));
        self.trace(&["-e", &format!("trace={call}"), "-e", &format!("inject={call}:{what}")], args)
    }

    pub(crate) fn kill(&mut self, Point { call, nth }: &Point, args: &[impl AsRef<str>]) {
        let (_, trace) = self.inject(call, &format!("signal=KILL:when={nth}"), args);
        assert!(trace.contains("killed by SIGKILL"), "{}: not killed\n{trace}", self.story());
    }

    pub(crate) fn fail(&mut self, Point { call, nth }: &Point, fault: Fault) -> Output {
        let what = match fault {
            Fault::StaysFull => format!("error=ENOSPC:when={nth}+"),
            Fault::FailsOnce => format!("error=EIO:when={nth}"),
        };
        let (output, trace) = self.inject(call, &what, &self.case.command);
        assert!(trace.contains("(INJECTED)"), "{}: nothing failed\n{trace}", self.story());
        output
    }

    /// Runs the case's command on a file system that says that it has renamed a file, and has not.
    pub(crate) fn skip_renames(&self) -> Output {
        self.trace(&["--inject=renameat2:retval=0"], &self.case.command).0
    }

    /// Runs a command that may not make its second rename.
    pub(crate) fn deny_second_rename(&mut self, args: &[&str]) -> Output {
        self.inject("renameat2", "error=EACCES:when=2", args).0
    }

    pub(crate) fn interrupt_second_rename(&mut self, args: &[&str]) -> Output {
        self.inject("renameat2", "signal=INT:when=2", args).0
    }

    /// Stops the case's command just after `point`, does something else, and lets it go on.
    pub(crate) fn pause(&mut self, point: &Point, meanwhile: impl FnOnce()) -> Output {
        self.pause_with(point, &[], meanwhile)
    }

    /// Pauses once the `executing` record is written and the append lock is free. Its sync then fails.
    pub(crate) fn pause_before_failed_sync(&mut self, meanwhile: impl FnOnce()) -> Output {
        // Opening takes and frees the append lock, and then `executing` does.
        let written = Point { call: "flock".to_owned(), nth: 4 };
        self.pause_with(&written, &["-e", "inject=fdatasync:error=EIO"], meanwhile)
    }

    /// `options` are further ones for `strace`.
    fn pause_with(
        &mut self,
        Point { call, nth }: &Point,
        options: &[&str],
        meanwhile: impl FnOnce(),
    ) -> Output {
        self.note(&format!("paused after {call} {nth}"));
        let mut strace = Command::new("strace");
        strace.args(["-D", "-e", &format!("trace={call},fdatasync,renameat2")]).args(options);
        strace.args(self.refusal().map(|(call, error)| format!("--inject={call}:error={error}")));
        strace.args(["-e", &format!("inject={call}:signal=STOP:when={nth}"), JOURNAL]);
        // With `-D`, our child is the command itself.
        let mut child = self.launch(strace, &self.case.command);
        let mut trace = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(trace.any(|line| line.unwrap().contains("stopped by SIGSTOP")), "{}", self.story());
        meanwhile();
        kill_process(Pid::from_child(&child), Signal::CONT).unwrap();
        child.wait_with_output().unwrap()
    }
}

/// The rename with which a case's command gives a file this name.
pub(crate) fn rename_to(case: &Case, name: &str) -> Point {
    let (_, trace) = Scene::new(case).trace(&["-e", "trace=renameat2"], &case.command);
    let mut renames = trace.lines().filter(|line| line.contains("renameat2("));
    let before = renames.position(|line| line.split('"').nth(3) == Some(name));
    Point { call: "renameat2".to_owned(), nth: before.expect(&trace) + 1 }
}

/// Each system call in a trace.
pub(crate) fn points_in(trace: &str) -> Vec<Point> {
    let calls = trace.lines().filter_map(|line| line.split_whitespace().nth(1)?.split_once('('));
    let mut points = Vec::<Point>::new();
    for (call, _) in calls {
        let nth = points.iter().filter(|point| point.call == call).count() + 1;
        points.push(Point { call: call.to_owned(), nth });
    }
    points
}
