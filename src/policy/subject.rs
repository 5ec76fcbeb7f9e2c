//! A call, as the policy sees it.

use std::path::{Path, PathBuf};

use serde_json::Value;

pub(super) const COMMAND: &str = "command";
pub(super) const DELETE_FILE: &str = "delete_file";
pub(super) const FILE_BATCH: &str = "file_batch";
pub(super) const WRITE_FILE: &str = "write_file";

/// Everything that a decision depends on, besides the policy.
pub(crate) struct Subject<'a> {
    pub(crate) tool: &'a str,
    pub(crate) access: Access,
    pub(crate) args: &'a Value,
    pub(crate) agent: Option<&'a str>,
    pub(crate) user: Option<&'a str>,
    /// Absolute and real: the root, or a command's working folder.
    pub(crate) root: Option<&'a str>,
    /// Absolute and real.
    pub(crate) journal: &'a Path,
    /// Resolved. Relative to the root if inside it, else absolute.
    pub(crate) paths: Vec<String>,
    /// A command's argument vector, and its evidence commands.
    pub(crate) commands: Vec<CommandLine<'a>>,
    /// A batch's steps, each with its own tool, arguments and paths.
    pub(crate) steps: Vec<Subject<'a>>,
    /// A narrower list of tools, for this one call.
    pub(crate) offered: Option<&'a [String]>,
    /// The real path of an absolute path, which need not exist.
    pub(crate) resolve: &'a dyn Fn(&Path) -> Option<PathBuf>,
    /// Whether an absolute path names a symbolic link.
    pub(crate) is_link: &'a dyn Fn(&Path) -> bool,
}

/// What a tool can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    ReadOnly,
    /// The built-in file tools, and custom tools that are built on them.
    EditsFiles,
    Writes,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum CommandLine<'a> {
    /// Run as it stands.
    Argv(&'a [String]),
    /// Run by `sh -c`.
    Shell(&'a str),
}

impl Subject<'_> {
    /// One of [`paths`](Self::paths), from the top of the file system if the root is known.
    pub(super) fn absolute(&self, path: &str) -> PathBuf {
        Path::new(self.root.unwrap_or_default()).join(path)
    }

    /// A real path, spelled as those in [`paths`](Self::paths) are.
    pub(super) fn relative(&self, real: &Path) -> String {
        let inside = self.root.and_then(|root| real.strip_prefix(root).ok());
        inside.unwrap_or(real).to_string_lossy().into_owned()
    }
}
