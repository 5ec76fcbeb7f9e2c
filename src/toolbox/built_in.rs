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
    let flag =
        |description: &str| json!({ "type": ["boolean", "null"], "description": description });
    let encoding = optional(
        "The file's encoding, such as `windows-1252` or `shift_jis`. Leave it out for UTF-8, and for a file with a byte-order mark.",
    );
    let (description, properties, required): (_, _, &[&str]) = match name {
        "command" => (
            "Runs a program, without a shell, and returns its exit code and output.",
            json!({
                "argv": { "type": "array", "items": { "type": "string" }, "minItems": 1, "description": "The program, then its arguments." },
                "cwd": optional("The folder to run in. Relative to the workspace, which it cannot leave."),
                "env": { "type": ["object", "null"], "additionalProperties": { "type": "string" }, "description": "Environment variables to set." },
                "timeout": { "type": ["number", "null"], "description": "Seconds after which the program is ended." },
            }),
            &["argv"],
        ),
        "read_file" => (
            "Returns a file's present text, and its `blake3` to give as `expect` to write_file.",
            json!({
                "path": path, "encoding": encoding,
                "offset": { "type": ["integer", "null"], "minimum": 0, "description": "The first line to return, counting from 1." },
                "limit": { "type": ["integer", "null"], "minimum": 0, "description": "The most lines to return." },
            }),
            &["path"],
        ),
        "create_file" => (
            "Makes a new file, and any missing folders. Fails if the path is taken.",
            json!({ "path": path, "content": content, "content_base64": binary, "encoding": encoding }),
            &["path"],
        ),
        "append_file" => (
            "Adds to the end of a file, or makes it.",
            json!({ "path": path, "content": content, "content_base64": binary, "encoding": encoding }),
            &["path"],
        ),
        "write_file" => (
            "Replaces the whole content of a file, or makes it.",
            json!({
                "path": path, "content": content, "content_base64": binary, "encoding": encoding,
                "expect": optional("The BLAKE3 of the content last seen. If the file has changed since, nothing is written."),
            }),
            &["path"],
        ),
        "edit_file" => (
            "Replaces a piece of a file, and leaves every other byte alone. Write line ends as \\n; the file keeps its own.",
            json!({
                "path": path,
                "old": optional("The text to replace. It must occur exactly once, unless `replace_all` is true."),
                "new": optional("The text to put in its place."),
                "replace_all": flag("Whether to replace every occurrence of `old`."),
                "encoding": encoding,
                "old_base64": optional("In place of `old`, for bytes that are not text."),
                "new_base64": optional("In place of `new`, for bytes that are not text."),
            }),
            &["path"],
        ),
        "move_file" => (
            "Moves or renames a file or a folder. `to` is its whole new path. Fails if `to` is taken.",
            json!({ "from": path, "to": path }),
            &["from", "to"],
        ),
        "delete_file" => (
            "Deletes a file or a folder. A copy is kept, so it can be undone.",
            json!({ "path": path, "recursive": flag("Must be true for a folder that is not empty.") }),
            &["path"],
        ),
        "create_dir" => ("Makes a folder, unless it exists.", json!({ "path": path }), &["path"]),
        "set_mode" => (
            "Changes the permissions of a file or a folder.",
            json!({ "path": path, "mode": text("As for chmod: `644`, `+x` or `u+w,go-rwx`.") }),
            &["path", "mode"],
        ),
        "file_batch" => {
            let tools: Vec<_> = files::TOOLS
                .into_iter()
                .filter(|tool| ![name, files::READ_TOOL].contains(tool))
                .collect();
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
