//! The shell line with which an agent starts the hook.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::frontends::settings::{
    DATA_FOLDER, cannot, find_program, home, is_journal, location_to_write, this_program,
};
use crate::sys::{Disk as _, Rename, SystemDisk, existing_path, if_present};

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
        self.flags.extend([flag.to_owned(), quoted(&location)?]);
        Ok(())
    }

    /// Whether a flag names a path on this machine.
    pub(super) fn names_a_path(&self) -> bool {
        self.names_a_path
    }

    /// For the user's own settings. An agent that an editor starts may have another `PATH`.
    pub(super) fn for_this_machine(&self, agent: &str) -> Result<String> {
        match is_journal(&self.program) {
            true => Ok(self.line(&quoted(&self.program)?, agent)),
            // Under another name, it would not be recognized in the settings.
            false => self.for_any_machine(agent),
        }
    }

    /// For settings that a team may commit. If this program is not on the `PATH`, the line names a
    /// link to it, which has the same place in everyone's home folder.
    pub(super) fn for_any_machine(&self, agent: &str) -> Result<String> {
        let real = |path: &Path| existing_path(path).ok();
        if find_program("journal".as_ref()).is_some_and(|it| real(&it) == real(&self.program)) {
            return Ok(self.line("journal", agent));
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
        Ok(self.line(&format!("\"$HOME/{DATA_FOLDER}/journal\""), agent))
    }

    /// With `exec`, the hook's parent is the agent, whose life shows whether a call may be running.
    fn line(&self, program: &str, agent: &str) -> String {
        let flags = self.flags.iter().map(String::as_str);
        Vec::from_iter(["exec", program, "hook", agent].into_iter().chain(flags)).join(" ")
    }
}

/// The program of a line that starts the hook for `agent`, and does nothing else.
pub(super) fn program_of(line: &str, agent: &str) -> Option<String> {
    let words = shlex::split(line)?;
    let has_exec = words.first()? == "exec";
    let [program, rest @ ..] = &words[usize::from(has_exec)..] else { return None };
    let is_alone = !rest.iter().any(|word| matches!(word.as_str(), "|" | "||" | "&&" | ";"));
    let is_hook = rest.windows(2).any(|pair| pair == ["hook", agent]);
    (is_journal(program.as_ref()) && is_alone && is_hook).then(|| program.clone())
}

pub(super) fn quoted(path: &Path) -> Result<String> {
    let word = path.to_str().and_then(|text| shlex::try_quote(text).ok());
    // Gemini CLI expands `$NAME` in its settings, even between quotes.
    word.map(|word| word.replace('$', "$''")).ok_or_else(|| {
        let message = format!("{path:?} is not UTF-8 text, so an agent's settings cannot name it");
        Error::new(ErrorKind::InvalidInput, message, "use another path")
    })
}
