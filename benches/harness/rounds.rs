//! Taking turns, timing them, and reducing the rounds to one figure.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Bench, Result};

/// Lets one contender's background work end, so that it does not slow the next.
const REST: Duration = Duration::from_millis(150);

pub(super) type Turn<'a, T = f64> = Box<dyn FnMut() -> Result<T> + 'a>;

/// One figure for each round.
pub(super) struct Series(Vec<f64>);

/// A turn ends after this many operations or this much time, whichever comes first.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Quota {
    pub(super) operations: u64,
    pub(super) time: Duration,
}

impl Bench {
    /// Gives each contender a turn in each round, starting one further on every time.
    pub(super) fn take_turns<T>(&self, turns: &mut [Turn<'_, T>]) -> Result<Vec<Vec<T>>> {
        let mut results: Vec<Vec<T>> = turns.iter().map(|_| Vec::new()).collect();
        for round in 0..usize::from(self.options.rounds) {
            for place in 0..turns.len() {
                let contender = (round + place) % turns.len();
                std::thread::sleep(REST);
                results[contender].push(turns[contender]()?);
            }
        }
        Ok(results)
    }

    pub(super) fn compare<const N: usize>(&self, mut turns: [Turn<'_>; N]) -> Result<[Series; N]> {
        let mut results = self.take_turns(&mut turns)?;
        Ok(std::array::from_fn(|contender| Series(std::mem::take(&mut results[contender]))))
    }
}

impl Quota {
    pub(super) const fn of(operations: u64) -> Self {
        Self { operations, time: Duration::MAX }
    }

    pub(super) const fn within(self, time: Duration) -> Self {
        Self { time, ..self }
    }

    /// The share of one among `callers`.
    pub(super) fn split(self, callers: u64) -> Self {
        Self { operations: self.operations.div_ceil(callers), ..self }
    }

    /// Yields once for each operation that may start, and always for the first.
    pub(super) fn steps(self) -> impl Iterator<Item = u64> {
        let start = Instant::now();
        (0..self.operations).take_while(move |&n| n == 0 || start.elapsed() < self.time)
    }

    /// Repeats `operation`, and returns the seconds that each run took.
    pub(super) fn spend(self, mut operation: impl FnMut() -> Result) -> Result<Series> {
        self.steps().map(|_| seconds(&mut operation)).collect()
    }
}

pub(super) fn seconds(work: impl FnOnce() -> Result) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

impl Series {
    pub(super) fn len(&self) -> u64 {
        self.0.len() as u64
    }

    pub(super) fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    pub(super) fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub(super) fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        let rank = share * (sorted.len() - 1) as f64;
        let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }

    /// The ratio within each round.
    pub(super) fn over(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect()
    }

    pub(super) fn minus(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(ours, theirs)| ours - theirs).collect()
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(ours, theirs)| ours + theirs).collect()
    }
}

impl FromIterator<f64> for Series {
    fn from_iter<I: IntoIterator<Item = f64>>(figures: I) -> Self {
        Self(figures.into_iter().collect())
    }
}
