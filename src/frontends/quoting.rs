//! Writes a word so that a person or a model can paste it into a shell.

use crate::model::visible::visible_line;

/// Quotes `word` as one shell argument.
pub(crate) fn quoted(word: &str) -> String {
    // Git Bash sets this variable.
    if cfg!(windows) && std::env::var_os("MSYSTEM").is_none() {
        return quoted_for_windows(word);
    }
    match visible_line(word) == word {
        true => shlex::try_quote(word).unwrap_or(word.into()).into_owned(),
        // A shell turns these escapes back into the characters that cannot be shown.
        false => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}

/// Most words can be written so that `cmd`, PowerShell and Git Bash read them alike. The others are
/// written for PowerShell, with nothing in them that the other two would run.
fn quoted_for_windows(word: &str) -> String {
    let is_bare = |it: char| it.is_alphanumeric() || "-_./:".contains(it);
    let is_special = |it: char| "\"$`%!“”„".contains(it);
    let is_shown = visible_line(word) == word;
    if !word.is_empty() && word.chars().all(is_bare) {
        return word.to_owned();
    }
    if is_shown && !word.contains(is_special) && !word.contains(r"\\") && !word.ends_with('\\') {
        return format!("\"{word}\"");
    }
    let spell = |unit: u16| match char::from_u32(unit.into()).filter(char::is_ascii) {
        Some(it) if !is_special(it) && !it.is_control() => it.to_string(),
        _ => format!("$([char]{unit})"),
    };
    format!("\"{}\"", String::from_iter(word.encode_utf16().map(spell)))
}

#[cfg(test)]
mod tests {
    use super::quoted_for_windows;

    #[test]
    fn word_in_a_hint_stays_text_in_the_shells_of_windows() {
        for (word, written) in [
            ("refund:order-17", "refund:order-17"),
            (r"C:\My Files\it's & more", r#""C:\My Files\it's & more""#),
            ("$(calc)`", r#""$([char]36)(calc)$([char]96)""#),
            ("a\"&calc&%x%\n", r#""a$([char]34)&calc&$([char]37)x$([char]37)$([char]10)""#),
        ] {
            assert_eq!(quoted_for_windows(word), written);
        }
    }
}
