//! Makes a damaged journal usable again, without reading a loss as "it did not happen".
//!
//! The order is what makes it safe under a crash. The damaged files are copied aside. A new last
//! segment, which appears whole or not at all, records the gaps and restates each operation that
//! they could have changed. Only then are the index and the damaged segments, which are the
//! evidence of those gaps, replaced.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::home::{Home, MARK};
use super::index::{Index, Row};
use super::log::{Bookmark, Place, Reader, Segments, Survey, identify};
use super::recent::Recent;
use super::{LocalStore, Mode, Settings, blobs, replaced};
use crate::error::{Error, ErrorKind, IoContext, Result, unless_damaged};
use crate::model::triage::{self, Losses, LostChange, Survivor};
use crate::model::{Entry, Event, Gap, GrantEvent, OperationId, State};
use crate::store::locks::{Locks, Role};
use crate::store::{Detail, Store as _};
use crate::sys::{Access, Disk};

/// What a repair did.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Findings {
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
) -> Result<Findings> {
    let open = || LocalStore::open(disk, path, &Settings { mode: Mode::Existing, ..*settings });
    // What a crash alone leaves, in the log or in the index, is no damage, and opening deals with it.
    let opens = unless_damaged(open())?.is_some();
    let home = Home::open(disk, path, &Settings { mode: Mode::Repair, ..*settings })?;
    let locks = Arc::new(Locks::open(Some(&*home.dir), &home.path, Access::ReadWrite)?);
    let is_backup = replaced::is_backup(&home)?;
    if is_backup && !accept_loss {
        return Err(replaced::loss_not_accepted(path));
    }
    let mut findings = match locks.try_become(Role::Writer)? {
        Some(_alone) => {
            let _not_being_copied = locks.exclude_backups()?;
            DamagedLog::examine(&home, settings)?.mend(accept_loss, now)?
        }
        // Accepting a backup's loss only appends, so the programs that wait for it need not stop.
        None if is_backup && opens => Findings::default(),
        None => {
            let message = "the journal cannot be repaired while a program has it open for writing";
            let hint = "stop the programs that use it, and try again";
            return Err(Error::new(ErrorKind::Busy, message, hint));
        }
    };
    // Proves that it opens, and moves the mark past the restatements.
    let store = open()?;
    store.load(&OperationId::of_repairs(), Detail::State)?;
    if is_backup {
        store.accept_loss(now, &mut findings)?;
    }
    Ok(findings)
}

/// The entry that ends some grants of a session, if there are any.
pub(super) fn revocations(
    session: &OperationId,
    now: Timestamp,
    grants: Vec<String>,
) -> Option<Entry> {
    let events =
        Vec::from_iter(grants.into_iter().map(|grant| Event::Grant(GrantEvent::Revoked { grant })));
    (!events.is_empty())
        .then(|| Entry::plain(session.clone(), now, Some(State::Authorized), events))
}

struct DamagedLog<'a> {
    home: &'a Home,
    segments: Arc<Segments>,
    /// Whether the log has the record that the index goes up to, and the others where it says.
    index_fits: bool,
    survey: Survey,
    /// Where the intact entries lie.
    intact: Recent,
    /// The changes that the index lists, and the log no longer has.
    listed: HashMap<OperationId, Vec<LostChange>>,
}

impl<'a> DamagedLog<'a> {
    fn examine(home: &'a Home, settings: &Settings) -> Result<Self> {
        let segments = Arc::new(home.segments(Access::ReadWrite)?);
        let marked = home.mark(Uuid::nil(), Access::Read)?.testimony();
        let marked = marked.doing("read", &home.path.join(MARK))?;
        let journal = identify(&segments, marked.map(|(owner, _)| owner))?;
        let journal = journal.unwrap_or_else(Uuid::now_v7);
        let (index, checkpoint) = Index::open(&*home.dir, journal).ok().flatten().unzip();
        let indexed = checkpoint.map_or_else(Bookmark::default, |checkpoint| checkpoint.last);

        let (_, durable) = marked.filter(|(owner, _)| *owner == journal).unwrap_or_default();
        let mut intact = Recent::default();
        let visit = |place, head| intact.add_head(place, head);
        let mut survey = Survey::of(
            &segments,
            journal,
            (durable, indexed),
            settings.sizes.first_segment,
            visit,
        )?;

        let (mut listed, mut moved) = (HashMap::new(), BTreeMap::new());
        let note_losses = |row: Row| {
            moved.extend(moved_changes(&row, &intact).map(|place| (place.segment, place)));
            let lost = lost_changes(&row, &intact);
            listed.extend((!lost.is_empty()).then_some((row.id, lost)));
            Ok(())
        };
        if index.is_none_or(|index| index.visit_rows(indexed.place.seq, note_losses).is_err()) {
            survey.gaps.iter_mut().for_each(|gap| gap.blind = true);
        }
        let mut index_fits = unless_damaged(Reader::after(segments.clone(), indexed))?.is_some();
        // A record is found again if its segment was rewritten, but not if the original came back.
        for place in moved.into_values() {
            index_fits &= unless_damaged(segments.read_record::<Entry>(place))?.is_some();
        }
        let mut wreck = Self { home, segments, index_fits, survey, intact, listed };
        // A repair that was cut short has already answered for its gaps.
        for (_, entry) in wreck.survivors(&OperationId::of_repairs())? {
            if let [Event::Repaired { gaps, .. }] = &entry.events[..] {
                wreck.survey.gaps.retain(|gap| !gaps.iter().any(|known| known.contains(gap)));
            }
        }
        Ok(wreck)
    }

    fn mend(self, accept_loss: bool, now: Timestamp) -> Result<Findings> {
        let mut findings = Findings { gaps: self.survey.gaps.clone(), ..Findings::default() };
        let mut entries = Vec::new();
        for id in self.intact.places.keys().chain(self.listed.keys()).collect::<BTreeSet<_>>() {
            entries.extend(self.restate(id, now, &mut findings)?);
        }
        findings.was_damaged = !(self.index_fits
            && entries.is_empty()
            && findings.gaps.is_empty()
            && self.survey.flawed.is_empty());
        if !findings.was_damaged {
            return Ok(findings);
        }
        if !accept_loss && let Some(gap) = findings.gaps.iter().find(|gap| gap.blind) {
            return Err(not_accepted(gap, findings.unknown.len()));
        }
        let kept = self.survey.set_aside(&self.segments)?;
        findings.kept = kept.iter().map(|name| self.segments.path().join(name)).collect();
        let repaired = vec![Event::Repaired { gaps: findings.gaps.clone(), kept }];
        entries.push(Entry::plain(OperationId::of_repairs(), now, Some(State::Done), repaired));

        let (mut successor, mut seq) = self.survey.successor;
        for entry in &entries {
            seq = seq.next();
            successor.add(seq, entry);
        }
        self.segments.install(&successor)?;
        self.home.remove_index()?;
        for replacement in &self.survey.replacements {
            self.segments.install(replacement)?;
        }
        Ok(findings)
    }

    /// The entry that puts right what is on record under `id`, if anything needs to be.
    fn restate(
        &self,
        id: &OperationId,
        now: Timestamp,
        findings: &mut Findings,
    ) -> Result<Option<Entry>> {
        let survivors = self.survivors(id)?;
        let losses = Losses {
            gaps: &self.survey.gaps,
            listed: self.listed.get(id).map_or(&[], Vec::as_slice),
        };
        if id.is_internal() {
            let grants = triage::doubtful_grants(&survivors, losses);
            findings.revoked_grants.extend_from_slice(&grants);
            return Ok(revocations(id, now, grants));
        }
        match triage::untouched(&survivors, losses) {
            Some(op_state) if !op_state.is_open() || self.has_its_blobs(&survivors)? => {
                return Ok(None);
            }
            Some(_) | None => {}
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
            Ok(so_far && blobs::read_if_intact(self.home, blob)?.is_some())
        })
    }
}

fn lost_changes(row: &Row, intact: &Recent) -> Vec<LostChange> {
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

/// Where the index has those changes that the log has elsewhere.
fn moved_changes<'a>(row: &'a Row, intact: &'a Recent) -> impl Iterator<Item = Place> + 'a {
    let intact = intact.places.get(&row.id).map_or(&[][..], |places| &places.changes);
    let is_moved = |listed: &Place| {
        intact.iter().any(|other| other.place.seq == listed.seq && other.place != *listed)
    };
    row.changes.iter().map(|change| change.place).filter(is_moved)
}

fn not_accepted(gap: &Gap, unknown: usize) -> Error {
    Error::new(
        ErrorKind::LossNotAccepted,
        format!(
            "the log has lost what lay {gap}, and nothing says which operations that was about. Any \
             that had no other record would be forgotten, and run again if it were repeated; \
             {unknown} more would become unknown. Nothing was changed"
        ),
        "`journal repair --accept-loss` keeps all that can be read; an older copy put in its place would forget all that came since",
    )
}
