//! One case in a folder of its own. The system's `tracer` adds the means to disturb it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use action_journal::{ErrorKind, Inspector, State};
use tempfile::TempDir;

use crate::cases::{Case, NEW_MODE, START};
use crate::effort::share;
use crate::system;
use crate::tracer::{COST, NAME};
use crate::tree::{Tree, plant, survey, tree};

pub(crate) const JOURNAL: &str = env!("CARGO_BIN_EXE_journal");

/// The `nth` use of one system call, counting from 1.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    pub(crate) call: String,
    pub(crate) nth: usize,
}

/// How a disk fails.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    /// That call fails, and so does each later use of it.
    StaysFull,
    FailsOnce,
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
        let root = system::real_path(dir.path()).join("ws");
        plant(&root, &tree(START));
        let mut scene = Self { case, root, before: Tree::new(), story: case.name.to_owned(), dir };
        case.setup.iter().for_each(|command| scene.succeed(command));
        scene.before = survey(&scene.root);
        scene
    }

    /// `program` is the binary, or a tracer that is to start it.
    pub(crate) fn command(&self, mut program: Command, args: &[impl AsRef<str>]) -> Command {
        program.args(args.iter().map(AsRef::as_ref)).current_dir(&self.root);
        program.env("ACTION_JOURNAL", self.journal()).env("XDG_CONFIG_HOME", self.dir.path());
        program
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.dir.path().join("journal")
    }

    pub(crate) fn run(&self, args: &[impl AsRef<str>]) -> Output {
        match self.case.refused {
            Some(_) => self.run_with_refusal(args),
            None => self.command(Command::new(JOURNAL), args).output().unwrap(),
        }
    }

    pub(crate) fn succeed(&self, args: &[impl AsRef<str>]) {
        let output = self.run(args);
        assert!(output.status.success(), "{}: {output:?}", self.story);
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
            let mode = format!("{:o}", system::mode(&self.root.join("a")));
            let is_appended = fs::read(self.root.join("b")).unwrap().ends_with(b"+");
            assert_eq!(mode == NEW_MODE, is_appended, "{}", self.story);
        }
        let blobs = fs::read_dir(self.journal().join("blobs")).into_iter().flatten();
        let mut names = blobs.map(|entry| entry.unwrap().path());
        assert_eq!(names.find(|path| path.extension().is_some()), None, "{}", self.story);
    }

    pub(crate) fn note(&mut self, disturbance: &str) {
        self.story += &format!(", {disturbance}");
    }

    pub(crate) fn story(&self) -> &str {
        &self.story
    }
}

/// The points at which a case's own command can be disturbed.
pub(crate) fn points(case: &Case) -> Vec<Point> {
    Scene::new(case).points(&case.command)
}

/// The cases that one test tries. Where that is only a share, tests with another `turn` try others.
pub(crate) fn some_cases<T>(mut cases: Vec<T>, turn: usize) -> impl Iterator<Item = T> {
    cases.rotate_left(turn);
    share(cases, COST)
}

/// A share of `points`, with the first and the last. The count is for `scripts/campaign`.
pub(crate) fn some_of(points: Vec<Point>, usual_stride: usize, counted_as: &str) -> Vec<Point> {
    let [first, between @ .., last] = &points[..] else { return points };
    // Cases begin alike, so each starts its share elsewhere.
    let between = between.iter().cycle().skip(points.len() / 2).take(between.len());
    let some: Vec<_> = share(between, usual_stride * COST).chain([first, last]).cloned().collect();
    println!("tally {NAME} {counted_as}={}", some.len());
    some
}
