//! Finds the outward commands in a shell line, and the evidence for them.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::describe::Described;
use super::event::ToolAction;
use crate::effects::command::evidence::CommandWitness;
use crate::effects::command::{Checks, Exit, Place};
use crate::effects::{AbortSignal, Evidence};
use crate::engine::{EarlierCall, Session};
use crate::error::Result;
use crate::model::{Digest, OutwardCommand, Secrets, SessionEvent, Tag, Witness, shortened};
use crate::policy::commands::{CommandTable, sole_command};
use crate::policy::programs::{Invocation, SimpleCommand};
use crate::store::Store;

/// How much of each argument is kept to recognize a reworded retry.
const MAX_ARGUMENT_CHARS: usize = 200;

/// A model changes these on a retry, and they do not change what is sent.
#[rustfmt::skip]
const INCIDENTAL_FLAGS: [&str; 19] = [
    "--max-time", "--connect-timeout", "--timeout", "--retry", "--retry-delay", "--tries", "--silent",
    "--show-error", "--verbose", "--quiet", "--include", "--fail", "--fail-with-body", "--output",
    "--write-out", "--dump-header", "--progress", "--no-progress-meter", "--set-upstream",
];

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
        let (mut outward, mut secrets) = (Self::default(), Secrets::default());
        secrets.mask_args(&call.args());
        for command in line.commands() {
            let words = secrets.mask_args(&json!(command.words));
            let words: Vec<String> = serde_json::from_value(words).unwrap_or_default();
            let parsed = Invocation::parse(&words);
            let verb = parsed.subcommand.first().filter(|_| parsed.program == "git");
            if verb.is_some_and(|verb| COMMITTING.contains(&verb.as_str())) {
                last_commit = Some(session.tag(&words.join(" ")));
                outward.committing = last_commit;
            }
            if table.is_outward(&command.words) {
                let sends = last_commit.filter(|_| verb.is_some());
                outward.commands.push(describe(&command, &parsed, &call.folder, sends, session));
            }
        }
        let argv = ["sh", "-c", text.trim_end().trim_end_matches(" 2>&1")].map(str::to_owned);
        let sole = sole_command(&argv).filter(|_| !outward.commands.is_empty()).map(|_| argv);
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

fn describe(
    command: &SimpleCommand,
    parsed: &Invocation,
    start: &Path,
    last_commit: Option<Tag>,
    session: &Session,
) -> OutwardCommand {
    let program = [&[parsed.program.clone()], &parsed.subcommand[..]].concat().join(" ");
    let folder = start.join(command.folder.as_deref().unwrap_or("".as_ref()));
    let moves = parsed.flags.iter().filter(|flag| flag.is_global && flag.name == "-C");
    let folder =
        moves.filter_map(|flag| flag.value.as_ref()).fold(folder, |from, to| from.join(to));
    let folder = super::hook::real(&folder).to_string_lossy().into_owned();

    let mut flags = Map::new();
    for flag in parsed.flags.iter().filter(|flag| flag.name != "-C" || !flag.is_global) {
        if !INCIDENTAL_FLAGS.contains(&flag.name.as_str()) {
            let values = flags.entry(&flag.name).or_insert(json!([]));
            values.as_array_mut().into_iter().for_each(|it| it.push(json!(flag.value)));
        }
    }
    // A request to a URL is the same request from any folder.
    let has_url = parsed.program != "git" && parsed.operands.iter().any(|it| it.contains("://"));
    let mut args = json!({
        "program": program,
        "in": (!has_url).then(|| format!("{:.16}", Digest::of(folder.as_bytes()))),
        "flags": flags,
        "operands": (!parsed.operands.is_empty()).then_some(&parsed.operands),
        "after": last_commit,
    });
    let key = session.tag(&args.to_string());
    shorten(&mut args);
    OutwardCommand { program, folder, key, args }
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) => *text = shortened(text, MAX_ARGUMENT_CHARS),
        Value::Array(items) => items.iter_mut().for_each(shorten),
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        _ => {}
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
