//! The views of events: one operation's timeline, and `--follow`.

use std::io;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::format::{
    arguments, diff_lines, event_text, loss_warnings, short_duration, state_label, style_of,
    style_of_event, to_the_millisecond,
};
use super::list::WithDiff;
use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::output::{
    Cell, DOUBTFUL, FAINT, PLAIN, STRONG, Table, cell, counted, eprint_line, paint, plain,
    print_bytes, print_json, print_line, quoted, reader_is_gone,
};
use crate::frontends::cli::prompt;
use crate::model::{mask_text, shortened};
use crate::sys::Stream as _;
use crate::{
    Error, ErrorKind, Follow, History, Inspector, MismatchKind, PathCheck, Query, Status,
    TimelineEvent, Update,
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
    // Start following first, so that no event falls between the timeline and the updates.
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
        print_history(&history, &diff.unwrap_or_default())?;
        // In a damaged journal the only next step is a repair, and the error says so.
        if history.damage().is_none() {
            suggest_next(globals, &history);
        }
    }
    match updates.filter(|_| history.summary().status() != Status::Settled) {
        Some(updates) => follow(globals, inspector, updates, Some(&history)),
        None => Exit::unless_damaged(history.damage()),
    }
}

/// Prints the error before searching for similar IDs, since the search reads the whole log.
fn suggest_others(globals: &Globals, inspector: &Inspector, id: &str, error: &Error) -> Exit {
    eprint_line(format_args!("error: {}", plain(&error.to_string())));
    loss_warnings(inspector).for_each(|line| eprint_line(format_args!("  {line}")));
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

fn print_history(history: &History, diff: &str) -> Result<()> {
    let summary = history.summary();
    let id = paint(STRONG, summary.id());
    let state = paint(style_of(summary), &state_label(summary));
    let mut counts =
        vec![counted(summary.attempts(), "attempt"), counted(summary.replays(), "replay")];
    counts.extend((summary.conflicts() > 0).then(|| counted(summary.conflicts(), "conflict")));
    print_line(format_args!("{id}: {state}, {}", counts.join(", ")))?;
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
    facts.extend(history.summary().trace_id().map(|trace| ("trace", trace.to_owned())));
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
    let fact = |(name, text): &(_, String)| {
        [cell(FAINT, *name), cell(PLAIN, shortened(text, MAX_SHOWN_CHARS))]
    };
    let mut rows: Vec<_> = facts.iter().map(fact).collect();

    let mut files: Vec<_> = history.files().iter().collect();
    files.sort_by_key(|file| file.mismatch().is_none());
    rows.extend(files.iter().take(MAX_SHOWN_PATHS).map(|file| disk_row(history, file)));
    if let Some(more @ 1..) = files.len().checked_sub(MAX_SHOWN_PATHS) {
        rows.push([cell(FAINT, "disk"), cell(FAINT, format!("and {more} more paths"))]);
    }
    rows.extend(tracked_rows(history));
    rows
}

fn tracked_rows(history: &History) -> Vec<[Cell; 2]> {
    let Some(tracked) = &history.tracked else { return Vec::new() };
    let paths = tracked.paths.iter().take(MAX_SHOWN_PATHS);
    let mut rows: Vec<_> =
        paths.map(|it| [cell(FAINT, it.change.name()), cell(PLAIN, &it.path)]).collect();
    let all = if tracked.is_dropped { tracked.summary.count() } else { tracked.paths.len() as u64 };
    if let more @ 1.. = all.saturating_sub(rows.len() as u64) {
        rows.push([cell(FAINT, ""), cell(FAINT, format!("and {}", counted(more, "more path")))]);
    }
    let dropped = "the journal no longer has the old content, so this cannot be undone";
    let caveats = tracked.summary.caveats().into_iter().map(|it| mask_text(&it));
    let caveats = caveats.chain(tracked.is_dropped.then(|| dropped.to_owned()));
    rows.extend(caveats.map(|text| [cell(FAINT, "undo"), cell(DOUBTFUL, text)]));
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
        cell(FAINT, format!("{:>7}", format!("+{}", short_duration(event.elapsed())))),
        cell(style_of_event(event), event.name()),
        cell(PLAIN, event_text(event)),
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
        (Status::Duplicate, _) => hint(globals.dismissal(summary), "dismisses the duplicate"),
        (Status::AwaitingApproval, Some(question)) => globals.suggest_answering(question),
        (Status::Approved, _) if !history.can_resume() => {
            eprint_line("hint: it runs when the agent or the program makes the same call again")
        }
        (Status::Approved, _) => hint(globals.suggest("resume", summary.id(), "", ""), "runs it"),
        _ => {}
    }
    if let Some(file) = history.files().iter().find(|file| file.mismatch().is_some()) {
        let flags = format!("inspect --path {} --diff", quoted(&file.path().to_string_lossy()));
        hint(globals.suggest_bare(&flags), "shows what has been done to it since");
    }
}

const PAUSE: Duration = Duration::from_millis(200);

/// Prints events as they are recorded. With `only`, it continues that operation's timeline, and
/// stops when the operation is settled.
pub(super) fn follow(
    globals: &Globals,
    inspector: &Inspector,
    mut updates: Follow<'_>,
    only: Option<&History>,
) -> Result<Exit> {
    eprint_line("journal: following the log; Ctrl-C stops");
    let mut table = Table::with_widths([0, 24, "authorized".len(), 0]);
    let mut watched = only.filter(|history| history.summary().status() == Status::Running);
    while !reader_is_gone() {
        let update = match updates.next() {
            Some(Ok(update)) => update,
            Some(Err(error)) => return Err(error.into()),
            // Otherwise `| head -1` would not end until there was another line to write.
            None if io::stdout().wait_until_closed(PAUSE) => break,
            None => {
                // A process that dies writes nothing to the log, so its status is polled.
                if let Some(history) = watched
                    && inspector.history(history.summary().id())?.summary().status()
                        == Status::Interrupted
                {
                    let recover = globals.suggest_bare("recover");
                    eprint_line(format_args!(
                        "journal: its process has died or is out of reach; `{recover}` looks into it"
                    ));
                    watched = None;
                }
                continue;
            }
        };
        if only.is_some_and(|history| !has_new_events(&update, history)) {
            continue;
        }
        watched = only;
        let row = |event: &TimelineEvent| {
            let (at, id) = (to_the_millisecond(event.at()), update.summary().id());
            let name = cell(style_of_event(event), event.name());
            [cell(PLAIN, at), cell(PLAIN, id), name, cell(PLAIN, event_text(event))]
        };
        match globals.json {
            true => print_json(&update)?,
            false => table.print(&update.events().iter().map(row).collect::<Vec<_>>())?,
        }
        if only.is_some() && update.summary().status() == Status::Settled {
            break;
        }
    }
    Ok(Exit::Done)
}

fn has_new_events(update: &Update, history: &History) -> bool {
    let is_shown = |new: &TimelineEvent| {
        history.events().iter().any(|old| (old.at(), old.name()) == (new.at(), new.name()))
    };
    update.summary().id() == history.summary().id() && !update.events().iter().all(is_shown)
}
