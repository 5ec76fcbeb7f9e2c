//! Finds the value assigned to a secret's name, as in `PASSWORD=abc` or `"token": "abc"`.
//!
//! Only a literal value is a secret. `let token = read();` is code, and an approver must see it.

use super::positions::Span;
use super::syntax::{Scanner, Syntax, literal_len};
use super::words::{is_common, is_english, is_qualified, plain_words};

/// How many bytes around a name are examined. The limit avoids quadratic time on a long line.
const LOOKAROUND: usize = 120;

/// Values that are not secrets: empty values, type names, and the permissions of a CI workflow.
#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "true", "false", "null", "none", "nil", "undefined", "~", "str", "string", "await", "new",
    "read", "write", "inherit", "yes", "no", "required", "optional",
];

const DECLARING_WORDS: &[&str] = &["let", "const", "var", "val", "final", "mut", "self", "this"];

/// Finds the value of each of `names`, which are the spans of secret names in `text`, in order.
pub(super) fn assigned_values(
    text: &[u8],
    syntax: Syntax,
    names: impl Iterator<Item = Span>,
) -> Vec<Span> {
    let (mut scanner, mut values) = (Scanner::new(text, syntax), Vec::<Span>::new());
    for name in names {
        let before = &text[start_of_word(text, name.0)..name.0];
        if values.last().is_some_and(|&(_, end)| name.0 < end)
            || is_qualified(before, &text[name.0..name.1])
        {
            continue;
        }
        let Some((operator, start)) = operator_after(text, syntax, name) else { continue };
        scanner.advance_to(start);
        let assignment = Assignment { text, syntax, scanner: &scanner, name, operator, start };
        match assignment.yaml_block() {
            Some(lines) => values.extend(lines),
            None => values.extend(assignment.value().filter(|(start, end)| start < end)),
        }
    }
    values
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    /// `=` with no space around it, or the space after a flag such as `--token`.
    Unspaced,
    /// `=` with a space beside it.
    Spaced,
    Colon,
    /// One that only programs use, such as `==`, `:=` or `=>`.
    CodeOnly,
    /// The `>` of an XML element.
    Element,
}

/// The operator between a name and its value, and where the value starts.
fn operator_after(
    text: &[u8],
    syntax: Syntax,
    (name_start, name_end): Span,
) -> Option<(Operator, usize)> {
    let skip =
        |from: usize, bytes: &[u8]| from + count(&text[from..], |byte| bytes.contains(&byte));
    let word_start = start_of_word(text, name_start);
    // Kubernetes and others write `name: DB_PASSWORD`, and then `value: abc`.
    let next_word = skip(name_end, b"\"', \t\r\n");
    let is_pair = next_word > name_end && text[next_word..].starts_with(b"value");
    let name_end = if is_pair { next_word + "value".len() } else { name_end };

    let after_name = skip(name_end, b"\\\"']?");
    let at = skip(after_name, b" \t");
    let (operator, len) = match text[at..] {
        [b':', b':', ..] => return None,
        [b'=' | b'!', b'=', b'=', ..] if !syntax.is_data() => (Operator::CodeOnly, 3),
        [b'=' | b'!' | b':', b'=', ..] | [b'=', b'>', ..] if !syntax.is_data() => {
            (Operator::CodeOnly, 2)
        }
        [b'=', b' ' | b'\t', ..] => (Operator::Spaced, 1),
        [b'=', ..] if at > after_name => (Operator::Spaced, 1),
        [b'=', ..] => (Operator::Unspaced, 1),
        [b':', ..] => (Operator::Colon, 1),
        [b'>', ..] if syntax != Syntax::Code && text[..word_start].ends_with(b"<") => {
            (Operator::Element, 1)
        }
        [next, ..] if at > name_end && after_name == name_end => match next {
            b'-' => return None,
            _ if text[word_start..].starts_with(b"--") => (Operator::Unspaced, 0),
            _ => return Some((Operator::CodeOnly, past_type(text, syntax, at)?)),
        },
        _ => return None,
    };
    let start = skip(at + len, b" \t");
    let typed = past_type(text, syntax, start).filter(|_| operator == Operator::Colon);
    Some(typed.map_or((operator, start), |start| (Operator::CodeOnly, start)))
}

/// Where the value starts, if a type comes first, as in `token: &str = "abc"`.
fn past_type(text: &[u8], syntax: Syntax, start: usize) -> Option<usize> {
    let nearby = &text[start..text.len().min(start + LOOKAROUND)];
    let len = count(nearby, |byte| is_in_identifier(byte) || b"&'<>[]|?. ".contains(&byte));
    let name = nearby[..len].trim_ascii_end();
    let is_type = match syntax {
        Syntax::Code => !name.is_empty() && !name.starts_with(b"'"),
        _ => is_one_of(name, &["str", "&str", "string"]),
    };
    (is_type && nearby[len..].starts_with(b"= ")).then_some(start + len + 2)
}

struct Assignment<'a> {
    text: &'a [u8],
    syntax: Syntax,
    /// It has read up to `start`.
    scanner: &'a Scanner<'a>,
    name: Span,
    operator: Operator,
    start: usize,
}

impl Assignment<'_> {
    fn value(&self) -> Option<Span> {
        let rest = &self.text[self.start..];
        let prefix = count(&rest[..rest.len().min(3)], |byte| b"bfru#@\\".contains(&byte));
        let (start, end) = match rest.get(prefix) {
            Some(b'"' | b'\'') if self.opens_string(prefix) => self.quoted(prefix),
            Some(b'`') if self.is_in_code() => self.quoted(prefix),
            _ if self.is_in_code() => self.literal_in_code()?,
            _ => self.unquoted()?,
        };
        Some((start, start + literal_len(&self.text[start..end], self.syntax)))
    }

    /// Whether the quote that follows `prefix` letters starts the value. In `print("token: ", x)`
    /// it ends the string that the name is in.
    fn opens_string(&self, prefix: usize) -> bool {
        let rest = &self.text[self.start..];
        let is_escaped = rest[..prefix].ends_with(b"\\");
        let may_close = !is_escaped && self.scanner.quote == &rest[prefix..=prefix];
        let is_at_end = rest.get(prefix + 1).is_none_or(|next| b" \r\n,)+;".contains(next));
        !(may_close && (self.syntax == Syntax::Code || is_at_end))
    }

    fn quoted(&self, prefix: usize) -> Span {
        let (letters, rest) = self.text[self.start..].split_at(prefix);
        let quote = rest[0];
        let marks = if rest.starts_with(&[quote; 3]) { 3 } else { 1 };
        let start = self.past_scheme(self.start + prefix + marks);
        // A shell takes a backslash between single quotes as it is.
        let has_escapes =
            quote == b'"' || self.syntax == Syntax::Code || self.operator == Operator::Colon;
        let mut end = start;
        loop {
            end += match self.text[end..] {
                [] | [b'\r' | b'\n', ..] => break,
                [b'\\', b'\\', b'\\', next, ..] if letters == b"\\" && next == quote => 4,
                [b'\\', next, ..] if letters == b"\\" && next == quote => break,
                [b'\\', next, ..] if has_escapes && next != b'\n' => 2,
                [b'{', ..] if letters.contains(&b'f') => break,
                [b'*', b'/', ..] if self.scanner.in_comment => break,
                [byte, ..] if byte == quote => break,
                // The string around the name ends here, and what follows it is code.
                [byte, b' ' | b';' | b'&' | b'|' | b',' | b')', ..]
                    if self.scanner.quote == [byte] =>
                {
                    break;
                }
                _ => 1,
            };
        }
        (start, end)
    }

    /// Outside strings and comments, a program's only literals are numbers. This also finds a
    /// `.env` line inside a kind of string that the scanner does not recognize.
    fn literal_in_code(&self) -> Option<Span> {
        let rest = &self.text[self.start..];
        let word = &rest[..count(rest, is_in_identifier)];
        let is_pin =
            word.len() >= 4 && word.iter().all(u8::is_ascii_digit) && !self.is_named("token");
        let ends_line = matches!(rest[word.len()..], [] | [b'\r' | b'\n', ..]);
        let is_setting =
            self.is_environment_line() && ends_line && word.iter().any(u8::is_ascii_digit);
        (is_pin || is_setting).then_some((self.start, self.start + word.len()))
    }

    fn unquoted(&self) -> Option<Span> {
        let start = self.past_scheme(self.start);
        let rest = &self.text[start..];
        let is_setting = self.starts_line()
            && (self.syntax == Syntax::Settings
                || (self.syntax == Syntax::Yaml && self.operator == Operator::Colon));
        let opens_table = self.operator != Operator::Unspaced && matches!(rest, [b'{' | b'[', ..]);
        if opens_table || (!is_setting && self.syntax != Syntax::Shell && self.is_expression(rest))
        {
            return None;
        }
        let until = |stops: &[u8]| count(rest, |byte| !stops.contains(&byte));
        let len = match self.operator {
            Operator::Element => until(b"<\r\n"),
            _ if is_setting => setting_len(&rest[..until(b"\r\n")]),
            Operator::Colon if self.is_named("cookie") => until(b"\"'\r\n"),
            _ if self.syntax != Syntax::Shell && self.is_environment_line() => {
                until(b" \t\r\n\"'&;\\")
            }
            _ if self.syntax == Syntax::Code => until(b" \t\r\n\"'&;,\\|<>{"),
            _ => until(b" \t\r\n\"'&;,\\|<>"),
        };
        let value = &rest[..len];
        let bare = value.trim_ascii_end().strip_suffix(b",").unwrap_or(value);
        let is_keyword = is_one_of(bare.strip_suffix(b"}").unwrap_or(bare), KEYWORDS);
        // A program's comments and messages are sentences, such as "bad token: expected a name".
        let is_prose = self.syntax == Syntax::Code
            && self.operator != Operator::Unspaced
            && !value.iter().any(u8::is_ascii_digit);
        let is_prose =
            is_prose || (!is_setting && start == self.start && self.starts_sentence(rest));
        (!is_keyword && !is_prose).then_some((start, start + len))
    }

    /// Whether an unquoted value is the start of a phrase, as in `Password: must be long`. People
    /// do choose words as secrets, so a word that is not known to be ordinary counts as one.
    fn starts_sentence(&self, value: &[u8]) -> bool {
        let is_flag = self.operator == Operator::Unspaced && self.text[self.start - 1] != b'=';
        let name = self.text[self.name.0..self.name.1].to_ascii_lowercase();
        let is_password = name.starts_with(b"pass") || name.starts_with(b"_p");
        match (self.operator, &plain_words(value, 3)[..]) {
            _ if self.is_named("passphrase") => false,
            (Operator::Unspaced, _) if !is_flag => false,
            (Operator::Element | Operator::CodeOnly, _) | (_, []) => false,
            (_, [only]) => !is_password && !self.is_named("cookie") && is_common(only),
            (_, [first, ..]) if is_password || is_flag => is_common(first),
            // A real cookie has a `=`.
            (_, [_, _, _]) if self.is_named("cookie") => true,
            // In `butterfly was rejected`, the sentence is about the first word.
            (_, [first, second, ..]) => {
                is_common(first) || is_english(first) && !is_english(second)
            }
        }
    }

    /// Whether an unquoted value looks like code, in text whose syntax is not known.
    fn is_expression(&self, value: &[u8]) -> bool {
        let nearby = &value[..value.len().min(LOOKAROUND)];
        let (path, after) =
            nearby.split_at(count(nearby, |byte| is_in_identifier(byte) || b".:".contains(&byte)));
        if self.is_environment_line() || path.first().is_none_or(u8::is_ascii_digit) {
            return false;
        }
        let name = &self.text[start_of_word(self.text, self.name.0)..self.name.1];
        let is_forwarded = path.rsplit(|&byte| byte == b'.').next() == Some(name);
        let mut words_before = self.before_name().split(|&byte| !is_in_identifier(byte));
        let is_statement = self.operator == Operator::Spaced
            && (after.starts_with(b";")
                || words_before.any(|word| is_one_of(word, DECLARING_WORDS)));
        let is_call = matches!(after, [b'(', ..] | [b'[', b'"' | b'\'', ..])
            && (after.contains(&b')') || after.contains(&b']'));
        self.operator == Operator::CodeOnly || is_statement || is_call || is_forwarded
    }

    /// The lines of a YAML value that starts with `|` or `>`.
    fn yaml_block(&self) -> Option<Vec<Span>> {
        let rest = &self.text[self.start..];
        let header = count(rest, |byte| b"|>+-\r".contains(&byte));
        let is_block = self.operator == Operator::Colon
            && self.syntax != Syntax::Code
            && matches!(rest, [b'|' | b'>', ..])
            && rest[header..].starts_with(b"\n");
        if !is_block {
            return None;
        }
        let (depth, mut at, mut lines) =
            (self.before_name().len(), self.start + header + 1, Vec::new());
        for line in self.text[at..].split_inclusive(|&byte| byte == b'\n') {
            let (indent, content) = (count(line, |byte| byte == b' '), line.trim_ascii());
            if !content.is_empty() && indent <= depth {
                break;
            }
            let len = literal_len(content, self.syntax);
            lines.extend((len > 0).then_some((at + indent, at + indent + len)));
            at += line.len();
        }
        Some(lines)
    }

    /// The word `Bearer` in an `Authorization` header is no secret.
    fn past_scheme(&self, start: usize) -> usize {
        let rest = &self.text[start..];
        let (word, after) =
            rest.split_at(count(&rest[..rest.len().min(8)], |byte| byte.is_ascii_alphabetic()));
        let is_scheme = is_one_of(word, &["bearer", "basic", "token"]) && after.starts_with(b" ");
        match is_scheme && self.is_named("authorization") {
            true => start + word.len() + count(after, |byte| byte == b' '),
            false => start,
        }
    }

    fn is_in_code(&self) -> bool {
        self.syntax == Syntax::Code && !self.scanner.is_in_string_or_comment()
    }

    fn is_named(&self, ending: &str) -> bool {
        is_one_of(&self.text[self.name.0..self.name.1], &[ending])
    }

    /// Whether the line starts like `DB_PASSWORD=`.
    fn is_environment_line(&self) -> bool {
        let is_upper_case = !self.text[self.name.0..self.name.1].iter().any(u8::is_ascii_lowercase);
        self.operator == Operator::Unspaced && is_upper_case && self.starts_line()
    }

    fn starts_line(&self) -> bool {
        let before = self.before_name();
        let before = &before[count(before, |byte| b" \t+-#\"'\xef\xbb\xbf".contains(&byte))..];
        let path = before.strip_prefix(b"export ").unwrap_or(before);
        path.iter().all(|&byte| is_in_identifier(byte) || b".-".contains(&byte))
    }

    /// The text between the start of the line and the word that holds the name.
    fn before_name(&self) -> &[u8] {
        let word_start = start_of_word(self.text, self.name.0);
        let line_start = self.scanner.line_start.max(word_start.saturating_sub(LOOKAROUND));
        &self.text[line_start.min(word_start)..word_start]
    }
}

/// A setting runs to the end of its line, or to a comment. A shell may read the file too, so
/// anything that looks like a further command is left visible.
fn setting_len(line: &[u8]) -> usize {
    let ends =
        [" #", "; ", " && ", " | ", " || "].map(|end| memchr::memmem::find(line, end.as_bytes()));
    line[..ends.into_iter().flatten().min().unwrap_or(line.len())].trim_ascii_end().len()
}

fn start_of_word(text: &[u8], at: usize) -> usize {
    let before = text[..at].iter().rev().take(LOOKAROUND);
    at - before.take_while(|&&byte| is_in_identifier(byte) || byte == b'-').count()
}

fn count(bytes: &[u8], holds: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|&&byte| holds(byte)).count()
}

fn is_in_identifier(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn is_one_of(word: &[u8], words: &[&str]) -> bool {
    words.iter().any(|other| word.eq_ignore_ascii_case(other.as_bytes()))
}
