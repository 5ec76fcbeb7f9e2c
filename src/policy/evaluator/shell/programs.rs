//! Programs that run other programs, and variables that change what a program runs.

use super::parser::MAX_WORDS;
use super::script::{Action, CommandKind, Script, Word};

/// A program whose arguments are options, some operands, and then a command.
struct Wrapper {
    name: &'static str,
    kind: CommandKind,
    /// Options that stand alone. One that is in neither list makes the command opaque.
    flags: &'static str,
    /// Options that take a value.
    valued: &'static str,
    operands: usize,
}

/// A wrapper that needs no permission of its own.
const fn transparent(name: &'static str, flags: &'static str, valued: &'static str) -> Wrapper {
    Wrapper { name, kind: CommandKind::Wrapper, flags, valued, operands: 0 }
}

/// A wrapper that does something itself, and so is judged like any program too.
const fn judged(name: &'static str, flags: &'static str, valued: &'static str) -> Wrapper {
    Wrapper { kind: CommandKind::Program, ..transparent(name, flags, valued) }
}

#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    transparent("builtin", "", ""),
    transparent("command", "-p", ""),
    transparent("env", "- -i -v --ignore-environment", "-u --unset -C --chdir"),
    transparent("exec", "-c -l", ""),
    transparent("ionice", "-t --ignore", "-c --class -n --classdata"),
    transparent("nice", "", "-n --adjustment"),
    transparent("nohup", "", ""),
    transparent("setsid", "-c -f -w --ctty --fork --wait", ""),
    transparent("stdbuf", "", "-i -o -e --input --output --error"),
    transparent("time", "-p -v --portability --verbose", "-f --format"),
    Wrapper {
        operands: 1,
        ..transparent("timeout", "-v --verbose --foreground --preserve-status", "-k --kill-after -s --signal")
    },
    judged("busybox", "", ""),
    judged("caffeinate", "-d -i -m -s -u", "-t -w"),
    judged("doas", "-n", "-u"),
    judged("strace", "-c -f -t", "-e -o -s"),
    judged("sudo", "-b -E -H -n -S --non-interactive --preserve-env", "-g --group -u --user"),
    judged("xargs", "-0 -r -t -x --null --no-run-if-empty", "-a -d -E -I -L -n -P -s --max-args"),
    Wrapper { operands: 1, ..judged("chrt", "-b -f -i -o -r", "") },
    Wrapper { operands: 1, ..judged("flock", "-n -o -s -x --nonblock", "-E -w --timeout") },
    Wrapper { operands: 1, ..judged("taskset", "-a -c", "") },
];

const SHELLS: &str = "sh ash bash dash ksh zsh";
/// These programs run commands in ways that this module does not follow.
const OPAQUE_PROGRAMS: &str =
    "alias chroot csh fish hash nsenter parallel runuser script su tcsh unshare watch";
const SYSTEM_FOLDERS: [&str; 3] = ["", "/bin/", "/usr/bin/"];

/// Prefixes, suffixes and whole names of the variables that choose or load code.
const CODE_PREFIXES: &str = "BASH DYLD_ GIT_ LD_ PERL PS4 PYTHON RUBY RUSTC XDG_ ZDOTDIR";
const CODE_SUFFIXES: &str =
    "ASKPASS BROWSER CMD COMMAND EDITOR HOME JOURNAL OPTIONS OPTS PAGER PATH RUNNER SHELL WRAPPER";
const CODE_NAMES: &str = "CC CXX ENV IFS LESSOPEN MAKEFLAGS RUSTFLAGS VISUAL path";

/// The options of `journal` that take a value, in the subcommands that a tool may run.
const JOURNAL_OPTIONS: &str = "--journal --root --policy --mode --session --agent --user \
                      --id --timeout --wait --failed-on --done-if --retry-if --settle \
                      --state --tool --since --until --grep --path --html --head --name";

/// Whether a space-separated list contains `word`.
fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|item| item == word)
}

impl Script {
    /// Reads a simple command, and those that it runs in turn.
    pub(super) fn run(&mut self, words: &[Word]) {
        if words.len() > MAX_WORDS {
            self.opaque(Word::show(words), "it has too many arguments");
            return self.run(&[&words[..MAX_WORDS - 1], &[Word::unknown("…")]].concat());
        }
        let Some(program) = words.first() else { return };
        let name = program.file_name().to_lowercase();
        // `./env` could be any program.
        let folder = program.text.strip_suffix(&name);
        let is_system_program = folder.is_some_and(|folder| SYSTEM_FOLDERS.contains(&folder));
        let record = |script: &mut Self, kind, own| {
            let kind = if is_system_program { kind } else { CommandKind::Program };
            script.push(Action::Run { words: words.to_vec(), kind, own });
        };
        let is_lookup =
            name == "command" && words.get(1).is_some_and(|it| lists("-v -V", &it.text));
        let read = if let Some(wrapper) = WRAPPERS.iter().find(|it| it.name == name && !is_lookup) {
            let start = wrapper.command_start(words);
            match start.filter(|&start| start < words.len()) {
                Some(start) => record(self, wrapper.kind, start),
                None => record(self, CommandKind::Program, words.len()),
            }
            start.map(|start| self.wrapped(&name, words.split_at(start)))
        } else if lists(SHELLS, &name) {
            let input = shell_input(words);
            if let Some(ShellInput::Line(at)) = input {
                record(self, CommandKind::Wrapper, at);
                self.evaluate(&words[at..=at]);
            } else {
                record(self, CommandKind::Program, words.len());
            }
            input.map(drop)
        } else {
            record(self, CommandKind::Program, words.len());
            self.program_specific(&name, words);
            (program.is_known() && !lists(OPAQUE_PROGRAMS, &name)).then_some(())
        };
        if read.is_none() {
            self.opaque(Word::show(words), "the command that it leads to cannot be read from it");
        }
    }

    /// An assignment that changes what programs run is judged as a command of its own.
    pub(super) fn assign(&mut self, assignment: &Word) {
        let name = assignment.text.split(['=', '+', '[']).next().unwrap_or_default();
        self.folder_unknown |= name == "CDPATH";
        if lists(CODE_NAMES, name)
            || CODE_PREFIXES.split(' ').any(|start| name.starts_with(start))
            || CODE_SUFFIXES.split(' ').any(|end| name.ends_with(end))
        {
            let words = vec![Word::known("export"), assignment.clone()];
            self.push(Action::Run { words, kind: CommandKind::Program, own: 1 });
        }
    }

    fn wrapped(&mut self, name: &str, (own, command): (&[Word], &[Word])) {
        let mut command = command.to_vec();
        let value_of = |short: &str, long: &str| {
            let mut words = own.iter().enumerate().rev();
            words.find_map(|(n, word)| {
                let joined = word.text.strip_prefix(short).or(word.text.strip_prefix(long))?;
                match joined.trim_start_matches('=') {
                    "" => own.get(n + 1).cloned(),
                    value => Some(Word::known(value)),
                }
            })
        };
        match name {
            "env" | "sudo" => {
                own.iter().filter(|word| word.text.contains('=')).for_each(|it| self.assign(it));
                value_of("-C", "--chdir").iter().for_each(|to| self.change_folder(Some(to)));
            }
            "xargs" if !command.is_empty() => match value_of("-I", "--replace") {
                Some(mark) => command = filled_in(&command, &mark.text),
                None => command.push(Word::unknown("…")),
            },
            "flock" if command.first().is_some_and(|word| lists("-c --command", &word.text)) => {
                return self.evaluate(&command[1..]);
            }
            _ => {}
        }
        self.nested_command(&command);
    }

    fn program_specific(&mut self, name: &str, words: &[Word]) {
        let operands = || words[1..].iter().filter(|word| !lists("-- -L -P", &word.text));
        match name {
            "cd" | "pushd" => self.change_folder(operands().next()),
            "eval" => match &words[1..] {
                [first, line @ ..] if first.text == "--" => self.evaluate(line),
                line => self.evaluate(line),
            },
            "trap" => operands().take(1).for_each(|line| self.evaluate(std::slice::from_ref(line))),
            "find" => {
                let starts = |word: &Word| lists("-exec -execdir -ok -okdir", &word.text);
                self.folder_unknown |=
                    words.iter().any(|word| lists("-execdir -okdir", &word.text));
                for clause in words.split(starts).skip(1) {
                    let ends = |n: &usize| {
                        let text = |n: usize| clause[n].text.as_str();
                        text(*n) == ";" || (text(*n) == "+" && *n > 0 && text(n - 1) == "{}")
                    };
                    let end = (0..clause.len()).find(ends).unwrap_or(clause.len());
                    self.nested_command(&filled_in(&clause[..end], "{}"));
                }
            }
            "journal" => self.journal(words),
            _ => {}
        }
    }

    fn nested_command(&mut self, words: &[Word]) {
        self.nested(|| Word::show(words), |script| script.run(words));
    }

    /// Reads words that a shell will parse as a command line.
    fn evaluate(&mut self, words: &[Word]) {
        let line = words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
        if !words.iter().all(Word::is_known) {
            self.opaque(&line, "an expansion becomes part of a command line");
        }
        self.line(&line);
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
                        Some(("--done-if" | "--retry-if", line)) => self.line(line),
                        None if lists("--done-if --retry-if", &word.text) => {
                            self.evaluate(own.get(n + 1..n + 2).unwrap_or_default());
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

impl Wrapper {
    /// The index at which the wrapped command starts, or `None` if the text does not show it.
    fn command_start(&self, words: &[Word]) -> Option<usize> {
        let mut at = 1;
        while let Some(option) = words.get(at).map(|word| word.text.as_str()) {
            let name = match option.starts_with("--") {
                true => option.split('=').next(),
                false => option.get(..2),
            };
            let is_priority = self.name == "nice" && option.parse::<i32>().is_ok();
            at += match option {
                "--" => {
                    at += 1;
                    break;
                }
                _ if !option.starts_with('-') => break,
                _ if lists(self.valued, option) => 2,
                _ if lists(self.flags, option) || is_priority => 1,
                _ if name.is_some_and(|name| lists(self.valued, name)) => 1,
                _ => return None,
            };
        }
        at += self.operands;
        while lists("env sudo", self.name) && words.get(at).is_some_and(|it| it.text.contains('='))
        {
            at += 1;
        }
        let at = at.min(words.len());
        // An expansion may be several words, and the command one of them.
        words[..at].iter().all(Word::is_known).then_some(at)
    }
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
fn filled_in(words: &[Word], mark: &str) -> Vec<Word> {
    let fill = |word: &Word| match word.text.contains(mark) {
        true => Word::unknown(&word.text),
        false => word.clone(),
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
