//! Shows the library's warnings, such as a torn record that was cut, on standard error.

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::text::plain;

pub(crate) fn show() {
    let subscriber =
        tracing_subscriber::fmt().with_max_level(Level::WARN).with_writer(std::io::stderr);
    subscriber.log_internal_errors(false).event_format(Warning).init();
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
