//! `journal policy`

mod check;
mod replay;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use self::check::NO_POLICY;
use super::exit::Exit;
use super::globals::{Globals, tool_args};
use super::output::{eprint_line, print_json, print_line, print_table};
use crate::{Decision, Operation, Policy};

const AFTER_HELP: &str = r#"The policy decides whether a call is allowed, is denied, or needs a person's approval.

Its sources, in the order they are consulted:
  session  --policy FILE, and --mode MODE
  user     $XDG_CONFIG_HOME/action-journal/journal.toml
  project  the nearest journal.toml at or above the root
  system   /etc/action-journal/journal.toml

Examples:
  journal policy show
  journal policy check --policy strict.toml
  journal policy test --policy strict.toml
  journal policy explain command '{"argv": ["sh", "-c", "git fetch && git clean -f"]}'"#;

/// Show or check the policy, or see what it would decide for a call
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct PolicyCommand {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show each effective setting and rule, and where it came from
    Show,
    /// Check the policy files. Lists every error and exits 2, and warns of rules that can never decide a call
    Check,
    /// Judge the journal's recorded calls by the policy as it is now, and list the decisions that differ
    Test,
    /// Show what the policy would decide for a call, and why. Runs nothing, and exits 0 for any decision
    Explain {
        /// A built-in tool, or the name of a custom one
        tool: String,
        /// Its arguments as a JSON object, or `-` to read them from standard input
        #[arg(value_name = "JSON")]
        args: String,
        /// The user on whose behalf the call would be made
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
    },
}

impl PolicyCommand {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        match self.action {
            Action::Show => show(globals, globals.policy()?)?,
            Action::Check => check::check(globals)?,
            Action::Test => replay::test(globals)?,
            Action::Explain { tool, args, user } => {
                let policy = globals.policy()?;
                let call =
                    Operation::tool_call("explain", globals.root(), tool, &tool_args(&args)?)?;
                let call = user.iter().fold(globals.with_caller(call), Operation::user);
                let journal = globals.journal_path()?;
                let decision = policy.map(|policy| call.explain(&policy, journal)).transpose()?;
                explain(globals, decision)?;
            }
        }
        Ok(Exit::Done)
    }
}

fn show(globals: &Globals, policy: Option<Policy>) -> Result<()> {
    if policy.is_none() {
        eprint_line(format_args!("journal: {NO_POLICY}; these are the defaults of a policy"));
    }
    let policy = serde_json::to_value(policy.unwrap_or_default())?;
    if globals.json {
        return print_json(&policy);
    }
    let mut rows = vec![["SETTING", "VALUE", "FROM"].map(String::from)];
    for name in ["mode", "preset", "model", "approval_expires", "tools", "bypass_immune"] {
        let setting = &policy[name];
        let row = |value: String, from: &Value| [name.to_owned(), value, origin(from)];
        match &setting["value"] {
            Value::Array(items) if items.is_empty() => rows.push(row("(none)".into(), setting)),
            Value::Array(items) => rows.extend(items.iter().map(|it| row(text(&it["value"]), it))),
            Value::Null if name == "tools" => rows.push(row("(all)".into(), setting)),
            Value::Null => rows.push(row("(not set)".into(), setting)),
            value => rows.push(row(text(value), setting)),
        }
    }
    print_table(rows)?;

    let mut rows = vec![["RULE", "DECISION", "WHEN", "FROM"].map(String::from)];
    for rule in policy["rules"].as_array().into_iter().flatten() {
        let lock = if rule["locked"] == true { ", locked" } else { "" };
        let when = rule["when"].as_object().into_iter().flatten();
        let when: Vec<_> = when.map(|(key, value)| format!("{key}={value}")).collect();
        let when = if when.is_empty() { "always".to_owned() } else { when.join(" ") };
        rows.push([text(&rule["id"]), text(&rule["decision"]) + lock, when, origin(rule)]);
    }
    if rows.len() == 1 {
        return print_line("\nThere are no rules.");
    }
    print_line("")?;
    print_table(rows)
}

fn explain(globals: &Globals, decision: Option<Decision>) -> Result<()> {
    let decision = match decision {
        Some(decision) => serde_json::to_value(decision)?,
        None => {
            json!({ "decision": "allow", "rule": null, "source": "caller", "reason": NO_POLICY })
        }
    };
    if globals.json {
        return print_json(&decision);
    }
    let mut rows = Vec::new();
    for key in ["decision", "part", "rule", "source", "reason"] {
        match &decision[key] {
            Value::Null => {}
            _ if key == "source" => rows.push([format!("{key}:"), origin(&decision)]),
            value => rows.push([format!("{key}:"), text(value)]),
        }
    }
    for beaten in decision["beaten"].as_array().into_iter().flatten() {
        let (rule, permission) = (text(&beaten["rule"]), text(&beaten["decision"]));
        rows.push(["beat:".to_owned(), format!("{rule} ({permission}) from {}", origin(beaten))]);
    }
    print_table(rows)
}

fn origin(of: &Value) -> String {
    match of["file"].as_str() {
        Some(file) => format!("{} {file}:{}", text(&of["source"]), of["line"]),
        None => text(&of["source"]),
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
