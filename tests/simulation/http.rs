//! A request must be on record durably before it leaves, or a power cut would hide it.

use super::disk::DataLoss;
use super::effort::seed;
use super::task::Task;
use super::workloads::{PAY, with_journal};
use super::world::World;
use crate::{HttpReply, HttpRequest, Operation};

/// Pays a bank that knows no keys. Returns whether the payment is done.
fn pay(world: &mut World) -> bool {
    let Some(caller) = world.open() else { return false };
    let operation = Operation::new("pay", "pay", &17).unwrap().http([]);
    let outcome = caller.journal.run(operation, |attempt| {
        let (url, body) = ("https://bank.example", Some(&b"17"[..]));
        let request = HttpRequest { method: "POST", url, headers: &[], body };
        let send = attempt.http().unwrap().begin(&request)?.unwrap();
        send.commit()?;
        if caller.process.is_alive() {
            world.bank.pay(&Task::new("pay", PAY), "");
        }
        send.end(&[], &HttpReply::Answered(200, Vec::new()));
        Ok(())
    });
    outcome.is_ok_and(|outcome| outcome.name() == "done")
}

#[test]
fn request_is_not_sent_twice_after_a_power_cut_at_any_io() {
    let (mut done, mut unknown) = (0, 0);
    for killed in with_journal(true, None).kills_in((1, seed()), |world| _ = pay(world)) {
        for cut in [None, Some(DataLoss::LoseAll)] {
            let mut world = killed.after(cut);
            let is_done = pay(&mut world);
            let times = world.bank.times_paid("pay");
            assert!(times == 1 || (times == 0 && !is_done), "paid {times} times after {cut:?}");
            *if is_done { &mut done } else { &mut unknown } += 1;
        }
    }
    assert!(done > 0 && unknown > 0, "{done} were done, and {unknown} unknown");
}
