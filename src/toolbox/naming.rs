//! Operation IDs from templates.

use serde_json::Value;
use uuid::Uuid;

use super::{Registered, Tool};
use crate::error::{Error, Result};
use crate::operation::{Context, Fingerprint, OperationId, mask_json};

#[derive(Debug)]
pub(super) struct Template(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Text(String),
    Argument(String),
    Session,
    Message,
    User,
    Agent,
    HashOfArgs,
    New,
}

impl Template {
    /// The error completes a sentence about the tool.
    pub(super) fn new(text: &str, tool: &Tool) -> std::result::Result<Self, String> {
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) =
                after.split_once('}').ok_or("has an ID template with an unclosed `{`")?;
            pieces.extend([Piece::Text(before.to_owned()), Piece::named(name.trim(), tool)?]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(Self(pieces))
    }
}

impl Piece {
    fn named(name: &str, tool: &Tool) -> std::result::Result<Self, String> {
        let is_required =
            tool.schema["required"].as_array().is_some_and(|names| names.contains(&name.into()));
        let probe = serde_json::json!({ name: "x" });
        let is_secret = mask_json(&probe) != probe
            || tool.secrets.iter().any(|field| field.trim_start_matches('/') == name);
        Ok(match name {
            "$session" => Self::Session,
            "$message" => Self::Message,
            "$user" => Self::User,
            "$agent" => Self::Agent,
            "$args" => Self::HashOfArgs,
            "$new" => Self::New,
            _ if !is_required => {
                return Err(format!(
                    "has an ID template that names {name:?}, which is not a required argument"
                ));
            }
            _ if is_secret => {
                return Err(format!(
                    "has an ID template that names the secret {name:?}, and IDs are not masked"
                ));
            }
            _ => Self::Argument(name.to_owned()),
        })
    }
}

/// The outer error is the host's mistake, and the inner one the model's.
pub(super) fn id_for(
    one: &Registered,
    args: &Value,
    context: &Context,
) -> Result<std::result::Result<String, String>> {
    let tool = &one.tool.name;
    let Some(Template(pieces)) = &one.template else {
        let hint = "name the call, or give the tool `id`, `once_per_turn` or `always_new`";
        return Err(Error::invalid(
            format!("nothing says which calls of {tool} are the same operation"),
            hint,
        ));
    };
    let given = |value: &Option<String>, what: &str| {
        let lacking = || {
            Error::invalid(
                format!("{tool} is named by its {what}, and the call has none"),
                format!("set `{what}` on the call"),
            )
        };
        value.clone().ok_or_else(lacking)
    };
    let mut id = String::new();
    for piece in pieces {
        id += &match piece {
            Piece::Text(text) => text.clone(),
            Piece::Session => given(&context.session, "session")?,
            Piece::Message => given(&context.message_id, "message_id")?,
            Piece::User => given(&context.user, "user")?,
            Piece::Agent => given(&context.agent, "agent")?,
            Piece::HashOfArgs => {
                Fingerprint::new(tool, args, &Value::Null).idempotency_key(&OperationId::new(tool)?)
            }
            Piece::New => Uuid::now_v7().to_string(),
            Piece::Argument(name) => match &args[name] {
                // With a stray space, a retry would be another operation.
                Value::String(text) if !text.is_empty() && text.trim() == text => text.clone(),
                value @ (Value::Number(_) | Value::Bool(_)) => value.to_string(),
                _ => {
                    return Ok(Err(format!(
                        "{name:?} must be a number, or text without white space around it"
                    )));
                }
            },
        };
    }
    Ok(OperationId::new(&id).map(|_| id).map_err(|error| error.to_string()))
}

pub(super) fn fresh(prefix: &str) -> String {
    format!("{prefix}:{}", Uuid::now_v7())
}

/// What the model APIs accept.
pub(super) fn is_tool_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
