//! The harness proves itself: with any one sync left out, a search finds a broken promise.
//!
//! The syncs are listed from the source, so a new one fails here until a search needs it. One that
//! no search can be made to need is to be removed.

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use super::disk::omission::{Site, omit, take_seen};
use super::effort::{is_on_windows, on_windows};
use super::{backups, in_place, pruning, repairs, scenes};

/// A search, and the files whose syncs it is tried on.
type Search = (fn(), &'static [&'static str]);

const SEARCHES: &[Search] = &[
    (scenes::long_result_survives_a_power_cut, &["blobs.rs"]),
    (scenes::index_survives_a_power_cut, &["update.rs", "checkpoint.rs"]),
    (scenes::spare_segment_survives_a_power_cut, &["segment.rs"]),
    (scenes::note_of_a_replay_survives_a_power_cut_once_its_handle_has_closed, &["handle.rs"]),
    (scenes::what_is_cut_from_the_log_is_kept_through_a_power_cut, &["segment.rs"]),
    (scenes::file_that_its_maker_never_synced_survives_with_what_was_appended, &["append.rs"]),
    (scenes::batch_that_cannot_go_forward_goes_back_through_any_crash, &["renames.rs"]),
    (
        scenes::batch_is_whole_or_absent_after_a_power_cut_at_any_io,
        &["renames.rs", "stage.rs", "local/mod.rs", "appends.rs", "segment.rs", "writer.rs"],
    ),
    (in_place::change_in_place_survives_a_power_cut, &["in_place.rs"]),
    (scenes::append_is_finished_durably_and_taken_back_durably, &["append.rs"]),
    (
        scenes::journal_whose_creation_was_interrupted_keeps_every_promise,
        &["folder.rs", "locks.rs"],
    ),
    (scenes::crashes_while_a_torn_record_is_being_cut_do_not_damage_the_log, &["writer.rs"]),
    (
        pruning::result_that_was_pruned_does_not_come_back_after_a_power_cut,
        &["rewrite.rs", "segment.rs"],
    ),
    (pruning::index_of_what_a_killed_prune_left_holds_after_a_power_cut, &["segment.rs"]),
    (backups::backup_is_whole_or_no_journal_after_a_crash_at_any_io, &["backup.rs", "segment.rs"]),
    (repairs::index_of_an_earlier_release_does_not_come_back_after_a_power_cut, &["folder.rs"]),
    (repairs::repair_forgets_no_more_for_a_crash_at_any_io, &["folder.rs", "rewrite.rs"]),
];

/// Marks the seam's own syncs, and each function that syncs on behalf of its callers.
const MARKER: &str = "#[cfg_attr(test, track_caller)]";

/// What is not above the seam. Tracking reads the real workspace, so it cannot be simulated. No promise
/// rests on the doctor's probe, or on a watcher's memory, whose loss only repeats a page.
const NOT_SEARCHED: [&str; 6] = [
    "src/inspect/doctor",
    "src/inspect/watch.rs",
    "src/sys/unix",
    "src/sys/windows",
    "src/frontends",
    "src/effects/workspace",
];

#[test]
fn every_sync_is_needed() {
    let (mut reached, mut needed) = (BTreeSet::<Site>::new(), BTreeSet::new());
    for (search, files) in SEARCHES {
        search();
        let seen = take_seen();
        reached.extend(&seen);
        for site in seen {
            let is_tried = files.iter().any(|file| site.0.file().ends_with(file));
            if is_tried && !needed.contains(&site) && finds_broken_promise(*search, site) {
                needed.insert(site);
            }
        }
        take_seen();
    }
    let reached_lines = reached.iter().map(|(at, _)| format!("{}:{}", at.file(), at.line()));
    let unmatched = &BTreeSet::from_iter(reached_lines) ^ &lines_that_sync();
    assert!(unmatched.is_empty(), "either not reached, or not seen in the source: {unmatched:?}");
    let unneeded = Vec::from_iter(reached.difference(&needed));
    assert!(unneeded.is_empty(), "nothing fails without {unneeded:#?}");
    let system = if is_on_windows() { "windows_" } else { "" };
    println!("tally syncs {system}syncs={}", needed.len());
}

/// A replacement goes another way there. `SIMULATION_SYSTEM=windows` tries all the other syncs too.
#[test]
fn syncs_of_a_batch_are_needed_on_windows() {
    on_windows(|| {
        let search = scenes::batch_is_whole_or_absent_after_a_power_cut_at_any_io;
        search();
        let mut sites = take_seen();
        sites.retain(|site| site.0.file().starts_with("src/effects"));
        assert!(sites.len() >= 4, "only {sites:#?}");
        sites.retain(|&site| !finds_broken_promise(search, site));
        assert!(sites.is_empty(), "nothing fails without {sites:#?}");
    });
}

fn finds_broken_promise(search: fn(), without: Site) -> bool {
    omit(Some(without));
    let result = catch_unwind(search);
    omit(None);
    // A search also fails if it had too few I/Os to strike, and that proves nothing.
    result.is_err_and(|panic| {
        panic.downcast_ref::<String>().is_some_and(|it| it.contains("power cut"))
    })
}

/// Each call of a marked function from one that is not marked. It relies on rustfmt's layout.
fn lines_that_sync() -> BTreeSet<String> {
    let (mut marked, mut code) = (BTreeSet::new(), Vec::new());
    for path in sources(Path::new("src")) {
        let text =
            std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(&path)).unwrap();
        let mut lines = text.lines().zip(1..).take_while(|(line, _)| *line != "mod tests {");
        while let Some((line, number)) = lines.next() {
            if let Some(indent) = line.strip_suffix(MARKER) {
                let (signature, _) = lines.find(|(line, _)| line.contains("fn ")).unwrap();
                let (_, name) = signature.split_once("fn ").unwrap();
                let name = name.split(['(', '<']).next().unwrap();
                marked.insert(format!("{}{name}", if indent.is_empty() { "[ (:]" } else { r"\." }));
                if !signature.ends_with(';') {
                    lines.find(|(line, _)| line.strip_prefix(indent) == Some("}"));
                }
            } else {
                let (line, _comment) = line.split_once("//").unwrap_or((line, ""));
                code.push((format!("{}:{number}", path.display()), line.to_owned()));
            }
        }
    }
    let call = format!(r"(\bfn)?({})\(", Vec::from_iter(marked).join("|"));
    let call = regex::bytes::RegexBuilder::new(&call).unicode(false).build().unwrap();
    let syncs =
        |line: &str| call.captures_iter(line.as_bytes()).any(|found| found.get(1).is_none());
    code.into_iter().filter(|(_, line)| syncs(line)).map(|(place, _)| place).collect()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    if NOT_SEARCHED.iter().any(|skipped| path == Path::new(skipped)) {
        return Vec::new();
    }
    match std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)) {
        Ok(dir) => dir.flat_map(|entry| sources(&path.join(entry.unwrap().file_name()))).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.to_owned()))
        }
    }
}
