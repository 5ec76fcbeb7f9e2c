//! One word of a command: its text without quotes, and how much of that is known.

use brush_parser::word::{Parameter, ParameterExpr, WordPiece, WordPieceWithSource};

use super::{Script, limits};

#[derive(Clone, Debug, Default)]
pub(in crate::policy) struct Word {
    /// Expansions stand in it as they were written.
    pub(in crate::policy) text: String,
    /// Where the first expansion starts. From there on it may be any text, and any number of words.
    unknown_from: Option<usize>,
}

impl Word {
    pub(super) fn known(text: impl Into<String>) -> Self {
        Self { text: text.into(), unknown_from: None }
    }

    pub(super) fn unknown(text: impl Into<String>) -> Self {
        Self { text: text.into(), unknown_from: Some(0) }
    }

    pub(in crate::policy) fn is_known(&self) -> bool {
        self.unknown_from.is_none()
    }

    pub(in crate::policy) fn known_start(&self) -> &str {
        &self.text[..self.unknown_from.unwrap_or(self.text.len())]
    }

    pub(in crate::policy) fn file_name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// A command, for a person to read.
    pub(in crate::policy) fn show(words: &[Self]) -> String {
        let show = |word: &Self| match word.text.is_empty() || word.text.contains([' ', '\n', ';'])
        {
            true if word.is_known() => format!("'{}'", word.text),
            _ => word.text.clone(),
        };
        words.iter().map(show).collect::<Vec<_>>().join(" ")
    }

    fn doubt_from(&mut self, at: usize) {
        self.unknown_from = Some(self.unknown_from.map_or(at, |earlier| earlier.min(at)));
    }
}

impl Script {
    /// Reads a word, and the commands that its expansions run.
    pub(super) fn word(&mut self, source: &str) -> Word {
        if !source.contains(['\'', '"', '\\', '$', '`', '*', '?', '[', '{', '~']) {
            return Word::known(source);
        }
        let mut word = self.expand(source, false);
        if source.starts_with('~') {
            word.doubt_from(0);
        }
        word
    }

    /// Reads the commands that a here-document's expansions run.
    pub(super) fn document(&mut self, source: &str) {
        if source.contains("$\\\n") {
            self.opaque(source, "an expansion is split over lines");
        }
        self.nested(|| source.to_owned(), |script| drop(script.expand(source, true)));
    }

    /// Bash runs commands that it finds in the value of a variable that arithmetic names.
    pub(super) fn arithmetic(&mut self, expression: &str) {
        if expression.contains(|c: char| c.is_alphabetic() || matches!(c, '_' | '$' | '`')) {
            self.opaque(expression, "arithmetic on a variable can run commands");
            self.document(expression);
        }
    }

    fn expand(&mut self, source: &str, is_document: bool) -> Word {
        let mut word = Word::default();
        match limits::parse_word(source, is_document) {
            Ok(pieces) => self.pieces(&pieces, source, is_document, &mut word),
            Err(why) => {
                self.opaque(source, why);
                word = Word::unknown(source);
            }
        }
        word
    }

    fn pieces(&mut self, all: &[WordPieceWithSource], source: &str, quoted: bool, word: &mut Word) {
        for WordPieceWithSource { piece, start_index, end_index } in all {
            let written = source.get(*start_index..*end_index).unwrap_or_default();
            match piece {
                WordPiece::Text(text) => {
                    let rest = source.get(*start_index..).unwrap_or_default();
                    if let Some(at) = first_wildcard(text, rest).filter(|_| !quoted) {
                        word.doubt_from(word.text.len() + at);
                    }
                    // The parser leaves as text what it does not know as an expansion.
                    if text.contains('`') || (text == "$" && rest[1..].starts_with(['(', '{', '[']))
                    {
                        self.opaque(source, "it has an expansion that cannot be parsed");
                    }
                    word.text.push_str(text);
                }
                WordPiece::SingleQuotedText(text) => word.text.push_str(text),
                WordPiece::EscapeSequence(text) if text == "\\\n" => {}
                WordPiece::EscapeSequence(text) => word.text.push_str(&text[1..]),
                WordPiece::DoubleQuotedSequence(inner) => self.pieces(inner, source, true, word),
                // Shells differ over these two.
                WordPiece::GettextDoubleQuotedSequence(inner) => {
                    word.doubt_from(word.text.len());
                    self.pieces(inner, source, true, word);
                }
                WordPiece::AnsiCQuotedText(text) => {
                    if text.contains("\\'") {
                        self.opaque(source, "shells differ over where its quotes end");
                    }
                    word.doubt_from(word.text.len());
                    word.text.push_str(text);
                }
                WordPiece::TildeExpansion(_)
                | WordPiece::ParameterExpansion(_)
                | WordPiece::CommandSubstitution(_)
                | WordPiece::BackquotedCommandSubstitution(_)
                | WordPiece::ArithmeticExpression(_) => {
                    self.expansion(piece, written);
                    word.doubt_from(word.text.len());
                    word.text.push_str(written);
                }
            }
        }
    }

    fn expansion(&mut self, piece: &WordPiece, written: &str) {
        match piece {
            WordPiece::CommandSubstitution(line) => {
                if limits::ends_in_comment(line) {
                    self.opaque(written, "its closing bracket is in a comment");
                }
                self.line(line);
            }
            WordPiece::BackquotedCommandSubstitution(line) => {
                if line.contains('\\') {
                    self.opaque(written, "backquotes change what a backslash means");
                }
                self.line(line);
            }
            WordPiece::ArithmeticExpression(expression) => self.arithmetic(&expression.value),
            WordPiece::ParameterExpansion(expression) => {
                let inside = written.get(2..).unwrap_or_default();
                if !only_reads(expression) || inside.contains(['\'', '(']) {
                    self.opaque(written, "such an expansion can run commands or set variables");
                }
                if inside.contains(['$', '`']) {
                    self.document(inside);
                }
            }
            _ => {}
        }
    }
}

/// Where a glob or a brace expansion starts in unquoted `text`, with which `rest` starts.
fn first_wildcard(text: &str, rest: &str) -> Option<usize> {
    let (bracket, brace) = (rest.rfind(']'), rest.rfind('}'));
    let separator = rest.rfind(',').max(rest.rfind(".."));
    let starts = |&(at, c): &(usize, char)| match c {
        '*' | '?' => true,
        '[' => bracket > Some(at),
        '{' => brace > Some(at) && separator > Some(at),
        _ => false,
    };
    text.char_indices().find(starts).map(|(at, _)| at)
}

fn only_reads(expression: &ParameterExpr) -> bool {
    use ParameterExpr::*;
    match expression {
        Parameter { parameter, indirect }
        | ParameterLength { parameter, indirect }
        | UseDefaultValues { parameter, indirect, .. }
        | UseAlternativeValue { parameter, indirect, .. }
        | IndicateErrorIfNullOrUnset { parameter, indirect, .. }
        | RemoveSmallestSuffixPattern { parameter, indirect, .. }
        | RemoveLargestSuffixPattern { parameter, indirect, .. }
        | RemoveSmallestPrefixPattern { parameter, indirect, .. }
        | RemoveLargestPrefixPattern { parameter, indirect, .. }
        | ReplaceSubstring { parameter, indirect, .. } => {
            !indirect && !matches!(parameter, self::Parameter::NamedWithIndex { .. })
        }
        _ => false,
    }
}
