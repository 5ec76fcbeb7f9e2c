//! One process, as it was when it was read.

pub(in crate::sys) struct Process {
    pub(in crate::sys) pid: u32,
    /// 0 if it has none that can be seen.
    pub(in crate::sys) parent: u32,
    pub(in crate::sys) group: u32,
    /// The start of its program's name. `None` if a sandbox hides it.
    pub(in crate::sys) name: Option<String>,
    /// In a unit of the system's own. macOS does not tell it for another user's process.
    pub(in crate::sys) started: Option<u64>,
    /// A zombie can no longer act, and in a container nobody may ever reap it.
    pub(in crate::sys) is_dead: bool,
}

impl Process {
    pub(in crate::sys) fn may_have_started_since(&self, start: u64) -> bool {
        self.started.is_none_or(|started| started >= start)
    }
}
