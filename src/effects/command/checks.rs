//! The checks that tell afterwards whether a command applied. They are the command's witness.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::environment::{changes_since, record};
use super::{CommandOutput, Input, Launch, OutputForwarder};
use crate::effects::{AbortSignal, Evidence};
use crate::model::Secrets;
use crate::model::environment::Environment;

/// A check that has not finished in this time proves nothing.
const CHECK_LIMIT: Duration = Duration::from_secs(60);

/// A request can outlive its sender, so "it did not apply" is not believed sooner unless the caller
/// says so. This holds for every attempt that was stored without a settle time.
const DEFAULT_SETTLE_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checks {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) failed_on: Vec<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) done_if: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) retry_if: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) settle_ms: Option<u64>,
    /// Whether masking changed a line. Then neither is run: `retry_if` may rely on `done_if`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) masked: bool,
    /// Whether its changes to its folder are recorded. It is kept here so that `resume` knows it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) track: bool,
    /// The variables that the lines name, as the attempt had them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    environment: Option<Environment>,
}

impl Checks {
    pub(crate) fn for_storage(&self, secrets: &Secrets) -> Self {
        let mask = |line: &Option<String>| line.as_deref().map(|line| secrets.mask_text(line));
        let (done_if, retry_if) = (mask(&self.done_if), mask(&self.retry_if));
        let masked = (&done_if, &retry_if) != (&self.done_if, &self.retry_if);
        Self { done_if, retry_if, masked, ..self.clone() }
    }

    /// What is stored with an attempt. A line such as `! curl $URL` asks about something else in
    /// another environment, so the variables that the lines name are recorded too.
    pub(crate) fn for_attempt(&self, secrets: &Secrets) -> Self {
        let has_variables = self.lines().any(|line| line.contains('$'));
        let environment = has_variables.then(|| record(|name| self.names_variable(name)));
        Self { environment, ..self.for_storage(secrets) }
    }

    /// Whether a line holds `$name` or `${name`.
    fn names_variable(&self, name: &str) -> bool {
        self.lines().flat_map(|line| line.split('$').skip(1)).any(|rest| {
            let is_end = |c: char| !c.is_ascii_alphanumeric() && c != '_';
            rest.trim_start_matches('{').split(is_end).next() == Some(name)
        })
    }

    /// The stored checks, overridden by those that a repeated call brings.
    pub(crate) fn with(self, given: &Self) -> Self {
        let is_given =
            |stored: &Option<String>, given: &Option<String>| stored.is_none() || given.is_some();
        let all_given =
            is_given(&self.done_if, &given.done_if) && is_given(&self.retry_if, &given.retry_if);
        let failed_on =
            if given.failed_on.is_empty() { self.failed_on } else { given.failed_on.clone() };
        Self {
            failed_on,
            done_if: given.done_if.clone().or(self.done_if),
            retry_if: given.retry_if.clone().or(self.retry_if),
            settle_ms: given.settle_ms.or(self.settle_ms),
            masked: self.masked && !all_given,
            track: given.track,
            environment: self.environment.filter(|_| !all_given),
        }
    }

    /// The shell lines that may be run.
    pub(crate) fn lines(&self) -> impl Iterator<Item = &str> {
        self.done_if.iter().chain(&self.retry_if).map(String::as_str)
    }

    pub(crate) fn in_words(&self) -> Vec<String> {
        let may_run = |question: &str, line: &Option<String>| {
            Some(format!("to learn whether {question}, this may run: {}", line.as_ref()?))
        };
        let codes = Some(&self.failed_on).filter(|codes| !codes.is_empty());
        let words = [
            may_run("it applied", &self.done_if),
            may_run("it did not", &self.retry_if),
            codes.map(|codes| format!("the exit codes {codes:?} count as having done nothing")),
        ];
        words.into_iter().flatten().collect()
    }

    pub(crate) fn settle(&self) -> Duration {
        self.settle_ms.map_or(DEFAULT_SETTLE_TIME, Duration::from_millis)
    }

    pub(crate) fn means_failed(&self, output: &CommandOutput) -> bool {
        let is_listed = |code| self.failed_on.iter().any(|&listed| i32::from(listed) == code);
        !output.was_interrupted() && output.exit_code().is_some_and(is_listed)
    }

    /// Runs the lines, if there are any.
    pub(crate) fn ask(
        &self,
        cwd: &Path,
        environment: &[(&str, &str)],
        abort: &AbortSignal,
    ) -> Option<Evidence> {
        let unknown = |why: String| Some(Evidence::unknown(why));
        if self.masked {
            let why =
                "its checks hold a secret, so they were not stored; repeat the call with them";
            return unknown(why.to_owned());
        }
        let changes = (self.environment.iter())
            .flat_map(|then| changes_since(then, |name| self.names_variable(name)));
        let changes: Vec<String> = changes.map(|change| change.to_string()).collect();
        if !changes.is_empty() {
            return unknown(format!(
                "its checks were not run, because they use variables that differ here ({}); \
                 set those as they were, or repeat the call with its checks",
                changes.join("; ")
            ));
        }
        let lines = [
            (&self.done_if, "--done-if", Evidence::applied as fn(String) -> Evidence),
            (&self.retry_if, "--retry-if", Evidence::not_applied),
        ];
        let mut inconclusive = Vec::new();
        for (line, flag, evidence) in lines {
            let Some(line) = line else { continue };
            let argv = ["sh", "-c", line].map(str::to_owned);
            let launch = Launch {
                argv: &argv,
                cwd,
                environment,
                attempt: Uuid::now_v7(),
                input: &Input::Nothing,
                echo: false,
                timeout: Some(CHECK_LIMIT),
                inherit: None,
            };
            let output = match launch.spawn() {
                Ok(child) => child.wait(abort, &mut OutputForwarder::default()),
                Err(error) => return unknown(format!("{flag} cannot be started: {error}")),
            };
            let ending = format!("{flag} {}", output.ending());
            if output.succeeded() {
                return Some(evidence(ending));
            }
            // A check that was interrupted or not found has not said no, and `--retry-if` may rely
            // on a no from `--done-if`.
            if output.was_interrupted() || matches!(output.exit_code(), None | Some(126 | 127)) {
                return unknown(ending);
            }
            inconclusive.push(ending);
        }
        (!inconclusive.is_empty()).then(|| {
            Evidence::unknown(format!("{}, which proves nothing", inconclusive.join(" and ")))
        })
    }
}
