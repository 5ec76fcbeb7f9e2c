//! Aligned columns.

use anyhow::Result;
use clap::builder::styling::Style;
use unicode_width::UnicodeWidthStr as _;

use crate::frontends::cli::paint::{PLAIN, styled};
use crate::frontends::cli::text::{plain, print_bytes};

/// One very long cell does not widen its whole column.
const WIDEST: usize = 48;

const GAP: usize = 2;

pub(crate) struct Cell {
    text: String,
    style: Style,
}

pub(crate) fn cell(style: Style, text: impl AsRef<str>) -> Cell {
    Cell { text: plain(text.as_ref()), style }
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
            let widths = rows.iter().map(|row| row[n].text.width());
            *width = widths.filter(|&width| width <= WIDEST).fold(*width, usize::max);
        }
        rows.iter().map(|row| self.line(row)).collect()
    }

    pub(crate) fn print(&mut self, rows: &[[Cell; N]]) -> Result<()> {
        let lines = self.lines(rows).into_iter().map(|line| line + "\n");
        print_bytes(lines.collect::<String>().as_bytes())
    }

    fn line(&self, row: &[Cell; N]) -> String {
        let mut line = String::new();
        for (Cell { text, style }, width) in row.iter().zip(self.widths) {
            line += &styled(*style, text.clone());
            line += &" ".repeat(width.saturating_sub(text.width()) + GAP);
        }
        line.truncate(line.trim_end_matches(' ').len());
        line
    }
}

pub(crate) fn print_table<const N: usize>(rows: &[[String; N]]) -> Result<()> {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|it| cell(PLAIN, it))).collect();
    Table::new().print(&rows)
}
