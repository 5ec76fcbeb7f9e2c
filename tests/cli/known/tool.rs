//! The folder, variables and timeout of the `command` tool.

use serde_json::{Value, json};

use crate::support::{Ran, Shell, has_links, paths_below};

fn call(shell: &Shell, flags: &str, args: Value) -> Ran {
    shell.command(&format!("call {flags} command")).arg(args.to_string()).output().unwrap().into()
}

#[test]
fn folder_and_variables_are_part_of_the_call_and_the_timeout_is_not() {
    let shell = Shell::new();
    shell.out(if has_links() { "mkdir sub; ln -s .. out" } else { "mkdir sub" });
    let argv = ["sh", "-c", "echo \"$WORD\" >> effects"];
    let args = |cwd: &str, word: &str| json!({ "argv": argv, "cwd": cwd, "env": { "WORD": word } });
    call(&shell, "--id a", args("sub", "it's")).exits(0);
    call(&shell, "--id a", args("./sub/", "it's")).exits(0).says("replay");
    call(&shell, "--id a", args("sub", "other")).exits(7).says("WORD");
    call(&shell, "--id a", args(".", "it's")).exits(7).says("cwd");
    assert_eq!(shell.read("sub/effects"), "it's\n");

    shell.journal("run --id b -- true").exits(0);
    let spelled_out = json!({ "argv": ["true"], "cwd": ".", "env": {}, "timeout": 5 });
    call(&shell, "--id b", spelled_out).exits(0).says("replay");
    call(&shell, "--id c", json!({ "argv": ["sleep", "60"], "timeout": 0.1 }))
        .exits(6)
        .says("timeout");
    call(&shell, "--id d", args("absent", "")).exits(1);
    for (field, value) in [
        ("cwd", json!("..")),
        ("cwd", json!(if has_links() { "out" } else { "sub/../.." })),
        ("env", json!({ "A=B": "c" })),
        ("env", json!({ "ACTION_JOURNAL_ATTEMPTS": "" })),
        ("timeout", json!(0)),
    ] {
        call(&shell, "--id e", json!({ "argv": ["true"], field: value })).exits(2);
    }
}

#[test]
fn policy_and_grants_judge_the_folder_and_the_variables() {
    let shell = Shell::new();
    shell.out("mkdir sub private");
    shell.write(
        "journal.toml",
        "[[rule]]\ndecision = 'allow'\ncommand = 'touch *'\n[[rule]]\ndecision = 'deny'\npath = 'private/**'",
    );
    call(&shell, "--id a", json!({ "argv": ["touch", "a"], "cwd": "sub" })).exits(0);
    call(&shell, "--id b", json!({ "argv": ["touch", "a"], "cwd": "private" })).exits(3);
    call(&shell, "--id c", json!({ "argv": ["touch", "../journal.toml"], "cwd": "sub" })).exits(3);

    shell.journal("grant add --session s --tool command --arg /argv/0=touch").exits(0);
    let preloaded = json!({ "argv": ["touch", "b"], "cwd": "sub", "env": { "LD_PRELOAD": "" } });
    call(&shell, "--id d --session s", preloaded).exits(4).says("LD_PRELOAD");
    shell.sh("journal approve d && journal resume d").exits(0);
    let below = |folder| paths_below(&shell.cwd.join(folder));
    assert_eq!(
        [below("private"), below("sub")].concat(),
        ["sub/a", "sub/b"].map(|it| shell.cwd.join(it))
    );
}

#[test]
fn field_of_the_wrong_type_is_named() {
    let shell = Shell::new();
    for (field, value) in [("env", json!({ "PORT": 8080 })), ("timeout", json!("30s"))] {
        call(&shell, "--id a", json!({ "argv": ["true"], field: value }))
            .exits(2)
            .says(&format!("\"{field}\" is wrong"));
    }
}
