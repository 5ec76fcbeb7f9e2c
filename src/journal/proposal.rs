//! What a call would do, in the terms that a policy judges and a person is shown.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::call::Call;
use super::files::open_root;
use super::question::QuestionDetails;
use super::request::Request;
use crate::effects::command::{Checks, Command, Input, environment};
use crate::effects::files::{Plan, Preview, Refusal, Root, Step, Work};
use crate::model::Digest;
use crate::model::json::write_canonical;
use crate::policy::{Access, Basis, CommandLine, Decision, Policy, Subject};
use crate::sys::Disk;
use crate::wait::millis;

pub(super) enum Proposal {
    Custom,
    /// With its working folder.
    Command(Box<Command>, String),
    /// With its root.
    Files(Arc<Work>, String),
}

/// What a tool of the host's own says of one call.
#[derive(Clone, Debug, Default)]
pub(crate) struct About {
    pub(crate) read_only: bool,
    /// The root, and paths relative to it as the caller gave them.
    pub(crate) paths: Option<(String, Vec<String>)>,
    pub(crate) destinations: Vec<String>,
    pub(crate) preview: String,
    /// What is fingerprinted besides its arguments.
    pub(crate) scope: Value,
    /// Set if the repeat rule has named it.
    pub(crate) origin: Option<crate::model::Origin>,
    /// The client and the scope for which the repeat rule is to count it as a write.
    pub(crate) writes_in: Option<(crate::model::Tag, crate::model::Tag)>,
    /// Why the call makes no sense, if it does not.
    pub(crate) invalid: Option<String>,
}

/// The parts of a call, with its paths resolved.
#[derive(Debug, Default)]
pub(super) struct Parts {
    pub(super) root: Option<String>,
    pub(super) paths: Vec<String>,
    /// The steps that are judged on their own: tool, arguments and paths.
    pub(super) steps: Vec<(&'static str, Value, Vec<String>)>,
    /// Paths that lead through a link, as they were spelled, each with its tool.
    through_links: Vec<(String, String)>,
}

impl Parts {
    /// Resolves a path, and returns it.
    fn add(
        &mut self,
        root: &Root,
        journal: &Path,
        tool: &str,
        given: &str,
        follow_last: bool,
    ) -> Result<String, Refusal> {
        let real = root.resolve(given, follow_last, journal, |_| None)?;
        let spelled = root
            .resolve(given, false, journal, |_| Some(None))
            .ok()
            .filter(|spelled| *spelled != real);
        self.through_links.extend(spelled.map(|spelled| (tool.to_owned(), spelled)));
        self.paths.push(real.clone());
        Ok(real)
    }
}

/// A call as far as a policy is concerned, which needs no open journal.
pub(super) struct Case<'a> {
    pub(super) disk: &'a Arc<dyn Disk>,
    pub(super) journal: &'a Path,
    pub(super) request: &'a Request,
    pub(super) proposal: &'a Proposal,
    pub(super) tool: &'a str,
    pub(super) args: &'a Value,
}

impl Case<'_> {
    pub(super) fn parts(&self) -> Result<Parts, Refusal> {
        let (disk, journal) = (self.disk, self.journal);
        let mut parts = Parts::default();
        match &self.proposal {
            Proposal::Custom => {}
            Proposal::Command(_, cwd) => parts.root = Some(cwd.clone()),
            Proposal::Files(work, root) => {
                parts = file_parts(&open_root(disk, root)?, journal, work, self.tool)?;
            }
        }
        if let Some((root, paths)) = &self.request.about.paths {
            let root = open_root(disk, root)?;
            for path in paths {
                parts.add(&root, journal, self.tool, path, true)?;
            }
            parts.root.get_or_insert(root.path);
        }
        parts.paths.sort();
        parts.paths.dedup();
        Ok(parts)
    }

    /// `checks` are those that a command would run: its own, or others that are on record.
    pub(super) fn decide(
        &self,
        policy: &Policy,
        parts: &Parts,
        checks: Option<&Checks>,
    ) -> Decision {
        let (request, resolve) = (&self.request, |path: &Path| self.disk.real_path(path).ok());
        let is_link = |path: &Path| matches!(self.disk.read_link(path), Ok(Some(_)));
        let subject = |tool, access, args, paths: &Vec<String>| Subject {
            tool,
            access,
            args,
            agent: request.context.agent.as_deref(),
            user: request.context.user.as_deref(),
            root: parts.root.as_deref(),
            journal: self.journal,
            paths: paths.clone(),
            commands: Vec::new(),
            steps: Vec::new(),
            offered: request.gate.offered.as_deref(),
            resolve: &resolve,
            is_link: &is_link,
        };
        let (access, commands) = match &self.proposal {
            Proposal::Custom if request.about.read_only => (Access::ReadOnly, Vec::new()),
            Proposal::Custom => (Access::Writes, Vec::new()),
            Proposal::Files(..) => (Access::EditsFiles, Vec::new()),
            Proposal::Command(command, _) => {
                let checks = checks.unwrap_or(&command.checks).lines().map(CommandLine::Shell);
                (
                    Access::Writes,
                    [CommandLine::Argv(&command.argv)].into_iter().chain(checks).collect(),
                )
            }
        };
        let steps = parts
            .steps
            .iter()
            .map(|(tool, args, paths)| subject(*tool, Access::EditsFiles, args, paths));
        // A batch touches nothing but through its steps.
        let paths = if self.tool == "file_batch" && !parts.steps.is_empty() {
            &Vec::new()
        } else {
            &parts.paths
        };
        let whole = Subject {
            commands,
            steps: steps.collect(),
            ..subject(self.tool, access, self.args, paths)
        };
        // Whoever denied `keys/**` meant it, even if `keys` is a link. Likewise, `.envrc` is a
        // start-up file wherever it leads.
        let spelled = parts.through_links.iter().map(|(tool, path)| {
            policy.decide(&subject(tool, access, self.args, &vec![path.clone()]))
        });
        let stricter = |best: Decision, other: Decision| {
            if other.basis() != Basis::Settings && other.permission() > best.permission() {
                other
            } else {
                best
            }
        };
        spelled
            .fold(policy.decide(&whole), stricter)
            .masked_by(|text| request.secrets.mask_text(text))
    }
}

impl Call {
    pub(super) fn case(&self) -> Case<'_> {
        let Self { journal, request, proposal, tool, args, .. } = self;
        Case {
            disk: &journal.0.disk,
            journal: journal.location().folder(),
            request,
            proposal,
            tool,
            args,
        }
    }

    /// All that a person agrees to that the fingerprint does not cover.
    pub(super) fn binding(&self, parts: &Parts) -> Digest {
        let Request { about, context, repeat, .. } = &self.request;
        // A tool of the host's own may make another effect of the same arguments.
        let steps: Vec<_> = match &self.proposal {
            Proposal::Files(work, _) => match &**work {
                Work::Steps(steps) => steps.iter().map(|step| (step.tool(), step.args())).collect(),
                Work::Undo(_) => Vec::new(),
            },
            Proposal::Custom | Proposal::Command(..) => Vec::new(),
        };
        let covered = json!({
            "root": parts.root, "paths": parts.paths, "steps": steps,
            "destinations": about.destinations, "preview": about.preview,
            "user": context.user, "agent": context.agent,
            "checks": self.checks(), "repeat": repeat,
        });
        let mut text = Vec::new();
        write_canonical(&covered, &mut text).expect("a vector takes any bytes");
        Digest::of(&text)
    }

    pub(super) fn checks(&self) -> Option<&Checks> {
        match &self.proposal {
            Proposal::Command(command, _) => Some(&command.checks),
            Proposal::Custom | Proposal::Files(..) => None,
        }
    }

    /// Fails if the call could not run, since nobody should be asked about that.
    pub(super) fn show(&self, parts: &Parts, reason: String) -> Result<QuestionDetails, Refusal> {
        let (request, secrets) = (&self.request, &self.request.secrets);
        let mut shown = QuestionDetails {
            reason,
            paths: parts.paths.clone(),
            destinations: request
                .about
                .destinations
                .iter()
                .map(|to| secrets.mask_text(to))
                .collect(),
            preview: secrets.mask_text(&request.about.preview),
            caller: request.context.clone(),
            repeat: request.repeat,
            policy_file: request
                .gate
                .policy
                .as_ref()
                .and_then(Policy::session_file)
                .map(str::to_owned),
            ..QuestionDetails::default()
        };
        match &self.proposal {
            Proposal::Custom => {}
            Proposal::Command(command, _) => {
                shown.checks = Some(command.checks.for_storage(secrets));
                shown.environment = Some(environment::record(|_| true));
                shown.has_input = command.input.is_waiting();
                shown.timeout_ms = command.timeout.map(millis);
                if let Input::Bytes(input) = &command.input {
                    let text = secrets.mask_text(&String::from_utf8_lossy(input));
                    shown.preview = format!("input of {} bytes:\n{text}", input.len());
                }
            }
            Proposal::Files(work, root) => {
                let root = open_root(&self.journal.0.disk, root)?;
                let plan = Plan::new(&root, self.journal.location().folder(), work)?;
                let preview = Preview::of(&root, &plan)?;
                shown.creates = plan.new_files();
                let (own_words, diff) =
                    (shown.preview.trim_end(), secrets.mask_known(preview.diff()));
                shown.preview =
                    if own_words.is_empty() { diff } else { format!("{own_words}\n{diff}") };
                shown.starting_point = Some(preview.into_starting_point());
            }
        }
        Ok(shown)
    }
}

fn file_parts(root: &Root, journal: &Path, work: &Work, tool: &str) -> Result<Parts, Refusal> {
    let mut parts = Parts { root: Some(root.path.clone()), ..Parts::default() };
    let steps = match work {
        Work::Steps(steps) => steps,
        Work::Undo(witness) => {
            return Ok(Parts { paths: witness.paths().map(str::to_owned).collect(), ..parts });
        }
    };
    for step in steps {
        let judged_as = if tool == "file_batch" { step.tool() } else { tool };
        let resolve = |path| parts.add(root, journal, judged_as, path, step.follows_links());
        let paths = step.paths().into_iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        // A tool of the host's own answers for what it writes, but not for deleting.
        if tool == "file_batch" || (matches!(step, Step::Delete { .. }) && tool != step.tool()) {
            parts.steps.push((step.tool(), step.args(), paths));
        }
    }
    Ok(parts)
}
