//! Kinds of incident that users of agent runtimes report.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use action_journal::{Attempt, EffectError, Operation, Outcome, Reconciler, Verdict};
use serde_json::json;

use crate::support::{World, is_fresh, is_replay, op};

/// Stores each mail, and hangs up. It answers only if `answers`.
fn mail_service(answers: bool) -> (SocketAddr, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, mails) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let stored = mails.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            stored.lock().unwrap().push(BufReader::new(&stream).lines().next().unwrap().unwrap());
            if answers {
                stream.write_all(b"ok").unwrap();
            }
        }
    });
    (address, mails)
}

fn send_mail(address: SocketAddr) -> impl Fn(&Attempt) -> Result<(), EffectError> {
    move |attempt| {
        let mut stream = TcpStream::connect(address).map_err(EffectError::not_applied)?;
        writeln!(stream, "{}", attempt.idempotency_key())?;
        Ok(stream.read_exact(&mut [0; 2])?)
    }
}

#[test]
fn lost_reply_is_unknown_until_a_look_up_settles_it() {
    let (world, (address, mails)) = (World::new(), mail_service(false));
    let journal = world.open();
    for _ in 0..2 {
        assert_eq!(journal.run(op("mail"), send_mail(address)).unwrap().name(), "unknown");
    }
    let sent = mails.clone();
    let look_up = Reconciler::new(Duration::from_secs(60), move |inquiry| {
        let found = sent.lock().unwrap().iter().any(|key| key == inquiry.idempotency_key());
        Ok(if found { Verdict::Applied(()) } else { Verdict::NotApplied })
    });
    assert!(is_replay(&journal.run(op("mail").reconciler(look_up), send_mail(address)).unwrap()));
    assert_eq!(mails.lock().unwrap().len(), 1);
}

#[test]
fn refused_connection_is_failed_and_the_retry_runs() {
    let world = World::new();
    let journal = world.open();
    // Bound, so that the port stays ours, and not listening.
    let closed = ::tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    assert_eq!(
        journal.run(op("mail"), send_mail(closed.local_addr().unwrap())).unwrap().name(),
        "failed"
    );

    let (address, mails) = mail_service(true);
    let retry = journal.run(op("mail"), send_mail(address)).unwrap();
    assert!(is_fresh(&retry));
    assert_eq!((retry.report().attempts(), mails.lock().unwrap().len()), (2, 1));
}

#[test]
fn whole_run_retried_charges_once_and_shows_each_call_id() {
    let world = World::new();
    for call_id in ["call_1", "call_2", "call_3"] {
        let journal = world.open();
        assert_eq!(world.run(&journal, op("charge").call_id(call_id)).name(), "done");
        let next_step = journal.run(op("receipt"), |_| match call_id {
            "call_3" => world.act("receipt"),
            _ => Err(EffectError::not_applied("the printer is off")),
        });
        assert_eq!(next_step.unwrap().name(), if call_id == "call_3" { "done" } else { "failed" });
    }
    assert_eq!(world.effects(), ["charge", "receipt"]);
    let history = world.inspector().history("charge").unwrap();
    let calls: Vec<_> =
        history.events().iter().filter_map(|e| Some((e.name(), e.call_id()?))).collect();
    assert_eq!(calls, [("intent", "call_1"), ("replayed", "call_2"), ("replayed", "call_3")]);
    assert_eq!((history.summary().attempts(), history.summary().replays()), (1, 2));
}

#[test]
fn error_after_part_of_the_effect_is_unknown_not_failed() {
    let world = World::new();
    let journal = world.open();
    let create_cards = |_: &Attempt| -> Result<(), EffectError> {
        (0..18).try_for_each(|card| world.act(&format!("card {card}")).map(drop))?;
        Err("rate limited at card 19 of 20".into())
    };
    for _ in 0..2 {
        let outcome = journal.run(op("cards"), create_cards).unwrap();
        assert_eq!(outcome.name(), "unknown");
        assert!(
            outcome.message().contains("card 19") && outcome.message().contains("Do not repeat")
        );
    }
    assert_eq!(world.effects().len(), 18);
}

#[test]
fn intended_repeat_under_a_new_id_runs() {
    let world = World::new();
    let journal = world.open();
    let add_credit = |id| world.run(&journal, Operation::new(id, "add_credit", &10).unwrap());
    assert_eq!(
        ["promo-1", "promo-2", "promo-1"].map(|id| is_replay(&add_credit(id))),
        [false, false, true]
    );
    assert_eq!(world.effects().len() * 10, 20);
    assert!(Operation::new("", "add_credit", &10).is_err());
}

#[test]
fn reserialized_retry_is_a_replay_and_a_neighbouring_integer_is_a_conflict() {
    let world = World::new();
    let journal = world.open();
    let call = |args| world.run(&journal, Operation::from_json("pay", "pay", args).unwrap());
    assert!(is_fresh(&call(r#"{"to":"é","n":1,"account":9007199254740992}"#)));
    assert!(is_replay(&call(r#"{ "account": 9007199254740992, "n": 1.0, "to": "\u00e9" }"#)));
    let typed = Operation::new("pay", "pay", &json!({"n": 1.0, "to": "é", "account": 1_u64 << 53}))
        .unwrap();
    assert!(is_replay(&world.run(&journal, typed)));

    let Outcome::Conflict(conflict) = call(r#"{"to":"é","n":1,"account":9007199254740993}"#)
    else {
        panic!()
    };
    let differences: Vec<_> = conflict.differences().iter().map(ToString::to_string).collect();
    assert_eq!(differences, ["account: 9007199254740992 then, 9007199254740993 now"]);
    assert_eq!(world.effects().len(), 1);
    assert_eq!(world.story("pay"), "intent authorized executing done replayed replayed conflict");
}

#[test]
fn other_arguments_begin_a_revision_only_after_failure() {
    let world = World::new();
    let journal = world.open();
    let pay = |cents: u32| Operation::new("pay", "pay", &cents).unwrap();
    let mut keys = Vec::new();
    for cents in [1, 1, 2] {
        let refused = journal.run::<()>(pay(cents), |attempt| {
            keys.push(attempt.idempotency_key().to_owned());
            Err(EffectError::not_applied("declined"))
        });
        assert_eq!(refused.unwrap().name(), "failed");
    }
    assert!(keys[0] == keys[1] && keys[1] != keys[2]);
    world.run_into_doubt(&journal, pay(3));
    assert_eq!(world.run(&journal, pay(4)).name(), "conflict");
    assert_eq!(
        world.run(&journal, Operation::new("pay", "refund", &3).unwrap()).name(),
        "conflict"
    );
    assert_eq!(world.effects().len(), 1);
}
