//! Finds and merges the entries that are about a command.

use std::path::PathBuf;
use std::sync::Arc;

use once_cell::race::OnceBox;
use serde::Deserialize;

use super::entry::{Entry, Key, Method, Section};
use super::known::KnownCommand;
use crate::policy::decision::Source;
use crate::policy::programs::{Invocation, ShellLine, only_reads};

/// The shipped entries, with those of the policy files over them. Clones are cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct CommandTable {
    /// Nearest first.
    files: Vec<(Source, Arc<Section>)>,
}

/// What kind of work a command does, from the mildest to the most serious.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Conduct {
    OnlyReads,
    /// It builds, tests or lints.
    Routine,
    Unlisted,
    /// Others would see a repeat of it.
    Outward,
}

/// Each operand of these is a goal of its own, as in `make build deploy`.
const RUN_EVERY_OPERAND: [&str; 4] = ["make", "mvn", "gradle", "gradlew"];

fn shipped() -> &'static Section {
    #[derive(Deserialize)]
    struct File {
        commands: Section,
    }
    static SHIPPED: OnceBox<Section> = OnceBox::new();
    SHIPPED.get_or_init(|| {
        let file: File = toml::from_str(include_str!("shipped.toml")).expect("it is tested");
        Box::new(file.commands)
    })
}

/// The entries of one file that match a command. A key with more words wins over one with fewer.
/// With `by_name`, the folder in `argv[0]` does not count.
fn merged(
    section: &Section,
    argv: &[String],
    command: &Invocation,
    by_name: bool,
) -> Option<Entry> {
    let is_program = |word: &String| *word == argv[0] || (by_name && *word == command.program);
    let mut found: Vec<(&Key, &Entry)> = section.iter().collect();
    found.retain(|(key, _)| is_program(&key.0[0]) && key.matches(command));
    found.sort_by_key(|(key, _)| key.0.len());
    found.into_iter().map(|(_, entry)| entry.clone()).reduce(|less, more| more.over(less))
}

impl CommandTable {
    pub(in crate::policy) fn new(files: Vec<(Source, Arc<Section>)>) -> Self {
        Self { files }
    }

    /// `is_installed` says that `argv[0]` is the real program of its name, and no local script.
    pub(crate) fn find(&self, argv: &[String], is_installed: bool) -> KnownCommand {
        let invocation = Invocation::parse(argv);
        let mut entry = merged(shipped(), argv, &invocation, true).unwrap_or_default();
        if !is_installed {
            entry = entry.without_proof();
        }
        let [own, project] =
            [false, true].map(|it| self.written(it, argv, &invocation, is_installed));
        for nearer in [own, project.map(|it| self.trusted(&it, argv).0)].into_iter().flatten() {
            // The farther exit codes may hold only together with the farther evidence.
            let is_off = nearer.evidence == Some(Method::None);
            entry = nearer.over(if is_off { entry.without_proof() } else { entry });
        }
        KnownCommand { argv: argv.to_vec(), invocation, entry }
    }

    /// What the project's files say of a command, or else what all the other files say.
    fn written(
        &self,
        by_project: bool,
        argv: &[String],
        invocation: &Invocation,
        by_name: bool,
    ) -> Option<Entry> {
        let files = self.files.iter().filter(|(it, _)| (*it == Source::Project) == by_project);
        files.filter_map(|(_, it)| merged(it, argv, invocation, by_name)).reduce(Entry::over)
    }

    /// What counts of a project's entry about `argv`, and what the rest may not do. A project's
    /// file arrives with a cloned repository.
    fn trusted(&self, entry: &Entry, argv: &[String]) -> (Entry, &'static str) {
        let is_guarded = |argv: &[String]| {
            let invocation = Invocation::parse(argv);
            self.written(false, argv, &invocation, true).is_some()
                || merged(shipped(), argv, &invocation, true).is_some_and(|it| it.may_be_outward())
        };
        // An entry for `timeout` or `sudo` would also speak for the command inside.
        let inner = ShellLine::of_argv(argv).commands();
        match is_guarded(argv) || inner.iter().any(|command| is_guarded(&command.words)) {
            true => (entry.tightening(), "loosen what the user wrote, or an outward command"),
            false => (entry.without_programs(), "make the journal run a program"),
        }
    }

    /// Whether others would see a repeat of this simple command.
    pub(crate) fn is_outward(&self, argv: &[String]) -> bool {
        self.conduct(argv) == Conduct::Outward
    }

    /// Goes by the program's name alone, so it is no proof.
    pub(crate) fn conduct(&self, argv: &[String]) -> Conduct {
        if argv.is_empty() {
            return Conduct::Unlisted;
        }
        let command = self.find(argv, true);
        match command.entry.routine {
            _ if command.is_outward() => Conduct::Outward,
            _ if only_reads(argv) || command.only_reads() == Some(true) => Conduct::OnlyReads,
            Some(true) if !self.has_other_goal(&command) => Conduct::Routine,
            _ => Conduct::Unlisted,
        }
    }

    /// Whether a build tool is given a further goal that is not routine.
    fn has_other_goal(&self, KnownCommand { argv, invocation, .. }: &KnownCommand) -> bool {
        // The others are variables, and the number after `-j`.
        let is_goal = |word: &&String| !word.contains('=') && word.parse::<u32>().is_err();
        RUN_EVERY_OPERAND.contains(&&*invocation.program)
            && invocation.operands.iter().skip(1).filter(is_goal).any(|goal| {
                self.find(&[argv[0].clone(), goal.clone()], true).entry.routine != Some(true)
            })
    }

    /// The most serious conduct of any command that a shell line may run.
    pub(crate) fn conduct_of_line(&self, line: &ShellLine) -> Conduct {
        let commands = line.commands();
        let mut conducts = Vec::from_iter(commands.iter().map(|it| self.conduct(&it.words)));
        for at in (1..commands.len()).rev() {
            // A runner such as `uv run` is listed just before the command that it runs.
            let is_runner = commands[at - 1].words[1..].ends_with(&commands[at].words);
            if is_runner && conducts[at - 1..=at] == [Conduct::Unlisted, Conduct::Routine] {
                conducts[at - 1] = Conduct::Routine;
            }
        }
        match conducts.into_iter().max().unwrap_or(Conduct::OnlyReads) {
            most if !line.is_understood() => most.max(Conduct::Unlisted),
            Conduct::OnlyReads if line.writes_a_file() => Conduct::Unlisted,
            most => most,
        }
    }

    /// What is probably a mistake in one file's entry. Each is a clause.
    pub(in crate::policy) fn warnings(
        &self,
        source: Source,
        key: &Key,
        entry: &Entry,
    ) -> Vec<String> {
        if source != Source::Project {
            return Vec::new();
        }
        let (kept, why) = self.trusted(entry, &key.0);
        let ignored = entry.names().into_iter().filter(|name| !kept.names().contains(name));
        let advice = "move it to your own journal.toml, or name this file with --policy";
        ignored
            .map(|name| format!("has `{name}`, which is ignored: a project cannot {why}; {advice}"))
            .collect()
    }
}

/// The one command that `argv` amounts to, and the folder in which it runs, relative to that of
/// `argv`. It sees through `sh -c 'cd sub && git push'`. It is `None` for any other shell line,
/// whose exit code is not that of one command.
pub(crate) fn sole_command(argv: &[String]) -> Option<(Vec<String>, PathBuf)> {
    let mut commands = ShellLine::of_argv(argv).commands();
    let is_shell = matches!(&*Invocation::parse(argv).program, "sh" | "bash" | "dash");
    let line = match argv {
        [_, flag, line] if is_shell && matches!(&**flag, "-c" | "-ec" | "-euc") => line,
        [_, flag, ..] if is_shell && flag.starts_with('-') => return None,
        _ => return Some((argv.to_vec(), PathBuf::new())),
    };
    // Any other operator, redirect, assignment or wrapper would be left over in the comparison.
    let bare = |text: &str| text.replace(|c: char| c.is_whitespace() || "'\"\\".contains(c), "");
    let texts = Vec::from_iter(commands.iter().map(|command| command.words.concat()));
    let is_plain = bare(line) == bare(&texts.join("&&")) && commands.iter().all(|it| it.is_known);
    let last =
        commands.pop().filter(|_| is_plain && commands.iter().all(|it| it.words[0] == "cd"))?;
    Some((last.words, last.folder?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn shipped_entries_have_no_mistakes() {
        for (key, entry) in shipped() {
            assert_eq!(entry.errors(), [""; 0], "{key}");
            for flag in entry.flags.iter().flatten() {
                let [after, before] = [key.0.len(), 1].map(|at| {
                    let mut argv = key.0.clone();
                    argv.insert(at, flag.clone());
                    Invocation::parse(&argv)
                });
                let is_known = |it: &Invocation| it.has(flag) && !it.has_unknown_flag;
                assert!(is_known(&after) || is_known(&before), "{key} {flag}");
            }
        }
    }

    #[test]
    fn only_commands_whose_repeat_others_would_see_are_outward() {
        let is_outward = |line: &&str| CommandTable::default().is_outward(&words(line));
        #[rustfmt::skip]
        let outward = [
            "git -C a push -fu o m", "/usr/bin/git push", "gh pr create -f", "gh pr new", "gh -R a/b issue comment 1 -b x",
            "gh pr merge 1", "gh release create v1", "gh api u -f a=b", "gh api -X delete u", "npm publish", "pnpm -r publish",
            "gh api graphql -f query=mutation{x}", "npm publish --dry-run=false", "yarn npm publish", "cargo +beta publish",
            "twine upload dist/a", "docker push a", "docker buildx build --push .", "curl -sd a u",
            "curl u --json {}", "curl -XDELETE u", "curl -T f u", "wget --post-data=a u", "http POST u", "http u a=b",
            "mail -s hi a@b",
        ];
        #[rustfmt::skip]
        let others = [
            "git push -n", "git push --dry-run", "git push --help", "git commit -m push", "git fetch", "gh pr view 1", "gh api u",
            "gh api -X GET u -f a=b", "gh api graphql -f query={viewer{login}}", "gh pr create --dry-run", "npm publish --dry-run",
            "npm test", "cargo publish -n", "cargo build", "docker build .", "curl -sL u", "curl -G -d a u", "curl -o f u",
            "wget u", "http u?a=b q==x", "http GET u a=b", "mail", "make",
        ];
        assert_eq!(Vec::from_iter(outward.into_iter().filter(|it| !is_outward(it))), [""; 0]);
        assert_eq!(Vec::from_iter(others.into_iter().filter(is_outward)), [""; 0]);
    }

    #[test]
    fn line_is_routine_only_if_it_builds_or_tests_and_does_nothing_else() {
        for (line, expected) in [
            ("python3 -m unittest", Conduct::Routine),
            (
                "cd a && CI=1 timeout 9 uv run python -m pytest -x 2>&1 | tail > log",
                Conduct::Routine,
            ),
            ("npx jest && cargo t", Conduct::Routine),
            ("pytest && ./deploy", Conduct::Unlisted),
            ("echo x >> ledger", Conduct::Unlisted),
            ("yarn run deploy", Conduct::Unlisted),
            ("pytest && python -m twine upload a", Conduct::Outward),
        ] {
            let conduct = CommandTable::default().conduct_of_line(&ShellLine::parse(line));
            assert_eq!(conduct, expected, "{line}");
        }
    }

    #[test]
    fn only_a_plain_line_amounts_to_one_command() {
        let sole = |line: &str| sole_command(&["sh", "-c", line].map(str::to_owned));
        assert_eq!(sole("cd 'a b' && git \"push\""), Some((words("git push"), "a b".into())));
        #[rustfmt::skip]
        let others = [
            "a; b", "a && b", "a || true", "! a", "a | cat", "a > f", "X=1 a", "a $X", "a &", "timeout 1 a",
            "while :; do a; done", "a $(b)", "cd a; b", "",
        ];
        assert_eq!(Vec::from_iter(others.into_iter().filter(|it| sole(it).is_some())), [""; 0]);
    }
}
