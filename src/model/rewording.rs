//! Recognizes a call that may be a model's retry in other words.

use std::collections::HashSet;

use serde_json::Value;

#[derive(Default)]
struct Comparison {
    /// They name the same thing: an equal value, or prose that is mostly the same.
    shares_something: bool,
    /// They name different things: a number, a path or another single word differs.
    disagrees: bool,
}

/// Whether two sets of arguments are about the same thing, and differ only in their prose or in
/// which optional arguments they give.
pub(crate) fn may_be_reworded(first: &Value, second: &Value) -> bool {
    let mut comparison = Comparison::default();
    comparison.add(first, second);
    comparison.shares_something && !comparison.disagrees
}

impl Comparison {
    fn add(&mut self, first: &Value, second: &Value) {
        match (first, second) {
            (Value::Null, _) | (_, Value::Null) => {}
            (Value::Object(first), Value::Object(second)) => {
                let shared = first.iter().filter_map(|(key, it)| Some((it, second.get(key)?)));
                shared.for_each(|(first, second)| self.add(first, second));
            }
            (Value::Array(first), Value::Array(second)) if first.len() == second.len() => {
                first.iter().zip(second).for_each(|(first, second)| self.add(first, second));
            }
            (Value::Bool(first), Value::Bool(second)) => self.disagrees |= first != second,
            _ if first == second => self.shares_something = true,
            (Value::String(first), Value::String(second))
                if is_prose(first) || is_prose(second) =>
            {
                self.disagrees |= names(first) != names(second);
                let (first, second) = (words(first), words(second));
                let shared = first.intersection(&second).count();
                self.shares_something |= 2 * shared > first.len().max(second.len());
            }
            _ => self.disagrees = true,
        }
    }
}

fn is_prose(text: &str) -> bool {
    text.trim().contains(char::is_whitespace)
}

/// The words that look like a number or a path.
fn names(text: &str) -> HashSet<&str> {
    let is_name = |word: &&str| word.contains(|it: char| it.is_ascii_digit() || it == '/');
    let trim = |word| str::trim_matches(word, |it: char| ".,;:!?()\"'".contains(it));
    text.split_whitespace().filter(is_name).map(trim).collect()
}

fn words(text: &str) -> HashSet<String> {
    let words = text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_prose_and_optional_arguments_may_differ() {
        let mail = json!({"to": ["a@example.com"], "text": "It has shipped", "urgent": false});
        for (other, expected) in [
            (json!({"to": ["a@example.com"], "text": "On its way"}), true),
            (json!({"to": ["a@example.com"], "cc": null}), true),
            (json!({"text": "it has shipped today."}), true),
            (json!({"to": ["b@example.com"], "text": "It has shipped"}), false),
            (json!({"to": ["a@example.com"], "urgent": true}), false),
            (json!({"text": "Lunch is here", "urgent": false}), false),
            (json!({"to": ["a@example.com"], "text": "Order 18 has shipped"}), false),
            (json!({}), false),
        ] {
            assert_eq!(may_be_reworded(&mail, &other), expected, "{other}");
        }
    }
}
