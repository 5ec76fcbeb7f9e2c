//! The views that the console asks for, as JSON. None of them reads the whole of a sound log.
//!
//! They are for the journal's owner, so they have real idempotency keys and no pseudonyms. All
//! text is masked, and invisible characters are escaped. Only the fields under `raw` keep their
//! spelling, because the page sends them back.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::operation::{Limits, Renderer, merged};
use crate::error::{Error, ErrorKind, Result};
use crate::inspect::newest::Progress;
use crate::inspect::sessions::{SessionSummary, subject};
use crate::inspect::{History, Inspector, MismatchKind, PathCheck, Query, Status, Summary};
use crate::model::visible::{visible_line, visible_value};
use crate::model::{Entry, SessionEvent, mask_text, shortened};

const LIMITS: Limits =
    Limits { call_chars: 200, json_chars: 200_000, diff_chars: 200_000, events_at_each_end: 100 };

/// Nothing of a question is left out, since any part of it could matter.
const QUESTION_LIMITS: Limits = Limits { json_chars: usize::MAX, diff_chars: usize::MAX, ..LIMITS };

const MAX_PATHS: usize = 50;

/// The operations that are waiting for something.
struct Unsettled {
    summaries: Vec<Summary>,
    /// The rows of the first few that are wanted.
    rows: Vec<Value>,
    damage: Option<Error>,
}

impl Inspector {
    /// The counts of all that is waiting, and the rows of the first `limit` operations that match
    /// `filter` and need a person. With `with_running`, those that are running are listed too.
    pub(crate) fn inbox_view(
        &self,
        filter: Option<&Query>,
        with_running: bool,
        limit: usize,
    ) -> Result<(Value, Option<Error>)> {
        let is_wanted = |summary: &Summary| with_running || summary.needs_person();
        let unfiltered_limit = if filter.is_some() { 0 } else { limit };
        let all = self.unsettled_rows(&Query::new(), is_wanted, unfiltered_limit)?;
        let filtered = filter.map(|query| self.unsettled_rows(query, is_wanted, limit));
        let filtered = filtered.transpose()?;
        let listed = filtered.as_ref().unwrap_or(&all);

        let needing = || all.summaries.iter().filter(|summary| summary.needs_person());
        let status = |(status, count): (Status, usize)| json!({ "status": status, "count": count, "needsPerson": status.needs_person() });
        let mut tools = Vec::from_iter(tally(needing().map(Summary::tool)));
        tools.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let tool =
            |(tool, count)| json!({ "tool": visible_line(tool), "raw": tool, "count": count });
        let statuses = tally(all.summaries.iter().map(Summary::status));
        let view = json!({
            "needPerson": needing().count(),
            "statuses": Vec::from_iter(statuses.into_iter().map(status)),
            "tools": Vec::from_iter(tools.into_iter().map(tool)),
            "matching": listed.summaries.iter().filter(|it| is_wanted(it)).count(),
            "operations": listed.rows,
        });
        Ok((view, all.damage))
    }

    /// One batch of [`newest`](Self::newest). With `with_prompts`, it also has the person's message
    /// that began each turn of the first coding agent's session in it.
    pub(crate) fn operations_view(
        &self,
        query: &Query,
        before: Option<u64>,
        limit: usize,
        with_prompts: bool,
    ) -> Result<Value> {
        let view = |summary, entries: &[Entry]| self.row_of(summary, entries);
        let (rows, progress) = self.newest_with_entries(query, before, limit, view)?;
        let of_agent = rows.iter().find(|row| with_prompts && !row["turn"].is_null());
        let prompts = of_agent.and_then(|row| {
            let (agent, session) = (row["raw"]["agent"].as_str()?, row["raw"]["session"].as_str()?);
            Some(self.prompts(agent, session))
        });
        Ok(merged([json!({ "operations": rows, "prompts": prompts }), how_far(&progress)]))
    }

    /// All that is shown of one operation.
    pub(crate) fn operation_view(&self, id: &str) -> Result<Value> {
        let history = self.history(id)?;
        let (diff, unreadable) = match self.diff(id) {
            Ok(diff) => (diff, None),
            Err(error) => (String::new(), Some(error)),
        };
        let limits = if history.question().is_some() { QUESTION_LIMITS } else { LIMITS };
        let renderer = Renderer { limits, pseudonyms: None };
        let more = json!({
            "facts": facts(&history),
            "hasTrackedChanges": history.tracked.as_ref().is_some_and(|it| it.summary.count() > 0),
            "canResume": history.can_resume() && history.summary().status() == Status::Approved,
            "damage": history.damage().or(unreadable.as_ref()).map(|it| mask_text(&it.to_string())),
        });
        let (row, story) = (renderer.row(&history), renderer.story(&history, &diff));
        Ok(for_display(merged([json!(row), json!(story), more]), &history))
    }

    /// The sessions in one batch of the log that mention `text`, with the latest first. The first
    /// batch also says how many operations of each session need a person.
    pub(crate) fn sessions_view(&self, text: &str, before: Option<u64>) -> Result<Value> {
        let (mut sessions, progress) = self.recent_sessions(before)?;
        for session in sessions.iter_mut().filter(|session| session.turns > 0) {
            let agent = session.agent.as_deref().unwrap_or_default();
            session.prompt = self.prompts(agent, &session.session).pop_first().map(|(_, it)| it);
        }
        sessions.retain(|session| mentions(session, &text.to_lowercase()));

        let unsettled = before.is_none().then(|| self.unsettled_rows(&Query::new(), |_| false, 0));
        let unsettled = unsettled.transpose()?.map(|it| it.summaries).unwrap_or_default();
        let needing = unsettled.iter().filter(|summary| summary.needs_person());
        let counts = tally(needing.map(|summary| (summary.session(), summary.agent())));
        let count = |((session, agent), count)| json!({ "raw": { "session": session, "agent": agent }, "count": count });
        let view = json!({
            "sessions": Vec::from_iter(sessions.iter().map(session_row)),
            "needPerson": Vec::from_iter(counts.into_iter().map(count)),
        });
        Ok(merged([view, how_far(&progress)]))
    }

    fn unsettled_rows(
        &self,
        query: &Query,
        is_wanted: impl Fn(&Summary) -> bool,
        limit: usize,
    ) -> Result<Unsettled> {
        let summaries = match self.unsettled_matching(query) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                return Ok(self.salvage_unsettled(query, is_wanted, limit, error));
            }
            other => other?,
        };
        let mut rows = Vec::new();
        for listed in summaries.iter().filter(|summary| is_wanted(summary)).take(limit) {
            // It may have moved on since it was listed.
            let (summary, entries, _) = self.load_operation(listed.id())?;
            if summary.status() != Status::Settled {
                rows.push(self.row_of(summary, &entries));
            }
        }
        Ok(Unsettled { summaries, rows, damage: None })
    }

    /// Reads the whole log, since the index cannot be trusted.
    fn salvage_unsettled(
        &self,
        query: &Query,
        is_wanted: impl Fn(&Summary) -> bool,
        limit: usize,
        damage: Error,
    ) -> Unsettled {
        let (mut summaries, mut rows) = (Vec::new(), Vec::new());
        for entries in self.list::<Vec<Entry>>(self.select(query)).flatten() {
            let summary = self.summarize(&entries).filter(|it| query.matches_status(it));
            let Some(summary) = summary.filter(|it| it.status() != Status::Settled) else {
                continue;
            };
            if rows.len() < limit && is_wanted(&summary) {
                rows.push(self.row_of(summary.clone(), &entries));
            }
            summaries.push(summary);
        }
        Unsettled { summaries, rows, damage: Some(damage) }
    }

    fn row_of(&self, summary: Summary, entries: &[Entry]) -> Value {
        let history = self.history_of(summary, entries, None);
        let mut row = Renderer { limits: LIMITS, pseudonyms: None }.row(&history);
        let turn = entries.iter().find_map(|entry| entry.context.turn);
        if turn.is_some() {
            let subject = subject(history.args(), history.scope()["root"].as_str());
            let call = format!("{} {subject}", history.summary().tool());
            row.call = shortened(&call, LIMITS.call_chars);
        }
        for_display(merged([json!(row), json!({ "turn": turn })]), &history)
    }

    /// The start of each of the person's messages, by turn. A list of calls is still of use
    /// without them, so an error leaves them out.
    fn prompts(&self, agent: &str, session: &str) -> BTreeMap<u32, String> {
        let events = self.session_events(agent, session).unwrap_or_default();
        let prompt = |(_, event)| match event {
            SessionEvent::Turn { number, prompt } => {
                Some((number, visible_line(&mask_text(&prompt)).into_owned()))
            }
            _ => None,
        };
        events.into_iter().filter_map(prompt).collect()
    }
}

/// Escapes what is `shown`, and adds what the page needs in order to act on the operation.
fn for_display(shown: Value, history: &History) -> Value {
    let it = history.summary();
    let handles = json!({
        "raw": { "id": it.id(), "tool": it.tool(), "session": it.session(), "agent": it.agent() },
        "token": it.token(),
        "duplicate": it.duplicate().is_some(),
        "recoverable": history.is_recoverable(),
    });
    merged([visible_value(shown), handles])
}

fn how_far(progress: &Progress) -> Value {
    json!({
        "next": progress.next,
        "reached": progress.reached.map(Timestamp::as_millisecond),
        "damage": progress.damage.as_ref().map(|it| mask_text(&it.to_string())),
    })
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

/// Pairs of a name and a value.
fn facts(history: &History) -> Value {
    let changed = history.files().iter().filter_map(changed_since).take(MAX_PATHS);
    let tracked = history.tracked.as_ref().map(|tracked| &tracked.summary);
    let lines = |lines: Vec<String>| mask_text(&lines.join("\n"));
    json!([
        ["Changes", tracked.map(|it| mask_text(&it.phrase_with_names()))],
        ["An undo", tracked.map(|it| lines(it.caveats()))],
        ["On disk", lines(changed.collect())],
        ["Done if", history.done_if()],
        ["Retry if", history.retry_if()],
        ["Trace", history.summary().trace_id()],
    ])
}

fn changed_since(file: &PathCheck) -> Option<String> {
    let what = match file.mismatch()? {
        MismatchKind::Missing => "is missing",
        MismatchKind::Unexpected => "is there again",
        MismatchKind::Unreadable => "cannot be examined",
        _ => "has changed since",
    };
    Some(format!("{} {what}", visible_line(&file.path().to_string_lossy())))
}

fn mentions(session: &SessionSummary, lowercase: &str) -> bool {
    let SessionSummary { session, agent, user, folder, prompt, .. } = session;
    let mut texts = [agent, user, folder, prompt].into_iter().flatten().chain([session]);
    texts.any(|text| text.to_lowercase().contains(lowercase))
}

fn session_row(it: &SessionSummary) -> Value {
    let shown = json!({
        "session": it.session,
        "agent": it.agent,
        "user": it.user,
        "folder": it.folder,
        "prompt": it.prompt,
        "turns": it.turns,
        "calls": it.calls,
        "end": it.updated_at.as_millisecond(),
    });
    merged([visible_value(shown), json!({ "raw": { "session": it.session, "agent": it.agent } })])
}
