//! Passes a command's output on. A slow reader holds the command up, as it would without us, but
//! never the recording of its outcome.

use std::convert::Infallible;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::terminal::block_background_stops;
use crate::effects::AbortSignal;
use crate::wait::Patience;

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
    writers: Vec<JoinHandle<()>>,
    pub(super) timed_out: bool,
}

impl Echoes {
    pub(super) fn start(&mut self, mut out: impl Write + Send + 'static) -> Echo {
        let ((chunks, to_write), (wrote, written)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        self.writers.push(std::thread::spawn(move || {
            block_background_stops();
            for chunk in to_write {
                // A reader that has gone away is no reason to cut an effect off in the middle.
                if out.write_all(&chunk).and_then(|()| out.flush()).is_err() {
                    return;
                }
                let _ = wrote.send(());
            }
        }));
        Echo { chunks, written }
    }

    /// Waits for the reader to take the last of the output.
    pub(crate) fn finish(self, abort: &AbortSignal) {
        let is_written = || self.writers.iter().all(JoinHandle::is_finished);
        let is_over = || Ok::<_, Infallible>(is_written() || self.timed_out || abort.is_aborted());
        let _ = Patience::new(Duration::MAX).until(is_over);
        let _ = Patience::new(GRACE).until(|| Ok::<_, Infallible>(is_written()));
    }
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
