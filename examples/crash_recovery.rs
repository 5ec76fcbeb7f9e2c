//! A child process saves a plan, and is killed before the outcome is recorded. The retry finds the
//! file, and writes nothing.
//!
//!     cargo run --example crash_recovery

use std::error::Error;
use std::io::{BufRead as _, BufReader, ErrorKind};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use action_journal::{Inspector, Journal, Operation, Outcome, Reconciler, Verdict};
use serde_json::json;

const ID: &str = "plan:week-3";
const PLAN: &str = "Review notes 4 and 7 for 30 minutes.\n";

/// Any code can be an effect. This one writes a file by hand, to show a reconciler at work;
/// `FileEffect::create_file` would need none.
fn save_plan(dir: &Path, after_writing: impl FnOnce()) -> Result<Outcome<String>, Box<dyn Error>> {
    let journal = Journal::open(dir.join("journal"))?;
    let (draft, file) = (dir.join("plan.draft"), dir.join("plan.txt"));

    // A local write cannot land after its writer has died, so there is no settle time.
    let look_at = file.clone();
    let find_the_plan =
        Reconciler::new(Duration::ZERO, move |_| match fs::read_to_string(&look_at) {
            Ok(found) if found == PLAN => Ok(Verdict::Applied("plan.txt".to_owned())),
            Ok(_) => Ok(Verdict::Unknown("the file holds something else".to_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Verdict::NotApplied),
            Err(error) => Err(error.into()),
        });

    let operation =
        Operation::new(ID, "save_plan", &json!({ "plan": PLAN }))?.reconciler(find_the_plan);
    Ok(journal.run(operation, |_| {
        fs::write(&draft, PLAN)?;
        fs::File::open(&draft)?.sync_all()?;
        fs::rename(&draft, &file)?;
        fs::File::open(dir)?.sync_all()?;
        after_writing();
        Ok("plan.txt".to_owned())
    })?)
}

fn main() -> Result<(), Box<dyn Error>> {
    if let Some(dir) = env::var_os("CRASH_RECOVERY_CHILD") {
        let _ = save_plan(Path::new(&dir), || {
            println!("the plan is written");
            thread::sleep(Duration::from_secs(60));
        })?;
        return Err("the child should have been killed".into());
    }

    let dir = tempfile::tempdir()?;
    let mut child = Command::new(env::current_exe()?)
        .env("CRASH_RECOVERY_CHILD", dir.path())
        .stdout(Stdio::piped())
        .spawn()?;
    let said = BufReader::new(child.stdout.as_mut().ok_or("no pipe")?).lines().next();
    println!("child: {}", said.ok_or("the child said nothing")??);
    child.kill()?;
    println!("child: {}", child.wait()?);

    let mut writes = 0;
    let outcome = save_plan(dir.path(), || writes += 1)?;
    println!("retry: {}", outcome.message());
    println!("retry: wrote the file {writes} times\n");
    assert!(matches!(outcome, Outcome::Done(done) if done.replayed()));
    assert_eq!((writes, fs::read_to_string(dir.path().join("plan.txt"))?.as_str()), (0, PLAN));

    for event in Inspector::open(dir.path().join("journal"))?.history(ID)?.events() {
        println!("{:<11} {}", event.name(), event.description());
    }
    Ok(())
}
