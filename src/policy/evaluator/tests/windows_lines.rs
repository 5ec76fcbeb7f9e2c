//! Lines for PowerShell and `cmd`.

use proptest::prelude::*;

use super::other_systems::{assert_on, call_on, on};
use super::*;
use crate::policy::Platform::Windows;

/// The policy of a project that was written with Linux in mind.
fn project() -> Policy {
    #[rustfmt::skip]
    let rules = [
        ("allow", "command = 'git *'"), ("allow", "command = 'npm test *'"), ("allow", "command = 'mkdir *'"),
        ("allow", r"command = '.\Build.cmd *'"), ("allow", "path = 'out/**'"), ("deny", "command = 'git push --force *'"),
        ("deny", "command = 'rm -rf *'"), ("deny", "path = '.env'"), ("deny", "path = 'secrets/key.txt'"),
    ];
    on(Windows, "preset = 'read_only'", &rules)
}

fn wildcard() -> Policy {
    on(Windows, "", &[("allow", "command = '*'"), ("allow", "path = '**'")])
}

#[test]
fn ordinary_powershell_is_judged_as_the_same_work_in_sh() {
    #[rustfmt::skip]
    assert_on(Windows, &project(), Dialect::PowerShell, &[
        (Allow, &[
            "git status; exit $LASTEXITCODE", "GIT.EXE status 2>&1", "Get-ChildItem", "gci -Recurse -Filter *.rs | Select-Object -First 5 Name,Length",
            r"Get-Content -Raw src\a.rs", r"cat C:\ws\notes.txt -Tail 3", r"Set-Location src; git log --format=%h,%s -3 | sls fix",
            r"Select-String -Path src\*.rs -Pattern 'a|b', .env", "git commit -m 'it''s --force; rm -rf x' && git push",
            "git commit -m @'\nOne\n\n$(two)\n'@", "$env:CI = '1'; npm.cmd test 2>$null", r"git diff > out\a.patch # rm -rf x",
            r"New-Item -ItemType Directory -Force out\x | Out-Null", r".\build.CMD -v", "Write-Output .env", "rg -n 'a.*b' src -g '*.rs'",
            "$ErrorActionPreference = 'Stop'\r\nTest-Path notes.txt", "where.exe git", "ls | ? Name -like *.rs | sort Length | ft",
            r"& 'C:\Windows\System32\cmd.exe' /c git status", "git log |\n  Select-Object -Last 1", r"& 'C:\Program Files\Git\cmd\git.exe' status",
        ]),
        (Ask, &[
            "Remove-Item notes.txt", "rm -Force notes.txt", "git diff > notes.txt", "Set-Content notes.txt x", "git.cmd status", r".\git status",
            r"C:\ws\git.exe status", "/bin/ls", "$env:Path = 'C:\\x'; git status", "$env:git_pager='x'; git log", "sort.exe /o notes.txt",
            "gci -Recurse | Select-String KEY", "gci | Get-Content", "git push origin $branch", r#"git push 'a" --force "b'"#,
            "git '' push --force", "git push -q[a", r"Get-Content ~\.SSH\config", r"cd ..; git commit", "Get-ChildItem Env:", r".\build.cmd 'a&calc'",
            "npm test 'a|calc'", "ls -OutVariable x", r"git diff > out\nul", "Invoke-RestMethod https://example.com",
        ]),
        (Deny, &[
            "git push -f", "git push -a:-f", "git status; Git.exe push --force", r"& 'C:\Program Files\Git\cmd\git.exe' push -f", "git.cmd push -f",
            "Remove-Item -Recurse -Force src", "ri src -r -fo", r"Microsoft.PowerShell.Management\Remove-Item src -Rec -Force:$true",
            "type .ENV", "gc notes.txt,.env", "gc *", "gc -LiteralPath '.env.'", "gc .env:stream", r"sls KEY SECRET~1\*", "Rename-Item notes.txt .env",
            "Copy-Item -Recurse secrets out", "'x' | Out-File .env", "echo x >.env", "git push ‘--force’", "findstr KEY .env",
            "cmd /c 'git push -f'", "bash -c 'git push -f'", "pwsh -NoProfile -c git push -f",
        ]),
    ]);
}

#[test]
fn ordinary_cmd_is_judged_as_the_same_work_in_sh() {
    #[rustfmt::skip]
    assert_on(Windows, &project(), Dialect::Cmd, &[
        (Allow, &[
            "git status", "@git status 2>&1 >NUL", r"dir /s /b src & type src\a.rs", r"cd /d C:\ws\src && git log | findstr /i fix",
            r#"git commit -m "a & rm -rf b""#, r#"set "CI=1" && npm test"#, r"md out\x", r"echo.>out\x", "echo .env", "exit /b 1", "cd",
            r#""C:\Program Files\Git\cmd\git.exe" status"#, r#"git log --grep "!JOURNAL_ARG_1!""#,
        ]),
        (Ask, &[
            "del notes.txt", "git status & calc", "git commit -m 'a & calc'", "set Path=C:\\x& git status", "set pathext=.x& git status",
            "git push !JOURNAL_ARG_1!", "cd planted && git status", "findstr /s KEY *.txt", "echo x > notes.txt", "type ENV~*",
        ]),
        (Deny, &[
            "git status&git push -f", "rd /s /q src", "RMDIR/S/Q src", "type .env", "type notes.txt,.env", r"type.\.env", "type *.*", "more < .env",
            "del /q secrets", r"copy notes.txt+.env out\x", "ren notes.txt .env", r#"git push "--force""#, "git.exe. push -f",
        ]),
    ]);
}

#[test]
fn no_wildcard_allows_a_line_that_is_not_parsed() {
    #[rustfmt::skip]
    assert_on(Windows, &wildcard(), Dialect::PowerShell, &[
        (Allow, &["anything --at all"]),
        (Ask, &[
            "exit calc", ".'calc'", "echo ]-f", "echo a >-b.c", "> a", "1.0.5", "git -a:'b'#'\ncalc #'",
             r".\ca*.exe", "cd..", "$env:PAGER = 'cat' | echo calc",
            "echo (calc)", "echo \"$(calc)\"", "ls | % { calc }", "ls | ForEach-Object Delete", "iex 'calc'", "$x = 'calc'; & $x", "& $x",
            "[IO.File]::Delete('a')", "c`alc", "git --% status", "git '--%' %X%", "echo @x", "echo 'a", "echo 'a'.Length", "echo $x.y", "echo ${C:\\a}", "calc &",
            ". .\\a.ps1", "Set-Alias git calc", "Set-Content Function:git calc", "Start-Process calc", "<# a #> calc", "echo a>b", "ls –Recurse",
            "echo \"a\\\"; calc; echo \\\"\"", "echo\u{a0}a", "$env:A = calc", "New-Item a -ItemType Junction", "wsl ls", "powershell", "cmd",
            "echo calc | pwsh -Command -", "powershell -enc YwBhAGwAYwA=", "cmd /k calc", "cmd /ccalc", "pwsh -wd src -c ls", "cmd /c $x",
        ]),
    ]);
    #[rustfmt::skip]
    assert_on(Windows, &wildcard(), Dialect::Cmd, &[
        (Allow, &["anything --at all 100%"]),
        (Ask, &[
            "echo %X%", "c^alc", "(calc)", "if exist a calc", "for %f in (*) do calc", "call calc", "start calc", "!X!", "echo !X! | more",
            "echo \"a", "echo a\ncalc", ",calc", "D:", "set /p x=", "path C:\\x", "copy.bat a", "echo \"a\\\" & calc\"", "echo >",
        ]),
    ]);
}

#[test]
fn journal_is_protected_in_both_shells_even_where_a_line_is_not_parsed() {
    #[rustfmt::skip]
    let in_both = [
        "journal approve x", "JOURNAL.EXE approve x", r"C:\bin\journal.cmd prune", "git status && journal undo x", "type Journal.TOML",
        r"echo x > STATE\Book\log", "echo x > journal.toml.", "echo x > journal.toml:x", "del state", "move state old", r"move ..\ws\state", "del sta*",
        r#"journal run --id a --done-if "echo ' & journal approve x & echo '" true"#, "cmd /c journal pause",
        "powershell -e agBvAHUAcgBuAGEAbAAgAHAAYQB1AHMAZQA=",
    ];
    #[rustfmt::skip]
    let in_powershell = [
        "if ($true) { journal approve x }", "$x = journal approve x", "iex 'journal approve x'", "jour`nal approve x",
        "Start-Process journal -ArgumentList 'approve x'", r"& ~\bin\journal.exe approve x",
    ];
    let in_cmd = [
        "if exist a journal approve x",
        "(journal approve x)",
        "jour^nal approve x",
        "call journal approve x",
    ];
    assert_on(
        Windows,
        &wildcard(),
        Dialect::PowerShell,
        &[(Deny, &in_both), (Deny, &in_powershell)],
    );
    assert_on(Windows, &wildcard(), Dialect::Cmd, &[(Deny, &in_both), (Deny, &in_cmd)]);
}

#[test]
fn deny_holds_for_the_programs_that_windows_has_for_the_same_work() {
    #[rustfmt::skip]
    let rules = [
        ("allow", "command = '*'"), ("allow", "path = '**'"), ("deny", "path = '.env'"), ("deny", "command = 'pip install *'"),
        ("deny", "command = 'kill *'"), ("deny", "command = 'rm -r *'"), ("deny", "path = 'C:/Users/Me/docs/**'"),
        ("deny", "tool = 'delete_file', path = 'src/*.rs'"),
    ];
    #[rustfmt::skip]
    let in_both: [(_, &[_]); 2] = [
        (Allow, &["py -3 -m pytest", r"robocopy src ..\b /E", r"xcopy src ..\b /E", r#"find /i "KEY" notes.txt"#]),
        (Deny, &[
            "py -m pip install x", "py -3 -m pip install x", r"robocopy . ..\b /E", r"xcopy . ..\b /E /H", r"robocopy src ..\b /MIR",
            "taskkill /F /IM node.exe", r#"find "KEY" .e*"#, "npx action-journal approve x", "npx -y action-journal@1 pause",
        ]),
    ];
    let policy = on(Windows, "", &rules);
    assert_on(Windows, &policy, Dialect::Cmd, &in_both);
    assert_on(Windows, &policy, Dialect::PowerShell, &in_both);
    assert_on(
        Windows,
        &policy,
        Dialect::Cmd,
        &[(Allow, &["del notes.txt"]), (Deny, &["erase /q src"])],
    );
    assert_on(
        Windows,
        &policy,
        Dialect::Posix,
        &[
            (Allow, &["find . -name '.e*'"]),
            (Deny, &["robocopy src out //MIR", "robocopy /c/ws ../b //E"]),
        ],
    );
    #[rustfmt::skip]
    assert_on(Windows, &policy, Dialect::PowerShell, &[
        (Allow, &[r"Compress-Archive src ..\a.zip", "echo x > '~a'"]),
        (Deny, &[
            r"Compress-Archive -Path . -DestinationPath ..\a.zip", "Stop-Process -Name node -Force",
            r#"echo x > "~/docs/n.txt""#, r"Set-Content '~\docs\n.txt' x",
        ]),
    ]);
}

#[test]
fn rule_may_name_a_cmdlet_or_a_windows_program() {
    #[rustfmt::skip]
    let rules = [
        ("allow", "command = 'Remove-Item *'"), ("allow", r#"command = '"C:\Program Files\X\x.exe" build *'"#),
        ("deny", "command = 'Remove-Item -Recurse *'"), ("deny", "command = 'deploy.cmd *'"), ("deny", r"command = 'del keys\*'"),
    ];
    assert_on(
        Windows,
        &on(Windows, "", &rules),
        Dialect::PowerShell,
        &[
            (Allow, &["remove-item a", "del a -Force", "& 'c:/program files/x/X.EXE' build"]),
            (Deny, &["rd a -r", r".\deploy", "DEPLOY.CMD now", r"del keys\a", "del keys/a"]),
            (Ask, &["x build"]),
        ],
    );
}

#[test]
fn argument_vector_that_starts_a_windows_shell_is_followed() {
    let decide = |platform, policy: &Policy, argv: &[&str]| {
        let argv = Vec::from_iter(argv.iter().map(ToString::to_string));
        let commands = vec![CommandLine::Argv(&argv)];
        policy.decide(&Subject { commands, ..call_on(platform, "command", &[]) }).permission()
    };
    for (expected, argv) in [
        (Allow, &["cmd", "/d", "/s", "/c", "git commit -m \"a b\""][..]),
        (Allow, &["CMD.EXE", "/C", "git", "commit", "-m", "a & b"]),
        (
            Allow,
            &[
                "powershell.exe",
                "-NoProfile",
                "-ExecutionPolicy",
                "Bypass",
                "-Command",
                "git status",
            ],
        ),
        (Ask, &["cmd", "/c", "git", "status", "&", "calc"]),
        (Ask, &["cmd", "/c", "git push \"a --force b\""]),
        (Ask, &["pwsh", "-File", "a.ps1"]),
        (Deny, &["powershell", "git", "status;", "git push -f"]),
        (Deny, &["pwsh", "-File", "git.ps1", "push", "-f"]),
    ] {
        assert_eq!(decide(Windows, &project(), argv), expected, "{argv:?}");
    }
    let rules = [("allow", "command = 'pwsh *'"), ("deny", "command = 'rm -r *'")];
    let policy = on(Platform::Linux, "", &rules);
    let lines = ["make all", "rm -rf a", "Remove-Item a -Recurse", "iex $x"];
    let decisions = lines.map(|line| decide(Platform::Linux, &policy, &["pwsh", "-c", line]));
    assert_eq!(decisions, [Allow, Deny, Deny, Ask]);
}

proptest! {
    #[test]
    fn any_line_is_judged_and_a_denied_start_is_never_lost(
        pieces in proptest::collection::vec(
            r#"[ ;&|<>(){}'"`$@#%!^,=:*?~/\\.\n’é-]| |del|gc|cd|set|if|ren|cmd /c|pwsh -c|\$env:a|-Path|C:|x\.cmd|findstr"#, 0..16,
        ),
        is_cmd: bool,
    ) {
        let line = format!("git push -f && {}", pieces.concat());
        let dialect = if is_cmd { Dialect::Cmd } else { Dialect::PowerShell };
        let commands = vec![CommandLine::Shell(dialect, &line)];
        let decision = project().decide(&Subject { commands, ..call_on(Windows, "command", &[]) });
        prop_assert_eq!(decision.permission(), Deny);
    }
}
