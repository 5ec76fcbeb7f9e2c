//! Moves operations between journals, by export and import.

mod export;
mod import;
mod reader;

pub(crate) use import::CheckedExport;
pub use import::Imported;
