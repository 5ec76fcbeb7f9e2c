//! Shows the library's warnings, such as a torn record that was cut, on standard error.

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use super::output::plain;
use super::progress;
use crate::engine::NOTICE_TARGET;

/// Most subcommands print an unknown outcome, a conflict or a question themselves, and do without
/// `with_notices`. `spans` is the layer that exports spans, if there is one.
pub(crate) fn show(with_notices: bool, spans: Option<Box<dyn Layer<Registry> + Send + Sync>>) {
    let stderr = || {
        progress::clear();
        std::io::stderr()
    };
    let warnings = tracing_subscriber::fmt::layer().with_writer(stderr).log_internal_errors(false);
    let notices = if with_notices { LevelFilter::WARN } else { LevelFilter::OFF };
    let shown = Targets::new().with_default(Level::WARN).with_target(NOTICE_TARGET, notices);
    let bars = Targets::new().with_target(progress::TARGET, Level::TRACE);
    tracing_subscriber::registry()
        .with(spans)
        .with(warnings.event_format(Warning).with_filter(shown))
        .with(progress::Bars.with_filter(bars))
        .init();
}

struct Warning;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Warning
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = String::new();
        context.format_fields(Writer::new(&mut fields), event)?;
        writeln!(out, "warning: {}", plain(&fields))
    }
}
