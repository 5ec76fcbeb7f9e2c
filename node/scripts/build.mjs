// Builds all that the package holds: the addon, the `journal` command, the JavaScript and the licences.
//
//   node scripts/build.mjs [--profile NAME]
//
// Cargo's profile is NAME, or else $ACTION_JOURNAL_PROFILE, or else `release`.
// The native files go in a folder named for this platform, so one tarball can hold several platforms'.

import { execFileSync, execSync, spawnSync } from "node:child_process";
import { copyFileSync, existsSync, mkdirSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

const ON_WINDOWS = process.platform === "win32";
// `npm pack` prints the tarball's name, so nothing else may go to standard output.
const TO_STDERR = ["ignore", 2, 2];

/** Runs npm through a shell, because on Windows it is a batch file. */
function npm(line) {
  // These would reach an inner npm from `npm pack --dry-run` or `--global`.
  const env = { ...process.env, npm_config_dry_run: "false", npm_config_global: "false" };
  execSync(`npm ${line}`, { env, stdio: TO_STDERR });
}

/** Returns the files that Cargo has built, by the name of their target. */
function buildNative(profile) {
  const args = ["build", "--locked", "--package", "action-journal-node", "--profile", profile];
  const cargo = spawnSync("cargo", [...args, "--message-format", "json-render-diagnostics"], {
    encoding: "utf8",
    maxBuffer: Infinity,
    stdio: ["ignore", "pipe", 2],
  });
  if (cargo.error)
    console.error(`error: this build needs Rust, and cargo cannot be started: ${cargo.error.code}`);
  if (cargo.status !== 0) process.exit(1);
  const messages = cargo.stdout
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
  const artifacts = messages.filter((message) => message.reason === "compiler-artifact");
  return new Map(artifacts.map((it) => [it.target.name, it.executable ?? it.filenames[0]]));
}

function install(built, path) {
  copyFileSync(built, path);
  // On Windows the symbols are in a file of their own.
  if (ON_WINDOWS) return;
  // On macOS, a plain `strip` fails on a library.
  const flags = process.platform === "darwin" ? ["-S", "-x"] : [];
  execFileSync("strip", [...flags, path], { stdio: TO_STDERR });
}

const { values } = parseArgs({ options: { profile: { type: "string" } } });
const built = buildNative(values.profile ?? (process.env.ACTION_JOURNAL_PROFILE || "release"));

if (!existsSync("node_modules/.bin/tsc")) npm("ci --include=dev --ignore-scripts");
const folder = `dist/${process.platform}-${process.arch}`;
rmSync("dist", { recursive: true, force: true });
mkdirSync(folder, { recursive: true });
npm("exec --no -- tsc");
install(built.get("action_journal_node"), `${folder}/action-journal.node`);
install(built.get("journal-for-npm"), `${folder}/journal${ON_WINDOWS ? ".exe" : ""}`);
for (const licence of ["LICENSE-APACHE", "LICENSE-MIT"]) copyFileSync(`../${licence}`, licence);
