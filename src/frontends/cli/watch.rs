//! `journal watch`

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use uuid::Uuid;

use super::exit::{Exit, usage};
use super::globals::{Globals, duration};
use super::output::{
    eprint_line, local_time, plain, print_json, print_line, reader_is_gone, to_json,
};
use super::signals;
use crate::effects::command::{Input, Launch, OutputForwarder};
use crate::inspect::{WatchFile, WatchState};
use crate::sys::{Shell, Stream as _};
use crate::wait::WaitLimit;
use crate::{AbortSignal, Error, ErrorKind, Inspector, Notice};

const AFTER_HELP: &str = "\
An item is an operation that needs a person, or a conflict. CMD runs once for each, through `sh -c`,
with the item as one line of JSON on standard input. An item counts as delivered once CMD exits 0.
Until then it is tried again in each round. What was delivered is remembered for each CMD, so a
restart repeats little and loses nothing. Without --exec, the items are printed, and each start
prints all that are open.

Examples:
  journal watch
  journal watch --exec 'curl -fsS --json @- \"$PAGER_URL\"'
  journal watch --once --exec 'jq -r .message | mail -s journal ops'";

/// How long items wait for a slow recovery, which may yet settle them.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(10);

/// After a kill, the items that were delivered within this time are delivered again.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// How long it takes at most to notice a signal between rounds.
const NAP: Duration = Duration::from_millis(50);

/// Run recovery periodically, and report each new operation that needs a person
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Watch {
    /// A shell command that gets each new item as JSON on standard input
    #[arg(long, value_name = "CMD")]
    exec: Option<String>,

    /// The pause between rounds
    #[arg(long, visible_alias = "every", value_name = "T", default_value = "5s", value_parser = above_zero)]
    interval: Duration,

    /// Stop CMD after this time, and try that item again later
    #[arg(long, value_name = "T", default_value = "30s", value_parser = above_zero, requires = "exec")]
    timeout: Duration,

    /// Do one round, as from cron. It exits 1 if an item could not be delivered
    #[arg(long)]
    once: bool,
}

fn above_zero(text: &str) -> Result<Duration, String> {
    let time = Some(duration(text)?).filter(|time| !time.is_zero());
    time.ok_or_else(|| "expected a time above zero, such as 5s".to_owned())
}

impl Watch {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        // `sh -c ''` exits 0, so an unset variable would pass for a pager.
        if self.exec.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err(usage("--exec is empty", "give a shell command, or leave the flag out"));
        }
        let mut watcher = Watcher::new(&self, globals, signals::forwarded()?);
        if self.once {
            watcher.round()?;
            return Ok(if watcher.failures.is_empty() { Exit::Done } else { Exit::Failed });
        }
        let mut trouble = None;
        loop {
            match watcher.round() {
                Err(error) if watcher.journal.is_none() && is_mistake(&error) => return Err(error),
                result => note_trouble(&mut trouble, result),
            }
            if !self.pause(&watcher.abort) {
                return Ok(Exit::Done);
            }
        }
    }

    /// Returns whether there is to be another round.
    fn pause(&self, abort: &AbortSignal) -> bool {
        let limit = WaitLimit::new(self.interval);
        while !abort.is_aborted() && (self.exec.is_some() || !reader_is_gone()) {
            let nap = limit.left().min(NAP);
            match self.exec {
                _ if nap.is_zero() => return true,
                Some(_) => std::thread::sleep(nap),
                None if std::io::stdout().wait_until_closed(nap) => break,
                None => {}
            }
        }
        false
    }
}

/// Whether the journal was named wrongly, so that waiting would not help.
fn is_mistake(error: &anyhow::Error) -> bool {
    use ErrorKind::{InvalidInput, NewerFormat, NoJournal, NotAJournal};
    let kind = error.downcast_ref().map(Error::kind);
    matches!(kind, Some(InvalidInput | NewerFormat | NoJournal | NotAJournal))
}

/// Says when trouble begins, changes and ends, and not in every round.
fn note_trouble(last: &mut Option<String>, result: Result<()>) {
    let trouble = result.err().map(|error| plain(&format!("{error:#}")));
    match &trouble {
        same if same == last => {}
        Some(why) => eprint_line(format_args!("warning: {why}; the next round tries again")),
        None => eprint_line("journal: watching works again"),
    }
    *last = trouble;
}

struct Watcher<'a> {
    options: &'a Watch,
    globals: &'a Globals,
    abort: AbortSignal,
    /// The ID of the journal that `state` is about, once it has been opened.
    journal: Option<Uuid>,
    state: WatchState,
    /// `None` if the items are only printed.
    file: Option<WatchFile>,
    /// How often the delivery of each item that is still due has failed, by its key.
    failures: HashMap<String, u32>,
}

impl<'a> Watcher<'a> {
    fn new(options: &'a Watch, globals: &'a Globals, abort: AbortSignal) -> Self {
        let (journal, state, file, failures) = Default::default();
        Self { options, globals, abort, journal, state, file, failures }
    }

    /// It opens the journal afresh, so that it outlasts a repair, a move or a lost server.
    fn round(&mut self) -> Result<()> {
        let (globals, abort) = (self.globals, self.abort.clone());
        let inspector = globals.inspector()?;
        self.load_state(&inspector)?;
        let journal = match globals.open() {
            Ok(journal) => journal,
            Err(error) => return self.deliver_due(&inspector, true).and(Err(error)),
        };
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            scope.spawn(move || sender.send(journal.recover_round(&abort)));
            loop {
                let recovered = match receiver.recv_timeout(RECOVERY_PATIENCE) {
                    Ok(recovered) => recovered,
                    Err(RecvTimeoutError::Timeout) => {
                        self.deliver_due(&inspector, true)?;
                        continue;
                    }
                    // The scope passes its panic on.
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                };
                self.deliver_due(&inspector, recovered.is_err())?;
                return Ok(recovered?);
            }
        })
    }

    fn load_state(&mut self, inspector: &Inspector) -> Result<()> {
        let journal = inspector.store.journal_id();
        if self.journal.replace(journal) == Some(journal) {
            return Ok(());
        }
        self.state = WatchState::default();
        if let Some(command) = &self.options.exec {
            let file = WatchFile::of(&self.globals.journal_path()?, inspector, command)?;
            match self.file.insert(file).load() {
                Ok(state) => self.state = state,
                Err(error) => warn("items may be delivered again", &error.into()),
            }
        }
        Ok(())
    }

    fn deliver_due(&mut self, inspector: &Inspector, with_interrupted: bool) -> Result<()> {
        let searched = self.state.search_for_conflicts(inspector);
        let mut due = self.state.undelivered(inspector, with_interrupted)?;
        due.extend_from_slice(self.state.undelivered_conflicts());
        // An item that always fails must not keep the others waiting.
        let failures = std::mem::take(&mut self.failures);
        let earlier = |it: &Notice| Some((it.key().to_owned(), *failures.get(it.key())?));
        self.failures = due.iter().filter_map(earlier).collect();
        due.sort_by_cached_key(|notice| failures.get(notice.key()).copied());

        // If the first delivery is cut short, a restart must not begin at the log's new end.
        let saved = self.save();
        self.deliver_each(&due);
        searched?;
        saved.and(self.save())
    }

    fn deliver_each(&mut self, due: &[Notice]) {
        let (round, mut saved_at) = (WaitLimit::new(self.options.interval), Instant::now());
        for notice in due {
            if self.abort.is_aborted() {
                return;
            }
            match self.deliver(notice) {
                Ok(()) => {
                    self.state.mark_delivered(notice);
                    self.failures.remove(notice.key());
                }
                Err(error) => {
                    self.note_failure(notice, &error);
                    // A command that hangs must not hold up recovery and newer items for long.
                    if round.left().is_zero() && !self.options.once {
                        return;
                    }
                }
            }
            if saved_at.elapsed() >= SAVE_INTERVAL {
                let _ = self.save(); // The end of the round tries again, and reports it.
                saved_at = Instant::now();
            }
        }
    }

    fn note_failure(&mut self, notice: &Notice, error: &anyhow::Error) {
        let failures = self.failures.entry(notice.key().to_owned()).or_default();
        *failures = failures.saturating_add(1);
        if *failures == 1 && !self.abort.is_aborted() {
            warn(&format!("{:?} is not delivered, and will be tried again", notice.id()), error);
        }
    }

    fn deliver(&self, notice: &Notice) -> Result<()> {
        match &self.options.exec {
            Some(command) => self.run(command, notice),
            None if self.globals.json => print_json(notice),
            None => {
                let at = local_time(notice.at(), "%F %T");
                print_line(format_args!("{at}  {}", plain(notice.message())))
            }
        }
    }

    fn run(&self, command: &str, notice: &Notice) -> Result<()> {
        let launch = Launch {
            argv: &Shell::running(command, &[])
                .map_err(|why| anyhow::anyhow!("--exec {why}"))?
                .argv,
            cwd: &std::env::current_dir()?,
            environment: &[],
            attempt: Uuid::now_v7(),
            input: &Input::Bytes((to_json(notice)? + "\n").into_bytes().into()),
            echo: true,
            timeout: Some(self.options.timeout),
            kill_at: None,
            inherit: None,
        };
        let mut forwarder = OutputForwarder::default();
        let output = launch.spawn()?.wait(&self.abort, &mut forwarder);
        // What the command prints is no part of the delivery.
        let _ = forwarder.finish(&self.abort);
        anyhow::ensure!(output.succeeded(), "the command {}", output.ending());
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        Ok(self.file.as_mut().map_or(Ok(()), |file| file.save(&self.state))?)
    }
}

fn warn(consequence: &str, error: &anyhow::Error) {
    eprint_line(format_args!("warning: {}", plain(&format!("{consequence}: {error:#}"))));
}
