//! An export holds all that another store needs to protect every ID.

use std::collections::HashMap;
use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::scene::{A_BAD_NIGHT, done, json_lines};
use crate::support::Shell;

/// Entries of every kind, a grant, and blobs: a result, an undo copy and a policy's settings.
fn varied() -> Shell {
    let shell = Shell::after(&format!(
        r#"{A_BAD_NIGHT}
        journal grant add --session s1 --tool command
        seq 30000 > numbers; journal call --id drop delete_file '{{"path": "numbers"}}'"#
    ));
    done(&shell.open(), "large", json!(null), json!("x".repeat(100_000)));
    shell
}

/// The entries of the log, read without the library and without their place in the chain.
fn on_record(shell: &Shell) -> Vec<Value> {
    let log = fs::read_to_string(shell.first_segment()).unwrap();
    let mut records = json_lines(log.trim_end_matches('\0'));
    records.retain(|record| record.get("op").is_some());
    for record in &mut records {
        let is_framing = |key: &str| ["seq", "durable", "prev", "hash"].contains(&key);
        record.as_object_mut().unwrap().retain(|key, _| !is_framing(key));
    }
    records
}

#[test]
fn unmasked_export_has_every_entry_exactly_and_every_blob_before_its_entry_in_a_folder() {
    let shell = varied();
    let (mut entries, mut blobs, mut partial) = (Vec::new(), HashMap::new(), Vec::new());
    for line in shell.lines("export --unmasked") {
        if let Some(piece) = line.get("blob") {
            assert_eq!(piece["offset"], partial.len());
            partial.extend(BASE64_STANDARD.decode(piece["base64"].as_str().unwrap()).unwrap());
            if piece["last"] == true {
                let name = piece["blake3"].as_str().unwrap().to_owned();
                blobs.insert(name, (std::mem::take(&mut partial), entries.len()));
            }
        } else if line.get("op").is_some() {
            entries.push(line);
        }
    }
    assert_eq!(entries, on_record(&shell));
    assert!(entries.iter().any(|entry| entry["op"] == "\u{1f}s1"));

    let stored: Vec<_> = fs::read_dir(shell.journal_path().join("blobs")).unwrap().collect();
    assert!(stored.len() >= 4 && stored.len() == blobs.len());
    for file in stored.into_iter().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let (content, next_entry) = &blobs[&name];
        assert!(*content == fs::read(file.path()).unwrap());
        assert!(entries[*next_entry].to_string().contains(&name));
    }
}

#[test]
fn masked_export_needs_no_blob_and_marks_just_the_entries_that_it_changed_in_a_folder() {
    let shell = varied();
    shell.journal(r#"call --id env create_file '{"path": "e", "content": "TOKEN=abc"}'"#).exits(0);
    let lines = shell.lines("export");
    let (exported, recorded) = (&lines[1..lines.len() - 1], on_record(&shell));
    assert_eq!(exported.len(), recorded.len());

    let differing = exported.iter().zip(&recorded).filter(|(ours, theirs)| ours != theirs);
    // A question about a command loses the key of its environment's hashes.
    let differing = differing.filter(|(ours, _)| !ours.to_string().contains("environment_key"));
    let differing: Vec<_> = differing.collect();
    // The file's hash is in the witness and in the result, so those entries are masked too.
    let [(large, _), (env, before), _, (env_done, _)] = differing[..] else { panic!() };
    assert_eq!(large["events"][0]["result"]["json"], "x".repeat(100_000));
    assert_eq!((&large["masked"], &env["masked"]), (&Value::Null, &json!(true)));
    let (intent, original) = (&env["events"][0], &before["events"][0]);
    assert_eq!(intent["args"]["json"]["content"], "TOKEN=[masked]");
    assert_eq!((&intent["masked"], &env_done["masked"]), (&json!(true), &json!(true)));
    assert_ne!(intent["fingerprint"], original["fingerprint"]);
}

#[test]
fn last_line_vouches_for_the_rest_and_is_missing_if_anything_is_in_a_folder() {
    let shell = varied();
    let text = shell.journal("export").exits(0).text();
    let (lines, body) = (json_lines(&text), &text[..=text.trim_end().rfind('\n').unwrap()]);
    assert_eq!(
        (&lines[0]["export"]["format"], &lines[0]["export"]["masked"]),
        (&json!(1), &json!(true))
    );
    let end =
        json!({"entries": lines.len() - 2, "blake3": blake3::hash(body.as_bytes()).to_string()});
    assert_eq!(lines.last().unwrap()["end"], end);

    shell.sh("rm ~/.local/state/action-journal/blobs/*").exits(0);
    for line in ["export", "export --unmasked"] {
        let lines = json_lines(&shell.journal(line).exits(8).says("is missing").text());
        assert_eq!(
            (lines.len() - 1, &lines.last().unwrap()["op"]),
            (on_record(&shell).len(), &json!("large"))
        );
    }
}
