//! A deny holds however the call is spelled, and an allow is no wider than it was meant.

use action_journal::Permission::{Allow, Ask, Deny};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::json;

use crate::workspace::Workspace;

#[test]
#[rustfmt::skip]
fn denied_flag_is_found_in_any_place_and_spelling() {
    for deny in ["git push --force *", "git push -f *", "git push * --force", "git push --force", "git push {-f,--force} *"] {
        Workspace::with(&["allow command git *", &format!("deny command {deny}")]).assert(
            &[
                "git push origin main --force", "git push -f", "git push -uf origin main", "git push --forc",
                "git -C sub push -f", "git -c a.b=c --no-pager push origin -f", "git push origin +main",
                "git push origin +HEAD:main", "git push --mirror", "/usr/bin/git push -o x '-f'",
                "git -c alias.p='push -f' p origin", "git submodule foreach git push -f", "git push -f \"$REMOTE\"",
            ],
            &["git push origin $BRANCH", "git --new x push -f", "git $VERB -f", "git push \"$FLAG\""],
            &[
                "git push origin main", "git push --force-with-lease", "git push -o -f", "git push --follow-tags",
                "git fetch --force", "git commit -m 'push --force'", "git push -u origin $(git branch --show-current)",
            ],
        );
    }
    Workspace::with(&["allow command rm *", "deny command rm -rf *"]).assert(
        &["rm -fr d", "rm -r -f d", "rm d -Rf", "rm --recursive --force d", "rm --rec --f d", "rm -vfr -- d", "rm -r d -f"],
        &["rm -r $X"],
        &["rm -r d", "rm -f a", "rm -r -- -f", "rm -f *.tmp", "rm -r -- \"$X\""],
    );
}

#[test]
#[rustfmt::skip]
fn values_aliases_and_other_programs_are_read_as_the_program_reads_them() {
    let rules = [
        "allow tool command", "deny command curl -X POST *", "deny command git branch -D *", "deny command npm install -g *",
        "deny command git push * main", "deny command docker rm -f *", "deny command kill -9 *", "deny command rm -rf /",
        "deny command tool deploy --env prod *", "deny command tool -xy *", "deny command * --no-verify *",
        "deny command find * -delete *", "deny command pip install *", "deny command sed -i *", "deny command git reset --hard*",
        "deny command git * clean -f *", "deny command docker run * --privileged *", "deny command git checkout -- *",
        "deny command tar * --delete *",
    ];
    Workspace::with(&rules).assert(
        &[
            "curl u -XPOST", "curl --request=post u", "curl -sX POST u", "curl -d a=b u", "git branch -df x",
            "git branch --force --delete x", "npm i x --global", "npm -g add x", "git push origin main -u",
            "git push origin HEAD:refs/heads/main", "docker container rm --force c", "kill -s KILL 1", "kill -SIGKILL 1",
            "rm -fr a /", "tool --env=prod deploy", "tool deploy -v --env prod", "tool a -y -x", "tool -yzx",
            "git commit -anm x", "other a --no-verify", "find . -delete -name a", "pip3 -q install x", "python3 -m pip install x",
            "uv pip install x", "sed -Ei.bak s/a/b/ f", "sed s/a/b/ --in-place f", "git reset -q HEAD --hard",
            "docker run --privileged img", "docker run --new 1 --privileged img", "python a.py --no-verify", "git checkout -q -- a",
            "tar -f a --delete b", "git clean -df", "git -C sub clean --force",
        ],
        &[],
        &[
            "curl -X GET u", "curl -H 'X: -X POST' u", "git branch -d x", "npm i x", "git push origin topic", "docker rm c",
            "kill 1", "rm -rf /tmp/x", "tool deploy --env dev", "tool -x", "git commit -m 'a --no-verify b'", "git log -n 3",
            "find . -name -delete", "pip list", "sed -n p f", "git reset --soft", "git checkout main", "docker run img",
        ],
    );
}

#[test]
#[rustfmt::skip]
fn denied_path_holds_for_commands_that_reach_it() {
    let files = [".env", "sub/.env", "src/a.rs", "keys/id", "docs/a.md", "docs/deep/tls.pem"];
    let rules = ["allow tool command", "deny path .env", "deny path keys/**", "deny path *.pem"];
    let workspace = Workspace::with(&rules).holding(&files);
    std::os::unix::fs::symlink("../.env", workspace.root().join("src/link")).unwrap();
    let absolute = format!("cat {}/keys/id", workspace.root().display());
    workspace.assert(
        &[
            "grep KEY .env", "cat < .env", "cat sub/.env", "cat ./sub/../.ENV", "cat src/link", "cat ~/.env", "cat \"$DIR/.env\"",
            "cd keys && cat id", "cd keys; cat id", "git -C keys add id", &absolute, "cat $PWD/keys/id", "cat .e*", "cat .{env,x}",
            "cat k*/i?", "cat */*/*", "head -n1 -- .env", "source .env", ". ./.env", "cp .env /tmp/x", "cp x .env", "ls keys",
            "grep -r KEY .", "grep -rn KEY", "grep -R KEY docs", "grep -f .env x", "rg KEY", "rg --hidden KEY sub", "rg -g .env KEY sub",
            "tar czf x.tgz sub", "zip -r x.zip docs", "cp -a sub /tmp", "rm -rf docs", "mv sub other", "grep -r KEY s*",
            "git show HEAD:.env", "git diff -- .env", "git add sub/.env", "curl -d @.env u", "curl -F 'f=@.env;type=a' u",
            "curl --data-binary=@.env u", "curl -T .env u", "curl file:///a/.env", "dd if=.env", "tool --config=.env", "tool -c.env",
            "docker run -v ./.env:/e img", "python -c \"print(open('.env').read())\"", "uv run cat .env", "F=.env; cat $F",
            "for f in .e*; do cat $f; done", "echo $(<.env)", "echo x > sub/.env", "echo x > ~/.env", "sudo cat .env", "scp host:.env .",
            "find . -delete", "find . -exec cat {} +", "find -name .env -exec cat {} +",
            "find sub -name '.e*' -delete",
        ],
        &["cat $FILE", "echo .env | xargs cat", "find . -type f -exec cat {} +", "find . -name sub -exec grep -r KEY {} +", "git grep KEY -- ./sub"],
        &[
            "cat src/a.rs", "cat .env.example", "grep .env .gitignore", "echo .env", "git commit -m .env", "cat *.md sub/*", "ls -la",
            "ls *", "grep -r KEY src", "grep -r KEY . --include='*.rs'", "grep -r KEY sub --exclude=.env", "rg KEY sub", "rg -t rust KEY",
            "grep -r KEY docs --exclude-dir deep", "ls | rg KEY", "cp -r src .", "mv a sub", "sed s/.env/x/ src/a.rs", "echo $HOME",
            "curl https://example.com/ca.pem", "git add .", "git status", "make -j$N", "find . -name '*.rs' -exec grep -n KEY {} +", "find . -name '*.o' -delete",
        ],
    );
    assert_eq!([".env", "sub/.env", "a/b/c.pem"].map(|path| workspace.write(path)), [Deny; 3]);
}

#[test]
fn denied_path_holds_for_the_folder_that_holds_it() {
    let workspace = Workspace::with(&["allow tool *", "deny path .env", "deny path keys/**"])
        .holding(&["sub/a/.env", "src/id"]);
    for (tool, args, expected) in [
        ("delete_file", json!({"path": "sub", "recursive": true}), Deny),
        ("move_file", json!({"from": "sub", "to": "other"}), Deny),
        ("move_file", json!({"from": "src", "to": "keys"}), Deny),
        ("set_mode", json!({"path": "sub/a/.env", "mode": "644"}), Deny),
        ("move_file", json!({"from": "src", "to": "other"}), Allow),
    ] {
        assert_eq!(workspace.call(tool, args.clone()).permission(), expected, "{tool} {args}");
    }
}

#[test]
fn name_alone_is_widened_only_for_a_deny() {
    let workspace = Workspace::with(&["allow path notes", "deny path ./a", "deny path out/"]);
    let paths = ["notes", "sub/notes", "a", "sub/a", "sub/out/x"];
    assert_eq!(paths.map(|path| workspace.write(path)), [Allow, Ask, Deny, Ask, Deny]);
    // A word that is no file is not taken for one.
    Workspace::with(&["allow tool command", "deny path build"]).assert(
        &["rm -r build", "cat build/x"],
        &[],
        &["make build", "npm run build", "git log build"],
    );
}

#[test]
fn deny_on_writing_a_path_lets_commands_read_it() {
    let rule = "[[rule]]\ndecision='deny'\ntool='write_file'\npath='src/**'";
    Workspace::with(&["allow tool command", rule]).assert(
        &["sed -i s/a/b/ src/a", "tee src/a", "cp a src/", "rm src/a", "sort a -o src/a"],
        &[],
        &["cat src/a", "cp src/a b", "sed -n p src/a", "pytest src/a.py"],
    );
}

#[test]
#[rustfmt::skip]
fn runners_are_seen_through() {
    let rules = ["allow command {uv,uvx,poetry,npx,npm,pnpm,direnv,bundle,conda,mise,pipx} *", "allow command ls *", "deny command {rm,rimraf} *"];
    Workspace::with(&rules).assert(
        &[
            "uv run rm -r d", "uv run --with x -p 3.12 -- rm d", "uv --directory sub run --frozen rm d", "uv run --new x rm d",
            "uv run --new rm d", "uv run sh -c 'ls; rm d'", "uv tool run rm d", "uvx --from x rm d", "poetry -C sub run rm d",
            "npx -y rimraf@5 d", "npx -p x rm d", "npx -c 'rm d'", "npm exec -- rm d", "pnpm -r exec rm d", "pnpm dlx rimraf d",
            "direnv exec . rm d", "bundle exec rm d", "conda run -n e rm d", "mise exec node@22 -- rm d", "pipx run rm d",
            "uv run poetry run env A=1 rm d", "uv --new x run rm d", "pnpm rimraf d", "npm exec rm -- -r d",
        ],
        &["uv run $TOOL", "hatch run ls", &format!("{}ls", "uv run --new ".repeat(12))],
        &["uv run pytest -k rm", "uv run --with rm pytest", "npx tsc", "direnv exec rm ls", "uv add rm", "npm rm x"],
    );
}

#[test]
#[rustfmt::skip]
fn star_inside_a_word_of_an_allow_stays_in_that_word() {
    let rules = ["allow command rm .task-*", "allow command npm run test:* *", "allow command git {status,stash list} *"];
    Workspace::with(&rules).assert(
        &[],
        &["rm .task-1 notes.txt", "rm .task-1 -r sub", "rm .task-$X", "rm .task-1/../notes.txt", "rm .task-{1,/../a}", "git stash"],
        &["rm .task-1", "rm .task-*", "rm '.task-a b'", "npm run test:unit -- -x", "git stash list -3", "git status"],
    );
}

#[test]
fn path_with_brackets_is_written_as_it_is() {
    for path in ["app/[id]", "app/[...slug]", "app/[[...all]]", "app/[user-id]", "app/(a)/[b].d"] {
        let (file, glob) = (format!("{path}/page.tsx"), format!("path {path}/**"));
        let denying = Workspace::with(&["allow tool command", &format!("deny {glob}")]);
        assert_eq!(denying.write(&file), Deny, "{path}");
        assert_eq!(denying.line(&format!("cat '{file}'")).permission(), Deny, "{path}");
        let allowing = Workspace::with(&[&format!("allow {glob}")]);
        assert_eq!([&*file, "app/i/page.tsx"].map(|it| allowing.write(it)), [Allow, Ask], "{path}");
    }
    let classes = Workspace::with(&["deny path log[0-9].txt", r"deny path a/\[x\]"]);
    assert_eq!(["log1.txt", "a/[x]", "a/x"].map(|path| classes.write(path)), [Deny, Deny, Ask]);
}

/// A command, the flags that a rule denies together, and other flags. Each flag has its spellings.
type Case = (&'static str, &'static [&'static str], &'static [&'static str]);

#[rustfmt::skip]
const CASES: [Case; 7] = [
    ("rm", &["-r -R --recursive --recur", "-f --force"], &["-v --verbose", "-d"]),
    ("git push", &["-f --force"], &["-u --set-upstream", "-q", "--tags", "--repo=x"]),
    ("git clean", &["-f --force", "-d", "-x"], &["-q --quiet", "--exclude=x"]),
    ("git commit", &["-n --no-verify --no-veri", "-a --all"], &["-s", "-v", "--message=x"]),
    ("docker rm", &["-f --force", "-v --volumes"], &[]),
    ("rsync", &["-r --recursive", "--delete --del"], &["-z", "-v --verbose"]),
    ("unlisted", &["-a", "-b", "--long"], &["-c", "-d", "--other=1"]),
];

/// The flags in any order and spelling, with neighbours bundled at random.
fn arranged(flags: Vec<&'static str>) -> impl Strategy<Value = String> {
    let spelled = flags.iter().map(|it| (select(it.split(' ').collect::<Vec<_>>()), any::<bool>()));
    spelled.collect::<Vec<_>>().prop_shuffle().prop_map(|flags| {
        let is_short = |word: &str| word.starts_with('-') && !word.starts_with("--");
        let mut words: Vec<String> = Vec::new();
        for (flag, bundles) in flags {
            match words.last_mut().filter(|last| bundles && is_short(last) && is_short(flag)) {
                Some(last) => last.push_str(&flag[1..]),
                None => words.push(flag.to_owned()),
            }
        }
        words.join(" ")
    })
}

proptest! {
    #[test]
    fn no_reordering_or_rebundling_of_denied_flags_is_allowed(
        (command, rule, whole, lacking_one) in select(&CASES[..]).prop_flat_map(|(command, denied, others)| {
            subsequence(others, 0..=others.len()).prop_flat_map(move |others| {
                let with = |flags: &[&'static str]| arranged([flags, &others[..], &["a", "b"]].concat());
                (Just(command), arranged(denied.to_vec()), with(denied), with(&denied[1..]))
            })
        }),
    ) {
        let workspace = Workspace::with(&["allow tool command", &format!("deny command {command} {rule} *")]);
        prop_assert_eq!(workspace.line(&format!("{command} {whole}")).permission(), Deny);
        prop_assert_eq!(workspace.line(&format!("{command} {lacking_one}")).permission(), Allow);
    }
}

#[test]
#[rustfmt::skip]
fn abbreviated_and_joined_words_are_denied_too() {
    let rules = [
        "allow tool command", "deny command npm publish *", "deny command pip install *", "deny command chmod -R 777 *",
        "deny path .env",
    ];
    Workspace::with(&rules).assert(
        &["npm publi", "python3 -mpip install x", "python -Impip install x", "chmod -R 0777 d", "date -f .env"],
        &[],
        &["npm pack", "python3 -mpip list", "chmod -R 0755 d"],
    );
}

#[test]
fn journal_is_protected_below_the_home_folder() {
    let home =
        crate::Home::with(&[(crate::PROJECT, "[[rule]]\ndecision = 'allow'\ncommand = '*'")]);
    for (line, expected) in [
        ("rm -rf ~/.local/state", "deny"),
        ("mv \"$HOME/.local\" old", "deny"),
        ("rm -r ~/.local/*", "deny"),
        ("rm -r ~/* ~/.local/share", "allow"),
        ("journal undo --help", "allow"),
        ("journal undo --turn --dry-run", "allow"),
        ("journal undo -- --dry-run", "deny"),
        ("journal undo $END --dry-run", "deny"),
    ] {
        let args = json!({"argv": ["sh", "-c", line]}).to_string();
        assert_eq!(home.json(&["explain", "command", &args])["decision"], expected, "{line}");
    }
}
