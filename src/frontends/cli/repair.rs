//! `journal repair`

use crate::{Gap, Loss, Repaired};
use anyhow::Result;
use clap::Args;

use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::text::{counted, eprint_line, plain, print_json, print_line};

const AFTER_HELP: &str = "\
Stop the programs that use the journal first. The damaged files are kept. What is known to be done stays
done, and every other operation that the damage could have changed becomes unknown. It exits 6 if
there are such, and 8, having changed nothing, if it needs --accept-loss.

A restored backup starts no new effect until `repair --accept-loss` is run on it. That revokes every
grant, and the programs that use the journal need not stop for it.

Examples:
  journal repair
  journal repair --accept-loss";

/// Make a damaged or restored journal usable again
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Repair {
    /// Go ahead even if operations may have vanished, which would then run again if repeated
    #[arg(long)]
    accept_loss: bool,
}

impl Repair {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let loss = if self.accept_loss { Loss::Accept } else { Loss::Refuse };
        let repaired = globals.options().repair(globals.journal_path()?, loss)?;
        match globals.json {
            true => print_json(&repaired)?,
            false => report(&repaired).iter().try_for_each(|line| print_line(plain(line)))?,
        }
        if repaired.unknown().is_empty() {
            return Ok(Exit::Done);
        }
        let inspect = globals.suggest_bare("inspect");
        eprint_line(format_args!("hint: `{inspect}` shows how to resolve each unknown operation"));
        Ok(Exit::Unknown)
    }
}

pub(crate) fn describe(gap: &Gap) -> String {
    match gap.is_blind() {
        true => {
            format!("What lay {gap} is lost, and may have held operations that are now forgotten.")
        }
        false => format!("What lay {gap} is lost, and the index named the operations in it."),
    }
}

fn report(repaired: &Repaired) -> Vec<String> {
    let headlines = [
        (repaired.was_damaged(), "The journal is repaired."),
        (
            repaired.was_restored(),
            "The backup is now a working journal, and new effects may start.",
        ),
    ];
    let mut lines = Vec::from_iter(headlines.iter().filter(|it| it.0).map(|it| it.1.to_owned()));
    if lines.is_empty() {
        return vec!["The journal is sound, and nothing was changed.".to_owned()];
    }
    lines.extend(repaired.gaps().iter().map(describe));
    lines.extend(
        repaired.kept().iter().map(|path| format!("Kept the damaged file as {}", path.display())),
    );
    for (ids, kind, what) in [
        (repaired.done(), "operation", "Still done, with part of the story lost"),
        (repaired.unknown(), "operation", "Now unknown"),
        (repaired.revoked_grants(), "grant", "Revoked"),
    ] {
        lines.extend(
            (!ids.is_empty()).then(|| format!("{what}: {}", counted(ids.len() as u64, kind))),
        );
        lines.extend(ids.iter().map(|id| format!("  {id}")));
    }
    lines
}
