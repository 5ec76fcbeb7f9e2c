//! Tells an event loop which of its calls' commits have ended, without taking the GIL.

use std::io::{Read as _, Write as _};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

use self::socket::Socket;

/// Its descriptor is readable once it has been rung.
#[pyclass(frozen, module = "action_journal._native")]
pub(crate) struct Doorbell(Arc<Shared>);

struct Shared {
    reader: Socket,
    writer: Socket,
    rung_for: Mutex<Vec<u64>>,
}

struct Button(Arc<Shared>, u64);

#[pymethods]
impl Doorbell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = socket::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self(Arc::new(Shared { reader, writer, rung_for: Mutex::default() })))
    }

    fn fileno(&self) -> i64 {
        socket::number(&self.0.reader)
    }

    /// The numbers that it has been rung for since the last time.
    fn take(&self) -> Vec<u64> {
        let _ = (&self.0.reader).read(&mut [0; 64]); // A ring can come before its byte does.
        std::mem::take(&mut *self.0.rung_for.lock().expect("nothing panics under this lock"))
    }
}

impl Doorbell {
    pub(crate) fn waker(&self, number: u64) -> Waker {
        Arc::new(Button(self.0.clone(), number)).into()
    }
}

impl Wake for Button {
    fn wake(self: Arc<Self>) {
        let Self(bell, number) = &*self;
        let mut rung_for = bell.rung_for.lock().expect("nothing panics under this lock");
        rung_for.push(*number);
        if rung_for.len() == 1 {
            drop(rung_for);
            (&bell.writer).write_all(&[0]).expect("both ends are open, and the socket is drained");
        }
    }
}

#[cfg(unix)]
mod socket {
    pub(super) use std::os::unix::net::UnixStream as Socket;

    pub(super) fn pair() -> std::io::Result<(Socket, Socket)> {
        Socket::pair()
    }

    pub(super) fn number(socket: &Socket) -> i64 {
        std::os::fd::AsRawFd::as_raw_fd(socket).into()
    }
}

/// The event loop that Python uses on Windows cannot watch a socket, so calls use threads there.
#[cfg(windows)]
mod socket {
    pub(super) use std::net::TcpStream as Socket;

    pub(super) fn pair() -> std::io::Result<(Socket, Socket)> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(super) fn number(socket: &Socket) -> i64 {
        std::os::windows::io::AsRawSocket::as_raw_socket(socket).cast_signed()
    }
}
