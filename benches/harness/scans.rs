//! The commands that go through a whole history: their time against the last release's, and their memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use action_journal::Inspector;

use super::child::peak_bytes;
use super::growth::{History, MEMORY, allocated};
use super::report::{self, Target, count, time};
use super::rounds::{Series, seconds};
use super::{Bench, Result, succeed};

/// What a row calls it, and its arguments.
pub(super) type Scan = (&'static str, &'static [&'static str]);

/// A call on a journal that has no index builds one first.
pub(super) const REINDEX: Scan = ("reindexing", &["run", "--id", "reindex", "--", "true"]);

pub(super) const READING: [Scan; 4] = [
    ("`inspect --grep`", &["inspect", "--grep", "nowhere"]),
    ("`inspect --all`", &["inspect", "--all"]),
    ("`verify`", &["verify"]),
    ("`export`", &["export"]),
];

const PRUNE: Scan = ("`prune`", &["prune", "--older-than", "0s"]);

pub(super) fn reading(bench: &Bench) -> Result {
    [REINDEX].into_iter().chain(READING).try_for_each(|scan| measure(bench, scan))?;
    weigh(bench, ("`inspect --duplicates`", &["inspect", "--duplicates"])).map(drop)
}

pub(super) fn pruning(bench: &Bench) -> Result {
    let journal = &bench.long_history()?.journal;
    if let Some((program, copy)) = bench.options.released.as_deref().zip(bench.released_copy()?) {
        succeed(&mut bench.command_of(program, copy, REINDEX.1))?;
    }
    measure(bench, PRUNE)?;
    let operations: u64 = Inspector::open(journal)?.overview()?.counts().values().sum();
    let each = |path: &Path| Ok::<_, std::io::Error>(allocated(path)? / operations as f64);
    let [log, index] = [each(&journal.join("log"))?, each(&journal.join("index"))?].map(count);
    let detail = format!("log {log} bytes and index {index}, with an ID of 39");
    report::size(
        "Disk that a pruned operation keeps",
        each(journal)?,
        Target::AtMost(150.0),
        &detail,
    );
    Ok(())
}

/// Each release runs it once, since the last one needs minutes for all of them.
fn measure(bench: &Bench, scan: Scan) -> Result {
    let copy = bench.released_copy()?;
    let ours = weigh(bench, scan)?;
    let Some((program, journal)) = bench.options.released.as_deref().zip(copy) else {
        return Ok(());
    };
    let theirs = seconds(|| succeed(&mut bench.command_of(program, journal, scan.1)))?;
    let measure = format!("Speed of {}, to the last release", scan.0);
    let detail = format!("takes {}; the last release {}", time(ours), time(theirs));
    report::ratio(&measure, &Series::from_iter([theirs / ours]), Target::AtLeast(5.0), &detail);
    Ok(())
}

fn weigh(bench: &Bench, scan: Scan) -> Result<f64> {
    let history = bench.long_history()?;
    let (took, peak) = run(bench, history, scan)?;
    let measure = format!("Memory, {}, at {}", scan.0, count(history.operations as f64));
    report::size(&measure, peak, MEMORY, &format!("takes {}", time(took)));
    Ok(took)
}

/// Returns its seconds, and its peak of memory.
pub(super) fn run(bench: &Bench, history: &History, scan: Scan) -> Result<(f64, f64)> {
    let (index, mut peak) = (history.journal.join("index"), 0.0);
    if scan == REINDEX {
        fs::remove_dir_all(&index)?;
    }
    let command = bench.command(&history.journal, scan.1);
    let took = seconds(|| peak_bytes(&command).map(|bytes| peak = bytes))?;
    assert!(index.exists(), "the index was not rebuilt");
    Ok((took, peak))
}

impl Bench {
    /// A copy of the long history for the last release, at first without an index.
    fn released_copy(&self) -> Result<Option<&PathBuf>> {
        if self.options.released.is_some() && self.released_copy.get().is_none() {
            let copy = self.folder()?.join("journal");
            succeed(Command::new("cp").arg("-a").arg(&self.long_history()?.journal).arg(&copy))?;
            fs::remove_dir_all(copy.join("index"))?;
            succeed(Command::new("sync").arg("--file-system").arg(&copy))?;
            self.released_copy.get_or_init(|| copy);
        }
        Ok(self.released_copy.get())
    }
}
