//! `sh -c SCRIPT [NAME ARGS]` and `sh FILE [ARGS]`, on the brush shell.
//!
//! A job that `&` starts is a thread here, so it does not outlive the shell. If a script ends with
//! such a job, the shell waits for it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{stderr, stdin, stdout};
use std::os::windows::io::AsHandle as _;

use brush_builtins::{BuiltinSet, ShellBuilderExt as _};
use brush_core::openfiles::OpenFile;
use brush_core::{ProfileLoadBehavior, RcLoadBehavior, Shell};

pub fn main(mut args: Vec<String>) -> i32 {
    let mut script = if args[0] == "-c" {
        args.drain(..2).nth(1).unwrap()
    } else {
        std::fs::read_to_string(&args[0]).unwrap()
    };
    if script.ends_with('&') {
        script += " wait";
    }
    // brush knows the null device only by a path that is absolute on Windows.
    for redirection in [">", "> ", "<", "< "] {
        let (unix, windows) =
            (format!("{redirection}/dev/null"), format!("{redirection}C:/dev/null"));
        script = script.replace(&unix, &windows);
    }
    // Only as files do these follow a `2>&1` into another program.
    let streams = [
        stdin().as_handle().try_clone_to_owned(),
        stdout().as_handle().try_clone_to_owned(),
        stderr().as_handle().try_clone_to_owned(),
    ];
    let streams = (0..)
        .zip(streams)
        .filter_map(|(number, handle)| Some((number, OpenFile::File(File::from(handle.ok()?)))));
    let mut args = args.into_iter();
    let shell = Shell::builder()
        .default_builtins(BuiltinSet::BashMode)
        .profile(ProfileLoadBehavior::Skip)
        .rc(RcLoadBehavior::Skip)
        .fds(HashMap::from_iter(streams))
        .shell_name(args.next().unwrap_or("sh".into()))
        .shell_args(args.collect());
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    let result = runtime.block_on(async { shell.build().await?.run_dash_c_command(script).await });
    runtime.shutdown_background();
    u8::from(result.unwrap().exit_code).into()
}
