/** The tarball from `npm pack`, installed in an empty folder outside the checkout. */

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";

import { PACKAGE, newFolder, run, setting } from "./support.mts";

const ADAPTERS = ["ai-sdk", "claude-agent-sdk", "langgraph", "openai-agents"];

const project = newFolder();
writeFileSync(join(project, "package.json"), '{ "private": true }');
await inProject(newFolder(), "npm", "install", "--offline", "--no-audit", setting("TARBALL"));

/** Runs a program as a user whose home folder is `home`, and resolves to what it prints. */
async function inProject(home: string, program: string, ...args: string[]): Promise<string> {
  const env = { PATH: process.env.PATH, HOME: home };
  return (await run(program, args, { cwd: project, env })).stdout;
}

function write(name: string, content: string): string {
  writeFileSync(join(project, name), content);
  return name;
}

/** The first example in a README that uses the package. It gets a `bank` if it has none. */
function exampleIn(readme: string): string {
  const blocks = readFileSync(readme, "utf8").matchAll(/^```ts\n(.*?)^```/gms);
  const code = [...blocks]
    .map(([, code]) => code!)
    .find((code) => code.includes('"action-journal"'));
  assert.ok(code, `${readme} has no example`);
  const bank = "const bank = { refund: async (..._: unknown[]) => ({ id: 're_1' }) };\n";
  return /\b(const|class) bank\b/.test(code) ? code : bank + code;
}

function asCommonJs(code: string): string {
  return `(async () => {\n${code.replace(/^import (.*) from (".*");/gm, "const $1 = require($2);")}})();`;
}

const example = exampleIn(join(PACKAGE, "README.md"));
const programs = {
  "as ESM": [process.execPath, write("example.mts", example)],
  "as CommonJS": [process.execPath, write("example.cts", asCommonJs(example))],
  "under Bun": [setting("BUN"), "example.mts"],
} as const;

for (const [how, [runtime, file]] of Object.entries(programs)) {
  test(`the README's example runs once ${how}, and the journal command shows it`, async () => {
    const home = newFolder();
    const printed = await inProject(home, runtime, file);
    assert.notEqual(printed, "");
    await inProject(home, runtime, file);
    const listing = await inProject(home, "node_modules/.bin/journal", "--json", "inspect");
    const { state, attempts, replays } = JSON.parse(listing);
    assert.deepEqual([state, attempts, replays > 0], ["done", 1, true]);
  });
}

test("the journal command gives its own exit code, and gets the signals sent to it", async () => {
  const folder = newFolder();
  const command = join(project, "node_modules/.bin/journal");
  const line = (script: string) => [
    "--journal",
    folder,
    "run",
    "--id",
    "a",
    "--",
    "sh",
    "-c",
    script,
  ];
  const script = "trap 'echo stopped; exit' TERM; echo started; sleep 600 & wait";
  const running = run(command, line(script), { cwd: project });
  running.child.stdout!.once("data", () => running.child.kill("SIGTERM"));
  await assert.rejects(running, { signal: "SIGTERM", stdout: "started\nstopped\n" });
  await assert.rejects(run(command, line(script), { cwd: project }), { code: 6 });
  await assert.rejects(run(command, line("true"), { cwd: project }), { code: 7 });
});

test("a hook that the journal command starts belongs to the agent, and not to Node", async () => {
  const [folder, cwd] = [newFolder(), newFolder()];
  const command = join(project, "node_modules/.bin/journal");
  const call = { tool_name: "Bash", tool_input: { command: "make" }, tool_use_id: "1" };
  const event = { hook_event_name: "PreToolUse", session_id: "s", cwd, ...call };
  const hook = run(command, ["--journal", folder, "hook", "claude-code"], { cwd });
  hook.child.stdin!.end(JSON.stringify(event));
  await hook;
  const { stdout } = await run(command, ["--journal", folder, "inspect", "--json"], { cwd });
  assert.equal(JSON.parse(stdout).status, "running");
});

test("an install from a git URL offers the same entry points", () => {
  const manifest = (folder: string) =>
    JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const top = join(PACKAGE, "..");
  const { exports, ...own } = manifest(PACKAGE);
  for (const field of ["name", "version", "engines"])
    assert.deepEqual(manifest(top)[field], own[field], field);
  for (const entry of Object.keys(exports).filter((it) => it !== "./package.json")) {
    const from = (folder: string) => createRequire(`${folder}/`).resolve(join(own.name, entry));
    assert.equal(from(top), from(PACKAGE));
  }
});

test("the example in the project's README runs", async () => {
  const file = write("project.mts", exampleIn(join(PACKAGE, "../README.md")));
  const home = newFolder();
  await inProject(home, process.execPath, file);
  await inProject(home, "npx", "--offline", "journal", "verify");
});

test("each adapter loads without its framework, from ESM and from CommonJS", async () => {
  const load = `import { createRequire } from "node:module";
    for (const name of ${JSON.stringify(ADAPTERS)}) {
      const { journaled } = await import("action-journal/" + name);
      const required = createRequire(import.meta.url)("action-journal/" + name);
      console.log(typeof journaled, journaled === required.journaled);
    }`;
  const printed = await inProject(newFolder(), process.execPath, write("adapters.mjs", load));
  assert.equal(printed, "function true\n".repeat(ADAPTERS.length));
});

test("a program that uses the package passes a strict check of its types", async () => {
  const consumer = `import { Journal, fetch } from "action-journal";
    import { journaled } from "action-journal/ai-sdk";

    export async function main(): Promise<number> {
      const journal = await Journal.open();
      const options = { name: "refund", id: "refund:{url}" };
      const post = async ({ url }: { url: string }) => (await fetch(url, { method: "POST" })).status;
      const refund = journal.tool(options, post);
      // @ts-expect-error: the arguments have a type.
      await refund({ url: 17 });
      // @ts-expect-error: so has the result.
      (await journaled(journal, { execute: post }, options).execute({ url: "" })).length;
      return refund({ url: "" });
    }`;
  const files = [write("consumer.mts", consumer), write("consumer.cts", consumer), "example.mts"];
  const strict = ["--noEmit", "--strict", "--exactOptionalPropertyTypes", "--target", "es2022"];
  const nodeTypes = ["--types", "node", "--typeRoots", join(PACKAGE, "node_modules/@types")];
  const tsc = join(PACKAGE, "node_modules/.bin/tsc");
  await inProject(newFolder(), tsc, ...strict, ...nodeTypes, "--module", "nodenext", ...files);
});
