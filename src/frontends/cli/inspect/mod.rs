//! `journal inspect`, and `status`, `log` and `show`, which are its views under git's names.

mod check;
mod files;
mod filters;
mod format;
mod list;
mod log;
mod show;
mod status;
mod story;
mod timeline;

use std::fs::File;
use std::io::{Read as _, Write as _};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueHint};

pub(super) use self::filters::Filters;
pub(super) use self::format::call;
pub(crate) use self::log::Log;
pub(crate) use self::show::Show;
pub(crate) use self::status::StatusCommand;
use self::story::Story;
use super::exit::{Exit, usage};
use super::globals::Globals;
use super::output::{counted, eprint_line, plain, print_bytes};
use super::spelling::warn_unless_known;
use crate::sys::existing_path;
use crate::{Inspector, Query};

const AFTER_HELP: &str = "\
With no ID and no filter, it shows the operations that need attention. --session, --agent and
--user also act as filters. Inspecting changes nothing, runs nothing, and masks secrets.

Examples:
  journal inspect                                 What needs me?
  journal inspect --check --tool refund           Does a refund need anyone?
  journal inspect refund:order-17                 What happened to this one?
  journal inspect --grep order-17 --duplicates    Why two refunds?
  journal inspect --path app.conf --diff          What was done to this file?
  journal inspect --session s1 --since 2h         What did that run do?
  journal inspect --never-retried                 What failed, and is still to do?
  journal inspect --since 1d --html report.html   Can I show the team?";

/// Show what needs attention, see the history of an operation or a file, or search
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Inspect {
    /// Show the timeline of the operation with this ID
    #[arg(conflicts_with_all = ["Filters", "all", "path", "html"])]
    id: Option<String>,

    /// List every operation
    #[arg(long)]
    all: bool,

    /// Show the history of this file or folder, including moves and changes made outside the journal
    #[arg(long, value_name = "P", value_hint = ValueHint::AnyPath, conflicts_with_all = ["html", "follow"])]
    path: Option<PathBuf>,

    /// Show each change to a file as a diff
    #[arg(long)]
    diff: bool,

    /// Keep printing events as they are recorded, starting from now or from --since
    #[arg(short, long, conflicts_with_all = ["html", "until", "duplicates", "diff"])]
    follow: bool,

    /// Write a self-contained web page to this file, or to standard output for `-`
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,

    /// Print only the IDs, one a line, as `resolve` and `approve` read them
    #[arg(long, conflicts_with_all = ["id", "path", "diff", "follow", "html", "json"])]
    ids: bool,

    /// List only what needs a person, and exit 6 if anything does
    #[arg(long, conflicts_with_all = ["path", "diff", "follow", "html", "duplicates", "ids"])]
    check: bool,

    #[command(flatten)]
    filters: Filters,
}

impl Inspect {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let query = self.filters.query(globals)?;
        if self.html.is_some() && globals.json {
            return Err(usage("--html and --json are two forms of output", "give one of them"));
        }
        if self.id.is_some() && query.is_some() {
            let message =
                "--session, --agent and --user choose among operations, and an ID names one";
            return Err(usage(message, "give one or the other"));
        }
        let inspector = globals.inspector()?;
        let is_bare = query.is_none() && !self.all && !self.diff && !globals.json;
        let query = query.unwrap_or_default();

        if self.check {
            let exit = check::show(globals, &inspector, &query, self.id.as_deref())?;
            // A mistyped name must not pass in silence for a tool that needs nobody.
            if let (Exit::Done, Some(tool)) = (exit, &self.filters.tool) {
                warn_unless_known(&*inspector.store, tool);
            }
            Ok(exit)
        } else if let Some(id) = &self.id {
            timeline::show(globals, &inspector, id, self.diff, self.follow)
        } else if self.ids {
            list::show_ids(&inspector, &query, is_bare)
        } else if let Some(file) = &self.html {
            write_page(globals, &inspector, &query, file)
        } else if let Some(path) = &self.path {
            files::show(globals, &inspector, &query, path, self.diff)
        } else if self.follow {
            timeline::follow(globals, &inspector, inspector.follow(&query)?, None)
        } else if is_bare {
            list::show_overview(globals, &inspector)
        } else if let Some(story) =
            Story::find(globals, &inspector).filter(|_| !self.filters.duplicates)
        {
            story.show(globals, &inspector, &query, self.diff)
        } else {
            let layout = list::Layout { grouped: self.filters.duplicates, with_diffs: self.diff };
            list::show(globals, &inspector, &query, layout)
        }
    }
}

fn write_page(
    globals: &Globals,
    inspector: &Inspector,
    query: &Query,
    file: &Path,
) -> Result<Exit> {
    let name = file.display();
    if file != "-" && is_within(file, &globals.journal_path()?) {
        let message = format!("{name} is inside the journal, which inspecting never changes");
        return Err(usage(message, "name a file somewhere else"));
    }
    if file != "-" && holds_something_else(file) {
        let message = format!("{name} exists, and is not a page of a journal");
        return Err(usage(message, "name a new file, or remove that one first"));
    }
    let page = inspector.page(query)?;
    if file == "-" {
        print_bytes(page.html().as_bytes())?;
    } else {
        // Like the journal, the page is readable only by its owner.
        let opened = crate::sys::create_private_file(file);
        opened.and_then(|mut file| file.write_all(page.html().as_bytes())).map_err(|error| {
            let hint = "name a file in a folder that exists, and that you may write to";
            usage(format!("cannot write {name}: {error}"), hint)
        })?;
        let operations = counted(page.operations() as u64, "operation");
        eprint_line(format_args!("journal: wrote {operations} to {}", plain(&name.to_string())));
    }
    Exit::unless_damaged(page.damage())
}

fn holds_something_else(file: &Path) -> bool {
    let mut start = Vec::new();
    let mut read = || File::open(file)?.take(1024).read_to_end(&mut start);
    file.is_file()
        && read().is_ok_and(|n| n > 0)
        && !String::from_utf8_lossy(&start).contains("<title>Action journal</title>")
}

fn is_within(file: &Path, folder: &Path) -> bool {
    let file = std::path::absolute(file).unwrap_or_default();
    let real = file.ancestors().find_map(|path| existing_path(path).ok());
    real.zip(existing_path(folder).ok()).is_some_and(|(file, folder)| file.starts_with(folder))
}
