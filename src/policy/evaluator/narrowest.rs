//! Writes the narrowest rules that allow one call.

use crate::policy::CommandLine;
use crate::policy::programs::shell::{Action, CommandKind, Script};

/// The conditions of one allow rule, each a key and a glob.
pub(crate) type Conditions = Vec<(&'static str, String)>;

/// A glob that matches only `text`.
pub(crate) fn literal_glob(text: &str) -> String {
    escaped(text, |c| "*?[]{}\\".contains(c))
}

/// The `command` of a rule for each simple command in `argv`, and the files that its redirects write.
pub(crate) fn parts_of_command(argv: &[String]) -> (Vec<String>, Vec<String>) {
    let word = |text: &str| match text {
        "" => "''".to_owned(),
        _ => escaped(text, |c| c.is_whitespace() || "*?[]{}\\'\"|&;<>".contains(c)),
    };
    let script = Script::read(CommandLine::Argv(argv));
    let commands = script.actions.iter().filter_map(|action| match action {
        Action::Run { words, kind: CommandKind::Program | CommandKind::Inert, .. } => {
            Some(words.iter().map(|it| word(&it.text)).collect::<Vec<_>>().join(" "))
        }
        _ => None,
    });
    (commands.collect(), script.targets().map(|target| target.text.clone()).collect())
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
