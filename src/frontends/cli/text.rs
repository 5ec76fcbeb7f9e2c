//! Printing. Stored text stays text, and a closed pipe is no error.
//!
//! Any other failure to print is noted here and reported at the end, so that it cannot hide what
//! became of an effect.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use anyhow::Result;

use crate::frontends::cli::progress;
pub(crate) use crate::frontends::cli::table::print_table;
use crate::sys::Stream as _;

static READER_IS_GONE: AtomicBool = AtomicBool::new(false);

/// The first reason for which some output was lost.
static LOSS: OnceLock<String> = OnceLock::new();

/// Standard output. Unlike [`print_bytes`], it returns its errors, so that long work stops.
pub(crate) struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        progress::make_way_for_output();
        io::stdout().write_unbuffered(bytes).inspect_err(|error| {
            READER_IS_GONE.store(true, Ordering::Relaxed);
            note_failed_write("standard output", error);
        })?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether a write to standard output has failed, so that there is no use in printing more.
pub(crate) fn reader_is_gone() -> bool {
    READER_IS_GONE.load(Ordering::Relaxed)
}

/// Notes that the caller has not got all of the output that it should have.
pub(crate) fn note_lost_output(why: impl Display) {
    LOSS.get_or_init(|| why.to_string());
}

/// Why some output was lost, if any was.
pub(crate) fn lost_output() -> Option<&'static str> {
    LOSS.get().map(String::as_str)
}

fn note_failed_write(stream: &str, error: &io::Error) {
    if error.kind() != io::ErrorKind::BrokenPipe {
        note_lost_output(format_args!("cannot write to {stream}: {error}"));
    }
}

pub(crate) fn print_bytes(bytes: &[u8]) -> Result<()> {
    // Nothing is printed after a failure, so what did get through has no hole in it.
    if !reader_is_gone() {
        let _ = Stdout.write_all(bytes);
    }
    Ok(())
}

/// Prints what a command wrote to standard error. Unlike our own messages, it is part of the result.
pub(crate) fn eprint_output(bytes: &[u8]) {
    progress::clear();
    if let Err(error) = io::stderr().write_unbuffered(bytes) {
        note_failed_write("standard error", &error);
    }
}

pub(crate) fn print_line(line: impl Display) -> Result<()> {
    print_bytes(format!("{line}\n").as_bytes())
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_line(to_json(value)?)
}

/// JSON leaves some of what a terminal acts on as it is. Escaped, it reads back the same.
pub(crate) fn to_json(value: &impl serde::Serialize) -> Result<String> {
    let json = serde_json::to_string(value)?;
    let escaped = |c| if acts(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    Ok(if json.contains(acts) { json.chars().map(escaped).collect() } else { json })
}

/// If standard error fails, there is nowhere left to say so.
pub(crate) fn eprint_bytes(bytes: &[u8]) {
    progress::clear();
    let _ = io::stderr().write_unbuffered(bytes);
}

pub(crate) fn eprint_line(line: impl Display) {
    eprint_bytes(format!("{line}\n").as_bytes());
}

/// Spells out what a terminal would act on: control characters, and those that reorder text.
pub(crate) fn plain(text: &str) -> String {
    escaping(text, |_| true)
}

/// Like [`plain`], for text of several lines, such as a diff.
pub(crate) fn plain_lines(text: &str) -> String {
    escaping(text, |c| !matches!(c, '\n' | '\t'))
}

fn acts(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaping(text: &str, applies: impl Fn(char) -> bool) -> String {
    text.chars().fold(String::new(), |mut shown, c| {
        if acts(c) && applies(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
        shown
    })
}

/// One word for a shell.
pub(crate) fn quoted(word: &str) -> String {
    plain(&shlex::try_quote(word).unwrap_or(word.into()))
}

pub(crate) fn local_time(time: SystemTime, format: &str) -> String {
    jiff::ZonedDateTime::try_from(time)
        .map(|time| time.strftime(format).to_string())
        .unwrap_or_default()
}

pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
