//! Several callers of one operation, timeouts and aborts.

use std::io::{self, Write};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;

use action_journal::{AbortSignal, Answer, EffectError, Policy, Reconciler, Resolution, Verdict};

use crate::support::{PATIENT, World, is_fresh, is_replay, op};

#[test]
fn threads_on_one_id_have_one_effect_and_all_get_its_result() {
    let world = World::new();
    let (handles, start) = ([world.open(), world.open()], Barrier::new(32));
    let fresh = std::thread::scope(|scope| {
        let call = |journal| {
            start.wait();
            let outcome = world.run(journal, op("a").wait(PATIENT));
            assert_eq!(outcome.name(), "done");
            is_fresh(&outcome)
        };
        let callers: Vec<_> =
            handles.iter().cycle().take(32).map(|j| scope.spawn(move || call(j))).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).filter(|fresh| *fresh).count()
    });
    assert_eq!((fresh, world.effects().len()), (1, 1));
}

#[test]
fn timeout_ends_the_wait_and_not_the_attempt() {
    let world = World::new();
    let journal = world.open();
    let ((release, released), inside) = (mpsc::channel(), world.clone());
    let first = journal.run_with_timeout(op("a"), Duration::from_millis(10), move |_| {
        inside.act(released.recv()?)
    });
    assert_eq!(first.unwrap().name(), "in_progress");
    assert_eq!(world.run(&journal, op("a").wait(Duration::from_millis(30))).name(), "in_progress");

    let abort = AbortSignal::new();
    abort.abort();
    assert_eq!(
        world.run(&journal, op("a").wait(Duration::MAX).abort_on(&abort)).name(),
        "in_progress"
    );

    release.send("late").unwrap();
    assert!(is_replay(&world.run(&journal, op("a").wait(PATIENT))));
    assert_eq!(world.effects(), ["late"]);
}

#[test]
fn effect_may_use_the_journal_and_meets_its_own_id_as_in_progress() {
    let world = World::new();
    let journal = world.open();
    let outer = journal.run(op("outer"), |_| {
        Ok([op("inner"), op("outer")].map(|op| world.run(&journal, op).name().to_owned()))
    });
    assert!(outer.unwrap().message().ends_with(r#"["done","in_progress"]"#));
    assert_eq!(world.effects(), ["inner"]);
}

#[test]
fn abort_cancels_before_the_effect_and_after_that_the_effect_decides() {
    let world = World::new();
    let journal = world.open();
    let abort = AbortSignal::new();
    let finishes_anyway = journal.run(op("a").abort_on(&abort), |attempt| {
        abort.abort();
        if attempt.is_aborted() {
            world.act("a")
        } else {
            Err(EffectError::not_applied("no abort seen"))
        }
    });
    assert!(is_fresh(&finishes_anyway.unwrap()));
    assert_eq!(world.run(&journal, op("b").abort_on(&abort)).name(), "cancelled");
    assert_eq!(world.effects(), ["a"]);
    assert!(is_fresh(&world.run(&journal, op("b"))));
    assert_eq!(world.story("b"), "intent cancelled intent authorized executing done");
}

#[test]
fn forwarded_signal_reaches_every_command_that_shares_it() {
    let (world, abort) = (World::new(), AbortSignal::new());
    let journal = world.open();
    let run = |id: &str| {
        let command =
            action_journal::Command::new(["sh", "-c", "echo x >> effects; exec sleep 20"])
                .current_dir(&world.dir);
        journal
            .run_command(action_journal::Operation::command(id, command).unwrap().abort_on(&abort))
            .unwrap()
            .name()
    };
    std::thread::scope(|scope| {
        let callers = ["a", "b", "c"].map(|id| scope.spawn(move || run(id)));
        while world.effects().len() < 3 {
            std::thread::sleep(Duration::from_millis(5));
        }
        abort.forward(libc::SIGTERM);
        assert_eq!(callers.map(|caller| caller.join().unwrap()), ["unknown"; 3]);
    });
}

/// Stops a thread at its first log message. The journal writes one while it holds an operation.
struct Stall(mpsc::Sender<()>, Arc<Mutex<mpsc::Receiver<()>>>);

impl Write for Stall {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let _ = self.0.send(());
        let _ = self.1.lock().unwrap().recv();
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn answer_is_recorded_while_another_caller_holds_the_operation() {
    for (answer, end, effects) in [(Answer::approve(), "done", 1), (Answer::deny(), "denied", 0)] {
        let world = World::new();
        let journal = world.open();
        let asks = |user: &str| op("a").policy(&Policy::new()).user(user);
        std::thread::scope(|scope| {
            let ((stalls, has_stalled), (release, released)) = (mpsc::channel(), mpsc::channel());
            let released = Arc::new(Mutex::new(released));
            let log = tracing_subscriber::fmt()
                .with_writer(move || Stall(stalls.clone(), released.clone()));
            scope.spawn(|| {
                tracing::subscriber::with_default(log.finish(), || world.run(&journal, asks("ann")))
            });
            has_stalled.recv().unwrap();
            world.open().answer("a", answer).unwrap();
            drop(release);
        });
        assert_eq!(
            (world.run(&journal, asks("ann")).name(), world.effects().len()),
            (end, effects)
        );
    }
}

#[test]
fn persons_word_is_recorded_while_a_reconciler_looks_and_outranks_what_it_finds() {
    let world = World::new();
    let journal = world.open();
    world.run_into_doubt(&journal, op("a"));
    let other = world.open();
    let slow = Reconciler::new(Duration::ZERO, move |_| {
        other.resolve("a", Resolution::done("it is on the statement"))?;
        Ok(Verdict::<()>::NotApplied)
    });
    assert!(is_replay(&world.run(&journal, op("a").reconciler(slow))));
    assert_eq!(world.effects(), ["a"]);
}
