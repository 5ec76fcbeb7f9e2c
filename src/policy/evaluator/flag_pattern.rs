//! Matches a rule that asks or denies against a command as its program reads it. The rule's own
//! words are read the same way, so the order, bundling and spelling of flags make no difference.

use once_cell::race::OnceBox;

use super::conditions::{Match, widen_if};
use crate::error::Result;
use crate::policy::pattern::{Pattern, matches_in_order};
use crate::policy::programs::{
    Expansion, Flag, Invocation, Reading, Word, plain_path, signal_number,
};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// One alternative of a rule's `command`.
#[derive(Debug)]
pub(super) struct FlagPattern {
    program: Pattern,
    /// With the program first.
    words: Vec<String>,
    /// Kept if it is the same for every command.
    parsed: OnceBox<Wanted>,
}

/// What a command must have.
#[derive(Debug)]
struct Wanted {
    subcommand: Vec<String>,
    flags: Vec<(Flag, Option<Pattern>)>,
    /// Flags written with a wildcard, such as `--force*`.
    flag_globs: Vec<Pattern>,
    /// `None` is a `*` that stands alone.
    operands: Vec<Option<Pattern>>,
    has_unknown_flag: bool,
}

impl FlagPattern {
    pub(super) fn new(words: Vec<String>) -> Result<Self> {
        let program = widen_if(true, Pattern::for_word(&words[0])?)?;
        Ok(Self { program, words, parsed: OnceBox::new() })
    }

    /// Whether it has flags, and names nothing else but a program and its subcommand. If so, this
    /// match alone decides.
    pub(super) fn is_only_about_flags(&self) -> bool {
        let Some(first_flag) = self.words.iter().position(|word| is_flag(word)) else {
            return false;
        };
        let mut start =
            self.words[..first_flag].iter().skip_while(|word| !word.contains(WILDCARDS));
        first_flag > 0
            && start.all(|word| word == "*")
            && self.words[first_flag..].iter().all(|word| word == "*" || is_flag(word))
    }

    pub(super) fn test(&self, reading: &Reading) -> Match {
        let (command, program) = (&reading.command, &reading.words[0]);
        if !program.is_known() && !self.program.matches(&command.program) {
            return Match::Maybe;
        }
        if !self.program.matches(&command.program) && !self.program.matches(&program.text) {
            return Match::No;
        }
        // All that `git checkout -- *` says is in the dashes.
        let is_dashes = |word: &str| word == "--";
        if self.words.windows(2).any(|pair| is_dashes(&pair[0]) && pair[1] == "*")
            && !reading.words.iter().any(|word| is_dashes(&word.text))
        {
            return Match::No;
        }
        let parse = || Wanted::parse(&command.program, &self.words[1..]);
        let mut other;
        let mut wanted = match self.program.is_literal() {
            true => self.parsed.get_or_init(|| Box::new(parse())),
            false => {
                other = parse();
                &other
            }
        };
        // A `*` for the program also stands for a subcommand.
        let named = wanted.subcommand.iter().take_while(|it| !it.contains(WILDCARDS)).count();
        let mut matched = if reading.is_certain { Match::Yes } else { Match::Maybe };
        for (n, name) in wanted.subcommand.iter().enumerate().filter(|(_, name)| *name != "*") {
            let own = command.subcommand.get(n).zip(command.subcommand_at.get(n));
            match own {
                Some((own, _)) if own.eq_ignore_ascii_case(name) => {}
                Some((own, _)) if n >= named && glob(name).is_some_and(|it| it.matches(own)) => {}
                _ if hides_the_subcommand(reading, n) => return Match::Maybe,
                _ => return Match::No,
            }
        }
        // Which flags there are depends on the subcommand, so a `*` is filled in with the command's.
        if named < command.subcommand.len() {
            if hides_the_subcommand(reading, named) {
                matched = Match::Maybe;
            }
            let is_open = named < wanted.subcommand.len();
            if !is_open && wanted.flags.is_empty() && wanted.flag_globs.is_empty() {
                return Match::No;
            }
            other = Wanted::parse(&command.program, &self.with_subcommand_of(command));
            wanted = &other;
        }
        let flags =
            wanted.flags.iter().map(|(flag, value)| has_flag(reading, flag, value.as_ref()));
        let globs = wanted.flag_globs.iter().map(|glob| has_flag_like(reading, glob));
        flags.chain(globs).fold(matched, Match::min).min(wanted.has_operands(reading))
    }

    fn with_subcommand_of(&self, command: &Invocation) -> Vec<String> {
        let own =
            Invocation::parse(&[std::slice::from_ref(&command.program), &self.words[1..]].concat());
        let start = own.subcommand_at.first().copied().unwrap_or(self.words.len());
        let end = own.subcommand_at.last().map_or(start, |at| at + 1);
        let (before, mut after) = (&self.words[1..start], &self.words[end..]);
        let between = (start..end).filter(|at| !own.subcommand_at.contains(at));
        let between: Vec<_> = between.map(|at| self.words[at].clone()).collect();
        // In `git * push --force`, the `*` stands for the flags before the subcommand.
        for name in &command.subcommand {
            after = after.split_first().filter(|it| it.0 == name).map_or(after, |it| it.1);
        }
        let is_open = own.subcommand.last().is_some_and(|it| it.ends_with('*'));
        let rest = if is_open { vec!["*".to_owned()] } else { Vec::new() };
        match own.flags.iter().any(|flag| flag.at < start && !flag.is_listed()) {
            true => [&command.subcommand[..], before, &between, &rest, after].concat(),
            false => [before, &command.subcommand[..], &between, &rest, after].concat(),
        }
    }
}

impl Wanted {
    fn parse(program: &str, words: &[String]) -> Self {
        let is_glob = |word: &&String| {
            is_flag(word) && word.split('=').next().is_some_and(|name| name.contains(WILDCARDS))
        };
        let plain = words.iter().filter(|word| !is_glob(word)).map(String::as_str);
        let own = Invocation::parse(&[program].into_iter().chain(plain).collect::<Vec<_>>());
        // In `docker run * --privileged`, the `*` is not meant to end the flags.
        if own.operands.first().is_some_and(|it| it == "*")
            && own.operands.iter().any(|it| is_flag(it))
            && own.passes_arguments_on()
        {
            let mut rest = words.to_vec();
            let mut plain = (0..words.len()).filter(|&n| !is_glob(&&words[n]));
            rest.remove(plain.nth(own.operands_at[0] - 1).expect("the operand is one of them"));
            return Self::parse(program, &rest);
        }
        let operand = |word: &String| (word != "*").then(|| glob(plain_path(word))).flatten();
        let with_value = |flag: &Flag| (flag.clone(), flag.value.as_deref().and_then(glob));
        Self {
            flags: own.flags.iter().map(with_value).collect(),
            flag_globs: words.iter().filter(is_glob).filter_map(|word| glob(word)).collect(),
            operands: own.operands.iter().map(operand).collect(),
            has_unknown_flag: own.has_unknown_flag,
            subcommand: own.subcommand,
        }
    }

    fn has_operands(&self, reading: &Reading) -> Match {
        let command = &reading.command;
        let operands = command.operands_at.iter().map(|&at| &reading.words[at]);
        let operands: Vec<&Word> = operands.collect();
        let is = |glob: &Pattern, word: &&Word| {
            reading.spellings(&word.text).iter().any(|text| glob.matches(text))
        };
        let has_flags = !self.flags.is_empty() || !self.flag_globs.is_empty();
        let mut wanted = self.operands.iter().flatten();
        let is_found = if self.has_unknown_flag {
            // Either side may have an unknown flag's value among its operands.
            let unknown = command.flags.iter().filter(|flag| !flag.is_listed());
            let values =
                unknown.filter_map(|it| it.value.as_deref().or(reading.words[it.at].text.get(2..)));
            wanted.all(|glob| {
                operands.iter().any(|it| is(glob, it)) || values.clone().any(|it| glob.matches(it))
            })
        } else if has_flags {
            let mut rest = operands.iter();
            wanted.all(|glob| rest.any(|word| is(glob, word)))
        } else {
            matches_in_order(&self.operands, &operands, is)
        };
        if is_found {
            return Match::Yes;
        }
        let may_be = |glob: &Pattern, word: &&Word| {
            is(glob, word)
                || word.expansion == Expansion::AnyWords
                || (!word.is_known() && glob.might_match_from(word.known_start()))
        };
        let may_be_found = match has_flags || operands.iter().any(|word| !word.is_one_word()) {
            true => self
                .operands
                .iter()
                .flatten()
                .all(|glob| operands.iter().any(|it| may_be(glob, it))),
            false => matches_in_order(&self.operands, &operands, may_be),
        };
        let is_in_doubt = may_be_found && !self.operands.is_empty();
        if is_in_doubt { Match::Maybe } else { Match::No }
    }
}

fn has_flag(reading: &Reading, wanted: &Flag, value: Option<&Pattern>) -> Match {
    let command = &reading.command;
    let signal = signal_number(wanted).filter(|_| command.program.contains("kill"));
    let test = |flag: &Flag| {
        if signal.is_some() {
            return (signal == signal_number(flag)).into();
        }
        let is_abbreviated = !flag.is_listed()
            && flag.name.len() > "--".len()
            && flag.name.starts_with("--")
            && wanted.name.starts_with(&flag.name);
        // Case counts between listed flags, such as `-d` and `-D` of `git branch`.
        let named = match flag.is_listed() && wanted.is_listed() {
            true => (flag.name == wanted.name).into(),
            false if flag.name.eq_ignore_ascii_case(&wanted.name) => Match::Yes,
            false if is_abbreviated && wanted.is_listed() => Match::Yes,
            false if is_abbreviated => Match::Maybe,
            false => Match::No,
        };
        let next = reading.words.get(flag.at + 1).filter(|_| !flag.is_listed());
        let (own, word) = match (&flag.value, next) {
            (None, Some(next)) => (next.text.as_str(), next),
            (own, _) => (own.as_deref().unwrap_or_default(), &reading.words[flag.at]),
        };
        named.min(match value {
            Some(glob) if glob.matches(own) => Match::Yes,
            Some(_) if word.is_known() => Match::No,
            Some(_) => Match::Maybe,
            None => Match::Yes,
        })
    };
    command.flags.iter().map(test).fold(hidden_flag(reading), Match::max)
}

fn has_flag_like(reading: &Reading, glob: &Pattern) -> Match {
    let is_like = |flag: &Flag| {
        glob.matches(&reading.words[flag.at].text) && is_flag(&reading.words[flag.at].text)
            || flag.spellings().any(|name| glob.matches(name))
    };
    hidden_flag(reading).max(reading.command.flags.iter().any(is_like).into())
}

/// `Maybe` if an expansion could give any flag.
fn hidden_flag(reading: &Reading) -> Match {
    let command = &reading.command;
    let is_value = |at: usize, word: &Word| {
        let takes_it = |flag: &Flag| flag.at == at && flag.has_plain_name_in(word);
        word.expansion != Expansion::AnyWords && command.flags.iter().any(takes_it)
    };
    let mut words = reading.words.iter().enumerate().take(command.flags_end + 1).skip(1);
    let is_after_dashes = |at: usize| at == command.flags_end && reading.words[at - 1].text == "--";
    match words
        .any(|(at, word)| word.may_hide_a_flag() && !is_value(at, word) && !is_after_dashes(at))
    {
        true => Match::Maybe,
        false => Match::No,
    }
}

/// Whether an expansion could change the word of the subcommand that has this index.
fn hides_the_subcommand(reading: &Reading, n: usize) -> bool {
    let at = reading.command.subcommand_at.get(n).copied();
    let before = &reading.words[..at.unwrap_or(reading.words.len())];
    at.is_some_and(|at| !reading.words[at].is_known())
        || before.iter().any(|word| word.expansion == Expansion::AnyWords)
}

fn is_flag(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-') && word != "--"
}

/// `None` for a piece of a glob that is no glob by itself. It then matches anything.
fn glob(text: &str) -> Option<Pattern> {
    Pattern::for_word(text).and_then(|glob| widen_if(true, glob)).ok()
}
