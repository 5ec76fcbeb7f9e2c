//! A listing that goes by the index is the same as one that reads the whole log.

use std::fs;
use std::time::{Duration, SystemTime};

use action_journal::{EffectError, Inspector, Journal, Operation, Query, State, Status};
use serde_json::json;

use crate::support::World;

const SESSIONS: [&str; 3] = ["plain", "quo\"te\\d", "Stra\u{df}e"];

/// Calls of several tools, callers and endings. Some repeat a much earlier ID in another session.
fn make_calls(journal: &Journal, numbers: std::ops::Range<usize>) {
    for n in numbers {
        let number = if n % 11 == 0 { n / 3 } else { n };
        let tool = if number % 17 == 0 { "mail" } else { "refund" };
        let args =
            json!({"argv": ["git", format!("push-{number}")], "tool": "mail", "text": "a\nb"});
        let mut call = Operation::new(format!("op-{number}"), tool, &args).unwrap();
        if n % 5 == 0 {
            call = call.session(SESSIONS[n % 3]).user(format!("user-{}", n % 2));
        }
        let _outcome = journal.run(call, |_| match n % 29 {
            0 => Err(EffectError::not_applied("refused")),
            1 => Err("timed out".into()),
            2 => Ok("Needle".repeat(4000)),
            _ => Ok(format!("receipt-{n}")),
        });
    }
}

fn queries(world: &World, [since, until]: [SystemTime; 2]) -> Vec<Query> {
    let history = world.inspector().history("op-40").unwrap();
    let (key, fingerprint) = (history.idempotency_key(), history.summary().fingerprint());
    let texts =
        ["GIT PUSH-7", "a\nb", "STRASSE", "needle", "quo\"te", "receipt-45", "\"tool\": \"mail\""];
    let texts = texts.into_iter().chain(key).chain(fingerprint);
    let mut all = Vec::from_iter(texts.map(|text| Query::new().containing(text)));
    all.extend(SESSIONS.map(|session| Query::new().session(session)));
    all.extend([
        Query::new(),
        Query::new().user("user-1").state(State::Done),
        Query::new().tool("mail"),
        Query::new().state(State::Failed).state(State::Executing),
        Query::new().state(State::Failed).status(Status::Unknown),
        Query::new().status(Status::Unknown).session("plain"),
        Query::new().status(Status::Unknown).session(SESSIONS[145 % 3]),
        Query::new().since(since).until(until),
        Query::new().since(until).tool("mail"),
    ]);
    all
}

/// For each query, its listing from the oldest on and from the newest on.
fn listings(world: &World, queries: &[Query]) -> Vec<[Vec<String>; 2]> {
    let inspector = Inspector::open(world.path()).unwrap();
    let list = |query: &Query| {
        let oldest = inspector.operations(query).map(|it| json!(it.unwrap()).to_string());
        let (mut newest, mut before) = (Vec::new(), Some(u64::MAX));
        while before.is_some() {
            let batch = inspector.newest(query, before, 150).unwrap();
            assert!(batch.damage().is_none());
            newest.extend(batch.operations().iter().map(|it| it.id().to_owned()));
            before = batch.next();
        }
        [oldest.collect(), newest]
    };
    queries.iter().map(list).collect()
}

/// Returns how many of the queries have found something.
fn compare(world: &World, queries: &[Query]) -> usize {
    let (index, aside) = (world.path().join("index"), world.path().join("aside"));
    let with_index = listings(world, queries);
    fs::rename(&index, &aside).unwrap();
    let without = listings(world, queries);
    fs::rename(aside, index).unwrap();
    for ((query, ours), theirs) in queries.iter().zip(&with_index).zip(without) {
        assert_eq!(*ours, theirs, "{query:?}");
        assert_eq!(ours[0].len(), ours[1].len(), "{query:?}");
    }
    with_index.iter().filter(|[oldest, _]| !oldest.is_empty()).count()
}

#[test]
fn index_finds_what_the_whole_log_does_also_after_a_prune_that_it_has_missed_in_a_folder() {
    let world = World::new();
    let [since, until] = [0..150, 150..200].map(|numbers| {
        make_calls(&world.open(), numbers);
        SystemTime::now()
    });
    make_calls(&world.open(), 200..320);
    // These are too few to be indexed.
    make_calls(&world.open(), 320..360);
    // This failure is indexed, and its retry is not.
    let retry = world.inspector().history("op-145").unwrap().args().clone();
    world.run_into_doubt(&world.open(), Operation::new("op-145", "refund", &retry).unwrap());
    let queries = queries(&world, [since, until]);
    assert_eq!(compare(&world, &queries), queries.len());

    let index = world.path().join("index");
    let files = fs::read_dir(&index).unwrap().map(|file| file.unwrap().path());
    let stale = Vec::from_iter(files.map(|path| (fs::read(&path).unwrap(), path)));
    let age = until.elapsed().unwrap().max(Duration::from_micros(1));
    assert!(world.open().prune(age).unwrap().operations() > 100);
    assert!(compare(&world, &queries[8..]) > 5);
    stale.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    assert!(compare(&world, &queries[8..]) > 5);
}
