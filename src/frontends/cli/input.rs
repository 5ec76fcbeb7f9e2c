//! Standard input in a replay.
//!
//! In `producer | journal run …`, the first run's program reads what the producer writes. A replay
//! runs no program, so the producer would die of `SIGPIPE`, and `pipefail` would report that.

use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Read as _};
use std::time::Duration;

use super::signals;
use crate::sys::{self, Stream as _};

/// Reads standard input to its end and throws it away, if it is a pipe that is ours alone.
///
/// A pipe that the parent shares may hold the rest of a `while read` loop's list. Reading that
/// would make the loop skip work.
pub(crate) fn discard() {
    if !sys::stdin_is_unshared_pipe() {
        return;
    }
    // The buffer is larger than that of `Stdin`, so no input is held back where a wait misses it.
    let (mut stdin, mut buffer) = (io::stdin(), vec![0_u8; 64 << 10]);
    while signals::received().is_none() {
        if stdin.wait_until_readable(Duration::from_millis(50)) {
            match stdin.read(&mut buffer).map_err(|error| error.kind()) {
                Ok(1..) | Err(Interrupted | WouldBlock) => {}
                Ok(0) | Err(_) => return,
            }
        }
    }
}
