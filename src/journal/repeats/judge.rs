//! Finds the earlier calls that a call may be a retry of, and asks the table about each.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::record::Record;
use super::series::Series;
use super::{RepeatGuard, Turn, Unnamed, elapsed};
use crate::effects::liveness;
use crate::error::Result;
use crate::journal::Outcome;
use crate::journal::ledger::{LockedOperation, note, now};
use crate::journal::recover::Helpers;
use crate::model::repeat_rule::{Earlier, Facts, Ruling, Seen, Writes, rule};
use crate::model::rewording::may_be_reworded;
use crate::model::{
    CallerEvent, ErrorWording, Event, Fingerprint, Liveness, OperationId, Origin, State, Tag,
};
use crate::store::{Commit, LockName, Store};
use crate::wait::WaitLimit;

/// For how long after a client has given up a call its retry is taken to want that call's result.
const JOIN_WINDOW: Duration = Duration::from_secs(30);

/// A call keeps its turn for a moment after its outcome, to record that the reply was sent. This is
/// how long the next one waits for that.
const RECEIPT_LIMIT: Duration = Duration::from_secs(1);

pub(crate) enum Judged<T> {
    /// The call is to go to the engine under this turn's ID. It comes with the arguments to use,
    /// if a person was asked about another spelling of them.
    Run(Turn, Option<Value>),
    /// The call is over, and nothing ran. With a turn, the caller's receipt of it is to be recorded.
    Answer(Outcome<T>, Option<Turn>),
    /// An identical call is under way. Judge it again after a pause, or give this answer.
    Wait(Outcome<T>),
    /// The same, but the call is to get the result of this operation.
    Joining(OperationId, Outcome<T>),
}

/// How an earlier call is related to this one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Relation {
    Identical,
    /// The same call in another scope, or in one that is not on record. Nothing of it may be shown.
    Twin,
    /// Its arguments differ in their wording.
    Reworded,
}

struct Judge<'a> {
    guard: &'a RepeatGuard,
    store: &'a (dyn Store + 'static),
    call: &'a Unnamed<'a>,
    origin: Origin,
    prefix_of_twins: String,
    series: Series<'a>,
}

impl RepeatGuard {
    /// It does not wait for another call to end, but it may ask the call's reconciler.
    pub(crate) fn judge<T: DeserializeOwned>(&self, call: &Unnamed<'_>) -> Result<Judged<T>> {
        let (store, scope, client) = (self.0.journal.store(), self.0.scope, self.0.client);
        let within = serde_json::json!([scope, call.request.declaration]);
        let identity = Fingerprint::new(call.tool, call.plain_args, &within);
        let tag = Tag::new(store.journal_id().as_bytes(), identity.as_str());
        let origin = Origin { scope, call: tag, client, harmless: call.traits.is_harmless };
        let prefix_of_twins = self.prefix_of_twins(call);
        let series = self.series(&prefix_of_twins);
        Judge { guard: self, store, call, origin, prefix_of_twins, series }.judge()
    }
}

impl Judge<'_> {
    fn judge<T: DeserializeOwned>(mut self) -> Result<Judged<T>> {
        let wait_limit = WaitLimit::new(RECEIPT_LIMIT);
        let (held, len, mut latest) = loop {
            let (held, len) = (self.series.try_lock()?, self.series.len()?);
            let latest = self.series.latest(len, self.call, self.origin.call)?;
            let is_under_way = latest.as_ref().is_some_and(|record| {
                matches!(record.op_state.state(), State::Intent | State::Executing)
            });
            if held.is_some() || is_under_way || !wait_limit.pause() {
                break (held, len, latest);
            }
        };
        let Origin { client, call, .. } = self.origin;
        self.origin.harmless |= latest.as_ref().is_some_and(|it| it.is_repeatable_by(client, call));
        if held.is_none() {
            return self.beside_another(latest, len);
        }
        let (guard, origin) = (self.guard.clone(), self.origin);
        let turn = |id: &OperationId| Turn { _lock: held, guard, id: id.clone(), origin };

        let mut is_continued = false;
        if let Some(record) = &mut latest {
            let was_done = record.op_state.state() == State::Done;
            if record.op_state.doubt().is_some() && self.ruling(record)? == Ruling::Hold {
                self.recover(record, true)?;
            }
            match self.ruling(record)? {
                // Not recorded as seen: a caller who is repeating blindly may well go on.
                _ if !was_done && record.op_state.state() == State::Done => {
                    return Ok(Judged::Answer(self.replay(record)?, None));
                }
                Ruling::Join if record.is_running => return Ok(self.joining(record)),
                Ruling::Join => {
                    return Ok(Judged::Answer(self.replay(record)?, Some(turn(&record.id))));
                }
                Ruling::Hold => return self.hold(record, Relation::Identical),
                Ruling::Continue => is_continued = true,
                Ruling::Run => {}
            }
        }
        if !self.origin.harmless
            && let Some((record, relation)) = self.other_doubt(latest.is_none())?
        {
            return self.hold(&record, relation);
        }
        match latest {
            Some(record) if is_continued => {
                Ok(Judged::Run(turn(&record.id), self.other_spelling(&record)?))
            }
            latest => {
                // The caller has moved on from whatever doubt there was.
                let open = latest.filter(|record| record.op_state.can_be_closed());
                open.map_or(Ok(()), |record| self.guard.close(&record.id))?;
                Ok(Judged::Run(turn(&self.series.id(len + 1)?), None))
            }
        }
    }

    /// Another call of the series has its turn.
    fn beside_another<T: DeserializeOwned>(
        &self,
        latest: Option<Record>,
        len: u64,
    ) -> Result<Judged<T>> {
        let Some(mut record) = latest else { return self.wait_or_pass(len) };
        record.is_running = record.op_state.state() == State::Executing;
        match self.outcome_of(&record) {
            Earlier::WithAPerson => {
                Outcome::on_record(self.store, &record.id, &record.op_state).map(Judged::Wait)
            }
            Earlier::Running => match self.ruling(&record)? {
                Ruling::Join => Ok(self.joining(&record)),
                Ruling::Hold => self.hold(&record, Relation::Identical),
                Ruling::Run | Ruling::Continue => self.wait_or_pass(len),
            },
            _ => self.wait_or_pass(len),
        }
    }

    fn wait_or_pass<T>(&self, len: u64) -> Result<Judged<T>> {
        if self.origin.harmless {
            return Ok(Judged::Run(self.guard.unique_turn(self.call.tool)?, None));
        }
        let (id, why) = (self.series.id(len.max(1))?, "an identical call is under way");
        Ok(Judged::Wait(Outcome::in_progress(&id, 0, why)))
    }

    fn joining<T>(&self, record: &Record) -> Judged<T> {
        Judged::Joining(record.id.clone(), record.still_running())
    }

    fn outcome_of(&self, record: &Record) -> Earlier {
        record.outcome_for(self.origin.client, self.call.made_at)
    }

    fn ruling(&self, record: &Record) -> Result<Ruling> {
        let (Origin { scope, call, client, harmless }, traits) = (self.origin, self.call.traits);
        let given_up_at = record.given_up_at(client);
        let facts = Facts {
            earlier: self.outcome_of(record),
            is_harmless: harmless,
            is_closed_world: traits.is_closed_world,
            holds_repeats: traits.holds_repeats,
            is_released: record.is_released_for(call),
            was_just_given_up: given_up_at
                .and_then(|at| elapsed(at, now().wall))
                .is_some_and(|age| age < JOIN_WINDOW),
            is_old: record.is_older_than(traits.retry_window),
            has_held_repeat: record.held_calls(scope).any(|held| held == call),
        };
        let ruling = rule(facts, Writes::None);
        if ruling == rule(facts, Writes::ByAnotherTool) {
            return Ok(ruling);
        }
        // A result is stale if anything was written beside it, too.
        let since = if ruling == Ruling::Join { record.began_at } else { record.ended_at.wall };
        Ok(rule(facts, self.guard.writes_since(since, record)?))
    }

    /// Finds out whether an attempt can still act, and settles it if there is evidence. The call's
    /// own reconciler looks at the call's own world, so it has no say about another scope.
    fn recover(&self, record: &mut Record, is_own: bool) -> Result<()> {
        let (request, intent) = (self.call.request, &record.op_state.intent);
        let is_same_spelling =
            intent.fingerprint == Fingerprint::new(self.call.tool, self.call.args, &intent.scope);
        let args = match (is_own, is_same_spelling, intent.masked) {
            (true, true, _) => Some(self.call.args.clone()),
            (true, false, false) => Some(self.store.get(&intent.args)?),
            (true, false, true) | (false, ..) => None,
        };
        let helpers = Helpers {
            reconciler: request.reconciler.as_ref(),
            declaration: request.declaration,
            checks: &|stored| stored,
            args: args.as_ref(),
            secrets: &request.secrets,
            abort: &request.abort,
        };
        let Some(mut locked) = LockedOperation::try_open(&self.guard.0.journal, &record.id)? else {
            record.is_running = true;
            return Ok(());
        };
        locked.recover(&helpers)?;
        *record = Record::load(self.store, &record.id)?.expect("it was on record");
        let liveness = record.op_state.doubt().map(|it| liveness(self.store, it)).transpose()?;
        record.is_running = liveness == Some(Liveness::Alive);
        Ok(())
    }

    /// A call in doubt that is not identical to this one, and holds it all the same.
    fn other_doubt(&self, is_first: bool) -> Result<Option<(Record, Relation)>> {
        if is_first && let Some(record) = self.unscoped_twin()? {
            return Ok(Some((record, Relation::Twin)));
        }
        let of_this_tool = self.guard.prefix_of(self.call.tool) + ":";
        let mut ids = self.store.open_operations(None)?;
        let since = now().wall.saturating_sub(self.call.traits.retry_window).unwrap_or_default();
        ids.extend(self.guard.missed_since(since)?);
        for id in ids.iter().filter(|id| id.as_str().starts_with(&of_this_tool)) {
            let Some(mut record) = Record::load(self.store, id)? else { continue };
            let Some(origin) = record.origin() else { continue };
            if origin.harmless
                || origin.call == self.origin.call
                || record.is_released_for(self.origin.call)
            {
                continue;
            }
            if record.op_state.state() == State::Unknown && !self.series.contains(id) {
                let series = Series::of(self.store, id);
                WaitLimit::new(RECEIPT_LIMIT).until(|| series.is_locked().map(|it| !it))?;
                record = Record::load(self.store, id)?.expect("it was on record");
            }
            record.is_running = self.store.is_locked(LockName::Operation(id))?;
            if id.as_str().starts_with(&self.prefix_of_twins) {
                if self.holds_its_twin(&mut record, origin)? {
                    return Ok(Some((record, Relation::Twin)));
                }
            } else if origin.scope == self.origin.scope && self.may_be_retried_here(&record)? {
                return Ok(Some((record, Relation::Reworded)));
            }
        }
        Ok(None)
    }

    fn unscoped_twin(&self) -> Result<Option<Record>> {
        let series = self.guard.unscoped_series(self.call)?;
        let latest = series.latest(series.len()?, self.call, self.origin.call)?;
        let Some(mut record) = latest else { return Ok(None) };
        if record.op_state.doubt().is_some() {
            self.recover(&mut record, false)?;
        }
        Ok((self.ruling(&record)? == Ruling::Hold).then_some(record))
    }

    /// A retry can come in another scope, since a token may have been rotated meanwhile.
    fn holds_its_twin(&self, record: &mut Record, origin: Origin) -> Result<bool> {
        if record.op_state.doubt().is_some() && !record.is_running {
            self.recover(record, false)?;
        }
        Ok(match self.outcome_of(record) {
            // Another client that is still waiting for its own call is not retrying it here.
            Earlier::Running => origin.client == self.origin.client || record.is_given_up(),
            Earlier::NoOutcome | Earlier::Error(ErrorWording::LostReply) => true,
            Earlier::Success(Seen::No) => !record.is_older_than(self.call.traits.retry_window),
            _ => false,
        })
    }

    /// Whether this call may be a retry of `record` in other words. That is suspected only until
    /// the caller has been told of the doubt or has gone on to other work.
    fn may_be_retried_here(&self, record: &Record) -> Result<bool> {
        let is_in_doubt = match self.outcome_of(record) {
            Earlier::Running => record.is_given_up(),
            Earlier::Success(Seen::No)
            | Earlier::NoOutcome
            | Earlier::Error(ErrorWording::LostReply) => true,
            _ => false,
        };
        let held: Vec<_> = record.held_calls(self.origin.scope).collect();
        if !is_in_doubt || record.is_older_than(self.call.traits.retry_window) {
            return Ok(false);
        }
        if !held.is_empty() {
            return Ok(held.contains(&self.origin.call));
        }
        let args = self.call.request.secrets.clone().mask_args(self.call.args);
        let since = record.given_up_at(self.origin.client).unwrap_or(record.ended_at.wall);
        Ok(may_be_reworded(&*self.store.get_value(&record.op_state.intent.args)?, &args)
            && self.guard.writes_since(since, record)? < Writes::Here)
    }

    fn hold<T: DeserializeOwned>(&self, record: &Record, relation: Relation) -> Result<Judged<T>> {
        let Origin { scope, call, .. } = self.origin;
        if record.held_calls(scope).last() != Some(call) {
            if relation != Relation::Identical {
                self.guard.note_missed(&record.id)?;
            }
            // Without it, a retry of this call could pass for new work.
            self.guard.note(&record.id, CallerEvent::Held { scope, call }, Commit::Durable)?;
            tracing::info!(id = record.id.as_str(), "held a repeat");
        }
        Ok(match self.outcome_of(record) {
            Earlier::Running => Judged::Wait(record.still_running()),
            earlier => Judged::Answer(self.guard.held(record, earlier, relation)?, None),
        })
    }

    fn replay<T: DeserializeOwned>(&self, record: &Record) -> Result<Outcome<T>> {
        let (request, journal) = (self.call.request, &self.guard.0.journal);
        let outcome = Outcome::on_record(self.store, &record.id, &record.op_state)?;
        note(journal, &record.id, &request.context, Event::Replayed)?;
        Ok(outcome.masked(&request.secrets))
    }

    /// The arguments that a person was asked about, if this call spells them differently.
    fn other_spelling(&self, record: &Record) -> Result<Option<Value>> {
        let intent = &record.op_state.intent;
        if intent.masked || self.outcome_of(record) == Earlier::NotApplied {
            return Ok(None);
        }
        let args = self.store.get_value(&intent.args)?;
        Ok((*args != *self.call.args).then(|| args.into_owned()))
    }
}
