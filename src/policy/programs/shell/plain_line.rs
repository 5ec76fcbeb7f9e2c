//! The plain part of PowerShell and of `cmd`: commands, the operators between them, and redirects.
//!
//! A line with anything more is opaque. Its commands are still read as well as they can be, so that
//! a deny holds for those that are plain to see.

use super::parser::MAX_WORDS;
use super::script::{Action, Script};
use crate::model::IfLineSucceeds::{MayBeSkipped, MayHaveFailed, Succeeded};
use crate::policy::programs::word::{Expansion, Word};

#[derive(Debug)]
pub(super) enum Token {
    Argument(Argument),
    /// The next argument is a file to write.
    Output,
    Input,
    /// `;`, a new line, or `&` in `cmd`.
    Then,
    And,
    Or,
    Pipe,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Argument {
    pub(super) word: Word,
    /// Whether it starts with a quote.
    pub(super) is_string: bool,
    pub(super) has_quotes: bool,
    /// Whether a comma joins it to the one before, in PowerShell.
    pub(super) follows_comma: bool,
    pub(super) follows_space: bool,
}

/// A line that has been split.
#[derive(Debug, Default)]
pub(super) struct Tokens {
    all: Vec<Token>,
    /// The argument being read.
    pub(super) open: Option<Argument>,
    /// Why the line is not plain.
    doubt: Option<&'static str>,
}

/// One command of a pipeline.
pub(super) struct Stage<'a> {
    pub(super) arguments: &'a [Argument],
    /// Whether its input may be files rather than text. It sets this for the next command.
    pub(super) carries_files: &'a mut bool,
}

impl Tokens {
    pub(super) fn argument(&mut self) -> &mut Argument {
        self.open.get_or_insert_default()
    }

    pub(super) fn end_argument(&mut self) {
        self.all.extend(self.open.take().map(Token::Argument));
    }

    pub(super) fn push(&mut self, token: Token) {
        self.end_argument();
        self.all.push(token);
    }

    pub(super) fn doubt(&mut self, why: &'static str) {
        self.doubt.get_or_insert(why);
    }

    /// For a bracket or the like, after which a command may start.
    pub(super) fn give_up_command(&mut self, why: &'static str) {
        self.doubt(why);
        self.push(Token::Then);
    }

    pub(super) fn last(&self) -> Option<&Token> {
        self.all.last()
    }

    pub(super) fn is_at_command(&self) -> bool {
        self.open.is_none()
            && matches!(
                self.last(),
                None | Some(Token::Then | Token::And | Token::Or | Token::Pipe)
            )
    }

    /// Appends text that stands for something else when the line runs.
    pub(super) fn push_unknown(&mut self, text: &str) {
        self.argument().word.append(&Word::unknown(text));
    }
}

impl Script {
    /// Something that may run any command and open any file.
    pub(super) fn not_plain(&mut self, text: impl Into<String>, why: &'static str) {
        self.opaque(text, why);
        self.push(Action::Read(Word::unknown("…")));
    }

    /// `null` is the name of the file that discards what is written to it.
    pub(super) fn plain_line(
        &mut self,
        line: &str,
        mut tokens: Tokens,
        null: &str,
        read: fn(&mut Self, Stage<'_>),
    ) {
        tokens.end_argument();
        if tokens.all.len() > MAX_WORDS {
            tokens.doubt("it is too long");
            tokens.all.truncate(MAX_WORDS);
        }
        if let Some(why) = tokens.doubt {
            self.not_plain(line, why);
        }
        let chains = tokens.all.split(|it| matches!(it, Token::Then)).filter(|it| !it.is_empty());
        let chains = Vec::from_iter(chains);
        for (n, chain) in chains.iter().enumerate() {
            let start = self.folder.clone();
            let has_or = chain.iter().any(|it| matches!(it, Token::Or));
            let pipelines = Vec::from_iter(chain.split(|it| matches!(it, Token::And | Token::Or)));
            for (m, pipeline) in pipelines.iter().enumerate() {
                // The two shells group `a || b && c` differently.
                let at_best = match has_or {
                    _ if n + 1 < chains.len() || tokens.doubt.is_some() => MayHaveFailed,
                    true if m + 1 < pipelines.len() => MayHaveFailed,
                    true => MayBeSkipped,
                    false => Succeeded,
                };
                self.in_part(at_best, |script| script.plain_pipeline(pipeline, null, read));
                if has_or {
                    self.doubt_folder(&start);
                }
            }
            self.doubt_folder(&start);
        }
    }

    fn plain_pipeline(&mut self, pipeline: &[Token], null: &str, read: fn(&mut Self, Stage<'_>)) {
        let (start, is_piped, mut carries_files) = (self.folder.clone(), self.is_piped, false);
        let commands = Vec::from_iter(pipeline.split(|it| matches!(it, Token::Pipe)));
        for (n, tokens) in commands.iter().enumerate() {
            let arguments = self.without_redirects(tokens, null);
            self.is_piped = n > 0;
            let at_best = if n + 1 == commands.len() { Succeeded } else { MayHaveFailed };
            let stage = Stage { arguments: &arguments, carries_files: &mut carries_files };
            self.in_part(at_best, |script| read(script, stage));
            if commands.len() > 1 {
                self.doubt_folder(&start);
            }
        }
        self.is_piped = is_piped;
    }

    fn without_redirects(&mut self, tokens: &[Token], null: &str) -> Vec<Argument> {
        let (mut arguments, mut tokens) = (Vec::new(), tokens.iter());
        while let Some(token) = tokens.next() {
            if let Token::Argument(argument) = token {
                arguments.push(argument.clone());
                continue;
            }
            let Some(Token::Argument(file)) = tokens.next() else {
                self.not_plain(">", "a redirect has no file");
                continue;
            };
            let is_null = file.word.text.eq_ignore_ascii_case(null)
                && !(file.has_quotes && null.starts_with('$'));
            match token {
                _ if is_null => {}
                Token::Output => self.push(Action::Write(with_wildcards(&file.word, "*?["))),
                _ => {
                    self.redirects_input = true;
                    self.push(Action::Read(file.word.clone()));
                }
            }
        }
        arguments
    }
}

/// The word as a glob, if it has one of these characters.
pub(super) fn with_wildcards(word: &Word, wildcards: &str) -> Word {
    let mut word = word.clone();
    if let Some(at) = word.text.find(|c| wildcards.contains(c)) {
        word.mark_unknown_from(at, Expansion::Glob);
    }
    word
}

/// A word for a program. On Windows, each program splits its own command line and expands its own
/// wildcards, and only a word with a space is sure to reach it in quotes.
pub(super) fn for_program(word: &Word) -> Word {
    let is_text = word.text.contains(char::is_whitespace) || word.text.contains("://");
    with_wildcards(word, if is_text { "" } else { "*?[" })
}

/// The words of a Unix command. An operand that starts with a dash must not be taken for a flag.
pub(super) fn unix_command(start: Vec<Word>, operands: Vec<Word>) -> Vec<Word> {
    let has_dash = operands.iter().any(|it| it.text.starts_with('-'));
    start.into_iter().chain(has_dash.then(|| Word::known("--"))).chain(operands).collect()
}

/// Where a rename puts `path`. The new name is in the same folder.
pub(super) fn renamed(path: &Word, name: &Word) -> Word {
    let folder = &path.text[..path.text.rfind(['/', '\\']).map_or(0, |at| at + 1)];
    let mut whole = if path.is_known() { Word::known(folder) } else { Word::unknown(folder) };
    whole.append(name);
    whole
}
