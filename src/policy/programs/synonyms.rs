//! Other ways to give the same command, which a rule that denies must cover too.

use super::invocation::{Flag, Invocation};
use super::program::meaning;
use super::word::Word;

/// Each pair starts two commands that do the same.
const SAME_COMMANDS: &[(&str, &str)] = &[
    ("docker compose", "docker-compose"),
    ("docker container exec", "docker exec"),
    ("docker container kill", "docker kill"),
    ("docker container rm", "docker rm"),
    ("docker container run", "docker run"),
    ("docker container stop", "docker stop"),
    ("docker image pull", "docker pull"),
    ("docker image push", "docker push"),
    ("docker image rm", "docker rmi"),
    ("pip3", "pip"),
    ("python3", "python"),
    ("uv pip", "pip"),
];

/// One way to read a command.
pub(crate) struct Reading {
    pub(crate) words: Vec<Word>,
    /// With the flags that other arguments imply.
    pub(crate) command: Invocation,
    /// False if it rests on a guess that an unknown flag takes a value.
    pub(crate) is_certain: bool,
}

impl Reading {
    /// The command as written comes first.
    pub(crate) fn all(words: &[Word]) -> Vec<Self> {
        let mut all = vec![Self::of(words.to_vec(), true)];
        while let Some(other) = all.last().filter(|_| all.len() < 4).and_then(Self::with_a_value) {
            all.push(other);
        }
        let pairs = SAME_COMMANDS.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
        let renamed: Vec<_> = pairs.filter_map(|(from, to)| all[0].renamed(from, to)).collect();
        all.extend(renamed);
        all
    }

    /// Whether some reading of this program's commands may have another program.
    pub(crate) fn may_rename(program: &str) -> bool {
        let starts = SAME_COMMANDS.iter().flat_map(|&(a, b)| [a, b]);
        let name = program.split('.').next().unwrap_or(program);
        starts
            .filter_map(|start| start.strip_prefix(name))
            .any(|rest| rest.is_empty() || rest.starts_with(' '))
    }

    fn of(words: Vec<Word>, is_certain: bool) -> Self {
        let mut command = Invocation::parse(&words);
        add_implied_flags(&mut command);
        Self { words, command, is_certain }
    }

    /// In `git --new x push`, the subcommand may be `push`.
    fn with_a_value(&self) -> Option<Self> {
        let may_take = |at: &&usize| {
            let mut flags = self.command.flags.iter();
            flags.any(|flag| flag.at + 1 == **at && !flag.is_listed() && flag.value.is_none())
        };
        let at = *self.command.subcommand_at.last().filter(may_take)?;
        let words = [&self.words[..at - 1], &self.words[at + 1..]].concat();
        (!self.command.is_known()).then(|| Self::of(words, false))
    }

    fn renamed(&self, from: &str, to: &str) -> Option<Self> {
        let (command, mut start) = (&self.command, from.split(' '));
        let program = command.rows.first().and(command.program.split('.').next());
        start.next().filter(|name| Some(*name) == program)?;
        let start: Vec<_> = start.collect();
        (command.subcommand.get(..start.len())? == start).then_some(())?;
        let rest = command.subcommand_at[..start.len()].last().map_or(1, |at| at + 1);
        let words = to.split(' ').map(Word::known).chain(self.words[rest..].iter().cloned());
        Some(Self::of(words.collect(), true))
    }

    /// The ways to write what an operand names: `+HEAD:main` pushes to `main`.
    pub(crate) fn spellings<'a>(&self, operand: &'a str) -> [&'a str; 2] {
        if self.command.program == "chmod" && operand.bytes().all(|byte| byte.is_ascii_digit()) {
            return [operand, operand.strip_prefix('0').unwrap_or(operand)];
        }
        if !is_git_push(&self.command) {
            return [operand, plain_path(operand)];
        }
        let target = operand.rsplit([':', '+']).next().unwrap_or(operand);
        [operand, target.trim_start_matches("refs/heads/")]
    }
}

/// A subcommand or a long flag that is one slip away from a listed one, and that one.
pub(crate) fn likely_spelling(command: &Invocation) -> Option<(&str, &'static str)> {
    // The table is not complete, and `--tag` beside `--tags` may be another flag.
    let is_slip = |wrong: &str, right: &str| {
        wrong.len() > 3
            && !wrong.contains(['*', '?', '{'])
            && !(right.starts_with(wrong) || wrong.starts_with(right))
            && strsim::osa_distance(wrong, right) == 1
    };
    // Other programs take a script's name in that place.
    let has_fixed_subcommands =
        matches!(command.program.as_str(), "git" | "gh" | "docker" | "kubectl" | "npm" | "cargo");
    let subcommand =
        command.subcommand.last().filter(|_| has_fixed_subcommands && !command.is_known());
    if let Some((wrong, row)) = subcommand.zip(command.rows.last()) {
        let mut names = row.subcommands.iter().flat_map(|it| it.names);
        return names.find(|right| is_slip(wrong, right)).map(|right| (wrong.as_str(), *right));
    }
    let unknown =
        command.flags.iter().filter(|flag| !flag.is_listed() && flag.name.len() > "--abc".len());
    unknown.map(|flag| flag.name.as_str()).find_map(|wrong| {
        let mut names =
            command.rows_in_force().flat_map(|row| row.flag_specs()).flat_map(|it| it.spellings());
        Some((wrong, names.find(|right| is_slip(wrong, right))?))
    })
}

/// `./build/` is `build`.
pub(crate) fn plain_path(path: &str) -> &str {
    let plain = path.trim_start_matches("./").trim_end_matches('/');
    if plain.is_empty() { path.get(..1).unwrap_or(path) } else { plain }
}

fn is_git_push(command: &Invocation) -> bool {
    command.program == "git" && command.subcommand == ["push"]
}

/// `git push +main` implies `--force`, and `curl -d` implies `-X POST`.
fn add_implied_flags(command: &mut Invocation) {
    let mut implied = Vec::new();
    let has_operand = |start| command.operands.iter().any(|it| it.starts_with(start));
    match command.program.as_str() {
        "git" if is_git_push(command) => {
            let is_mirror = command.has("--mirror");
            implied.extend((is_mirror || has_operand("+")).then_some(("--force", None)));
            let deletes =
                is_mirror || command.has("--prune") || has_operand(":") || has_operand("+:");
            implied.extend(deletes.then_some(("--delete", None)));
        }
        "curl" if !command.has_any("--request --get") => {
            let sends =
                "--data --data-ascii --data-binary --data-raw --data-urlencode --json --form";
            implied.extend(command.has_any(sends).then_some(("--request", Some("POST"))));
            implied.extend(command.has("--upload-file").then_some(("--request", Some("PUT"))));
        }
        "gh" if command.subcommand == ["api"] && !command.has("--method") => {
            let sends = command.has_any("--field --raw-field --input");
            implied.extend(sends.then_some(("--method", Some("POST"))));
        }
        _ => {}
    }
    for (name, value) in implied {
        let spec = command.row().and_then(|row| row.flag(name));
        let (name, value) = (name.to_owned(), value.map(str::to_owned));
        command.flags.push(Flag { name, value, is_global: false, at: 0, spec });
    }
}

/// `kill -KILL` and `kill -s SIGKILL` are `kill -9`.
pub(crate) fn signal_number(flag: &Flag) -> Option<&'static str> {
    let name = if flag.name == "--signal" { flag.value.as_deref()? } else { flag.name.get(1..)? };
    let name = name.to_ascii_uppercase();
    meaning("HUP=1 1=1 INT=2 2=2 KILL=9 9=9 TERM=15 15=15", name.trim_start_matches("SIG"))
}
