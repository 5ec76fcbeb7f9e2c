//! Pipes and the standard streams.

use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;

use super::process::parent_process_id;
use super::process_table::stdin_is_pipe_unlike_that_of;

/// A pipe, a file or a standard stream.
pub(crate) trait Stream: AsFd + Sized {
    /// Writes all of `bytes`. Unlike the standard streams' own `write_all`, it waits if the reader
    /// has made the stream non-blocking, and it reports a stream that is not open for writing.
    fn write_unbuffered(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match rustix::io::write(self, bytes) {
                Ok(0) => return Err(Errno::IO.into()),
                Ok(written) => bytes = &bytes[written..],
                // If the wait fails, the next write tells why.
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(self, PollFlags::OUT)], None),
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// How many bytes can be read without waiting. `None` if the system cannot say.
    fn bytes_available(&self) -> Option<u64> {
        rustix::io::ioctl_fionread(self).ok()
    }

    /// Whether the stream is empty and all of its writers have closed it.
    fn is_at_end(&self) -> bool {
        wait_for(self, PollFlags::IN, Duration::ZERO).contains(PollFlags::HUP)
            && self.bytes_available() == Some(0)
    }

    /// Waits up to `limit` until a read would not block, and returns whether that is so.
    fn wait_until_readable(&self, limit: Duration) -> bool {
        let events = wait_for(self, PollFlags::IN, limit);
        #[cfg(target_os = "macos")]
        if events.contains(PollFlags::NVAL) {
            return wait_for_device(self, limit);
        }
        !events.is_empty()
    }

    /// Waits up to `limit` for the reader to close its end, and returns whether it has.
    fn wait_until_closed(&self, limit: Duration) -> bool {
        // macOS watches only what it is asked for, so ask for an event that no pipe ever has.
        let must_ask = cfg!(target_os = "macos")
            && fstat(self).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo);
        let wanted = if must_ask { PollFlags::RDBAND } else { PollFlags::empty() };
        wait_for(self, wanted, limit).intersects(PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL)
    }

    /// Waits until a read would not block, or until `stop` is closed. Returns `false` if `stop` is
    /// closed while a writer still has this stream open.
    fn wait_unless_stopped(&self, stop: &PipeReader) -> bool {
        let mut ready = [PollFd::new(self, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
        while poll(&mut ready, None).is_err() {}
        ready[0].revents().contains(PollFlags::HUP) || ready[1].revents().is_empty()
    }

    fn is_regular_file(&self) -> bool {
        fstat(self).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file())
    }
}

impl<T: AsFd> Stream for T {}

/// A pipe for a command's output.
pub(crate) fn output_pipe() -> io::Result<(PipeReader, io::PipeWriter)> {
    io::pipe()
}

/// Returns the events that occurred. There are none after a timeout or an error.
fn wait_for(stream: &impl AsFd, events: PollFlags, limit: Duration) -> PollFlags {
    let mut watched = [PollFd::new(stream, events)];
    let result = poll(&mut watched, Timespec::try_from(limit).ok().as_ref());
    result.map_or(PollFlags::empty(), |_| watched[0].revents())
}

/// On macOS, `poll` refuses devices such as `/dev/tty`, and `select` does not.
#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
fn wait_for_device(stream: &impl AsFd, limit: Duration) -> bool {
    use std::os::fd::AsRawFd as _;
    use std::ptr::null_mut;

    let number = stream.as_fd().as_raw_fd();
    if number as usize >= libc::FD_SETSIZE {
        return true;
    }
    let mut limit =
        libc::timeval { tv_sec: limit.as_secs() as _, tv_usec: limit.subsec_micros() as _ };
    // SAFETY: zeros are an empty set, and the set has room for this number.
    let ready = unsafe {
        let mut set = std::mem::zeroed();
        libc::FD_SET(number, &raw mut set);
        libc::select(number + 1, &raw mut set, null_mut(), null_mut(), &raw mut limit)
    };
    // After any other error, the read will tell what is wrong.
    ready > 0 || ready < 0 && io::Error::last_os_error().kind() != io::ErrorKind::Interrupted
}

/// Whether standard input is a pipe, and not the one that the parent process reads. It is `false`
/// if the system does not tell.
pub(crate) fn stdin_is_unshared_pipe() -> bool {
    stdin_is_pipe_unlike_that_of(parent_process_id())
}

/// Whether standard input is a file, or a pipe or socket with something in it within `limit`. It reads nothing.
/// The parent may have the same input, as a wrapper such as `timeout` or `sudo` does.
pub(crate) fn stdin_may_hold_input(limit: Duration) -> bool {
    let stdin = io::stdin();
    match fstat(&stdin).map(|it| FileType::from_raw_mode(it.st_mode)) {
        Ok(FileType::RegularFile) => true,
        Ok(FileType::Fifo | FileType::Socket) => {
            stdin.wait_until_readable(limit)
                && stdin.bytes_available().is_some_and(|bytes| bytes > 0)
        }
        _ => false,
    }
}

/// Whether standard input is a device, such as a terminal or `/dev/null`.
pub(crate) fn stdin_is_device() -> bool {
    fstat(io::stdin())
        .is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::CharacterDevice)
}

/// Opens an empty file for writing. If the file is new, only its owner has access to it.
pub(crate) fn create_private_file(path: &Path) -> io::Result<std::fs::File> {
    use std::os::unix::fs::OpenOptionsExt as _;
    std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Makes a new folder to which only its owner has access.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::DirBuilderExt as _;
    std::fs::DirBuilder::new().mode(0o700).create(path)
}
