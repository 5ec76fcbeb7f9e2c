//! Storage for entries, locks and blobs: in a local folder, or in PostgreSQL.

mod interface;
pub(crate) mod leads;
pub(crate) mod local;
mod location;
mod locks;
mod loss;
mod pauses;
mod position;
#[cfg_attr(not(feature = "postgres"), path = "no_postgres.rs")]
mod postgres;
mod stored;

pub(crate) use interface::{
    Appended, BackupMarker, Commit, Detail, Freed, Inheritable, Items, LockGuard, LockName,
    MAX_INLINE_BYTES, Queued, StateCounts, Store, VerifyingReader, Version, fits_inline,
    inline_json, replay_entries, unreadable,
};
pub(crate) use location::Location;
#[cfg(all(feature = "cli", feature = "mcp"))]
pub(crate) use location::misleading_variables;
#[cfg(feature = "cli")]
pub(crate) use location::{for_hints, url_for_settings, without_password};
pub(crate) use position::Cursor;
pub(crate) use stored::Stored;
