//! Operations, one a line, printed as they are found.

use std::collections::HashMap;

use crate::{Inspector, Query, Summary};
use anyhow::Result;
use serde::Serialize;

use super::Damage;
use super::words::{call, diff_lines, forgotten, op_state, style_of, to_the_second};
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::paint::{FAINT, PLAIN, STRONG, paint};
use crate::frontends::cli::table::{Cell, Table, cell};
use crate::frontends::cli::text::{eprint_line, print_bytes, reader_is_gone, to_json};

/// How many rows are aligned, or sorted into groups, at a time.
const BATCH: usize = 10_000;

const COLUMNS: usize = 7;

#[derive(Clone, Copy)]
pub(super) struct Form {
    /// Whether those with one fingerprint stand together.
    pub(super) grouped: bool,
    pub(super) with_diffs: bool,
}

#[derive(Serialize)]
pub(super) struct WithDiff<T> {
    #[serde(flatten)]
    pub(super) item: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) diff: Option<String>,
}

pub(super) fn show(
    globals: &Globals,
    inspector: &Inspector,
    query: &Query,
    form: Form,
) -> Result<Damage> {
    let (mut damage, mut table, mut is_first) = (None, Table::new(), true);
    let mut list = List { inspector, form, damage: None };
    let found = inspector.operations(query);
    let mut found = found.filter_map(|item| item.map_err(|it| _ = damage.get_or_insert(it)).ok());
    while !reader_is_gone() {
        let mut batch: Vec<_> = found.by_ref().take(BATCH).collect();
        if batch.is_empty() {
            break;
        }
        if form.grouped {
            group(&mut batch);
        }
        match globals.json {
            true => list.print_json(&batch)?,
            false => list.print_rows(&batch, &mut table, is_first)?,
        }
        is_first = false;
    }
    drop(found);
    if is_first && !globals.json {
        eprint_line("journal: no operation matches");
        forgotten(inspector).for_each(|line| eprint_line(format_args!("  {line}")));
    }
    Ok(damage.or(list.damage))
}

/// The groups keep the order of their first members.
fn group(batch: &mut [Summary]) {
    let mut order = HashMap::new();
    batch.sort_by_cached_key(|summary| {
        let next = order.len();
        *order.entry(summary.fingerprint().map(str::to_owned)).or_insert(next)
    });
}

struct List<'a> {
    inspector: &'a Inspector,
    form: Form,
    damage: Damage,
}

impl List<'_> {
    fn print_json(&mut self, batch: &[Summary]) -> Result<()> {
        let mut out = Vec::new();
        for item in batch {
            out.extend(to_json(&WithDiff { item, diff: self.diff(item) })?.bytes());
            out.push(b'\n');
            spill(&mut out)?;
        }
        print_bytes(&out)
    }

    fn print_rows(
        &mut self,
        batch: &[Summary],
        table: &mut Table<COLUMNS>,
        is_first: bool,
    ) -> Result<()> {
        let rows: Vec<_> = [header()].into_iter().chain(batch.iter().map(row)).collect();
        let mut lines = table.lines(&rows).into_iter().map(|line| line + "\n");
        let mut out = lines.next().filter(|_| is_first).unwrap_or_default().into_bytes();
        let mut group = None;
        for (summary, line) in batch.iter().zip(lines) {
            if self.form.grouped
                && group.replace(summary.fingerprint()) != Some(summary.fingerprint())
            {
                let call = self.call(summary).unwrap_or_else(|| summary.tool().to_owned());
                out.extend(format!("\n{}\n", paint(STRONG, &format!("# {call}"))).bytes());
            }
            out.extend(line.bytes());
            out.extend(diff_lines(&self.diff(summary).unwrap_or_default()).bytes());
            spill(&mut out)?;
        }
        print_bytes(&out)
    }

    /// In a damaged journal each look-up reads the whole log, so a heading does without.
    fn call(&mut self, summary: &Summary) -> Option<String> {
        let history = self.damage.is_none().then(|| self.inspector.history(summary.id()))?.ok()?;
        self.damage = history.damage().cloned();
        Some(call(&history))
    }

    fn diff(&mut self, summary: &Summary) -> Option<String> {
        let is_wanted = self.form.with_diffs && !reader_is_gone();
        let diff = is_wanted.then(|| self.inspector.diff(summary.id()))?;
        diff.map_err(|error| _ = self.damage.get_or_insert(error)).ok()
    }
}

/// Prints what has piled up, if that is much.
fn spill(out: &mut Vec<u8>) -> Result<()> {
    if out.len() < 64 << 10 { Ok(()) } else { print_bytes(&std::mem::take(out)) }
}

pub(super) fn header() -> [Cell; COLUMNS] {
    ["ID", "TOOL", "STATE", "ATTEMPTS", "REPLAYS", "UPDATED", "SESSION"].map(|it| cell(FAINT, it))
}

pub(super) fn row(summary: &Summary) -> [Cell; COLUMNS] {
    [
        cell(PLAIN, summary.id()),
        cell(PLAIN, summary.tool()),
        cell(style_of(summary), op_state(summary)),
        cell(PLAIN, summary.attempts().to_string()),
        cell(PLAIN, summary.replays().to_string()),
        cell(PLAIN, to_the_second(summary.updated_at())),
        cell(PLAIN, summary.session().unwrap_or_default()),
    ]
}
