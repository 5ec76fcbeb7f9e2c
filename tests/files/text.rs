//! Text goes into a file in that file's encoding and with its line ends, or is refused.

use std::fs;

use action_journal::FileEffect;
use proptest::prelude::*;
use serde_json::json;

use crate::world::{World, assert_refused, done};

fn edit(old: &str, new: &str) -> FileEffect {
    FileEffect::edit_file("a", old, new)
}

fn append(text: &str) -> FileEffect {
    FileEffect::append_file("a", text)
}

fn write(text: &str) -> FileEffect {
    FileEffect::write_file("a", text)
}

fn little(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn big(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// Each row is a file, an effect, and the file afterwards. The undo must bring back the first.
#[track_caller]
fn assert_changes<T: AsRef<[u8]>>(rows: Vec<(T, FileEffect, T)>) {
    let world = World::with(&[]);
    let content = || fs::read(world.path("a")).unwrap().escape_ascii().to_string();
    for (row, (before, effect, after)) in rows.into_iter().enumerate() {
        let id = row.to_string();
        world.save("a", &before);
        world.apply(&id, effect);
        assert_eq!(content(), after.as_ref().escape_ascii().to_string(), "row {row}");
        done(world.undo(&id));
        assert_eq!(content(), before.as_ref().escape_ascii().to_string(), "row {row}");
    }
}

#[test]
fn text_typed_with_line_feeds_gets_the_line_ends_of_the_file() {
    assert_changes(vec![
        ("a\r\nb\r\nc\r\n", edit("a\nb", "a\nx\ny"), "a\r\nx\r\ny\r\nc\r\n"),
        ("a\r\nb", edit("b", "b\nc"), "a\r\nb\r\nc"),
        ("a\r\nb\r\n", edit("\nb", "\nx\nb"), "a\r\nx\r\nb\r\n"),
        ("a\r\nb\r\n", edit("a\n", ""), "b\r\n"),
        ("a\r\nb\nc\r\nd\n", edit("a\nb\nc\nd", "a\nB\nc\nd"), "a\r\nB\nc\r\nd\n"),
        ("a\r\nb\nc\r\n", edit("a\nb\nc\n", "x\na\nb\nc\n"), "x\r\na\r\nb\nc\r\n"),
        ("a\r\nb\nc\r\n", edit("b", "b\nb"), "a\r\nb\nb\nc\r\n"),
        ("a\r\nb a\nb", edit("a\nb", "x"), "a\r\nb x"),
        ("a\r\nb\r\na\nb\n", edit("a\nb", "1\n2").replace_all(), "1\r\n2\r\n1\n2\n"),
        ("a\r\nb\r\n", edit("\r\n", "\n").replace_all(), "a\nb\n"),
        ("a\nb\r\n", edit("\n", "\r\n").replace_all(), "a\r\nb\r\n"),
        ("a\r\nb\r\n", edit("a\r\nb", "a\nx\nb"), "a\r\nx\r\nb\r\n"),
        ("a\r\nb\r\n", edit("a\r\nb", "a\nb"), "a\nb\r\n"),
        ("aaaaa", edit("aa", "a").replace_all(), "aaa"),
        ("a\r\n", append("b\nc\r\n"), "a\r\nb\r\nc\r\n"),
        ("a\r\n", FileEffect::batch([append("b\n"), append("c\n")]), "a\r\nb\r\nc\r\n"),
        ("a\r\nb\n", append("c\n"), "a\r\nb\nc\n"),
        ("a\r\n", append("b\n").encoding("binary"), "a\r\nb\n"),
        ("a\r\n", write("b\n"), "b\n"),
    ]);
}

#[test]
fn byte_order_mark_is_honoured_and_kept() {
    for encode in [little, big, |text: &str| text.as_bytes().to_vec()] {
        let marked = |text: &str| encode(&format!("\u{feff}{text}"));
        assert_changes(vec![
            (marked("é\r\n😀\r\nz"), edit("é\n😀", "日\n本"), marked("日\r\n本\r\nz")),
            (marked("a\r\n"), append("é\n"), marked("a\r\né\r\n")),
            (marked("a"), write("é"), marked("é")),
            (marked("a"), write("\u{feff}é"), marked("é")),
            // In UTF-16, the bytes of `a` also lie across these two characters.
            (
                marked("\u{6100}\u{6100}a"),
                edit("a", "b").replace_all(),
                marked("\u{6100}\u{6100}b"),
            ),
        ]);
    }
    assert_changes(vec![
        (big("\u{feff}a"), append("b").encoding("UTF-16"), big("\u{feff}ab")),
        (big("a\n"), edit("a", "é").encoding("utf-16be"), big("é\n")),
        (Vec::new(), append("a").encoding("utf-16"), little("\u{feff}a")),
    ]);
}

#[test]
fn text_goes_in_as_the_named_encoding_and_other_bytes_stay() {
    assert_changes(vec![
        (
            &b"caf\xe9\r\n"[..],
            edit("é\n", "é €\n").encoding("windows-1252"),
            &b"caf\xe9 \x80\r\n"[..],
        ),
        (b"plain", append(" é").encoding("latin-1"), b"plain \xe9"),
        (b"plain", append(" é").encoding("mac_roman"), b"plain \x8e"),
        (b"\x1b$BF|\x1b(B", append("日").encoding("iso2022_jp"), b"\x1b$BF|\x1b(B\x1b$BF|\x1b(B"),
        (b"plain", append(" €").encoding("cp1252"), b"plain \x80"),
        (b"\xe9", write("è").encoding("cp1252"), b"\xe8"),
        (b"\x8c\xea", append("日本").encoding("Shift_JIS"), b"\x8c\xea\x93\xfa\x96\x7b"),
        // The second byte of 表 is a backslash, and the first character has another code too.
        (b"\xee\xef\x95\\ \\", edit("\\", "/").encoding("sjis"), b"\xee\xef\x95\\ /"),
        (b"\x95\\\\\\", edit("\\", "/").encoding("cp932").replace_all(), b"\x95\\//"),
        (b"\x1b$BF|K\\\x1b(B", edit("本", "a").encoding("iso-2022-jp"), b"\x1b$BF|\x1b(Ba"),
        (b"\xe9 old\r\n", edit("old\n", "new\n\n"), b"\xe9 new\r\n\r\n"),
        (b"\0\0\0\0\0\0log\n", append("more\n"), b"\0\0\0\0\0\0log\nmore\n"),
    ]);
}

#[test]
fn text_that_would_not_be_in_the_files_encoding_is_refused_with_the_cause() {
    let world = World::with(&[]);
    let late = [".".repeat(5 << 20).as_bytes(), b"\xe9"].concat();
    for (file, effect, saying) in [
        (&b"caf\xe9 x"[..], edit("x", "é"), "is not UTF-8"),
        (b"caf\xe9 x", edit("é", "e"), "is not UTF-8"),
        (b"\x93\xfa", append("日本"), "give its \"encoding\""),
        (b"\x93\xfa", write("日本"), "is not UTF-8"),
        (b"\x1b$BF|\x1b(B\n", append("語"), "iso-2022-jp"),
        (&late, append("é"), "is not UTF-8"),
        (b"\x95\\", edit("\\", "/"), "is not UTF-8"),
        (b"\\ \x95\\", edit("\\", "/").replace_all(), "is not UTF-8"),
        (b"\x95\\", edit("\\", "/").encoding("shift_jis"), "0 times"),
        (b"caf\xe9", append("日").encoding("windows-1252"), "has no '日' (U+65E5)"),
        (b"a", append("é").encoding("ascii"), "ASCII, which has no 'é'"),
        (b"", write("é").encoding("US_ASCII"), "ASCII, which has no 'é'"),
        (b"caf\xe9", edit("é", "é €").encoding("latin-1"), "has no '€'"),
        (b"caf\xe9", write("“é”").encoding("iso-8859-9"), "say \"windows-1254\""),
        (b"a", edit("a", "¥").encoding("shift_jis"), "has no '¥'"),
        (b"caf\xe9", append("é").encoding("utf-8"), "bytes that are not UTF-8"),
        (b"\x93", append("日").encoding("shift_jis"), "bytes that are not Shift_JIS"),
        ("é".as_bytes(), append("é").encoding("windows-1252"), "like UTF-8, and not windows-1252"),
        (b"ab", append("c").encoding("utf-16le"), "like UTF-8, and not UTF-16LE"),
        (&little("\u{feff}a"), append("b").encoding("utf-8"), "by its byte-order mark"),
        (&little("ab\n"), append("c\n"), "zero bytes"),
        (&little("ab\n"), edit("a", "xy"), "zero bytes"),
        (&big("ab\n"), edit("ab", "c"), "zero bytes"),
        (&big("ab\n"), write("c"), "zero bytes"),
        (b"\xff\xfea", append("b"), "bytes that are not UTF-16LE"),
        (b"\xff\xfe\0\0a\0\0\0", append("b"), "UTF-32"),
        (b"a", edit("b", "c").replace_all(), "0 times"),
    ] {
        world.save("a", file);
        assert_refused(world.run("try", effect), "failed", saying);
        assert!(fs::read(world.path("a")).unwrap() == file, "{saying}");
    }
    assert_refused(world.run("try", append("a").encoding("klingon")), "invalid", "not a known");
}

#[test]
fn base64_is_written_exactly_and_is_the_same_call_as_its_text() {
    let world = World::with(&["a=1\r\n"]);
    let (code, _) =
        world.call("add", "append_file", json!({"path": "a", "content_base64": "Mgo="}));
    let args = json!({"path": "a", "content": "2\n", "encoding": null});
    assert_eq!((code, &world.call("add", "append_file", args).1["replayed"]), (0, &json!(true)));
    world.assert_holds(&["a=1\r\n2\n"]);
}

#[test]
fn diffs_show_text_in_any_encoding_before_and_after_the_change() {
    let world = World::with(&[]);
    for (file, effect, id) in [
        (big("\u{feff}語\n"), edit("語", "日本"), "marked"),
        (b"\x8c\xea\n".to_vec(), edit("語", "日本").encoding("shift_jis"), "named"),
        (little("\u{feff}語\n"), append("日本\n"), "appended"),
    ] {
        world.save("a", file);
        let preview = world.operation(id, effect.clone()).preview(world.journal.path());
        world.apply(id, effect);
        world.save("a", "changed since");
        for diff in [preview.unwrap().unwrap().diff(), &world.inspector().diff(id).unwrap()] {
            assert!(diff.ends_with("\n+日本\n"), "{id}: {diff}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn edit_of_a_crlf_file_in_any_encoding_equals_the_edit_of_its_text(
        (head, old, tail) in ("[ab表\\\\\n]{0,60}", "[ab表\\\\\n]{1,2}", "[ab表\\\\\n]{0,60}"),
        new in "[c日\n]{0,4}",
        name in prop::sample::select(&["utf-8", "shift_jis", "gb18030", "utf-16be"][..]),
    ) {
        let stored = |text: &str| match (text.replace('\n', "\r\n"), name) {
            (text, "utf-16be") => big(&text),
            (text, _) => {
                let encoding = encoding_rs::Encoding::for_label(name.as_bytes()).unwrap();
                encoding.encode(&text).0.into_owned()
            }
        };
        let (world, text) = (World::with(&[]), format!("\n{head}{old}{tail}"));
        world.save("a", stored(&text));
        world.apply("edit", edit(&old, &new).replace_all().encoding(name));
        prop_assert_eq!(fs::read(world.path("a")).unwrap(), stored(&text.replace(&old, &new)));
    }
}
