//! The calls that are being tracked. Each has a file of JSON lines, since one process begins a call
//! and another ends it. The first line is an [`OpenCall`], and the others are [`Update`]s.

use std::io;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::compare::{Differences, Seen};
use super::index::read_file;
use crate::model::{Digest, Exclusion, OperationId, ProcessGroup};
use crate::sys::{Access, Dir, if_present};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenCall {
    pub(crate) op: OperationId,
    pub(crate) root: String,
    pub(crate) began_at: Timestamp,
    /// The process that began to track it.
    pub(crate) began_by: ProcessGroup,
    /// The scan whose index the call started from. `None` if it is limited to some paths.
    pub(super) index: Option<i64>,
    /// Set once the call has ended and left a command running. It then collects no changes, and
    /// only makes those of other calls unsure.
    pub(crate) background: Option<Background>,
}

/// What lives for as long as a background command may.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Background {
    /// The agent that runs the command.
    Owner(ProcessGroup),
    Command {
        group: Option<ProcessGroup>,
        attempt: Uuid,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Update {
    /// The paths that the call is limited to, as they were last seen.
    Watching(Vec<Watched>),
    Found {
        scan: i64,
        differences: Differences,
        overlaps: Vec<OperationId>,
    },
    /// A call began in a workspace that lies inside this one, or around it.
    Overlaps(OperationId),
    /// Why some of the call's changes cannot be known.
    Lost(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Watched {
    /// Relative to the root, unless it lies outside.
    pub(super) path: String,
    pub(super) exclusion: Option<Exclusion>,
    pub(super) seen: Seen,
}

/// The folder of those files. Only the holder of a workspace's lock creates or removes its calls.
#[derive(Debug)]
pub(super) struct Calls(pub(super) Box<dyn Dir>);

impl OpenCall {
    /// Whether one root lies inside the other, or they are the same.
    pub(crate) fn shares_files_with(&self, root: &str) -> bool {
        Path::new(&self.root).starts_with(root) || Path::new(root).starts_with(&self.root)
    }

    pub(super) fn is_whole(&self) -> bool {
        self.index.is_some()
    }
}

impl Calls {
    /// Oldest first.
    pub(super) fn all(&self) -> io::Result<Vec<OpenCall>> {
        let found =
            self.0.list()?.into_iter().filter_map(|name| self.first_line(&name).transpose());
        let mut calls = found.collect::<io::Result<Vec<_>>>()?;
        calls.sort_by_key(|call| call.began_at);
        Ok(calls)
    }

    pub(super) fn get(&self, op: &OperationId) -> io::Result<Option<OpenCall>> {
        self.first_line(&name_of(op.as_str()))
    }

    fn first_line(&self, name: &str) -> io::Result<Option<OpenCall>> {
        let text = read_file(&*self.0, name)?.unwrap_or_default();
        Ok(lines(&text).next().and_then(|line| serde_json::from_slice(line).ok()))
    }

    /// A line that a kill cut short is skipped. The next scan finds its changes again.
    pub(super) fn updates(&self, op: &OperationId) -> io::Result<Vec<Update>> {
        let text = read_file(&*self.0, &name_of(op.as_str()))?.unwrap_or_default();
        Ok(lines(&text).skip(1).filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }

    /// The paths that the call is limited to, as they were last seen.
    pub(super) fn watched(&self, op: &OperationId) -> io::Result<Option<Vec<Watched>>> {
        Ok(self.updates(op)?.into_iter().rev().find_map(|update| {
            if let Update::Watching(paths) = update { Some(paths) } else { None }
        }))
    }

    /// Forgets the changes that the call has collected.
    pub(super) fn start_afresh(&self, call: &OpenCall) -> io::Result<()> {
        let watched = self.watched(&call.op)?;
        self.create(call)?;
        watched.map_or(Ok(()), |paths| self.add(&call.op, &Update::Watching(paths)))
    }

    pub(super) fn create(&self, call: &OpenCall) -> io::Result<()> {
        self.remove(&call.op)?;
        self.0.create(&name_of(call.op.as_str()), 0o600)?.write_at(0, &serde_json::to_vec(call)?)
    }

    /// Does nothing if the call has ended.
    pub(super) fn add(&self, op: &OperationId, update: &Update) -> io::Result<()> {
        let Some(file) = if_present(self.0.open(&name_of(op.as_str()), Access::Append))? else {
            return Ok(());
        };
        let mut line = vec![b'\n'];
        serde_json::to_writer(&mut line, update)?;
        file.append(&line).map(drop)
    }

    pub(super) fn remove(&self, op: &OperationId) -> io::Result<()> {
        if_present(self.0.remove_file(&name_of(op.as_str()))).map(drop)
    }
}

/// The name of a call's file, or of a root's snapshot.
pub(super) fn name_of(id_or_root: &str) -> String {
    format!("{:.32}", Digest::of(id_or_root.as_bytes()))
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}
