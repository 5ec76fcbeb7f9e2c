//! "Secret in the log", over every view.

use std::time::SystemTime;

use action_journal::{FileEffect, Operation, Query};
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
        journal grant add --session s --tool command --arg /argv/1={TOKEN}"#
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

/// Whether the text gives a secret away, in Base64 too.
fn tells(text: &str) -> bool {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
    let mut decoded = words.filter_map(|word| BASE64_STANDARD.decode(word).ok());
    text.contains("HUSH") || decoded.any(|bytes| String::from_utf8_lossy(&bytes).contains("HUSH"))
}

#[test]
fn no_view_and_no_report_shows_a_secret() {
    let shell = with_secrets();
    let ids = shell.ids("");
    assert_eq!(ids.len(), 15);
    let stories = ids.iter().map(|id| format!("inspect {id} --diff"));
    for line in VIEWS.map(str::to_owned).into_iter().chain(stories).chain(["verify".to_owned()]) {
        for json in
            ["", "--json"].into_iter().filter(|json| json.is_empty() || !line.contains("--json"))
        {
            let ran = shell.journal(&format!("{line} {json}"));
            let text = ran.text() + &ran.stderr;
            assert_eq!(tells(&text), line.contains("--unmasked"), "{line} {json}: {text}");
        }
    }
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
    let encoded = BASE64_STANDARD.encode(TOKEN);
    for guess in ["HUSH", "ghp_H", "PASSWORD=H", r#""token":"H"#, r#""cookie": "H"#, &encoded[..12]]
    {
        assert!(shell.ids(&format!("--grep '{guess}'")).is_empty(), "{guess}");
    }
    assert_eq!(shell.ids("--grep 'API_KEY=[masked]'"), ["more"]);
    assert_eq!(shell.ids("--grep cookie"), ["blob", "inexact"]);
}
