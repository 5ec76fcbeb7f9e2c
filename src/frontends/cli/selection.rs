//! Which operations `resolve`, `approve`, `deny` and `cancel` are about: one, a list, or a search.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::exit::usage;
use super::globals::{Globals, read_stdin};
use super::id_list::{self, Listed};
use super::inspect::Filters;
use crate::{Inspector, Query, Status, sys};

pub(crate) const HELP: &str = "\
In place of an ID, give the filters of `journal inspect`, or `-` for a list on standard input. It
then shows what it would do, and asks. An operation that has changed since it was shown is skipped,
and the exit code is 1. Among filters, --user selects as it does for `inspect`; --by names you.";

/// The program before this one in a pipeline may be slow, but a pipe may also stay open for good.
const FIRST_BYTE_LIMIT: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(next_help_heading = "Several operations")]
pub(crate) struct Selection {
    /// Select every operation that is waiting for this
    #[arg(long)]
    all: bool,

    /// Show what would be done, and record nothing
    #[arg(long)]
    pub(crate) dry_run: bool,

    /// Do not ask for confirmation
    #[arg(short, long)]
    pub(crate) yes: bool,

    /// The person to put on record [default: --user unless it selects, else $USER]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    by: Option<String>,

    #[command(flatten)]
    filters: Filters,
}

pub(crate) enum Chosen {
    One(Listed),
    /// The list on standard input, and any filters that its operations must match.
    List(Option<Query>),
    Search(Query),
}

impl Selection {
    /// `id` is the operand, if one was given.
    pub(crate) fn choose(&self, globals: &Globals, id: Option<&str>) -> Result<Chosen> {
        // Beside an ID or a list, `--user` says who is acting.
        let query = self.filters.query_for_user(globals, None)?;
        match (id, query) {
            (Some("-"), query) => Ok(Chosen::List(query)),
            (Some(id), None) if !self.all => Ok(Chosen::One(Listed::of(id))),
            (Some(_), _) => {
                let message = "an ID names one operation, so it does not take --session, --agent, \
                               --all or a filter, which choose among them";
                Err(usage(message, "give one or the other"))
            }
            (None, None) if !self.all && sys::stdin_is_device() => {
                let hint =
                    "give an ID, a filter such as `--tool T`, `--all`, or a list on standard input";
                Err(usage("no operation is named", hint))
            }
            (None, None) if !self.all => Ok(Chosen::List(None)),
            // Going by the filters alone would reach further than the person may mean.
            (None, _) if sys::stdin_may_hold_input(FIRST_BYTE_LIMIT) => {
                let hint = "add `-` to take only what is on the list, or `</dev/null` to ignore it";
                Err(usage("there are filters, and there is input that may be a list", hint))
            }
            (None, _) => Ok(Chosen::Search(self.filters.query(globals)?.unwrap_or_default())),
        }
    }

    /// The person to put on record.
    pub(crate) fn person(&self, globals: &Globals, chosen: &Chosen) -> String {
        self.by.clone().unwrap_or_else(|| match chosen {
            Chosen::Search(_) => super::prompt::login_name(),
            Chosen::One(_) | Chosen::List(_) => globals.user(),
        })
    }

    /// Unless it names states, a search finds only the operations with a status in `waiting`.
    pub(crate) fn find(
        &self,
        inspector: &Inspector,
        chosen: &Chosen,
        waiting: &[Status],
    ) -> Result<Vec<Listed>> {
        let search = |query: &Query| inspector.operations(query).collect::<crate::Result<Vec<_>>>();
        let found = match chosen {
            Chosen::One(one) => return Ok(vec![one.clone()]),
            Chosen::List(None) => return id_list::parse(&read_stdin()?),
            Chosen::List(Some(query)) => {
                let (mut listed, matching) = (id_list::parse(&read_stdin()?)?, search(query)?);
                let ids = HashSet::<&str>::from_iter(matching.iter().map(|it| it.id()));
                listed.iter_mut().for_each(|one| one.is_filtered_out = !ids.contains(&*one.id));
                return Ok(listed);
            }
            Chosen::Search(query) if self.filters.names_states() => search(query)?,
            Chosen::Search(query) => {
                let mut found = if self.filters.duplicates {
                    search(query)?
                } else {
                    inspector.inbox(query)?
                };
                found.retain(|summary| waiting.contains(&summary.status()));
                found
            }
        };
        Ok(found.iter().map(|summary| Listed::of(summary.id())).collect())
    }
}
