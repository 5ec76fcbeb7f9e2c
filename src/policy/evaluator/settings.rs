//! The effective settings. A nearer scalar overrides; a list is replaced or extended, as written.
//! A project's layer is the exception: beside any other policy it can only tighten.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::layer::Layer;
use super::rule::Rule;
use crate::model::mask_json;
use crate::policy::origin::{Origin, Source};
use crate::policy::subject::{COMMAND, DELETE_FILE};
use crate::policy::{DEFAULT_APPROVAL_LIFETIME, Mode, Pattern};

#[derive(Clone, Debug)]
pub(super) struct Setting<T> {
    pub(super) value: T,
    pub(super) origin: Origin,
}

/// A list of tools. Its origin is the layer that last replaced it; each item has its own too.
pub(super) type List = Setting<Vec<Setting<Pattern>>>;

/// What one layer does to a list.
#[derive(Debug)]
pub(super) struct ListChange {
    /// Where it says to forget the farther layers' items, if it does.
    pub(super) replaces: Option<Origin>,
    pub(super) items: Vec<Setting<Pattern>>,
}

/// What the caller set, over every layer.
#[derive(Clone, Default)]
pub(super) struct Overrides {
    pub(super) session_file: Option<String>,
    pub(super) mode: Option<Mode>,
    pub(super) model: Option<String>,
}

pub(super) struct Settings {
    pub(super) mode: Setting<Mode>,
    model: Option<Setting<String>>,
    pub(super) approval_expires: Setting<Duration>,
    /// `None` is every tool.
    pub(super) tools: Option<List>,
    pub(super) bypass_immune: List,
    /// Whether the user or the system has written down what happens where no rule matches. A
    /// project's allow rules would be a way round that, so they count for nothing then.
    pub(super) mode_binds_project: bool,
    /// A warning for each of the project's settings that would have loosened the policy.
    pub(super) ignored: Vec<String>,
}

impl Settings {
    /// `layers` are nearest first.
    pub(super) fn merge(layers: &[Arc<Layer>], overrides: &Overrides) -> Self {
        let immune = [COMMAND, DELETE_FILE]
            .map(|tool| Setting::built_in(Pattern::for_text(tool).expect("a plain name")));
        let mut merged = Self {
            mode: Setting::built_in(Mode::Default),
            model: None,
            approval_expires: Setting::built_in(DEFAULT_APPROVAL_LIFETIME),
            tools: None,
            bypass_immune: Setting::built_in(immune.into()),
            mode_binds_project: false,
            ignored: Vec::new(),
        };
        let has_other_policy = layers.iter().any(|it| it.is_policy && it.source != Source::Project);
        for layer in layers.iter().rev() {
            match layer.source == Source::Project && has_other_policy {
                true => merged.tighten_with(layer),
                false => merged.override_with(layer),
            }
        }
        let mode = overrides.mode.map(Setting::by_caller).unwrap_or(merged.mode);
        let model = overrides.model.clone().map(Setting::by_caller).or(merged.model);
        let mode_binds_project = layers.iter().any(|layer| {
            let names_immune_tools = mode.value == Mode::Bypass && layer.bypass_immune.is_written();
            matches!(layer.source, Source::User | Source::System)
                && (layer.mode.is_some() || names_immune_tools)
        });
        Self { mode, model, mode_binds_project, ..merged }
    }

    fn override_with(&mut self, layer: &Layer) {
        layer.mode.iter().for_each(|mode| self.mode = mode.clone());
        layer.approval_expires.iter().for_each(|time| self.approval_expires = time.clone());
        self.model = layer.model.clone().or(self.model.take());
        let extended = self.tools.take().map(|list| layer.tools.extend(list));
        self.tools = layer.tools.replacement().or(extended);
        self.bypass_immune = (layer.bypass_immune.replacement())
            .unwrap_or_else(|| layer.bypass_immune.extend(self.bypass_immune.clone()));
    }

    /// Takes from a project's layer whatever does not loosen the settings so far.
    fn tighten_with(&mut self, layer: &Layer) {
        self.model = layer.model.clone().or(self.model.take());
        match &layer.mode {
            Some(mode) if self.lets_project_choose(mode.value) => self.mode = mode.clone(),
            Some(mode) => self.ignore("mode", &mode.origin),
            None => {}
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
                self.ignore(
                    &format!("any tool that only {:?} offers", item.value.as_str()),
                    &item.origin,
                );
            }
        }
        if let Some(wanted) = layer.tools.replacement() {
            self.tools = Some(self.tools.iter().fold(wanted, List::intersection));
        }
        if let Some(wanted) = layer.bypass_immune.replacement()
            && !self.bypass_immune.value.iter().all(|item| wanted.covers(item))
        {
            self.ignore("leaving a tool out of bypass_immune", &wanted.origin);
        }
        self.bypass_immune = layer.bypass_immune.extend(self.bypass_immune.clone());
    }

    fn lets_project_choose(&self, wanted: Mode) -> bool {
        use Mode::{AcceptEdits, Bypass, Default, DontAsk, Plan};
        match (self.mode.value, wanted) {
            _ if self.mode.is_built_in() => wanted != Bypass,
            (written, _) if written == wanted => true,
            (Default | AcceptEdits | Bypass, Plan | DontAsk) | (AcceptEdits | Bypass, Default) => {
                true
            }
            // If the list names a file tool, `accept_edits` would stop asking about that tool.
            (Bypass, AcceptEdits) => self.bypass_immune.value.iter().all(Setting::is_built_in),
            _ => false,
        }
    }

    fn ignore(&mut self, what: &str, origin: &Origin) {
        let why = "a project cannot loosen the policy of the user or the system";
        self.ignored.push(format!("{origin}: {what} is ignored: {why}"));
    }

    /// The JSON of a policy with these settings and `rules`.
    pub(super) fn describe<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> Value {
        let unset = || from(&Origin::BUILT_IN, json!({ "value": null }));
        let rules = rules.map(|rule| {
            let mut fields = json!({
                "id": rule.id, "decision": rule.permission, "locked": rule.locked,
                "when": rule.written,
            });
            rule.reason.iter().for_each(|reason| fields["reason"] = json!(reason));
            from(&rule.origin, mask_json(&fields))
        });
        let expires = |time: &Duration| {
            json!(format!("{:#}", jiff::SignedDuration::try_from(*time).unwrap_or_default()))
        };
        json!({
            "mode": self.mode.describe(|mode| json!(mode)),
            "model": self.model.as_ref().map_or_else(unset, |it| it.describe(|name| json!(name))),
            "approval_expires": self.approval_expires.describe(expires),
            "tools": self.tools.as_ref().map_or_else(unset, List::describe_items),
            "bypass_immune": self.bypass_immune.describe_items(),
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

    fn describe(&self, value: impl FnOnce(&T) -> Value) -> Value {
        from(&self.origin, json!({ "value": value(&self.value) }))
    }
}

impl List {
    /// Where this list got the tool, if it has it.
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

    fn describe_items(&self) -> Value {
        let item = |item: &Setting<Pattern>| item.describe(|glob| json!(glob.as_str()));
        self.describe(|items| items.iter().map(item).collect())
    }
}

impl ListChange {
    fn is_written(&self) -> bool {
        self.replaces.is_some() || !self.items.is_empty()
    }

    fn replacement(&self) -> Option<List> {
        Some(self.extend(List { value: Vec::new(), origin: self.replaces.clone()? }))
    }

    fn extend(&self, mut list: List) -> List {
        for item in &self.items {
            if !list.value.iter().any(|other| other.value.as_str() == item.value.as_str()) {
                list.value.push(item.clone());
            }
        }
        list
    }
}

fn from(origin: &Origin, mut fields: Value) -> Value {
    fields["source"] = json!(origin.source.name());
    origin.file.iter().for_each(|file| fields["file"] = json!(**file));
    origin.line.iter().for_each(|line| fields["line"] = json!(line));
    fields
}
