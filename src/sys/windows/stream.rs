//! Pipes and the standard streams. Windows cannot wait for a pipe without reading it, so waits poll.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, IsTerminal as _, PipeReader, Write as _};
use std::os::windows::io::{AsHandle, AsRawHandle as _};
use std::sync::mpsc;
use std::time::Duration;
use std::{mem, ptr};

use windows_sys::Wdk::Storage::FileSystem::{
    FILE_PIPE_LOCAL_INFORMATION, FilePipeLocalInformation, NtQueryInformationFile,
};
use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::Storage::FileSystem::{FILE_TYPE_CHAR, FILE_TYPE_DISK, GetFileType};
use windows_sys::Win32::System::Console::*;
use windows_sys::Win32::System::Pipes::{CreatePipe, PeekNamedPipe};

use super::os_error::{check, check_status};
use super::process::owned;
use crate::wait::WaitLimit;

/// A pipe, a file or a standard stream.
pub(crate) trait Stream: AsHandle + Sized {
    /// Writes all of `bytes`. Unlike the standard streams' own `write_all`, it takes any bytes for a
    /// console, and it reports a stream that is not open for writing.
    fn write_unbuffered(&self, bytes: &[u8]) -> io::Result<()> {
        match str::from_utf8(bytes) {
            // A console would read the bytes in its own code page.
            Ok(text) if is_console(raw(self)) => write_to_console(raw(self), text),
            _ => File::from(self.as_handle().try_clone_to_owned()?).write_all(bytes),
        }
    }

    /// How many bytes can be read without waiting. `None` if the system cannot say.
    fn bytes_available(&self) -> Option<u64> {
        if self.is_regular_file() {
            let mut file = File::from(self.as_handle().try_clone_to_owned().ok()?);
            let position = io::Seek::stream_position(&mut file).ok()?;
            return Some(file.metadata().ok()?.len().saturating_sub(position));
        }
        peek(raw(self)).map_or_else(|error| is_broken(&error).then_some(0), Some)
    }

    /// Whether the stream is empty and all of its writers have closed it.
    fn is_at_end(&self) -> bool {
        peek(raw(self)).is_err_and(|error| is_broken(&error))
    }

    /// Waits up to `limit` until a read would not block, and returns whether that is so.
    fn wait_until_readable(&self, limit: Duration) -> bool {
        wait(limit, || is_readable(raw(self)))
    }

    /// Waits up to `limit` for the reader to close its end, and returns whether it has.
    fn wait_until_closed(&self, limit: Duration) -> bool {
        wait(limit, || is_other_end_closed(raw(self)))
    }

    /// Waits until a read would not block, or until `stop` is closed. Returns `false` if `stop` is
    /// closed while a writer still has this stream open.
    fn wait_unless_stopped(&self, stop: &PipeReader) -> bool {
        wait(Duration::MAX, || is_readable(raw(self)) || stop.is_at_end());
        // A pipe that still holds bytes does not show whether its writers have closed it.
        !stop.is_at_end() || self.is_at_end() || is_other_end_closed(raw(self))
    }

    fn is_regular_file(&self) -> bool {
        file_type(self) == FILE_TYPE_DISK
    }
}

impl<T: AsHandle> Stream for T {}

fn raw(stream: &impl AsHandle) -> HANDLE {
    stream.as_handle().as_raw_handle()
}

fn file_type(stream: &impl AsHandle) -> u32 {
    // SAFETY: it takes only an open handle.
    unsafe { GetFileType(raw(stream)) }
}

fn wait(limit: Duration, is_over: impl Fn() -> bool) -> bool {
    WaitLimit::new(limit).until(|| Ok::<_, Infallible>(is_over())) == Ok(true)
}

fn is_broken(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// How many bytes a pipe holds.
///
/// A peek queues behind a read that is blocked on the same open pipe, and standard input may be
/// shared with such a reader. So a thread peeks there, and no answer means that the pipe is empty.
fn peek(pipe: HANDLE) -> io::Result<u64> {
    const ANSWER_LIMIT: Duration = Duration::from_millis(500);
    if pipe != raw(&io::stdin()) {
        return peek_or_block(pipe);
    }
    let (sender, answer) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(peek_or_block(raw(&io::stdin()))))?;
    answer.recv_timeout(ANSWER_LIMIT).unwrap_or(Ok(0))
}

/// A pipe for a command's output. Its reader polls, so it has more room than the usual 4 KiB.
pub(crate) fn output_pipe() -> io::Result<(PipeReader, io::PipeWriter)> {
    let (mut reader, mut writer) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the call returns two new handles.
    unsafe {
        check(CreatePipe(&raw mut reader, &raw mut writer, ptr::null(), 64 << 10))?;
        Ok((owned(reader)?.into(), owned(writer)?.into()))
    }
}

fn peek_or_block(pipe: HANDLE) -> io::Result<u64> {
    let (mut available, none) = (0, ptr::null_mut::<u32>());
    // SAFETY: no bytes are asked for, only their number.
    check(unsafe { PeekNamedPipe(pipe, none.cast(), 0, none, &raw mut available, none) })?;
    Ok(available.into())
}

/// A read of a file, or of a pipe that has ended, does not block either.
fn is_readable(stream: HANDLE) -> bool {
    if is_console(stream) { has_typed_key(stream) } else { !matches!(peek(stream), Ok(0)) }
}

fn is_other_end_closed(pipe: HANDLE) -> bool {
    const CLOSING: u32 = 4;
    let mut info = FILE_PIPE_LOCAL_INFORMATION::default();
    let (start, size) = ((&raw mut info).cast(), size_of_val(&info) as u32);
    // SAFETY: the struct belongs to the class.
    let status = unsafe {
        NtQueryInformationFile(pipe, &mut mem::zeroed(), start, size, FilePipeLocalInformation)
    };
    check_status(status).is_ok() && info.NamedPipeState == CLOSING
}

fn is_console(stream: HANDLE) -> bool {
    // SAFETY: the call writes one number.
    unsafe { GetConsoleMode(stream, &mut 0) != 0 }
}

/// A console's input also holds events such as a change of focus, which no read returns.
fn has_typed_key(console: HANDLE) -> bool {
    let (mut events, mut count) = ([INPUT_RECORD::default(); 256], 0);
    // SAFETY: the call writes no more events than it is told, and an event's type says what it holds.
    unsafe {
        PeekConsoleInputW(console, events.as_mut_ptr(), events.len() as u32, &raw mut count) == 0
            || count as usize == events.len()
            || events[..count as usize].iter().any(|event| {
                u32::from(event.EventType) == KEY_EVENT && event.Event.KeyEvent.bKeyDown != 0
            })
    }
}

fn write_to_console(console: HANDLE, text: &str) -> io::Result<()> {
    let units = Vec::from_iter(text.encode_utf16());
    let (mut rest, mut written) = (&units[..], 0);
    while !rest.is_empty() {
        let len = rest.len().min(1 << 20) as u32;
        // SAFETY: the call reads `len` units.
        check(unsafe {
            WriteConsoleW(console, rest.as_ptr(), len, &raw mut written, ptr::null())
        })?;
        rest = &rest[written as usize..];
    }
    Ok(())
}

/// Whether standard input is a pipe, and not the one that the parent process reads. Windows does
/// not tell.
pub(crate) fn stdin_is_unshared_pipe() -> bool {
    false
}

/// Whether standard input is a file, or a pipe with something in it within `limit`. It reads nothing.
pub(crate) fn stdin_may_hold_input(limit: Duration) -> bool {
    let stdin = io::stdin();
    stdin.is_regular_file()
        || !stdin_is_device()
            && stdin.wait_until_readable(limit)
            && stdin.bytes_available() > Some(0)
}

/// Whether standard input is a device, such as a console or `NUL`.
pub(crate) fn stdin_is_device() -> bool {
    file_type(&io::stdin()) == FILE_TYPE_CHAR || io::stdin().is_terminal()
}
