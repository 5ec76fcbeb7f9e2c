//! Whoever decides sees invisible characters as escapes, and ordinary text as it is.

use action_journal::{FileEffect, Policy, Query};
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
