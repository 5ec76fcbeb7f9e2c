//! One word of a command, and how much of it is known before the command runs.

use std::borrow::Cow;

use crate::policy::Platform;

/// The folders in which a program is taken to be the one that its name says.
const SYSTEM_FOLDERS: [&str; 5] =
    ["", "/bin/", "/usr/bin/", "/usr/local/bin/", "/opt/homebrew/bin/"];

const WINDOWS_FOLDERS: [&str; 8] = [
    "",
    "c:/windows/system32/",
    "c:/windows/system32/windowspowershell/v1.0/",
    "c:/program files/powershell/7/",
    "c:/program files/git/bin/",
    "c:/program files/git/cmd/",
    "c:/program files/git/usr/bin/",
    "c:/program files/nodejs/",
];

/// One word of a command, with its quotes removed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Word {
    /// Expansions appear in it as they were written.
    pub(crate) text: String,
    /// Where the first expansion starts.
    unknown_from: Option<usize>,
    pub(crate) expansion: Expansion,
    /// The folders of the system's programs, if those are not the usual ones of Unix.
    system_folders: Option<&'static [&'static str]>,
}

/// What the shell may make of a word, from the least open to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Expansion {
    #[default]
    None,
    /// The path of a pipe, from `<(command)`.
    Pipe,
    /// One path below a home folder, such as `~/.ssh`.
    Home,
    /// File names, such as `*.rs` or `{a,b}.txt`.
    Glob,
    /// Words that start with no dash, such as the paths that `find` puts in place of `{}`.
    Found,
    /// One word with any text, such as `"$NAME"`.
    OneWord,
    /// Any number of words, such as `$FLAGS`.
    AnyWords,
}

impl Word {
    pub(crate) fn known(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub(crate) fn unknown(text: impl Into<String>) -> Self {
        Self { unknown_from: Some(0), expansion: Expansion::AnyWords, ..Self::known(text) }
    }

    pub(crate) fn is_known(&self) -> bool {
        self.unknown_from.is_none()
    }

    pub(crate) fn known_start(&self) -> &str {
        &self.text[..self.unknown_from.unwrap_or(self.text.len())]
    }

    pub(crate) fn file_name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// Whether, as a program, this is the one that its name says. `./ls` could be any program.
    pub(crate) fn is_system_program(&self) -> bool {
        let folder = &self.text[..self.text.len() - self.file_name().len()];
        self.is_known() && self.system_folders.unwrap_or(&SYSTEM_FOLDERS).contains(&folder)
    }

    /// As a program on Windows, in its one spelling. `in_git_bash` says that `/usr/bin` is Git's.
    pub(crate) fn as_windows_program(&self, in_git_bash: bool) -> Self {
        let is_of_git_bash = in_git_bash && self.text.starts_with('/');
        Self {
            text: Platform::Windows.program(&self.text).into_owned(),
            unknown_from: self.unknown_from.map(|_| 0),
            expansion: self.expansion,
            system_folders: (!is_of_git_bash).then_some(&WINDOWS_FOLDERS),
        }
    }

    /// With `/` for each backslash, on Windows.
    pub(crate) fn slashed(&self, platform: Platform) -> Cow<'_, Self> {
        match platform.is_windows() && self.text.contains('\\') {
            true => Cow::Owned(Self { text: self.text.replace('\\', "/"), ..self.clone() }),
            false => Cow::Borrowed(self),
        }
    }

    /// Appends another word's text, with what is unknown of it.
    pub(crate) fn append(&mut self, other: &Self) {
        if let Some(at) = other.unknown_from {
            self.mark_unknown_from(self.text.len() + at, other.expansion);
        }
        self.text.push_str(&other.text);
    }

    /// Whether it stays exactly one word.
    pub(crate) fn is_one_word(&self) -> bool {
        !matches!(self.expansion, Expansion::Glob | Expansion::Found | Expansion::AnyWords)
    }

    /// Whether an expansion may turn it into a flag that its text does not show.
    pub(crate) fn may_hide_a_flag(&self) -> bool {
        let start = self.known_start();
        match self.expansion {
            Expansion::None | Expansion::Pipe | Expansion::Home => false,
            Expansion::Found => start.starts_with('-'),
            Expansion::Glob => start.starts_with('-') || self.text.starts_with('{'),
            Expansion::OneWord => start.is_empty() || start.starts_with('-'),
            Expansion::AnyWords => true,
        }
    }

    /// A command, for a person to read.
    pub(crate) fn show(words: &[Self]) -> String {
        let show = |word: &Self| match word.text.is_empty() || word.text.contains([' ', '\n', ';'])
        {
            true if word.is_known() => format!("'{}'", word.text),
            _ => word.text.clone(),
        };
        words.iter().map(show).collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn mark_unknown_from(&mut self, at: usize, expansion: Expansion) {
        self.unknown_from = Some(self.unknown_from.map_or(at, |earlier| earlier.min(at)));
        self.expansion = match (self.expansion, expansion) {
            (Expansion::Glob, Expansion::OneWord) | (Expansion::OneWord, Expansion::Glob) => {
                Expansion::AnyWords
            }
            (earlier, _) => earlier.max(expansion),
        };
    }
}

impl AsRef<str> for Word {
    fn as_ref(&self) -> &str {
        &self.text
    }
}
