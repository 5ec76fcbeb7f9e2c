//! Chooses the store under test, so that one suite holds for both. See `scripts/test-postgres`.

use std::path::{Path, PathBuf};

/// The journal in `folder`, or one in PostgreSQL that keeps this machine's locks there.
pub(crate) fn journal_at(folder: &Path) -> PathBuf {
    let Ok(server) = std::env::var("TEST_POSTGRES") else { return folder.to_owned() };
    let schema = blake3::hash(folder.as_os_str().as_encoded_bytes()).to_hex();
    format!("{server}?sslmode=disable&schema=t{schema:.16}&locks={}", folder.display()).into()
}
