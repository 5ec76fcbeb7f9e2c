//! Adds our hooks to an agent's settings, finds them there, and takes them out.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::agents::AgentName;
use super::command::{HookCommand, ONLY_IN, program_of, quoted, text_of};
use super::{codex_trust, json, toml, windows_line};
use crate::error::{Error, ErrorKind, Result};
use crate::frontends::settings::{self, SettingsFile, cannot, find_program, home};
use crate::sys::{existing_path, path_text};

const PLUGIN: &str = include_str!("opencode.js");
const PLUGIN_COMMAND: &str = "const COMMAND = ";

/// Kimi Code can kill the hook after a call, with its process group. Between these two texts the
/// hook is not the group's leader, so it can leave the group, and has time to.
const AS_A_CHILD: (&str, &str) = ("trap '' TERM; ", "; exit");

/// One agent's hooks, for one project or for the user.
pub(crate) struct Installation {
    agent: AgentName,
    project: Option<PathBuf>,
    /// Kimi Code has only the user's settings. There, this text before and after the command
    /// confines it to the project.
    guard: (String, String),
}

#[derive(Serialize)]
pub(crate) struct Status {
    pub(crate) agent: &'static str,
    pub(crate) scope: &'static str,
    pub(crate) installed: bool,
    pub(crate) file: String,
    pub(crate) command: Option<String>,
    /// What keeps installed hooks from running, each with its remedy.
    pub(crate) problems: Vec<String>,
}

impl Installation {
    pub(crate) fn for_user(agent: AgentName) -> Self {
        Self { agent, project: None, guard: Default::default() }
    }

    pub(crate) fn for_project(agent: AgentName, folder: &Path) -> Result<Self> {
        let project = existing_path(folder).map_err(cannot("find the project", folder))?;
        if home().is_ok_and(|home| existing_path(&home).is_ok_and(|home| home == project)) {
            let message = "the home folder is not a project";
            let hint = "run this in a project's folder, or add --user for all projects";
            return Err(Error::new(ErrorKind::InvalidInput, message, hint));
        }
        let guard = match agent {
            AgentName::Kimi if cfg!(windows) => {
                let folder = windows_line::word(agent, text_of(&project)?)?;
                (String::new(), format!(" {ONLY_IN} {folder}"))
            }
            AgentName::Kimi => {
                (format!("case \"$(pwd -P)/\" in {}/*) ", quoted(&project)?), " ;; esac".to_owned())
            }
            _ => Default::default(),
        };
        Ok(Self { agent, project: Some(project), guard })
    }

    /// Returns whether anything changed.
    pub(crate) fn install(&self, command: &HookCommand) -> Result<bool> {
        let (mut files, agent) = (self.files()?, self.agent);
        let file = files.remove(if command.names_a_path() { files.len() - 1 } else { 0 });
        let line = match &self.project {
            None => command.for_this_machine(agent)? + " --scope user",
            Some(_) if self.agent == AgentName::Kimi => command.for_this_machine(agent)?,
            Some(_) => command.for_any_machine(agent)?,
        };
        let mut has_changed = self.change(&file, Some(&line))?;
        for other in &files {
            has_changed |= self.change(other, None)?;
        }
        Ok(has_changed)
    }

    /// Returns whether anything changed.
    pub(crate) fn uninstall(&self) -> Result<bool> {
        self.files()?
            .iter()
            .try_fold(false, |changed, file| Ok(self.change(file, None)? || changed))
    }

    /// Whether the hooks would name a path on this machine in a file that a team may commit.
    pub(crate) fn would_share_a_path(&self, command: &HookCommand) -> bool {
        let has_private_file = matches!(self.agent, AgentName::ClaudeCode | AgentName::Kimi);
        self.project.is_some() && command.names_a_path() && !has_private_file
    }

    pub(crate) fn status(&self) -> Result<Status> {
        let files = self.files()?;
        let mut status = Status {
            agent: self.agent.as_str(),
            scope: if self.project.is_some() { "project" } else { "user" },
            installed: false,
            file: path_text(&files[0].path).into_owned(),
            command: None,
            problems: Vec::new(),
        };
        for file in &files {
            let hooks = self.our_hooks(&file.text).map_err(|why| file.invalid(why))?;
            let Some((_, command)) = hooks.first() else { continue };
            (status.installed, status.file) = (true, path_text(&file.path).into_owned());
            status.command = Some(command.clone());
            let edited = self.edit(&file.text, self.unguarded(command));
            let program = self.program(command).unwrap_or_default();
            if cfg!(windows) && windows_line::is_for_sh(self.agent, command) {
                status
                    .problems
                    .push(format!("they are written for Linux and macOS: {}", self.reinstall()));
            } else if find_program(program.as_ref()).is_none() {
                status.problems.push(format!("{program} is not found: {}", self.reinstall()));
            } else if edited.is_ok_and(|edited| edited != file.text) {
                status
                    .problems
                    .push(format!("they are incomplete or out of date: {}", self.reinstall()));
            }
            status.problems.extend(self.obstacles(file)?);
        }
        Ok(status)
    }

    fn files(&self) -> Result<Vec<SettingsFile>> {
        let paths = self.agent.files(self.project.as_deref())?;
        paths.iter().map(|path| SettingsFile::read(path)).collect()
    }

    fn unguarded<'a>(&self, command: &'a str) -> Option<&'a str> {
        let line = command.strip_prefix(&self.guard.0)?.strip_suffix(&self.guard.1)?;
        let inner = line.strip_prefix(AS_A_CHILD.0).and_then(|it| it.strip_suffix(AS_A_CHILD.1));
        inner.or(Some(line))
    }

    fn program(&self, command: &str) -> Option<String> {
        program_of(self.unguarded(command)?, self.agent.as_str())
    }

    fn is_ours(&self, command: &str) -> bool {
        self.program(command).is_some()
    }

    /// The event and the command of each.
    fn our_hooks(&self, text: &str) -> Result<Vec<(String, String)>, String> {
        let mut hooks = match self.agent {
            AgentName::Kimi => toml::entries(text)?,
            AgentName::Opencode => {
                let literal = text.split_once(PLUGIN_COMMAND).map_or("", |(_, rest)| rest);
                let command = serde_json::Deserializer::from_str(literal).into_iter().next();
                Vec::from_iter(command.and_then(|it| Some(("plugin".to_owned(), it.ok()?))))
            }
            _ => Vec::from_iter(
                json::entries(text)?.iter().map(|it| (it.event.clone(), it.command().to_owned())),
            ),
        };
        hooks.retain(|(_, command)| self.is_ours(command));
        Ok(hooks)
    }

    /// `text` with hooks that run `line`, or with none of ours.
    fn edit(&self, text: &str, line: Option<&str>) -> Result<String, String> {
        let wanted = line.map(|_| self.agent.events()).unwrap_or_default();
        let command = line.unwrap_or_default();
        let kimi_command = |event: &str| {
            let ((before, after), (start, end)) = (&self.guard, AS_A_CHILD);
            match event.starts_with("PostToolUse") && !cfg!(windows) {
                true => {
                    format!("{before}{start}{}{end}{after}", command.trim_start_matches("exec "))
                }
                false => format!("{before}{command}{after}"),
            }
        };
        match self.agent {
            AgentName::Kimi => toml::edit(text, |it| self.is_ours(it), &wanted, kimi_command),
            AgentName::Opencode
                if !text.is_empty() && text.lines().next() != PLUGIN.lines().next() =>
            {
                line.map_or(Ok(text.to_owned()), |_| Err("another plugin has that name".to_owned()))
            }
            AgentName::Opencode if line.is_none() => Ok(String::new()),
            AgentName::Opencode => {
                let literal = format!("{PLUGIN_COMMAND}{}", Value::from(command));
                let plugin = PLUGIN.replacen(&format!("{PLUGIN_COMMAND}\"\""), &literal, 1);
                // OpenCode 2 loads only one of two plugins with the same ID.
                let id =
                    if self.project.is_some() { "action-journal" } else { "action-journal-user" };
                Ok(plugin.replace("id: \"action-journal\"", &format!("id: \"{id}\"")))
            }
            _ => json::edit(text, |it| self.is_ours(it), &wanted, command),
        }
    }

    fn change(&self, file: &SettingsFile, line: Option<&str>) -> Result<bool> {
        let text = self.edit(&file.text, line).map_err(|why| file.invalid(why))?;
        // Trust comes first, so that no hook is ever in place without it.
        let has_changed_trust =
            self.agent == AgentName::Codex && self.change_trust(file, &text, line.is_some())?;
        if line.is_some() {
            return Ok(file.save_ours(&text, |it| self.edit(it, None))? || has_changed_trust);
        }
        let has_changed = file.save_without_ours(&text)?;
        let is_inside = |folder: &&Path| {
            self.project.as_ref().is_some_and(|it| folder.starts_with(it) && folder != it)
        };
        for folder in file.path.ancestors().skip(1).take_while(is_inside).filter(|_| has_changed) {
            let _ = std::fs::remove_dir(folder); // It stays if it holds anything.
        }
        Ok(has_changed)
    }

    fn codex_config(&self) -> Result<SettingsFile> {
        SettingsFile::read(&self.agent.user_folder()?.join("config.toml"))
    }

    fn change_trust(&self, hooks: &SettingsFile, text: &str, is_install: bool) -> Result<bool> {
        let entries = |text| json::entries(text).map_err(|why| hooks.invalid(why));
        let (config, old, new) = (self.codex_config()?, entries(&hooks.text)?, entries(text)?);
        let follow = |config: &str, change: (&[_], &[_])| {
            codex_trust::follow(config, &hooks.path, change, |it| self.is_ours(it))
        };
        let edited = follow(&config.text, (&old, &new)).map_err(|why| config.invalid(why))?;
        if !is_install {
            return config.save_without_ours(&edited);
        }
        // Each text has its keys by the places that the hooks had when it was written.
        let others = self.edit(text, None).and_then(|it| json::entries(&it));
        let others = others.map_err(|why| hooks.invalid(why))?;
        config
            .save_ours(&edited, |it| follow(it, (if it == edited { &new } else { &old }, &others)))
    }

    fn reinstall(&self) -> String {
        let flag = if self.project.is_some() { "" } else { " --user" };
        format!("run `journal hooks install {}{flag}`", self.agent.as_str())
    }

    /// The agent's own settings that keep the hooks in `file` from running.
    fn obstacles(&self, file: &SettingsFile) -> Result<Vec<String>> {
        let mut found = Vec::new();
        let mut switch = |file: &Path, name: &str| {
            found.push(format!("{name} in {} switches hooks off: remove it", file.display()));
        };
        let settings = |path: &Path| json::value(&SettingsFile::read(path).ok()?.text).ok();
        // The last of these files that has a setting decides it.
        let paths = [self.agent.files(None)?, self.agent.files(self.project.as_deref())?].concat();
        let setting = |pointer| {
            paths
                .iter()
                .rev()
                .find_map(|path| Some((path, settings(path)?.pointer(pointer)?.as_bool()?)))
        };
        match self.agent {
            AgentName::ClaudeCode => {
                if let Some((path, true)) = setting("/disableAllHooks") {
                    switch(path, "disableAllHooks");
                }
            }
            AgentName::Gemini => {
                if let Some((path, false)) = setting("/hooksConfig/enabled") {
                    switch(path, "hooksConfig.enabled");
                }
            }
            AgentName::Codex => {
                let stored = self.codex_config()?;
                let config =
                    settings::toml::parse(&stored.text).map_err(|why| stored.invalid(why))?;
                if config.get("features").and_then(|it| it.get("hooks")?.as_bool()) == Some(false) {
                    switch(&stored.path, "features.hooks");
                }
                let entries = json::entries(&file.text).map_err(|why| file.invalid(why))?;
                let mut ours = entries.iter().filter(|entry| self.is_ours(entry.command()));
                if !ours.all(|entry| codex_trust::is_trusted(&config, &file.path, entry)) {
                    found.push(format!("Codex does not trust them: {}", self.reinstall()));
                }
                if self.project.as_ref().is_some_and(|it| !codex_trust::trusts_project(&config, it))
                {
                    found.push("Codex does not trust this project yet: start `codex` here, and agree when it asks".to_owned());
                }
            }
            AgentName::Opencode | AgentName::Kimi => {}
        }
        Ok(found)
    }
}

/// Whether a hook that is installed for the user should leave an event to the project's own hook.
/// Gemini CLI's calls have no ID, so the journal could not tell a second report from a second call.
pub(crate) fn is_left_to_project(agent: &str, project: &Path) -> bool {
    let has_hooks = || {
        let installation = Installation::for_project(AgentName::Gemini, project).ok()?;
        let hooks = installation.our_hooks(&installation.files().ok()?[0].text).ok()?;
        Some(
            hooks
                .iter()
                .any(|(event, line)| event == "BeforeTool" && !line.ends_with("--scope user")),
        )
    };
    agent == AgentName::Gemini.as_str() && has_hooks() == Some(true)
}
