//! Reads a line for `cmd`. Each of its own commands is judged as the Unix command that does the same.

use super::plain_line::{
    Argument, Stage, Token, Tokens, for_program, renamed, unix_command, with_wildcards,
};
use super::script::{Action, Script};
use super::wrappers::lists;
use crate::policy::Dialect;
use crate::policy::programs::word::{Expansion, Word};

type Switches = &'static [(char, &'static str)];

/// The names of a command, the Unix command, and the Unix flag for each switch that has one.
#[rustfmt::skip]
const BUILT_IN: [(&str, &str, Switches); 14] = [
    ("cd chdir", "cd", &[]),
    ("copy", "cp", &[('y', "-f")]),
    ("del erase", "rm", &[('s', "-r"), ('f', "-f"), ('q', "-f")]),
    ("dir", "ls", &[('s', "-R")]),
    ("echo", "echo", &[]),
    ("exit", "exit", &[]),
    ("md mkdir", "mkdir", &[]),
    ("move", "mv", &[('y', "-f")]),
    ("popd", "popd", &[]),
    ("pushd", "pushd", &[]),
    ("rd rmdir", "rmdir", &[]),
    ("ren rename", "mv", &[]),
    ("type", "cat", &[]),
    ("ver", "uname", &[]),
];

/// These run other commands, or change how the rest of the line is read.
const NOT_FOLLOWED: &str = "assoc call doskey dpath else for ftype goto if path rem setlocal start";

const IS_CODE: &str = "it has more of cmd's syntax than plain commands";

impl Script {
    pub(super) fn cmd_line(&mut self, line: &str) {
        self.has_cmd_line = true;
        self.plain_line(line, split(line), "nul", Self::cmd_command);
    }

    fn cmd_command(&mut self, stage: Stage<'_>) {
        let Some((first, rest)) = stage.arguments.split_first() else { return };
        let program = first.word.text.trim_start_matches('@');
        // No space is needed after one of its own commands, as in `cd..` and `del/q`.
        let end = program.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(program.len());
        let is_whole = program[end..].chars().next().is_none_or(|c| "./\\:+[],;=".contains(c));
        let name = program[..end].to_lowercase();
        let name = if is_whole && !first.is_string { name.as_str() } else { "" };
        let attached = Argument { word: Word::known(&program[end..]), ..first.clone() };
        let arguments = Some(&attached).filter(|_| end < program.len()).into_iter().chain(rest);
        let arguments = Vec::from_iter(arguments.cloned());
        let words = Vec::from_iter(arguments.iter().map(|it| it.word.clone()));
        let written = [&[Word::known(name)][..], &words].concat();
        // `copy.bat` is that file if there is one.
        let may_be_a_file = name != "echo"
            && program[end..].contains(char::is_alphanumeric)
            && !program[end..].starts_with('/');
        let built_in = BUILT_IN.iter().find(|(names, ..)| lists(names, name));
        let is_own = built_in.is_some() || name == "set" || lists(NOT_FOLLOWED, name);
        if !first.word.is_known() || (is_own && may_be_a_file) {
            self.not_plain(&first.word.text, IS_CODE);
        }
        match built_in {
            Some((_, unix, flags)) => self.cmd_built_in(unix, flags, &arguments, written),
            None if name == "set" => self.cmd_set(&written),
            None if is_own => self.cmd_keyword(&written),
            None => {
                if program.is_empty()
                    || program.ends_with(':')
                    || (!first.is_string && program.contains(['/', ',', ';', '=']))
                {
                    self.not_plain(program, IS_CODE);
                }
                let name = program
                    .split([',', ';', '='])
                    .find(|it| !it.is_empty())
                    .filter(|_| !first.is_string);
                let rest = rest.iter().map(|it| for_program(&it.word));
                self.run(&Vec::from_iter(
                    [Word::known(name.unwrap_or(program))].into_iter().chain(rest),
                ));
            }
        }
    }

    fn cmd_built_in(
        &mut self,
        unix: &str,
        flags: &[(char, &str)],
        arguments: &[Argument],
        written: Vec<Word>,
    ) {
        if unix == "echo" {
            return self.run(&written);
        }
        let (switches, mut paths) =
            switches_and_paths(arguments, if unix == "cp" { ",;=+" } else { ",;=" });
        if arguments.iter().any(|it| it.has_quotes && !it.is_string) {
            self.not_plain(Word::show(&written), "a quote starts inside a word");
        }
        let has = |letter: char| switches.contains(letter);
        let mut start = vec![unix];
        start.extend(flags.iter().filter(|(letter, _)| has(*letter)).map(|(_, flag)| *flag));
        start.dedup();
        match (written[0].text.as_str(), &paths[..]) {
            ("rd" | "rmdir", _) if has('s') => {
                start = ["rm", "-r", "-f"][..2 + usize::from(has('q'))].into()
            }
            // It deletes the name in every folder below.
            ("del" | "erase", _) if has('s') => paths.push(Word::unknown("…")),
            ("ren" | "rename", [path, name]) => paths[1] = renamed(path, name),
            ("copy" | "move", [_]) => paths.push(Word::known(".")),
            ("cd" | "chdir", []) => start = vec!["pwd"],
            // A folder's name needs no quotes here.
            ("cd" | "chdir" | "pushd", [_, _, ..]) => {
                paths = vec![Word::unknown(Word::show(&paths))]
            }
            _ => {}
        }
        // Given a folder, these two take the files in it.
        let sources = if unix == "cp" { paths.len().saturating_sub(1).max(1) } else { usize::MAX };
        let folders = paths.iter().take(sources).filter(|it| lists("cp rm", unix) && it.is_known());
        for folder in folders {
            let files = with_wildcards(&Word::known(format!("{}/*", folder.text)), "*");
            match unix {
                "rm" => self.also_does(&["rm"], vec![files]),
                _ => self.push(Action::Read(files)),
            }
        }
        let stays_on_drive =
            unix == "cd" && !has('d') && paths.iter().any(|it| it.text.contains(':'));
        self.run_as(
            &unix_command(start.into_iter().map(Word::known).collect(), paths),
            vec![written],
        );
        if stays_on_drive {
            self.folder = None;
        }
    }

    fn cmd_set(&mut self, written: &[Word]) {
        match written {
            [_, one] if one.known_start().contains('=') && !one.text.starts_with(['/', ' ']) => {
                self.set_for_programs(one);
            }
            _ => self.not_plain(Word::show(written), IS_CODE),
        }
    }

    /// Any of the later words may start a command, as in `if exist a del a`.
    fn cmd_keyword(&mut self, written: &[Word]) {
        self.not_plain(Word::show(written), IS_CODE);
        if self.guesses == 0 {
            self.guesses += 1;
            for start in (1..written.len()).take(8) {
                self.in_subshell(|script| script.evaluate_in(Dialect::Cmd, &written[start..]));
            }
            self.guesses -= 1;
        }
    }
}

/// The first letter of each switch, and the paths. Outside quotes, `separators` are like spaces.
fn switches_and_paths(arguments: &[Argument], separators: &str) -> (String, Vec<Word>) {
    let (mut switches, mut paths) = (String::new(), Vec::new());
    for argument in arguments {
        if argument.has_quotes || !argument.word.is_known() {
            paths.push(path(&argument.word));
            continue;
        }
        for piece in argument.word.text.split(|c| separators.contains(c)) {
            let mut parts = piece.split('/');
            let before = parts.next().unwrap_or_default();
            switches.extend(parts.filter_map(|it| {
                it.to_lowercase().chars().next().filter(|_| before.is_empty() || it.len() == 1)
            }));
            // `a/b` is the path `a` with a switch to some commands, and one path to others.
            let mut readings = if before.is_empty() { Vec::new() } else { vec![piece] };
            readings.extend(Some(before).filter(|it| {
                !it.is_empty() && piece.len() == it.len() + "/s".len() && *it != piece
            }));
            paths.extend(readings.into_iter().map(|it| path(&Word::known(it))));
        }
    }
    (switches, paths)
}

/// A wildcard also matches a file's short 8.3 name, and `*.*` matches every name.
fn path(word: &Word) -> Word {
    let mut path = with_wildcards(word, "*?");
    if path.expansion == Expansion::Glob && path.text.ends_with("*.*") {
        path.text.truncate(path.text.len() - ".*".len());
    }
    if path.text.contains(['<', '>']) || (!path.is_known() && path.text.contains(['~', '?'])) {
        path.mark_unknown_from(0, Expansion::AnyWords);
    }
    path
}

fn split(line: &str) -> Tokens {
    let (mut tokens, mut chars, mut is_quoted) =
        (Tokens::default(), line.chars().peekable(), false);
    // A variable is filled in before the line is split, so its value can hold more commands. With
    // `!` that is so only in a pipeline, each part of which gets a `cmd` of its own.
    if line.matches('%').count() > 1 || (line.contains('!') && line.replace("||", "").contains('|'))
    {
        tokens.doubt("a variable becomes part of the line");
    }
    if line.contains("\\\"") {
        tokens.doubt("cmd and its programs differ over whether `\\\"` ends a quote");
    }
    while let Some(c) = chars.next() {
        match c {
            '"' => {
                let starts_word = tokens.open.is_none();
                let argument = tokens.argument();
                (argument.is_string, argument.has_quotes) =
                    (argument.is_string || starts_word, true);
                if is_quoted && chars.peek() == Some(&'"') {
                    tokens.doubt("programs differ over two quotes in a row");
                }
                is_quoted = !is_quoted;
            }
            '!' => tokens.push_unknown("!"),
            '\n' | '\r' => {
                is_quoted = false;
                tokens.give_up_command("it has several lines");
            }
            _ if c.is_control() && c != '\t' => tokens.doubt("it has a control character"),
            _ if is_quoted => tokens.argument().word.text.push(c),
            ' ' | '\t' => tokens.end_argument(),
            '&' if chars.next_if_eq(&'&').is_some() => tokens.push(Token::And),
            '&' => tokens.push(Token::Then),
            '|' if chars.next_if_eq(&'|').is_some() => tokens.push(Token::Or),
            '|' => tokens.push(Token::Pipe),
            '<' | '>' => {
                let is_stream = |it: &mut Argument| {
                    !it.has_quotes && matches!(it.word.text.as_bytes(), [b'0'..=b'9'])
                };
                tokens.open.take_if(is_stream);
                tokens.end_argument();
                chars.next_if_eq(&'>');
                match chars.next_if_eq(&'&') {
                    Some(_) if chars.next_if(char::is_ascii_digit).is_some() => {}
                    Some(_) => tokens.give_up_command(IS_CODE),
                    None => tokens.push(if c == '>' { Token::Output } else { Token::Input }),
                }
            }
            '(' | ')' => tokens.give_up_command(IS_CODE),
            '^' => tokens.doubt("it has a `^` outside quotes"),
            // These end the file's name in a redirect.
            ',' | ';' | '=' if matches!(tokens.last(), Some(Token::Output | Token::Input)) => {
                tokens.doubt(IS_CODE);
                tokens.end_argument();
            }
            _ if c.is_whitespace() => {
                tokens.doubt("it has an unusual space");
                tokens.end_argument();
            }
            _ => tokens.argument().word.text.push(c),
        }
    }
    if is_quoted {
        tokens.doubt("a quote is not closed");
    }
    tokens
}
