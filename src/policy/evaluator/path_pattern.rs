//! A rule's `path`, and whether it matches one path.

use std::borrow::Cow;

use super::conditions::widen_if;
use crate::error::Result;
use crate::policy::{Pattern, Platform};

#[derive(Debug)]
pub(super) struct PathPattern {
    pub(super) glob: Pattern,
    /// For a rule that restricts `dir/**`, this is `dir`.
    folder: Option<Pattern>,
    /// Whether it is a name alone in a rule that restricts. It then holds in any folder.
    is_name: bool,
    restricts: bool,
    platform: Platform,
}

/// A path, and the folders from which a glob may start.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    /// Relative to the root if it is inside.
    pub(super) path: &'a str,
    pub(super) absolute: &'a str,
    pub(super) root: Option<&'a str>,
    /// For a project's rule, the project's folder.
    pub(super) base: Option<&'a str>,
}

impl PathPattern {
    pub(super) fn new(written: &str, restricts: bool, platform: Platform) -> Result<Self> {
        let written = &*platform.path_glob(written)?;
        let parse = |glob: &str| match restricts {
            true => Pattern::for_path(glob)
                .and_then(|_| widen_if(true, Pattern::for_path(&platform.folded_glob(glob))?)),
            false => Pattern::for_path(glob)?.ignoring_case_on(platform),
        };
        let glob = parse(written)?;
        let folder =
            written.strip_suffix("/**").or(written.strip_suffix('/')).filter(|_| restricts);
        let is_name = restricts && !written.strip_suffix('/').unwrap_or(written).contains('/');
        Ok(Self {
            glob,
            folder: folder.and_then(|it| parse(it).ok()),
            is_name,
            restricts,
            platform,
        })
    }

    pub(super) fn matches(&self, place: Place<'_>) -> bool {
        let (path, from_base) = self.spellings(place);
        if !self.restricts {
            return self.glob.matches(&from_base.unwrap_or(path));
        }
        // A deny on a folder covers its contents.
        let covers = |path: &str| {
            let above = path.match_indices('/').map(|(at, _)| &path[..at]);
            [path].into_iter().chain(above).any(|path| self.names(path))
        };
        covers(&path) || from_base.is_some_and(|other| other != path && covers(&other))
    }

    /// Whether something in this folder might match. When in doubt, it says yes.
    pub(super) fn might_match_in(&self, folder: Place<'_>) -> bool {
        let (path, from_base) = self.spellings(folder);
        let might = |path: &str| {
            let is_above_root = path.starts_with('/') && !self.glob.is_absolute();
            is_above_root
                || path.is_empty()
                || self.glob.might_match_from(&format!("{}/", path.trim_end_matches('/')))
        };
        self.is_name
            || !self.glob.as_str().is_ascii()
            || might(&path)
            || from_base.is_some_and(|it| might(&it))
    }

    /// Whether it only matches in or below a name that starts with a dot.
    pub(super) fn is_hidden(&self) -> bool {
        let last = self.folder.as_ref().unwrap_or(&self.glob).as_str().rsplit('/').next();
        last.is_some_and(|name| name.starts_with('.'))
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        (self.is_name || !other.is_name) && self.glob.covers(&other.glob)
    }

    fn names(&self, path: &str) -> bool {
        let own = if self.is_name { path.rsplit('/').next().unwrap_or(path) } else { path };
        self.glob.matches_anywhere(own) || self.folder.iter().any(|it| it.matches_anywhere(own))
    }

    /// The path as the glob would name it: from the root, and from the project's folder.
    fn spellings<'a>(&self, place: Place<'a>) -> (Cow<'a, str>, Option<Cow<'a, str>>) {
        let spell = |path: &'a str| match self.restricts {
            true => self.platform.folded(path),
            false => self.platform.for_globs(path),
        };
        let absolute = spell(place.absolute);
        if self.glob.is_absolute() {
            return (absolute, None);
        }
        let from = |folder: &'a str| {
            let below = absolute.strip_prefix(spell(folder).trim_end_matches('/'))?;
            let start =
                absolute.len() - below.strip_prefix('/').or(below.is_empty().then_some(""))?.len();
            Some(match &absolute {
                Cow::Borrowed(whole) => Cow::Borrowed(&whole[start..]),
                Cow::Owned(whole) => Cow::Owned(whole[start..].to_owned()),
            })
        };
        // A path can be inside the root although it spells the root another way.
        let root = place.root.filter(|_| self.restricts && self.platform.folds_names());
        let path = root.and_then(from).unwrap_or_else(|| spell(place.path));
        let from_base = |base| from(base).filter(|it| !it.is_empty()).unwrap_or(absolute.clone());
        (path, place.base.map(from_base))
    }
}
