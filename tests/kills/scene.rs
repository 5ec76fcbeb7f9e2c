//! One case in a folder of its own, and the means to disturb it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use action_journal::{ErrorKind, Inspector, State};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::cases::{Case, START};
use crate::effort::share;
use crate::tree::{Tree, plant, survey, tree};

const JOURNAL: &str = env!("CARGO_BIN_EXE_journal");

/// Every system call that changes a file. `?` lets an architecture lack it.
pub(crate) const CHANGES: &str = "write,pwrite64,ftruncate,fallocate,fsync,fdatasync,fchmod,?rename,?renameat,\
    renameat2,linkat,?mkdir,mkdirat,?unlink,unlinkat,symlinkat";

/// The `nth` use of one system call, counting from 1.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    pub(crate) call: String,
    pub(crate) nth: usize,
}

pub(crate) struct Scene<'a> {
    pub(crate) case: &'a Case,
    pub(crate) root: PathBuf,
    before: Tree,
    /// What has been done to it, for the message of a failure.
    story: String,
    dir: TempDir,
}

impl<'a> Scene<'a> {
    pub(crate) fn new(case: &'a Case) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap().join("ws");
        plant(&root, &tree(START));
        let mut scene = Self { case, root, before: Tree::new(), story: case.name.to_owned(), dir };
        case.setup.iter().for_each(|command| scene.succeed(command));
        scene.before = survey(&scene.root);
        scene
    }

    fn launch(&self, mut command: Command, args: &[impl AsRef<str>]) -> Child {
        command.args(args.iter().map(AsRef::as_ref)).current_dir(&self.root);
        command.env("ACTION_JOURNAL", self.journal()).env("XDG_CONFIG_HOME", self.dir.path());
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("strace is installed")
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.dir.path().join("journal")
    }

    pub(crate) fn run(&self, args: &[impl AsRef<str>]) -> Output {
        match self.case.refused {
            Some(_) => self.trace(&["--seccomp-bpf", "-e", "trace=none"], args).0,
            None => self.launch(Command::new(JOURNAL), args).wait_with_output().unwrap(),
        }
    }

    pub(crate) fn succeed(&self, args: &[impl AsRef<str>]) {
        let output = self.run(args);
        assert!(output.status.success(), "{}: {output:?}", self.story);
    }

    /// Returns the trace too.
    pub(crate) fn trace(&self, options: &[&str], args: &[impl AsRef<str>]) -> (Output, String) {
        let (mut strace, log) = (Command::new("strace"), self.dir.path().join("trace"));
        let mut options = Vec::from_iter(options.iter().map(|option| option.to_string()));
        if let Some((call, error)) = self.case.refused {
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
        points.retain(|point| self.case.refused.is_none_or(|(call, _)| point.call != call));
        assert!(!points.is_empty(), "{}: {trace}", self.story);
        points
    }

    fn inject(&mut self, call: &str, what: &str, args: &[impl AsRef<str>]) -> (Output, String) {
        self.story += &format!(", {call}:{what}");
        self.trace(&["-e", &format!("trace={call}"), "-e", &format!("inject={call}:{what}")], args)
    }

    pub(crate) fn kill(&mut self, Point { call, nth }: &Point, args: &[impl AsRef<str>]) {
        let (_, trace) = self.inject(call, &format!("signal=KILL:when={nth}"), args);
        assert!(trace.contains("killed by SIGKILL"), "{}: not killed\n{trace}", self.story);
    }

    /// `when` is `""` for that call alone, and `"+"` for each one from then on.
    pub(crate) fn fail(&mut self, Point { call, nth }: &Point, error: &str, when: &str) -> Output {
        let what = format!("error={error}:when={nth}{when}");
        let (output, trace) = self.inject(call, &what, &self.case.command);
        assert!(trace.contains("(INJECTED)"), "{}: nothing failed\n{trace}", self.story);
        output
    }

    /// Stops the case's command just after `point`, does something else, and lets it go on.
    pub(crate) fn pause(&mut self, point: &Point, meanwhile: impl FnOnce()) -> Output {
        self.pause_with(point, &[], meanwhile)
    }

    /// `options` are further ones for `strace`.
    pub(crate) fn pause_with(
        &mut self,
        Point { call, nth }: &Point,
        options: &[&str],
        meanwhile: impl FnOnce(),
    ) -> Output {
        self.story += &format!(", paused after {call} {nth}");
        let mut strace = Command::new("strace");
        strace.args(["-D", "-e", &format!("trace={call},fdatasync")]).args(options);
        strace.args(["-e", &format!("inject={call}:signal=STOP:when={nth}"), JOURNAL]);
        // With `-D`, our child is the command itself.
        let mut child = self.launch(strace, &self.case.command);
        let mut trace = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(trace.any(|line| line.unwrap().contains("stopped by SIGSTOP")), "{}", self.story);
        meanwhile();
        kill_process(Pid::from_child(&child), Signal::CONT).unwrap();
        child.wait_with_output().unwrap()
    }

    /// `None` if the operation, or the journal itself, is not on record.
    fn state(&self) -> Option<State> {
        match Inspector::open(self.journal()).and_then(|found| found.history(self.case.id)) {
            Ok(history) => Some(history.summary().state()),
            Err(error)
                if matches!(error.kind(), ErrorKind::NoJournal | ErrorKind::NoSuchOperation) =>
            {
                None
            }
            Err(error) => panic!("{}: {error}", self.story),
        }
    }

    /// Recovers, and checks that the files are wholly as the journal says. Returns whether done.
    pub(crate) fn recover(&self) -> bool {
        let output = self.run(&["recover"]);
        let has_journal = Inspector::open(self.journal()).is_ok();
        assert!(output.status.success() || !has_journal, "{}: {output:?}", self.story);
        let is_done = match self.state() {
            Some(State::Done) => true,
            None | Some(State::Failed | State::Cancelled) => false,
            Some(state) => panic!("{}: it is {state}", self.story),
        };
        self.assert_whole(is_done);
        is_done
    }

    /// Calls again, and checks that the effect has happened exactly once.
    pub(crate) fn repeat(&self) {
        self.succeed(&self.case.command);
        self.assert_whole(true);
        let found = Inspector::open(self.journal()).unwrap().verify().unwrap();
        assert!(found.mismatches().is_empty(), "{}: {found:?}", self.story);
    }

    fn assert_whole(&self, applied: bool) {
        let expected = if applied { &tree(self.case.after) } else { &self.before };
        assert_eq!(&survey(&self.root), expected, "{}", self.story);
        if self.case.name.ends_with("set_mode") {
            let mode = fs::metadata(self.root.join("a")).unwrap().permissions().mode() & 0o777;
            let is_appended = fs::read(self.root.join("b")).unwrap().ends_with(b"+");
            assert_eq!(mode == 0o711, is_appended, "{}", self.story);
        }
        let blobs = fs::read_dir(self.journal().join("blobs")).into_iter().flatten();
        let mut names = blobs.map(|entry| entry.unwrap().path());
        assert_eq!(names.find(|path| path.extension().is_some()), None, "{}", self.story);
    }

    pub(crate) fn story(&self) -> &str {
        &self.story
    }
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

/// The points at which a case's own command can be disturbed.
pub(crate) fn points(case: &Case) -> Vec<Point> {
    Scene::new(case).points(&case.command)
}

/// A share of `points`, with the first and the last. The count is for `scripts/campaign`.
pub(crate) fn some_of(points: Vec<Point>, usual_stride: usize, counted_as: &str) -> Vec<Point> {
    let [first, between @ .., last] = &points[..] else { return points };
    // Cases begin alike, so each starts its share elsewhere.
    let between = between.iter().cycle().skip(points.len() / 2).take(between.len());
    let some: Vec<_> = share(between, usual_stride).chain([first, last]).cloned().collect();
    println!("tally strace {counted_as}={}", some.len());
    some
}
