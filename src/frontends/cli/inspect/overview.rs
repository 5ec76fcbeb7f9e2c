//! What needs me?

use std::time::SystemTime;

use crate::{History, Inspector, Overview, Status, Summary};
use anyhow::Result;

use super::words::{call, forgotten, length_of, style_of, style_of_state};
use super::{Damage, list};
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::paint::{DOUBTFUL, FAINT, STRONG, paint};
use crate::frontends::cli::table::Table;
use crate::frontends::cli::text::{counted, plain, print_line};

const SHOWN_OF_EACH: usize = 10;
const LATEST: usize = 10;

pub(super) fn show(globals: &Globals, inspector: &Inspector) -> Result<Damage> {
    let overview = inspector.overview()?;
    print_line(counts(&overview))?;
    forgotten(inspector).try_for_each(|line| print_line(paint(DOUBTFUL, &line)))?;
    for group in overview.unsettled().chunk_by(|a, b| a.status() == b.status()) {
        show_group(globals, inspector, group, overview.damage().is_some())?;
    }
    if overview.unsettled().is_empty() && overview.damage().is_none() {
        print_line("Nothing is in doubt, running or awaiting approval.")?;
    }

    let latest = &overview.latest()[..overview.latest().len().min(LATEST)];
    if !latest.is_empty() {
        print_line(format_args!("\n{}", paint(STRONG, "Latest")))?;
        let rows = [list::header()].into_iter().chain(latest.iter().rev().map(list::row));
        Table::new().print(&rows.collect::<Vec<_>>())?;
    }
    if overview.counts().values().sum::<u64>() > latest.len() as u64 {
        let hint = format!("`{}` lists them all.", globals.suggest_bare("inspect --all"));
        print_line(paint(FAINT, &hint))?;
    }
    Ok(overview.damage().cloned())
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

    let older = group.len().saturating_sub(SHOWN_OF_EACH);
    if older > 0 {
        let all = globals.suggest_bare(&format!("inspect --state {}", group[0].status().name()));
        print_line(paint(FAINT, &format!("  These are the latest. `{all}` lists them all.")))?;
    }
    for summary in &group[older..] {
        // In a damaged journal each look-up reads the whole log, and nothing can be settled yet.
        if is_damaged {
            print_line(format_args!(
                "  {}  {}",
                paint(STRONG, summary.id()),
                plain(summary.tool())
            ))?;
            continue;
        }
        let history = inspector.history(summary.id())?;
        let age = SystemTime::now().duration_since(summary.updated_at()).unwrap_or_default();
        let (id, age) = (paint(STRONG, summary.id()), format!("for {}", length_of(age)));
        print_line(format_args!("  {id}  {}  {}", plain(&call(&history)), paint(FAINT, &age)))?;
        print_line(format_args!("    {}", plain(history.diagnosis())))?;
        for (label, command) in next_commands(globals, &history) {
            print_line(format_args!("    {}  {command}", paint(FAINT, &format!("{label:>4}:"))))?;
        }
    }
    Ok(())
}

fn next_commands(globals: &Globals, history: &History) -> Vec<(&'static str, String)> {
    let summary = history.summary();
    let about = |subcommand, flags: &str| globals.suggest(subcommand, summary.id(), "", flags);
    let resolve = |verdict| {
        let flags = format!("--attempt {} --reason 'how you know'", summary.attempts());
        globals.suggest("resolve", summary.id(), verdict, &flags)
    };
    let recover = ("next", globals.suggest_bare("recover"));
    match summary.status() {
        Status::Unknown if history.is_recoverable() => {
            vec![recover, ("or", resolve("done")), ("or", resolve("failed"))]
        }
        Status::Unknown => vec![("next", resolve("done")), ("or", resolve("failed"))],
        Status::Interrupted | Status::Expired => vec![recover],
        Status::Running => vec![("next", about("inspect", "--follow"))],
        Status::AwaitingApproval => vec![
            ("read", about("inspect", "")),
            ("then", about("approve", &format!("--token {}", summary.token().unwrap_or_default()))),
            ("or", about("deny", "--reason 'why not'")),
        ],
        Status::Approved => vec![("next", about("resume", "")), ("or", about("cancel", ""))],
        _ => Vec::new(),
    }
}
