//! A long history against a short one, and the room that it takes.

use std::fs;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use action_journal::{EffectError, Journal, Operation, Resolution, State};

use super::child::{Child, Job, peak_bytes};
use super::contender::Handle;
use super::report::{self, KIB, MIB, Target, count, time};
use super::rounds::{Quota, Series};
use super::throughput::{CALLERS, TURN, on_threads, rate};
use super::workload::{self, ARGS_BYTES, RESULT_BYTES};
use super::{Bench, Result, scans, succeed};

pub(super) const SHORT: u64 = 10_000;
pub(super) const MEMORY: Target = Target::AtMost(64.0 * MIB);

/// Holds an update of the index, which a closing handle makes once in 512 records.
const OPENING_TURN: Quota = Quota::of(260);
const INSPECTING_TURN: Quota = Quota::of(50).within(Duration::from_secs(1));
/// Half of what an open handle leaves out of the index at most.
const OPERATIONS_BEFORE_KILL: u64 = 2_000;

const OPENING: &str = "Time to open, run one operation and close";
const RECOVERING: &str = "Time to open and recover after a kill";

/// Each history has this many more operations, spread evenly. They fail, and have a session and a
/// tool of their own.
pub(super) const RARE_OPERATIONS: usize = 100;
pub(super) const RARE: &str = "rare";

pub(super) struct History {
    pub(super) journal: PathBuf,
    pub(super) operations: u64,
    /// Of the process that wrote it.
    peak_bytes: f64,
}

impl Bench {
    pub(super) fn long_history(&self) -> Result<&History> {
        if let Some(history) = self.long_history.get() {
            return Ok(history);
        }
        let history = self.new_history(self.options.history)?;
        Ok(self.long_history.get_or_init(|| history))
    }

    pub(super) fn new_history(&self, operations: u64) -> Result<History> {
        let journal = self.folder()?;
        let peak_bytes =
            peak_bytes(&Job::Fill { journal: journal.clone(), operations }.command()?)?;
        Ok(History { journal, operations, peak_bytes })
    }

    /// Reports `figure` of the long history over that of a short one. Measuring adds operations, so
    /// each round has a new short one.
    fn long_against_short(
        &self,
        measure: &str,
        target: Target,
        show: fn(f64) -> String,
        figure: impl Fn(&History) -> Result<f64>,
    ) -> Result {
        let long = self.long_history()?;
        let shorts = (0..self.options.rounds).map(|_| self.new_history(SHORT));
        let mut shorts = shorts.collect::<Result<Vec<_>>>()?;
        let rounds = self.compare([
            Box::new(|| figure(long)),
            Box::new(|| figure(&shorts.pop().expect("there is one for each round"))),
        ])?;
        report_growth(measure, [long.operations, SHORT], rounds, target, show);
        Ok(())
    }

    /// Reports `figure` of one history over that of a shorter one.
    pub(super) fn against(
        &self,
        measure: &str,
        (long, short): (&History, &History),
        target: Target,
        show: fn(f64) -> String,
        figure: impl Fn(&History) -> Result<f64>,
    ) -> Result {
        let rounds = self.compare([Box::new(|| figure(long)), Box::new(|| figure(short))])?;
        report_growth(measure, [long.operations, short.operations], rounds, target, show);
        Ok(())
    }
}

fn report_growth(
    measure: &str,
    lengths: [u64; 2],
    [long, short]: [Series; 2],
    target: Target,
    show: fn(f64) -> String,
) {
    let [at, other] = lengths.map(|operations| count(operations as f64));
    let detail = format!("{}; at {other}, {}", show(long.median()), show(short.median()));
    report::ratio(&format!("{measure}, at {at}"), &long.over(&short), target, &detail);
}

pub(super) fn fill(journal: &Path, operations: u64) -> Result {
    let (journal, next) = (Journal::open(journal)?, AtomicU64::new(0));
    let run = || match next.fetch_add(1, Ordering::Relaxed) {
        n if n < operations => {
            if n.is_multiple_of(operations / RARE_OPERATIONS as u64) {
                let rare = Operation::new(format!("{RARE}:{n}"), RARE, &n)?.session(RARE);
                let refused = journal.run::<()>(rare, |_| Err(EffectError::not_applied("refused")));
                assert_eq!(refused?.name(), "failed");
            }
            Handle::run(&journal, &workload::nth_id(n.into()))
        }
        _ => Ok(()),
    };
    on_threads(CALLERS, Quota::of(operations), run).map(drop)
}

/// A random ID from a history of this length.
pub(super) fn any_id(operations: u64) -> String {
    // Its last bits are random.
    workload::nth_id((uuid::Uuid::now_v7().as_u64_pair().1 % operations).into())
}

pub(super) fn size(bench: &Bench) -> Result {
    let new = bench.folder()?;
    drop(Journal::open(&new)?);
    report::size("Disk, a new journal", allocated(&new)?, Target::AtMost(MIB), "");

    let History { journal, operations, peak_bytes: filling } = bench.long_history()?;
    let each = |path: &Path| Ok::<_, std::io::Error>(allocated(path)? / *operations as f64);
    let (log, index) = (each(&journal.join("log"))?, each(&journal.join("index"))?);
    let beyond = each(journal)? - (ARGS_BYTES + RESULT_BYTES) as f64;
    let detail = format!("in all, log {} bytes and index {}", count(log), count(index));
    report::size("Disk an operation, beyond its data", beyond, Target::AtMost(KIB), &detail);

    let work = Job::Work { journal: journal.clone(), operations: TURN.operations };
    let operations = count(*operations as f64);
    let measure = format!("Memory, one caller, at {operations}");
    report::size(&measure, peak_bytes(&work.command()?)?, MEMORY, "");
    report::size(&format!("Memory, 64 threads, up to {operations}"), *filling, MEMORY, "");
    Ok(())
}

pub(super) fn allocated(path: &Path) -> std::io::Result<f64> {
    let metadata = fs::symlink_metadata(path)?;
    let mut bytes = metadata.blocks() as f64 * 512.0;
    if metadata.is_dir() {
        for entry in fs::read_dir(path)? {
            bytes += allocated(&entry?.path())?;
        }
    }
    Ok(bytes)
}

pub(super) fn inspect(bench: &Bench) -> Result {
    let inspect =
        |history: &History, args: &[&str]| succeed(&mut bench.command(&history.journal, args));
    bench.long_against_short("Time of `inspect ID`", Target::AtMost(2.0), time, |history| {
        let one = || inspect(history, &["inspect", &any_id(history.operations)]);
        Ok(INSPECTING_TURN.spend(one)?.mean())
    })?;
    bench.long_against_short("Time of bare `inspect`", Target::AtMost(2.0), time, |history| {
        Ok(INSPECTING_TURN.spend(|| inspect(history, &["inspect"]))?.mean())
    })
}

pub(super) fn open(bench: &Bench) -> Result {
    bench.long_against_short(OPENING, Target::AtMost(2.0), time, time_to_open)
}

pub(super) fn recovery(bench: &Bench) -> Result {
    bench.long_against_short(RECOVERING, Target::AtMost(2.0), time, time_to_recover)
}

pub(super) fn throughput(bench: &Bench) -> Result {
    let a_second = |rate| format!("{} a second", count(rate));
    for (measure, callers) in [("One caller", 1), ("64 threads", CALLERS)] {
        let figure = |history: &History| calls_a_second(history, callers);
        bench.long_against_short(measure, Target::AtLeast(0.85), a_second, figure)?;
    }
    Ok(())
}

/// A history ten times as long as the long one, against that.
pub(super) fn tenfold(bench: &Bench) -> Result {
    let long = bench.long_history()?;
    let longer = &bench.new_history(10 * long.operations)?;
    let (pair, target) = ((longer, long), Target::AtMost(1.25));
    bench.against("Time of a call", pair, target, time, |it| Ok(calls_a_second(it, 1)?.recip()))?;
    bench.against(OPENING, pair, target, time, time_to_open)?;
    bench.against(RECOVERING, pair, target, time, time_to_recover)?;
    let at = count(longer.operations as f64);
    report::size(&format!("Memory, 64 threads, up to {at}"), longer.peak_bytes, MEMORY, "");

    let growth = allocated(&longer.journal.join("log"))? / allocated(&long.journal.join("log"))?;
    for scan in [scans::REINDEX].into_iter().chain(scans::READING) {
        let ((ours, peak), (theirs, _)) =
            (scans::run(bench, longer, scan)?, scans::run(bench, long, scan)?);
        let detail = format!("takes {}, in {:.0} MiB", time(ours), peak / MIB);
        let measure = format!("Time of {} for each byte of the log, at {at}", scan.0);
        report::ratio(&measure, &Series::from_iter([ours / theirs / growth]), target, &detail);
    }
    Ok(fs::remove_dir_all(&longer.journal)?)
}

fn time_to_open(history: &History) -> Result<f64> {
    let once = || Handle::run(&Journal::open(&history.journal)?, &workload::new_id());
    Ok(OPENING_TURN.spend(once)?.mean())
}

fn time_to_recover(history: &History) -> Result<f64> {
    let job = Job::Hang { journal: history.journal.clone(), operations: OPERATIONS_BEFORE_KILL };
    let mut child = Child::start(job.command()?)?;
    child.answer::<u64>()?;
    child.kill()?;

    let start = Instant::now();
    let journal = Journal::open(&history.journal)?;
    let recovered = journal.recover()?;
    let took = start.elapsed().as_secs_f64();

    let [killed] = &recovered[..] else { return Err(format!("found {recovered:?}").into()) };
    assert_eq!(killed.state(), State::Unknown);
    journal.resolve(killed.id(), Resolution::failed("it was killed"))?;
    Ok(took)
}

/// Closing is timed too, since it waits for the index.
fn calls_a_second(history: &History, callers: u64) -> Result<f64> {
    rate(|| {
        let journal = Journal::open(&history.journal)?;
        on_threads(callers, TURN, || Handle::run(&journal, &workload::new_id()))
    })
}
