//! Stand-ins for values that real clients and servers send, and that the journal's JSON cannot hold.
//!
//! They are only for judging and recording. The other side always gets the original bytes.

use regex::bytes::{Captures, Regex};

use crate::model::json::is_held_exactly;

const TOKEN: &str = r#"(?s-u)"(?:[^"\\]|\\.)*"|-?Infinity|NaN|-?[0-9][0-9.eE+-]*"#;

/// Matches every escape, and captures the digits of half a surrogate pair that stands alone.
const ESCAPE: &str =
    r"(?si-u)\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|u(d[89a-f][0-9a-f]{2})|.)";

const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Puts a number that a float would round in quotes. Writes a lone surrogate, which is what cutting
/// an emoji in half leaves, as U+FFFD and its four digits.
pub(super) fn for_exact_values(json: &str) -> String {
    let escape = Regex::new(ESCAPE).expect("it is valid");
    let replaced = replace_tokens(json.as_bytes(), |token| match token[0] {
        b'"' => {
            let mended = escape.replace_all(token, |found: &Captures| match found.get(1) {
                Some(digits) => [br"\ufffd", &*digits.as_bytes().to_ascii_lowercase()].concat(),
                None => found[0].to_vec(),
            });
            Some(mended.into_owned())
        }
        _ => {
            let number = str::from_utf8(token).ok().filter(|it| !NON_FINITE.contains(it))?;
            (!is_held_exactly(number)).then(|| format!("\"{number}\"").into_bytes())
        }
    });
    String::from_utf8(replaced).expect("only ASCII was replaced")
}

/// Puts a string in place of each `NaN` or `Infinity`, which Python writes and reads.
#[cfg(feature = "mcp")]
pub(super) fn for_non_finite(json: &[u8]) -> Vec<u8> {
    replace_tokens(json, |token| {
        let word = NON_FINITE.into_iter().find(|word| word.as_bytes() == token)?;
        Some(non_finite(word).into_bytes())
    })
}

/// Undoes [`for_non_finite`].
#[cfg(feature = "mcp")]
pub(super) fn restore_non_finite(json: String) -> String {
    NON_FINITE.into_iter().fold(json, |json, word| json.replace(&non_finite(word), word))
}

#[cfg(feature = "mcp")]
fn non_finite(word: &str) -> String {
    format!("\"action-journal/non-finite/{word}\"")
}

fn replace_tokens(json: &[u8], replace: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Vec<u8> {
    let token = Regex::new(TOKEN).expect("it is valid");
    let replacement = |found: &Captures| replace(&found[0]).unwrap_or_else(|| found[0].to_vec());
    token.replace_all(json, replacement).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_cannot_be_held_is_replaced() {
        assert_eq!(
            for_exact_values(r#"["\ud83d\ude00 \\ud83d \uDE00 1e999",1e999,1.5,NaN]"#),
            r#"["\ud83d\ude00 \\ud83d \ufffdde00 1e999","1e999",1.5,NaN]"#
        );
    }
}
