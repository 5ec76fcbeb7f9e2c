//! Which environment variables can change what a program runs.

use crate::policy::Platform;
use crate::policy::programs::read_only::is_shell_variable;
use crate::policy::programs::word::Word;

/// Prefixes, suffixes and whole names of the variables that choose or load code.
const CODE_PREFIXES: &str = "BASH DYLD_ GIT_ LD_ PERL PS4 PYTHON RUBY RUSTC XDG_ ZDOTDIR";
const CODE_SUFFIXES: &str =
    "ASKPASS BROWSER CMD COMMAND EDITOR HOME JOURNAL OPTIONS OPTS PAGER PATH RUNNER SHELL WRAPPER";
const CODE_NAMES: &str = "CC CXX ENV IFS LESSOPEN MAKEFLAGS PWD RUSTFLAGS VISUAL path";
const WINDOWS_NAMES: &str =
    "APPDATA COMSPEC LOCALAPPDATA PATHEXT PROGRAMFILES PROGRAMW6432 SYSTEMROOT USERPROFILE";

/// These only set a language, a look, a level of detail or a name, whatever their value.
const HARMLESS_PREFIXES: &str = "LC_ GIT_AUTHOR_ GIT_COMMITTER_";
const HARMLESS_NAMES: &str = "CARGO_TERM_COLOR CI CLICOLOR CLICOLOR_FORCE COLUMNS DEBUG FORCE_COLOR \
    GH_NO_UPDATE_NOTIFIER GH_PROMPT_DISABLED GH_REPO GIT_ADVICE GIT_CONFIG_NOSYSTEM GIT_CURL_VERBOSE GIT_FLUSH \
    GIT_LFS_SKIP_SMUDGE GIT_LITERAL_PATHSPECS GIT_MERGE_AUTOEDIT GIT_OPTIONAL_LOCKS GIT_TERMINAL_PROMPT \
    GREP_COLORS LANG LANGUAGE LINES LS_COLORS NODE_ENV NO_COLOR PYTHONDONTWRITEBYTECODE PYTHONFAULTHANDLER \
    PYTHONHASHSEED PYTHONIOENCODING PYTHONNOUSERSITE PYTHONUNBUFFERED PYTHONUTF8 RUST_BACKTRACE RUST_LOG TERM \
    TIME_STYLE TZ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Assignment {
    Harmless,
    /// Some program may act on it.
    Unlisted,
    ChoosesCode,
}

impl Assignment {
    /// `word` is `NAME=value`.
    pub(super) fn of(word: &Word, platform: Platform) -> Self {
        let written = word.text.split(['=', '+', '[']).next().unwrap_or_default();
        let value = word.text[written.len()..].strip_prefix('=').filter(|_| word.is_known());
        // Windows ignores the case of a variable's name.
        let capitals = platform.is_windows().then(|| written.to_uppercase());
        let name = capitals.as_deref().unwrap_or(written);
        let any = |list: &str, test: &dyn Fn(&str) -> bool| list.split_whitespace().any(test);
        let is_switched_off = match value {
            Some("" | "cat") if name.ends_with("PAGER") => true,
            Some("less") => name.ends_with("PAGER"),
            Some("true" | ":" | "cat") if name.ends_with("EDITOR") || name == "VISUAL" => true,
            Some("0" | "1" | "2" | "true" | "false") => name.starts_with("GIT_TRACE"),
            Some("") => name == "IFS",
            _ => false,
        };
        if is_switched_off
            || any(HARMLESS_NAMES, &|it| it == name)
            || any(HARMLESS_PREFIXES, &|start| name.starts_with(start))
        {
            Self::Harmless
        } else if any(CODE_NAMES, &|it| it == name)
            || (platform.is_windows() && any(WINDOWS_NAMES, &|it| it == name))
            || any(CODE_PREFIXES, &|start| name.starts_with(start))
            || any(CODE_SUFFIXES, &|end| name.ends_with(end))
        {
            Self::ChoosesCode
        } else if is_shell_variable(written) {
            Self::Harmless
        } else {
            Self::Unlisted
        }
    }
}
