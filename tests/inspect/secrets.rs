//! "Secret in the log", over every view.

use std::time::SystemTime;

use action_journal::{EffectError, FileEffect, Operation, Outcome, Policy, Query};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::scene::{VIEWS, done};
use crate::support::Shell;

const TOKEN: &str = "ghp_HUSHaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

/// Secrets in arguments, URLs, errors, results, output, files, previews, reasons and grants.
fn with_secrets() -> Shell {
    let key = format!(
        "-----BEGIN PRIVATE KEY-----\n{}-----END PRIVATE KEY-----\n",
        "HUSHHUSHHUSHHUSHHUSH\n".repeat(9)
    );
    let shell = Shell::new();
    shell.write("id.pem", &key);
    shell.write("other.pem", &key);
    shell.write("source", &format!("{TOKEN}\n"));
    shell.sh(&format!(
        r#"journal run --id url --done-if 'API_TOKEN=HUSH1 false' -- sh -c 'echo $0 >&2; exit 1' 'https://app:HUSH2@h/?token=HUSH3'
        journal resolve url failed --reason 'tried {TOKEN}'
        journal run --id output -- cat source
        journal run --id twin -- cat source
        journal run --id binary -- sh -c 'cat source; printf "\0"'
        journal call --id env create_file '{{"path": ".env", "content": "PASSWORD=HUSH4\n"}}'
        journal call --id env create_file '{{"path": ".env", "content": "PASSWORD=HUSH5\n"}}'
        journal run --id outside -- sh -c 'echo PASSWORD=HUSH6 > .env'
        journal call --id rotate write_file '{{"path": ".env", "content": "PASSWORD=HUSH7\n"}}'
        journal call --id more append_file '{{"path": ".env", "content": "API_KEY=HUSH8\n"}}'
        echo SECRET=HUSH9 >> .env
        journal call --id shred delete_file '{{"path": "id.pem"}}'
        journal --mode default call --id ask delete_file '{{"path": "other.pem"}}'
        journal --mode default run --id judged -- echo --password HUSH10 {TOKEN}
        journal deny judged --reason 'leaks {TOKEN}'
        journal grant add --session s --tool command --arg /argv/1={TOKEN} --arg /password=HUSH15"#
    )).exits(0);
    let journal = shell.open();
    done(
        &journal,
        "result",
        json!({"api_key": "HUSH11"}),
        json!({"token": "HUSH12", "note": TOKEN}),
    );
    done(&journal, "blob", json!(null), json!({"pad": "x".repeat(20_000), "cookie": "HUSH13"}));
    done(&journal, "inexact", json!(null), json!({"n": 1e300, "cookie": "HUSH14"}));
    let bytes = FileEffect::create_file("bytes", [TOKEN.as_bytes(), &[0xff]].concat());
    assert_eq!(
        journal.run_files(Operation::files("bytes", &shell.cwd, bytes).unwrap()).unwrap().name(),
        "done"
    );
    shell
}

/// Secrets that have neither a name nor a shape where they are stored. It returns what the callers
/// were told.
fn add_bare_secrets(shell: &Shell) -> String {
    shell.write("app.conf", "port = 80\napi_key = HUSHold\npassword = HUSHone\n");
    let ran = shell.sh(&format!(
        r#"journal call --id bare edit_file '{{"path": "app.conf", "old": "HUSHold", "new": "HUSHnew"}}'
        journal call --id bare edit_file '{{"path": "app.conf", "old": "HUSHold", "new": "HUSHother"}}'
        journal call --id stale edit_file '{{"path": "app.conf", "old": "HUSHold", "new": "HUSHnew"}}'
        journal call --id batch file_batch '{{"steps": [
          {{"tool": "edit_file", "args": {{"path": "app.conf", "old": "HUSHone", "new": "HUSHtwo"}}}},
          {{"tool": "edit_file", "args": {{"path": "app.conf", "old": "HUSHtwo", "new": "HUSHten"}}}}]}}'
        journal --mode default call --id bare-ask edit_file '{{"path": "app.conf", "old": "80\napi_key = HUSHnew", "new": "81\napi_key = HUSHask"}}'
        journal --mode default call --id part-ask edit_file '{{"path": "app.conf", "old": "HUSHt", "new": "HUSHp"}}'
        journal call --id bytes create_file '{{"path": "bytes", "content_base64": "{}"}}'
        journal run --id echo -- sh -c 'echo $1' --password HUSHecho >/dev/null
        journal run --id echo-binary -- sh -c 'printf "$1\0"' --password HUSHecho >/dev/null
        journal --session {TOKEN} --agent {TOKEN} --user {TOKEN} --mode default call --id caller create_dir '{{"path": "d"}}'
        journal grant add --session {TOKEN} --tool login --arg /password=HUSHgrant >/dev/null 2>&1"#,
        BASE64_STANDARD.encode(b"\xff PASSWORD=HUSHbytes")
    ));
    let (journal, mut told) = (shell.open(), ran.text() + &ran.stderr);
    let pin = "HUSH\"pin";
    let call = |id| Operation::new(id, "tool", &json!({"pin": pin, "code": 73917391})).unwrap();
    let declared = |id| call(id).secret("pin").secret("/code");
    let text = json!({"set": pin}).to_string();
    for (id, result) in [
        ("repeats", json!({"set": [format!("to {pin}."), 73917391], pin: 1, "text": text})),
        ("repeats-large", json!({"pad": "x".repeat(20_000), "set": pin})),
        ("repeats-often", json!(vec![pin; 5000])),
    ] {
        // The second call is a replay, by a caller who has declared nothing.
        for operation in [declared(id), call(id)] {
            let outcome = journal.run(operation, |_| Ok(result.clone())).unwrap();
            told += outcome.message();
            assert!(matches!(outcome, Outcome::Done(done) if done.value() == Some(&result)));
        }
    }
    let other = json!({"pin": "HUSHpin2", "code": 1, "note": "HUSHpin2"});
    let write = |id, effect| journal.run_files(declared(id).with_files(&shell.cwd, effect));
    let refuse = |_: &_| Err(EffectError::not_applied(format!("{pin} and 73917391 are wrong")));
    for outcome in [
        journal.run::<()>(Operation::new("repeats", "tool", &other).unwrap(), |_| Ok(())),
        journal.run(declared("refused"), refuse),
        journal.run(declared("asked").policy(&Policy::new()), |_| Ok(())),
    ] {
        told += &format!("{:?}", outcome.unwrap().report());
    }
    told += write("saved", FileEffect::create_file("saved", pin)).unwrap().message();
    told += write("logged", FileEffect::append_file("source", pin)).unwrap().message();
    let content = Operation::files("content", &shell.cwd, FileEffect::create_file("c", "HUSHall"));
    told + journal.run_files(content.unwrap().secret("content")).unwrap().message()
}

/// Whether the text gives a secret away, in Base64 too.
fn tells(text: &str) -> bool {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
    let mut decoded = words.filter_map(|word| BASE64_STANDARD.decode(word).ok());
    text.contains("HUSH")
        || text.contains("73917391")
        || decoded.any(|bytes| String::from_utf8_lossy(&bytes).contains("HUSH"))
}

#[test]
fn no_view_and_no_report_shows_a_secret() {
    let shell = with_secrets();
    let told = add_bare_secrets(&shell);
    let ids = shell.ids("");
    assert_eq!(ids.len(), 31);
    let others = ["verify", "grant list --session s", "recover --dry-run"].map(str::to_owned);
    let mut leaks = Vec::new();
    let stories = ids.iter().map(|id| format!("inspect {id} --diff"));
    for line in VIEWS.map(str::to_owned).into_iter().chain(stories).chain(others) {
        for json in
            ["", "--json"].into_iter().filter(|json| json.is_empty() || !line.contains("--json"))
        {
            let ran = shell.journal(&format!("{line} {json}"));
            let text = ran.text() + &ran.stderr;
            if tells(&text) != line.contains("--unmasked") {
                let lines: Vec<_> = text.lines().filter(|line| tells(line)).collect();
                leaks.push(format!("{line} {json}: {:.600}", lines.join("\n")));
            }
        }
    }
    assert!(leaks.is_empty(), "{}", leaks.join("\n"));
    assert!(!tells(&told), "{told}");
    let inspector = shell.inspector();
    let updates = inspector.follow(&Query::new().since(SystemTime::UNIX_EPOCH)).unwrap();
    let updates: Value = updates.map(|update| json!(update.unwrap())).collect();
    assert!(updates[ids.len()].is_object() && !tells(&updates.to_string()));

    let story = shell.journal("inspect --path .env --diff").text();
    assert!(story.contains("| -PASSWORD=[masked]\n  | +PASSWORD=[masked]"), "{story}");
}

#[test]
fn search_cannot_be_used_to_guess_a_secret() {
    let shell = with_secrets();
    add_bare_secrets(&shell);
    let encoded = BASE64_STANDARD.encode(TOKEN);
    for guess in [
        "HUSH",
        "7391739",
        "ghp_H",
        "PASSWORD=H",
        r#""token":"H"#,
        r#""cookie": "H"#,
        &encoded[..12],
    ] {
        assert!(shell.ids(&format!("--grep '{guess}'")).is_empty(), "{guess}");
    }
    assert_eq!(shell.ids("--grep 'API_KEY=[masked]'"), ["more"]);
    assert_eq!(shell.ids("--grep cookie"), ["blob", "inexact"]);
}
