//! Colour, which only a terminal gets. Nothing is said by colour alone.

use std::env::var_os;
use std::io::{self, IsTerminal as _};
use std::sync::LazyLock;

use clap::builder::styling::{AnsiColor, Style};

use crate::frontends::cli::text::plain;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const WAITING: Style = AnsiColor::Cyan.on_default();

static IS_WANTED: LazyLock<bool> = LazyLock::new(|| {
    io::stdout().is_terminal()
        && var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && var_os("TERM").is_none_or(|term| term != "dumb")
});

/// Stored text for standard output. The only escapes in it are those of `style`.
pub(crate) fn paint(style: Style, text: &str) -> String {
    styled(style, plain(text))
}

/// For text that is safe already.
pub(crate) fn styled(style: Style, text: String) -> String {
    if *IS_WANTED && !text.is_empty() { format!("{style}{text}{style:#}") } else { text }
}
