//! Keeps the parser's time and stack bounded. It recurses and backtracks with no limit of its own,
//! so text is measured before it is handed over.

use std::panic::{UnwindSafe, catch_unwind};

use brush_parser::{ParserOptions, Token, ast, word};

use super::misreadings::{self, EXPANSIONS};

/// Of lines within lines, and wrappers within wrappers.
pub(super) const MAX_DEPTH: usize = 12;
pub(super) const MOST_ACTIONS: usize = 1024;
pub(super) const MOST_FOLDERS: usize = 16;
pub(super) const MOST_WORDS: usize = 4096;
/// Of all the text of one command, where a line within a line counts again.
pub(super) const MAX_PARSED_BYTES: usize = 128 << 10;

const MOST_EXPANSIONS: usize = 64;
const MOST_KEYWORDS: usize = 24;
const MOST_CASES: usize = 4;
const MAX_PARENTHESES: usize = 6;
/// A word's length, times how often backtracking may read it.
const MAX_WORD_COST: usize = 1 << 18;

const TOO_COMPLEX: &str = "it is too long or too deeply nested";
const NOT_SHELL: &str = "it cannot be parsed";

pub(super) fn parse_line(line: &str) -> Result<ast::Program, &'static str> {
    if EXPANSIONS.map(|open| line.matches(open).count()).iter().sum::<usize>() > MOST_EXPANSIONS {
        return Err(TOO_COMPLEX);
    }
    if !misreadings::is_safe_line(line) {
        return Err(NOT_SHELL);
    }
    let tokens =
        guarded(|| brush_parser::uncached_tokenize_str(line, &options().tokenizer_options()))?;
    check_tokens(&tokens)?;
    guarded(|| brush_parser::parse_tokens(&tokens, &options()))
}

/// Only in a comment does an open quote go unnoticed.
pub(super) fn ends_in_comment(line: &str) -> bool {
    line.rsplit('\n').take(1).any(|last| last.contains('#'))
        && parse_line(&format!("{line} '")).is_ok()
}

/// In the body of a here-document, quotes are ordinary characters.
pub(super) fn parse_word(
    text: &str,
    is_document: bool,
) -> Result<Vec<word::WordPieceWithSource>, &'static str> {
    let quoted = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    let first_expansion = EXPANSIONS.iter().filter_map(|open| text.find(open)).min();
    if is_document || quoted.is_none_or(|inside| inside.contains('\'')) {
        check_word(&text[first_expansion.unwrap_or(text.len())..])?;
    }
    let parse = if is_document { word::parse_heredoc } else { word::parse };
    guarded(|| parse(text, &options()))
}

fn options() -> ParserOptions {
    ParserOptions {
        enable_extended_globbing: false,
        tilde_expansion_at_word_start: false, // It panics on `~` and a large number.
        ..ParserOptions::default()
    }
}

/// The parser unwraps in places, and text from a model must not bring down the host.
fn guarded<T, E>(parse: impl FnOnce() -> Result<T, E> + UnwindSafe) -> Result<T, &'static str> {
    // It also traces the text that it reads, secrets and all.
    tracing::dispatcher::with_default(&tracing::Dispatch::none(), || catch_unwind(parse))
        .ok()
        .and_then(Result::ok)
        .ok_or(NOT_SHELL)
}

fn check_tokens(tokens: &[Token]) -> Result<(), &'static str> {
    let (mut keywords, mut cases, mut depth) = (0, 0, 0usize);
    for (n, token) in tokens.iter().enumerate() {
        match (token, token.to_str()) {
            (Token::Operator(..), "(") => depth += 1,
            // After `case`, it may end a pattern and close nothing.
            (Token::Operator(..), ")") if cases == 0 => depth = depth.saturating_sub(1),
            (Token::Operator(..), _) => {}
            (Token::Word(..), "case") => cases += 1,
            (Token::Word(..), "{" | "!" | "if" | "for" | "while" | "until" | "coproc") => {
                keywords += 1;
            }
            (Token::Word(word, place), _) => {
                let starts_redirect = tokens.get(n + 1).is_some_and(|next| {
                    next.to_str().starts_with(['<', '>'])
                        && next.location().start.index == place.end.index
                });
                let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
                if starts_redirect && is_number && word.parse::<ast::IoFd>().is_err() {
                    return Err(NOT_SHELL); // The parser would panic.
                }
                if misreadings::has_false_escape(word)
                    || (starts_redirect && misreadings::names_a_descriptor(word))
                {
                    return Err(NOT_SHELL);
                }
                // Each word is tried as an assignment to an element of an array.
                let rest = word.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
                if rest.starts_with('[') && rest.len() < word.len() {
                    check_word(rest)?;
                }
            }
        }
        if n == MOST_WORDS
            || keywords > MOST_KEYWORDS
            || cases > MOST_CASES
            || depth > MAX_PARENTHESES
        {
            return Err(TOO_COMPLEX);
        }
    }
    Ok(())
}

/// Each bracket that may hold another multiplies the work. Quotes could hide a closing bracket,
/// so only one that is plainly closed is free.
fn check_word(text: &str) -> Result<(), &'static str> {
    let mut cost = text.len();
    for (at, open) in text.match_indices(['(', '[', '{']) {
        let (close, factor) = match (open, text[..at].ends_with('$')) {
            ("{", true) => ('}', 24),
            ("{", false) => continue,
            ("(", true) => (')', 4),
            ("(", false) => (')', 2),
            (_, _) => (']', 3),
        };
        let rest = &text[at + 1..];
        let next = rest.find([close, '(', '[', '{', '\'', '"', '`', '\\']);
        if !next.is_some_and(|next| rest[next..].starts_with(close)) {
            cost = cost.saturating_mul(factor);
        }
    }
    if cost > MAX_WORD_COST { Err(TOO_COMPLEX) } else { Ok(()) }
}
