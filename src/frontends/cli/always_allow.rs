//! "Always allow this" at a prompt: finds the narrowest rules that do, and writes them to a policy.

use std::fs::OpenOptions;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use crate::model::MASK;
use crate::policy::narrowest::{Conditions, allow_rules, literal_glob, parts_of_command};
use crate::policy::{POLICY_FILE, Platform, Source};
use crate::sys::{Disk, SystemDisk};
use crate::{Mode, Operation, Permission, Policy, Question};

/// More rules than this are too many for a person to check at a prompt.
const MAX_RULES: usize = 16;

/// How the policy that asked was loaded.
pub(crate) struct PolicySetup {
    pub(crate) session_file: Option<PathBuf>,
    pub(crate) mode: Option<Mode>,
    pub(crate) journal: PathBuf,
}

/// Rules that would allow a call, and the file that they go in.
pub(crate) struct Offer {
    pub(crate) file: PathBuf,
    pub(crate) text: String,
}

impl PolicySetup {
    /// `None` if no rule would end the question, as when another rule asks or a word is not known.
    pub(crate) fn offer(&self, question: &Question) -> Option<Offer> {
        let root = Path::new(question.root()?);
        let mut files = Policy::files_in_use(root, self.session_file.as_deref()).ok()?;
        // The user's file comes last, since it also holds for other projects.
        files.retain(|(source, _)| *source != Source::System);
        files.sort_by_key(|(source, _)| *source == Source::User);
        if files.is_empty() {
            files.push((Source::Project, root.join(POLICY_FILE)));
        }
        files.into_iter().find_map(|(source, file)| {
            let mut rules =
                candidates(question, root, file.parent().filter(|_| source == Source::Project))?;
            let allows = |rules: &[Conditions]| self.allows(question, &file, &allow_rules(rules));
            allows(&rules).then_some(())?;
            for n in (0..rules.len()).rev() {
                let fewer = [&rules[..n], &rules[n + 1..]].concat();
                if allows(&fewer) {
                    rules = fewer;
                }
            }
            (!rules.is_empty()).then(|| Offer { text: allow_rules(&rules), file })
        })
    }

    fn allows(&self, question: &Question, file: &Path, added: &str) -> bool {
        let decide = || {
            let root = Path::new(question.root()?);
            let policy =
                Policy::of_files_with(root, self.session_file.as_deref(), file, added).ok()?;
            let policy = self.mode.into_iter().fold(policy, Policy::with_mode);
            let args = question.args().to_string();
            let call = Operation::tool_call("always", root, question.tool(), &args).ok()?;
            let call = question.user().into_iter().fold(call, Operation::user);
            question
                .agent()
                .into_iter()
                .fold(call, Operation::agent)
                .explain(&policy, &self.journal)
                .ok()
        };
        decide().is_some_and(|decision| decision.permission() == Permission::Allow)
    }
}

/// A rule for each part of the call. `project` is the folder of the file, if that is a project's.
fn candidates(question: &Question, root: &Path, project: Option<&Path>) -> Option<Vec<Conditions>> {
    let glob = |path: &Path| Some(literal_glob(&Platform::this().slashed(path.to_str()?)));
    let file_rule = |tool: &str, path: &str| {
        let real = <dyn Disk>::real_path(&SystemDisk, &root.join(path)).ok()?;
        let path = project.and_then(|folder| real.strip_prefix(folder).ok()).unwrap_or(&real);
        let mut rule = vec![("tool", tool.to_owned()), ("path", glob(path)?)];
        if tool == "set_mode" {
            rule.push((r#"args."/mode""#, literal_glob(question.args()["mode"].as_str()?)));
        }
        Some(rule)
    };
    let (args, mut rules) = (question.args(), Vec::new());
    if question.tool() == "command" {
        let argv: Vec<String> = serde_json::from_value(args["argv"].clone()).ok()?;
        let has_checks = question.conditions().iter().any(|it| it.contains("this may run"));
        if has_checks || argv.iter().any(|word| word.contains(MASK)) {
            return None;
        }
        let (commands, written) = parts_of_command(&argv)?;
        let here = project.is_none().then(|| glob(root)).flatten().map(|root| ("root", root));
        rules.extend(
            commands
                .into_iter()
                .map(|it| [("command", it)].into_iter().chain(here.clone()).collect()),
        );
        rules.extend(written.iter().filter_map(|path| file_rule("write_file", path)));
    } else {
        let steps =
            args["steps"].as_array().into_iter().flatten().filter_map(|it| it["tool"].as_str());
        let mut tools: Vec<_> = steps.chain([question.tool()]).collect();
        tools.sort_unstable();
        tools.dedup();
        for tool in tools.into_iter().filter(|tool| *tool != "file_batch") {
            rules.extend(question.paths().iter().filter_map(|path| file_rule(tool, path)));
        }
    }
    let by = question.agent().map(|agent| ("agent", literal_glob(agent)));
    rules.iter_mut().for_each(|rule| rule.extend(by.clone()));
    (rules.len() <= MAX_RULES).then_some(rules)
}

impl Offer {
    /// Appends the rules in one write, with the file's own line ends.
    pub(crate) fn accept(&self) -> io::Result<()> {
        let mut file = OpenOptions::new().append(true).read(true).create(true).open(&self.file)?;
        let old = io::read_to_string(&file)?;
        let text = match old.chars().last() {
            None => self.text.trim_start().to_owned(),
            Some('\n') => self.text.clone(),
            Some(_) => format!("\n{}", self.text),
        };
        let text = if old.contains("\r\n") { text.replace('\n', "\r\n") } else { text };
        // Half a rule could allow more than the whole.
        // Windows shortens no file through a handle that appends.
        let take_back =
            || OpenOptions::new().write(true).open(&self.file)?.set_len(old.len() as u64);
        file.write_all(text.as_bytes()).inspect_err(|_| drop(take_back()))?;
        file.sync_all()
    }
}
