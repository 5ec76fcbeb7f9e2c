//! Follows a file through the log. The first pass finds out which files have ever been at the
//! path, and the second tells their story, comparing what each operation found with what the one
//! before it left.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::contents::Contents;
use super::known::{Known, Seen};
use super::lineage::{Line, Lineage, departure};
use super::meanwhile::Commands;
use super::steps::{Reach, Step, Steps};
use super::wording::{event, event_of_change, paths_of};
use super::{FileEvent, OutsideChange};
use crate::effects::files::{ChangeKind, FileChange, FileWitness, diff};
use crate::error::Error;
use crate::inspect::{Inspector, MismatchKind, is_obsolete};
use crate::model::{Event, State};
use crate::store::Cursor;

pub(super) struct Trail<'a> {
    inspector: &'a Inspector,
    spellings: Vec<PathBuf>,
    with_diffs: bool,
    wanted: HashSet<Line>,
    known: HashMap<PathBuf, Known>,
    commands: Commands,
    events: Vec<FileEvent>,
    /// How far the second pass has read the log.
    cursor: Cursor,
    pub(super) pruned_until: Option<Timestamp>,
}

impl<'a> Trail<'a> {
    pub(super) fn new(inspector: &'a Inspector, spellings: Vec<PathBuf>, with_diffs: bool) -> Self {
        let (wanted, known, commands, events) = Default::default();
        Self {
            inspector,
            spellings,
            with_diffs,
            wanted,
            known,
            commands,
            events,
            cursor: Cursor::default(),
            pruned_until: None,
        }
    }

    fn is_asked_for(&self, path: &Path) -> bool {
        self.spellings.iter().any(|asked| path.starts_with(asked))
    }

    /// The first pass.
    pub(super) fn spot(&mut self, step: &Step, lineage: &mut Lineage) {
        let Some(witness) = step.applied() else { return };
        let changes = witness.changes();
        let lines = lineage.apply(step.root(), changes.changes());
        for (change, line) in changes.changes().iter().zip(lines) {
            if paths_of(step, change).any(|path| self.is_asked_for(&path)) {
                self.wanted.insert(line);
            }
        }
    }

    /// The second pass. Whatever is no longer on record may have changed any file.
    pub(super) fn read(&mut self, mut note: impl FnMut(Error)) {
        let (store, gaps) = (&*self.inspector.store, self.inspector.gaps().unwrap_or_default());
        let (mut steps, mut lineage, mut last) = (Steps::default(), Lineage::default(), 0);
        for item in store.scan(Cursor::default()) {
            let step = item.and_then(|(cursor, entry)| {
                self.cursor = cursor;
                let before = std::mem::replace(&mut last, cursor.position());
                if entry.is_restatement() || gaps.iter().any(|gap| gap.lies_between(before, last)) {
                    self.known.clear();
                }
                if let [Event::Pruned(_)] = entry.events[..] {
                    self.pruned_until = self.pruned_until.max(Some(entry.at));
                }
                self.commands.add(&entry);
                let step = steps.add(store, &entry);
                step.or_else(|error| if is_obsolete(store, &entry) { Ok(None) } else { Err(error) })
            });
            match step {
                Ok(step) => step.iter().for_each(|step| self.add(step, &mut lineage)),
                Err(error) => {
                    self.known.clear();
                    note(error);
                }
            }
        }
        steps.finish().iter().for_each(|step| self.add(step, &mut lineage));
    }

    fn add(&mut self, step: &Step, lineage: &mut Lineage) {
        match step.applied() {
            Some(witness) => self.add_applied(step, witness, lineage),
            None => self.add_other(step, lineage),
        }
    }

    fn add_applied(&mut self, step: &Step, witness: &FileWitness, lineage: &mut Lineage) {
        let changes = witness.changes();
        let lines = lineage.apply(step.root(), changes.changes());
        let is_wanted = |(change, line)| self.wanted.contains(&line).then_some(change);
        let changes: Vec<_> = changes.changes().iter().zip(lines).filter_map(is_wanted).collect();
        if changes.is_empty() {
            return;
        }
        let contents = Contents::new(self.inspector, &step.intent, witness);
        let absolute = |path: &str| Path::new(step.root()).join(path);
        let (first_event, moment) = (self.events.len(), self.commands.now());

        // Departures first, because files may have traded places.
        let mut departed = HashMap::new();
        for (change, event) in changes.iter().zip(first_event..) {
            let Some(left) = departure(change) else { continue };
            let known = self.compare(step, left, Seen::Content(&change.content), &contents);
            departed.extend(known.and_then(Known::into_bytes).map(|bytes| (event, bytes)));
            if self.is_asked_for(&absolute(left)) {
                self.known.insert(absolute(left), Known::nothing(left, event, moment));
            }
        }
        for (change, event) in changes.iter().zip(first_event..) {
            let path = change.path();
            let seen = match (change.kind(), witness.replaced(path)) {
                (ChangeKind::Deleted, _) => continue,
                (ChangeKind::Appended, _) => Seen::Length(change.offset.unwrap_or(0)),
                (_, Some(replaced)) => Seen::Content(replaced),
                (_, None) => Seen::Nothing,
            };
            let before = self.compare(step, path, seen, &contents);
            let known = match witness.appended() {
                Some(bytes) => Known::appended(change, bytes, before, event, moment),
                None => {
                    let bytes =
                        departed.remove(&event).or_else(|| contents.get(&change.content, path));
                    Known::put(change, bytes, event, moment)
                }
            };
            self.known.insert(absolute(path), known.hidden_if(contents.holds_secret));
        }
        for change in changes {
            let has_diff = self.with_diffs && change.kind() != ChangeKind::Moved;
            let diff = has_diff.then(|| contents.diff(change)).filter(|it| it.starts_with("---"));
            self.events.push(FileEvent { diff, ..event_of_change(step, change) });
        }
    }

    fn add_other(&mut self, step: &Step, lineage: &Lineage) {
        let mut paths = step.paths(&*self.inspector.store);
        paths.sort_unstable();
        paths.dedup();
        let changes = step.witness.as_ref().map(FileWitness::changes);
        let changes = changes.as_ref().map_or(&[][..], |all| all.changes());
        let mut told = HashSet::new();
        for path in paths {
            let absolute = Path::new(step.root()).join(&path);
            let is_followed = lineage.of(&absolute).is_some_and(|line| self.wanted.contains(&line));
            if !is_followed && !self.is_asked_for(&absolute) {
                continue;
            }
            if step.reach == Reach::Lost {
                self.known.remove(&absolute);
                if step.state == State::Unknown {
                    continue; // It was told when it became so.
                }
            }
            let is_at_path = |change: &FileChange| paths_of(step, change).any(|it| it == absolute);
            match changes.iter().position(is_at_path) {
                Some(at) if told.insert(at) => {
                    self.events.push(event_of_change(step, &changes[at]))
                }
                Some(_) => {}
                None => self.events.push(event(step, &path, &format!("changed {path}"))),
            }
        }
    }

    /// Takes what is known of a path, and returns it if it is what the operation found.
    fn compare(
        &mut self,
        step: &Step,
        path: &str,
        seen: Seen<'_>,
        contents: &Contents<'_>,
    ) -> Option<Known> {
        let absolute = Path::new(step.root()).join(path);
        let known = self.known.remove(&absolute)?;
        let Some(kind) = known.mismatch(seen) else { return Some(known) };
        let found = || match seen {
            Seen::Content(content) => contents.get(content, path),
            Seen::Length(_) | Seen::Nothing => None,
        };
        self.note_outside_change(absolute, &known, kind, Some(step.at), found);
        None
    }

    fn note_outside_change(
        &mut self,
        path: PathBuf,
        known: &Known,
        kind: MismatchKind,
        noticed_at: Option<Timestamp>,
        found: impl FnOnce() -> Option<Vec<u8>>,
    ) {
        let diff = || {
            let old = if kind == MismatchKind::Unexpected { None } else { Some(known.bytes()?) };
            let new = if kind == MismatchKind::Missing { None } else { Some(found()?) };
            Some(diff::unified(&known.name, old, new.as_deref()))
        };
        let diff = self.with_diffs.then(diff).flatten();
        let name = known.name.rsplit('/').next().unwrap_or_default();
        let (command_count, commands) =
            self.commands.since(&*self.inspector.store, known.moment, name);
        let change = OutsideChange { path, kind, noticed_at, diff, command_count, commands };

        // A move speaks for two paths, and is told again if both were changed.
        let event = &mut self.events[known.event];
        match event.outside_change {
            None => event.outside_change = Some(change),
            Some(_) => {
                let again = FileEvent { outside_change: Some(change), ..event.clone() };
                self.events.push(again);
            }
        }
    }

    /// Compares the last that is known with the disk.
    pub(super) fn finish(mut self) -> Vec<FileEvent> {
        let mut known: Vec<_> = std::mem::take(&mut self.known).into_iter().collect();
        known.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let inspector = self.inspector;
        let mut differing = Vec::new();
        for (path, known) in known {
            if let Some(kind) = inspector.mismatch(&known.expected, &path) {
                differing.push((path, known, kind));
            }
        }
        if !differing.is_empty() {
            // If the log is damaged, the second pass has said so.
            let later = inspector.changes_after(self.cursor).unwrap_or_default();
            differing.retain(|(path, ..)| !later.may_explain(path));
        }
        for (path, known, kind) in differing {
            let found = || inspector.read_file(&path);
            self.note_outside_change(path.clone(), &known, kind, None, found);
        }
        self.events
    }
}
