//! Makes a damaged journal usable again, without reading a loss as "it did not happen".
//!
//! The order of the steps makes a repair safe under a crash. First the damaged files are copied
//! aside. Then a new last segment, created atomically, records the gaps and restates each operation
//! that they could have changed. The index and the damaged segments are the evidence of those gaps,
//! so they are replaced last.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::blobs;
use super::folder::{BACKUP_MARKER, JournalFolder, LOG, MARK, loss_not_accepted};
use super::handle::LocalStore;
use super::index::{Index, MemoryIndex, Row};
use super::log::{EntryReader, Reader, RepairPlan, Segments, identify};
use super::settings::{Mode, Settings};
use crate::error::{Error, ErrorKind, IoContext, Result, unless_damaged};
use crate::model::triage::{self, Losses, LostChange, Survivor};
use crate::model::{Entry, Event, Gap, OperationId, State};
use crate::store::locks::{Locks, Role};
use crate::store::loss::revocations;
use crate::store::position::{Bookmark, Place};
use crate::store::{Cursor, Detail, Store};
use crate::sys::{Access, Disk, if_present};

/// What a repair did.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct RepairReport {
    pub(crate) was_damaged: bool,
    pub(crate) was_restored: bool,
    pub(crate) gaps: Vec<Gap>,
    pub(crate) unknown: Vec<String>,
    pub(crate) done: Vec<String>,
    pub(crate) revoked_grants: Vec<String>,
    pub(crate) kept: Vec<PathBuf>,
}

pub(crate) fn repair(
    disk: &dyn Disk,
    path: &Path,
    settings: &Settings,
    accept_loss: bool,
    now: Timestamp,
) -> Result<RepairReport> {
    let open = || LocalStore::open(disk, path, &Settings { mode: Mode::Existing, ..*settings });
    // Opening cleans up what a crash left in the log or the index. That does not count as damage.
    let opens = unless_damaged(open())?.is_some();
    let folder = JournalFolder::open(disk, path, &Settings { mode: Mode::Repair, ..*settings })?;
    let locks = Arc::new(Locks::open(Some(&*folder.dir), &folder.path, Access::ReadWrite)?);
    let is_backup = folder.is_backup()?;
    if is_backup && !accept_loss {
        return Err(loss_not_accepted(path));
    }
    let mut findings = match locks.try_become(Role::Writer)? {
        Some(_alone) => {
            let _not_being_copied = locks.exclude_backups()?;
            DamagedLog::examine(&folder, settings)?.repair(accept_loss, now)?
        }
        // Accepting a backup's loss only appends, so the programs that wait for it need not stop.
        None if is_backup && opens => RepairReport::default(),
        None => {
            let message = "the journal cannot be repaired while a program has it open for writing";
            let hint = "stop the programs that use it, and try again";
            return Err(Error::new(ErrorKind::Busy, message, hint));
        }
    };
    // This proves that the journal opens, and moves the mark past the restatements.
    let store = open()?;
    store.load(&OperationId::of_repairs(), Detail::State)?;
    if is_backup {
        store.accept_loss(now, &mut findings)?;
    }
    Ok(findings)
}

impl LocalStore {
    /// Records a backup's loss as a gap, and then allows new effects. If this is interrupted, the
    /// marker is still there and it can be run again.
    fn accept_loss(&self, now: Timestamp, findings: &mut RepairReport) -> Result<()> {
        let mut sessions = BTreeSet::new();
        for item in self.scan(Cursor::default()) {
            sessions.extend(Some(item?.1.op).filter(|key| key.session().is_some()));
        }
        let (gap, revoked) = (self as &dyn Store).record_accepted_loss(&sessions, now)?;
        findings.gaps.push(gap);
        findings.revoked_grants.extend(revoked);
        // If a power cut brings the marker back, a person is only asked again.
        let removed = self.folder.dir.open_dir(LOG).and_then(|log| log.remove_file(BACKUP_MARKER));
        if_present(removed).doing("write to", &self.segments.path)?;
        findings.was_restored = true;
        Ok(())
    }
}

struct DamagedLog<'a> {
    folder: &'a JournalFolder,
    segments: Arc<Segments>,
    /// Whether the log has the checkpoint's record, and the other records where the index says.
    index_fits: bool,
    plan: RepairPlan,
    /// Where the intact entries lie.
    intact: MemoryIndex,
    /// The changes that the index lists, and the log no longer has.
    listed: HashMap<OperationId, Vec<LostChange>>,
}

impl<'a> DamagedLog<'a> {
    fn examine(folder: &'a JournalFolder, settings: &Settings) -> Result<Self> {
        let segments = Arc::new(folder.segments(Access::ReadWrite)?);
        let marked = folder.mark(Uuid::nil(), Access::Read)?.try_read();
        let marked = marked.doing("read", &folder.path.join(MARK))?;
        let journal = identify(&segments, marked.map(|(owner, _)| owner))?;
        let journal = journal.unwrap_or_else(Uuid::now_v7);
        let (index, checkpoint) = Index::open(&*folder.dir, journal, None).ok().flatten().unzip();
        let indexed = checkpoint.map_or_else(Bookmark::default, |checkpoint| checkpoint.last);

        let (_, durable) = marked.filter(|(owner, _)| *owner == journal).unwrap_or_default();
        let mut intact = MemoryIndex::default();
        let visit = |place, head| intact.add_head(place, head);
        let room = settings.sizes.first_segment;
        let mut plan = RepairPlan::of(&segments, journal, (durable, indexed), room, visit)?;

        let (mut listed, mut moved) = (HashMap::new(), BTreeMap::new());
        let note_losses = |row: Row| {
            moved.extend(moved_changes(&row, &intact).map(|place| (place.segment, place)));
            let lost = lost_changes(&row, &intact);
            listed.extend((!lost.is_empty()).then_some((row.id, lost)));
        };
        if index.is_none_or(|index| index.visit_rows(note_losses).is_err()) {
            plan.gaps.iter_mut().for_each(|gap| gap.blind = true);
        }
        let mut index_fits = unless_damaged(Reader::after(segments.clone(), indexed))?.is_some();
        // A moved record can be found in a rewritten segment, but not in a restored original.
        for place in moved.into_values() {
            index_fits &= unless_damaged(EntryReader::new(&segments).read(place))?.is_some();
        }
        let mut log = Self { folder, segments, index_fits, plan, intact, listed };
        // An interrupted repair has already dealt with the gaps that it recorded.
        for (_, entry) in log.survivors(&OperationId::of_repairs())? {
            if let [Event::Repaired { gaps, .. }] = &entry.events[..] {
                log.plan.gaps.retain(|gap| !gaps.iter().any(|known| known.contains(gap)));
            }
        }
        Ok(log)
    }

    fn repair(self, accept_loss: bool, now: Timestamp) -> Result<RepairReport> {
        let mut findings = RepairReport { gaps: self.plan.gaps.clone(), ..RepairReport::default() };
        let mut entries = Vec::new();
        for id in self.intact.places.keys().chain(self.listed.keys()).collect::<BTreeSet<_>>() {
            entries.extend(self.restate(id, now, &mut findings)?);
        }
        findings.was_damaged = !(self.index_fits
            && entries.is_empty()
            && findings.gaps.is_empty()
            && self.plan.damaged.is_empty());
        if !findings.was_damaged {
            return Ok(findings);
        }
        if !accept_loss && let Some(gap) = findings.gaps.iter().find(|gap| gap.blind) {
            return Err(not_accepted(gap, findings.unknown.len(), self.folder.has_old_index()?));
        }
        let kept = self.plan.set_aside(&self.segments)?;
        findings.kept = kept.iter().map(|name| self.segments.path.join(name)).collect();
        let repaired = vec![Event::Repaired { gaps: findings.gaps.clone(), kept }];
        entries.push(Entry::plain(OperationId::of_repairs(), now, Some(State::Done), repaired));

        let (mut successor, mut seq) = self.plan.successor;
        for entry in &entries {
            seq = seq.next();
            successor.add(seq, entry);
        }
        self.segments.install(&successor)?;
        self.folder.remove_index()?;
        for replacement in &self.plan.replacements {
            self.segments.install(replacement)?;
        }
        Ok(findings)
    }

    /// The entry that corrects the state of `id` after the losses, if it needs correcting.
    fn restate(
        &self,
        id: &OperationId,
        now: Timestamp,
        findings: &mut RepairReport,
    ) -> Result<Option<Entry>> {
        let survivors = self.survivors(id)?;
        let listed = self.listed.get(id).map_or(&[][..], Vec::as_slice);
        let losses = Losses { gaps: &self.plan.gaps, listed };
        if id.is_of_pauses() {
            return Ok(triage::lost_pause(&survivors, losses, now));
        }
        if id.is_internal() {
            let grants = triage::doubtful_grants(&survivors, losses);
            findings.revoked_grants.extend_from_slice(&grants);
            return Ok(revocations(id, now, grants));
        }
        if let Some(state) = triage::untouched(&survivors, losses)
            && (!state.is_open() || self.has_its_blobs(&survivors)?)
        {
            return Ok(None);
        }
        let salvage = triage::salvage(&survivors, losses);
        let (state, ids) = match salvage.done {
            true => (State::Done, &mut findings.done),
            false => (State::Unknown, &mut findings.unknown),
        };
        ids.push(id.as_str().to_owned());
        let entry = Entry::plain(id.clone(), now, Some(state), vec![Event::Salvaged(salvage)]);
        Ok(Some(Entry { open: state == State::Unknown, ..entry }))
    }

    fn survivors(&self, id: &OperationId) -> Result<Vec<Survivor>> {
        let places = self.intact.places.get(id).cloned().unwrap_or_default();
        let records =
            places.read(&self.segments)?.map_err(|place| self.segments.unreadable(place))?;
        Ok(records.into_iter().map(|(place, entry)| (place.seq.0, entry)).collect())
    }

    fn has_its_blobs(&self, survivors: &[Survivor]) -> Result<bool> {
        let events = survivors.iter().flat_map(|(_, entry)| &entry.events);
        let mut blobs = events.filter_map(Event::needed_blob);
        blobs.try_fold(true, |so_far, blob| {
            Ok(so_far && blobs::read_if_intact(self.folder, blob)?.is_some())
        })
    }
}

fn lost_changes(row: &Row, intact: &MemoryIndex) -> Vec<LostChange> {
    let intact = intact.places.get(&row.id).map_or(&[][..], |places| &places.changes);
    let states_before =
        [None].into_iter().chain(row.changes.iter().map(|change| Some(change.state)));
    let changes = row.changes.iter().zip(states_before);
    changes
        .filter(|(change, _)| {
            intact.binary_search_by_key(&change.place.seq, |other| other.place.seq).is_err()
        })
        .map(|(change, from)| LostChange { seq: change.place.seq.0, from, to: change.state })
        .collect()
}

/// The places in an index row whose records the log has at another place.
fn moved_changes<'a>(row: &'a Row, intact: &'a MemoryIndex) -> impl Iterator<Item = Place> + 'a {
    let intact = intact.places.get(&row.id).map_or(&[][..], |places| &places.changes);
    let is_moved = |listed: &Place| {
        intact.iter().any(|other| other.place.seq == listed.seq && other.place != *listed)
    };
    row.changes.iter().map(|change| change.place).filter(is_moved)
}

fn not_accepted(gap: &Gap, unknown: usize, has_old_index: bool) -> Error {
    let try_first = match has_old_index {
        true => {
            "first try `journal repair` of the release that wrote `index.redb`, since that file may say which. Failing that, "
        }
        false => "",
    };
    Error::new(
        ErrorKind::LossNotAccepted,
        format!(
            "the log has lost what lay {gap}, and nothing says which operations that was about. Any \
             that had no other record would be forgotten, and run again if it were repeated; \
             {unknown} more would become unknown. Nothing was changed"
        ),
        format!(
            "{try_first}`journal repair --accept-loss` keeps all that can be read; an older copy put in its place would forget all that came since"
        ),
    )
}
