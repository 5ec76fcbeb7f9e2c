//! `journal inspect`

mod files;
mod filters;
mod follow;
mod list;
mod overview;
mod page;
mod story;
mod words;

use std::path::PathBuf;

use crate::Error;
use anyhow::Result;
use clap::{Args, ValueHint};

use self::filters::Filters;
use crate::frontends::cli::exit::{Exit, Usage};
use crate::frontends::cli::globals::Globals;

const AFTER_HELP: &str = "\
With no ID and no filter, it shows what needs a person. --session, --agent and --user are filters too.
It changes nothing, runs nothing, and masks secrets.

Examples:
  journal inspect                                 What needs me?
  journal inspect refund:order-17                 What happened to this one?
  journal inspect --grep order-17 --duplicates    Why two refunds?
  journal inspect --path app.conf --diff          What was done to this file?
  journal inspect --session s1 --since 2h         What did that run do?
  journal inspect --since 1d --html report.html   Can I show the team?";

/// Show what needs a person, tell the story of an operation or a file, or search the journal
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Inspect {
    /// The operation whose timeline to show
    #[arg(conflicts_with_all = ["Filters", "all", "path", "html"])]
    id: Option<String>,

    /// List every operation
    #[arg(long)]
    all: bool,

    /// Show what was done to this file or folder, through moves and changes from outside
    #[arg(long, value_name = "P", value_hint = ValueHint::AnyPath, conflicts_with_all = ["html", "follow"])]
    path: Option<PathBuf>,

    /// Show each change to a file as a diff
    #[arg(long)]
    diff: bool,

    /// Print events as they are recorded, from now or from --since
    #[arg(short, long, conflicts_with_all = ["html", "until", "duplicates", "diff"])]
    follow: bool,

    /// Write one web page that needs no other file; `-` is standard output
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,

    #[command(flatten)]
    filters: Filters,
}

/// A view shows all that it can read, and only then tells of damage.
type Damage = Option<Error>;

impl Inspect {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let query = self.filters.query(globals)?;
        if self.html.is_some() && globals.json {
            let message = "--html and --json are two forms of output".to_owned();
            return Err(Usage { message, hint: "give one of them" }.into());
        }
        if self.id.is_some() && query.is_some() {
            let message =
                "--session, --agent and --user choose among operations, and an ID names one";
            return Err(Usage { message: message.to_owned(), hint: "give one or the other" }.into());
        }
        let inspector = globals.inspector()?;
        let is_bare = query.is_none() && !self.all && !self.diff && !globals.json;
        let query = query.unwrap_or_default();

        let damage = if let Some(id) = &self.id {
            return story::show(globals, &inspector, id, self.diff, self.follow);
        } else if let Some(file) = &self.html {
            page::write(globals, &inspector, &query, file)?
        } else if let Some(path) = &self.path {
            files::show(globals, &inspector, &query, path, self.diff)?
        } else if self.follow {
            follow::show(globals, &inspector, inspector.follow(&query)?, None)?
        } else if is_bare {
            overview::show(globals, &inspector)?
        } else {
            let form = list::Form { grouped: self.filters.duplicates, with_diffs: self.diff };
            list::show(globals, &inspector, &query, form)?
        };
        finish(damage)
    }
}

fn finish(damage: Damage) -> Result<Exit> {
    damage.map_or(Ok(Exit::Done), |damage| Err(damage.into()))
}
