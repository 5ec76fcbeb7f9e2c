//! Decides about a call. The call is split into parts (paths, commands and steps), each part is
//! judged alone, and the strictest answer wins.

use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::command_pattern::CommandText;
use super::conditions::Match;
use super::preset::{Preset, leads_to_credentials, shows_credentials};
use super::protection::Protection;
use super::reach::{MAX_ENTRIES, Reach, Reached};
use super::rule::{COMMAND, DELETE_FILE, FILE_BATCH, Part, READ_FILE, Rule, Target, WRITE_FILE};
use super::rule_set::RuleSet;
use super::startup_files;
use crate::policy::Permission::{Allow, Ask, Deny};
use crate::policy::decision::{Origin, READ_ONLY_TOOL, Source};
use crate::policy::programs::shell::{Action, CommandKind, Script};
use crate::policy::programs::{Invocation, NamedPaths, Usage, Word};
use crate::policy::{Access, Basis, Decision, Mode, Pattern, Rules, Subject};

/// The tools as which a path is judged when a command changes it.
const CHANGING_TOOLS: [&str; 4] = [WRITE_FILE, "edit_file", "move_file", DELETE_FILE];

/// The state of judging one call, or one step of it.
struct Evaluation<'a> {
    policy: &'a RuleSet,
    whole: Part<'a>,
    protection: Protection<'a>,
    /// The rule that allows the tool itself. It also covers the commands and steps that the tool
    /// runs, unless another rule matches those.
    tool_allowed: Option<Decision>,
    strictest: Option<Decision>,
    /// How many more entries of folders may be looked at.
    entries_left: Cell<usize>,
}

impl Rules for RuleSet {
    fn decide(&self, call: &Subject<'_>) -> Decision {
        let decision = self.decide_by_precedence(call);
        let Some(others) = &self.without_project else { return decision };
        let baseline = others.decide_by_precedence(call);
        // A project may allow what is asked about only because nobody has chosen a mode.
        let is_binding = baseline.permission() == Deny
            || baseline.basis() != Basis::Settings
            || others.mode_binds_project;
        if !is_binding || baseline.permission() <= decision.permission() {
            return decision.or_may_hide_a_deny(baseline.may_hide_a_deny());
        }
        let of_project = overruled(&decision).filter(|it| it.source() == Source::Project.name());
        let beaten = of_project.chain(baseline.beaten().to_vec());
        baseline.beating(beaten)
    }

    fn unanswered(&self, decision: Decision) -> Decision {
        match (self.mode(), decision.permission()) {
            (Mode::DontAsk, Ask) => {
                decision.into_deny("dont_ask mode denies what would be asked about").masked()
            }
            _ => decision,
        }
    }

    fn mode(&self) -> Mode {
        self.mode.value
    }

    fn snapshot(&self) -> &str {
        self.snapshot.get_or_init(|| Box::new(self.to_json().to_string()))
    }

    fn approval_lifetime(&self) -> Duration {
        self.approval_expires.value
    }

    fn session_file(&self) -> Option<&str> {
        self.inputs.session_file.as_deref()
    }
}

impl RuleSet {
    fn decide_by_precedence(&self, call: &Subject<'_>) -> Decision {
        let decision = self.evaluate(call, None);
        // The caller chooses the steps of a batch, but not those of a custom tool.
        let steps = if call.tool == FILE_BATCH { &call.steps[..] } else { &[] };
        let mut tools = [call.tool].into_iter().chain(steps.iter().map(|step| step.tool));
        let refusal = tools.find_map(|tool| self.deny_if_unlisted(tool, call.offered));
        let refusal = refusal.map(|refusal| refusal.beating(overruled(&decision)));
        refusal.into_iter().fold(decision, Decision::or_stricter).masked()
    }

    fn deny_if_unlisted(&self, tool: &str, offered: Option<&[String]>) -> Option<Decision> {
        let (origin, why) = match &self.tools {
            Some(tools) if !self.offers(tool) => (&tools.origin, "is not in the tools list"),
            _ if offered.is_some_and(|tools| !tools.iter().any(|name| name == tool)) => {
                (&Origin::CALLER, "is not offered for this call")
            }
            _ => return None,
        };
        Some(Decision::new(Deny, Basis::Settings, origin, format!("{tool} {why}")))
    }

    /// For a step, `parent` is the evaluation of the call that it belongs to.
    fn evaluate(&self, call: &Subject<'_>, parent: Option<&Evaluation<'_>>) -> Decision {
        let scripts: Vec<_> =
            call.commands.iter().map(|line| Script::read(*line, call.platform)).collect();
        let paths = count_paths(call, &scripts).max(parent.map_or(0, |it| it.whole.paths));
        let whole =
            Part { call, tool: call.tool, access: call.access, target: Target::Call, paths };
        let protection = Protection::new(call, &self.inputs.files);
        let tool_allowed = parent.and_then(|it| it.tool_allowed.clone());
        let mut evaluation = Evaluation {
            policy: self,
            whole,
            protection,
            tool_allowed,
            strictest: None,
            entries_left: Cell::new(MAX_ENTRIES),
        };

        call.paths.iter().for_each(|path| evaluation.given_path(path));
        let runs_something = !scripts.is_empty() && scripts.iter().all(Script::runs_something);
        if call.paths.is_empty() && !(call.tool == COMMAND && runs_something) {
            evaluation.part(&whole, || None);
        }
        if call.tool != FILE_BATCH && !(scripts.is_empty() && call.steps.is_empty()) {
            let own = match call.tool {
                COMMAND => self.by_rules(&whole, || None),
                _ => evaluation.strictest.clone(),
            };
            evaluation.tool_allowed =
                own.filter(|own| (own.permission(), own.basis()) == (Allow, Basis::Rule));
        }
        scripts.iter().for_each(|script| evaluation.script(script));
        for step in &call.steps {
            let decision = self.evaluate(step, Some(&evaluation));
            let name = decision.part().map(|part| format!("{} {part}", step.tool));
            evaluation.record(Some(decision), || name.or(Some(step.tool.to_owned())));
        }
        evaluation.strictest.unwrap_or_else(|| self.by_mode(&whole))
    }

    /// Finds the rule that decides one part. If there is none, `otherwise` gives the answer.
    fn by_rules(
        &self,
        part: &Part<'_>,
        otherwise: impl FnOnce() -> Option<Decision>,
    ) -> Option<Decision> {
        let matching = self.rules_for(part.target).iter().map(|rule| (&**rule, rule.test(part)));
        let matching: Vec<_> = matching.filter(|(_, matched)| *matched != Match::No).collect();
        let certain =
            || matching.iter().filter(|(_, matched)| *matched == Match::Yes).map(|(rule, _)| rule);
        let lock = certain().filter(|rule| rule.locked).map(|rule| rule.origin.source).max();
        let deciding = lock.or(certain().map(|rule| rule.origin.source).min());
        let deciding = deciding.unwrap_or(Source::BuiltIn);

        // A rule that only might match can make the answer stricter, but it overrides no other
        // rule. Otherwise, leaving out an argument would bypass a deny in a farther layer.
        let is_eligible = |(rule, _): &&(&Rule, Match)| match rule.origin.source.cmp(&deciding) {
            Ordering::Less => lock.is_none(),
            Ordering::Equal => true,
            Ordering::Greater => rule.locked,
        };
        let strictest = (matching.iter().filter(is_eligible).rev())
            .max_by_key(|(rule, matched)| (rule.permission_for(*matched), *matched));
        let Some(&(winner, matched)) = strictest else { return otherwise() };
        let losers = matching.iter().map(|(rule, _)| *rule);
        let mut losers: Vec<_> = losers.filter(|rule| !std::ptr::eq(*rule, winner)).collect();
        losers.sort_by_key(|rule| rule.permission == winner.permission);
        // The mode asks at worst, so its answer is never stricter than a doubtful rule's.
        let is_reduced_to_ask =
            |(rule, matched): &(&Rule, Match)| rule.permission_for(*matched) < rule.permission;
        let may_deny = matching.iter().filter(is_eligible).any(is_reduced_to_ask);
        let decision = winner.decision(matched).or_may_hide_a_deny(may_deny);
        Some(decision.beating(losers.into_iter().map(Rule::as_beaten)))
    }

    /// The mode's answer for a part that no rule matches.
    fn by_mode(&self, part: &Part<'_>) -> Decision {
        let mode = &self.mode;
        let is_outside = match part.target {
            Target::Path(path, _) => part.call.platform.is_absolute(path),
            Target::AnyPath | Target::Reached(..) | Target::AnyReached => true,
            Target::Call | Target::Command(_) | Target::Wrapper(_) | Target::AnyCommand => false,
        };
        let is_edit = part.access == Access::EditsFiles && part.tool != DELETE_FILE && !is_outside;
        let (permission, why) = match mode.value {
            _ if part.access == Access::ReadOnly && part.call.access != Access::ReadOnly => {
                let is_by_preset = self.preset.value == Preset::ReadOnly;
                let origin = if is_by_preset { &self.preset.origin } else { &Origin::BUILT_IN };
                let reason = "no rule matches, and the command changes nothing".to_owned();
                return Decision::new(Allow, Basis::Settings, origin, reason);
            }
            _ if part.access == Access::ReadOnly => (Allow, READ_ONLY_TOOL.to_owned()),
            Mode::AcceptEdits if is_edit => (Allow, "accept_edits mode allows edits".to_owned()),
            Mode::Bypass => {
                let tools = [Some(part.tool), (!is_edit).then_some(part.call.tool)];
                let immune = |tool| Some((tool, self.bypass_immune.find(tool)?));
                if let Some((tool, origin)) = tools.into_iter().flatten().find_map(immune) {
                    let reason = format!("no rule matches, and {tool} is in bypass_immune");
                    return Decision::new(Ask, Basis::Settings, origin, reason);
                }
                (Allow, "bypass mode allows it".to_owned())
            }
            Mode::Default | Mode::Defer | Mode::Plan | Mode::AcceptEdits | Mode::DontAsk => {
                (Ask, format!("{} needs approval", part.tool))
            }
        };
        // Changing a start-up file can run a command, so it is asked about if commands are.
        let asks_about_commands =
            mode.value != Mode::Bypass || self.bypass_immune.find(COMMAND).is_some();
        if let Target::Path(_, absolute) = part.target
            && permission == Allow
            && part.access != Access::ReadOnly
            && asks_about_commands
            && let Some(name) = startup_files::find(part.call, absolute)
        {
            let reason = format!("no rule matches, and {name} can make another program run code");
            let mut ask = Decision::by_protection(Ask, reason);
            // Unlike the other protections' questions, a grant can answer this one.
            ask.may_hide_a_deny = false;
            return ask;
        }
        let reason = format!("no rule matches, and {why}");
        Decision::new(permission, Basis::Settings, &mode.origin, reason)
    }
}

impl Evaluation<'_> {
    fn script(&mut self, script: &Script) {
        let (call, platform) = (self.whole.call, self.whole.call.platform);
        let access = if call.access == Access::ReadOnly { call.access } else { Access::Writes };
        let command = Part { tool: COMMAND, access, ..self.whole };
        let is_program =
            |action: &Action| matches!(action, Action::Run { kind: CommandKind::Program, .. });
        let last_program = script.actions.iter().rposition(is_program);
        let has_preset = self.policy.preset.value == Preset::ReadOnly
            && !script.sets_variables
            && !script.actions.iter().any(|it| leads_to_credentials(it, platform));
        for (n, action) in script.actions.iter().enumerate() {
            match action {
                Action::Run {
                    words, spellings, kind, own, only_reads, folder, is_piped, ..
                } => {
                    let name = || Some(Word::show(spellings.first().unwrap_or(words)));
                    let words = &*script.with_slashes(words);
                    let others: Vec<_> =
                        spellings.iter().map(|it| script.with_slashes(it)).collect();
                    let text = CommandText::of(words).also_spelled(others.iter().map(|it| &**it));
                    self.record(planted_program(&words[0], script, call), name);
                    self.record(self.protection.command(words, *own, script), name);
                    let is_inert = *kind == CommandKind::Inert
                        && (last_program < Some(n)
                            || script.only_reads()
                            || stays_inside(words, folder, script, call));
                    let target = match kind {
                        CommandKind::Inert if is_inert && last_program.is_some() => {
                            Target::Wrapper(&text)
                        }
                        CommandKind::Program | CommandKind::Inert => Target::Command(&text),
                        CommandKind::Wrapper | CommandKind::InRunner => Target::Wrapper(&text),
                    };
                    let is_read = *kind != CommandKind::Inert
                        && has_preset
                        && *only_reads
                        && !shows_credentials(words, platform);
                    let access = if is_inert || is_read { Access::ReadOnly } else { access };
                    self.part(&Part { target, access, ..command }, name);
                    let named = || NamedPaths::of(&words[..*own], *is_piped, platform);
                    self.arguments(named, folder, script);
                }
                Action::Read(from) => self.arguments(
                    || NamedPaths::of_input(&from.slashed(platform), platform),
                    &None,
                    script,
                ),
                Action::Value(value) => self.arguments(
                    || NamedPaths::of_value(&value.slashed(platform), platform),
                    &None,
                    script,
                ),
                Action::Write(target) => self.redirect(&target.slashed(platform), script),
                Action::Opaque { text, why } => {
                    let part = Part { target: Target::AnyCommand, ..command };
                    let name = || Some(text.clone());
                    self.record(self.protection.opaque(text), name);
                    self.part(&part, name);
                    let is_bypassed = self.policy.mode.value == Mode::Bypass
                        && self.policy.by_mode(&part).permission() == Allow;
                    if !is_bypassed {
                        let reason = format!("there is no telling what this runs: {why}");
                        self.record(Some(Decision::by_protection(Ask, reason)), name);
                    }
                }
            }
        }
    }

    /// Applies the rules that restrict a path to the paths that a command names.
    fn arguments(
        &mut self,
        named: impl FnOnce() -> NamedPaths,
        folder: &Option<PathBuf>,
        script: &Script,
    ) {
        if !self.policy.restricts_paths {
            return;
        }
        let (policy, call, named) = (self.policy, self.whole.call, named());
        let (mut folders, is_known) = script.folders_of(folder.as_ref(), call);
        let step =
            |at: PathBuf, to: &String| call.platform.join(&at, &script.native_path(to, call).0);
        let moved = |from: &PathBuf| named.folders.iter().fold(from.clone(), step);
        folders.extend(
            folders.iter().map(moved).filter(|it| !folders.contains(it)).collect::<Vec<_>>(),
        );
        for path in &named.paths {
            let tools =
                if path.usage == Usage::Changed { &CHANGING_TOOLS[..] } else { &[READ_FILE] };
            let is_about =
                |tool: &Pattern| tool.matches(call.tool) || tools.iter().any(|it| tool.matches(it));
            let rules =
                policy.rules().filter(|it| it.restricts_a_path() && it.tool.iter().all(is_about));
            let rules: Vec<_> = rules.collect();
            let reach = Reach::new(call, script, &rules, &folders, is_known, &self.entries_left);
            for reached in reach.of(path) {
                let (real, sure) = match &reached {
                    Reached::Path(real) => (real.as_path(), Match::Yes),
                    Reached::Perhaps(real) => (real.as_path(), Match::Maybe),
                    Reached::Unknown => (Path::new(&path.text), Match::No),
                };
                let (relative, absolute) = (call.relative(real), real.to_string_lossy());
                let target = match sure {
                    Match::No => Target::AnyReached,
                    sure => Target::Reached(&relative, &absolute, sure),
                };
                for tool in tools {
                    let decision = policy.by_rules(&Part { tool, target, ..self.whole }, || None);
                    self.record(decision.filter(|it| it.permission() > Allow), || {
                        Some(relative.clone())
                    });
                }
            }
        }
    }

    /// A redirect is judged as `write_file` would be, in every folder that the line may be in.
    fn redirect(&mut self, target: &Word, script: &Script) {
        let (call, name) = (self.whole.call, || Some(format!("> {}", target.text)));
        let write = Part { tool: WRITE_FILE, access: Access::EditsFiles, ..self.whole };
        let (real_paths, is_certain) = script.real_paths(&target.text, call);
        if is_certain && target.is_known() {
            return real_paths.iter().for_each(|real| self.path(write, &call.relative(real)));
        }
        self.record(self.protection.argument(target, script), name);
        self.arguments(|| NamedPaths::of_output(target, call.platform), &None, script);
        let ask = Decision::by_protection(Ask, "there is no telling which file this writes");
        self.record(Some(ask), name);
        self.part(&Part { target: Target::AnyPath, ..write }, name);
    }

    /// A path of the call itself. An agent's tool may be given one that Windows cannot resolve.
    fn given_path(&mut self, path: &str) {
        let (whole, call) = (self.whole, self.whole.call);
        let absolute = call.platform.is_windows().then(|| call.absolute(path));
        let Some(absolute) = absolute.filter(|it| call.real(it).is_none()) else {
            return self.path(whole, path);
        };
        let is_search = call.access == Access::ReadOnly && path.contains(['*', '?']);
        if !is_search {
            let ask = Decision::by_protection(Ask, "there is no telling which file this is");
            self.record(Some(ask), || Some(path.to_owned()));
        }
        self.path(whole, &call.relative(&call.nearest_real(&absolute).unwrap_or(absolute)));
    }

    fn path(&mut self, part: Part<'_>, path: &str) {
        let (absolute, name) = (part.call.absolute(path), || Some(path.to_owned()));
        self.record(self.protection.path(&absolute), name);
        let target = Target::Path(path, &absolute.to_string_lossy());
        self.part(&Part { target, ..part }, name);
    }

    fn part(&mut self, part: &Part<'_>, name: impl FnOnce() -> Option<String>) {
        // A wrapper or a batch needs no permission of its own, though a rule can stop it.
        let is_wrapper = matches!(part.target, Target::Wrapper(_));
        let is_batch = part.tool == FILE_BATCH && !part.call.steps.is_empty();
        let mode = &self.policy.mode;
        let mut decision = self.policy.by_rules(part, || {
            let by_mode = || self.tool_allowed.clone().unwrap_or_else(|| self.policy.by_mode(part));
            let is_immune =
                mode.value == Mode::Bypass && self.policy.bypass_immune.find(FILE_BATCH).is_some();
            (!is_wrapper && (!is_batch || is_immune)).then(by_mode)
        });
        if mode.value == Mode::Plan && part.access != Access::ReadOnly && !is_wrapper {
            let reason = "plan mode denies whatever writes".to_owned();
            let denial = Decision::new(Deny, Basis::Settings, &mode.origin, reason);
            decision = Some(denial.beating(decision.iter().flat_map(overruled)));
        }
        let counts = |it: &Decision| !(is_wrapper || is_batch) || it.permission() > Allow;
        self.record(decision.filter(counts), name);
    }

    fn record(&mut self, decision: Option<Decision>, name: impl FnOnce() -> Option<String>) {
        let Some(decision) = decision.map(|decision| decision.with_part(name())) else { return };
        self.strictest = Some(match self.strictest.take() {
            Some(earlier) => earlier.or_stricter(decision),
            None => decision,
        });
    }
}

/// Whether a command is no `cd`, or one that stays in the root. After `cd /`, an allowed
/// `rm -r build` would not do what its rule meant.
fn stays_inside(
    words: &[Word],
    folder: &Option<PathBuf>,
    script: &Script,
    call: &Subject<'_>,
) -> bool {
    let (Some(to), "cd" | "pushd") = (words.last(), words[0].text.as_str()) else { return true };
    let (folders, is_known) = script.folders_of(folder.as_ref(), call);
    let below_home = to.text.strip_prefix("~/").filter(|_| !to.is_known() && to.is_one_word());
    let (place, is_sure) = match below_home.and_then(|below| call.in_home(below)) {
        Some(place) => (place.to_string_lossy().into_owned(), true),
        None if to.text == "$(git rev-parse --show-toplevel)" => return true,
        None if words.len() > 1 && to.is_known() && !to.text.starts_with(['-', '+']) => {
            script.native_path(&to.text, call)
        }
        None => return false,
    };
    let is_inside = |from: &PathBuf| {
        let real = call.real(&call.platform.join(from, &place));
        real.zip(call.root).is_some_and(|(real, root)| real.starts_with(root))
    };
    is_known && is_sure && folders.iter().all(is_inside)
}

/// `cmd` looks for a program in its folder first, so an allowed `git` could run a `git.bat` that a
/// tool has just written.
fn planted_program(program: &Word, script: &Script, call: &Subject<'_>) -> Option<Decision> {
    let is_looked_up = script.has_cmd_line
        && !program.text.contains('/')
        && Invocation::parse(&[program]).is_program_known();
    let folders = is_looked_up.then(|| script.folders_of(None, call).0)?;
    let is_planted = |(name, is_folder): &(String, bool)| {
        let name = name.to_lowercase();
        let runs = |(stem, end): (&str, &str)| {
            stem == program.text && ["bat", "cmd", "com", "exe"].contains(&end)
        };
        !is_folder && name.rsplit_once('.').is_some_and(runs)
    };
    let (name, _) = folders.iter().filter_map(|it| call.entries(it)).flatten().find(is_planted)?;
    Some(Decision::by_protection(Ask, format!("cmd would run the folder's own {name}")))
}

/// The rules behind a decision that a setting overrules.
fn overruled(decision: &Decision) -> impl Iterator<Item = Decision> {
    let own = (decision.basis() == Basis::Rule).then(|| decision.as_beaten());
    own.into_iter().chain(decision.beaten().iter().cloned())
}

fn count_paths(call: &Subject<'_>, scripts: &[Script]) -> usize {
    let paths = call.paths.iter().chain(call.steps.iter().flat_map(|step| &step.paths));
    let targets = scripts.iter().flat_map(Script::targets).map(|target| &target.text);
    paths.chain(targets).collect::<BTreeSet<_>>().len()
}
