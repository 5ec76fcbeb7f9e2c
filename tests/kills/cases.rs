//! The calls that are cut short.

use serde_json::{Value, json};

use crate::system;

/// Each call starts from this, unless it is an undo.
pub(crate) const START: &[&str] = &["a=one", "b=two", "c=three"];

/// What the case `set_mode` gives to `a`. Windows has no execute bit.
pub(crate) const NEW_MODE: &str = if cfg!(windows) { "444" } else { "711" };

pub(crate) struct Case {
    pub(crate) name: &'static str,
    /// Commands that run undisturbed first. With none, the call makes the journal.
    pub(crate) setup: Vec<Vec<String>>,
    pub(crate) id: &'static str,
    pub(crate) command: Vec<String>,
    pub(crate) after: &'static [&'static str],
    pub(crate) refused: Option<Refused>,
}

/// What the tracer always fails, to stand for a kind of file system or folder.
#[derive(Clone, Copy)]
pub(crate) enum Refused {
    /// On Windows, these are the POSIX semantics of a rename or a delete.
    RenameFlags,
    Stages,
}

/// `journal run`, with the line that is written for this system's shell.
pub(crate) fn run(options: &[&str], sh: &str, cmd: &str) -> Vec<String> {
    let shell = system::shell(if cfg!(windows) { cmd } else { sh });
    [&["run"], options, &["--"], &shell].concat().into_iter().map(str::to_owned).collect()
}

fn call(id: &str, tool: &str, args: Value) -> Vec<String> {
    ["call", "--id", id, tool, &args.to_string()].map(str::to_owned).into()
}

pub(crate) fn case(name: &'static str, tool: &str, args: Value, after: &'static [&str]) -> Case {
    let setup = vec![call("earlier", "create_dir", json!({"path": "."}))];
    Case { name, setup, id: "op", command: call("op", tool, args), after, refused: None }
}

fn undo(name: &'static str, of: Case) -> Case {
    let command = vec!["undo".to_owned(), "op".to_owned()];
    Case {
        name,
        setup: [of.setup, vec![of.command]].concat(),
        id: "undo:op",
        command,
        after: START,
        ..of
    }
}

fn first_use(name: &'static str, of: Case) -> Case {
    Case { name, setup: Vec::new(), ..of }
}

pub(crate) fn create() -> Case {
    let args = json!({"path": "d/new", "content": "x"});
    case("create_file", "create_file", args, &["a=one", "b=two", "c=three", "d/", "d/new=x"])
}

fn append() -> Case {
    let args = json!({"path": "a", "content": "+"});
    case("append_file", "append_file", args, &["a=one+", "b=two", "c=three"])
}

pub(crate) fn patch() -> Case {
    let steps = json!({"steps": [
        {"tool": "edit_file", "args": {"path": "a", "old": "n", "new": "nn"}},
        {"tool": "delete_file", "args": {"path": "b"}},
        {"tool": "move_file", "args": {"from": "c", "to": "d"}},
    ]});
    case("three-step batch", "file_batch", steps, &["a=onne", "d=three"])
}

/// Two files trade places, and a third goes into a folder that takes its name.
fn shuffle() -> Case {
    let moves = [("a", "t"), ("b", "a"), ("t", "b"), ("c", "c/c")];
    let steps =
        moves.map(|(from, to)| json!({"tool": "move_file", "args": {"from": from, "to": to}}));
    case("shuffle", "file_batch", json!({"steps": steps}), &["a=two", "b=one", "c/", "c/c=three"])
}

fn tracked() -> Case {
    let command = run(
        &["--track", "--id", "op"],
        "printf + >> a; rm b c; mkdir c; printf x > c/new",
        r"echo +>>a& del b c& mkdir c& echo x>c\new",
    );
    Case {
        name: "tracked",
        setup: Vec::new(),
        id: "op",
        command,
        after: &["a=one+", "c/", "c/new=x"],
        refused: None,
    }
}

/// A call that starts from a folder, with a link, an empty folder and a file in it.
fn on_folder(name: &'static str, tool: &str, args: Value, after: &'static [&str]) -> Case {
    let link = if system::has_links() { r"& mklink d\link ..\a" } else { "" };
    let setup = vec![run(
        &["--id", "earlier"],
        "mkdir -p d/empty d/sub; mv b d/sub; ln -s ../a d/link; chmod 750 d/sub",
        &format!(r"mkdir d\empty d\sub& move b d\sub\b{link}"),
    )];
    Case { setup, ..case(name, tool, args, after) }
}

const WITH_FOLDER: &[&str] =
    &["a=one", "c=three", "d/", "d/empty/", "d/link->../a", "d/sub/", "d/sub/b=two"];

pub(crate) fn delete_folder() -> Case {
    let args = json!({"path": "d", "recursive": true});
    on_folder("delete a folder", "delete_file", args, &["a=one", "c=three"])
}

/// Where the file system ignores case, each old name and its new one are the same name.
pub(crate) fn undo_of_a_change_of_case() -> Case {
    let command =
        run(&["--track", "--id", "op"], "mv a A; mv d D", "ren a t& ren t A& ren d t& ren t D");
    let of = Case { command, ..delete_folder() };
    Case { after: WITH_FOLDER, ..undo("undo of a change of case", of) }
}

fn move_folder() -> Case {
    let after = &["a=one", "c=three", "e/", "e/empty/", "e/link->../a", "e/sub/", "e/sub/b=two"];
    on_folder("move a folder", "move_file", json!({"from": "d", "to": "e"}), after)
}

/// The append shows whether the batch has applied, and the change of mode has to go with it.
fn set_mode() -> Case {
    let steps = json!({"steps": [
        {"tool": "set_mode", "args": {"path": "a", "mode": NEW_MODE}},
        {"tool": "append_file", "args": {"path": "b", "content": "+"}},
    ]});
    case("set_mode", "file_batch", steps, &["a=one", "b=two+", "c=three"])
}

pub(crate) fn without_rename_flags(name: &'static str, of: Case) -> Case {
    Case { name, refused: Some(Refused::RenameFlags), ..of }
}

/// As in a read-only folder, no stage can be made, so the file is overwritten.
fn in_place(name: &'static str, content: &str, after: &'static [&str]) -> Case {
    let write = case(name, "write_file", json!({"path": "c", "content": content}), after);
    Case { refused: Some(Refused::Stages), ..write }
}

/// Each of these takes another way through the journal than any of `all`.
pub(crate) fn of_special_files() -> Vec<Case> {
    let shorter = || in_place("overwrite, shorter", "x", &["a=one", "b=two", "c=x"]);
    vec![
        delete_folder(),
        move_folder(),
        set_mode(),
        shorter(),
        without_rename_flags("batch without rename flags", patch()),
        without_rename_flags("create_file without rename flags", create()),
        Case { after: WITH_FOLDER, ..undo("undo of a folder's delete", delete_folder()) },
        Case { after: WITH_FOLDER, ..undo("undo of a folder's move", move_folder()) },
        undo("undo of set_mode", set_mode()),
        undo("undo of an overwrite", shorter()),
        case("read_file", "read_file", json!({"path": "a"}), START),
    ]
}

pub(crate) fn all() -> Vec<Case> {
    let tool = |tool, args, after| case(tool, tool, args, after);
    vec![
        create(),
        append(),
        first_use("create_file, new journal", create()),
        first_use("append_file, new journal", append()),
        case(
            "append_file, new file",
            "append_file",
            json!({"path": "d", "content": "+"}),
            &["a=one", "b=two", "c=three", "d=+"],
        ),
        tool("write_file", json!({"path": "a", "content": "x"}), &["a=x", "b=two", "c=three"]),
        tool(
            "edit_file",
            json!({"path": "a", "old": "o", "new": "oo"}),
            &["a=oone", "b=two", "c=three"],
        ),
        tool("move_file", json!({"from": "a", "to": "d"}), &["b=two", "c=three", "d=one"]),
        tool("delete_file", json!({"path": "a"}), &["b=two", "c=three"]),
        tool("create_dir", json!({"path": "d/e"}), &["a=one", "b=two", "c=three", "d/", "d/e/"]),
        patch(),
        shuffle(),
        undo("undo of the batch", patch()),
        undo("undo of the shuffle", shuffle()),
        undo("undo of an append", append()),
        undo("undo of a tracked command", tracked()),
    ]
}
