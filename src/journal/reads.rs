//! Reading a file as an operation. The policy judges it and the log records it, but not its content.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::handle::Journal;
use super::run::run_effect;
use crate::effects::Evidence;
use crate::effects::files::{Claims, FileContent, FileWitness, READ_TOOL, ReadFile, Refusal};
use crate::engine::{
    Action, Call, Effect, Ending, Masking, Naming, Operation, Outcome, Preparation, PrepareError,
    Proposal, Request, Running, open_root,
};
use crate::error::Result;
use crate::model::{Digest, OperationId, Repeat, State, Witness};

/// The kind of [`Operation`] that reads a file. See [`Journal::read_file`].
#[derive(Clone, Debug)]
pub struct Reading {
    pub(super) root: PathBuf,
    pub(super) file: ReadFile,
}

impl Operation<Reading> {
    /// An operation for [`Journal::read_file`], which has an example.
    ///
    /// # Errors
    ///
    /// If the ID is not 1 to 512 bytes without control characters.
    pub fn read_file(
        id: impl AsRef<str>,
        root: impl Into<PathBuf>,
        file: ReadFile,
    ) -> Result<Self> {
        Ok(Self { request: Request::new(id.as_ref())?, kind: Reading { root: root.into(), file } })
    }

    /// Checks the arguments, and tells the policy what the call touches. `root` is free of links.
    pub(super) fn declare_path(&mut self, root: &str) -> std::result::Result<(), String> {
        let Self { request, kind: Reading { root: as_given, file } } = self;
        let as_given = std::path::absolute(as_given).unwrap_or_else(|_| root.into());
        file.normalize([Path::new(root), &as_given])?;
        request.about.read_only = true;
        request.about.paths = Some((root.to_owned(), vec![file.path.clone()]));
        Ok(())
    }
}

impl Journal {
    /// Reads a file as it is now. A read is never replayed: if its ID is done already, it is
    /// recorded as `ID#2`, then `ID#3`, and so on. The journal keeps none of the content.
    ///
    /// ```
    /// use action_journal::{FileEffect, Journal, Operation, Outcome, ReadFile};
    /// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let journal = Journal::open(dir.path())?;
    /// std::fs::write(root.path().join("notes.txt"), "old\n")?;
    ///
    /// let read = Operation::read_file("look", root.path(), ReadFile::new("notes.txt"))?;
    /// let Outcome::Done(done) = journal.read_file(read)? else { panic!() };
    /// let notes = done.value().unwrap();
    /// assert_eq!(notes.text(), Some("old\n"));
    ///
    /// let save = FileEffect::write_file_expecting("notes.txt", "new\n", notes.blake3());
    /// assert_eq!(journal.run_files(Operation::files("save:1", root.path(), save)?)?.name(), "done");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run). Trouble with the file itself is an outcome.
    pub fn read_file(&self, mut operation: Operation<Reading>) -> Result<Outcome<FileContent>> {
        let root = self.folder_name(&operation.kind.root)?;
        let invalid = operation.declare_path(&root).err();
        let Operation { mut request, kind: Reading { file, .. } } = operation;
        (request.about.invalid, request.repeat) =
            (request.about.invalid.or(invalid), Repeat::Never);
        let is_numbered = matches!(request.naming, Naming::Given) && !request.gate.resumes;
        loop {
            let mut request = request.clone();
            if is_numbered {
                request.id = self.next_read(&request.id)?;
            }
            let (id, call) =
                (request.id.clone(), (READ_TOOL.to_owned(), file.args(), json!({ "root": root })));
            let call = Proposal::new(&self.engine, request, call, Masking::Off, Action::Custom)?;
            let mut effect = Reader { journal: self, root: &root, file: &file, found: None };
            let outcome = run_effect(Call::new(call), &mut effect)?;
            // Another caller may have taken the ID meanwhile.
            let is_taken = match &outcome {
                Outcome::Done(done) => done.replayed(),
                Outcome::InProgress(_) | Outcome::Conflict(_) => true,
                _ => false,
            };
            if !(is_numbered && is_taken && self.is_spent_read(&id)?) {
                return Ok(outcome.summed_up(FileContent::summary));
            }
        }
    }

    /// The first of `ID`, `ID#2`, … that no read has run under. The search doubles and then halves.
    pub(super) fn next_read(&self, id: &OperationId) -> Result<OperationId> {
        let numbered = |number: u64| match number {
            1 => Ok(id.clone()),
            _ => OperationId::new(&format!("{}#{number}", id.as_str())).or_else(|_| {
                OperationId::new(&format!("{}#{number}", Digest::of(id.as_str().as_bytes())))
            }),
        };
        let (mut spent, mut free) = (0, 1);
        while self.is_spent_read(&numbered(free)?)? {
            (spent, free) = (free, 2 * free);
        }
        while free - spent > 1 {
            let middle = spent.midpoint(free);
            *if self.is_spent_read(&numbered(middle)?)? { &mut spent } else { &mut free } = middle;
        }
        numbered(free)
    }

    fn is_spent_read(&self, id: &OperationId) -> Result<bool> {
        Ok(self.store().state(id)?.is_some_and(|it| {
            let has_run = matches!(it.state(), State::Done | State::Executing | State::Unknown);
            has_run && it.intent.tool == READ_TOOL
        }))
    }
}

struct Reader<'a> {
    journal: &'a Journal,
    root: &'a str,
    file: &'a ReadFile,
    found: Option<FileContent>,
}

impl Effect for Reader<'_> {
    type Output = FileContent;

    /// Reads the file. The caller gets the content only once the read is on record.
    fn prepare(&mut self, Preparation(admitted): &mut Preparation) -> Result<(), PrepareError> {
        let root = open_root(&self.journal.engine.disk, self.root)?;
        let resolve =
            || root.resolve(&self.file.path, true, self.journal.location().folder(), |_| None);
        let read = |path: &String| match &admitted.bounds {
            Some(bounds) if !bounds.paths.contains(path) => {
                Err(Refusal::Failed(format!("{path:?} is not the path that was authorized")))
            }
            _ => self.file.read(&root, path),
        };
        let path = resolve()?;
        self.found = Some(match read(&path) {
            Ok(found) => found,
            // Where two names cannot be exchanged, a file is missing while it is being replaced.
            Err(_) => {
                let why = "it has not begun, because another operation is changing the same file";
                let claims = Claims::of_path(&root, &path);
                let locks = self.journal.try_lock_files(&admitted.locked.id, &claims)?;
                let _locks = locks.ok_or_else(|| PrepareError::later(why))?;
                read(&resolve()?)?
            }
        });
        // With this, recovery settles an interrupted read by itself.
        let witness = self.journal.store().put(&admitted.locked.id, &FileWitness::empty(&root))?;
        admitted.witness = Some(Witness::Files(witness));
        Ok(())
    }

    fn apply(&mut self, _: &mut Running) -> Ending<FileContent> {
        let found = self.found.take().expect("it has been prepared");
        Ending::new(Evidence::applied("").with_result(&found.for_record()), Some(found))
    }
}
