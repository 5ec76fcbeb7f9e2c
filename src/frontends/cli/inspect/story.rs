//! The view of a coding agent's session: each turn, its calls, and what they changed.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::format::{diff_lines, style_of};
use super::list::WithDiff;
use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::output::{
    DOUBTFUL, FAINT, PLAIN, STRONG, eprint_line, local_time, paint, plain, print_bytes, print_json,
    print_line, quoted, reader_is_gone,
};
use crate::frontends::hooks::agents::AGENTS;
use crate::inspect::CallStory;
use crate::model::{Exclusion, SessionEvent, mask_text, shortened};
use crate::{Inspector, Query, State, Status, Summary};

const MAX_CALL_CHARS: usize = 100;

pub(super) struct Story {
    agent: &'static str,
    events: Vec<(Timestamp, SessionEvent)>,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(flatten)]
    story: &'a CallStory,
}

impl Story {
    /// `None` unless `--session` names a coding agent's session.
    pub(super) fn find(globals: &Globals, inspector: &Inspector) -> Option<Self> {
        let session = globals.session.as_ref()?;
        let mut names = AGENTS.iter().map(|agent| agent.name());
        names.find_map(|agent| {
            // In a damaged journal the plain list shows what can still be read.
            let events = inspector.session_events(agent, session).ok()?;
            let is_wanted = globals.agent.as_ref().is_none_or(|wanted| wanted == agent);
            (is_wanted && !events.is_empty()).then_some(Self { agent, events })
        })
    }

    pub(super) fn show(
        &self,
        globals: &Globals,
        inspector: &Inspector,
        query: &Query,
        with_diffs: bool,
    ) -> Result<Exit> {
        let (mut told, mut damage, mut last_change) = (None, None, None);
        for summary in inspector.operations(query).take_while(|_| !reader_is_gone()) {
            let read = summary.and_then(|summary| {
                let diff = with_diffs.then(|| inspector.diff(summary.id())).transpose()?;
                Ok((inspector.call_story(&summary)?, summary, diff))
            });
            let Ok((story, summary, diff)) = read.map_err(|it| damage.get_or_insert(it)) else {
                continue;
            };
            if globals.json {
                print_json(&WithDiff { item: Line { summary: &summary, story: &story }, diff })?;
                continue;
            }
            told = Some(self.print_events_before(&summary, told)?);
            print_call(&summary, &story)?;
            print_bytes(diff_lines(&diff.unwrap_or_default()).as_bytes())?;
            if story.changes.is_some_and(|changes| changes.count() > 0) {
                last_change = story.turn;
            }
        }
        if let Some((session, turn)) = globals.session.as_ref().zip(last_change) {
            let undo = format!("undo --session {} --turn {turn} --dry-run", quoted(session));
            let hint =
                format!("`{}` shows how to take turn {turn} back.", globals.suggest_bare(&undo));
            print_line(format_args!("\n{}", paint(FAINT, &hint)))?;
        } else if told.is_none() && !globals.json {
            eprint_line("journal: no operation matches");
        }
        Exit::unless_damaged(damage.as_ref())
    }

    /// `told` is how many events have been printed. Returns the new number.
    fn print_events_before(&self, call: &Summary, told: Option<usize>) -> Result<usize> {
        if told.is_none() {
            let workspace = self.events.iter().find_map(|(_, event)| match event {
                SessionEvent::Began { workspace } => Some(format!(" in {}", mask_text(workspace))),
                _ => None,
            });
            let (day, session) =
                (local_time(call.created_at(), "%F"), call.session().unwrap_or_default());
            let title = format!(
                "Session {session} of {}{}, {day}",
                self.agent,
                workspace.unwrap_or_default()
            );
            print_line(paint(STRONG, &title))?;
        }
        let is_earlier = |(at, _): &&(Timestamp, _)| {
            Timestamp::try_from(call.created_at()).is_ok_and(|it| *at <= it)
        };
        let events = self.events[told.unwrap_or(0)..].iter().take_while(is_earlier);
        for (_, event) in events.clone() {
            match event {
                SessionEvent::Turn { number, prompt } => {
                    let turn = paint(STRONG, &format!("Turn {number}"));
                    print_line(format_args!("\n{turn}: {}", plain(&mask_text(prompt))))?;
                }
                SessionEvent::Resumed => print_line(paint(FAINT, "  (the session was resumed)"))?,
                SessionEvent::Compacted => {
                    print_line(paint(FAINT, "  (the conversation was compacted)"))?
                }
                _ => {}
            }
        }
        Ok(told.unwrap_or(0) + events.count())
    }
}

fn print_call(summary: &Summary, story: &CallStory) -> Result<()> {
    // An error that the model received is part of ordinary work, whatever it leaves unproven.
    let (state, style) = match (summary.status(), summary.state()) {
        (Status::Settled, State::Unknown) => ("ended".to_owned(), PLAIN),
        (Status::Settled, State::Executing) => ("cut off".to_owned(), PLAIN),
        (Status::Settled, state) => (state.to_string(), style_of(summary)),
        (status, _) => (status.to_string(), style_of(summary)),
    };
    let call = story.call.split_whitespace().collect::<Vec<_>>().join(" ");
    let by = if story.is_by_subagent { "subagent: " } else { "" };
    print_line(format_args!(
        "  {}  {}  {by}{} {}  {}",
        paint(FAINT, &local_time(summary.created_at(), "%T")),
        paint(style, &format!("{state:7}")),
        paint(STRONG, summary.tool()),
        plain(&shortened(&call, MAX_CALL_CHARS)),
        paint(FAINT, summary.id()),
    ))?;
    let detail =
        |style, text: &str| print_line(format_args!("{:21}{}", "", paint(style, &mask_text(text))));
    story.reason.iter().filter(|it| !it.is_empty()).try_for_each(|it| detail(FAINT, it))?;
    let Some(mut changes) = story.changes.clone() else { return Ok(()) };
    // Every git command changes it. An undo says so, when it matters.
    changes.uncovered.retain(|path| path.why != Exclusion::Repository);
    if changes.count() > 0 {
        detail(PLAIN, &changes.phrase_with_names())?;
    }
    changes.caveats().iter().try_for_each(|caveat| detail(DOUBTFUL, caveat))
}
