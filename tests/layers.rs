//! The source is in layers that import one way, with no circle inside any folder.
//!
//! It reads the `use` lines and the paths in each file. A name that a `mod.rs` only passes on counts
//! as an import of the file that defines it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Each may import only those on the lines above it.
const LAYERS: &[&[&str]] = &[
    &["error", "parallel", "progress", "wait"],
    &["model"],
    &["policy", "sys"],
    &["policy_files", "store"],
    &["effects"],
    &["engine"],
    &["journal"],
    &["inspect", "reqwest_client", "toolbox"],
    &["transfer"],
    &["frontends"],
    &["bin"],
];

/// Only `sys` may name these, so that a port to another system has one place to start.
const SYSTEM_CALLS: [&str; 10] = [
    "libc::",
    "rustix::",
    "xattr::",
    "fs2::",
    "signal_hook::",
    "os::unix",
    "os::windows",
    "windows_sys::",
    "\"/proc/self",
    "target_os",
];

/// A module's path from the crate's root.
type Module = Vec<String>;

struct Source {
    /// Without comments and tests.
    code: String,
    /// The paths that it uses, from the crate's root.
    imports: Vec<Module>,
    /// The paths that it passes on with `pub use`, by the name that each gets.
    exports: BTreeMap<String, Module>,
}

fn sources() -> BTreeMap<Module, Source> {
    fn walk(path: &Path, module: Module, found: &mut BTreeMap<Module, String>) {
        for entry in path.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let name = entry.file_stem().unwrap().to_str().unwrap().to_owned();
            let inner = [module.clone(), vec![name.clone()]].concat();
            if entry.is_dir() && name != "tests" {
                walk(&entry, inner, found);
            } else if entry.extension().is_some_and(|it| it == "rs") && name != "tests" {
                let own = if name == "mod" || name == "lib" { module.clone() } else { inner };
                found.insert(own, std::fs::read_to_string(entry).unwrap());
            }
        }
    }
    let mut texts = BTreeMap::new();
    walk(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), &mut texts);
    texts.iter().map(|(module, text)| (module.clone(), read(module, text, &texts))).collect()
}

fn read(module: &Module, text: &str, all: &BTreeMap<Module, String>) -> Source {
    let lines = text.lines().take_while(|line| !line.ends_with("mod tests {"));
    let code = Vec::from_iter(lines.filter(|it| !it.trim_start().starts_with("//"))).join("\n");
    let (mut imports, mut exports, mut at) = (Vec::new(), BTreeMap::new(), 0);
    while let Some(start) = code[at..].find(is_in_name).map(|offset| at + offset) {
        let mut rest = &code[start..];
        let paths = take_paths(&mut rest);
        let line = code[..start].rsplit('\n').next().unwrap();
        for path in paths.iter().filter_map(|path| from_root(module, path, all)) {
            match line.starts_with("pub") && line.ends_with(" use ") {
                true => _ = exports.insert(path.last().unwrap().clone(), path),
                false => imports.push(path),
            }
        }
        at = code.len() - rest.len();
    }
    Source { code, imports, exports }
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Reads `a::b::{c, d::e}` from the start of `text`, as `a::b::c` and `a::b::d::e`.
fn take_paths(text: &mut &str) -> Vec<Module> {
    if let Some(inside) = text.strip_prefix('{') {
        let mut paths = Vec::new();
        *text = inside;
        loop {
            *text = text.trim_start_matches(|it| !is_in_name(it) && it != '}');
            if let Some(after) = text.strip_prefix('}') {
                *text = after;
                return paths;
            }
            paths.extend(take_paths(text));
        }
    }
    let (name, rest) = text.split_at(text.find(|it| !is_in_name(it)).unwrap_or(text.len()));
    *text = rest.strip_prefix("::").unwrap_or(rest);
    let tails = if text.len() < rest.len() { take_paths(text) } else { vec![Vec::new()] };
    tails.into_iter().map(|tail| [vec![name.to_owned()], tail].concat()).collect()
}

/// `None` for a bare name, and for a path that leads outside the crate.
fn from_root(module: &Module, path: &Module, all: &BTreeMap<Module, String>) -> Option<Module> {
    let ups = path.iter().take_while(|part| *part == "super").count();
    let within = |rest: &[String]| [&module[..module.len() - ups], rest].concat();
    match path[0].as_str() {
        _ if path.len() < 2 => None,
        "crate" => Some(path[1..].to_vec()),
        "self" => Some(within(&path[1..])),
        "super" => Some(within(&path[ups..])),
        _ => all.contains_key(&within(&path[..1])).then(|| within(path)),
    }
}

/// The file that defines what `path` names.
fn definer(path: &[String], sources: &BTreeMap<Module, Source>) -> Module {
    let depth = (0..=path.len()).rfind(|&depth| sources.contains_key(&path[..depth])).unwrap();
    match path.get(depth).and_then(|name| sources[&path[..depth]].exports.get(name)) {
        Some(original) => definer(original, sources),
        None => path[..depth].to_vec(),
    }
}

/// Each pair of a file and a file that it imports from.
fn imports() -> BTreeSet<(Module, Module)> {
    let sources = sources();
    let pairs = sources.iter().flat_map(|(module, source)| {
        source.imports.iter().map(|path| (module.clone(), definer(path, &sources)))
    });
    let pairs: BTreeSet<_> = pairs.filter(|(from, to)| from != to && !to.is_empty()).collect();
    assert!(pairs.len() > 500, "only {} imports were found", pairs.len());
    pairs
}

#[test]
fn each_layer_imports_only_those_above_it() {
    let level = |module: &Module| {
        let level = LAYERS.iter().position(|layer| layer.contains(&module[0].as_str()));
        level.unwrap_or_else(|| panic!("{} is in no layer", module[0]))
    };
    let mut wrong = imports();
    wrong.retain(|(from, to)| !from.is_empty() && from[0] != to[0] && level(from) <= level(to));
    wrong.retain(|(from, to)| level(from) > 0 || level(to) > 0);
    let wrong = wrong.iter().map(|(from, to)| format!("{} -> {}\n", from.join("/"), to.join("/")));
    assert_eq!(wrong.collect::<String>(), "");
}

#[test]
fn no_folder_has_a_circle_of_imports() {
    // Within a folder, a subfolder counts as one part, and so does the folder's own `mod.rs`.
    let mut edges = BTreeSet::new();
    for (from, to) in imports() {
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let part = |module: &Module| module.get(shared).cloned().unwrap_or("mod".to_owned());
        edges.insert((from[..shared].join("/"), part(&from), part(&to)));
    }
    let leads_back = |(folder, from, to): &&(String, String, String)| {
        let (mut reached, mut next) = (BTreeSet::new(), vec![to]);
        while let Some(part) = next.pop() {
            let onward = edges.iter().filter(|edge| edge.0 == *folder && edge.1 == *part);
            next.extend(onward.map(|edge| &edge.2).filter(|part| reached.insert(*part)));
        }
        reached.contains(from)
    };
    let circles = edges.iter().filter(leads_back);
    let circles = circles.map(|(folder, from, to)| format!("in src/{folder}: {from} -> {to}\n"));
    let circles: String = circles.collect();
    assert!(circles.is_empty(), "these imports are on circles:\n{circles}");
}

#[test]
fn only_sys_calls_the_operating_system() {
    let mut found = String::new();
    for (module, source) in
        sources().iter().filter(|(it, _)| it.first().is_some_and(|it| it != "sys"))
    {
        for call in SYSTEM_CALLS.iter().filter(|call| source.code.contains(*call)) {
            found += &format!("{} names {call}\n", module.join("/"));
        }
    }
    assert!(found.is_empty(), "{found}");
}
