//! How well a rule matches, and the conditions that it can put on one argument.

use std::cmp::Ordering;

use serde_json::{Number, Value};
use unicode_normalization::{UnicodeNormalization as _, is_nfc};

use crate::error::{Error, Result};
use crate::policy::pattern::{Normalize, Pattern};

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

/// A rule that restricts ignores case and Unicode composition, as some file systems do.
pub(super) fn widen_if(restricts: bool, glob: Pattern) -> Result<Pattern> {
    let compose: Normalize = |text| if is_nfc(text) { text.into() } else { text.nfc().collect() };
    if restricts { glob.folding_case(compose) } else { Ok(glob) }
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
