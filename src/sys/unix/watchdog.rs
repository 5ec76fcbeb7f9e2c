//! Kills a process group at a set time, or when this process dies, without this process's help.

use std::io::{self, Write as _};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use super::child::{set_new_session, set_process_group};
use super::process::ProcessTree;

/// Kills the group `$1` after `$2` seconds. It gives up as soon as the group is empty, since the
/// group's ID could then be reused.
const SCRIPT: &str = r#"
    (sleep "$2" && kill -s KILL -- "-$1") &
    while kill -s 0 -- "-$1"; do sleep 1; done
    kill -s KILL 0"#;

/// A shell in a session of its own.
#[must_use]
pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(crate) fn start(tree: &ProcessTree, time: Duration) -> io::Result<Self> {
        let group = tree.group().ok_or(io::ErrorKind::NotFound)?.as_raw_nonzero().to_string();
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            SCRIPT,
            "journal-watchdog",
            &group,
            &format!("{:.3}", time.as_secs_f64()),
        ]);
        shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/");
        set_new_session(&mut shell);
        shell.spawn().map(Self)
    }

    pub(crate) fn cancel(mut self) {
        // Until it is reaped, no other group can have its ID.
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }

    /// Lets it go on watching the processes that a program has left behind.
    pub(crate) fn leave_running(mut self) {
        std::thread::spawn(move || self.0.wait());
    }
}

/// Leads the program's process group, and ends that group if its input closes without a line. The
/// kernel closes it however this process dies.
const TETHER: &str =
    "trap '' HUP INT QUIT TERM; read -r _ && exit; kill -s TERM 0; sleep 1; kill -s KILL 0";

/// Ends a program, and all that it has started, when this is dropped or this process dies.
pub(crate) struct Tether(Child);

impl Tether {
    pub(crate) fn spawn(mut program: Command) -> io::Result<(Child, Self)> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", TETHER]);
        set_process_group(&mut shell, None);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let shell = (shell.spawn())
            .map_err(|error| io::Error::other(format!("/bin/sh, which watches it: {error}")))?;
        set_process_group(&mut program, Some(&shell));
        Ok((program.spawn()?, Self(shell)))
    }

    /// Lets what the program has left behind run on.
    pub(crate) fn release(mut self) {
        if let Some(mut input) = self.0.stdin.take() {
            // If that fails, it has ended already.
            let _ = input.write_all(b"\n").and_then(|()| self.0.wait());
        }
    }
}
