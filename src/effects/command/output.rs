//! A command's output: passed on whole, and kept up to a limit.

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt as _;
use std::process::Stdio;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::model::{Bytes, Secrets};

const MAX_KEPT_BYTES: usize = 16 << 20;

/// How a command ended, and what it printed.
///
/// In JSON, each stream is a string if it is text and `{"base64": …}` if it is not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandOutput {
    pub(super) exit_code: Option<i32>,
    pub(super) signal: Option<i32>,
    pub(super) timed_out: bool,
    pub(super) stdout: Bytes,
    pub(super) stderr: Bytes,
    pub(super) truncated: bool,
    /// Whether the pipe that it inherited as its input came to its end while it ran.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) read_all_input: bool,
    /// The signal that it was sent by its caller or by the terminal, whatever it then did.
    #[serde(skip)]
    pub(super) interrupted_by: Option<i32>,
    #[serde(skip)]
    stream_error: Option<Errno>,
}

impl CommandOutput {
    /// The exit code, unless a signal ended the program.
    pub fn exit_code(&self) -> Option<i32> {
        self.exit_code
    }

    /// The signal that ended the program, if one did.
    pub fn signal(&self) -> Option<i32> {
        self.signal
    }

    /// Whether the program was ended for running past its timeout.
    pub fn timed_out(&self) -> bool {
        self.timed_out
    }

    /// The first 16 MiB of standard output.
    pub fn stdout(&self) -> &[u8] {
        &self.stdout.0
    }

    /// The first 16 MiB of standard error.
    pub fn stderr(&self) -> &[u8] {
        &self.stderr.0
    }

    /// Whether either stream was longer than what is kept.
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    /// Why [`stream_output`](crate::Command::stream_output) could not pass all of the output on,
    /// if it could not. A reader that closed its pipe wanted no more, so that is no error.
    pub fn stream_error(&self) -> Option<io::Error> {
        self.stream_error.map(io::Error::from)
    }

    pub(crate) fn with_stream_error(self, stream_error: Option<Errno>) -> Self {
        Self { stream_error, ..self }
    }

    /// Whether standard error may be the stream that was longer than what is kept.
    #[cfg(feature = "cli")]
    pub(crate) fn is_stderr_truncated(&self) -> bool {
        self.truncated && self.stderr.0.len() == MAX_KEPT_BYTES
    }

    /// The exit code of a program that was told to stop tells how it took the signal, and not how
    /// far it had got. Many exit 0 with their work half done.
    pub(super) fn was_interrupted(&self) -> bool {
        self.timed_out || self.signal.is_some() || self.interrupted_by.is_some()
    }

    pub(crate) fn succeeded(&self) -> bool {
        self.exit_code == Some(0) && !self.was_interrupted()
    }

    /// Completes a sentence that starts with the command.
    pub(crate) fn ending(&self) -> String {
        match (self.timed_out, self.signal, self.exit_code) {
            (true, ..) => "ran past its timeout and was ended".to_owned(),
            (false, Some(signal), _) => format!("was ended by signal {signal}"),
            (false, None, Some(code)) => match self.interrupted_by {
                Some(signal) => format!("exited {code} after it was sent signal {signal}"),
                None => format!("exited {code}"),
            },
            (false, None, None) => "ended, but its exit status was lost".to_owned(),
        }
    }

    /// The output of a command that did not succeed is an error message, and is masked like one.
    pub(crate) fn masked(&self, secrets: &Secrets) -> Self {
        let mask = |Bytes(bytes): &Bytes| Bytes(secrets.mask_bytes(bytes).into_owned());
        Self { stdout: mask(&self.stdout), stderr: mask(&self.stderr), ..*self }
    }
}

/// Reads one stream until it ends, or until `stop` closes and what was written by then is read.
/// Returns what is kept, and whether there was more.
pub(super) fn pump(pipe: OwnedFd, stop: &PipeReader, pass_on: impl Fn(&[u8])) -> (Bytes, bool) {
    let (mut pipe, mut buffer) = (File::from(pipe), vec![0; 64 << 10]);
    let (mut kept, mut total) = (Vec::new(), 0);
    let mut take = |bytes: &[u8]| {
        total += bytes.len();
        kept.extend_from_slice(&bytes[..bytes.len().min(MAX_KEPT_BYTES - kept.len())]);
        pass_on(bytes);
    };
    loop {
        let mut ready = [PollFd::new(&pipe, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
        if poll(&mut ready, None).is_err() {
            continue;
        }
        let is_held_open = !ready[0].revents().contains(PollFlags::HUP);
        if is_held_open && !ready[1].revents().is_empty() {
            let mut rest = Vec::new();
            let written = rustix::io::ioctl_fionread(&pipe).unwrap_or(0);
            let _ = (&pipe).take(written).read_to_end(&mut rest);
            take(&rest);
            discard_the_rest(pipe);
            break;
        }
        match pipe.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => break,
            Ok(read) => take(&buffer[..read]),
        }
    }
    let truncated = total > kept.len();
    (Bytes(kept), truncated)
}

/// A server that the command left running would die at its next line of output if nobody read the
/// pipe, and this process may be about to exit. So `cat` reads it, and ends when the server does.
fn discard_the_rest(pipe: File) {
    let mut cat = std::process::Command::new("cat");
    cat.stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/").process_group(0);
    match cat.spawn() {
        Ok(mut child) => drop(std::thread::Builder::new().spawn(move || child.wait())),
        Err(error) => {
            tracing::debug!(%error, "nothing reads the output of what the command left running")
        }
    }
}
