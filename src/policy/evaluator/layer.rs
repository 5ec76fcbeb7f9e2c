//! Parses one policy file. Anything that is not understood is an error.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use super::command_pattern::CommandPattern;
use super::conditions::ArgumentPattern;
use super::mcp::{Section, parse_duration};
use super::path_pattern::PathPattern;
use super::preset::Preset;
use super::rule::Rule;
use crate::error::{Error, Result};
use crate::model::mask_text;
use crate::policy::decision::{MAX_ID_BYTES, Origin, Source};
use crate::policy::platform::{BACKSLASH_HINT, has_drive};
use crate::policy::{Mode, Pattern, Permission, Platform, commands};

pub(crate) const MAX_POLICY_BYTES: usize = 1 << 20;
const MAX_APPROVAL_LIFETIME: Duration = Duration::from_secs(3650 * 24 * 60 * 60);

#[derive(Debug)]
pub(crate) struct Layer {
    pub(super) platform: Platform,
    pub(super) source: Source,
    pub(super) mode: Option<Setting<Mode>>,
    pub(super) preset: Option<Setting<Preset>>,
    pub(super) model: Option<Setting<String>>,
    pub(super) approval_expires: Option<Setting<Duration>>,
    pub(super) tools: ListChange,
    pub(super) bypass_immune: ListChange,
    pub(super) rules: Vec<Arc<Rule>>,
    pub(super) mcp: Option<Section>,
    pub(super) mcp_names: Vec<Setting<McpName>>,
    pub(super) commands: Arc<commands::Section>,
    /// Where each of those entries is.
    pub(super) command_origins: Vec<Setting<commands::Key>>,
    /// False if the file has only `[mcp]` and `[commands]`, which must not cause calls to be asked
    /// about.
    pub(crate) is_policy: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Setting<T> {
    pub(super) value: T,
    pub(super) origin: Origin,
}

/// The name of a section in `[mcp]`.
#[derive(Debug)]
pub(super) enum McpName {
    Server(String),
    Tool(String),
}

/// What one layer does to a list.
#[derive(Debug)]
pub(super) struct ListChange {
    /// Where the layer replaces the items of farther layers, if it does.
    pub(super) replaces: Option<Origin>,
    pub(super) items: Vec<Setting<Pattern>>,
}

type Text = Option<Spanned<String>>;
type Names = Option<Spanned<Vec<Spanned<String>>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenLayer {
    mode: Option<Spanned<Mode>>,
    preset: Option<Spanned<Preset>>,
    model: Text,
    tools: Names,
    tools_add: Names,
    bypass_immune: Names,
    bypass_immune_add: Names,
    approval_expires: Text,
    #[serde(default)]
    rule: Vec<Spanned<WrittenRule>>,
    mcp: Option<Section>,
    commands: Option<BTreeMap<Spanned<commands::Key>, commands::Entry>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a rule, which starts with `[[rule]]`")]
struct WrittenRule {
    #[serde(skip_serializing)]
    id: Text,
    #[serde(skip_serializing)]
    decision: Permission,
    tool: Text,
    command: Text,
    path: Text,
    args: Option<BTreeMap<String, Spanned<toml::Value>>>,
    max_paths: Option<usize>,
    agent: Text,
    user: Text,
    root: Text,
    #[serde(default, skip_serializing)]
    locked: bool,
    #[serde(skip_serializing)]
    reason: Option<String>,
}

/// Converts the values of one file, and attaches a file name and line to each value or error.
pub(super) struct Parser {
    platform: Platform,
    source: Source,
    file: Option<Arc<str>>,
    line_ends: Vec<usize>,
    /// The offset in the text of the last error that was made.
    pub(super) last_error_at: Cell<usize>,
}

impl Layer {
    /// Makes its relative paths start at `folder` rather than at the root.
    pub(crate) fn anchor_at(&mut self, folder: &str) {
        let folder: Arc<str> = folder.into();
        for rule in &mut self.rules {
            Arc::get_mut(rule).expect("no policy shares it yet").base = Some(folder.clone());
        }
    }

    pub(crate) fn parse(source: Source, file: Option<&str>, text: &str) -> Result<Self> {
        Self::parse_on(Platform::this(), source, file, text)
    }

    pub(super) fn parse_on(
        platform: Platform,
        source: Source,
        file: Option<&str>,
        text: &str,
    ) -> Result<Self> {
        if text.len() > MAX_POLICY_BYTES {
            let name = file.unwrap_or("the session policy");
            let message = format!("{name} is larger than the limit of 1 MiB");
            return Err(Error::invalid(message, "join rules with globs such as `{a,b}`"));
        }
        let text = text.replace("\r\n", "\n"); // Otherwise a string of several lines would differ.
        let parser = Parser { platform, ..Parser::new(source, file, &text) };
        let table = DeTable::parse(&text).map_err(|error| parser.toml_error(&error, &text))?;
        Self::of_table(&parser, &text, table)
    }

    pub(super) fn of_table(
        parser: &Parser,
        text: &str,
        table: Spanned<DeTable<'_>>,
    ) -> Result<Self> {
        let (source, keys) = (parser.source, table.get_ref().len());
        let mcp = table.get_ref().get("mcp").and_then(|mcp| mcp.get_ref().as_table());
        let mcp_names = mcp.map(|mcp| parser.mcp_names(mcp)).unwrap_or_default();
        let written = WrittenLayer::deserialize(Deserializer::from(table));
        let written = written.map_err(|error| parser.toml_error(&error, text))?;
        let mut ids = HashSet::new();
        let rules = written.rule.iter().zip(1..).map(|(rule, n)| parser.rule(rule, n, &mut ids));
        let expires =
            written.approval_expires.map(|it| parser.read(&it, |text| approval_lifetime(text)));
        let settings = usize::from(written.mcp.is_some()) + usize::from(written.commands.is_some());
        let entries = written.commands.iter().flatten();
        let command_origins = entries.map(|(key, entry)| parser.read(key, |key| entry.check(key)));
        Ok(Self {
            platform: parser.platform,
            source,
            is_policy: settings == 0 || keys > settings,
            command_origins: command_origins.collect::<Result<_>>()?,
            commands: Arc::new(
                (written.commands.into_iter().flatten())
                    .map(|(key, entry)| (key.into_inner(), entry))
                    .collect(),
            ),
            mode: written.mode.map(|mode| parser.locate(mode)),
            preset: written.preset.map(|preset| parser.locate(preset)),
            model: written.model.map(|model| parser.locate(model)),
            approval_expires: expires.transpose()?,
            tools: parser.list(&written.tools, &written.tools_add)?,
            bypass_immune: parser.list(&written.bypass_immune, &written.bypass_immune_add)?,
            rules: rules.map(|rule| rule.map(Arc::new)).collect::<Result<_>>()?,
            mcp: written.mcp,
            mcp_names,
        })
    }
}

impl Parser {
    pub(super) fn new(source: Source, file: Option<&str>, text: &str) -> Self {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let (platform, file) = (Platform::this(), file.map(Arc::from));
        Self { platform, source, file, line_ends, last_error_at: Cell::new(0) }
    }

    pub(super) fn toml_error(&self, error: &toml::de::Error, text: &str) -> Error {
        let at = error.span().map_or(0, |span| span.start);
        let line = text.split('\n').nth(self.line_ends.partition_point(|&end| end < at));
        self.error_at(at, &Error::invalid(error.message(), hint_for(line.unwrap_or_default())))
    }

    pub(super) fn line_of_last_error(&self) -> Option<u32> {
        self.origin(self.last_error_at.get()).line
    }

    /// The names in `[mcp]`, or in one server's section.
    fn mcp_names(&self, section: &DeTable<'_>) -> Vec<Setting<McpName>> {
        let entries =
            |key| section.get(key).and_then(|it| it.get_ref().as_table()).into_iter().flatten();
        let mut names = Vec::new();
        for (name, _) in entries("tools") {
            names.push(
                self.locate(Spanned::new(name.span(), McpName::Tool(name.get_ref().to_string()))),
            );
        }
        for (name, server) in entries("servers") {
            names.push(
                self.locate(Spanned::new(name.span(), McpName::Server(name.get_ref().to_string()))),
            );
            names.extend(server.get_ref().as_table().into_iter().flat_map(|it| self.mcp_names(it)));
        }
        names
    }

    fn rule(&self, rule: &Spanned<WrittenRule>, n: u32, ids: &mut HashSet<String>) -> Result<Rule> {
        let (at, rule) = (rule.span().start, rule.get_ref());
        if rule.path.is_some() && rule.command.is_some() {
            let message = "a rule with both `path` and `command` matches nothing";
            return Err(self.error_at(at, &Error::invalid(message, "write a rule for each")));
        }
        let (restricts, platform) = (rule.decision != Permission::Allow, self.platform);
        let id = self.value(&rule.id, |id| {
            let why = match id.len() {
                1..=MAX_ID_BYTES if ids.insert(id.to_owned()) => return Ok(id.to_owned()),
                1..=MAX_ID_BYTES => format!("an earlier rule has the id {id:?}"),
                _ => format!("a rule's id has 1 to {MAX_ID_BYTES} bytes"),
            };
            Err(Error::invalid(why, "give the rule another id"))
        })?;
        let args = rule.args.iter().flatten().map(|(pointer, test)| {
            Ok(self.read(test, |test| ArgumentPattern::new(pointer, test, restricts))?.value)
        });
        let mut written = serde_json::json!(rule);
        written.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, it| !it.is_null()));
        Ok(Rule {
            id: id.unwrap_or_else(|| format!("#{n}")),
            permission: rule.decision,
            locked: rule.locked,
            reason: rule.reason.clone(),
            origin: self.origin(at),
            base: None,
            tool: self.value(&rule.tool, name)?,
            agent: self.value(&rule.agent, name)?,
            user: self.value(&rule.user, name)?,
            root: self.value(&rule.root, |glob| absolute_folder(glob, platform))?,
            path: self.value(&rule.path, |glob| PathPattern::new(glob, restricts, platform))?,
            command: self
                .value(&rule.command, |text| CommandPattern::new(text, restricts, platform))?,
            args: args.collect::<Result<_>>()?,
            max_paths: rule.max_paths,
            written,
        })
    }

    fn list(&self, replace: &Names, add: &Names) -> Result<ListChange> {
        let items = |names: &Names| -> Result<Vec<_>> {
            let names = names.iter().flat_map(Spanned::get_ref);
            names.map(|glob| self.read(glob, |glob| name(glob))).collect()
        };
        let replaces = replace.as_ref().map(|list| self.origin(list.span().start));
        Ok(ListChange { replaces, items: [items(replace)?, items(add)?].concat() })
    }

    fn locate<T>(&self, it: Spanned<T>) -> Setting<T> {
        Setting { origin: self.origin(it.span().start), value: it.into_inner() }
    }

    fn read<T, U>(
        &self,
        it: &Spanned<T>,
        read: impl FnOnce(&T) -> Result<U>,
    ) -> Result<Setting<U>> {
        let value = read(it.get_ref()).map_err(|error| self.error_at(it.span().start, &error))?;
        Ok(Setting { value, origin: self.origin(it.span().start) })
    }

    fn value<U>(&self, text: &Text, read: impl FnOnce(&str) -> Result<U>) -> Result<Option<U>> {
        text.as_ref().map(|text| Ok(self.read(text, |text| read(text))?.value)).transpose()
    }

    fn origin(&self, offset: usize) -> Origin {
        let line = self.line_ends.partition_point(|&end| end < offset) + 1;
        Origin { source: self.source, file: self.file.clone(), line: line.try_into().ok() }
    }

    fn error_at(&self, offset: usize, error: &Error) -> Error {
        self.last_error_at.set(offset);
        let message = format!("{}: {}", self.origin(offset), mask_text(&error.to_string()));
        Error::invalid(message, error.hint())
    }
}

/// The hint for an invalid line. Text copied from a web page or a chat can have faults that the
/// TOML parser's message does not name.
fn hint_for(line: &str) -> &'static str {
    if line.trim_start_matches('\u{feff}').starts_with("```") {
        "remove the Markdown code fence from around the policy"
    } else if line.contains(|c: char| !c.is_ascii() && (c.is_whitespace() || c == '\u{200b}')) {
        "that line holds a no-break space or another unusual space; type an ordinary one"
    } else if line.contains(['“', '”', '‘', '’']) {
        "that line holds curly quotes; TOML needs straight ones around a value"
    } else if line.split('"').skip(1).step_by(2).any(is_windows_path) {
        BACKSLASH_HINT
    } else {
        "correct that line; `journal policy check` reads the policy again"
    }
}

fn is_windows_path(text: &str) -> bool {
    text.contains('\\') && (has_drive(text) || text.starts_with(['.', '~']) || text.ends_with('*'))
}

fn name(glob: &str) -> Result<Pattern> {
    if glob.is_empty() || glob.trim() != glob {
        let message = format!("the name {glob:?} is empty, or has space around it");
        return Err(Error::invalid(message, "write a name, or a glob such as \"*_file\""));
    }
    Pattern::for_text(glob)
}

fn absolute_folder(written: &str, platform: Platform) -> Result<Pattern> {
    let glob = &*platform.path_glob(written)?;
    match glob.starts_with('/') {
        true if glob.len() > 1 => {
            Pattern::for_path(glob.trim_end_matches('/'))?.ignoring_case_on(platform)
        }
        true => Pattern::for_text(glob),
        false => {
            let hint =
                if platform.is_windows() { "start it with a drive" } else { "start it with `/`" };
            Err(Error::invalid(format!("the root {written:?} is not absolute"), hint))
        }
    }
}

fn approval_lifetime(text: &str) -> Result<Duration> {
    parse_duration(text)
        .filter(|time| !time.is_zero() && *time <= MAX_APPROVAL_LIFETIME)
        .ok_or_else(|| {
            let message = format!("{text:?} is not a time above zero and up to 3650d");
            Error::invalid(message, "write a time such as \"30s\", \"15m\", \"24h\" or \"7d\"")
        })
}
