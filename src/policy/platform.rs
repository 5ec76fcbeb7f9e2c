//! How each operating system spells paths and the names of programs.
//!
//! The system is a value, so that the rules for all of them can be tested on any one.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result};

/// On Windows, these programs are batch files and PowerShell scripts that pass their arguments on.
const SHIMS: [&str; 5] = ["corepack", "npm", "npx", "pnpm", "yarn"];

/// On macOS, these folders of `/` are links into `/private`.
const PRIVATE_FOLDERS: [&str; 3] = ["etc", "tmp", "var"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Platform {
    /// Also any other Unix.
    #[default]
    Linux,
    MacOs,
    Windows,
}

impl Platform {
    pub(crate) fn this() -> Self {
        match std::env::consts::OS {
            "macos" => Self::MacOs,
            "windows" => Self::Windows,
            _ => Self::Linux,
        }
    }

    pub(crate) fn is_windows(self) -> bool {
        self == Self::Windows
    }

    /// Whether its usual file system takes names that differ only in case for the same name.
    pub(super) fn folds_names(self) -> bool {
        self != Self::Linux
    }

    /// On Windows, the path with `/` between its names, a capital drive letter and no `\\?\`.
    pub(crate) fn slashed(self, path: &str) -> Cow<'_, str> {
        if !self.is_windows() {
            return path.into();
        }
        let path = path.replace('\\', "/");
        // The last of these starts is that of a `file:` URL's path.
        let mut rests = ["//?/", "//./", "/??/", "/"].iter().filter_map(|it| path.strip_prefix(it));
        let share = path.get(..8).filter(|it| it.eq_ignore_ascii_case("//?/UNC/"));
        let mut plain = match rests.find(|rest| has_drive(rest)) {
            Some(rest) => rest.to_owned(),
            None if share.is_some() => format!("//{}", &path[8..]),
            None => path.clone(),
        };
        if has_drive(&plain) {
            plain[..1].make_ascii_uppercase();
        }
        plain.into()
    }

    /// Whether a [slashed](Self::slashed) path starts at the top of a file system.
    pub(super) fn is_absolute(self, path: &str) -> bool {
        path.starts_with('/')
            || (self.is_windows() && has_drive(path) && path[2..].starts_with('/'))
    }

    /// The `/`, `C:/` or `//host/share` with which a slashed path starts, or nothing.
    pub(super) fn top_of(self, path: &str) -> &str {
        let end = if self.is_windows() { volume(path).len() } else { 0 };
        &path[..end + usize::from(path[end..].starts_with('/'))]
    }

    /// Whether it is like `C:notes`, which starts in a folder that each process keeps for that drive.
    pub(super) fn is_relative_to_a_drive(self, path: &str) -> bool {
        self.is_windows() && has_drive(path) && !path[2..].starts_with(['/', '\\'])
    }

    /// What `path` means in `folder`. For `C:notes`, it is a guess.
    pub(crate) fn join(self, folder: &Path, path: &str) -> PathBuf {
        if !self.is_windows() {
            let mut whole = folder.as_os_str().to_owned();
            if path.starts_with('/') || whole.is_empty() {
                return path.into();
            }
            whole.push(if whole.as_encoded_bytes().ends_with(b"/") { "" } else { "/" });
            whole.push(path);
            return whole.into();
        }
        let (folder, path) = (folder.to_string_lossy(), self.slashed(path));
        let folder = self.slashed(&folder);
        let below = |rest: &str| format!("{}/{rest}", folder.trim_end_matches('/'));
        PathBuf::from(match (volume(&path), volume(&folder)) {
            (own, other) if self.is_relative_to_a_drive(&path) && own == other => below(&path[2..]),
            (own, _) if self.is_relative_to_a_drive(&path) => format!("{own}/{}", &path[2..]),
            ("", other) if path.starts_with('/') => format!("{other}{path}"),
            ("", _) if !folder.is_empty() => below(&path),
            _ => path.to_string(),
        })
    }

    /// The file that an absolute path names if no link is followed: `.` and `..` are worked out. On
    /// Windows, `.env.` and the stream `.env:x` are `.env` too.
    pub(crate) fn as_written(self, path: &Path) -> PathBuf {
        if !self.is_windows() {
            let mut plain = PathBuf::new();
            for part in path.components() {
                match part {
                    Component::ParentDir => drop(plain.pop()),
                    part => plain.push(part),
                }
            }
            return plain;
        }
        let text = path.to_string_lossy();
        let text = self.slashed(&text);
        let (volume, mut names) = (volume(&text), Vec::new());
        for name in text[volume.len()..].split('/') {
            match name {
                ".." => drop(names.pop()),
                name => names.extend(Some(windows_name(name)).filter(|it| !it.is_empty())),
            }
        }
        format!("{volume}/{}", names.join("/")).into()
    }

    /// Whether merely looking at the path would connect to a share that `root` is not on.
    pub(super) fn is_on_another_share(self, path: &Path, root: Option<&str>) -> bool {
        self.is_windows() && {
            let path = path.to_string_lossy();
            path.starts_with("//")
                && !root.is_some_and(|root| volume(root).eq_ignore_ascii_case(volume(&path)))
        }
    }

    /// A resolved path as globs match it, in which only an absolute one starts with `/`. So `C:/a`
    /// is `/C:/a`, and `//host/share` is `/UNC/host/share`.
    pub(crate) fn for_globs(self, path: &str) -> Cow<'_, str> {
        let path = self.slashed(path);
        match path.strip_prefix("//") {
            Some(share) if self.is_windows() => format!("/UNC/{share}").into(),
            _ if self.is_windows() && has_drive(&path) => format!("/{path}").into(),
            _ => path,
        }
    }

    /// A glob as a person wrote it, in the form of [`for_globs`](Self::for_globs).
    pub(super) fn path_glob(self, written: &str) -> Result<Cow<'_, str>> {
        match self {
            Self::Linux => Ok(written.into()),
            Self::MacOs => Ok(in_private(written)),
            Self::Windows => windows_glob(written).map(Cow::from),
        }
    }

    /// The one spelling of a program. On Windows, `C:\Tools\GIT.EXE` is `c:/tools/git`.
    pub(crate) fn program(self, word: &str) -> Cow<'_, str> {
        if !self.is_windows() {
            return word.into();
        }
        let mut path = self.slashed(word).to_lowercase();
        let name = path.rsplit('/').next().unwrap_or_default();
        let plain = Some(name.trim_end_matches(['.', ' '])).filter(|it| !it.is_empty());
        let plain = match plain.and_then(|name| name.rsplit_once('.')) {
            Some((stem, "exe")) if !stem.is_empty() => stem,
            Some((stem, "cmd" | "ps1")) if is_shim(stem) => stem,
            _ => plain.unwrap_or(name),
        };
        let length = path.len() - name.len() + plain.len();
        path.truncate(length);
        path.into()
    }
}

pub(super) fn is_shim(name: &str) -> bool {
    SHIMS.contains(&name)
}

/// A script's path without the extension that Windows would add to find it.
pub(super) fn script_stem(program: &str) -> Option<&str> {
    let stem = [".bat", ".cmd", ".com", ".ps1"].iter().find_map(|end| program.strip_suffix(end));
    stem.filter(|stem| !stem.is_empty() && !stem.ends_with('/'))
}

/// The name of the file that Windows opens for `name`.
pub(super) fn windows_name(name: &str) -> &str {
    name.split(':').next().unwrap_or(name).trim_end_matches(['.', ' '])
}

/// On macOS, `/etc/hosts` is `/private/etc/hosts`.
pub(super) fn in_private(path: &str) -> Cow<'_, str> {
    match path.strip_prefix('/').and_then(|rest| rest.split('/').next()) {
        Some(top) if PRIVATE_FOLDERS.contains(&top) => format!("/private{path}").into(),
        _ => path.into(),
    }
}

/// The Windows path for Git Bash's `/c/src`, or for the same in Cygwin or WSL.
pub(crate) fn on_drive(path: &str) -> Option<String> {
    let path = path.strip_prefix("/cygdrive").or(path.strip_prefix("/mnt")).unwrap_or(path);
    let path = path.strip_prefix('/')?;
    let (drive, rest) = path.split_once('/').unwrap_or((path, ""));
    matches!(drive.as_bytes(), [letter] if letter.is_ascii_alphabetic())
        .then(|| format!("{}:/{rest}", drive.to_ascii_uppercase()))
}

pub(super) fn has_drive(path: &str) -> bool {
    matches!(path.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic())
}

/// The `C:` or `//host/share` with which a path starts, or nothing.
fn volume(path: &str) -> &str {
    match path.starts_with("//") {
        true => path.match_indices('/').nth(3).map_or(path, |(end, _)| &path[..end]),
        false if has_drive(path) => &path[..2],
        false => "",
    }
}

/// A backslash separates names, unless it plainly makes a bracket stand for itself.
fn windows_glob(written: &str) -> Result<String> {
    let refuse = |why: &str, hint: &str| Err(Error::invalid(format!("{written:?} {why}"), hint));
    if written.contains(char::is_control) {
        return refuse("holds a control character", BACKSLASH_HINT);
    }
    let is_in_variable = written.strip_prefix('%').is_some_and(|rest| rest.contains('%'));
    if is_in_variable || written.to_ascii_lowercase().starts_with("$env:") {
        return refuse("starts with a variable, which is not filled in", "write the path out");
    }
    if Platform::Windows.is_relative_to_a_drive(written) {
        return refuse("has no `\\` after its drive", "write it as in 'C:\\data\\**'");
    }
    let has_escapes = written.contains('/') || written.contains("\\]") || written.contains("\\}");
    // The mark is a control character, so the glob has none of its own.
    let escapes = ["[", "]", "{", "}"].iter().filter(|_| has_escapes);
    let marked = escapes
        .fold(written.to_owned(), |text, it| text.replace(&format!("\\{it}"), &format!("\0{it}")));
    let glob = Platform::Windows.for_globs(&marked).replace('\0', "\\");
    let names_no_volume = volume(&Platform::Windows.slashed(&marked)).is_empty();
    let is_on_any_drive = names_no_volume && glob.starts_with('/') && !glob.starts_with("/**");
    Ok(if is_on_any_drive { format!("/?:{glob}") } else { glob })
}

pub(super) const BACKSLASH_HINT: &str =
    "between double quotes, TOML reads `\\` as an escape; put a Windows path in single quotes";
