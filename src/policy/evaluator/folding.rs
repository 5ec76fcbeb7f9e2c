//! Makes the spellings of a path equal that Windows or macOS takes for one file.
//!
//! It may also join two paths that a volume keeps apart. So it serves only to restrict.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization as _;

use crate::policy::Platform;
use crate::policy::platform::{has_drive, in_private, windows_name};

impl Platform {
    /// A path as [`folded_glob`](Self::folded_glob) matches it.
    pub(super) fn folded(self, path: &str) -> Cow<'_, str> {
        if !self.folds_names() {
            return path.into();
        }
        let path = self.for_globs(path);
        let names = path.split('/').enumerate().map(|(n, name)| {
            let is_drive = n == 1 && path.starts_with('/') && has_drive(name);
            let is_kept = !self.is_windows() || is_drive || matches!(name, "." | "..");
            if is_kept { name } else { windows_name(name) }
        });
        self.folded_glob(&names.collect::<Vec<_>>().join("/")).into()
    }

    /// Also gives a file that has several places from the top the usual one.
    pub(super) fn folded_glob(self, glob: &str) -> String {
        let glob = self.folded_name(glob);
        let usual = match self {
            Self::Linux => None,
            Self::MacOs => {
                let on_data = glob.strip_prefix("/system/volumes/data");
                Some(in_private(on_data.filter(|it| it.starts_with('/')).unwrap_or(&glob)).into())
            }
            // `\\localhost\c$` is `C:`, and the machine may have any other name too.
            Self::Windows => glob.strip_prefix("/unc/").and_then(|share| {
                let (drive, rest) = share.split_once('/')?.1.split_once("$/")?;
                (drive.len() == 1).then(|| format!("/{drive}:/{rest}"))
            }),
        };
        usual.unwrap_or_else(|| glob.into_owned())
    }

    /// Without case and Unicode composition. On APFS, even `ß` is `ss`, and HFS+ skips some
    /// invisible characters.
    pub(super) fn folded_name(self, name: &str) -> Cow<'_, str> {
        match name.is_ascii() {
            _ if !self.folds_names() => name.into(),
            true => name.to_ascii_lowercase().into(),
            false => {
                let letters = name.nfd().filter(|c| !is_invisible(*c)).flat_map(char::to_lowercase);
                letters.flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfc().collect()
            }
        }
    }
}

pub(super) fn is_invisible(c: char) -> bool {
    matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}')
}
