//! A decision against 1,000 rules, as a ratio to one disk sync in the same run. The target is 1.

use std::error::Error;
use std::os::unix::fs::FileExt as _;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use action_journal::{Operation, Permission, Policy};

const RULES: usize = 1000;
const ROUNDS: usize = 1001;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    // Not the system's temporary folder, which may be in memory.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let policy = Policy::parse(&(0..RULES).map(rule).collect::<String>())?;
    let file = std::fs::File::create(dir.path().join("log"))?;
    file.write_all_at(&[0; 4096], 0)?;
    file.sync_all()?;
    let sync = median(|| file.write_all_at(&[1; 512], 0).and_then(|()| file.sync_data()).unwrap());
    println!("{:<12}{sync:>10.1?}", "fdatasync");

    let mut is_met = true;
    for (name, tool, args) in [
        ("file", "write_file", r#"{"path": "src/part998/a.rs", "content": ""}"#),
        ("arguments", "refund", r#"{"order": "shop999-17", "cents": 50}"#),
        ("command", "command", r#"{"argv": ["git", "task996", "-v"]}"#),
        ("shell line", "command", r#"{"argv": ["sh", "-c", "git task0 && git task996 'a b'"]}"#),
    ] {
        let call = Operation::tool_call("bench", dir.path(), tool, args)?;
        let journal = dir.path().join("journal");
        let time = median(|| {
            assert_eq!(call.explain(&policy, &journal).unwrap().permission(), Permission::Allow);
        });
        println!("{name:<12}{time:>10.1?}  {:.2} of a sync", time.div_duration_f64(sync));
        is_met &= time <= sync;
    }
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn rule(n: usize) -> String {
    let (decision, when) = match n % 4 {
        0 => ("allow", format!("command = 'git task{n} *'")),
        1 => ("deny", format!("command = 'tool{n} * --force'")),
        2 => ("allow", format!("tool = '*_file'\npath = 'src/part{n}/**/*.rs'")),
        _ => ("allow", format!("tool = 'refund'\nargs = {{ '/order' = 'shop{n}-*' }}")),
    };
    format!("[[rule]]\ndecision = '{decision}'\n{when}\n")
}

fn median(mut work: impl FnMut()) -> Duration {
    let mut times = [(); ROUNDS].map(|()| {
        let start = Instant::now();
        work();
        start.elapsed()
    });
    times.sort_unstable();
    times[ROUNDS / 2]
}
