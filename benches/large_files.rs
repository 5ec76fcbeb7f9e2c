//! What the file tools need for a 1 GiB file: `cargo bench --bench large_files`.
//!
//! Each step runs in a process of its own, so that the peak is that step's alone. It needs 4 GiB
//! free in the temporary folder, and Linux, whose `/proc` gives the figures.

use std::error::Error;
use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use action_journal::{FileEffect, Inspector, Journal, Operation};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const FILE_BYTES: u64 = 1 << 30;
const MAX_RESIDENT_KIB: u64 = 64 << 10;
/// Covers opening the journal too.
const MAX_APPEND_READ_BYTES: u64 = 4 << 20;

const STEPS: [&str; 9] = [
    "append",
    "undo append",
    "edit",
    "undo edit",
    "move",
    "verify",
    "undo move",
    "delete",
    "undo delete",
];

fn main() -> Result {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, step, dir] if flag == "--step" => measure(step, Path::new(dir)),
        // `cargo test --all-targets` runs this program too, without the flag.
        args if cfg!(target_os = "linux") && args.iter().any(|arg| arg == "--bench") => run_all(),
        _ => Ok(()),
    }
}

fn run_all() -> Result {
    let dir = tempfile::tempdir()?;
    let large = dir.path().join("root/large");
    fs::create_dir(dir.path().join("root"))?;
    let mut content = b"needle".chain(io::repeat(b'x')).take(FILE_BYTES);
    io::copy(&mut content, &mut fs::File::create(&large)?)?;
    let hash = || -> Result<_> {
        Ok(blake3::Hasher::new().update_reader(fs::File::open(&large)?)?.finalize())
    };
    let before = hash()?;

    println!("{:<12} {:>10} {:>14} {:>8}", "step", "peak MiB", "bytes read", "seconds");
    for step in STEPS {
        let mut child = Command::new(std::env::current_exe()?);
        assert!(child.args(["--step", step]).arg(dir.path()).status()?.success(), "{step}");
    }
    assert_eq!(hash()?, before);
    Ok(())
}

fn measure(step: &str, dir: &Path) -> Result {
    let (start, read_before) = (Instant::now(), figure("io", "rchar:")?);
    perform(step, dir)?;
    let (peak, read) = (figure("status", "VmHWM:")?, figure("io", "rchar:")? - read_before);
    let (mebibytes, seconds) = (peak as f64 / 1024.0, start.elapsed().as_secs_f64());
    println!("{step:<12} {mebibytes:>10.1} {read:>14} {seconds:>8.2}");
    assert!(peak < MAX_RESIDENT_KIB, "{step} takes too much memory");
    assert!(step != "append" || read < MAX_APPEND_READ_BYTES, "an append reads too much");
    Ok(())
}

fn perform(step: &str, dir: &Path) -> Result {
    if step == "verify" {
        let found = Inspector::open(dir.join("journal"))?.verify()?;
        assert!(found.paths() > 0 && found.mismatches().is_empty(), "{found:?}");
        return Ok(());
    }
    let journal = Journal::open(dir.join("journal"))?;
    let run = |effect| journal.run_files(Operation::files(step, dir.join("root"), effect)?);
    let outcome = match step {
        "append" => run(FileEffect::append_file("large", "one more line\n")),
        "edit" => run(FileEffect::edit_file("large", "needle", "pin")),
        "move" => run(FileEffect::move_file("large", "moved")),
        "delete" => run(FileEffect::delete_file("large")),
        undo => journal.undo(Operation::undo(undo.trim_start_matches("undo "))?),
    }?;
    assert_eq!(outcome.name(), "done", "{}", outcome.message());
    Ok(())
}

/// The number after `label` in a file of `/proc/self`.
fn figure(file: &str, label: &str) -> Result<u64> {
    let text = fs::read_to_string(format!("/proc/self/{file}"))?;
    let mut words = text.split_whitespace().skip_while(|word| *word != label);
    Ok(words.nth(1).ok_or("no such figure")?.parse()?)
}
