//! `journal run --track`, and the undo of what it records.

use std::fs;
use std::path::Path;
use std::process::Child;

use crate::support::{Ran, Shell, eventually, has_links, listing, paths_below, per_system};

const STATE: &str = ".local/state/action-journal";

/// A project with modes, links, an empty folder, a secret and a binary file.
fn project() -> Shell {
    let shell = Shell::new();
    let files = r"mkdir -p src/deep/er empty locked; echo one > src/a.txt; echo two > src/deep/b.txt
        printf '\0\377' > src/deep/er/data; echo '#!/bin/sh' > run.sh; echo fixed > locked/file
        : > nothing; echo 'PLAIN_NAME=hunter2' > .env; echo .env > .gitignore";
    let modes = per_system(
        "chmod 750 run.sh src/deep; chmod 444 locked/file; chmod 555 locked; chmod 600 .env
        echo x > 'a name\nwith a line break'",
        r"attrib +r 'locked\file'",
    );
    let links = "ln -s src/a.txt link; ln -s nowhere dangling; ln -s src folder-link";
    let links = if has_links() { links } else { "echo plain > link" };
    shell.sh(&format!("set -e; {files}; {modes}; {links}")).exits(0);
    shell
}

fn tree(shell: &Shell) -> String {
    listing(&shell.cwd)
}

fn track(shell: &Shell, id: &str, script: &str) -> Ran {
    let mut command = shell.command(&format!("run --track --session s --id {id} -- sh -c"));
    command.arg(script).output().unwrap().into()
}

/// Starts a tracked script that runs `first`, waits for `let_go`, and runs `then`.
fn start(shell: &Shell, id: &str, first: &str, then: &str) -> Child {
    let wait = format!("while [ ! -e ../go-{id} ] && [ -d $HOME ]; do sleep 0.02; done");
    let script = format!("{first}; echo started; {wait}; {then}");
    shell.start(&format!("run --track --session s --id {id} -- sh -c '{script}'")).0
}

fn let_go(shell: &Shell, id: &str, mut child: Child) {
    fs::write(shell.home.join(format!("go-{id}")), "").unwrap();
    child.wait().unwrap();
}

#[test]
fn each_kind_of_change_is_undone_byte_for_byte_and_can_be_redone() {
    let shell = project();
    let before = tree(&shell);
    let scripts = [
        "rm -rf src",
        per_system("chmod u+w locked; rm -rf ./* .env", "rm -rf ./* .env"),
        "echo 0ne > t; mv t src/a.txt; echo tw0 > src/deep/b.txt; echo more >> .env; echo x > nothing",
        "mkdir -p gen/x/y gen/none; echo made > gen/x/y/z; ln -s x gen/l; chmod 500 gen/x",
        per_system(
            "chmod 700 src run.sh empty; chmod 644 .env; chmod u+w locked/file; echo y > locked/file",
            r"attrib +r run.sh; attrib -r 'locked\file'; echo y > locked/file",
        ),
        "rm -r src run.sh link; echo file > src; mkdir run.sh link; echo in > run.sh/in",
        "mv src lib; ln -s lib src; rmdir empty; ln -sfn empty dangling; rm nothing; ln -s lib nothing",
        "mv src/a.txt t; mv run.sh src/a.txt; mv t run.sh",
        "rm -r src/deep; exit 3",
    ];
    for (id, script) in scripts.iter().enumerate() {
        track(&shell, &id.to_string(), script).says("takes that back");
        let after = tree(&shell);
        assert_ne!(after, before, "{script}");
        for (undone, expected) in [("", &before), ("undo:", &after), ("", &before)] {
            shell.journal(&format!("undo {undone}{id}")).exits(0);
            assert_eq!(&tree(&shell), expected, "{script}");
        }
    }
}

/// Windows removes no folder that a process works in.
#[test]
#[cfg(unix)]
fn workspace_that_was_removed_whole_comes_back() {
    let shell = project();
    let before = tree(&shell);
    track(&shell, "all", "chmod u+w locked; rm -rf \"$PWD\"");
    assert!(!shell.cwd.exists());
    Ran::from(shell.command("undo all").current_dir(&shell.home).output().unwrap()).exits(0);
    assert_eq!(tree(&shell), before);
}

#[test]
fn change_within_one_tick_of_the_snapshot_and_with_its_old_time_is_seen() {
    let shell = Shell::new();
    let script = "for i in 1 2 3 4 5; do
        echo a$i > f; touch -d 2020-01-01 f
        journal run --track --id $i -- sh -c 'echo XX > f; touch -d 2020-01-01 f'
        journal undo $i > /dev/null && cat f; done";
    assert_eq!(shell.sh(script).text(), "a1\na2\na3\na4\na5\n");
}

#[test]
fn persons_edits_between_and_after_calls_are_never_undone() {
    let shell = project();
    track(&shell, "first", "echo first >> src/a.txt; echo new > made").exits(0);
    shell.sh("echo mine >> src/a.txt; echo mine > notes; rm run.sh").exits(0);
    track(&shell, "second", "echo second >> src/a.txt; rm -r src/deep").exits(0);
    shell.sh(per_system("chmod 600 src/a.txt", r"attrib +r 'src\a.txt'")).exits(0);

    let before = tree(&shell);
    let plan = shell.journal("undo --session s").exits(1).says("--keep-going").text();
    assert!(plan.contains("\"src/a.txt\" has changed since"), "{plan}");
    shell.journal("undo first").exits(1).says("has changed since");
    assert_eq!(tree(&shell), before);

    assert!(
        shell.journal("undo --session s --keep-going").exits(1).text().contains("partly undone")
    );
    assert_eq!(shell.read("src/a.txt"), "one\nfirst\nmine\n");
    assert_eq!([shell.read("notes"), shell.read("src/deep/b.txt")], ["mine\n", "two\n"]);
    let after = tree(&shell);
    assert!(
        after.contains(per_system("f 600 ./src/a.txt", "f 444 ./src/a.txt"))
            && !after.contains("made")
            && !after.contains("run.sh")
    );
}

#[test]
fn dry_run_shows_a_masked_diff_and_changes_nothing() {
    let shell = project();
    track(&shell, "edit", "echo ONE > src/a.txt; rm .env").exits(0);
    let after = tree(&shell);
    for line in ["undo edit --dry-run", "undo --session s --dry-run"] {
        let diff = shell.journal(line).exits(0).text();
        assert!(diff.contains("-ONE\n+one\n") && diff.contains("+PLAIN_NAME=[masked]"), "{diff}");
    }
    assert_eq!(shell.journal("undo edit --dry-run --json").json()["outcome"], "dry_run");
    assert_eq!(tree(&shell), after);
    shell.journal("inspect undo:edit").exits(2);

    let shown = shell.journal("inspect edit --json").json();
    assert_eq!(
        shown["tracked"]["paths"][0],
        serde_json::json!({"change": "removed", "path": ".env"})
    );
    assert!(shell.journal("inspect --path src/a.txt --diff").text().contains("+ONE"));
    shell.journal("undo edit").exits(0);
    for view in
        ["inspect edit --diff", "inspect undo:edit --diff", "inspect --path .env --diff", "export"]
    {
        let text = shell.journal(view).exits(0).text();
        assert!(text.contains(".env") && !text.contains("hunter2"), "{view}: {text}");
    }
    let readable = "find ~/.local/state/action-journal/workspaces -perm /077";
    assert!(cfg!(windows) || shell.sh(readable).stdout.is_empty());
}

#[test]
fn what_is_not_covered_is_named_and_left_alone() {
    let shell = project();
    let setup = "mkdir -p node_modules/x target dist build src/target && echo {} > package.json
        echo dist/ >> .gitignore; : > target/CACHEDIR.TAG; truncate -s 17M large
        for folder in node_modules/x target dist build src/target; do echo old > $folder/f; done";
    shell.sh(setup).exits(0);
    track(&shell, "clean", "rm node_modules/x/f target/f dist/f build/f src/target/f large")
        .exits(0);

    let undone = shell.journal("undo clean").exits(0);
    let named = ["node_modules/ (a dep", "target/ (", "dist/ (", "large (larger"];
    named.into_iter().fold(undone, Ran::says);
    assert_eq!([shell.read("build/f"), shell.read("src/target/f")], ["old\n", "old\n"]);
    assert_eq!([shell.read("target/f"), shell.read("dist/f")], ["", ""]);

    track(&shell, "only", "rm -r node_modules").exits(0);
    shell.journal("undo only").exits(2).says("not covered: removed node_modules/");
}

#[test]
#[cfg(unix)]
fn name_that_is_not_text_is_named_and_left_alone() {
    let shell = project();
    track(&shell, "bad", r#"rm run.sh; : > "$(printf 'bad\377')""#).exits(0);
    shell.journal("undo bad").exits(0).says(r"bad\xff (");
    assert!(tree(&shell).contains("./bad"));
}

#[test]
fn repository_is_named_and_left_alone() {
    let shell = project();
    let commit = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m";
    shell.sh(&format!("git init -q . && git add -A && {commit} one")).exits(0);
    track(&shell, "commit", &format!("rm nothing; {commit} two")).exits(0);
    let committed = listing(&shell.cwd.join(".git"));
    shell.journal("undo commit").exits(0).says(".git/ (a repo");
    assert_eq!(listing(&shell.cwd.join(".git")), committed);

    track(&shell, "index", "git rm -q --cached run.sh").says("not covered: changed .git/");
    assert!(!track(&shell, "read", "git log").stderr.contains("not covered"));
}

#[test]
fn folder_that_stops_being_excluded_during_a_call_loses_nothing() {
    let shell = Shell::new();
    shell.sh("mkdir cache src; : > cache/CACHEDIR.TAG; echo old | tee cache/f src/f").exits(0);
    track(&shell, "swap", "mv cache/CACHEDIR.TAG src; rm src/f").exits(0);
    shell.journal("undo swap").exits(0);
    assert_eq!([shell.read("cache/f"), shell.read("src/f")], ["old\n", "old\n"]);
}

#[test]
fn journal_inside_the_workspace_is_not_tracked() {
    let shell = project();
    shell.journal("--journal j run --track --id a -- true").exits(0).says("changed no file");
    shell.journal("--journal j run --track --id b -- rm run.sh").says("journal: removed run.sh;");
    shell.journal("--journal j undo b").exits(0);
    assert_eq!(shell.read("run.sh"), "#!/bin/sh\n");
}

#[test]
fn workspace_that_cannot_be_tracked_is_refused_before_the_command_runs() {
    let shell = Shell::new();
    shell.journal("--root .. run --track --id a -- touch ran").exits(1).says("is a home folder");
    shell.journal("--root / run --track --id b -- false").exits(1).says("the whole file system");
    shell.sh("truncate -s 2M data; ACTION_JOURNAL_UNDO_MIB=1 journal run --track --id c -- touch ran")
        .exits(1)
        .says("more than 1 MiB");
    assert!(!shell.home.join("ran").exists() && !shell.cwd.join("ran").exists());
}

#[test]
fn overlapping_calls_are_unsure_and_their_session_is_undone_whole() {
    let shell = project();
    let before = tree(&shell);
    let long =
        start(&shell, "long", "echo 1 >> src/a.txt; mkdir new", "echo 3 >> src/a.txt; : > new/b");
    shell.journal("undo long").exits(2).says("still running");
    track(&shell, "short", "echo 2 >> src/a.txt; : > new/a")
        .says("unsure: long ran at the same time");
    let_go(&shell, "long", long);
    assert!(shell.journal("inspect long").text().contains("unsure: short ran at the same time"));

    assert!(shell.journal("undo --session s").exits(0).text().contains("attribution is unsure"));
    assert_eq!(tree(&shell), before);
    assert!(!track(&shell, "alone", "rm run.sh").stderr.contains("unsure"));
}

#[test]
fn command_left_in_the_background_makes_later_calls_unsure() {
    let shell = project();
    shell.write(
        "../serve",
        ": > ../up; while [ ! -e ../go ] && [ -d $HOME ]; do sleep 0.02; done; rm ../up",
    );
    let script = "sh ../serve > /dev/null 2>&1 & until [ -e ../up ]; do sleep 0.02; done";
    track(&shell, "server", script).exits(0).says("went on in the background");
    track(&shell, "edit", "rm run.sh").says("unsure: server ran at the same time");
    shell.write("../go", "");
    eventually(|| !shell.home.join("up").exists());
}

#[test]
fn killed_call_is_undone_but_what_may_be_a_persons_work_only_when_asked() {
    let shell = project();
    let before = tree(&shell);
    for (id, script) in [("removes", "rm -r src"), ("edits", "echo x >> run.sh; rm link")] {
        let mut child = start(&shell, id, script, "true");
        child.kill().unwrap();
        let_go(&shell, id, child);
        eventually(|| {
            !shell.journal(&format!("undo {id} --dry-run")).stderr.contains("still running")
        });
        if id == "removes" {
            shell.journal("undo removes").exits(0).says("nobody saw the call end");
        }
    }
    shell.journal("undo edits").exits(1).says("\"run.sh\" may hold a person's work");
    assert_eq!(shell.read("run.sh"), "#!/bin/sh\nx\n");
    shell.journal("undo edits --include-unsure").exits(0);
    assert_eq!(tree(&shell), before);
}

#[test]
fn command_that_is_tried_again_after_its_undo_can_be_undone_again() {
    let shell = project();
    let line = "run --track --id flaky --failed-on 3 -- sh -c 'echo try >> src/a.txt; exit 3'";
    for _ in 0..3 {
        shell.journal(line).exits(1);
        assert_eq!(shell.read("src/a.txt"), "one\ntry\n");
        shell.journal("undo flaky").exits(0);
        assert_eq!(shell.read("src/a.txt"), "one\n");
    }
}

#[test]
fn session_of_file_tools_and_tracked_commands_is_undone_in_order() {
    let shell = project();
    let before = tree(&shell);
    let write = r#"call --session s write_file '{"path": "src/a.txt", "content": "tool"}'"#;
    track(&shell, "a", "echo first >> src/a.txt").exits(0);
    shell.journal(&format!("{write} --id b")).exits(0);
    track(&shell, "c", "rm -r src").exits(0);
    track(&shell, "d", "pwd").exits(0);
    assert_eq!(shell.journal("undo --session s").exits(0).text().lines().count(), 3);
    assert_eq!(tree(&shell), before);
    shell.journal("undo --session undo:s").exits(0);
    assert!(!shell.cwd.join("src").exists());
}

#[test]
fn space_is_bounded_and_an_undo_whose_content_was_dropped_says_so() {
    let shell = Shell::new();
    let noise = |seed: u8| {
        let mut bytes = vec![0; 200_000];
        blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut bytes);
        bytes
    };
    for id in 1..=20 {
        fs::write(shell.home.join("next"), noise(id)).unwrap();
        let run = format!("journal run --track --id {id} -- sh -c 'cat ../next > data'");
        shell.sh(&format!("ACTION_JOURNAL_UNDO_MIB=1 {run}")).exits(0);
    }
    let stores = ["workspaces", "blobs"].map(|it| shell.home.join(STATE).join(it));
    let paths = stores.iter().filter(|it| it.exists()).flat_map(|it| paths_below(it));
    let used: u64 = paths.map(|path| path.metadata().unwrap().len()).sum();
    assert!(used < 1800 << 10, "{used}");
    shell.journal("undo 20").exits(0);
    assert!(fs::read(shell.cwd.join("data")).unwrap() == noise(19));
    shell.journal("undo 2").exits(2).says("dropped to make room");
    assert!(shell.journal("inspect 2").exits(0).text().contains("no longer has the old content"));
    shell.journal("verify").exits(0);
    shell.journal("export --unmasked").exits(0);
}

#[test]
fn damaged_copy_is_never_restored() {
    let shell = Shell::new();
    shell.sh("echo precious > a; echo valuable > b; touch -d 2020-01-01 a b").exits(0);
    let paths = |name| paths_below(&shell.home.join(STATE).join(name));
    let spoil = |path: &Path, word: &str| {
        let mut bytes = fs::read(path).unwrap();
        let start = bytes.windows(word.len()).position(|it| it == word.as_bytes());
        start.into_iter().for_each(|start| bytes[start] ^= 0x20);
        fs::write(path, bytes).unwrap();
    };
    let script =
        "touch ../started; while [ ! -e ../go ] && [ -d $HOME ]; do sleep 0.02; done; rm a b";
    std::thread::scope(|scope| {
        let call = scope.spawn(|| track(&shell, "rm", script));
        eventually(|| shell.home.join("started").exists());
        spoil(paths("workspaces").iter().find(|it| it.ends_with("content")).unwrap(), "precious");
        shell.write("../go", "");
        call.join().unwrap().exits(0).says("removed a (the journal's copy of it was damaged)");
    });
    if shell.journal_path().is_absolute() {
        paths("blobs").iter().for_each(|blob| spoil(blob, "valuable"));
        shell.journal("undo rm").exits(2).says("is damaged");
        assert_eq!(tree(&shell), "");
    }
}

#[test]
fn history_and_verify_tell_a_tracked_change_from_an_outside_one() {
    let shell = Shell::new();
    shell.journal(r#"call --id made create_file '{"path": "f", "content": "1"}'"#).exits(0);
    track(&shell, "second", "echo 2 >> f").exits(0);
    shell.journal("verify").exits(0);
    shell.write("f", "a person's");
    track(&shell, "third", "rm f").exits(0);
    let history = shell.journal("inspect --path f").exits(0).text();
    let ends = ["created f", "changed f", "no command of this journal ran meanwhile", "removed f"];
    let fits = history.lines().zip(ends).filter(|(line, end)| line.contains(end));
    assert_eq!((fits.count(), history.lines().count()), (4, 4), "{history}");
}

#[test]
fn approved_command_is_still_tracked_when_it_is_resumed() {
    let shell = project();
    shell.journal("--mode default run --track --id rm -- rm run.sh").says("awaiting approval");
    shell.journal("approve rm").exits(0);
    shell.journal("--mode default resume rm").exits(0);
    assert_eq!(shell.read("run.sh"), "");
    shell.journal("undo rm").exits(0);
    assert_eq!(shell.read("run.sh"), "#!/bin/sh\n");
}

#[test]
fn undo_survives_a_prune_a_backup_and_an_export() {
    let shell = project();
    let before = tree(&shell);
    track(&shell, "rm", "rm -r src").exits(0);
    shell.journal("prune --older-than 1d").exits(0);
    let mut copies = vec![""];
    if shell.journal_path().is_absolute() {
        shell.sh("journal export --unmasked | journal --journal ../imported import").exits(0);
        shell
            .sh("journal backup ../copy && journal --journal ../copy repair --accept-loss")
            .exits(0);
        copies.extend(["--journal ../imported", "--journal ../copy"]);
    }
    for copy in copies {
        shell.journal(&format!("{copy} undo rm")).exits(0);
        assert_eq!(tree(&shell), before);
        shell.sh("rm -r src").exits(0);
    }
    shell.journal("prune --older-than 0").exits(0);
    shell.sh("grep -r hunter2 ~/.local/state").exits(1);
    shell.journal("undo rm").exits(2).says("pruned");
}

/// Runs `script` as a coding agent would run its hooks. `call LINE` is a whole shell call.
fn as_agent(shell: &Shell, script: &str) -> Ran {
    let agent = r#"set -e; session=one; n=0
        hook() { journal hook claude-code > /dev/null <<< "{\"session_id\": \"$session\", \"cwd\": \"${PWD//\\//}\", \"hook_event_name\": $1}"; }
        prompt() { hook '"UserPromptSubmit", "prompt": "go on"'; }
        before() { n=$((n + 1)); tool="\"tool_use_id\": \"$session$n\", \"tool_name\": \"$1\", \"tool_input\": $2"; hook "\"PreToolUse\", $tool"; }
        after() { hook "\"PostToolUse\", $tool, \"tool_response\": {\"stdout\": \"\", \"stderr\": \"\"}"; }
        call() { before Bash "{\"command\": \"$1\"}"; sh -c "$1"; after; }
        edit() { before Write "{\"file_path\": \"${PWD//\\//}/$1\", \"content\": \"\"}"; }"#;
    shell.bash(&format!("{agent}\n{script}"))
}

#[test]
fn turns_of_the_latest_session_are_undone_one_by_one_from_the_last_that_changed_files() {
    let shell = project();
    shell.journal("run --id unrelated -- true").exits(0);
    shell.journal("undo --turn").exits(2).says("no coding agent's session");
    let script = "session=old; prompt; call 'touch of-old'
        session=one; prompt; call 'rm -r src/deep'; call 'echo 1 >> src/a.txt'
        prompt; edit new/folder/file; mkdir -p new/folder; echo 2 > new/folder/file; after
        edit link; echo 2 >> link; after
        prompt; call 'pwd'; call 'sh run.sh'";
    as_agent(&shell, &script.replace("link", if has_links() { "link" } else { "src/a.txt" }))
        .exits(0);
    shell.write("notes", "mine");

    let diff = shell.journal("undo --turn --dry-run").exits(0).says("turn 2 of").text();
    assert!(diff.contains("-2\n") && shell.cwd.join("new").exists(), "{diff}");
    shell.journal("undo --turn 1").exits(1);
    shell.sh("cd src && journal undo --turn").exits(0).says("turn 2 of");
    assert!(shell.read("src/a.txt") == "one\n1\n" && !shell.cwd.join("new").exists());
    shell.journal("undo --turn").exits(0).says("turn 1 of");
    assert_eq!([shell.read("src/a.txt"), shell.read("src/deep/b.txt")], ["one\n", "two\n"]);
    shell.journal("undo --turn").exits(0).says("no turn");
    assert!(shell.read("notes") == "mine" && shell.cwd.join("of-old").exists());
}

/// Only Linux shows whether the agent has a command running.
#[test]
#[cfg(target_os = "linux")]
fn interrupted_call_of_a_living_agent_is_undone_once_its_command_has_stopped() {
    let shell = project();
    let before = tree(&shell);
    let script = r#"prompt; before Bash '{"command": "./clean"}'; rm -r src
        sleep 600 & command=$!
        journal undo --turn || echo refused; kill $command; wait $command || true
        journal undo --turn"#;
    let text = as_agent(&shell, script).exits(0).text();
    assert!(text.contains("it is still running\nrefused\n"), "{text}");
    assert_eq!(tree(&shell), before);
}

#[test]
fn edit_during_a_shell_call_belongs_to_the_edit_alone() {
    let shell = project();
    let script = r#"prompt; before Bash '{"command": "./build"}'; shell=$tool; echo 1 >> run.sh
        edit src/a.txt; echo 2 >> src/a.txt; after; tool=$shell; after
        journal undo "$(journal inspect --tool Bash --json | grep -o '"id":"[^"]*' | cut -d'"' -f4)""#;
    as_agent(&shell, script).exits(0);
    assert_eq!([shell.read("run.sh"), shell.read("src/a.txt")], ["#!/bin/sh\n", "one\n2\n"]);
}

#[test]
fn agent_in_a_home_folder_is_not_blocked_and_its_edits_can_be_undone() {
    let shell = Shell::new();
    let script = "cd ~; prompt; call 'touch by-shell'; edit by-edit; touch by-edit; after";
    as_agent(&shell, script).exits(0);
    let text = shell.sh("cd ~; journal undo --turn").exits(1).text();
    assert!(text.contains("not tracked, because the workspace is a home folder"), "{text}");
    assert!(shell.home.join("by-shell").exists() && !shell.home.join("by-edit").exists());
}

#[test]
fn turn_that_cannot_be_undone_is_never_passed_over_for_an_earlier_one() {
    let background = r#"before Bash '{"command": "./slow"}'
        hook "\"PostToolUse\", $tool, \"tool_response\": {\"backgroundTaskId\": \"1\"}""#;
    let push = r#"before Bash '{"command": "git push"}'; after"#;
    for last in ["call 'rm -r node_modules'", push, background] {
        let shell = Shell::new();
        shell.sh("mkdir node_modules").exits(0);
        as_agent(&shell, &format!("prompt; call 'echo 1 > wanted'; prompt; {last}")).exits(0);
        let refused = shell.journal("undo --turn").exits(1).says("turn 2 of");
        refused.says("`journal undo --session one --turn 1` takes back an earlier turn");
        assert_eq!(shell.read("wanted"), "1\n", "{last}");

        let redo = "undo --session undo:one --turn 1";
        shell.journal("undo --session one --turn 1").exits(0).says(redo);
        assert_eq!(shell.read("wanted"), "");
        shell.journal(redo).exits(0);
        assert_eq!(shell.read("wanted"), "1\n");
    }
}

#[test]
fn newer_session_that_changed_nothing_does_not_hide_the_last_turn() {
    let shell = project();
    let before = tree(&shell);
    let script = "prompt; call 'rm -r src'; session=two; prompt; call pwd; call 'sh run.sh'";
    as_agent(&shell, script).exits(0);
    shell.journal("undo --turn").exits(0).says("of the session one");
    assert_eq!(tree(&shell), before);
}

#[test]
fn call_that_awaits_permission_stays_tracked_through_a_dry_run() {
    let shell = project();
    let before = tree(&shell);
    let script = r#"prompt; before Bash '{"command": "rm -r src"}'
        journal undo --turn --dry-run; rm -r src; after
        edit run.sh; journal undo --turn --dry-run; echo 2 > run.sh; after"#;
    // Elsewhere the call counts as running, so the dry run is refused.
    let refusal = if cfg!(target_os = "linux") { "" } else { " || true" };
    as_agent(&shell, &script.replace("--dry-run", &format!("--dry-run{refusal}"))).exits(0);
    shell.journal("undo --turn").exits(0);
    assert_eq!(tree(&shell), before);
}

#[test]
#[cfg(not(target_os = "linux"))]
fn interrupted_call_of_a_living_agent_is_undone_once_its_turn_is_over() {
    let shell = project();
    let before = tree(&shell);
    let script = r#"prompt; before Bash '{"command": "./clean"}'; rm -r src
        journal undo --turn || echo refused; prompt; journal undo --turn"#;
    let text = as_agent(&shell, script).exits(0).text();
    assert!(text.contains("it is still running\nrefused\n"), "{text}");
    assert_eq!(tree(&shell), before);
}

#[test]
#[cfg(target_os = "linux")]
fn call_that_runs_after_an_undo_took_it_for_interrupted_is_not_said_to_have_changed_nothing() {
    let shell = project();
    let script = r#"prompt; before Bash '{"command": "rm -r src"}'
        journal undo --turn; rm -r src; after"#;
    as_agent(&shell, script).exits(0);
    assert!(shell.journal("undo --turn").exits(1).text().contains("it was not tracked"));
}

#[test]
fn old_content_is_kept_when_a_call_leaves_something_uncovered_in_its_place() {
    let shell = project();
    let before = tree(&shell);
    let uncovered = per_system("mkfifo src", "truncate -s 17M src");
    track(&shell, "grow", &format!("truncate -s 17M run.sh; rm -r src; {uncovered}")).exits(0);
    shell.journal("undo grow").exits(1).says("move it away");
    shell.sh("test $(wc -c < run.sh) -gt 17000000 && rm run.sh src").exits(0);
    shell.journal("undo grow").exits(0);
    assert_eq!(tree(&shell), before);
}

#[test]
fn no_diff_shows_what_a_file_of_credentials_holds() {
    let shell = Shell::new();
    let script = "mkdir -p a/.ssh; echo machine x login a password HUSH1 > .netrc
        echo h:5432:db:u:HUSH2 > a/.pgpass; echo HUSH3 | tee master.key a/.ssh/deploy
        echo HUSH4== > .env.local; echo shown > a/credentials.rs";
    shell.sh(script).exits(0);
    track(&shell, "rm", "rm -r a .netrc master.key .env.local").says("paths: .env.local, .netrc,");
    let hides = |view: &str| {
        let text = shell.journal(view).exits(0).text();
        assert!(text.contains("shown") && !text.contains("HUSH"), "{view}: {text}");
    };
    hides("inspect rm --diff");
    hides("undo rm --dry-run");
    shell.journal("undo rm").exits(0);
    hides("inspect undo:rm --diff");
}

#[test]
fn repeat_of_a_command_that_was_undone_says_so() {
    let shell = project();
    for (id, script) in [("done", "touch a"), ("unknown", "touch b; exit 3")] {
        track(&shell, id, script).says("takes that back");
        shell.journal(&format!("undo {id}")).says(&format!("undo undo:{id}` brings back"));
        let repeat = track(&shell, id, script).says("have been undone");
        assert!(!repeat.stderr.contains("takes that back"), "{}", repeat.stderr);
    }
}

#[test]
fn paths_that_an_undo_left_can_be_undone_later() {
    let shell = project();
    let before = tree(&shell);
    as_agent(&shell, "prompt; call 'rm -r src; echo 2 > run.sh'").exits(0);
    shell.write("run.sh", "mine");
    shell.journal("undo --turn --keep-going").exits(1);
    shell.journal("undo --turn").exits(0).says("no turn");
    assert!(shell.journal("undo --turn 1").exits(1).text().contains("has changed since"));
    assert_eq!([shell.read("run.sh"), shell.read("src/a.txt")], ["mine", "one\n"]);

    shell.write("run.sh", "2\n");
    shell.journal("undo --turn 1").exits(0);
    assert_eq!(tree(&shell), before);
    assert!(shell.journal("undo --turn 1").exits(0).text().contains("undone already"));
}

/// Windows and macOS take the two spellings for one name.
#[test]
fn change_of_a_names_case_is_undone_in_one_call_or_in_two() {
    for calls in [
        &["mv src t; mv t SRC"][..],
        &["rm run.sh nothing -f; echo new > RUN.sh"],
        &["mv src t", "mv t SRC"],
        &["mv nothing t", "mv t Nothing", "echo more >> Nothing"],
    ] {
        let shell = project();
        let before = tree(&shell);
        for (id, script) in calls.iter().enumerate() {
            track(&shell, &id.to_string(), script).exits(0);
        }
        shell.journal("undo --session s").exits(0);
        assert_eq!(tree(&shell), before, "{calls:?}");
        shell.journal("verify").exits(0);
    }
}

#[test]
fn file_that_is_edited_after_a_change_of_its_case_is_left_alone() {
    let shell = project();
    track(&shell, "a", "rm .env; mv nothing t; mv t NOTHING").exits(0);
    shell.write("NOTHING", "person");
    shell.journal("undo a").exits(1).says("NOTHING");
    shell.journal("undo a --keep-going").exits(1);
    assert_eq!((&*shell.read("NOTHING"), shell.read(".env").is_empty()), ("person", false));
}
