//! The measures of `benches/speed.rs`, which `benches/peers` shares.
//!
//! A disk's speed drifts from one second to the next. So contenders take turns, each round gives a
//! ratio, and the result is the median of those.

mod child;
mod console;
pub(crate) mod contender;
mod effects;
mod filters;
mod floor;
mod growth;
mod machine;
mod mcp;
#[cfg(all(feature = "postgres", target_os = "linux"))]
mod past_memory;
#[cfg(feature = "postgres")]
mod postgres;
mod report;
mod rounds;
mod scans;
mod slow_disk;
mod throughput;
pub(crate) mod workload;
mod workspace;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Parser;
use tempfile::TempDir;

use contender::Contender;

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

type Measure = fn(&Bench) -> Result;

/// Those that share the long history come last, in the order of how much they change it.
const MEASURES: &[(&str, Measure)] = &[
    ("one-caller", throughput::one_caller),
    ("threads", throughput::threads),
    ("tasks", throughput::tasks),
    ("processes", throughput::processes),
    ("replays", throughput::replays),
    ("slow-disk", throughput::slow_disk),
    ("large-values", throughput::large_values),
    ("python", python),
    ("create-file", effects::create_file),
    ("run-true", effects::run_true),
    ("hook-read", workspace::read_only),
    ("hook-shell-small", workspace::small),
    ("hook-shell-large", workspace::large),
    ("mcp", mcp::overhead),
    #[cfg(feature = "postgres")]
    ("postgres", postgres::throughput),
    #[cfg(all(feature = "postgres", target_os = "linux"))]
    ("past-memory", past_memory::measure),
    ("console-folder", console::in_a_folder),
    #[cfg(feature = "postgres")]
    ("console-server", console::in_postgres),
    ("history-size", growth::size),
    ("history-inspect", growth::inspect),
    ("history-filters", filters::first_pages),
    ("history-scans", scans::reading),
    ("history-open", growth::open),
    ("history-recovery", growth::recovery),
    ("history-throughput", growth::throughput),
    ("tenfold", growth::tenfold),
    ("history-prune", scans::pruning),
];

/// These need minutes and gigabytes more, so they run only when they are named.
const ON_REQUEST: [&str; 4] = ["tenfold", "hook-shell-small", "hook-shell-large", "past-memory"];

/// Measures the journal, and prints a Markdown table.
#[derive(Parser)]
#[command(after_help = format!("Measures: {}", names().join(", ")))]
struct Options {
    /// Run only the measures whose names contain one of these
    filters: Vec<String>,
    /// How many turns each contender gets
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How many operations the long history has
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(growth::SHORT..))]
    history: u64,
    /// A folder on the disk to measure [default: target/tmp]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The `journal` binary to measure [default: the one that was built with this]
    #[arg(long)]
    program: Option<PathBuf>,
    /// The last release's `journal` binary, to compare scans with
    #[arg(long)]
    released: Option<PathBuf>,
    /// A Python that has the package and DBOS
    #[arg(long)]
    python: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// What the measures of one run share.
struct Bench {
    options: Options,
    /// The `journal` binary.
    program: PathBuf,
    peers: &'static [Contender],
    long_history: OnceCell<growth::History>,
    released_copy: OnceCell<PathBuf>,
    dir: TempDir,
}

/// Runs the measures that the command line names, in a new folder inside `default_dir`.
pub(crate) fn main(program: &Path, default_dir: &Path, peers: &'static [Contender]) -> Result {
    if let Some(job) = child::Job::of_this_process()? {
        return job.perform(peers);
    }
    workload::check();
    let mut options = Options::parse();
    options.released = options.released.map(std::path::absolute).transpose()?;
    let selects = |filter: &String| names().iter().any(|name| name.contains(filter));
    if let Some(filter) = options.filters.iter().find(|filter| !selects(filter)) {
        return Err(format!("no measure matches `{filter}`: {}", names().join(", ")).into());
    }
    let parent = options.dir.as_deref().unwrap_or(default_dir);
    std::fs::create_dir_all(parent)?;
    let dir = tempfile::tempdir_in(parent.canonicalize()?)?;
    report::head(&machine::describe(dir.path())?, options.rounds);

    let (long_history, released_copy) = Default::default();
    let program = std::path::absolute(options.program.as_deref().unwrap_or(program))?;
    let bench = Bench { options, program, peers, long_history, released_copy, dir };
    let filters = &bench.options.filters;
    for (name, measure) in MEASURES {
        let is_usual = filters.is_empty() && !ON_REQUEST.contains(name);
        if is_usual || filters.iter().any(|filter| name.contains(filter)) {
            measure(&bench).map_err(|error| format!("{name}: {error}"))?;
        }
    }
    Ok(())
}

/// The script prints rows of the same table.
fn python(bench: &Bench) -> Result {
    let Some(python) = &bench.options.python else {
        report::row("Python", "not measured", "", "run this through `scripts/bench`");
        return Ok(());
    };
    let mut command = Command::new(python);
    command.args(["benches/python/speed.py", "--no-head", "--rounds"]);
    command.arg(bench.options.rounds.to_string()).arg("--dir").arg(bench.dir.path());
    if command.status()?.success() { Ok(()) } else { Err(format!("{command:?} failed").into()) }
}

fn names() -> Vec<&'static str> {
    MEASURES.iter().map(|(name, _)| *name).collect()
}

impl Bench {
    /// An empty folder. It stays until the run ends, since freeing its blocks would slow later syncs.
    fn folder(&self) -> Result<PathBuf> {
        Ok(tempfile::tempdir_in(&self.dir)?.keep())
    }

    /// The `journal` binary, out of reach of the user's policy.
    fn command(&self, journal: &Path, args: &[&str]) -> Command {
        self.command_of(&self.program, journal, args)
    }

    fn command_of(&self, program: &Path, journal: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.arg("--journal").arg(journal).args(args);
        command.current_dir(&self.dir).env("XDG_CONFIG_HOME", self.dir.path());
        command
    }
}

/// Runs a program to its end, and discards what it prints unless it fails.
fn succeed(command: &mut Command) -> Result {
    let output = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).output();
    let output = output.map_err(|cause| format!("{command:?}: {cause}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?}: {}: {said}", output.status).into());
    }
    Ok(())
}
