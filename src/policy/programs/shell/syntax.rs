//! Walks a parsed line and its expansions, to find every simple command and redirect on any branch.

use std::cmp::Ordering;
use std::path::PathBuf;

use brush_parser::ast::{
    self, AndOr, AssignmentName, BinaryPredicate, Command, CommandPrefixOrSuffixItem as Item,
    CompoundCommand, CompoundList, ExtendedTestExpr as Test, IoFileRedirectKind as Kind,
    IoFileRedirectTarget as Target, IoRedirect, RedirectList, UnaryPredicate,
};
use brush_parser::word::{Parameter, ParameterExpr, WordPiece, WordPieceWithSource};

use super::parser;
use super::script::{Action, CommandKind, Script};
use crate::model::IfLineSucceeds::{self, MayBeSkipped, MayHaveFailed, Succeeded};
use crate::policy::programs::word::{Expansion, Word};
use crate::policy::{CommandLine, Dialect, Platform};

/// The most text that is parsed for one command. A line within a line counts again.
const MAX_PARSED_BYTES: usize = 128 << 10;

/// Writing to these changes no file.
const NOT_FILES: [&str; 6] =
    ["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd/1", "/dev/fd/2"];

impl Script {
    pub(crate) fn read(line: CommandLine<'_>, platform: Platform) -> Self {
        let (folders, folder) = (vec![PathBuf::new()], Some(PathBuf::new()));
        let mut script = Self { platform, folders, folder, ..Self::default() };
        match line {
            CommandLine::Argv(argv) => script.run(&Vec::from_iter(argv.iter().map(Word::known))),
            CommandLine::Shell(dialect, line) => script.line_in(dialect, line),
        }
        script
    }

    pub(super) fn line(&mut self, line: &str) {
        self.line_in(Dialect::Posix, line);
    }

    pub(super) fn line_in(&mut self, dialect: Dialect, line: &str) {
        self.parsed_bytes = self.parsed_bytes.saturating_add(line.len());
        if self.parsed_bytes > MAX_PARSED_BYTES {
            return self.opaque(line, "it is too long");
        }
        let outer = self.dialect.replace(dialect);
        match dialect {
            Dialect::Posix => self.posix_line(line),
            Dialect::PowerShell => self.nested(|| line.to_owned(), |it| it.powershell_line(line)),
            Dialect::Cmd => self.nested(|| line.to_owned(), |it| it.cmd_line(line)),
        }
        self.dialect = outer;
    }

    fn posix_line(&mut self, line: &str) {
        self.has_posix_line = true;
        let Some(short) = self.documents.take_from(line) else {
            return self.opaque(line, "it holds a private-use character");
        };
        let read = |script: &mut Self| match parser::parse_line(&short) {
            Ok(program) => {
                let Some((last, earlier)) = program.complete_commands.split_last() else { return };
                earlier.iter().for_each(|list| script.aside(list));
                script.list(last);
            }
            Err(why) => script.opaque(line, why),
        };
        self.nested(|| line.to_owned(), read);
    }

    fn list(&mut self, list: &CompoundList) {
        for (n, ast::CompoundListItem(chain, separator)) in list.0.iter().enumerate() {
            let is_awaited = !matches!(separator, ast::SeparatorOperator::Async);
            let gives_exit_code = n + 1 == list.0.len() && is_awaited;
            let at_best = if gives_exit_code { Succeeded } else { MayHaveFailed };
            self.in_part(at_best, |script| script.chain(chain));
        }
    }

    /// Reads commands whose exit code is not the line's.
    fn aside(&mut self, list: &CompoundList) {
        self.in_part(MayHaveFailed, |script| script.list(list));
    }

    fn chain(&mut self, chain: &ast::AndOrList) {
        let start = self.folder.clone();
        let last_or = chain.additional.iter().rposition(|link| matches!(link, AndOr::Or(_)));
        let first = if last_or.is_some() { MayHaveFailed } else { Succeeded };
        self.in_part(first, |script| script.pipeline(&chain.first));
        for (n, link) in chain.additional.iter().enumerate() {
            let at_best = match Some(n).cmp(&last_or) {
                Ordering::Less => MayHaveFailed,
                Ordering::Equal => MayBeSkipped,
                Ordering::Greater => Succeeded,
            };
            // A `cd` is certain only for what follows it after `&&`.
            self.in_part(at_best, |script| match link {
                AndOr::And(next) => script.pipeline(next),
                AndOr::Or(next) => {
                    script.doubt_folder(&start);
                    script.pipeline(next);
                    script.doubt_folder(&start);
                }
            });
        }
        self.doubt_folder(&start);
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline) {
        let (start, is_piped) = (self.folder.clone(), self.is_piped);
        for (n, command) in pipeline.seq.iter().enumerate() {
            self.is_piped = n > 0 && matches!(command, Command::Simple(_));
            let at_best = match n + 1 == pipeline.seq.len() && !pipeline.bang {
                true => exit_code_of(command),
                false => MayHaveFailed,
            };
            self.in_part(at_best, |script| script.command(command));
            self.is_piped = is_piped;
            if pipeline.bang || pipeline.seq.len() > 1 {
                self.doubt_folder(&start);
            }
        }
    }

    fn command(&mut self, command: &Command) {
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, redirects) => {
                self.compound(compound);
                self.redirects(redirects);
            }
            Command::Function(function) => {
                // A function can take the name of any program, and be called from any folder.
                (self.folder, self.sets_variables) = (None, true);
                self.in_loop(|script| script.compound(&function.body.0));
                self.redirects(&function.body.1);
            }
            Command::ExtendedTest(test, redirects) => {
                self.test(&test.expr);
                self.redirects(redirects);
            }
        }
    }

    fn compound(&mut self, compound: &CompoundCommand) {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.in_subshell(|it| it.list(&subshell.list)),
            CompoundCommand::Coprocess(coprocess) => self.command(&coprocess.body),
            CompoundCommand::IfClause(clause) => {
                self.aside(&clause.condition);
                self.list(&clause.then);
                for branch in clause.elses.iter().flatten() {
                    branch.condition.iter().for_each(|list| self.aside(list));
                    self.list(&branch.body);
                }
            }
            CompoundCommand::CaseClause(clause) => {
                self.word(&clause.value.value);
                for case in &clause.cases {
                    case.patterns.iter().for_each(|pattern| drop(self.word(&pattern.value)));
                    case.cmd.iter().for_each(|list| self.list(list));
                }
            }
            CompoundCommand::ForClause(clause) => {
                self.assign(&Word::unknown(format!("{}=…", clause.variable_name)));
                for value in clause.values.iter().flatten() {
                    let value = self.word(&value.value);
                    self.push(Action::Value(value));
                }
                self.in_loop(|script| script.list(&clause.body.list));
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.in_loop(|script| [&clause.0, &clause.1.list].map(|it| script.list(it)));
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                let head = [&clause.initializer, &clause.condition, &clause.updater];
                head.into_iter().flatten().for_each(|it| self.arithmetic(&it.value));
                self.in_loop(|script| script.list(&clause.body.list));
            }
            // To a POSIX shell, `((rm x))` is a subshell in a subshell.
            CompoundCommand::Arithmetic(command) => {
                self.arithmetic(&command.expr.value);
                self.line(&command.expr.value);
            }
        }
    }

    fn in_loop<T>(&mut self, read: impl FnOnce(&mut Self) -> T) {
        let (first, start) = (self.actions.len(), self.folder.clone());
        self.loop_depth += 1;
        read(self);
        self.loop_depth -= 1;
        if self.folder != start {
            for action in &mut self.actions[first..] {
                if let Action::Run { folder, .. } = action {
                    *folder = None;
                }
            }
        }
    }

    fn test(&mut self, test: &Test) {
        use BinaryPredicate::{StringDoesNotExactlyMatchPattern, StringExactlyMatchesPattern};
        let mut words = vec![Word::known("[[")];
        let is_plain = match test {
            Test::UnaryTest(predicate, _) => {
                !matches!(predicate, UnaryPredicate::ShellVariableIsSetAndAssigned)
            }
            Test::BinaryTest(predicate, ..) => {
                matches!(predicate, StringExactlyMatchesPattern | StringDoesNotExactlyMatchPattern)
            }
            _ => false,
        };
        let mut pending = vec![test];
        while let Some(test) = pending.pop() {
            match test {
                Test::And(a, b) | Test::Or(a, b) => pending.extend([&**b, a]),
                Test::Not(a) | Test::Parenthesized(a) => pending.push(a),
                Test::UnaryTest(_, a) => words.push(self.word(&a.value)),
                Test::BinaryTest(_, a, b) => {
                    words.extend([a, b].map(|word| self.word(&word.value)));
                }
            }
        }
        if !is_plain {
            // Bash does arithmetic in it, and to a POSIX shell its `||` and `>` are the usual ones.
            self.opaque(Word::show(&words), "shells differ over such a test");
        }
        self.run(&words);
    }

    fn simple(&mut self, command: &ast::SimpleCommand) {
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            if let Some(assignment) = self.item(item) {
                self.assign(&assignment);
            }
        }
        let mut words: Vec<_> =
            command.word_or_name.iter().map(|it| self.word(&it.value)).collect();
        let mut may_have_ended = false;
        for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
            may_have_ended |= matches!(item, Item::IoRedirect(IoRedirect::OutputAndError(..)));
            let Some(word) = self.item(item) else { continue };
            if may_have_ended {
                self.opaque(&word.text, "to a POSIX shell, a word after `&>` starts a command");
            }
            words.push(word);
        }
        self.run(&words);
        let is_document =
            |item: &Item| matches!(item, Item::IoRedirect(IoRedirect::HereDocument(..)));
        let reads_a_file = |item: &Item| {
            matches!(
                item,
                Item::IoRedirect(IoRedirect::File(
                    _,
                    Kind::Read | Kind::ReadAndWrite | Kind::DuplicateInput,
                    _
                ))
            )
        };
        let items = || command.suffix.iter().flat_map(|suffix| &suffix.0);
        if matches!(&words[..], [only] if only.text == "cat")
            && items().any(is_document)
            && !items().any(reads_a_file)
            && let Some(Action::Run { kind: kind @ CommandKind::Program, .. }) =
                self.actions.last_mut()
        {
            *kind = CommandKind::Inert;
        }
    }

    fn item(&mut self, item: &Item) -> Option<Word> {
        match item {
            Item::Word(word) => Some(self.word(&word.value)),
            Item::AssignmentWord(assignment, word) => {
                if let AssignmentName::ArrayElementName(_, index) = &assignment.name {
                    self.arithmetic(index);
                }
                if matches!(assignment.value, ast::AssignmentValue::Array(_))
                    && word.value.contains('[')
                {
                    self.opaque(&word.value, "arithmetic on a variable can run commands");
                }
                Some(self.word(&word.value))
            }
            Item::ProcessSubstitution(_, subshell) => {
                self.in_subshell(|script| script.aside(&subshell.list));
                // It becomes one absolute path, such as `/dev/fd/63`.
                let mut path = Word::known("<(…)");
                path.mark_unknown_from(0, Expansion::Pipe);
                Some(path)
            }
            Item::IoRedirect(redirect) => {
                self.redirect(redirect);
                None
            }
        }
    }

    fn redirects(&mut self, redirects: &Option<RedirectList>) {
        redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect));
    }

    fn redirect(&mut self, redirect: &IoRedirect) {
        self.redirects_input |= match redirect {
            IoRedirect::File(_, Kind::Read, Target::Filename(word)) => word.value != "/dev/null",
            IoRedirect::File(_, kind, _) => matches!(kind, Kind::Read),
            IoRedirect::HereDocument(..) | IoRedirect::HereString(..) => true,
            IoRedirect::OutputAndError(..) => false,
        };
        let (target, kind) = match redirect {
            IoRedirect::File(_, _, Target::Fd(_)) => return,
            IoRedirect::File(_, _, Target::ProcessSubstitution(_, subshell)) => {
                return self.aside(&subshell.list);
            }
            IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                if parser::may_end_elsewhere(here) {
                    self.opaque(&here.doc.value, "a continued line may move the document's end");
                }
                return self.here_document(&here.doc.value);
            }
            IoRedirect::HereDocument(..) => return,
            IoRedirect::File(_, kind, Target::Filename(word) | Target::Duplicate(word)) => {
                (word, kind)
            }
            IoRedirect::HereString(_, word) => return drop(self.word(&word.value)),
            IoRedirect::OutputAndError(word, _) => (word, &Kind::Write),
        };
        let target = self.word(&target.value);
        let writes = match kind {
            Kind::Read | Kind::DuplicateInput => false,
            Kind::Write | Kind::Append | Kind::ReadAndWrite | Kind::Clobber => true,
            // `>&file` writes the file.
            Kind::DuplicateOutput => {
                !target.text.trim_end_matches('-').bytes().all(|byte| byte.is_ascii_digit())
            }
        };
        if writes && !(target.is_known() && NOT_FILES.contains(&target.text.as_str())) {
            self.push(Action::Write(target));
        } else if matches!(kind, Kind::Read) {
            if ["/dev/tcp/", "/dev/udp/"].iter().any(|start| target.text.starts_with(start)) {
                self.opaque(&target.text, "it opens a network connection");
            }
            self.push(Action::Read(target));
        }
    }

    /// Reads a word, and the commands that its expansions run.
    fn word(&mut self, source: &str) -> Word {
        if !source.contains(['\'', '"', '\\', '$', '`', '*', '?', '[', '{', '~']) {
            return Word::known(source);
        }
        let mut word = self.expand(source, false);
        if source.starts_with('~') {
            word.mark_unknown_from(0, Expansion::Home);
        }
        word
    }

    /// Reads the commands that a here-document's expansions run.
    fn here_document(&mut self, source: &str) {
        if source.contains("$\\\n") {
            self.opaque(source, "an expansion is split over lines");
        }
        self.nested(|| source.to_owned(), |script| drop(script.expand(source, true)));
    }

    /// Bash runs commands that it finds in the value of a variable that arithmetic names.
    fn arithmetic(&mut self, expression: &str) {
        if expression.contains(|c: char| c.is_alphabetic() || matches!(c, '_' | '$' | '`')) {
            self.opaque(expression, "arithmetic on a variable can run commands");
            self.here_document(expression);
        }
    }

    fn expand(&mut self, source: &str, is_document: bool) -> Word {
        let parsed = parser::parse_word(source, is_document);
        let Ok(pieces) = parsed.inspect_err(|why| self.opaque(source, why)) else {
            return Word::unknown(source);
        };
        let mut word = Word::default();
        self.pieces(&pieces, source, is_document, &mut word);
        word
    }

    fn pieces(&mut self, all: &[WordPieceWithSource], source: &str, quoted: bool, word: &mut Word) {
        for WordPieceWithSource { piece, start_index, end_index } in all {
            let written = source.get(*start_index..*end_index).unwrap_or_default();
            match piece {
                WordPiece::Text(text) => {
                    let rest = source.get(*start_index..).unwrap_or_default();
                    if let Some(at) = first_wildcard(text, rest).filter(|_| !quoted) {
                        word.mark_unknown_from(word.text.len() + at, Expansion::Glob);
                    }
                    // The parser leaves as text what it does not know as an expansion.
                    if text.contains('`') || (text == "$" && rest[1..].starts_with(['(', '{', '[']))
                    {
                        self.opaque(source, "it has an expansion that cannot be parsed");
                    }
                    self.documents.restore(text, &mut word.text);
                }
                WordPiece::SingleQuotedText(text) => self.documents.restore(text, &mut word.text),
                WordPiece::EscapeSequence(text) if text == "\\\n" => {}
                WordPiece::EscapeSequence(text) => word.text.push_str(&text[1..]),
                WordPiece::DoubleQuotedSequence(inner) => self.pieces(inner, source, true, word),
                // Shells differ over these two.
                WordPiece::GettextDoubleQuotedSequence(inner) => {
                    word.mark_unknown_from(word.text.len(), Expansion::OneWord);
                    self.pieces(inner, source, true, word);
                }
                WordPiece::AnsiCQuotedText(text) => {
                    if text.contains("\\'") {
                        self.opaque(source, "shells differ over where its quotes end");
                    }
                    word.mark_unknown_from(word.text.len(), Expansion::OneWord);
                    word.text.push_str(text);
                }
                WordPiece::TildeExpansion(_)
                | WordPiece::ParameterExpansion(_)
                | WordPiece::CommandSubstitution(_)
                | WordPiece::BackquotedCommandSubstitution(_)
                | WordPiece::ArithmeticExpression(_) => {
                    let expand = |script: &mut Self| script.expansion(piece, written);
                    self.in_subshell(|script| script.in_part(MayHaveFailed, expand));
                    // Even in quotes, `$@` and `${list[@]}` are several words.
                    let is_list =
                        matches!(piece, WordPiece::ParameterExpansion(_)) && written.contains('@');
                    let kind = match piece {
                        _ if gives_no_flag(piece, written) => Expansion::Found,
                        _ if quoted && !is_list => Expansion::OneWord,
                        _ => Expansion::AnyWords,
                    };
                    word.mark_unknown_from(word.text.len(), kind);
                    word.text.push_str(written);
                }
            }
        }
    }

    fn expansion(&mut self, piece: &WordPiece, written: &str) {
        match piece {
            WordPiece::CommandSubstitution(line) => {
                if parser::ends_in_comment(line) {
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
                    self.here_document(inside);
                }
            }
            _ => {}
        }
    }
}

/// What the exit code of `command` says of the last command in its body.
fn exit_code_of(command: &Command) -> IfLineSucceeds {
    use CompoundCommand::{BraceGroup, CaseClause, IfClause, Subshell};
    match command {
        Command::Simple(_) | Command::Compound(BraceGroup(_) | Subshell(_), _) => Succeeded,
        Command::Compound(IfClause(_) | CaseClause(_), _) => MayBeSkipped,
        _ => MayHaveFailed,
    }
}

/// Whether an expansion gives a path, a number or the name of a commit, and so no flag.
fn gives_no_flag(piece: &WordPiece, written: &str) -> bool {
    const QUERIES: [&str; 10] = [
        "pwd",
        "nproc",
        "whoami",
        "id -u",
        "id -g",
        "git branch --show-current",
        "git describe --tags --abbrev=0",
        "git rev-parse --abbrev-ref HEAD",
        "git rev-parse --show-toplevel",
        "git rev-parse HEAD",
    ];
    match piece {
        WordPiece::CommandSubstitution(line) | WordPiece::BackquotedCommandSubstitution(line) => {
            let is_name = |c: char| c.is_ascii_alphanumeric() || " /._-".contains(c);
            let commits = line.strip_prefix("git merge-base ");
            QUERIES.contains(&line.trim())
                || commits.is_some_and(|it| it.chars().all(is_name) && !it.contains("-h"))
        }
        _ => matches!(written, "$HOME" | "${HOME}" | "$PWD" | "${PWD}" | "$?" | "$$"),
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
