//! Takes literal text out of a line before it is parsed, so that no commit message can confuse the
//! parser: the bodies of here-documents in which nothing is expanded, and any `<<` in quotes.
//!
//! The line is read from its start. At the first thing that is not plainly understood, the rest is
//! left as it is.

/// In a shortened line, a number between two of these stands for the text with that index.
const MARK: char = '\u{f8f0}';

#[derive(Debug, Default)]
pub(super) struct Documents(Vec<String>);

/// A here-document that holds only literal text.
struct Document<'a> {
    /// What follows the tag on its line.
    rest_of_line: &'a str,
    body: String,
    /// What follows the line that ends it.
    after: &'a str,
}

impl Documents {
    /// `None` if the line could be mistaken for a shortened one.
    pub(super) fn take_from(&mut self, line: &str) -> Option<String> {
        if line.contains(MARK) {
            return None;
        }
        let (mut short, mut rest, mut quote) = (String::new(), line, None);
        while let Some(c) = rest.chars().next().filter(|_| !short.is_empty() || line.contains("<<"))
        {
            let mut length = c.len_utf8();
            let before = short.strip_suffix([' ', '\t', '\n', ';']);
            let is_word_start = short.is_empty() || before.is_some_and(|it| !it.ends_with('\\'));
            match (quote, c) {
                (Some(_), '<') if rest.starts_with("<<") => {
                    self.keep("<<".to_owned(), &mut short);
                    rest = &rest[2..];
                    continue;
                }
                (Some(open), _) if open == c => quote = None,
                (Some('\''), _) => {}
                (_, '\\') => length += rest[1..].chars().next().map_or(0, char::len_utf8),
                (_, '$') => {
                    if let Some((text, after)) = printed_document(rest).filter(|_| quote.is_some())
                    {
                        self.keep(text, &mut short);
                        rest = after;
                        continue;
                    }
                    let Some(plain) = plain_expansion(rest, quote.is_some()) else { break };
                    length = plain;
                }
                (None, '\'' | '"') => quote = Some(c),
                (None, '<') if rest.starts_with("<<") => {
                    let Some(document) = Document::at(rest) else { break };
                    short.extend(["<<'END'", document.rest_of_line, "\nEND\n"]);
                    rest = document.after;
                    continue;
                }
                (None, '#') if is_word_start => length = rest.find('\n').unwrap_or(rest.len()),
                (None, '(') if is_word_start && !rest[1..].trim_start().starts_with('(') => {}
                (None, '[') if is_word_start && rest.starts_with("[ ") => {}
                (_, '`') | (None, '#' | '(' | '[') => break,
                _ => {}
            }
            short.push_str(&rest[..length]);
            rest = &rest[length..];
        }
        Some(short + rest)
    }

    fn keep(&mut self, text: String, short: &mut String) {
        short.push_str(&format!("{MARK}{}{MARK}", self.0.len()));
        self.0.push(text);
    }

    /// Appends quoted text from a shortened line, with what was taken out of it.
    pub(super) fn restore(&self, text: &str, word: &mut String) {
        for (n, piece) in text.split(MARK).enumerate() {
            let kept = piece.parse().ok().filter(|_| n % 2 == 1).and_then(|n: usize| self.0.get(n));
            word.push_str(kept.map_or(piece, String::as_str));
        }
    }
}

/// The length of the expansion with which `text` starts, if its end is plain to see.
fn plain_expansion(text: &str, is_quoted: bool) -> Option<usize> {
    let close = match text[1..].chars().next() {
        Some('(') => ')',
        Some('{') => '}',
        Some('[' | '\\' | '$') => return None,
        Some('\'' | '"') if !is_quoted => return None,
        _ => return Some(1),
    };
    let inside =
        text[2..].find(|c: char| !(c.is_ascii_alphanumeric() || " _-+%./:=".contains(c)))?;
    (text[2 + inside..].starts_with(close) && !text[..2 + inside].contains("case"))
        .then_some(inside + 3)
}

/// If `text` starts with `$(cat <<'END' … END)`: what that gives, and the text after it.
fn printed_document(text: &str) -> Option<(String, &str)> {
    let command = text.strip_prefix("$(")?.trim_start_matches([' ', '\t', '\n']);
    let document = Document::at(command.strip_prefix("cat")?.trim_start_matches(' '))?;
    let after = document.after.trim_start_matches([' ', '\t', '\n']).strip_prefix(')')?;
    // The `sh` of macOS is Bash 3.2, which ends the substitution at a stray `)` in the body.
    let is_misread = std::env::consts::OS == "macos" && may_run_after_a_bracket(&document.body);
    (document.rest_of_line.trim().is_empty() && !is_misread)
        .then(|| (document.body.trim_end_matches('\n').to_owned(), after))
}

fn may_run_after_a_bracket(body: &str) -> bool {
    let first_line = |at: usize| body[..at].rsplit('\n').next().unwrap_or_default();
    let is_stray = |at: &usize| {
        first_line(*at).rsplit_once('(').is_none_or(|(before, inside)| {
            inside.contains([')', '\'', '"', '`']) || before.ends_with('\\') || before.contains('#')
        })
    };
    let stray = body.match_indices(')').map(|(at, _)| at).find(is_stray);
    stray.is_some_and(|at| body[at..].contains(['"', '`', '$']))
}

impl<'a> Document<'a> {
    /// Reads the document whose `<<` starts `text`.
    fn at(text: &'a str) -> Option<Self> {
        let text = text.strip_prefix("<<")?;
        let (strips_tabs, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
        let (line, mut rest) = text.trim_start_matches(' ').split_once('\n')?;
        let quote = line.chars().next().filter(|c| matches!(c, '\'' | '"' | '\\'));
        let line = &line[quote.map_or(0, char::len_utf8)..];
        let after_tag =
            line.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c));
        let tag = &line[..line.len() - after_tag.len()];
        let rest_of_line = match quote {
            Some(quote @ ('\'' | '"')) => after_tag.strip_prefix(quote)?,
            _ => after_tag,
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || " _-./>|&;=:~".contains(c);
        let is_tag_whole = rest_of_line.chars().take(1).all(|c| " >|&;".contains(c));
        if tag.is_empty() || !is_tag_whole || !rest_of_line.chars().all(is_plain) {
            return None;
        }
        let mut body = String::new();
        while !rest.is_empty() {
            let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
            let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
            if line == tag {
                return Some(Self { rest_of_line, body, after });
            }
            // Inside `$(…)`, Bash also ends it at a line such as `END)`.
            let may_end = line.starts_with(tag) && line.contains(')');
            if may_end || (quote.is_none() && line.contains(['$', '`', '\\'])) {
                return None;
            }
            body.extend([line, "\n"]);
            rest = after;
        }
        None
    }
}
