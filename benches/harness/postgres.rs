//! The PostgreSQL store, against two bare committed statements an operation on the same server.

use std::path::Path;

use postgres::{Client, NoTls};

use super::contender::{JOURNAL, Sharing};
use super::report::{self, Target, count};
use super::rounds::Quota;
use super::throughput::rate;
use super::{Bench, Result, workload};

const OPERATIONS_A_TURN: u64 = 4_000;

const FLOOR_TABLE: &str =
    r#"CREATE TABLE floor (id text COLLATE "C" PRIMARY KEY, args text NOT NULL, result text)"#;

const BYTES_AN_OPERATION: &str = "
    SELECT sum(pg_total_relation_size(oid))::float8 / (SELECT count(*) FROM bench.operations)
    FROM pg_class WHERE relnamespace = 'bench'::regnamespace AND relkind = 'r'";

/// Runs one operation under an ID, on a connection of its own.
type Worker = Box<dyn FnMut(&str) -> Result + Send>;

pub(super) fn throughput(bench: &Bench) -> Result {
    let Ok(server) = std::env::var("TEST_POSTGRES") else {
        report::row("PostgreSQL", "not measured", "", "run this through `scripts/with-postgres`");
        return Ok(());
    };
    let mut admin = Client::connect(&server, NoTls)?;
    admin.batch_execute(FLOOR_TABLE)?;
    let url = format!("{server}?sslmode=disable&schema=bench&locks={}", bench.folder()?.display());

    for (measure, workers) in [("PostgreSQL, one worker", 1), ("PostgreSQL, 16 workers", 16)] {
        let mut bare = (0..workers).map(|_| bare(&server)).collect::<Result<Vec<_>>>()?;
        let mut journaled = (0..workers).map(|_| journaled(&url)).collect::<Result<Vec<_>>>()?;
        let [floor, journal] = bench.compare([
            Box::new(|| rate(|| together(&mut bare))),
            Box::new(|| rate(|| together(&mut journaled))),
        ])?;
        let detail =
            format!("{} a second; floor {}", count(journal.median()), count(floor.median()));
        report::ratio(measure, &journal.over(&floor), Target::AtLeast(0.7), &detail);
    }
    let bytes = admin.query_one(BYTES_AN_OPERATION, &[])?.get(0);
    report::size("PostgreSQL, disk an operation", bytes, Target::None, "tables and indexes");
    Ok(())
}

fn bare(server: &str) -> Result<Worker> {
    let mut client = Client::connect(server, NoTls)?;
    let begin = client.prepare("INSERT INTO floor VALUES ($1, $2)")?;
    let end = client.prepare("UPDATE floor SET result = $2 WHERE id = $1")?;
    Ok(Box::new(move |id| {
        client.execute(&begin, &[&id, &serde_json::to_string(&workload::args(id))?])?;
        client.execute(&end, &[&id, &workload::effect(id)])?;
        Ok(())
    }))
}

fn journaled(url: &str) -> Result<Worker> {
    let handle = (JOURNAL.open)(Path::new(url), Sharing::OneProcess)?;
    Ok(Box::new(move |id| handle.run(id)))
}

/// Returns how many operations they ran.
fn together(workers: &mut [Worker]) -> Result<u64> {
    let share = Quota::of(OPERATIONS_A_TURN).split(workers.len() as u64);
    let work = |worker: &mut Worker| -> Result<u64> {
        share.steps().map(|_| worker(&workload::new_id()).map(|()| 1)).sum()
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(workers.iter_mut().map(|it| scope.spawn(|| work(it))));
        threads.into_iter().map(|thread| thread.join().expect("a worker panicked")).sum()
    })
}
