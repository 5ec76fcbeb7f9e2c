//! Decides which folders a snapshot leaves out. In doubt, a folder is covered.

use std::ffi::CString;

use super::{join, with_ancestors};
use crate::model::Exclusion;
use crate::sys::Folder;

const REPOSITORIES: [&str; 6] = [".git", ".hg", ".svn", ".jj", ".bzr", ".sl"];

/// Only tools give a folder one of these names.
const GENERATED: [&str; 22] = [
    "node_modules",
    "bower_components",
    "__pycache__",
    "__pypackages__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".tox",
    ".nox",
    ".gradle",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".angular",
    ".turbo",
    ".parcel-cache",
    ".pnpm-store",
    ".terraform",
    ".dart_tool",
    ".stack-work",
    ".zig-cache",
    "dist-newstyle",
];

/// People use these names for source too, so the name alone does not count.
const OFTEN_GENERATED: [&str; 11] = [
    "build", "_build", ".build", "target", "dist", "out", "obj", "vendor", "deps", "coverage",
    "Pods",
];

/// A build writes its folder beside one of these. A name that starts with a dot is an extension.
const MANIFESTS: [&str; 19] = [
    "Cargo.toml",
    "package.json",
    "pyproject.toml",
    "setup.py",
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
    "build.sbt",
    "CMakeLists.txt",
    "meson.build",
    "Makefile",
    "go.mod",
    "composer.json",
    "Gemfile",
    "mix.exs",
    "pubspec.yaml",
    "Podfile",
    "Package.swift",
    ".csproj",
];

const MAX_GITIGNORE_BYTES: u64 = 1 << 20;
const MAX_NAMES_BESIDE: usize = 10_000;

/// A repository's data is a folder, or in a worktree or a submodule a file that points to one.
pub(super) fn is_repository(name: &[u8]) -> bool {
    name.starts_with(b".") && REPOSITORIES.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
}

/// Whether this is a temporary file of a file effect.
pub(super) fn is_stage(name: &[u8]) -> bool {
    name.starts_with(b".journal-") && name.ends_with(b".tmp")
}

pub(super) fn by_name(path: &str) -> Option<Exclusion> {
    let name = path.rsplit('/').next()?;
    if is_repository(name.as_bytes()) {
        return Some(Exclusion::Repository);
    }
    GENERATED.contains(&name).then_some(Exclusion::Generated)
}

/// `names` are those in the folder at `path`, in order.
pub(super) fn by_content(root: &Folder, path: &str, names: &[CString]) -> Option<Exclusion> {
    let has = |name: &str| names.binary_search_by(|it| it.to_bytes().cmp(name.as_bytes())).is_ok();
    if has("HEAD") && has("objects") && has("refs") {
        return Some(Exclusion::Repository);
    }
    let is_marked = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "CMakeCache.txt"].map(has);
    // A tool can also be run in a folder of source, as in `cmake .` and `python -m venv .`.
    let is_generated = is_marked.contains(&true) && !names.iter().any(is_manifest);
    (is_generated || is_ignored_output(root, path)).then_some(Exclusion::Generated)
}

fn is_manifest(name: &CString) -> bool {
    let name = name.to_string_lossy();
    MANIFESTS.iter().any(|it| if it.starts_with('.') { name.ends_with(it) } else { name == *it })
}

/// Whether the folder has a usual name, lies beside a manifest, and is named in a `.gitignore`.
fn is_ignored_output(root: &Folder, path: &str) -> bool {
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    let beside = || root.open_below(parent).and_then(|parent| parent.names(MAX_NAMES_BESIDE));
    if !OFTEN_GENERATED.contains(&name) || !beside().is_ok_and(|it| it.iter().any(is_manifest)) {
        return false;
    }
    let mut is_ignored = false;
    for folder in with_ancestors(path).skip(1).chain([""]) {
        let (mut text, file) = (Vec::new(), CString::new(join(folder, ".gitignore")));
        if !file.is_ok_and(|file| root.read(&file, MAX_GITIGNORE_BYTES, &mut text).is_ok()) {
            continue;
        }
        let below = path[folder.len()..].trim_start_matches('/');
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            // An exception may keep source in it.
            if line.starts_with('!') && line.split(['!', '/']).any(|part| part.trim() == name) {
                return false;
            }
            let pattern = line.trim_end().trim_end_matches('/');
            is_ignored |= pattern.trim_start_matches("**/") == name
                || pattern.trim_start_matches('/') == below;
        }
    }
    is_ignored
}
