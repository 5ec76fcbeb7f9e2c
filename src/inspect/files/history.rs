//! Builds the history of a file, in two passes over the log.
//!
//! The first pass finds every file that has ever been at the path. The second collects those files'
//! events. It detects outside changes by comparing what each operation found with what the previous
//! one left.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use super::diff::Contents;
use super::events::{change_event, path_event};
use super::operations::{FileOperation, FileOperations, Impact};
use super::{FileEvent, FileHistory, OutsideChange, RecentCommand};
use crate::effects::files::diff::{self, MAX_DIFFED_BYTES};
use crate::effects::files::{ChangeKind, Content, Expected, FileChange, FileWitness};
use crate::effects::workspace::Change;
use crate::error::{Error, IoContext as _, Result};
use crate::inspect::masking::read_masked;
use crate::inspect::verify::{follow_folders, vacated_path};
use crate::inspect::{Inspector, MismatchKind, Query, is_obsolete};
use crate::model::{CallEnd, Digest, Entry, Event, Hidden, OperationId, Payload, State, Tracked};
use crate::store::{Cursor, Store};
use crate::sys::path_below;

impl Inspector {
    /// What file effects did or tried to do to `path`, or to anything below it. It follows each
    /// file that was ever there through its earlier and later moves, and marks changes that were
    /// made outside the journal. It reads the whole log.
    ///
    /// Only events whose operations match `query` are kept. A [status](Query::status) in the query
    /// matches every state in which that status can occur.
    ///
    /// ```
    /// use action_journal::{FileEffect, Inspector, Journal, Operation, Query};
    /// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let journal = Journal::open(dir.path())?;
    /// for (id, effect) in [("a", FileEffect::create_file("draft", "hi\n")), ("b", FileEffect::move_file("draft", "final"))] {
    ///     assert_eq!(journal.run_files(Operation::files(id, root.path(), effect)?)?.name(), "done");
    /// }
    /// std::fs::write(root.path().join("final"), "hello\n")?;
    ///
    /// let inspector = Inspector::open(journal.path())?;
    /// let history = inspector.file_history_with_diffs(root.path().join("final"), &Query::new())?;
    /// let [created, moved] = history.events() else { panic!() };
    /// assert_eq!(created.diff(), Some(&*inspector.diff("a")?));
    /// assert!(moved.outside_change().unwrap().diff().unwrap().ends_with("-hi\n+hello\n"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `path` is empty. Damage is not an error: see [`FileHistory::damage`].
    pub fn file_history(&self, path: impl AsRef<Path>, query: &Query) -> Result<FileHistory> {
        self.build_file_history(path.as_ref(), query, false)
    }

    /// Like [`file_history`](Self::file_history), with a masked diff for each change.
    ///
    /// # Errors
    ///
    /// As for [`file_history`](Self::file_history).
    pub fn file_history_with_diffs(
        &self,
        path: impl AsRef<Path>,
        query: &Query,
    ) -> Result<FileHistory> {
        self.build_file_history(path.as_ref(), query, true)
    }

    fn build_file_history(
        &self,
        path: &Path,
        query: &Query,
        with_diffs: bool,
    ) -> Result<FileHistory> {
        let mut builder = HistoryBuilder::new(self, self.spellings(path)?, with_diffs);
        // The time range is applied to events, not operations. An outside change may fall within it
        // when the operation before it does not.
        let mut any_time = query.clone();
        let period = std::mem::take(&mut any_time.period);

        let (store, mut ops, mut ids) =
            (&*self.store, FileOperations::default(), FileIds::default());
        let mut selection = self.select_visiting(&any_time, |entry| {
            if let Ok(Some(op)) = ops.add(store, entry) {
                builder.select_files(&op, &mut ids);
            }
        });
        builder.collect_events(|error| selection.add_error(error));

        let pruned_until = builder.pruned_until;
        let mut events = builder.finish();
        events.retain(|event| {
            let outside = event.outside_change.as_ref();
            let end = outside.map_or(event.at, |it| it.noticed_at.unwrap_or_else(Timestamp::now));
            period.overlaps(event.at, end) && selection.contains(&event.id)
        });
        events.sort_by_key(|event| event.at);
        Ok(FileHistory { events, pruned_until, damage: selection.errors.into_iter().next() })
    }

    /// The forms in which `path` may be recorded. The journal resolves symbolic links, but it may
    /// be a copy from a machine with other links, and a link can itself be moved or deleted.
    fn spellings(&self, path: &Path) -> Result<Vec<PathBuf>> {
        if path.as_os_str().is_empty() {
            return Err(Error::invalid("the path is empty", "name a file or a folder"));
        }
        let typed = std::path::absolute(path).doing("find", path)?;
        let real = |path| self.disk.real_path(path).ok();
        let link = typed.parent().and_then(real).zip(typed.file_name());
        let others = [real(&typed), link.map(|(folder, name)| folder.join(name))];
        Ok(others.into_iter().flatten().chain([typed.clone()]).collect())
    }
}

struct HistoryBuilder<'a> {
    inspector: &'a Inspector,
    spellings: Vec<PathBuf>,
    with_diffs: bool,
    wanted: HashSet<FileId>,
    known: BTreeMap<PathBuf, KnownPath>,
    commands: RecentCommands,
    events: Vec<FileEvent>,
    /// How far the second pass has read the log.
    cursor: Cursor,
    pruned_until: Option<Timestamp>,
}

impl<'a> HistoryBuilder<'a> {
    fn new(inspector: &'a Inspector, spellings: Vec<PathBuf>, with_diffs: bool) -> Self {
        let (wanted, known, commands, events, cursor, pruned_until) = Default::default();
        Self {
            inspector,
            spellings,
            with_diffs,
            wanted,
            known,
            commands,
            events,
            cursor,
            pruned_until,
        }
    }

    fn is_asked_for(&self, path: &Path) -> bool {
        self.spellings.iter().any(|asked| path.starts_with(asked))
    }

    /// The first pass. Marks each file that `op` changes at a requested path.
    fn select_files(&mut self, op: &FileOperation, ids: &mut FileIds) {
        let Some(witness) = op.applied() else { return };
        let changes = witness.changes();
        let (files, carried) = ids.apply(witness, changes.changes());
        for (change, id) in changes.changes().iter().zip(files) {
            // Files that the journal has never changed are moved with their folder too.
            let is_asked_for = |path: PathBuf| {
                let holds_it = || self.spellings.iter().any(|asked| asked.starts_with(&path));
                self.is_asked_for(&path) || (change.moved_folder().is_some() && holds_it())
            };
            if paths_of(op, change).any(is_asked_for) {
                self.wanted.insert(id);
            }
        }
        for (from, to, id) in carried {
            if self.is_asked_for(&from) || self.is_asked_for(&to) {
                self.wanted.insert(id);
            }
        }
    }

    /// The second pass. A pruned or lost record may have changed any file, so it clears `known`.
    fn collect_events(&mut self, mut on_error: impl FnMut(Error)) {
        let (store, gaps) = (&*self.inspector.store, self.inspector.gaps().unwrap_or_default());
        let (mut ops, mut ids, mut last) = (FileOperations::default(), FileIds::default(), 0);
        for item in store.scan(Cursor::default()) {
            let op = item.and_then(|(cursor, entry)| {
                self.cursor = cursor;
                let before = std::mem::replace(&mut last, cursor.position());
                if entry.is_restatement() || gaps.iter().any(|gap| gap.lies_between(before, last)) {
                    self.known.clear();
                }
                if let [Event::Pruned(_)] = entry.events[..] {
                    self.pruned_until = self.pruned_until.max(Some(entry.at));
                }
                self.commands.add(&entry);
                entry.tracked().try_for_each(|note| self.add_tracked(&entry, note))?;
                let op = ops.add(store, &entry);
                op.or_else(|error| if is_obsolete(store, &entry) { Ok(None) } else { Err(error) })
            });
            match op {
                Ok(op) => op.iter().for_each(|op| self.add(op, &mut ids)),
                Err(error) => {
                    self.known.clear();
                    on_error(error);
                }
            }
        }
        ops.finish().iter().for_each(|op| self.add(op, &mut ids));
    }

    fn add(&mut self, op: &FileOperation, ids: &mut FileIds) {
        match op.applied() {
            Some(witness) => self.add_applied(op, witness, ids),
            None => self.add_unapplied(op, ids),
        }
    }

    fn add_applied(&mut self, op: &FileOperation, witness: &FileWitness, ids: &mut FileIds) {
        let changes = witness.changes();
        let (files, carried) = ids.apply(witness, changes.changes());
        let carries_wanted = |change: &FileChange| {
            let folder = change.moved_folder().map(|from| op.absolute(from));
            folder.is_some_and(|folder| {
                carried
                    .iter()
                    .any(|(from, _, id)| from.starts_with(&folder) && self.wanted.contains(id))
            })
        };
        let is_wanted =
            |(change, id)| (self.wanted.contains(&id) || carries_wanted(change)).then_some(change);
        let changes: Vec<_> = changes.changes().iter().zip(files).filter_map(is_wanted).collect();
        if changes.is_empty() {
            return;
        }
        let contents = Contents::new(self.inspector, &op.intent, witness);

        let (first_event, ended) = (self.events.len(), self.commands.count);

        // Vacated paths come first, because files may have swapped places.
        let mut departed = HashMap::new();
        for (change, event) in changes.iter().zip(first_event..) {
            let Some(left) = vacated_path(change) else { continue };
            let seen = PathState::Content(change.content.clone());
            let known = self.compare(op, left, &seen, &contents);
            departed.extend(known.and_then(|it| it.bytes).map(|bytes| (event, bytes)));
            if self.is_asked_for(&op.absolute(left)) {
                self.known.insert(op.absolute(left), KnownPath::absent(left, event, ended));
            }
        }
        for (_, path, known) in follow_folders(&mut self.known, witness) {
            if !known.expected.is_absence() {
                self.known.insert(path, known);
            }
        }
        for (change, event) in changes.iter().zip(first_event..) {
            let path = change.path();
            let seen = match (change.kind(), witness.replaced(path)) {
                (ChangeKind::Deleted, _) => continue,
                (ChangeKind::Appended, _) => PathState::Length(change.offset.unwrap_or(0)),
                (ChangeKind::ModeChanged, _) => PathState::Content(change.content.clone()),
                (_, Some(replaced)) => PathState::Content(replaced.clone()),
                (_, None) => PathState::Absent,
            };
            let before = self.compare(op, path, &seen, &contents);
            let mut known = KnownPath::absent(path, event, ended);
            if let Some(bytes) = witness.appended() {
                known.set_appended(change, bytes, before);
            } else {
                let bytes = departed.remove(&event).or_else(|| contents.get(&change.content, path));
                known.set_content(change, bytes);
            }
            known.bytes.take_if(|_| contents.holds_secret);
            self.known.insert(op.absolute(path), known);
        }
        for change in changes {
            let has_diff = self.with_diffs && change.kind() != ChangeKind::Moved;
            let diff = has_diff.then(|| contents.diff(change)).filter(|it| it.starts_with("---"));
            self.events.push(FileEvent { diff, ..change_event(op, change) });
        }
    }

    /// A tracked call does not know of moves, so its changes are found only under the path itself.
    fn add_tracked(&mut self, entry: &Entry, note: &Tracked) -> Result<()> {
        let is_wanted = |path: &str| {
            let path = path_below(&note.root, path);
            self.is_asked_for(&path) || self.known.contains_key(&path)
        };
        let found = self.inspector.tracked_events((entry, note), is_wanted, self.with_diffs)?;
        for (event, change) in found {
            let known = self.known.remove(&event.path);
            if let Some(Change { path, before, after, .. }) = change {
                let seen = before.map_or(PathState::Absent, |it| PathState::Content(it.content));
                if let Some((kind, known)) = known.and_then(|it| Some((it.mismatch(&seen)?, it))) {
                    self.add_outside_change(
                        event.path.clone(),
                        &known,
                        kind,
                        Some(entry.at),
                        || None,
                    );
                }
                let mut left = KnownPath::absent(&path, self.events.len(), self.commands.count);
                if let Some(content) = after.map(|it| it.content) {
                    (left.expected, left.state) =
                        (Expected::holding(&content), PathState::Content(content));
                }
                self.known.insert(event.path.clone(), left);
            }
            self.events.push(event);
        }
        Ok(())
    }

    fn add_unapplied(&mut self, op: &FileOperation, ids: &FileIds) {
        let mut paths = op.paths(&*self.inspector.store);
        paths.sort_unstable();
        paths.dedup();
        let changes = op.witness.as_ref().map(FileWitness::changes);
        let changes = changes.as_ref().map_or(&[][..], |all| all.changes());
        let mut added = HashSet::new();
        for path in paths {
            let absolute = op.absolute(&path);
            let is_followed = ids.of(&absolute).is_some_and(|id| self.wanted.contains(&id));
            if !is_followed && !self.is_asked_for(&absolute) {
                continue;
            }
            if op.impact == Impact::Unknown {
                self.known.remove(&absolute);
                if op.state == State::Unknown {
                    continue; // Its event was added when it became unknown.
                }
            }
            let is_at_path = |change: &FileChange| paths_of(op, change).any(|it| it == absolute);
            match changes.iter().position(is_at_path) {
                Some(at) if added.insert(at) => self.events.push(change_event(op, &changes[at])),
                Some(_) => {}
                None => self.events.push(path_event(op, &path, &format!("changed {path}"))),
            }
        }
    }

    /// Removes what is known of `path`. Returns it if it agrees with `seen`, and otherwise records
    /// an outside change.
    fn compare(
        &mut self,
        op: &FileOperation,
        path: &str,
        seen: &PathState,
        contents: &Contents<'_>,
    ) -> Option<KnownPath> {
        let absolute = op.absolute(path);
        let known = self.known.remove(&absolute)?;
        let Some(kind) = known.mismatch(seen) else { return Some(known) };
        let found = || match seen {
            PathState::Content(content) => contents.get(content, path),
            PathState::Length(_) | PathState::Absent => None,
        };
        self.add_outside_change(absolute, &known, kind, Some(op.at), found);
        None
    }

    fn add_outside_change(
        &mut self,
        path: PathBuf,
        known: &KnownPath,
        kind: MismatchKind,
        noticed_at: Option<Timestamp>,
        found: impl FnOnce() -> Option<Vec<u8>>,
    ) {
        let diff = || {
            let old =
                if kind == MismatchKind::Unexpected { None } else { Some(known.bytes.as_deref()?) };
            let new = if kind == MismatchKind::Missing { None } else { Some(found()?) };
            Some(diff::unified(&known.name, old, new.as_deref()))
        };
        let diff = self.with_diffs.then(diff).flatten();
        let name = known.name.rsplit('/').next().unwrap_or_default();
        let (command_count, commands) =
            self.commands.since(&*self.inspector.store, known.commands_ended, name);
        let change = OutsideChange { path, kind, noticed_at, diff, command_count, commands };

        // A move covers two paths, so its event is repeated if both were changed.
        let event = &mut self.events[known.event];
        match event.outside_change {
            None => event.outside_change = Some(change),
            Some(_) => {
                let again = FileEvent { outside_change: Some(change), ..event.clone() };
                self.events.push(again);
            }
        }
    }

    /// Compares each path's last known state with the disk, and returns all the events.
    fn finish(mut self) -> Vec<FileEvent> {
        let known = std::mem::take(&mut self.known);
        let inspector = self.inspector;
        let differs = |(path, known): (PathBuf, KnownPath)| {
            inspector.mismatch(&known.expected, &path).map(|kind| (path, known, kind))
        };
        let mut differing: Vec<_> = known.into_iter().filter_map(differs).collect();
        if !differing.is_empty() {
            // If the log is damaged, the second pass has said so.
            let later = inspector.changes_after(self.cursor).unwrap_or_default();
            differing.retain(|(path, ..)| !later.may_explain(path));
        }
        for (path, known, kind) in differing {
            let found = || inspector.read_file(&path);
            self.add_outside_change(path.clone(), &known, kind, None, found);
        }
        self.events
    }
}

/// What the last operation on a path left there, to compare with what the next one finds.
struct KnownPath {
    /// The path, relative to its root.
    name: String,
    /// The index of the event that last changed the path.
    event: usize,
    /// How many command attempts had ended by then.
    commands_ended: u64,
    expected: Expected,
    state: PathState,
    /// The file's content, if it is small, holds no secret argument, and could be found.
    bytes: Option<Vec<u8>>,
}

/// What an operation recorded about a path, before or after changing it.
enum PathState {
    Absent,
    Content(Content),
    /// An append records only the length, since it does not hash the file.
    Length(u64),
}

impl KnownPath {
    fn absent(name: &str, event: usize, commands_ended: u64) -> Self {
        let (name, expected) = (name.to_owned(), Expected::nothing());
        Self { name, event, commands_ended, expected, state: PathState::Absent, bytes: None }
    }

    fn set_content(&mut self, change: &FileChange, bytes: Option<Vec<u8>>) {
        self.expected = Expected::after(change, None);
        (self.state, self.bytes) = (PathState::Content(change.content.clone()), bytes);
    }

    fn set_appended(&mut self, change: &FileChange, more: &[u8], before: Option<Self>) {
        let len = change.offset.unwrap_or(0) + more.len() as u64;
        let (expected, bytes) = before.map(|before| (before.expected, before.bytes)).unzip();
        (self.expected, self.state) = (Expected::after(change, expected), PathState::Length(len));
        self.bytes = bytes.flatten().filter(|_| len <= MAX_DIFFED_BYTES);
        self.bytes.iter_mut().for_each(|bytes| bytes.extend(more));
    }

    fn mismatch(&self, seen: &PathState) -> Option<MismatchKind> {
        let is_same = match (&self.state, seen) {
            (PathState::Absent, PathState::Absent) => true,
            (PathState::Absent, _) => return Some(MismatchKind::Unexpected),
            (_, PathState::Absent) => return Some(MismatchKind::Missing),
            (PathState::Content(left), PathState::Content(seen)) => left == seen,
            (PathState::Content(left), PathState::Length(seen)) => left.len() == Some(*seen),
            (PathState::Length(left), PathState::Length(seen)) => left == seen,
            (PathState::Length(left), PathState::Content(Content::File { blake3, bytes })) => {
                left == bytes && self.bytes.as_ref().is_none_or(|it| Digest::of(it) == *blake3)
            }
            (PathState::Length(_), PathState::Content(_)) => false,
        };
        (!is_same).then_some(MismatchKind::Changed)
    }
}

/// Identifies a file across moves. Each pass over the log gives a file the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct FileId(u64);

#[derive(Default)]
struct FileIds {
    at: BTreeMap<PathBuf, FileId>,
    count: u64,
}

impl FileIds {
    /// Applies one operation's changes, and returns the file that each was made to. Also returns
    /// the files that were moved with their folders, each with its old and its new path.
    fn apply(
        &mut self,
        witness: &FileWitness,
        changes: &[FileChange],
    ) -> (Vec<FileId>, Vec<(PathBuf, PathBuf, FileId)>) {
        let root = &witness.root;
        let absolute = |path| path_below(root, path);
        // Vacated paths come first, because files may have swapped places.
        let mut leave = |change| self.at.remove(&absolute(vacated_path(change)?));
        let departed: Vec<_> = changes.iter().map(&mut leave).collect();
        let carried = follow_folders(&mut self.at, witness);
        self.at.extend(carried.iter().map(|(_, path, id)| (path.clone(), *id)));

        let arrive = |(change, departed): (&FileChange, Option<FileId>)| {
            let path = path_below(root, change.path());
            let known = match change.kind() {
                ChangeKind::Created => None,
                ChangeKind::Replaced | ChangeKind::Appended | ChangeKind::ModeChanged => {
                    self.of(&path)
                }
                ChangeKind::Moved | ChangeKind::Deleted => departed,
            };
            self.count += 1;
            let id = known.unwrap_or(FileId(self.count));
            if change.kind() != ChangeKind::Deleted {
                self.at.insert(path, id);
            }
            id
        };
        (changes.iter().zip(departed).map(arrive).collect(), carried)
    }

    fn of(&self, path: &Path) -> Option<FileId> {
        self.at.get(path).copied()
    }
}

const MAX_REMEMBERED_COMMANDS: usize = 1000;
const MAX_LISTED_COMMANDS: usize = 5;

/// The commands that ran recently. An untracked one does not record what it changed, so it may
/// have made an outside change.
#[derive(Default)]
struct RecentCommands {
    /// The arguments of each command that is not done, and its start time if it is executing.
    proposed: HashMap<OperationId, (Payload, Option<Timestamp>)>,
    /// The commands that ended most recently, oldest first.
    ended: VecDeque<(OperationId, Payload, Timestamp)>,
    count: u64,
}

impl RecentCommands {
    fn add(&mut self, entry: &Entry) {
        for event in &entry.events {
            match event {
                // Its changes are known, so it is no suspect.
                Event::Tracked(it) if it.not_tracked.is_none() && it.end != CallEnd::Background => {
                    self.proposed.remove(&entry.op);
                }
                Event::Intent(intent) if intent.scope["cwd"].is_string() => {
                    self.proposed.insert(entry.op.clone(), (intent.args.clone(), None));
                }
                Event::Intent(_) => drop(self.proposed.remove(&entry.op)),
                _ => {}
            }
        }
        let Some((state, (args, began))) = entry.state.zip(self.proposed.get_mut(&entry.op)) else {
            return;
        };
        if state == State::Executing {
            began.get_or_insert(entry.at);
        } else if let Some(began) = began.take() {
            self.count += 1;
            self.ended.push_back((entry.op.clone(), args.clone(), began));
            self.ended.drain(..self.ended.len().saturating_sub(MAX_REMEMBERED_COMMANDS));
        }
        if state == State::Done {
            self.proposed.remove(&entry.op);
        }
    }

    /// How many commands have run since `count` was `then`, and a few of them, oldest first. Those
    /// that mention `name` are preferred, then the latest.
    fn since(
        &self,
        store: &(dyn Store + 'static),
        then: u64,
        name: &str,
    ) -> (u64, Vec<RecentCommand>) {
        let command = |id: &OperationId, args, at, ended| {
            let args = read_masked(store, (args, Hidden::NONE)).unwrap_or_default();
            let words = args["argv"].as_array().into_iter().flatten().filter_map(Value::as_str);
            RecentCommand { id: id.clone(), at, ended, argv: words.map(str::to_owned).collect() }
        };
        let open = self.proposed.iter().filter_map(|(id, (args, at))| Some((id, args, (*at)?)));
        let mut all: Vec<_> = open.map(|(id, args, at)| command(id, args, at, false)).collect();
        let count = self.count - then + all.len() as u64;

        let ended = self.ended.iter().rev().take((self.count - then) as usize);
        all.extend(ended.map(|(id, args, at)| command(id, args, *at, true)));
        all.sort_by_key(|it| Reverse((it.argv.iter().any(|word| word.contains(name)), it.at)));
        all.truncate(MAX_LISTED_COMMANDS);
        all.sort_by_key(|command| command.at);
        (count, all)
    }
}

fn paths_of(op: &FileOperation, change: &FileChange) -> impl Iterator<Item = PathBuf> {
    change.moved_from().into_iter().chain([change.path()]).map(|path| op.absolute(path))
}
