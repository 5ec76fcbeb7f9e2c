//! The server's process, which must not outlive the proxy.

use std::ffi::OsString;
use std::io::{self, Write as _};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Child, Command, Stdio};

/// Leads the server's process group, and ends that group if its input closes without a line. The
/// kernel closes it however the proxy dies.
const WATCHDOG: &str =
    "trap '' HUP INT QUIT TERM; read -r _ && exit; kill -s TERM 0; sleep 1; kill -s KILL 0";

pub(super) struct Server {
    pub(super) process: Child,
    watchdog: Child,
}

impl Server {
    pub(super) fn start(argv: &[OsString]) -> io::Result<Self> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).process_group(0);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = (watchdog.spawn())
            .map_err(|error| io::Error::other(format!("/bin/sh, which watches it: {error}")))?;
        let mut server = Command::new(&argv[0]);
        server.args(&argv[1..]).process_group(watchdog.id().cast_signed());
        let process = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { process, watchdog })
    }

    /// Returns the exit code. What a server leaves running is spared only if it has ended of its own
    /// accord: a launcher such as `npx` can die of a signal that never reaches the real server.
    pub(super) fn wait(mut self) -> io::Result<u8> {
        let status = self.process.wait()?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
        if let Some(mut input) = self.watchdog.stdin.take().filter(|_| code <= 128) {
            // If that fails, it has ended already.
            let _ = input.write_all(b"\n").and_then(|()| self.watchdog.wait());
        }
        Ok(code)
    }
}
