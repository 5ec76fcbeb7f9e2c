//! What happened to this one?

use crate::{
    Error, ErrorKind, History, Inspector, MismatchKind, PathCheck, Query, Status, TimelineEvent,
};
use anyhow::Result;
use serde_json::Value;

use super::list::WithDiff;
use super::words::{
    arguments, cut, diff_lines, forgotten, length_of, op_state, style_of, style_of_event,
    to_the_millisecond, told,
};
use super::{finish, follow};
use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::paint::{DOUBTFUL, FAINT, PLAIN, STRONG, paint};
use crate::frontends::cli::prompt;
use crate::frontends::cli::table::{Cell, Table, cell};
use crate::frontends::cli::text::{
    counted, eprint_line, plain, print_bytes, print_json, print_line, quoted,
};

/// Longer arguments and results are cut, and so are longer lists. `--json` has them whole.
const MAX_SHOWN_CHARS: usize = 400;
const MAX_SHOWN_PATHS: usize = 10;
const REPLAYS_AT_EACH_END: usize = 5;

pub(super) fn show(
    globals: &Globals,
    inspector: &Inspector,
    id: &str,
    with_diff: bool,
    then_follow: bool,
) -> Result<Exit> {
    // First, so that nothing falls between the timeline and what follows it.
    let updates = then_follow.then(|| inspector.follow(&Query::new())).transpose()?;
    let history = match inspector.history(id) {
        Err(error) if error.kind() == ErrorKind::NoSuchOperation => {
            return Ok(suggest_others(globals, inspector, id, &error));
        }
        other => other?,
    };
    let diff = with_diff.then(|| inspector.diff(id)).transpose()?;
    if globals.json {
        print_json(&WithDiff { item: &history, diff })?;
    } else {
        print_story(&history, &diff.unwrap_or_default())?;
        // Only a repair can come next, and the error says so.
        if history.damage().is_none() {
            suggest_next(globals, &history);
        }
    }
    match updates.filter(|_| history.summary().status() != Status::Settled) {
        Some(updates) => finish(follow::show(globals, inspector, updates, Some(&history))?),
        None => finish(history.damage().cloned()),
    }
}

/// The error comes first, since the search reads the whole log.
fn suggest_others(globals: &Globals, inspector: &Inspector, id: &str, error: &Error) -> Exit {
    eprint_line(format_args!("error: {}", plain(&error.to_string())));
    forgotten(inspector).for_each(|line| eprint_line(format_args!("  {line}")));
    let similar = inspector.similar_ids(id);
    if similar.is_empty() {
        let search = globals.suggest_bare(&format!("inspect --grep {}", quoted(id)));
        eprint_line(format_args!("hint: `{search}` searches arguments, results and keys too"));
    } else {
        eprint_line("hint: did you mean:");
    }
    for id in similar {
        eprint_line(format_args!("  {}", globals.suggest("inspect", &id, "", "")));
    }
    Exit::Usage
}

fn print_story(history: &History, diff: &str) -> Result<()> {
    let summary = history.summary();
    let (id, op_state) =
        (paint(STRONG, summary.id()), paint(style_of(summary), &op_state(summary)));
    let mut counts =
        vec![counted(summary.attempts(), "attempt"), counted(summary.replays(), "replay")];
    counts.extend((summary.conflicts() > 0).then(|| counted(summary.conflicts(), "conflict")));
    print_line(format_args!("{id}: {op_state}, {}", counts.join(", ")))?;
    print_line(format_args!("{}\n", plain(history.diagnosis())))?;

    Table::new().print(&facts(history))?;
    print_line("")?;
    Table::new().print(&timeline(history.events()))?;
    if let Some(question) = history.question() {
        print_line(format_args!("\n{}", prompt::describe(question).trim_end()))?;
    }
    if !diff.is_empty() {
        print_bytes(format!("\n{}", diff_lines(diff)).as_bytes())?;
    }
    Ok(())
}

fn facts(history: &History) -> Vec<[Cell; 2]> {
    let mut facts = vec![("tool", history.summary().tool().to_owned())];
    facts.extend(Some(arguments(history)).filter(|_| !history.args().is_null()));
    for (name, value) in history.scope().as_object().into_iter().flatten() {
        facts.push((name, value.as_str().unwrap_or_default().to_owned()));
    }
    facts.extend(history.done_if().map(|line| ("done-if", line.to_owned())));
    facts.extend(history.retry_if().map(|line| ("retry-if", line.to_owned())));
    facts.extend(history.idempotency_key().map(|key| ("key", key.to_owned())));
    match history.result() {
        Value::Null => {}
        output if history.summary().tool() == "command" && output.get("exit_code").is_some() => {
            for stream in ["stdout", "stderr"].into_iter().filter(|stream| output[stream] != "") {
                let text = output[stream].as_str().map_or("(binary)", str::trim_end);
                facts.push((stream, text.to_owned()));
            }
        }
        _ if !history.files().is_empty() => {} // The paths come next, and say it better.
        result => facts.push(("result", result.to_string())),
    }
    let fact = |(name, text)| [cell(FAINT, name), cell(PLAIN, cut(text, MAX_SHOWN_CHARS))];
    let mut rows: Vec<_> = facts.into_iter().map(fact).collect();

    let mut files: Vec<_> = history.files().iter().collect();
    files.sort_by_key(|file| file.mismatch().is_none());
    rows.extend(files.iter().take(MAX_SHOWN_PATHS).map(|file| disk_row(history, file)));
    if let Some(more @ 1..) = files.len().checked_sub(MAX_SHOWN_PATHS) {
        rows.push([cell(FAINT, "disk"), cell(FAINT, format!("and {more} more paths"))]);
    }
    rows
}

fn disk_row(history: &History, file: &PathCheck) -> [Cell; 2] {
    let root = history.scope()["root"].as_str().unwrap_or_default();
    let path = file.path().strip_prefix(root).unwrap_or(file.path()).display();
    let (style, what) = match file.mismatch() {
        None => (PLAIN, "is as this operation left it"),
        Some(MismatchKind::Missing) => (DOUBTFUL, "is missing"),
        Some(MismatchKind::Unexpected) => (DOUBTFUL, "is there again"),
        Some(MismatchKind::Unreadable) => (DOUBTFUL, "cannot be examined"),
        Some(_) => (DOUBTFUL, "has changed since"),
    };
    [cell(FAINT, "disk"), cell(style, format!("{path} {what}"))]
}

fn timeline(events: &[TimelineEvent]) -> Vec<[Cell; 4]> {
    let mut rows = Vec::new();
    for run in events.chunk_by(|a, b| a.name() == "replayed" && b.name() == "replayed") {
        let omitted = run.len().saturating_sub(2 * REPLAYS_AT_EACH_END);
        if omitted < 2 {
            rows.extend(run.iter().map(event_row));
            continue;
        }
        rows.extend(run[..REPLAYS_AT_EACH_END].iter().map(event_row));
        rows.push(["", "", "…", &format!("{omitted} more replays")].map(|it| cell(FAINT, it)));
        rows.extend(run[REPLAYS_AT_EACH_END + omitted..].iter().map(event_row));
    }
    rows
}

fn event_row(event: &TimelineEvent) -> [Cell; 4] {
    [
        cell(PLAIN, to_the_millisecond(event.at())),
        cell(FAINT, format!("{:>7}", format!("+{}", length_of(event.elapsed())))),
        cell(style_of_event(event), event.name()),
        cell(PLAIN, told(event)),
    ]
}

fn suggest_next(globals: &Globals, history: &History) {
    let summary = history.summary();
    let hint = |command: String, what| eprint_line(format_args!("hint: `{command}` {what}"));
    if history.is_recoverable() {
        hint(globals.suggest_bare("recover"), "settles it, as far as the evidence allows");
    }
    match (summary.status(), history.question()) {
        (Status::Unknown, _) => globals.suggest_resolving(summary.id(), summary.attempts()),
        (Status::AwaitingApproval, Some(question)) => globals.suggest_answering(question),
        (Status::Approved, _) => hint(globals.suggest("resume", summary.id(), "", ""), "runs it"),
        _ => {}
    }
    if let Some(file) = history.files().iter().find(|file| file.mismatch().is_some()) {
        let flags = format!("inspect --path {} --diff", quoted(&file.path().to_string_lossy()));
        hint(globals.suggest_bare(&flags), "shows what has been done to it since");
    }
}
