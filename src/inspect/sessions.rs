//! The views of sessions: the list of them, and the story of one.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{Inspector, Summary};
use crate::engine::{session_notes, session_stem};
use crate::error::{Error, Result};
use crate::model::{
    CallerEvent, Context, Entry, Event, Intent, SessionEvent, Tracked, mask_text, replay,
};

/// A line of `journal sessions`.
#[derive(Debug, Serialize)]
pub(crate) struct SessionSummary {
    pub(crate) session: String,
    pub(crate) agent: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) folder: Option<String>,
    /// The start of the person's first message to a coding agent.
    pub(crate) prompt: Option<String>,
    pub(crate) turns: u32,
    pub(crate) calls: u64,
    /// How many of its operations are in doubt or await an answer.
    pub(crate) need_attention: u64,
    pub(crate) started_at: Timestamp,
    pub(crate) updated_at: Timestamp,
}

/// One call in the story of a session.
#[derive(Debug, Default, Serialize)]
pub(crate) struct CallStory {
    pub(crate) turn: Option<u32>,
    /// The shell line, or the file or the arguments that the tool was given.
    pub(crate) call: String,
    pub(crate) reason: Option<String>,
    pub(crate) changes: Option<Tracked>,
    #[serde(skip)]
    pub(crate) is_by_subagent: bool,
}

impl Inspector {
    /// Every session, with the latest last, and the first damage that was met. It reads the whole log.
    pub(crate) fn sessions(&self) -> Result<(Vec<SessionSummary>, Option<Error>)> {
        let (mut found, mut damage) = (BTreeMap::new(), None);
        let mut prompts: HashMap<String, String> = HashMap::new();
        for entry in self.store.entries() {
            match entry {
                Ok(entry) => add(&mut found, &mut prompts, entry),
                Err(error) => _ = damage.get_or_insert(error),
            }
        }
        for summary in self.overview()?.unsettled() {
            let key =
                summary.session().map(|it| (it.to_owned(), summary.agent().map(str::to_owned)));
            if let Some(session) = key.and_then(|key| found.get_mut(&key)) {
                session.need_attention += u64::from(summary.needs_person());
            }
        }
        let mut sessions: Vec<_> = found.into_values().collect();
        sessions.sort_by_key(|session| session.updated_at);
        Ok((sessions, damage))
    }

    /// The sessions that made calls in one batch of the log, with the latest first. Their counts
    /// cover only that batch, and they lack their prompts and what needs attention.
    #[cfg(feature = "ui")]
    pub(super) fn recent_sessions(
        &self,
        before: Option<u64>,
    ) -> Result<(Vec<SessionSummary>, super::newest::Progress)> {
        let mut found = Sessions::new();
        let progress = self.read_back(before, None, |entry| {
            add(&mut found, &mut HashMap::new(), entry);
            Ok(true)
        })?;
        let mut sessions: Vec<_> = found.into_values().collect();
        sessions.sort_by_key(|session| std::cmp::Reverse(session.updated_at));
        Ok((sessions, progress))
    }

    /// What happened between a coding agent's calls in `session`. It is empty for any other session.
    pub(crate) fn session_events(
        &self,
        agent: &str,
        session: &str,
    ) -> Result<Vec<(Timestamp, SessionEvent)>> {
        session_notes(&*self.store, &session_stem(agent, session))
    }

    pub(crate) fn call_story(&self, summary: &Summary) -> Result<CallStory> {
        let (summary, entries, damage) = self.load_operation(summary.id())?;
        let notes = entries.iter().flat_map(Entry::tracked);
        let (changes, state) = (Tracked::sum(notes), replay(&entries).ok().flatten());
        let history = self.history_of(summary, &entries, damage);
        Ok(CallStory {
            turn: entries.iter().find_map(|entry| entry.context.turn),
            call: subject(history.args(), history.scope()["root"].as_str()),
            reason: state.as_ref().and_then(|state| state.reason()).map(mask_text),
            changes,
            is_by_subagent: history.scope().get("subagent").is_some(),
        })
    }
}

type Sessions = BTreeMap<(String, Option<String>), SessionSummary>;

fn add(found: &mut Sessions, prompts: &mut HashMap<String, String>, entry: Entry) {
    let intent = match &entry.events[..] {
        [Event::Caller(CallerEvent::Session(SessionEvent::Turn { prompt, .. }))] => {
            let stem = entry.op.as_str().trim_start_matches(char::is_control);
            prompts.entry(stem.to_owned()).or_insert_with(|| mask_text(prompt));
            return;
        }
        _ if entry.op.is_internal() => return,
        events => events.iter().find_map(|event| match event {
            Event::Intent(intent) => Some(Some(intent)),
            Event::Replayed => Some(None),
            _ => None,
        }),
    };
    let (Some(intent), Some(name)) = (intent, &entry.context.session) else { return };
    let Context { session, agent, user, turn, .. } = entry.context.masked();
    let session = session.unwrap_or_default();
    let summary = found.entry((session.clone(), agent.clone())).or_insert_with(|| SessionSummary {
        prompt: prompts
            .remove(&session_stem(entry.context.agent.as_deref().unwrap_or_default(), name)),
        folder: intent.and_then(folder_of),
        session,
        agent,
        user,
        turns: 0,
        calls: 0,
        need_attention: 0,
        started_at: entry.at,
        updated_at: entry.at,
    });
    summary.calls += 1;
    summary.turns = summary.turns.max(turn.unwrap_or(0));
    summary.started_at = summary.started_at.min(entry.at);
    summary.updated_at = summary.updated_at.max(entry.at);
}

fn folder_of(intent: &Intent) -> Option<String> {
    intent.scope["root"].as_str().or(intent.scope["cwd"].as_str()).map(mask_text)
}

/// The argument that says most about a call.
pub(super) fn subject(args: &Value, folder: Option<&str>) -> String {
    const TELLING: [&str; 9] = [
        "command",
        "file_path",
        "filePath",
        "pattern",
        "path",
        "url",
        "query",
        "description",
        "op",
    ];
    let Some(text) = TELLING.iter().find_map(|key| args[key].as_str()) else {
        return if args.is_null() { String::new() } else { args.to_string() };
    };
    let path = crate::sys::path_text(text.as_ref());
    let relative = folder.and_then(|folder| path.strip_prefix(folder)?.strip_prefix('/'));
    relative.unwrap_or(text).to_owned()
}
