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
use super::{FileEvent, FileHistory, OutsideChange};
use crate::effects::files::{ChangeKind, FileChange, FileWitness, diff};
use crate::error::{IoContext as _, Result};
use crate::inspect::{Inspector, MismatchKind, Query, is_obsolete};
use crate::operation::{Event, State, mask_text};

impl Inspector {
    /// What file effects did to `path`, or to anything below it, and what they were kept from
    /// doing. It follows each file that was ever there through its moves, earlier and later, and
    /// marks the changes that were made outside the journal. It reads the whole log.
    ///
    /// `query` chooses among the events by their operations. A [status](Query::status) stands for
    /// the states that it occurs in.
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
    /// If `path` is empty. Trouble with the journal is no error: see [`FileHistory::damage`].
    pub fn file_history(&self, path: impl AsRef<Path>, query: &Query) -> Result<FileHistory> {
        self.trace(path.as_ref(), query, false)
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
        self.trace(path.as_ref(), query, true)
    }

    fn trace(&self, path: &Path, query: &Query, with_diffs: bool) -> Result<FileHistory> {
        let mut trail = Trail::new(self, self.spellings(path)?, with_diffs);
        // The period applies to events, and an outside change may fall within it when the
        // operation before it does not.
        let mut timeless = query.clone();
        let period = std::mem::take(&mut timeless.period);

        let (store, mut steps, mut lineage) = (&*self.store, Steps::default(), Lineage::default());
        let mut survey = self.survey(&timeless, |entry| {
            if let Ok(Some(step)) = steps.add(store, entry) {
                trail.spot(&step, &mut lineage);
            }
        });
        (steps, lineage) = Default::default();
        let mut pruned_until = None;
        for entry in self.entries() {
            let step = entry.and_then(|entry| {
                trail.commands.add(&entry);
                if entry.is_restatement() {
                    trail.known.clear(); // What is gone may have changed any file.
                }
                if let [Event::Pruned(_)] = entry.events[..] {
                    pruned_until = pruned_until.max(Some(entry.at));
                }
                steps.add(store, &entry).or_else(|error| match is_obsolete(store, &entry) {
                    true => Ok(None),
                    false => Err(error),
                })
            });
            match step {
                Ok(step) => step.iter().for_each(|step| trail.add(step, &mut lineage)),
                Err(error) => {
                    trail.known.clear();
                    survey.note_error(error);
                }
            }
        }
        steps.finish().iter().for_each(|step| trail.add(step, &mut lineage));

        let mut events = trail.finish();
        events.retain(|event| {
            let outside = event.outside_change.as_ref();
            let end = outside.map_or(event.at, |it| it.noticed_at.unwrap_or_else(Timestamp::now));
            period.overlaps(event.at, end) && survey.entries(survey.key(&event.id)).is_some()
        });
        events.sort_by_key(|event| event.at);
        Ok(FileHistory { events, pruned_until, damage: survey.errors.into_iter().next() })
    }

    /// The journal records paths without links, but it may be a copy from a machine with other
    /// links, and a link can itself be moved or deleted.
    fn spellings(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let typed = std::path::absolute(path).doing("find", path)?;
        let real = |path| self.disk.real_path(path).ok();
        let link = typed.parent().and_then(real).zip(typed.file_name());
        let others = [real(&typed), link.map(|(folder, name)| folder.join(name))];
        Ok(others.into_iter().flatten().chain([typed.clone()]).collect())
    }
}

struct Trail<'a> {
    inspector: &'a Inspector,
    spellings: Vec<PathBuf>,
    with_diffs: bool,
    wanted: HashSet<Line>,
    known: HashMap<PathBuf, Known>,
    commands: Commands,
    events: Vec<FileEvent>,
}

impl<'a> Trail<'a> {
    fn new(inspector: &'a Inspector, spellings: Vec<PathBuf>, with_diffs: bool) -> Self {
        let (wanted, known, commands, events) = Default::default();
        Self { inspector, spellings, with_diffs, wanted, known, commands, events }
    }

    fn is_asked_for(&self, path: &Path) -> bool {
        self.spellings.iter().any(|asked| path.starts_with(asked))
    }

    /// The first pass.
    fn spot(&mut self, step: &Step, lineage: &mut Lineage) {
        let Some(witness) = step.witness.as_ref().filter(|_| step.reach == Reach::Applied) else {
            return;
        };
        let changes = witness.changes();
        let lines = lineage.apply(step.root(), changes.changes());
        for (change, line) in changes.changes().iter().zip(lines) {
            if paths_of(step, change).any(|path| self.is_asked_for(&path)) {
                self.wanted.insert(line);
            }
        }
    }

    /// The second pass.
    fn add(&mut self, step: &Step, lineage: &mut Lineage) {
        match (&step.witness, step.reach) {
            (Some(witness), Reach::Applied) => self.add_applied(step, witness, lineage),
            _ => self.add_other(step, lineage),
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
            self.known.insert(absolute(path), known);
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
    fn finish(mut self) -> Vec<FileEvent> {
        let mut known: Vec<_> = std::mem::take(&mut self.known).into_iter().collect();
        known.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        for (path, known) in known {
            let inspector = self.inspector;
            if let Some(kind) = inspector.mismatch(&known.expected, &path) {
                let found = || inspector.read_file(&path);
                self.note_outside_change(path.clone(), &known, kind, None, found);
            }
        }
        self.events
    }
}

fn paths_of(step: &Step, change: &FileChange) -> impl Iterator<Item = PathBuf> {
    change.moved_from().into_iter().chain([change.path()]).map(|it| Path::new(step.root()).join(it))
}

fn event_of_change(step: &Step, change: &FileChange) -> FileEvent {
    FileEvent {
        change: Some(change.kind()),
        from: change.moved_from().map(|from| Path::new(step.root()).join(from)),
        ..event(step, change.path(), &change.to_string())
    }
}

fn event(step: &Step, path: &str, deed: &str) -> FileEvent {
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
