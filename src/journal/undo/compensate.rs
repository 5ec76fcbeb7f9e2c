//! Finds the compensation that takes an operation back, and makes an operation of it.

use serde::Deserialize as _;
use serde_json::json;

use super::naming::{cannot_undo, undo_id};
use crate::effects::command::{Checks, Command, CommandOutput, UndoLine};
use crate::engine::{
    COMPENSATION_PREFIX, Compensated, Compensations, Operation, Original, Request, Runner, ToolSpec,
};
use crate::error::Result;
use crate::journal::handle::Journal;
use crate::model::{Intent, OperationId, OperationState, State, Witness, holds_mask};
use crate::wait::lock;

/// What the caller of an undo brings, besides what is registered with the journal.
#[derive(Clone, Debug, Default)]
pub(super) struct Means {
    /// Their compensations come before the registered ones.
    pub(super) tools: Compensations,
    /// The variables that may differ from those that a command ran with.
    pub(super) accepted_variables: Vec<String>,
    /// Whether the caller can run a compensation that was declared `by_driver`.
    pub(super) has_driver: bool,
}

pub(super) enum Compensating {
    /// `spec` is that of the compensation, and not of the tool that it takes back.
    Function {
        spec: Box<ToolSpec>,
        runner: Runner,
        original: Original,
        attempt: u32,
    },
    Shell {
        line: String,
        command: Box<Command>,
        original: Original,
    },
    /// It has run, perhaps in another program.
    Done,
}

impl Compensating {
    /// Completes "It would run".
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Function { original, .. } => format!("the compensation of {}", original.tool()),
            Self::Shell { line, .. } => format!("`{line}`"),
            Self::Done => "nothing more".to_owned(),
        }
    }
}

/// The call of a function's compensation.
pub(super) fn operation(
    mut request: Request,
    spec: &ToolSpec,
    original: &Original,
    attempt: u32,
) -> Operation {
    request.declare(spec);
    original.remember_secrets(&mut request.secrets);
    request.about.preview = original.describe();
    // With the attempt, an approval does not carry over to a run after a reopening.
    let args = json!({ "op": original.id(), "attempt": attempt });
    Operation::of_custom(request, spec.name.clone(), args)
}

impl Journal {
    /// `None` if the operation is not done, or is of a kind that has no compensation. Fails with
    /// `WrongState` if it may have one that cannot run here.
    pub(super) fn compensation_of(
        &self,
        id: &OperationId,
        state: &OperationState,
        means: &Means,
    ) -> Result<Option<Compensating>> {
        let intent = &state.intent;
        let line = match state.witness() {
            Some(Witness::Command(checks)) => self.store().get::<Checks>(checks)?.undo,
            _ => None,
        };
        let is_function = intent.scope["root"].is_null() && intent.scope["cwd"].is_null();
        if line.is_none() && !is_function {
            return Ok(None);
        }
        let Some(original) = Original::of(self.store(), id, state)? else { return Ok(None) };
        if self.store().state(&undo_id(id))?.is_some_and(|undo| undo.state() == State::Done) {
            return Ok(Some(Compensating::Done));
        }
        match line {
            Some(line) => self.shell_compensation(id, state, &line, original, means).map(Some),
            None => self.function_compensation(id, state, original, means).map(Some),
        }
    }

    pub(super) fn compensated(&self, intent: &Intent, means: &Means) -> Compensated {
        let registered = || lock(&self.compensations).of(intent);
        means.tools.of(intent).or_else(registered).unwrap_or(Compensated::Not)
    }

    fn function_compensation(
        &self,
        id: &OperationId,
        state: &OperationState,
        mut original: Original,
        means: &Means,
    ) -> Result<Compensating> {
        let (intent, tool) = (&state.intent, &state.intent.tool);
        if tool.starts_with(COMPENSATION_PREFIX) {
            let hint = "to do the work again, give it a new ID";
            return Err(cannot_undo(id, "it is a compensation itself").with_hint(hint));
        }
        let found = match self.compensated(intent, means) {
            Compensated::By(spec) => {
                spec.of_compensation().zip(spec.compensation.map(|it| it.runner))
            }
            Compensated::Not => None,
            Compensated::Ambiguously => {
                let why = format!(
                    "several tools here are named {tool} and have its ID template, and they do not \
                     share one compensation"
                );
                let hint = "call `undo` in a program that defines only the tool which made the call, \
                            and give the tools different names for the future";
                return Err(cannot_undo(id, &why).with_hint(hint));
            }
        };
        let Some((spec, runner)) = found else {
            let why =
                format!("it is not a file effect, and no compensation of {tool} is known here");
            let hint = "a compensation is code, so only a program that has the tool can run it: \
                        declare one there, and call `undo` with this ID";
            return Err(cannot_undo(id, &why).with_hint(hint));
        };
        if let Runner::Driver(key) = runner {
            if !means.has_driver {
                let why = format!("only its driver can run the compensation of {tool}");
                return Err(cannot_undo(id, &why).with_hint("take the steps of `start_undo`"));
            }
            original.driver_key = Some(key);
        }
        Ok(Compensating::Function { spec: spec.into(), runner, original, attempt: state.attempts })
    }

    /// The line gets the command's words as `$0`, `$1` and so on, and its output as input.
    fn shell_compensation(
        &self,
        id: &OperationId,
        state: &OperationState,
        line: &UndoLine,
        original: Original,
        means: &Means,
    ) -> Result<Compensating> {
        if let Some(host) = self.store().remote_host(state) {
            return Err(cannot_undo(id, &format!("it ran on another machine, {host}")));
        }
        check_variables(id, line, means)?;
        let (args, stored) = (original.args(), self.store().get_value(&state.intent.args)?);
        let words = Vec::<String>::deserialize(&args["argv"]).ok();
        let mut variables = stored["env"].as_object().into_iter().flat_map(|it| it.keys());
        if (state.intent.masked && holds_mask(&line.line))
            || (words.is_none() && line.uses_arguments())
            || variables.any(|name| args["env"][name].is_null() && line.names(name))
        {
            return Err(cannot_undo(id, "its compensation needs a secret, which was not stored"));
        }

        let shell = crate::sys::Shell::running(&line.line, &words.unwrap_or_default())
            .map_err(|why| cannot_undo(id, &format!("its compensation {why}")))?;
        let output = original.result().and_then(|it| CommandOutput::deserialize(it).ok());
        // Any program that the line starts may read its input, so the line's text cannot tell.
        let output = output.ok_or_else(|| {
            let why = "its compensation is given what it printed, and that is not on record";
            let hint = "give it with `journal resolve ID done --reason TEXT --result JSON`, and \
                        undo again; if the compensation reads no input, give `--result '\"\"'`";
            cannot_undo(id, why).with_hint(hint)
        })?;
        let mut command = Command::new(shell.argv)
            .current_dir(state.intent.scope["cwd"].as_str().unwrap_or("/"))
            .stdin(output.stdout());
        command.variables.extend(shell.variables);
        for (name, value) in args["env"].as_object().into_iter().flatten() {
            command = command.env(name, value.as_str().unwrap_or_default());
        }
        Ok(Compensating::Shell { line: line.line.clone(), command: command.into(), original })
    }
}

fn check_variables(id: &OperationId, line: &UndoLine, means: &Means) -> Result<()> {
    let changes = line.changed_variables(&means.accepted_variables);
    if changes.is_empty() {
        return Ok(());
    }
    let changes = Vec::from_iter(changes.iter().map(ToString::to_string)).join("; ");
    let why = format!("its compensation uses variables that differ here ({changes})");
    Err(cannot_undo(id, &why).with_hint("set them as they were, or name them with `--accept-env`"))
}
