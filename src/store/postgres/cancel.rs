//! Cancels a connection's statement. Closing the connection is not enough: a server process that
//! waits for a lock or a standby would stay, and each retry would add another.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::socket::{Host, Socket};
use crate::wait::WaitLimit;

/// How long a cancellation may take.
pub(super) const CANCEL_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct CancelRequest {
    host: Host,
    port: u16,
    /// Its length, its code, the server's process ID and a secret, in four bytes each.
    message: [u8; 16],
}

impl CancelRequest {
    /// The client keeps the process ID to itself, so its request is written to memory and read back.
    pub(super) fn of(client: &Client, host: &Host, port: u16) -> Self {
        let (token, mut written) = (client.cancel_token(), Vec::new());
        let _ = pin!(token.cancel_query_raw(Recorder(&mut written), NoEncryption))
            .poll(&mut Context::from_waker(Waker::noop()));
        Self {
            host: host.clone(),
            port,
            message: written.last_chunk().copied().unwrap_or_default(),
        }
    }

    /// The process ID that the server announced at login. A pooler makes one up.
    pub(super) fn announced_process(&self) -> i32 {
        let [.., a, b, c, d, _, _, _, _] = self.message;
        i32::from_be_bytes([a, b, c, d])
    }

    /// Needs no login. It is sent without TLS, as libpq's `PQcancel` does, which reveals only the
    /// secret of a connection that is about to close.
    pub(super) fn send(&self) -> io::Result<()> {
        let wait_limit = WaitLimit::new(CANCEL_LIMIT);
        let socket = Socket::connect(&self.host, self.port, &wait_limit)?;
        let mut stream = pin!(socket.clone());
        socket.drive(&wait_limit, |cx| stream.as_mut().poll_write(cx, &self.message))??;
        // The server hangs up once it has passed the request on.
        socket
            .drive(&wait_limit, |cx| stream.as_mut().poll_read(cx, &mut ReadBuf::new(&mut [0])))?
    }
}

/// A fake server that agrees to TLS, and records what is written to it.
struct Recorder<'a>(&'a mut Vec<u8>);

struct NoEncryption;

impl<'a> TlsConnect<Recorder<'a>> for NoEncryption {
    type Stream = Recorder<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Recorder<'a>, Infallible>>;

    fn connect(self, stream: Recorder<'a>) -> Self::Future {
        ready(Ok(stream))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl AsyncRead for Recorder<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        buffer.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
