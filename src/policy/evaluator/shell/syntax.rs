//! Walks a parsed line to every simple command and redirect in it, whichever branch they are on.

use brush_parser::ast::{
    self, AndOr, AssignmentName, BinaryPredicate, Command, CommandPrefixOrSuffixItem as Item,
    CompoundCommand, CompoundList, ExtendedTestExpr, IoFileRedirectKind as Kind,
    IoFileRedirectTarget as Target, IoRedirect, RedirectList, UnaryPredicate,
};

use super::limits::{self, MAX_PARSED_BYTES};
use super::{Action, Script, Word, misreadings};

/// Writing to these changes no file.
const SINKS: [&str; 6] =
    ["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd/1", "/dev/fd/2"];

impl Script {
    pub(super) fn line(&mut self, line: &str) {
        self.parsed_bytes = self.parsed_bytes.saturating_add(line.len());
        if self.parsed_bytes > MAX_PARSED_BYTES {
            return self.opaque(line, "it is too long");
        }
        self.nested(
            || line.to_owned(),
            |script| match limits::parse_line(line) {
                Ok(program) => program.complete_commands.iter().for_each(|list| script.list(list)),
                Err(why) => script.opaque(line, why),
            },
        );
    }

    fn list(&mut self, list: &CompoundList) {
        for ast::CompoundListItem(chain, _) in &list.0 {
            let rest = chain.additional.iter().map(|(AndOr::And(next) | AndOr::Or(next))| next);
            let pipelines = [&chain.first].into_iter().chain(rest);
            pipelines.flat_map(|pipeline| &pipeline.seq).for_each(|command| self.command(command));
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
                self.repeated(|script| script.compound(&function.body.0));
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
            CompoundCommand::Subshell(subshell) => self.list(&subshell.list),
            CompoundCommand::Coprocess(coprocess) => self.command(&coprocess.body),
            CompoundCommand::IfClause(clause) => {
                self.list(&clause.condition);
                self.list(&clause.then);
                for branch in clause.elses.iter().flatten() {
                    branch.condition.iter().chain([&branch.body]).for_each(|list| self.list(list));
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
                clause.values.iter().flatten().for_each(|value| drop(self.word(&value.value)));
                self.repeated(|script| script.list(&clause.body.list));
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.repeated(|script| [&clause.0, &clause.1.list].map(|it| script.list(it)));
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                let head = [&clause.initializer, &clause.condition, &clause.updater];
                head.into_iter().flatten().for_each(|it| self.arithmetic(&it.value));
                self.repeated(|script| script.list(&clause.body.list));
            }
            // To a POSIX shell, `((rm x))` is a subshell in a subshell.
            CompoundCommand::Arithmetic(command) => {
                self.arithmetic(&command.expr.value);
                self.line(&command.expr.value);
            }
        }
    }

    fn repeated<T>(&mut self, read: impl FnOnce(&mut Self) -> T) {
        self.repeats += 1;
        read(self);
        self.repeats -= 1;
    }

    fn test(&mut self, test: &ExtendedTestExpr) {
        use BinaryPredicate::{StringDoesNotExactlyMatchPattern, StringExactlyMatchesPattern};
        let mut words = vec![Word::known("[[")];
        let is_plain = match test {
            ExtendedTestExpr::UnaryTest(predicate, _) => {
                !matches!(predicate, UnaryPredicate::ShellVariableIsSetAndAssigned)
            }
            ExtendedTestExpr::BinaryTest(predicate, ..) => {
                matches!(predicate, StringExactlyMatchesPattern | StringDoesNotExactlyMatchPattern)
            }
            _ => false,
        };
        let mut pending = vec![test];
        while let Some(test) = pending.pop() {
            match test {
                ExtendedTestExpr::And(a, b) | ExtendedTestExpr::Or(a, b) => {
                    pending.extend([&**b, a])
                }
                ExtendedTestExpr::Not(a) | ExtendedTestExpr::Parenthesized(a) => pending.push(a),
                ExtendedTestExpr::UnaryTest(_, a) => words.push(self.word(&a.value)),
                ExtendedTestExpr::BinaryTest(_, a, b) => {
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
                self.list(&subshell.list);
                Some(Word::unknown("<(…)"))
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
        let (target, kind) = match redirect {
            IoRedirect::File(_, _, Target::Fd(_)) => return,
            IoRedirect::File(_, _, Target::ProcessSubstitution(_, subshell)) => {
                return self.list(&subshell.list);
            }
            IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                if misreadings::may_end_elsewhere(here) {
                    self.opaque(&here.doc.value, "a continued line may move the document's end");
                }
                return self.document(&here.doc.value);
            }
            IoRedirect::HereDocument(..) => return,
            IoRedirect::File(_, kind, Target::Filename(word) | Target::Duplicate(word)) => {
                (word, kind)
            }
            IoRedirect::HereString(_, word) => (word, &Kind::Read),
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
        if writes && !(target.is_known() && SINKS.contains(&target.text.as_str())) {
            self.push(Action::Write(target));
        }
    }
}
