//! A pack: the tombstones of several pruned operations, in one record.
//!
//! ```text
//! {"seq":9,…,"pruned":{"at":"2026-03-01T03:15:00.000000Z","kinds":[{"tool":"refund","state":"done","attempts":1}],
//!                      "rows":[[0,"refund:17","<fingerprint>",0,0],[2,"refund:18","<fingerprint>",950,0]]},…}
//! ```
//!
//! A row has how far its number is after the previous row's, the ID, the fingerprint's hash in Base64,
//! how many microseconds its time is after the previous row's, and which of the `kinds` it is. The
//! record has the number of its last row, and `at` is the time of its first.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Counters, Digest, Entry, Event, Fingerprint, OperationId, State, Tombstone};
use crate::store::interface::tombstone_entry;
use crate::store::position::Seq;

/// Reading one tombstone reads its whole pack, and one flipped bit loses all of it.
const MAX_ROWS: usize = if cfg!(test) { 3 } else { 64 };

#[derive(Debug, Default, Serialize, Deserialize)]
struct StoredPack {
    #[serde(serialize_with = "crate::model::with_six_decimals")]
    at: Timestamp,
    kinds: Vec<Kind>,
    rows: Vec<(u64, OperationId, String, i64, usize)>,
}

/// The fields of a tombstone that many have in common.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Kind {
    tool: String,
    state: State,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    harmless: bool,
    #[serde(flatten)]
    carried: Counters,
}

/// The entries of a pack, each with how far its number is before the record's.
#[derive(Debug, Deserialize)]
#[serde(try_from = "StoredPack")]
pub(crate) struct Pack(pub(super) Vec<(u64, Entry)>);

impl TryFrom<StoredPack> for Pack {
    type Error = &'static str;

    fn try_from(StoredPack { at, kinds, rows }: StoredPack) -> Result<Self, Self::Error> {
        let mut back = rows.iter().fold(0, |sum: u64, row| sum.saturating_add(row.0));
        let mut micros = at.as_microsecond();
        let entries = rows.into_iter().map(|(step, id, hash, later, kind)| {
            (back, micros) = (back.checked_sub(step)?, micros.checked_add(later)?);
            let hash = <[u8; 32]>::try_from(BASE64_STANDARD_NO_PAD.decode(hash).ok()?).ok()?;
            let Kind { tool, state, harmless, carried } = kinds.get(kind)?;
            let tombstone = Tombstone {
                tool: tool.clone(),
                fingerprint: Fingerprint::from_digest(Digest::from(blake3::Hash::from(hash))),
                state: *state,
                harmless: *harmless,
                carried: carried.clone(),
            };
            Some((back, tombstone_entry(&id, Timestamp::from_microsecond(micros).ok()?, tombstone)))
        });
        entries.collect::<Option<_>>().map(Self).ok_or("a row of pruned operations is malformed")
    }
}

#[derive(Debug, Default, Serialize)]
pub(super) struct PackBuilder {
    pruned: StoredPack,
    /// The number and the time of the last row.
    #[serde(skip)]
    last: Option<(Seq, i64)>,
    /// A simulation is repeatable only if no record's length depends on the clock.
    #[cfg(test)]
    padding: String,
}

impl PackBuilder {
    /// Returns `false` instead if `entry` is not a tombstone that a row can hold.
    pub(super) fn push(&mut self, seq: Seq, entry: &Entry) -> bool {
        let Some((Tombstone { tool, state, harmless, carried, .. }, hash)) = packable(entry) else {
            return false;
        };
        let (pack, micros) = (&mut self.pruned, entry.at.as_microsecond());
        let (last_seq, last_micros) = self.last.replace((seq, micros)).unwrap_or_else(|| {
            pack.at = entry.at;
            (seq, micros)
        });
        let kind = Kind {
            tool: tool.clone(),
            state: *state,
            harmless: *harmless,
            carried: carried.clone(),
        };
        let kind = pack.kinds.iter().position(|known| *known == kind).unwrap_or_else(|| {
            pack.kinds.push(kind);
            pack.kinds.len() - 1
        });
        let hash = BASE64_STANDARD_NO_PAD.encode(hash.to_bytes());
        pack.rows.push((seq.0 - last_seq.0, entry.op.clone(), hash, micros - last_micros, kind));
        #[cfg(test)]
        self.padding
            .extend((itoa::Buffer::new().format(micros - last_micros).len()..18).map(|_| '.'));
        true
    }

    pub(super) fn is_full(&self) -> bool {
        self.pruned.rows.len() == MAX_ROWS
    }

    /// The number for its record. `None` if it is empty.
    pub(super) fn seq(&self) -> Option<Seq> {
        self.last.map(|(seq, _)| seq)
    }
}

/// The tombstone in `entry` and the hash in its fingerprint, if a row can hold all of the entry.
pub(crate) fn packable(entry: &Entry) -> Option<(&Tombstone, Digest)> {
    let [Event::Pruned(tombstone)] = &entry.events[..] else { return None };
    Some((tombstone, tombstone.fingerprint.digest()?))
}
