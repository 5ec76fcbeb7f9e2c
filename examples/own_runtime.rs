//! A made-up job runner drives the engine. Its jobs run in other processes, and report back later.

use std::error::Error;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io::Write, time::Duration};

use action_journal::{Effect, Ending, Preparation, PrepareError, Running, Step};
use action_journal::{Journal, Operation, Reconciler, Verdict};

/// Adds a parcel to a list. Its witness is what the list held beforehand.
struct Ship<'a>(&'a Path);

impl Effect for Ship<'_> {
    type Output = ();

    fn prepare(&mut self, preparation: &mut Preparation) -> Result<(), PrepareError> {
        preparation.witness(&fs::read_to_string(self.0).map_err(PrepareError::failed)?)
    }

    fn apply(&mut self, _: &mut Running) -> Ending<()> {
        let list = fs::File::options().append(true).open(self.0);
        list.and_then(|mut list| list.write_all(b"parcel\n")).map_err(Into::into).into()
    }
}

/// The runner's loop. It returns the attempt to start, or `None` if there is nothing to start.
fn submit(journal: &Journal, id: &str, list: &Path) -> Result<Option<Running>, Box<dyn Error>> {
    let reconciler = Reconciler::by_driver(Duration::ZERO);
    let mut call = journal.call(Operation::new(id, "ship", &())?.reconciler(reconciler))?;
    loop {
        call = match call.next_for(&mut Ship(list))? {
            Step::Run(running) => return Ok(Some(running)),
            Step::Reconcile(step) => {
                let now = fs::read_to_string(list)?;
                let verdict = step.inquiry().witness().map(|before| match *before == now {
                    true => Verdict::NotApplied,
                    false => Verdict::Applied(()),
                });
                step.answer(verdict)
            }
            Step::Ask(step) => step.answer(None),
            Step::Wait(step) => step.block(),
            Step::Finished(outcome) => {
                println!("{}", outcome.message());
                return Ok(None);
            }
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let (journal, list) = (Journal::open(dir.path().join("journal"))?, dir.path().join("parcels"));
    fs::write(&list, "")?;

    // The first job is handed to a worker, which acts once its input is closed.
    let running = submit(&journal, "ship:1", &list)?.expect("it is new");
    let script = ["-c", r#"cat && echo parcel >> "$0""#];
    let mut worker = Command::new("sh").args(script).arg(&list).stdin(Stdio::piped()).spawn()?;
    let token = running.detach(worker.id(), Duration::from_secs(60))?;
    assert!(submit(&journal, "ship:1", &list)?.is_none()); // It is in progress.
    assert!(worker.wait()?.success());
    journal.attach(&token)?.succeed(&())?; // Any process that has the token can do this.

    // The second job runs here, but its outcome is lost. The witness shows that it applied.
    drop(Ship(&list).apply(&mut submit(&journal, "ship:2", &list)?.expect("it is new")));

    assert!(submit(&journal, "ship:1", &list)?.is_none());
    assert!(submit(&journal, "ship:2", &list)?.is_none());
    assert_eq!(fs::read_to_string(list)?, "parcel\nparcel\n");
    Ok(())
}
