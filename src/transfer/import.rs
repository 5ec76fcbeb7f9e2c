//! Adds the operations in another journal's export to this journal.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Seek};

use serde::Serialize;

use super::export::{BlobRefs, tracked_changes, undo_copies};
use super::reader::{ExportIndex, Line, LineReader, StateChange, change};
use crate::Loss;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::journal::Journal;
use crate::model::{Context, Digest, Entry, Event, OperationId, PauseStatus, Payload};
use crate::progress;
use crate::store::{
    BackupMarker, Commit, Detail, LockGuard, LockName, Store, Version, fits_inline,
};
use crate::sys::now;

/// What [`Journal::import`] did. Its JSON is what `journal import --json` prints.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Imported {
    operations: u64,
    present: u64,
    results_masked: u64,
    conflicts: Vec<String>,
}

impl Imported {
    /// How many operations this call added, or brought up to date.
    pub fn operations(&self) -> u64 {
        self.operations
    }

    /// How many operations were in this journal already.
    pub fn present(&self) -> u64 {
        self.present
    }

    /// How many results were left out because the export had masked them. Those operations are
    /// replayed without a value.
    pub fn results_masked(&self) -> u64 {
        self.results_masked
    }

    /// The IDs that have a different history in this journal. They were left unchanged.
    pub fn conflicts(&self) -> &[String] {
        &self.conflicts
    }
}

impl Journal {
    /// Adds the operations that [`Inspector::export`](crate::Inspector::export) or
    /// [`export_unmasked`](crate::Inspector::export_unmasked) wrote, so that none of them runs
    /// again here. Pauses are imported, and grants are not. Importing again finishes an interrupted import, or adds
    /// what is new.
    ///
    /// A masked export leaves out the fingerprint of a call that held a secret or was pruned. Any
    /// later call under such an ID is a [conflict](crate::Outcome::Conflict), if the call is done.
    ///
    /// New effects are [paused](crate::Pause) from its first write until it has finished, since some
    /// IDs are not protected yet. So they stay paused after an interruption.
    ///
    /// ```
    /// use action_journal::{Inspector, Journal, Operation, Outcome};
    /// # let (first, second) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// let (old, new) = (Journal::open(first.path())?, Journal::open(second.path())?);
    /// let refund = Operation::new("refund:order-17", "refund", &5000)?;
    /// assert_eq!(old.run(refund.clone(), |_| Ok(1))?.name(), "done");
    ///
    /// let mut export = Vec::new();
    /// Inspector::of(&old)?.export_unmasked(&mut export)?;
    /// assert_eq!(new.import(std::io::Cursor::new(export))?.operations(), 1);
    /// assert!(matches!(new.run::<u32>(refund, |_| unreachable!())?, Outcome::Done(_)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the export is incomplete or altered, or masks part of an ID
    /// or of an unsettled operation. [`ErrorKind::LossNotAccepted`] if it is the export of a
    /// [backup](crate::Inspector::backup) whose loss nobody had accepted. Nothing is written in
    /// these cases. Also if the journal cannot be used.
    pub fn import(&self, export: impl Read + Seek) -> Result<Imported> {
        CheckedExport::new(export, Loss::Refuse)?.import_into(self)
    }
}

/// An export that has been read to its end and found complete.
pub(crate) struct CheckedExport<R> {
    lines: LineReader<R>,
    index: ExportIndex,
    start: u64,
}

struct Importer<'a, R> {
    engine: &'a Engine,
    store: &'a (dyn Store + 'static),
    export: CheckedExport<R>,
    /// The operations that are being added.
    adding: HashMap<OperationId, Progress>,
    /// The operation whose state was changed last.
    last_changed: Option<OperationId>,
    settings: HashSet<Digest>,
    imported: Imported,
}

struct Progress {
    /// How many of the operation's state changes the journal has already.
    to_skip: usize,
    version: Version,
}

impl<R: Read + Seek> CheckedExport<R> {
    pub(crate) fn new(export: R, loss: Loss) -> Result<Self> {
        let mut lines = LineReader::new(export)?;
        let (start, index) = (lines.offset, ExportIndex::of(&mut lines)?);
        match index.backup {
            Some(backup) if loss != Loss::Accept => Err(loss_not_accepted(backup)),
            _ => Ok(Self { start, index, lines }),
        }
    }

    pub(crate) fn import_into(self, journal: &Journal) -> Result<Imported> {
        let (adding, last_changed, settings, imported) = Default::default();
        let (engine, store) = (&journal.engine, journal.store());
        Importer { engine, store, export: self, adding, last_changed, settings, imported }.run()
    }
}

impl<R: Read + Seek> Importer<'_, R> {
    fn run(mut self) -> Result<Imported> {
        let (mut next, mut pauses) = (self.export.start, Vec::new());
        loop {
            self.export.lines.seek(next)?;
            let Some(line) = self.export.lines.next()? else { break };
            let offset = std::mem::replace(&mut next, self.export.lines.offset);
            match line {
                Line::Entry(entry, _) if entry.op.is_of_pauses() => {
                    pauses = entry.pauses().to_vec()
                }
                Line::Entry(entry, is_masked) => self.add(*entry, offset, is_masked)?,
                _ => {}
            }
            progress::report("importing", next, self.export.index.end);
        }
        if let Some(id) = &self.last_changed {
            self.store.load(id, Detail::State)?; // This makes it durable, and all before it.
        }
        self.end_pause(pauses)?;
        Ok(self.imported)
    }

    fn begin_pause(&self) -> Result<()> {
        let (reason, import) =
            (Some(PauseStatus::OF_IMPORT.to_owned()), Some(self.export.index.name));
        let pause = PauseStatus { tool: None, user: None, reason, since: now().wall, import };
        let add = |in_force: &mut Vec<PauseStatus>| {
            if in_force.iter().all(|other| other.import != import) {
                in_force.push(pause.clone());
            }
        };
        self.engine.change_pauses(&Context::default(), None, add).map(drop)
    }

    /// It also pauses what was paused in the export, unless a person has lifted that very pause here.
    fn end_pause(&self, mut pauses: Vec<PauseStatus>) -> Result<()> {
        let (known, _) = self.store.load(&OperationId::of_pauses(), Detail::State)?;
        pauses.retain(|pause| !known.iter().any(|entry| entry.pauses().contains(pause)));
        let change = |in_force: &mut Vec<PauseStatus>| {
            in_force.retain(|ours| pauses.iter().all(|theirs| !ours.yields_to(theirs)));
            in_force.extend_from_slice(&pauses);
            in_force.retain(|it| !it.import.is_some_and(|of| self.export.index.name.covers(of)));
        };
        self.engine.change_pauses(&Context::default(), None, change).map(drop)
    }

    fn add(&mut self, mut entry: Entry, offset: u64, is_masked: bool) -> Result<()> {
        let id = entry.op.clone();
        if self.export.index.operations.get(&id).is_some_and(|op| op.offset == offset) {
            self.compare(&id)?;
        }
        let Some(progress) = self.adding.get_mut(&id) else { return Ok(()) };
        if progress.to_skip > 0 {
            progress.to_skip -= usize::from(entry.state.is_some());
            return Ok(());
        }
        let version = progress.version;
        if is_masked {
            self.imported.results_masked += drop_results(&mut entry);
        }
        let _held = self.put_blobs(&mut entry)?;
        let appended = self.store.append(&entry, version, Commit::Written)?;
        let version = appended.ok_or_else(|| in_use(&id))?;
        if entry.state.is_some() {
            self.adding.insert(id.clone(), Progress { to_skip: 0, version });
            self.last_changed = Some(id);
        }
        Ok(())
    }

    /// Decides whether the operation is present already, has more to add, or conflicts.
    fn compare(&mut self, id: &OperationId) -> Result<()> {
        let (theirs, (entries, version)) =
            (&self.export.index.operations[id].changes, self.store.load(id, Detail::State)?);
        let ours: Vec<StateChange> = entries.iter().filter_map(change).collect();
        if theirs.last().is_some_and(|last| ours.contains(last)) {
            self.imported.present += 1;
            return Ok(());
        }
        let shared =
            ours.last().map_or(Some(0), |last| Some(theirs.iter().position(|it| it == last)? + 1));
        match shared {
            Some(to_skip) => {
                if self.adding.is_empty() {
                    self.begin_pause()?;
                }
                self.adding.insert(id.clone(), Progress { to_skip, version });
                self.imported.operations += 1;
            }
            None => self.imported.conflicts.push(id.as_str().to_owned()),
        }
        Ok(())
    }

    /// Stores the entry's blobs. The returned lock keeps a prune from removing them before the
    /// entry is appended.
    fn put_blobs(&mut self, entry: &mut Entry) -> Result<Option<Box<dyn LockGuard>>> {
        let (BlobRefs { mut payloads, mut settings }, id) = (BlobRefs::of(entry), entry.op.clone());
        payloads.extend(tracked_changes(entry));
        settings.retain(|digest| self.settings.insert(*digest));
        let is_large =
            |payload: &&mut Payload| matches!(payload, Payload::Json(value) if !fits_inline(value));
        let has_witness = !entry.claims.is_empty();
        let large: Vec<_> =
            entry.events.iter_mut().flat_map(Event::payloads).filter(is_large).collect();
        if payloads.is_empty() && settings.is_empty() && large.is_empty() && !has_witness {
            return Ok(None);
        }
        let held = self.store.try_lock(&[LockName::Operation(&id)])?.ok_or_else(|| in_use(&id))?;
        for payload in large {
            *payload = self.store.put(&id, &*self.store.get_value(payload)?)?;
        }
        payloads.iter().chain(&settings).try_for_each(|&blob| self.copy(&id, blob))?;
        settings.iter().try_for_each(|&blob| self.store.keep_blob(blob))?;
        undo_copies(self.store, entry)?.into_iter().try_for_each(|blob| self.copy(&id, blob))?;
        Ok(Some(held))
    }

    /// Copies a blob if the export has it. A masked export has none.
    fn copy(&mut self, owner: &OperationId, blob: Digest) -> Result<()> {
        let Some(&offset) = self.export.index.blobs.get(&blob) else { return Ok(()) };
        self.store.put_blob(owner, &mut self.export.lines.blob_at(offset)?).map(drop)
    }
}

/// A masked result must not be replayed as if it were the real one. Returns how many there were.
fn drop_results(entry: &mut Entry) -> u64 {
    let dropped = entry.events.iter_mut().filter_map(|event| match event {
        Event::Done { result: result @ Some(_), reason, .. } => {
            *reason = Some("its result was masked in the export that it came from".to_owned());
            result.take()
        }
        Event::Salvaged(salvage) => salvage.result.take(),
        _ => None,
    });
    dropped.count() as u64
}

fn loss_not_accepted(backup: BackupMarker) -> Error {
    Error::new(
        ErrorKind::LossNotAccepted,
        format!(
            "the exported journal is {backup}. Those operations would run again if they were \
             repeated, so nothing was imported"
        ),
        "export the original if it still exists. Otherwise drain the queues that could repeat \
         those calls, then use `journal import --accept-loss`. In Rust, call `OpenOptions::repair` \
         on the backup with `Loss::Accept`, and export it again",
    )
}

fn in_use(id: &OperationId) -> Error {
    let message = format!("another caller is using {id} while it is being imported");
    Error::new(ErrorKind::InProgress, message, "stop the journal's other users, and import again")
}
