//! The memory of commands that go through a whole history.

use super::child::peak_bytes;
use super::growth::{MEMORY, allocated};
use super::report::{self, count, time};
use super::rounds::seconds;
use super::{Bench, Result};

pub(super) fn reading(bench: &Bench) -> Result {
    let scans: [&[&str]; _] = [
        &["inspect", "--all"],
        &["inspect", "--grep", "nowhere"],
        &["inspect", "--duplicates"],
        &["export"],
        &["verify"],
    ];
    scans.into_iter().try_for_each(|args| weigh(bench, args))
}

pub(super) fn pruning(bench: &Bench) -> Result {
    let journal = &bench.long_history()?.journal;
    let before = allocated(journal)?;
    weigh(bench, &["prune", "--older-than", "0s"])?;
    let kept = format!("{:.0}%", 100.0 * allocated(journal)? / before);
    report::row("Disk that pruning everything leaves", &kept, "", "");
    Ok(())
}

fn weigh(bench: &Bench, args: &[&str]) -> Result {
    let history = bench.long_history()?;
    let (command, mut peak) = (bench.command(&history.journal, args), 0.0);
    let took = seconds(|| peak_bytes(&command).map(|bytes| peak = bytes))?;
    let measure = format!("Memory, `{}`, at {}", args.join(" "), count(history.operations as f64));
    report::size(&measure, peak, MEMORY, &format!("takes {}", time(took)));
    Ok(())
}
