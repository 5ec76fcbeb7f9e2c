//! Shows what a tracked call changed in its workspace.

use serde::Serialize;

use super::FileEvent;
use crate::effects::files::ChangeKind;
use crate::effects::workspace::{Change, Record, contents_for, net_changes};
use crate::error::Result;
use crate::inspect::Inspector;
use crate::model::{
    ChangedPath, Context, Entry, Event, OperationId, PathChange, State, Tracked, Uncovered,
    mask_text,
};
use crate::sys::path_below;

/// What all the attempts of one operation changed. Its JSON is `tracked` in `journal inspect ID --json`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct TrackedChanges {
    root: String,
    /// Only the first few, if the rest `is_dropped`.
    pub(crate) paths: Vec<ChangedPath>,
    uncovered: Vec<Uncovered>,
    unsure: Option<String>,
    not_tracked: Option<String>,
    /// Whether the journal no longer has the old content, so that it cannot be undone.
    #[serde(rename = "dropped")]
    pub(crate) is_dropped: bool,
    #[serde(skip)]
    pub(crate) summary: Tracked,
}

/// The operation that a note belongs to.
struct TrackedOperation {
    id: OperationId,
    tool: String,
    state: State,
    attempts: u32,
    caller: Context,
}

impl Inspector {
    /// `None` if the operation was not tracked. `entries` include its notes.
    pub(crate) fn tracked_changes(&self, entries: &[Entry]) -> Result<Option<TrackedChanges>> {
        let Some(summary) = Tracked::sum(notes(entries)) else { return Ok(None) };
        let changes = self.net_changes_in(entries)?;
        let mut paths = match &changes {
            Some(changes) => changes.iter().map(Change::summary).collect(),
            None => summary.paths.clone(),
        };
        let mut uncovered = summary.uncovered.clone();
        let names = paths.iter_mut().map(|it| &mut it.path);
        let names = names.chain(uncovered.iter_mut().map(|it| &mut it.path));
        names.for_each(|path| *path = mask_text(path));
        Ok(Some(TrackedChanges {
            root: summary.root.clone(),
            paths,
            uncovered,
            unsure: summary.unsure(),
            not_tracked: summary.not_tracked.clone(),
            is_dropped: changes.is_none(),
            summary,
        }))
    }

    /// It is empty if the operation was not tracked.
    pub(super) fn tracked_diff(&self, entries: &[Entry]) -> Result<String> {
        let Some(changes) = self.net_changes_in(entries)? else {
            return Ok("the journal no longer has the content that this changed\n".to_owned());
        };
        let blobs = notes(entries).filter_map(|note| note.blob);
        let contents = contents_for(&*self.store, blobs, &changes)?;
        Ok(changes.iter().map(|change| change.diff(&contents)).collect())
    }

    /// `None` if a record has been dropped.
    fn net_changes_in(&self, entries: &[Entry]) -> Result<Option<Vec<Change>>> {
        let blobs = notes(entries).filter_map(|note| note.blob);
        let records = blobs.map(|blob| Record::peek(&*self.store, blob));
        let records = records.collect::<Result<Option<Vec<_>>>>()?;
        Ok(records.map(|all| net_changes(all.iter().flat_map(|record| &record.changes))))
    }

    /// What one note says of the paths that `is_wanted` accepts: an event for each, and its change
    /// unless that has been dropped.
    pub(super) fn tracked_events(
        &self,
        (entry, note): (&Entry, &Tracked),
        is_wanted: impl Fn(&str) -> bool,
        with_diffs: bool,
    ) -> Result<Vec<(FileEvent, Option<Change>)>> {
        let is_listed_whole = note.count() == note.paths.len() as u64;
        let may_be_wanted = |it: &ChangedPath| is_wanted(&it.path) || it.path.contains('…');
        let blob = note.blob.filter(|_| !is_listed_whole || note.paths.iter().any(may_be_wanted));
        let Some(blob) = blob else { return Ok(Vec::new()) };
        let mut changes: Vec<_> = match Record::peek(&*self.store, blob)? {
            Some(record) => net_changes(&record.changes)
                .into_iter()
                .map(|it| (it.summary(), Some(it)))
                .collect(),
            None => note.paths.iter().map(|path| (path.clone(), None)).collect(),
        };
        changes.retain(|(it, _)| is_wanted(&it.path));
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let known = changes.iter().filter_map(|(_, change)| change.as_ref());
        let contents = contents_for(&*self.store, with_diffs.then_some(blob), known)?;
        let op = self.tracked_operation(&entry.op)?;
        let unsure = note.unsure().map(|why| format!(" (unsure: {why})")).unwrap_or_default();
        let event = |(path, change): (ChangedPath, Option<Change>)| {
            let event = FileEvent {
                id: op.id.clone(),
                tool: op.tool.clone(),
                state: op.state,
                attempts: op.attempts,
                session: op.caller.session.clone(),
                agent: op.caller.agent.clone(),
                at: entry.at,
                path: path_below(&note.root, path.path.trim_end_matches('/')),
                change: Some(match path.change {
                    PathChange::Added => ChangeKind::Created,
                    PathChange::Changed => ChangeKind::Replaced,
                    PathChange::Removed => ChangeKind::Deleted,
                }),
                from: None,
                description: mask_text(&format!("{path}{unsure}")),
                diff: change.as_ref().filter(|_| with_diffs).map(|it| it.diff(&contents)),
                outside_change: None,
            };
            (event, change)
        };
        Ok(changes.into_iter().map(event).collect())
    }

    fn tracked_operation(&self, id: &OperationId) -> Result<TrackedOperation> {
        let (summary, entries, _) = self.load_operation(id.as_str())?;
        let is_call = |entry: &&Entry| matches!(entry.events.first(), Some(Event::Intent(_)));
        Ok(TrackedOperation {
            id: id.clone(),
            tool: summary.tool().to_owned(),
            state: summary.state(),
            attempts: summary.attempts(),
            caller: entries.iter().rfind(is_call).map(|it| it.context.masked()).unwrap_or_default(),
        })
    }
}

fn notes(entries: &[Entry]) -> impl Iterator<Item = &Tracked> {
    entries.iter().flat_map(Entry::tracked)
}
