//! What the model is told: why a call is held, and what happened that it did not see.

use serde_json::Value;

use super::hook::Hook;
use super::learned::{MAY_BE_SKIPPED, NO_EXIT_CODE};
use crate::engine::{EarlierCall, Hold};
use crate::error::Result;
use crate::model::repeat_rule::{Earlier, Seen};
use crate::model::{AgentCallKind, ErrorWording, Phase, SessionEvent, State, mask_text, shortened};

/// How many calls a briefing lists, and how much of a call and of its output it quotes.
const MOST_LISTED: usize = 8;
const MAX_CALL_CHARS: usize = 160;
const MAX_RESULT_CHARS: usize = 120;

impl Hook<'_> {
    pub(super) fn held(&self, hold: &Hold) -> Result<String> {
        let Hold { earlier, outcome, is_identical } = hold;
        let which = if *is_identical { "repeats" } else { "may be a retry of" };
        let (call, ago) = (self.quoted_call(earlier)?, earlier.ago());
        let fate = match outcome {
            Earlier::Success(Seen::Perhaps | Seen::Yes) if earlier.state.state() == State::Done => {
                "That call already succeeded".to_owned()
            }
            _ => format!("That call {}", fate(earlier, *outcome)),
        };
        let mut text = format!(
            "This call was NOT run. action-journal held it, because it {which} {call} from {ago}. {fate}."
        );
        // A result stays in the session that got it.
        let is_ours = earlier.context.session.as_ref() == Some(&self.event.session);
        if let Some(output) = self.output(earlier)?.filter(|_| is_ours) {
            text += &format!("\nIts output was:\n{output}");
        }
        let (program, id) = (&self.setup.program, earlier.id.as_str());
        text += &format!(
            "\nIf that call has done what you need, go on without this one. If you are unsure, look \
             at the current state first. To run it again anyway, run the following as a command \
             of its own, and then make this call again:\n\
             {program} release {id} --reason 'what you found, or why you mean it'"
        );
        Ok(text)
    }

    /// What has happened since the model was last told, if it may not know of it.
    pub(super) fn briefing(&mut self) -> Result<Option<String>> {
        let news = || self.session.events().take_while(|event| **event != SessionEvent::Told);
        let has_forgotten =
            news().any(|it| matches!(it, SessionEvent::Resumed | SessionEvent::Compacted));
        let interrupted = news().filter_map(|event| match event {
            SessionEvent::Interrupted { op } => self.session.call(op).transpose(),
            _ => None,
        });
        let mut calls = interrupted.take(MOST_LISTED).collect::<Result<Vec<_>>>()?;
        if calls.is_empty() && !has_forgotten {
            return Ok(None);
        }
        let interrupted = calls.len();
        if has_forgotten {
            calls.extend(self.outward_calls(&calls)?);
        }
        let more = calls.len().saturating_sub(interrupted + MOST_LISTED);
        calls.truncate(interrupted + MOST_LISTED);
        calls.sort_by_key(|call| call.began_at);
        let lines = calls.iter().filter_map(|call| self.line(call).transpose());
        let mut lines = lines.collect::<Result<Vec<_>>>()?;
        if more > 0 {
            let (program, session) = (&self.setup.program, mask_text(&self.event.session));
            let session = crate::frontends::quoting::quoted(&session);
            lines.push(format!("- `{program} inspect --session {session}` shows {more} more."));
        }
        self.session.note(SessionEvent::Told)?;
        Ok((!lines.is_empty()).then(|| {
            format!(
                "action-journal's record of this session:\n{}\nDo not repeat what has already \
                 happened. Where the outcome is in doubt, look at the current state before you go on.",
                lines.join("\n")
            )
        }))
    }

    /// The latest run of each outward call that may have applied, with those in doubt first.
    fn outward_calls(&self, listed: &[EarlierCall]) -> Result<Vec<EarlierCall>> {
        let keys =
            |call: &EarlierCall| Vec::from_iter(call.state.intent.outward.iter().map(|it| it.key));
        let (mut seen, mut calls): (Vec<_>, _) = (listed.iter().map(keys).collect(), Vec::new());
        for call in self.session.watched_calls().take(100 * MOST_LISTED) {
            let call = call?;
            let may_have_applied =
                matches!(call.state.state(), State::Executing | State::Unknown | State::Done);
            if may_have_applied && !keys(&call).is_empty() && !seen.contains(&keys(&call)) {
                seen.push(keys(&call));
                calls.push(call);
            }
        }
        calls.sort_by_key(|call| !call.state.is_open());
        Ok(calls)
    }

    fn line(&self, call: &EarlierCall) -> Result<Option<String>> {
        let (intent, mut outcome) = (&call.state.intent, self.session.outcome_of(call));
        if call.state.state() == State::Executing {
            outcome = Earlier::Running;
        }
        let changes = self.journal.tracked(&call.id)?;
        let has_changed_nothing = changes.as_ref().is_some_and(|it| it.is_empty());
        // An edit that changed nothing was refused, as the model has been told.
        if intent.agent_call_kind() == Some(AgentCallKind::Edit) && has_changed_nothing {
            return Ok(None);
        }
        let mut line = format!("- {} {}.", self.quoted_call(call)?, fate(call, outcome));
        if let Some(last) = self.output(call)?.as_deref().and_then(|it| it.lines().last()) {
            let last = shortened(last.trim(), MAX_RESULT_CHARS);
            line += &format!(" Its output ended with {last:?}.");
        }
        match changes {
            Some(changes) if changes.count() > 0 && changes.unsure().is_some() => {
                line += &format!(" Since it began, it or someone else has {}.", changes.phrase())
            }
            Some(changes) if changes.count() > 0 => {
                line += &format!(" In the workspace it {}.", changes.phrase())
            }
            Some(_) if has_changed_nothing && intent.outward.is_empty() => {
                line += " It changed no file in the workspace."
            }
            _ => {}
        }
        Ok(Some(line))
    }

    fn quoted_call(&self, call: &EarlierCall) -> Result<String> {
        let args = self.journal.store().get_value(&call.state.intent.args)?;
        let is_shell = call.state.intent.agent_call_kind() == Some(AgentCallKind::Shell);
        let text = match args["command"].as_str().filter(|_| is_shell) {
            Some(line) => line.to_owned(),
            None => format!("{} {args}", call.state.intent.tool),
        };
        Ok(format!("`{}`", shortened(&text.replace('\n', " "), MAX_CALL_CHARS)))
    }

    fn output(&self, call: &EarlierCall) -> Result<Option<String>> {
        let stored = match &call.state.phase {
            Phase::Done { result, .. } => result.as_ref(),
            _ => call.state.doubt().and_then(|doubt| doubt.latest.output.as_ref()),
        };
        let stored: Option<Value> = stored.map(|it| self.journal.store().get(it)).transpose()?;
        let output = stored.as_ref().and_then(|stored| stored["output"].as_str());
        Ok(output.filter(|output| !output.is_empty()).map(str::to_owned))
    }
}

/// Completes a sentence whose subject is the call.
fn fate(call: &EarlierCall, outcome: Earlier) -> String {
    let why = call
        .state
        .reason()
        .map(|why| format!(" ({})", why.trim_end_matches('.')))
        .unwrap_or_default();
    match outcome {
        Earlier::Running => "may still be running".to_owned(),
        Earlier::Success(_) if call.state.state() == State::Done => format!("succeeded{why}"),
        Earlier::Success(_) if call.state.reason() == Some(MAY_BE_SKIPPED) => {
            "either took effect or was skipped by its own line".to_owned()
        }
        Earlier::Success(_) => "ran to its end".to_owned(),
        Earlier::Error(ErrorWording::Plain) if call.state.reason() == Some(NO_EXIT_CODE) => {
            "did not show whether it took effect".to_owned()
        }
        Earlier::Error(ErrorWording::Plain) => {
            format!("gave an error{why}, and may have taken effect first")
        }
        Earlier::Error(ErrorWording::LostReply) => {
            format!("lost its reply{why}, and may have taken effect")
        }
        Earlier::NoOutcome => {
            format!(
                "has an unknown outcome{why}. It may have run partly or wholly, even if you were told that it was rejected"
            )
        }
        Earlier::NotApplied | Earlier::WithAPerson | Earlier::Refused { .. } => {
            format!("did not take effect{why}")
        }
    }
}
