//! The common cmdlets of PowerShell, each with the Unix command that does the same. A rule, a
//! protection or the preset that knows `rm -r` then knows `Remove-Item -Recurse` too.
//!
//! | A parameter | Meaning |
//! |---|---|
//! | `Force` | A switch that makes no difference here |
//! | `Recurse:-r` | A switch, and the Unix flag for it |
//! | `Encoding=` | It takes a value that makes no difference here. |
//! | `Pattern=:-e` | It takes a value, which the Unix flag takes too. |
//! | `Path,LiteralPath=@` | Names of one parameter, whose values are paths |
//! | `Name=$` | Its values are other operands. |

use super::plain_line::{Argument, renamed, unix_command, with_wildcards};
use super::script::Script;
use super::wrappers::lists;
use crate::policy::Platform;
use crate::policy::programs::table;
use crate::policy::programs::word::Word;

pub(super) struct Cmdlet {
    /// Its own name, and then its aliases.
    names: &'static str,
    /// `:` if it only passes on what it is given.
    unix: &'static str,
    /// The parameters that need no name, in order. The last takes all the values that are left.
    positional: &'static str,
    /// The Unix command gets the operands in this order.
    parameters: &'static str,
}

const COMMON: &str =
    "ErrorAction,ea= WarningAction,wa= InformationAction= Verbose Debug WhatIf Confirm";

const fn like(
    unix: &'static str,
    names: &'static str,
    positional: &'static str,
    parameters: &'static str,
) -> Cmdlet {
    Cmdlet { names, unix, positional, parameters }
}

#[rustfmt::skip]
const CMDLETS: &[Cmdlet] = &[
    like("ls", "Get-ChildItem dir gci ls", "Path Filter", "Path,LiteralPath=@ Filter= Include= Exclude= Depth= Attributes=
        Recurse:-R Force:-a Name File Directory Hidden"),
    like("cat", "Get-Content cat gc type", "Path", "Path,LiteralPath=@ TotalCount,First,Head= Tail,Last= ReadCount= Encoding=
        Delimiter= Raw Force Wait AsByteStream"),
    like("grep", "Select-String sls", "Pattern Path", "Pattern=:-e Path,LiteralPath=@ Include= Exclude= Context= Encoding=
        SimpleMatch CaseSensitive NotMatch AllMatches List Quiet Raw NoEmphasis"),
    like("stat", "Get-Item gi", "Path", "Path,LiteralPath=@ Force"),
    like("stat", "Test-Path", "Path", "Path,LiteralPath=@ PathType= IsValid"),
    like("realpath", "Resolve-Path rvpa", "Path", "Path,LiteralPath=@ Relative"),
    like("sha256sum", "Get-FileHash", "Path Algorithm", "Path,LiteralPath=@ Algorithm="),
    like("pwd", "Get-Location gl pwd", "", ""),
    like("date", "Get-Date", "", "Format= UFormat= AsUTC"),
    like("ps", "Get-Process gps ps", "Name", "Name= Id="),
    like("which", "Get-Command gcm", "Name", "Name=$ All CommandType="),
    like("sleep", "Start-Sleep sleep", "Seconds", "Seconds=$ Milliseconds="),
    like("echo", "Write-Output echo write", "InputObject", "InputObject=$"),
    like("echo", "Write-Host", "Object", "Object=$ NoNewline ForegroundColor="),
    like("cd", "Set-Location cd chdir sl", "Path", "Path,LiteralPath=@"),
    like("pushd", "Push-Location pushd", "Path", "Path,LiteralPath=@"),
    like("popd", "Pop-Location popd", "", ""),

    like(":", "Select-Object select", "Property", "Property= ExpandProperty= ExcludeProperty= First= Last= Skip= SkipLast= Index= Unique"),
    like(":", "Sort-Object sort", "Property", "Property= Descending Unique"),
    like(":", "Where-Object where ?", "Property Value", "Property= Value= EQ NE GT GE LT LE Like NotLike Match NotMatch In NotIn"),
    like(":", "Group-Object group", "Property", "Property= NoElement"),
    like(":", "Measure-Object measure", "Property", "Property= Line Word Character Sum Average Minimum Maximum"),
    like(":", "Format-Table ft", "Property", "Property= AutoSize Wrap HideTableHeaders"),
    like(":", "Format-List fl", "Property", "Property="),
    like(":", "Out-String", "", "Width= Stream"),
    like(":", "Out-Null", "", ""),
    like(":", "Out-Host oh", "", ""),
    like(":", "ConvertFrom-Json", "", "AsHashtable Depth="),
    like(":", "ConvertTo-Json", "", "Compress Depth="),

    like("rm", "Remove-Item del erase rd ri rm rmdir", "Path", "Path,LiteralPath=@ Recurse:-r Force:-f Filter= Include= Exclude="),
    like("cp", "Copy-Item copy cp cpi", "Path Destination", "Path,LiteralPath=@ Destination=@ Recurse:-r Force:-f Filter= Include= Exclude="),
    like("mv", "Move-Item mi move mv", "Path Destination", "Path,LiteralPath=@ Destination=@ Force:-f"),
    like("mv", "Rename-Item ren rni", "Path NewName", "Path,LiteralPath=@ NewName=@ Force:-f"),
    like("mkdir", "mkdir md", "Path", "Path=@ Force:-p"),
    like("tee", "New-Item ni", "Path", "Path=@ ItemType,Type= Value= Force"),
    like("tee", "Set-Content", "Path Value", "Path,LiteralPath=@ Value= Encoding= NoNewline Force"),
    like("tee -a", "Add-Content ac", "Path Value", "Path,LiteralPath=@ Value= Encoding= NoNewline Force"),
    like("tee", "Clear-Content clc", "Path", "Path,LiteralPath=@ Force"),
    like("tee", "Out-File", "FilePath Encoding", "FilePath,Path,LiteralPath=@ Encoding= Width= InputObject= Append:-a NoNewline Force"),
    like("tee", "Tee-Object tee", "FilePath", "FilePath,Path,LiteralPath=@ Append:-a"),
    like("zip -r", "Compress-Archive", "Path DestinationPath", "DestinationPath=@ Path,LiteralPath=@ CompressionLevel= Force Update"),
    like("kill", "Stop-Process kill spps", "Id", "Id=$ Name,ProcessName=$ Force"),
    like("curl", "Invoke-RestMethod irm", "Uri", WEB),
    like("curl", "Invoke-WebRequest iwr curl wget", "Uri", WEB),
];

const WEB: &str = "Uri=$ Method=:-X Body=:--data-raw InFile=:-T OutFile=:-o Headers= ContentType= TimeoutSec= UseBasicParsing";

#[derive(Clone, Copy)]
struct Parameter {
    names: &'static str,
    /// `None` for a switch.
    value: Option<&'static str>,
    flag: Option<&'static str>,
}

/// The parameters of one command, each with its values.
#[derive(Default)]
struct Bound {
    parameters: Vec<(Parameter, Vec<Word>)>,
    /// Whether it has an argument that is not understood.
    has_more: bool,
}

impl Parameter {
    fn parse(written: &'static str) -> Self {
        let (rest, flag) = written.split_once(':').map_or((written, None), |(a, b)| (a, Some(b)));
        let (names, value) = rest.split_once('=').map_or((rest, None), |(a, b)| (a, Some(b)));
        Self { names, value, flag }
    }

    fn name(&self) -> &'static str {
        self.names.split(',').next().unwrap_or_default()
    }
}

impl Cmdlet {
    /// `name` is in lower case.
    pub(super) fn find(
        name: &str,
        arguments: &[Argument],
        platform: Platform,
    ) -> Option<&'static Self> {
        // In version 7 these two are programs, and outside Windows so are `ls`, `rm` and the like.
        let is_parameter =
            |it: &Argument| lists("-uri -method -outfile", &it.word.text.to_lowercase());
        let is_program = match platform.is_windows() {
            true => lists("curl wget", name) && !arguments.iter().any(is_parameter),
            false => table::find(name).is_some() && !lists("cd echo popd pushd pwd type", name),
        };
        let has_name = |it: &&Self| it.names.split(' ').any(|own| own.eq_ignore_ascii_case(name));
        CMDLETS.iter().find(has_name).filter(|_| !is_program)
    }

    fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }

    fn parameters(&self) -> impl Iterator<Item = Parameter> {
        [self.parameters, COMMON]
            .into_iter()
            .flat_map(str::split_ascii_whitespace)
            .map(Parameter::parse)
    }

    /// The parameter with this name, or else the only one whose name starts so.
    fn parameter(&self, written: &str) -> Option<Parameter> {
        let starts = |name: &str| {
            name.get(..written.len()).is_some_and(|it| it.eq_ignore_ascii_case(written))
        };
        let is_exact =
            |it: &Parameter| it.names.split(',').any(|name| name.eq_ignore_ascii_case(written));
        let mut longer = self.parameters().filter(|it| it.names.split(',').any(starts));
        self.parameters()
            .find(is_exact)
            .or_else(|| longer.next().filter(|_| longer.next().is_none()))
    }

    fn bind(&self, arguments: &[Argument]) -> Bound {
        let (mut bound, mut unnamed) = (Bound::default(), Vec::new());
        let mut lists = arguments.chunk_by(|_, next| next.follows_comma);
        let words = |list: &[Argument]| Vec::from_iter(list.iter().map(|it| it.word.clone()));
        while let Some(list) = lists.next() {
            let name = list[0].word.text.strip_prefix('-').filter(|_| !list[0].is_string);
            let Some(name) = name.filter(|it| !it.is_empty() && it.parse::<u32>().is_err()) else {
                unnamed.push(words(list));
                continue;
            };
            let (name, attached) = name.split_once(':').map_or((name, None), |(a, b)| (a, Some(b)));
            let attached = attached.map(str::to_lowercase);
            match (
                self.parameter(name).filter(|_| list.len() == 1 && !list[0].has_quotes),
                attached.as_deref(),
            ) {
                (Some(it), Some("$false")) if it.value.is_none() => {}
                (Some(it), None | Some("$true")) if it.value.is_none() => {
                    bound.parameters.push((it, Vec::new()))
                }
                (Some(it), None) => {
                    bound.parameters.push((it, lists.next().map(words).unwrap_or_default()))
                }
                _ => bound.has_more = true,
            }
        }
        let free = self
            .positional
            .split(' ')
            .filter(|name| !name.is_empty() && bound.values(name).is_none());
        let free = Vec::from_iter(free.filter_map(|name| self.parameter(name)));
        for (n, values) in unnamed.into_iter().enumerate() {
            match free.get(n).or(free.last()) {
                Some(parameter) => bound.parameters.push((*parameter, values)),
                None => bound.has_more = true,
            }
        }
        bound
    }
}

impl Bound {
    fn values(&self, name: &str) -> Option<Vec<Word>> {
        let mut given = self.parameters.iter().filter(|(it, _)| it.name() == name).peekable();
        given.peek()?;
        Some(given.flat_map(|(_, values)| values.clone()).collect())
    }

    /// The command with every name in full.
    fn in_full(&self, cmdlet: &Cmdlet) -> Vec<Word> {
        let words = self.parameters.iter().flat_map(|(parameter, values)| {
            let name = (parameter.value != Some("@"))
                .then(|| Word::known(format!("-{}", parameter.name())));
            name.into_iter().chain(values.clone())
        });
        [Word::known(cmdlet.name().to_lowercase())].into_iter().chain(words).collect()
    }

    /// The flags and the operands of the Unix command.
    fn in_unix(&self, cmdlet: &Cmdlet) -> (Vec<Word>, Vec<Word>) {
        let (mut flags, mut operands) = (Vec::new(), Vec::new());
        for parameter in cmdlet.parameters() {
            let Some(values) = self.values(parameter.name()) else { continue };
            match (parameter.value, parameter.flag.map(Word::known)) {
                (None, flag) => flags.extend(flag),
                (_, Some(flag)) => {
                    flags.extend(values.into_iter().flat_map(|it| [flag.clone(), it]))
                }
                (Some("@"), _) => {
                    operands.extend(values.iter().map(|it| with_wildcards(it, "*?[")))
                }
                (Some("$"), _) => operands.extend(values),
                (Some(_), None) => {}
            }
        }
        (flags, operands)
    }

    /// Whether a path is on a drive such as `Env:`, `Function:` or `HKCU:`, or is a stream.
    fn has_other_drive(&self) -> bool {
        let paths =
            self.parameters.iter().filter(|(it, _)| it.value == Some("@")).flat_map(|it| &it.1);
        paths.flat_map(|path| path.known_start().match_indices(':')).any(|(at, _)| at != 1)
    }
}

impl Script {
    /// `arguments` start with the cmdlet's name.
    pub(super) fn cmdlet(
        &mut self,
        cmdlet: &Cmdlet,
        arguments: &[Argument],
        carries_files: &mut bool,
    ) {
        let mut written = Vec::from_iter(arguments.iter().map(|it| it.word.clone()));
        written[0] = Word::known(written[0].text.to_lowercase());
        let bound = cmdlet.bind(&arguments[1..]);
        let (flags, mut operands) = bound.in_unix(cmdlet);
        let (mut unix, mut is_understood) =
            (cmdlet.unix, !bound.has_more && !bound.has_other_drive());
        let kind = bound.values("ItemType").and_then(|it| Some(it.first()?.text.to_lowercase()));
        match (cmdlet.name(), &operands[..]) {
            ("New-Item", _) if kind.as_deref() == Some("directory") => unix = "mkdir",
            ("New-Item", _) => is_understood &= kind.is_none_or(|it| it == "file"),
            ("Rename-Item", [path, name]) => operands[1] = renamed(path, name),
            ("Copy-Item" | "Move-Item", _) if bound.values("Destination").is_none() => {
                operands.push(Word::known("."))
            }
            _ => {}
        }
        // A cmdlet that is given no path takes its paths from the pipeline, as `xargs` does.
        let takes_paths = cmdlet.parameter("Path").is_some()
            && bound.values("Path").or(bound.values("FilePath")).is_none();
        if self.is_piped && takes_paths && (unix != "grep" || *carries_files) {
            operands.insert(0, Word::unknown("…"));
        }
        *carries_files =
            if unix == ":" { *carries_files } else { !lists("cat curl echo grep", unix) };
        if !is_understood {
            self.not_plain(Word::show(&written), "it has a parameter or a drive that is not known");
        }
        let start = unix.split(' ').map(Word::known).chain(flags).collect();
        self.run_as(&unix_command(start, operands), vec![written, bound.in_full(cmdlet)]);
    }
}
