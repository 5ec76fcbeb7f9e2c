//! Two processes at once, in every order.

use super::effort::{seed, share, stride};
use super::race::{Action, race_every_way};
use super::tally::Tally;
use super::task::Payment::Traceable;
use super::task::{Job, Step, Task};
use super::workloads::{IN_A_BLOB, PAY, aged, of_length, singles, with_journal};
use super::world::{World, settings};

#[test]
fn two_callers_of_one_operation_run_it_once() {
    let mut tally = Tally::default();
    for (start, task) in singles(None) {
        race_every_way(
            &start,
            &[Action::Call(task.clone()), Action::Call(task)],
            &[],
            97,
            &mut tally,
        );
    }
    tally.finish(50);
}

#[test]
fn recovery_leaves_a_live_caller_alone() {
    let mut tally = Tally::default();
    for (start, task) in singles(None) {
        race_every_way(&start, &[Action::Call(task), Action::Recover], &[], 97, &mut tally);
    }
    tally.finish(50);
}

#[test]
fn two_operations_at_once_do_what_one_after_the_other_would() {
    let mut tally = Tally::default();
    let pairs = of_length(2).into_iter().filter(|tasks| !matches!(tasks[1].job, Job::Undo(_)));
    for (tasks, number) in share(pairs.zip(0..), 23) {
        let actions = [0, 1].map(|runner| Action::Call(tasks[runner].clone()));
        race_every_way(&with_journal(number % 2 == 0, None), &actions, &[], 47, &mut tally);
    }
    tally.finish(20);
}

#[test]
fn recovering_twice_at_once_or_beside_a_retry_equals_recovering_once() {
    let mut tally = Tally::default();
    let batch = Task::files(1, &[Step::Write("b"), Step::Delete("dir/c"), Step::Create("new/w")]);
    for task in
        [batch, Task::files(1, &[Step::Append("a")]), Task::new(1, Job::Pay(Traceable, IN_A_BLOB))]
    {
        let killed =
            with_journal(true, None).kills(false, std::slice::from_ref(&task), (stride(5), seed()));
        for (killed, other) in
            killed.iter().zip([Action::Recover, Action::Call(task)].iter().cycle())
        {
            race_every_way(killed, &[Action::Recover, other.clone()], &[], 97, &mut tally);
        }
    }
    tally.finish(20);
}

#[test]
fn two_processes_can_create_the_journal_or_write_its_index_at_once() {
    let mut tally = Tally::default();
    let actions = [1, 2].map(|id| Action::Call(Task::new(id, PAY)));
    race_every_way(&World::new(true, settings(None)), &actions, &[], 5, &mut tally);
    race_every_way(&with_journal(true, Some(3)), &actions, &[], 97, &mut tally);
    tally.finish(20);
}

#[test]
fn reader_takes_no_change_by_a_writer_or_a_prune_for_one_from_outside() {
    let (mut tally, mut start) = (Tally::default(), with_journal(true, None));
    start.run_process(
        false,
        &[Task::files(1, &[Step::Append("a")]), Task::files(2, &[Step::Write("b")])],
    );
    for step in [Step::Append("a"), Step::Move("b", "moved")] {
        let actions = [Action::Inspect, Action::Call(Task::files(3, &[step]))];
        race_every_way(&start, &actions, &[], 3, &mut tally);
    }
    race_every_way(&aged(None), &[Action::Inspect, Action::Prune], &[], 97, &mut tally);
    tally.finish(20);
}
