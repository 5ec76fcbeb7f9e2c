//! Works out which files a command's arguments reach: through `cd`, `~`, links and globs, and
//! inside the folders that it searches or copies.

use std::cell::Cell;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::path_pattern::Place;
use super::rule::Rule;
use crate::policy::pattern::alternatives;
use crate::policy::programs::shell::Script;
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
    script: &'a Script,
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
        script: &'a Script,
        rules: &'a [&'a Rule],
        folders: &'a [PathBuf],
        is_folder_known: bool,
        entries_left: &'a Cell<usize>,
    ) -> Self {
        Self { call, script, rules, folders, is_folder_known, entries_left, found: Vec::new() }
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
        let (platform, (text, is_sure)) =
            (self.call.platform, self.script.native_path(&text, self.call));
        let is_glob = named.expansion >= Expansion::Glob;
        let texts = if is_glob { alternatives(&text, |_| true) } else { None };
        let is_complete = texts.is_some() || !is_glob;
        let mut is_resolved = true;
        for text in texts.unwrap_or_else(|| vec![text.clone()]) {
            let is_absolute = platform.is_absolute(&text);
            for folder in self.folders.iter().take(if is_absolute { 1 } else { usize::MAX }) {
                let path = platform.join(folder, &text);
                is_resolved &= !platform.is_windows()
                    || if is_glob {
                        !platform.is_on_another_share(&path, self.call.root)
                    } else {
                        self.call.real(&path).is_some()
                    };
                self.visit(&path, named);
                if is_glob && is_known && named.usage != Usage::Listed {
                    self.expand(folder, &text, named);
                }
            }
        }
        let is_placed =
            is_sure && is_resolved && (self.is_folder_known || platform.is_absolute(&text));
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
        let platform = self.call.platform;
        let (written, real) = (platform.as_written(path), self.call.nearest_real(path));
        let exists = |path: &Path| {
            let entries = path.parent().and_then(|folder| self.call.entries(folder));
            let own =
                path.file_name().and_then(|it| it.to_str()).map(|it| platform.folded_name(it));
            entries.iter().flatten().any(|(name, _)| own == Some(platform.folded_name(name)))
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
        let platform = self.call.platform;
        let (start, glob) = glob.split_at(platform.top_of(glob).len());
        let mut paths =
            vec![if start.is_empty() { folder.into() } else { platform.join(folder, start) }];
        for part in glob.split('/').filter(|part| !part.is_empty()) {
            if part == "**" {
                // Some shells go down any number of folders here.
                let included = glob.rsplit('/').take(1).map(str::to_owned).collect();
                let search = Search { included, ..Search::default() };
                paths.iter().for_each(|path| self.search(platform.as_written(path), &search));
            }
            let pattern = Pattern::for_word(&platform.folded_name(part));
            let pattern = pattern.ok().filter(|it| !it.is_literal());
            let Some(pattern) = pattern else {
                paths.iter_mut().for_each(|path| *path = platform.join(path, part));
                continue;
            };
            let matches_dots = part.starts_with('.') || self.script.has_windows_line();
            let matches = |name: &String| {
                name == part
                    || (pattern.matches(&platform.folded_name(name))
                        && (matches_dots || !name.starts_with('.')))
            };
            for folder in std::mem::take(&mut paths) {
                let names = self.list(&folder).into_iter().map(|(name, _)| name);
                paths.extend(names.filter(matches).map(|name| platform.join(&folder, &name)));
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
                    let (root, base) = (self.call.root, rule.base.as_deref());
                    !(skips_hidden && path.is_hidden())
                        && path.might_match_in(Place {
                            path: &relative,
                            absolute: &absolute,
                            root,
                            base,
                        })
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
                let path = self.call.platform.join(&folder, &name);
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
            .then(|| self.call.entries(folder))
            .flatten()
            .unwrap_or_default();
        self.entries_left.set(self.entries_left.get().saturating_sub(entries.len() + 1));
        entries
    }

    fn is_restricted(&self, path: &Path) -> bool {
        let (relative, absolute) = (self.call.relative(path), path.to_string_lossy());
        self.rules.iter().any(|rule| rule.matches_path(self.call, &relative, &absolute))
    }

    fn report(&mut self, reached: Reached) {
        match self.found.len() {
            ..MAX_FOUND => self.found.push(reached),
            MAX_FOUND => self.found.push(Reached::Unknown),
            _ => {}
        }
    }
}
