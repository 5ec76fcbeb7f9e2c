//! What a command line would do, as far as its text shows.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::documents::Documents;
use crate::model::IfLineSucceeds;
use crate::policy::platform::on_drive;
use crate::policy::programs::word::{Expansion, Word};
use crate::policy::{Dialect, Platform, Subject};

/// How deeply command lines and wrappers may be nested.
const MAX_DEPTH: usize = 12;
const MAX_ACTIONS: usize = 1024;
const MAX_FOLDERS: usize = 16;

#[derive(Debug)]
pub(crate) enum Action {
    /// A simple command of at least one word. Any words after the first `own` are a wrapped
    /// command.
    Run {
        words: Vec<Word>,
        /// If `words` is the Unix command that does the same as one of PowerShell or `cmd`: that
        /// command as it was written, and then with its full names.
        spellings: Vec<Vec<Word>>,
        kind: CommandKind,
        own: usize,
        /// Whether it certainly changes nothing, apart from any command that it runs.
        only_reads: bool,
        /// Where it runs, if that is certain.
        folder: Option<PathBuf>,
        /// Whether its standard input is a pipe.
        is_piped: bool,
        if_line_succeeds: IfLineSucceeds,
    },
    /// The source of a redirect.
    Read(Word),
    /// The value of a variable, which may be a path.
    Value(Word),
    /// The target of a redirect.
    Write(Word),
    Opaque {
        text: String,
        why: &'static str,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CommandKind {
    Program,
    /// It only runs another command, as `nohup` does.
    Wrapper,
    /// It only steers the shell or passes text on, as `cd`, `true` and `cat <<END` do.
    Inert,
    /// A runner such as `uv run` runs it. Whatever allows the runner allows this too.
    InRunner,
}

#[derive(Debug, Default)]
pub(crate) struct Script {
    pub(super) platform: Platform,
    /// The shell of the line being read, if there is one.
    pub(super) dialect: Option<Dialect>,
    /// The shells that run some part of it.
    pub(super) has_posix_line: bool,
    pub(super) has_powershell_line: bool,
    pub(crate) has_cmd_line: bool,
    pub(crate) actions: Vec<Action>,
    /// Every folder that `cd` may have reached, relative to the working folder. Which branch runs
    /// is not known, so each folder counts for the whole line.
    pub(super) folders: Vec<PathBuf>,
    /// Whether the line may also be in a folder that is not in `folders`.
    pub(super) folder_unknown: bool,
    /// The folder of the command being read, if that is certain.
    pub(super) folder: Option<PathBuf>,
    /// Whether it sets a variable that is not known to be harmless.
    pub(crate) sets_variables: bool,
    /// Whether a redirect gives some command its input.
    pub(crate) redirects_input: bool,
    /// Whether a runner runs what is being read.
    pub(super) in_runner: bool,
    pub(super) is_piped: bool,
    /// Of the command being read.
    pub(super) if_line_succeeds: IfLineSucceeds,
    /// The `NAME=value` words that set a variable, in order.
    pub(super) assignments: Vec<String>,
    /// How many readings have been followed that may be wrong.
    pub(super) guesses: usize,
    pub(super) documents: Documents,
    /// How many loops and functions surround what is being read.
    pub(super) loop_depth: usize,
    pub(super) depth: usize,
    pub(super) parsed_bytes: usize,
}

impl Script {
    pub(crate) fn runs_something(&self) -> bool {
        self.actions.iter().any(|action| match action {
            Action::Run { kind, .. } => *kind != CommandKind::Wrapper,
            Action::Opaque { .. } => true,
            Action::Write(_) | Action::Read(_) | Action::Value(_) => false,
        })
    }

    pub(crate) fn only_reads(&self) -> bool {
        !self.sets_variables
            && self.actions.iter().all(|action| match action {
                Action::Run { only_reads, .. } => *only_reads,
                Action::Read(_) | Action::Value(_) => true,
                Action::Write(_) | Action::Opaque { .. } => false,
            })
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = &Word> {
        self.actions.iter().filter_map(|action| match action {
            Action::Write(target) => Some(target),
            _ => None,
        })
    }

    /// The real paths that `path` may mean in this line, and whether that list is complete.
    pub(crate) fn real_paths(&self, path: &str, call: &Subject<'_>) -> (Vec<PathBuf>, bool) {
        let (path, mut is_sure) = self.native_path(path, call);
        let (folders, is_folder_known) = match self.platform.top_of(&path) {
            // On Windows, this is the top of the folder's drive.
            "/" if self.platform.is_windows() => self.folders_of(None, call),
            "" => self.folders_of(None, call),
            _ => (vec![PathBuf::new()], true),
        };
        let real = |folder: &PathBuf| {
            let whole = self.platform.join(folder, &path);
            let real = call.real(&whole);
            is_sure &= real.is_some();
            real.or_else(|| call.nearest_real(&whole))
        };
        let real_paths: Vec<_> = folders.iter().filter_map(real).collect();
        // These paths resolve differently in each process.
        let is_per_process = path.starts_with("/proc/") || path.starts_with("/dev/fd/");
        (real_paths, is_folder_known && is_sure && !is_per_process)
    }

    /// A path in the line as the system would be given it, and whether that is certain. Git Bash
    /// has its own `/`, in which `/c/src` is `C:/src`.
    pub(crate) fn native_path(&self, path: &str, call: &Subject<'_>) -> (String, bool) {
        let path = self.platform.slashed(path);
        if !(self.platform.is_windows()
            && self.has_posix_line
            && self.platform.top_of(&path) == "/")
        {
            return (path.to_string(), !self.platform.is_relative_to_a_drive(&path));
        }
        let temporary = path.strip_prefix("/tmp").filter(|it| it.is_empty() || it.starts_with('/'));
        let temporary = temporary.and_then(|it| call.in_home(&format!("AppData/Local/Temp{it}")));
        match on_drive(&path).or(temporary.map(|it| it.to_string_lossy().into_owned())) {
            Some(native) => (native, !self.has_windows_line()),
            None => (path.to_string(), path == "/dev/null"),
        }
    }

    /// Whether PowerShell or `cmd` runs some part of it.
    pub(crate) fn has_windows_line(&self) -> bool {
        self.has_powershell_line || self.has_cmd_line
    }

    /// The words as rules see them. On Windows, either slash separates folders.
    pub(crate) fn with_slashes<'a>(&self, words: &'a [Word]) -> Cow<'a, [Word]> {
        match self.platform.is_windows() {
            true => words.iter().map(|word| word.slashed(self.platform).into_owned()).collect(),
            false => words.into(),
        }
    }

    /// The absolute folders in which a command may run, and whether that list is complete. `own` is
    /// the command's folder, if that is certain.
    pub(crate) fn folders_of(
        &self,
        own: Option<&PathBuf>,
        call: &Subject<'_>,
    ) -> (Vec<PathBuf>, bool) {
        let Some(start) = call.folder.or(call.root).map(Path::new) else {
            return (Vec::new(), false);
        };
        let join = |folder: &Path| self.platform.join(start, &folder.to_string_lossy());
        if let Some(own) = own {
            return (vec![join(own)], true);
        }
        let absolute = |folder: &PathBuf| match folder.strip_prefix("~") {
            Ok(below) => call.in_home(&below.to_string_lossy()),
            Err(_) => Some(join(folder)),
        };
        let folders: Vec<_> = self.folders.iter().filter_map(absolute).collect();
        let is_complete = !self.folder_unknown && folders.len() == self.folders.len();
        (folders, is_complete)
    }

    pub(super) fn change_folder(&mut self, to: Option<&Word>) {
        let (platform, to) = (self.platform, to.map(|to| self.native_folder(to)));
        let to = to.as_ref();
        let is_below_home =
            |to: &&Word| to.expansion == Expansion::Home && Path::new(&to.text).starts_with("~");
        if let Some(to) = to.filter(is_below_home).filter(|_| self.folders.len() < MAX_FOLDERS) {
            self.folder = None;
            return self.folders.push(PathBuf::from(&to.text));
        }
        let to = to.filter(|to| to.is_known() && !to.text.starts_with(['-', '+', '~']));
        self.folder = to.and_then(|to| match &self.folder {
            Some(from) => Some(platform.join(from, &to.text)),
            None => platform.is_absolute(&to.text).then(|| PathBuf::from(&to.text)),
        });
        match to {
            Some(to) if self.folders.len() * 2 <= MAX_FOLDERS => {
                let reached: Vec<_> =
                    self.folders.iter().map(|from| platform.join(from, &to.text)).collect();
                self.folders.extend(reached);
                self.folder_unknown |= self.loop_depth > 0;
            }
            _ => self.folder_unknown = true,
        }
    }

    fn native_folder(&self, to: &Word) -> Word {
        if !(self.platform.is_windows() && to.is_known()) {
            return to.slashed(self.platform).into_owned();
        }
        let path = self.platform.slashed(&to.text);
        match self.dialect == Some(Dialect::Posix) && self.platform.top_of(&path) == "/" {
            true => on_drive(&path).map_or_else(|| Word::unknown(path), Word::known),
            false if self.platform.is_relative_to_a_drive(&path) => Word::unknown(path),
            false => Word::known(path),
        }
    }

    /// Reads what runs in a process of its own, so that its `cd` does not last.
    pub(super) fn in_subshell(&mut self, read: impl FnOnce(&mut Self)) {
        let folder = self.folder.clone();
        read(self);
        self.folder = folder;
    }

    /// Reads a part of the line of which the exit code says no more than `at_best`.
    pub(super) fn in_part(&mut self, at_best: IfLineSucceeds, read: impl FnOnce(&mut Self)) {
        let outer = self.if_line_succeeds;
        self.if_line_succeeds = outer.max(at_best);
        read(self);
        self.if_line_succeeds = outer;
    }

    /// Forgets the folder, unless it is still `earlier`.
    pub(super) fn doubt_folder(&mut self, earlier: &Option<PathBuf>) {
        self.folder.take_if(|folder| Some(&*folder) != earlier.as_ref());
    }

    pub(super) fn push(&mut self, action: Action) {
        match self.actions.len() {
            ..MAX_ACTIONS => self.actions.push(action),
            MAX_ACTIONS => {
                // The text mentions the journal, so that the protections ask about the unread rest.
                let text = "more commands than the journal reads".to_owned();
                self.actions.push(Action::Opaque { text, why: "the line is too long" });
            }
            _ => {}
        }
    }

    pub(super) fn opaque(&mut self, text: impl Into<String>, why: &'static str) {
        self.push(Action::Opaque { text: text.into(), why });
    }

    /// Reads a nested line or command, unless it is nested too deeply.
    pub(super) fn nested(&mut self, text: impl FnOnce() -> String, read: impl FnOnce(&mut Self)) {
        if self.depth == MAX_DEPTH {
            return self.opaque(text(), "it is nested too deeply");
        }
        self.depth += 1;
        read(self);
        self.depth -= 1;
    }
}
