//! One session's grants and their use. A use is decided and recorded under the session's lock, so
//! the counts are exact however many callers race.

use std::collections::HashSet;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::handle::Engine;
use super::policy_input::Parts;
use super::preparation::Admitted;
use super::proposal::Proposal;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{
    Context, Digest, Entry, Event, GrantEvent, GrantTerms, Moment, OperationId, State, check_name,
};
use crate::policy::{Pattern, Platform};
use crate::store::{Commit, Detail, LockGuard, LockName, Version};
use crate::sys::now;
use crate::wait::WaitLimit;

const LOCK_LIMIT: Duration = Duration::from_secs(30);

/// A grant that is in force, and what is left of it. As JSON it has its terms too.
#[derive(Clone, Debug, Serialize)]
pub struct GrantStatus {
    id: String,
    session: String,
    #[serde(flatten)]
    terms: GrantTerms,
    uses_left: Option<u32>,
    paths_left: Option<u32>,
}

impl GrantStatus {
    /// Its ID, for [`Journal::revoke_grant`](crate::Journal::revoke_grant).
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its session.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// The user whose calls it covers.
    pub fn user(&self) -> Option<&str> {
        self.terms.user.as_deref()
    }

    /// How many more attempts it allows, if it counts them.
    pub fn uses_left(&self) -> Option<u32> {
        self.uses_left
    }

    /// How many more different paths it allows, if it counts them.
    pub fn paths_left(&self) -> Option<u32> {
        self.paths_left
    }
}

pub(crate) struct SessionGrants<'a> {
    engine: &'a Engine,
    key: OperationId,
    grants: Vec<GrantUse>,
    expired: Vec<GrantUse>,
    version: Version,
    _lock: Option<Box<dyn LockGuard>>,
}

struct GrantUse {
    id: String,
    terms: GrantTerms,
    added_at: Moment,
    /// The attempts that it was spent on. One that was then kept from starting is not charged twice.
    uses: HashSet<(OperationId, u32)>,
    paths: HashSet<Digest>,
}

impl GrantUse {
    fn is_current(&self, now: Moment) -> bool {
        self.terms.expires_at.is_none_or(|end| {
            let lifetime = Duration::try_from(end.duration_since(self.added_at.wall));
            now.is_within(lifetime.unwrap_or_default(), self.added_at)
        })
    }
}

impl<'a> SessionGrants<'a> {
    pub(crate) fn read(engine: &'a Engine, session: &str) -> Result<Self> {
        let key = OperationId::of_session(session)?;
        let (entries, version) = engine.store().load(&key, Detail::State)?;
        let mut grants: Vec<GrantUse> = Vec::new();
        let events = entries.into_iter().flat_map(|entry| {
            let at = entry.moment();
            entry.events.into_iter().map(move |event| (event, at))
        });
        for (event, at) in events {
            match event {
                Event::Grant(GrantEvent::Added { grant, terms }) => {
                    grants.push(GrantUse {
                        id: grant,
                        terms: *terms,
                        added_at: at,
                        uses: HashSet::new(),
                        paths: HashSet::new(),
                    });
                }
                Event::Grant(GrantEvent::Spent { grant, op, attempt, paths }) => {
                    if let Some(used) = grants.iter_mut().find(|used| used.id == grant) {
                        used.uses.insert((op, attempt));
                        used.paths.extend(paths);
                    }
                }
                Event::Grant(GrantEvent::Revoked { grant }) => {
                    grants.retain(|used| used.id != grant)
                }
                _ => {
                    return Err(Error::damaged(format_args!(
                        "the grants of {session:?} hold another kind of event"
                    )));
                }
            }
        }
        let now = now();
        let (grants, expired) = grants.into_iter().partition(|used| used.is_current(now));
        Ok(Self { engine, key, grants, expired, version, _lock: None })
    }

    pub(crate) fn lock(engine: &'a Engine, session: &str) -> Result<Self> {
        let (key, wait_limit) = (OperationId::of_session(session)?, WaitLimit::new(LOCK_LIMIT));
        loop {
            if let Some(lock) = engine.store().try_lock(&[LockName::Operation(&key)])? {
                return Ok(Self { _lock: Some(lock), ..Self::read(engine, session)? });
            }
            if !wait_limit.pause() {
                return Err(busy());
            }
        }
    }

    pub(crate) fn record(
        &mut self,
        events: Vec<GrantEvent>,
        context: Context,
        how: Commit,
    ) -> Result<()> {
        let (op, events) = (self.key.clone(), events.into_iter().map(Event::Grant).collect());
        let Moment { wall, uptime } = self.engine.moment_to_record();
        let entry =
            Entry { context, uptime, ..Entry::plain(op, wall, Some(State::Authorized), events) };
        self.version = self.engine.store().append(&entry, self.version, how)?.ok_or_else(busy)?;
        Ok(())
    }

    pub(crate) fn unrevoked(&self) -> impl Iterator<Item = &str> {
        self.grants.iter().chain(&self.expired).map(|used| used.id.as_str())
    }

    pub(crate) fn in_force(&self) -> impl Iterator<Item = GrantStatus> {
        let left =
            |most: Option<u32>, used: usize| most.map(|most| most.saturating_sub(used as u32));
        let statuses =
            self.grants.iter().map(move |GrantUse { id, terms, uses, paths, .. }| GrantStatus {
                id: id.clone(),
                session: self.key.session().unwrap_or_default().to_owned(),
                terms: terms.clone(),
                uses_left: left(terms.max_uses, uses.len()),
                paths_left: left(terms.max_paths, paths.len()),
            });
        statuses.filter(|status| status.uses_left != Some(0))
    }
}

impl Admitted {
    /// Finds a grant that covers this attempt, charges it, and returns its ID.
    pub(crate) fn spend_grant(&self, parts: &Parts) -> Result<Option<String>> {
        let Some(session) = &self.proposal.request.context.session else { return Ok(None) };
        let mut session_grants = SessionGrants::lock(&self.proposal.engine, session)?;
        let root = parts.root.as_deref().unwrap_or_default();
        let paths: Vec<_> = parts
            .paths
            .iter()
            .map(|path| Digest::of(format!("{root}/{path}").as_bytes()))
            .collect();
        let within =
            |most: Option<u32>, count: usize| most.is_none_or(|most| count <= most as usize);

        let this_use = (self.locked.id.clone(), self.next_attempt());
        for GrantUse { id, terms, uses, paths: used, .. } in &session_grants.grants {
            let new_paths =
                paths.iter().filter(|path| terms.max_paths.is_some() && !used.contains(path));
            let new_paths: Vec<_> = new_paths.copied().collect();
            if covers(terms, &self.proposal, parts)
                && within(terms.max_uses, uses.len() + usize::from(!uses.contains(&this_use)))
                && within(terms.max_paths, used.len() + new_paths.len())
            {
                let id = id.clone();
                if terms.max_uses.is_some() || !new_paths.is_empty() {
                    let (op, attempt) = this_use;
                    // It needs no sync of its own: it lies before the attempt's `executing`.
                    let spent =
                        GrantEvent::Spent { grant: id.clone(), op, attempt, paths: new_paths };
                    session_grants.record(vec![spent], Context::default(), Commit::Written)?;
                }
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}

fn covers(terms: &GrantTerms, call: &Proposal, parts: &Parts) -> bool {
    let matches = |globs: &[String], parse: fn(&str) -> Result<Pattern>, text: &str| {
        globs.iter().any(|glob| parse(glob).is_ok_and(|pattern| pattern.matches(text)))
    };
    let text_matches = |globs: &[String], text: &str| matches(globs, Pattern::for_text, text);
    let value_matches = |globs: &[String], value: &Value| match value {
        Value::String(text) => text_matches(globs, text),
        Value::Number(_) | Value::Bool(_) => text_matches(globs, &value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => false,
    };
    let own_tool =
        Some(call.tool.as_str()).filter(|tool| *tool != "file_batch" || parts.steps.is_empty());
    let mut tools = own_tool.into_iter().chain(parts.steps.iter().map(|(tool, ..)| *tool));
    let paths_match = parts.root == terms.root
        && !parts.paths.is_empty()
        && parts
            .paths
            .iter()
            .all(|path| matches(&terms.paths, path_glob, &Platform::this().for_globs(path)));
    let args_match = terms.args.iter().all(|(pointer, globs)| match call.args.pointer(pointer) {
        Some(Value::Array(items)) => {
            !items.is_empty() && items.iter().all(|item| value_matches(globs, item))
        }
        found => found.is_some_and(|value| value_matches(globs, value)),
    });
    // A check is a command too, and no limit on the arguments says anything about it.
    let has_checks = call.checks().is_some_and(|checks| checks.judged_lines().next().is_some());
    // A variable such as LD_PRELOAD changes what a program is, so each needs a limit of its own.
    let variables = call.args["env"].as_object().filter(|_| call.checks().is_some());
    let mut variables = variables.into_iter().flat_map(|variables| variables.keys());
    let args_match =
        args_match && variables.all(|it| terms.args.contains_key(&format!("/env/{it}")));

    terms.user == call.request.context.user
        && tools.all(|tool| text_matches(&terms.tools, tool))
        && (terms.paths.is_empty() || paths_match)
        && terms.destinations.is_empty() == call.request.about.destinations.is_empty()
        && (terms.args.is_empty() || (args_match && !has_checks))
        && call.request.about.destinations.iter().all(|to| text_matches(&terms.destinations, to))
}

fn path_glob(glob: &str) -> Result<Pattern> {
    Pattern::for_path_on(Platform::this(), glob)
}

/// Returns how many there are.
pub(crate) fn check_patterns(terms: &GrantTerms) -> Result<usize> {
    let texts =
        || terms.tools.iter().chain(&terms.destinations).chain(terms.args.values().flatten());
    texts()
        .chain(&terms.paths)
        .chain(terms.args.keys())
        .try_for_each(|glob| check_name("pattern", glob))?;
    texts().try_for_each(|glob| Pattern::for_text(glob).map(drop))?;
    terms.paths.iter().try_for_each(|glob| path_glob(glob).map(drop))?;
    Ok(texts().count() + terms.paths.len())
}

fn busy() -> Error {
    Error::new(
        ErrorKind::Busy,
        "another process is holding this session's grants",
        "repeat the call with the same ID",
    )
}
