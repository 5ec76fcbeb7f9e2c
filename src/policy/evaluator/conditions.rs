//! The conditions that a rule can put on a simple command, or on one argument.
//!
//! A rule that allows must match exactly: the program as it is spelled, word for word. A rule that
//! asks or denies ("restricts") matches the program by any path, in any case and however quoted.

use std::cmp::Ordering;

use serde_json::{Number, Value};
use unicode_normalization::{UnicodeNormalization as _, is_nfc};

use crate::error::{Error, Result};
use crate::policy::pattern::{Normalize, Pattern};
use crate::policy::programs::Word;

/// Separates words, so that a boundary differs from a space inside a word. No word contains it.
const GAP: &str = "\0";
const MAX_OPTIONS: usize = 16;
const HINT: &str = r#"write args = { "/to" = "*@example.com", "/cents" = { maximum = 5000 } }"#;

/// How well a rule matches. Only `Yes` lets a rule allow, or override a rule in a farther layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Match {
    No,
    /// It depends on how the shell or the program interprets the command.
    Maybe,
    /// An argument that the rule is about is missing, or of another type.
    BadArgument,
    Yes,
}

impl From<bool> for Match {
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}

#[derive(Debug)]
pub(super) struct CommandPattern {
    whole: Pattern,
    /// For `ls *`, this is `ls`.
    bare: Option<Pattern>,
    /// Its words, with spaces between them.
    plain: Pattern,
    restricts: bool,
}

/// A simple command, in each form that patterns are matched against.
pub(super) struct CommandText {
    /// The text up to the first expansion, with [`GAP`] between words.
    exact: String,
    /// With spaces between words: as written, and with only the program's name.
    spaced: Vec<String>,
    /// If there is an expansion, the text before it in each `spaced` and `without_options` form.
    known_starts: Option<Vec<String>>,
    /// The forms that skip possible options before a subcommand, as in `git -C dir clean`.
    without_options: Vec<String>,
}

impl CommandPattern {
    pub(super) fn new(pattern: &str, restricts: bool) -> Result<Self> {
        let mut words = split_words(pattern)?;
        if restricts && words.len() == 1 && !words[0].ends_with('*') {
            words.push("*".to_owned()); // A deny on `rm` is not about `rm` with no arguments.
        }
        let gap = if restricts { " " } else { GAP };
        let glob = |words: &[String]| widen_if(restricts, Pattern::for_text(&words.join(gap))?);
        let whole = glob(&words)?;
        let bare = words.split_last().filter(|(last, start)| *last == "*" && !start.is_empty());
        let bare = bare.map(|(_, start)| glob(start)).transpose()?;
        Ok(Self { whole, bare, plain: Pattern::for_text(&words.join(" "))?, restricts })
    }

    pub(super) fn test(&self, command: &CommandText) -> Match {
        let Self { whole, bare, .. } = self;
        let matches = |text: &String| whole.matches(text) || bare.iter().any(|it| it.matches(text));
        match (self.restricts, &command.known_starts) {
            (false, None) => matches(&command.exact).into(),
            // An allow rule must match whatever the expansion gives.
            (false, Some(_)) => (whole.is_open_ended() && whole.matches(&command.exact)).into(),
            (true, _) if command.spaced.iter().any(matches) => Match::Yes,
            (true, _) if command.without_options.iter().any(matches) => Match::Maybe,
            (true, None) => Match::No,
            (true, Some(known_starts)) => {
                // An expansion may also give no word at all.
                let might = |start: &String| {
                    whole.might_match_from(start) || whole.matches(start.trim_end())
                };
                if known_starts.iter().any(might) { Match::Maybe } else { Match::No }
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

impl CommandText {
    /// `words` is not empty.
    pub(super) fn of(words: &[Word]) -> Self {
        let unknown = words.iter().position(|word| !word.is_known());
        let known = unknown.map_or(words, |at| &words[..=at]);
        let all: Vec<&str> = words.iter().map(|word| word.text.as_str()).collect();
        let known: Vec<&str> = known.iter().map(Word::known_start).collect();
        let named = |rest: &[&str]| [&[words[0].file_name()], rest].concat().join(" ");
        let mut known_starts = unknown.map(|_| vec![known.join(" "), named(&known[1..])]);
        let mut without_options = Vec::new();
        let is_option = |at: usize| at > 0 && all[at].starts_with('-');
        for at in (2..all.len()).take(MAX_OPTIONS) {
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
        Self { exact: known.join(GAP), spaced, known_starts, without_options }
    }
}

/// A rule that restricts ignores case and Unicode composition, as some file systems do.
pub(super) fn widen_if(restricts: bool, glob: Pattern) -> Result<Pattern> {
    let compose: Normalize = |text| if is_nfc(text) { text.into() } else { text.nfc().collect() };
    if restricts { glob.folding_case(compose) } else { Ok(glob) }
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

#[derive(Debug)]
pub(super) struct ArgumentPattern {
    pub(super) pointer: String,
    /// The pointer's steps. `Value::pointer` would allocate them anew for each rule of each decision.
    steps: Vec<String>,
    condition: Condition,
}

#[derive(Debug)]
enum Condition {
    Glob(Pattern),
    Flag(bool),
    /// A minimum and a maximum, both inclusive.
    Range(Option<Number>, Option<Number>),
}

impl ArgumentPattern {
    /// `restricts` is true for a rule that asks or denies.
    pub(super) fn new(pointer: &str, test: &toml::Value, restricts: bool) -> Result<Self> {
        let mut escapes = pointer.split('~').skip(1);
        if !pointer.starts_with('/') || escapes.any(|rest| !rest.starts_with(['0', '1'])) {
            return Err(Error::invalid(format!("{pointer:?} is not a JSON pointer"), HINT));
        }
        let condition = match test {
            toml::Value::String(glob) => {
                Condition::Glob(widen_if(restricts, Pattern::for_text(glob)?)?)
            }
            toml::Value::Boolean(flag) => Condition::Flag(*flag),
            toml::Value::Table(bounds) => range(bounds)?,
            exact => Condition::Range(Some(number(exact)?), Some(number(exact)?)),
        };
        let steps = pointer.split('/').skip(1).map(|it| it.replace("~1", "/").replace("~0", "~"));
        Ok(Self { pointer: pointer.to_owned(), steps: steps.collect(), condition })
    }

    /// For an array, an allow rule needs every item to match. A rule that restricts needs only one.
    pub(super) fn test(&self, args: &Value, restricts: bool) -> Match {
        let found = self.steps.iter().try_fold(args, |value, step| match value {
            Value::Array(items) => items.get(step.parse::<usize>().ok()?),
            value => value.get(step),
        });
        let matched = match found {
            Some(Value::Array(items)) => {
                let results = items.iter().map(|item| self.condition.test(item));
                if restricts { results.max() } else { results.min() }
            }
            value => value.map(|value| self.condition.test(value)),
        };
        matched.unwrap_or(Match::BadArgument)
    }

    /// Whether this matches every value that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let within = |outer: &Option<Number>, inner: &Option<Number>, beyond| match (outer, inner) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(outer), Some(inner)) => compare(inner, outer) != beyond,
        };
        self.pointer == other.pointer
            && match (&self.condition, &other.condition) {
                (Condition::Glob(own), Condition::Glob(other)) => own.covers(other),
                (Condition::Flag(own), Condition::Flag(other)) => own == other,
                (Condition::Range(minimum, maximum), Condition::Range(low, high)) => {
                    within(minimum, low, Ordering::Less) && within(maximum, high, Ordering::Greater)
                }
                (Condition::Glob(_) | Condition::Flag(_) | Condition::Range(..), _) => false,
            }
    }
}

impl Condition {
    fn test(&self, value: &Value) -> Match {
        match (self, value) {
            (Self::Glob(glob), Value::String(text)) => glob.matches(text).into(),
            (Self::Flag(flag), Value::Bool(value)) => (flag == value).into(),
            (Self::Range(minimum, maximum), Value::Number(value)) => {
                let above = minimum.as_ref().is_none_or(|bound| compare(value, bound).is_ge());
                let below = maximum.as_ref().is_none_or(|bound| compare(value, bound).is_le());
                (above && below).into()
            }
            (Self::Glob(_) | Self::Flag(_) | Self::Range(..), _) => Match::BadArgument,
        }
    }
}

fn range(bounds: &toml::Table) -> Result<Condition> {
    if let Some(key) = bounds.keys().find(|key| !matches!(key.as_str(), "minimum" | "maximum")) {
        let message = format!("unknown field `{key}`, expected `minimum` or `maximum`");
        return Err(Error::invalid(message, HINT));
    }
    let bound = |name| bounds.get(name).map(number).transpose();
    match (bound("minimum")?, bound("maximum")?) {
        (None, None) => Err(Error::invalid("a range needs a `minimum` or a `maximum`", HINT)),
        (Some(minimum), Some(maximum)) if compare(&minimum, &maximum).is_gt() => {
            Err(Error::invalid(format!("no number is from {minimum} up to {maximum}"), HINT))
        }
        (minimum, maximum) => Ok(Condition::Range(minimum, maximum)),
    }
}

fn number(value: &toml::Value) -> Result<Number> {
    let number = value.as_integer().map(Number::from);
    number.or_else(|| Number::from_f64(value.as_float()?)).ok_or_else(|| {
        Error::invalid(format!("expected a finite number, not this {}", value.type_str()), HINT)
    })
}

/// Exact, even for integers that a float would round.
fn compare(a: &Number, b: &Number) -> Ordering {
    let float = |number: &Number| number.as_f64().unwrap_or_default();
    let whole = |number: &Number| number.as_i128().unwrap_or(float(number) as i128);
    whole(a).cmp(&whole(b)).then(float(a).partial_cmp(&float(b)).unwrap_or(Ordering::Equal))
}
