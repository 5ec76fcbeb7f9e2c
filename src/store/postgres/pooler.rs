//! Finds out whether a pooler passes the server's sessions from one client to another.
//!
//! The journal's locks and settings belong to a session. Behind PgBouncer in transaction or statement
//! mode, two workers could hold one lock, and other clients would get our `search_path`. Most poolers
//! do not announce their mode, so it is told from which server process answers each statement.
//! Those statements leave nothing behind in a session.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::connection::Connection;
use super::fault::Fault;
use crate::error::ErrorKind;
use crate::wait::WaitLimit;

/// One round exposes an idle pool. The others are for a busy one, which can pass a round by chance.
const ROUNDS: usize = 4;

/// How long a second client waits for a session before the pool is taken to be full.
const FULL_AFTER: Duration = Duration::from_millis(200);

/// The process ID that was given at login. PostgreSQL gives its own, and a pooler makes one up.
///
/// The client reveals it only in a cancel request, so one is written to memory and read back.
pub(super) fn announced_process(client: &Client) -> i32 {
    let (token, mut request) = (client.cancel_token(), Vec::new());
    let _ = pin!(token.cancel_query_raw(Recorder(&mut request), NoEncryption))
        .poll(&mut Context::from_waker(Waker::noop()));
    // The request ends with the process ID and a secret of four bytes. No process has the ID 0.
    let last = request.last_chunk::<8>().and_then(|last| last.first_chunk());
    last.map_or(0, |bytes| i32::from_be_bytes(*bytes))
}

/// Fails unless `ours` keeps the server process `process` to itself, while `other` is served too.
pub(super) fn check_keeps_session(
    ours: &mut Connection,
    process: i32,
    mut other: Connection,
    wait_limit: &WaitLimit,
) -> Result<(), Fault> {
    // It asks twice running, because a pool that serves in rotation could mimic two fixed sessions.
    let mut check_ours = || (0..2).try_for_each(|_| require(ask(ours, wait_limit)? == process));
    let theirs = {
        let mut question = pin!(process_of(&other.client));
        let mut answer = || {
            let wait = WaitLimit::new(FULL_AFTER);
            match other.traffic.carry(&wait, question.as_mut()) {
                Err(Fault::Lost(_)) if wait.left().is_zero() => Ok(None),
                other => other.map(Some),
            }
        };
        match answer()? {
            Some(theirs) => Some(theirs),
            None => check_ours().and_then(|()| answer())?,
        }
    };
    // We were served while an earlier question waited, so our session is not on offer to others.
    let Some(theirs) = theirs else { return Ok(()) };
    require(theirs != process)?;
    for _ in 0..ROUNDS {
        check_ours()?;
        require(ask(&mut other, wait_limit)? == theirs)?;
    }
    Ok(())
}

pub(super) fn require(keeps_session: bool) -> Result<(), Fault> {
    keeps_session.then_some(()).ok_or_else(|| Fault::Refused {
        kind: ErrorKind::NotAJournal,
        why: "it leads to a pooler that shares the server's sessions among its clients, as PgBouncer \
              does in transaction or statement mode. The journal's locks belong to a session, so an \
              operation could run twice"
            .to_owned(),
        hint: "connect to PostgreSQL directly, or through a pool with `pool_mode = session`",
    })
}

fn ask(connection: &mut Connection, wait_limit: &WaitLimit) -> Result<i32, Fault> {
    connection.traffic.carry(wait_limit, process_of(&connection.client))
}

/// A prepared statement would stay in the session, so this uses none.
async fn process_of(client: &Client) -> Result<i32, tokio_postgres::Error> {
    client.query_typed_one("SELECT pg_backend_pid()", &[]).await?.try_get(0)
}

/// Stands in for a server. It agrees to TLS, and keeps what is written to it.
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
