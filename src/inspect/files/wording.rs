//! Turns a step into an event of a file's story.

use std::path::{Path, PathBuf};

use super::FileEvent;
use super::steps::Step;
use crate::effects::files::FileChange;
use crate::model::{State, mask_text};

pub(super) fn paths_of(step: &Step, change: &FileChange) -> impl Iterator<Item = PathBuf> {
    change.moved_from().into_iter().chain([change.path()]).map(|it| Path::new(step.root()).join(it))
}

pub(super) fn event_of_change(step: &Step, change: &FileChange) -> FileEvent {
    FileEvent {
        change: Some(change.kind()),
        from: change.moved_from().map(|from| Path::new(step.root()).join(from)),
        ..event(step, change.path(), &change.to_string())
    }
}

pub(super) fn event(step: &Step, path: &str, deed: &str) -> FileEvent {
    let mood = match step.state {
        State::Done => "",
        State::Executing | State::Unknown => "may have ",
        State::Intent | State::Authorized => "has not yet ",
        State::Failed | State::Denied | State::Invalid | State::Cancelled => "would have ",
    };
    let reason = step.reason.as_deref().filter(|reason| !reason.is_empty());
    let reason = reason.map(|reason| format!(": {}", mask_text(reason))).unwrap_or_default();
    FileEvent {
        id: step.id.clone(),
        tool: step.intent.tool.clone(),
        state: step.state,
        attempts: step.attempts,
        session: step.caller.session.clone(),
        agent: step.caller.agent.clone(),
        at: step.at,
        path: Path::new(step.root()).join(path),
        change: None,
        from: None,
        description: format!("{mood}{deed}{reason}"),
        diff: None,
        outside_change: None,
    }
}
