//! The files from which other programs take commands to run, such as Git's hooks.
//!
//! Whoever writes such a file runs a command without being asked about it, because Git, a shell,
//! an editor or a coding agent runs it later.

use std::path::{Path, PathBuf};

use super::folding::is_invisible;
use crate::policy::Subject;

/// A path is a start-up file if one of these is a part of it, at any depth. So a folder's name
/// stands for everything in the folder. All are in lower case.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    // Version control, and the programs that manage its hooks.
    ".git", ".gitconfig", ".gitmodules", ".config/git", ".hg", ".hgrc", ".jj", ".githooks",
    ".husky", ".huskyrc", ".lefthook", ".lefthook-local", ".overcommit.yml", ".git-hooks",
    ".pre-commit-config.yaml", ".pre-commit-config.yml", "prek.toml",
    // Shells, and what they load on entering a folder.
    ".profile", ".bashrc", ".bashrc.d", ".bash_profile", ".bash_login", ".bash_logout",
    ".bash_aliases", ".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".kshrc", ".cshrc",
    ".tcshrc", ".config/fish", ".config/nushell", ".config/powershell", ".envrc", ".direnv",
    ".direnvrc", ".config/direnv", "mise.toml", ".mise.toml", "mise.local.toml", ".config/mise",
    // The rest of a login session.
    ".ssh", ".tmux.conf", ".xprofile", ".xinitrc", ".config/autostart", ".config/systemd",
    "library/launchagents", "start menu/programs", "documents/powershell",
    "documents/windowspowershell",
    // Coding agents, whose settings name hooks and servers to start.
    ".mcp.json", "mcp.json", "mcp_config.json", "claude_desktop_config.json", ".claude",
    ".claude.json", ".codex", ".cursor", ".gemini", ".qwen", ".windsurf", ".continue", ".roo",
    ".kiro", ".amazonq", ".copilot", ".github/hooks", ".clinerules/hooks", ".opencode",
    ".config/opencode", "opencode.json", "opencode.jsonc", ".kimi-code", ".aider.conf.yml",
    // Editors.
    ".vscode", ".idea", ".zed", ".devcontainer", ".devcontainer.json", ".vimrc", ".exrc",
    ".nvim.lua", ".config/nvim", ".emacs", ".emacs.d", ".dir-locals.el",
    // Settings with which a package manager or a debugger runs a program at every start.
    ".cargo/config", ".cargo/config.toml", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs",
    ".gdbinit", ".lldbinit",
];

/// Paths inside the folders of [`NAMES`] that are often symbolic links to somewhere else.
#[rustfmt::skip]
const OFTEN_LINKED: &[&str] = &[
    ".git/config", ".git/hooks", ".git/hooks/pre-commit", ".git/hooks/prepare-commit-msg",
    ".git/hooks/commit-msg", ".git/hooks/post-commit", ".git/hooks/pre-merge-commit",
    ".git/hooks/post-merge", ".git/hooks/pre-rebase", ".git/hooks/post-rewrite",
    ".git/hooks/post-checkout", ".git/hooks/pre-push", ".claude/settings.json",
    ".claude/settings.local.json", ".claude/hooks", ".vscode/tasks.json", ".vscode/settings.json",
];

/// Names the start-up file or folder that `absolute` is or is inside. That includes the target of a
/// link with such a name in the call's root.
pub(super) fn find(call: &Subject<'_>, absolute: &str) -> Option<String> {
    let path = folded(absolute);
    by_name(&path).or_else(|| {
        let root = Path::new(call.root?);
        let leads_here = |link: &PathBuf| {
            let target = (call.is_link)(link).then(|| (call.resolve)(link)).flatten();
            target.is_some_and(|target| path.starts_with(&folded(&target.to_string_lossy())))
        };
        let mut names = NAMES.iter().chain(OFTEN_LINKED);
        names
            .find(|name| leads_here(&call.platform.join(root, name)))
            .map(|name| (*name).to_owned())
    })
}

fn by_name(path: &[String]) -> Option<String> {
    (0..path.len()).find_map(|at| {
        let (name, next) = (path[at].as_str(), path.get(at + 1).map(String::as_str));
        // Coding agents keep checkouts of the project among their settings.
        if next == Some("worktrees") && name != ".git" {
            return None;
        }
        let is_listed = |listed: &&str| match listed.split_once('/') {
            Some((folder, inner)) => (name, next) == (folder, Some(inner)),
            None => name == *listed,
        };
        let is_in_bare_repository =
            name.ends_with(".git") && matches!(next, Some("hooks" | "config"));
        let is_lefthook = matches!(
            name.trim_start_matches('.').rsplit_once('.'),
            Some(("lefthook" | "lefthook-local", "yml" | "yaml" | "toml" | "json" | "jsonc"))
        );
        let is_other = is_in_bare_repository || is_lefthook || name.ends_with(".code-workspace");
        NAMES.iter().copied().find(is_listed).or(is_other.then_some(name)).map(str::to_owned)
    })
}

/// The parts of a path, without the differences that some file systems ignore: letter case,
/// invisible characters (HFS+), and dots or spaces at the end (FAT and NTFS).
fn folded(path: &str) -> Vec<String> {
    let fold = |part: &str| {
        let letters = part.trim_end_matches(['.', ' ']).chars().filter(|c| !is_invisible(*c));
        letters.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
    };
    path.split('/').filter(|part| !part.is_empty()).map(fold).collect()
}
