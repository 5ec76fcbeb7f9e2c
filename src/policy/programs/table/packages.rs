//! Package managers, build tools and interpreters.

use crate::policy::programs::program::Condition::{MaxOperands, WithFlag, WithFlagAlone};
use crate::policy::programs::program::Operands::Text;
use crate::policy::programs::program::Runs::InEnvironment;
use crate::policy::programs::program::Syntax::{FlagsFirst, Words};
use crate::policy::programs::program::{Program, changes, reads_with, runs};

const NPM_EXEC: &str = "-y,--yes --no --no-install -p,--package= -c,--call=% -q,--quiet --bun";
const UV_RUN: &str = "--extra= --all-extras --no-extra= --no-dev --dev --only-dev --group= --no-group= --only-group= --all-groups
    --no-default-groups -m,--module -s,--script --no-editable --exact --env-file=@ --no-env-file -w,--with= --with-editable=@
    --with-requirements=@ --from= --isolated --active --no-sync --locked --frozen --all-packages --package= --no-project --index=
    --default-index= -i,--index-url= --extra-index-url= -f,--find-links= --no-index -U,--upgrade -P,--upgrade-package=
    --resolution= --prerelease= --exclude-newer= --reinstall --refresh -p,--python= -q,--quiet --offline";

const PIP: &[Program] = &[
    reads_with(&["list", "freeze", "show", "check"], "-o,--outdated --format= -f,--files -l,--local --user -e,--editable --all")
        .operands(Text),
    changes(&["install"], "-r,--requirement=@ -c,--constraint=@ -e,--editable=@ -U,--upgrade -t,--target=@ -i,--index-url=
        --extra-index-url= --user --system --no-deps --force-reinstall --break-system-packages --dry-run"),
    changes(&["uninstall"], "-y,--yes -r,--requirement=@ --break-system-packages"),
];

#[rustfmt::skip]
pub(super) const PROGRAMS: &[Program] = &[
    changes(&["npm"], "-g,--global -C,--prefix=/ -w,--workspace= -ws,--workspaces --registry= --loglevel= -s,--silent -q,--quiet
        --json -f,--force -y,--yes --dry-run --omit= --include= --ignore-scripts --otp= -v,--version")
        .aliases("i=install in=install add=install isntall=install un=uninstall rm=uninstall r=uninstall remove=uninstall
            unlink=uninstall up=update upgrade=update t=test tst=test run-script=run x=exec list=ls ll=ls la=ls info=view
            show=view v=view why=explain c=config clean-install=ci pub=publish")
        .subcommands(&[
            reads_with(&["ls", "view", "outdated", "explain", "root", "prefix", "whoami", "search"], "--depth= -a,--all -l,--long
                -p,--parseable").operands(Text),
            reads_with(&["audit"], "--audit-level=").only(MaxOperands(0)),
            changes(&["config", "pkg"], "").aliases("ls=list").subcommands(&[reads_with(&["get", "list"], "-l,--long")]),
            changes(&["install", "uninstall", "update", "ci"], "-D,--save-dev -S,--save -E,--save-exact -O,--save-optional
                -P,--save-prod --no-save --legacy-peer-deps --no-audit --no-fund"),
            changes(&["publish", "unpublish"], "--tag= --access= --provenance"),
            changes(&["run", "test", "start", "version", "init", "pack", "link", "cache"], "--if-present"),
            runs(InEnvironment, &["exec"], NPM_EXEC),
        ]),
    runs(InEnvironment, &["npx", "pnpx", "bunx"], NPM_EXEC),
    changes(&["pnpm"], "-g,--global -C,--dir=/ -F,--filter= -r,--recursive -w,--workspace-root --registry= -s,--silent --json
        -f,--force --parallel -v,--version")
        .aliases("i=install rm=remove un=remove uninstall=remove up=update upgrade=update t=test ls=list info=view")
        .subcommands(&[
            reads_with(&["list", "why", "outdated", "view", "root"], "--depth= --long -P,--prod -D,--dev").operands(Text),
            changes(&["install", "add", "remove", "update"], "-D,--save-dev -E,--save-exact -P,--prod --frozen-lockfile
                --no-frozen-lockfile --ignore-scripts -L,--latest"),
            changes(&["publish"], "--tag= --access= --dry-run --no-git-checks --otp="),
            changes(&["run", "test"], "--if-present"),
            runs(InEnvironment, &["exec", "dlx"], "-c,--shell-mode --package="),
        ]),
    changes(&["yarn"], "--cwd=/ --registry= -s,--silent --json --force --non-interactive -v,--version").subcommands(&[
        reads_with(&["list", "why", "info", "outdated"], "--depth= --pattern=").operands(Text),
        changes(&["install", "add", "remove", "upgrade"], "-D,--dev -E,--exact -P,--peer --frozen-lockfile --immutable --ignore-scripts"),
        changes(&["publish"], "--tag= --access= --new-version="),
        runs(InEnvironment, &["exec", "dlx", "run"], "-p,--package= -q,--quiet"),
    ]),
    changes(&["bun"], "--cwd=/ -e,--eval=% --bun -v,--version").aliases("i=install a=add rm=remove").subcommands(&[
        changes(&["install", "add", "remove"], "-g,--global -d,-D,--dev -f,--force"),
        runs(InEnvironment, &["x", "run"], NPM_EXEC),
    ]),
    reads_with(&["node"], "-v,--version !-e,--eval=% !-p,--print=% !-r,--require=@ !--env-file=@").syntax(FlagsFirst(0))
        .only(WithFlagAlone("--version")),

    reads_with(&["python", "python3"], "-V,--version !-c=% !-m !-W= !-X= -u -B -E -I -O -s -S -q").syntax(FlagsFirst(0))
        .only(WithFlagAlone("--version")),
    changes(&["pip", "pip3"], "-q,--quiet -v,--verbose --no-cache-dir --disable-pip-version-check -V,--version").subcommands(PIP),
    changes(&["uv"], "--directory=/ --project=@ !--config-file=@ --no-config -q,--quiet -v,--verbose --color= --offline
        -n,--no-cache !--cache-dir=@ --no-progress -V,--version").subcommands(&[
        runs(InEnvironment, &["run"], UV_RUN),
        changes(&["tool"], "").subcommands(&[runs(InEnvironment, &["run"], UV_RUN), reads_with(&["list", "dir"], "")]),
        changes(&["pip"], "").subcommands(PIP),
        changes(&["python"], "").subcommands(&[reads_with(&["list", "find", "dir"], "--only-installed")]),
        reads_with(&["tree"], "--frozen --locked -d,--depth= --package= --invert").only(WithFlag("--frozen --locked")),
        changes(&["add", "remove", "sync", "lock"], "--dev --group= --extra= -U,--upgrade --frozen --locked"),
    ]),
    runs(InEnvironment, &["uvx"], UV_RUN),
    changes(&["poetry"], "-C,--directory=/ -P,--project=@ -q,--quiet -v,--verbose -n,--no-interaction --no-ansi -V,--version")
        .subcommands(&[
            runs(InEnvironment, &["run"], ""),
            reads_with(&["show", "check"], "-t,--tree -o,--outdated -l,--latest --lock").operands(Text),
            changes(&["env"], "").subcommands(&[reads_with(&["info", "list"], "-p,--path")]),
        ]),
    changes(&["pipenv", "pdm", "hatch", "rye", "pixi", "pipx"], "-q,--quiet -v,--verbose -e,--env,--environment= -p,--project=@")
        .subcommands(&[runs(InEnvironment, &["run"], "--spec= --python= --manifest-path=@ --frozen --locked"), reads_with(&["list"], "")]),
    changes(&["conda", "mamba", "micromamba"], "-n,--name= -p,--prefix=@ -y,--yes -q,--quiet --json").subcommands(&[
        runs(InEnvironment, &["run"], "--cwd=/ --live-stream,--no-capture-output"),
        reads_with(&["list", "info"], "-e,--envs").operands(Text),
        changes(&["env"], "").subcommands(&[reads_with(&["list"], "")]),
    ]),

    changes(&["cargo"], "+= -C=/ !--config= !-Z= --color= -q,--quiet -v,--verbose --locked --frozen --offline --manifest-path=@
        -p,--package= --workspace -F,--features= --all-features --no-default-features --target= -V,--version")
        .aliases("b=build c=check t=test r=run d=doc rm=remove").subcommands(&[
        // Without one of these flags, they may write Cargo.lock.
        reads_with(&["tree", "metadata"], "-i,--invert= -e,--edges= -d,--duplicates --depth= --prefix= --no-deps --format-version=")
            .only(WithFlag("--locked --frozen --no-deps")),
        reads_with(&["version", "search", "locate-project"], "--limit=").operands(Text),
        reads_with(&["fmt"], "--check --all").only(WithFlagAlone("--check")),
        changes(&["build", "check", "test", "run", "bench", "doc", "clippy", "clean", "fix"], "-r,--release --profile= --lib --bin=
            --bins --test= --tests --example= --examples --bench= --all-targets --exclude= -j,--jobs= --target-dir=@ --no-run
            --no-fail-fast --message-format= --fix --allow-dirty --open --no-deps"),
        changes(&["publish", "package", "yank"], "-n,--dry-run --allow-dirty --no-verify --registry= --index= --token= --undo"),
        changes(&["install", "uninstall", "add", "remove", "update"], "-f,--force --git= --path=@ --root=@ --dev --build --precise="),
    ]),
    changes(&["rustup"], "+= -q,--quiet -v,--verbose").subcommands(&[
        runs(InEnvironment, &["run"], "--install").syntax(FlagsFirst(1)),
        reads_with(&["show", "which"], ""),
        changes(&["toolchain", "target", "component"], "").subcommands(&[reads_with(&["list"], "--installed")]),
    ]),
    reads_with(&["rustc"], "-V,--version -v,--verbose --explain=").only(MaxOperands(0)),
    changes(&["go"], "-C=/").syntax(Words).subcommands(&[
        reads_with(&["version", "doc"], "-all -src -short -m").syntax(Words),
        reads_with(&["env"], "-json !-w !-u").syntax(Words).operands(Text),
        reads_with(&["list"], "-m -json -deps -u -f= -versions").syntax(Words),
        changes(&["build", "test", "run", "vet", "get", "install", "clean", "generate", "fmt", "mod"], "-o=@ -run= -tags= -count=").syntax(Words),
    ]),
    reads_with(&["gofmt"], "-l -d -s -e !-w").syntax(Words),
    reads_with(&["java", "javac"], "-version").syntax(Words).only(MaxOperands(0)),
    changes(&["bundle"], "").subcommands(&[runs(InEnvironment, &["exec"], "--gemfile=@")]),
    changes(&["composer"], "-d,--working-dir=/").subcommands(&[runs(InEnvironment, &["exec"], "")]),
    changes(&["ruby"], "-e=% -r= -I=@ -i=? -n -p").syntax(FlagsFirst(0)),
    changes(&["perl"], "-e,-E=% -M= -I=@ -i=? -n -p").syntax(FlagsFirst(0)),
    changes(&["php"], "-r=% -f=@ -d=").syntax(FlagsFirst(0)),
    changes(&["make"], "-C,--directory=/ -f,--makefile,--file=@ -j,--jobs=? -n,--just-print,--dry-run -B,--always-make
        -k,--keep-going -i,--ignore-errors -s,--quiet,--silent"),
    changes(&["gcc", "g++", "cc", "clang", "cmake", "ninja", "mvn", "gradle", "tsc", "deno", "dotnet", "pytest", "ruff", "mypy",
        "black", "eslint", "prettier", "bash", "zsh", "ldd"], ""),

    changes(&["apt", "apt-get", "apt-cache"], "-y,--assume-yes,--yes -q,--quiet !-o,--option= !-c,--config-file=@ --purge
        -f,--fix-broken --no-install-recommends")
        .subcommands(&[reads_with(&["list", "show", "search", "policy"], "--installed --upgradable").operands(Text)]),
    reads_with(&["dpkg"], "-l,--list -L,--listfiles -s,--status -S,--search !-i,--install !-r,--remove !-P,--purge")
        .only(WithFlag("--list --listfiles --status --search")),
    changes(&["brew"], "-f,--force --cask --formula").aliases("ls=list rm=uninstall remove=uninstall")
        .subcommands(&[reads_with(&["list", "info", "search", "deps"], "--versions").operands(Text)]),
];
