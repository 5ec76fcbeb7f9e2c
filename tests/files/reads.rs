//! Reading a file: always afresh, within the same bounds as a write, and without a copy.

use std::fs;

use action_journal::{Answer, FileEffect, Operation, Outcome, Policy, ReadFile};
use serde_json::json;

use crate::system;
use crate::tree::{Node, survey};
use crate::world::{World, assert_refused, blake3, done};

fn read(world: &World, file: ReadFile, policy: &Policy) -> Outcome<action_journal::FileContent> {
    let operation = Operation::read_file("look", &world.root, file).unwrap();
    world.journal.read_file(operation.policy(policy)).unwrap()
}

#[test]
fn each_read_under_one_id_is_fresh_and_gives_the_hash_that_a_write_expects() {
    let world = World::with(&[]);
    for number in 1..=6 {
        let text = format!("hush {number}\r\n");
        world.save("a", &text);
        let (_, printed) = world.call("look", "read_file", json!({"path": "a"}));
        let (id, found) = (printed["id"].as_str().unwrap(), &printed["result"]);
        assert_eq!((&found["content"], &found["blake3"]), (&json!(text), &json!(blake3(&text))));
        assert_eq!(id.strip_prefix("look#").unwrap_or("1"), number.to_string());
    }
    assert_eq!(
        world.cli(&["call", "--always-new", "read_file", r#"{"path": "a"}"#]),
        (0, "hush 6\r\n".into())
    );

    let hash = blake3("hush 6\r\n");
    let holds_it = |node: &Node| matches!(node, Node::File(text) if text.contains("hush") || text.contains(&hash));
    let journal = world.top.join("journal");
    assert!(!journal.exists() || !survey(&journal).values().any(holds_it));
    world.apply("save", FileEffect::write_file_expecting("a", "new", hash));
}

#[test]
fn text_is_decoded_as_for_an_edit_and_the_hash_is_of_the_whole_file() {
    let world = World::with(&["d/"]);
    let (file, policy) = (|| ReadFile::new("a"), Policy::new());
    for (bytes, file, text, encoding) in [
        (&b"\xfe\xff\0\xe9"[..], file(), "é", "utf-16be"),
        (b"\xef\xbb\xbfa", file(), "a", "utf-8"),
        (b"\x93\xfa", file().encoding("sjis"), "日", "shift_jis"),
        (b"\xc4\xbf\xc2\xbc", file().encoding("gbk"), "目录", "gbk"),
        (b"1\n2\n3\n4", file().lines(2, 2), "2\n3\n", "utf-8"),
        (b"", file(), "", "utf-8"),
    ] {
        world.save("a", bytes);
        let found = done(read(&world, file, &policy));
        assert_eq!((found.text(), found.encoding()), (Some(text), encoding));
        assert_eq!(found.blake3(), blake3::hash(bytes).to_string());
    }
    world.save("a", b"\xe9\0");
    assert_eq!(done(read(&world, file().encoding("binary"), &policy)).to_bytes(), b"\xe9\0");
    for (path, saying) in [("a", "is not UTF-8"), ("d", "is a folder"), ("z", "does not exist")] {
        assert_refused(read(&world, ReadFile::new(path), &policy), "failed", saying);
    }
}

#[test]
fn read_obeys_the_root_and_the_present_policy() {
    let world = World::with(&[".env=1", "alias->.env", "asked=2", "out->../outside"]);
    fs::write(world.top.join("outside"), "3").unwrap();
    done(read(&world, ReadFile::new(".env"), &Policy::new()));

    let rule = |decision, path| format!("[[rule]]\ndecision = '{decision}'\npath = '{path}'\n");
    let policy = Policy::parse(&(rule("deny", ".env") + &rule("ask", "asked"))).unwrap();
    let links = ["alias", "out"].into_iter().filter(|_| system::has_links());
    for path in [".env", "../outside"].into_iter().chain(links) {
        assert_refused(read(&world, ReadFile::new(path), &policy), "denied", "");
    }
    let outside = if system::has_links() { "out" } else { "../outside" };
    assert_eq!(world.call("try", "read_file", json!({"path": outside})).0, 3);
    // An approval is for one read.
    for _ in 0..2 {
        let asked = read(&world, ReadFile::new("asked"), &policy);
        let question = asked.report().question().expect("it is asked about");
        world.journal.answer(question.id(), Answer::approve().token(question.token())).unwrap();
        assert_eq!(done(read(&world, ReadFile::new("asked"), &policy)).text(), Some("2"));
    }
}

#[test]
fn read_needs_no_id_and_a_question_about_it_holds_up_no_other_read() {
    let policy = "mode = 'accept_edits'\n[[rule]]\ndecision = 'ask'\npath = 'asked'\n";
    let world = World::with(&["a=1", "asked=2"]);
    fs::write(world.top.join("policy.toml"), policy).unwrap();
    let call = |tool, path| {
        let args = json!({ "path": path }).to_string();
        world.cli(&["--json", "--policy", "../policy.toml", "call", tool, &args])
    };
    let field = |(_, printed): (i32, String), pointer| {
        let printed = serde_json::from_str::<serde_json::Value>(&printed).unwrap();
        printed.pointer(pointer).and_then(|it| it.as_str()).unwrap_or_default().to_owned()
    };
    let id = field(call("read_file", "asked"), "/id");
    assert_eq!(field(call("read_file", "a"), "/result/content"), "1");
    assert_eq!(field(call("read_file", "asked"), "/outcome"), "awaiting_approval");
    assert_eq!(world.cli(&["approve", &id]).0, 0);
    assert_eq!(field(call("read_file", "asked"), "/result/content"), "2");

    assert_eq!(call("delete_file", "a").0, 2);
    world.assert_holds(&["a=1", "asked=2"]);
}

#[test]
fn reads_do_not_hold_back_the_undo_of_their_session() {
    let world = World::with(&["a=1"]);
    let call = |args: &[&str]| world.cli(&[&["--session", "s", "call"], args].concat()).0;
    assert_eq!(call(&["--id", "w", "write_file", r#"{"path": "a", "content": "2"}"#]), 0);
    assert_eq!(call(&["--id", "r", "read_file", r#"{"path": "a"}"#]), 0);
    assert_eq!(world.cli(&["undo", "--session", "s"]).0, 0);
    world.assert_holds(&["a=1"]);
}
