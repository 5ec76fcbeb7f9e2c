//! Reads a line for PowerShell. Where versions 5.1 and 7 differ, a word counts as unknown.

use super::cmdlets::Cmdlet;
use super::plain_line::{Argument, Stage, Token, Tokens, for_program, with_wildcards};
use super::script::Script;
use super::wrappers::lists;
use crate::policy::Dialect;
use crate::policy::programs::word::{Expansion, Word};

/// PowerShell takes curly quotes for straight ones.
const SINGLE_QUOTES: [char; 5] = ['\'', '‘', '’', '‚', '‛'];
const DOUBLE_QUOTES: [char; 4] = ['"', '“', '”', '„'];

/// Keywords, and the commands that run code or change what a name means.
const NOT_FOLLOWED: &str = ". % add-type begin break catch cd.. cd\\ cd~ class continue configuration data do dynamicparam else elseif end \
    enum filter finally for foreach foreach-object function icm iex if ii import-alias import-module \
    invoke-command invoke-expression invoke-history invoke-item ihy ipal ipmo nal ndr new-alias new-psdrive \
    new-variable nv param process r return sajb sal saps set set-alias set-item set-variable si start start-job \
    start-process start-threadjob sv switch throw trap try until using while workflow";

/// Variables that only say what to show, and when to stop.
const PREFERENCES: &str = "$erroractionpreference $progresspreference $warningpreference";

const IS_CODE: &str = "it has PowerShell code that is more than plain commands";

impl Script {
    pub(super) fn powershell_line(&mut self, line: &str) {
        self.has_powershell_line = true;
        let mut lexer = Lexer {
            rest: line,
            tokens: Tokens::default(),
            follows_comma: false,
            is_in_value: false,
        };
        lexer.read_all();
        if line.contains("\\\"") {
            lexer.tokens.doubt("shells differ over whether `\\\"` ends a quote");
        }
        self.plain_line(line, lexer.tokens, "$null", Self::powershell_command);
    }

    fn powershell_command(&mut self, stage: Stage<'_>) {
        let words = || Vec::from_iter(stage.arguments.iter().map(|it| it.word.clone()));
        let is_operator = |it: &Argument, text: &str| !it.has_quotes && it.word.text == text;
        let arguments = match stage.arguments {
            [] => return,
            [name, equals, value @ ..]
                if is_operator(equals, "=") && name.word.text.starts_with('$') =>
            {
                return self.powershell_assignment(&name.word, value);
            }
            [call, rest @ ..] if is_operator(call, "&") && !rest.is_empty() => rest,
            // A string by itself is printed.
            [only] if only.is_string || is_environment(&only.word.text) => {
                return self.run(&[Word::known("echo"), only.word.clone()]);
            }
            [first, ..] if first.is_string || starts_expression(&first.word.text) => {
                return self.not_plain(Word::show(&words()), IS_CODE);
            }
            all => all,
        };
        // Even in quotes, this makes PowerShell fill in `%NAME%` in the later words.
        if arguments.iter().any(|it| it.word.text == "--%") {
            self.not_plain(Word::show(&words()), IS_CODE);
        }
        let name = arguments[0].word.text.to_lowercase();
        let name = match name.split_once('\\') {
            Some((module, name)) if module.starts_with("microsoft.powershell.") => name,
            _ => &name,
        };
        // What follows `exit` may be a command, and `D:` changes the folder.
        let is_code = |it: &Argument| it.word.is_known() && it.word.text.parse::<i32>().is_err();
        let does_more =
            (name == "exit" && arguments[1..].iter().any(is_code)) || name.ends_with(':');
        if lists(NOT_FOLLOWED, name)
            || does_more
            || arguments.get(1).is_some_and(|it| it.follows_comma)
        {
            self.not_plain(Word::show(&words()), IS_CODE);
            return self.guess_what_is_run(name, &arguments[1..]);
        }
        match Cmdlet::find(name, arguments, self.platform) {
            Some(cmdlet) => self.cmdlet(cmdlet, arguments, stage.carries_files),
            None => {
                // A cmdlet that is not listed may give files too.
                *stage.carries_files = name.contains('-') || name.ends_with(".ps1");
                self.run(&program_words(arguments));
            }
        }
    }

    fn guess_what_is_run(&mut self, name: &str, arguments: &[Argument]) {
        let is_own = |it: &&Argument| !it.has_quotes && it.word.text.starts_with('-');
        let words =
            Vec::from_iter(arguments.iter().filter(|it| !is_own(it)).map(|it| it.word.clone()));
        if lists("iex invoke-expression saps start start-process", name) {
            self.evaluate_in(Dialect::PowerShell, &words);
        } else if lists(". exit return", name) {
            self.nested_command(&program_words(arguments));
        }
    }

    fn powershell_assignment(&mut self, variable: &Word, value: &[Argument]) {
        let name = variable.text.to_lowercase();
        let is_number = |it: &Argument| it.word.text.parse::<u32>().is_ok();
        match value {
            [only] if only.is_string && lists(PREFERENCES, &name) => {}
            [only] if (only.is_string || is_number(only)) && name.starts_with("$env:") => {
                let mut assignment = Word::known(format!("{}=", &variable.text["$env:".len()..]));
                assignment.append(&only.word);
                self.set_for_programs(&assignment);
            }
            _ => {
                self.not_plain(&variable.text, IS_CODE);
                let stage = Stage { arguments: value, carries_files: &mut false };
                self.nested(|| variable.text.clone(), |script| script.powershell_command(stage));
            }
        }
    }
}

/// The words that a program gets. PowerShell writes them into one command line, which the program
/// splits again.
fn program_words(arguments: &[Argument]) -> Vec<Word> {
    let mut words: Vec<Word> = Vec::new();
    for (n, argument) in arguments.iter().enumerate() {
        let text = argument.word.text.as_str();
        // Version 5.1 drops an empty word, and escapes neither a quote nor a backslash before one.
        let is_misquoted = text.is_empty()
            || text.contains('"')
            || (text.ends_with('\\') && text.contains(char::is_whitespace));
        // `-a.b` is passed as `-a` and `.b`.
        let is_plain = |value: &str| value.starts_with(char::is_alphanumeric);
        let is_split = !argument.is_string
            && text.starts_with('-')
            && !text.starts_with("--")
            && (text.contains(['.', '['])
                || text.split_once(':').is_some_and(|(_, value)| !is_plain(value)));
        let word = match n {
            0 => with_wildcards(&argument.word, "*?["),
            _ if is_misquoted || is_split => Word::unknown(text),
            _ => for_program(&argument.word),
        };
        match words.last_mut().filter(|_| argument.follows_comma) {
            Some(list) => {
                let is_bare =
                    !(argument.follows_space || argument.has_quotes || arguments[n - 1].has_quotes);
                list.append(&if is_bare { Word::known(",") } else { Word::unknown(",") });
                list.append(&word);
                if !is_bare {
                    list.mark_unknown_from(0, Expansion::AnyWords);
                }
            }
            None => words.push(word),
        }
    }
    words
}

struct Lexer<'a> {
    rest: &'a str,
    tokens: Tokens,
    follows_comma: bool,
    /// Whether it is reading the right side of an assignment.
    is_in_value: bool,
}

impl Lexer<'_> {
    fn read_all(&mut self) {
        let mut follows_space = false;
        while let Some(c) = self.rest.chars().next() {
            let starts_word = self.tokens.open.is_none();
            if starts_word && (self.redirect() || self.assignment()) {
                continue;
            }
            self.rest = &self.rest[c.len_utf8()..];
            if self.may_start_another_token(c) {
                self.tokens.doubt(IS_CODE);
            }
            self.character(c, starts_word);
            match self.tokens.open.as_mut() {
                Some(argument) if starts_word => {
                    argument.follows_comma = std::mem::take(&mut self.follows_comma);
                    argument.follows_space = std::mem::take(&mut follows_space);
                }
                _ => follows_space |= c.is_whitespace(),
            }
        }
    }

    /// PowerShell ends a word early in some places, as after the dot of `."a"`. A `#` or a quote
    /// may then mean something else than it seems to.
    fn may_start_another_token(&self, c: char) -> bool {
        let is_quote = |c: char| SINGLE_QUOTES.contains(&c) || DOUBLE_QUOTES.contains(&c);
        let Some(Argument { word, has_quotes, .. }) = &self.tokens.open else {
            let is_file = matches!(self.tokens.last(), Some(Token::Output));
            return c == ']' || (c == '-' && is_file);
        };
        let is_parameter = word.text.starts_with('-') && !word.text.starts_with("--");
        match c {
            '#' => *has_quotes || !word.is_known() || word.text.starts_with(['-', '.']),
            '@' => self.rest.starts_with(is_quote),
            _ if is_quote(c) => {
                word.text == "." || (is_parameter && word.text.contains([':', '.']))
            }
            _ => c == '$' && word.text == ".",
        }
    }

    fn character(&mut self, c: char, starts_word: bool) {
        // The value would be the output of the whole pipeline or chain.
        if self.is_in_value && "|&".contains(c) {
            self.tokens.doubt(IS_CODE);
        }
        self.is_in_value &= !";\n\r".contains(c);
        match c {
            ' ' | '\t' => self.tokens.end_argument(),
            '\n' | '\r' => {
                let is_open =
                    matches!(self.tokens.last(), Some(Token::And | Token::Or | Token::Pipe));
                if !(starts_word && (is_open || self.follows_comma)) {
                    self.tokens.push(Token::Then);
                }
                if self.rest.trim_start().starts_with('|') {
                    self.tokens.doubt(IS_CODE);
                }
            }
            ';' => self.tokens.push(Token::Then),
            '&' if self.take("&") => self.tokens.push(Token::And),
            '|' if self.take("|") => self.tokens.push(Token::Or),
            '|' => self.tokens.push(Token::Pipe),
            '&' if self.tokens.is_at_command() => self.operator("&"),
            '&' | '(' | ')' | '{' | '}' | '<' => self.tokens.give_up_command(IS_CODE),
            '>' => {
                self.tokens.doubt("a `>` is part of a word");
                self.tokens.push(Token::Output);
            }
            ',' => {
                let is_between = !self.tokens.is_at_command() && !self.follows_comma;
                if !is_between || self.rest.trim_start().chars().next().is_none_or(ends_word) {
                    self.tokens.doubt(IS_CODE);
                }
                self.tokens.end_argument();
                self.follows_comma = true;
            }
            '#' if starts_word => {
                self.rest = self.rest.trim_start_matches(|c| c != '\n' && c != '\r')
            }
            '`' if starts_word && (self.take("\n") || self.take("\r\n")) => {}
            '`' => self.tokens.doubt("it has a backtick outside quotes"),
            '@' if starts_word => self.here_string(),
            '-' if starts_word && self.rest.starts_with("-%") => {
                self.tokens.give_up_command(IS_CODE)
            }
            '~' if starts_word && self.is_before_a_name() => self.home(),
            '$' => self.variable(false),
            _ if SINGLE_QUOTES.contains(&c) => self.string(&SINGLE_QUOTES, starts_word),
            _ if DOUBLE_QUOTES.contains(&c) => self.string(&DOUBLE_QUOTES, starts_word),
            _ if c.is_whitespace() || c.is_control() => {
                self.tokens.doubt("it has an unusual space or a control character");
                self.tokens.end_argument();
            }
            '–' | '—' | '―' if starts_word => {
                self.tokens.doubt("a word starts with a long dash");
                self.push('-');
            }
            _ => self.push(c),
        }
    }

    fn push(&mut self, c: char) {
        self.tokens.argument().word.text.push(c);
    }

    fn take(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).inspect(|rest| self.rest = rest).is_some()
    }

    fn operator(&mut self, text: &str) {
        self.tokens
            .push(Token::Argument(Argument { word: Word::known(text), ..Argument::default() }));
    }

    /// Reads `>`, `2>>`, `*>` or `2>&1`, if one comes next.
    fn redirect(&mut self) -> bool {
        let after_stream = self.rest.strip_prefix(|c| "123456*".contains(c)).unwrap_or(self.rest);
        let Some(rest) = after_stream.strip_prefix('>') else { return false };
        if self.tokens.is_at_command() {
            self.tokens.doubt("a command starts with a redirect");
        }
        self.rest = rest;
        if !self.take("&1") {
            self.take(">");
            self.tokens.push(Token::Output);
        }
        true
    }

    /// Reads `$name =`, if that starts a command.
    fn assignment(&mut self) -> bool {
        let Some(after) = self.rest.strip_prefix('$').filter(|_| self.tokens.is_at_command())
        else {
            return false;
        };
        let after = after.trim_start_matches(is_in_variable);
        let Some(value) = after.trim_start_matches(' ').strip_prefix('=') else { return false };
        let name = &self.rest[..self.rest.len() - after.len()];
        self.operator(name);
        self.operator("=");
        (self.rest, self.is_in_value) = (value, true);
        true
    }

    fn is_before_a_name(&self) -> bool {
        self.rest.chars().next().is_none_or(|c| ends_word(c) || "/\\\"".contains(c))
    }

    fn home(&mut self) {
        self.push('~');
        self.tokens.argument().word.mark_unknown_from(0, Expansion::Home);
    }

    /// Reads what follows a `$`.
    fn variable(&mut self, is_quoted: bool) {
        let after = self.rest.trim_start_matches(is_in_variable);
        let written = format!("${}", &self.rest[..self.rest.len() - after.len()]);
        let (name, is_first) =
            (written.to_lowercase(), self.tokens.argument().word.text.is_empty());
        self.rest = after;
        let is_member = !is_quoted && after.starts_with(['.', '[']);
        let is_elsewhere = name.strip_prefix("$env:").unwrap_or(&name).contains(':');
        if is_member || is_elsewhere || (name == "$" && after.starts_with(['(', '{', '$', '^'])) {
            self.tokens.doubt(IS_CODE);
        }
        match name.as_str() {
            "$" if is_quoted => self.push('$'),
            "$home" | "$env:userprofile" if is_first && self.is_before_a_name() => self.home(),
            _ => self.tokens.push_unknown(&written),
        }
    }

    /// Reads up to the closing quote.
    fn string(&mut self, quotes: &[char], starts_word: bool) {
        let argument = self.tokens.argument();
        (argument.is_string, argument.has_quotes) = (argument.is_string || starts_word, true);
        loop {
            let Some(c) = self.next() else { return self.tokens.doubt("a quote is not closed") };
            match c {
                _ if quotes.contains(&c) && self.rest.starts_with(quotes) => {
                    self.next().into_iter().for_each(|quote| self.push(quote));
                }
                _ if quotes.contains(&c) => break,
                '`' if quotes[0] == '"' => match self.next() {
                    Some('n') => self.push('\n'),
                    Some('r') => self.push('\r'),
                    Some('t') => self.push('\t'),
                    Some(other) if !"0abefuv".contains(other) => self.push(other),
                    _ => self.tokens.push_unknown("`"),
                },
                '$' if quotes[0] == '"' => self.variable(true),
                // It is not the shell that expands this, but whatever opens the path.
                '~' if self.tokens.argument().word.text.is_empty()
                    && (self.rest.starts_with(['/', '\\']) || self.rest.starts_with(quotes)) =>
                {
                    self.home()
                }
                _ => self.push(c),
            }
        }
        // `'a'b` is two words, and `'a'.Length` is code.
        if starts_word && !self.rest.chars().next().is_none_or(ends_word) {
            self.tokens.doubt(IS_CODE);
        }
    }

    /// Reads what follows a `@`. Only `@'` with its literal lines is plain.
    fn here_string(&mut self) {
        let body = self.rest.strip_prefix("'\n").or_else(|| self.rest.strip_prefix("'\r\n"));
        let ends = |(at, _): &(usize, char), body: &str| {
            (*at == 0 || body[..*at].ends_with(['\n', '\r']))
                && body[*at..].strip_prefix(SINGLE_QUOTES).is_some_and(|it| it.starts_with('@'))
        };
        let end =
            body.and_then(|body| Some((body, body.char_indices().find(|it| ends(it, body))?)));
        let Some((body, (at, quote))) = end else {
            self.tokens.doubt(IS_CODE);
            return self.push('@');
        };
        let text = body[..at].strip_suffix("\r\n").or(body[..at].strip_suffix(['\n', '\r']));
        let word = Word::known(text.unwrap_or_default());
        self.tokens.open =
            Some(Argument { word, is_string: true, has_quotes: true, ..Argument::default() });
        self.rest = &body[at + quote.len_utf8() + 1..];
        if !self.rest.chars().next().is_none_or(ends_word) {
            self.tokens.doubt(IS_CODE);
        }
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|c| self.rest = &self.rest[c.len_utf8()..])
    }
}

fn is_environment(word: &str) -> bool {
    word.strip_prefix("$env:").is_some_and(|name| name.chars().all(is_in_variable))
}

/// A number does, but not a name such as `7z`.
fn starts_expression(word: &str) -> bool {
    let is_number = word.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit());
    word.starts_with(['$', '[', '-', '+', '!']) || (is_number && !word.starts_with("7z"))
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || ";|&,".contains(c)
}

fn is_in_variable(c: char) -> bool {
    c.is_alphanumeric() || "_:?".contains(c)
}
