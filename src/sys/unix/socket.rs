//! A non-blocking connection to a server, over TCP or a Unix socket.

use std::io::{self, Read as _, Write as _};
use std::net::{TcpStream, ToSocketAddrs as _};
use std::os::fd::OwnedFd;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};

use crate::sys::fork::ClosedOnFork;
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
        // Once it is connected, a Unix socket takes the same system calls as a TCP one.
        Self::new(OwnedFd::from(UnixStream::connect_addr(&unix_address(path)?)?).into())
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
        let wanted = if for_output { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let limit = wait_limit.left().try_into().map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(self.0.get()?, wanted)], Some(&limit)) {
            Ok(0) => Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer")),
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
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
