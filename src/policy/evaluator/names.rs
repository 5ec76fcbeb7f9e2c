//! Finds rules and names that can match nothing, and says what was probably meant.

use std::collections::BTreeSet;

use super::layer::McpName;
use super::mcp::EVERY_TOOL;
use super::rule::{COMMAND, Rule};
use super::rule_set::RuleSet;
use crate::policy::programs::shell::{Action, CommandKind, Script};
use crate::policy::programs::{Invocation, likely_spelling};
use crate::policy::{CommandLine, Pattern, Platform, Source};

/// Each built-in tool, with the names that coding agents and shells give to such a tool.
const BUILT_IN: [(&str, &str); 11] = [
    (
        COMMAND,
        "bash sh shell exec execute terminal cmd run_command run_shell_command run_terminal_cmd exec_command shell_command",
    ),
    ("read_file", "read view cat notebookread grep glob"),
    ("write_file", "write write_to_file"),
    ("edit_file", "edit multiedit notebookedit replace str_replace strreplacefile apply_patch"),
    ("create_file", "create"),
    ("append_file", "append"),
    ("move_file", "move mv rename rename_file"),
    ("delete_file", "delete rm remove remove_file"),
    ("create_dir", "mkdir"),
    ("set_mode", "chmod"),
    ("file_batch", "batch"),
];

/// The tools and MCP servers that are known to exist, besides the built-in tools.
#[derive(Debug, Default)]
pub(crate) struct KnownNames {
    pub(crate) tools: BTreeSet<String>,
    pub(crate) servers: BTreeSet<String>,
    /// A client's names for servers that it starts without `--name`.
    pub(crate) unnamed_servers: BTreeSet<String>,
    /// The names that are in the root, and not in `/`.
    pub(crate) only_in_root: BTreeSet<String>,
}

pub(super) fn warnings(policy: &RuleSet, known: &KnownNames) -> Vec<String> {
    let mut warnings = Vec::new();
    for layer in &policy.inputs.layers {
        for rule in &layer.rules {
            let found = in_rule(rule, known, layer.platform).into_iter();
            warnings.extend(found.map(|what| format!("{}: rule {} {what}", rule.origin, rule.id)));
        }
        for item in layer.tools.items.iter().chain(&layer.bypass_immune.items) {
            warnings.extend(
                in_tool(&item.value, known).map(|what| format!("{}: the list {what}", item.origin)),
            );
        }
        for name in &layer.mcp_names {
            warnings.extend(
                in_mcp_name(&name.value, known).map(|what| format!("{}: {what}", name.origin)),
            );
        }
    }
    warnings
}

fn in_rule(rule: &Rule, known: &KnownNames, platform: Platform) -> Vec<String> {
    let written = |key: &str| rule.written[key].as_str();
    let is_file_tool = |name: &&str| *name != COMMAND && is_built_in(name);
    let command_of_file_tool =
        written("tool").filter(is_file_tool).filter(|_| rule.command.is_some());
    let found = [
        rule.tool.as_ref().and_then(|tool| in_tool(tool, known)),
        written("command").and_then(|command| in_command(command, rule.restricts())),
        written("path").and_then(|path| in_path(&platform.slashed(path), known)),
        written("path").filter(|_| platform.is_windows()).and_then(|it| only_on_windows(it, rule)),
        written("command")
            .filter(|_| platform.is_windows() && !rule.restricts())
            .and_then(escaped_star),
        command_of_file_tool
            .map(|tool| format!("matches nothing: {tool} runs no command; leave `tool` out")),
    ];
    found.into_iter().flatten().collect()
}

fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(own, _)| *own == name)
}

/// A program may have tools of any name, so only a name that resembles another is reported.
fn in_tool(tool: &Pattern, known: &KnownNames) -> Option<String> {
    let names =
        || BUILT_IN.iter().map(|(name, _)| *name).chain(known.tools.iter().map(String::as_str));
    if names().any(|name| tool.matches(name)) {
        return None;
    }
    let written = tool.as_str();
    let built_in_for = |name: &str| {
        let name = name.trim_end_matches('*').to_ascii_lowercase();
        let is_meant =
            |(own, others): &&(&str, &str)| *own == name || others.split(' ').any(|it| it == name);
        BUILT_IN.iter().find(is_meant).map(|(own, _)| *own)
    };
    let meant = if let Some((name, inside)) = as_call(written) {
        match built_in_for(name)? {
            COMMAND => format!("command = {:?}", inside.replace(":*", " *")),
            tool => format!("tool = {tool:?} with path = {inside:?}"),
        }
    } else if written.contains(['|', ',']) && !written.contains('{') {
        let each = written.split(['|', ',']).map(|it| built_in_for(it.trim()).unwrap_or(it.trim()));
        format!("\"{{{}}}\"", each.collect::<Vec<_>>().join(","))
    } else if written.starts_with('{') {
        let each = written.trim_matches(['{', '}']).split(',').map(built_in_for);
        format!("\"{{{}}}\"", each.collect::<Option<Vec<_>>>()?.join(","))
    } else if let Some(name) = built_in_for(written).or_else(|| similar(written, names())) {
        format!("{name:?}")
    } else if written.contains(' ') || Invocation::parse(&[written]).is_program_known() {
        format!("command = \"{} *\"", written.trim_end_matches([' ', '*']))
    } else {
        return None;
    };
    Some(format!("names {written:?}, which matches no known tool; you probably mean {meant}"))
}

/// Splits `Bash(git *)`, which is how some coding agents write a rule.
fn as_call(text: &str) -> Option<(&str, &str)> {
    let (name, inside) = text.strip_suffix(')')?.split_once('(')?;
    (!name.is_empty() && name.chars().all(|c| c.is_alphabetic() || c == '_'))
        .then_some((name, inside))
}

fn in_command(written: &str, restricts: bool) -> Option<String> {
    let means =
        |why: &str, meant: &str| Some(format!("{why}; you probably mean command = {meant:?}"));
    if let Some((_, inside)) = as_call(written) {
        return means("matches nothing: no program has that name", &inside.replace(":*", " *"));
    }
    let words: Vec<&str> = written.split_whitespace().collect();
    let (program, command) = (*words.first()?, Invocation::parse(&words));
    // In `npm run test:*`, the colon is part of a script's name.
    let has_colon = |word: &str| word.ends_with(":*");
    let is_script = matches!(program, "yarn" | "pnpm" | "bun") && words.len() == 2;
    if has_colon(program)
        || (command.subcommand.iter().any(|it| has_colon(it)) && !is_script)
        || command.flags.iter().any(|it| has_colon(&it.name))
        || words.last().is_some_and(|it| has_colon(it) && it.starts_with('-') && !it.contains('='))
    {
        return means(
            "matches nothing: `:*` stands for a colon and what follows it",
            &written.replace(":*", " *"),
        );
    }
    if program.starts_with('^') || (program.len() > 2 && program.ends_with(".*")) {
        let meant = written
            .trim_start_matches('^')
            .trim_end_matches('$')
            .replace(" .*", " *")
            .replace(".*", " *");
        return means("matches nothing: a pattern is a glob, and no regular expression", &meant);
    }
    if program.contains('=') && !program.contains(['*', '/']) && words.len() > 1 {
        return means(
            "matches nothing: a variable is no part of the command after it",
            &words[1..].join(" "),
        );
    }
    if let Some((wrong, right)) = likely_spelling(&command) {
        let why = format!("probably matches nothing: {program} is not known to have `{wrong}`");
        return means(&why, &written.replacen(wrong, right, 1));
    }
    if restricts {
        return None;
    }
    if let [only] = words[..]
        && let Some(name) =
            only.strip_suffix('*').filter(|name| Invocation::parse(&[name]).is_program_known())
    {
        return means(
            "allows no arguments: a `*` inside a word stays in that word",
            &format!("{name} *"),
        );
    }
    let argv: Vec<_> = words.iter().map(|word| word.trim_matches(['\'', '"']).to_owned()).collect();
    let is_wrapper =
        |action: &Action| matches!(action, Action::Run { kind: CommandKind::Wrapper, .. });
    (words.len() > 2
        && Script::read(CommandLine::Argv(&argv), Platform::Linux)
            .actions
            .first()
            .is_some_and(is_wrapper))
    .then(|| {
        format!(
            "allows nothing: the command that {program} runs is judged, so write a rule for that"
        )
    })
}

fn in_path(written: &str, known: &KnownNames) -> Option<String> {
    let is_separator =
        |(at, _): (usize, &str)| written[at + 1..].starts_with(char::is_alphanumeric);
    let top = written.strip_prefix('/').and_then(|rest| rest.split('/').next());
    if top.is_some_and(|name| known.only_in_root.contains(name)) {
        let meant = format!(".{written}");
        Some(format!("starts at `/`, and not at the root; you probably mean path = {meant:?}"))
    } else if written.starts_with('!') {
        Some("matches only names that start with `!`; an exception is an allow rule in a nearer source".to_owned())
    } else if written.match_indices('\\').any(is_separator) {
        let meant = written.replace('\\', "/");
        Some(format!("separates no folders with `\\`; you probably mean path = {meant:?}"))
    } else {
        (written.trim() != written)
            .then(|| format!("has space around its path; you probably mean {:?}", written.trim()))
    }
}

/// A project's file is shared, and elsewhere a backslash separates no folders.
fn only_on_windows(written: &str, rule: &Rule) -> Option<String> {
    let meant = Platform::Windows.slashed(written);
    let is_shared = rule.origin.source == Source::Project && !Platform::Windows.is_absolute(&meant);
    (is_shared && written.contains('\\') && !written.contains("\\]"))
        .then(|| format!("holds only on Windows; for every system, write path = {meant:?}"))
}

fn escaped_star(written: &str) -> Option<String> {
    let meant = written.replace('\\', "/");
    written.contains("\\*").then(|| {
        format!("takes `\\*` for the character `*`; you probably mean command = {meant:?}")
    })
}

fn in_mcp_name(name: &McpName, known: &KnownNames) -> Option<String> {
    let (kind, name, names) = match name {
        McpName::Server(name) => ("server", name, &known.servers),
        McpName::Tool(name) => ("tool", name, &known.tools),
    };
    let advice = match similar(name, names.iter().map(String::as_str)) {
        _ if names.contains(name) || (kind, name.as_str()) == ("tool", EVERY_TOOL) => return None,
        _ if name.contains(['*', '?']) => {
            format!("a {kind}'s name is no glob here, so write a section for each")
        }
        _ if kind == "server" && known.unnamed_servers.contains(name) => {
            format!("start that server with `journal mcp --name {name}`")
        }
        Some(meant) => format!("you probably mean {meant:?}"),
        None if kind == "server" && !names.is_empty() => {
            format!(
                "those known are {}",
                names.iter().map(String::as_str).collect::<Vec<_>>().join(", ")
            )
        }
        None => return None,
    };
    Some(format!("the MCP {kind} {name:?} matches no known {kind}; {advice}"))
}

/// The name of which `written` is probably a misspelling.
pub(crate) fn similar<'a>(written: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let written = plain(written);
    let most = if written.len() > 11 { 2 } else { usize::from(written.len() > 3) };
    let distances = names.map(|name| (strsim::osa_distance(&written, &plain(name)), name));
    distances.min().filter(|(distance, _)| *distance <= most).map(|(_, name)| name)
}
