//! What macOS's file systems have that Linux's do not.

pub(super) mod access_list;
mod attribute_list;
pub(super) mod spelling;
