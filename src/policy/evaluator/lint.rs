//! Warns about what is valid in a policy, but probably a mistake.

use std::cmp::Ordering;

use super::layer::Setting;
use super::preset::Preset;
use super::rule::{COMMAND, DELETE_FILE, FILE_BATCH, Rule, WRITE_FILE};
use super::rule_set::RuleSet;
use crate::policy::{Pattern, Source};

pub(super) fn warnings(policy: &RuleSet) -> Vec<String> {
    let rules: Vec<&Rule> = policy.rules().collect();
    let mut warnings = policy.ignored.clone();
    for (n, rule) in rules.iter().enumerate() {
        let mut others = rules.iter().enumerate();
        let winner = others.find(|(m, other)| beats(other, rule, *m < n) && covers(other, rule));
        let hidden = winner.map(|(_, Rule { id, permission, origin, .. })| {
            format!("can never win: rule {id} ({permission}, {origin}) matches all that it does")
        });
        let found = hidden.into_iter().chain(likely_mistake(policy, rule));
        warnings.extend(found.map(|what| format!("{}: rule {} {what}", rule.origin, rule.id)));
    }
    let preset = &policy.preset;
    if preset.origin.source == Source::Project
        && preset.value != Preset::None
        && policy.mode_binds_project
    {
        let why = "the user or the system has set a mode, and a project cannot loosen it";
        warnings.push(format!("{}: preset allows nothing: {why}", preset.origin));
    }
    if policy.tools.is_none() {
        let added = policy.inputs.layers.iter().filter_map(|layer| layer.tools.items.first());
        warnings.extend(added.map(|item| {
            format!("{}: tools_add does nothing: with no `tools`, all are offered", item.origin)
        }));
    }
    let table = policy.commands();
    for layer in &policy.inputs.layers {
        for Setting { value: key, origin } in &layer.command_origins {
            let found = table.warnings(layer.source, key, &layer.commands[key]);
            warnings.extend(found.iter().map(|what| format!("{origin}: {key} {what}")));
        }
    }
    warnings
}

fn likely_mistake(policy: &RuleSet, rule: &Rule) -> Option<String> {
    let tool = rule.tool.as_ref().filter(|tool| tool.is_literal()).map(Pattern::as_str);
    // Rules about these tools also apply to the commands and steps of other tools.
    let is_indirect = matches!(tool, Some(COMMAND | WRITE_FILE | DELETE_FILE));
    match (tool, rule.max_paths) {
        (Some(tool), _) if !is_indirect && !policy.offers(tool) => {
            Some(format!("can never win: {tool} is not in the tools list"))
        }
        (Some(FILE_BATCH), _) if !rule.restricts() => {
            Some("allows no step: each step of a batch is judged as its own tool".to_owned())
        }
        _ if rule.origin.source == Source::Project
            && !rule.restricts()
            && policy.mode_binds_project =>
        {
            Some("allows nothing that the mode asks about: the user or the system has set a mode, and a project cannot loosen it".to_owned())
        }
        (_, Some(most)) if rule.restricts() => Some(format!(
            "stops calls with up to {most} paths, and not larger ones: put max_paths on an allow"
        )),
        _ => None,
    }
}

/// Whether `rule` wins over `other` where both match.
fn beats(rule: &Rule, other: &Rule, is_earlier: bool) -> bool {
    // A project's rule never loosens the rule of another source.
    let is_looser =
        |a: &Rule, b: &Rule| a.origin.source == Source::Project && a.permission < b.permission;
    match rule.origin.source.cmp(&other.origin.source) {
        Ordering::Less | Ordering::Greater if is_looser(rule, other) => false,
        Ordering::Less | Ordering::Greater if is_looser(other, rule) => true,
        Ordering::Less => !other.locked,
        // A lock has an effect even where another rule of its source is the one named.
        Ordering::Equal if other.locked && !rule.locked => false,
        Ordering::Equal => (rule.permission, is_earlier) > (other.permission, false),
        Ordering::Greater => rule.locked,
    }
}

/// Whether `rule` matches everything that `other` does. When in doubt, it says no.
fn covers(rule: &Rule, other: &Rule) -> bool {
    fn holds<T>(own: &Option<T>, other: &Option<T>, covers: impl Fn(&T, &T) -> bool) -> bool {
        own.as_ref().is_none_or(|own| other.as_ref().is_some_and(|other| covers(own, other)))
    }
    let any_tool = rule.tool.as_ref().is_some_and(|tool| {
        tool.as_str() == "*" || (other.command.is_some() && tool.matches(COMMAND))
    });
    (any_tool || holds(&rule.tool, &other.tool, Pattern::covers))
        && holds(&rule.agent, &other.agent, Pattern::covers)
        && holds(&rule.user, &other.user, Pattern::covers)
        && holds(&rule.root, &other.root, Pattern::covers)
        && holds(&rule.path, &other.path, |own, other| own.covers(other))
        && holds(&rule.command, &other.command, |own, other| own.covers(other))
        && holds(&rule.max_paths, &other.max_paths, |own, other| own >= other)
        && rule.args.iter().all(|own| other.args.iter().any(|other| own.covers(other)))
}
