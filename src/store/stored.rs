//! An entry as a scan finds it: checked, but not parsed until somebody needs all of it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use memchr::memmem::Finder;
use once_cell::race::OnceBox;
use serde::de::{DeserializeOwned, Error as _};

use super::leads::Field;
use super::position::{Cursor, Place};
use crate::error::{Error, Result};
use crate::model::{Claim, Entry, OperationId, State};

pub(crate) struct Stored {
    pub(crate) cursor: Cursor,
    pub(crate) id: OperationId,
    pub(crate) state: Option<State>,
    pub(super) claims_if_open: Option<Vec<Claim>>,
    form: Form,
}

enum Form {
    Line(Arc<Piece>),
    Parsed(Box<Entry>),
}

/// Whole lines of one segment.
pub(super) struct Piece {
    pub(super) path: PathBuf,
    pub(super) segment: u32,
    pub(super) offset: u32,
    pub(super) bytes: Vec<u8>,
}

impl Stored {
    pub(super) fn parsed(cursor: Cursor, entry: Entry) -> Self {
        let (id, state) = (entry.op.clone(), entry.state);
        let claims_if_open = entry.open.then(|| entry.claims.clone());
        Self { cursor, id, state, claims_if_open, form: Form::Parsed(Box::new(entry)) }
    }

    pub(super) fn in_piece(
        cursor: Cursor,
        id: OperationId,
        state: Option<State>,
        claims_if_open: Option<Vec<Claim>>,
        piece: &Arc<Piece>,
    ) -> Self {
        Self { cursor, id, state, claims_if_open, form: Form::Line(piece.clone()) }
    }

    pub(super) fn place(&self) -> Place {
        self.cursor.0.place
    }

    /// The entry's JSON, among the fields that the log adds. `None` if the store has parsed it.
    pub(crate) fn text(&self) -> Option<&[u8]> {
        let Form::Line(piece) = &self.form else { return None };
        let start = (self.place().offset - piece.offset) as usize;
        Some(&piece.bytes[start..start + self.place().len as usize])
    }

    /// The fields of the entry's JSON, exactly as they are stored, without the braces.
    pub(crate) fn fields(&self) -> Option<&[u8]> {
        self.text().map(fields_of_record)
    }

    pub(crate) fn entry(&self) -> Result<Entry> {
        match &self.form {
            Form::Parsed(entry) => Ok(Entry::clone(entry)),
            Form::Line(piece) => parse(self.text().unwrap_or_default())
                .map_err(|cause| unparsed(&piece.path, self.place().offset, &cause)),
        }
    }

    pub(crate) fn into_entry(self) -> Result<Entry> {
        match self.form {
            Form::Parsed(entry) => Ok(*entry),
            Form::Line(_) => self.entry(),
        }
    }

    pub(super) fn time(&self) -> Option<Timestamp> {
        match &self.form {
            Form::Parsed(entry) => Some(entry.at),
            Form::Line(_) => time_in(self.text()?),
        }
    }

    /// Visits its session, agent, user and tool, as JSON spells them. It may visit others too, such
    /// as an argument that is called `tool`.
    pub(super) fn visit_names(&self, mut visit: impl FnMut(Field, &[u8])) {
        let written;
        let text = match &self.form {
            Form::Line(_) => self.text().unwrap_or_default(),
            Form::Parsed(entry) => {
                written = serde_json::to_vec(entry).expect("an entry is JSON");
                &written
            }
        };
        let keys = keys();
        strings_after(&keys.tool, text).for_each(|name| visit(Field::Tool, name));
        if let Some(context) = keys.context.find(text).map(|at| &text[at..]) {
            for (field, key) in &keys.callers {
                strings_after(key, context).take(1).for_each(|name| visit(*field, name));
            }
        }
    }
}

/// A string cannot hold a bare quote, so these find nothing but keys.
struct Keys {
    at: Finder<'static>,
    tool: Finder<'static>,
    context: Finder<'static>,
    callers: [(Field, Finder<'static>); 3],
}

fn keys() -> &'static Keys {
    static KEYS: OnceBox<Keys> = OnceBox::new();
    KEYS.get_or_init(|| {
        Box::new(Keys {
            at: Finder::new(r#","at":""#),
            tool: Finder::new(r#""tool":""#),
            context: Finder::new(r#","context":{"#),
            callers: [
                (Field::Session, Finder::new(r#""session":""#)),
                (Field::Agent, Finder::new(r#""agent":""#)),
                (Field::User, Finder::new(r#""user":""#)),
            ],
        })
    })
}

/// What lies between a record's `prev` and its `hash`, including any fields that this release does
/// not know.
pub(super) fn fields_of_record(line: &[u8]) -> &[u8] {
    const END_BYTES: usize = r#","hash":""}"#.len() + 32 + "\n".len();
    line[..line.len() - END_BYTES].splitn(4, |&byte| byte == b',').nth(3).unwrap_or_default()
}

/// The time of the entry in a line.
pub(super) fn time_in(line: &[u8]) -> Option<Timestamp> {
    str::from_utf8(strings_after(&keys().at, line).next()?).ok()?.parse().ok()
}

/// What lies between each `key`, which ends with a quote, and the closing quote.
fn strings_after<'a>(key: &'a Finder<'_>, text: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    /// The longest name, if each of its bytes is escaped.
    const LONGEST: usize = 2 * 512;
    key.find_iter(text).filter_map(|at| {
        let (rest, mut is_escaped) = (&text[at + key.needle().len()..], false);
        let len = rest.iter().take(LONGEST + 1).position(|&byte| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        });
        Some(&rest[..len?])
    })
}

/// Checking a whole line's UTF-8 at once is faster than checking each string in it.
pub(super) fn parse<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(line).map_err(serde_json::Error::custom)?)
}

/// The error for a record that matches its hash, and so must be from a newer release.
pub(super) fn unparsed(path: &Path, offset: u32, cause: &dyn Display) -> Error {
    Error::newer_format(format_args!("{} at offset {offset}: {cause}", path.display()))
}
