//! Works out which files a command's arguments reach: through `cd`, `~`, links and globs, and
//! inside the folders that it searches or copies.

use std::cell::Cell;
use std::collections::VecDeque;
use std::path::{Component, Path, PathBuf};

use super::rule::Rule;
use crate::policy::pattern::alternatives;
use crate::policy::programs::{Expansion, NamedPath, Search, Usage};
use crate::policy::{Pattern, Subject};

/// The most entries of folders that are looked at for one call.
pub(super) const MAX_ENTRIES: usize = 200_000;
/// The most paths that are reported for one argument.
const MAX_FOUND: usize = 256;

/// A path that some rule restricts, or the lack of an answer.
pub(super) enum Reached {
    Path(PathBuf),
    /// The program may skip it.
    Perhaps(PathBuf),
    Unknown,
}

pub(super) struct Reach<'a> {
    call: &'a Subject<'a>,
    /// Those that ask about or deny a path.
    rules: &'a [&'a Rule],
    /// Where the command may run.
    folders: &'a [PathBuf],
    is_folder_known: bool,
    entries_left: &'a Cell<usize>,
    found: Vec<Reached>,
}

impl<'a> Reach<'a> {
    /// `folders` are absolute.
    pub(super) fn new(
        call: &'a Subject<'a>,
        rules: &'a [&'a Rule],
        folders: &'a [PathBuf],
        is_folder_known: bool,
        entries_left: &'a Cell<usize>,
    ) -> Self {
        Self { call, rules, folders, is_folder_known, entries_left, found: Vec::new() }
    }

    pub(super) fn of(mut self, named: &NamedPath) -> Vec<Reached> {
        if self.rules.is_empty() {
            return Vec::new();
        }
        let text = self.without_variables(named);
        // What `find` gives to a command has been looked at already, but not what is inside it.
        let is_from_find = named.text == "{}"
            && named.expansion == Expansion::Found
            && named.search.is_none()
            && named.usage == Usage::Read;
        let opens = matches!(named.usage, Usage::Read | Usage::Changed) && !is_from_find;
        let is_known = match named.expansion {
            Expansion::None | Expansion::Glob | Expansion::Home => {
                !text.starts_with('~') || named.expansion == Expansion::None
            }
            _ => text != named.text && !text.contains(['$', '`']),
        };
        let is_glob = named.expansion >= Expansion::Glob;
        let texts = if is_glob { alternatives(&text, |_| true) } else { None };
        let is_complete = texts.is_some() || !is_glob;
        for text in texts.unwrap_or_else(|| vec![text.clone()]) {
            let is_absolute = text.starts_with('/');
            for folder in self.folders.iter().take(if is_absolute { 1 } else { usize::MAX }) {
                self.visit(&folder.join(&text), named);
                if is_glob && is_known && named.usage != Usage::Listed {
                    self.expand(folder, &text, named);
                }
            }
        }
        let is_placed = self.is_folder_known || text.starts_with('/');
        if (opens && !(is_known && is_placed && is_complete)) || self.entries_left.get() == 0 {
            self.found.push(Reached::Unknown);
        }
        self.found
    }

    /// Fills in a `~`, `$HOME` or `$PWD` at the start.
    fn without_variables(&self, named: &NamedPath) -> String {
        let (start, rest) = named.text.split_at(named.text.find('/').unwrap_or(named.text.len()));
        let home = || (self.call.home)().map(|home| home.to_string_lossy().into_owned());
        let folder = match start {
            // A program may expand a `~` that the shell has left.
            "~" => home(),
            _ if named.expansion == Expansion::None => None,
            "$HOME" | "${HOME}" => home(),
            "$PWD" | "${PWD}" | "$(pwd)" | "`pwd`" | "~+" => Some(".".to_owned()),
            _ => None,
        };
        folder.map_or_else(|| named.text.clone(), |folder| folder + rest)
    }

    fn visit(&mut self, path: &Path, named: &NamedPath) {
        let (written, real) = (without_dots(path), (self.call.resolve)(path));
        let exists = |path: &Path| {
            let entries = path.parent().and_then(|folder| (self.call.list)(folder));
            entries
                .iter()
                .flatten()
                .any(|(name, _)| path.file_name().is_some_and(|it| it == &**name))
        };
        for path in real.iter().filter(|real| **real != written).chain([&written]) {
            if self.is_restricted(path) && (named.usage != Usage::Guessed || exists(path)) {
                self.report(Reached::Path(path.clone()));
            }
        }
        if let Some((search, real)) = named.search.as_ref().zip(real) {
            self.search(real, search);
        }
    }

    /// Visits what a glob gives, as the shell would expand it.
    fn expand(&mut self, folder: &Path, glob: &str, named: &NamedPath) {
        let mut paths =
            vec![if glob.starts_with('/') { PathBuf::from("/") } else { folder.to_owned() }];
        for part in glob.split('/').filter(|part| !part.is_empty()) {
            if part == "**" {
                // Some shells go down any number of folders here.
                let included = glob.rsplit('/').take(1).map(str::to_owned).collect();
                let search = Search { included, ..Search::default() };
                paths.iter().for_each(|path| self.search(without_dots(path), &search));
            }
            let pattern = Pattern::for_word(part).ok().filter(|it| !it.is_literal());
            let Some(pattern) = pattern else {
                paths.iter_mut().for_each(|path| path.push(part));
                continue;
            };
            let matches = |name: &String| {
                name == part
                    || (pattern.matches(name) && (part.starts_with('.') || !name.starts_with('.')))
            };
            for folder in std::mem::take(&mut paths) {
                let names = self.list(&folder).into_iter().map(|(name, _)| name);
                paths.extend(names.filter(matches).map(|name| folder.join(name)));
            }
        }
        paths.iter().for_each(|path| self.visit(path, named));
    }

    /// Looks through a folder, nearest entries first, without following links.
    fn search(&mut self, top: PathBuf, search: &Search) {
        let name_globs = |globs: &[String]| -> Vec<Option<Pattern>> {
            let plain = |glob: &String| {
                let name = glob.trim_start_matches("**/").trim_start_matches("./");
                let name = name.trim_end_matches("/**").trim_end_matches('/');
                Pattern::for_text(name).ok().filter(|_| !name.contains('/'))
            };
            globs.iter().map(plain).collect()
        };
        let [included, files, folders] =
            [&search.included, &search.excluded_files, &search.excluded_folders]
                .map(|it| name_globs(it));
        let skips_hidden = search.skips_hidden && included.is_empty();
        let mut pending = VecDeque::from([top]);
        while let Some(folder) = pending.pop_front().filter(|_| self.found.len() < MAX_FOUND) {
            let (relative, absolute) = (self.call.relative(&folder), folder.to_string_lossy());
            let might_match = |rule: &&Rule| {
                rule.path.as_ref().is_some_and(|path| {
                    !(skips_hidden && path.is_hidden())
                        && path.might_match_in(&relative, &absolute, rule.base.as_deref())
                })
            };
            if !self.rules.iter().any(might_match) {
                continue;
            }
            for (name, is_folder) in self.list(&folder) {
                let excluded = if is_folder { &folders } else { &files };
                let is_included =
                    |glob: &Option<Pattern>| glob.as_ref().is_none_or(|it| it.matches(&name));
                let is_selected = !is_folder && included.iter().any(is_included);
                if excluded.iter().flatten().any(|glob| glob.matches(&name))
                    || (search.skips_hidden && name.starts_with('.') && !is_selected)
                    || (!is_folder && !included.is_empty() && !is_selected)
                {
                    continue;
                }
                let path = folder.join(name);
                if (!is_folder || included.is_empty()) && self.is_restricted(&path) {
                    self.report(if search.is_selective {
                        Reached::Perhaps(path)
                    } else {
                        Reached::Path(path)
                    });
                } else if is_folder {
                    pending.push_back(path);
                }
            }
        }
    }

    fn list(&self, folder: &Path) -> Vec<(String, bool)> {
        let entries = (self.entries_left.get() > 0)
            .then(|| (self.call.list)(folder))
            .flatten()
            .unwrap_or_default();
        self.entries_left.set(self.entries_left.get().saturating_sub(entries.len() + 1));
        entries
    }

    fn is_restricted(&self, path: &Path) -> bool {
        let (relative, absolute) = (self.call.relative(path), path.to_string_lossy());
        self.rules.iter().any(|rule| rule.matches_path(&relative, &absolute))
    }

    fn report(&mut self, reached: Reached) {
        match self.found.len() {
            ..MAX_FOUND => self.found.push(reached),
            MAX_FOUND => self.found.push(Reached::Unknown),
            _ => {}
        }
    }
}

/// The path as written, with `.` and `..` worked out and no link followed.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain
}
