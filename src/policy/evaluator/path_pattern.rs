//! A rule's `path`, and whether it matches one path.

use super::conditions::widen_if;
use crate::error::Result;
use crate::policy::Pattern;

#[derive(Debug)]
pub(super) struct PathPattern {
    pub(super) glob: Pattern,
    /// For a rule that restricts `dir/**`, this is `dir`.
    folder: Option<Pattern>,
    /// Whether it is a name alone in a rule that restricts. It then holds in any folder.
    is_name: bool,
    restricts: bool,
}

impl PathPattern {
    pub(super) fn new(written: &str, restricts: bool) -> Result<Self> {
        let parse = |glob: &str| widen_if(restricts, Pattern::for_path(glob)?);
        let glob = parse(written)?;
        let folder =
            written.strip_suffix("/**").or(written.strip_suffix('/')).filter(|_| restricts);
        let is_name = restricts && !written.strip_suffix('/').unwrap_or(written).contains('/');
        Ok(Self { glob, folder: folder.and_then(|it| parse(it).ok()), is_name, restricts })
    }

    /// `path` is relative to the root if it is inside. For a project's rule, `base` is the
    /// project's folder.
    pub(super) fn matches(&self, path: &str, absolute: &str, base: Option<&str>) -> bool {
        let (path, from_base) = self.spellings(path, absolute, base);
        if !self.restricts {
            return self.glob.matches(from_base.unwrap_or(path));
        }
        // A deny on a folder covers its contents.
        let covers = |path: &str| {
            let above = path.match_indices('/').map(|(at, _)| &path[..at]);
            [path].into_iter().chain(above).any(|path| self.names(path))
        };
        covers(path) || from_base.filter(|other| *other != path).is_some_and(covers)
    }

    /// Whether something in this folder might match. When in doubt, it says yes.
    pub(super) fn might_match_in(&self, folder: &str, absolute: &str, base: Option<&str>) -> bool {
        let (path, from_base) = self.spellings(folder, absolute, base);
        let might = |path: &str| {
            let is_above_root = path.starts_with('/') && !self.glob.is_absolute();
            is_above_root
                || path.is_empty()
                || self.glob.might_match_from(&format!("{}/", path.trim_end_matches('/')))
        };
        self.is_name
            || !self.glob.as_str().is_ascii()
            || might(path)
            || from_base.is_some_and(might)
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

    fn spellings<'a>(
        &self,
        path: &'a str,
        absolute: &'a str,
        base: Option<&str>,
    ) -> (&'a str, Option<&'a str>) {
        let from_base = base.map(|base| {
            let below = absolute.strip_prefix(base.trim_end_matches('/'));
            below.and_then(|rest| rest.strip_prefix('/')).unwrap_or(absolute)
        });
        if self.glob.is_absolute() { (absolute, None) } else { (path, from_base) }
    }
}
