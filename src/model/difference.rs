//! How a conflicting call differs from the one on record.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::canonical_number;
use super::{holds_mask, shortened};

const MAX_DIFFERENCES: usize = 16;
const MAX_SHOWN_CHARS: usize = 80;

/// One field in which a call differs from the operation on record.
///
/// It displays as `amount: 5000 then, 500 now`, with secrets masked and long values cut.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    field: String,
    then: String,
    now: String,
}

impl Difference {
    /// The path to the field, such as `items[2].amount`. Besides arguments it can be `tool`,
    /// `root`, `cwd`, `stdin`, or an environment variable such as `$TARGET`.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// The fingerprints differ, but everything on record is equal. So a masked secret differs.
    pub(crate) fn in_a_secret() -> Self {
        let [field, then, now] = ["a masked secret", "one value", "another"].map(str::to_owned);
        Self { field, then, now }
    }

    /// An environment variable differs. Its values are never shown.
    pub(crate) fn in_variable(name: &str, was_set: bool, is_set: bool) -> Self {
        let [then, now] = match (was_set, is_set) {
            (true, true) => ["one value", "another"],
            (true, false) => ["set", "unset"],
            (false, _) => ["unset", "set"],
        };
        Self { field: format!("${name}"), then: then.to_owned(), now: now.to_owned() }
    }

    /// The name of the environment variable, if this is about one. An argument's name can start
    /// with `$` too, but its values are shown as JSON.
    pub(crate) fn variable(&self) -> Option<&str> {
        self.field
            .strip_prefix('$')
            .filter(|_| ["one value", "set", "unset"].contains(&&*self.then))
    }

    /// The operation was imported from a masked export, which left out its fingerprint.
    pub(crate) fn in_what_was_not_exported() -> Self {
        let [field, then, now] =
            ["the fingerprint", "left out of a masked export", "not comparable"].map(str::to_owned);
        Self { field, then, now }
    }

    /// The fingerprints differ, and the arguments are no longer on record.
    pub(crate) fn in_what_is_gone() -> Self {
        Self { field: "an argument that is no longer on record".to_owned(), ..Self::in_a_secret() }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} then, {} now", self.field, self.then, self.now)
    }
}

/// Adds the first few differences between two values to `found`. `path` names the values.
pub(crate) fn differences(
    path: &str,
    then: Option<&Value>,
    now: Option<&Value>,
    found: &mut Vec<Difference>,
) {
    if found.len() == MAX_DIFFERENCES {
        return;
    }
    match (then, now) {
        (Some(Value::Object(then)), Some(Value::Object(now))) => {
            for key in then.keys().chain(now.keys()).collect::<BTreeSet<_>>() {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                differences(&path, then.get(key), now.get(key), found);
            }
        }
        (Some(Value::Array(then)), Some(Value::Array(now))) => {
            for index in 0..then.len().max(now.len()) {
                differences(&format!("{path}[{index}]"), then.get(index), now.get(index), found);
            }
        }
        (Some(Value::Number(then)), Some(Value::Number(now)))
            if canonical_number(then) == canonical_number(now) => {}
        _ if then == now => {}
        // The call on record declared a secret here, and this one did not.
        (Some(Value::String(then)), Some(_)) if holds_mask(then) => {}
        _ => {
            let cut = |text: &str| shortened(text, MAX_SHOWN_CHARS);
            let field = if path.is_empty() { "arguments".to_owned() } else { cut(path) };
            let [then, now] =
                [then, now].map(|value| value.map_or("absent".to_owned(), |v| cut(&v.to_string())));
            found.push(Difference { field, then, now });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_fields_that_differ_in_meaning_are_named() {
        let then = json!({"same": 1, "items": [{"cents": 5000}], "gone": true});
        let now = json!({"same": 1.0, "items": [{"cents": 500}, "x"]});
        let mut found = Vec::new();
        differences("", Some(&then), Some(&now), &mut found);
        assert_eq!(
            found.iter().map(ToString::to_string).collect::<Vec<_>>(),
            [
                "gone: true then, absent now",
                "items[0].cents: 5000 then, 500 now",
                "items[1]: absent then, \"x\" now"
            ]
        );
    }
}
