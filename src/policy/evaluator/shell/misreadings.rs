//! Text that the parser would read otherwise than a shell does, and so hide a command in.
//!
//! Most of it is found before parsing, without knowing what is quoted. So these checks also stop
//! some lines that would have been read well, which are then asked about.

use brush_parser::ast::IoHereDocument;

pub(super) const EXPANSIONS: [&str; 3] = ["$(", "${", "$["];
const MOST_DOCUMENTS: usize = 64;

pub(super) fn is_safe_line(line: &str) -> bool {
    let is_safe = |line: &str| !has_false_comment(line) && has_plain_documents(line);
    !has_continued_comment(line) && is_safe(line) && is_safe(&line.replace("\\\n", ""))
}

/// The tokenizer takes any `$'` for the start of quotes that `\'` does not end.
pub(super) fn has_false_escape(word: &str) -> bool {
    [r"\$'", "$$'"]
        .iter()
        .any(|start| word.find(start).is_some_and(|at| word[at..].contains(r"\'")))
}

/// To Bash, `{name}>` is a redirect. The parser takes it for a word, and so perhaps for the program.
pub(super) fn names_a_descriptor(word: &str) -> bool {
    word.len() > "{}".len() && word.starts_with('{') && word.ends_with('}')
}

/// A shell joins continued lines before it looks for the tag, and the parser does not.
pub(super) fn may_end_elsewhere(document: &IoHereDocument) -> bool {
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
    starts.len() <= MOST_DOCUMENTS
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
