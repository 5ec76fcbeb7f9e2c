//! Recognizes secrets by their shape, such as `ghp_…`, and by their name, such as `password`.

use aho_corasick::AhoCorasick;
use once_cell::race::OnceBox;
use regex::bytes::{Match, Regex, RegexBuilder};

use super::assignments::assigned_values;
use super::positions::Span;
use super::syntax::{Syntax, literal_len};
use super::words::{is_english, is_not_a_login, is_plain, is_qualified};

/// A name with one of these endings holds a secret. Case and punctuation are ignored.
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "password", "passwd", "passphrase", "secret", "token", "apikey", "accesskey", "secretkey",
    "privatekey", "authorization", "credential", "credentials", "cookie", "cardnumber", "cvv", "cvc",
];

#[rustfmt::skip]
const TOKEN_PREFIXES: &[&str] = &[
    "sk-", "k_live_", "k_test_", "whsec_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_",
    "glpat-", "xox", "akia", "asia", "aiza", "npm_", "hf_", "pypi-", "eyj",
];

/// A pattern that finds secrets. If it has groups, only the group that matched is masked.
struct Shape {
    /// Every match contains one of these, ignoring case. Compiling a pattern costs more than a
    /// whole operation, so it waits until some text contains a keyword.
    keywords: &'static [&'static str],
    pattern: &'static str,
    compiled: OnceBox<Regex>,
}

impl Shape {
    fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            let regex = RegexBuilder::new(self.pattern).unicode(false).build();
            Box::new(regex.expect("the patterns are tested"))
        })
    }
}

macro_rules! shape {
    ($keywords:expr, $($pattern:expr),+) => {
        Shape { keywords: $keywords, pattern: concat!($($pattern),+), compiled: OnceBox::new() }
    };
}

static SHAPES: [Shape; 5] = [
    // Tokens of well-known providers, and JSON Web Tokens.
    shape!(
        TOKEN_PREFIXES,
        r"\b(?:sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{8,}|whsec_\w{16,}|gh[pousr]_\w{20,}",
        r"|github_pat_\w{20,}|glpat-[\w-]{20,}|xox[a-z]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}\b",
        r"|AIza[\w-]{30,}|(?:npm|hf)_[0-9A-Za-z]{30,}|pypi-[\w-]{40,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    ),
    shape!(
        &["private key"],
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----",
        r"((?:(?:\s|\\[nr])+(?:[0-9A-Za-z+/=]{16,}|(?:Proc-Type|DEK-Info): [\w,-]+))+",
        r"(?:(?:\s|\\[nr])+[0-9A-Za-z+/]*=+)?)"
    ),
    // The password in a URL, or in curl's `-u user:password`.
    shape!(
        &["://", "-u", "--user"],
        r#"://[^\s/:@"']*:([^\s/"']+)@|(?:^|\s)(?:-u ?|--user[ =])["']?[^\s:"']+:([^\s"']+)"#
    ),
    // An HTTP credential whose header is not named.
    shape!(&["bearer "], r"(?i)\bbearer +([\w.~+/=-]{12,})"),
    // The name of a secret. It is last, because what is masked is the value that follows it.
    shape!(
        &["pass", "secret", "token", "key", "credential", "authorization", "cookie", "_pwd"],
        r"(?i:pass(?:word|wd|phrase)|_pass|secret(?:_key_base)?|token|credentials?|authorization",
        r"|cookie|(?:api|access|secret|private)[_-]?key|[?&]key)\b|(?:_KEY|_PWD)\b"
    ),
];

/// Finds the keywords of all shapes in one pass. The list gives the shape of each keyword.
fn keywords() -> &'static (AhoCorasick, Vec<usize>) {
    static KEYWORDS: OnceBox<(AhoCorasick, Vec<usize>)> = OnceBox::new();
    KEYWORDS.get_or_init(|| {
        let numbered = SHAPES.iter().enumerate();
        let (keywords, shapes): (Vec<&str>, _) = numbered
            .flat_map(|(n, shape)| shape.keywords.iter().map(move |&keyword| (keyword, n)))
            .unzip();
        let finder = AhoCorasick::builder().ascii_case_insensitive(true).build(keywords);
        Box::new((finder.expect("the keywords are few and short"), shapes))
    })
}

/// Where a secret starts in one item of a command line, or of a pair such as an HTTP header. The
/// secret runs to the end of the item.
pub(super) fn secret_start(before: Option<&str>, item: &str, is_pair: bool) -> Option<usize> {
    let before = before.unwrap_or_default();
    let is_value = before.starts_with('-') && !before.contains('=') && !item.starts_with('-');
    let is_login =
        matches!(before, "-u" | "--user") && item.contains(':') && !is_not_a_login(item.as_bytes());
    if is_login || ((is_value || is_pair) && is_secret_name(before)) {
        return Some(0);
    }
    // After `-c` comes a whole shell line, of which an assignment is only the start.
    let is_line = before.starts_with('-') && !before.starts_with("--") && before.ends_with('c');
    let is_word = |name: &str| !name.contains(|c: char| c.is_whitespace() || c == '/');
    let (name, _) = item.split_once('=').filter(|(name, _)| !is_line && is_word(name))?;
    is_secret_name(name).then_some(name.len() + 1)
}

pub(super) fn is_secret_name(name: &str) -> bool {
    // As many of its last letters as the longest ending has.
    let mut last = [0; 16];
    let letters = name.bytes().rev().filter(u8::is_ascii_alphanumeric);
    last.iter_mut().rev().zip(letters).for_each(|(slot, it)| *slot = it.to_ascii_lowercase());
    let is_pass =
        name.as_bytes().last_chunk::<5>().is_some_and(|it| it.eq_ignore_ascii_case(b"_pass"));
    let is_ending =
        |word: &&&str| word.as_bytes().last() == last.last() && last.ends_with(word.as_bytes());
    let ending = is_pass.then_some(&"_pass").or_else(|| SECRET_ENDINGS.iter().find(is_ending));
    ending.is_some_and(|ending| {
        let (before, last) = name.as_bytes().split_at(name.len() - ending.len());
        !is_qualified(before, last)
    })
}

/// Finds the secrets in `bytes`, by their shape or by the name that they are assigned to.
pub(crate) fn spans_by_shape(bytes: &[u8], syntax: Syntax) -> Vec<Span> {
    let ((keywords, shape_of), mut may_match) = (keywords(), SHAPES.each_ref().map(|_| false));
    if !keywords.is_match(bytes) {
        return Vec::new();
    }
    keywords
        .find_overlapping_iter(bytes)
        .for_each(|keyword| may_match[shape_of[keyword.pattern()]] = true);
    let ([shapes @ .., names], [.., has_name]) = (&SHAPES, may_match);
    let shapes =
        shapes.iter().zip(may_match).filter_map(|(shape, may_match)| may_match.then_some(shape));
    let matches = shapes.flat_map(|shape| shape.regex().captures_iter(bytes));
    let matches = matches.filter(|groups| !is_ordinary(&groups[0]));
    let secrets = matches.filter_map(|groups| groups.iter().flatten().last());
    let spans = secrets.map(|it| (it.start(), it.start() + literal_len(it.as_bytes(), syntax)));
    let mut spans: Vec<Span> = spans.filter(|(start, end)| start < end).collect();
    if has_name {
        // `STRIPE_KEY` in a settings file is a secret, but `CACHE_KEY` in a program is not.
        let counts =
            |name: &Match<'_>| syntax.is_data() || !matches!(name.as_bytes(), b"_KEY" | b"_PWD");
        let names = names.regex().find_iter(bytes).filter(counts);
        spans.extend(assigned_values(bytes, syntax, names.map(|name| (name.start(), name.end()))));
    }
    spans
}

/// Whether a match of a shape is ordinary text after all, such as `Bearer authentication`.
fn is_ordinary(found: &[u8]) -> bool {
    let found = found.trim_ascii_start();
    let last = found.rsplit(|byte| b" =\"'".contains(byte)).next().unwrap_or_default();
    match found {
        [b's', b'k', b'-', name @ ..] => name.split(|byte| *byte == b'-').all(is_plain),
        [b'-', b'u', ..] | [b'-', b'-', b'u', ..] => {
            is_not_a_login(last.strip_prefix(b"-u").unwrap_or(last))
        }
        [b'b' | b'B', ..] => last.split(|byte| *byte == b'-').all(is_english),
        _ => false,
    }
}

/// Whether `text` is one long word that looks random, as an API key of an unknown provider does.
pub(super) fn looks_like_a_key(text: &[u8]) -> bool {
    const SHORTEST: usize = 16;
    let is_in_key = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+/=".contains(byte);
    let mixes = |pair: &&[u8]| {
        pair.iter().any(u8::is_ascii_digit) && pair.iter().any(u8::is_ascii_alphabetic)
    };
    text.len() >= SHORTEST
        && text.iter().all(is_in_key)
        && text.windows(2).filter(mixes).count() >= 4
}
