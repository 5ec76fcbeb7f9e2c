//! A shell line, for callers outside the policy.

use std::path::PathBuf;

use super::script::{Action, CommandKind, Script};
use crate::policy::CommandLine;
use crate::policy::programs::word::Word;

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
}

impl ShellLine {
    pub(crate) fn parse(line: &str) -> Self {
        Self(Script::read(CommandLine::Shell(line)))
    }

    /// The same for an argument vector, which may be `sh -c LINE` or start with a wrapper.
    pub(crate) fn of_argv(argv: &[String]) -> Self {
        Self(Script::read(CommandLine::Argv(argv)))
    }

    /// The simple commands on every branch, with those of a substitution before the command that
    /// uses it. `sh -c`, `timeout` and the like are left out. `sudo`, `xargs` and runners such as
    /// `uv run` are listed before the command that they run.
    pub(crate) fn commands(&self) -> Vec<SimpleCommand> {
        let commands = self.0.actions.iter().filter_map(|action| match action {
            Action::Run { words, kind, folder, .. } if *kind != CommandKind::Wrapper => {
                Some(SimpleCommand {
                    words: words.iter().map(|word| word.text.clone()).collect(),
                    is_known: words.iter().all(Word::is_known),
                    folder: folder.clone(),
                })
            }
            _ => None,
        });
        commands.collect()
    }

    /// Whether [`commands`](Self::commands) is everything that the line may run.
    pub(crate) fn is_understood(&self) -> bool {
        !self.0.actions.iter().any(|action| matches!(action, Action::Opaque { .. }))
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
