//! What the simulated callers ask for, and what each request means for the files.

use super::disk::{Item, Tree};

/// An operation: its ID, and its effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Task {
    pub(super) id: String,
    pub(super) job: Job,
    pub(super) needs_approval: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Job {
    /// A closure that pays someone, and returns a receipt of this length.
    Pay(Payment, usize),
    Files(Vec<Step>),
    /// Takes back the operation with this ID.
    Undo(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Payment {
    /// Only a person can look it up.
    Untraceable,
    /// A reconciler can.
    Traceable,
    /// The bank pays once for each idempotency key, so repeating is declared safe.
    Idempotent,
}

/// What a step writes is [`Task::text`], so that no two operations write the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Create(&'static str),
    Append(&'static str),
    Write(&'static str),
    /// Adds to [`ANCHOR`].
    Edit(&'static str),
    Move(&'static str, &'static str),
    Delete(&'static str),
    CreateDir(&'static str),
    /// Deletes a folder with all that is in it.
    DeleteAll(&'static str),
    MoveFolder(&'static str, &'static str),
    SetMode(&'static str, u32),
}

/// The simulated disk takes a file of this name for a mount point.
pub(super) const MOUNTED: &str = "mounted";

/// Occurs once in each of the files that exist at the start.
pub(super) const ANCHOR: &str = "@";

/// Each path that an operation changed, with what it held before and after.
pub(super) type Changes = Vec<(String, Option<Item>, Option<Item>)>;

impl Task {
    pub(super) fn new(id: impl ToString, job: Job) -> Self {
        let id = match &job {
            Job::Undo(target) => format!("undo:{target}"),
            Job::Pay(..) | Job::Files(_) => id.to_string(),
        };
        Self { id, job, needs_approval: false }
    }

    pub(super) fn files(id: impl ToString, steps: &[Step]) -> Self {
        Self::new(id, Job::Files(steps.to_vec()))
    }

    /// Longer than a sector, so that it can be torn.
    pub(super) fn text(&self) -> String {
        format!("<{}>", self.id).repeat(600 / (self.id.len() + 2))
    }

    pub(super) fn leaves_evidence(&self) -> bool {
        !matches!(self.job, Job::Pay(Payment::Untraceable | Payment::Idempotent, _))
    }

    pub(super) fn needs_a_person_when_in_doubt(&self) -> bool {
        matches!(self.job, Job::Pay(Payment::Untraceable, _))
    }

    pub(super) fn receipt(&self) -> Option<String> {
        let Job::Pay(_, receipt_bytes) = self.job else { return None };
        Some(self.id.clone() + &"r".repeat(receipt_bytes))
    }
}

pub(super) fn first_tree() -> Tree {
    let file = |name: &str| {
        (name.to_owned(), Item::File { mode: 0o640, bytes: format!("{name}{ANCHOR}\n").into() })
    };
    [file("a"), file("b"), ("dir".to_owned(), Item::Dir), file("dir/c")].into()
}

/// The tree after `steps`, or `None` if one of them must fail.
pub(super) fn after_steps(mut tree: Tree, steps: &[Step], text: &str) -> Option<Tree> {
    for step in steps {
        let (Step::Create(path)
        | Step::Append(path)
        | Step::Write(path)
        | Step::Edit(path)
        | Step::Move(path, _)
        | Step::Delete(path)
        | Step::DeleteAll(path)
        | Step::MoveFolder(path, _)
        | Step::SetMode(path, _)
        | Step::CreateDir(path)) = *step;
        let is_inside = |other: &String| other.starts_with(&format!("{path}/"));
        if let Step::DeleteAll(_) | Step::MoveFolder(..) = step {
            for (inner, item) in Vec::from_iter(tree.extract_if(.., |other, _| is_inside(other))) {
                if let Step::MoveFolder(_, to) = step {
                    put(&mut tree, &inner.replacen(path, to, 1), item)?;
                }
            }
        }
        let file = |mode, bytes: &[u8]| Item::File { mode, bytes: bytes.to_vec() };
        let (path, item) = match (*step, tree.remove(path)) {
            (Step::CreateDir(_), None | Some(Item::Dir)) => (path, Item::Dir),
            (Step::Create(_) | Step::Append(_) | Step::Write(_), None) => {
                (path, file(0o644, text.as_bytes()))
            }
            (Step::Write(_), Some(Item::File { mode, .. })) => (path, file(mode, text.as_bytes())),
            (Step::Append(_), Some(Item::File { mode, bytes })) => {
                (path, file(mode, &[&bytes, text.as_bytes()].concat()))
            }
            (Step::Edit(_), Some(Item::File { mode, bytes })) => {
                let (head, tail) = str::from_utf8(&bytes).ok()?.split_once(ANCHOR)?;
                (path, file(mode, format!("{head}{ANCHOR}{text}{tail}").as_bytes()))
            }
            (Step::Move(_, to), Some(item @ Item::File { .. })) if !tree.contains_key(to) => {
                (to, item)
            }
            (Step::MoveFolder(_, to), Some(Item::Dir)) => (to, Item::Dir),
            (Step::SetMode(_, mode), Some(Item::File { bytes, .. })) => (path, file(mode, &bytes)),
            (Step::Delete(_), Some(Item::File { .. })) | (Step::DeleteAll(_), Some(_)) => continue,
            _ => return None,
        };
        put(&mut tree, path, item)?;
    }
    Some(tree)
}

/// The tree with `changes` taken back, or `None` if something has changed since.
pub(super) fn after_undo(mut tree: Tree, changes: &Changes) -> Option<Tree> {
    let only_made_folders = changes.iter().all(|(_, _, after)| *after == Some(Item::Dir));
    for (path, _, after) in changes.iter().rev() {
        if tree.get(path) != after.as_ref() {
            return None;
        }
        if !tree.keys().any(|other| other.starts_with(&format!("{path}/"))) {
            tree.remove(path);
        } else if only_made_folders {
            return None;
        }
    }
    for (path, before, _) in changes {
        before.iter().try_for_each(|item| put(&mut tree, path, item.clone()))?;
    }
    Some(tree)
}

pub(super) fn changes(before: &Tree, after: &Tree) -> Changes {
    let paths: std::collections::BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let changed = paths.into_iter().filter(|path| before.get(*path) != after.get(*path));
    changed
        .map(|path| (path.clone(), before.get(path).cloned(), after.get(path).cloned()))
        .collect()
}

fn put(tree: &mut Tree, path: &str, item: Item) -> Option<()> {
    for (at, _) in path.match_indices('/') {
        if *tree.entry(path[..at].to_owned()).or_insert(Item::Dir) != Item::Dir {
            return None;
        }
    }
    tree.insert(path.to_owned(), item);
    Some(())
}
