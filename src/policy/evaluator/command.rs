//! A rule's condition on a simple command.
//!
//! A rule that allows is read narrowly: the program as it is spelled, word for word. A rule that
//! asks or denies is read widely: the program by any path, in any case, however words are quoted.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization as _, is_nfc};

use super::rule::Fit;
use super::shell::Word;
use crate::error::{Error, Result};
use crate::policy::Pattern;

/// Stands between words where they must be told from spaces within a word. No word can hold it.
const GAP: &str = "\0";
const MOST_OPTIONS: usize = 16;

#[derive(Debug)]
pub(super) struct CommandPattern {
    whole: Pattern,
    /// For `ls *`, this is `ls`.
    bare: Option<Pattern>,
    /// Its words, with spaces between them.
    plain: Pattern,
    restricts: bool,
}

/// A simple command, spelled in the ways that patterns are matched against.
pub(super) struct Spellings {
    /// As far as it is known before expansion, with [`GAP`] between words.
    exact: String,
    /// With spaces between words: as written, and with only the program's name.
    wide: Vec<String>,
    /// Those, and those below, as far as they are known, if an expansion has a say in the rest.
    starts: Option<Vec<String>>,
    /// Without what may be the options before a subcommand, as in `git -C dir clean`.
    past_options: Vec<String>,
}

impl CommandPattern {
    pub(super) fn new(pattern: &str, restricts: bool) -> Result<Self> {
        let mut words = split(pattern)?;
        if restricts && words.len() == 1 && !words[0].ends_with('*') {
            words.push("*".to_owned()); // A deny on `rm` is not about `rm` with no arguments.
        }
        let glob = |words: &[String]| match restricts {
            true => Pattern::for_text(&words.join(" "))?.folding_case(compose),
            false => Pattern::for_text(&words.join(GAP)),
        };
        let (whole, mut bare) = (glob(&words)?, None);
        if let [start @ .., last] = &words[..]
            && last == "*"
            && !start.is_empty()
        {
            bare = Some(glob(start)?);
        }
        Ok(Self { whole, bare, plain: Pattern::for_text(&words.join(" "))?, restricts })
    }

    pub(super) fn fit(&self, command: &Spellings) -> Fit {
        let Self { whole, bare, .. } = self;
        let matches = |text: &String| whole.matches(text) || bare.iter().any(|it| it.matches(text));
        match (self.restricts, &command.starts) {
            (false, None) => matches(&command.exact).into(),
            // It must hold whatever the expansion gives.
            (false, Some(_)) => (whole.is_open_ended() && whole.matches(&command.exact)).into(),
            (true, _) if command.wide.iter().any(matches) => Fit::Yes,
            (true, _) if command.past_options.iter().any(matches) => Fit::Possibly,
            (true, None) => Fit::No,
            (true, Some(starts)) => {
                // An expansion may also give no word at all.
                let might = |start: &String| {
                    whole.might_match_from(start) || whole.matches(start.trim_end())
                };
                if starts.iter().any(might) { Fit::Possibly } else { Fit::No }
            }
        }
    }

    pub(super) fn matches_everything(&self) -> bool {
        self.plain.as_str() == "*"
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.plain.covers(&other.plain)
            || self.plain.as_str().strip_suffix(" *") == Some(other.plain.as_str())
    }
}

impl Spellings {
    /// `words` is not empty.
    pub(super) fn of(words: &[Word]) -> Self {
        let unknown = words.iter().position(|word| !word.is_known());
        let known = unknown.map_or(words, |at| &words[..=at]);
        let all: Vec<&str> = words.iter().map(|word| word.text.as_str()).collect();
        let known: Vec<&str> = known.iter().map(Word::known_start).collect();
        let named = |rest: &[&str]| [&[words[0].file_name()], rest].concat().join(" ");
        let mut starts = unknown.map(|_| vec![known.join(" "), named(&known[1..])]);
        let mut past_options = Vec::new();
        let is_option = |at: usize| at > 0 && all[at].starts_with('-');
        for at in (2..all.len()).take(MOST_OPTIONS) {
            if !is_option(at - 1) && !is_option(at - 2) {
                break;
            }
            past_options.push(named(&all[at..]));
            if let Some(starts) = starts.as_mut().filter(|_| at < known.len()) {
                starts.push(named(&known[at..]));
            }
        }
        let mut wide = vec![all.join(" "), named(&all[1..])];
        wide.dedup();
        if unknown == Some(0) {
            starts = Some(vec![String::new()]); // `bin/$X` may be any program.
        }
        Self { exact: known.join(GAP), wide, starts, past_options }
    }
}

/// Puts text into Unicode's composed form (NFC).
pub(super) fn compose(text: &str) -> Cow<'_, str> {
    if is_nfc(text) { text.into() } else { text.nfc().collect() }
}

/// Splits a pattern at spaces outside quotes. Backslashes are left for the glob.
fn split(pattern: &str) -> Result<Vec<String>> {
    let refuse = |why: &str, hint: &str| Err(Error::invalid(format!("{pattern:?} {why}"), hint));
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (_, '\\') => {
                word.get_or_insert_default().extend(Some(c).into_iter().chain(chars.next()))
            }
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
