//! A damaged log gives the right answer or a refusal. It never forgets an operation.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::choices::Choices;
use super::log_bases::{self, Base, Files, Told, operation, options};
use super::log_edits::{self, MARK};
use crate::{Error, ErrorKind, Inspector, Loss, Outcome, Query, Result};

const MOST_EDITS: usize = 6;

static DIR: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::temp_dir().join(format!("journal-fuzz-{}", std::process::id())));
static BASES: LazyLock<Vec<Base>> = LazyLock::new(|| log_bases::all(&DIR));

/// What can be asked of a damaged journal. Each includes those above it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Duty {
    /// Records were forged with their hashes, so any answer will do, but no panic.
    Survive,
    /// The log's end is gone together with all that vouched for it, or a loss was accepted.
    InventNothing,
    /// After a repair, an outcome may have become unknown.
    RepeatNothing,
    ForgetNothing,
}

/// Reads the input as the choice of a journal and of edits to its files.
pub fn log(input: &[u8]) {
    let mut choices = Choices(input);
    let base = choices.one_of(&BASES);
    // An inspector waits 50 ms to tell damage from an append in progress, so it is asked less often.
    let (is_forged, is_inspected) = (choices.below(4) == 1, choices.below(64) == 1);
    let mut files = base.files.clone();
    for _ in 0..MOST_EDITS {
        if !choices.are_used_up() {
            log_edits::damage(&mut files, base, &mut choices);
        }
    }
    if is_forged {
        log_edits::forge_chain(&mut files);
    }
    let duty = if is_forged { Duty::Survive } else { duty(&base.files, &files) };

    log_bases::restore(&DIR, &files);
    let inspected = if is_inspected { inspect(base, duty) } else { Ok(()) };
    let refusals: Vec<_> =
        [inspected, repeat_all(base, duty)].into_iter().filter_map(Result::err).collect();
    for refusal in &refusals {
        assert!(files != base.files, "a sound journal was refused: {refusal}");
        assert!(duty == Duty::Survive || is_fit(refusal, duty), "{refusal:?}");
    }
    if refusals.iter().any(|refusal| refusal.kind() == ErrorKind::Damaged) {
        log_bases::restore(&DIR, &files);
        if let Err(error) = repair(base, duty) {
            assert!(duty == Duty::Survive || error.kind() == ErrorKind::NewerFormat, "{error:?}");
        }
    }
    log_bases::restore(&DIR, &Files::new());
}

fn repair(base: &Base, duty: Duty) -> Result<()> {
    let most = match options().repair(&*DIR, Loss::Refuse) {
        Err(error) if error.kind() == ErrorKind::LossNotAccepted => {
            options().repair(&*DIR, Loss::Accept).map(|_| Duty::InventNothing)?
        }
        repaired => repaired.map(|_| Duty::RepeatNothing)?,
    };
    repeat_all(base, duty.min(most))
}

fn duty(sound: &Files, damaged: &Files) -> Duty {
    let mark = Path::new(MARK);
    let (segment, last) = log_edits::last_record(sound);
    let has_last_record = damaged.get(segment).and_then(|bytes| bytes.get(last.clone()))
        == Some(&sound[segment][last]);
    match has_last_record || damaged.get(mark) == sound.get(mark) {
        true => Duty::ForgetNothing,
        false => Duty::InventNothing,
    }
}

fn is_fit(refusal: &Error, duty: Duty) -> bool {
    match refusal.kind() {
        // A changed version number reads as a newer format.
        ErrorKind::Damaged | ErrorKind::NewerFormat => true,
        ErrorKind::NoJournal => duty < Duty::ForgetNothing,
        _ => false,
    }
}

fn inspect(base: &Base, duty: Duty) -> Result<()> {
    let inspector = Inspector::open(&*DIR)?;
    let all: Vec<_> = inspector.operations(&Query::new()).collect();
    let listed = all.into_iter().collect::<Result<Vec<_>>>()?;
    for (id, _) in &base.started {
        let is_listed = listed.iter().any(|summary| summary.id() == id);
        assert!(is_listed || duty < Duty::ForgetNothing, "{id} is left out without a word");
    }
    Ok(())
}

fn repeat_all(base: &Base, duty: Duty) -> Result<()> {
    let journal = options().open(&*DIR)?;
    let mut refusal = Ok(());
    for (id, told) in base.started.iter().rev() {
        let mut has_run = false;
        let outcome = journal.run(operation(id), |_| {
            has_run = true;
            Ok("a second receipt".to_owned())
        });
        assert!(!has_run || duty < Duty::RepeatNothing, "{id} ran again");
        let may_know_less = duty < Duty::ForgetNothing;
        let is_true = match (outcome, told) {
            (Err(error), _) => {
                refusal = Err(error);
                continue;
            }
            // A log from before the pruning still has the result.
            (Ok(Outcome::Done(_)), Told::Done(None)) => true,
            (Ok(Outcome::Done(done)), Told::Done(Some(result))) => {
                done.value().map_or(may_know_less, |value| value == result)
            }
            (Ok(Outcome::Unknown(_)), Told::NotDone) => true,
            (Ok(Outcome::Unknown(_)), Told::Done(_)) => may_know_less,
            (Ok(_), _) => false,
        };
        assert!(is_true || has_run || duty == Duty::Survive, "{id} is no longer {told:?}");
    }
    refusal
}
