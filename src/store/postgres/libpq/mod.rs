//! The sources from which libpq, and so `psql`, learns where to connect.
//!
//! No message here quotes the URL or a value in it, since a typo can put the password anywhere.

mod parameters;
pub(super) mod password_file;
mod service_file;
mod url;
mod user_file;

pub(super) use parameters::{Parameters, is_keyword, left_open, pinned};
pub(super) use url::{FORM, Url};
pub(super) use user_file::user_file;
