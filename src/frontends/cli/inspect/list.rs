//! The views of many operations: a filtered list, and the overview of what needs attention.

use std::collections::HashMap;
use std::time::SystemTime;

use anyhow::Result;
use serde::Serialize;

use super::format::{
    call, diff_lines, loss_warnings, short_duration, state_label, style_of, style_of_state,
    to_the_second,
};
use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::{Globals, is_out_of_reach};
use crate::frontends::cli::output::{
    Cell, DOUBTFUL, FAINT, PLAIN, STRONG, Table, cell, counted, eprint_line, paint, plain,
    print_bytes, print_line, reader_is_gone, reason_flag, to_json,
};
use crate::frontends::cli::{id_list, pause};
use crate::{Error, History, Inspector, Overview, Query, Status, Summary};

/// How many rows are aligned, or sorted into groups, at a time.
const BATCH: usize = 10_000;

const COLUMNS: usize = 7;

pub(super) const NOBODY_IS_NEEDED: &str = "Nothing needs a person.";

#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// Whether operations with the same fingerprint are listed together.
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
    layout: Layout,
) -> Result<Exit> {
    let (mut damage, mut table, mut is_first) = (None, Table::new(), true);
    let mut list = List { inspector, layout, damage: None };
    let found = inspector.operations(query);
    let mut found = found.filter_map(|item| item.map_err(|it| _ = damage.get_or_insert(it)).ok());
    while !reader_is_gone() {
        let mut batch: Vec<_> = found.by_ref().take(BATCH).collect();
        if batch.is_empty() {
            break;
        }
        if layout.grouped {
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
        loss_warnings(inspector).for_each(|line| eprint_line(format_args!("  {line}")));
    }
    Exit::unless_damaged(damage.or(list.damage).as_ref())
}

/// With no filter, these are the operations that need attention.
pub(super) fn show_ids(inspector: &Inspector, query: &Query, is_bare: bool) -> Result<Exit> {
    let print = |summary: &Summary| print_line(id_list::line_of(summary.id())?);
    if is_bare {
        inspector.inbox(query)?.iter().try_for_each(print)?;
    } else {
        inspector
            .operations(query)
            .take_while(|_| !reader_is_gone())
            .try_for_each(|it| print(&it?))?;
    }
    Ok(Exit::Done)
}

/// Prints operations that are already at hand, as a list does.
pub(super) fn print_all(globals: &Globals, inspector: &Inspector, all: &[Summary]) -> Result<()> {
    let layout = Layout { grouped: false, with_diffs: false };
    let mut list = List { inspector, layout, damage: None };
    match globals.json {
        true => list.print_json(all),
        false => list.print_rows(all, &mut Table::new(), true),
    }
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
    layout: Layout,
    damage: Option<Error>,
}

impl List<'_> {
    fn print_json(&mut self, batch: &[Summary]) -> Result<()> {
        let mut out = Vec::new();
        for item in batch {
            out.extend(to_json(&WithDiff { item, diff: self.diff(item) })?.bytes());
            out.push(b'\n');
            flush_if_large(&mut out)?;
        }
        print_bytes(&out)
    }

    fn print_rows(
        &mut self,
        batch: &[Summary],
        table: &mut Table<COLUMNS>,
        is_first: bool,
    ) -> Result<()> {
        let rows: Vec<_> = [header()].into_iter().chain(rows(batch.iter())).collect();
        let mut lines = table.lines(&rows).into_iter().map(|line| line + "\n");
        let mut out = lines.next().filter(|_| is_first).unwrap_or_default().into_bytes();
        let mut group = None;
        for (summary, line) in batch.iter().zip(lines) {
            if self.layout.grouped
                && group.replace(summary.fingerprint()) != Some(summary.fingerprint())
            {
                let call = self.call(summary).unwrap_or_else(|| summary.tool().to_owned());
                out.extend(format!("\n{}\n", paint(STRONG, &format!("# {call}"))).bytes());
            }
            out.extend_from_slice(line.as_bytes());
            out.extend(self.diff(summary).iter().flat_map(|diff| diff_lines(diff).into_bytes()));
            flush_if_large(&mut out)?;
        }
        print_bytes(&out)
    }

    /// The call, for a group's heading. Skipped in a damaged journal, where each look-up reads the
    /// whole log.
    fn call(&mut self, summary: &Summary) -> Option<String> {
        let history = self.damage.is_none().then(|| self.inspector.history(summary.id()))?.ok()?;
        self.damage = history.damage().cloned();
        Some(call(&history))
    }

    fn diff(&mut self, summary: &Summary) -> Option<String> {
        let is_wanted = self.layout.with_diffs && !reader_is_gone();
        let diff = is_wanted.then(|| self.inspector.diff(summary.id()))?;
        diff.map_err(|error| _ = self.damage.get_or_insert(error)).ok()
    }
}

fn flush_if_large(out: &mut Vec<u8>) -> Result<()> {
    if out.len() < 64 << 10 { Ok(()) } else { print_bytes(&std::mem::take(out)) }
}

fn header() -> [Cell; COLUMNS] {
    ["ID", "TOOL", "STATE", "ATTEMPTS", "REPLAYS", "UPDATED", "SESSION"].map(|it| cell(FAINT, it))
}

fn rows<'a>(all: impl Iterator<Item = &'a Summary>) -> impl Iterator<Item = [Cell; COLUMNS]> {
    // In a long list, many have the same second, and spelling it takes longer than all the rest.
    let mut last: Option<(Option<u64>, String)> = None;
    all.map(move |summary| {
        let time = summary.updated_at();
        let second = time.duration_since(SystemTime::UNIX_EPOCH).ok().map(|it| it.as_secs());
        last.take_if(|(known, _)| second.is_none() || *known != second);
        row(summary, &last.get_or_insert_with(|| (second, to_the_second(time))).1)
    })
}

fn row(summary: &Summary, updated_at: &str) -> [Cell; COLUMNS] {
    [
        cell(PLAIN, summary.id()),
        cell(PLAIN, summary.tool()),
        cell(style_of(summary), state_label(summary)),
        cell(PLAIN, summary.attempts().to_string()),
        cell(PLAIN, summary.replays().to_string()),
        cell(PLAIN, updated_at),
        cell(PLAIN, summary.session().unwrap_or_default()),
    ]
}

const MAX_SHOWN_PER_STATUS: usize = 10;
const LATEST: usize = 10;

pub(super) fn show_overview(globals: &Globals, inspector: &Inspector) -> Result<Exit> {
    let overview = inspector.overview()?;
    print_unsettled(globals, inspector, &overview)?;
    if overview.unsettled().is_empty() && overview.damage().is_none() {
        print_line("Nothing is in doubt, running or awaiting approval.")?;
    }

    let latest = &overview.latest()[..overview.latest().len().min(LATEST)];
    if !latest.is_empty() {
        print_line(format_args!("\n{}", paint(STRONG, "Latest")))?;
        let rows = [header()].into_iter().chain(rows(latest.iter().rev()));
        Table::new().print(&rows.collect::<Vec<_>>())?;
    }
    if overview.counts().values().sum::<u64>() > latest.len() as u64 {
        let hint = format!("`{}` lists them all.", globals.suggest_bare("inspect --all"));
        print_line(paint(FAINT, &hint))?;
    }
    Exit::unless_damaged(overview.damage())
}

/// Prints the counts, and then what is unsettled, with the commands to run next.
pub(super) fn print_unsettled(
    globals: &Globals,
    inspector: &Inspector,
    overview: &Overview,
) -> Result<()> {
    print_line(counts(overview))?;
    loss_warnings(inspector).try_for_each(|line| print_line(paint(DOUBTFUL, &line)))?;
    // The caller reports damage, after all that can be read.
    for pause in inspector.pauses().unwrap_or_default() {
        let (what, unpause) = (pause::sentence(&pause), globals.suggest_bare("unpause"));
        let hint = pause.import.is_none().then(|| format!(" `{unpause}` lifts that."));
        print_line(paint(DOUBTFUL, &format!("{what}.{}", hint.unwrap_or_default())))?;
    }
    for group in overview.unsettled().chunk_by(|a, b| a.status() == b.status()) {
        show_group(globals, inspector, group, overview.damage().is_some())?;
    }
    Ok(())
}

fn counts(overview: &Overview) -> String {
    let total = counted(overview.counts().values().sum::<u64>(), "operation");
    let total = if overview.damage().is_some() { format!("{total} can be read") } else { total };
    let each = overview.counts().iter();
    let each =
        each.map(|(&state, count)| paint(style_of_state(state), &format!("{count} {state}")));
    match each.collect::<Vec<_>>().join(", ") {
        each if each.is_empty() => total,
        each => format!("{total}: {each}"),
    }
}

fn show_group(
    globals: &Globals,
    inspector: &Inspector,
    group: &[Summary],
    is_damaged: bool,
) -> Result<()> {
    let mut title = format!("{} ({})", group[0].status(), group.len());
    title[..1].make_ascii_uppercase();
    print_line(format_args!("\n{}", paint(style_of(&group[0]), &title)))?;

    let older = group.len().saturating_sub(MAX_SHOWN_PER_STATUS);
    if older > 0 {
        let all = globals.suggest_bare(&format!("inspect --state {}", group[0].status().name()));
        print_line(paint(FAINT, &format!("  These are the latest. `{all}` lists them all.")))?;
    }
    for summary in &group[older..] {
        // In a damaged journal each look-up reads the whole log, and nothing can be settled yet.
        if is_damaged {
            let (id, tool) = (paint(STRONG, summary.id()), plain(summary.tool()));
            print_line(format_args!("  {id}  {tool}"))?;
            continue;
        }
        let history = inspector.history(summary.id())?;
        let age = SystemTime::now().duration_since(summary.updated_at()).unwrap_or_default();
        let (id, age) = (paint(STRONG, summary.id()), format!("for {}", short_duration(age)));
        print_line(format_args!("  {id}  {}  {}", plain(&call(&history)), paint(FAINT, &age)))?;
        print_line(format_args!("    {}", plain(history.diagnosis())))?;
        for (label, command) in next_commands(globals, inspector, &history) {
            print_line(format_args!("    {}  {command}", paint(FAINT, &format!("{label:>4}:"))))?;
        }
    }
    Ok(())
}

fn next_commands(
    globals: &Globals,
    inspector: &Inspector,
    history: &History,
) -> Vec<(&'static str, String)> {
    let summary = history.summary();
    let about = |subcommand, flags: &str| globals.suggest(subcommand, summary.id(), "", flags);
    let resolve = |verdict| {
        let flags = format!("--attempt {} {}", summary.attempts(), reason_flag("how you know"));
        let flags =
            if is_out_of_reach(inspector, summary.id()) { flags + " --force" } else { flags };
        globals.suggest("resolve", summary.id(), verdict, &flags)
    };
    let recover = ("next", globals.suggest_bare("recover"));
    match summary.status() {
        Status::Unknown if history.is_recoverable() => {
            vec![recover, ("or", resolve("done")), ("or", resolve("failed"))]
        }
        Status::Unknown => vec![("next", resolve("done")), ("or", resolve("failed"))],
        Status::Duplicate => {
            vec![("read", about("inspect", "")), ("then", globals.dismissal(summary))]
        }
        Status::Interrupted | Status::Expired => vec![recover],
        Status::Running => vec![("next", about("inspect", "--follow"))],
        Status::AwaitingApproval => vec![
            ("read", about("inspect", "")),
            ("then", about("approve", &format!("--token {}", summary.token().unwrap_or_default()))),
            ("or", about("deny", &reason_flag("why not"))),
        ],
        // Only its own caller has the tool, the input or the secrets.
        Status::Approved if !history.can_resume() => {
            vec![("next", "make the same call again".to_owned()), ("or", about("cancel", ""))]
        }
        Status::Approved => vec![("next", about("resume", "")), ("or", about("cancel", ""))],
        _ => Vec::new(),
    }
}
