//! `journal policy test`: judges the calls on record again, and shows which decisions differ.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::output::{
    counted, eprint_line, plain, print_json, print_line, print_table,
};
use crate::frontends::hooks::agents::dialect_of;
use crate::inspect::RecordedCall;
use crate::model::{AgentCallKind, mask_text};
use crate::policy::{Access, CommandLine, Platform, Subject};
use crate::sys::{Disk, SystemDisk, list_folder};
use crate::{Decision, Inspector, Operation, Permission, Policy, ToolCall};

/// A decision, none if there is no policy, or the reason why the call cannot be judged again.
type Replayed = Result<Option<Decision>, String>;

pub(super) fn test(globals: &Globals) -> Result<()> {
    let (inspector, journal) = (globals.inspector()?, globals.journal_path()?);
    let mut policies = HashMap::from([(globals.root(), globals.policy()?)]);
    let mut rows = vec![["ID", "TOOL", "THEN", "NOW", "WHY"].map(String::from)];
    let (mut judged, mut skipped) = (0u64, 0u64);
    let is_selected =
        |wanted: &Option<String>, own: &Option<String>| wanted.is_none() || wanted == own;
    for call in inspector.recorded_calls() {
        let call = call?;
        let caller = &call.caller;
        if !(is_selected(&globals.session, &caller.session)
            && is_selected(&globals.agent, &caller.agent))
        {
            continue;
        }
        // Each call gets the policy that it would get today in its own folder.
        let root =
            root_of(&call).filter(|_| !globals.has_root()).map_or(globals.root(), PathBuf::from);
        if !policies.contains_key(&root) {
            policies.insert(root.clone(), globals.policy_at(&root, None)?);
        }
        let (id, tool) = (mask_text(call.id.as_str()), &call.intent.tool);
        let policy = policies[&root].as_ref();
        let now = match policy.map_or(Ok(Ok(None)), |it| replay(&inspector, &call, it, &journal))? {
            Ok(now) => now,
            Err(why) => {
                skipped += 1;
                eprint_line(format_args!("journal: skipped {id:?}: {}", plain(&mask_text(&why))));
                continue;
            }
        };
        judged += 1;
        let permission =
            |it: &Option<Decision>| it.as_ref().map_or(Permission::Allow, Decision::permission);
        let (then, is) = (permission(&call.decision), permission(&now));
        // A call that a hook leaves to the agent's own permissions has no decision on record.
        let is_deferred =
            now.as_ref().zip(policy).is_some_and(|(it, by)| it.is_deferred_in(by.mode()));
        let is_from_hook = call.intent.agent_call_kind().is_some();
        if then == is || (is_deferred && is_from_hook && call.decision.is_none()) {
            continue;
        }
        if globals.json {
            print_json(
                &json!({ "id": id, "tool": tool, "then": then, "now": is, "decision": now }),
            )?;
        }
        let why = now.map_or("there is no policy".to_owned(), |it| it.grounds());
        rows.push([id, tool.clone(), then.to_string(), is.to_string(), why]);
    }
    let skipped = if skipped > 0 {
        format!(" {} could not be judged again.", counted(skipped, "other call"))
    } else {
        String::new()
    };
    let summary = format!(
        "{} of {} would be decided differently.{skipped}",
        rows.len() - 1,
        counted(judged, "call")
    );
    if globals.json {
        eprint_line(format_args!("journal: {summary}"));
        return Ok(());
    }
    if rows.len() > 1 {
        print_table(rows)?;
        print_line("")?;
    }
    print_line(summary)
}

fn root_of(call: &RecordedCall) -> Option<&str> {
    call.intent.scope["root"].as_str().or(call.intent.scope["cwd"].as_str())
}

fn replay(
    inspector: &Inspector,
    call: &RecordedCall,
    policy: &Policy,
    journal: &Path,
) -> Result<Replayed> {
    let Some(args) = inspector.stored_args(call)? else {
        return Ok(Err("its arguments are no longer stored".to_owned()));
    };
    let (tool, hook_kind) = (&call.intent.tool, call.intent.agent_call_kind());
    let is_built_in = ToolCall::is_built_in(tool) || tool == "read_file";
    let Some(root) = root_of(call).filter(|_| hook_kind.is_none() && is_built_in) else {
        return Ok(replay_outside_tool(call, &args, policy, journal));
    };
    let mut operation = Operation::tool_call("test", root, tool, &args.to_string())?;
    operation.request.context = call.caller.clone();
    Ok(operation.explain(policy, journal).map(Some).map_err(|error| error.to_string()))
}

/// Judges a call of a program's own tool, of an MCP tool, or of a coding agent's tool.
fn replay_outside_tool(
    call: &RecordedCall,
    args: &Value,
    policy: &Policy,
    journal: &Path,
) -> Replayed {
    const NO_PARTS: &str = "the record does not hold the paths or commands by which it was judged";
    let (disk, own): (&dyn Disk, _) = (&SystemDisk, call.intent.tool.as_str());
    let resolve = |path: &Path| disk.real_path(path).ok();
    let file = || {
        let given =
            ["file_path", "path", "notebook_path"].iter().find_map(|key| args[key].as_str());
        let (root, given) = root_of(call).zip(given).ok_or(NO_PARTS)?;
        let folder = call.intent.scope["cwd"].as_str().unwrap_or(root);
        let real = resolve(&Path::new(folder).join(given)).ok_or(NO_PARTS)?;
        Ok::<_, String>(vec![
            real.strip_prefix(root).unwrap_or(&real).to_string_lossy().into_owned(),
        ])
    };
    let recorded = call.decision.as_ref();
    let (tool, access, paths, line) = match call.intent.agent_call_kind() {
        Some(AgentCallKind::Shell) => {
            ("command", Access::Writes, Vec::new(), Some(args["command"].as_str().ok_or(NO_PARTS)?))
        }
        Some(AgentCallKind::Read) if args["command"].is_string() => {
            ("command", Access::Writes, Vec::new(), args["command"].as_str())
        }
        Some(AgentCallKind::Read) if file().is_ok() => {
            ("read_file", Access::ReadOnly, file()?, None)
        }
        Some(AgentCallKind::Edit) if own.to_lowercase().contains("write") => {
            ("write_file", Access::EditsFiles, file()?, None)
        }
        Some(AgentCallKind::Edit) => ("edit_file", Access::EditsFiles, file()?, None),
        _ if recorded.is_some_and(|it| it.part().is_some()) => return Err(NO_PARTS.to_owned()),
        _ if recorded.is_some_and(Decision::is_for_a_read_only_tool) => {
            (own, Access::ReadOnly, Vec::new(), None)
        }
        _ => (own, Access::Writes, Vec::new(), None),
    };
    let (rules, journal) = (policy.as_rules(), resolve(journal).unwrap_or(journal.to_owned()));
    let dialect = dialect_of(call.caller.agent.as_deref().unwrap_or_default(), own);
    let decision = rules.decide(&Subject {
        platform: Platform::this(),
        tool,
        access,
        args,
        agent: call.caller.agent.as_deref(),
        user: call.caller.user.as_deref(),
        root: root_of(call),
        folder: call.intent.scope["cwd"].as_str(),
        journal: &journal,
        paths,
        commands: line.map(|it| CommandLine::Shell(dialect, it)).into_iter().collect(),
        steps: Vec::new(),
        offered: None,
        resolve: &resolve,
        is_link: &|path| matches!(disk.read_link(path), Ok(Some(_))),
        list: &list_folder,
        home: &std::env::home_dir,
    });
    Ok(Some(rules.unanswered(decision)))
}
