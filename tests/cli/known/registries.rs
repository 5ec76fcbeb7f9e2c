use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::lacks;
use super::server::{Request, Response, serve};
use crate::support::{Ran, Shell};

#[derive(Default)]
struct Registry {
    uploads: Vec<Vec<u8>>,
    /// Whether the next upload is kept before its connection is dropped.
    loses_next: Option<bool>,
}

/// Answers every request but an upload, given the registry's URL and the upload if there is one.
type Reader = fn(&Request, &str, Option<&[u8]>) -> Option<Vec<u8>>;

fn registry(read: Reader) -> (Arc<Mutex<Registry>>, String) {
    let registry = Arc::new(Mutex::new(Registry::default()));
    let served = registry.clone();
    let url = serve(move |request, url| -> Response {
        let mut registry = served.lock().unwrap();
        if request.method != "PUT" {
            let found = read(request, url, registry.uploads.first().map(Vec::as_slice));
            return Some(found.map_or(("404 Not Found", b"{}".to_vec()), |body| ("200 OK", body)));
        }
        let fault = registry.loses_next.take();
        registry.uploads.extend((fault != Some(false)).then(|| request.body.clone()));
        fault.is_none().then(|| ("200 OK", b"{}".to_vec()))
    });
    (registry, url)
}

/// The first upload is lost on its way. The second arrives, and its reply is lost.
fn publishes_once(registry: &Mutex<Registry>, run: impl Fn(&str) -> Ran) {
    registry.lock().unwrap().loses_next = Some(false);
    run("--id a").exits(6).says("does not have").says("settle time");
    registry.lock().unwrap().loses_next = Some(true);
    run("--id a --settle 0").exits(0).says("the registry has");
    run("--id a").exits(0).says("replay");
    assert_eq!(registry.lock().unwrap().uploads.len(), 1);
}

/// A package, its registry, and a way to run `journal run FLAGS -- npm publish`.
fn npm_package(shell: &Shell, scripts: Value) -> (Arc<Mutex<Registry>>, impl Fn(&str) -> Ran) {
    let (registry, url) = registry(|_, _, upload| upload.map(<[u8]>::to_vec));
    let manifest = json!({ "name": "@o/a", "version": "1.0.0", "scripts": scripts });
    shell.write("package.json", &manifest.to_string());
    let settings = "fetch-retries=0\nupdate-notifier=false\n";
    shell.write("../.npmrc", &format!("registry={url}\n{}/:_authToken=t\n{settings}", &url[5..]));
    (registry, |flags| shell.journal(&format!("run {flags} -- npm publish")))
}

#[test]
fn npm_publish_is_settled_from_the_registry() {
    if lacks("npm") {
        return;
    }
    let shell = Shell::new();
    let (registry, run) = npm_package(&shell, json!({ "prepublishOnly": "echo checked" }));
    publishes_once(&registry, run);
}

#[test]
fn lifecycle_script_that_may_act_leaves_npm_publish_in_doubt() {
    if lacks("npm") {
        return;
    }
    for (script, line, uploads) in
        [("prepublishOnly", "test -e absent && yarn build", 0), ("postpublish", "./announce", 1)]
    {
        let shell = Shell::new();
        shell.script("announce", "exit 1");
        let (registry, run) = npm_package(&shell, json!({ script: line, "build": "./announce" }));
        run("--id a --settle 0").exits(6).says(&format!("its {script} script"));
        assert_eq!(registry.lock().unwrap().uploads.len(), uploads);
    }
}

#[test]
fn cargo_publish_is_settled_from_the_registry() {
    if lacks("sha256sum") {
        return;
    }
    let (registry, url) = registry(|request, url, upload| {
        if request.path == "/config.json" {
            return Some(json!({ "dl": format!("{url}/dl"), "api": url }).to_string().into());
        }
        // An upload is a length, the metadata, a length and the archive.
        let (length, rest) = upload?.split_first_chunk()?;
        let archive = &rest[u32::from_le_bytes(*length) as usize + 4..];
        if request.path.starts_with("/dl") {
            return Some(archive.to_vec());
        }
        let shell = Shell::new();
        std::fs::write(shell.cwd.join("a"), archive).unwrap();
        let sum = &shell.out("sha256sum a")[..64];
        let entry =
            json!({ "name": "abc", "vers": "0.1.0", "deps": [], "features": {}, "cksum": sum });
        Some(entry.to_string().into())
    });
    let shell = Shell::new();
    shell.out("mkdir src ../.cargo; touch src/lib.rs");
    shell.write("Cargo.toml", "[package]\nname = 'abc'\nversion = '0.1.0'\nedition = '2021'");
    let settings = format!(
        "registry.default = 'own'\nnet.retry = 0\n[registries.own]\nindex = 'sparse+{url}/'\ntoken = 't'"
    );
    shell.write("../.cargo/config.toml", &settings);
    // The toolchain's own folder, since rustup finds no toolchain in a new home folder.
    let toolchain = env!("CARGO").strip_suffix("/cargo").unwrap();
    let run = |flags: &str| {
        let publish = "cargo publish --no-verify --registry own";
        shell.sh(&format!("PATH='{toolchain}':$PATH journal run {flags} -- {publish}"))
    };
    publishes_once(&registry, run);

    // The version was there before this operation, which therefore has not published it.
    registry.lock().unwrap().loses_next = Some(false);
    run("--id b").exits(1).says("already");
}
