//! How much of each search to run, as the environment says.

use std::cell::Cell;

thread_local! {
    /// What the running test has chosen for itself.
    static IS_ON_WINDOWS: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Whether a new world's disk acts like that of Windows. `SIMULATION_SYSTEM` sets the default.
pub(super) fn is_on_windows() -> bool {
    IS_ON_WINDOWS.get().unwrap_or_else(|| match std::env::var("SIMULATION_SYSTEM").as_deref() {
        Ok("windows") => true,
        Ok("unix") | Err(_) => false,
        Ok(other) => panic!("SIMULATION_SYSTEM must be unix or windows, not {other:?}"),
    })
}

pub(super) fn on_windows<T>(search: impl FnOnce() -> T) -> T {
    on_system(true, search)
}

pub(super) fn on_unix<T>(search: impl FnOnce() -> T) -> T {
    on_system(false, search)
}

fn on_system<T>(is_windows: bool, search: impl FnOnce() -> T) -> T {
    let before = IS_ON_WINDOWS.replace(Some(is_windows));
    let result = search();
    IS_ON_WINDOWS.set(before);
    result
}

/// `SIMULATION_EFFORT` multiplies the share of each search that is run. The default is 1.
fn factor() -> usize {
    if std::env::var("SIMULATION_EFFORT").is_ok_and(|effort| effort == "full") {
        return usize::MAX;
    }
    variable("SIMULATION_EFFORT").map_or(1, |factor| factor.max(1) as usize)
}

/// How many random cases to try, of a kind that has no end.
pub(super) fn tries(usual: usize, at_full_effort: usize) -> usize {
    usual.saturating_mul(factor()).min(at_full_effort)
}

/// One case in `usual` is run at the default effort, and all of them at an effort of `usual`.
pub(super) fn stride(usual: usize) -> usize {
    usual.div_ceil(factor())
}

/// `SIMULATION_SEED` picks the share, and what each power cut keeps. The default is 0.
pub(super) fn seed() -> u64 {
    variable("SIMULATION_SEED").unwrap_or(0)
}

/// Every `stride(usual)`th of `cases`.
pub(super) fn share<T>(
    cases: impl IntoIterator<Item = T>,
    usual: usize,
) -> impl Iterator<Item = T> {
    cases.into_iter().skip(seed() as usize % stride(usual)).step_by(stride(usual))
}

/// What replays a failure.
pub(super) fn in_words() -> String {
    let effort = std::env::var("SIMULATION_EFFORT").unwrap_or_else(|_| "1".to_owned());
    let system = if is_on_windows() { " SIMULATION_SYSTEM=windows" } else { "" };
    format!("SIMULATION_EFFORT={effort} SIMULATION_SEED={}{system}", seed())
}

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}
