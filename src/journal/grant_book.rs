//! One session's grants and their use. A use is decided and recorded under the session's lock, so
//! the counts are exact however many callers race.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;

use super::admitted::Admitted;
use super::call::Call;
use super::ledger::now;
use super::proposal::Parts;
use super::{GrantStatus, Journal};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{
    Context, Digest, Entry, Event, GrantEvent, GrantTerms, Moment, OperationId, State, check_name,
};
use crate::policy::Pattern;
use crate::store::{Commit, Detail, LockGuard, LockName, Version};
use crate::wait::WaitLimit;

const LOCK_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Book<'a> {
    journal: &'a Journal,
    key: OperationId,
    accounts: Vec<Account>,
    expired: Vec<Account>,
    version: Version,
    _lock: Option<Box<dyn LockGuard>>,
}

struct Account {
    id: String,
    terms: GrantTerms,
    added_at: Moment,
    uses: usize,
    paths: HashSet<Digest>,
}

impl Account {
    fn is_current(&self, now: Moment) -> bool {
        self.terms.expires_at.is_none_or(|end| {
            let lifetime = Duration::try_from(end.duration_since(self.added_at.wall));
            now.is_within(lifetime.unwrap_or_default(), self.added_at)
        })
    }
}

impl<'a> Book<'a> {
    pub(super) fn read(journal: &'a Journal, session: &str) -> Result<Self> {
        let key = OperationId::of_session(session)?;
        let (entries, version) = journal.store().load(&key, Detail::State)?;
        let mut accounts: Vec<Account> = Vec::new();
        let events = entries.into_iter().flat_map(|entry| {
            let at = entry.moment();
            entry.events.into_iter().map(move |event| (event, at))
        });
        for (event, at) in events {
            match event {
                Event::Grant(GrantEvent::Added { grant, terms }) => {
                    accounts.push(Account {
                        id: grant,
                        terms: *terms,
                        added_at: at,
                        uses: 0,
                        paths: HashSet::new(),
                    });
                }
                Event::Grant(GrantEvent::Spent { grant, paths, .. }) => {
                    if let Some(account) = accounts.iter_mut().find(|account| account.id == grant) {
                        account.uses += 1;
                        account.paths.extend(paths);
                    }
                }
                Event::Grant(GrantEvent::Revoked { grant }) => {
                    accounts.retain(|account| account.id != grant)
                }
                _ => {
                    return Err(Error::damaged(format_args!(
                        "the grants of {session:?} hold another kind of event"
                    )));
                }
            }
        }
        let now = now();
        let (accounts, expired) = accounts.into_iter().partition(|account| account.is_current(now));
        Ok(Self { journal, key, accounts, expired, version, _lock: None })
    }

    pub(super) fn lock(journal: &'a Journal, session: &str) -> Result<Self> {
        let (key, wait_limit) = (OperationId::of_session(session)?, WaitLimit::new(LOCK_LIMIT));
        loop {
            if let Some(lock) = journal.store().try_lock(&[LockName::Operation(&key)])? {
                return Ok(Self { _lock: Some(lock), ..Self::read(journal, session)? });
            }
            if !wait_limit.pause() {
                return Err(busy());
            }
        }
    }

    pub(super) fn record(
        &mut self,
        events: Vec<GrantEvent>,
        context: Context,
        how: Commit,
    ) -> Result<()> {
        let (op, events) = (self.key.clone(), events.into_iter().map(Event::Grant).collect());
        let Moment { wall, uptime } = self.journal.moment_to_record();
        let entry =
            Entry { context, uptime, ..Entry::plain(op, wall, Some(State::Authorized), events) };
        self.version = self.journal.store().append(&entry, self.version, how)?.ok_or_else(busy)?;
        Ok(())
    }

    pub(super) fn unrevoked(&self) -> impl Iterator<Item = &str> {
        self.accounts.iter().chain(&self.expired).map(|account| account.id.as_str())
    }

    pub(super) fn in_force(&self) -> impl Iterator<Item = GrantStatus> {
        let left =
            |most: Option<u32>, used: usize| most.map(|most| most.saturating_sub(used as u32));
        let statuses =
            self.accounts.iter().map(move |Account { id, terms, uses, paths, .. }| GrantStatus {
                id: id.clone(),
                session: self.key.session().unwrap_or_default().to_owned(),
                terms: terms.clone(),
                uses_left: left(terms.max_uses, *uses),
                paths_left: left(terms.max_paths, paths.len()),
            });
        statuses.filter(|status| status.uses_left != Some(0))
    }
}

impl Admitted {
    /// Finds a grant that covers this attempt, charges it, and returns its ID.
    pub(super) fn spend_grant(&self, parts: &Parts) -> Result<Option<String>> {
        let Some(session) = &self.call.request.context.session else { return Ok(None) };
        let mut book = Book::lock(&self.call.journal, session)?;
        let root = parts.root.as_deref().unwrap_or_default();
        let paths: Vec<_> = parts
            .paths
            .iter()
            .map(|path| Digest::of(format!("{root}/{path}").as_bytes()))
            .collect();
        let within =
            |most: Option<u32>, count: usize| most.is_none_or(|most| count <= most as usize);

        for Account { id, terms, uses, paths: used, .. } in &book.accounts {
            let new_paths =
                paths.iter().filter(|path| terms.max_paths.is_some() && !used.contains(path));
            let new_paths: Vec<_> = new_paths.copied().collect();
            if covers(terms, &self.call, parts)
                && within(terms.max_uses, uses + 1)
                && within(terms.max_paths, used.len() + new_paths.len())
            {
                let id = id.clone();
                if terms.max_uses.is_some() || !new_paths.is_empty() {
                    let (op, attempt) = (self.locked.id.clone(), self.next_attempt());
                    // It needs no sync of its own: it lies before the attempt's `executing`.
                    let spent =
                        GrantEvent::Spent { grant: id.clone(), op, attempt, paths: new_paths };
                    book.record(vec![spent], Context::default(), Commit::Written)?;
                }
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}

fn covers(terms: &GrantTerms, call: &Call, parts: &Parts) -> bool {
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
        && parts.paths.iter().all(|path| matches(&terms.paths, Pattern::for_path, path));
    let args_match = terms.args.iter().all(|(pointer, globs)| match call.args.pointer(pointer) {
        Some(Value::Array(items)) => {
            !items.is_empty() && items.iter().all(|item| value_matches(globs, item))
        }
        found => found.is_some_and(|value| value_matches(globs, value)),
    });
    // A check is a command too, and no limit on the arguments says anything about it.
    let has_checks = call.checks().is_some_and(|checks| checks.lines().next().is_some());

    terms.user == call.request.context.user
        && tools.all(|tool| text_matches(&terms.tools, tool))
        && (terms.paths.is_empty() || paths_match)
        && terms.destinations.is_empty() == call.request.about.destinations.is_empty()
        && (terms.args.is_empty() || (args_match && !has_checks))
        && call.request.about.destinations.iter().all(|to| text_matches(&terms.destinations, to))
}

/// Returns how many there are.
pub(super) fn check_patterns(terms: &GrantTerms) -> Result<usize> {
    let texts =
        || terms.tools.iter().chain(&terms.destinations).chain(terms.args.values().flatten());
    texts()
        .chain(&terms.paths)
        .chain(terms.args.keys())
        .try_for_each(|glob| check_name("pattern", glob))?;
    texts().try_for_each(|glob| Pattern::for_text(glob).map(drop))?;
    terms.paths.iter().try_for_each(|glob| Pattern::for_path(glob).map(drop))?;
    Ok(texts().count() + terms.paths.len())
}

fn busy() -> Error {
    Error::new(
        ErrorKind::Busy,
        "another process is holding this session's grants",
        "repeat the call with the same ID",
    )
}
