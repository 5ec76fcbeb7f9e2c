//! Passes a command's output on. A slow reader holds the command up, as it would without us, but
//! never the recording of its outcome.

use std::convert::Infallible;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::terminal::block_background_stops;
use crate::effects::AbortSignal;
use crate::wait::WaitLimit;

const TICK: Duration = Duration::from_millis(10);

/// How long the last output is waited for once the caller wants the call over with.
const GRACE: Duration = Duration::from_secs(1);

/// One stream on its way out.
pub(super) struct Echo {
    chunks: mpsc::Sender<Vec<u8>>,
    written: mpsc::Receiver<()>,
}

/// The threads that write them.
#[derive(Default)]
pub(crate) struct Echoes {
    writers: Vec<JoinHandle<Result<(), Errno>>>,
    pub(super) timed_out: bool,
}

impl Echoes {
    pub(super) fn start(&mut self, mut out: impl Write + AsFd + Send + 'static) -> Echo {
        let ((chunks, to_write), (wrote, written)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        self.writers.push(std::thread::spawn(move || {
            block_background_stops();
            for chunk in to_write {
                // What the host has printed comes first. If that fails, so will our own write.
                let _ = out.flush();
                // A failure ends only this thread. It is no reason to cut an effect off in the middle.
                write_whole(out.as_fd(), &chunk)?;
                let _ = wrote.send(());
            }
            Ok(())
        }));
        Echo { chunks, written }
    }

    /// Waits for the reader to take the last of the output. Returns why some of it was lost, if it was.
    pub(crate) fn finish(self, abort: &AbortSignal) -> Option<Errno> {
        let is_written = || self.writers.iter().all(JoinHandle::is_finished);
        let is_over = || Ok::<_, Infallible>(is_written() || self.timed_out || abort.is_aborted());
        let _ = WaitLimit::new(Duration::MAX).until(is_over);
        let _ = WaitLimit::new(GRACE).until(|| Ok::<_, Infallible>(is_written()));
        let mut errors = self.writers.into_iter().filter_map(|writer| match writer.is_finished() {
            true => writer.join().expect("a writer does not panic").err(),
            false => Some(Errno::INTR),
        });
        errors.find(|&error| error != Errno::PIPE)
    }
}

/// Writes all of `bytes`. Unlike the standard streams' own `write_all`, it waits for a reader that
/// has made the stream non-blocking, and it reports a stream that is not open for writing.
pub(crate) fn write_whole(stream: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(0) => return Err(Errno::IO),
            Ok(written) => bytes = &bytes[written..],
            // If the wait fails, the next write tells why.
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Echo {
    /// Returns once the bytes are written, or the command has ended.
    pub(super) fn pass_on(&self, bytes: &[u8], has_ended: &AtomicBool) {
        if self.chunks.send(bytes.to_vec()).is_ok() {
            while !has_ended.load(Ordering::SeqCst)
                && self.written.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout)
            {}
        }
    }
}
