//! How identical calls are named, and found again.
//!
//! They form a series, `PREFIX:TOOL:CALL-SCOPE:1`, `…:2` and so on, without gaps. So every process,
//! before or after a restart, finds the same latest one. `CALL` and `SCOPE` are hashes that leave
//! out secrets, because IDs are never masked. Calls that differ only in a secret thus share a
//! series, and their [`Origin`](crate::model::Origin) tells them apart.

use super::record::Record;
use super::{RepeatGuard, Unnamed};
use crate::error::Result;
use crate::model::{Digest, Fingerprint, OperationId, Tag};
use crate::store::{Detail, LockGuard, LockName, Store};

/// How many calls with other secrets are searched beyond the retry window.
const MOST_SEARCHED: u64 = 32;

pub(super) struct Series<'a> {
    store: &'a (dyn Store + 'static),
    /// An ID without its number.
    stem: String,
}

impl RepeatGuard {
    /// The start of the IDs of a call's twins: the same call to the same server by the same user,
    /// in any scope.
    pub(super) fn prefix_of_twins(&self, call: &Unnamed<'_>) -> String {
        let masked = call.request.secrets.clone().mask_args_if_needed(call.plain_args);
        let args = masked.as_ref().unwrap_or(call.plain_args);
        let hash = Fingerprint::new(call.tool, args, &self.0.server_and_user);
        format!("{}:{:.16}-", self.prefix_of(call.tool), Digest::of(hash.as_str().as_bytes()))
    }

    pub(super) fn series(&self, prefix_of_twins: &str) -> Series<'_> {
        let stem = format!("{prefix_of_twins}{}", self.0.scope_in_ids);
        Series { store: self.0.journal.store(), stem }
    }

    /// The series in which journals of the first release keep this call. It has no scope.
    pub(super) fn unscoped_series(&self, call: &Unnamed<'_>) -> Result<Series<'_>> {
        let server = self.0.server_and_user[0].as_str().unwrap_or_default();
        let content = Fingerprint::new(call.tool, call.args, &serde_json::Value::Null);
        let hash = content.idempotency_key(&OperationId::new(server).or(OperationId::new("?"))?);
        let stem = format!("{}:{hash:.24}", self.prefix_of(call.tool));
        Ok(Series { store: self.0.journal.store(), stem })
    }
}

impl<'a> Series<'a> {
    /// The series that `id` belongs to.
    pub(super) fn of(store: &'a (dyn Store + 'static), id: &OperationId) -> Self {
        let stem = id.as_str().rsplit_once(':').map_or(id.as_str(), |(stem, _)| stem);
        Self { store, stem: stem.to_owned() }
    }

    pub(super) fn id(&self, number: u64) -> Result<OperationId> {
        OperationId::new(&format!("{}:{number}", self.stem))
    }

    pub(super) fn contains(&self, id: &OperationId) -> bool {
        id.as_str().rsplit_once(':').is_some_and(|(stem, _)| stem == self.stem)
    }

    /// A call holds this from when it is judged until its reply is on record.
    pub(super) fn try_lock(&self) -> Result<Option<Box<dyn LockGuard>>> {
        self.store.try_lock(&[LockName::Operation(&self.id(0)?)])
    }

    pub(super) fn is_locked(&self) -> Result<bool> {
        self.store.is_locked(LockName::Operation(&self.id(0)?))
    }

    /// How many calls it has. It doubles its guess until that is too high, and then bisects.
    pub(super) fn len(&self) -> Result<u64> {
        let (mut present, mut absent) = (0, None);
        loop {
            let probe = match absent {
                None => (2 * present).max(1),
                Some(absent) if absent - present > 1 => present + (absent - present) / 2,
                Some(_) => return Ok(present),
            };
            match self.store.load(&self.id(probe)?, Detail::State)?.0.is_empty() {
                false => present = probe,
                true => absent = Some(probe),
            }
        }
    }

    /// The latest of the first `len` calls that may be `call`. One that was pruned may be any.
    pub(super) fn latest(&self, len: u64, call: &Unnamed<'_>, tag: Tag) -> Result<Option<Record>> {
        for number in (1..=len).rev() {
            let Some(record) = Record::load(self.store, &self.id(number)?)? else { continue };
            if record.origin().is_none_or(|origin| origin.call == tag) {
                return Ok(Some(record));
            }
            if len - number >= MOST_SEARCHED && record.is_older_than(call.traits.retry_window) {
                break;
            }
        }
        Ok(None)
    }
}
