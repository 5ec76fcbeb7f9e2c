//! Merges the layers of a policy into its effective settings.
//!
//! A nearer layer overrides a single value, and replaces or extends a list. A project's layer is
//! the exception: if there is any other policy, the project can only make it stricter.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use once_cell::race::OnceBox;
use serde_json::{Value, json};

use super::layer::{Layer, ListChange, Setting};
use super::preset::Preset;
use super::rule::{COMMAND, DELETE_FILE, Rule, Target};
use crate::model::mask_json;
use crate::policy::commands::CommandTable;
use crate::policy::decision::{Origin, Source};
use crate::policy::{DEFAULT_APPROVAL_LIFETIME, Mode, Pattern};

/// A list of tools. Its origin is the layer that last replaced it; each item has its own too.
pub(super) type ToolList = Setting<Vec<Setting<Pattern>>>;

/// What a policy is made from.
#[derive(Clone, Default)]
pub(super) struct Inputs {
    /// Nearest first.
    pub(super) layers: Vec<Arc<Layer>>,
    /// The real paths of the policy files that were loaded, or would be if they existed.
    pub(super) files: Vec<PathBuf>,
    pub(super) session_file: Option<String>,
    /// The caller's mode and model override those of every layer.
    pub(super) mode: Option<Mode>,
    pub(super) model: Option<String>,
}

/// The content of a `Policy`.
pub(super) struct RuleSet {
    pub(super) inputs: Inputs,
    pub(super) mode: Setting<Mode>,
    pub(super) preset: Setting<Preset>,
    /// Whether any rule asks about or denies a path.
    pub(super) restricts_paths: bool,
    model: Option<Setting<String>>,
    pub(super) approval_expires: Setting<Duration>,
    /// `None` is every tool.
    pub(super) tools: Option<ToolList>,
    pub(super) bypass_immune: ToolList,
    /// Whether the user or the system has set what happens when no rule matches. If so, a project's
    /// allow rules are ignored, since they would bypass that setting.
    pub(super) mode_binds_project: bool,
    /// A warning for each of the project's settings that would have loosened the policy.
    pub(super) ignored: Vec<String>,
    /// The same policy without the project's layers, if it has both those and others. The project
    /// may tighten its decisions, but not loosen them.
    pub(super) without_project: Option<Box<RuleSet>>,
    pub(super) snapshot: OnceBox<String>,
    /// The rules without a `command`, without a `path`, and without either, in the order of `rules`.
    for_paths: Vec<Arc<Rule>>,
    for_commands: Vec<Arc<Rule>>,
    for_calls: Vec<Arc<Rule>>,
}

impl RuleSet {
    pub(super) fn commands(&self) -> CommandTable {
        let layers = self.inputs.layers.iter();
        CommandTable::new(layers.map(|layer| (layer.source, layer.commands.clone())).collect())
    }

    pub(super) fn new(inputs: Inputs) -> Self {
        let immune = [COMMAND, DELETE_FILE]
            .map(|tool| Setting::built_in(Pattern::for_text(tool).expect("a plain name")));
        let (project, others): (Vec<_>, Vec<_>) =
            (inputs.layers.iter().filter(|it| it.is_policy).cloned())
                .partition(|layer| layer.source == Source::Project);
        let has_other_policy = !others.is_empty();
        let select = |is_wanted: fn(&Rule) -> bool| {
            let rules = inputs.layers.iter().flat_map(|layer| &layer.rules);
            rules.filter(|rule| is_wanted(rule)).cloned().collect()
        };
        let mut merged = Self {
            for_paths: select(|rule| rule.command.is_none()),
            for_commands: select(|rule| rule.path.is_none()),
            for_calls: select(|rule| rule.path.is_none() && rule.command.is_none()),
            inputs: Inputs::default(),
            mode: Setting::built_in(Mode::Default),
            preset: Setting::built_in(Preset::None),
            restricts_paths: inputs
                .layers
                .iter()
                .flat_map(|it| &it.rules)
                .any(|rule| rule.restricts_a_path()),
            model: None,
            approval_expires: Setting::built_in(DEFAULT_APPROVAL_LIFETIME),
            tools: None,
            bypass_immune: Setting::built_in(immune.into()),
            mode_binds_project: false,
            ignored: Vec::new(),
            without_project: (has_other_policy && !project.is_empty())
                .then(|| Box::new(Self::new(Inputs { layers: others, ..inputs.clone() }))),
            snapshot: OnceBox::new(),
        };
        for layer in inputs.layers.iter().rev() {
            match layer.source == Source::Project && has_other_policy {
                true => merged.tighten_with(layer),
                false => merged.override_with(layer),
            }
        }
        let mode = inputs.mode.map(Setting::by_caller).unwrap_or(merged.mode);
        let model = inputs.model.clone().map(Setting::by_caller).or(merged.model);
        let mode_binds_project = inputs.layers.iter().any(|layer| {
            let names_immune_tools = mode.value == Mode::Bypass && layer.bypass_immune.is_written();
            matches!(layer.source, Source::User | Source::System)
                && (layer.mode.is_some() || names_immune_tools)
        });
        Self { inputs, mode, model, mode_binds_project, ..merged }
    }

    /// Nearest first, and then in the order written.
    pub(super) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.inputs.layers.iter().flat_map(|layer| &layer.rules).map(Arc::as_ref)
    }

    /// Those of the rules that can match this kind of target.
    pub(super) fn rules_for(&self, target: Target<'_>) -> &[Arc<Rule>] {
        match target {
            Target::Call => &self.for_calls,
            Target::Path(..) | Target::AnyPath | Target::Reached(..) | Target::AnyReached => {
                &self.for_paths
            }
            Target::Command(_) | Target::Wrapper(_) | Target::AnyCommand => &self.for_commands,
        }
    }

    /// Whether the effective `tools` list has this tool.
    pub(super) fn offers(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.find(tool).is_some())
    }

    fn override_with(&mut self, layer: &Layer) {
        layer.mode.iter().for_each(|mode| self.mode = mode.clone());
        layer.preset.iter().for_each(|preset| self.preset = preset.clone());
        layer.approval_expires.iter().for_each(|time| self.approval_expires = time.clone());
        self.model = layer.model.clone().or(self.model.take());
        let extended = self.tools.take().map(|list| layer.tools.extend(list));
        self.tools = layer.tools.replacement().or(extended);
        self.bypass_immune = (layer.bypass_immune.replacement())
            .unwrap_or_else(|| layer.bypass_immune.extend(self.bypass_immune.clone()));
    }

    /// Applies those settings of a project's layer that do not loosen the policy.
    fn tighten_with(&mut self, layer: &Layer) {
        self.model = layer.model.clone().or(self.model.take());
        match &layer.mode {
            Some(mode) if self.lets_project_choose(mode.value) => self.mode = mode.clone(),
            Some(mode) => self.ignore("mode", &mode.origin),
            None => {}
        }
        match &layer.preset {
            Some(preset) if self.preset.is_built_in() || preset.value == Preset::None => {
                self.preset = preset.clone()
            }
            Some(preset) if preset.value != self.preset.value => {
                self.ignore("preset", &preset.origin)
            }
            Some(_) | None => {}
        }
        let limit = &self.approval_expires;
        match &layer.approval_expires {
            Some(time) if limit.is_built_in() || time.value <= limit.value => {
                self.approval_expires = time.clone();
            }
            Some(time) => self.ignore("approval_expires", &time.origin),
            None => {}
        }
        if let Some(offered) = self.tools.clone() {
            for item in layer.tools.items.iter().filter(|item| !offered.covers(item)) {
                let what = format!("any tool that only {:?} offers", item.value.as_str());
                self.ignore(&what, &item.origin);
            }
        }
        if let Some(wanted) = layer.tools.replacement() {
            self.tools = Some(self.tools.iter().fold(wanted, ToolList::intersection));
        }
        if let Some(wanted) = layer.bypass_immune.replacement()
            && !self.bypass_immune.value.iter().all(|item| wanted.covers(item))
        {
            self.ignore("leaving a tool out of bypass_immune", &wanted.origin);
        }
        self.bypass_immune = layer.bypass_immune.extend(self.bypass_immune.clone());
    }

    fn lets_project_choose(&self, wanted: Mode) -> bool {
        use Mode::{AcceptEdits, Bypass, Default, Defer, DontAsk, Plan};
        match (self.mode.value, wanted) {
            _ if self.mode.is_built_in() => wanted != Bypass,
            (written, _) if written == wanted => true,
            (Default | Defer | AcceptEdits | Bypass, Plan | DontAsk) => true,
            (Defer | AcceptEdits | Bypass, Default) => true,
            // If the list names a file tool, `accept_edits` would stop asking about that tool.
            (Bypass, AcceptEdits) => self.bypass_immune.value.iter().all(Setting::is_built_in),
            _ => false,
        }
    }

    fn ignore(&mut self, what: &str, origin: &Origin) {
        let why = "a project cannot loosen the policy of the user or the system";
        self.ignored.push(format!("{origin}: {what} is ignored: {why}"));
    }

    pub(super) fn to_json(&self) -> Value {
        let unset = || with_origin(&Origin::BUILT_IN, json!({ "value": null }));
        let rules = self.rules().map(|rule| {
            let mut fields = json!({
                "id": rule.id, "decision": rule.permission, "locked": rule.locked,
                "when": rule.written,
            });
            rule.reason.iter().for_each(|reason| fields["reason"] = json!(reason));
            with_origin(&rule.origin, mask_json(&fields))
        });
        let expires = |time: &Duration| {
            json!(format!("{:#}", jiff::SignedDuration::try_from(*time).unwrap_or_default()))
        };
        json!({
            "preset": self.preset.to_json(|preset| json!(preset)),
            "mode": self.mode.to_json(|mode| json!(mode)),
            "model": self.model.as_ref().map_or_else(unset, |it| it.to_json(|name| json!(name))),
            "approval_expires": self.approval_expires.to_json(expires),
            "tools": self.tools.as_ref().map_or_else(unset, ToolList::items_to_json),
            "bypass_immune": self.bypass_immune.items_to_json(),
            "rules": rules.collect::<Value>(),
        })
    }
}

impl<T> Setting<T> {
    fn built_in(value: T) -> Self {
        Self { value, origin: Origin::BUILT_IN }
    }

    fn by_caller(value: T) -> Self {
        Self { value, origin: Origin::CALLER }
    }

    fn is_built_in(&self) -> bool {
        self.origin.source == Source::BuiltIn
    }

    fn to_json(&self, value: impl FnOnce(&T) -> Value) -> Value {
        with_origin(&self.origin, json!({ "value": value(&self.value) }))
    }
}

impl ToolList {
    /// Where the item that matches `tool` was written, if there is one.
    pub(super) fn find(&self, tool: &str) -> Option<&Origin> {
        self.value.iter().find(|item| item.value.matches(tool)).map(|item| &item.origin)
    }

    fn covers(&self, other: &Setting<Pattern>) -> bool {
        self.value.iter().any(|item| item.value.covers(&other.value))
    }

    /// The items of each list that the other covers. Globs that merely overlap are left out.
    fn intersection(self, other: &Self) -> Self {
        let ours = self.value.iter().filter(|item| other.covers(item));
        let mut both = Self { value: ours.cloned().collect(), origin: self.origin.clone() };
        for item in &other.value {
            if self.covers(item) && !both.covers(item) {
                both.value.push(item.clone());
            }
        }
        both
    }

    fn items_to_json(&self) -> Value {
        let item = |item: &Setting<Pattern>| item.to_json(|glob| json!(glob.as_str()));
        self.to_json(|items| items.iter().map(item).collect())
    }
}

impl ListChange {
    fn is_written(&self) -> bool {
        self.replaces.is_some() || !self.items.is_empty()
    }

    fn replacement(&self) -> Option<ToolList> {
        Some(self.extend(ToolList { value: Vec::new(), origin: self.replaces.clone()? }))
    }

    fn extend(&self, mut list: ToolList) -> ToolList {
        for item in &self.items {
            if !list.value.iter().any(|other| other.value.as_str() == item.value.as_str()) {
                list.value.push(item.clone());
            }
        }
        list
    }
}

fn with_origin(origin: &Origin, mut fields: Value) -> Value {
    fields["source"] = json!(origin.source.name());
    origin.file.iter().for_each(|file| fields["file"] = json!(**file));
    origin.line.iter().for_each(|line| fields["line"] = json!(line));
    fields
}

impl fmt::Debug for RuleSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mode, rules) = (self.mode.value, self.rules().count());
        f.debug_struct("Policy").field("mode", &mode).field("rules", &rules).finish_non_exhaustive()
    }
}
