//! Standard input in a replay.
//!
//! In `producer | journal run …`, the first run's program reads what the producer writes. A replay
//! runs no program, so the producer would die of `SIGPIPE`, and `pipefail` would report that.

use std::io;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat, stat};
use rustix::io::Errno;

use crate::frontends::cli::signals;

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Reads standard input to its end and throws it away, if it is a pipe that is ours alone.
pub(crate) fn discard() {
    if !is_our_own_pipe() {
        return;
    }
    let (stdin, mut buffer) = (io::stdin(), vec![0_u8; 64 << 10]);
    while signals::received().is_none() {
        let ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&TICK));
        if ready.is_ok_and(|count| count > 0) {
            match rustix::io::read(&stdin, &mut buffer[..]) {
                Ok(1..) | Err(Errno::INTR | Errno::AGAIN) => {}
                Ok(0) | Err(_) => return,
            }
        }
    }
}

/// A pipe that the parent has too may hold the rest of a `while read` loop's list, and to take that
/// would skip work. Where `/proc` does not tell, the pipe is taken to be shared.
fn is_our_own_pipe() -> bool {
    let parents = stat(format!("/proc/{}/fd/0", std::os::unix::process::parent_id()));
    let (Ok(ours), Ok(parents)) = (fstat(io::stdin()), parents) else { return false };
    FileType::from_raw_mode(ours.st_mode) == FileType::Fifo
        && (ours.st_dev, ours.st_ino) != (parents.st_dev, parents.st_ino)
}
