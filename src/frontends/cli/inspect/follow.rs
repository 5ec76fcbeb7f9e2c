//! Events as they are recorded.

use std::io;
use std::time::Duration;

use crate::{Follow, History, Inspector, Status, TimelineEvent, Update};
use anyhow::Result;

use super::Damage;
use super::words::{style_of_event, to_the_millisecond, told};
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::paint::PLAIN;
use crate::frontends::cli::table::{Table, cell};
use crate::frontends::cli::text::{eprint_line, print_json, reader_is_gone};
use crate::sys::Stream as _;

const PAUSE: Duration = Duration::from_millis(200);

/// With `only`, it goes on from that timeline, and ends when the operation is settled.
pub(super) fn show(
    globals: &Globals,
    inspector: &Inspector,
    mut updates: Follow<'_>,
    only: Option<&History>,
) -> Result<Damage> {
    eprint_line("journal: following the log; Ctrl-C stops");
    let mut table = Table::with_widths([0, 24, "authorized".len(), 0]);
    let mut watched = only.filter(|history| history.summary().status() == Status::Running);
    while !reader_is_gone() {
        let update = match updates.next() {
            Some(Ok(update)) => update,
            Some(Err(error)) => return Ok(Some(error)),
            // Otherwise `| head -1` would not end until there was another line to write.
            None if io::stdout().wait_until_closed(PAUSE) => break,
            None => {
                // A death leaves nothing in the log.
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
        if only.is_some_and(|history| !is_news(&update, history)) {
            continue;
        }
        watched = only;
        let row = |event: &TimelineEvent| {
            let (at, id) = (to_the_millisecond(event.at()), update.summary().id());
            let name = cell(style_of_event(event), event.name());
            [cell(PLAIN, at), cell(PLAIN, id), name, cell(PLAIN, told(event))]
        };
        match globals.json {
            true => print_json(&update)?,
            false => table.print(&update.events().iter().map(row).collect::<Vec<_>>())?,
        }
        if only.is_some() && update.summary().status() == Status::Settled {
            break;
        }
    }
    Ok(None)
}

fn is_news(update: &Update, history: &History) -> bool {
    let is_told = |new: &TimelineEvent| {
        history.events().iter().any(|old| (old.at(), old.name()) == (new.at(), new.name()))
    };
    update.summary().id() == history.summary().id() && !update.events().iter().all(is_told)
}
