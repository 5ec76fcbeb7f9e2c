//! The server's process, which must not outlive the proxy.

use std::io;
use std::process::{Child, Command, Stdio};

use crate::sys::{self, Tether};

pub(super) struct Server {
    pub(super) process: Child,
    tether: Tether,
}

impl Server {
    pub(super) fn start(mut server: Command) -> io::Result<Self> {
        server.stdin(Stdio::piped()).stdout(Stdio::piped());
        Tether::spawn(server).map(|(process, tether)| Self { process, tether })
    }

    /// Returns the exit code. If a signal ended the server, all that it has started is ended.
    /// A launcher such as `npx` can die of a signal that never reaches the real server.
    pub(super) fn wait(mut self) -> io::Result<u8> {
        let code = sys::shell_exit_code(self.process.wait()?);
        if code <= 128 {
            self.tether.release();
        }
        Ok(code)
    }
}
