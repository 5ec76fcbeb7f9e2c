//! Shows tracked changes as a unified diff, with secrets masked.

use std::collections::HashSet;

use super::record::{Change, Contents, PathState, Record};
use crate::effects::files::Content;
use crate::effects::files::diff::{MAX_DIFFED_BYTES, in_a_line, unified};
use crate::error::Result;
use crate::model::{Digest, MASK, mask_text};
use crate::store::Store;

/// Bounds the memory that one diff takes.
const MAX_LOADED_BYTES: u64 = 64 << 20;

/// How the paths of files that hold credentials end. Nothing in such a file need look like a secret.
const CREDENTIAL_ENDS: &str = ".env .dev.vars .netrc /_netrc .pgpass /pgpass.conf .htpasswd .htdigest \
    .git-credentials .npmrc .pypirc .my.cnf .s3cfg .vault-token .vault_pass .vault-pass /credentials \
    /credentials.json /credentials.toml /.docker/config.json /kubeconfig .key .pem .ppk .secret .token \
    .tfvars .tfstate .tfstate.backup";
const CREDENTIAL_FOLDERS: [&str; 6] = [".aws", ".azure", ".gnupg", ".kube", ".secrets", ".ssh"];

/// Reads from `blobs` the contents that a diff of `changes` needs.
pub(crate) fn contents_for<'a>(
    store: &dyn Store,
    blobs: impl IntoIterator<Item = Digest>,
    changes: impl IntoIterator<Item = &'a Change>,
) -> Result<Contents> {
    let states = changes.into_iter().flat_map(|change| [&change.before, &change.after]).flatten();
    let mut room = MAX_LOADED_BYTES;
    let small = states.filter_map(|state| match state.content {
        Content::File { blake3, bytes } if bytes <= MAX_DIFFED_BYTES.min(room) => {
            room -= bytes;
            Some(blake3)
        }
        _ => None,
    });
    let (wanted, mut contents) = (small.collect::<HashSet<_>>(), Contents::new());
    for blob in blobs.into_iter().filter(|_| !wanted.is_empty()) {
        Record::read(store, blob, |blake3, bytes| {
            if wanted.contains(&blake3) && Digest::of(&bytes) == blake3 {
                contents.insert(blake3, bytes);
            }
            Ok(())
        })?;
    }
    Ok(contents)
}

impl Change {
    /// Folders, links and modes get a line each.
    pub(crate) fn diff(&self, contents: &Contents) -> String {
        let (path, sides) = (&self.path, [self.before.as_ref(), self.after.as_ref()]);
        let [old, new] = sides.map(|side| side.map(|state| &state.content));
        let mut text = String::new();
        if let [Some(PathState { mode: Some(from), .. }), Some(PathState { mode: Some(to), .. })] =
            sides
            && from != to
            && (old == Some(&Content::Dir)) == (new == Some(&Content::Dir))
        {
            text += &format!("mode of {path}: {from:04o} before, {to:04o} after\n");
        }
        if old == new {
            return text;
        }
        let line = |verb: &str, content: Option<&Content>| match content {
            Some(Content::Dir) => format!("{verb} {path}/\n"),
            Some(Content::Link { target }) => {
                format!("{verb} the link {path} -> {}\n", mask_text(target))
            }
            Some(Content::Special) => format!("{verb} a {path} that is not covered\n"),
            Some(Content::File { .. }) | None => String::new(),
        };
        text + &line("removed", old) + &file_diff(path, [old, new], contents) + &line("added", new)
    }
}

fn file_diff(path: &str, sides: [Option<&Content>; 2], contents: &Contents) -> String {
    let lengths = sides.map(|side| side.and_then(Content::len));
    let [old, new] = sides.map(|side| match side {
        Some(Content::File { blake3, .. }) => Some(contents.get(blake3).map(Vec::as_slice)),
        _ => None,
    });
    match (old, new) {
        (None, None) => String::new(),
        _ if lengths.iter().flatten().any(|&len| len > MAX_DIFFED_BYTES) => {
            in_a_line(path, lengths, "too large to show")
        }
        (Some(None), _) | (_, Some(None)) => in_a_line(path, lengths, "too much to show"),
        (old, new) if holds_credentials(path) => {
            without_values(&unified(path, old.flatten(), new.flatten()))
        }
        (old, new) => unified(path, old.flatten(), new.flatten()),
    }
}

pub(crate) fn holds_credentials(path: &str) -> bool {
    let path = format!("/{}", path.to_ascii_lowercase());
    let is_template = [".example", ".sample", ".template"].iter().any(|end| path.ends_with(end));
    let is_listed = path.rsplit('/').next().is_some_and(|name| name.starts_with(".env"))
        || CREDENTIAL_ENDS.split_whitespace().any(|end| path.ends_with(end))
        || path.split('/').any(|name| CREDENTIAL_FOLDERS.contains(&name));
    is_listed && !is_template
}

/// Nobody chose to show the journal such a file, and any value in it may be a secret.
fn without_values(diff: &str) -> String {
    let is_name = |name: &str| {
        let name = name.trim().trim_start_matches("export ");
        name.chars().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == '_')
    };
    let mask = |(number, line): (usize, &str)| match line.split_at_checked(1) {
        Some((sign @ ("+" | "-" | " "), text)) if number >= 2 && !text.trim().is_empty() => {
            // An `=` at the end may be the padding of a key.
            let setting = text.trim_end().trim_end_matches('=').split_once('=');
            match setting.filter(|(name, _)| is_name(name)) {
                Some((name, _)) => format!("{sign}{name}={MASK}\n"),
                None => format!("{sign}{MASK}\n"),
            }
        }
        _ => line.to_owned(),
    };
    diff.split_inclusive('\n').enumerate().map(mask).collect()
}
