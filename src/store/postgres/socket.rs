//! A socket on which the calling thread itself waits for the async client.
//!
//! So there is no runtime to clash with the caller's, and no thread to lose in a fork. Every wait
//! has a limit, and a forked child closes the socket, which would keep its parent's locks alive.

use std::io::{self, Read as _, Write as _};
use std::net::{TcpStream, ToSocketAddrs as _};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use rustix::event::{PollFd, PollFlags, poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::config::Host;

use crate::sys::{ForkGuard, fork};
use crate::wait::WaitLimit;

#[derive(Clone)]
pub(super) struct Socket(Arc<Shared>);

/// One thread at a time uses it, under a mutex that orders these flags.
struct Shared {
    /// `None` only while dropping.
    stream: Option<TcpStream>,
    fork: ForkGuard,
    may_have_input: AtomicBool,
    has_output: AtomicBool,
    is_woken: AtomicBool,
}

impl Socket {
    pub(super) fn connect(host: &Host, port: u16, wait_limit: &WaitLimit) -> io::Result<Self> {
        let stream = match host {
            Host::Tcp(name) => connect_to_any(name, port, wait_limit)?,
            // Once it is connected, the calls are the same for either kind.
            Host::Unix(folder) => {
                OwnedFd::from(UnixStream::connect(folder.join(format!(".s.PGSQL.{port}")))?).into()
            }
        };
        stream.set_nonblocking(true)?;
        let (stream, fork) = fork::open(|| Ok(stream))?;
        let (may_have_input, has_output, is_woken) = Default::default();
        Ok(Self(Arc::new(Shared {
            stream: Some(stream),
            fork,
            may_have_input,
            has_output,
            is_woken,
        })))
    }

    /// Polls `step` until it is ready. Whatever it waits for must wake it, or be this socket.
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
                self.wait(wait_limit)?;
            }
        }
    }

    fn wait(&self, wait_limit: &WaitLimit) -> io::Result<()> {
        let mut wanted = PollFlags::IN;
        wanted.set(PollFlags::OUT, self.0.has_output.swap(false, Relaxed));
        let limit = wait_limit.left().try_into().map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(self.stream()?, wanted)], Some(&limit)) {
            Ok(0) => Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer")),
            Ok(_) | Err(rustix::io::Errno::INTR) => {
                self.0.may_have_input.store(true, Relaxed);
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    fn stream(&self) -> io::Result<&TcpStream> {
        let stream = self.0.stream.as_ref().filter(|_| !self.0.fork.is_in_child());
        stream.ok_or_else(|| io::Error::other("the socket was closed when the process forked"))
    }
}

fn connect_to_any(name: &str, port: u16, wait_limit: &WaitLimit) -> io::Result<TcpStream> {
    let (addresses, mut failure) = (Vec::from_iter((name, port).to_socket_addrs()?), None);
    for (tried, address) in addresses.iter().enumerate() {
        // One that is silent must leave time for the others.
        let share = wait_limit.left() / (addresses.len() - tried) as u32;
        match TcpStream::connect_timeout(address, share) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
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
        unless_blocked(self.stream()?.read(buffer.initialize_unfilled()))
            .map_ok(|read| buffer.advance(read))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = unless_blocked(self.stream()?.write(bytes));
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

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Relaxed);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(stream) = self.stream.take() {
            fork::close(stream, self.fork);
        }
    }
}
