//! Reads a command line into what it would do: run programs, and write files.
//!
//! Nothing is run or expanded. What cannot be known from the text is said to be opaque, so that a
//! gap in this reading leads to a question and not to a permission.

mod journal;
mod limits;
mod misreadings;
mod syntax;
mod word;
mod wrappers;

use std::path::{Path, PathBuf};

pub(super) use journal::journal_subcommand;
pub(super) use word::Word;

use crate::policy::{CommandLine, Subject};
use limits::{MAX_DEPTH, MOST_ACTIONS, MOST_FOLDERS};

#[derive(Debug)]
pub(super) enum Action {
    /// A simple command. It has at least one word, and the first `own` are not another command.
    Run {
        words: Vec<Word>,
        role: Role,
        own: usize,
    },
    /// The target of a redirect.
    Write(Word),
    Opaque {
        text: String,
        why: &'static str,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Program,
    /// It does nothing of note but run another command.
    Wrapper,
}

#[derive(Debug, Default)]
pub(super) struct Script {
    pub(super) actions: Vec<Action>,
    /// Where `cd` may have led, from the working folder. Which branch runs is not known, so each
    /// counts for the whole line.
    folders: Vec<PathBuf>,
    /// Whether it may also have led elsewhere.
    is_lost: bool,
    /// How many loops and functions surround what is being read.
    repeats: usize,
    depth: usize,
    parsed_bytes: usize,
}

impl Script {
    pub(super) fn read(line: CommandLine<'_>) -> Self {
        let mut script = Self { folders: vec![PathBuf::new()], ..Self::default() };
        match line {
            CommandLine::Argv(argv) => {
                script.run(&argv.iter().map(Word::known).collect::<Vec<_>>())
            }
            CommandLine::Shell(line) => script.line(line),
        }
        script
    }

    pub(super) fn runs_something(&self) -> bool {
        self.actions.iter().any(|action| match action {
            Action::Run { role, .. } => *role == Role::Program,
            Action::Write(_) => false,
            Action::Opaque { .. } => true,
        })
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = &Word> {
        self.actions.iter().filter_map(|action| match action {
            Action::Write(target) => Some(target),
            Action::Run { .. } | Action::Opaque { .. } => None,
        })
    }

    /// The real paths that `path` may stand for in this line, and whether those are all.
    pub(super) fn places(&self, path: &str, call: &Subject<'_>) -> (Vec<PathBuf>, bool) {
        let (root, folders, is_lost) = match (path.starts_with('/'), call.root) {
            (true, _) => ("/", &self.folders[..1], false),
            (false, Some(root)) => (root, &self.folders[..], self.is_lost),
            (false, None) => return (Vec::new(), false),
        };
        let places = folders.iter().map(|folder| Path::new(root).join(folder).join(path));
        let places: Vec<_> = places.filter_map(|place| (call.resolve)(&place)).collect();
        // What these lead to depends on the process that looks.
        let is_per_process = path.starts_with("/proc/") || path.starts_with("/dev/fd/");
        let is_certain = !is_lost && !is_per_process && places.len() == folders.len();
        (places, is_certain)
    }

    fn change_folder(&mut self, to: Option<&Word>) {
        match to.filter(|to| to.is_known() && !to.text.starts_with(['-', '+'])) {
            Some(to) if self.folders.len() * 2 <= MOST_FOLDERS => {
                let reached: Vec<_> = self.folders.iter().map(|from| from.join(&to.text)).collect();
                self.folders.extend(reached);
                self.is_lost |= self.repeats > 0;
            }
            _ => self.is_lost = true,
        }
    }

    fn push(&mut self, action: Action) {
        match self.actions.len() {
            ..MOST_ACTIONS => self.actions.push(action),
            MOST_ACTIONS => {
                // It is named so that the protections take the unread rest for the worst.
                let text = "more commands than the journal reads".to_owned();
                self.actions.push(Action::Opaque { text, why: "the line is too long" });
            }
            _ => {}
        }
    }

    fn opaque(&mut self, text: impl Into<String>, why: &'static str) {
        self.push(Action::Opaque { text: text.into(), why });
    }

    /// Reads something that lies inside something else.
    fn nested(&mut self, text: impl FnOnce() -> String, read: impl FnOnce(&mut Self)) {
        if self.depth == MAX_DEPTH {
            return self.opaque(text(), "it is nested too deeply");
        }
        self.depth += 1;
        read(self);
        self.depth -= 1;
    }
}
