//! Calls the shell parser safely. Two kinds of text are refused, and so are asked about:
//!
//! - Text that is too complex. The parser recurses and backtracks with no limit of its own.
//! - Text that the parser reads differently from a shell, since a command could hide in it. Most of
//!   these checks run before parsing and cannot see quotes, so they refuse some harmless lines too.

use std::panic::{UnwindSafe, catch_unwind};

use brush_parser::{ParserOptions, Token, ast, word};

const EXPANSIONS: [&str; 3] = ["$(", "${", "$["];

pub(super) const MAX_WORDS: usize = 4096;
const MAX_DOCUMENTS: usize = 64;
const MAX_EXPANSIONS: usize = 64;
const MAX_KEYWORDS: usize = 24;
const MAX_CASES: usize = 4;
const MAX_PARENTHESES: usize = 6;
/// A word's length, times how often backtracking may read it.
const MAX_WORD_COST: usize = 1 << 18;

const TOO_COMPLEX: &str = "it is too long or too deeply nested";
const NOT_SHELL: &str = "it cannot be parsed";

pub(super) fn parse_line(line: &str) -> Result<ast::Program, &'static str> {
    if EXPANSIONS.map(|open| line.matches(open).count()).iter().sum::<usize>() > MAX_EXPANSIONS {
        return Err(TOO_COMPLEX);
    }
    if !is_safe_line(line) {
        return Err(NOT_SHELL);
    }
    let tokens = catching_panics(|| {
        brush_parser::uncached_tokenize_str(line, &options().tokenizer_options())
    })?;
    check_tokens(&tokens)?;
    catching_panics(|| brush_parser::parse_tokens(&tokens, &options()))
}

/// Appends an open quote, which parses only inside a comment.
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
    catching_panics(|| parse(text, &options()))
}

fn options() -> ParserOptions {
    ParserOptions {
        enable_extended_globbing: false,
        tilde_expansion_at_word_start: false, // It panics on `~` and a large number.
        ..ParserOptions::default()
    }
}

/// The parser can panic, and text from a model must not crash the host.
fn catching_panics<T, E>(
    parse: impl FnOnce() -> Result<T, E> + UnwindSafe,
) -> Result<T, &'static str> {
    // The parser also traces the text that it reads, which may hold secrets.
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
                if has_false_escape(word) || (starts_redirect && names_a_descriptor(word)) {
                    return Err(NOT_SHELL);
                }
                // Each word is tried as an assignment to an element of an array.
                let rest = word.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
                if rest.starts_with('[') && rest.len() < word.len() {
                    check_word(rest)?;
                }
            }
        }
        if n == MAX_WORDS || keywords > MAX_KEYWORDS || cases > MAX_CASES || depth > MAX_PARENTHESES
        {
            return Err(TOO_COMPLEX);
        }
    }
    Ok(())
}

/// Each bracket that may contain another multiplies the parser's work. Quotes could hide a closing
/// bracket, so a bracket costs nothing only if it is plainly closed.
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

fn is_safe_line(line: &str) -> bool {
    let is_safe = |line: &str| !has_false_comment(line) && has_plain_documents(line);
    !has_continued_comment(line) && is_safe(line) && is_safe(&line.replace("\\\n", ""))
}

/// The tokenizer takes any `$'` for the start of quotes that `\'` does not end.
fn has_false_escape(word: &str) -> bool {
    [r"\$'", "$$'"]
        .iter()
        .any(|start| word.find(start).is_some_and(|at| word[at..].contains(r"\'")))
}

/// To Bash, `{name}>` is a redirect. The parser takes it for a word, and so perhaps for the program.
fn names_a_descriptor(word: &str) -> bool {
    word.len() > "{}".len() && word.starts_with('{') && word.ends_with('}')
}

/// A shell joins continued lines before it looks for the tag, and the parser does not.
pub(super) fn may_end_elsewhere(document: &ast::IoHereDocument) -> bool {
    let (body, tag) = (&document.doc.value, &document.here_end.value);
    body.ends_with("\\\n") || body.replace("\\\n", "").lines().any(|line| line.trim() == tag)
}

/// To Bash, the word goes on after `<(…)` or `=(…)`, so a `#` there starts no comment.
fn has_false_comment(line: &str) -> bool {
    line.contains(")#") && ["<(", ">(", "=("].iter().any(|open| line.contains(open))
}

/// A comment ends with its line. Inside `$(…)`, the tokenizer lets a backslash continue it.
fn has_continued_comment(line: &str) -> bool {
    line.contains("$(") && line.lines().any(|line| line.contains('#') && line.ends_with('\\'))
}

fn has_plain_documents(line: &str) -> bool {
    let is_here_string = |at: usize| {
        line[at + 2..].starts_with('<')
            || line[..at].strip_suffix('<').is_some_and(|before| !before.ends_with(['<', '\\']))
    };
    let starts = line.match_indices('<').map(|(at, _)| at);
    let starts: Vec<_> =
        starts.filter(|&at| line[at..].starts_with("<<") && !is_here_string(at)).collect();
    starts.len() <= MAX_DOCUMENTS
        && starts.into_iter().all(|at| {
            let (before, after) = (&line[..at], &line[at + 2..]);
            has_plain_tag(after)
                && !may_expand_before_body(after)
                && (!after.contains('\n') || is_outside_brackets(before))
        })
}

/// The tokenizer never returns, and takes all memory, if it finds an empty tag and then the end of
/// the text.
fn has_plain_tag(after: &str) -> bool {
    let rest = after.strip_prefix('-').unwrap_or(after);
    let rest = rest.strip_prefix(' ').unwrap_or(rest);
    let quote = rest.get(..1).filter(|quote| matches!(*quote, "'" | "\"")).unwrap_or_default();
    let tag = &rest[quote.len()..];
    let after = tag.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let ends = |after: &str| after.chars().take(1).all(|c| " \t\n;&|<>)'\"".contains(c));
    after.len() < tag.len() && after.strip_prefix(quote).is_some_and(ends)
}

/// Between `<<` and the body, the tokenizer moves what is inside an expansion out of it. There it
/// becomes an argument, or the tag.
fn may_expand_before_body(after: &str) -> bool {
    let Some(expansion) = EXPANSIONS.iter().filter_map(|open| after.find(open)).min() else {
        return false;
    };
    let mut quote = None;
    for c in after[..expansion].chars() {
        match (quote, c) {
            (None, '\n') => return false,
            (_, '\\' | '`' | '#') => return true,
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    true
}

/// Inside these brackets `<<` is a shift or plain text, and the tokenizer loses track of them.
fn is_outside_brackets(before: &str) -> bool {
    [("((", "))"), ("${", "}"), ("[", "]")].into_iter().all(|(open, close)| {
        before.match_indices(open).all(|(at, _)| {
            let rest = &before[at + open.len()..];
            let is_test = open == "[" && !before[..at].ends_with(is_part_of_name);
            let next = rest.find(['(', ')', '[', ']', '{', '}', '\'', '"', '`', '\\']);
            is_test || next.is_some_and(|next| rest[next..].starts_with(close))
        })
    })
}

fn is_part_of_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$')
}
