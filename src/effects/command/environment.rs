//! Records the environment that a command would inherit, and compares it with a recorded one.

use uuid::Uuid;

use crate::model::environment::{Environment, Variables, is_incidental};
use crate::model::{Difference, Digest};

/// The journal's own variables. The first only says where the journal is, as `--journal` does, and
/// the others are set afresh for each command.
const OURS: [&str; 3] =
    ["ACTION_JOURNAL", "ACTION_JOURNAL_OPERATION_ID", "ACTION_JOURNAL_IDEMPOTENCY_KEY"];

/// Records the variables for which `counts` holds.
pub(crate) fn record(counts: impl Fn(&str) -> bool) -> Environment {
    // Each of these IDs has at least 32 random bits.
    let random = [(); 4].map(|()| Uuid::now_v7().into_bytes()).concat();
    let mut variables = present();
    variables.retain(|name, _| counts(name) && matters(name));
    Environment::new(format!("{:.32}", Digest::of(&random)), &variables)
}

/// How the variables for which `counts` holds have changed since they were recorded.
pub(crate) fn changes_since(then: &Environment, counts: impl Fn(&str) -> bool) -> Vec<Difference> {
    then.differences(&present(), |name| counts(name) && matters(name))
}

fn matters(name: &str) -> bool {
    !is_incidental(name) && !OURS.contains(&name)
}

fn present() -> Variables {
    std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value)).collect()
}

/// Whether a shell line holds `$name` or `${name`.
pub(super) fn is_named_in(lines: impl Iterator<Item = impl AsRef<str>>, name: &str) -> bool {
    let is_end = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let starts = |rest: &str| rest.trim_start_matches('{').split(is_end).next() == Some(name);
    lines.into_iter().any(|line| line.as_ref().split('$').skip(1).any(starts))
}
