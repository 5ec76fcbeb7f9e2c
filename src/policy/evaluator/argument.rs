//! A rule's condition on one argument.

use std::cmp::Ordering;

use serde_json::{Number, Value};

use super::command::compose;
use super::rule::Fit;
use crate::error::{Error, Result};
use crate::policy::Pattern;

const HINT: &str = r#"write args = { "/to" = "*@example.com", "/cents" = { maximum = 5000 } }"#;

#[derive(Debug)]
pub(super) struct Argument {
    pub(super) pointer: String,
    /// The pointer's steps. `Value::pointer` would allocate them anew for each rule of each decision.
    steps: Vec<String>,
    test: Test,
}

#[derive(Debug)]
enum Test {
    Glob(Pattern),
    Flag(bool),
    /// Both ends count as inside.
    Range {
        minimum: Option<Number>,
        maximum: Option<Number>,
    },
}

impl Argument {
    /// `restricts` is for a rule that asks or denies.
    pub(super) fn new(pointer: &str, test: &toml::Value, restricts: bool) -> Result<Self> {
        let mut escapes = pointer.split('~').skip(1);
        if !pointer.starts_with('/') || escapes.any(|rest| !rest.starts_with(['0', '1'])) {
            return Err(Error::invalid(format!("{pointer:?} is not a JSON pointer"), HINT));
        }
        let test = match test {
            toml::Value::String(glob) if restricts => {
                Test::Glob(Pattern::for_text(glob)?.folding_case(compose)?)
            }
            toml::Value::String(glob) => Test::Glob(Pattern::for_text(glob)?),
            toml::Value::Boolean(flag) => Test::Flag(*flag),
            toml::Value::Table(bounds) => range(bounds)?,
            exact => Test::Range { minimum: Some(number(exact)?), maximum: Some(number(exact)?) },
        };
        let steps = pointer.split('/').skip(1).map(|it| it.replace("~1", "/").replace("~0", "~"));
        Ok(Self { pointer: pointer.to_owned(), steps: steps.collect(), test })
    }

    /// Of an array, every item must fit to be allowed, and one is enough to be asked or denied.
    pub(super) fn fit(&self, args: &Value, restricts: bool) -> Fit {
        let found = self.steps.iter().try_fold(args, |value, step| match value {
            Value::Array(items) => items.get(step.parse::<usize>().ok()?),
            value => value.get(step),
        });
        let fit = match found {
            Some(Value::Array(items)) => {
                let fits = items.iter().map(|item| self.test.fit(item));
                if restricts { fits.max() } else { fits.min() }
            }
            value => value.map(|value| self.test.fit(value)),
        };
        fit.unwrap_or(Fit::Unreadable)
    }

    /// Whether this holds wherever `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let within = |outer: &Option<Number>, inner: &Option<Number>, beyond| match (outer, inner) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(outer), Some(inner)) => compare(inner, outer) != beyond,
        };
        self.pointer == other.pointer
            && match (&self.test, &other.test) {
                (Test::Glob(own), Test::Glob(other)) => own.covers(other),
                (Test::Flag(own), Test::Flag(other)) => own == other,
                (Test::Range { minimum, maximum }, Test::Range { minimum: low, maximum: high }) => {
                    within(minimum, low, Ordering::Less) && within(maximum, high, Ordering::Greater)
                }
                (Test::Glob(_) | Test::Flag(_) | Test::Range { .. }, _) => false,
            }
    }
}

impl Test {
    fn fit(&self, value: &Value) -> Fit {
        match (self, value) {
            (Self::Glob(glob), Value::String(text)) => glob.matches(text).into(),
            (Self::Flag(flag), Value::Bool(value)) => (flag == value).into(),
            (Self::Range { minimum, maximum }, Value::Number(value)) => {
                let above = minimum.as_ref().is_none_or(|bound| compare(value, bound).is_ge());
                let below = maximum.as_ref().is_none_or(|bound| compare(value, bound).is_le());
                (above && below).into()
            }
            (Self::Glob(_) | Self::Flag(_) | Self::Range { .. }, _) => Fit::Unreadable,
        }
    }
}

fn range(bounds: &toml::Table) -> Result<Test> {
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
        (minimum, maximum) => Ok(Test::Range { minimum, maximum }),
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
