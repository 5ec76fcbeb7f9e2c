//! A rule's `command`, and whether it matches one simple command.
//!
//! A rule that allows must match word for word, with the program as it is spelled. A rule that asks
//! or denies ("restricts") matches the command's text, and also the command as its program reads it.

use std::cell::OnceCell;

use super::conditions::{Match, widen_if};
use super::flag_pattern::FlagPattern;
use crate::error::{Error, Result};
use crate::policy::pattern::{Pattern, alternatives, matches_in_order};
use crate::policy::platform::{BACKSLASH_HINT, Platform, script_stem};
use crate::policy::programs::{Expansion, Reading, Word};

const MAX_OPTIONS: usize = 16;

#[derive(Debug)]
pub(super) struct CommandPattern {
    /// Its words, with spaces between them.
    plain: Pattern,
    /// The first word, if it is a plain name. Most commands fail on this alone.
    program: Option<String>,
    form: Form,
}

#[derive(Debug)]
enum Form {
    /// The words of each alternative. `None` is a `*` that stands alone.
    Allows(Vec<Vec<Option<Pattern>>>),
    Restricts {
        text: TextPattern,
        /// The text is not always used, since a quoted `--amend` in it looks like the flag.
        needs_text: bool,
        flags: Vec<FlagPattern>,
    },
}

#[derive(Debug)]
struct TextPattern {
    whole: Pattern,
    /// For `ls *`, this is `ls`.
    bare: Option<Pattern>,
}

/// A simple command. The forms that rules match are made when the first rule needs them.
pub(super) struct CommandText<'a> {
    words: &'a [Word],
    /// The program's name, unless it is unknown or a rule may call it by another.
    only_name: Option<&'a str>,
    texts: OnceCell<Texts>,
    readings: OnceCell<Vec<Reading>>,
    /// If `words` is what a command of PowerShell or `cmd` amounts to: that command itself.
    spellings: Vec<CommandText<'a>>,
}

struct Texts {
    /// With spaces between words: as written, and with only the program's name.
    spaced: Vec<String>,
    /// If there is an expansion, the text before it in each `spaced` and `without_options` form.
    known_starts: Option<Vec<String>>,
    /// The forms that skip possible options before a subcommand, as in `tool -x dir clean`.
    without_options: Vec<String>,
}

impl CommandPattern {
    pub(super) fn new(pattern: &str, restricts: bool, platform: Platform) -> Result<Self> {
        let mut words = match platform.is_windows() {
            true => windows_words(pattern, restricts)?,
            false => split_words(pattern)?,
        };
        if restricts && words.len() == 1 && !words[0].ends_with('*') {
            words.push("*".to_owned()); // A deny on `rm` is not about `rm` with no arguments.
        }
        let plain = Pattern::for_word(&words.join(" "))?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let program = Some(words[0].clone()).filter(|name| name.chars().all(is_plain));
        // A rule that allows needs only those braces spelled out that span words.
        let joined = words.join("\0");
        let each = alternatives(&joined, |inside| restricts || inside.contains('\0'));
        let each = each.ok_or_else(|| {
            Error::invalid(
                format!("{pattern:?} has too many alternatives"),
                "split it into several",
            )
        });
        let split = |text: &String| text.split('\0').map(str::to_owned).collect::<Vec<_>>();
        if !restricts {
            let glob = |word: &String| (word != "*").then(|| Pattern::for_word(word)).transpose();
            let each =
                each?.iter().map(|it| split(it).iter().map(glob).collect()).collect::<Result<_>>();
            return Ok(Self { plain, program, form: Form::Allows(each?) });
        }
        let flags = each
            .unwrap_or_default()
            .iter()
            .map(|it| FlagPattern::new(split(it)))
            .collect::<Result<Vec<_>>>()?;
        let needs_text = flags.is_empty() || !flags.iter().all(FlagPattern::is_only_about_flags);
        let glob = |words: &[String]| widen_if(true, Pattern::for_word(&words.join(" "))?);
        let bare = words.split_last().filter(|(last, start)| *last == "*" && !start.is_empty());
        let text =
            TextPattern { whole: glob(&words)?, bare: bare.map(|it| glob(it.1)).transpose()? };
        Ok(Self { plain, program, form: Form::Restricts { text, flags, needs_text } })
    }

    pub(super) fn test(&self, command: &CommandText<'_>) -> Match {
        // Read as the Unix program, PowerShell's `rm -Force` would seem to have the flag `-r`.
        let counts = |other: &&CommandText<'_>| {
            matches!(self.form, Form::Allows(_)) || other.words[0].text != command.words[0].text
        };
        let others = command.spellings.iter().filter(counts).map(|it| self.test_one(it));
        others.fold(self.test_one(command), Match::max)
    }

    fn test_one(&self, command: &CommandText<'_>) -> Match {
        if let (Some(own), Some(name)) = (&self.program, command.only_name)
            && (own.len() != name.len() || !own.eq_ignore_ascii_case(name))
        {
            return Match::No;
        }
        match &self.form {
            Form::Allows(each) => each.iter().any(|words| allows(words, command.words)).into(),
            Form::Restricts { text, flags, needs_text } => {
                let readings = command.readings.get_or_init(|| Reading::all(command.words));
                let by_flags = flags.iter().flat_map(|it| readings.iter().map(|one| it.test(one)));
                let by_text =
                    (*needs_text || readings[0].command.passes_arguments_on()).then(|| {
                        text.test(
                            command.texts.get_or_init(|| Texts::of(command.words, &readings[0])),
                        )
                    });
                by_flags.chain(by_text).max().unwrap_or(Match::No)
            }
        }
    }

    pub(super) fn matches_everything(&self) -> bool {
        self.plain.as_str() == "*"
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        let (own, theirs) = (self.plain.as_str(), other.plain.as_str());
        let takes_more_words = matches!(self.form, Form::Restricts { .. })
            || own.split(' ').any(|word| word == "*")
            || own.split(' ').count() == theirs.split(' ').count();
        (takes_more_words && self.plain.covers(&other.plain))
            || own.strip_suffix(" *") == Some(theirs)
    }
}

/// Whether an allow rule's words match, whatever the expansions in `words` give.
fn allows(pattern: &[Option<Pattern>], words: &[Word]) -> bool {
    matches_in_order(pattern, words, |glob, word| {
        let text = word.text.as_str();
        let is_as_written = match word.expansion {
            Expansion::None | Expansion::Home => true,
            // Every name that it gives matches too.
            Expansion::Glob => {
                !text.contains('{') && !text.contains("/.") && !glob.as_str().contains('?')
            }
            _ => false,
        };
        // `build/*` is not meant to reach `build/../src`.
        let leaves = || text.split('/').any(|name| name == "..") && !glob.as_str().contains("..");
        is_as_written && glob.matches(text) && (glob.is_literal() || !leaves())
    })
}

impl TextPattern {
    fn test(&self, command: &Texts) -> Match {
        let Self { whole, bare } = self;
        let matches = |text: &String| whole.matches(text) || bare.iter().any(|it| it.matches(text));
        // An expansion may also give no word at all.
        let might =
            |start: &String| whole.might_match_from(start) || whole.matches(start.trim_end());
        if command.spaced.iter().any(matches) {
            Match::Yes
        } else if command.without_options.iter().any(matches)
            || command.known_starts.iter().flatten().any(might)
        {
            Match::Maybe
        } else {
            Match::No
        }
    }
}

impl<'a> CommandText<'a> {
    /// `words` is not empty.
    pub(super) fn of(words: &'a [Word]) -> Self {
        let (program, name) = (&words[0], words[0].file_name());
        let is_plain = program.is_known() && program.text.bytes().all(|it| it.is_ascii_graphic());
        let only_name = (is_plain && !Reading::may_rename(name)).then_some(name);
        let (texts, readings) = (OnceCell::new(), OnceCell::new());
        Self { words, only_name, texts, readings, spellings: Vec::new() }
    }

    pub(super) fn also_spelled(self, spellings: impl Iterator<Item = &'a [Word]>) -> Self {
        Self { spellings: spellings.map(Self::of).collect(), ..self }
    }
}

impl Texts {
    fn of(words: &[Word], reading: &Reading) -> Self {
        let unknown = words.iter().position(|word| !word.is_known());
        let known = unknown.map_or(words, |at| &words[..=at]);
        let all: Vec<&str> = words.iter().map(|word| word.text.as_str()).collect();
        let known: Vec<&str> = known.iter().map(Word::known_start).collect();
        let named = |rest: &[&str]| [&[words[0].file_name()], rest].concat().join(" ");
        let mut known_starts = unknown.map(|_| vec![known.join(" "), named(&known[1..])]);
        let mut without_options = Vec::new();
        let is_option = |at: usize| at > 0 && all[at].starts_with('-');
        let is_understood = reading.command.is_known() && !reading.command.has_unknown_flag;
        for at in (2..all.len()).take(if is_understood { 0 } else { MAX_OPTIONS }) {
            if !is_option(at - 1) && !is_option(at - 2) {
                break;
            }
            without_options.push(named(&all[at..]));
            if let Some(known_starts) = known_starts.as_mut().filter(|_| at < known.len()) {
                known_starts.push(named(&known[at..]));
            }
        }
        let mut spaced = vec![all.join(" "), named(&all[1..])];
        spaced.dedup();
        if unknown == Some(0) {
            known_starts = Some(vec![String::new()]); // `bin/$X` may be any program.
        }
        Self { spaced, known_starts, without_options }
    }
}

/// The words of a pattern, spelled as those of a command on Windows are: with `/` for each backslash
/// that escapes nothing, and with the program's plain name.
fn windows_words(pattern: &str, restricts: bool) -> Result<Vec<String>> {
    let (mut slashed, mut chars) = (String::new(), pattern.chars().peekable());
    while let Some(c) = chars.next() {
        let follows_a_name =
            slashed.ends_with(|it: char| it.is_alphanumeric() || ".:".contains(it));
        if c.is_control() && follows_a_name && chars.peek().is_some_and(|it| it.is_alphanumeric()) {
            return Err(Error::invalid(
                format!("{pattern:?} holds a control character"),
                BACKSLASH_HINT,
            ));
        }
        let is_escaped = |next: &char| match next {
            // A deny on `del secrets\*` must not come to nothing.
            '*' | '?' => !(restricts && follows_a_name),
            _ => next.is_whitespace() || "[]{}'\"|&;<>".contains(*next),
        };
        match c {
            '\\' => match chars.next_if(is_escaped) {
                Some(escaped) => slashed.extend([c, escaped]),
                None => {
                    // Two stand for one, except at the start of `\\host`.
                    chars.next_if(|next| *next == c && follows_a_name);
                    slashed.push('/');
                }
            },
            _ => slashed.push(c),
        }
    }
    let mut words = split_words(&slashed)?;
    let program = Platform::Windows.program(&words[0].replace('\\', "\0")).replace('\0', "\\");
    words[0] = script_stem(&program).filter(|_| restricts).unwrap_or(&program).to_owned();
    Ok(words)
}

/// Splits a pattern at spaces outside quotes. Backslashes are left for the glob.
fn split_words(pattern: &str) -> Result<Vec<String>> {
    let refuse = |why: &str, hint: &str| Err(Error::invalid(format!("{pattern:?} {why}"), hint));
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (_, '\\') => word.get_or_insert_default().extend([c].into_iter().chain(chars.next())),
            (None, '\'' | '"') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (Some(open), _) if open == c => quote = None,
            (None, '|' | '&' | ';' | '<' | '>') => {
                return refuse(
                    &format!("has `{c}`, but a rule matches one simple command"),
                    "write a rule for each command and a `path` rule for a redirect, or quote it",
                );
            }
            (None, _) if c.is_whitespace() => words.extend(word.take()),
            (_, _) => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    match (quote, words.last()) {
        (Some(_), _) => refuse("has a quote that is not closed", "close it, or put `\\` before it"),
        (None, None) => refuse("names no command", "write a pattern such as \"git status *\""),
        (None, Some(_)) => Ok(words),
    }
}
