//! Work that needs a process of its own: this program, started again with a job.

use std::io::{BufRead as _, BufReader, Write as _};
use std::path::PathBuf;
use std::process::{self, ChildStdout, Command, Stdio};

use action_journal::Journal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::contender::{Contender, Handle, JOURNAL, Sharing, operation};
use super::rounds::Quota;
use super::{Result, growth, mcp, slow_disk, succeed, workload};

const JOB_VARIABLE: &str = "SPEED_JOB";

#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    /// Answers 0 once open. Then spends each quota that it is sent, and answers with the count.
    Serve { contender: String, dir: PathBuf, is_disk_slow: bool },
    /// Makes a history.
    Fill { journal: PathBuf, operations: u64 },
    /// Runs this many new operations, as one caller.
    Work { journal: PathBuf, operations: u64 },
    /// Does the same, then answers 0 from inside one more effect, and stays there.
    Hang { journal: PathBuf, operations: u64 },
    /// Runs its own arguments as a program, and answers with that one's peak of resident bytes.
    Weigh,
    /// Answers each MCP request at once.
    McpServer,
}

pub(super) struct Child {
    process: process::Child,
    answers: BufReader<ChildStdout>,
}

impl Job {
    pub(super) fn of_this_process() -> Result<Option<Self>> {
        Ok(std::env::var(JOB_VARIABLE).ok().map(|job| serde_json::from_str(&job)).transpose()?)
    }

    pub(super) fn command(&self) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("--bench").env(JOB_VARIABLE, serde_json::to_string(self)?);
        Ok(command)
    }

    pub(super) fn perform(self, peers: &[Contender]) -> Result {
        let work =
            |handle: &dyn Handle, quota: Quota| quota.spend(|| handle.run(&workload::new_id()));
        match self {
            Self::Serve { contender, dir, is_disk_slow } => {
                let found = peers.iter().chain([&JOURNAL]).find(|it| it.name == contender);
                let handle =
                    (found.ok_or("no such contender")?.open)(&dir, Sharing::ManyProcesses)?;
                println!("0");
                slow_disk::while_slow(is_disk_slow, || {
                    for quota in std::io::stdin().lines() {
                        println!("{}", work(&*handle, serde_json::from_str(&quota?)?)?.len());
                    }
                    Ok(())
                })?;
            }
            Self::Fill { journal, operations } => growth::fill(&journal, operations)?,
            Self::Work { journal, operations } => {
                work(&Journal::open(journal)?, Quota::of(operations))?;
            }
            Self::Hang { journal, operations } => {
                let journal = Journal::open(journal)?;
                work(&journal, Quota::of(operations))?;
                let _never_seen = journal.run(operation(&workload::new_id())?, |_| {
                    println!("0");
                    Ok(std::io::stdin().lines().count())
                })?;
            }
            Self::McpServer => mcp::serve()?,
            Self::Weigh => {
                // The launcher is `env`, which replaces itself with the program.
                succeed(Command::new("env").args(std::env::args_os().skip(2)))?;
                println!("{}", peak_of_children());
            }
        }
        Ok(())
    }
}

impl Child {
    pub(super) fn start(mut command: Command) -> Result<Self> {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        Ok(Self { process, answers })
    }

    pub(super) fn send(&mut self, message: impl Serialize) -> Result {
        let line = serde_json::to_string(&message)? + "\n";
        Ok(self.process.stdin.as_ref().expect("it is piped").write_all(line.as_bytes())?)
    }

    pub(super) fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        Ok(serde_json::from_str(&line).map_err(|_| "a child process failed")?)
    }

    pub(super) fn kill(mut self) -> Result {
        Ok(self.process.kill()?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Waiting closes its input, which ends every job.
        let _ = self.process.wait();
    }
}

/// The most memory that `command` holds. The kernel starts a process's peak at that of its parent,
/// so a small one is put in between.
pub(super) fn peak_bytes(command: &Command) -> Result<f64> {
    let mut scale = Job::Weigh.command()?;
    for (name, value) in command.get_envs() {
        scale.arg([name, value.unwrap_or_default()].join("=".as_ref()));
    }
    scale.arg(command.get_program()).args(command.get_args());
    scale.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    Child::start(scale)?.answer()
}

#[allow(unsafe_code)]
fn peak_of_children() -> i64 {
    // SAFETY: `getrusage` only fills in the plain struct that it is given.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage), 0);
        usage
    };
    usage.ru_maxrss * 1024
}
