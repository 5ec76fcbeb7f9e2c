//! Evidence for `npm publish` and `cargo publish`: whether the registry has the version.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::git::without_login;
use super::runner::{Looked, Runner};
use super::taken::Taken;
use crate::effects::Evidence;
use crate::model::Digest;
use crate::policy::commands::{CommandTable, Conduct, KnownCommand};
use crate::policy::programs::ShellLine;
use crate::policy::{Dialect, Platform};

const SCRIPTS_BEFORE: [&str; 4] = ["prepublishOnly", "prepack", "prepare", "postpack"];
const SCRIPTS_AFTER: [&str; 2] = ["publish", "postpublish"];

/// How deep `npm run` is followed from one script into the next.
const MOST_NESTED: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Release {
    client: Client,
    /// `name@version`.
    package: String,
    /// The flags that choose the registry.
    flags: Vec<String>,
    /// A hash of the settings that choose the registry.
    settings: String,
    /// False if the registry did not answer before the attempt.
    was_absent: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Client {
    Npm,
    Cargo,
}

impl Release {
    pub(super) fn of_npm(
        table: &CommandTable,
        command: &KnownCommand,
        runner: &Runner,
    ) -> Looked<Taken<Self>> {
        let folder = match command.operands()[..] {
            [] => ".",
            [folder] if folder.starts_with(['.', '/']) => folder,
            _ => return Err("it does not publish a folder".to_owned()),
        };
        let text = std::fs::read_to_string(runner.cwd.join(folder).join("package.json"));
        let text = text.map_err(|error| format!("package.json cannot be read: {error}"))?;
        let manifest: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("package.json is not understood: {error}"))?;
        let settings = manifest["publishConfig"].as_object().into_iter().flatten();
        let mut flags: Vec<String> = settings
            .filter(|(key, _)| *key == "registry" || key.ends_with(":registry"))
            .map(|(key, url)| format!("--{key}={}", url.as_str().unwrap_or_default()))
            .collect();
        if let Some(url) = command.values("--registry").last() {
            let flag = format!("--registry={url}");
            // Which of the two wins depends on the version of npm.
            if flags.iter().any(|other| other.starts_with("--registry=") && *other != flag) {
                return Err("--registry and publishConfig disagree".to_owned());
            }
            flags.push(flag);
        }
        let skips_scripts =
            command.has("--ignore-scripts") && command.values("--ignore-scripts").count() == 0;
        let runs_scripts = !(command.ignores_hooks() || skips_scripts);
        let acting = |names: &[&str]| {
            let acts = |name: &&&str| script_acts(table, &manifest["scripts"], name, MOST_NESTED);
            names
                .iter()
                .find(acts)
                .filter(|_| runs_scripts)
                .map(|name| format!("its {name} script"))
        };
        let taken = Self::take(Client::Npm, &manifest, flags, runner)?;
        Ok(Taken {
            acts_before: acting(&SCRIPTS_BEFORE),
            acts_after: acting(&SCRIPTS_AFTER),
            ..taken
        })
    }

    pub(super) fn of_cargo(command: &KnownCommand, runner: &Runner) -> Looked<Taken<Self>> {
        let manifest = command.values("--manifest-path").map(|it| format!("--manifest-path={it}"));
        let manifest = manifest.last();
        let argv = ["cargo", "metadata", "--no-deps", "--offline", "--format-version=1"];
        let metadata: Value =
            runner.run(&Vec::from_iter(argv.into_iter().chain(manifest.as_deref())))?.json()?;
        let named: Vec<&str> = command.values("--package").collect();
        let by_default = metadata["workspace_default_members"].as_array();
        let is_chosen = |package: &&Value| match named.is_empty() {
            true => by_default.is_some_and(|ids| ids.contains(&package["id"])),
            false => named.iter().any(|name| package["name"] == *name),
        };
        let packages = metadata["packages"].as_array().into_iter().flatten().filter(is_chosen);
        let ([package], 0..=1) = (&Vec::from_iter(packages)[..], named.len()) else {
            return Err("it does not publish exactly one package".to_owned());
        };
        let only_allowed = package["publish"].as_array().filter(|names| names.len() == 1);
        let registry = (command.values("--registry").last().map(str::to_owned))
            .or_else(|| Some(only_allowed?[0].as_str()?.to_owned()))
            .or_else(|| cargo_setting(runner, &["registry", "default"]));
        // Without the flag, `cargo info` would describe the package in the workspace.
        let flag = format!("--registry={}", registry.as_deref().unwrap_or("crates-io"));
        Self::take(Client::Cargo, package, vec![flag], runner)
    }

    fn take(
        client: Client,
        about: &Value,
        flags: Vec<String>,
        runner: &Runner,
    ) -> Looked<Taken<Self>> {
        let package = match (about["name"].as_str(), about["version"].as_str()) {
            (Some(name), Some(version)) => format!("{name}@{version}"),
            _ => return Err("the package has no name or no version".to_owned()),
        };
        let release = Self { client, package, flags, settings: String::new(), was_absent: false };
        let (settings, is_there) = release.ask(runner);
        Ok(match is_there {
            Ok(true) => Taken::refused(format!("the registry had {} already", release.package)),
            _ => Taken::of(Self { settings: settings?, was_absent: is_there.is_ok(), ..release }),
        })
    }

    pub(super) fn look(&self, runner: &Runner) -> Looked<Evidence> {
        let ((settings, is_there), package) = (self.ask(runner), &self.package);
        if settings? != self.settings {
            return Err("the settings here choose another registry than the attempt's".to_owned());
        }
        match is_there? {
            false => Ok(Evidence::not_applied(format!("the registry does not have {package}"))),
            true if self.was_absent => Ok(Evidence::applied(format!("the registry has {package}"))),
            true => Err(format!("the registry has {package}, but may have had it before")),
        }
    }

    /// The hash of the settings, and whether the registry has the version. Starting npm is slow, so
    /// the two are asked at once.
    fn ask(&self, runner: &Runner) -> (Looked<String>, Looked<bool>) {
        std::thread::scope(|scope| {
            let settings = scope.spawn(|| self.registry_settings(runner));
            let is_there = self.is_there(runner);
            let settings = settings.join().expect("asking does not panic");
            (
                settings.map(|text| {
                    format!(
                        "{:.16}",
                        Digest::of(without_login(text.trim_start_matches("sparse+")).as_bytes())
                    )
                }),
                is_there,
            )
        })
    }

    fn registry_settings(&self, runner: &Runner) -> Looked<String> {
        match self.client {
            Client::Npm => {
                let scope =
                    self.package.split_once('/').map(|(scope, _)| format!("{scope}:registry"));
                let argv = ["npm", "config", "get", "registry"].into_iter().chain(scope.as_deref());
                runner.run(&self.with_flags(argv))?.text()
            }
            Client::Cargo => {
                let name = self.flags.concat().replace("--registry=", "");
                Ok(cargo_setting(runner, &["registries", &name, "index"]).unwrap_or_default())
            }
        }
    }

    fn is_there(&self, runner: &Runner) -> Looked<bool> {
        match self.client {
            Client::Npm => {
                let argv = ["npm", "view", &self.package, "version", "--json", "--fetch-retries=0"];
                let fresh = ["--prefer-online", "--offline=false", "--prefer-offline=false"];
                let printed = runner.run(&self.with_flags(argv.into_iter().chain(fresh)))?;
                let answer: Value = serde_json::from_str(&printed.stdout).unwrap_or_default();
                // An older npm prints nothing for a version that is missing.
                match answer["error"]["code"] == "E404" {
                    true => Ok(false),
                    false => Ok(!printed.text()?.is_empty()),
                }
            }
            Client::Cargo => {
                let online = [("CARGO_NET_RETRY", "0"), ("CARGO_NET_OFFLINE", "false")];
                let argv = self.with_flags(["cargo", "info", "--color=never", &self.package]);
                let printed = runner.clone().with(&online).run(&argv)?;
                let missing = format!("could not find `{}` in registry", self.package);
                if printed.stderr.contains(&missing) {
                    Ok(false)
                } else {
                    printed.text().map(|_| true)
                }
            }
        }
    }

    fn with_flags<'a>(&'a self, argv: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
        argv.into_iter().chain(self.flags.iter().map(String::as_str)).collect()
    }
}

/// Whether a script of the package may do more than read, build and test.
fn script_acts(table: &CommandTable, scripts: &Value, name: &str, depth: usize) -> bool {
    let Some(line) = scripts[name].as_str() else { return false };
    let line = ShellLine::parse_in(Dialect::of(Platform::this()), line);
    let any_acts = |name: &str| {
        let names = [format!("pre{name}"), name.to_owned(), format!("post{name}")];
        depth == 0 || names.iter().any(|name| script_acts(table, scripts, name, depth - 1))
    };
    let acts = |argv: &[String]| match Vec::from_iter(argv.iter().map(String::as_str))[..] {
        ["npm" | "pnpm" | "yarn" | "bun", "run" | "run-script", name, ref rest @ ..]
        | ["npm", name @ "test", ref rest @ ..]
        | ["pnpm" | "yarn", name @ ("build" | "lint" | "test"), ref rest @ ..] => {
            // With a flag such as `--workspace`, it is a script of another package.
            let mut flags = rest.iter().take_while(|word| **word != "--");
            let is_here = flags.all(|flag| matches!(*flag, "--if-present" | "--silent" | "-s"));
            // Without such a script, the others run a program of that name.
            !is_here || (argv[0] != "npm" && !scripts[name].is_string()) || any_acts(name)
        }
        _ => table.conduct(argv) > Conduct::Routine,
    };
    !line.is_understood() || line.commands().iter().any(|command| acts(&command.words))
}

/// A setting from Cargo's variables, or else from the nearest of its configuration files.
fn cargo_setting(runner: &Runner, key: &[&str]) -> Option<String> {
    let variable = format!("CARGO_{}", key.join("_").to_uppercase().replace('-', "_"));
    let home = runner.variable("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(Path::new(&runner.variable("HOME")?).join(".cargo")));
    let folders = runner.cwd.ancestors().map(|folder| folder.join(".cargo")).chain(home);
    let mut files = folders.flat_map(|folder| ["config", "config.toml"].map(|it| folder.join(it)));
    let in_file = |file: PathBuf| {
        let settings = toml::Value::Table(std::fs::read_to_string(file).ok()?.parse().ok()?);
        Some(key.iter().try_fold(&settings, |value, part| value.get(part))?.as_str()?.to_owned())
    };
    runner.variable(&variable).or_else(|| files.find_map(in_file))
}
