//! Edits other programs' settings files, for `journal hooks` and `journal mcp wrap`.

mod edits;
mod file;
pub(super) mod json;
mod program;
pub(super) mod toml;

pub(super) use file::{DATA_FOLDER, SettingsFile, cannot, home};
pub(super) use program::{find_program, is_journal, is_on_path, location_to_write, this_program};
