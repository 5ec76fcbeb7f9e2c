//! Follows a simple command into the commands that it runs.

use std::ops::Range;

use super::parser::MAX_WORDS;
use super::script::{Action, CommandKind, Script};
use super::variables::Assignment;
use crate::policy::Dialect;
use crate::policy::programs::invocation::Invocation;
use crate::policy::programs::program::{Runs, Syntax, ValueKind};
use crate::policy::programs::read_only::words_only_read;
use crate::policy::programs::table;
use crate::policy::programs::word::{Expansion, Word};

const MAX_GUESSES: usize = 32;

const INERT: &str = ": cd exit false popd pushd set true";
const SHELLS: &str = "sh ash bash dash ksh zsh";
/// These programs run commands in ways that this module does not follow.
const OPAQUE_PROGRAMS: &str =
    "alias chroot csh fish hash nsenter parallel runuser script su tcsh unshare watch";

/// The options of `journal` that take a value, in the subcommands that a tool may run.
const JOURNAL_OPTIONS: &str = "--journal --root --policy --mode --session --agent --user \
                      --id --timeout --wait --failed-on --done-if --retry-if --settle --undo-with \
                      --state --tool --since --until --grep --path --html --head --name \
                      --url --url-env --bearer-env --header-env";

/// Whether a space-separated list contains `word`.
pub(super) fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|item| item == word)
}

impl Script {
    /// Reads a simple command, and those that it runs in turn.
    pub(super) fn run(&mut self, words: &[Word]) {
        if words.len() > MAX_WORDS {
            self.opaque(Word::show(words), "it has too many arguments");
            return self.run(&[&words[..MAX_WORDS - 1], &[Word::unknown("…")]].concat());
        }
        let words = &*self.with_plain_program(words);
        let Some(program) = words.first() else { return };
        if self.windows_program(words) {
            return;
        }
        let name = program.file_name().to_lowercase();
        let is_lookup =
            name == "command" && words.get(1).is_some_and(|it| lists("-v -V", &it.text));
        let may_run = table::find(&name).is_some_and(|row| row.may_run_a_command());
        let command = (may_run && !is_lookup).then(|| Invocation::parse(words));
        if let Some(command) = command.as_ref().filter(|it| !it.is_known()) {
            self.unlisted_subcommand(command, words);
        }
        let runs = command.as_ref().and_then(|command| Some((command, command.row()?.runs?)));
        let is_read = match runs {
            Some((runner, Runs::InEnvironment)) => {
                self.record(words, CommandKind::Program, words.len());
                self.in_runner(|script| script.runner(runner, words));
                true
            }
            Some((wrapper, how)) => self.wrapper(&name, wrapper, how, words),
            None if lists(SHELLS, &name) => {
                let input = shell_input(words);
                if let Some(ShellInput::Line(at)) = input {
                    self.record(words, CommandKind::Wrapper, at);
                    self.in_subshell(|script| script.evaluate(&words[at..=at]));
                } else {
                    self.record(words, CommandKind::Program, words.len());
                }
                input.is_some()
            }
            None if name == "export"
                && words.len() > 1
                && words[1..].iter().all(|it| it.known_start().contains('=')) =>
            {
                words[1..].iter().for_each(|assignment| self.assign(assignment));
                self.record(words, CommandKind::Inert, 1);
                true
            }
            None => {
                // Outside a shell line, `true` is a program like any other.
                let is_inert = self.depth > 0 && lists(INERT, &program.text) && only_steers(words);
                self.record(
                    words,
                    if is_inert { CommandKind::Inert } else { CommandKind::Program },
                    words.len(),
                );
                self.program_specific(&name, words);
                program.is_known() && !lists(OPAQUE_PROGRAMS, &name)
            }
        };
        if !is_read {
            self.opaque(Word::show(words), "the command that it leads to cannot be read from it");
        }
    }

    /// Only the first `own` words are this program's.
    pub(super) fn record(&mut self, words: &[Word], kind: CommandKind, own: usize) {
        let is_system_program = words[0].is_system_program();
        let only_reads = match (kind, words[0].file_name()) {
            (CommandKind::Wrapper | CommandKind::Inert, _) => is_system_program,
            (_, "xargs") => is_system_program && own < words.len(),
            (_, "find") => words_only_read(&without_exec_clauses(words)),
            _ if self.writes_on_windows(words) => false,
            _ => words_only_read(words),
        };
        let kind = match kind {
            CommandKind::Wrapper if is_system_program => kind,
            CommandKind::Inert if is_system_program && !self.in_runner => kind,
            _ if self.in_runner => CommandKind::InRunner,
            _ => CommandKind::Program,
        };
        let (words, folder) = (words.to_vec(), self.folder.clone());
        let Self { is_piped, if_line_succeeds, .. } = *self;
        let spellings = Vec::new();
        self.push(Action::Run {
            words,
            spellings,
            kind,
            own,
            only_reads,
            folder,
            is_piped,
            if_line_succeeds,
        });
    }

    /// An assignment that changes what programs run is judged as a command of its own.
    pub(super) fn assign(&mut self, assignment: &Word) {
        self.folder_unknown |= assignment.text.starts_with("CDPATH");
        self.push(Action::Value(assignment.clone()));
        self.assignments.push(assignment.text.clone());
        let kind = Assignment::of(assignment, self.platform);
        self.sets_variables |= kind != Assignment::Harmless;
        if kind == Assignment::ChoosesCode {
            self.record(&[Word::known("export"), assignment.clone()], CommandKind::Program, 1);
        }
    }

    /// Reads `nohup`, `sudo` and the like. False if the text does not show the command.
    fn wrapper(&mut self, name: &str, wrapper: &Invocation, how: Runs, words: &[Word]) -> bool {
        let mut start = command_start(wrapper, words);
        let takes_variables = lists("env sudo", name);
        let is_setting = |word: &Word| word.text.contains('=') || word.text == "-";
        let first_setting = start;
        while takes_variables && words.get(start).is_some_and(is_setting) {
            start += 1;
        }
        let (own, command) = words.split_at(start);
        // An expansion may be several words, and the command one of them.
        let is_plain = |(at, word): (usize, &Word)| {
            word.is_known()
                || (word.is_one_word() && at >= first_setting && word.known_start().contains('='))
        };
        let is_read = !wrapper.has_unknown_flag && own.iter().enumerate().all(is_plain);
        match (is_read && !command.is_empty(), how) {
            (true, Runs::Transparently) => self.record(words, CommandKind::Wrapper, start),
            (true, _) => self.record(words, CommandKind::Program, start),
            (false, _) => self.record(words, CommandKind::Program, words.len()),
        }
        if !is_read {
            return false;
        }
        own[first_setting..].iter().filter(|it| it.text != "-").for_each(|it| self.assign(it));
        let mut command = command.to_vec();
        if name == "xargs" && !command.is_empty() {
            let replaced = wrapper.has("--replace").then_some("{}");
            match wrapper.values("-I").chain(wrapper.values("--replace")).last().or(replaced) {
                Some(mark) => command = filled_in(&command, mark, Expansion::OneWord),
                None => command.push(Word::unknown("…")),
            }
        }
        let read = |script: &mut Self| {
            script.follow_flags(wrapper, words);
            script.nested_command(&command);
        };
        // These run a built-in such as `cd` in the shell itself.
        if lists("builtin command noglob", name) {
            read(self)
        } else {
            self.in_subshell(read)
        }
        true
    }

    /// Reads what a runner's program may run, if its subcommand is not in the table.
    fn unlisted_subcommand(&mut self, command: &Invocation, words: &[Word]) {
        let Some(&at) = command.subcommand_at.last() else { return };
        if follows_unknown_flag(command, at) && self.may_guess(words) {
            let rest = [&words[..at - 1], &words[at + 1..]].concat();
            self.in_runner(|script| script.nested_command(&rest));
        }
        // `yarn rimraf` runs the package's program of that name.
        if lists("bun pnpm yarn", &command.program) {
            self.in_runner(|script| script.nested_command(&words[at..]));
        }
    }

    /// Whether one more possible reading of a command may be followed. Each can lead to several.
    fn may_guess(&mut self, words: &[Word]) -> bool {
        self.guesses += 1;
        if self.guesses == MAX_GUESSES {
            self.opaque(Word::show(words), "it can be read in too many ways");
        }
        self.guesses < MAX_GUESSES
    }

    /// Reads the command that `uv run`, `npx` or the like runs.
    fn runner(&mut self, runner: &Invocation, words: &[Word]) {
        self.follow_flags(runner, words);
        let start = command_start(runner, words);
        let (own, command) = words.split_at(start);
        if !own.iter().all(Word::is_one_word) {
            self.nested_command(&[Word::unknown("…")]);
        }
        let Some(program) = command.first() else { return };
        // A word before `--` or `--command` may be the runner's own, as in `mise exec node@22 -- ls`.
        let marks = if runner.program == "nix" { "-c --command" } else { "--" };
        let mark = command.iter().position(|word| lists(marks, &word.text));
        if let Some(at) = mark.filter(|_| self.may_guess(words)) {
            self.nested_command(&command[at + 1..]);
            // `npm exec` passes on what follows the dashes.
            self.nested_command(&[&command[..at], &command[at + 1..]].concat());
        }
        if runner.has("--shell-mode") {
            return self.evaluate_for_system(command);
        }
        let may_be_own = follows_unknown_flag(runner, start)
            || program.text == "run"
            || program.text.contains('=');
        if may_be_own && self.may_guess(words) {
            let rest = [own, &command[1..]].concat();
            self.nested(|| Word::show(words), |it| it.runner(&Invocation::parse(&rest), &rest));
        }
        let mut command = command.to_vec();
        if let Some((_, name)) = program.text.split_once(':').filter(|_| runner.program == "hatch")
        {
            command[0] = Word::known(name);
        }
        // `npx rimraf@5` runs `rimraf`.
        if let Some(at) = program.text.rfind(['@', '=']).filter(|&at| at > 0 && program.is_known())
        {
            command[0] = Word::known(program.text[..at].trim_end_matches('='));
        }
        // Given a package, a runner starts its only program.
        if command[0].text == env!("CARGO_PKG_NAME") {
            command[0] = Word::known("journal");
        }
        self.nested_command(&command);
    }

    pub(super) fn in_runner(&mut self, read: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.in_runner, true);
        self.in_subshell(read);
        self.in_runner = outer;
    }

    /// Follows the flags that change the folder, or that hold a command line.
    fn follow_flags(&mut self, command: &Invocation, words: &[Word]) {
        for flag in &command.flags {
            let (Some(spec), Some(value)) = (flag.spec, &flag.value) else { continue };
            let value = match words[flag.at].is_known() {
                true => Word::known(value),
                false => Word::unknown(value),
            };
            match spec.value {
                ValueKind::Folder => self.change_folder(Some(&value)),
                ValueKind::Code => self.evaluate_for_system(&[value]),
                _ => {}
            }
        }
    }

    fn program_specific(&mut self, name: &str, words: &[Word]) {
        let operands = || words[1..].iter().filter(|word| !lists("-- -L -P", &word.text));
        match name {
            "cd" | "pushd" => self.change_folder(operands().next()),
            "popd" => self.folder = None,
            "git" => self.git(words),
            "fd" | "fdfind" => {
                let is_exec = |word: &Word| lists("-x -X --exec --exec-batch", &word.text);
                if let Some(at) = words.iter().position(is_exec) {
                    let command = [&words[at + 1..], &[Word::known("{}")]].concat();
                    self.in_runner(|it| {
                        it.nested_command(&filled_in(&command, "{", Expansion::AnyWords))
                    });
                }
            }
            "eval" => match &words[1..] {
                [first, line @ ..] if first.text == "--" => self.evaluate(line),
                line => self.evaluate(line),
            },
            "trap" => operands().take(1).for_each(|line| self.evaluate(std::slice::from_ref(line))),
            "find" => {
                for clause in exec_clauses(words) {
                    self.in_subshell(|script| {
                        if words[clause.start].text.ends_with("dir") {
                            script.change_folder(None);
                        }
                        let command = words.get(clause.start + 1..clause.end).unwrap_or_default();
                        script.nested_command(&filled_in(command, "{}", Expansion::Found));
                    });
                }
            }
            _ if name.starts_with("python") => {
                let python = Invocation::parse(words);
                let flag = python.flags.iter().find(|flag| flag.name == "-m");
                if let Some(at) = flag.map(|flag| flag.at).filter(|_| python.is_known()) {
                    // The module's name may be in the flag's own word, as in `-mpip`.
                    let attached = words[at].text.split_once('m').map_or("", |(_, name)| name);
                    let module = match (attached, words[at].is_known()) {
                        ("", _) => words[command_start(&python, words)..].to_vec(),
                        (name, true) => [&[Word::known(name)][..], &words[at + 1..]].concat(),
                        (name, false) => vec![Word::unknown(name)],
                    };
                    self.in_runner(|script| script.nested_command(&module));
                }
            }
            "journal" => self.journal(words),
            _ => {}
        }
    }

    /// Reads the commands that Git is told to run.
    fn git(&mut self, words: &[Word]) {
        if !words.iter().any(|word| word.text.starts_with('-') || lists("foreach run", &word.text))
        {
            return;
        }
        let git = Invocation::parse(words);
        let rest = |n: usize| git.subcommand_at.get(n).map_or(&[][..], |at| &words[at + 1..]);
        for (key, value) in git.values("-c").filter_map(|setting| setting.split_once('=')) {
            let key = key.to_ascii_lowercase();
            let line = match value.strip_prefix('!') {
                Some(line) => line.to_owned(),
                None if key.starts_with("alias.") => format!("git {value} {}", Word::show(rest(0))),
                None if ["pager", "editor", "command"].iter().any(|end| key.ends_with(end)) => {
                    value.to_owned()
                }
                None => continue,
            };
            self.in_runner(|script| script.line(&line));
        }
        let subcommand: Vec<&str> = git.subcommand.iter().map(String::as_str).collect();
        let without_flags = |words: &[Word]| -> Vec<Word> {
            words.iter().skip_while(|word| word.text.starts_with('-')).cloned().collect()
        };
        match subcommand[..] {
            ["rebase"] => git.values("--exec").for_each(|line| self.in_runner(|it| it.line(line))),
            ["submodule", "foreach"] => self.in_runner(|it| it.evaluate(&without_flags(rest(1)))),
            ["bisect"] if git.operands.first().is_some_and(|it| it == "run") => {
                self.in_runner(|script| script.nested_command(&rest(0)[1..]));
            }
            _ => {}
        }
    }

    pub(super) fn nested_command(&mut self, words: &[Word]) {
        self.nested(|| Word::show(words), |script| script.run(words));
    }

    /// Reads words that `sh` will parse as a command line.
    fn evaluate(&mut self, words: &[Word]) {
        self.evaluate_in(Dialect::Posix, words);
    }

    fn evaluate_for_system(&mut self, words: &[Word]) {
        self.evaluate_in(Dialect::of(self.platform), words);
    }

    pub(super) fn evaluate_in(&mut self, dialect: Dialect, words: &[Word]) {
        let line = words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
        // PowerShell and `cmd` leave a wildcard to the program.
        let is_left =
            dialect != Dialect::Posix && self.platform.is_windows() && !self.has_posix_line;
        if !words.iter().all(|it| it.is_known() || (is_left && it.expansion == Expansion::Glob)) {
            self.opaque(&line, "an expansion becomes part of a command line");
        }
        self.line_in(dialect, &line);
    }

    /// Reads the commands that `journal` is to run.
    fn journal(&mut self, words: &[Word]) {
        let Some(at) = journal_subcommand(words) else { return };
        let operand = next_operand(words, at + 1).unwrap_or(words.len());
        let (own, rest) = words.split_at(operand);
        match words[at].text.as_str() {
            "run" | "mcp" => {
                if !own.iter().all(Word::is_known) {
                    self.opaque(Word::show(words), "an expansion may hold the command");
                }
                for (n, word) in own.iter().enumerate() {
                    match word.text.split_once('=') {
                        Some(("--done-if" | "--retry-if" | "--undo-with", line)) => {
                            self.line_in(Dialect::of(self.platform), line)
                        }
                        None if lists("--done-if --retry-if --undo-with", &word.text) => {
                            self.evaluate_for_system(own.get(n + 1..n + 2).unwrap_or_default());
                        }
                        _ => {}
                    }
                }
                self.nested_command(rest);
            }
            "call" if rest.first().is_some_and(|it| it.text == "command" || !it.is_known()) => {
                self.opaque(Word::show(words), "its command is in JSON");
            }
            _ => {}
        }
    }
}

/// Whether the word at this index may be the value of a flag that is not in the table.
fn follows_unknown_flag(command: &Invocation, at: usize) -> bool {
    command.flags.iter().any(|flag| flag.at + 1 == at && !flag.is_listed() && flag.value.is_none())
}

/// `set` alone prints every variable.
fn only_steers(words: &[Word]) -> bool {
    words[0].text != "set" || (words.len() > 1 && words_only_read(words))
}

/// The index of the first word of the command that a wrapper or a runner runs.
fn command_start(wrapper: &Invocation, words: &[Word]) -> usize {
    let own = match wrapper.row().map(|row| row.syntax) {
        Some(Syntax::FlagsFirst(own)) => own,
        _ => 0,
    };
    wrapper.operands_at.get(own).copied().unwrap_or(words.len())
}

/// For each `-exec` of `find`, the words from that flag up to the `;` or `+` that ends its command.
fn exec_clauses(words: &[Word]) -> Vec<Range<usize>> {
    let text = |at: usize| words[at].text.as_str();
    let ends = |at: &usize| text(*at) == ";" || (text(*at) == "+" && text(at - 1) == "{}");
    let starts = (1..words.len()).filter(|at| lists("-exec -execdir -ok -okdir", text(*at)));
    starts.map(|start| start..(start + 1..words.len()).find(ends).unwrap_or(words.len())).collect()
}

/// The words of `find` itself. The commands that it runs are judged on their own.
fn without_exec_clauses(words: &[Word]) -> Vec<Word> {
    let clauses = exec_clauses(words);
    // An expansion may end the clause, and `-name -exec` starts none.
    let is_plain = |clause: &Range<usize>| {
        words[clause.clone()].iter().all(Word::is_known)
            && Invocation::parse(&words[..=clause.start])
                .flags
                .last()
                .is_some_and(|flag| flag.at == clause.start && flag.value.is_none())
    };
    let clauses: Vec<_> = clauses.into_iter().take(8).filter(is_plain).collect();
    let is_own = |at: &usize| !clauses.iter().any(|it| (it.start..=it.end).contains(at));
    (0..words.len()).filter(is_own).map(|at| words[at].clone()).collect()
}

#[derive(Clone, Copy)]
enum ShellInput {
    /// A command line, in the word at this index.
    Line(usize),
    File,
}

/// What a shell will run. `None` if it reads standard input, or if the text does not show it.
fn shell_input(words: &[Word]) -> Option<ShellInput> {
    let (mut at, mut has_line) = (1, false);
    loop {
        let word = words.get(at)?;
        let is_operand = !word.text.starts_with(['-', '+']) || words[at - 1].text == "--";
        match word.text.as_str() {
            _ if is_operand && has_line => return Some(ShellInput::Line(at)),
            _ if !word.is_known() => return None,
            file if is_operand => {
                let is_stream = file.starts_with("/dev/") || file.starts_with("/proc/");
                return (!is_stream).then_some(ShellInput::File);
            }
            "--version" | "--help" => return Some(ShellInput::File),
            "--" | "--login" | "--noprofile" | "--norc" | "--posix" => {}
            option if option.len() > 1 && option[1..].chars().all(|c| "ceflnouvx".contains(c)) => {
                has_line |= option.contains('c');
                for _ in option.matches('o') {
                    at += 1;
                    let setting = words.get(at)?;
                    lists("errexit noglob nounset pipefail xtrace", &setting.text).then_some(())?;
                }
            }
            _ => return None,
        }
        at += 1;
    }
}

/// Marks as unknown each word that contains `mark`, which is replaced when the command runs.
fn filled_in(words: &[Word], mark: &str, expansion: Expansion) -> Vec<Word> {
    let fill = |word: &Word| {
        let mut word = word.clone();
        if let Some(at) = word.text.find(mark) {
            word.mark_unknown_from(at, expansion);
        }
        word
    };
    words.iter().map(fill).collect()
}

/// Which of the words of a `journal` command is its subcommand.
pub(crate) fn journal_subcommand(words: &[Word]) -> Option<usize> {
    next_operand(words, 1)
}

fn next_operand(words: &[Word], mut at: usize) -> Option<usize> {
    while words.get(at)?.text.starts_with('-') {
        at += if lists(JOURNAL_OPTIONS, &words[at].text) { 2 } else { 1 };
    }
    Some(at)
}
