//! Plans the reverse of an operation, from its witness and the content that it kept.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::body::Body;
use super::object::{Content, Object};
use super::plan::{Item, Make, Planner, Slots};
use super::root::{ancestors, join, parent};
use super::witness::{Append, FileWitness, Method, Route};
use super::{OrFail, Refusal, Root, fail};
use crate::error::Error;
use crate::store::Store;
use crate::sys::Disk;

const CHANGED: &str = "has changed since, and was left alone";

/// Plays the undos of `witnesses` in order, each on what those before it would leave, and changes
/// nothing. Returns for each one why it would fail, if it would.
pub(crate) fn obstacles(
    disk: &Arc<dyn Disk>,
    store: &dyn Store,
    journal: &Path,
    witnesses: &[&FileWitness],
) -> Result<Vec<Option<String>>, Error> {
    // Operations whose roots lie one inside the other can share files, so they share a plan.
    let roots: BTreeSet<&str> = witnesses.iter().map(|witness| &*witness.root).collect();
    let mut by_root: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, FileWitness { root, .. }) in witnesses.iter().enumerate() {
        let outermost = roots.iter().find(|outer| Path::new(root).starts_with(outer));
        by_root.entry(outermost.unwrap_or(&root.as_str())).or_default().push(index);
    }

    let mut found = vec![None; witnesses.len()];
    for (path, indexes) in by_root {
        let root = match Root::open(disk, path) {
            Ok(root) => root,
            Err(error) => {
                let why = format!("cannot open the root {path:?}: {error}");
                indexes.into_iter().for_each(|index| found[index] = Some(why.clone()));
                continue;
            }
        };
        let mut planner = Planner { root: &root, journal, slots: Slots::new(), store: Some(store) };
        for index in indexes {
            found[index] = match planner.undo_or_leave(&witnesses[index].seen_from(path)) {
                Ok(()) => None,
                Err(Refusal::Denied(why) | Refusal::Failed(why)) => Some(why),
                Err(Refusal::Journal(error)) => return Err(error),
            };
        }
    }
    Ok(found)
}

impl Planner<'_> {
    /// Plays a whole undo or none of it, as running it would.
    fn undo_or_leave(&mut self, witness: &FileWitness) -> Result<(), Refusal> {
        for (path, content) in witness.displaced() {
            if let Content::File { blake3, bytes } = content {
                let copy = Body::of_blob(*blake3, *bytes);
                io::copy(&mut copy.reader(self.sources()), &mut io::sink())
                    .or_fail("read the journal's copy of", path)?;
            }
        }
        let touched = witness.paths().flat_map(|path| ancestors(path).chain([path]));
        let saved: Vec<(&str, Option<Option<Item>>)> =
            touched.map(|path| (path, self.slots.get(path).map(|it| it.after.clone()))).collect();
        self.undo(witness).inspect_err(|_| {
            for (path, after) in saved {
                match after.zip(self.slots.get_mut(path)) {
                    Some((after, slot)) => slot.after = after,
                    None => drop(self.slots.remove(path)),
                }
            }
        })
    }

    pub(super) fn undo(&mut self, witness: &FileWitness) -> Result<(), Refusal> {
        for path in witness.paths() {
            // Only to see that it is allowed. Below the root, no link will be followed.
            let no_link_below_root = |path: &str| (!path.is_empty()).then_some(None);
            self.root.resolve(path, false, self.journal, no_link_below_root)?;
        }
        match &witness.method {
            Method::Append(append) => self.undo_append(append),
            Method::Routes(routes) => self.undo_routes(routes),
        }
    }

    fn undo_append(
        &mut self,
        Append { path, offset, content, .. }: &Append,
    ) -> Result<(), Refusal> {
        self.slot(path)?;
        let body = self.body(path).or_else(|_| fail(path, CHANGED))?;
        if body.len() != offset + content.0.len() as u64
            || body.slice(*offset..u64::MAX).to_vec(self.sources()).or_fail("read", path)?
                != content.0
        {
            return fail(path, CHANGED);
        }
        if content.0.is_empty() { Ok(()) } else { self.rewrite(path, body.slice(0..*offset)) }
    }

    /// Everything is taken out before anything is put back, because files may have traded places.
    fn undo_routes(&mut self, routes: &[Route]) -> Result<(), Refusal> {
        let (mut returning, mut folders) = (Vec::new(), Vec::new());
        for route in routes {
            let Some(to) = &route.to else {
                returning.extend(route.from.as_ref().map(|from| (from, remade(&route.object))));
                continue;
            };
            if !self.holds(to, &route.object.content)? {
                return fail(to, CHANGED);
            }
            match (&route.from, &route.replaces) {
                (Some(from), _) => returning.push((from, self.take(to)?)),
                // It was another file that took the path, as by a delete and then a create.
                (None, Some(old)) if route.object.attributes.is_some() => {
                    self.take(to)?;
                    returning.push((to, remade(old)));
                }
                (None, Some(Object { content: Content::File { blake3, bytes }, .. })) => {
                    self.rewrite(to, Body::of_blob(*blake3, *bytes))?;
                }
                (None, _) if route.object.content == Content::Dir => folders.push(to),
                (None, _) => drop(self.take(to)?),
            }
        }
        // A folder that others have put files into since is theirs too, and stays.
        folders.sort_unstable();
        for folder in folders.iter().rev() {
            if self.is_emptied(folder)? {
                self.take(folder)?;
            } else if folders.len() == routes.len() {
                return fail(folder, "is no longer empty, and was left alone");
            }
        }
        returning.sort_unstable_by_key(|(path, _)| *path);
        for (path, item) in returning {
            if self.kind(path)?.is_some() {
                return fail(path, "has been made again since, and was left alone");
            }
            self.put(path, item)?;
        }
        Ok(())
    }

    fn is_emptied(&self, folder: &str) -> Result<bool, Refusal> {
        let names = match self.slots[folder].after {
            Some(Item::New { .. }) => Vec::new(),
            _ => self.root.dir(folder).and_then(|dir| dir.list()).or_fail("list", folder)?,
        };
        let is_taken = |path: &str| self.slots.get(path).is_some_and(|slot| slot.after.is_none());
        let mut planned = self.slots.keys().filter(|path| parent(path) == folder);
        Ok(names.iter().all(|name| is_taken(&join(folder, name)))
            && planned.all(|path| is_taken(path)))
    }
}

fn remade(object: &Object) -> Item {
    let make = match &object.content {
        Content::File { blake3, bytes } => Make::File(Body::of_blob(*blake3, *bytes)),
        Content::Link { target } => Make::Link(target.clone()),
        Content::Dir | Content::Special => Make::Dir,
    };
    Item::New { make, attributes: object.attributes.clone() }
}
