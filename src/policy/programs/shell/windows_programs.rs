//! Follows `cmd`, PowerShell and batch files into what they run, and knows Windows' own programs.

use std::borrow::Cow;

use base64::Engine as _;

use super::plain_line::unix_command;
use super::script::{Action, CommandKind, Script};
use super::wrappers::lists;
use crate::policy::platform::{is_shim, script_stem};
use crate::policy::programs::table;
use crate::policy::programs::word::{Expansion, Word};
use crate::policy::{Dialect, Platform};

/// These run a command in a way that is not followed.
const LAUNCHERS: &str = "conhost forfiles runas wsl wt";

/// What a shell of Windows is told to run.
enum Task<'a> {
    /// The index of the first word of a line.
    Line(usize),
    File(usize),
    Encoded(&'a str),
}

impl Script {
    /// The command with its program's one spelling, so that `GIT.EXE` is `git`.
    pub(super) fn with_plain_program<'a>(&self, words: &'a [Word]) -> Cow<'a, [Word]> {
        let Some(program) = words.first() else { return words.into() };
        let name = program.file_name();
        let plain = match self.platform {
            Platform::Windows => program.as_windows_program(self.dialect == Some(Dialect::Posix)),
            Platform::MacOs
                if program.is_system_program()
                    && name.contains(char::is_uppercase)
                    && table::find(name).is_some() =>
            {
                Word::known(program.text.to_lowercase())
            }
            Platform::MacOs | Platform::Linux => return words.into(),
        };
        [&[plain], &words[1..]].concat().into()
    }

    /// Reads a command, if its program is one that this module knows.
    pub(super) fn windows_program(&mut self, words: &[Word]) -> bool {
        let name = words[0].file_name();
        match name.strip_suffix(".exe").unwrap_or(name) {
            "powershell" => {
                self.windows_shell(Dialect::PowerShell, words, powershell_task(words, true))
            }
            "pwsh" => self.windows_shell(Dialect::PowerShell, words, powershell_task(words, false)),
            "cmd" if self.platform.is_windows() || name == "cmd.exe" => {
                self.windows_shell(Dialect::Cmd, words, cmd_task(words));
            }
            _ if !self.platform.is_windows() => return false,
            _ => return self.program_of_windows(name, words),
        }
        true
    }

    fn program_of_windows(&mut self, name: &str, words: &[Word]) -> bool {
        let is_batch = name.ends_with(".bat")
            || name.ends_with(".cmd")
            || (is_shim(name) && self.dialect == Some(Dialect::PowerShell));
        if is_batch && words[1..].iter().any(may_break_out_of_batch) {
            self.not_plain(Word::show(words), "cmd reads the arguments of a batch file as a line");
        }
        if let Some(stem) = script_stem(&words[0].text).filter(|_| words[0].is_known()) {
            self.record(words, CommandKind::Program, words.len());
            // A deny on `git` holds for `git.cmd`, which may be any program and so is allowed by no rule for `git`.
            let stem = if stem.contains('/') { stem.to_owned() } else { format!("./{stem}") };
            let command = [&[Word::known(stem)], &words[1..]].concat();
            self.in_runner(|script| script.nested_command(&command));
        } else if lists(LAUNCHERS, name) {
            self.not_plain(
                Word::show(words),
                "the command that it leads to cannot be read from it",
            );
            let is_own = |word: &&Word| word.text.starts_with(['-', '/']);
            self.nested_command(&Vec::from_iter(words[1..].iter().skip_while(is_own).cloned()));
        } else if lists("robocopy taskkill xcopy", name) {
            self.record(words, CommandKind::Program, words.len());
            self.copier_or_killer(name, words);
        } else if let Some(unix) =
            as_unix(name, words, self.dialect).filter(|_| words[0].is_system_program())
        {
            self.run_as(&unix, vec![words.to_vec()]);
        } else {
            return false;
        }
        true
    }

    fn copier_or_killer(&mut self, name: &str, words: &[Word]) {
        let (switches, operands) = switches_and_operands(words, self.dialect);
        if name == "taskkill" {
            return self.also_does(&["kill"], operands);
        }
        // The source and the destination come first, and `xcopy` may leave the second out.
        let ends = Vec::from_iter(operands.into_iter().chain([Word::known(".")]).take(2));
        for (deleting, end) in ["mov move", "mir purge"].into_iter().zip(&ends) {
            if switches.iter().any(|it| lists(deleting, it)) {
                self.also_does(&["rm", "-r", "-f"], vec![end.clone()]);
            }
        }
        self.also_does(&["cp", "-r"], ends);
    }

    /// Reads a Unix command that does a part of a command's work. A rule that asks or denies holds
    /// for it, and one that allows is not needed.
    pub(super) fn also_does(&mut self, start: &[&str], operands: Vec<Word>) {
        let command = unix_command(start.iter().copied().map(Word::known).collect(), operands);
        self.in_runner(|script| script.nested_command(&command));
    }

    fn windows_shell(&mut self, dialect: Dialect, words: &[Word], task: Option<Task<'_>>) {
        match task {
            Some(Task::Line(at)) if self.platform.is_windows() => {
                self.record(words, CommandKind::Wrapper, at);
                self.in_subshell(|script| script.line_of_words(dialect, words, at));
            }
            // Elsewhere, it is a program that needs a rule of its own.
            Some(Task::Line(at)) => {
                self.record(words, CommandKind::Program, at);
                self.in_runner(|script| script.line_of_words(dialect, words, at));
            }
            Some(Task::File(at)) => {
                self.record(words, CommandKind::Program, words.len());
                self.in_runner(|script| script.nested_command(&words[at..]));
            }
            Some(Task::Encoded(text)) => {
                self.record(words, CommandKind::Program, words.len());
                self.not_plain(Word::show(words), "its command is encoded");
                self.in_runner(|script| script.line_in(dialect, &decoded(text)));
            }
            None => {
                self.record(words, CommandKind::Program, words.len());
                self.not_plain(
                    Word::show(words),
                    "the command that it leads to cannot be read from it",
                );
            }
        }
    }

    /// PowerShell joins its words with spaces. `cmd` sees them as its caller has quoted them.
    fn line_of_words(&mut self, dialect: Dialect, words: &[Word], at: usize) {
        let mut line = words[at..].to_vec();
        if dialect == Dialect::Cmd {
            let is_passed_whole = line.len() == 1
                && self.dialect.is_none()
                && words[..at].iter().any(|it| it.text.eq_ignore_ascii_case("/s"));
            let has_quote = line.iter().any(|it| it.text.contains('"'));
            let needs_quotes =
                |word: &Word| word.text.is_empty() || word.text.contains([' ', '\t']);
            if (has_quote && !is_passed_whole) || (line.len() > 1 && needs_quotes(&line[0])) {
                self.not_plain(Word::show(words), "there is no telling which quotes cmd will see");
            }
            if line.len() > 1 {
                for word in line.iter_mut().filter(|it| needs_quotes(it) && it.is_known()) {
                    *word = Word::known(format!("\"{}\"", word.text));
                }
            }
        }
        self.evaluate_in(dialect, &line);
    }

    /// Reads the Unix command that does the same as the command in `spellings`.
    pub(super) fn run_as(&mut self, unix: &[Word], spellings: Vec<Vec<Word>>) {
        let first = self.actions.len();
        self.run(unix);
        if let Some(Action::Run { spellings: own, .. }) = self.actions.get_mut(first) {
            *own = spellings;
        }
    }

    /// `set NAME=value` and `$env:NAME = 'value'` are like `export`.
    pub(super) fn set_for_programs(&mut self, assignment: &Word) {
        let name = assignment.text.split('=').next().unwrap_or_default();
        // No name is the shell's own here, whatever its case.
        let mut in_capitals = assignment.clone();
        in_capitals.text[..name.len()].make_ascii_uppercase();
        self.run(&[Word::known("export"), in_capitals]);
    }

    /// Windows has programs of these names too, and they write files.
    pub(super) fn writes_on_windows(&self, words: &[Word]) -> bool {
        let is_output = |word: &Word| word.text.to_lowercase().starts_with("/o");
        self.platform.is_windows()
            && match words[0].file_name() {
                "sort" => words.iter().any(is_output),
                name => name == "expand",
            }
    }
}

fn may_break_out_of_batch(word: &Word) -> bool {
    // In `react@^18`, the `^` is merely dropped.
    let text = word.text.replace("@^", "");
    let is_quoted = text.contains([' ', '\t']);
    word.expansion > Expansion::Glob
        || text.contains(['"', '\n', '\r'])
        || text.matches('%').count() > 1
        || (!is_quoted && text.contains(['&', '|', '<', '>', '^']))
}

/// Each switch is in lower case, and without its `/` or `-`. In Git Bash, `//s` is the switch `/s`,
/// and `/c/src` is a path.
fn switches_and_operands(words: &[Word], dialect: Option<Dialect>) -> (Vec<String>, Vec<Word>) {
    let is_path =
        |text: &str| dialect == Some(Dialect::Posix) && text.trim_start_matches('/').contains('/');
    let is_switch = |word: &Word| word.text.starts_with(['/', '-']) && !is_path(&word.text);
    let (switches, operands): (Vec<_>, Vec<_>) = words[1..].iter().cloned().partition(is_switch);
    (
        switches.iter().map(|it| it.text[1..].trim_start_matches('/').to_lowercase()).collect(),
        operands,
    )
}

/// The Unix command that does the same as a program of Windows.
fn as_unix(name: &str, words: &[Word], dialect: Option<Dialect>) -> Option<Vec<Word>> {
    let (switches, operands) = switches_and_operands(words, dialect);
    let start = match name {
        "py" => {
            let is_version = |it: &&Word| it.text.starts_with("-3") || it.text.starts_with("-V:");
            let rest = words[1..].iter().skip_while(is_version).cloned();
            return Some([Word::known("python")].into_iter().chain(rest).collect());
        }
        // Git Bash has the `find` of Unix, whose flags start with a dash.
        "find" if dialect.is_some_and(|it| it != Dialect::Posix) => {
            words.iter().all(|it| !it.text.starts_with('-')).then(|| vec![Word::known("grep")])?
        }
        "where" => vec![Word::known("which")],
        "tasklist" if switches.iter().all(|it| it != "s") => return Some(vec![Word::known("ps")]),
        "findstr" => {
            let is_plain = |it: &String| {
                it.starts_with("c:") || it.chars().all(|c| "beilmnoprsvx/".contains(c))
            };
            switches.iter().all(is_plain).then_some(())?;
            let (texts, letters): (Vec<_>, Vec<_>) =
                switches.iter().partition(|it| it.starts_with("c:"));
            let mut start = vec![Word::known("grep")];
            start.extend(texts.iter().flat_map(|it| [Word::known("-e"), Word::known(&it[2..])]));
            // It looks for the names in every folder below.
            let below = letters.iter().any(|it| it.contains('s')).then(|| Word::unknown("…"));
            return Some(unix_command(start, operands.into_iter().chain(below).collect()));
        }
        _ => return None,
    };
    Some(unix_command(start, operands))
}

/// `None` if it reads standard input, or if the text does not show its task.
fn cmd_task(words: &[Word]) -> Option<Task<'_>> {
    for (at, word) in words.iter().enumerate().skip(1) {
        // Git Bash passes `//c` on as `/c`.
        let switch = word.text.strip_prefix("//").or(word.text.strip_prefix('/'))?.to_lowercase();
        match switch.as_str() {
            "c" if at + 1 < words.len() => return Some(Task::Line(at + 1)),
            "a" | "d" | "e:on" | "q" | "s" | "u" | "v:off" | "v:on" => {}
            _ => return None,
        }
    }
    None
}

/// A word that is no parameter starts a line for `powershell`, and is a file for `pwsh`.
fn powershell_task(words: &[Word], takes_a_line: bool) -> Option<Task<'_>> {
    let mut at = 1;
    loop {
        let word = words.get(at)?;
        let is_parameter =
            word.text.starts_with('-') || (takes_a_line && word.text.starts_with('/'));
        if !is_parameter {
            return if takes_a_line {
                Some(Task::Line(at))
            } else {
                word.is_known().then_some(Task::File(at))
            };
        }
        let name = word.text[1..].trim_start_matches('-').to_lowercase();
        let is = |full: &str, shortest: usize| name.len() >= shortest && full.starts_with(&name);
        let next = words.get(at + 1).filter(|it| it.text != "-");
        if is("command", 1) {
            return next.map(|_| Task::Line(at + 1));
        } else if is("file", 1) {
            return next.filter(|it| it.is_known()).map(|_| Task::File(at + 1));
        } else if is("encodedcommand", 1) || name == "ec" {
            return next.map(|it| Task::Encoded(&it.text));
        } else if is("version", 1) && words.len() == 2 && !takes_a_line {
            return Some(Task::File(words.len()));
        } else if is("executionpolicy", 2)
            || name == "ep"
            || is("windowstyle", 3)
            || is("inputformat", 3)
            || is("outputformat", 1)
        {
            next.filter(|it| it.is_known())?;
            at += 2;
        } else if is("noprofile", 3)
            || is("nologo", 3)
            || is("noninteractive", 4)
            || lists("mta sta", &name)
        {
            at += 1;
        } else {
            return None;
        }
    }
}

/// The line in Base64 of UTF-16, or nothing.
fn decoded(text: &str) -> String {
    let bytes = base64::engine::general_purpose::STANDARD.decode(text).unwrap_or_default();
    let (pairs, _) = bytes.as_chunks();
    String::from_utf16_lossy(&Vec::from_iter(pairs.iter().map(|pair| u16::from_le_bytes(*pair))))
}
