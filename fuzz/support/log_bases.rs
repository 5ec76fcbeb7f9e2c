//! Small, sound journals for the fuzzer to damage, and what each must remember.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{EffectError, Journal, OpenOptions, Operation, Outcome, Result};

pub(super) const INDEX: &str = "index/checkpoint";

/// Content by path within the journal.
pub(super) type Files = BTreeMap<PathBuf, Vec<u8>>;

pub(super) struct Base {
    pub(super) files: Files,
    /// The same journal halfway through its life, and before any pruning.
    pub(super) earlier: Files,
    /// The operations whose effect has run or may have.
    pub(super) started: Vec<(String, Told)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Told {
    /// With its result, unless that has been pruned.
    Done(Option<String>),
    NotDone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    LogAlone,
    Indexed,
    Pruned,
    PrunedWithoutIndex,
}

pub(super) fn all(dir: &Path) -> Vec<Base> {
    let kinds = [Kind::LogAlone, Kind::Indexed, Kind::Pruned, Kind::PrunedWithoutIndex];
    kinds.map(|kind| live(dir, kind).expect("the disk works")).into()
}

/// A few records fill a segment, and closing writes no index.
pub(super) fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    let sizes = &mut options.settings.sizes;
    (sizes.first_segment, sizes.largest_segment, sizes.reserve) = (4 << 10, 8 << 10, 512);
    options
}

pub(super) fn operation(id: &str) -> Operation {
    Operation::new(id, "pay", &5000).expect("it is valid")
}

fn live(dir: &Path, kind: Kind) -> Result<Base> {
    restore(dir, &Files::new());
    let (mut first, mut started) = (options(), Vec::new());
    if kind != Kind::LogAlone {
        first.settings.schedule.on_close = 1;
    }
    work(&first.open(dir)?, "early", &mut started)?;
    let (earlier, journal) = (capture(dir), options().open(dir)?);
    if matches!(kind, Kind::Pruned | Kind::PrunedWithoutIndex) {
        assert_eq!(journal.prune(Duration::ZERO)?.operations(), 2);
        for (_, told) in started.iter_mut().filter(|(_, told)| *told != Told::NotDone) {
            *told = Told::Done(None);
        }
    }
    work(&journal, "late", &mut started)?;

    // The copy is what a kill would leave: its last record is the `executing` of an effect that ran.
    let mut files = Files::new();
    let _: Outcome<()> = journal.run(operation("killed"), |_| {
        files = capture(dir);
        Ok(())
    })?;
    started.push(("killed".to_owned(), Told::NotDone));
    if kind == Kind::PrunedWithoutIndex {
        files.remove(Path::new(INDEX));
    }
    Ok(Base { files, earlier, started })
}

/// Forgetting the end of any of these leaves a state in which a call would run the effect.
fn work(journal: &Journal, prefix: &str, started: &mut Vec<(String, Told)>) -> Result<()> {
    let declined = || Err(EffectError::not_applied("declined"));
    let (paid, lost) = (|| Ok(format!("{prefix} receipt")), || Err("no reply".into()));
    for (name, answers) in [
        ("replayed", vec![paid(), paid()]),
        ("retried", vec![declined(), paid()]),
        ("unknown", vec![declined(), lost()]),
    ] {
        let (id, mut told) = (format!("{prefix}:{name}"), Told::NotDone);
        for answer in answers {
            if let Outcome::Done(done) = journal.run(operation(&id), |_| answer)? {
                told = Told::Done(done.into_value());
            }
        }
        started.push((id, told));
    }
    Ok(())
}

fn capture(dir: &Path) -> Files {
    let (mut files, mut folders) = (Files::new(), vec![dir.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).expect("the disk works") {
            let path = entry.expect("the disk works").path();
            if path.is_dir() {
                folders.push(path);
            } else {
                let name = path.strip_prefix(dir).expect("it is inside").to_owned();
                files.insert(name, fs::read(path).expect("the disk works"));
            }
        }
    }
    files
}

/// Makes `dir` hold these files and no others.
pub(super) fn restore(dir: &Path, files: &Files) {
    crate::sys::if_present(fs::remove_dir_all(dir)).expect("the disk works");
    for (name, bytes) in files {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().expect("it is inside")).expect("the disk works");
        fs::write(path, bytes).expect("the disk works");
    }
}
