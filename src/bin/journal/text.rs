//! Printing. Stored text stays text, and a closed pipe is no error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use unicode_width::UnicodeWidthStr;

use crate::progress;

pub(crate) fn print_bytes(bytes: &[u8]) -> Result<()> {
    progress::clear();
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

pub(crate) fn print_line(line: impl Display) -> Result<()> {
    print_bytes(format!("{line}\n").as_bytes())
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_line(serde_json::to_string(value)?)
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

fn escaping(text: &str, applies: impl Fn(char) -> bool) -> String {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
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

/// Prints rows in aligned columns. One very long cell does not widen its whole column.
pub(crate) fn print_table<const N: usize>(rows: &[[String; N]]) -> Result<()> {
    const WIDEST: usize = 48;
    let rows: Vec<[String; N]> =
        rows.iter().map(|row| row.each_ref().map(|cell| plain(cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|n| {
        rows.iter().map(|row| row[n].width()).filter(|&w| w <= WIDEST).max().unwrap_or(0)
    });
    let mut table = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(widths) {
            table.extend(
                [cell, &" ".repeat(width.saturating_sub(cell.width()) + 2)].map(String::as_str),
            );
        }
        table.truncate(table.trim_end_matches(' ').len());
        table.push('\n');
    }
    print_bytes(table.as_bytes())
}
