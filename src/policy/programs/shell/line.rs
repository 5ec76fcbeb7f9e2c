//! A shell line, for callers outside the policy.

use std::path::PathBuf;

use super::script::{Action, CommandKind, Script};
use crate::model::IfLineSucceeds;
use crate::policy::programs::word::Word;
use crate::policy::{CommandLine, Dialect, Platform};

/// What a shell line may do, as far as its text shows.
#[derive(Debug)]
pub(crate) struct ShellLine(Script);

/// One simple command that a line may run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SimpleCommand {
    /// Without quotes. An expansion appears as it was written.
    pub(crate) words: Vec<String>,
    /// Whether the program gets exactly these words.
    pub(crate) is_known: bool,
    /// Where it runs: absolute, or relative to where the line starts, which is the empty path. It is
    /// `None` after `cd $DIR`, and after `cd dir;`, since the line goes on if that fails.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) if_line_succeeds: IfLineSucceeds,
}

impl ShellLine {
    /// A line for `sh`.
    pub(crate) fn parse(line: &str) -> Self {
        Self::parse_in(Dialect::Posix, line)
    }

    pub(crate) fn parse_in(dialect: Dialect, line: &str) -> Self {
        Self(Script::read(CommandLine::Shell(dialect, line), Platform::this()))
    }

    /// The same for an argument vector, which may be `sh -c LINE` or start with a wrapper.
    pub(crate) fn of_argv(argv: &[String]) -> Self {
        Self(Script::read(CommandLine::Argv(argv), Platform::this()))
    }

    /// The simple commands on every branch, with those of a substitution before the command that
    /// uses it. `sh -c`, `timeout` and the like are left out. `sudo`, `xargs` and runners such as
    /// `uv run` are listed before the command that they run.
    pub(crate) fn commands(&self) -> Vec<SimpleCommand> {
        let (mut commands, mut at_best) = (Vec::new(), IfLineSucceeds::Succeeded);
        for action in &self.0.actions {
            let Action::Run { words, kind, folder, if_line_succeeds, .. } = action else {
                continue;
            };
            if *kind != CommandKind::Wrapper {
                commands.push(SimpleCommand {
                    words: words.iter().map(|word| word.text.clone()).collect(),
                    is_known: words.iter().all(Word::is_known),
                    folder: folder.clone(),
                    if_line_succeeds: at_best.max(*if_line_succeeds),
                });
            }
            if may_exit_with_0(words) {
                at_best = IfLineSucceeds::MayBeSkipped;
            }
        }
        commands
    }

    /// The name and value of each variable that the line sets, in order.
    pub(crate) fn assignments(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.assignments.iter().filter_map(|word| word.split_once('='))
    }

    /// Whether [`commands`](Self::commands) is everything that the line may run.
    pub(crate) fn is_understood(&self) -> bool {
        !self.0.actions.iter().any(|action| matches!(action, Action::Opaque { .. }))
    }

    /// Whether PowerShell or `cmd` runs some part of it.
    pub(crate) fn has_windows_line(&self) -> bool {
        self.0.has_windows_line()
    }

    /// Whether a redirect writes a file.
    pub(crate) fn writes_a_file(&self) -> bool {
        self.0.targets().next().is_some()
    }

    /// Whether the whole line certainly changes nothing, redirects and variables included.
    pub(crate) fn only_reads(&self) -> bool {
        self.0.only_reads()
    }
}

/// Whether the command can end the shell with a success, so that the rest of the line is skipped.
fn may_exit_with_0(words: &[Word]) -> bool {
    let code = words.get(1).and_then(|code| code.text.parse::<u8>().ok());
    words[0].text == "exit" && code.is_none_or(|code| code == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(line: &str) -> String {
        let show = |command: SimpleCommand| {
            let folder = command.folder.map_or("?".into(), |it| it.display().to_string());
            format!("{}@{folder}", command.words.join(" "))
        };
        ShellLine::parse(line).commands().into_iter().map(show).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn commands_are_listed_with_their_folders() {
        for (line, expected) in [
            ("cd a && cd b && git push", "cd a@, cd b@a, git push@a/b"),
            ("(cd a && ls); pwd", "cd a@, ls@a, pwd@"),
            ("cd a; ls", "cd a@, ls@?"),
            ("cd a || ls", "cd a@, ls@?"),
            ("ls || cd a && ls", "ls@, cd a@, ls@?"),
            ("for d in a b; do ls && cd a; done", "ls@?, cd a@?"),
            ("timeout 5 sh -c 'cd /a && ls' && pwd", "cd /a@, ls@/a, pwd@"),
            ("env -C a ls", "ls@a"),
            ("uv run --with x rm -r d", "uv run --with x rm -r d@, rm -r d@"),
        ] {
            assert_eq!(listed(line), expected);
        }
    }

    #[test]
    fn exit_code_speaks_only_for_a_command_that_must_have_given_it() {
        let lines = |lines: &[&str], expected| {
            for line in lines {
                let commands = ShellLine::parse(line).commands();
                let push = commands.iter().find(|command| command.words[0] == "push").unwrap();
                assert_eq!(push.if_line_succeeds, expected, "{line}");
            }
        };
        lines(
            &["push && b", "a || b && push", "a; push;", "a | push", "a || exit 1; (push)"],
            IfLineSucceeds::Succeeded,
        );
        lines(
            &["a || push && b", "if a; then push; fi", "a && exit; push", "sh -c 'a || push'"],
            IfLineSucceeds::MayBeSkipped,
        );
        lines(
            &["push || b", "push | b", "push &", "! push", "push\nb", "a $(push)", "f() { push; }"],
            IfLineSucceeds::MayHaveFailed,
        );
    }

    #[test]
    fn line_only_reads_if_every_part_does() {
        for line in ["cd a && git log | head -3 2>/dev/null", "LC_ALL=C cat $F", "ls | xargs wc -l"]
        {
            assert!(ShellLine::parse(line).only_reads(), "{line}");
        }
        for line in
            ["ls > f", "ls $(rm x)", "LD_PRELOAD=x ls", "NEW=x ls", "sort $F", "ls '", "sudo ls"]
        {
            assert!(!ShellLine::parse(line).only_reads(), "{line}");
        }
    }
}
