//! The built-in effects, against doing the same without a journal.

use std::fs::{self, File};
use std::io::Write as _;
use std::path::Path;
use std::process::Command;

use action_journal::{FileEffect, Journal, Operation};

use super::contender::expect_done;
use super::floor::Floor;
use super::report::{self, Target, time};
use super::rounds::Quota;
use super::{Bench, Result, succeed, workload};

const CONTENT: &[u8] = &[b'x'; workload::ARGS_BYTES];
const FILE_TURN: Quota = Quota::of(2_000);
/// Holds an update of the index, which a closing handle makes once in 512 records.
const PROGRAM_TURN: Quota = Quota::of(260);

pub(super) fn create_file(bench: &Bench) -> Result {
    let (mut floor, journal) = (Floor::new(&bench.folder()?)?, Journal::open(bench.folder()?)?);
    let journaled = |root: &Path| {
        let name = workload::new_id();
        let operation = Operation::files(&name, root, FileEffect::create_file(&name, CONTENT))?;
        expect_done(&journal.run_files(operation)?, false)
    };
    let in_new_folder = |create: &dyn Fn(&Path) -> Result| {
        let root = bench.folder()?;
        Ok(FILE_TURN.spend(|| create(&root))?.mean())
    };
    let [journaled, bare, floor] = bench.compare([
        Box::new(|| in_new_folder(&journaled)),
        Box::new(|| in_new_folder(&create_durably)),
        Box::new(|| Ok(FILE_TURN.spend(|| floor.operation())?.mean())),
    ])?;
    let ratios = journaled.over(&bare.plus(&floor));
    let [journaled, bare, floor] = [journaled, bare, floor].map(|times| time(times.median()));
    let detail = format!("{journaled}; bare {bare}, floor {floor}");
    report::ratio("Time of `create_file`", &ratios, Target::AtMost(1.3), &detail);
    Ok(())
}

fn create_durably(root: &Path) -> Result {
    let target = root.join(workload::new_id());
    let stage = target.with_extension("tmp");
    let mut file = File::create_new(&stage)?;
    file.write_all(CONTENT)?;
    file.sync_all()?;
    fs::rename(stage, target)?;
    Ok(File::open(root)?.sync_all()?)
}

pub(super) fn run_true(bench: &Bench) -> Result {
    let (journal, database) = (bench.folder()?, bench.folder()?.join("table.db"));
    let sqlite = |sql: &str| succeed(Command::new("sqlite3").arg(&database).arg(sql));
    let insert = || {
        let id = workload::new_id();
        sqlite(&format!("PRAGMA synchronous = FULL; INSERT INTO operations VALUES ('{id}')"))
    };
    let run = || {
        succeed(&mut bench.command(&journal, &["run", "--id", &workload::new_id(), "--", "true"]))
    };
    sqlite("PRAGMA journal_mode = WAL; CREATE TABLE operations (id TEXT PRIMARY KEY)")?;
    run()?;
    let [run, insert] = bench.compare([
        Box::new(|| Ok(PROGRAM_TURN.spend(run)?.mean())),
        Box::new(|| Ok(PROGRAM_TURN.spend(insert)?.mean())),
    ])?;
    let detail = format!("{}; `sqlite3` {}", time(run.median()), time(insert.median()));
    report::ratio(
        "Time of `journal run -- true`",
        &run.over(&insert),
        Target::AtMost(3.0),
        &detail,
    );
    Ok(())
}
