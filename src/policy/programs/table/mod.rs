//! The table of programs. `program` describes the form of a row.
//!
//! A row that `reads` must list, with `!`, every flag that writes a file, runs a command or changes
//! a setting, in both the GNU and the BSD version. If that list may be incomplete, use `reads_with`.
//! Never give `=` to a flag that may stand alone: it would hide the next word.

mod git;
mod network;
mod packages;
mod services;
mod unix;
mod wrappers;

use super::program::Program;

const TABLES: [&[Program]; 6] = [
    git::PROGRAMS,
    unix::PROGRAMS,
    wrappers::PROGRAMS,
    packages::PROGRAMS,
    network::PROGRAMS,
    services::PROGRAMS,
];

/// The row for a program's file name. Case is ignored, as some file systems ignore it.
pub(super) fn find(name: &str) -> Option<&'static Program> {
    // `python3.12` is `python3`.
    let name = name
        .split_once('.')
        .filter(|(start, _)| matches!(*start, "python3" | "pip3"))
        .map_or(name, |it| it.0);
    let mut rows = TABLES.into_iter().flatten();
    rows.find(|row| row.names.iter().any(|own| own.eq_ignore_ascii_case(name)))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn check<'a>(rows: impl Iterator<Item = &'a Program>) {
        let mut names = HashSet::new();
        for row in rows {
            assert!(row.names.iter().all(|name| names.insert(name)), "{:?}", row.names);
            let mut seen = HashSet::new();
            for spelling in row.flag_specs().flat_map(|spec| spec.spellings()) {
                let is_flag = spelling.starts_with(['-', '+']) && row.flag(spelling).is_some();
                assert!(is_flag && seen.insert(spelling), "{:?} {spelling}", row.names);
            }
            check(row.subcommands.iter());
        }
    }

    #[test]
    fn no_program_or_flag_is_listed_twice() {
        check(TABLES.into_iter().flatten());
    }
}
