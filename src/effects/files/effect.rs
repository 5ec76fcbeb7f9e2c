//! The file tools, as a caller describes them in Rust or in JSON.

use std::path::{Component, Path, PathBuf};

use encoding_rs::Encoding;
use serde_json::{Map, Value, json};

use super::mode::ModeChange;
use super::text::{BINARY, Label};
use crate::model::{Bytes, Digest};
use crate::sys;

pub(crate) const READ_TOOL: &str = "read_file";

pub(crate) const TOOLS: [&str; 10] = [
    READ_TOOL,
    "create_file",
    "append_file",
    "write_file",
    "edit_file",
    "move_file",
    "delete_file",
    "create_dir",
    "set_mode",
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
    Create { path: String, content: Bytes, encoding: Option<String> },
    Append { path: String, content: Bytes, encoding: Option<String> },
    Write { path: String, content: Bytes, expect: Option<String>, encoding: Option<String> },
    Edit { path: String, old: Bytes, new: Bytes, replace_all: bool, encoding: Option<String> },
    Move { from: String, to: String },
    Delete { path: String, recursive: bool },
    CreateDir { path: String },
    SetMode { path: String, mode: String },
}

impl FileEffect {
    /// Makes a new file. Fails if the path is taken.
    pub fn create_file(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Step::Create { path: path.into(), content: Bytes(content.into()), encoding: None }.into()
    }

    /// Adds to the end of a file, or makes it.
    pub fn append_file(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Step::Append { path: path.into(), content: Bytes(content.into()), encoding: None }.into()
    }

    /// Replaces a file's content, or makes the file.
    pub fn write_file(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Step::Write {
            path: path.into(),
            content: Bytes(content.into()),
            expect: None,
            encoding: None,
        }
        .into()
    }

    /// Replaces a file's content if it is still what the caller saw. `expect` is the BLAKE3 of
    /// that content, in hexadecimal.
    pub fn write_file_expecting(
        path: impl Into<String>,
        content: impl Into<Vec<u8>>,
        expect: impl Into<String>,
    ) -> Self {
        let (content, expect) = (Bytes(content.into()), Some(expect.into()));
        Step::Write { path: path.into(), content, expect, encoding: None }.into()
    }

    /// Replaces `old`, which must occur exactly once, and leaves every other byte alone. A `\n` in
    /// either text stands for the file's own line end.
    pub fn edit_file(
        path: impl Into<String>,
        old: impl Into<Vec<u8>>,
        new: impl Into<Vec<u8>>,
    ) -> Self {
        let (path, old, new) = (path.into(), Bytes(old.into()), Bytes(new.into()));
        Step::Edit { path, old, new, replace_all: false, encoding: None }.into()
    }

    /// Makes an edit replace every occurrence of `old`. There must be at least one.
    #[must_use]
    pub fn replace_all(mut self) -> Self {
        for step in &mut self.steps {
            if let Step::Edit { replace_all, .. } = step {
                *replace_all = true;
            }
        }
        self
    }

    /// Names the encoding of the file that text goes into, such as `"shift_jis"`. It is not needed
    /// for UTF-8, or for a file with a byte-order mark. With `"binary"`, the content is bytes, and
    /// is written exactly as given.
    ///
    /// ```
    /// use action_journal::{FileEffect, Journal, Operation};
    /// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let journal = Journal::open(dir.path())?;
    /// let menu = root.path().join("menu.txt");
    /// std::fs::write(&menu, b"th\xe9\r\n")?;
    ///
    /// let add = FileEffect::append_file("menu.txt", "café\n").encoding("windows-1252");
    /// assert_eq!(journal.run_files(Operation::files("menu:1", root.path(), add)?)?.name(), "done");
    /// assert_eq!(std::fs::read(&menu)?, b"th\xe9\r\ncaf\xe9\r\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn encoding(mut self, name: impl Into<String>) -> Self {
        let name = Some(name.into());
        self.steps.iter_mut().filter_map(Step::encoding_mut).for_each(|it| it.clone_from(&name));
        self
    }

    /// Renames a file, a folder, or a link itself. Fails if `to` is taken.
    pub fn move_file(from: impl Into<String>, to: impl Into<String>) -> Self {
        Step::Move { from: from.into(), to: to.into() }.into()
    }

    /// Deletes a file, an empty folder, or a link itself.
    pub fn delete_file(path: impl Into<String>) -> Self {
        Step::Delete { path: path.into(), recursive: false }.into()
    }

    /// Like [`delete_file`](Self::delete_file), but a folder is deleted with all that is in it.
    pub fn delete_recursively(path: impl Into<String>) -> Self {
        Step::Delete { path: path.into(), recursive: true }.into()
    }

    /// Changes the permissions of a file or a folder. `mode` is as for `chmod`: `"644"`, `"+x"`
    /// or `"u+w,go-rwx"`.
    pub fn set_mode(path: impl Into<String>, mode: impl Into<String>) -> Self {
        Step::SetMode { path: path.into(), mode: mode.into() }.into()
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
            "create_file" => Step::Create {
                path: args.text("path")?,
                content: args.bytes("content")?,
                encoding: args.encoding()?,
            },
            "append_file" => Step::Append {
                path: args.text("path")?,
                content: args.bytes("content")?,
                encoding: args.encoding()?,
            },
            "write_file" => Step::Write {
                path: args.text("path")?,
                content: args.bytes("content")?,
                expect: args.optional_text("expect")?,
                encoding: args.encoding()?,
            },
            "edit_file" => Step::Edit {
                path: args.text("path")?,
                old: args.bytes("old")?,
                new: args.bytes("new")?,
                replace_all: args.flag("replace_all")?,
                encoding: args.encoding()?,
            },
            "move_file" => Step::Move { from: args.text("from")?, to: args.text("to")? },
            "delete_file" => {
                Step::Delete { path: args.text("path")?, recursive: args.flag("recursive")? }
            }
            "create_dir" => Step::CreateDir { path: args.text("path")? },
            "set_mode" => Step::SetMode { path: args.text("path")?, mode: args.text("mode")? },
            "file_batch" => {
                let steps = args.take("steps").and_then(Value::as_array);
                let steps = steps.ok_or("file_batch needs \"steps\", an array of {tool, args}")?;
                args.finish()?;
                let effects = steps.iter().zip(1..).map(|(step, number)| {
                    Self::from_json_step(step).map_err(|why| format!("step {number}: {why}"))
                });
                return effects.collect::<Result<Vec<_>, _>>().map(Self::batch);
            }
            READ_TOOL => return Err(format!("{tool} changes nothing, so it cannot be a step")),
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
                Step::SetMode { mode, .. } => drop(ModeChange::parse(mode)?),
                _ => {}
            }
            step.normalize_encoding()?;
            let is_dir = match &*step {
                Step::CreateDir { .. } | Step::SetMode { .. } | Step::Delete { .. } => true,
                // `mv a b/` puts `a` into `b`, which this must not be mistaken for.
                Step::Move { from, .. } => from.ends_with(std::path::is_separator),
                _ => false,
            };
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

    /// The arguments that say which call this is, if they are not those of [`args`](Self::args).
    /// The same bytes are the same call, whether they were given as text or as bytes.
    pub(crate) fn fingerprinted_args(&self) -> Option<Value> {
        self.steps.iter().any(|step| step.encoding() == Some(BINARY)).then(|| {
            let mut plain = self.clone();
            for encoding in plain.steps.iter_mut().filter_map(Step::encoding_mut) {
                encoding.take_if(|name| name == BINARY);
            }
            plain.args()
        })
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
    pub(super) fn encoding(&self) -> Option<&str> {
        match self {
            Self::Create { encoding, .. }
            | Self::Append { encoding, .. }
            | Self::Write { encoding, .. }
            | Self::Edit { encoding, .. } => encoding.as_deref(),
            _ => None,
        }
    }

    fn encoding_mut(&mut self) -> Option<&mut Option<String>> {
        match self {
            Self::Create { encoding, .. }
            | Self::Append { encoding, .. }
            | Self::Write { encoding, .. }
            | Self::Edit { encoding, .. } => Some(encoding),
            _ => None,
        }
    }

    pub(crate) fn named_encoding(&self) -> Option<&'static Encoding> {
        Some(Label::parse(self.encoding()?).ok()?.encoding)
    }

    /// Content that is not text is taken as bytes anyway, so nothing is recorded for it.
    fn normalize_encoding(&mut self) -> Result<(), String> {
        let is_text = match &*self {
            Self::Create { content, .. }
            | Self::Append { content, .. }
            | Self::Write { content, .. } => content.as_text().is_some(),
            Self::Edit { old, new, .. } => old.as_text().and(new.as_text()).is_some(),
            _ => return Ok(()),
        };
        let Some(encoding) = self.encoding_mut() else { return Ok(()) };
        let name = encoding.take().map(|name| name.trim().to_ascii_lowercase());
        *encoding = match name.filter(|name| !name.is_empty()) {
            Some(name) if name == BINARY => is_text.then_some(name),
            Some(_) if !is_text => {
                return Err("\"encoding\" is for text, and these are bytes".into());
            }
            Some(name) => Some(Label::parse(&name).map(|_| name)?),
            None => None,
        };
        Ok(())
    }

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
            | Self::Delete { path, .. }
            | Self::SetMode { path, .. }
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
            | Self::Delete { path, .. }
            | Self::SetMode { path, .. }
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
            Self::SetMode { .. } => "set_mode",
        }
    }

    pub(crate) fn args(&self) -> Value {
        let text = |name: &str, text: &str| (name.to_owned(), Value::from(text));
        let bytes = |name: &str, bytes: &Bytes| match bytes.as_text() {
            Some(content) => text(name, content),
            None => text(&format!("{name}_base64"), &bytes.to_base64()),
        };
        let mut fields = match self {
            Self::Create { path, content, .. }
            | Self::Append { path, content, .. }
            | Self::Write { path, content, .. } => {
                vec![text("path", path), bytes("content", content)]
            }
            Self::Edit { path, old, new, .. } => {
                vec![text("path", path), bytes("old", old), bytes("new", new)]
            }
            Self::Move { from, to } => vec![text("from", from), text("to", to)],
            Self::Delete { path, .. } | Self::CreateDir { path } => vec![text("path", path)],
            Self::SetMode { path, mode } => vec![text("path", path), text("mode", mode)],
        };
        // An option at its default is left out, so that it does not change the fingerprint.
        fields.extend(self.encoding().map(|name| text("encoding", name)));
        fields.extend(match self {
            Self::Write { expect: Some(expect), .. } => Some(text("expect", expect)),
            Self::Edit { replace_all: true, .. } => Some(("replace_all".to_owned(), true.into())),
            Self::Delete { recursive: true, .. } => Some(("recursive".to_owned(), true.into())),
            _ => None,
        });
        Value::Object(fields.into_iter().collect())
    }
}

pub(super) fn normal_path(path: &str, is_dir: bool, roots: [&Path; 2]) -> Result<String, String> {
    let text = sys::path_text(Path::new(path));
    let fault = match path {
        "" => "is empty",
        _ if path.len() > MAX_PATH_BYTES => "is longer than 4096 bytes",
        _ if path.contains('\0') => "holds a NUL",
        _ if text.starts_with("~/") => "starts with `~`, which only a shell expands; spell it out",
        _ if !is_dir && (text.ends_with('/') || text.ends_with("/.")) => {
            "names a folder, not a file"
        }
        _ => {
            let path = Path::new(path);
            let inside = roots.iter().find_map(|root| path.strip_prefix(root).ok()).unwrap_or(path);
            return Ok(without_dots(inside));
        }
    };
    Err(format!("the path \"{path:.100}\" {fault}"))
}

/// A path with no `.` in it, and with one `/` between its names.
fn without_dots(path: &Path) -> String {
    let is_start = |part: &Component<'_>| matches!(part, Component::Prefix(_) | Component::RootDir);
    let parts = path.components().filter(|part| *part != Component::CurDir);
    let (start, names): (Vec<_>, Vec<_>) = parts.partition(is_start);
    let names =
        Vec::from_iter(names.iter().map(|name| name.as_os_str().to_string_lossy())).join("/");
    match &start[..] {
        // After `\\?\`, Windows takes no `/` for a separator.
        [Component::Prefix(it), ..] if it.kind().is_verbatim() => path.to_string_lossy().into(),
        [] if names.is_empty() => ".".to_owned(),
        // There, the `a:` of `./a:b` must not become a drive.
        [] if Path::new(&names).components().any(|part| is_start(&part)) => format!("./{names}"),
        _ => format!("{}{names}", sys::path_text(&PathBuf::from_iter(start))),
    }
}

/// The fields of one JSON object, with messages that a model can correct its call from.
pub(super) struct Fields<'a> {
    owner: &'a str,
    fields: &'a Map<String, Value>,
    known: Vec<String>,
}

impl<'a> Fields<'a> {
    pub(super) fn of(owner: &'a str, value: &'a Value) -> Result<Self, String> {
        let fields = value.as_object().ok_or_else(|| format!("{owner} takes a JSON object"))?;
        Ok(Self { owner, fields, known: Vec::new() })
    }

    /// A `null` counts as absent: some model APIs must send every field.
    fn take(&mut self, name: &str) -> Option<&'a Value> {
        self.known.push(name.to_owned());
        self.fields.get(name).filter(|value| !value.is_null())
    }

    pub(super) fn optional_text(&mut self, name: &str) -> Result<Option<String>, String> {
        let text = self.take(name).map(|value| value.as_str().map(str::to_owned));
        text.map(|text| text.ok_or_else(|| format!("{name:?} must be a string"))).transpose()
    }

    pub(super) fn text(&mut self, name: &str) -> Result<String, String> {
        self.optional_text(name)?.ok_or_else(|| format!("{} needs {name:?}", self.owner))
    }

    pub(super) fn count(&mut self, name: &str) -> Result<Option<u64>, String> {
        let count = self.take(name).map(Value::as_u64);
        count.map(|it| it.ok_or_else(|| format!("{name:?} must be a whole number"))).transpose()
    }

    fn flag(&mut self, name: &str) -> Result<bool, String> {
        let flag = self.take(name).map_or(Some(false), Value::as_bool);
        flag.ok_or_else(|| format!("{name:?} must be true or false"))
    }

    /// Content in base64 is bytes, even if they could be read as text.
    fn encoding(&mut self) -> Result<Option<String>, String> {
        let has_bytes =
            self.fields.iter().any(|(name, it)| name.ends_with("_base64") && !it.is_null());
        match self.optional_text("encoding")?.filter(|name| !name.is_empty()) {
            Some(name) if has_bytes && name != BINARY => {
                Err("\"encoding\" is for text, and cannot be given with base64".to_owned())
            }
            name => Ok(name.or_else(|| has_bytes.then(|| BINARY.to_owned()))),
        }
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

    pub(super) fn finish(self) -> Result<(), String> {
        match self.fields.keys().find(|name| !self.known.contains(name)) {
            Some(name) => {
                let known = self.known.join(", ");
                Err(format!("{} has no field \"{name:.100}\"; its fields are {known}", self.owner))
            }
            None => Ok(()),
        }
    }
}
