//! Starts a program in a process group of its own, and stays with it until it ends.

use std::io::{self, IsTerminal as _, Write as _};
use std::os::fd::{AsRawFd as _, BorrowedFd};
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, waitpid};
use uuid::Uuid;

use super::echo::{Echo, Echoes};
use super::output::{CommandOutput, pump};
use super::terminal::Terminal;
use super::tree::{ATTEMPT_VARIABLE, Tree};
use crate::effects::AbortSignal;

/// How often the timeout and the abort signal are looked at.
const TICK: Duration = Duration::from_millis(10);

/// Above the descriptors that shell scripts take for themselves, as far as the limit on files allows.
const LOWEST_INHERITED: [i32; 2] = [100, 10];

#[derive(Clone, Debug)]
pub(crate) enum Input {
    Nothing,
    Inherit,
    Bytes(Arc<[u8]>),
}

impl Input {
    /// Whether the program would have something to read that is not typed at a terminal.
    pub(crate) fn is_waiting(&self) -> bool {
        match self {
            Self::Nothing => false,
            Self::Bytes(_) => true,
            Self::Inherit => {
                !io::stdin().is_terminal()
                    && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
            }
        }
    }

    /// Whether it is this process's own input, and that is empty with nobody left to write to it.
    fn has_ended(&self) -> bool {
        let stdin = io::stdin();
        let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
        matches!(self, Self::Inherit)
            && poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().contains(PollFlags::HUP)
            && rustix::io::ioctl_fionread(&stdin) == Ok(0)
    }
}

pub(crate) struct Launch<'a> {
    pub(crate) argv: &'a [String],
    pub(crate) cwd: &'a Path,
    pub(crate) environment: &'a [(&'a str, &'a str)],
    pub(crate) attempt: Uuid,
    pub(crate) input: &'a Input,
    pub(crate) echo: bool,
    pub(crate) timeout: Option<Duration>,
    /// A lock for every process of the tree to hold.
    pub(crate) inherit: Option<BorrowedFd<'a>>,
}

#[must_use]
pub(crate) struct Child {
    process: std::process::Child,
    pub(crate) tree: Tree,
    terminal: Option<Terminal>,
    stop: (io::PipeReader, io::PipeWriter),
    input: Input,
    input_had_ended: bool,
    echo: bool,
    deadline: Option<Instant>,
}

impl Launch<'_> {
    /// An error means that the program never ran.
    pub(crate) fn spawn(&self) -> io::Result<Child> {
        if children_are_disowned() {
            return Err(io::Error::other(
                "this process ignores SIGCHLD, so it could not learn how the program ends",
            ));
        }
        let mut command = std::process::Command::new(&self.argv[0]);
        command.args(&self.argv[1..]).current_dir(self.cwd).process_group(0);
        command.envs(self.environment.iter().copied()).env("PWD", self.cwd);
        command.env(ATTEMPT_VARIABLE, Tree::marker_for(self.attempt));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).stdin(match self.input {
            Input::Nothing => Stdio::null(),
            Input::Inherit => Stdio::inherit(),
            Input::Bytes(_) => Stdio::piped(),
        });
        if let Some(lock) = self.inherit.map(|lock| lock.as_raw_fd()) {
            // SAFETY: `fcntl` is async-signal-safe, and the descriptor is borrowed until we return.
            #[allow(unsafe_code)]
            unsafe {
                // The copy is made in the child, so no other thread's program inherits it.
                command.pre_exec(move || {
                    match LOWEST_INHERITED
                        .iter()
                        .any(|&lowest| libc::fcntl(lock, libc::F_DUPFD, lowest) != -1)
                    {
                        true => Ok(()),
                        false => Err(io::Error::last_os_error()),
                    }
                });
            }
        }
        let (stop, input_had_ended) = (io::pipe()?, self.input.has_ended());
        let process = command.spawn()?;
        let tree = Tree::led_by(process.id(), self.attempt);
        let terminal =
            matches!(self.input, Input::Inherit).then(|| Terminal::share_with(&tree)).flatten();
        let deadline = self.timeout.and_then(|limit| Instant::now().checked_add(limit));
        Ok(Child {
            process,
            tree,
            terminal,
            stop,
            input: self.input.clone(),
            input_had_ended,
            echo: self.echo,
            deadline,
        })
    }
}

impl Child {
    /// Waits for the program itself. What it leaves running is not waited for.
    pub(crate) fn wait(mut self, abort: &AbortSignal, echoes: &mut Echoes) -> CommandOutput {
        if let (Some(mut pipe), Input::Bytes(input)) =
            (self.process.stdin.take(), self.input.clone())
        {
            // Never joined: a process that is left running may hold the pipe without reading it.
            std::thread::spawn(move || pipe.write_all(&input));
        }
        let (stdout, stderr) = (self.process.stdout.take(), self.process.stderr.take());
        let (stdout, stderr) = stdout.zip(stderr).expect("both are piped");
        let (pid, echo, (stop, stopper)) = (Pid::from_child(&self.process), self.echo, self.stop);
        let watch = Watch {
            tree: &self.tree,
            terminal: self.terminal.as_ref(),
            deadline: self.deadline,
            abort,
        };
        let outs =
            [echo.then(|| echoes.start(io::stdout())), echo.then(|| echoes.start(io::stderr()))];
        let (has_ended, stop, [to_stdout, to_stderr]) = (&AtomicBool::new(false), &stop, outs);
        let drain = |pipe, out: Option<Echo>| {
            move || {
                pump(pipe, stop, |bytes| out.iter().for_each(|out| out.pass_on(bytes, has_ended)))
            }
        };
        let mut output = std::thread::scope(|scope| {
            let stdout = scope.spawn(drain(stdout.into(), to_stdout));
            let stderr = scope.spawn(drain(stderr.into(), to_stderr));
            let (sender, statuses) = mpsc::channel();
            scope.spawn(move || report_statuses(pid, &sender));
            let mut output = watch.until_exit(&statuses);
            drop(stopper);
            has_ended.store(true, Ordering::SeqCst);
            echoes.timed_out = output.timed_out;
            let [stdout, stderr] =
                [stdout, stderr].map(|pump| pump.join().expect("a pump does not panic"));
            (output.stdout, output.stderr, output.truncated) =
                (stdout.0, stderr.0, stdout.1 || stderr.1);
            output
        });
        output.read_all_input = !self.input_had_ended && self.input.has_ended();
        if let Some(signal) = self.terminal.and_then(|terminal| terminal.take_back(output.signal)) {
            output.interrupted_by = Some(signal);
            abort.note_signal_from_terminal(signal);
        }
        output
    }
}

#[allow(unsafe_code)]
fn children_are_disowned() -> bool {
    // SAFETY: with no new action, `sigaction` only fills in the plain struct that it is given.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGCHLD, std::ptr::null(), &raw mut action);
        action
    };
    action.sa_sigaction == libc::SIG_IGN || action.sa_flags & libc::SA_NOCLDWAIT != 0
}

/// Sends each stop, and then the exit, unless the host reaps the process first.
fn report_statuses(pid: Pid, sender: &mpsc::Sender<WaitStatus>) {
    loop {
        match waitpid(Some(pid), WaitOptions::UNTRACED) {
            Err(Errno::INTR) => {}
            Ok(Some((_, status))) if sender.send(status).is_ok() && status.stopped() => {}
            _ => return,
        }
    }
}

struct Watch<'a> {
    tree: &'a Tree,
    terminal: Option<&'a Terminal>,
    deadline: Option<Instant>,
    abort: &'a AbortSignal,
}

impl Watch<'_> {
    fn until_exit(&self, statuses: &mpsc::Receiver<WaitStatus>) -> CommandOutput {
        let (mut output, mut ended, mut forwarded) = (CommandOutput::default(), false, 0);
        loop {
            match statuses.recv_timeout(TICK) {
                Ok(status) if status.stopped() => {
                    self.terminal.inspect(|terminal| terminal.child_stopped(status, self.tree));
                }
                Ok(status) if ended => {
                    // Its exit code now tells how it took the signal, not how its work went.
                    output.signal = status.terminating_signal().or(Some(Signal::TERM.as_raw()));
                    return output;
                }
                Ok(status) => {
                    (output.exit_code, output.signal) =
                        (status.exit_status(), status.terminating_signal());
                    return output;
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => return output,
                Err(mpsc::RecvTimeoutError::Timeout) if ended => {}
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    let signals = self.abort.signals_after(&mut forwarded);
                    for signal in signals.into_iter().filter_map(Signal::from_named_raw) {
                        output.interrupted_by = Some(signal.as_raw());
                        self.tree.signal_group(signal);
                    }
                    output.timed_out =
                        self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
                    ended = output.timed_out || self.abort.wants_tree_ended();
                    if ended {
                        self.tree.end();
                    }
                }
            }
        }
    }
}
