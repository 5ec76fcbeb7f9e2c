//! What one machine may conclude about an attempt on another.

use action_journal::{Journal, Operation};

use crate::shell::{AWAIT_GO, Shell, eventually};
use crate::support::{World, is_fresh, op, pause};

/// A worker dies after `executing` and before its effect.
fn with_dead_executor(operation: fn() -> Operation) -> Option<World> {
    if let Some(world) = World::as_worker() {
        world.open().run(operation(), |_| Ok(pause())).unwrap();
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
    world.open().run_files(Operation::files("a", &shell.cwd, create).unwrap()).unwrap();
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
