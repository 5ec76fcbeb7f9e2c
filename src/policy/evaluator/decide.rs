//! The decision: a call is taken apart, each part is judged, and the strictest answer wins.

use std::collections::BTreeSet;

use super::command::Spellings;
use super::protection::Protection;
use super::rule::{Object, Part};
use super::rule_set::RuleSet;
use super::shell::{Action, Role, Script, Word};
use crate::policy::origin::{Origin, Source};
use crate::policy::subject::{COMMAND, FILE_BATCH, WRITE_FILE};
use crate::policy::{Access, Basis, Decision, Mode, Permission, Subject};

/// The judging of one call, or of one step of it.
struct Hearing<'a> {
    policy: &'a RuleSet,
    whole: Part<'a>,
    protection: Protection<'a>,
    /// The rule that allows the tool as such. It answers for what the tool does by way of other
    /// tools, but only where no rule speaks of that.
    blanket: Option<Decision>,
    strictest: Option<Decision>,
}

impl RuleSet {
    /// Allow, ask or deny, before grants and `dont_ask` have their say.
    pub(super) fn evaluate(&self, call: &Subject<'_>) -> Decision {
        let decision = self.decide_by_precedence(call);
        let Some(others) = &self.without_project else { return decision };
        let theirs = others.decide_by_precedence(call);
        // A project may answer a question that is asked only because nobody has chosen a mode.
        let is_binding = theirs.permission() == Permission::Deny
            || theirs.basis() != Basis::Settings
            || others.settings.mode_binds_project;
        if !is_binding || theirs.permission() <= decision.permission() {
            return decision.hiding_a_deny(theirs.may_hide_a_deny());
        }
        let of_project = overruled(&decision).filter(|it| it.source() == Source::Project.name());
        let beaten: Vec<_> = of_project.chain(theirs.beaten().iter().cloned()).collect();
        theirs.beating(beaten.into_iter())
    }

    fn decide_by_precedence(&self, call: &Subject<'_>) -> Decision {
        let decision = self.hear(call, 0, None);
        // Only a batch's steps are the caller's choice. A custom tool's are its own affair.
        let steps = if call.tool == FILE_BATCH { &call.steps[..] } else { &[] };
        let tools = [call.tool].into_iter().chain(steps.iter().map(|step| step.tool));
        let unlisted = tools.filter_map(|tool| self.unlisted(tool, call.offered));
        let refusal = unlisted.take(1).map(|refusal| refusal.beating(overruled(&decision))).next();
        refusal.into_iter().fold(decision, Decision::or_stricter).finish()
    }

    fn unlisted(&self, tool: &str, offered: Option<&[String]>) -> Option<Decision> {
        let (origin, why) = match &self.settings.tools {
            Some(tools) if !self.offers(tool) => (&tools.origin, "is not in the tools list"),
            _ if offered.is_some_and(|tools| !tools.iter().any(|name| name == tool)) => {
                (&Origin::CALLER, "is not offered for this call")
            }
            _ => return None,
        };
        Some(Decision::new(Permission::Deny, Basis::Settings, origin, format!("{tool} {why}")))
    }

    /// For a step, `paths` and `blanket` are those of the call that it belongs to.
    fn hear(&self, call: &Subject<'_>, paths: usize, blanket: Option<&Decision>) -> Decision {
        let scripts: Vec<_> = call.commands.iter().map(|line| Script::read(*line)).collect();
        let paths = paths.max(count_paths(call, &scripts));
        let whole =
            Part { call, tool: call.tool, access: call.access, object: Object::Call, paths };
        let protection = Protection::new(call, &self.files);
        let blanket = blanket.cloned();
        let mut hearing = Hearing { policy: self, whole, protection, blanket, strictest: None };

        call.paths.iter().for_each(|path| hearing.path(whole, path));
        let runs_something = !scripts.is_empty() && scripts.iter().all(Script::runs_something);
        if call.paths.is_empty() && !(call.tool == COMMAND && runs_something) {
            hearing.part(&whole, || None);
        }
        if call.tool != FILE_BATCH && !(scripts.is_empty() && call.steps.is_empty()) {
            let own = match call.tool {
                COMMAND => self.judge(&whole, || None),
                _ => hearing.strictest.clone(),
            };
            hearing.blanket = own
                .filter(|own| (own.permission(), own.basis()) == (Permission::Allow, Basis::Rule));
        }
        scripts.iter().for_each(|script| hearing.script(script));
        for step in &call.steps {
            let decision = self.hear(step, paths, hearing.blanket.as_ref());
            let name = decision.part().map(|part| format!("{} {part}", step.tool));
            hearing.note(Some(decision), || name.or(Some(step.tool.to_owned())));
        }
        hearing.strictest.unwrap_or_else(|| self.by_mode(&whole))
    }
}

impl Hearing<'_> {
    fn script(&mut self, script: &Script) {
        let call = self.whole.call;
        let access = if call.access == Access::ReadOnly { call.access } else { Access::Writes };
        let command = Part { tool: COMMAND, access, ..self.whole };
        for action in &script.actions {
            match action {
                Action::Run { words, role, own } => {
                    let (spellings, name) = (Spellings::of(words), || Some(Word::show(words)));
                    self.note(self.protection.command(words, *own, script), name);
                    let object = match role {
                        Role::Program => Object::Command(&spellings),
                        Role::Wrapper => Object::Wrapper(&spellings),
                    };
                    self.part(&Part { object, ..command }, name);
                }
                Action::Write(target) => self.redirect(target, script),
                Action::Opaque { text, why } => {
                    let (part, name) =
                        (Part { object: Object::AnyCommand, ..command }, || Some(text.clone()));
                    self.note(self.protection.opaque(text), name);
                    self.part(&part, name);
                    let is_bypassed = self.policy.settings.mode.value == Mode::Bypass
                        && self.policy.by_mode(&part).permission() == Permission::Allow;
                    if !is_bypassed {
                        let reason = format!("there is no telling what this runs: {why}");
                        let origin = &Origin::BUILT_IN;
                        let ask = Decision::new(Permission::Ask, Basis::Protection, origin, reason);
                        self.note(Some(ask), name);
                    }
                }
            }
        }
    }

    /// A redirect is judged as `write_file` would be, in every folder that the line may be in.
    fn redirect(&mut self, target: &Word, script: &Script) {
        let (call, name) = (self.whole.call, || Some(format!("> {}", target.text)));
        let write = Part { tool: WRITE_FILE, access: Access::EditsFiles, ..self.whole };
        let (places, is_certain) = script.places(&target.text, call);
        if is_certain && target.is_known() {
            return places.iter().for_each(|real| self.path(write, &call.relative(real)));
        }
        self.note(self.protection.argument(target, script), name);
        self.note(Some(Protection::unknown_target()), name);
        self.part(&Part { object: Object::AnyPath, ..write }, name);
    }

    fn path(&mut self, part: Part<'_>, path: &str) {
        let (absolute, name) = (part.call.absolute(path), || Some(path.to_owned()));
        self.note(self.protection.path(&absolute), name);
        let object = Object::Path { path, absolute: &absolute.to_string_lossy() };
        self.part(&Part { object, ..part }, name);
    }

    fn part(&mut self, part: &Part<'_>, name: impl FnOnce() -> Option<String>) {
        // A wrapper or a batch needs no permission of its own, though a rule can stop it.
        let is_wrapper = matches!(part.object, Object::Wrapper(_));
        let is_batch = part.tool == FILE_BATCH && !part.call.steps.is_empty();
        let mode = &self.policy.settings.mode;
        let mut decision = self.policy.judge(part, || {
            let by_mode = || self.blanket.clone().unwrap_or_else(|| self.policy.by_mode(part));
            let is_immune = mode.value == Mode::Bypass
                && self.policy.settings.bypass_immune.find(FILE_BATCH).is_some();
            (!is_wrapper && (!is_batch || is_immune)).then(by_mode)
        });
        if mode.value == Mode::Plan && part.access != Access::ReadOnly && !is_wrapper {
            let reason = "plan mode denies whatever writes";
            let denial = Decision::new(Permission::Deny, Basis::Settings, &mode.origin, reason);
            decision = Some(denial.beating(decision.iter().flat_map(overruled)));
        }
        let counts =
            |it: &Decision| !(is_wrapper || is_batch) || it.permission() > Permission::Allow;
        self.note(decision.filter(counts), name);
    }

    fn note(&mut self, decision: Option<Decision>, name: impl FnOnce() -> Option<String>) {
        let Some(decision) = decision.map(|decision| decision.about(name())) else { return };
        self.strictest = Some(match self.strictest.take() {
            Some(earlier) => earlier.or_stricter(decision),
            None => decision,
        });
    }
}

/// The rules behind a decision that a setting overrules.
fn overruled(decision: &Decision) -> impl Iterator<Item = Decision> {
    let own = (decision.basis() == Basis::Rule).then(|| decision.mention());
    own.into_iter().chain(decision.beaten().iter().cloned())
}

fn count_paths(call: &Subject<'_>, scripts: &[Script]) -> usize {
    let paths = call.paths.iter().chain(call.steps.iter().flat_map(|step| &step.paths));
    let targets = scripts.iter().flat_map(Script::targets).map(|target| &target.text);
    paths.chain(targets).collect::<BTreeSet<_>>().len()
}
