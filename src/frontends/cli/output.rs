//! Prints text, JSON and tables. Stored text is escaped, so that it cannot control a terminal.
//!
//! A closed pipe is not an error. Any other failure to print is remembered and reported at exit, so
//! that it cannot hide an effect's outcome. Only a terminal gets colour, and colour never carries
//! meaning alone.

use std::borrow::Cow;
use std::env::var_os;
use std::fmt::Display;
use std::io::{self, IsTerminal as _, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::SystemTime;

use anyhow::Result;
use clap::builder::styling::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr as _;

use super::progress;
pub(crate) use crate::frontends::quoting::quoted;
use crate::model::visible::{visible_json, visible_line, visible_text};
use crate::sys::Stream as _;

static READER_IS_GONE: AtomicBool = AtomicBool::new(false);

/// Why output was first lost.
static LOST_OUTPUT: OnceLock<String> = OnceLock::new();

/// Standard output. Unlike [`print_bytes`], it returns its errors, so that long work stops.
pub(crate) struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        progress::clear_for_stdout();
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

/// Whether a write to standard output has failed, so that printing more is pointless.
pub(crate) fn reader_is_gone() -> bool {
    READER_IS_GONE.load(Ordering::Relaxed)
}

/// Notes that the caller has not got all of the output that it should have.
pub(crate) fn note_lost_output(why: impl Display) {
    LOST_OUTPUT.get_or_init(|| why.to_string());
}

/// Why some output was lost, if any was.
pub(crate) fn lost_output() -> Option<&'static str> {
    LOST_OUTPUT.get().map(String::as_str)
}

fn note_failed_write(stream: &str, error: &io::Error) {
    if error.kind() != io::ErrorKind::BrokenPipe {
        note_lost_output(format_args!("cannot write to {stream}: {error}"));
    }
}

pub(crate) fn print_bytes(bytes: &[u8]) -> Result<()> {
    // Nothing is printed after a failure, so the output has no gap in the middle.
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

/// Also escapes the invisible characters that JSON allows unescaped. The result parses the same.
pub(crate) fn to_json(value: &impl serde::Serialize) -> Result<String> {
    Ok(visible_json(&serde_json::to_string(value)?).into_owned())
}

/// If standard error fails, there is nowhere left to say so.
pub(crate) fn eprint_bytes(bytes: &[u8]) {
    progress::clear();
    let _ = io::stderr().write_unbuffered(bytes);
}

pub(crate) fn eprint_line(line: impl Display) {
    eprint_bytes(format!("{line}\n").as_bytes());
}

/// Escapes what a terminal would act on or would not show.
pub(crate) fn plain(text: &str) -> String {
    visible_line(text).into_owned()
}

/// Like [`plain`], for text of several lines, such as a diff.
pub(crate) fn plain_lines(text: &str) -> String {
    visible_text(text).replace('\r', "\\r")
}

/// The flag of a hint, with the `text` that the user is to replace.
pub(crate) fn reason_flag(text: &str) -> String {
    format!("--reason {}", quoted(text))
}

pub(crate) fn local_time(time: SystemTime, format: &str) -> String {
    let time = jiff::ZonedDateTime::try_from(time);
    time.map(|time| time.strftime(format).to_string()).unwrap_or_default()
}

pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const WAITING: Style = AnsiColor::Cyan.on_default();

static USES_COLOUR: LazyLock<bool> = LazyLock::new(|| {
    io::stdout().is_terminal()
        && var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && var_os("TERM").is_none_or(|term| term != "dumb")
});

/// Escapes stored text for standard output, and applies `style`.
pub(crate) fn paint(style: Style, text: &str) -> String {
    styled(style, plain(text))
}

/// Applies `style` to text that is already escaped.
pub(crate) fn styled(style: Style, text: String) -> String {
    if *USES_COLOUR && !text.is_empty() { format!("{style}{text}{style:#}") } else { text }
}

/// A cell that is wider than this does not widen its column.
const MAX_COLUMN_WIDTH: usize = 48;

const COLUMN_GAP: usize = 2;

pub(crate) struct Cell {
    text: String,
    style: Style,
    width: usize,
}

pub(crate) fn cell(style: Style, text: impl Into<String>) -> Cell {
    let text = text.into();
    let text = if let Cow::Owned(escaped) = visible_line(&text) { escaped } else { text };
    Cell { width: if text.is_ascii() { text.len() } else { text.width() }, text, style }
}

/// Lays out rows a batch at a time. A later batch can widen a column, but not narrow it.
pub(crate) struct Table<const N: usize> {
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub(crate) fn new() -> Self {
        Self { widths: [0; N] }
    }

    pub(crate) fn with_widths(widths: [usize; N]) -> Self {
        Self { widths }
    }

    /// A line for each row, without its line break.
    pub(crate) fn lines(&mut self, rows: &[[Cell; N]]) -> Vec<String> {
        for (n, width) in self.widths.iter_mut().enumerate() {
            let widths = rows.iter().map(|row| row[n].width);
            *width = widths.filter(|&width| width <= MAX_COLUMN_WIDTH).fold(*width, usize::max);
        }
        rows.iter().map(|row| self.line(row)).collect()
    }

    pub(crate) fn print(&mut self, rows: &[[Cell; N]]) -> Result<()> {
        let lines = self.lines(rows).into_iter().map(|line| line + "\n");
        print_bytes(lines.collect::<String>().as_bytes())
    }

    fn line(&self, row: &[Cell; N]) -> String {
        let mut line = String::with_capacity(self.widths.iter().sum::<usize>() + N * COLUMN_GAP);
        for (Cell { text, style, width: own_width }, width) in row.iter().zip(self.widths) {
            match *USES_COLOUR {
                true => line += &styled(*style, text.clone()),
                false => line += text,
            }
            line.extend(std::iter::repeat_n(' ', width.saturating_sub(*own_width) + COLUMN_GAP));
        }
        line.truncate(line.trim_end_matches(' ').len());
        line
    }
}

pub(crate) fn print_table<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|it| cell(PLAIN, it))).collect();
    Table::new().print(&rows)
}
