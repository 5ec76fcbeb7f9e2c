//! What one machine may conclude about an attempt on another.

use action_journal::{Journal, Operation};

use crate::relay::Relay;
use crate::shell::{AWAIT_GO, Shell, eventually};
use crate::support::{World, is_fresh, op, pause};

/// A worker dies after `executing` and before its effect.
fn with_dead_executor(operation: fn() -> Operation) -> Option<World> {
    if let Some(world) = World::as_worker() {
        _ = world.open().run(operation(), |_| Ok(pause())).unwrap();
        return None;
    }
    let world = World::new();
    world.spawn_worker().await_pause();
    Some(world)
}

#[test]
fn only_its_own_machine_can_tell_that_an_executor_is_dead() {
    let Some(world) = with_dead_executor(|| op("a")) else { return };
    assert_eq!(world.retry_once_unlocked(&world.open_elsewhere(), "a").name(), "unknown");
    assert!(world.effects().is_empty());
    assert!(is_fresh(&world.retry_once_unlocked(&world.open(), "a")));
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn death_that_its_own_machine_has_recorded_holds_everywhere() {
    let Some(world) = with_dead_executor(|| op("a")) else { return };
    let (neighbour, stranger) = (world.open(), world.open_elsewhere());
    eventually(|| world.run(&stranger, op("a")).report().reason().contains("out of reach"));
    let reason = neighbour.recover().unwrap()[0].reason().to_owned();
    assert!(reason.contains("stopped before"), "{reason}");
    assert!(is_fresh(&world.retry_once_unlocked(&stranger, "a")));
}

#[test]
fn declared_safe_repeat_needs_no_proof_of_death() {
    let Some(world) = with_dead_executor(|| op("a").idempotent()) else { return };
    let stranger = world.open_elsewhere();
    eventually(|| is_fresh(&world.run(&stranger, op("a").idempotent())));
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn check_of_a_command_counts_only_where_it_ran_or_in_a_shared_root() {
    let (world, shell) = (World::new(), Shell::new());
    let run = |url: &str| {
        let script = format!("echo once >>effects; echo started; {AWAIT_GO}; exit 1");
        format!("--journal '{url}' run --id a --done-if 'test -e proof' -- sh -c '{script}'")
    };
    let (mut executor, _) = shell.start(&run(&world.url()));
    shell.write("go", "");
    assert_eq!(executor.wait().unwrap().code(), Some(6));

    shell.write("proof", "");
    shell.journal(&run(&world.url_from_elsewhere())).exits(6).says("where it ran");
    let sharing = format!("{}&shared_root={}", world.url_from_elsewhere(), shell.cwd.display());
    shell.journal(&run(&sharing)).exits(0);
    assert_eq!(shell.read("effects"), "once\n");
}

#[test]
fn files_of_another_machine_are_neither_verified_nor_undone() {
    let (world, shell) = (World::new(), Shell::new());
    let create = action_journal::FileEffect::create_file("notes", "text");
    let create = Operation::files("a", &shell.cwd, create).unwrap();
    assert!(is_fresh(&world.open().run_files(create).unwrap()));
    let paths = |journal| action_journal::Inspector::of(journal).unwrap().verify().unwrap().paths();
    let (own, stranger) = (world.open(), world.open_elsewhere());
    assert_eq!((paths(&own), paths(&stranger)), (1, 0));

    let undo = |journal: &Journal| journal.undo(Operation::undo("a").unwrap());
    assert!(!undo(&stranger).is_ok_and(|outcome| outcome.name() == "done"));
    assert_eq!(shell.read("notes"), "text");
    let sharing = format!("{}&shared_root={}", world.url_from_elsewhere(), shell.cwd.display());
    assert!(is_fresh(&undo(&Journal::open(sharing).unwrap()).unwrap()));
    assert!(!shell.cwd.join("notes").exists());
}

#[test]
fn more_effects_run_at_once_than_there_are_connections() {
    let world = World::new();
    let journal = Journal::open(world.url() + "&pool_size=1").unwrap();
    let all_are_running = std::sync::Barrier::new(8);
    std::thread::scope(|scope| {
        for id in ["a", "b", "c", "d", "e", "f", "g", "h"] {
            let effect = |_: &_| {
                all_are_running.wait();
                world.act("effect")
            };
            let journal = &journal;
            scope.spawn(move || assert!(is_fresh(&journal.run(op(id), effect).unwrap())));
        }
    });
    assert_eq!(world.effects().len(), 8);
}

#[test]
fn caller_that_was_taken_over_while_staging_shares_no_stage_and_leaves_none() {
    let (world, shell) = (World::new(), Shell::new());
    let (relay, sharing) = (Relay::new(), format!("&shared_root={}", shell.cwd.display()));
    let journal = Journal::open(relay.reroute(&world.url()) + &sharing).unwrap();
    let stranger = Journal::open(world.url_from_elsewhere() + &sharing).unwrap();
    let create = || {
        let effect = action_journal::FileEffect::create_file("notes", "text");
        Operation::files("a", &shell.cwd, effect).unwrap()
    };
    let files = || Vec::from_iter(shell.cwd.read_dir().unwrap().map(|it| it.unwrap().path()));
    // The first caller's `executing` sticks at this gate, and ends with its session.
    let gate = r#"
        CREATE FUNCTION wait() RETURNS trigger
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END' LANGUAGE plpgsql;
        CREATE TRIGGER wait AFTER INSERT ON entries
            FOR EACH ROW WHEN (NEW.body LIKE '%"executing"%') EXECUTE FUNCTION wait();
        SELECT pg_advisory_lock(1)"#;
    let end_waiter = "SELECT pg_terminate_backend(pid, 60000) FROM pg_locks
                      WHERE locktype = 'advisory' AND (classid, objid) = (0, 1) AND NOT granted";
    let mut sql = world.sql();
    sql.batch_execute(gate).unwrap();
    std::thread::scope(|scope| {
        let first = scope.spawn(|| journal.run_files(create()));
        let waiter = end_waiter.replace("pg_terminate_backend(pid, 60000)", "");
        eventually(|| !world.sql().query(&waiter, &[]).unwrap().is_empty());
        let stage = files().pop().unwrap();
        relay.set_down(true);
        sql.batch_execute(&format!("{end_waiter}; SELECT pg_advisory_unlock(1)")).unwrap();
        // Until the stranger has recorded that it takes over, the stage is not its to remove.
        sql.batch_execute("ALTER TABLE entries ADD CONSTRAINT closed CHECK (false) NOT VALID")
            .unwrap();
        assert!(stranger.run_files(create()).is_err() && stage.exists());
        sql.batch_execute("ALTER TABLE entries DROP CONSTRAINT closed").unwrap();
        eventually(|| is_fresh(&stranger.run_files(create()).unwrap()));

        let stored = crate::store::stored(&world.path());
        let name = stage.file_name().unwrap().to_str().unwrap();
        let naming = stored.split(r#""staging""#).filter(|rest| rest.contains(name));
        assert_eq!(naming.count(), 1);
        // As if it had been slower, and made its stage only now.
        std::fs::write(&stage, "text").unwrap();
        relay.set_down(false);
        assert!(!first.join().unwrap().is_ok_and(|outcome| is_fresh(&outcome)));
    });
    assert_eq!(files(), [shell.cwd.join("notes")]);
}
