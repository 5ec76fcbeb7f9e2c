//! Finds the outward commands in a shell line, and the evidence for them.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use super::describe::Described;
use super::event::ToolAction;
use super::identity::Sending;
use crate::effects::command::evidence::CommandWitness;
use crate::effects::command::{Checks, Exit, Place};
use crate::effects::{AbortSignal, Evidence};
use crate::engine::{EarlierCall, Session};
use crate::error::Result;
use crate::model::{OutwardCommand, Secrets, SessionEvent, Tag, Witness};
use crate::policy::commands::{CommandTable, sole_command};
use crate::policy::programs::{Invocation, ShellLine, only_reads};
use crate::store::Store;

/// The git subcommands after which a push has something else to send.
const COMMITTING: [&str; 11] = [
    "commit",
    "merge",
    "rebase",
    "pull",
    "cherry-pick",
    "revert",
    "reset",
    "tag",
    "am",
    "switch",
    "checkout",
];

#[derive(Default)]
pub(super) struct Outward {
    pub(super) commands: Vec<OutwardCommand>,
    /// The line's last command that moves a git branch.
    pub(super) committing: Option<Tag>,
    /// Set if the line is one outward command. Evidence for a part says nothing of the whole.
    sole: Option<(Vec<String>, PathBuf, CommandTable)>,
}

impl Outward {
    pub(super) fn of(call: &Described<'_>, table: CommandTable, session: &Session) -> Self {
        let (Some(line), ToolAction::Shell { line: text, .. }, false) =
            (&call.line, &call.call.action, call.only_reads())
        else {
            return Self::default();
        };
        let mut last_commit = session.events().find_map(|event| match event {
            SessionEvent::Committing { command } => Some(*command),
            _ => None,
        });
        let (mut outward, mut secrets) = (Self::default(), call.secrets());
        let masked = secrets.mask_args(&call.args());
        let (mut follows_a_change, mut route) = (line.writes_a_file(), String::new());
        let mut variables = Vec::from_iter(line.assignments());
        // Otherwise `$ID` would be found in `$ID_FILE`.
        variables.sort_by_key(|(name, _)| Reverse(name.len()));
        for command in line.commands() {
            let expand = |word: &String| {
                let variables = variables.iter().filter(|_| !command.is_known);
                variables.fold(word.clone(), |word, (name, value)| {
                    word.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
                })
            };
            let words = secrets.mask_args(&command.words.iter().map(expand).collect());
            let words: Vec<String> = serde_json::from_value(words).unwrap_or_default();
            let invocation = &Invocation::parse(&words);
            let verb = invocation.subcommand.first().filter(|_| invocation.program == "git");
            if verb.is_some_and(|verb| COMMITTING.contains(&verb.as_str())) {
                last_commit = Some(session.tag(&words.join(" ")));
                outward.committing = last_commit;
            }
            if table.is_outward(&command.words) {
                let sending = Sending {
                    invocation,
                    folder: &call.folder.join(command.folder.as_deref().unwrap_or("".as_ref())),
                    route: command.folder.is_none().then(|| route.clone()),
                    line: masked["command"].as_str().unwrap_or_default(),
                    follows_a_change,
                    last_commit,
                    if_line_succeeds: command.if_line_succeeds,
                };
                outward.commands.push(sending.identify(session));
            } else if invocation.program == "cd" {
                route += &words.join(" ");
            } else {
                follows_a_change |= !only_reads(&command.words);
            }
        }
        let argv = ["sh", "-c", text.trim_end().trim_end_matches(" 2>&1")].map(str::to_owned);
        // The evidence reads the line as `sh` would, so any other shell must read it alike.
        let is_alike = || {
            let with_sh = ShellLine::parse(&argv[2]).commands();
            line.is_understood() && line.commands() == with_sh
        };
        let has_sole = !outward.commands.is_empty()
            && sole_command(&argv).is_some()
            && (!line.has_windows_line() || is_alike());
        let sole = has_sole.then_some(argv);
        Self { sole: sole.map(|argv| (argv.into(), call.folder.clone(), table)), ..outward }
    }

    /// Takes the evidence that is needed from before the call.
    pub(super) fn checks(&self, secrets: &Secrets) -> Option<Checks> {
        let (argv, cwd, table) = self.sole.as_ref()?;
        let place = Place { cwd, variables: &[], abort: &AbortSignal::new() };
        let mut checks = Checks::default();
        // The agent would not set the variable.
        checks.known =
            Some(CommandWitness::take(table, argv, place).filter(|it| it.variable().is_none())?);
        Some(checks.for_attempt(secrets))
    }
}

/// What the table of known commands makes of a call that has exited with `code`.
pub(super) fn judge_exit(
    store: &(dyn Store + 'static),
    call: &EarlierCall,
    code: i32,
    output: &str,
) -> Result<Option<Evidence>> {
    let witness = call.state.doubt().and_then(|doubt| doubt.latest.execution.witness.as_ref());
    let Some(Witness::Command(checks)) = witness else { return Ok(None) };
    let cwd = Path::new(call.state.intent.scope["cwd"].as_str().unwrap_or("/"));
    let place = Place { cwd, variables: &[], abort: &AbortSignal::new() };
    Ok(store.get::<Checks>(checks)?.judge(Some(Exit { code, stderr: output.as_bytes() }), place))
}
