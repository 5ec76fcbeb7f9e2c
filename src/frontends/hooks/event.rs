//! What a coding agent tells its hook, and what the hook answers, in terms that fit every agent.

use std::path::PathBuf;

use serde_json::Value;

use crate::policy::Dialect;

#[derive(Debug)]
pub(crate) struct HookEvent {
    /// The agent's own ID for the conversation.
    pub(crate) session: String,
    /// Set if a subagent acts. It has not seen what the others were told.
    pub(crate) subagent: Option<String>,
    /// The folder that the agent is in.
    pub(crate) folder: PathBuf,
    /// The folder that the agent was started in, if it says so.
    pub(crate) project: Option<PathBuf>,
    /// Whether a [`Reply::Tell`] in answer to this event reaches the model.
    pub(crate) can_tell: bool,
    pub(crate) kind: EventKind,
    pub(crate) unreported: Unreported,
}

/// What happened before this event, and came to no hook.
#[derive(Debug, Default)]
pub(crate) struct Unreported {
    pub(crate) compaction: bool,
    /// The IDs of recent calls that the agent announced and then did not run.
    pub(crate) never_ran: Vec<String>,
    /// The IDs of recent commands that the agent has stopped waiting for.
    pub(crate) in_background: Vec<String>,
}

#[derive(Debug)]
pub(crate) enum EventKind {
    Started,
    Resumed,
    /// The conversation has been summarized, or is about to be.
    Compacted,
    /// A person has sent this message, which starts a turn.
    Prompt(String),
    BeforeTool {
        call: ToolCall,
        /// Whether a [`Reply::Ask`] is certain to stop the call until a person agrees.
        can_ask: bool,
    },
    AfterTool(ToolCall, ToolEnd),
    /// The agent, or this subagent, no longer waits for any call: its turn or its batch is over.
    Idle,
    /// Nothing has changed. The agent waits for this hook, and so for any that is still at work.
    Checkpoint,
    /// The agent is about to exit.
    Ended,
}

#[derive(Debug)]
pub(crate) struct ToolCall {
    /// The agent's ID for the call. Without one, "before" and "after" are paired by their input.
    pub(crate) id: Option<String>,
    /// The agent's name for the tool.
    pub(crate) tool: String,
    pub(crate) input: Value,
    pub(crate) action: ToolAction,
}

/// What a tool does. Paths may be relative to the agent's folder.
#[derive(Debug)]
pub(crate) enum ToolAction {
    /// Reads or searches these files or folders.
    Read(Vec<PathBuf>),
    /// Changes nothing outside the agent, as a to-do list, a web search or a subagent's launcher.
    Internal,
    /// Changes these files, and no others.
    Edit(Vec<(FileAction, PathBuf)>),
    Shell {
        line: String,
        dialect: Dialect,
        /// Where it runs, if that is not the agent's folder.
        folder: Option<PathBuf>,
    },
    /// Anything else, such as an MCP tool.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileAction {
    Write,
    Edit,
    Delete,
}

#[derive(Debug)]
pub(crate) struct ToolEnd {
    pub(crate) status: EndStatus,
    /// What the model is given.
    pub(crate) output: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndStatus {
    Succeeded,
    /// With the exit code, if it is a command and the agent gives it.
    Failed(Option<i32>),
    /// The command has ended, and the agent does not say how.
    Ended,
    /// The line has succeeded, which it would also have done without running its outward command.
    MayBeSkipped,
    /// It was stopped by a person or by a time limit.
    Interrupted,
    /// The command is still running.
    InBackground,
    /// The agent says that it never started the call.
    NeverRan,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    /// The agent goes on as it would without the hook.
    Nothing,
    /// The same, and the model is given this text.
    Tell(String),
    /// The call needs no question, for this reason.
    Allow(String),
    Ask(String),
    /// The call must not run. The text is for the model.
    Deny(String),
    /// The hook could not do its work, and a person should hear of it. Nothing is stopped.
    Warn(String),
}
