//! The keys and values in the index's tables. A key's first byte says what kind of row it has.
//!
//! | Key | Value |
//! |---|---|
//! | `o`, an operation's ID | The place and the state of each of its changes |
//! | `n`, an operation's ID | The place of each of its notes |
//! | `s`, `a`, `u` or `t`, and a session, agent, user or tool as JSON spells it | The spans that name it |
//! | `e`, a state | The spans with an entry that leads to it |
//! | `z` | Each span of the log, with its earliest and latest time |
//!
//! All but the first kind could grow without limit. So their keys go on with a zero byte and a
//! record's number, and each update adds a row of its own.

use std::ops::RangeInclusive;

use super::block::{put_number, take_number};
use super::fault::Fault;
use super::memory::Change;
use crate::model::{OperationId, State};
use crate::store::leads::Field;
use crate::store::position::{Place, Seq, Span};

pub(super) const OPERATIONS: &[u8] = b"o";
pub(super) const TIMES: &[u8] = b"z\0";

pub(super) fn operation_key(id: &OperationId) -> Vec<u8> {
    [OPERATIONS, id.as_str().as_bytes()].concat()
}

pub(super) fn notes_key(id: &OperationId) -> Vec<u8> {
    [b"n", id.as_str().as_bytes(), b"\0"].concat()
}

pub(super) fn name_key(field: Field, spelled: &[u8]) -> Vec<u8> {
    let kind: &[u8] = match field {
        Field::Session => b"s",
        Field::Agent => b"a",
        Field::User => b"u",
        Field::Tool => b"t",
    };
    [kind, spelled, b"\0"].concat()
}

pub(super) fn state_key(state: State) -> Vec<u8> {
    [b"e", state.name().as_bytes(), b"\0"].concat()
}

/// Completes a key that ends with a zero byte.
pub(super) fn numbered(mut key: Vec<u8>, Seq(seq): Seq) -> Vec<u8> {
    key.extend_from_slice(&seq.to_be_bytes());
    key
}

/// One item of a value. A value is any number of them in a row.
pub(super) trait Item: Sized {
    fn put(&self, value: &mut Vec<u8>);

    fn take(value: &mut &[u8]) -> Result<Self, Fault>;

    fn take_all(mut value: &[u8], items: &mut Vec<Self>) -> Result<(), Fault> {
        while !value.is_empty() {
            items.push(Self::take(&mut value)?);
        }
        Ok(())
    }
}

impl Item for Place {
    fn put(&self, value: &mut Vec<u8>) {
        for number in [self.seq.0, self.segment.into(), self.offset.into(), self.len.into()] {
            put_number(value, number);
        }
    }

    fn take(value: &mut &[u8]) -> Result<Self, Fault> {
        let (seq, segment) = (Seq(take_number(value)?), take_number(value)?);
        Ok(Self { seq, segment, offset: take_number(value)?, len: take_number(value)? })
    }
}

impl Item for Change {
    fn put(&self, value: &mut Vec<u8>) {
        self.place.put(value);
        let state = State::ALL.iter().position(|&state| state == self.state);
        put_number(value, state.expect("every state is listed") as u64);
    }

    fn take(value: &mut &[u8]) -> Result<Self, Fault> {
        let (place, state) = (Place::take(value)?, State::ALL.get(take_number::<usize>(value)?));
        Ok(Self { place, state: *state.ok_or_else(Fault::malformed)? })
    }
}

impl Item for Span {
    fn put(&self, value: &mut Vec<u8>) {
        self.start.put(value);
        put_number(value, self.last.0 - self.start.seq.0);
    }

    fn take(value: &mut &[u8]) -> Result<Self, Fault> {
        let start = Place::take(value)?;
        Ok(Self { start, last: Seq(start.seq.0 + take_number::<u64>(value)?) })
    }
}

/// A span, and the range of its entries' times in microseconds.
pub(super) struct TimedSpan(pub(super) Span, pub(super) RangeInclusive<i64>);

impl Item for TimedSpan {
    fn put(&self, value: &mut Vec<u8>) {
        self.0.put(value);
        [self.1.start(), self.1.end()].iter().for_each(|&&time| put_number(value, time as u64));
    }

    fn take(value: &mut &[u8]) -> Result<Self, Fault> {
        let span = Span::take(value)?;
        Ok(Self(span, take_number::<u64>(value)? as i64..=take_number::<u64>(value)? as i64))
    }
}
