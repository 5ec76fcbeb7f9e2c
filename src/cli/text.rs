//! Printing. Stored text stays text, and a closed pipe is no error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use anyhow::{Context as _, Result};

use crate::cli::progress;
pub(crate) use crate::cli::table::print_table;

static READER_IS_GONE: AtomicBool = AtomicBool::new(false);

/// Standard output. Unlike [`print_bytes`], it fails on a closed pipe, so that long work stops.
pub(crate) struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        progress::make_way_for_output();
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
        if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            READER_IS_GONE.store(true, Ordering::Relaxed);
        }
        written.map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether a write to standard output has met a closed pipe.
pub(crate) fn reader_is_gone() -> bool {
    READER_IS_GONE.load(Ordering::Relaxed)
}

pub(crate) fn print_bytes(bytes: &[u8]) -> Result<()> {
    match Stdout.write_all(bytes) {
        Err(_) if reader_is_gone() => Ok(()),
        other => other.context("cannot write to standard output"),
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
    let _ = io::stderr().write_all(bytes);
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
