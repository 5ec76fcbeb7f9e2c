//! How `cmd` and the programs of Git Bash read their command lines.

use std::path::Path;

use super::search::{find_program, is_built_in, program_in};
use crate::sys::child::Shell;

pub(super) const HAS_BREAK: &str =
    "has a line break, and cmd would silently drop what follows it; join its commands with &&";

const IS_FOR_SH: &str =
    "has a `$` as in sh, but cmd runs it; write a variable as %NAME%, or put the line in a script";

impl Shell {
    /// The words are `!JOURNAL_ARG_0!` and so on, which `cmd` expands after it has parsed the line.
    /// That expansion drops every other `!`, so it is on only for a line that uses it.
    ///
    /// The error says why the shell would misread the line.
    pub(crate) fn running(line: &str, words: &[String]) -> Result<Self, &'static str> {
        if has_break(line) {
            return Err(HAS_BREAK);
        }
        if is_for_sh(line) {
            return Err(IS_FOR_SH);
        }
        let delayed =
            if line.to_uppercase().contains("!JOURNAL_ARG_") { "/v:on" } else { "/v:off" };
        let numbered = words.iter().enumerate();
        Ok(Self {
            argv: ["cmd", "/d", delayed, "/s", "/c", line].map(str::to_owned).into(),
            variables: numbered.map(|(n, it)| (format!("JOURNAL_ARG_{n}"), it.clone())).collect(),
        })
    }

    /// Whether a line that exited with `code` has answered no, and has not just failed to run.
    /// A larger code is that of a missing program, such as 9009, or of a killed one.
    pub(crate) fn has_said_no(line: &str, cwd: &Path, code: i32) -> bool {
        matches!(code, 1..=125 | 128..=255) && !lacks_a_program(line, cwd)
    }
}

pub(super) fn has_break(line: &str) -> bool {
    line.trim_end().contains(['\r', '\n'])
}

/// Whether `sh` would expand a part of the line. With Git's programs on the `PATH`, a line such as
/// `test ! -e "$OUT"` runs in `cmd` too, and always says yes.
fn is_for_sh(line: &str) -> bool {
    let starts_a_name =
        |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || "_{(@".contains(c));
    let mut outside_single_quotes = line.split('\'').step_by(2);
    !["powershell", "pwsh"].iter().any(|name| line.to_lowercase().contains(name))
        && outside_single_quotes.any(|part| part.split('$').skip(1).any(starts_a_name))
}

/// Whether `cmd` would fail to find a program that `line` starts. It exits 1 then, as for a "no".
fn lacks_a_program(line: &str, cwd: &Path) -> bool {
    let mut is_quoted = false;
    let mut commands = line.split(|letter| {
        is_quoted ^= letter == '"';
        !is_quoted && matches!(letter, '&' | '|')
    });
    commands.any(|command| {
        let command = command.trim_start_matches([' ', '\t', '(', '@']);
        let name = match command.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => command.split([' ', '\t', '<', '>', ')']).next(),
        };
        let name = name.unwrap_or_default();
        let stem = name.split(['.', '/', ':']).next().unwrap_or_default();
        // What follows `2>&` is a number, and a variable's value is not known here.
        !(name.chars().all(|it| it.is_ascii_digit())
            || name.contains(['%', '!', '^'])
            || is_built_in(stem)
            || program_in(cwd, ".".as_ref(), name).is_some()
            || find_program(name.as_ref(), cwd, None).is_some())
    })
}

/// Whether a program comes from Cygwin or MSYS2, as those of Git Bash do. Git's `bin\sh.exe` only
/// passes its command line on to such a program.
pub(super) fn is_of_cygwin(program: &Path) -> bool {
    let is_shell = program.file_stem().is_some_and(|it| it == "sh" || it == "bash");
    let libraries = ["msys-2.0.dll", "cygwin1.dll"].into_iter();
    let mut libraries = libraries.chain(is_shell.then_some(r"..\usr\bin\msys-2.0.dll"));
    program.is_absolute() && libraries.any(|name| program.with_file_name(name).is_file())
}

/// Such a program expands wildcards, braces and `~` outside quotes, and takes `'` for a quote.
/// Between quotes a backslash escapes the next one, except in a word that starts like a Windows path.
pub(super) fn for_cygwin(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || "-_./:=,+".contains(it)) {
        return word.to_owned();
    }
    let is_path = match word.as_bytes() {
        [letter, b':', ..] => letter.is_ascii_alphabetic(),
        [b'\\', b'\\', letter, rest @ ..] => letter.is_ascii_alphabetic() && rest.contains(&b'\\'),
        _ => false,
    };
    let quoted = |part: &str| match is_path {
        true => {
            let start = part.trim_end_matches('\\');
            format!(r#""{start}"{}"#, &part[start.len()..])
        }
        false => format!(r#""{}""#, part.replace('\\', r"\\")),
    };
    Vec::from_iter(word.split('"').map(quoted)).join(r#"'"'"#)
}
