//! A view shows invisible characters as escapes, ordinary text as it is, and no secret.

use action_journal::{FileEffect, Policy, Query};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use crate::world::World;

const HIDDEN: [char; 4] = ['\u{200b}', '\u{202e}', '\u{e0041}', '\u{feff}'];
const ORDINARY: &str = "日本語 שלום می\u{200c}خواهم 👨\u{200d}👩\u{200d}👧 ❤\u{fe0f}";

#[test]
fn invisible_characters_are_escaped_in_every_view_and_ordinary_text_is_not() {
    let world = World::with(&[]);
    let (path, text) = ("a\u{200b}b", format!("x{}y {ORDINARY}\n", String::from_iter(HIDDEN)));
    let args = json!({"path": path, "content": text}).to_string();
    let operation = world.operation("asked", FileEffect::create_file(path, &*text));
    let preview = operation.preview(world.journal.path()).unwrap().unwrap();
    let asked = world.journal.run_files(operation.policy(&Policy::new())).unwrap();
    let call = ["--mode", "default", "call", "--id", "asked", "create_file", &args];

    let mut views = vec![
        preview.diff().to_owned(),
        json!(asked.report().question().unwrap()).to_string(),
        String::from_utf8(world.command(&call).output().unwrap().stderr).unwrap(),
        world.cli(&["inspect", "asked"]).1,
        world.cli(&["call", "--id", "x", "--dry-run", "create_file", &args]).1,
    ];
    world.apply("done", FileEffect::create_file(path, &*text));
    views.extend([
        world.inspector().diff("done").unwrap(),
        world.cli(&["inspect", "done", "--diff"]).1,
        world.inspector().page(&Query::new()).unwrap().html().to_owned(),
    ]);
    for view in views {
        assert!(!view.contains(HIDDEN), "{view}");
        assert!(["\\u{200b}", "\\u{e0041}", ORDINARY].iter().all(|it| view.contains(it)), "{view}");
    }
    world.assert_holds(&[&format!("{path}={text}")]);
}

#[test]
fn secret_in_a_utf16_file_shows_in_no_view_and_neither_does_the_files_hash() {
    let world = World::with(&[]);
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let before = utf16("\u{feff}PASSWORD=hush1\r\nport=1\r\n");
    world.save("app.ini", &before);
    world.apply("edit", FileEffect::edit_file("app.ini", "hush1\nport", "hush2\nport"));
    world.apply("add", FileEffect::append_file("app.ini", "TOKEN=hush3\n"));
    let hash = blake3::hash(&before).to_string();
    let added = BASE64_STANDARD.encode(utf16("TOKEN=hush3\r\n"));
    for args in [&["export"][..], &["inspect", "edit", "--diff"], &["inspect", "add", "--diff"]] {
        let (_, view) = world.cli(args);
        assert!(view.contains("[masked]"), "{view}");
        assert!(!["hush", &hash, &added].iter().any(|it| view.contains(it)), "{view}");
    }
}

#[test]
#[cfg(unix)]
fn suggested_command_works_for_an_id_with_an_invisible_character() {
    let (world, id) = (World::with(&[]), "it's\u{a0}a\\b\u{200b}");
    let operation = world.operation(id, FileEffect::create_file("a", ""));
    let asked = world.journal.run_files(operation.policy(&Policy::new())).unwrap();
    assert_eq!(asked.name(), "awaiting_approval");
    let listing = world.cli(&["inspect"]).1;
    let word = listing.lines().find_map(|line| line.split_once(" approve ")).unwrap().1;
    let script = format!("set -- {word}; printf %s \"$1\"");
    let printed = std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(printed).unwrap(), id);
}
