//! A non-blocking connection to a server, over TCP or a Unix socket.

use std::io::{self, Read as _, Write as _};
use std::net::{TcpStream, ToSocketAddrs as _};
use std::path::Path;

use super::fork::ClosedOnFork;
use crate::wait::WaitLimit;

/// A forked child closes it, because an open copy would keep the parent's server locks alive.
pub(crate) struct Stream(ClosedOnFork<TcpStream>);

impl Stream {
    /// Tries each address of `name` in turn.
    pub(crate) fn connect_tcp(name: &str, port: u16, wait_limit: &WaitLimit) -> io::Result<Self> {
        let (addresses, mut failure) = (Vec::from_iter((name, port).to_socket_addrs()?), None);
        for (tried, address) in addresses.iter().enumerate() {
            // An address that does not answer must leave time for the others.
            let share = wait_limit.left() / (addresses.len() - tried) as u32;
            match TcpStream::connect_timeout(address, share) {
                Ok(stream) => return stream.set_nodelay(true).and_then(|()| Self::new(stream)),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
    }

    pub(crate) fn connect_unix(path: &Path) -> io::Result<Self> {
        platform::connect_unix(path).and_then(Self::new)
    }

    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        ClosedOnFork::open(|| Ok(stream)).map(Self)
    }

    pub(crate) fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.get()?.read(buffer)
    }

    pub(crate) fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get()?.write(bytes)
    }

    /// Waits until there is input or, with `for_output`, room to write. A signal ends it early.
    pub(crate) fn wait(&self, for_output: bool, wait_limit: &WaitLimit) -> io::Result<()> {
        match platform::poll(self.0.get()?, for_output, wait_limit.left())? {
            true => Ok(()),
            false => Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer")),
        }
    }
}

#[cfg(unix)]
mod platform {
    use std::os::fd::OwnedFd;
    use std::os::unix::net::{SocketAddr, UnixStream};
    use std::time::Duration;

    use rustix::event::{PollFd, PollFlags};

    use super::{Path, TcpStream, io};

    pub(super) fn connect_unix(path: &Path) -> io::Result<TcpStream> {
        // Once it is connected, a Unix socket takes the same system calls as a TCP one.
        Ok(OwnedFd::from(UnixStream::connect_addr(&unix_address(path)?)?).into())
    }

    /// On Linux, a name that starts with `@` is in the abstract namespace, and is no file.
    fn unix_address(path: &Path) -> io::Result<SocketAddr> {
        #[cfg(target_os = "linux")]
        if let Some(name) = path.as_os_str().as_encoded_bytes().strip_prefix(b"@") {
            use std::os::linux::net::SocketAddrExt as _;
            return SocketAddr::from_abstract_name(name);
        }
        SocketAddr::from_pathname(path)
    }

    /// Returns `false` if the time is up.
    pub(super) fn poll(stream: &TcpStream, for_output: bool, limit: Duration) -> io::Result<bool> {
        let wanted = if for_output { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let limit = limit.try_into().map_err(io::Error::other)?;
        match rustix::event::poll(&mut [PollFd::new(stream, wanted)], Some(&limit)) {
            Err(rustix::io::Errno::INTR) => Ok(true),
            ready => Ok(ready? > 0),
        }
    }
}

#[cfg(windows)]
mod platform {
    use std::os::windows::io::AsRawSocket as _;
    use std::time::Duration;

    use windows_sys::Win32::Networking::WinSock::{POLLRDNORM, POLLWRNORM, WSAPOLLFD, WSAPoll};

    use super::{Path, TcpStream, io};

    pub(super) fn connect_unix(_: &Path) -> io::Result<TcpStream> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "on Windows, give a host name"))
    }

    /// Returns `false` if the time is up.
    #[allow(unsafe_code)]
    pub(super) fn poll(stream: &TcpStream, for_output: bool, limit: Duration) -> io::Result<bool> {
        let events = if for_output { POLLRDNORM | POLLWRNORM } else { POLLRDNORM };
        let mut watched = WSAPOLLFD { fd: stream.as_raw_socket() as usize, events, revents: 0 };
        // SAFETY: the call is given one entry.
        match unsafe {
            WSAPoll(&raw mut watched, 1, limit.as_millis().try_into().unwrap_or(i32::MAX))
        } {
            ..0 => Err(io::Error::last_os_error()),
            ready => Ok(ready > 0),
        }
    }
}
