//! What a policy would say of a call, without making it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Custom, Operation, ToolCall};
use crate::disk::{self, Disk, SystemDisk};
use crate::effects::files::FileEffect;
use crate::error::{Error, IoContext as _, Result};
use crate::policy::{Access, CommandLine, Decision, Policy, Subject};

impl Operation<ToolCall> {
    /// What `policy` says of this call, if no grant answers for it. Nothing is run or recorded, and
    /// `journal` need not exist. A tool that is not built in is taken to write. See [`Decision`]
    /// for an example.
    ///
    /// # Errors
    ///
    /// If the arguments are not those of the built-in tool, or a path cannot be resolved.
    pub fn explain(&self, policy: &Policy, journal: impl AsRef<Path>) -> Result<Decision> {
        let disk: &(dyn Disk + 'static) = &SystemDisk;
        let ToolCall { root, call: Custom { tool, args }, .. } = &self.kind;
        let root = disk.real_path(root).doing("resolve", root)?;
        let journal = disk.real_path(journal.as_ref()).doing("resolve", journal.as_ref())?;
        let (root_name, resolve) =
            (root.to_string_lossy(), |path: &Path| disk.real_path(path).ok());
        let subject = |tool, args| -> Result<Subject<'_>> {
            let is_file_tool = crate::effects::files::TOOLS.contains(&tool);
            if is_file_tool {
                FileEffect::from_json(tool, args).map_err(invalid)?;
            }
            Ok(Subject {
                tool,
                access: if is_file_tool { Access::EditsFiles } else { Access::Writes },
                args,
                agent: self.request.context.agent.as_deref(),
                user: self.request.context.user.as_deref(),
                root: Some(&root_name),
                journal: &journal,
                paths: if is_file_tool { paths(disk, &root, tool, args)? } else { Vec::new() },
                commands: Vec::new(),
                steps: Vec::new(),
                offered: None,
                resolve: &resolve,
            })
        };
        let argv: Vec<String> = serde_json::from_value(args["argv"].clone()).unwrap_or_default();
        let mut call = subject(tool.as_str(), args)?;
        match tool.as_str() {
            "command" if argv.is_empty() => {
                return Err(invalid("command takes \"argv\", an array of strings".to_owned()));
            }
            "command" => call.commands.push(CommandLine::Argv(&argv)),
            "file_batch" => {
                let mut pending = vec![args];
                while let Some(batch) = pending.pop() {
                    for step in batch["steps"].as_array().into_iter().flatten() {
                        match step["tool"].as_str().unwrap_or_default() {
                            "file_batch" => pending.push(&step["args"]),
                            tool => call.steps.push(subject(tool, &step["args"])?),
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(policy.unanswered(policy.decide(&call)))
    }
}

fn paths(disk: &dyn Disk, root: &Path, tool: &str, args: &Value) -> Result<Vec<String>> {
    let follows_links = !matches!(tool, "move_file" | "delete_file");
    let given = ["path", "from", "to"].into_iter().filter_map(|key| args[key].as_str());
    let resolve = |path: PathBuf| {
        let real = disk::resolve(&path, follows_links, |path| disk.read_link(path));
        let real = real.doing("resolve", &path)?;
        Ok(real.strip_prefix(root).unwrap_or(&real).to_string_lossy().into_owned())
    };
    given.map(|path| resolve(root.join(path))).collect()
}

fn invalid(reason: String) -> Error {
    Error::invalid(reason, "`journal call --help` lists the tools and their arguments")
}
