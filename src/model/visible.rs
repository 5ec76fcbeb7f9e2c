//! Makes invisible and direction-changing characters visible, for whoever decides from a text.
//!
//! `admin` and `ad\u{200b}min` must not look alike. A few invisible characters are part of ordinary
//! spelling, in emoji and in scripts such as Persian. Those are kept, but only where they belong.

use std::borrow::Cow;
use std::fmt::Write as _;

use serde_json::Value;

/// The only flags that are spelled with tag characters: England, Scotland and Wales.
const TAG_FLAGS: [&str; 3] = [
    "\u{1f3f4}\u{e0067}\u{e0062}\u{e0065}\u{e006e}\u{e0067}\u{e007f}",
    "\u{1f3f4}\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}",
    "\u{1f3f4}\u{e0067}\u{e0062}\u{e0077}\u{e006c}\u{e0073}\u{e007f}",
];

/// For a name or a path. A line break or a tab is escaped too.
pub(crate) fn visible_line(text: &str) -> Cow<'_, str> {
    escaped(text, |_| false, rust_escape)
}

/// For text of several lines. Tabs and line ends stay, but a lone `\r` could hide what is before it.
pub(crate) fn visible_text(text: &str) -> Cow<'_, str> {
    escaped(text, |rest| rest.starts_with(['\n', '\t']) || rest.starts_with("\r\n"), rust_escape)
}

/// For JSON text, which keeps its value.
pub(crate) fn visible_json(json: &str) -> Cow<'_, str> {
    let json_escape = |letter: char, shown: &mut String| {
        for unit in letter.encode_utf16(&mut [0; 2]) {
            let _ = write!(shown, "\\u{unit:04x}");
        }
    };
    escaped(json, |rest| rest.starts_with('\n'), json_escape)
}

/// Applies [`visible_text`] to each key and string.
pub(crate) fn visible_value(value: Value) -> Value {
    match value {
        Value::String(text) => visible_text(&text).into(),
        Value::Array(items) => items.into_iter().map(visible_value).collect(),
        Value::Object(fields) => {
            let mut shown = serde_json::Map::new();
            for (key, value) in fields {
                let mut key = visible_text(&key).into_owned();
                // A key that is spelled like another's escape must not take that one's place.
                while shown.contains_key(&key) {
                    key.push('\\');
                }
                shown.insert(key, visible_value(value));
            }
            shown.into()
        }
        other => other,
    }
}

fn rust_escape(letter: char, shown: &mut String) {
    shown.extend(letter.escape_default());
}

/// `stays` is given the text from a hidden character on.
fn escaped(
    text: &str,
    stays: impl Fn(&str) -> bool,
    escape: impl Fn(char, &mut String),
) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Cow::Borrowed(text);
    }
    let (mut shown, mut copied, mut flag_end) = (String::new(), 0, 0);
    for (at, letter) in text.char_indices() {
        let (before, rest) = text.split_at(at);
        if letter == '\u{1f3f4}'
            && let Some(flag) = TAG_FLAGS.iter().find(|flag| rest.starts_with(**flag))
        {
            flag_end = at + flag.len();
        }
        if is_hidden(letter) && at >= flag_end && !stays(rest) && !is_spelling(before, rest) {
            shown += &text[std::mem::replace(&mut copied, at + letter.len_utf8())..at];
            escape(letter, &mut shown);
        }
    }
    if copied == 0 { text.into() } else { (shown + &text[copied..]).into() }
}

/// Control characters, Unicode's default ignorable code points, and blanks that pass for a space.
#[rustfmt::skip]
fn is_hidden(letter: char) -> bool {
    matches!(u32::from(letter),
        0..=0x1f | 0x7f..=0xa0 | 0xad | 0x34f | 0x61c | 0x115f | 0x1160 | 0x1680 | 0x17b4 | 0x17b5
        | 0x180b..=0x180f | 0x2000..=0x200f | 0x2028..=0x202f | 0x205f..=0x206f | 0x2800 | 0x3164
        | 0xfe00..=0xfe0f | 0xfeff | 0xffa0 | 0xfff0..=0xfffc | 0x13430..=0x1343f
        | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
}

/// Whether the hidden character that starts `rest` changes how its neighbours look.
fn is_spelling(before: &str, rest: &str) -> bool {
    let (mut rest, previous) = (rest.chars(), before.chars().next_back());
    match (previous, rest.next(), rest.next()) {
        (Some('0'..='9' | '#' | '*'), Some('\u{fe0f}'), Some('\u{20e3}')) => true,
        (Some(base), Some('\u{fe0e}' | '\u{fe0f}'), _) => is_emoji(base),
        (Some(left), Some('\u{200c}' | '\u{200d}'), Some(right)) if joins(left) => joins(right),
        (_, Some('\u{200d}'), Some(right)) => {
            let before = before.strip_suffix('\u{fe0f}').unwrap_or(before);
            before.ends_with(is_emoji) && is_emoji(right)
        }
        _ => false,
    }
}

/// The blocks that hold emoji.
#[rustfmt::skip]
fn is_emoji(letter: char) -> bool {
    matches!(u32::from(letter),
        0xa9 | 0xae | 0x203c | 0x2049 | 0x2122 | 0x2139 | 0x2194..=0x21aa | 0x231a..=0x23ff | 0x24c2
        | 0x25aa..=0x27bf | 0x2934 | 0x2935 | 0x2b05..=0x2b55 | 0x3030 | 0x303d | 0x3297 | 0x3299
        | 0x1f000..=0x1faff)
}

/// The letters of the Arabic and Indic scripts, whose shapes depend on joiners.
fn joins(letter: char) -> bool {
    matches!(u32::from(letter), 0x620..=0xdff | 0x1000..=0x109f | 0x1780..=0x17b3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_seen_is_escaped() {
        for hidden in "\u{200b}\u{200c}\u{200d}\u{200f}\u{202e}\u{2066}\u{2060}\u{feff}\u{ad}\u{a0}\
            \u{61c}\u{3164}\u{2028}\u{fe0f}\u{e0041}\u{e0100}\u{1b}\u{85}"
            .chars()
        {
            let (text, code) = (format!("a{hidden}b"), u32::from(hidden));
            assert_eq!(visible_text(&text), format!("a\\u{{{code:x}}}b"));
            let json = visible_json(&Value::from(&*text).to_string()).into_owned();
            assert!(json.is_ascii() && serde_json::from_str::<String>(&json).unwrap() == text);
        }
        assert_eq!(visible_text("a\rb\r\n\tc"), "a\\rb\r\n\tc");
        assert_eq!(visible_line("a\n\tb"), "a\\n\\tb");
    }

    #[test]
    fn ordinary_scripts_and_emoji_stay_but_cannot_carry_more() {
        let ordinary = "日本語\u{3000}שלום می\u{200c}خواهم क्\u{200d}ष e\u{301} \
            👨\u{200d}👩\u{200d}👧 ❤\u{fe0f}\u{200d}🔥 1\u{fe0f}\u{20e3} 👍🏽 🇯🇵";
        for text in [ordinary, TAG_FLAGS[1]] {
            assert_eq!(visible_line(text), text);
        }
        assert_eq!(visible_line("❤\u{fe0f}\u{fe0f}"), "❤\u{fe0f}\\u{fe0f}");
        assert_eq!(visible_line("🏴\u{e0072}\u{e007f}"), "🏴\\u{e0072}\\u{e007f}");
        assert_eq!(visible_line("ی\u{200c}\u{200c}خ"), "ی\\u{200c}\\u{200c}خ");
    }
}
