//! A call as a policy sees it: its tool, its commands, and its paths once they are resolved.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::handle::open_root;
use super::request::{JudgedAs, Request};
use crate::effects::command::{Checks, Command};
use crate::effects::files::{Refusal, Root, Step, Work};
use crate::policy::{Access, Basis, CommandLine, Decision, Dialect, Platform, Rules, Subject};
use crate::sys::{Disk, resolve};

/// What kind of thing a call would do.
pub(crate) enum Action {
    Custom,
    /// With its working folder.
    Command(Box<Command>, String),
    /// With its root.
    Files(Arc<Work>, String),
}

/// The parts of a call, with its paths resolved.
#[derive(Debug, Default)]
pub(crate) struct Parts {
    pub(crate) root: Option<String>,
    pub(crate) paths: Vec<String>,
    /// The steps that are judged on their own: tool, arguments and paths.
    pub(crate) steps: Vec<(&'static str, Value, Vec<String>)>,
    /// Paths that only a stricter rule counts for, each with its tool: those that lead through a
    /// link, as they were spelled, and those inside a folder that is moved or deleted.
    implied: Vec<(String, String)>,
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
        self.implied.extend(spelled.map(|spelled| (tool.to_owned(), spelled)));
        self.paths.push(real.clone());
        Ok(real)
    }
}

/// A call as far as a policy is concerned, which needs no open journal.
pub(crate) struct PolicyInput<'a> {
    pub(crate) disk: &'a Arc<dyn Disk>,
    pub(crate) journal: &'a Path,
    pub(crate) request: &'a Request,
    pub(crate) action: &'a Action,
    pub(crate) tool: &'a str,
    pub(crate) args: &'a Value,
}

impl PolicyInput<'_> {
    pub(crate) fn parts(&self) -> Result<Parts, Refusal> {
        let (disk, journal) = (self.disk, self.journal);
        let mut parts = Parts::default();
        match &self.action {
            Action::Custom => {
                let judged_as = self.request.about.judged_as.as_deref();
                parts = judged_as.map(|call| agent_parts(disk, call, self.args)).unwrap_or(parts);
            }
            Action::Command(_, cwd) => parts.root = Some(cwd.clone()),
            Action::Files(work, root) => {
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
    pub(crate) fn decide(
        &self,
        policy: &dyn Rules,
        parts: &Parts,
        checks: Option<&Checks>,
    ) -> Decision {
        let (request, resolve) = (&self.request, |path: &Path| self.disk.real_path(path).ok());
        let is_link = |path: &Path| matches!(self.disk.read_link(path), Ok(Some(_)));
        let judged_as = request.about.judged_as.as_deref();
        let tool = judged_as.map_or(self.tool, |call| &call.tool);
        let subject = |tool, access, args, paths: &Vec<String>| Subject {
            platform: Platform::this(),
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
            folder: judged_as.map(|call| call.folder.as_str()),
            list: &crate::sys::list_folder,
            home: &std::env::home_dir,
        };
        let line = match &self.action {
            Action::Command(command, _) => command.as_shell_line(),
            _ => None,
        };
        let (access, commands) = match &self.action {
            Action::Custom if request.about.read_only => (Access::ReadOnly, Vec::new()),
            Action::Custom => judged_as.map_or((Access::Writes, Vec::new()), |call| {
                let line = call.line.iter().map(|(dialect, it)| CommandLine::Shell(*dialect, it));
                (call.access, line.collect())
            }),
            Action::Files(..) => (Access::EditsFiles, Vec::new()),
            Action::Command(command, _) => {
                let checks = checks.unwrap_or(&command.checks).judged_lines();
                let checks = checks.map(|it| CommandLine::Shell(Dialect::of(Platform::this()), it));
                let own = line.as_deref().map(|it| CommandLine::Shell(Dialect::Posix, it));
                let own = own.unwrap_or(CommandLine::Argv(&command.argv));
                (Access::Writes, [own].into_iter().chain(checks).collect())
            }
        };
        let steps = parts
            .steps
            .iter()
            .map(|(tool, args, paths)| subject(*tool, Access::EditsFiles, args, paths));
        // A batch touches nothing but through its steps.
        let paths = if tool == "file_batch" && !parts.steps.is_empty() {
            &Vec::new()
        } else {
            &parts.paths
        };
        let whole =
            Subject { commands, steps: steps.collect(), ..subject(tool, access, self.args, paths) };
        // Whoever denied `keys/**` meant it, even if `keys` is a link. Likewise, `.envrc` is a
        // start-up file wherever it leads.
        let spelled = parts.implied.iter().map(|(tool, path)| {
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

fn file_parts(root: &Root, journal: &Path, work: &Work, tool: &str) -> Result<Parts, Refusal> {
    let mut parts = Parts { root: Some(root.path.clone()), ..Parts::default() };
    parts.paths.extend(work.reverted_paths().into_iter().map(str::to_owned));
    if let Work::Undo(witness) = work {
        for (from, to) in witness.moved_folders() {
            for path in root.paths_below(to)? {
                let back = format!("{from}{}", &path[to.len()..]);
                parts.implied.extend([path, back].map(|path| (tool.to_owned(), path)));
            }
        }
    }
    // Where earlier steps have moved the contents of folders to.
    let mut carried = Vec::<String>::new();
    for step in work.steps() {
        let judged_as = if tool == "file_batch" { step.tool() } else { tool };
        let resolve = |path| parts.add(root, journal, judged_as, path, step.follows_links());
        let paths = step.paths().into_iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        if matches!(step, Step::Move { .. } | Step::Delete { recursive: true, .. }) {
            let (folder, mut inside) = (&paths[0], root.paths_below(&paths[0])?);
            inside.extend(carried.extract_if(.., |path| Path::new(path).starts_with(folder)));
            let moved = paths[1..].iter().flat_map(|to| {
                inside.iter().map(move |path| format!("{to}{}", &path[folder.len()..]))
            });
            let moved = Vec::from_iter(moved);
            let judged_as = if moved.is_empty() { step.tool() } else { judged_as };
            let all = inside.into_iter().chain(moved.iter().cloned());
            parts.implied.extend(all.map(|path| (judged_as.to_owned(), path)));
            carried.extend(moved);
        }
        // A tool of the host's own answers for what it writes, but not for deleting.
        if tool == "file_batch" || (matches!(step, Step::Delete { .. }) && tool != step.tool()) {
            parts.steps.push((step.tool(), step.args(), paths));
        }
    }
    Ok(parts)
}

/// Unlike the built-in tools, an agent's may reach outside the root.
fn agent_parts(disk: &Arc<dyn Disk>, call: &JudgedAs, args: &Value) -> Parts {
    let mut parts = Parts { root: Some(call.root.clone()), ..Parts::default() };
    let spell = |path: &Path| match path.strip_prefix(&call.root) {
        Ok(inside) if inside == "" => ".".to_owned(),
        inside => inside.unwrap_or(path).to_string_lossy().into_owned(),
    };
    for (tool, given) in &call.files {
        let unresolved = |_| Platform::this().slashed(&given.to_string_lossy()).into_owned().into();
        let real = spell(&disk.real_path(given).unwrap_or_else(unresolved));
        let spelled = resolve(given, false, |_| Ok(None)).map(|path| spell(&path));
        let spelled = spelled.ok().filter(|spelled| *spelled != real);
        parts.implied.extend(spelled.map(|path| ((*tool).to_owned(), path)));
        if call.tool == "file_batch" {
            parts.steps.push((tool, args.clone(), vec![real.clone()]));
        }
        parts.paths.push(real);
    }
    parts
}
