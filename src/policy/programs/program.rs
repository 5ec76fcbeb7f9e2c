//! The form of one row of the table of programs.
//!
//! A row's flags are one text, with a space between flags:
//!
//! | Written | Meaning |
//! |---|---|
//! | `-r,-R,--recursive` | Spellings of one flag. The last is the canonical one. |
//! | `--message=` | It takes a value, which is text. |
//! | `--file=@` | Its value is a path. |
//! | `--chdir=/` | Its value is the folder in which the program works. |
//! | `--eval=%` | Its value is source code, which may name paths. |
//! | `--color=?` | It may have a value, but only in the same word. |
//! | `--arg==` | It takes two values. |
//! | `-#` | A number is a flag, as in `head -5`. |
//! | `!--output=@` | With this flag, the program does more than read. |

/// What is known about some programs that work alike, or about subcommands of one.
#[derive(Debug)]
pub(super) struct Program {
    pub(super) names: &'static [&'static str],
    pub(super) flags: &'static str,
    pub(super) syntax: Syntax,
    pub(super) effect: Effect,
    /// What else must hold for it to only read.
    pub(super) condition: Condition,
    pub(super) operands: Operands,
    /// When it goes through everything in a folder that it is given.
    pub(super) recursion: Recursion,
    pub(super) subcommands: &'static [Program],
    /// Other names of its subcommands, such as `i=install`.
    pub(super) aliases: &'static str,
    /// Flags that stand for several others, such as `-D=--delete,--force`.
    pub(super) shorthands: &'static str,
    /// Whether its flags may also follow a subcommand.
    pub(super) shares_flags: bool,
    pub(super) runs: Option<Runs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// Letters may be bundled, and flags may follow operands.
    Gnu,
    /// Like `Gnu`, but after this many operands the next one ends the flags.
    FlagsFirst(usize),
    /// A flag is a whole word after one dash, as in `find -name`.
    Words,
    /// Like `Gnu`, and the first word may be a bundle without a dash, as in `tar xzf`.
    Tar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Changes,
    /// It only reads, unless it has a flag marked `!`.
    Reads,
    /// Like `Reads`, but a flag that is not listed may change something.
    ReadsWithListedFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Always,
    MaxOperands(usize),
    /// It has one of these flags.
    WithFlag(&'static str),
    /// It has this flag, and no operand.
    WithFlagAlone(&'static str),
    /// It has at most this many operands, or one of these flags.
    MaxOperandsUnless(usize, &'static str),
    /// Each operand starts with this.
    OperandsStartWith(char),
    /// No operand starts with this.
    NoOperandStartsWith(char),
    /// No operand is an address: each is the name of a remote or a branch.
    PlainNames,
    /// The operands name a setting to show.
    GitConfig,
    SedScript,
    AwkProgram,
    /// The operands are an expression of `test`.
    TestExpression,
    /// The operands are names of variables to set.
    ShellVariables,
    /// Any `--method` is `GET`, and no header overrides it.
    GetRequest,
    /// No letter follows a flag that takes a value. `tree -Lo 1 FILE` writes the file.
    ValuesApart,
    /// It prints, lists or tests. In `xz -t -d`, the last flag wins and the file is replaced.
    Unpacker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operands {
    /// Any of them may be a path, or something else.
    Arguments,
    /// Files that it opens.
    Files,
    /// Paths that it changes.
    Changed,
    /// It reads all but the last, which is the destination.
    Copied,
    /// It changes all of them, and the last is the destination.
    Moved,
    /// Paths that it lists or describes, without opening them.
    Names,
    /// None is a path.
    Text,
    /// The first is a pattern, unless one of these flags gives it. The rest are files.
    PatternThenFiles(&'static str),
    /// The same, with source code in place of a pattern.
    CodeThenFiles(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Recursion {
    Never,
    Always,
    /// With one of these flags.
    With(&'static str),
}

/// How a program runs the command that follows its own arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Runs {
    /// It does nothing else, as with `nohup`.
    Transparently,
    /// It does something itself too, as with `sudo`.
    Also,
    /// In an environment that it prepares, as with `uv run`.
    InEnvironment,
}

/// One flag of a row.
#[derive(Clone, Copy, Debug)]
pub(super) struct FlagSpec {
    spellings: &'static str,
    pub(super) value: ValueKind,
    pub(super) changes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ValueKind {
    None,
    Text,
    Path,
    Folder,
    Code,
    Optional,
    Two,
}

pub(super) const fn changes(names: &'static [&'static str], flags: &'static str) -> Program {
    Program {
        names,
        flags,
        syntax: Syntax::Gnu,
        effect: Effect::Changes,
        condition: Condition::Always,
        operands: Operands::Arguments,
        recursion: Recursion::Never,
        subcommands: &[],
        aliases: "",
        shorthands: "",
        shares_flags: true,
        runs: None,
    }
}

pub(super) const fn reads(names: &'static [&'static str], flags: &'static str) -> Program {
    Program { effect: Effect::Reads, operands: Operands::Files, ..changes(names, flags) }
}

pub(super) const fn reads_with(names: &'static [&'static str], flags: &'static str) -> Program {
    Program { effect: Effect::ReadsWithListedFlags, ..reads(names, flags) }
}

/// A program whose arguments are flags and then a command.
pub(super) const fn runs(
    how: Runs,
    names: &'static [&'static str],
    flags: &'static str,
) -> Program {
    Program { runs: Some(how), syntax: Syntax::FlagsFirst(0), ..changes(names, flags) }
}

impl Program {
    pub(super) const fn syntax(self, syntax: Syntax) -> Self {
        Self { syntax, ..self }
    }

    pub(super) const fn only(self, condition: Condition) -> Self {
        Self { condition, ..self }
    }

    pub(super) const fn operands(self, operands: Operands) -> Self {
        Self { operands, ..self }
    }

    pub(super) const fn recursive(self, recursion: Recursion) -> Self {
        Self { recursion, ..self }
    }

    pub(super) const fn subcommands(self, subcommands: &'static [Self]) -> Self {
        Self { subcommands, ..self }
    }

    pub(super) const fn aliases(self, aliases: &'static str) -> Self {
        Self { aliases, ..self }
    }

    pub(super) const fn shorthands(self, shorthands: &'static str) -> Self {
        Self { shorthands, ..self }
    }

    pub(super) const fn keeping_its_flags(self) -> Self {
        Self { shares_flags: false, ..self }
    }

    pub(super) fn may_run_a_command(&self) -> bool {
        self.runs.is_some() || self.subcommands.iter().any(Self::may_run_a_command)
    }

    /// The only subcommand that starts with `start`, as `npm publi` is `npm publish`. Since the
    /// table is not complete, a start never stands for a subcommand that only reads.
    pub(super) fn abbreviated_subcommand(&self, start: &str) -> Option<&'static str> {
        let rows = self.subcommands.iter().filter(|row| row.effect == Effect::Changes);
        let mut names = rows.flat_map(|row| row.names).filter(|name| name.starts_with(start));
        names.next().copied().filter(|_| start.len() > 2 && names.next().is_none())
    }

    pub(super) fn flag_specs(&self) -> impl Iterator<Item = FlagSpec> {
        self.flags.split_ascii_whitespace().map(FlagSpec::parse)
    }

    /// The flag with exactly this spelling.
    pub(super) fn flag(&self, spelling: &str) -> Option<FlagSpec> {
        let flags = self.flags.as_bytes();
        let is_whole = |at: &usize| {
            let (before, after) = (flags[..*at].last(), flags.get(at + spelling.len()));
            before.is_none_or(|byte| b" \n,!".contains(byte))
                && after.is_none_or(|byte| b" \n,=".contains(byte))
        };
        if spelling.contains([' ', ',', '=']) {
            return None;
        }
        let at = memchr::memmem::find_iter(flags, spelling).find(is_whole)?;
        let start = self.flags[..at].rfind([' ', '\n']).map_or(0, |space| space + 1);
        self.flags[start..].split_ascii_whitespace().next().map(FlagSpec::parse)
    }
}

/// What `key` stands for in a text of `key=meaning` pairs.
pub(super) fn meaning(pairs: &'static str, key: &str) -> Option<&'static str> {
    pairs.split_ascii_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

impl FlagSpec {
    fn parse(written: &'static str) -> Self {
        let unmarked = written.trim_start_matches('!');
        let (spellings, value) = match unmarked.split_once('=') {
            None => (unmarked, ValueKind::None),
            Some((spellings, "@")) => (spellings, ValueKind::Path),
            Some((spellings, "/")) => (spellings, ValueKind::Folder),
            Some((spellings, "%")) => (spellings, ValueKind::Code),
            Some((spellings, "?")) => (spellings, ValueKind::Optional),
            Some((spellings, "=")) => (spellings, ValueKind::Two),
            Some((spellings, _)) => (spellings, ValueKind::Text),
        };
        Self { spellings, value, changes: unmarked.len() < written.len() }
    }

    pub(super) fn name(&self) -> &'static str {
        self.spellings.rsplit(',').next().unwrap_or_default()
    }

    pub(super) fn spellings(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.spellings.split(',')
    }
}
