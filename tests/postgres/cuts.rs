//! Connections that end at the worst moment.

use action_journal::{ErrorKind, Journal, Resolution};

use crate::relay::{Fate, Relay};
use crate::shell::eventually;
use crate::support::{World, is_fresh, is_replay, op};

#[test]
fn commit_goes_in_once_whether_the_request_or_the_reply_is_lost_or_it_arrives_late() {
    for record in [r#""executing""#, r#""done""#] {
        for fate in [Fate::Lost, Fate::ReplyLost, Fate::HeldBack] {
            let world = World::new();
            let (journal, relay) = world.open_by_relay();
            relay.set_trap(record, fate);
            assert!(is_fresh(&world.run(&journal, op("a"))), "{record} {fate:?}");
            assert!(relay.has_sprung());
            if matches!(fate, Fate::HeldBack) {
                relay.deliver();
            }
            assert_eq!(world.story("a"), "intent authorized executing done", "{record} {fate:?}");
            assert!(is_replay(&world.run(&world.open_elsewhere(), op("a"))));
            assert_eq!(world.effects(), ["a"]);
        }
    }
}

#[test]
fn commit_whose_reply_was_lost_is_found_behind_later_records() {
    let (world, relay) = (World::new(), Relay::new());
    let journal = Journal::open(relay.reroute(&world.url())).unwrap();
    relay.refuse_new();
    relay.set_trap(r#""executing""#, Fate::ReplyLost);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually(|| world.inspector().history("a").is_ok());
            assert_eq!(world.retry_once_unlocked(&world.open_elsewhere(), "a").name(), "unknown");
            relay.set_down(false);
        });
        assert!(is_fresh(&world.run(&journal, op("a"))));
    });
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn outcome_waits_for_a_server_whose_disk_is_full() {
    let world = World::new();
    let journal = world.open();
    let full_three_times = "
        CREATE SEQUENCE tries;
        CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN IF nextval('tries') <= 3 THEN RAISE disk_full; END IF; RETURN NEW; END $$;
        CREATE TRIGGER no_room BEFORE UPDATE ON operations FOR EACH ROW EXECUTE FUNCTION no_room()";
    world.sql().batch_execute(full_three_times).unwrap();
    assert!(is_fresh(&world.run(&journal, op("a"))));
    assert_eq!(world.story("a"), "intent authorized executing done");
}

#[test]
fn no_effect_starts_without_the_server_and_the_handle_works_when_it_is_back() {
    let world = World::new();
    let (journal, relay) = world.open_by_relay();
    relay.set_down(true);
    let error = journal.run(op("a"), |_| world.act("a")).unwrap_err();
    assert_eq!((error.kind(), error.effect_may_have_run()), (ErrorKind::Unreachable, false));
    assert!(world.effects().is_empty());
    relay.set_down(false);
    assert!(is_fresh(&world.run(&journal, op("a"))));
}

#[test]
fn executor_that_is_cut_off_is_not_taken_for_dead_and_records_its_late_result() {
    let world = World::new();
    let (journal, relay) = world.open_by_relay();
    let (neighbour, stranger) = (world.open(), world.open_elsewhere());
    let outcome = journal.run(op("a"), |_| {
        assert_eq!(world.run(&stranger, op("a")).name(), "in_progress");
        relay.set_down(true);
        // The reconciler says "not applied", which is true so far.
        assert_eq!(world.retry_once_unlocked(&stranger, "a").name(), "unknown");
        let refusal = stranger.resolve("a", Resolution::failed("nothing there")).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InProgress);
        // On its own machine the kernel knows better.
        let retry = op("a").reconciler(world.reconciler());
        assert_eq!(world.run(&neighbour, retry).name(), "in_progress");
        relay.set_down(false);
        world.act("a")
    });
    assert!(is_fresh(&outcome.unwrap()));
    assert!(is_replay(&world.run(&stranger, op("a"))));
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn evidence_that_it_applied_settles_it_while_the_executor_is_cut_off() {
    let world = World::new();
    let (journal, relay) = world.open_by_relay();
    let outcome = journal.run(op("a"), |_| {
        let result = world.act("a");
        relay.set_down(true);
        assert!(is_replay(&world.retry_once_unlocked(&world.open_elsewhere(), "a")));
        relay.set_down(false);
        result
    });
    assert_eq!(outcome.unwrap().name(), "done");
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn late_result_overrules_a_person_who_forced_a_failure() {
    let world = World::new();
    let (journal, relay) = world.open_by_relay();
    let stranger = world.open_elsewhere();
    let outcome = journal.run(op("a"), |_| {
        relay.set_down(true);
        assert_eq!(world.retry_once_unlocked(&stranger, "a").name(), "unknown");
        stranger.resolve("a", Resolution::failed("nothing there").force()).unwrap();
        relay.set_down(false);
        world.act("a")
    });
    assert_eq!(outcome.unwrap().name(), "done");
    assert!(is_replay(&world.run(&stranger, op("a"))));
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn outcome_waits_for_the_server_longer_than_a_new_call_does() {
    let world = World::new();
    let (journal, relay) = world.open_by_relay();
    let outcome = std::thread::scope(|scope| {
        journal.run(op("a"), |_| {
            relay.set_down(true);
            scope.spawn(|| {
                for _ in 0..2 {
                    journal.run(op("b"), |_| world.act("b")).unwrap_err();
                }
                relay.set_down(false);
            });
            Ok(world.act("a")?.repeat(100_000))
        })
    });
    assert!(is_fresh(&outcome.unwrap()));
    assert_eq!(world.inspector().history("a").unwrap().result(), &"a".repeat(100_000));
    assert_eq!(world.effects(), ["a"]);
}
