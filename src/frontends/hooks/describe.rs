//! Describes an agent's tool call in the engine's terms.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::event::{FileAction, HookEvent, ToolAction, ToolCall};
use super::hook::real;
use crate::effects::workspace::holds_credentials;
use crate::engine::{JudgedAs, Operation};
use crate::error::Result;
use crate::model::{AgentCallKind, Secrets};
use crate::policy::programs::ShellLine;
use crate::policy::{Access, Dialect, Platform, on_drive};

pub(super) struct Described<'a> {
    pub(super) call: &'a ToolCall,
    /// Where a command runs, and what relative paths start from.
    pub(super) folder: PathBuf,
    pub(super) line: Option<ShellLine>,
    /// Set if the call is `journal release`, and nothing else.
    pub(super) release: Option<Release>,
}

pub(super) struct Release {
    pub(super) id: String,
    pub(super) reason: String,
    pub(super) repeatable: bool,
}

impl<'a> Described<'a> {
    pub(super) fn new(event: &HookEvent, call: &'a ToolCall) -> Self {
        let (line, folder) = match &call.action {
            ToolAction::Shell { line, dialect, folder } => {
                (Some(ShellLine::parse_in(*dialect, line)), folder.as_deref())
            }
            _ => (None, None),
        };
        let folder = real(&in_folder(&event.folder, folder.unwrap_or(".".as_ref())));
        let release = match (&call.action, &line) {
            (ToolAction::Shell { line: text, .. }, Some(line)) => Release::of(text, line),
            _ => None,
        };
        Self { call, folder, release, line }
    }

    /// Whether it is certain to change nothing that the journal protects.
    pub(super) fn only_reads(&self) -> bool {
        matches!(self.call.action, ToolAction::Read(_) | ToolAction::Internal)
            || self.release.is_some()
            || self.line.as_ref().is_some_and(ShellLine::only_reads)
    }

    /// The files that it changes, if those are known.
    pub(super) fn edited(&self) -> Option<Vec<PathBuf>> {
        let ToolAction::Edit(files) = &self.call.action else { return None };
        Some(files.iter().map(|(_, path)| in_folder(&self.folder, path)).collect())
    }

    /// The call's input. Whatever the agent calls it, a shell line is under `command`.
    pub(super) fn args(&self) -> Value {
        let mut args = match &self.call.input {
            Value::Object(_) => self.call.input.clone(),
            other => json!({ "input": other }),
        };
        if let ToolAction::Shell { line, .. } = &self.call.action {
            args["command"] = line.as_str().into();
        }
        args
    }

    /// Whether it names a file such as `.env`, in which any value may be a secret.
    pub(super) fn names_secret_file(&self) -> bool {
        match &self.call.action {
            ToolAction::Edit(files) => {
                files.iter().any(|(_, it)| holds_credentials(&it.to_string_lossy()))
            }
            ToolAction::Shell { line, .. } => {
                // In `jq .token`, the word is no file.
                let is_file = |word: &&str| {
                    word.contains("env")
                        || word.contains(std::path::is_separator)
                        || self.folder.join(word).exists()
                };
                line.split(is_shell_punctuation)
                    .filter(|word| holds_credentials(word))
                    .any(|word| is_file(&word))
            }
            _ => false,
        }
    }

    /// What is masked in the call besides the secrets that have a name or a shape.
    pub(super) fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        match &self.call.action {
            _ if !self.names_secret_file() => {}
            ToolAction::Shell { line, .. } => {
                let written = self.line.iter().flat_map(|parsed| written_text(line, parsed));
                secrets.mask_args(&json!({ "password": Vec::from_iter(written) }));
            }
            _ => {
                let fields = self
                    .args()
                    .as_object()
                    .into_iter()
                    .flat_map(|it| it.keys().cloned())
                    .collect::<Vec<_>>();
                let contents =
                    fields.into_iter().filter(|field| !field.to_lowercase().ends_with("path"));
                contents.for_each(|field| secrets.declare(field));
            }
        }
        secrets
    }

    /// The operation, which has yet to get its ID.
    pub(super) fn operation(&self, event: &HookEvent, workspace: &Path) -> Result<Operation> {
        let mut operation = Operation::new("?", &self.call.tool, &self.args())?;
        operation.request.secrets = self.secrets();
        let about = &mut operation.request.about;
        let kind = match self.call.action {
            _ if self.only_reads() => AgentCallKind::Read,
            ToolAction::Edit(_) => AgentCallKind::Edit,
            ToolAction::Shell { .. } => AgentCallKind::Shell,
            _ => AgentCallKind::Other,
        };
        about.scope = json!({ "root": workspace.to_string_lossy(), "cwd": self.folder.to_string_lossy(), "kind": kind });
        if let Some(subagent) = &event.subagent {
            about.scope["subagent"] = subagent.as_str().into();
        }
        about.judged_as = Some(Box::new(self.judged_as(workspace)));
        Ok(operation)
    }

    /// One policy serves every agent, so a call is judged as the built-in tool that does the same.
    fn judged_as(&self, workspace: &Path) -> JudgedAs {
        let own = |access| JudgedAs {
            tool: self.call.tool.clone(),
            access,
            root: workspace.to_string_lossy().into_owned(),
            folder: self.folder.to_string_lossy().into_owned(),
            files: Vec::new(),
            line: None,
        };
        let files = |access, files: Vec<(&'static str, PathBuf)>| {
            let is_mixed = files.windows(2).any(|pair| pair[0].0 != pair[1].0);
            let first = files.first().map_or(self.call.tool.as_str(), |(tool, _)| tool);
            let tool = if is_mixed { "file_batch" } else { first }.to_owned();
            JudgedAs { tool, files, ..own(access) }
        };
        let command = |access, dialect, line: String| JudgedAs {
            tool: "command".to_owned(),
            line: Some((dialect, line)),
            ..own(access)
        };
        match &self.call.action {
            // Only a rule that names it stops a release, as with the proxy's release tool.
            _ if self.release.is_some() => {
                command(Access::ReadOnly, Dialect::Posix, "journal release".to_owned())
            }
            // Some agents have no other way to read a file.
            ToolAction::Shell { line, dialect, .. } if self.only_reads() => {
                command(Access::ReadOnly, *dialect, line.clone())
            }
            ToolAction::Shell { line, dialect, .. } => {
                command(Access::Writes, *dialect, line.clone())
            }
            ToolAction::Read(paths) => {
                let read = |path: &PathBuf| ("read_file", in_folder(&self.folder, path));
                files(Access::ReadOnly, paths.iter().map(read).collect())
            }
            ToolAction::Edit(edits) => {
                let edit = |(action, path): &(FileAction, PathBuf)| {
                    let tool = match action {
                        FileAction::Write => "write_file",
                        FileAction::Edit => "edit_file",
                        FileAction::Delete => "delete_file",
                    };
                    (tool, in_folder(&self.folder, path))
                };
                files(Access::EditsFiles, edits.iter().map(edit).collect())
            }
            ToolAction::Internal => own(Access::ReadOnly),
            ToolAction::Other => own(Access::Writes),
        }
    }
}

/// What an agent takes `path` for. On Windows, their tools accept Git Bash's `/c/src` too.
fn in_folder(folder: &Path, path: &Path) -> PathBuf {
    let is_literal = || folder.join(PathBuf::from_iter(path.components().take(2))).exists();
    let native = path.to_str().filter(|_| cfg!(windows)).and_then(on_drive);
    native.filter(|_| !is_literal()).map_or_else(|| folder.join(path), PathBuf::from)
}

/// The text that a line may write into a file, in the pieces that may be secrets.
fn written_text(text: &str, line: &ShellLine) -> Vec<String> {
    let commands = line.commands();
    let runs = |name: &str| commands.iter().any(|command| command.words[0] == name);
    let prints = line.writes_a_file() || runs("tee");
    let words = commands.iter().filter_map(|command| match command.words[0].as_str() {
        "echo" | "printf" if prints => Some(&command.words[1..]),
        "sed" | "perl" => Some(&command.words[1..]),
        _ => None,
    });
    let document =
        text.split_once("<<").filter(|_| prints).map_or("", |(_, rest)| rest).lines().skip(1);
    // `Set-Content` and the like are listed without the text that they write.
    let is_cmdlet = line.has_windows_line() && runs("tee");
    let values = text.split(is_shell_punctuation).filter(|it| is_cmdlet && it.contains('='));
    let pieces = words.flatten().flat_map(|word| word.lines()).chain(document).chain(values);
    let pieces = pieces.filter(|piece| !piece.starts_with('-') && !holds_credentials(piece));
    let values = pieces.map(|piece| piece.split_once('=').map_or(piece, |(_, value)| value));
    values.map(|value| value.trim_matches(['"', '\'', ' ']).to_owned()).collect()
}

fn is_shell_punctuation(character: char) -> bool {
    character.is_whitespace() || "\"';&|<>()".contains(character)
}

/// The words of a line that is one plain command, with no variable, wrapper or redirect.
fn only_command(text: &str, line: &ShellLine) -> Option<Vec<String>> {
    let [command] = &line.commands()[..] else { return None };
    let words = shlex::split(text.trim_end().trim_end_matches(" 2>&1"))?;
    let (program, args) = words.split_first()?;
    let is_same =
        command.words[0] == Platform::this().program(program) && command.words[1..] == *args;
    (command.is_known && is_same).then_some(words)
}

impl Release {
    fn of(text: &str, line: &ShellLine) -> Option<Self> {
        let words = only_command(text, line)?;
        let (program, args) = words.split_first()?;
        let is_ours = Platform::this().program(program) == "journal"
            || std::env::current_exe().is_ok_and(|it| {
                Path::new(program).is_absolute() && real(&it) == real(program.as_ref())
            });
        let (mut operands, mut reason, mut repeatable) = (Vec::new(), None, false);
        let mut args = args.iter().map(String::as_str);
        while let Some(arg) = args.next().filter(|_| is_ours) {
            match arg.split_once('=').map_or((arg, None), |(flag, value)| (flag, Some(value))) {
                ("--reason", value) => reason = value.or_else(|| args.next()),
                ("--journal", value) => _ = value.or_else(|| args.next()),
                ("--repeatable", None) => repeatable = true,
                _ => operands.push(arg),
            }
        }
        let ["release", id] = operands[..] else { return None };
        Some(Self { id: id.to_owned(), reason: reason?.to_owned(), repeatable })
    }
}
