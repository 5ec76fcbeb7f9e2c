//! The hooks and the policy with Windows' own paths and shells.

use std::fs::{self, File};

use serde_json::{Value, json};

use super::Agent;
use crate::support::{Ran, Shell};

const POLICY: &str = r"
preset = 'read_only'
rule = [
    { decision = 'allow', path = 'src/**' },
    { decision = 'deny', path = 'secrets\*' },
    { decision = 'deny', command = 'rm -r *' },
]";

fn project() -> Shell {
    let shell = Shell::new();
    for folder in ["Secrets", "src"] {
        fs::create_dir(shell.cwd.join(folder)).unwrap();
    }
    shell.write("Secrets/key.txt", "1");
    shell.write("journal.toml", POLICY);
    shell
}

#[test]
#[cfg_attr(not(windows), ignore = "it is about Windows")]
fn agents_paths_and_lines_are_judged_as_windows_reads_them() {
    let shell = project();
    let (agent, root) = (Agent::start(&shell, "s"), shell.cwd.to_str().unwrap());
    let in_git_bash = format!("/{}{}", root[..1].to_lowercase(), &root[2..]);
    let write = |path: &str| agent.call("Write", json!({ "file_path": path, "content": "" }));
    let powershell = |line: &str| agent.call("PowerShell", json!({ "command": line }));
    for (call, expected) in [
        (write(&format!(r"{}\SECRETS.\key.txt", root.to_lowercase().replace('/', r"\"))), "deny"),
        (write(&format!("{in_git_bash}/secrets/new")), "deny"),
        (write(r"secrets\key.txt:stream"), "deny"),
        (write(r"SRC\a.rs"), "allow"),
        (write(r"src\con.txt"), "ask"),
        (write(r"..\outside.txt"), "ask"),
        (agent.shell_call(&format!("cat '{in_git_bash}'/secrets/KEY.txt")), "deny"),
        (powershell(r"Get-Content SECRETS\k*"), "deny"),
        (powershell("Remove-Item src -Recurse"), "deny"),
        (powershell("Journal.exe approve x"), "deny"),
        (powershell("echo (calc)"), "ask"),
        (powershell(r"Get-ChildItem src > src\list.txt"), "allow"),
        (powershell("Get-ChildItem | Select-Object -First 1"), ""),
    ] {
        let (decision, reason) = agent.before(&call);
        assert_eq!(decision, expected, "{call} {reason}");
    }
}

#[test]
#[cfg_attr(not(windows), ignore = "it is about Windows")]
fn denied_line_for_cmd_does_not_run() {
    let shell = project();
    shell.journal("run --id a -- CMD.EXE /c 'RD /S /Q src'").exits(3);
    shell.journal("run --id b --done-if 'echo '\\'' & rd /s /q src' -- cmd /c dir").exits(3);
    assert!(shell.cwd.join("src").exists());
    shell.journal(r"run --id c -- cmd /c 'echo x> src\made'").exits(0);
    assert!(shell.cwd.join("src/made").exists());
}

/// Kimi Code gives the line to `cmd`, for every project.
#[test]
#[cfg_attr(not(windows), ignore = "it is about Windows")]
fn installed_line_starts_the_hook_only_in_its_project() {
    let shell = project();
    shell.journal("hooks install kimi --journal '../my journal'").exits(0);
    let status = shell.journal("hooks status kimi --json").exits(0).text();
    let status: Value = serde_json::from_str(status.lines().next().unwrap()).unwrap();
    assert_eq!(status["problems"], json!([]));
    shell.write("hook.cmd", &format!("@{}\r\n", status["command"].as_str().unwrap()));
    let reply_in = |folder| {
        let event = json!({
            "hook_event_name": "PreToolUse", "session_id": "s", "cwd": folder, "tool_call_id": "1",
            "tool_name": "Bash", "tool_input": { "command": "journal approve x" },
        });
        shell.write("event.json", &event.to_string());
        let input = File::open(shell.cwd.join("event.json")).unwrap();
        let output = shell.program("cmd").args(["/c", r".\hook.cmd"]).stdin(input).output();
        Ran::from(output.unwrap()).exits(0).text()
    };
    assert_eq!(reply_in(&shell.home), "");
    assert!(reply_in(&shell.cwd).contains("\"deny\""));
    assert!(shell.home.join("my journal").is_dir());

    shell.journal("hooks uninstall kimi").exits(0);
    assert!(!shell.home.join(".kimi-code/config.toml").exists());
}
