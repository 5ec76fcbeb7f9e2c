//! What a search can ask an index for, so that it need not read every entry.

use std::ops::RangeInclusive;

use jiff::Timestamp;

use crate::model::State;

/// Some entries that a search wants to see. A store may show it others too.
#[derive(Clone, Debug)]
pub(crate) enum Leads {
    /// Those that give this name in this field.
    Named(Field, String),
    During(RangeInclusive<Timestamp>),
    /// Those that lead to one of these states, each of which [can be settled](State::can_be_settled).
    InStates(Vec<State>),
    OfOpenOperations,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Field {
    Session,
    Agent,
    User,
    Tool,
}
