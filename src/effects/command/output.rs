//! Captures a command's output up to a limit, and forwards all of it to this process's own streams.

use std::convert::Infallible;
use std::io::{self, PipeReader, Read, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::effects::AbortSignal;
use crate::model::{Bytes, Secrets};
use crate::sys::{self, OsError, Stream};
use crate::wait::WaitLimit;

const MAX_KEPT_BYTES: usize = 16 << 20;

/// How often a waiting thread checks whether it should stop waiting.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How long to wait for the last output to be written after a timeout or an abort.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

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
    /// Whether the program inherited a pipe as its input, and read that pipe to its end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) read_all_input: bool,
    /// The signal that the caller, the terminal or a closed pipe sent to the program, however the
    /// program reacted.
    #[serde(skip)]
    pub(super) interrupted_by: Option<i32>,
    #[serde(skip)]
    stream_error: Option<OsError>,
}

/// The ending of a program that exited by itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exit<'a> {
    pub(crate) code: i32,
    pub(crate) stderr: &'a [u8],
}

/// Whether an exit code is among those that prove that a program did nothing. A code that a kill
/// gives too proves nothing.
pub(super) fn is_listed_code(listed: &[u8], code: i32) -> bool {
    Some(code) != sys::KILLED_EXIT_CODE && listed.iter().any(|&it| i32::from(it) == code)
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

    pub(crate) fn with_stream_error(self, stream_error: Option<OsError>) -> Self {
        Self { stream_error, ..self }
    }

    /// Whether standard error may be the stream that was longer than what is kept.
    pub(crate) fn is_stderr_truncated(&self) -> bool {
        self.truncated && self.stderr.0.len() == MAX_KEPT_BYTES
    }

    /// If the program was interrupted, its exit code does not show how far its work got. Many
    /// programs exit 0 after a signal, with their work half done.
    pub(super) fn was_interrupted(&self) -> bool {
        self.timed_out || self.signal.is_some() || self.interrupted_by.is_some()
    }

    /// `None` if the program was interrupted.
    pub(crate) fn exit(&self) -> Option<Exit<'_>> {
        let stderr = if self.is_stderr_truncated() { &[] } else { self.stderr() };
        self.exit_code.filter(|_| !self.was_interrupted()).map(|code| Exit { code, stderr })
    }

    pub(crate) fn succeeded(&self) -> bool {
        self.exit_code == Some(0) && !self.was_interrupted()
    }

    /// Says how the program ended, in words that can follow "the command".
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

/// What was read from one stream.
#[derive(Default)]
pub(super) struct Captured {
    pub(super) kept: Vec<u8>,
    pub(super) truncated: bool,
    /// Whether the pipe was closed while the program ran.
    pub(super) closed_early: bool,
}

impl Captured {
    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_KEPT_BYTES - self.kept.len();
        self.kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
        self.truncated |= bytes.len() > room;
    }
}

/// Reads one stream until it ends. If `stop` is closed first, it reads only what has been written by
/// then.
///
/// Once the output is neither kept nor wanted by a reader, it closes the pipe. An endless program
/// then gets `SIGPIPE`, as it would without the journal.
pub(super) fn capture(
    mut pipe: impl Read + Stream + Into<Stdio>,
    stop: &PipeReader,
    forward_to: Option<StreamWriter>,
    has_ended: &AtomicBool,
) -> Captured {
    let (mut buffer, mut captured) = (vec![0; 64 << 10], Captured::default());
    let take = |captured: &mut Captured, bytes: &[u8]| {
        captured.keep(bytes);
        forward_to.as_ref().inspect(|writer| writer.write(bytes, has_ended));
    };
    loop {
        if !pipe.wait_unless_stopped(stop) {
            let (mut rest, available) = (Vec::new(), pipe.bytes_available().unwrap_or(0));
            let _ = pipe.by_ref().take(available).read_to_end(&mut rest);
            take(&mut captured, &rest);
            discard_later_output(pipe.into());
            break;
        }
        match pipe.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => break,
            Ok(read) => take(&mut captured, &buffer[..read]),
        }
        if captured.truncated
            && forward_to.as_ref().is_some_and(StreamWriter::reader_is_gone)
            && !has_ended.load(Ordering::SeqCst)
        {
            captured.closed_early = true;
            break;
        }
    }
    captured
}

/// A server that the command left running would die at its next line of output if nobody read the
/// pipe. This process may be about to exit, so a separate process reads it until the server ends.
fn discard_later_output(pipe: Stdio) {
    match sys::spawn_discarder(pipe) {
        Ok(mut child) => drop(std::thread::Builder::new().spawn(move || child.wait())),
        Err(error) => {
            tracing::debug!(%error, "nothing reads the output of what the command left running")
        }
    }
}

/// Owns the threads that write a command's output to this process's streams. A slow reader delays
/// the command, as it would without the journal, but it never delays recording the outcome.
#[derive(Default)]
pub(crate) struct OutputForwarder {
    threads: Vec<JoinHandle<io::Result<()>>>,
    pub(super) timed_out: bool,
}

impl OutputForwarder {
    pub(super) fn start(&mut self, mut out: impl Write + Stream + Send + 'static) -> StreamWriter {
        let ((chunks, to_write), (wrote, written)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        let reader_is_gone = Arc::new(AtomicBool::new(false));
        let is_gone = Arc::clone(&reader_is_gone);
        self.threads.push(std::thread::spawn(move || {
            sys::allow_terminal_use_in_background();
            for chunk in to_write {
                // What the host has printed comes first. If that fails, so will our own write.
                let _ = out.flush();
                // A failure ends only this thread. It is no reason to interrupt the effect.
                out.write_unbuffered(&chunk).inspect_err(|error| {
                    is_gone.store(error.kind() == io::ErrorKind::BrokenPipe, Ordering::SeqCst);
                })?;
                let _ = wrote.send(());
            }
            Ok(())
        }));
        StreamWriter { chunks, written, reader_is_gone }
    }

    /// Waits for the reader to take the last of the output. If some was lost, it returns why.
    pub(crate) fn finish(self, abort: &AbortSignal) -> Option<OsError> {
        let is_written = || self.threads.iter().all(JoinHandle::is_finished);
        let is_over = || Ok::<_, Infallible>(is_written() || self.timed_out || abort.is_aborted());
        let _ = WaitLimit::new(Duration::MAX).until(is_over);
        let _ = WaitLimit::new(GRACE_PERIOD).until(|| Ok::<_, Infallible>(is_written()));
        self.threads.into_iter().find_map(|thread| {
            if !thread.is_finished() {
                return Some(OsError::INTERRUPTED);
            }
            let error = thread.join().expect("a writer does not panic").err()?;
            OsError::of(&error).filter(|_| error.kind() != io::ErrorKind::BrokenPipe)
        })
    }
}

/// Sends output to one thread of an [`OutputForwarder`].
pub(super) struct StreamWriter {
    chunks: mpsc::Sender<Vec<u8>>,
    written: mpsc::Receiver<()>,
    reader_is_gone: Arc<AtomicBool>,
}

impl StreamWriter {
    /// Whether the reader has closed its pipe. A full disk does not count.
    fn reader_is_gone(&self) -> bool {
        self.reader_is_gone.load(Ordering::SeqCst)
    }

    /// Returns once the bytes are written, or the command has ended.
    fn write(&self, bytes: &[u8], has_ended: &AtomicBool) {
        if self.chunks.send(bytes.to_vec()).is_ok() {
            while !has_ended.load(Ordering::SeqCst)
                && self.written.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout)
            {
            }
        }
    }
}
