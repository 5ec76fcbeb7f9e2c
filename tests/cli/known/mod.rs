//! The table of known commands, with the real programs. Every remote is a folder or a server on
//! loopback, and every program has a home folder of its own.

mod curl;
mod git;
mod github;
mod history;
mod push;
mod registries;
mod server;
mod table;
mod tool;

use crate::support::{KILLED, Ran, Shell, per_system};

/// Ends a script in a way that cannot be taken for an exit. On Windows, a kill can be.
const DIE: &str = per_system("kill -9 0", "kill -ABRT 0");

/// What is between two folders in `PATH`.
const SEPARATOR: char = per_system(':', ';');

/// `cargo test` needs only Rust, so a test whose program is missing is skipped. `scripts/test`
/// installs them all.
pub(crate) fn lacks(program: &str) -> bool {
    let is_missing = std::process::Command::new(program).arg("--version").output().is_err();
    if is_missing {
        eprintln!("skipped, because {program} is not installed");
    }
    is_missing
}

impl Shell {
    fn script(&self, path: &str, body: &str) {
        let path = self.cwd.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
        #[cfg(unix)]
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        // Under the script's name, this `sh` runs the script.
        if let Some(sh) = crate::support::tools().map(|folder| folder.join("sh.exe")) {
            std::fs::copy(sh, path.with_extension("exe")).unwrap();
        }
    }

    /// Writes the user's own `journal.toml`.
    fn configure(&self, toml: &str) {
        let folder = self.home.join(".config/action-journal");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("journal.toml"), toml).unwrap();
    }

    /// What a script prints. It must succeed.
    #[track_caller]
    fn out(&self, script: &str) -> String {
        self.sh(&format!("set -e; {script}")).exits(0).text().trim().to_owned()
    }

    /// A repository with one commit on `main`, which `../remote.git` has too.
    fn with_repository() -> Self {
        let shell = Self::new();
        let settings = "[user]\nname=T\nemail=t@example.com\n[init]\ndefaultBranch=main\n";
        std::fs::write(shell.home.join(".gitconfig"), settings).unwrap();
        shell.out(
            "git init -q; git init -q --bare ../remote.git; git remote add origin ../remote.git
            git commit -q --allow-empty -m first; git push -qu origin main",
        );
        shell
    }

    /// Runs `journal LINE` with a hook that kills both the journal and the program, once.
    /// `condition` is a shell command that chooses the moment.
    fn kill_in_hook(&self, hook: &str, condition: &str, line: &str) {
        self.script(hook, &format!("{condition} || exit 0; rm \"$0\"; kill -9 $JOURNAL_PID 0"));
        let ran: Ran = self.sh(&format!("export JOURNAL_PID=$$; exec journal {line}"));
        ran.exits(KILLED);
        crate::support::eventually(|| !self.journal("inspect").text().contains("still running"));
    }
}
