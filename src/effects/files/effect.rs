//! The file tools, as a caller describes them in Rust or in JSON.

use std::path::{Component, Path};

use serde_json::{Map, Value, json};

use crate::model::{Bytes, Digest};

pub(crate) const TOOLS: [&str; 8] = [
    "create_file",
    "append_file",
    "write_file",
    "edit_file",
    "move_file",
    "delete_file",
    "create_dir",
    "file_batch",
];

const MAX_STEPS: usize = 1000;
const MAX_PATH_BYTES: usize = 4096;

/// A change to files that is applied wholly or not at all, through any crash.
///
/// Paths are relative to a root, which they cannot leave. Missing parent folders are made. What is
/// overwritten or deleted is kept in the journal, for [`Journal::undo`](crate::Journal::undo).
///
/// ```
/// use action_journal::{FileEffect, Journal, Operation};
/// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// # let journal = Journal::open(dir.path())?;
///
/// let patch = FileEffect::batch([
///     FileEffect::create_file("draft.txt", "hello, world"),
///     FileEffect::edit_file("draft.txt", "world", "journal"),
///     FileEffect::move_file("draft.txt", "notes/hello.txt"),
/// ]);
/// let outcome = journal.run_files(Operation::files("patch:17", root.path(), patch)?)?;
/// assert_eq!(outcome.name(), "done");
/// assert_eq!(std::fs::read_to_string(root.path().join("notes/hello.txt"))?, "hello, journal");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct FileEffect {
    pub(crate) steps: Vec<Step>,
    is_batch: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Create { path: String, content: Bytes },
    Append { path: String, content: Bytes },
    Write { path: String, content: Bytes, expect: Option<String> },
    Edit { path: String, old: Bytes, new: Bytes },
    Move { from: String, to: String },
    Delete { path: String },
    CreateDir { path: String },
}

impl FileEffect {
    /// Makes a new file. Fails if the path is taken.
    pub fn create_file(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Step::Create { path: path.into(), content: Bytes(content.into()) }.into()
    }

    /// Adds to the end of a file, or makes it.
    pub fn append_file(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Step::Append { path: path.into(), content: Bytes(content.into()) }.into()
    }

    /// Replaces a file's content, or makes the file.
    pub fn write_file(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Step::Write { path: path.into(), content: Bytes(content.into()), expect: None }.into()
    }

    /// Replaces a file's content if it is still what the caller saw. `expect` is the BLAKE3 of
    /// that content, in hexadecimal.
    pub fn write_file_expecting(
        path: impl Into<String>,
        content: impl Into<Vec<u8>>,
        expect: impl Into<String>,
    ) -> Self {
        let (content, expect) = (Bytes(content.into()), Some(expect.into()));
        Step::Write { path: path.into(), content, expect }.into()
    }

    /// Replaces the bytes `old`, which must occur exactly once, and leaves every other byte alone.
    pub fn edit_file(
        path: impl Into<String>,
        old: impl Into<Vec<u8>>,
        new: impl Into<Vec<u8>>,
    ) -> Self {
        Step::Edit { path: path.into(), old: Bytes(old.into()), new: Bytes(new.into()) }.into()
    }

    /// Renames a file, or a link itself. Fails if `to` is taken.
    pub fn move_file(from: impl Into<String>, to: impl Into<String>) -> Self {
        Step::Move { from: from.into(), to: to.into() }.into()
    }

    /// Deletes a file, or a link itself.
    pub fn delete_file(path: impl Into<String>) -> Self {
        Step::Delete { path: path.into() }.into()
    }

    /// Makes a folder, unless it exists.
    pub fn create_dir(path: impl Into<String>) -> Self {
        Step::CreateDir { path: path.into() }.into()
    }

    /// Applies up to 1,000 effects as one. Each sees what those before it have done.
    pub fn batch(effects: impl IntoIterator<Item = Self>) -> Self {
        let steps = effects.into_iter().flat_map(|effect| effect.steps).collect();
        Self { steps, is_batch: true }
    }

    /// Reads the arguments of one of [`TOOLS`]. The error is the reason why they are invalid.
    pub(crate) fn from_json(tool: &str, args: &Value) -> Result<Self, String> {
        let mut args = Fields::of(tool, args)?;
        let step = match tool {
            "create_file" => {
                Step::Create { path: args.text("path")?, content: args.bytes("content")? }
            }
            "append_file" => {
                Step::Append { path: args.text("path")?, content: args.bytes("content")? }
            }
            "write_file" => Step::Write {
                path: args.text("path")?,
                content: args.bytes("content")?,
                expect: args.optional_text("expect")?,
            },
            "edit_file" => Step::Edit {
                path: args.text("path")?,
                old: args.bytes("old")?,
                new: args.bytes("new")?,
            },
            "move_file" => Step::Move { from: args.text("from")?, to: args.text("to")? },
            "delete_file" => Step::Delete { path: args.text("path")? },
            "create_dir" => Step::CreateDir { path: args.text("path")? },
            "file_batch" => {
                let steps = args.take("steps").and_then(Value::as_array);
                let steps = steps.ok_or("file_batch needs \"steps\", an array of {tool, args}")?;
                args.finish()?;
                let effects = steps.iter().zip(1..).map(|(step, number)| {
                    Self::from_json_step(step).map_err(|why| format!("step {number}: {why}"))
                });
                return effects.collect::<Result<Vec<_>, _>>().map(Self::batch);
            }
            _ => return Err(format!("{tool:?} is not one of {}", TOOLS.join(", "))),
        };
        args.finish().map(|()| step.into())
    }

    fn from_json_step(step: &Value) -> Result<Self, String> {
        let mut step = Fields::of("a step", step)?;
        let (tool, args) = (step.text("tool")?, step.take("args").ok_or("a step needs \"args\"")?);
        step.finish()?;
        Self::from_json(&tool, args)
    }

    /// Checks what can be checked without the disk. Also normalizes each path and hash, so that
    /// their spelling does not change the fingerprint. `roots` are the spellings of the root.
    pub(crate) fn normalize(&mut self, roots: [&Path; 2]) -> Result<(), String> {
        if !(1..=MAX_STEPS).contains(&self.steps.len()) {
            return Err(format!("a batch has 1 to {MAX_STEPS} steps, not {}", self.steps.len()));
        }
        for step in &mut self.steps {
            match step {
                Step::Edit { old, .. } if old.0.is_empty() => return Err("\"old\" is empty".into()),
                Step::Write { expect: Some(expect), .. } => {
                    let hash = blake3::Hash::from_hex(expect.trim());
                    let hash = hash
                        .map_err(|_| "\"expect\" is not a BLAKE3 hash of 64 hexadecimal digits")?;
                    *expect = Digest::from(hash).to_string();
                }
                _ => {}
            }
            let is_dir = matches!(step, Step::CreateDir { .. });
            for path in step.paths_mut() {
                *path = normal_path(path, is_dir, roots)?;
            }
        }
        Ok(())
    }

    pub(crate) fn tool(&self) -> &'static str {
        match &self.steps[..] {
            [step] if !self.is_batch => step.tool(),
            _ => "file_batch",
        }
    }

    pub(crate) fn args(&self) -> Value {
        let in_batch = |step: &Step| json!({ "tool": step.tool(), "args": step.args() });
        match &self.steps[..] {
            [step] if !self.is_batch => step.args(),
            steps => json!({ "steps": steps.iter().map(in_batch).collect::<Value>() }),
        }
    }
}

impl From<Step> for FileEffect {
    fn from(step: Step) -> Self {
        Self { steps: vec![step], is_batch: false }
    }
}

impl Step {
    /// Whether a link at the end of its paths stands for its target, rather than for itself.
    pub(crate) fn follows_links(&self) -> bool {
        !matches!(self, Self::Move { .. } | Self::Delete { .. })
    }

    pub(crate) fn paths(&self) -> Vec<&str> {
        match self {
            Self::Move { from, to } => vec![from, to],
            Self::Create { path, .. }
            | Self::Append { path, .. }
            | Self::Write { path, .. }
            | Self::Edit { path, .. }
            | Self::Delete { path }
            | Self::CreateDir { path } => vec![path],
        }
    }

    fn paths_mut(&mut self) -> Vec<&mut String> {
        match self {
            Self::Move { from, to } => vec![from, to],
            Self::Create { path, .. }
            | Self::Append { path, .. }
            | Self::Write { path, .. }
            | Self::Edit { path, .. }
            | Self::Delete { path }
            | Self::CreateDir { path } => vec![path],
        }
    }

    pub(crate) fn tool(&self) -> &'static str {
        match self {
            Self::Create { .. } => "create_file",
            Self::Append { .. } => "append_file",
            Self::Write { .. } => "write_file",
            Self::Edit { .. } => "edit_file",
            Self::Move { .. } => "move_file",
            Self::Delete { .. } => "delete_file",
            Self::CreateDir { .. } => "create_dir",
        }
    }

    pub(crate) fn args(&self) -> Value {
        let text = |name: &str, text: &str| (name.to_owned(), Value::from(text));
        let bytes = |name: &str, bytes: &Bytes| match bytes.as_text() {
            Some(content) => text(name, content),
            None => text(&format!("{name}_base64"), &bytes.to_base64()),
        };
        let fields = match self {
            Self::Create { path, content }
            | Self::Append { path, content }
            | Self::Write { path, content, expect: None } => {
                vec![text("path", path), bytes("content", content)]
            }
            Self::Write { path, content, expect: Some(expect) } => {
                vec![text("path", path), bytes("content", content), text("expect", expect)]
            }
            Self::Edit { path, old, new } => {
                vec![text("path", path), bytes("old", old), bytes("new", new)]
            }
            Self::Move { from, to } => vec![text("from", from), text("to", to)],
            Self::Delete { path } | Self::CreateDir { path } => vec![text("path", path)],
        };
        Value::Object(fields.into_iter().collect())
    }
}

fn normal_path(path: &str, is_dir: bool, roots: [&Path; 2]) -> Result<String, String> {
    let fault = match path {
        "" => "is empty",
        _ if path.len() > MAX_PATH_BYTES => "is longer than 4096 bytes",
        _ if path.contains('\0') => "holds a NUL",
        _ if path.starts_with("~/") => "starts with `~`, which only a shell expands; spell it out",
        _ if !is_dir && (path.ends_with('/') || path.ends_with("/.")) => {
            "names a folder, not a file"
        }
        _ => {
            let path = Path::new(path);
            let inside = roots.iter().find_map(|root| path.strip_prefix(root).ok()).unwrap_or(path);
            let parts = inside.components().filter(|part| *part != Component::CurDir);
            let normal = parts.collect::<std::path::PathBuf>().to_string_lossy().into_owned();
            return Ok(if normal.is_empty() { ".".to_owned() } else { normal });
        }
    };
    Err(format!("the path \"{path:.100}\" {fault}"))
}

/// The fields of one JSON object, with messages that a model can correct its call from.
struct Fields<'a> {
    owner: &'a str,
    fields: &'a Map<String, Value>,
    known: Vec<String>,
}

impl<'a> Fields<'a> {
    fn of(owner: &'a str, value: &'a Value) -> Result<Self, String> {
        let fields = value.as_object().ok_or_else(|| format!("{owner} takes a JSON object"))?;
        Ok(Self { owner, fields, known: Vec::new() })
    }

    /// A `null` counts as absent: some model APIs must send every field.
    fn take(&mut self, name: &str) -> Option<&'a Value> {
        self.known.push(name.to_owned());
        self.fields.get(name).filter(|value| !value.is_null())
    }

    fn optional_text(&mut self, name: &str) -> Result<Option<String>, String> {
        let text = self.take(name).map(|value| value.as_str().map(str::to_owned));
        text.map(|text| text.ok_or_else(|| format!("{name:?} must be a string"))).transpose()
    }

    fn text(&mut self, name: &str) -> Result<String, String> {
        self.optional_text(name)?.ok_or_else(|| format!("{} needs {name:?}", self.owner))
    }

    fn bytes(&mut self, name: &str) -> Result<Bytes, String> {
        let encoded = format!("{name}_base64");
        match (self.optional_text(name)?, self.optional_text(&encoded)?) {
            (Some(text), None) => Ok(Bytes(text.into_bytes())),
            (None, Some(text)) => {
                Bytes::from_base64(&text).map_err(|why| format!("{encoded:?} is not base64: {why}"))
            }
            _ => Err(format!("{} needs either {name:?} or {encoded:?}", self.owner)),
        }
    }

    fn finish(self) -> Result<(), String> {
        match self.fields.keys().find(|name| !self.known.contains(name)) {
            Some(name) => {
                let known = self.known.join(", ");
                Err(format!("{} has no field \"{name:.100}\"; its fields are {known}", self.owner))
            }
            None => Ok(()),
        }
    }
}
