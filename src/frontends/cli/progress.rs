//! Draws a progress bar for the library's long work, if standard error is a terminal.

use std::fmt::Debug;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use crate::sys::Stream as _;

pub(crate) const TARGET: &str = "action_journal::progress";

/// Work that ends sooner, or that prints more often, gets no bar.
const QUIET_TIME: Duration = Duration::from_millis(300);

static WORK: Mutex<Option<Work>> = Mutex::new(None);

struct Work {
    quiet_since: Instant,
    bar: Option<ProgressBar>,
}

/// Removes the bar so that a line can be printed. The bar returns if the work continues.
pub(crate) fn clear() {
    WORK.lock().unwrap_or_else(PoisonError::into_inner).take();
}

/// Output that goes to a file cannot reach the screen, so the bar stays.
pub(crate) fn clear_for_stdout() {
    static GOES_TO_A_FILE: LazyLock<bool> = LazyLock::new(|| std::io::stdout().is_regular_file());
    if !*GOES_TO_A_FILE {
        clear();
    }
}

pub(crate) struct Bars;

impl<S: Subscriber> Layer<S> for Bars {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut report = Report::default();
        event.record(&mut report);
        if report.done >= report.total {
            return clear();
        }
        let mut work = WORK.lock().unwrap_or_else(PoisonError::into_inner);
        let work = work.get_or_insert_with(|| Work { quiet_since: Instant::now(), bar: None });
        if work.quiet_since.elapsed() >= QUIET_TIME {
            let bar = work.bar.get_or_insert_with(new_bar);
            bar.update(|state| {
                state.set_len(report.total);
                state.set_pos(report.done);
            });
            bar.set_message(report.what);
        }
    }
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{bar:30}] {percent}%");
    let style = style.expect("the template is fixed").progress_chars("=> ");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

#[derive(Default)]
struct Report {
    what: String,
    done: u64,
    total: u64,
}

impl Visit for Report {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "done" => self.done = value,
            "total" => self.total = value,
            _ => {}
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "what" {
            value.clone_into(&mut self.what);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::prelude::*;

    use super::*;

    #[test]
    fn bar_follows_the_reports_once_work_has_been_quiet_and_goes_when_it_ends() {
        let _guard = tracing::subscriber::set_default(tracing_subscriber::registry().with(Bars));
        let report = |done: u64| {
            tracing::trace!(target: TARGET, what = "reading the log", done, total = 8_u64);
            let bar = WORK.lock().unwrap().as_ref().and_then(|work| work.bar.clone());
            bar.map(|bar| (bar.message(), bar.position(), bar.length()))
        };
        assert_eq!(report(1), None);
        WORK.lock().unwrap().as_mut().unwrap().quiet_since -= QUIET_TIME;
        assert_eq!(report(3), Some(("reading the log".to_owned(), 3, Some(8))));
        assert_eq!(report(8), None);
    }
}
