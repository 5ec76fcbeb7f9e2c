//! Runs the programs that gather evidence, so that none can prompt or hang.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::effects::AbortSignal;
use crate::effects::command::look::{Occasion, Place};
use crate::effects::command::output::OutputForwarder;
use crate::effects::command::supervise::{Input, Launch};

/// How long evidence may delay a call that is about to run, or has just ended.
const DURING_A_CALL: Duration = Duration::from_secs(10);

const DURING_RECOVERY: Duration = Duration::from_secs(60);

/// These switch off prompts that need no terminal, and make messages plain and English.
const UNATTENDED: [(&str, &str); 11] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("GH_PROMPT_DISABLED", "1"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    ("GH_FORCE_TTY", ""),
    ("CLICOLOR_FORCE", "0"),
    ("RUSTUP_AUTO_INSTALL", "0"),
    ("LANGUAGE", "en"),
];

/// Why a look proves nothing.
pub(super) type Looked<T> = Result<T, String>;

/// Where evidence is gathered, and until when.
#[derive(Clone)]
pub(super) struct Runner<'a> {
    pub(super) cwd: PathBuf,
    variables: Vec<(String, String)>,
    abort: &'a AbortSignal,
    deadline: Instant,
}

/// What a program printed before it exited by itself.
pub(super) struct Printed {
    program: String,
    pub(super) code: i32,
    pub(super) stdout: String,
    pub(super) stderr: String,
}

impl<'a> Runner<'a> {
    pub(super) fn new(Place { cwd, variables, abort }: Place<'a>, occasion: Occasion) -> Self {
        let limit = match occasion {
            Occasion::Call => DURING_A_CALL,
            Occasion::Recovery => DURING_RECOVERY,
        };
        let deadline = Instant::now() + limit;
        Self { cwd: cwd.to_owned(), variables: Vec::new(), abort, deadline }.with(variables)
    }

    pub(super) fn in_folder(&self, folder: impl AsRef<Path>) -> Self {
        Self { cwd: self.cwd.join(folder), ..self.clone() }
    }

    pub(super) fn with(mut self, variables: &[(&str, &str)]) -> Self {
        self.variables.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        self
    }

    /// The value that a program would get, unless it is empty.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let given = self.variables.iter().rfind(|(given, _)| given == name);
        let value = given.map(|(_, value)| value.clone()).or_else(|| std::env::var(name).ok());
        value.filter(|value| !value.is_empty())
    }

    pub(super) fn run(&self, argv: &[&str]) -> Looked<Printed> {
        let program = argv[0].to_owned();
        if self.abort.is_aborted() {
            return Err(format!("{program} was not asked, because the call was interrupted"));
        }
        let variables = self.variables.iter().map(|(name, value)| (&**name, &**value));
        let launch = Launch {
            argv: &Vec::from_iter(argv.iter().map(|&word| word.to_owned())),
            cwd: &self.cwd,
            environment: &Vec::from_iter(variables.chain(UNATTENDED)),
            attempt: Uuid::now_v7(),
            input: &Input::NoTerminal,
            echo: false,
            timeout: Some(self.deadline.saturating_duration_since(Instant::now())),
            kill_at: None,
            inherit: None,
        };
        let child =
            launch.spawn().map_err(|error| format!("{program} cannot be started: {error}"))?;
        let output = child.wait(self.abort, &mut OutputForwarder::default());
        let Some(code) = output.exit().map(|exit| exit.code).filter(|_| !output.is_truncated())
        else {
            return Err(format!("{program} was asked, and {}", output.ending()));
        };
        let [stdout, stderr] = [output.stdout(), output.stderr()]
            .map(|bytes| String::from_utf8_lossy(bytes).trim_end().to_owned());
        Ok(Printed { program, code, stdout, stderr })
    }
}

/// What a program prints, if it succeeds within the time that evidence may delay a call.
pub(crate) fn output_of(cwd: &Path, argv: &[&str]) -> Option<String> {
    let place = Place { cwd, variables: &[], abort: &AbortSignal::new() };
    Runner::new(place, Occasion::Call).run(argv).and_then(Printed::text).ok()
}

impl Printed {
    /// Its output, if it exited 0.
    pub(super) fn text(self) -> Looked<String> {
        match self.code {
            0 => Ok(self.stdout),
            code => {
                Err(format!("{} was asked, and exited {code}: {:.200}", self.program, self.stderr))
            }
        }
    }

    /// For a program that says no by exiting 1.
    pub(super) fn text_or_none(self) -> Looked<Option<String>> {
        if self.code == 1 { Ok(None) } else { self.text().map(Some) }
    }

    pub(super) fn json<T: serde::de::DeserializeOwned>(self) -> Looked<T> {
        let program = self.program.clone();
        serde_json::from_str(&self.text()?)
            .map_err(|error| format!("the answer of {program} is not understood: {error}"))
    }
}
