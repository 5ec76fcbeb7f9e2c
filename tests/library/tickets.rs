//! Commits that a driver waits for without a thread.

use std::fs::File;

use action_journal::{Finished, Journal, Operation, Outcome, Pause, Running, Started, State, Step};

use crate::support::{World, is_fresh, is_replay, op};

/// A handle presumes that a call is new only once it has seen one that was.
fn warm(world: &World) -> Journal {
    let journal = world.open();
    let id = format!("first-{}", world.effects().len());
    assert!(is_fresh(&world.run(&journal, op(&id))));
    journal
}

fn started(journal: &Journal, id: &str) -> Running {
    match journal.call(op(id)).unwrap().submit().wait().unwrap() {
        Started::Running(running) => running,
        Started::NotYet(_) => panic!("{id} was handed back"),
    }
}

fn handed_back(journal: &Journal, operation: Operation) -> Step<String> {
    match journal.call(operation).unwrap().submit().wait().unwrap() {
        Started::NotYet(call) => call.next().unwrap(),
        Started::Running(_) => panic!("it has started"),
    }
}

fn state_of(world: &World, id: &str) -> State {
    world.inspector().history(id).unwrap().summary().state()
}

#[test]
fn of_many_tickets_for_one_id_on_two_handles_one_runs_in_a_folder() {
    let world = World::new();
    let journals = [warm(&world), warm(&world)];
    let submit = |n: usize| journals[n % 2].call(op(&format!("op-{}", n / 4))).unwrap().submit();
    let mut results = Vec::new();
    for ticket in Vec::from_iter((0..200).map(submit)) {
        if let Started::Running(running) = ticket.wait().unwrap() {
            assert_eq!(state_of(&world, running.attempt().operation_id()), State::Executing);
            let result = world.act(running.attempt().operation_id()).unwrap();
            results.push(running.submit(result));
        }
    }
    for ticket in results {
        assert!(matches!(ticket.wait().unwrap(), Finished::Done(outcome) if is_fresh(&outcome)));
    }
    assert!((0..50).all(|n| is_replay(&world.run(&journals[0], op(&format!("op-{n}"))))));
    assert_eq!(world.effects().len(), 2 + 50);
}

#[test]
fn dropped_ticket_leaves_nothing_in_doubt_in_a_folder() {
    let world = World::new();
    let journal = warm(&world);
    drop(journal.call(op("left")).unwrap().submit());
    drop(started(&journal, "small").submit("result".to_owned()));
    drop(started(&journal, "large").submit("x".repeat(20_000)));
    let states = ["left", "small", "large"].map(|id| state_of(&world, id));
    assert_eq!(states, [State::Failed, State::Done, State::Done]);
}

#[test]
fn call_that_is_not_the_usual_one_is_handed_back_and_answered_as_ever_in_a_folder() {
    let world = World::new();
    assert!(is_fresh(&world.run(&world.open(), op("done"))));
    let name = |operation| match handed_back(&warm(&world), operation) {
        Step::Finished(outcome) => outcome.name(),
        _ => "a step",
    };
    assert_eq!(name(op("done")), "done");
    assert_eq!(name(Operation::new("done", "other", &()).unwrap()), "conflict");
    assert_eq!(name(Operation::new("large", "tool", &"x".repeat(20_000)).unwrap()), "a step");

    let journal = warm(&world);
    world.open().pause(Pause::all()).unwrap();
    assert!(matches!(handed_back(&journal, op("new")), Step::Finished(Outcome::Paused(_))));
}

#[test]
fn process_that_keeps_the_append_lock_holds_up_no_replay_and_loses_no_result_in_a_folder() {
    let world = World::new();
    let journal = warm(&world);
    let running = started(&journal, "running");
    assert!(is_fresh(&world.run(&world.open(), op("done"))));
    let log = File::open(world.path().join("log")).unwrap();
    log.lock().unwrap();

    let Finished::NotYet(running, result) = running.submit("result".to_owned()).wait().unwrap()
    else {
        panic!("it was recorded without the lock");
    };
    assert!(is_replay(&world.run(&journal, op("done"))));
    drop(log);
    assert!(is_fresh(&running.finish(Ok(result)).unwrap()));
}

#[test]
fn journal_is_closed_once_its_last_handle_is_dropped_in_a_folder() {
    let world = World::new();
    let journal = warm(&world);
    assert!(matches!(started(&journal, "a").submit(()).wait().unwrap(), Finished::Done(_)));
    drop(journal);
    // A repair is refused while any handle is open.
    action_journal::OpenOptions::new().repair(world.path(), action_journal::Loss::Refuse).unwrap();
}
