//! The checks of `journal doctor`: whether the place that a journal is in can keep its promises.

mod disk;
mod finding;
mod permissions;
mod server;

use std::path::Path;

pub(crate) use self::finding::{Finding, Severity};
use super::Inspector;
use crate::error::{ErrorKind, Result};
use crate::journal::OpenOptions;
use crate::store::Location;

/// Runs every check that applies to the journal at `path`. It fails only if `path` makes no sense.
pub(crate) fn examine(options: &OpenOptions, path: &Path) -> Result<Vec<Finding>> {
    let location = Location::of(&*options.disk, path)?;
    let folder = location.folder();
    // A journal that does not exist yet would be made there.
    let nearest = folder.ancestors().find(|it| it.is_dir()).unwrap_or(folder);

    let mut findings = vec![journal(options, path, &location)];
    match location.server_settings() {
        None => {
            findings.push(disk::file_system(nearest, options.settings.allow_remote));
            findings.extend([disk::space(nearest), disk::sync(nearest), disk::locks(nearest)]);
            findings.extend(disk::append_lock(folder));
        }
        Some(settings) => {
            findings.extend(server::findings(settings));
            findings.push(disk::locks(nearest));
        }
    }
    findings.push(permissions::finding(folder, nearest));
    Ok(findings)
}

fn journal(options: &OpenOptions, path: &Path, location: &Location) -> Finding {
    const CHECK: &str = "journal";
    let shown = location.shown().display();
    let open = || -> Result<_> {
        let inspector = Inspector::open(path)?;
        inspector.unsettled()?;
        // Only a writer's rights are checked by a server. A folder's have their own checks.
        if inspector.store.spans_machines() {
            options.clone().create(false).open(path)?;
        }
        Ok((inspector.store.backup_marker()?, inspector.pauses()?))
    };
    match open() {
        Ok((None, pauses)) => match pauses.first() {
            None => Finding::ok(CHECK, format!("{shown} opens")),
            Some(pause) => {
                let hint = pause.import.map_or("run `journal unpause`", |_| "finish the import");
                Finding::warn(CHECK, format!("{shown} opens, but {pause}"), hint)
            }
        },
        Ok((Some(backup), _)) => Finding::fail(
            CHECK,
            format!("{shown} starts no new effect: it is {backup}"),
            "put the original back, or accept the loss with `journal repair --accept-loss`",
        ),
        Err(error) if error.kind() == ErrorKind::NoJournal => {
            Finding::warn(CHECK, error.to_string(), error.hint())
        }
        Err(error) => Finding::of_error(CHECK, &error),
    }
}
