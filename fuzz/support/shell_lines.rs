//! Builds shell lines that are known to run a given program, by wrapping it again and again.

use super::choices::Choices;

const MOST_LAYERS: usize = 6;

/// Two letters, `①` and `②`, as a command.
#[rustfmt::skip]
const SPELLINGS: &[&str] = &[
    "①②", "/bin/①②", "'①②'", "\"①②\"", "\\①②", "①\\②", "①''②", "①\"②\"", "①\\\n②", "\"①\\\n②\"",
    "$'①②'", "$\"①②\"", "①$E②", "①${E}②", "①$()②", "①``②", "{①②,x}", "/bin/[①]②", "${E:-①②}",
    "$(echo ①②)", "/usr/bin/../bin/①②",
];

/// Each runs the simple command `●`, and is one itself. `◇` is any text, quoted.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "● ◇", "env ●", "env -i A=◇ ●", "env -u A -- ●", "/usr/bin/env - ●", "nice ●", "nice -5 ●",
    "nice -n 5 ●", "nohup ●", "timeout 5 ●", "timeout -s KILL -k1 5 ●", "timeout --signal=9 -- 5 ●",
    "setsid -w ●", "stdbuf -oL ●", "ionice -c 3 ●", "sudo -u root ●", "xargs ●", "xargs -n 1 ●",
    "flock lock ●", "taskset -c 0 ●", "find . -exec ● \\;", "journal run --id a -- ●",
    "2>&1 ●", "</dev/null ●", "{fd}</dev/null ●", "<<<◇ ●",
];

/// Each may run the list `●`, and is a list itself. `◆` is the list, quoted; `◈` is the list in
/// double quotes, `◊` with the escapes that backquotes need, and `○` if it is all on one line.
#[rustfmt::skip]
const CONTEXTS: &[&str] = &[
    "● ; true", "● &\ntrue", "● | cat", "● # ◌\ntrue", "true; ●", "true && ●", "false || ●",
    "true | ●", "true &&\n\n●", "true \\\n&& ●", "echo ◇; ●", "echo ◇ # ◌\n●", "# ◌\n●", "echo a#b; ●",
    "echo \\#; ●", "echo $#; ●", "echo ${#A}; ●", "echo \"◍\"; ●", "A=◇; ●", "( ● )", "(●)", "{ ●; }",
    "{ ●\n} 2>&1", "! { ●; }", "time { ●; }", "if ●; then :; fi", "if :; then ●; fi",
    "if false; then :; elif ●; then :; fi", "if false; then :; else ●; fi", "while ●; do break; done",
    "until false; do ●; break; done", "for a in ◇; do ●; done", "for a in $( ● ); do :; done",
    "for ((;;)); do ●; break; done", "case a in a) ●;; esac", "case a in (b|a) ●\nesac",
    "case $( ● ) in *) ;; esac", "case a in $( ● )) ;; esac", "f() { ●; }; f", "f() ( ● ); f",
    "function f { ●; }; f", "coproc { ●; }", "echo $( ● )", "echo \"$( ● )\"", "echo a$(\n●\n)b",
    "echo \"'$( ● )'\"", "echo \\\\$( ● )", "echo \"\\\\$( ● )\"", "echo $\\\n( ● )", "echo `◊`",
    "echo \"`◊`\"", "echo $\"$( ● )\"", "echo {a,$( ● )}", "echo ~$( ● )", "A=$( ● )", "A=$( ● ) true",
    "A=(a $( ● ))", "A[$( ● )]=1", "export A=$( ● )", "echo ${A:-$( ● )}", "echo \"${A:=$( ● )}\"",
    "echo ${PWD#$( ● )}", "echo ${PWD/a/$( ● )}", "echo ${PWD:$( ● )}", "echo $(( $( ● ) ))",
    "echo $[ $( ● ) ]", "(( $( ● ) ))", "[[ -n $( ● ) ]]", "[[ a == $( ● ) ]]", "[[ a =~ $( ● ) ]]",
    "[ -n \"$( ● )\" ]", "cat <( ● )", "cat < <( ● )", "true > >( ● )", "cat < $( ● )", "true 2>&$( ● )",
    "cat <<< $( ● )", "{ :; } <<< \"$( ● )\"", "cat <<E◎\n$( ● )\nE◎\ntrue",
    "cat <<-E◎\n\t'$( ● )'\n\tE◎\ntrue", "cat <<'E◎'\n◌\nE◎\n●", "cat <<E◎\n◍\nE◎\n●",
    "cat <<E◎ <<F◎\nE◎\n$( ● )\nF◎\ntrue", "cat <<E◎\nE\\\n◎\n●", "cat <<E◎\n`◊`\nE◎\ntrue",
    "sh <<'E◎'\n●\nE◎\ntrue", "sh -c ◆", "sh -c ◈", "bash -euo pipefail -c ◆ ◇", "bash -c -- ◈",
    "eval ◆", "eval ◈", "eval -- ◆", "command eval ◆", "builtin eval ◆", "trap ◆ EXIT", "trap -- ◆ 0",
    "flock lock -c ◆", "echo ◆ | sh", "env sh -c ◆", "find . -exec sh -c ◆ \\;",
    "journal run --id a --done-if ◆ -- true",
    // Where a tokenizer may lose track of quotes, comments and here-documents.
    "echo \\$'\\'; ●; echo \\$'\\'", "echo $$'\\'; ●; echo $$'\\'", "echo $'\\''; ●; echo $'\\''",
    "echo \"${A:-\"'\"}\"; ●; echo \"'\"", "echo ${A:-'}'}; ●", "echo ${A:-{}; ●; echo }",
    "echo ${A:- #}; ●", "echo `#`; ●", "echo a\\\n#; ●", "echo ''#; ●", "echo $(:)#; ●", "cat <(:)#; ●",
    "A=(a)#; ●", "# \\\n●", "echo ${A:-<<E◎ }\n●\nE◎\ntrue", "echo $(( $((1)) <<9◎ ))\n●\n9◎\ntrue",
    "A[1<<9◎ ]=1\n●\n9◎\ntrue", "((:) ); cat <<E◎\n'\nE◎\n● #'\ntrue",
    "cat <<E◎\na\\\nE◎\n'\nE◎\n● #'\ntrue", "echo $(cat <<E◎\n)\nE◎\n); ●", "cat <<E◎; ○\nE◎\ntrue",
    "echo \"$( # ◌\n●\n)\"", "echo \"$(cat <<'E◎'\n◌\nE◎\n●\n)\"", "echo \"$(echo \"◍\" ◇; ●\n)\"",
    "echo ${A:-◇}; ●", "echo \"${A:-◍}\"; ●", "cat <<'E◎' ◇\nE◎\n●",
    "cat <<'E◎' $( ○ )\nE◎\ntrue", "cat <<E◎ >\"$( ○ )\"\nE◎\ntrue",
];

/// `program` has two letters.
pub(super) fn around(program: &str, choices: &mut Choices<'_>) -> String {
    let (first, second) = program.split_at(1);
    let mut line = choices.one_of(SPELLINGS).replace('①', first).replace('②', second) + " x";
    let wrappers = choices.below(3);
    for layer in 0..MOST_LAYERS {
        if choices.are_used_up() {
            break;
        }
        let pattern = choices.one_of(if layer < wrappers { WRAPPERS } else { CONTEXTS });
        if pattern.contains('○') && line.contains('\n') {
            continue;
        }
        let mut noise = || String::from_utf8_lossy(choices.bytes()).replace('\0', " ");
        let fill = |mark| match mark {
            '●' | '○' => line.clone(),
            '◆' => quoted(&line),
            '◈' => format!("\"{}\"", escaped(&line, "\\$`\"")),
            '◊' => escaped(&line, "\\$`"),
            '◇' => quoted(&format!("a{}", noise())),
            // Any one line, and the same with nothing left to expand.
            '◌' => format!("a{}", noise().replace('\n', " ")),
            '◍' => escaped(&format!("a{}", noise().replace('\n', " ")), "\\$`\""),
            // Keeps the tags of here-documents apart.
            '◎' => layer.to_string(),
            plain => plain.to_string(),
        };
        line = pattern.chars().map(fill).collect();
    }
    line
}

pub(super) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn escaped(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}
