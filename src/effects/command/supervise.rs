//! Starts a program in a process group of its own, and supervises it until it ends.

use std::io::{self, IsTerminal as _, Write as _};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::output::{CommandOutput, OutputForwarder, POLL_INTERVAL, capture};
use crate::effects::{AbortSignal, Deadline};
use crate::model::{Bytes, Liveness};
use crate::sys::{
    self, ChildId, ChildStatus, Console, Descriptor, ProcessTree, Stream as _, Terminal,
    TreeOptions, Watchdog,
};

#[derive(Clone, Debug)]
pub(crate) enum Input {
    Nothing,
    /// Nothing, and no terminal to open either, so that the program cannot prompt.
    NoTerminal,
    Inherit,
    Bytes(Arc<[u8]>),
}

impl Input {
    /// Whether the program would have something to read that is not typed at a terminal.
    pub(crate) fn is_waiting(&self) -> bool {
        match self {
            Self::Nothing | Self::NoTerminal => false,
            Self::Bytes(_) => true,
            Self::Inherit => !io::stdin().is_terminal() && io::stdin().bytes_available() > Some(0),
        }
    }

    /// Whether the input is inherited, is empty, and has no writer left.
    fn has_ended(&self) -> bool {
        matches!(self, Self::Inherit) && io::stdin().is_at_end()
    }
}

/// What is needed to start a program.
pub(crate) struct Launch<'a> {
    pub(crate) argv: &'a [String],
    pub(crate) cwd: &'a Path,
    pub(crate) environment: &'a [(&'a str, &'a str)],
    pub(crate) attempt: Uuid,
    pub(crate) input: &'a Input,
    pub(crate) echo: bool,
    pub(crate) timeout: Option<Duration>,
    /// When the program is killed, whatever becomes of this process.
    pub(crate) kill_at: Option<Deadline>,
    /// A lock for every process of the tree to hold.
    pub(crate) inherit: Option<Descriptor<'a>>,
}

#[must_use]
pub(crate) struct Child {
    process: std::process::Child,
    pub(crate) tree: ProcessTree,
    terminal: Option<Terminal>,
    output: Option<(io::PipeReader, io::PipeReader)>,
    /// Closing this pipe tells the threads that read the output to stop.
    stop: Option<(io::PipeReader, io::PipeWriter)>,
    input: Input,
    input_had_ended: bool,
    echo: bool,
    deadline: Option<Instant>,
    /// The end of its longest run, at which it is killed without a grace period.
    kill_at: Option<Deadline>,
    watchdog: Option<Watchdog>,
}

impl Launch<'_> {
    /// An error means that the program never ran.
    pub(crate) fn spawn(&self) -> io::Result<Child> {
        let search = self.environment.iter().rfind(|(name, _)| *name == "PATH").map(|it| it.1);
        let mut command = sys::new_command(self.argv, self.cwd, search)?;
        command.envs(self.environment.iter().copied()).env("PWD", self.cwd);
        let ((stdout, to_stdout), (stderr, to_stderr)) = (sys::output_pipe()?, sys::output_pipe()?);
        command.stdout(to_stdout).stderr(to_stderr).stdin(match self.input {
            Input::Nothing | Input::NoTerminal => Stdio::null(),
            Input::Inherit => Stdio::inherit(),
            Input::Bytes(_) => Stdio::piped(),
        });
        let (stop, input_had_ended) = (Some(io::pipe()?), self.input.has_ended());
        let options = TreeOptions {
            attempt: self.attempt,
            console: match self.input {
                Input::NoTerminal => Console::Hidden,
                Input::Nothing | Input::Bytes(_) => Console::Background,
                Input::Inherit => Console::Shared,
            },
            lock: self.inherit,
            is_watched: self.kill_at.is_some(),
        };
        let (process, tree) = sys::spawn_tree(command, &options)?;
        let terminal =
            matches!(self.input, Input::Inherit).then(|| Terminal::share_with(&tree)).flatten();
        let deadline = self.timeout.and_then(|limit| Instant::now().checked_add(limit));
        let (input, echo) = (self.input.clone(), self.echo);
        let kill_at = self.kill_at;
        let watchdog = kill_at.and_then(|at| {
            let warn = |error: &io::Error| tracing::warn!(%error, "only this process enforces the longest run");
            Watchdog::start(&tree, at.time_left()).inspect_err(warn).ok()
        });
        Ok(Child {
            process,
            tree,
            terminal,
            output: Some((stdout, stderr)),
            stop,
            input,
            input_had_ended,
            echo,
            deadline,
            kill_at,
            watchdog,
        })
    }
}

impl Child {
    /// Waits for the program itself. It does not wait for processes that the program leaves running.
    pub(crate) fn wait(
        mut self,
        abort: &AbortSignal,
        forwarder: &mut OutputForwarder,
    ) -> CommandOutput {
        if let (Some(mut pipe), Input::Bytes(input)) =
            (self.process.stdin.take(), self.input.clone())
        {
            // The thread is never joined, since a leftover process may hold the pipe without reading.
            std::thread::spawn(move || pipe.write_all(&input));
        }
        let (stdout, stderr) = self.output.take().expect("it is waited for once");
        let (stop, stopper) = self.stop.take().expect("it is waited for once");
        let child = ChildId::of(&self.process);
        let to_stdout = self.echo.then(|| forwarder.start(io::stdout()));
        let to_stderr = self.echo.then(|| forwarder.start(io::stderr()));
        let has_ended = AtomicBool::new(false);
        let mut output = std::thread::scope(|scope| {
            let stdout = scope.spawn(|| capture(stdout, &stop, to_stdout, &has_ended));
            let stderr = scope.spawn(|| capture(stderr, &stop, to_stderr, &has_ended));
            let (sender, statuses) = mpsc::channel();
            scope.spawn(move || report_statuses(child, &sender));
            let mut output = self.supervise(&statuses, abort);
            drop(stopper);
            has_ended.store(true, Ordering::SeqCst);
            forwarder.timed_out = output.timed_out;
            let [stdout, stderr] =
                [stdout, stderr].map(|thread| thread.join().expect("a reader does not panic"));
            if stdout.closed_early || stderr.closed_early {
                output.interrupted_by.get_or_insert(sys::SIGPIPE);
            }
            output.truncated = stdout.truncated || stderr.truncated;
            (output.stdout, output.stderr) = (Bytes(stdout.kept), Bytes(stderr.kept));
            output
        });
        self.end_watch(&output);
        output.read_all_input = !self.input_had_ended && self.input.has_ended();
        if let Some(signal) = self.terminal.and_then(|terminal| terminal.take_back(output.signal)) {
            output.interrupted_by = Some(signal);
            abort.note_signal_from_terminal(signal);
        }
        output
    }

    /// The processes that a successful program leaves behind are no longer part of its attempt.
    fn end_watch(&mut self, output: &CommandOutput) {
        if output.succeeded() {
            self.tree.release();
        }
        let Some(watchdog) = self.watchdog.take() else { return };
        match !output.succeeded() && self.tree.liveness() == Liveness::Alive {
            true => watchdog.leave_running(),
            false => watchdog.cancel(),
        }
    }

    fn is_out_of_time(&self) -> bool {
        self.kill_at.is_some_and(|deadline| deadline.has_passed())
    }

    /// Until the program ends, enforces the time limits and the abort signal, and does the job control.
    fn supervise(&self, statuses: &Receiver<ChildStatus>, abort: &AbortSignal) -> CommandOutput {
        let (mut output, mut terminated, mut forwarded) = (CommandOutput::default(), false, 0);
        loop {
            match statuses.recv_timeout(POLL_INTERVAL) {
                Ok(ChildStatus::Stopped(signal)) => {
                    self.terminal.iter().for_each(|it| it.child_stopped(signal, &self.tree));
                }
                // Its exit code shows how it handled our signal, and not how its work went.
                Ok(ChildStatus::Ended { signal, .. }) if terminated => {
                    output.signal = signal.or(Some(sys::SIGTERM));
                    return output;
                }
                Ok(ChildStatus::Ended { code, signal }) => {
                    // The watchdog was quicker, but it reaches only the process group.
                    output.timed_out = signal.is_some() && self.is_out_of_time();
                    if output.timed_out && self.tree.liveness() == Liveness::Alive {
                        self.tree.kill();
                    }
                    (output.exit_code, output.signal) = (code, signal);
                    return output;
                }
                Err(RecvTimeoutError::Disconnected) => return output,
                Err(RecvTimeoutError::Timeout) if terminated => {}
                Err(RecvTimeoutError::Timeout) if self.is_out_of_time() => {
                    (output.timed_out, terminated) = (true, true);
                    self.tree.kill();
                }
                Err(RecvTimeoutError::Timeout) => {
                    for signal in abort.signals_after(&mut forwarded) {
                        if self.tree.signal_group(signal) {
                            output.interrupted_by = Some(signal);
                        }
                    }
                    output.timed_out = self.deadline.is_some_and(|at| Instant::now() >= at);
                    terminated = output.timed_out || abort.should_terminate();
                    if terminated {
                        self.tree.terminate();
                    }
                }
            }
        }
    }
}

/// Sends each stop, and then the exit, unless the host reaps the process first.
fn report_statuses(child: ChildId, sender: &mpsc::Sender<ChildStatus>) {
    while let Some(status) = child.next_status()
        && sender.send(status).is_ok()
        && matches!(status, ChildStatus::Stopped(_))
    {}
}
