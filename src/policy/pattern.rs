//! Globs over text and over paths.

use std::borrow::Cow;

use globset::{Glob, GlobBuilder, GlobMatcher};
use once_cell::race::OnceBox;

use super::platform::Platform;
use crate::error::{Error, Result};

// globset panics if it cannot compile a glob that it has parsed. These limits prevent that.
const MAX_BYTES: usize = 4096;
const MAX_BRACES: usize = 32;

const MAX_ALTERNATIVES: usize = 1024;

const SPECIAL: [char; 6] = ['*', '?', '[', '{', '}', '\\'];

/// Normalizes Unicode, and borrows text that is already normal. Only the evaluator has the tables.
pub(super) type Normalize = fn(&str) -> Cow<'_, str>;

/// A glob, with `*`, `?`, `[a-z]`, `{a,b}`, and `\` to escape any of them.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    text: String,
    /// How many bytes of `text` come before its first special character.
    literal: usize,
    /// The last of those bytes. Most matches fail on this byte alone, without reading `text`.
    last: u8,
    is_path: bool,
    folds_case: bool,
    /// Applied to text before it is matched.
    normalize: Option<Normalize>,
    shape: Shape,
}

#[derive(Clone, Debug)]
enum Shape {
    Literal,
    /// The literal start, then anything.
    Prefix,
    /// Compiling costs more than a decision, so it waits until some text has the literal start.
    Glob(Box<(Glob, OnceBox<GlobMatcher>)>),
}

impl Pattern {
    /// A glob in which `*` matches any text.
    pub(crate) fn for_text(glob: &str) -> Result<Self> {
        Self::new(glob.to_owned(), false, false)
    }

    /// Like [`for_text`](Self::for_text), for an argument, which may be a path with brackets.
    pub(super) fn for_word(glob: &str) -> Result<Self> {
        Self::new(with_literal_brackets(glob), false, false)
    }

    /// A glob in which `*` stops at `/`, and `**` does not. `dir/` stands for `dir/**`. Unless it
    /// starts with `/`, it is relative to the root and matches no absolute path.
    pub(crate) fn for_path(glob: &str) -> Result<Self> {
        let relative = glob.trim_start_matches("./");
        let rest = if relative.is_empty() || relative.ends_with('/') { "**" } else { "" };
        let text = format!("{relative}{rest}");
        let mut names = text.strip_prefix('/').unwrap_or(&text).split('/');
        let is_home = text == "~" || text.starts_with("~/") || text.starts_with("$HOME");
        if glob.is_empty() || is_home || names.any(|name| matches!(name, "" | "." | "..")) {
            return Err(Error::invalid(
                format!("{glob:?} can match no resolved path"),
                "write it from the root or from `/`, without `~`, `.`, `..` or `//`; to deny `~/.ssh`, write `.ssh`",
            ));
        }
        Self::new(with_literal_brackets(&text), true, false)
    }

    /// A [path glob](Self::for_path) as it is written on a system. It matches what
    /// [`Platform::for_globs`] gives.
    pub(crate) fn for_path_on(platform: Platform, glob: &str) -> Result<Self> {
        Self::for_path(&platform.path_glob(glob)?)?.ignoring_case_on(platform)
    }

    /// On Windows a resolved path has the case of its folder's entries, whatever a person typed.
    pub(super) fn ignoring_case_on(self, platform: Platform) -> Result<Self> {
        if platform.is_windows() { Self::new(self.text, self.is_path, true) } else { Ok(self) }
    }

    #[inline]
    pub(crate) fn matches(&self, text: &str) -> bool {
        (!self.is_path || self.is_absolute() == text.starts_with('/'))
            && self.matches_anywhere(text)
    }

    /// Like [`matches`](Self::matches), but `**/.env` also matches outside the root.
    #[inline]
    pub(super) fn matches_anywhere(&self, text: &str) -> bool {
        if let Some(Cow::Owned(normal)) = self.normalize.map(|normalize| normalize(text)) {
            return self.matches_anywhere(&normal);
        }
        self.starts(text)
            && match &self.shape {
                Shape::Literal => text.len() == self.literal,
                Shape::Prefix => true,
                Shape::Glob(glob) => {
                    glob.1.get_or_init(|| Box::new(glob.0.compile_matcher())).is_match(text)
                }
            }
    }

    /// The same glob, ignoring ASCII case and whether `é` is written as one character or as two.
    /// The two forms look alike, and macOS treats them as the same file name.
    pub(super) fn folding_case(self, normalize: Normalize) -> Result<Self> {
        let folded = Self::new(normalize(&self.text).into_owned(), self.is_path, true)?;
        Ok(Self { normalize: (!self.text.is_ascii()).then_some(normalize), ..folded })
    }

    /// Whether some text that starts with `start` might match. When in doubt, it says yes.
    pub(super) fn might_match_from(&self, start: &str) -> bool {
        match self.text.as_bytes()[..self.literal].get(..start.len()) {
            Some(own) => self.same(own, start.as_bytes()),
            None => !self.is_literal() && self.starts(start),
        }
    }

    /// Whether this matches everything that `other` does. When in doubt, it says no.
    pub(super) fn covers(&self, other: &Self) -> bool {
        match (&self.shape, &other.shape) {
            _ if self.text == other.text => true,
            (_, Shape::Literal) => self.matches(&other.text),
            (Shape::Prefix, _) => self.matches(&other.text[..other.literal]),
            (Shape::Literal | Shape::Glob(_), Shape::Prefix | Shape::Glob(_)) => false,
        }
    }

    pub(super) fn is_literal(&self) -> bool {
        matches!(self.shape, Shape::Literal)
    }

    pub(super) fn is_absolute(&self) -> bool {
        self.text.starts_with('/')
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    fn new(text: String, is_path: bool, folds_case: bool) -> Result<Self> {
        if text.len() > MAX_BYTES || text.matches('{').count() > MAX_BRACES {
            return Err(Error::invalid(
                format!("a pattern has at most {MAX_BYTES} bytes and {MAX_BRACES} braces"),
                "split it into several",
            ));
        }
        let literal = text.find(SPECIAL).unwrap_or(text.len());
        let shape = match text.split_at(literal) {
            (_, "") => Shape::Literal,
            (_, "*") if !is_path => Shape::Prefix,
            (start, "**") if start.is_empty() || start.ends_with('/') => Shape::Prefix,
            _ => {
                let mut glob = GlobBuilder::new(&text);
                glob.literal_separator(is_path).case_insensitive(folds_case);
                let glob = glob.backslash_escape(true).empty_alternates(true).build();
                let glob = glob.map_err(|error| {
                    Error::invalid(
                        format!("{:?} is not a glob: {}", text.replace('\0', " "), error.kind()),
                        "put `\\` before a `*`, `?`, `[` or `{` that stands for itself",
                    )
                })?;
                Shape::Glob(Box::new((glob, OnceBox::new())))
            }
        };
        let last = text.as_bytes()[..literal].last().copied().unwrap_or_default();
        Ok(Self { text, literal, last, is_path, folds_case, normalize: None, shape })
    }

    #[inline]
    fn starts(&self, text: &str) -> bool {
        text.as_bytes().get(..self.literal).is_some_and(|start| {
            start.last().is_none_or(|last| last.eq_ignore_ascii_case(&self.last))
                && self.same(&self.text.as_bytes()[..self.literal], start)
        })
    }

    fn same(&self, a: &[u8], b: &[u8]) -> bool {
        if self.folds_case { a.eq_ignore_ascii_case(b) } else { a == b }
    }
}

/// Lets `app/[id]/page.tsx` match the path that it spells. Brackets that could be meant as a class,
/// as in `log[12].txt` or `[a-z]`, keep that meaning too.
fn with_literal_brackets(glob: &str) -> String {
    let (mut text, mut rest) = (String::new(), glob);
    while let Some(at) = rest.find(['[', '\\']) {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        let depth = rest.len() - rest.trim_start_matches('[').len();
        let is_in_name = |c: char| c.is_alphanumeric() || " ._-=+".contains(c);
        let name = &rest[depth..rest.len() - rest[depth..].trim_start_matches(is_in_name).len()];
        let end = 2 * depth + name.len();
        let is_closed =
            rest.get(end - depth..end).is_some_and(|it| it.bytes().all(|byte| byte == b']'));
        if depth == 0 || name.is_empty() || !is_closed {
            // An escape with what it escapes, or the start of a class such as `[!a]` or `[[]`.
            let length = rest.chars().take(2).map(char::len_utf8).sum();
            text.push_str(&rest[..length]);
            rest = &rest[length..];
            continue;
        }
        let (group, after) = rest.split_at(end);
        let literal = group.replace('[', "\\[").replace(']', "\\]");
        let is_folder = (text.is_empty() || text.ends_with('/')) && after.starts_with('/');
        let is_a_word = name.len() > 1 && name.chars().all(char::is_alphabetic);
        match depth > 1
            || name.starts_with("...")
            || (is_folder && is_a_word)
            || Glob::new(group).is_err()
        {
            true => text.push_str(&literal),
            false => text.push_str(&format!("{{{literal},{group}}}")),
        }
        rest = after;
    }
    text + rest
}

/// Spells out those `{a,b}` of a glob whose insides `is_wanted` accepts. `None` if that gives too many.
pub(super) fn alternatives(glob: &str, is_wanted: impl Fn(&str) -> bool) -> Option<Vec<String>> {
    let (mut done, mut pending) = (Vec::new(), vec![glob.to_owned()]);
    while let Some(text) = pending.pop() {
        // The place of each open brace, and of the commas directly inside it.
        let (mut open, mut group) = (Vec::<Vec<usize>>::new(), None);
        let mut chars = text.char_indices();
        while let Some((at, c)) = chars.next().filter(|_| group.is_none()) {
            match c {
                '\\' => drop(chars.next()),
                '{' => open.push(vec![at]),
                ',' => open.last_mut().into_iter().for_each(|marks| marks.push(at)),
                '}' => {
                    let marks = open.pop().filter(|it| it.len() > 1 && is_wanted(&text[it[0]..at]));
                    group = marks.map(|marks| [marks, vec![at]].concat());
                }
                _ => {}
            }
        }
        let Some(marks) = group else {
            done.push(text);
            continue;
        };
        let (start, end) = (&text[..marks[0]], &text[marks[marks.len() - 1] + 1..]);
        pending.extend(marks.windows(2).map(|it| [start, &text[it[0] + 1..it[1]], end].concat()));
        if done.len() + pending.len() > MAX_ALTERNATIVES {
            return None;
        }
    }
    Some(done)
}

/// Matches one item to each part of a pattern, and any number of items to each `None`.
pub(super) fn matches_in_order<P, T>(
    pattern: &[Option<P>],
    items: &[T],
    test: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut part, mut item, mut retry) = (0, 0, None);
    while item < items.len() {
        match (pattern.get(part), retry) {
            (Some(None), _) => (part, retry) = (part + 1, Some((part + 1, item))),
            (Some(Some(own)), _) if test(own, &items[item]) => (part, item) = (part + 1, item + 1),
            (_, Some((after, taken))) => {
                (part, item, retry) = (after, taken + 1, Some((after, taken + 1)))
            }
            (_, None) => return false,
        }
    }
    pattern[part..].iter().all(Option::is_none)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn path_globs_mind_folders_and_the_root() {
        for (glob, path, expected) in [
            ("src/*", "src/a.rs", true),
            ("src/*", "src/a/b.rs", false),
            ("src/**", "src/a/b.rs", true),
            ("src/**", "src2/a", false),
            ("./src/", "src/a/b.rs", true),
            ("**/*.{rs,md}", "a.md", true),
            ("**", "a\nb", true),
            ("**", "/etc/passwd", false),
            ("/etc/**", "/etc/passwd", true),
        ] {
            assert_eq!(Pattern::for_path(glob).unwrap().matches(path), expected, "{glob} {path}");
        }
    }

    #[test]
    fn path_glob_that_could_match_nothing_is_refused() {
        for glob in ["", "~/.ssh/**", "$HOME/x", "../x", "a/./b", "a//b", "[a", "{a"] {
            assert!(Pattern::for_path(glob).is_err(), "{glob}");
        }
    }

    #[test]
    fn largest_patterns_compile_and_larger_are_refused() {
        let nested = |depth| format!("{}b{}", "{a,".repeat(depth), "}".repeat(depth));
        assert!(Pattern::for_text(&nested(MAX_BRACES)).unwrap().matches("b"));
        assert!(!Pattern::for_text(&"*a".repeat(MAX_BYTES / 2)).unwrap().matches("a"));
        assert!(Pattern::for_text(&nested(MAX_BRACES + 1)).is_err());
        assert!(Pattern::for_text(&"a".repeat(MAX_BYTES + 1)).is_err());
    }

    proptest! {
        #[test]
        fn shortcuts_agree_with_globset(
            glob in "[aA/*?]{0,5}", text in "[aA/]{0,5}", is_path: bool, folds: bool,
        ) {
            let mut full = GlobBuilder::new(&glob);
            let full = full.literal_separator(is_path).case_insensitive(folds).build().unwrap();
            let pattern = Pattern::new(glob.clone(), is_path, folds).unwrap();
            let matches = full.compile_matcher().is_match(&text);
            prop_assert_eq!(pattern.matches_anywhere(&text), matches);
            prop_assert!(!matches || (0..=text.len()).all(|n| pattern.might_match_from(&text[..n])));
        }
    }
}
