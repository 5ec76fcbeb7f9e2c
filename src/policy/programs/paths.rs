//! Finds the paths that a command's arguments name. For a program that is not in the table, any
//! argument may be one.

use super::invocation::Invocation;
use super::program::{Operands, Recursion, ValueKind};
use super::word::{Expansion, Word};
use crate::policy::platform::{Platform, has_drive};

/// A longer argument cannot be a path.
pub(crate) const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct NamedPath {
    pub(crate) text: String,
    pub(crate) expansion: Expansion,
    pub(crate) usage: Usage,
    /// Set if the program goes through everything in it.
    pub(crate) search: Option<Search>,
}

/// What the program does with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    /// It may be no path at all, as with `build` in `make build`. It counts if the file exists.
    Guessed,
    /// It is listed or described, and not opened.
    Listed,
    /// It is given to a program that may do anything with it.
    Passed,
    Read,
    Changed,
}

/// Which files in a folder a program opens.
#[derive(Clone, Debug, Default)]
pub(crate) struct Search {
    pub(crate) skips_hidden: bool,
    /// Whether it opens only files that the text cannot tell, such as those that Git tracks.
    pub(crate) is_selective: bool,
    /// Globs for names. With any `included`, other files are skipped.
    pub(crate) included: Vec<String>,
    pub(crate) excluded_files: Vec<String>,
    pub(crate) excluded_folders: Vec<String>,
}

/// The paths in a command, and the folders to which flags such as `git -C` move it.
#[derive(Debug, Default)]
pub(crate) struct NamedPaths {
    pub(crate) paths: Vec<NamedPath>,
    pub(crate) folders: Vec<String>,
    platform: Platform,
}

impl NamedPaths {
    /// `has_input` says whether standard input is a pipe or a file.
    pub(crate) fn of(words: &[Word], has_input: bool, platform: Platform) -> Self {
        let (command, mut named) = (Invocation::parse(words), Self { platform, ..Self::default() });
        if words[0].text.contains('/') {
            named.add(&words[0].text, &words[0], Usage::Passed);
        }
        named.add_flags(&command, words);
        named.add_operands(&command, words, has_input);
        named
    }

    /// For `< path`.
    pub(crate) fn of_input(path: &Word, platform: Platform) -> Self {
        Self::of(&[Word::known("cat"), Word::known("--"), path.clone()], false, platform)
    }

    /// For `> path`.
    pub(crate) fn of_output(path: &Word, platform: Platform) -> Self {
        Self::of(&[Word::known("tee"), Word::known("--"), path.clone()], false, platform)
    }

    /// For `NAME=value`, or an item of a `for` loop.
    pub(crate) fn of_value(value: &Word, platform: Platform) -> Self {
        let mut named = Self { platform, ..Self::default() };
        named.add_guess(&value.text, value);
        named
    }

    fn add_flags(&mut self, command: &Invocation, words: &[Word]) {
        for flag in &command.flags {
            let word = &words[flag.at];
            let Some(value) = flag.value.as_deref() else {
                let attached = word.text.get(2..).filter(|_| !word.text.starts_with("--"));
                if let Some(attached) = attached.filter(|_| !flag.is_listed()) {
                    self.add_guess(attached, word);
                }
                continue;
            };
            match flag.spec.map(|spec| spec.value) {
                Some(ValueKind::Path)
                    if flag.name.starts_with("--output") || flag.name == "--target-directory" =>
                {
                    self.add(value, word, Usage::Changed);
                }
                Some(ValueKind::Path) => self.add_with_pieces(value, word, Usage::Read),
                Some(ValueKind::Folder) => {
                    self.add(value, word, Usage::Listed);
                    self.folders.push(value.to_owned());
                }
                Some(ValueKind::Code) => self.add_from_code(value, command),
                Some(ValueKind::Two) if flag.name.ends_with("file") => {
                    self.add(value, word, Usage::Read)
                }
                None => self.add_guess(value, word),
                // As in `curl -d @file` and `curl -F 'name=<file;type=text/plain'`.
                Some(_) if matches!(command.program.as_str(), "curl" | "gh") => {
                    let file = value.split_once(['@', '<']).filter(|it| !it.0.contains([' ', '{']));
                    if let Some((_, file)) = file {
                        self.add_with_pieces(file, word, Usage::Read);
                    }
                }
                Some(_) if flag.name == "-L" || flag.name == "--mount" => {
                    self.add_guess(value, word)
                }
                Some(_) => {}
            }
        }
    }

    fn add_operands(&mut self, command: &Invocation, words: &[Word], has_input: bool) {
        let mut operands: Vec<&Word> = command.operands_at.iter().map(|&at| &words[at]).collect();
        let Some(row) = command.row() else {
            return operands.into_iter().for_each(|word| self.add_guess(&word.text, word));
        };
        match row.operands {
            Operands::Text => return,
            Operands::PatternThenFiles(flags) | Operands::CodeThenFiles(flags)
                if !command.has_any(flags) && !operands.is_empty() =>
            {
                let first = operands.remove(0);
                if matches!(row.operands, Operands::CodeThenFiles(_)) {
                    self.add_from_code(&first.text, command);
                }
            }
            _ => {}
        }
        let search = match row.recursion {
            Recursion::Never => None,
            Recursion::With(flags) if !command.has_any(flags) => None,
            Recursion::Always | Recursion::With(_) => Search::of(command),
        };
        let here = Word::known(".");
        let is_search = matches!(row.operands, Operands::PatternThenFiles(_));
        let reads_input =
            has_input && row.recursion == Recursion::Always && command.program != "git";
        if command.program == "find" {
            // Its folders come before its tests. The rest belongs to the commands that it runs.
            let first_test =
                command.flags.iter().find(|it| !matches!(&*it.name, "-H" | "-L" | "-P"));
            operands.truncate(
                command.operands_at.partition_point(|at| first_test.is_none_or(|it| *at < it.at)),
            );
            operands.retain(|word| !matches!(&*word.text, "(" | "!"));
        }
        let is_search = is_search || command.program == "find";
        if operands.is_empty() && is_search && search.is_some() && !reads_input {
            operands.push(&here);
        }
        let has_destination = matches!(row.operands, Operands::Copied | Operands::Moved)
            && !command.has("--target-directory");
        for (n, word) in operands.iter().enumerate() {
            let is_destination = has_destination && n > 0 && n + 1 == operands.len();
            let usage = match row.operands {
                _ if is_destination || command.has("--in-place") => Usage::Changed,
                Operands::Changed if word.text.starts_with("if=") => Usage::Read,
                Operands::Changed | Operands::Moved => Usage::Changed,
                Operands::Names if command.has("-delete") => Usage::Changed,
                Operands::Names => Usage::Listed,
                Operands::Arguments => {
                    self.add_guess(&word.text, word);
                    continue;
                }
                // An operand of Git may be a branch.
                _ if command.program == "git" && !word.text.contains(['.', '/']) => Usage::Guessed,
                _ if command.program == "git" => Usage::Passed,
                _ => Usage::Read,
            };
            let first = self.paths.len();
            self.add_with_pieces(&word.text, word, usage);
            if let Some(whole) = self.paths.get_mut(first) {
                whole.search = search.clone().filter(|_| !is_destination);
                // Git expands a quoted glob itself.
                if command.program == "git" && word.text.contains(['*', '?']) {
                    whole.expansion = whole.expansion.max(Expansion::Glob);
                }
            }
        }
    }

    /// Adds text that may be a path. With a dot or a slash, it is taken for one.
    fn add_guess(&mut self, text: &str, word: &Word) {
        let looks_like_a_path = text.contains(['.', '/']) && !text.contains(char::is_whitespace);
        self.add_with_pieces(
            text,
            word,
            if looks_like_a_path { Usage::Passed } else { Usage::Guessed },
        );
    }

    /// Also adds the path in `if=path`, `@path`, `HEAD:path`, `path:/mount` and `file://path`.
    fn add_with_pieces(&mut self, text: &str, word: &Word, usage: Usage) {
        const MARKS: [char; 5] = ['=', '@', ':', ',', ';'];
        let is_windows = self.platform.is_windows();
        let starts_at_drive =
            |text: &str| is_windows && has_drive(text) && text[2..].starts_with('/');
        if let Some((scheme, path)) = text.split_once("://").filter(|_| !starts_at_drive(text)) {
            if scheme.ends_with("file") {
                self.add(path, word, Usage::Read);
            }
            return;
        }
        self.add(text, word, usage);
        let mut rest = Some(text).filter(|it| it.contains(MARKS) && !it.contains(['{', ' ']));
        while let Some(text) = rest {
            let drive = if starts_at_drive(text) { "C:".len() } else { 0 };
            let end = text[drive..].find(MARKS).map_or(text.len(), |at| drive + at);
            let looks_like_a_path = text[..end].contains(['.', '/']);
            self.add(&text[..end], word, if looks_like_a_path { usage } else { Usage::Guessed });
            rest = text.get(end + 1..);
        }
    }

    /// Adds what stands between quotes or spaces, as in `open('.env')`.
    fn add_from_code(&mut self, code: &str, command: &Invocation) {
        let is_separator = |c: char| c.is_whitespace() || matches!(c, '\'' | '"' | '`');
        let word = Word::default();
        for piece in code.split(is_separator).filter(|it| it.contains(['.', '/'])).take(256) {
            // In `s/.env/x/`, slashes separate no folders.
            self.add(
                piece,
                &word,
                if command.program == "sed" { Usage::Guessed } else { Usage::Passed },
            );
        }
    }

    fn add(&mut self, text: &str, word: &Word, usage: Usage) {
        if (1..=MAX_PATH_BYTES).contains(&text.len())
            && text != "-"
            && word.expansion != Expansion::Pipe
        {
            let (text, expansion) = (text.to_owned(), word.expansion);
            self.paths.push(NamedPath { text, expansion, usage, search: None });
        }
    }
}

impl Search {
    /// `None` if it opens no file after all.
    fn of(command: &Invocation) -> Option<Self> {
        let values = |name| command.values(name).map(str::to_owned).collect::<Vec<_>>();
        let mut search = Self::default();
        match command.program.as_str() {
            "rg" if command.has_any("--files --type-list") => return None,
            "rg" | "ag" => {
                let unrestricted = command.flags.iter().filter(|it| it.name == "--unrestricted");
                let needed = if command.program == "rg" { 2 } else { 1 };
                for glob in command.values("--glob").chain(command.values("--iglob")) {
                    match glob.strip_prefix('!') {
                        Some(glob) => search.excluded_files.push(glob.to_owned()),
                        None => search.included.push(glob.to_owned()),
                    }
                }
                // A glob or a type that selects a hidden file overrides the default.
                search.skips_hidden = !command.has("--hidden") && unrestricted.count() < needed;
                let types = command.values("--type").map(extensions_of);
                match types.collect::<Option<Vec<_>>>().filter(|_| !command.has("--type-add")) {
                    Some(globs) => search.included.extend(globs.into_iter().map(str::to_owned)),
                    None => search.included = vec!["*".to_owned()],
                }
                search.excluded_folders = search.excluded_files.clone();
            }
            "find" => {
                let has_choices =
                    command.has_any("-or -not") || command.operands.iter().any(|it| it == "!");
                let tests = || {
                    command.flags.iter().take_while(|it| it.spec.is_none_or(|spec| !spec.changes))
                };
                let name = tests().find(|it| it.name == "-name").filter(|_| !has_choices);
                search.included.extend(name.and_then(|it| it.value.clone()));
                search.is_selective =
                    tests().any(|it| !matches!(&*it.name, "-name" | "-print")) || has_choices;
            }
            "git" => search.is_selective = !command.has_any("--no-index --untracked"),
            "grep" | "egrep" | "fgrep" => {
                search.excluded_files = values("--exclude");
                search.excluded_folders = values("--exclude-dir");
                // The last of these flags that matches wins, and the first sets the default.
                match (search.excluded_files.is_empty(), command.has("--include")) {
                    (true, _) => search.included = values("--include"),
                    (false, true) => search.excluded_files.clear(),
                    (false, false) => {}
                }
            }
            _ if command.has("--include") => {}
            _ => {
                search.excluded_files = values("--exclude");
                search.excluded_folders = values("--exclude");
            }
        }
        Some(search)
    }
}

/// A glob for the files of one of ripgrep's common types.
fn extensions_of(file_type: &str) -> Option<&'static str> {
    Some(match file_type {
        "rust" => "*.rs",
        "py" | "python" => "*.{py,pyi}",
        "js" => "*.{js,jsx,cjs,mjs,vue}",
        "ts" | "typescript" => "*.{ts,tsx,cts,mts}",
        "go" => "*.go",
        "java" => "*.{java,jsp,jspx,properties}",
        "md" | "markdown" => "*.{md,markdown,mdown,mdwn,mdx,mkd,mkdn}",
        _ => return None,
    })
}
