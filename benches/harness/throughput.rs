//! Operations a second, against the floor, for each way of calling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use action_journal::{Journal, Operation};

use super::child::{Child, Job};
use super::contender::{Contender, Handle, JOURNAL, RUNTIME, Sharing, expect_done, operation};
use super::floor::{self, Floor};
use super::report::{self, Target, count, time};
use super::rounds::{Quota, Series, Turn};
use super::{Bench, Result, growth, slow_disk, workload};

pub(super) const CALLERS: u64 = 64;
const PROCESSES: u64 = 8;

/// Long enough to hold two updates of the index and two new segments, so that a median of turns
/// cannot leave them out.
pub(super) const TURN: Quota = Quota::of(10_000);
const CROWDED_TURN: Quota = Quota::of(32_000);
const FLOOR_TURN: Quota = Quota::of(4_000).within(Duration::from_secs(1));
/// Some peers would take minutes over a turn.
const PEER_LIMIT: Duration = Duration::from_secs(1);

pub(super) fn one_caller(bench: &Bench) -> Result {
    let mut floor = Floor::new(&bench.folder()?)?;
    let mut turns: Vec<Turn<Series>> = vec![Box::new(|| FLOOR_TURN.spend(|| floor.operation()))];
    for (contender, quota) in entrants(bench, TURN) {
        let handle = (contender.open)(&bench.folder()?, Sharing::OneProcess)?;
        turns.push(Box::new(move || quota.spend(|| handle.run(&workload::new_id()))));
    }
    let times = bench.take_turns(&mut turns)?;
    let reduce = |figure: fn(&Series) -> f64| -> Vec<Series> {
        times.iter().map(|rounds| rounds.iter().map(figure).collect()).collect()
    };
    report_rates(bench, "One caller", Target::AtLeast(0.85), &reduce(|turn| turn.mean().recip()));

    let tails = reduce(|turn| turn.quantile(0.99));
    let (floor, journal) = (&tails[0], &tails[1]);
    let detail = format!("{}; floor {}", time(journal.median()), time(floor.median()));
    report::ratio(
        "99th percentile, one caller",
        &journal.over(floor),
        Target::AtMost(3.0),
        &detail,
    );
    Ok(())
}

pub(super) fn threads(bench: &Bench) -> Result {
    race_threads(bench, "64 threads", Target::AtLeast(6.0), CALLERS, CROWDED_TURN)
}

pub(super) fn tasks(bench: &Bench) -> Result {
    race(bench, "64 tokio tasks", Target::AtLeast(6.0), CROWDED_TURN, |contender, quota| {
        let handle = (contender.open)(&bench.folder()?, Sharing::OneProcess)?;
        Ok(Box::new(move || rate(|| RUNTIME.block_on(on_tasks(&handle, quota)))))
    })
}

pub(super) fn processes(bench: &Bench) -> Result {
    race_processes(bench, "8 processes", Target::AtLeast(1.5), TURN)
}

pub(super) fn slow_disk(bench: &Bench) -> Result {
    let quota = CROWDED_TURN.within(PEER_LIMIT);
    slow_disk::while_slow(true, || {
        race_threads(bench, "One caller, with syncs of 2 ms", Target::None, 1, quota)?;
        race_threads(bench, "64 threads, with syncs of 2 ms", Target::None, CALLERS, quota)?;
        race_processes(bench, "8 processes, with syncs of 2 ms", Target::None, quota)
    })
}

/// The floor here writes as many bytes.
pub(super) fn large_values(bench: &Bench) -> Result {
    let (quota, large) = (Quota::of(300), workload::args("").reason.repeat(950));
    for (measure, [args, result]) in
        [("Arguments", [&*large, "small"]), ("A result", ["small", &*large])]
    {
        let (mut floor, journal) = (Floor::new(&bench.folder()?)?, Journal::open(bench.folder()?)?);
        let records = [args, result].map(|text| [&floor::RECORD, text.as_bytes()].concat());
        let call = || {
            let id = workload::new_id();
            let operation = Operation::new(&id, workload::TOOL, &[&id, args])?;
            expect_done(&journal.run(operation, |_| Ok([&id, result].concat()))?, false)
        };
        let bare = || floor.operation_of([&records[0], &records[1]]);
        let [floor, ours] = bench.compare([repeating(quota, bare), repeating(quota, call)])?;
        report_rate(&format!("{measure} of 100 KB"), &ours, &floor, Target::None);
    }
    Ok(())
}

fn repeating<'a>(quota: Quota, mut operation: impl FnMut() -> Result + 'a) -> Turn<'a> {
    Box::new(move || Ok(quota.spend(&mut operation)?.mean().recip()))
}

fn race_threads(
    bench: &Bench,
    measure: &str,
    target: Target,
    threads: u64,
    quota: Quota,
) -> Result {
    race(bench, measure, target, quota, |contender, quota| {
        let handle = (contender.open)(&bench.folder()?, Sharing::OneProcess)?;
        Ok(Box::new(move || {
            rate(|| on_threads(threads, quota, || handle.run(&workload::new_id())))
        }))
    })
}

fn race_processes(bench: &Bench, measure: &str, target: Target, quota: Quota) -> Result {
    race(bench, measure, target, quota, |contender, quota| {
        let (contender, is_disk_slow) = (contender.name.to_owned(), slow_disk::is_slow());
        let job = Job::Serve { contender, dir: bench.folder()?, is_disk_slow };
        let mut children = Vec::new();
        for _ in 0..PROCESSES {
            let mut child = Child::start(job.command()?)?;
            child.answer::<u64>()?;
            children.push(child);
        }
        Ok(Box::new(move || {
            rate(|| {
                children.iter_mut().try_for_each(|child| child.send(quota.split(PROCESSES)))?;
                children.iter_mut().map(Child::answer::<u64>).sum()
            })
        }))
    })
}

pub(super) fn replays(bench: &Bench) -> Result {
    let (mut floor, dir) = (Floor::new(&bench.folder()?)?, bench.folder()?);
    growth::fill(&dir, growth::SHORT)?;
    let journal = Journal::open(dir)?;
    let replay = || {
        let operation = operation(&growth::any_id(growth::SHORT))?;
        expect_done(&journal.run::<String>(operation, |_| Err("it ran again".into()))?, true)
    };
    let [floor, alone, crowded] = bench.compare([
        Box::new(|| floor_rate(&mut floor)),
        Box::new(|| rate(|| on_threads(1, TURN, replay))),
        Box::new(|| rate(|| on_threads(CALLERS, CROWDED_TURN, replay))),
    ])?;
    report_rate("Replays, one caller", &alone, &floor, Target::AtLeast(5.0));
    report_rate("Replays, 64 threads", &crowded, &floor, Target::None);
    Ok(())
}

fn race(
    bench: &Bench,
    measure: &str,
    target: Target,
    quota: Quota,
    prepare: impl Fn(&Contender, Quota) -> Result<Turn<'static>>,
) -> Result {
    let mut floor = Floor::new(&bench.folder()?)?;
    let mut turns: Vec<Turn> = vec![Box::new(move || floor_rate(&mut floor))];
    for (contender, quota) in entrants(bench, quota) {
        turns.push(prepare(contender, quota)?);
    }
    let rates: Vec<_> = bench.take_turns(&mut turns)?.into_iter().map(Series::from_iter).collect();
    report_rates(bench, measure, target, &rates);
    Ok(())
}

fn entrants(bench: &Bench, quota: Quota) -> impl Iterator<Item = (&Contender, Quota)> {
    let peers = bench.peers.iter().map(move |peer| (peer, quota.within(PEER_LIMIT)));
    [(&JOURNAL, quota)].into_iter().chain(peers)
}

/// `rates` has the floor's, the journal's, and then those of the peers.
fn report_rates(bench: &Bench, measure: &str, target: Target, rates: &[Series]) {
    report_rate(measure, &rates[1], &rates[0], target);
    for (peer, rate) in bench.peers.iter().zip(&rates[2..]) {
        report_rate(&format!("… {}", peer.name), rate, &rates[0], Target::None);
    }
}

fn report_rate(measure: &str, rate: &Series, floor: &Series, target: Target) {
    let detail = format!("{} a second; floor {}", count(rate.median()), count(floor.median()));
    report::ratio(measure, &rate.over(floor), target, &detail);
}

fn floor_rate(floor: &mut Floor) -> Result<f64> {
    Ok(FLOOR_TURN.spend(|| floor.operation())?.mean().recip())
}

/// `work` returns how many operations it ran.
pub(super) fn rate(work: impl FnOnce() -> Result<u64>) -> Result<f64> {
    let start = Instant::now();
    Ok(work()? as f64 / start.elapsed().as_secs_f64())
}

pub(super) fn on_threads(
    threads: u64,
    quota: Quota,
    operation: impl Fn() -> Result + Sync,
) -> Result<u64> {
    let caller =
        || quota.split(threads).steps().map(|_| operation().map(|()| 1)).sum::<Result<u64>>();
    std::thread::scope(|scope| {
        let callers: Vec<_> = (0..threads).map(|_| scope.spawn(caller)).collect();
        callers.into_iter().map(|caller| caller.join().expect("a caller panicked")).sum()
    })
}

async fn on_tasks(handle: &Arc<dyn Handle>, quota: Quota) -> Result<u64> {
    let caller = |handle: Arc<dyn Handle>| async move {
        let mut operations = 0;
        for _ in quota.split(CALLERS).steps() {
            handle.clone().run_async(workload::new_id()).await?;
            operations += 1;
        }
        Ok(operations)
    };
    let callers: tokio::task::JoinSet<Result<u64>> =
        (0..CALLERS).map(|_| caller(handle.clone())).collect();
    callers.join_all().await.into_iter().sum()
}
