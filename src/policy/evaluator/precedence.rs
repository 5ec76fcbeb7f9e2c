//! Which rule decides one part of a call, and what the mode says where none does.

use super::rule::{Fit, Object, Part, Rule};
use super::rule_set::RuleSet;
use super::startup_files;
use crate::policy::origin::Source;
use crate::policy::subject::{COMMAND, DELETE_FILE};
use crate::policy::{Access, Basis, Decision, Mode, Permission};

type Fitting<'a> = (&'a Rule, Fit);

impl RuleSet {
    /// Judges one part. `otherwise` answers if no rule surely matches, and may leave it unanswered.
    pub(super) fn judge(
        &self,
        part: &Part<'_>,
        otherwise: impl FnOnce() -> Option<Decision>,
    ) -> Option<Decision> {
        let fitting = self.rules().map(|rule| (rule, rule.fit(part)));
        let fitting: Vec<Fitting<'_>> = fitting.filter(|(_, fit)| *fit != Fit::No).collect();
        let sure = || fitting.iter().filter(|(_, fit)| *fit == Fit::Yes).map(|(rule, _)| rule);
        let lock = sure().filter(|rule| rule.locked).map(|rule| rule.origin.source).max();
        let deciding = lock.or(sure().map(|rule| rule.origin.source).min());

        // A rule that only may match can tighten the answer wherever it would have had a say, but
        // hides no other: a missing argument must not be a way round a farther deny.
        let has_a_say = |(rule, _): &&Fitting<'_>| {
            let source = rule.origin.source;
            match source.cmp(&deciding.unwrap_or(Source::BuiltIn)) {
                std::cmp::Ordering::Less => lock.is_none(),
                std::cmp::Ordering::Equal => true,
                std::cmp::Ordering::Greater => rule.locked,
            }
        };
        let strictest = (fitting.iter().filter(has_a_say).rev())
            .max_by_key(|(rule, fit)| (rule.verdict(*fit), *fit));
        let Some(&(winner, fit)) = strictest else { return otherwise() };
        let losers = fitting.iter().map(|(rule, _)| *rule);
        let mut losers: Vec<_> = losers.filter(|rule| !std::ptr::eq(*rule, winner)).collect();
        losers.sort_by_key(|rule| rule.permission == winner.permission);
        // The mode's answer is at most an ask, so it need not be weighed against a doubtful rule.
        let is_softened = |(rule, fit): &Fitting<'_>| rule.verdict(*fit) < rule.permission;
        let decision =
            winner.decision(fit).hiding_a_deny(fitting.iter().filter(has_a_say).any(is_softened));
        Some(decision.beating(losers.into_iter().map(Rule::mention)))
    }

    /// What the mode says of a part that no rule matches.
    pub(super) fn by_mode(&self, part: &Part<'_>) -> Decision {
        use Permission::{Allow, Ask};
        let mode = &self.settings.mode;
        let is_outside = match part.object {
            Object::Path { path, .. } => path.starts_with('/'),
            Object::AnyPath => true,
            Object::Call | Object::Command(_) | Object::Wrapper(_) | Object::AnyCommand => false,
        };
        let is_edit = part.access == Access::EditsFiles && part.tool != DELETE_FILE && !is_outside;
        let (permission, why) = match mode.value {
            _ if part.access == Access::ReadOnly => (Allow, "the tool is read-only".to_owned()),
            Mode::AcceptEdits if is_edit => (Allow, "accept_edits mode allows edits".to_owned()),
            Mode::Bypass => {
                let tools = [Some(part.tool), (!is_edit).then_some(part.call.tool)];
                let immune = |tool| Some((tool, self.settings.bypass_immune.find(tool)?));
                if let Some((tool, origin)) = tools.into_iter().flatten().find_map(immune) {
                    let reason = format!("no rule matches, and {tool} is in bypass_immune");
                    return Decision::new(Ask, Basis::Settings, origin, reason);
                }
                (Allow, "bypass mode allows it".to_owned())
            }
            Mode::Default | Mode::Plan | Mode::AcceptEdits | Mode::DontAsk => {
                (Ask, format!("{} needs approval", part.tool))
            }
        };
        // Changing a start-up file is as good as running a command, so it is asked about as one is.
        let asks_about_commands =
            mode.value != Mode::Bypass || self.settings.bypass_immune.find(COMMAND).is_some();
        if let Object::Path { absolute, .. } = part.object
            && permission == Allow
            && part.access != Access::ReadOnly
            && asks_about_commands
            && let Some(name) = startup_files::find(part.call, absolute)
        {
            return Decision::about_startup_file(&name);
        }
        let reason = format!("no rule matches, and {why}");
        Decision::new(permission, Basis::Settings, &mode.origin, reason)
    }
}
