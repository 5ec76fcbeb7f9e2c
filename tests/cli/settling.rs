//! Settling many operations at once, giving a result, and following the hints.

use action_journal::{Journal, Operation, Outcome, Policy};
use serde_json::{Value, json};

use crate::outage::outage;
use crate::support::{AWAIT_GO, Ran, Shell, eventually};

pub(crate) fn ids(shell: &Shell, filters: &str) -> Vec<String> {
    shell
        .journal(&format!("inspect --ids {filters}"))
        .exits(0)
        .text()
        .lines()
        .map(Into::into)
        .collect()
}

/// Leaves each ID `unknown`, after one line in the file `ran`.
pub(crate) fn in_doubt(shell: &Shell, ids: &[&str]) {
    for id in ids {
        shell.journal(&format!("run --id '{id}' -- sh -c 'echo ran >> ran; exit 1'")).exits(6);
    }
}

/// Runs the line in a hint that holds `text`, as a person would paste it.
#[track_caller]
pub(crate) fn follow(shell: &Shell, hints: &str, text: &str) -> Ran {
    let line =
        hints.lines().find(|line| line.contains(text)).unwrap_or_else(|| panic!("{text}: {hints}"));
    let command = line.split('`').nth(1).unwrap_or(line);
    shell.bash(&command[command.find("journal ").unwrap()..])
}

/// The command in the runbook's opening recipe that starts with `start`, with its questions answered.
fn runbook_step(start: &str) -> String {
    let recipe = include_str!("../../docs/runbook.md").split("```").nth(1).unwrap();
    let lines = recipe.lines().map(|line| line.split(" # ").next().unwrap().trim());
    let recipe = Vec::from_iter(lines).join("\n").replace("&&\n", "&& ");
    let step = recipe.lines().find(|line| line.starts_with(start)).unwrap();
    step.replace("journal resolve", "journal resolve --yes")
}

#[test]
fn pause_counts_the_attempts_that_are_running_and_can_wait_for_them() {
    let shell = Shell::new();
    let line = format!("run --id slow -- sh -c 'echo started; {AWAIT_GO}; exit 1'");
    let (mut slow, _) = shell.start(&line);
    shell.journal("pause --tool refund --wait 1m").exits(0).says("no attempt is running");
    shell.journal("pause").exits(0).says("1 attempt is still running");
    shell.journal("pause --tool command --wait 10ms").exits(5).says("did not end in time");

    let errors = std::fs::File::create(shell.cwd.join("errors")).unwrap();
    let mut pause = shell.command("pause --wait 1m");
    let mut pause = pause.stdout(std::process::Stdio::null()).stderr(errors).spawn().unwrap();
    eventually(|| shell.read("errors").contains("still running"));
    shell.write("go", "");
    assert!(pause.wait().unwrap().success());
    assert_eq!(ids(&shell, "--state unknown"), ["slow"]);
    slow.wait().unwrap();
}

#[test]
fn no_line_of_a_list_is_passed_over_in_silence() {
    let shell = Shell::new();
    in_doubt(&shell, &["a", "b"]);
    for command in ["resolve - done", "resolve - done --tool command", "deny - --tool command"] {
        let ran = shell.journal_with_input(&format!("{command} --reason r --yes"), b"a\nb,500\n");
        ran.exits(2).says("\"b,500\"").says("nothing was recorded").says("CSV");
    }
    assert_eq!(ids(&shell, ""), ["a", "b"]);

    shell.journal("run --id other --session s false").exits(6);
    let ran = shell.journal_with_input("resolve - done --session s --reason r --yes", b"a\nother");
    ran.exits(1).says("\"a\": it does not match").says("1 of 2").says("1 recorded, 1 skipped");
    assert_eq!(ids(&shell, ""), ["a", "b"]);
}

#[test]
fn forgotten_dash_is_noticed_under_a_wrapper_and_for_an_empty_file() {
    let shell = Shell::new();
    in_doubt(&shell, &["a", "b"]);
    shell.write("wrapper", "\"$@\"; exit $?");
    shell.write("one", "a\n");
    shell.write("none", "");
    let resolve = "sh wrapper journal resolve failed --tool command --reason r --yes";
    for line in ["RESOLVE < one", "cat one | RESOLVE", "RESOLVE < none"] {
        shell.sh(&line.replace("RESOLVE", resolve)).exits(2).says("add `-`");
    }
    assert_eq!(ids(&shell, ""), ["a", "b"]);
    shell.sh(&format!("{resolve} </dev/null")).exits(0).says("2 recorded");
}

#[test]
fn missing_result_can_be_added_but_a_stored_one_is_replaced_only_after_reopening() {
    let shell = Shell::new();
    let journal = Journal::open(shell.journal_path()).unwrap();
    let call = || {
        let args = json!({ "order": 1, "api_key": "", "argv": ["--password", ""] });
        let refund = Operation::new("a", "refund", &args).unwrap();
        journal.run::<String>(refund, |_| Err("timed out".into())).unwrap()
    };
    assert_eq!(call().name(), "unknown");
    shell.journal("resolve done --all --reason statement --yes").exits(0);
    let give =
        |id: &str| shell.journal(&format!("resolve a done --reason receipt --result '\"{id}\"'"));
    give("re_1").exits(0);
    give("re_1").exits(0);
    assert!(matches!(call(), Outcome::Done(done) if done.value().unwrap() == "re_1"));
    // An empty key is no secret, so nothing hides the receipt.
    let story = shell.journal("inspect a").exits(0).text();
    assert!(["statement", "receipt", "re_1"].iter().all(|it| story.contains(it)), "{story}");
    assert!(!story.contains("[masked]"), "{story}");
    shell.journal("verify").exits(0);

    give("re_2").exits(2).says("journal reopen").says("journal resolve");
    shell.journal("reopen a --reason 'the wrong receipt'").exits(0);
    give("re_2").exits(0);
    assert!(matches!(call(), Outcome::Done(done) if done.value().unwrap() == "re_2"));

    assert_eq!(shell.journal("inspect --check --tool refund").exits(0).stderr, "");
    shell.journal("inspect --check --tool refnd").exits(0).says("check its spelling");
}

#[test]
fn outage_of_a_hundred_among_ten_thousand_ends_in_an_empty_inbox() {
    let shell = Shell::new();
    let unknown = outage(&shell.journal_path(), 10_000, 100);
    assert_eq!(ids(&shell, "").len(), 100);
    let recipe = |start: &str| shell.sh(&runbook_step(start));
    for step in ["journal pause", "journal recover", "journal inspect --json"] {
        recipe(step).exits(if step == "journal recover" { 6 } else { 0 });
    }

    // This one is not on the list that goes to the bank, so the statement says nothing of it.
    let (journal, mut refunded) = (Journal::open(shell.journal_path()).unwrap(), Vec::new());
    shell.journal("reopen refund:1 --reason 'a complaint'").exits(0);

    // The bank's statement lists forty of them, and comes from a spreadsheet.
    let (paid, unpaid) = unknown.split_at(40);
    shell.write("paid.txt", &format!("{},\n", paid.join("\n")));
    recipe("journal resolve").exits(2).says("nothing was recorded");
    assert_eq!(ids(&shell, "").len(), 101);
    shell.write("paid.txt", &format!("\u{feff}{}\r\n\r\n", paid.join("\r\n")));
    let settled = recipe("journal resolve").exits(0).says("40 recorded, 0 skipped");
    settled.says("leave out 40 of 100").says("60 recorded, 0 skipped");
    assert_eq!(ids(&shell, ""), ["refund:1"]);
    shell.journal("resolve refund:1 done --reason 'it arrived'").exits(0);
    shell.journal("resolve refund:0 done --reason statement --result '\"re_0\"'").exits(0);
    assert!(shell.journal("inspect").exits(0).text().contains("Nothing is in doubt"));
    recipe("journal unpause").exits(0);

    assert_eq!(ids(&shell, "--never-retried").len(), 60);
    for (id, order) in unknown.iter().zip((0..).step_by(100)) {
        let refund = Operation::new(id, "refund", &json!({ "order": order })).unwrap();
        let outcome = journal.run(refund, |_| {
            refunded.push(id.clone());
            Ok(String::new())
        });
        let Outcome::Done(done) = outcome.unwrap() else { panic!("{id} is not done") };
        assert!(order > 0 || done.value().unwrap() == "re_0");
    }
    assert_eq!(refunded, unpaid);
    assert!(shell.journal("inspect").text().starts_with("10000 operations: 10000 done"));
}

#[test]
fn list_is_read_in_each_form_that_people_make() {
    let shell = Shell::new();
    let names = ["a b", "17", "\"q\"", "{x}", "退款"];
    in_doubt(&shell, &names);
    let (plain, lines) =
        (shell.journal("inspect --ids").text(), shell.journal("inspect --json").text());
    let objects: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    for list in [
        format!("\u{feff}\r\n  {}\r\n{plain}", plain.replace('\n', " \r\n")),
        plain.replace('\n', "\r"),
        format!("\u{feff}{}", lines.replace('\n', "\r\n")),
        serde_json::to_string_pretty(&objects).unwrap(),
        objects.iter().map(|it| format!("{}\n", it["id"])).collect(),
    ] {
        let ran =
            shell.journal_with_input("resolve done --reason r --dry-run --json", list.as_bytes());
        let found = ran.exits(0).text();
        let found: Vec<Value> =
            found.lines().map(|it| it.parse::<Value>().unwrap()["id"].take()).collect();
        assert_eq!(found, names, "{list}");
    }
    let resolve = |list: &[u8]| shell.journal_with_input("resolve - done --reason r --yes", list);
    resolve(&shell.journal("inspect --all").stdout).exits(2).says("--ids");
    resolve(b"\xff\xfe1\x007\0").exits(2).says("UTF-8");
    resolve(br#"{"id": "17",}"#).exits(2).says("not valid JSON");
    resolve(br#"{"name": "17"}"#).exits(2).says("names no operation");
    assert_eq!(ids(&shell, "").len(), names.len());
}

#[test]
fn nothing_is_settled_without_a_selection_and_a_yes() {
    let shell = Shell::new();
    in_doubt(&shell, &["a", "b"]);
    shell.journal("resolve done --reason r --yes").exits(2).says("no operation is named");
    for line in [
        "resolve done",
        "resolve - done",
        "resolve - done --tool command",
        "resolve done --user ops",
    ] {
        let ran = shell.journal_with_input(&format!("{line} --reason r --yes"), b"\r\n");
        ran.exits(0).says("nothing was recorded");
    }
    shell
        .journal("resolve done --tool other --reason r --yes")
        .exits(0)
        .says("no operation matches");
    shell.journal("resolve done --all --reason r").exits(2).says("--yes");
    shell.journal("resolve done --all --reason r --yes --dry-run").exits(0);
    shell.journal("resolve done --all --reason r --yes --result 1").exits(2);
    shell.journal("resolve a done --reason r --dry-run").exits(0);
    shell.journal("resolve a done --reason r --dry-run --attempt 2").exits(1);
    shell.journal("resolve a done --reason r --session s").exits(2).says("does not take --session");
    shell.journal("resolve a --reason r").exits(2).says("verdict is missing");
    if cfg!(any(target_os = "linux", windows)) {
        shell
            .sh("echo a | journal resolve done --tool command --reason r --yes")
            .exits(2)
            .says("add `-`");
    }
    assert_eq!(ids(&shell, ""), ["a", "b"]);
}

#[test]
fn one_that_cannot_be_settled_is_named_and_does_not_stop_the_rest() {
    let shell = Shell::new();
    in_doubt(&shell, &["retried", "last"]);
    shell.journal("run --id finished true").exits(0);
    let seen = shell.journal("inspect --all --json").text();
    shell.journal("run --id retried --idempotent -- sh -c 'echo ran >> ran; exit 1'").exits(6);

    let ran = shell.journal_with_input("resolve - failed --reason r --yes", seen.as_bytes());
    let ran = ran.exits(1).says("skipped \"retried\": its latest attempt is 2");
    ran.says("skipped \"finished\"").says("1 recorded, 2 skipped");
    assert_eq!([ids(&shell, ""), ids(&shell, "--never-retried")], [["retried"], ["last"]]);

    let forced =
        shell.journal_with_input("resolve - done --reason r --yes --force", seen.as_bytes());
    forced.exits(1).says("skipped \"last\": it has become failed");
}

#[test]
fn among_filters_the_global_flags_select_and_beside_a_list_user_is_who_acts() {
    let shell = Shell::new();
    for (id, caller) in
        [("a", "--user ann"), ("b", "--user bob"), ("c", "--session s"), ("d", "--agent x")]
    {
        shell.journal(&format!("run --id {id} --mode default {caller} -- touch {id}")).exits(4);
    }
    let answered_by = |id: &str| {
        let history = shell.journal(&format!("inspect {id} --json")).json();
        history["events"].as_array().unwrap().last().unwrap()["user"].clone()
    };
    shell
        .journal("approve --all --user ann --by carol --yes")
        .exits(0)
        .says("touch a")
        .says("1 recorded");
    shell.journal("deny --session s --yes").exits(0).says("1 recorded");
    shell.journal_with_input("cancel - --user dave --yes", b"d\n").exits(0);
    assert_eq!(["a", "c", "d"].map(answered_by), ["carol", "ops", "dave"]);

    shell.journal_with_input("approve --yes", b"a\nb\nc\n").exits(1).says("skipped \"c\"");
    assert_eq!(ids(&shell, "--state approved"), ["a", "b"]);
}

#[test]
fn command_replays_a_given_result_as_its_output() {
    let shell = Shell::new();
    for (id, result, printed) in [
        ("text", r#""re_1\n""#, "re_1\n"),
        (
            "receipt",
            r#"{"id": "re_1", "api_key": "hunter2hunter2"}"#,
            "{\"id\": \"re_1\", \"api_key\": \"hunter2hunter2\"}\n",
        ),
        ("streams", r#"{"stdout": "re_1", "exit_code": 0}"#, "re_1"),
        ("number", "-1.10", "-1.10\n"),
    ] {
        in_doubt(&shell, &[id]);
        for wrong in ["re_1", r#"{"exit_code": 3}"#, r#"{"stdout": 5}"#] {
            shell.journal(&format!("resolve {id} done --reason r --result '{wrong}'")).exits(2);
        }
        shell.journal(&format!("resolve {id} done --reason r --result '{result}'")).exits(0);
        let replay = shell.journal(&format!("run --id {id} -- sh -c 'echo ran >> ran; exit 1'"));
        assert_eq!(replay.exits(0).text(), printed);
    }
    assert_eq!(shell.read("ran").lines().count(), 4);
    for view in ["inspect receipt", "inspect receipt --json", "export", "inspect --html -"] {
        let shown = shell.journal(view).exits(0).text();
        assert!(shown.contains("re_1") && !shown.contains("hunter2"), "{view}");
    }
}

#[test]
fn hints_lead_a_file_tool_and_a_command_from_the_question_to_a_second_run() {
    let shell = Shell::new();
    let append = r#"call --id f append_file '{"path": "f", "content": "x"}'"#;
    for (id, call) in [("f", append), ("c", "run --id c -- sh -c 'printf x >> c'")] {
        let asked = shell.journal(&format!("--mode default {call}")).exits(4);
        let approved = follow(&shell, &asked.stderr, "journal approve").exits(0);
        follow(&shell, &approved.stderr, "resume").exits(0);

        let reopened = shell.journal(&format!("reopen {id} --reason 'it is not there'")).exits(0);
        assert!(!reopened.stderr.contains("--idempotent"));
        shell.journal(call).exits(6);
        shell.journal("resolve f done --reason r --result 1").exits(2).says("works on files");
        follow(&shell, &reopened.stderr, " failed ").exits(0);
        shell.journal(call).exits(0);
        shell.journal(call).exits(0);
        assert_eq!(shell.read(id), "xx");
    }
}

#[test]
fn no_hint_suggests_resume_for_a_call_that_only_its_caller_can_run() {
    let shell = Shell::new();
    let journal = Journal::open(shell.journal_path()).unwrap();
    let call = |tool: &str| {
        let call =
            Operation::new(tool, tool, &json!({"path": "a"})).unwrap().policy(&Policy::new());
        journal.run::<()>(call, |_| Err("timed out".into())).unwrap().name()
    };
    let with_input = || shell.journal_with_input("--mode default run --id input --stdin cat", b"x");
    assert_eq!(["refund", "write_file"].map(call), ["awaiting_approval"; 2]);
    with_input().exits(4);
    for id in ["refund", "write_file", "input"] {
        let asked = shell.journal(&format!("inspect {id}")).stderr;
        follow(&shell, &asked, "journal approve").exits(0).says("makes the same call again");
        shell.journal(&format!("inspect {id}")).says("makes the same call again");
    }
    assert!(!shell.journal("inspect").text().contains("resume"));
    with_input().exits(0);

    assert_eq!(["refund", "write_file"].map(call), ["unknown"; 2]);
    let hints = shell.journal("inspect refund").stderr;
    assert!(!hints.contains("--idempotent"));
    follow(&shell, &hints, " done ").exits(0);
    follow(&shell, &shell.journal("inspect").text(), "write_file failed").exits(0);
    assert_eq!(["refund", "write_file"].map(call), ["done", "awaiting_approval"]);
}

#[cfg(feature = "mcp")]
mod mcp {
    use super::*;

    /// It notes each call in the file `paid`, and answers with an error that proves nothing.
    const SERVER: &str = r#"while read -r line; do
        id=$(printf %s "$line" | grep -o '"id":[^,}]*' | cut -d: -f2-)
        case $line in
        *tools/call*) echo x >> paid; result='{"isError":true,"content":[{"type":"text","text":"upstream timed out"}]}' ;;
        *tools/list*) result='{"tools":[{"name":"write_file","inputSchema":{"type":"object"}},{"name":"find","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}]}' ;;
        *) result='{}' ;;
        esac
        [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
    done"#;

    /// Windows ignores the case of a variable's name.
    #[test]
    fn recovery_gives_the_server_its_variables_however_they_are_spelled() {
        let shell = Shell::new();
        let finds = r#"*\"find\"*) [ -e is_up ] || exit; result='{"content":[{"type":"text","text":"'${Account:-$ACCOUNT}'"}]}' ;;"#;
        shell.write("server", &SERVER.replace("*tools/call*)", &format!("{finds}\n*tools/call*)")));
        let reconciler = "tool = 'find'\napplied_if = { '/content/0/text' = 'live' }";
        shell.write("journal.toml", &format!("[mcp.tools.write_file.reconciler]\n{reconciler}"));
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "write_file"}});
        shell.write("request", &format!("{request}\n"));
        let run = |line: &str, account| -> Ran {
            let input = std::fs::File::open(shell.cwd.join("request")).unwrap();
            let mut command = shell.command(&format!("{line} --name bank -- sh server"));
            command.env("Account", account).stdin(input).output().unwrap().into()
        };
        run("mcp", "live").exits(0);
        shell.write("is_up", "");
        run("recover", "test").exits(6).says("other values");
        assert!(run("recover", "live").exits(0).text().contains("done"));
        assert_eq!(shell.read("paid"), "x\n");
    }

    #[test]
    fn mcp_call_is_approved_paused_and_given_a_result_by_its_hints() {
        let shell = Shell::new();
        shell.write("server", SERVER);
        shell.write(
            "journal.toml",
            "mode = \"default\"\n[mcp.tools.write_file]\nid = \"pay:{order}\"\n",
        );
        let call = || {
            let params = json!({"name": "write_file", "arguments": {"order": 1}});
            let request =
                json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
            let ran =
                shell.journal_with_input("mcp -- sh server", format!("{request}\n").as_bytes());
            ran.json()["result"].take()
        };
        let asked = call();
        let approved = follow(&shell, asked["content"][0]["text"].as_str().unwrap(), "approve");
        approved.exits(0).says("makes the same call again");

        shell.journal("pause --tool write_file --reason 'the bank is down'").exits(0);
        let paused = call();
        assert_eq!(paused["_meta"]["action-journal/outcome"]["outcome"], "paused");
        assert!(paused["isError"] == true && paused.to_string().contains("the bank is down"));
        shell.journal("unpause").exits(0);
        assert_eq!(call()["isError"], true);

        let hints = shell
            .journal("inspect pay:1")
            .stderr
            .replace("--attempt", r#"--result '{"id":"re_1"}' --attempt"#);
        follow(&shell, &hints, " done ").exits(0);
        let replay = call();
        assert_eq!(replay["content"][0]["text"], r#"{"id":"re_1"}"#);
        assert!(replay["structuredContent"]["id"] == "re_1" && replay["isError"] != true);
        assert_eq!(shell.read("paid"), "x\n");
    }
}
