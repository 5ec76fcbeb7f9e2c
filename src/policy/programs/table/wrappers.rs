//! Programs whose whole job is to run another command.

use crate::policy::programs::program::Condition::{MaxOperands, WithFlag};
use crate::policy::programs::program::Runs::{Also, InEnvironment, Transparently};
use crate::policy::programs::program::Syntax::FlagsFirst;
use crate::policy::programs::program::{Effect, Operands, Program, changes, reads_with, runs};

/// A subcommand that takes one operand of its own before the command.
const fn after_one(names: &'static [&'static str], flags: &'static str) -> Program {
    runs(InEnvironment, names, flags).syntax(FlagsFirst(1))
}

#[rustfmt::skip]
pub(super) const PROGRAMS: &[Program] = &[
    runs(Transparently, &["builtin", "noglob", "nohup"], ""),
    Program { effect: Effect::ReadsWithListedFlags, ..runs(Transparently, &["command"], "-p -v -V") }
        .only(WithFlag("-v -V")).operands(Operands::Text),
    Program { effect: Effect::ReadsWithListedFlags, ..runs(Transparently, &["env"],
        "-i,--ignore-environment -v,--debug -0,--null -u,--unset= -C,--chdir=/") }.only(MaxOperands(0)),
    // On macOS it runs a command for another processor.
    Program { effect: Effect::ReadsWithListedFlags, ..runs(Transparently, &["arch"],
        "-32 -64 -arm64 -arm64e -i386 -x86_64 -x86_64h -arch= -c -d=") }.only(MaxOperands(0)),
    runs(Transparently, &["exec"], "-c -l"),
    runs(Transparently, &["ionice"], "-t,--ignore -c,--class= -n,--classdata="),
    runs(Transparently, &["nice"], "-#,-n,--adjustment="),
    runs(Transparently, &["setsid"], "-c,--ctty -f,--fork -w,--wait"),
    runs(Transparently, &["stdbuf"], "-i,--input= -o,--output= -e,--error="),
    runs(Transparently, &["time"], "-p,--portability -v,--verbose -f,--format="),
    runs(Transparently, &["timeout"], "-v,--verbose --foreground --preserve-status -k,--kill-after= -s,--signal=")
        .syntax(FlagsFirst(1)),
    runs(Also, &["busybox"], ""),
    runs(Also, &["caffeinate"], "-d -i -m -s -u -t= -w="),
    runs(Also, &["doas"], "-n -u="),
    runs(Also, &["strace"], "-c -f -t -e= -o=@ -s="),
    runs(Also, &["sudo"], "-b,--background -E,--preserve-env -H,--set-home -n,--non-interactive -S,--stdin -k,--reset-timestamp
        -g,--group= -u,--user= -D,--chdir=/"),
    runs(Also, &["xargs"], "-0,--null -r,--no-run-if-empty -t,--verbose -x,--exit -a,--arg-file=@ -d,--delimiter= -E= -I=
        -i,--replace=? -L= -n,--max-args= -P,--max-procs= -s,--max-chars="),
    runs(Also, &["chrt"], "-b -f -i -o -r").syntax(FlagsFirst(1)),
    runs(Also, &["flock"], "-n,--nonblock -o,--close -s,--shared -x,--exclusive -E= -w,--timeout= -c,--command=%")
        .syntax(FlagsFirst(1)),
    runs(Also, &["taskset"], "-a -c").syntax(FlagsFirst(1)),

    runs(InEnvironment, &["dotenv"], "-e=@ -f,--file=@ -v= -c=? -o,--override"),
    runs(InEnvironment, &["cross-env", "xvfb-run", "chronic", "unbuffer"], "-a"),
    runs(InEnvironment, &["xcrun"], "-sdk,--sdk= -toolchain,--toolchain= -l,--log -n,--no-cache -r,--run -v,--verbose"),
    changes(&["direnv"], "").subcommands(&[after_one(&["exec"], ""), reads_with(&["status", "version"], "")]),
    changes(&["mise"], "-C,--cd=/ -q,--quiet -y,--yes").aliases("x=exec")
        .subcommands(&[runs(InEnvironment, &["exec"], "-c,--command=% -j,--jobs=")]),
    changes(&["asdf", "pyenv", "rbenv", "nodenv", "fnm"], "").subcommands(&[
        runs(InEnvironment, &["exec"], "--using="),
        reads_with(&["current", "versions", "version", "which"], ""),
    ]),
    changes(&["op", "doppler", "infisical", "dotenvx", "devbox", "volta"], "").subcommands(&[
        runs(InEnvironment, &["run"], "-f,--env-file=@ -p,--project= -c,--config= --env= --command=% --node="),
    ]),
    changes(&["aws-vault"], "").subcommands(&[after_one(&["exec"], "-d,--duration= -n,--no-session")]),
    runs(InEnvironment, &["nix-shell"], "--command,--run=% -p,--packages --pure").syntax(FlagsFirst(usize::MAX)),
    changes(&["nix"], "").subcommands(&[runs(InEnvironment, &["develop", "shell"], "-c,--command --impure")]),
];
