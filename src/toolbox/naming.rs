//! The names of tools, and of their operations.

use serde_json::Value;
use uuid::Uuid;

use super::{Registered, Tool};
use crate::error::{Error, Result};
use crate::model::Context;
use crate::model::template::Template;

/// The error completes a sentence about the tool.
pub(super) fn template(text: &str, tool: &Tool) -> std::result::Result<Template, String> {
    let template = Template::new(text, &tool.secrets)?;
    let required = tool.schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    if let Some(name) = template.arguments().find(|&name| !required.contains(&name.into())) {
        return Err(format!(
            "has an ID template that names {name:?}, which is not a required argument"
        ));
    }
    Ok(template)
}

/// The outer error is the host's mistake, and the inner one the model's.
pub(super) fn id_for(
    one: &Registered,
    args: &Value,
    context: &Context,
) -> Result<std::result::Result<String, String>> {
    let tool = &one.tool.name;
    let Some(template) = &one.template else {
        let hint = "name the call, or give the tool `id`, `guard_retries`, `once_per_turn` or `always_new`";
        return Err(Error::invalid(
            format!("nothing says which calls of {tool} are the same operation"),
            hint,
        ));
    };
    Ok(template.fill(tool, args, context, Uuid::now_v7)?.map(|id| id.as_str().to_owned()))
}

pub(super) fn fresh(prefix: &str) -> String {
    format!("{prefix}:{}", Uuid::now_v7())
}

/// What the model APIs accept.
pub(super) fn is_tool_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
