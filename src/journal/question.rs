//! What a person is asked.

use std::path::Path;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Journal;
use super::ledger::now;
use crate::effects::command::Checks;
use crate::effects::files::StartingPoint;
use crate::error::{Error, ErrorKind, Result};
use crate::model::environment::Environment;
use crate::model::{Context, OperationId, OperationState, Repeat, mask_stored};
use crate::store::Store;

/// What is recorded with a question. Part of the lasting format.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct QuestionDetails {
    pub(super) reason: String,
    pub(super) paths: Vec<String>,
    pub(super) destinations: Vec<String>,
    pub(super) preview: String,
    pub(super) starting_point: Option<StartingPoint>,
    /// The files that it would make.
    pub(crate) creates: Vec<String>,
    /// The session's policy file, which `resume` could not find by itself.
    pub(super) policy_file: Option<String>,
    /// These let `resume` make the same call.
    pub(super) caller: Context,
    pub(super) repeat: Repeat,
    pub(super) checks: Option<Checks>,
    pub(super) has_input: bool,
    pub(super) timeout_ms: Option<u64>,
    /// For a command, the environment in which it was proposed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) environment: Option<Environment>,
}

/// A call that is put to a person, with all that they need to see. Secrets are masked.
///
/// An approval covers this and nothing else. If the call would come to do something different, it
/// is asked about again or fails. See [`Answer`](crate::Answer) for an example.
#[derive(Clone, Debug, Serialize)]
pub struct Question {
    id: String,
    token: String,
    number: u32,
    tool: String,
    args: Value,
    scope: Value,
    reason: String,
    paths: Vec<String>,
    destinations: Vec<String>,
    preview: String,
    conditions: Vec<String>,
    policy_file: Option<String>,
    #[serde(flatten)]
    caller: Context,
    asked_at: Timestamp,
    expires_at: Timestamp,
}

impl Journal {
    /// The questions that are waiting for an answer, oldest first.
    ///
    /// # Errors
    ///
    /// If the journal cannot be read.
    pub fn pending_questions(&self) -> Result<Vec<Question>> {
        let mut pending = Vec::new();
        for id in self.store().open_operations(None)? {
            if let Some(op_state) =
                self.store().op_state(&id)?.0.filter(|s| s.open_question(now()).is_some())
            {
                pending.push(Question::on_record(self.store(), &id, &op_state)?);
            }
        }
        pending.sort_by_key(|question| question.asked_at);
        Ok(pending)
    }

    /// Whether a call under `id` would carry on from a question or an approval.
    #[cfg(feature = "toolbox")]
    pub(crate) fn is_with_a_person(&self, id: &str) -> Result<bool> {
        Ok(self
            .store()
            .op_state(&OperationId::new(id)?)?
            .0
            .is_some_and(|op_state| op_state.is_with_a_person(now())))
    }

    /// The question about an operation's present revision, whether or not it has been answered.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`]; [`ErrorKind::WrongState`] if there is no such question; and
    /// if the journal cannot be read.
    pub fn question(&self, id: impl AsRef<str>) -> Result<Question> {
        let id = OperationId::new(id.as_ref())?;
        Question::on_record(
            self.store(),
            &id,
            &self.store().op_state(&id)?.0.ok_or_else(|| id.not_found())?,
        )
    }
}

pub(super) fn never_asked(id: &OperationId, op_state: &OperationState) -> Error {
    let message = match op_state.approval.questions {
        0 => format!("{id} is {}, and nobody was asked about it", op_state.state()),
        _ => format!("{id} is {}, and its question is no longer open", op_state.state()),
    };
    Error::new(
        ErrorKind::WrongState,
        message,
        "`journal inspect --state intent` lists what is awaiting approval",
    )
}

impl Question {
    pub(crate) fn on_record(
        store: &(dyn Store + 'static),
        id: &OperationId,
        op_state: &OperationState,
    ) -> Result<Self> {
        let (approval, intent) = (&op_state.approval, &op_state.intent);
        let (asked, asked_at) =
            approval.question.as_ref().ok_or_else(|| never_asked(id, op_state))?;
        let QuestionDetails {
            reason,
            paths,
            destinations,
            preview,
            caller,
            repeat,
            checks,
            policy_file,
            has_input,
            ..
        } = store.get(&asked.shown)?;
        let mut conditions = checks.map(|checks| checks.in_words()).unwrap_or_default();
        conditions.extend(
            (repeat != Repeat::Never)
                .then(|| "it may be repeated after an unknown outcome".to_owned()),
        );
        conditions
            .extend(has_input.then(|| "it reads the input that its caller gives it".to_owned()));
        conditions.extend(
            intent.masked.then(|| "it runs with text that is masked here as a secret".to_owned()),
        );
        Ok(Self {
            id: id.as_str().to_owned(),
            token: asked.token.clone(),
            number: approval.questions,
            tool: intent.tool.clone(),
            args: mask_stored(&*store.get_value(&intent.args)?, &intent.hidden),
            scope: intent.scope.clone(),
            asked_at: *asked_at,
            expires_at: approval.expires_at().unwrap_or(*asked_at),
            reason,
            paths,
            destinations,
            preview,
            conditions,
            policy_file,
            caller: caller.masked(),
        })
    }

    /// The operation ID.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Names this question among all that the ID has had. It is no secret.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Which of the ID's questions this is, counting from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The tool's name.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// The arguments.
    pub fn args(&self) -> &Value {
        &self.args
    }

    /// The root of a file effect, or the working folder of a command.
    pub fn root(&self) -> Option<&str> {
        self.scope["root"].as_str().or(self.scope["cwd"].as_str())
    }

    /// Why a person is asked, such as the rule that says so.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The paths that it touches, relative to the root and with links resolved.
    pub fn paths(&self) -> &[String] {
        &self.paths
    }

    /// Whom it would send something to.
    pub fn destinations(&self) -> &[String] {
        &self.destinations
    }

    /// A diff, a command's input, or the tool's own words. It may be empty.
    pub fn preview(&self) -> &str {
        &self.preview
    }

    /// What else an approval allows, in words: a command's checks, or a repeat.
    pub fn conditions(&self) -> &[String] {
        &self.conditions
    }

    /// The session policy file that the call was judged under. Load it again to resume the call.
    pub fn policy_file(&self) -> Option<&Path> {
        self.policy_file.as_deref().map(Path::new)
    }

    /// The session that made the call.
    pub fn session(&self) -> Option<&str> {
        self.caller.session.as_deref()
    }

    /// The agent that made the call.
    pub fn agent(&self) -> Option<&str> {
        self.caller.agent.as_deref()
    }

    /// The user on whose behalf the call was made.
    pub fn user(&self) -> Option<&str> {
        self.caller.user.as_deref()
    }

    /// When the question runs out, or once it is approved, the approval.
    pub fn expires_at(&self) -> SystemTime {
        self.expires_at.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
