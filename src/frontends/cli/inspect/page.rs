//! Can I show the team?

use std::fs::File;
use std::io::{Read as _, Write as _};
use std::path::Path;

use crate::{Inspector, Query};
use anyhow::Result;

use super::Damage;
use crate::frontends::cli::exit::Usage;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::text::{counted, eprint_line, plain, print_bytes};

pub(super) fn write(
    globals: &Globals,
    inspector: &Inspector,
    query: &Query,
    file: &Path,
) -> Result<Damage> {
    let name = file.display();
    if file != "-" && is_within(file, &globals.journal_path()?) {
        let message = format!("{name} is inside the journal, which inspecting never changes");
        return Err(Usage { message, hint: "name a file somewhere else" }.into());
    }
    if file != "-" && holds_something_else(file) {
        let message = format!("{name} exists, and is not a page of a journal");
        return Err(Usage { message, hint: "name a new file, or remove that one first" }.into());
    }
    let page = inspector.page(query)?;
    if file == "-" {
        print_bytes(page.html().as_bytes())?;
    } else {
        // Like the journal, it is for its owner alone until they say otherwise.
        let opened = crate::sys::create_private_file(file);
        opened.and_then(|mut file| file.write_all(page.html().as_bytes())).map_err(|error| {
            Usage {
                message: format!("cannot write {name}: {error}"),
                hint: "name a file in a folder that exists, and that you may write to",
            }
        })?;
        let operations = counted(page.operations() as u64, "operation");
        eprint_line(format_args!("journal: wrote {operations} to {}", plain(&name.to_string())));
    }
    Ok(page.damage().cloned())
}

fn holds_something_else(file: &Path) -> bool {
    let mut start = Vec::new();
    file.is_file()
        && File::open(file)
            .and_then(|file| file.take(1024).read_to_end(&mut start))
            .is_ok_and(|n| n > 0)
        && !String::from_utf8_lossy(&start).contains("<title>Action journal</title>")
}

fn is_within(file: &Path, folder: &Path) -> bool {
    let file = std::path::absolute(file).unwrap_or_default();
    let real = file.ancestors().find_map(|path| path.canonicalize().ok());
    real.zip(folder.canonicalize().ok()).is_some_and(|(file, folder)| file.starts_with(folder))
}
