//! The line with which an agent on Windows starts the hook. Each agent gives it to another shell.

use super::agents::AgentName;
use crate::error::{Error, ErrorKind, Result};
use crate::policy::{Dialect, Platform};

/// A line that needs no quotes is the same for every shell. That matters, since Claude Code turns to
/// PowerShell if there is no Git Bash, and Codex to `cmd` if there is no PowerShell.
pub(super) fn line(agent: AgentName, program: &str, flags: &[String]) -> Result<String> {
    let program = word(agent, program)?;
    let flags = flags.iter().map(|flag| word(agent, flag)).collect::<Result<Vec<_>>>()?;
    // To PowerShell, a quoted word alone is a string to print.
    let is_string = shell_of(agent) == Dialect::PowerShell && program.starts_with('"');
    let start = is_string.then_some("&").into_iter().chain([&*program, "hook", agent.as_str()]);
    Ok(Vec::from_iter(start.chain(flags.iter().map(String::as_str))).join(" "))
}

/// All three shells take `/` in a path, and read double quotes alike.
pub(super) fn word(agent: AgentName, text: &str) -> Result<String> {
    let text = Platform::Windows.slashed(text);
    let special = if shell_of(agent) == Dialect::Cmd { "\"%" } else { "\"$`“”„" };
    if let Some(found) = text.chars().find(|c| special.contains(*c) || c.is_control()) {
        let message =
            format!("{text:?} has {found:?}, which the shell of {} would change", agent.as_str());
        let hint = "use another path; for the journal, set ACTION_JOURNAL where the agent starts";
        return Err(Error::new(ErrorKind::InvalidInput, message, hint));
    }
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_./:".contains(c));
    Ok(if is_plain { text.into_owned() } else { format!("\"{text}\"") })
}

/// Whether a line that was written on another system cannot start here.
pub(super) fn is_for_sh(agent: AgentName, line: &str) -> bool {
    line.starts_with("exec ") && shell_of(agent) != Dialect::Posix
}

fn shell_of(agent: AgentName) -> Dialect {
    match agent {
        AgentName::ClaudeCode => Dialect::Posix,
        AgentName::Codex | AgentName::Gemini => Dialect::PowerShell,
        AgentName::Kimi | AgentName::Opencode => Dialect::Cmd,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_is_quoted_for_the_shell_that_the_agent_uses() {
        let (spaced, flags) =
            (r"C:\Program Files\journal.exe", ["--journal", r"D:\O'Neil"].map(String::from));
        for (agent, program, start) in [
            (AgentName::Codex, "journal", "journal hook codex"),
            (AgentName::Gemini, r"c:\bin\journal.exe", "C:/bin/journal.exe hook gemini"),
            (AgentName::Codex, spaced, r#"& "C:/Program Files/journal.exe" hook codex"#),
            (AgentName::ClaudeCode, spaced, r#""C:/Program Files/journal.exe" hook claude-code"#),
            (AgentName::Kimi, spaced, r#""C:/Program Files/journal.exe" hook kimi"#),
        ] {
            assert_eq!(
                line(agent, program, &flags).unwrap(),
                format!(r#"{start} --journal "D:/O'Neil""#)
            );
        }
    }

    #[test]
    fn path_that_the_shell_would_change_is_refused() {
        assert!(word(AgentName::Codex, r"C:\$x\j").unwrap_err().to_string().contains("'$'"));
        assert!(word(AgentName::Kimi, r"C:\%x%\j").unwrap_err().to_string().contains("'%'"));
        assert_eq!(word(AgentName::Kimi, r"C:\$x").unwrap(), "\"C:/$x\"");
    }
}
