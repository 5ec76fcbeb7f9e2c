//! Codex runs a hook only if the user's `config.toml` has its hash, under a key made of the hook's
//! file and its place there. To install our hooks is to trust them, and no others.

use std::path::Path;

use serde_json::json;
use sha2::{Digest as _, Sha256};
use toml_edit::{DocumentMut, Item, Table, TableLike, value};

use super::json::Entry;
use crate::frontends::settings::toml::parse;
use crate::policy::Platform;

fn label(event: &str) -> String {
    let words = event.chars().flat_map(|it| [it.is_uppercase().then_some('_'), Some(it)]);
    words.flatten().collect::<String>().trim_start_matches('_').to_lowercase()
}

fn key(file: &Path, entry: &Entry) -> String {
    // Codex spells the file with the system's own separator.
    let file = file.to_string_lossy().replace('/', std::path::MAIN_SEPARATOR_STR);
    format!("{file}:{}:{}:{}", label(&entry.event), entry.group, entry.index)
}

/// The hash of one of our hooks. Its keys are in the order that Codex sorts them into.
fn hash(entry: &Entry) -> String {
    let (command, limit) = (entry.command(), &entry.hook["timeout"]);
    let hook = json!({ "async": false, "command": command, "timeout": limit, "type": "command" });
    let identity = json!({ "event_name": label(&entry.event), "hooks": [hook] });
    format!("sha256:{}", hex::encode(Sha256::digest(identity.to_string())))
}

fn state<'a>(config: &'a DocumentMut, key: &str) -> Option<&'a Item> {
    config.get("hooks")?.get("state")?.get(key)
}

pub(super) fn is_trusted(config: &DocumentMut, file: &Path, entry: &Entry) -> bool {
    state(config, &key(file, entry)).is_some_and(|state| {
        state.get("trusted_hash").and_then(Item::as_str) == Some(&hash(entry))
            && state.get("enabled").and_then(Item::as_bool) != Some(false)
    })
}

/// Codex reads a project's hooks only if the project is trusted, which is for the user to decide.
pub(super) fn trusts_project(config: &DocumentMut, project: &Path) -> bool {
    let level = |folder: &Path| {
        let plain = |path: &str| Platform::Windows.slashed(path).to_lowercase();
        let is_it = |key: &str| {
            folder
                .to_str()
                .is_some_and(|it| key == it || (cfg!(windows) && plain(key) == plain(it)))
        };
        let mut projects = config.get("projects")?.as_table_like()?.iter();
        projects.find(|(key, _)| is_it(key))?.1.get("trust_level")
    };
    let repository = project.ancestors().find(|folder| folder.join(".git").exists());
    level(project).or_else(|| level(repository?)).and_then(Item::as_str) == Some("trusted")
}

/// Brings `config` into line with a change of `file` from the hooks `old` to the hooks `new`.
pub(super) fn follow(
    config: &str,
    file: &Path,
    (old, new): (&[Entry], &[Entry]),
    is_ours: impl Fn(&str) -> bool,
) -> Result<String, String> {
    let before = parse(config)?;
    let (old_ours, old_others): (Vec<_>, Vec<_>) = old.iter().partition(|it| is_ours(it.command()));
    let (new_ours, new_others): (Vec<_>, Vec<_>) = new.iter().partition(|it| is_ours(it.command()));
    // Another hook that has moved up its list would otherwise lose its trust, and stop in silence.
    let places =
        old_others.iter().zip(new_others).map(|(old, new)| (key(file, old), key(file, new)));
    let moves = Vec::from_iter(places.filter(|(from, to)| from != to));

    let is_kept = |old: &String| new_ours.iter().any(|new| key(file, new) == *old);
    let gone = old_ours.iter().map(|old| key(file, old)).filter(|old| !is_kept(old));
    let gone = gone.chain(moves.iter().map(|(from, _)| from.clone()));
    let gone = Vec::from_iter(gone.filter(|key| state(&before, key).is_some()));
    let moved =
        moves.iter().filter_map(|(from, to)| Some((to.clone(), state(&before, from)?.clone())));
    let untrusted = new_ours.iter().filter(|entry| !is_trusted(&before, file, entry));
    let trust = |entry| Item::Table(Table::from_iter([("trusted_hash", value(hash(entry)))]));
    let added =
        Vec::from_iter(moved.chain(untrusted.map(|entry| (key(file, entry), trust(entry)))));
    if gone.is_empty() && added.is_empty() {
        return Ok(config.to_owned());
    }

    let mut after = before.clone();
    let states = inner_table(inner_table(after.as_table_mut(), "hooks")?, "state")?;
    for key in gone {
        states.remove(&key);
    }
    for (key, state) in added {
        states.insert(&key, state);
    }
    Ok(after.to_string())
}

fn inner_table<'a>(
    table: &'a mut dyn TableLike,
    key: &str,
) -> Result<&'a mut dyn TableLike, String> {
    if !table.contains_key(key) {
        let mut inner = Table::new();
        inner.set_implicit(true);
        table.insert(key, inner.into());
    }
    let inner = table.get_mut(key).and_then(Item::as_table_like_mut);
    inner.ok_or_else(|| format!("{key:?} is not a table"))
}
