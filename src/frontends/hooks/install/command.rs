//! The shell line with which an agent starts the hook.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::agents::AgentName;
use super::windows_line;
use crate::error::{Error, ErrorKind, Result};
use crate::frontends::settings::{
    DATA_FOLDER, cannot, home, is_journal, is_on_path, location_to_write, this_program,
};
use crate::sys::{Disk as _, Rename, SystemDisk, existing_path, if_present};

/// The flag that confines a hook in the user's settings to one project, where no shell can.
pub(super) const ONLY_IN: &str = "--only-in";

/// What the hook is to be started with.
pub(crate) struct HookCommand {
    /// The file of this program.
    program: PathBuf,
    flags: Vec<String>,
    names_a_path: bool,
}

impl HookCommand {
    /// `started_as` is the first word of this program's own command line.
    pub(crate) fn new(started_as: &OsStr) -> Result<Self> {
        Ok(Self { program: this_program(started_as)?, flags: Vec::new(), names_a_path: false })
    }

    pub(crate) fn add_flag(&mut self, flag: &str) {
        self.flags.push(flag.to_owned());
    }

    /// Adds a flag whose value is a path or a URL. A hook may be started in any folder.
    pub(crate) fn add_location(&mut self, flag: &str, location: &Path) -> Result<()> {
        let location = location_to_write(flag, location)?;
        self.names_a_path |= location.is_absolute() || location.to_string_lossy().contains("=/");
        self.flags.extend([flag.to_owned(), text_of(&location)?.to_owned()]);
        Ok(())
    }

    /// Whether a project's line names a path on this machine. Windows lets few users make a link.
    pub(super) fn names_a_path(&self) -> bool {
        self.names_a_path || (cfg!(windows) && !is_on_path(&self.program))
    }

    /// For the user's own settings. An agent that an editor starts may have another `PATH`.
    pub(super) fn for_this_machine(&self, agent: AgentName) -> Result<String> {
        match is_journal(&self.program) {
            true if cfg!(windows) => {
                windows_line::line(agent, text_of(&self.program)?, &self.flags)
            }
            true => self.line(&quoted(&self.program)?, agent),
            false if cfg!(windows) && !is_on_path(&self.program) => {
                let message =
                    format!("{} would not be recognized in the settings", self.program.display());
                Err(Error::new(ErrorKind::InvalidInput, message, "name this program journal.exe"))
            }
            // Under another name, it would not be recognized in the settings.
            false => self.for_any_machine(agent),
        }
    }

    /// For settings that a team may commit. If this program is not on the `PATH`, the line names a
    /// link to it, which has the same place in everyone's home folder.
    pub(super) fn for_any_machine(&self, agent: AgentName) -> Result<String> {
        let real = |path: &Path| existing_path(path).ok();
        match (is_on_path(&self.program), cfg!(windows)) {
            (true, true) => return windows_line::line(agent, "journal", &self.flags),
            // A teammate's Windows has no `exec`. The hook looks past a shell that stays above it.
            (true, false) => return Ok(self.line("journal", agent)?.replacen("exec ", "", 1)),
            (false, true) => return self.for_this_machine(agent),
            (false, false) => {}
        }
        let folder = home()?.join(DATA_FOLDER);
        let link = || {
            std::fs::create_dir_all(&folder)?;
            let (dir, new) = (SystemDisk.open_dir(&folder)?, "journal.new");
            if_present(dir.remove_file(new))?;
            dir.create_link(new, &self.program)?;
            dir.rename(new, &*dir, "journal", Rename::Replace)
        };
        if real(&folder.join("journal")) != real(&self.program) {
            link().map_err(cannot("make a link to this program in", &folder))?;
        }
        self.line(&format!("\"$HOME/{DATA_FOLDER}/journal\""), agent)
    }

    /// With `exec`, the hook's parent is the agent, whose life shows whether a call may be running.
    fn line(&self, program: &str, agent: AgentName) -> Result<String> {
        let flags = self.flags.iter().map(|it| quoted(it.as_ref())).collect::<Result<Vec<_>>>()?;
        let start = ["exec", program, "hook", agent.as_str()].into_iter();
        Ok(Vec::from_iter(start.chain(flags.iter().map(String::as_str))).join(" "))
    }
}

/// The program of a line that starts the hook for `agent`, and does nothing else.
pub(super) fn program_of(line: &str, agent: &str) -> Option<String> {
    let words = shlex::split(line)?;
    // PowerShell's `&` runs a quoted word.
    let has_exec = matches!(words.first()?.as_str(), "exec" | "&");
    let [program, rest @ ..] = &words[usize::from(has_exec)..] else { return None };
    let is_alone =
        !rest.iter().any(|word| matches!(word.as_str(), "|" | "||" | "&&" | ";" | ONLY_IN));
    let is_hook = rest.windows(2).any(|pair| pair == ["hook", agent]);
    (is_journal(program.as_ref()) && is_alone && is_hook).then(|| program.clone())
}

pub(super) fn quoted(path: &Path) -> Result<String> {
    let word = shlex::try_quote(text_of(path)?).map_err(|_| not_text(path))?;
    // Gemini CLI expands `$NAME` in its settings, even between quotes.
    Ok(word.replace('$', "$''"))
}

pub(super) fn text_of(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| not_text(path))
}

fn not_text(path: &Path) -> Error {
    let message = format!("{path:?} is not UTF-8 text, so an agent's settings cannot name it");
    Error::new(ErrorKind::InvalidInput, message, "use another path")
}
