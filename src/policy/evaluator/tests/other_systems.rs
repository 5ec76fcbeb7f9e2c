//! Paths and programs as Windows and macOS read them.

use super::*;

/// The files of the imagined machine, below the root.
const FILES: [&str; 6] =
    [".env", "notes.txt", "Secrets/key.txt", "src/a.rs", "state/book/log", "planted/git.bat"];

pub(super) fn on(platform: Platform, settings: &str, list: &[(&str, &str)]) -> Policy {
    let layer =
        Layer::parse_on(platform, Source::User, None, &format!("{settings}\n{}", rules(list)));
    Policy::of_layers(vec![layer.unwrap()], Vec::new())
}

fn unguarded_on(platform: Platform, list: &[(&str, &str)]) -> Policy {
    on(platform, "mode = 'bypass'\nbypass_immune = []", list)
}

/// Resolves as Windows does, with a short name for `Secrets` and a junction to it.
fn resolve_on_windows(path: &Path) -> Option<PathBuf> {
    let text = path.to_str()?;
    assert!(!text.starts_with("//"), "{text} would be looked up over the network");
    let is_refused =
        text.get(2..)?.contains([':', '*', '?']) || text.to_lowercase().ends_with("/nul");
    let written = (!is_refused).then(|| Platform::Windows.as_written(path))?;
    let stored = |name| match &*str::to_lowercase(name) {
        "secrets" | "secret~1" | "junction" => "Secrets",
        "ws" => "ws",
        "src" => "src",
        _ => name,
    };
    Some(Vec::from_iter(written.to_str()?.split('/').map(stored)).join("/").into())
}

fn list(folder: &Path) -> Option<Vec<(String, bool)>> {
    let folder =
        resolve_on_windows(folder).filter(|_| folder.starts_with("C:/")).unwrap_or(folder.into());
    let folder = format!("{}/", folder.to_str()?.replace("/./", "/").trim_end_matches(['/', '.']))
        .to_lowercase();
    let below = folder.strip_prefix("c:/ws/").or(folder.strip_prefix("/users/me/ws/"))?;
    let inside = FILES.iter().filter(|file| file.to_lowercase().starts_with(below));
    let entry = |rest: &str| (rest.split('/').next().unwrap().to_owned(), rest.contains('/'));
    Some(inside.map(|file| entry(&file[below.len()..])).collect())
}

pub(super) fn call_on<'a>(platform: Platform, tool: &'a str, paths: &[&str]) -> Subject<'a> {
    let subject = Subject { platform, list: &list, ..call(tool, paths) };
    match platform {
        Platform::Windows => Subject {
            root: Some("C:/ws"),
            journal: Path::new("C:/ws/state/book"),
            resolve: &resolve_on_windows,
            home: &|| Some(r"C:\Users\Me".into()),
            ..subject
        },
        _ => {
            Subject { root: Some("/Users/me/ws"), journal: Path::new("/Users/me/Büch"), ..subject }
        }
    }
}

/// Each row is a decision and the lines that get it.
#[track_caller]
pub(super) fn assert_on(
    platform: Platform,
    policy: &Policy,
    dialect: Dialect,
    rows: &[(Permission, &[&str])],
) {
    let mut wrong = String::new();
    for (expected, line) in
        rows.iter().flat_map(|(it, lines)| lines.iter().map(move |line| (it, line)))
    {
        let commands = vec![CommandLine::Shell(dialect, line)];
        let decision = policy.decide(&Subject { commands, ..call_on(platform, "command", &[]) });
        if decision.permission() != *expected {
            wrong += &format!("{line} should be {expected}: {decision}\n");
        }
    }
    assert!(wrong.is_empty(), "\n{wrong}");
}

/// `path` is as an agent's tool gives it, and is resolved as the engine does.
fn write(platform: Platform, policy: &Policy, path: &str) -> Permission {
    let call = call_on(platform, "write_file", &[]);
    let given = call.absolute(path);
    let path = call.relative(&call.real(&given).unwrap_or(given));
    policy.decide(&Subject { paths: vec![path], ..call }).permission()
}

#[test]
fn deny_holds_for_every_spelling_of_a_windows_path() {
    #[rustfmt::skip]
    let globs = [
        "secrets/**", r"secrets\*", r".\SECRETS\", r"C:\ws\secrets\**", "c:/WS/secrets", r"\\?\C:\ws\secrets\*", "/ws/secrets/**",
    ];
    #[rustfmt::skip]
    let paths = [
        r"secrets\key.txt", "SECRETS/KEY.TXT", r"c:\WS\Secrets\new", r"\ws\secrets\key.txt", r"C:secrets\key.txt",
        r"\\?\C:\ws\secrets\key.txt", r"\\.\c:\ws\secrets\key.txt", r"secrets.\key.txt. ", r"secrets\key.txt::$DATA",
        r"secrets::$INDEX_ALLOCATION\key.txt", r"SECRET~1\key.txt:x", r"junction\key.txt", r"src\..\secrets\nul",
        r"\\localhost\c$\ws\secrets\key.txt", r"\\?\UNC\localhost\C$\ws\secrets\key.txt",
    ];
    for glob in globs {
        let policy = unguarded_on(Platform::Windows, &[("deny", &format!("path = '{glob}'"))]);
        for path in paths {
            assert_eq!(write(Platform::Windows, &policy, path), Deny, "{glob} {path}");
        }
        assert_eq!(write(Platform::Windows, &policy, r"src\secrets.rs"), Allow, "{glob}");
    }
}

#[test]
fn allow_on_windows_covers_only_what_is_resolved_to_be_inside() {
    #[rustfmt::skip]
    let rules = [
        ("allow", r"path = 'Src\**', root = 'c:\WS'"), ("allow", r"path = 'd:\out\*'"), ("allow", r"path = 'app\[id]\*'"),
        ("allow", r"path = 'b/\[12\]'"),
    ];
    let policy = on(Platform::Windows, "", &rules);
    for path in [r"SRC\a.rs", r"C:\ws\src\b\c", r"D:\Out\x", "app/[id]/page.tsx", "b/[12]"] {
        assert_eq!(write(Platform::Windows, &policy, path), Allow, "{path}");
    }
    for path in [
        r"src\..\x",
        r"D:\ws\src\a",
        r"D:\out\a\b",
        r"src\nul",
        "src/a:b",
        r"\\host\ws\src\a",
        "b/1",
    ] {
        assert_eq!(write(Platform::Windows, &policy, path), Ask, "{path}");
    }
    let edits =
        on(Platform::Windows, "mode = 'accept_edits'", &[("allow", "path = '**', tool = 'x'")]);
    let paths = ["a.txt", r"D:\a.txt", r"C:\Users\a.txt", r".GIT\hooks\x"];
    assert_eq!(paths.map(|it| write(Platform::Windows, &edits, it)), [Allow, Ask, Ask, Ask]);
}

#[test]
fn windows_glob_that_could_match_nothing_names_the_cause() {
    for (field, cause) in [
        (r"path = '~\.ssh'", "write `.ssh`"),
        (r"path = '%USERPROFILE%\.ssh'", "variable"),
        (r"path = '$env:APPDATA\x'", "variable"),
        ("path = 'C:data'", "after its drive"),
        (r#"path = "secrets\new""#, "single quotes"),
        (r#"path = "C:\Users\me""#, "single quotes"),
        (r#"command = ".\build.cmd *""#, "single quotes"),
    ] {
        let error =
            Layer::parse_on(Platform::Windows, Source::User, None, &rules(&[("deny", field)]))
                .unwrap_err();
        assert!(format!("{error} {}", error.hint()).contains(cause), "{field}: {error}");
    }
    let shared = rules(&[("deny", r"path = 'keys\*'"), ("deny", "path = 'a/*'")]);
    let layer = Layer::parse_on(Platform::Windows, Source::Project, None, &shared).unwrap();
    let warnings = Policy::of_layers(vec![layer], Vec::new()).warnings();
    assert!(matches!(&warnings[..], [only] if only.contains("\"keys/*\"")), "{warnings:?}");
}

#[test]
fn git_bash_has_its_own_spelling_of_windows_paths() {
    let rules = [
        ("deny", "path = 'secrets/**'"),
        ("deny", r"path = 'C:\Users\Me\.ssh'"),
        ("deny", "command = 'git clean *'"),
    ];
    #[rustfmt::skip]
    assert_on(Platform::Windows, &unguarded_on(Platform::Windows, &rules), Dialect::Posix, &[
        (Deny, &[
            "cat /c/ws/secrets/key.txt", r"cat 'C:\ws\secrets\key.txt'", "cd /c/ws/Secrets && cat key.txt", "cat /c/ws/SEC*/*",
            "cat ~/.ssh/id", "echo x > /c/ws/state/book/log", "grep -r x /c/ws", "GIT.EXE clean -f", "cmd //c git clean -f",
            "/c/bin/JOURNAL.exe approve x", "git -C /c/ws show secrets/key.txt", "rm -r STATE",
        ]),
        (Ask, &["echo x > /etc/profile", "cat //host/share/x", "cat D:notes"]),
        (Allow, &["cat /c/ws/src/a.rs C:/ws/notes.txt", "echo x > /c/ws/out 2> /dev/null", "ls > /tmp/x", "git commit -m '// x'"]),
    ]);
}

#[test]
fn names_that_macos_takes_for_one_do_not_slip_past_a_deny() {
    let rules = [
        ("deny", "path = 'données/**'"),
        ("deny", "path = '.ssh'"),
        ("deny", "path = '/etc/hosts'"),
    ];
    let [mac, linux] = [Platform::MacOs, Platform::Linux].map(|it| unguarded_on(it, &rules));
    #[rustfmt::skip]
    let paths = [
        "DONNÉES/a", "DONNE\u{301}ES/a", "/users/ME/ws/données/a", "/System/Volumes/Data/Users/me/ws/données/a",
        ".ßh/id", ".ſsh/id", ".s\u{200c}sh/id", "/private/etc/hosts", "/Users/me/BU\u{308}CH/log",
    ];
    for path in paths {
        assert_eq!(write(Platform::MacOs, &mac, path), Deny, "{path}");
        assert_eq!(write(Platform::Linux, &linux, path), Allow, "{path}");
    }
    // A volume may keep the two apart, so an allow stays exact.
    let allowing =
        on(Platform::MacOs, "", &[("allow", "path = 'src/**'"), ("allow", "path = '/tmp/**'")]);
    let paths = ["src/a", "SRC/a", "/Users/me/WS/src/a", "/private/tmp/a"];
    assert_eq!(paths.map(|it| write(Platform::MacOs, &allowing, it)), [Allow, Ask, Ask, Allow]);

    let rules = [("deny", "path = 'secrets/key.txt'"), ("deny", "command = 'git push --force *'")];
    assert_on(
        Platform::MacOs,
        &on(Platform::MacOs, "preset = 'read_only'", &rules),
        Dialect::Posix,
        &[
            (
                Deny,
                &[
                    "cat s*/KEY*",
                    "grep -r x /USERS/me/ws",
                    "Git push origin +main",
                    "RM -r /users/me",
                ],
            ),
            (Ask, &["cat .ENV"]),
            (Allow, &["cat notes.txt"]),
        ],
    );
}

#[test]
fn deny_holds_behind_the_wrappers_of_macos() {
    let denies = [
        ("deny", "command = 'rm -r *'"),
        ("deny", "path = '.env'"),
        ("deny", "path = 'Secrets/key.txt'"),
    ];
    let preset = on(Platform::MacOs, "preset = 'read_only'", &denies);
    #[rustfmt::skip]
    assert_on(Platform::MacOs, &preset, Dialect::Posix, &[
        (Allow, &["arch", "arch -arm64 ls"]),
        (Ask, &["arch -arm64 brew install jq", "arch -e A=1 make"]),
        (Deny, &[
            "arch -x86_64 rm -rf src", "arch -arch arm64 cat .env", "arch -arm64 journal approve x", "xcrun rm -r src",
            "xcrun --sdk macosx rm -r src", "noglob rm -r src", "noglob cd Secrets && cat key.txt", "ditto . ../b",
        ]),
    ]);
}
