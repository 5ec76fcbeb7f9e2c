//! Splits an argument vector into a program, its subcommand, its flags and its operands.

use super::program::{Effect, FlagSpec, Program, Syntax, ValueKind, meaning};
use super::table;
use super::word::Word;
use crate::policy::Platform;

/// A command as its program would read it.
///
/// `git -C sub push -fu origin main` has the program `git`, the subcommand `["push"]`, the flags
/// `-C` (with the value `sub`), `--force` and `--set-upstream`, and two operands. A program that is
/// not in the table has no subcommand, and its flags are taken to have no separate values.
#[derive(Clone, Debug, Default)]
pub(crate) struct Invocation {
    /// The program's file name, without its folder.
    pub(crate) program: String,
    /// With aliases resolved: `npm i` has `["install"]`.
    pub(crate) subcommand: Vec<String>,
    /// In the order given. A bundle such as `-rf` is one flag for each letter.
    pub(crate) flags: Vec<Flag>,
    pub(crate) operands: Vec<String>,
    /// Whether a flag is abbreviated or not in the table. If so, an operand may really be its value.
    pub(crate) has_unknown_flag: bool,
    /// The index in the argument vector of each word of the subcommand, and of each operand.
    pub(crate) subcommand_at: Vec<usize>,
    pub(crate) operands_at: Vec<usize>,
    /// The index from which no word is a flag.
    pub(crate) flags_end: usize,
    /// The rows for the program and for each word of the subcommand, as far as there are any.
    pub(super) rows: Vec<&'static Program>,
}

#[derive(Clone, Debug)]
pub(crate) struct Flag {
    /// With its dashes. It is the long spelling if the table has one, and otherwise as written.
    pub(crate) name: String,
    pub(crate) value: Option<String>,
    /// Whether it came before the subcommand, as in `git -C dir status`.
    pub(crate) is_global: bool,
    /// The index of the last word that it takes up.
    pub(crate) at: usize,
    pub(super) spec: Option<FlagSpec>,
}

impl Invocation {
    pub(crate) fn parse(argv: &[impl AsRef<str>]) -> Self {
        let argv: Vec<&str> = argv.iter().map(AsRef::as_ref).collect();
        let path = Platform::this().program(argv.first().copied().unwrap_or_default());
        let program = path.rsplit('/').next().unwrap_or_default();
        let invocation = Self {
            program: program.to_owned(),
            rows: table::find(program).into_iter().collect(),
            flags_end: argv.len(),
            ..Self::default()
        };
        let mut parser = Parser { argv: &argv, next: 1, follows_unknown_flag: false, invocation };
        parser.read_all();
        parser.invocation
    }

    /// Whether the table has both the program and the subcommand.
    pub(crate) fn is_known(&self) -> bool {
        self.row().is_some()
    }

    pub(crate) fn is_program_known(&self) -> bool {
        !self.rows.is_empty()
    }

    /// Whether its later arguments are those of another program, as in `python app.py --force`.
    pub(crate) fn passes_arguments_on(&self) -> bool {
        self.row().is_some_and(|row| matches!(row.syntax, Syntax::FlagsFirst(_)))
    }

    /// Whether it has the flag with this canonical name.
    pub(crate) fn has(&self, name: &str) -> bool {
        self.flags.iter().any(|flag| flag.name == name)
    }

    /// The values of the flag with this canonical name, in the order given.
    pub(crate) fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.flags.iter().filter(move |flag| flag.name == name).filter_map(|it| it.value.as_deref())
    }

    /// Whether it has any of the flags in a space-separated list.
    pub(super) fn has_any(&self, names: &str) -> bool {
        names.split_ascii_whitespace().any(|name| self.has(name))
    }

    /// The row for the whole command, subcommand included.
    pub(super) fn row(&self) -> Option<&'static Program> {
        self.rows.get(self.subcommand.len()).copied()
    }

    /// The rows whose flags count at the end of the command, innermost first.
    pub(super) fn rows_in_force(&self) -> impl Iterator<Item = &'static Program> {
        let own = self.subcommand.len();
        let rows = self.rows.iter().copied().enumerate().rev();
        rows.filter(move |(n, row)| *n == own || row.shares_flags).map(|(_, row)| row)
    }
}

impl Flag {
    pub(crate) fn is_listed(&self) -> bool {
        self.spec.is_some()
    }

    /// Every name that the table has for it.
    pub(crate) fn spellings(&self) -> impl Iterator<Item = &str> {
        self.spec
            .iter()
            .flat_map(|spec| spec.spellings().map(|it| -> &str { it }))
            .chain([&*self.name])
    }

    /// Whether any expansion in `word`, which holds this flag's value, is within the value.
    pub(crate) fn has_plain_name_in(&self, word: &Word) -> bool {
        let before_value = |value: &String| word.text.len().saturating_sub(value.len());
        self.value.as_ref().is_some_and(|value| before_value(value) <= word.known_start().len())
    }
}

struct Parser<'a> {
    argv: &'a [&'a str],
    next: usize,
    /// The word being read may be the value of the flag before it. So it must not hide the next
    /// word, by taking it as a value or by ending the flags.
    follows_unknown_flag: bool,
    invocation: Invocation,
}

impl Parser<'_> {
    fn read_all(&mut self) {
        let mut was_unknown = false;
        while let Some(&word) = self.argv.get(self.next) {
            let at = self.next;
            self.next += 1;
            self.follows_unknown_flag = std::mem::take(&mut was_unknown);
            let syntax = self.invocation.row().map_or(Syntax::Gnu, |row| row.syntax);
            match word {
                _ if at >= self.invocation.flags_end => self.operand(word, at),
                "--" if self.may_hide_a_change() || syntax == Syntax::Words => {}
                "--" => self.invocation.flags_end = self.next,
                _ if word.len() > 1 && word.starts_with('-') => {
                    self.flags(word, syntax);
                    was_unknown = (self.invocation.flags.last())
                        .is_some_and(|flag| flag.spec.is_none() && flag.value.is_none());
                }
                _ if syntax == Syntax::Tar && at == 1 && word.chars().all(char::is_alphabetic) => {
                    word.chars().for_each(|letter| self.flag(&format!("-{letter}"), None));
                }
                _ => self.operand(word, at),
            }
        }
    }

    /// Whether, after a `--` that may be a flag's value, some word is a flag marked `!`.
    fn may_hide_a_change(&self) -> bool {
        let reads = self.invocation.row().is_some_and(|row| row.effect != Effect::Changes);
        let is_marked = |word: &&str| {
            let name = word.split('=').next().unwrap_or_default();
            let letters = name.strip_prefix('-').filter(|rest| !rest.starts_with('-'));
            let mut letters = letters.unwrap_or_default().chars();
            self.find(name).or_else(|| self.abbreviated(name)).is_some_and(|spec| spec.changes)
                || letters.any(|it| self.find(&format!("-{it}")).is_some_and(|spec| spec.changes))
        };
        self.follows_unknown_flag && reads && self.argv[self.next..].iter().any(is_marked)
    }

    fn operand(&mut self, word: &str, at: usize) {
        let invocation = &mut self.invocation;
        let row = invocation.row();
        if let Some(row) =
            row.filter(|it| !it.subcommands.is_empty() && invocation.operands.is_empty())
        {
            if let Some(toolchain) = word.strip_prefix('+') {
                // A toolchain, as in `cargo +nightly build`.
                let (name, value) = ("+".to_owned(), Some(toolchain.to_owned()));
                let spec = row.flag("+");
                invocation.has_unknown_flag |= spec.is_none();
                return invocation.flags.push(Flag { name, value, is_global: true, at, spec });
            }
            let is_npm = invocation.program == "npm";
            let name = meaning(row.aliases, word)
                .or_else(|| is_npm.then(|| row.abbreviated_subcommand(word)).flatten())
                .unwrap_or(word);
            invocation.rows.extend(row.subcommands.iter().find(|it| it.names.contains(&name)));
            invocation.subcommand.push(name.to_owned());
            invocation.subcommand_at.push(at);
            let is_first = invocation.subcommand.len() == 1;
            return invocation.flags.iter_mut().for_each(|flag| flag.is_global |= is_first);
        }
        if let Some(Syntax::FlagsFirst(own)) = row.map(|row| row.syntax)
            && invocation.operands.len() >= own
            && !self.follows_unknown_flag
        {
            invocation.flags_end = invocation.flags_end.min(at);
        }
        invocation.operands.push(word.to_owned());
        invocation.operands_at.push(at);
    }

    fn flags(&mut self, word: &str, syntax: Syntax) {
        let (name, value) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
        if syntax == Syntax::Words {
            // Go programs take one dash or two.
            let single = name.strip_prefix('-').filter(|rest| rest.starts_with('-'));
            return self.flag(single.filter(|_| self.find(name).is_none()).unwrap_or(name), value);
        }
        if word.starts_with("--") || (name.len() > 2 && self.find(name).is_some()) {
            return self.flag(name, value);
        }
        if word[1..].bytes().all(|byte| byte.is_ascii_digit()) && self.find(word).is_none() {
            return match self.find("-#") {
                Some(spec) if spec.name() != "-#" => {
                    self.push(spec.name(), Some(&word[1..]), Some(spec))
                }
                spec => self.push(word, None, spec),
            };
        }
        // Text such as `- first point` is no bundle.
        if let Some((start, _)) = word.split_once(char::is_whitespace)
            && !start.chars().skip(1).any(|letter| self.takes_value(&format!("-{letter}")))
        {
            return self.push(word, None, None);
        }
        for (at, letter) in word.char_indices().skip(1) {
            let (name, rest) = (format!("-{letter}"), &word[at + letter.len_utf8()..]);
            if rest.starts_with('=') || (!rest.is_empty() && self.takes_value(&name)) {
                return self.flag(&name, Some(rest.strip_prefix('=').unwrap_or(rest)));
            }
            self.flag(&name, None);
        }
    }

    /// Reads one flag, and its value if that is in the next word.
    fn flag(&mut self, written: &str, attached: Option<&str>) {
        let exact = self.find(written);
        let Some(spec) = exact.or_else(|| self.abbreviated(written)) else {
            return self.push(written, attached, None);
        };
        self.invocation.has_unknown_flag |= exact.is_none();
        let is_in_doubt = exact.is_none() || self.follows_unknown_flag;
        let wanted = match spec.value {
            ValueKind::None | ValueKind::Optional => 0,
            ValueKind::Two => 2,
            ValueKind::Text | ValueKind::Path | ValueKind::Folder | ValueKind::Code => 1,
        };
        let mut value = attached;
        for _ in usize::from(attached.is_some())..wanted {
            let next = self.argv.get(self.next).filter(|it| !(is_in_doubt && it.starts_with('-')));
            self.next += usize::from(next.is_some());
            value = next.copied().or(value);
        }
        let shorthand = self.invocation.row().and_then(|row| meaning(row.shorthands, spec.name()));
        for name in shorthand.unwrap_or(spec.name()).split(',') {
            self.push(name, value, Some(spec));
        }
    }

    fn push(&mut self, name: &str, value: Option<&str>, spec: Option<FlagSpec>) {
        let (name, value) = (name.to_owned(), value.map(str::to_owned));
        self.invocation.has_unknown_flag |= spec.is_none();
        self.invocation.flags.push(Flag { name, value, is_global: false, at: self.next - 1, spec });
    }

    fn takes_value(&self, spelling: &str) -> bool {
        self.find(spelling).is_some_and(|spec| spec.value != ValueKind::None)
    }

    fn find(&self, spelling: &str) -> Option<FlagSpec> {
        self.invocation.rows_in_force().find_map(|row| row.flag(spelling))
    }

    /// The only listed flag that starts with `start`. Many programs accept such an abbreviation.
    fn abbreviated(&self, start: &str) -> Option<FlagSpec> {
        if start.len() <= "--".len() || !start.starts_with("--") {
            return None;
        }
        let specs = self.invocation.rows_in_force().flat_map(Program::flag_specs);
        let mut specs = specs.filter(|spec| spec.spellings().any(|it| it.starts_with(start)));
        specs.next().filter(|_| specs.next().is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> String {
        let it = Invocation::parse(&line.split(' ').collect::<Vec<_>>());
        let flags = it.flags.iter().map(|flag| match &flag.value {
            Some(value) => format!("{}={value}", flag.name),
            None => flag.name.clone(),
        });
        let doubt = if it.has_unknown_flag { "?" } else { "" };
        let (flags, operands) = (flags.collect::<Vec<_>>().join(" "), it.operands.join(" "));
        format!("{} {}|{flags}{doubt}|{operands}", it.program, it.subcommand.join(" "))
    }

    #[test]
    fn every_spelling_of_a_flag_reads_the_same() {
        for (line, expected) in [
            ("/bin/git -C a push -fu o m", "git push|-C=a --force --set-upstream|o m"),
            ("git commit -am --amend", "git commit|--all --message=--amend|"),
            ("git commit -mx --ame", "git commit|--message=x --amend?|"),
            ("git branch -D x", "git branch|--delete --force|x"),
            ("rm d -R -- -f", "rm |--recursive|d -f"),
            ("curl -sXPOST u -d a=b", "curl |--silent --request=POST --data=a=b|u"),
            ("npm -g i x", "npm install|--global|x"),
            ("cargo +nightly t -p a -- -x", "cargo test|+=nightly --package=a|-x"),
            ("gh pr view 1 -R a/b", "gh pr view|--repo=a/b|1"),
            ("docker run -it img ls -l", "docker run|--interactive --tty|img ls -l"),
            ("tar czf a.tgz d", "tar |--create --gzip --file=a.tgz|d"),
            ("head -5 f", "head |--lines=5|f"),
            ("find . -name -delete", "find |-name=-delete|."),
            ("other -ab --c=d e", "other |-a -b --c=d?|e"),
        ] {
            assert_eq!(parsed(line), expected);
        }
    }
}
