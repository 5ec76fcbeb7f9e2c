//! Secrets stay out of the journal's bytes, its messages and its tracing events.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use action_journal::{Command, Operation, Outcome, Reconciler, Verdict};
use serde_json::json;

use crate::support::World;

fn journal_bytes(world: &World) -> String {
    crate::store::stored(&world.path())
}

#[derive(Clone, Default)]
struct Captured(Arc<Mutex<Vec<u8>>>);

impl Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn secret_in_an_argument_a_url_and_an_error_is_found_nowhere() {
    let captured = Captured::default();
    let writer = captured.clone();
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();

    let world = World::new();
    let journal = world.open();
    let call = |secret: &str| {
        let args = json!({
            "note": format!("use ghp_{secret}{}", "a".repeat(30)),
            "url": format!("https://app:{secret}1@example.test/?token={secret}2"),
            "api_key": format!("{secret}3"),
            "pin": format!("{secret}4"),
        });
        let error =
            format!("{secret}3 and {secret}4 were refused; Authorization: Bearer {secret}5");
        let operation = Operation::new("login:with-secrets", "login", &args).unwrap().secret("pin");
        journal.run::<()>(operation, |_| Err(error.into())).unwrap()
    };
    let (first, second) = (call("HUSHa"), call("HUSHb"));
    assert_eq!((first.name(), second.name()), ("unknown", "conflict"));

    let traced = String::from_utf8(captured.0.lock().unwrap().clone()).unwrap();
    assert!(
        traced.contains(r#"executing id="login:with-secrets" tool="login" attempts=1"#),
        "{traced}"
    );
    let history =
        serde_json::to_string(&world.inspector().history("login:with-secrets").unwrap()).unwrap();
    assert!(history.contains("example.test") && history.contains("were refused"));
    for text in [&journal_bytes(&world), &history, &traced, first.message(), second.message()] {
        assert!(!text.contains("HUSH"), "{}", text.trim_end_matches('\0'));
    }
}

#[test]
fn result_is_stored_exactly_and_masked_in_every_view() {
    let world = World::new();
    let journal = world.open();
    let issue = || {
        journal
            .run(Operation::new("key", "issue", &()).unwrap(), |_| Ok(json!({"token": "HUSH"})))
            .unwrap()
    };
    for outcome in [issue(), issue()] {
        assert!(!outcome.message().contains("HUSH"));
        assert!(
            matches!(outcome, action_journal::Outcome::Done(done) if done.value().unwrap()["token"] == "HUSH")
        );
    }
    assert_eq!(world.inspector().history("key").unwrap().result()["token"], "[masked]");
}

#[test]
fn masked_check_is_never_executed() {
    let world = World::new();
    let journal = world.open();
    let call = || {
        let command = Command::new(["sh", "-c", "echo no $1 >&2; exit 1", "--password", "HUSH1"])
            .current_dir(&world.dir)
            .done_if("API_TOKEN=HUSH2 touch checked");
        journal.run_command(Operation::command("a", command).unwrap()).unwrap()
    };
    assert_eq!(call().report().command_output().unwrap().stderr(), b"no [masked]\n");
    assert!(journal.recover().unwrap()[0].reason().contains("secret"));
    assert!(!world.dir.join("checked").exists());
    assert_eq!(call().name(), "done");
    assert!(world.dir.join("checked").exists() && !journal_bytes(&world).contains("HUSH"));
}

#[test]
fn secret_is_not_given_away_by_quoting_by_a_conflict_or_by_a_message() {
    let world = World::new();
    let journal = world.open();
    let with = |id, pin: &str| {
        Operation::new(id, "t", &json!({"pin": pin, "url": format!("https://h/{pin}")})).unwrap()
    };
    let secret = "a\"b HUSH/";
    let quoting = journal.run::<()>(with("a", secret).secret("pin"), |_| {
        Err(format!("{secret:?} a%22b%20HUSH%2F").into())
    });
    let conflict = journal.run(with("a", "HUSH2"), |_| Ok(()));
    assert!(!journal_bytes(&world).contains("HUSH"));

    let echo = || {
        journal
            .run(with("b", secret).secret("pin"), |_| Ok(format!("set to {secret}")))
            .unwrap()
            .message()
            .to_owned()
    };
    for message in [quoting.unwrap().message(), conflict.unwrap().message(), &echo(), &echo()] {
        assert!(!message.contains("HUSH"), "{message}");
    }
}

#[test]
fn error_gives_no_secret_away_however_its_language_spells_it() {
    let world = World::new();
    let journal = world.open();
    let cases = [
        (json!("HUSH'a\"é"), r#"KeyError: 'HUSH\'a"é'"#),
        (json!("HUSHé😀"), r#"{"got": "HUSH\u00e9\ud83d\ude00"}"#),
        (json!("HUSHé"), r"b'HUSH\xc3\xa9'"),
        (json!({"base64": "SFVTSP8="}), r"b'HUSH\xff'"),
        (json!("HUSH a/b"), "GET /?q=HUSH+a%2Fb"),
        (json!("739"), "the code 739 is wrong"),
    ];
    for (n, (pin, error)) in cases.into_iter().enumerate() {
        let call = Operation::new(format!("try:{n}"), "t", &json!({"pin": pin})).unwrap();
        let outcome = journal.run::<()>(call.secret("pin"), |_| Err(error.into())).unwrap();
        let message = outcome.message();
        assert!(message.contains("[masked]"), "{message}");
        assert!(!message.contains("HUSH") && !message.contains("739"), "{message}");
    }
}

#[test]
fn result_that_recovery_finds_is_hidden_from_views_and_replayed_exactly() {
    let world = World::new();
    let journal = world.open();
    let call = || Operation::new("a", "set", &json!({"pin": "HUSH"})).unwrap().secret("pin");
    assert_eq!(journal.run::<()>(call(), |_| Err("timed out".into())).unwrap().name(), "unknown");
    let found = Reconciler::new(Duration::ZERO, |_| Ok(Verdict::Applied("it is HUSH")));
    journal.register_reconciler("set", found);
    journal.recover().unwrap();

    assert_eq!(world.inspector().history("a").unwrap().result(), "[masked]");
    let replay = journal.run::<String>(call(), |_| unreachable!()).unwrap();
    assert!(matches!(replay, Outcome::Done(done) if done.value().unwrap() == "it is HUSH"));
}
