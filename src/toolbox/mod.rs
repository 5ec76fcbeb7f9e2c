//! Calls that a model proposes: validated, judged, shown to a person where needed, and only then run.

mod built_in;
mod call;
mod context;
mod naming;
mod repeats;
mod reply;
mod schema;
#[cfg(feature = "tokio")]
mod tokio;
mod tool;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use once_cell::race::OnceBox;
use serde_json::Value;

pub use self::call::ModelCall;
pub use self::context::{NotApproved, ToolContext};
use self::repeats::{RELEASE_TOOL, Receipt};
pub use self::reply::Reply;
use self::tool::{Effect, Execute};
pub use self::tool::{Prepared, Tool, ToolDefinition};
use crate::effects::files::FileEffect;
use crate::error::{Error, ErrorKind, Result};
use crate::journal::{
    Approver, Journal, Operation, Outcome, Reconciler, RepeatGuard, Request, StoredCall, ToolCall,
    ToolIdentity,
};
use crate::model::check_name;
use crate::model::json::write_canonical;
use crate::model::template::Template;
use crate::policy::Policy;

const DEFAULT_OUTPUT_LIMIT: usize = 16 << 10;

/// The tools that a model may call, behind a policy.
///
/// A call goes: known tool → arguments match its schema → prepare → policy → ask → execute → read
/// back → bound the output. Each step that refuses it is on record. Clones are cheap.
///
/// ```
/// use action_journal::{Answer, Approver, Journal, ModelCall, Policy, Tool, Toolbox};
/// use serde_json::{Value, json};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
///
/// let schema = json!({"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]});
/// let refund = Tool::new("refund", "Refunds an order.", schema, |args: Value, _context| {
///     Ok(format!("refunded order {}", args["order"]))
/// });
/// let toolbox = Toolbox::new(journal, Policy::new(), ".")
///     .register(refund.id("refund:{order}"))?
///     .approver(Approver::new(|_question| Some(Answer::approve())));
///
/// let reply = toolbox.call(ModelCall::new("refund", r#"{"order": 17}"#).call_id("call_1"))?;
/// assert_eq!(reply.text(), "refunded order 17");
/// assert_eq!(reply.outcome().report().id(), "refund:17");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Toolbox {
    journal: Journal,
    policy: Policy,
    root: PathBuf,
    approver: Option<Approver>,
    output_limit: usize,
    tools: Arc<BTreeMap<String, Arc<Registered>>>,
}

#[derive(Debug)]
struct Registered {
    tool: Tool,
    schema: schema::Schema,
    template: Option<Template>,
    identity: ToolIdentity,
    reconciler: Option<Reconciler>,
}

/// A call that is ready for the journal.
enum Job {
    Own(Operation, Execute, Box<ToolContext>, Value),
    Files(Operation<crate::journal::Files>),
    BuiltIn(Operation<ToolCall>),
    /// The journal is to record why it cannot run.
    Invalid(Operation),
    Release(Operation, RepeatGuard, Value),
    /// The repeat rule has answered it.
    Answered(Outcome<Value>),
}

impl Registered {
    /// Adds to a call's request what is declared about its tool.
    fn declare(&self, request: &mut Request) {
        self.tool.secrets.iter().for_each(|field| request.secrets.declare(field.clone()));
        request.repeat = self.tool.repeat;
        request.about.read_only = self.tool.read_only;
        if matches!(self.tool.effect, Effect::Own { .. }) {
            request.declaration = Some(self.identity.declaration);
            request.reconciler.clone_from(&self.reconciler);
        }
    }
}

impl Toolbox {
    /// A toolbox with no tools yet. Files stay inside `root`, and commands run in it.
    pub fn new(journal: Journal, policy: Policy, root: impl Into<PathBuf>) -> Self {
        let (root, tools) = (root.into(), Arc::default());
        Self { journal, policy, root, approver: None, output_limit: DEFAULT_OUTPUT_LIMIT, tools }
    }

    /// Adds a tool. Its reconciler, if it has one, is asked about this tool's calls and no others:
    /// when a call is repeated, and by [`Journal::recover`].
    ///
    /// # Errors
    ///
    /// If the name is taken or unfit, the schema is not a valid JSON Schema for an object, or the ID
    /// template names something that is not a required argument.
    pub fn register(mut self, tool: Tool) -> Result<Self> {
        let refuse = |why: String| {
            Error::invalid(format!("the tool {:?} {why}", tool.name), "correct its definition")
        };
        tool.check().map_err(refuse)?;
        if self.tools.contains_key(&tool.name) {
            return Err(refuse("is registered twice".into()));
        }
        let schema = schema::Schema::new(&tool.schema).map_err(refuse)?;
        let template = tool
            .id
            .as_deref()
            .map(|text| naming::template(text, &tool))
            .transpose()
            .map_err(refuse)?;
        let (identity, reconciler) = identify(&tool);
        identity.register(&self.journal, reconciler.as_ref());
        if tool.guards_retries && !self.tools.contains_key(RELEASE_TOOL) {
            self = self.register(repeats::release_tool())?;
        }
        let one = Registered { tool, schema, template, identity, reconciler };
        Arc::make_mut(&mut self.tools).insert(one.tool.name.clone(), Arc::new(one));
        Ok(self)
    }

    /// Whom to put questions to. Without one, a question waits for [`Journal::answer`].
    pub fn approver(mut self, approver: Approver) -> Self {
        self.approver = Some(approver);
        self
    }

    /// Replaces the policy, for instance after its files have changed.
    pub fn with_policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// The most bytes of a reply's text, and at least 1,024. The default is 16 KiB.
    pub fn output_limit(mut self, bytes: usize) -> Self {
        self.output_limit = bytes.max(1024);
        self
    }

    /// The tools that the policy offers, in order of name, to send to a model.
    pub fn definitions(&self) -> Vec<ToolDefinition> {
        let offered = self.tools.values().filter(|one| self.policy.offers(&one.tool.name));
        offered.map(|one| ToolDefinition::new(&one.tool, one.schema.closed())).collect()
    }

    /// Runs a call. Whatever the model got wrong comes back as a [`Reply`] for it to read.
    ///
    /// # Errors
    ///
    /// For the journal's own troubles, and for the host's mistakes: a call with no ID to a tool
    /// that declares none, or one that lacks the session or message ID that its tool needs.
    pub fn call(&self, call: ModelCall) -> Result<Reply> {
        let (job, receipt) = self.job(call)?;
        let reply = self.run(job)?;
        receipt.into_iter().for_each(|receipt| receipt.of(&reply)());
        Ok(reply)
    }

    /// Runs the stored arguments of a call that a person has approved, under today's policy. If it
    /// is not approved, the reply is the outcome on record. The tool gets no metadata or history.
    ///
    /// # Errors
    ///
    /// As for [`Journal::resumption`], except that any tool of this toolbox will do.
    pub fn resume(&self, id: impl AsRef<str>) -> Result<Reply> {
        self.run(self.resumed_job(id.as_ref())?)
    }

    fn run(&self, job: Job) -> Result<Reply> {
        let outcome = match job {
            Job::Own(operation, execute, context, args) => self
                .journal
                .run(operation, |attempt| execute.blocking(args, context.during(attempt)))?,
            Job::Files(operation) => {
                self.journal.run_files(operation)?.map(|changes| serde_json::json!(changes))
            }
            Job::BuiltIn(operation) => self.journal.run_tool(operation)?,
            Job::Invalid(operation) => self
                .journal
                .run(operation, |_| unreachable!("an invalid call is never admitted"))?,
            Job::Release(operation, guard, args) => self.release(operation, &guard, &args)?,
            Job::Answered(outcome) => outcome,
        };
        Ok(self.reply(outcome))
    }

    fn reply(&self, outcome: Outcome<Value>) -> Reply {
        Reply::new(outcome, self.output_limit)
    }

    fn job(&self, mut call: ModelCall) -> Result<(Job, Option<Receipt>)> {
        let understood = self.understand(&call);
        let id = match (&understood, call.id.take()) {
            (Ok((one, _)), Some(id))
                if one.tool.read_only && self.journal.is_with_a_person(&id)? =>
            {
                id
            }
            (Ok((one, _)), _) if one.tool.read_only => naming::fresh(&call.tool),
            (_, Some(id)) => id,
            (Ok((one, args)), None) if one.tool.guards_retries => {
                return self.guarded_job(one, args.clone(), &call);
            }
            (Ok((one, args)), None) => match naming::id_for(one, args, &call.context)? {
                Ok(id) => id,
                Err(why) => return Ok((self.invalid(&naming::fresh("invalid"), call, why)?, None)),
            },
            // It must not take up the ID that the corrected call will need.
            (Err(_), None) => naming::fresh("invalid"),
        };
        let job = match understood {
            Ok((one, args)) => self.prepare(one, call.request(&id)?, args, &call),
            Err(why) => self.invalid(&id, call, why),
        };
        Ok((job?, None))
    }

    fn resumed_job(&self, id: &str) -> Result<Job> {
        let mut stored = self.journal.stored_call(id)?;
        let Some(one) = self.tools.get(&stored.tool) else {
            let message =
                format!("\"{id}\" is a call of {}, which this toolbox does not have", stored.tool);
            return Err(Error::new(ErrorKind::WrongState, message, "register the tool first"));
        };
        if matches!(one.tool.effect, Effect::BuiltIn) {
            self.govern(&mut stored.request);
            return stored.into_built_in().map(Job::BuiltIn);
        }
        let StoredCall { mut request, args, .. } = stored;
        request.about.invalid = one.schema.check(&args).err();
        self.prepare(one, request, args, &ModelCall::new("", ""))
    }

    /// The error is for the model.
    fn understand(&self, call: &ModelCall) -> std::result::Result<(&Registered, Value), String> {
        let Some(one) = self.tools.get(&call.tool) else {
            let names: Vec<_> =
                self.definitions().iter().map(|tool| tool.name().to_owned()).collect();
            return Err(format!(
                "there is no tool \"{:.100}\"; the tools are: {}",
                call.tool,
                names.join(", ")
            ));
        };
        let args = call.parse_args()?;
        one.schema.check(&args)?;
        Ok((one, args))
    }

    fn invalid(&self, id: &str, call: ModelCall, why: String) -> Result<Job> {
        let mut request = call.request(id)?;
        request.about.invalid = Some(why);
        let secrets = self.tools.get(&call.tool).map_or(&[][..], |one| &one.tool.secrets);
        secrets.iter().for_each(|field| request.secrets.declare(field.clone()));
        // Text that does not parse cannot be masked by field, so it is not kept.
        let args = call.parse_args().unwrap_or_default();
        let tool = if check_name("", &call.tool).is_ok() { call.tool } else { "?".to_owned() };
        Ok(Job::Invalid(Operation::of_custom(request, tool, args)))
    }

    fn govern(&self, request: &mut Request) {
        (request.gate.policy, request.gate.approver) =
            (Some(self.policy.clone()), self.approver.clone());
    }

    fn prepare(
        &self,
        one: &Registered,
        mut request: Request,
        args: Value,
        call: &ModelCall,
    ) -> Result<Job> {
        let (tool, name) = (&one.tool, one.tool.name.clone());
        self.govern(&mut request);
        one.declare(&mut request);
        if !tool.read_only && self.tools.contains_key(RELEASE_TOOL) {
            self.guard(&request.context)?.watch(&mut request);
        }
        match tool.prepare_call(&args) {
            Ok(Prepared { paths, destinations, preview }) => {
                (request.about.destinations, request.about.preview) = (destinations, preview);
                if !paths.is_empty() {
                    request.about.paths = Some((self.journal.folder_name(&self.root)?, paths));
                }
            }
            Err(why) => drop(request.about.invalid.get_or_insert(why)),
        }
        Ok(match &tool.effect {
            Effect::BuiltIn => {
                Job::BuiltIn(Operation::of_tool_call(request, self.root.clone(), name, args, None))
            }
            Effect::Own { execute, .. } => {
                let context = ToolContext::new(self.journal.clone(), &request, call);
                let execute = tool.with_read_back(execute.clone());
                Job::Own(
                    Operation::of_custom(request, name, args.clone()),
                    execute,
                    Box::new(context),
                    args,
                )
            }
            Effect::Release => {
                let guard = self.guard(&request.context)?;
                Job::Release(Operation::of_custom(request, name, args.clone()), guard, args)
            }
            Effect::Files(plan) => {
                let effect = tool::guarded(|| plan(&args)).unwrap_or_else(|why| {
                    request.about.invalid.get_or_insert(why);
                    FileEffect::batch([])
                });
                Job::Files(Operation::of_custom(request, name, args).with_files(&self.root, effect))
            }
        })
    }
}

/// What tells `tool` from others of its name, and the reconciler for its calls.
fn identify(tool: &Tool) -> (ToolIdentity, Option<Reconciler>) {
    // Every read-only tool gets the same reconciler, so that two of them are not ambiguous.
    static CHANGED_NOTHING: OnceBox<Option<Reconciler>> = OnceBox::new();
    if tool.read_only {
        let identity = ToolIdentity::new(&tool.name, Some(&format!("{}:{{$new}}", tool.name)), "");
        return (
            identity,
            CHANGED_NOTHING.get_or_init(|| tool.reconciler_in_effect().into()).clone(),
        );
    }
    let (definition, mut details) = (ToolDefinition::new(tool, &tool.schema), Vec::new());
    write_canonical(&serde_json::json!(definition), &mut details)
        .expect("a vector takes any bytes");
    let details = String::from_utf8_lossy(&details);
    (ToolIdentity::new(&tool.name, tool.id.as_deref(), &details), tool.reconciler_in_effect())
}
