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

/// This process's variables, under their one spelling.
pub(crate) fn present() -> Variables {
    std::env::vars_os().map(|(name, value)| (spelled(&name.to_string_lossy()), value)).collect()
}

/// Windows ignores the case of a variable's name, and its programs spell `Path` in several ways.
pub(crate) fn spelled(name: &str) -> String {
    if cfg!(windows) { name.to_uppercase() } else { name.to_owned() }
}

/// Whether a shell line may name any variable at all.
pub(super) fn may_name_variables(line: &str) -> bool {
    line.contains('$') || (cfg!(windows) && line.contains(['%', '!']))
}

/// Whether a shell line holds `$name` or `${name`, or on Windows `%name` or `!name`.
pub(super) fn is_named_in(lines: impl Iterator<Item = impl AsRef<str>>, name: &str) -> bool {
    let is_end = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let starts = |rest: &str| rest.trim_start_matches('{').split(is_end).next() == Some(name);
    let is_in_cmd = |line: &str| {
        let mut names = line.split(['%', '!']).skip(1).filter_map(|it| it.split(':').next());
        cfg!(windows) && names.any(|it| it.eq_ignore_ascii_case(name))
    };
    lines.into_iter().any(|it| it.as_ref().split('$').skip(1).any(starts) || is_in_cmd(it.as_ref()))
}
