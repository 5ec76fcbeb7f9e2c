//! A socket that drives the async client on the calling thread.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::sys::socket::Stream;
use crate::wait::WaitLimit;

#[derive(Clone, Debug)]
pub(super) enum Host {
    Tcp(String),
    /// The folder of a Unix socket.
    Unix(std::path::PathBuf),
}

/// Every wait has a time limit. There is no runtime to clash with the caller's, and no thread to
/// lose in a fork.
#[derive(Clone)]
pub(super) struct Socket(Arc<SocketState>);

/// One thread at a time uses this, under a mutex that orders the accesses to these flags.
struct SocketState {
    stream: Stream,
    may_have_input: AtomicBool,
    has_output: AtomicBool,
    is_woken: AtomicBool,
}

impl Socket {
    pub(super) fn connect(host: &Host, port: u16, wait_limit: &WaitLimit) -> io::Result<Self> {
        let stream = match host {
            Host::Tcp(name) => Stream::connect_tcp(name, port, wait_limit)?,
            Host::Unix(folder) => Stream::connect_unix(&folder.join(format!(".s.PGSQL.{port}")))?,
        };
        let (may_have_input, has_output, is_woken) = Default::default();
        Ok(Self(Arc::new(SocketState { stream, may_have_input, has_output, is_woken })))
    }

    /// Polls `step` until it is ready. `step` must wait only for this socket or for its waker.
    pub(super) fn drive<T>(
        &self,
        wait_limit: &WaitLimit,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> io::Result<T> {
        let waker = Waker::from(self.0.clone());
        loop {
            if let Poll::Ready(done) = step(&mut Context::from_waker(&waker)) {
                return Ok(done);
            }
            if !self.0.is_woken.swap(false, Relaxed) {
                self.0.stream.wait(self.0.has_output.swap(false, Relaxed), wait_limit)?;
                self.0.may_have_input.store(true, Relaxed);
            }
        }
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        other => Poll::Ready(other),
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.0.may_have_input.swap(false, Relaxed) {
            return Poll::Pending;
        }
        unless_blocked(self.0.stream.read(buffer.initialize_unfilled()))
            .map_ok(|read| buffer.advance(read))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = unless_blocked(self.0.stream.write(bytes));
        self.0.has_output.store(written.is_pending(), Relaxed);
        written
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Wake for SocketState {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Relaxed);
    }
}
