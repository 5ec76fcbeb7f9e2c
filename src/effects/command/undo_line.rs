//! The shell line that takes a command back. It is stored with the command's checks.

use serde::{Deserialize, Serialize};

use super::environment::{changes_since, is_named_in, may_name_variables, record};
use crate::model::Difference;
use crate::model::environment::Environment;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct UndoLine {
    pub(crate) line: String,
    /// The variables that the line names, as the attempt had them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    environment: Option<Environment>,
}

impl UndoLine {
    pub(super) fn new(line: String) -> Self {
        Self { line, environment: None }
    }

    /// A line such as `./delete "$TARGET"` would take back something else in another environment.
    pub(super) fn for_attempt(&self) -> Self {
        let environment = may_name_variables(&self.line).then(|| record(|name| self.names(name)));
        Self { environment, line: self.line.clone() }
    }

    pub(crate) fn names(&self, variable: &str) -> bool {
        is_named_in([&self.line].into_iter(), variable)
    }

    /// Whether it reads the command's own words, as `$1` and `"$@"` do.
    pub(crate) fn uses_arguments(&self) -> bool {
        let is_positional = |c: char| c.is_ascii_digit() || matches!(c, '@' | '*' | '#');
        let mut expansions = self.line.split('$').skip(1);
        expansions.any(|rest| rest.trim_start_matches('{').starts_with(is_positional))
            || self.line.to_uppercase().contains("JOURNAL_ARG_")
    }

    /// How the variables that it names differ here, apart from those that are `accepted`.
    pub(crate) fn changed_variables(&self, accepted: &[String]) -> Vec<Difference> {
        let counts = |name: &str| self.names(name) && !accepted.iter().any(|it| it == name);
        self.environment.iter().flat_map(|then| changes_since(then, counts)).collect()
    }
}
