//! A page or a masked export holds no hash against which a short secret could be guessed.

use std::collections::BTreeSet;

use action_journal::{Journal, Operation, Outcome, Policy};
use serde_json::{Value, json};

use crate::support::Shell;

const SHARED_VIEWS: [&str; 2] = ["inspect --html -", "export"];

fn unlock(id: &str, pin: u32) -> Operation {
    Operation::new(id, "unlock", &json!({"card": 17, "pin": pin})).unwrap().secret("pin")
}

/// The same calls each time, but for the PIN.
fn use_pin(shell: &Shell, pin: u32) {
    let journal = shell.open();
    let echo_key = |operation| {
        journal.run(operation, |attempt| Ok(attempt.idempotency_key().to_owned())).unwrap()
    };
    assert_eq!(echo_key(unlock("pruned", pin)).name(), "done");
    drop(journal);
    shell.journal("prune --older-than 0s").exits(0);
    let journal = shell.open();
    let echo_key = |operation| {
        journal.run(operation, |attempt| Ok(attempt.idempotency_key().to_owned())).unwrap()
    };
    let by_hash = format!("unlock:{:.32}", blake3::hash(&pin.to_le_bytes()).to_hex());
    let names = [
        echo_key(unlock("done", pin)),
        echo_key(unlock("done", pin + 1)),
        echo_key(unlock(&by_hash, pin)),
        echo_key(unlock("asked", pin).policy(&Policy::new())),
    ];
    assert_eq!(names.map(|it| it.name()), ["done", "conflict", "done", "awaiting_approval"]);
    shell.sh(&format!(
        r#"echo {pin} | journal run --id input --stdin -- true
        journal --mode default run --id check --done-if 'TOKEN={pin} true' -- true
        echo PASSWORD={pin} > found.env
        journal call --id move move_file '{{"from": "found.env", "to": "moved.env"}}'
        journal call --id delete delete_file '{{"path": "moved.env"}}'
        journal call --id create create_file '{{"path": "new.env", "content": "PASSWORD={pin}"}}'
        journal undo create"#
    ));
}

fn hashes(text: &str) -> BTreeSet<String> {
    let runs = text.split(|c: char| !c.is_ascii_hexdigit());
    runs.filter(|run| run.len() >= 24).map(|run| run[..24].to_owned()).collect()
}

/// Whoever guesses can make the same calls in a journal of their own, and compare.
#[test]
fn shared_view_has_no_hash_that_tells_the_right_guess_from_a_wrong_one_in_a_folder() {
    let shell = Shell::new();
    let mut n = 0;
    let mut views_with = |pin| {
        use_pin(&shell, pin);
        let shared = SHARED_VIEWS.map(|view| shell.journal(view).exits(0).text()).concat();
        let mut private = shell.journal("export --unmasked").text();
        for id in shell.ids("--all") {
            private += &shell.journal(&format!("inspect {id} --json")).text();
        }
        n += 1;
        shell.sh(&format!("mv ~/.local/state/action-journal ~/journal-{n}")).exits(0);
        (shared, private)
    };
    let ((shared, own), (_, right), (_, wrong)) =
        (views_with(7391), views_with(7391), views_with(2046));
    let telling = &hashes(&right) - &hashes(&wrong);
    assert!((&telling & &hashes(&own)).len() >= 10, "the guess has something to go by");
    assert_eq!(&telling & &hashes(&shared), BTreeSet::new());

    let header: Value = serde_json::from_str(own.lines().next().unwrap()).unwrap();
    assert!(!shared.contains(header["export"]["journal"].as_str().unwrap()));
}

#[test]
fn id_stays_protected_in_the_journal_that_imports_a_masked_export() {
    let shell = Shell::new();
    let plain = || Operation::new("plain", "refund", &17).unwrap();
    for operation in [unlock("secret", 7391), plain()] {
        assert_eq!(shell.open().run(operation, |_| Ok(1)).unwrap().name(), "done");
    }
    shell.sh("journal export | journal --journal ~/new import").exits(0);
    let new = Journal::open(shell.home.join("new")).unwrap();
    let repeat = |operation| new.run::<u32>(operation, |_| panic!("it ran again")).unwrap();
    assert!(matches!(repeat(plain()), Outcome::Done(done) if done.value() == Some(&1)));
    for pin in [7391, 2046] {
        let outcome = repeat(unlock("secret", pin));
        assert_eq!(outcome.name(), "conflict");
        assert!(outcome.message().contains("masked export"), "{}", outcome.message());
    }
}

#[test]
fn masked_export_that_had_to_hide_an_id_is_not_imported() {
    let shell = Shell::new();
    let id = blake3::hash(b"7391").to_string();
    assert_eq!(shell.open().run(unlock(&id, 7391), |_| Ok(())).unwrap().name(), "done");
    shell.sh("journal export | journal --journal ~/new import").exits(2).says("--unmasked");
    assert!(!shell.home.join("new").exists());
}
