//! The first page of a filtered listing, on a long history against a short one.

use std::io::{BufRead as _, BufReader};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use action_journal::{Inspector, Query, State};

use super::growth::{History, RARE, RARE_OPERATIONS};
use super::report::{Target, time};
use super::rounds::Quota;
use super::{Bench, Result, workload};

const TURN: Quota = Quota::of(10).within(Duration::from_millis(500));
const TARGET: Target = Target::AtMost(2.0);

/// A filter, for the command line and for the library.
type Filter = fn(&History) -> Result<(Vec<String>, Query)>;

const FILTERS: [(&str, Filter); 5] = [
    ("a time", |history| {
        let middle = history.operations / 2;
        // Threads overtake each other, so the range has some more than a page.
        let [since, until] = [begun_at(history, middle)?, begun_at(history, middle + 300)?];
        let flags = ["--since", &rfc_3339(since)?, "--until", &rfc_3339(until)?].map(str::to_owned);
        Ok((flags.into(), Query::new().since(since).until(until)))
    }),
    ("a rare session", |_| Ok((flag("--session", RARE), Query::new().session(RARE)))),
    ("a rare tool", |_| Ok((flag("--tool", RARE), Query::new().tool(RARE)))),
    ("a rare state", |_| Ok((flag("--state", "failed"), Query::new().state(State::Failed)))),
    ("the usual tool", |_| Ok((flag("--tool", workload::TOOL), Query::new().tool(workload::TOOL)))),
];

pub(super) fn first_pages(bench: &Bench) -> Result {
    let short = bench.new_history(super::growth::SHORT)?;
    for (name, filter) in FILTERS {
        let measure = format!("First page of `inspect` by {name}");
        bench.against(&measure, (bench.long_history()?, &short), TARGET, time, |history| {
            let flags = filter(history)?.0;
            Ok(TURN.spend(|| oldest_page(bench, history, &flags))?.mean())
        })?;
        bench.against(
            "… newest first",
            (bench.long_history()?, &short),
            TARGET,
            time,
            |history| {
                let query = filter(history)?.1;
                Ok(TURN.spend(|| newest_page(history, &query))?.mean())
            },
        )?;
    }
    Ok(())
}

/// Reads a page and then leaves, as `head` does.
fn oldest_page(bench: &Bench, history: &History, flags: &[String]) -> Result {
    let mut command = bench.command(&history.journal, &["inspect"]);
    let mut child = command.args(flags).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    let rows = lines.skip(1).take(RARE_OPERATIONS).count();
    child.kill()?;
    child.wait()?;
    expect_page(rows)
}

/// Asks as the console does.
fn newest_page(history: &History, query: &Query) -> Result {
    let inspector = Inspector::open(&history.journal)?;
    let (mut rows, mut before) = (0, Some(u64::MAX));
    while rows < RARE_OPERATIONS && before.is_some() {
        let batch = inspector.newest(query, before, RARE_OPERATIONS - rows)?;
        (rows, before) = (rows + batch.operations().len(), batch.next());
    }
    expect_page(rows)
}

fn expect_page(rows: usize) -> Result {
    if rows == RARE_OPERATIONS {
        Ok(())
    } else {
        Err(format!("it listed {rows} operations").into())
    }
}

fn flag(name: &str, value: &str) -> Vec<String> {
    vec![name.to_owned(), value.to_owned()]
}

fn begun_at(history: &History, number: u64) -> Result<SystemTime> {
    let found = Inspector::open(&history.journal)?.history(workload::nth_id(number.into()))?;
    Ok(found.summary().created_at())
}

fn rfc_3339(time: SystemTime) -> Result<String> {
    Ok(jiff::Timestamp::try_from(time)?.to_string())
}
