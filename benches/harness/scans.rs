//! The memory of commands that go through a whole history.

use super::child::peak_bytes;
use super::growth::MEMORY;
use super::report::{self, count, time};
use super::rounds::seconds;
use super::{Bench, Result};

pub(super) fn reading(bench: &Bench) -> Result {
    let scans: [&[&str]; _] = [&["inspect", "--state", "done"], &["verify"]];
    scans.into_iter().try_for_each(|args| weigh(bench, args))
}

fn weigh(bench: &Bench, args: &[&str]) -> Result {
    let history = bench.long_history()?;
    let (command, mut peak) = (bench.command(&history.journal, args), 0.0);
    let took = seconds(|| peak_bytes(&command).map(|bytes| peak = bytes))?;
    let measure = format!("Memory, `{}`, at {}", args.join(" "), count(history.operations as f64));
    report::size(&measure, peak, MEMORY, &format!("takes {}", time(took)));
    Ok(())
}
