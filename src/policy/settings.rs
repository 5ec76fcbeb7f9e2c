//! The effective settings. A nearer scalar overrides; a list is replaced or extended, as written.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::layer::{Layer, Origin};
use super::rule::Rule;
use super::subject::{COMMAND, DELETE_FILE};
use super::{Mode, Pattern};
use crate::operation::mask_json;

const APPROVAL_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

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
}

impl Settings {
    /// `layers` are nearest first.
    pub(super) fn merge(layers: &[Arc<Layer>], overrides: &Overrides) -> Self {
        let immune = [COMMAND, DELETE_FILE]
            .map(|tool| Setting::built_in(Pattern::for_text(tool).expect("a plain name")));
        let mut merged = Self {
            mode: Setting::built_in(Mode::Default),
            model: None,
            approval_expires: Setting::built_in(APPROVAL_LIFETIME),
            tools: None,
            bypass_immune: Setting::built_in(immune.into()),
        };
        for layer in layers.iter().rev() {
            let Self { mode, model, approval_expires, tools, bypass_immune } = merged;
            merged = Self {
                mode: layer.mode.clone().unwrap_or(mode),
                model: layer.model.clone().or(model),
                approval_expires: layer.approval_expires.clone().unwrap_or(approval_expires),
                tools: layer.tools.replacement().or(tools.map(|list| layer.tools.extend(list))),
                bypass_immune: (layer.bypass_immune.replacement())
                    .unwrap_or_else(|| layer.bypass_immune.extend(bypass_immune)),
            };
        }
        let mode = overrides.mode.map(Setting::by_caller).unwrap_or(merged.mode);
        let model = overrides.model.clone().map(Setting::by_caller).or(merged.model);
        Self { mode, model, ..merged }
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

    fn describe(&self, value: impl FnOnce(&T) -> Value) -> Value {
        from(&self.origin, json!({ "value": value(&self.value) }))
    }
}

impl List {
    /// Where this list got the tool, if it has it.
    pub(super) fn find(&self, tool: &str) -> Option<&Origin> {
        self.value.iter().find(|item| item.value.matches(tool)).map(|item| &item.origin)
    }

    fn describe_items(&self) -> Value {
        let item = |item: &Setting<Pattern>| item.describe(|glob| json!(glob.as_str()));
        self.describe(|items| items.iter().map(item).collect())
    }
}

impl ListChange {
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
