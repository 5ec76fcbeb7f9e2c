//! The whole recovery table of the file effects, end to end: each effect is killed, somebody changes
//! its file or sweeps its stage away, and recovery must still tell the truth or say `unknown`.

use std::fmt::Write as _;
use std::slice::from_ref;

use super::effort::{on_unix, seed, stride};
use super::outsider::OutsideChange;
use super::tally::Tally;
use super::task::{Step, Task};
use super::workloads::with_journal;
use super::world::World;

/// Each effect, and the path that is changed from outside.
const EFFECTS: [(&str, Step, &str); 6] = [
    ("create", Step::Create("x"), "x"),
    ("replace", Step::Write("a"), "a"),
    ("delete", Step::Delete("a"), "a"),
    ("move from", Step::Move("a", "x"), "a"),
    ("move to", Step::Move("a", "x"), "x"),
    ("append", Step::Append("a"), "a"),
];

/// `a/b` is the verdict with birth times, and without. `-` is a change that finds no file.
const TABLE: &str = "
                        Nothing        Remove         Overwrite      Extend         Replace        Copy
create before           failed         -              failed         -              -              -
create before, swept    unknown        -              unknown        -              -              -
create after            done           unknown        done/unknown   done/unknown   unknown        done
create after, swept     done           unknown        done/unknown   done/unknown   unknown        done
replace before          failed         failed         failed         failed         failed         failed
replace before, swept   unknown        unknown        unknown        unknown        unknown        unknown
replace after           done           done           done           done           done           done
replace after, swept    done           unknown        done/unknown   done/unknown   unknown        done
delete before           failed         unknown        failed/unknown failed/unknown unknown        unknown/failed
delete before, swept    failed         unknown        failed/unknown failed/unknown unknown        unknown/failed
delete after            done           -              done           -              -              -
delete after, swept     unknown        -              unknown        -              -              -
move from before        failed         unknown        failed/unknown failed/unknown unknown        unknown/failed
move from before, swept failed         unknown        failed/unknown failed/unknown unknown        unknown/failed
move from after         done           -              done           -              -              -
move from after, swept  done           -              done           -              -              -
move to before          failed         -              failed         -              -              -
move to before, swept   failed         -              failed         -              -              -
move to after           done           unknown        done/unknown   done/unknown   unknown        done
move to after, swept    done           unknown        done/unknown   done/unknown   unknown        done
append before           failed         unknown        unknown        unknown        unknown        unknown
append before, swept    failed         unknown        unknown        unknown        unknown        unknown
append after            done           unknown        unknown        done           unknown        unknown/done
append after, swept     done           unknown        unknown        done           unknown        unknown/done";

fn outside_changes() -> impl Iterator<Item = Option<OutsideChange>> {
    [None].into_iter().chain(OutsideChange::ALL.map(Some))
}

/// `None` if the effect is halfway, or there is nothing to change.
fn disturbed(
    killed: &World,
    path: &str,
    how: Option<OutsideChange>,
    sweeps: bool,
) -> Option<World> {
    let mut world = killed.copy();
    let is_disturbed =
        world.sync_files_if_idle() && how.is_none_or(|how| world.change_from_outside(path, how));
    if sweeps {
        world.sweep();
    }
    is_disturbed.then_some(world)
}

#[test]
fn verdict_is_true_or_unknown_whatever_is_done_to_the_files_after_a_kill_at_any_io() {
    let mut tally = Tally::default();
    for ((_, step, path), birth_times) in EFFECTS.into_iter().flat_map(|e| [(e, true), (e, false)])
    {
        let tasks = [Task::files(1, &[step])];
        for killed in with_journal(birth_times, None).kills(false, &tasks, (stride(5), seed())) {
            for (how, sweeps) in outside_changes().flat_map(|how| [(how, false), (how, true)]) {
                disturbed(&killed, path, how, sweeps)
                    .into_iter()
                    .for_each(|world| world.finish_trial(&tasks, &mut tally));
            }
        }
    }
    tally.finish(200);
}

/// The worlds just before the effect shows, and just after.
fn around_the_effect(task: &Task, birth_times: bool) -> [World; 2] {
    let start = on_unix(|| with_journal(birth_times, None));
    let killed = start.kills(false, from_ref(task), (1, 0));
    let is_like = |other: &World| {
        let files = other.files();
        move |world: &&World| world.files() == files
    };
    let before = killed.iter().rfind(is_like(&start));
    [before, killed.iter().find(is_like(&killed[killed.len() - 1]))].map(|it| it.unwrap().copy())
}

fn verdict(world: Option<World>) -> String {
    let Some(mut world) = world else { return "-".to_owned() };
    world.open().unwrap().journal.recover().unwrap()[0].state().to_string()
}

#[test]
fn each_row_of_the_table_has_its_verdict() {
    let mut table = format!("\n{:24}", "");
    outside_changes().for_each(|how| {
        write!(table, "{:15}", how.map_or("Nothing".to_owned(), |how| format!("{how:?}"))).unwrap()
    });
    for (name, step, path) in EFFECTS {
        let worlds = [true, false].map(|times| around_the_effect(&Task::files(1, &[step]), times));
        for (moment, when) in ["before", "after"].into_iter().enumerate() {
            for (sweeps, swept) in [(false, ""), (true, ", swept")] {
                table.truncate(table.trim_end().len());
                write!(table, "\n{:24}", format!("{name} {when}{swept}")).unwrap();
                for how in outside_changes() {
                    let each =
                        worlds.iter().map(|it| verdict(disturbed(&it[moment], path, how, sweeps)));
                    let mut verdicts = Vec::from_iter(each);
                    verdicts.dedup();
                    write!(table, "{:15}", verdicts.join("/")).unwrap();
                }
            }
        }
    }
    assert!(table.trim_end() == TABLE, "{table}");
}
