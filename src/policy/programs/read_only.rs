//! Tells the commands that certainly change nothing. In doubt, the answer is no.

use super::invocation::{Flag, Invocation};
use super::program::{Condition, Effect, Program};
use super::word::{Expansion, Word};

/// Whether this argument vector certainly changes nothing, and runs no other command.
pub(crate) fn only_reads(argv: &[impl AsRef<str>]) -> bool {
    words_only_read(&argv.iter().map(|word| Word::known(word.as_ref())).collect::<Vec<_>>())
}

/// Like [`only_reads`], whatever the expansions in `words` give.
pub(super) fn words_only_read(words: &[Word]) -> bool {
    if !words.first().is_some_and(Word::is_system_program) {
        return false;
    }
    let command = Invocation::parse(words);
    // The table ignores case, so that denies do. Here the name must be exact.
    if command.program.contains(char::is_uppercase) || command.rows.is_empty() {
        return false;
    }
    let program = command.rows[0];
    if let [_, only] = words {
        // `pytest --help` loads the project's code.
        let is_help = only.text == "--help" && !program.subcommands.is_empty();
        let is_version =
            only.text == "--version" || (command.has("--version") && command.flags.len() == 1);
        if is_help || is_version {
            return true;
        }
    }
    let Some(row) = command.row().filter(|row| row.effect != Effect::Changes) else { return false };
    command.flags.iter().all(|flag| flag_only_reads(flag, &command, row))
        && !(command.has_unknown_flag && row.effect == Effect::ReadsWithListedFlags)
        && (1..words.len()).all(|at| expansion_is_harmless(words, at, &command, row))
        && holds(row.condition, &command, words)
}

fn flag_only_reads(flag: &Flag, command: &Invocation, row: &Program) -> bool {
    match flag.spec {
        Some(spec) if command.program == "git" && spec.name() == "-c" && flag.is_global => {
            flag.value.as_deref().is_some_and(is_display_setting)
        }
        Some(spec) => !spec.changes,
        // Its value may have been taken for the subcommand.
        None if flag.is_global || command.subcommand_at.last() > Some(&flag.at) => false,
        None => {
            let mut marked = row.flag_specs().filter(|spec| spec.changes);
            !flag.name.starts_with("--")
                || !marked.any(|spec| spec.spellings().any(|it| it.starts_with(&flag.name)))
        }
    }
}

/// Whether a setting for `git -c` only changes how output looks.
fn is_display_setting(setting: &str) -> bool {
    let setting = setting.to_ascii_lowercase();
    ["color.", "advice.", "core.quotepath=", "core.abbrev=", "log.date=", "diff.renames="]
        .iter()
        .any(|start| setting.starts_with(start))
        || matches!(setting.as_str(), "core.pager=cat" | "core.pager=")
}

fn expansion_is_harmless(words: &[Word], at: usize, command: &Invocation, row: &Program) -> bool {
    let word = &words[at];
    if word.is_known() {
        return true;
    }
    let takes_any_flag = row.effect == Effect::Reads
        && row.condition == Condition::Always
        && row.subcommands.is_empty()
        && command.rows_in_force().all(|row| !row.flags.contains('!'));
    if takes_any_flag && command.subcommand_at.last() < Some(&at) {
        return true;
    }
    if command.operands_at.contains(&at) {
        let is_test = row.condition == Condition::TestExpression && word.is_one_word();
        return at >= command.flags_end || is_test || !word.may_hide_a_flag();
    }
    // A value of a listed flag, whose name the expansion cannot change.
    command.flags.iter().rfind(|flag| flag.at == at).is_some_and(|flag| {
        let stays_a_value = word.is_one_word()
            || (word.expansion == Expansion::Glob && row.condition == Condition::Always);
        flag.spec.is_some_and(|spec| !spec.changes) && stays_a_value && flag.has_plain_name_in(word)
    })
}

fn holds(condition: Condition, command: &Invocation, words: &[Word]) -> bool {
    let operands = || command.operands_at.iter().map(|&at| &words[at]);
    let at_most = |most| command.operands.len() <= most && operands().all(Word::is_one_word);
    // The source code, from these flags or else from the first operand.
    let code_passes = |flag_name: &str, check: fn(&str) -> bool| {
        let flags = command.flags.iter().filter(|flag| flag.name == flag_name);
        let mut pieces: Vec<_> = flags.map(|it| (it.value.as_deref(), &words[it.at])).collect();
        if pieces.is_empty() {
            pieces.extend(operands().next().map(|word| (Some(word.text.as_str()), word)));
        }
        pieces.iter().all(|(code, word)| word.is_known() && code.is_some_and(check))
    };
    match condition {
        Condition::Always => true,
        Condition::MaxOperands(most) => at_most(most),
        Condition::WithFlag(flags) => command.has_any(flags),
        Condition::WithFlagAlone(flag) => command.has(flag) && at_most(0),
        Condition::MaxOperandsUnless(most, flags) => at_most(most) || command.has_any(flags),
        Condition::OperandsStartWith(mark) => {
            operands().all(|word| word.is_one_word() && word.known_start().starts_with(mark))
        }
        Condition::NoOperandStartsWith(mark) => {
            operands().all(|word| word.is_known() && !word.text.starts_with(mark))
        }
        // `git config edit` opens an editor. The name of a setting has a dot.
        Condition::GitConfig => {
            let first = command.operands.first().map_or("list", String::as_str);
            command.has_any("--get --get-all --get-regexp --get-urlmatch")
                || (at_most(1) && (first == "list" || first.contains('.')))
                || (at_most(2) && first == "get")
        }
        Condition::PlainNames => operands().all(|word| word.is_known() && !word.text.contains(':')),
        Condition::SedScript => code_passes("--expression", sed_only_prints),
        Condition::AwkProgram => code_passes("--source", awk_only_prints),
        // Bash runs what it finds in the subscript of a variable that `-v` names.
        Condition::TestExpression => {
            !words.iter().any(|word| word.text == "-v" || word.text == "-R")
                && !words.windows(2).any(|pair| pair.iter().all(|word| !word.is_known()))
        }
        Condition::ShellVariables => operands().all(|word| is_shell_variable(&word.text)),
        Condition::GetRequest => {
            words.iter().all(Word::is_one_word)
                && command.values("--method").all(|method| method.eq_ignore_ascii_case("GET"))
                && !command.values("--header").any(|it| it.to_lowercase().contains("method"))
        }
        Condition::ValuesApart => command.flags.iter().all(|flag| {
            let is_apart =
                |value: &str| words[flag.at].text == value || value.parse::<u32>().is_ok();
            !flag.is_listed() || flag.value.as_deref().is_none_or(is_apart)
        }),
        Condition::Unpacker => {
            command.has("--stdout")
                || (command.has_any("--list --test") && !command.has("--decompress"))
        }
    }
}

/// Whether a name is, by convention, a script's own variable, which no program reads.
pub(super) fn is_shell_variable(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
        && !name.ends_with("path")
        && !name.ends_with("_proxy")
        && !name.contains("_config_")
}

/// Whether a `sed` script has only commands that select and print. `w` writes, and `e` runs.
fn sed_only_prints(script: &str) -> bool {
    // Skips past the next `end`. Versions of sed disagree on a delimiter inside brackets.
    fn skip_to(end: char, is_regex: bool, rest: &mut std::str::Chars<'_>) -> bool {
        let mut in_brackets = false;
        while let Some(c) = rest.next() {
            match c {
                '\\' => drop(rest.next()),
                _ if c == end => return !in_brackets,
                '[' => in_brackets = is_regex,
                ']' => in_brackets = false,
                _ => {}
            }
        }
        false
    }
    let mut rest = script.chars();
    while let Some(c) = rest.next() {
        let is_harmless = match c {
            '/' => skip_to('/', true, &mut rest),
            's' | 'y' => rest.next().filter(|end| "/|#,:@!_~%".contains(*end)).is_some_and(|end| {
                skip_to(end, c == 's', &mut rest) && skip_to(end, false, &mut rest)
            }),
            // Addresses, separators, commands without arguments, and the harmless flags of `s`.
            _ => c.is_ascii_digit() || " \t\n;,$!~+{}=pPdDqQnNgGhHxlzIM".contains(c),
        };
        if !is_harmless {
            return false;
        }
    }
    true
}

/// Whether an `awk` program can neither write a file nor run a command. Before the first `print`,
/// a `>` can only be a comparison.
fn awk_only_prints(program: &str) -> bool {
    let after_print = program.find("print").map_or("", |at| &program[at..]);
    !["system", "getline", "@", "\\\n", "ARGV"].iter().any(|word| program.contains(word))
        && !after_print.replace("||", "").contains(['>', '|'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_forms_that_change_nothing_count_as_reads() {
        let reads = |line: &str| only_reads(&line.split(' ').collect::<Vec<_>>());
        #[rustfmt::skip]
        let harmless = [
            "ls -la", "git -C a log -5 --oneline", "git branch -a", "git branch --list a*", "sort -u f",
            "sed -n 1,5p f", "find . -name -delete", "gh pr view 1", "node --version", "git stash list",
        ];
        #[rustfmt::skip]
        let harmful = [
            "./ls", "git branch a", "git branch -D a", "git -c core.pager=x log", "git log --outp=f",
            "sort -uo f", "sort --new -k -o f", "sed -ni p f", "sed s/a/b/wf", "find . -delete", "git stash",
            "uniq a b", "rg --pre x y", "rg --new -- --pre=x", "gh api -XPOST u", "env rm x", "other", "",
        ];
        assert_eq!(Vec::from_iter(harmless.into_iter().filter(|it| !reads(it))), [""; 0]);
        assert_eq!(Vec::from_iter(harmful.into_iter().filter(|it| reads(it))), [""; 0]);
    }
}
