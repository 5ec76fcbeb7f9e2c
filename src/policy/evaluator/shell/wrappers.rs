//! Programs that run other programs, and variables that change what a program runs.

use super::limits::MOST_WORDS;
use super::{Action, Role, Script, Word};

/// A program whose arguments are options, some operands, and then a command.
struct Wrapper {
    name: &'static str,
    role: Role,
    /// Options that stand alone. One that is in neither list makes the command opaque.
    flags: &'static str,
    /// Options that take a value.
    valued: &'static str,
    operands: usize,
}

/// A wrapper that needs no permission of its own.
const fn plain(name: &'static str, flags: &'static str, valued: &'static str) -> Wrapper {
    Wrapper { name, role: Role::Wrapper, flags, valued, operands: 0 }
}

/// A wrapper that does something itself, and so is judged like any program too.
const fn active(name: &'static str, flags: &'static str, valued: &'static str) -> Wrapper {
    Wrapper { role: Role::Program, ..plain(name, flags, valued) }
}

#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    plain("builtin", "", ""),
    plain("command", "-p", ""),
    plain("env", "- -i -v --ignore-environment", "-u --unset -C --chdir"),
    plain("exec", "-c -l", ""),
    plain("ionice", "-t --ignore", "-c --class -n --classdata"),
    plain("nice", "", "-n --adjustment"),
    plain("nohup", "", ""),
    plain("setsid", "-c -f -w --ctty --fork --wait", ""),
    plain("stdbuf", "", "-i -o -e --input --output --error"),
    plain("time", "-p -v --portability --verbose", "-f --format"),
    Wrapper {
        operands: 1,
        ..plain("timeout", "-v --verbose --foreground --preserve-status", "-k --kill-after -s --signal")
    },
    active("busybox", "", ""),
    active("caffeinate", "-d -i -m -s -u", "-t -w"),
    active("doas", "-n", "-u"),
    active("strace", "-c -f -t", "-e -o -s"),
    active("sudo", "-b -E -H -n -S --non-interactive --preserve-env", "-g --group -u --user"),
    active("xargs", "-0 -r -t -x --null --no-run-if-empty", "-a -d -E -I -L -n -P -s --max-args"),
    Wrapper { operands: 1, ..active("chrt", "-b -f -i -o -r", "") },
    Wrapper { operands: 1, ..active("flock", "-n -o -s -x --nonblock", "-E -w --timeout") },
    Wrapper { operands: 1, ..active("taskset", "-a -c", "") },
];

const SHELLS: &str = "sh ash bash dash ksh zsh";
/// These run commands in ways that are not followed.
const UNREAD: &str =
    "alias chroot csh fish hash nsenter parallel runuser script su tcsh unshare watch";
const SYSTEM_FOLDERS: [&str; 3] = ["", "/bin/", "/usr/bin/"];

/// Starts and ends of the names of variables that choose or load code.
const CODE_PREFIXES: &str = "BASH DYLD_ GIT_ LD_ PERL PS4 PYTHON RUBY RUSTC XDG_ ZDOTDIR";
const CODE_SUFFIXES: &str =
    "ASKPASS BROWSER CMD COMMAND EDITOR HOME JOURNAL OPTIONS OPTS PAGER PATH RUNNER SHELL WRAPPER";
const CODE_NAMES: &str = "CC CXX ENV IFS LESSOPEN MAKEFLAGS RUSTFLAGS VISUAL path";

/// Whether a list with spaces between its items has `word`.
pub(super) fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|item| item == word)
}

impl Script {
    /// Reads a simple command, and those that it runs in turn.
    pub(super) fn run(&mut self, words: &[Word]) {
        if words.len() > MOST_WORDS {
            self.opaque(Word::show(words), "it has too many arguments");
            return self.run(&[&words[..MOST_WORDS - 1], &[Word::unknown("…")]].concat());
        }
        let Some(program) = words.first() else { return };
        let name = program.file_name().to_lowercase();
        // `./env` is whatever somebody put there.
        let folder = program.text.strip_suffix(&name);
        let is_genuine = folder.is_some_and(|folder| SYSTEM_FOLDERS.contains(&folder));
        let record = |script: &mut Self, role, own| {
            let role = if is_genuine { role } else { Role::Program };
            script.push(Action::Run { words: words.to_vec(), role, own });
        };
        let is_lookup = name == "command" && words.get(1).is_some_and(|it| has("-v -V", &it.text));
        let read = if let Some(wrapper) = WRAPPERS.iter().find(|it| it.name == name && !is_lookup) {
            let start = wrapper.command_start(words);
            match start.filter(|&start| start < words.len()) {
                Some(start) => record(self, wrapper.role, start),
                None => record(self, Role::Program, words.len()),
            }
            start.map(|start| self.wrapped(&name, words.split_at(start)))
        } else if has(SHELLS, &name) {
            let input = shell_input(words);
            match input {
                Some(Input::Line(at)) => record(self, Role::Wrapper, at),
                Some(Input::File) | None => record(self, Role::Program, words.len()),
            }
            if let Some(Input::Line(at)) = input {
                self.evaluate(&words[at..=at]);
            }
            input.map(drop)
        } else {
            record(self, Role::Program, words.len());
            self.special(&name, words);
            (program.is_known() && !has(UNREAD, &name)).then_some(())
        };
        if read.is_none() {
            self.opaque(Word::show(words), "the command that it leads to cannot be read from it");
        }
    }

    /// An assignment that changes what programs run is judged as a command of its own.
    pub(super) fn assign(&mut self, assignment: &Word) {
        let name = assignment.text.split(['=', '+', '[']).next().unwrap_or_default();
        self.is_lost |= name == "CDPATH";
        if has(CODE_NAMES, name)
            || CODE_PREFIXES.split(' ').any(|start| name.starts_with(start))
            || CODE_SUFFIXES.split(' ').any(|end| name.ends_with(end))
        {
            let words = vec![Word::known("export"), assignment.clone()];
            self.push(Action::Run { words, role: Role::Program, own: 1 });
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
            "flock" if command.first().is_some_and(|word| has("-c --command", &word.text)) => {
                return self.evaluate(&command[1..]);
            }
            _ => {}
        }
        self.inner(&command);
    }

    fn special(&mut self, name: &str, words: &[Word]) {
        let operands = || words[1..].iter().filter(|word| !has("-- -L -P", &word.text));
        match name {
            "cd" | "pushd" => self.change_folder(operands().next()),
            "eval" => match &words[1..] {
                [first, line @ ..] if first.text == "--" => self.evaluate(line),
                line => self.evaluate(line),
            },
            "trap" => operands().take(1).for_each(|line| self.evaluate(std::slice::from_ref(line))),
            "find" => {
                let starts = |word: &Word| has("-exec -execdir -ok -okdir", &word.text);
                self.is_lost |= words.iter().any(|word| has("-execdir -okdir", &word.text));
                for clause in words.split(starts).skip(1) {
                    let ends = |n: &usize| {
                        let text = |n: usize| clause[n].text.as_str();
                        text(*n) == ";" || (text(*n) == "+" && *n > 0 && text(n - 1) == "{}")
                    };
                    let end = (0..clause.len()).find(ends).unwrap_or(clause.len());
                    self.inner(&filled_in(&clause[..end], "{}"));
                }
            }
            "journal" => self.journal(words),
            _ => {}
        }
    }

    pub(super) fn inner(&mut self, words: &[Word]) {
        self.nested(|| Word::show(words), |script| script.run(words));
    }

    /// Reads words that a shell will take for a line.
    pub(super) fn evaluate(&mut self, words: &[Word]) {
        let line = words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
        if !words.iter().all(Word::is_known) {
            self.opaque(&line, "an expansion becomes part of a command line");
        }
        self.line(&line);
    }
}

impl Wrapper {
    /// Where the command starts, or `None` if there is no telling.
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
                _ if has(self.valued, option) => 2,
                _ if has(self.flags, option) || is_priority => 1,
                _ if name.is_some_and(|name| has(self.valued, name)) => 1,
                _ => return None,
            };
        }
        at += self.operands;
        while has("env sudo", self.name) && words.get(at).is_some_and(|it| it.text.contains('=')) {
            at += 1;
        }
        let at = at.min(words.len());
        // An expansion may be several words, and the command one of them.
        words[..at].iter().all(Word::is_known).then_some(at)
    }
}

#[derive(Clone, Copy)]
enum Input {
    /// The word at this place.
    Line(usize),
    File,
}

/// What a shell is to run. `None` if that is its standard input, or there is no telling.
fn shell_input(words: &[Word]) -> Option<Input> {
    let (mut at, mut has_line) = (1, false);
    loop {
        let word = words.get(at)?;
        let is_operand = !word.text.starts_with(['-', '+']) || words[at - 1].text == "--";
        match word.text.as_str() {
            _ if is_operand && has_line => return Some(Input::Line(at)),
            _ if !word.is_known() => return None,
            file if is_operand => {
                let is_stream = file.starts_with("/dev/") || file.starts_with("/proc/");
                return (!is_stream).then_some(Input::File);
            }
            "--version" | "--help" => return Some(Input::File),
            "--" | "--login" | "--noprofile" | "--norc" | "--posix" => {}
            option if option.len() > 1 && option[1..].chars().all(|c| "ceflnouvx".contains(c)) => {
                has_line |= option.contains('c');
                for _ in option.matches('o') {
                    at += 1;
                    let setting = words.get(at)?;
                    has("errexit noglob nounset pipefail xtrace", &setting.text).then_some(())?;
                }
            }
            _ => return None,
        }
        at += 1;
    }
}

/// The words of a command in which `mark` stands for text that is found as it runs.
fn filled_in(words: &[Word], mark: &str) -> Vec<Word> {
    let fill = |word: &Word| match word.text.contains(mark) {
        true => Word::unknown(&word.text),
        false => word.clone(),
    };
    words.iter().map(fill).collect()
}
