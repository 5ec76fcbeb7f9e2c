//! What a model is told of the built-in tools.

use serde_json::{Value, json};

use crate::effects::files;

/// The description and the schema. The effects check their arguments again, and more closely.
pub(super) fn definition(name: &str) -> Option<(&'static str, Value)> {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let optional =
        |description: &str| json!({ "type": ["string", "null"], "description": description });
    let path = text("Relative to the workspace, which it cannot leave.");
    let (content, binary) =
        (optional("The text."), optional("In place of `content`, for bytes that are not text."));
    let (description, properties, required): (_, _, &[&str]) = match name {
        "command" => (
            "Runs a program, without a shell, and returns its exit code and output.",
            json!({ "argv": { "type": "array", "items": { "type": "string" }, "minItems": 1, "description": "The program, then its arguments." } }),
            &["argv"],
        ),
        "create_file" => (
            "Makes a new file, and any missing folders. Fails if the path is taken.",
            json!({ "path": path, "content": content, "content_base64": binary }),
            &["path"],
        ),
        "append_file" => (
            "Adds to the end of a file, or makes it.",
            json!({ "path": path, "content": content, "content_base64": binary }),
            &["path"],
        ),
        "write_file" => (
            "Replaces the whole content of a file, or makes it.",
            json!({
                "path": path, "content": content, "content_base64": binary,
                "expect": optional("The BLAKE3 of the content last seen. If the file has changed since, nothing is written."),
            }),
            &["path"],
        ),
        "edit_file" => (
            "Replaces one piece of a file, and leaves every other byte alone.",
            json!({
                "path": path,
                "old": optional("The text to replace. It must occur exactly once."),
                "new": optional("The text to put in its place."),
                "old_base64": optional("In place of `old`, for bytes that are not text."),
                "new_base64": optional("In place of `new`, for bytes that are not text."),
            }),
            &["path"],
        ),
        "move_file" => (
            "Moves or renames a file. Fails if `to` is taken.",
            json!({ "from": path, "to": path }),
            &["from", "to"],
        ),
        "delete_file" => (
            "Deletes a file. A copy is kept, so it can be undone.",
            json!({ "path": path }),
            &["path"],
        ),
        "create_dir" => ("Makes a folder, unless it exists.", json!({ "path": path }), &["path"]),
        "file_batch" => {
            let tools: Vec<_> = files::TOOLS.into_iter().filter(|tool| *tool != name).collect();
            let step = json!({
                "type": "object",
                "properties": { "tool": { "enum": tools }, "args": { "type": "object", "description": "That tool's arguments." } },
                "required": ["tool", "args"],
            });
            (
                "Applies several file changes in order, all of them or none.",
                json!({ "steps": { "type": "array", "items": step, "minItems": 1 } }),
                &["steps"],
            )
        }
        _ => return None,
    };
    Some((description, json!({ "type": "object", "properties": properties, "required": required })))
}
