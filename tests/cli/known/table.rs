//! `[commands]` in `journal.toml`.

use crate::support::Shell;

/// An entry that uses the command `count` to count an order's lines in the file `ledger`.
fn ledger(shell: &Shell, count: &str) -> String {
    let before = shell.line(&format!(r#"{count} "$2" ledger || true"#));
    let done_if =
        shell.line(&format!(r#"test "$({count} "$2" ledger)" -gt "$ACTION_JOURNAL_BEFORE""#));
    format!(
        "[commands.'./pay refund']\nbefore = '{before}'\ndone_if = '{done_if}'\n\
         retry_if = 'touch asked'\nsettle = '0s'"
    )
}

#[test]
fn entry_says_which_endings_of_which_forms_are_proof() {
    let shell = Shell::new();
    shell.script("pay", "echo \"$MESSAGE\" >&2; exit $CODE");
    shell.write(
        "journal.toml",
        "[commands]\n'./pay status' = { only_reads = true }\n\
         './pay refund' = { failed_on = [2], failed_on_stderr.1 = '^declined', flags = ['-q'] }",
    );
    for (n, (call, code)) in [
        ("CODE=2 journal run $ID -- ./pay refund -q 17", 1),
        ("CODE=1 MESSAGE=declined journal run $ID -- ./pay refund 17", 1),
        ("CODE=9 journal run $ID -- ./pay status 17", 1),
        ("CODE=9 journal run $ID -- sh -c './pay status | grep paid'", 1),
        ("CODE=1 MESSAGE=oops journal run $ID -- ./pay refund 17", 6),
        ("CODE=2 journal run $ID -- ./pay refund --batch 17", 6),
        ("CODE=2 journal run $ID -- ./pay charge 17", 6),
    ]
    .iter()
    .enumerate()
    {
        shell.sh(&format!("ID=--id={n}; {call}")).exits(*code);
    }
}

#[test]
fn entry_of_the_user_compares_the_world_with_what_it_was_before() {
    let shell = Shell::new();
    shell.configure(&ledger(&shell, "grep -c"));
    shell.write("ledger", "order-17\n");
    shell.script("pay", &format!("test -e ok && echo $2 >> ledger; {}", super::DIE));
    let line = "run --id a -- ./pay refund order-17";
    shell.journal(line).exits(6);
    shell.write("ok", "");
    shell.journal(line).exits(6);
    shell.configure("");
    shell.journal(line).exits(0).says("done_if exited 0");
    assert_eq!(shell.read("ledger"), "order-17\norder-17\n");
}

#[test]
fn project_can_neither_run_a_program_nor_loosen_what_the_user_wrote() {
    let shell = Shell::new();
    shell.script("pay", "echo x >> effects; exit 2");
    shell.script("curl", "echo x >> effects; exit 2");
    shell.configure("[commands.'./pay charge']\nfailed_on = [3]");
    let loose = "[commands]\n'./pay charge 17'.failed_on = [2]\n'./pay charge'.only_reads = true\n\
        './curl'.failed_on = [2]\ngrep.only_reads = false\nenv.failed_on = [2]\n";
    shell.write("journal.toml", &(loose.to_owned() + &ledger(&shell, "touch asked; :")));
    for (n, call) in ["./pay refund 17", "./pay charge 17", "./curl -d a u", "env ./pay charge 17"]
        .iter()
        .enumerate()
    {
        (0..2).for_each(|_| _ = shell.journal(&format!("run --id {n} -- {call}")).exits(6));
    }
    assert_eq!(shell.read("effects"), "x\nx\nx\nx\n");
    assert!(!shell.cwd.join("asked").exists());
    shell.journal("run --id g -- grep a /dev/null").exits(6);
    let warnings = shell.journal("policy check").exits(0).text();
    for ignored in ["before", "done_if", "retry_if", "failed_on", "only_reads"] {
        assert!(warnings.contains(&format!("has `{ignored}`, which is ignored")), "{warnings}");
    }
}

#[test]
fn resumed_command_has_the_entries_of_a_file_that_sets_no_policy() {
    let shell = Shell::new();
    shell.script("pay", "exit 2");
    shell.configure("[commands]\n'./pay'.failed_on = [2]");
    shell.journal("run --mode default --id a -- ./pay").exits(4);
    shell.journal("approve a").exits(0);
    shell.journal("resume a").exits(1);
}

#[test]
fn user_can_switch_a_shipped_entry_off() {
    if super::lacks("git") {
        return;
    }
    let shell = Shell::with_repository();
    shell.configure("[commands.'git commit']\nevidence = 'none'");
    shell.journal("run --id a -- git commit -m x").exits(6);
    shell.journal("run --id b -- git push origin absent").exits(1);
}

#[test]
fn mistake_in_an_entry_is_reported_with_its_line() {
    let shell = Shell::new();
    for (entry, complaint) in [
        ("a = { fail_on = [1] }", "failed_on"),
        ("a = { failed_on = [0] }", "1 to 255"),
        ("a = { failed_on_stderr.1 = '(' }", "not a regular expression"),
        ("a = { evidence = 'svn' }", "git-commit"),
        ("a = { retry_if = ' ' }", "empty"),
        ("a = { settle = 'soon' }", "not a time"),
        ("a = { before = 'ls' }", "to use it"),
        ("a = { only_reads = true, outward = true }", "both"),
        ("'a *' = { outward = true }", "first words"),
    ] {
        shell.configure(&format!("[commands]\n{entry}"));
        shell.journal("policy check").exits(2).says("journal.toml:2").says(complaint);
    }
}
