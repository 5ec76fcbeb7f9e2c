//! Reading rows that commit out of order, or that someone has changed.

use std::io::{BufRead as _, BufReader};
use std::process::Stdio;

use action_journal::ErrorKind;

use crate::shell::{Shell, eventually};
use crate::support::{World, is_fresh, op};

#[test]
fn follow_misses_no_record_that_commits_after_a_later_one() {
    let (world, shell) = (World::new(), Shell::new());
    let (journal, mut sql) = (world.open(), world.sql());
    // The last entry of `slow` has drawn its number when it comes to wait at this gate.
    let gate = "
        CREATE TABLE gate ();
        CREATE FUNCTION wait() RETURNS trigger AS 'BEGIN LOCK gate; RETURN NULL; END' LANGUAGE plpgsql;
        CREATE TRIGGER wait AFTER INSERT ON entries
            FOR EACH ROW WHEN (NEW.op = 'slow' AND NEW.prev IS NOT NULL) EXECUTE FUNCTION wait()";
    sql.batch_execute(gate).unwrap();
    assert!(is_fresh(&world.run(&journal, op("first"))));
    let line = format!("--journal '{}' --json inspect --follow --since 1h", world.url());
    let mut follow = shell.command(&line);
    let mut follower = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("first"));

    sql.batch_execute("BEGIN; LOCK gate").unwrap();
    let waiting = "SELECT FROM pg_locks WHERE relation = 'gate'::regclass AND NOT granted";
    std::thread::scope(|scope| {
        scope.spawn(|| world.run(&journal, op("slow")));
        eventually(|| !world.sql().query(waiting, &[]).unwrap().is_empty());
        // No writer queues behind another.
        assert!(is_fresh(&world.run(&journal, op("quick"))));
        std::thread::sleep(std::time::Duration::from_secs(1));
        sql.batch_execute("COMMIT").unwrap();
    });
    assert!(is_fresh(&world.run(&journal, op("last"))));
    let seen: Vec<_> = lines.take_while(|line| !line.contains(r#""last""#)).collect();
    follower.kill().and(follower.wait()).unwrap();
    for id in [r#""slow""#, r#""quick""#] {
        assert!(
            seen.iter().any(|line| line.contains(id) && line.contains(r#""done""#)),
            "{seen:#?}"
        );
    }
}

#[test]
fn changed_or_missing_rows_stop_their_operation_and_no_other() {
    for change in [
        "UPDATE entries SET body = replace(body, 'done', 'failed')",
        "DELETE FROM entries WHERE prev IS NULL",
        "DELETE FROM entries WHERE prev IS NOT NULL",
        "DELETE FROM entries",
        "DELETE FROM operations",
    ] {
        let world = World::new();
        let journal = world.open();
        assert!(is_fresh(&world.run(&journal, op("a"))));
        world.sql().batch_execute(change).unwrap();
        let error = journal.run(op("a"), |_| world.act("a")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged, "{change}");
        assert_eq!(world.inspector().verify().unwrap_err().kind(), ErrorKind::Damaged, "{change}");
        assert!(is_fresh(&world.run(&journal, op("b"))));
        assert_eq!(world.effects(), ["a", "b"]);
        assert_eq!(journal.prune(std::time::Duration::ZERO).unwrap().operations(), 1, "{change}");
    }
}
