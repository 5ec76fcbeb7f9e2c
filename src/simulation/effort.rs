//! How much of each search to run, as the environment says.

/// `SIMULATION_EFFORT` multiplies the share of each search that is run. The default is 1.
pub(super) fn factor() -> usize {
    variable("SIMULATION_EFFORT").map_or(1, |factor| factor.max(1) as usize)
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

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}
