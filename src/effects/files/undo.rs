//! Plans the reverse of an operation, from its witness and the content that it kept.

use super::body::Body;
use super::object::{Content, Object};
use super::plan::{Item, Make, Planner};
use super::root::{join, parent};
use super::witness::{Append, FileWitness, Method, Route};
use super::{OrFail, Refusal, fail};

const CHANGED: &str = "has changed since, and was left alone";

impl Planner<'_> {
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
            if self.slot(to)?.before.as_ref().map(|found| &found.content)
                != Some(&route.object.content)
            {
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
        let names = self.root.dir(folder).and_then(|dir| dir.list()).or_fail("list", folder)?;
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
