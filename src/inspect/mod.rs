//! Read-only views of a journal. Start with [`Inspector`], which lists them.

mod calls;
mod diagnosis;
#[cfg(feature = "cli")]
pub(crate) mod doctor;
mod files;
mod first_page;
mod follow;
mod head;
mod history;
mod inbox;
mod inspector;
mod listing;
pub(crate) mod masking;
mod newest;
mod overview;
mod page;
mod pauses;
mod prunable;
mod query;
mod retries;
mod selection;
#[cfg(feature = "cli")]
mod sessions;
mod summary;
mod text_search;
mod timeline;
mod verify;
#[cfg(feature = "cli")]
mod watch;

pub(crate) use calls::RecordedCall;
pub use files::{FileEvent, FileHistory, OutsideChange, PathCheck, RecentCommand};
pub use follow::{Follow, Update};
pub use head::Head;
pub use history::History;
pub use inspector::Inspector;
pub(crate) use inspector::is_obsolete;
use inspector::system_time;
pub use newest::Batch;
pub use overview::Overview;
pub use page::Page;
#[cfg(feature = "ui")]
pub(crate) use page::assets;
pub use query::Query;
#[cfg(feature = "cli")]
pub(crate) use sessions::{CallStory, SessionSummary};
pub use summary::{Status, Summary};
pub use timeline::TimelineEvent;
pub use verify::{Mismatch, MismatchKind, Verification};
#[cfg(feature = "cli")]
pub(crate) use watch::{WatchFile, WatchState};
