//! Writes the narrowest rules that allow one call.

use crate::policy::programs::Invocation;
use crate::policy::programs::shell::{Action, CommandKind, Script};
use crate::policy::{CommandLine, Platform};

/// The conditions of one allow rule, each a key and a glob.
pub(crate) type Conditions = Vec<(&'static str, String)>;

/// A glob that matches only `text`.
pub(crate) fn literal_glob(text: &str) -> String {
    escaped(text, |c| "*?[]{}\\".contains(c))
}

/// The `command` of a rule for each simple command in `argv`, and the files that its redirects write.
/// `None` if one acts on its input, as `python -` and `echo … | psql` do: its rule would allow any input.
pub(crate) fn parts_of_command(argv: &[String]) -> Option<(Vec<String>, Vec<String>)> {
    let word = |text: &str| match text {
        "" => "''".to_owned(),
        _ => escaped(text, |c| c.is_whitespace() || "*?[]{}\\'\"|&;<>".contains(c)),
    };
    let script = Script::read(CommandLine::Argv(argv), Platform::this());
    let runs_its_input = |action: &Action| {
        let Action::Run { words, only_reads: false, is_piped, kind, .. } = action else {
            return false;
        };
        let command = Invocation::parse(words);
        let is_fed = *is_piped || script.redirects_input;
        if is_fed && *kind == CommandKind::Program && command.program != "tee" {
            return true;
        }
        command.passes_arguments_on()
            && command.operands.first().is_none_or(|it| it == "-")
            && command.flags.iter().all(|flag| flag.value.is_none())
    };
    if script.actions.iter().any(runs_its_input) {
        return None;
    }
    let commands = script.actions.iter().filter_map(|action| match action {
        // With a rule for `cd /tmp`, the rules for the commands after it would hold in the root too.
        Action::Run { words, .. } if matches!(&*words[0].text, "cd" | "pushd") => None,
        Action::Run {
            words, spellings, kind: CommandKind::Program | CommandKind::Inert, ..
        } => {
            let words = script.with_slashes(spellings.first().unwrap_or(words));
            Some(words.iter().map(|it| word(&it.text)).collect::<Vec<_>>().join(" "))
        }
        _ => None,
    });
    Some((commands.collect(), script.targets().map(|target| target.text.clone()).collect()))
}

/// The rules as TOML, to be appended to a file.
pub(crate) fn allow_rules(rules: &[Conditions]) -> String {
    let string = |text: &String| match text.contains('\\')
        && !text.contains(|c: char| c == '\'' || c.is_control())
    {
        true => format!("'{text}'"),
        false => serde_json::json!(text).to_string(),
    };
    let rule = |conditions: &Conditions| {
        let lines = conditions.iter().map(|(key, glob)| format!("{key} = {}\n", string(glob)));
        format!("\n[[rule]]\ndecision = \"allow\"\n{}", lines.collect::<String>())
    };
    rules.iter().map(rule).collect()
}

fn escaped(text: &str, is_special: impl Fn(char) -> bool) -> String {
    text.chars().flat_map(|c| is_special(c).then_some('\\').into_iter().chain([c])).collect()
}
