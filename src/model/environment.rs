//! Records the environment variables that can change what a program does, without their values.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::{Difference, Digest};

/// Variables that differ at every start, or from one terminal or login to the next.
///
/// A name that ends in `*` stands for every name that starts with the rest. A variable that chooses
/// a target or an identity, such as `PATH`, `HOME`, `USER` or `DOCKER_HOST`, does not belong here.
#[rustfmt::skip]
const INCIDENTAL: &[&str] = &[
    // The shell's own bookkeeping. The working folder is compared by its real path instead.
    "_", "PWD", "OLDPWD", "SHLVL", "PPID", "BASHPID", "RANDOM", "SECONDS", "LINENO",
    // The prompt and the history.
    "PS1", "PS2", "PS3", "PS4", "PROMPT", "RPROMPT", "PROMPT_COMMAND", "HISTCMD", "HISTCONTROL",
    "HISTFILE", "HISTFILESIZE", "HISTSIZE", "STARSHIP_SESSION_KEY", "STARSHIP_SHELL",
    "ATUIN_SESSION", "ATUIN_HISTORY_ID", "MCFLY_SESSION_ID", "MCFLY_HISTORY", "P9K_*", "_P9K_*",
    "POSH_SESSION_ID", "POSH_PID", "DIRENV_WATCHES", "DIRENV_DIFF", "__MISE_*",
    // The terminal: its kind, size, colours and device.
    "TERM", "TERMCAP", "TERMINFO", "TERMINFO_DIRS", "TERM_PROGRAM", "TERM_PROGRAM_VERSION",
    "TERM_SESSION_ID", "TERM_FEATURES", "TERMINAL_EMULATOR", "COLORTERM", "COLORFGBG", "COLUMNS",
    "LINES", "LS_COLORS", "LSCOLORS", "TTY", "GPG_TTY", "LC_TERMINAL", "LC_TERMINAL_VERSION",
    "SHELL_SESSION_ID",
    // Terminal emulators.
    "ALACRITTY_*", "GHOSTTY_*", "GNOME_TERMINAL_*", "ITERM_*", "KITTY_*", "KONSOLE_*",
    "TERMINATOR_*", "TILIX_ID", "VTE_VERSION", "WARP_*", "WEZTERM_*", "WT_SESSION", "WT_PROFILE_ID",
    "XTERM_*", "WSL_INTEROP",
    // Terminal multiplexers.
    "TMUX", "TMUX_PANE", "STY", "WINDOW", "ZELLIJ", "ZELLIJ_*",
    // The window and the desktop.
    "WINDOWID", "WINDOWPATH", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DESKTOP_SESSION",
    "DESKTOP_STARTUP_ID", "XDG_ACTIVATION_TOKEN", "XDG_CURRENT_DESKTOP", "XDG_MENU_PREFIX",
    "GIO_LAUNCHED_DESKTOP_FILE", "GIO_LAUNCHED_DESKTOP_FILE_PID", "GDMSESSION", "SESSION_MANAGER",
    "GNOME_DESKTOP_SESSION_ID", "GNOME_SETUP_DISPLAY", "KDE_SESSION_*", "KDE_FULL_SESSION",
    "SWAYSOCK", "I3SOCK", "HYPRLAND_INSTANCE_SIGNATURE", "CHROME_DESKTOP",
    "ORIGINAL_XDG_CURRENT_DESKTOP",
    // The login session.
    "XDG_SESSION_*", "XDG_SEAT", "XDG_SEAT_PATH", "XDG_VTNR", "DBUS_SESSION_BUS_ADDRESS",
    "DBUS_SESSION_BUS_PID", "DBUS_STARTER_*", "MOTD_SHOWN", "SUDO_COMMAND", "SECURITYSESSIONID",
    "LaunchInstanceID", "XPC_FLAGS", "XPC_SERVICE_NAME", "__CFBundleIdentifier",
    // The ssh connection, and the agents whose sockets get a new name at each login.
    "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO",
    // Windows' login session, and where `cmd` keeps each drive's folder and the last exit code.
    "SESSIONNAME", "CLIENTNAME", "LOGONSERVER", "EFC_*", "FPS_BROWSER_*", "=*",
    // One start of a systemd service.
    "INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "MANAGERPID", "MANAGERPIDFDID",
    "MAINPID", "LISTEN_PID", "WATCHDOG_PID", "NOTIFY_SOCKET", "MEMORY_PRESSURE_*",
    // The handles through which a terminal inside an editor or a coding agent reaches it.
    "VSCODE_*", "CURSOR_TRACE_ID", "NVIM", "NVIM_LISTEN_ADDRESS", "VIM_TERMINAL", "VIM_SERVERNAME",
    "INSIDE_EMACS", "ZED_TERM", "CLAUDE_CODE_SSE_PORT",
    // The trace that a program runs in, and where it sends its telemetry.
    "TRACEPARENT", "TRACESTATE", "BAGGAGE", "OTEL_*",
    // What the journal gives each command that it starts, for a `journal` inside that command.
    "ACTION_JOURNAL_ATTEMPTS",
    // The process of the npm package's launcher.
    "ACTION_JOURNAL_LAUNCHER",
];

/// Whether the variable `name` differs at every start, or from terminal to terminal, without
/// changing what a program does. Two environments that differ only in such variables are the same.
pub(crate) fn is_incidental(name: &str) -> bool {
    INCIDENTAL.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == *pattern,
    })
}

/// Variables with the hashes of their values. It is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Environment {
    /// Random text that goes into each hash. A masked export leaves it out, so that the export's
    /// reader cannot try out guesses at a short value.
    environment_key: String,
    hashes: BTreeMap<String, String>,
}

/// Variables with their values, by name.
pub(crate) type Variables = BTreeMap<String, OsString>;

impl Environment {
    pub(crate) fn new(key: String, variables: &Variables) -> Self {
        let hash = |(name, value): (&String, &OsString)| {
            let text = [key.as_bytes(), name.as_bytes(), value.as_encoded_bytes()].join(&0);
            (name.clone(), format!("{:.32}", Digest::of(&text)))
        };
        Self { hashes: variables.iter().map(hash).collect(), environment_key: key }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.hashes.contains_key(name)
    }

    /// The variables that have been set, unset or changed since, of those for which `counts` holds.
    pub(crate) fn differences(
        &self,
        now: &Variables,
        counts: impl Fn(&str) -> bool,
    ) -> Vec<Difference> {
        let (then, now) = (&self.hashes, Self::new(self.environment_key.clone(), now).hashes);
        let names: BTreeSet<&String> = then.keys().chain(now.keys()).collect();
        let differ = |name: &&String| counts(name) && then.get(*name) != now.get(*name);
        let describe = |name: &String| {
            Difference::in_variable(name, then.contains_key(name), now.contains_key(name))
        };
        names.into_iter().filter(differ).map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_of_a_terminal_are_incidental_and_those_that_choose_a_target_are_not() {
        for name in ["SHLVL", "TMUX_PANE", "SSH_CONNECTION", "INVOCATION_ID", "VSCODE_IPC_HOOK_CLI"]
        {
            assert!(is_incidental(name), "{name}");
        }
        for name in ["TARGET", "PATH", "HOME", "USER", "AWS_PROFILE", "TERMINATE", "_TOKEN", ""] {
            assert!(!is_incidental(name), "{name}");
        }
    }
}
