//! Decides what to do about each event.

use std::time::Duration;

use super::event::{EventKind, HookEvent, Reply};
use super::hook::{Hook, Setup};
use crate::error::Result;
use crate::model::{SessionEvent, mask_text, shortened};
use crate::sys::leave_process_group;
use crate::wait::WaitLimit;

/// How much of a person's message is kept, to show what a turn was about.
const MAX_PROMPT_CHARS: usize = 100;

/// How long the hook after a call may take to begin its work, if the agent does not wait for it.
const LATE_REPORT_LIMIT: Duration = Duration::from_secs(1);

pub(crate) fn handle(setup: &Setup, event: &HookEvent) -> Reply {
    // Kimi Code kills this hook's group as soon as the model has given its final answer.
    if matches!(event.kind, EventKind::AfterTool(..)) {
        leave_process_group();
    }
    let replied = Hook::open(setup, event).and_then(|mut hook| hook.reply());
    replied.unwrap_or_else(|error| match &event.kind {
        EventKind::BeforeTool { call, .. } => {
            super::permission::without_journal(setup, event, call, &error)
        }
        _ => Reply::Warn(setup.explain(&error)),
    })
}

impl Hook<'_> {
    fn reply(&mut self) -> Result<Reply> {
        if self.event.unreported.compaction {
            self.session.note(SessionEvent::Compacted)?;
        }
        if matches!(self.event.kind, EventKind::Checkpoint) {
            let limit = WaitLimit::new(LATE_REPORT_LIMIT);
            while !self.session.unfinished_calls()?.is_empty() && limit.pause() {}
        }
        // Another hook may be half-way through recording a call, which would look abandoned. And
        // Kimi Code does not wait for the hook after a call, so its next hook must.
        let _lock = match &self.event.kind {
            EventKind::BeforeTool { call, can_ask } => return self.before(call, *can_ask),
            _ => self.session.lock()?,
        };
        self.end_logged_calls()?;
        match &self.event.kind {
            EventKind::Started | EventKind::Resumed => {
                self.note_workspace()?;
                self.end_unreported_calls()?;
                // Some agents do not say that a session is resumed.
                if self.session.calls()?.next().is_some() {
                    self.session.note(SessionEvent::Resumed)?;
                }
            }
            EventKind::Compacted => self.session.note(SessionEvent::Compacted)?,
            EventKind::Prompt(text) => {
                self.end_unreported_calls()?;
                self.start_turn(text)?;
            }
            EventKind::AfterTool(call, end) => self.after(call, end)?,
            EventKind::BeforeTool { .. } | EventKind::Checkpoint => {}
            EventKind::Idle | EventKind::Ended => self.end_unreported_calls()?,
        }
        // A subagent has not lived through what the briefing is about.
        let is_heard = self.event.can_tell && self.event.subagent.is_none();
        let briefing = if is_heard { self.briefing()? } else { None };
        Ok(briefing.map_or(Reply::Nothing, Reply::Tell))
    }

    fn start_turn(&mut self, prompt: &str) -> Result<()> {
        // It is masked before it is cut, since half a secret would not be recognized.
        let start = mask_text(&shortened(prompt, 100 * MAX_PROMPT_CHARS));
        let words = start.split_whitespace().collect::<Vec<_>>().join(" ");
        let prompt = shortened(&words, MAX_PROMPT_CHARS);
        let number = self.session.turn().unwrap_or(0) + 1;
        // With hooks for both the project and the user, each prompt comes twice.
        let last = self.session.events().find(|it| matches!(it, SessionEvent::Turn { .. }));
        if matches!(last, Some(SessionEvent::Turn { prompt: last, .. }) if *last == prompt) {
            let latest_call = self.session.calls()?.next().transpose()?;
            if latest_call.is_none_or(|call| call.context.turn != self.session.turn()) {
                return Ok(());
            }
        }
        self.session.note(SessionEvent::Turn { number, prompt })
    }
}
