/** What the tests share. With `TEST_STORE=postgres`, each journal is a schema at `$TEST_POSTGRES`. */

import assert from "node:assert/strict";
import { type ChildProcess, execFile, spawn, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { type RequestListener, createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { Journal, type JournalOptions } from "action-journal";

export const PACKAGE = fileURLToPath(new URL("..", import.meta.url));
const COMMAND = join(PACKAGE, `dist/${process.platform}-${process.arch}/journal`);

/** A folder of the test's own. Effects are lines in a file there, so other processes' count too. */
export class World {
  readonly folder = mkdtempSync(join(tmpdir(), "action-journal-test-"));
  readonly location = locationIn(this.folder);
  readonly warnings: string[] = [];
  readonly #effects = join(this.folder, "effects");
  readonly #cleanUps: (() => unknown)[] = [];

  constructor(test: TestContext) {
    writeFileSync(this.#effects, "");
    test.after(async () => {
      for (const cleanUp of this.#cleanUps.reverse()) await cleanUp();
      rmSync(this.folder, { recursive: true, force: true });
    });
  }

  get effects(): string[] {
    return readFileSync(this.#effects, "utf8").split("\n").slice(0, -1);
  }

  act(what = "effect"): void {
    appendFileSync(this.#effects, `${what}\n`);
  }

  async open(options: JournalOptions = {}): Promise<Journal> {
    const logger = { warn: (message: string) => this.warnings.push(message) };
    const journal = await Journal.open(this.location, { logger, ...options });
    this.#cleanUps.push(() => journal.close());
    return journal;
  }

  /** Runs the `journal` command that the package carries, and resolves to what it prints. */
  async command(...args: string[]): Promise<string> {
    return (await promisify(execFile)(COMMAND, args, this.#commandOptions)).stdout;
  }

  /** The event loop does not run meanwhile. */
  blockUntilRecorded(id: string): void {
    const inspect = () => spawnSync(COMMAND, ["--json", "inspect", id], this.#commandOptions);
    for (let tries = 0; !inspect().stdout.includes('"attempts":1'); tries++) {
      assert.ok(tries < 500, `${id} does not start`);
    }
  }

  get #commandOptions() {
    return { cwd: this.folder, env: { ...process.env, ACTION_JOURNAL: this.location } };
  }

  /** Writes a CommonJS program whose `body` may await, and has `journal`, `act` and all our exports. */
  write(body: string, name = `program-${randomUUID()}.cjs`): string {
    const path = join(this.folder, name);
    writeFileSync(
      path,
      `const exported = require(${JSON.stringify(PACKAGE)});
      Object.assign(globalThis, exported, { fetch });
      const act = (what = "effect") =>
        require("node:fs").appendFileSync(${JSON.stringify(this.#effects)}, what + "\\n");
      Journal.open(${JSON.stringify(this.location)}).then(async (journal) => { ${body} });`,
    );
    return path;
  }

  start(path: string, runtime = process.execPath, env: NodeJS.ProcessEnv = {}): ChildProcess {
    const child = spawn(runtime, [path], { cwd: this.folder, env: { ...process.env, ...env } });
    this.#cleanUps.push(() => child.kill("SIGKILL"));
    return child;
  }

  /** Runs a program to its end, which must be a success, and resolves to what it prints. */
  async run(body: string, runtime?: string, env?: NodeJS.ProcessEnv): Promise<string> {
    const child = this.start(this.write(body), runtime, env);
    const [output, errors] = [child.stdout?.toArray(), child.stderr?.toArray()];
    const [code] = await once(child, "close");
    assert.equal(code, 0, (await errors)?.join(""));
    return (await output)?.join("").trim() ?? "";
  }

  /** Resolves to the URL of a server on loopback. */
  async serve(listener: RequestListener): Promise<string> {
    const server = createServer(listener).listen(0, "127.0.0.1");
    await once(server, "listening");
    this.#cleanUps.push(() => server.close().closeAllConnections());
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  }
}

function locationIn(folder: string): string {
  if (process.env.TEST_STORE !== "postgres") return join(folder, "journal");
  const schema = `t${randomUUID().replaceAll("-", "")}`;
  return `${process.env.TEST_POSTGRES}?schema=${schema}&locks=${join(folder, "locks")}`;
}

/** Resolves to a URL whose port refuses connections. */
export async function closedUrl(): Promise<string> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return `http://127.0.0.1:${port}`;
}

/** A promise that the test resolves. */
export function gate<Value = void>(): Promise<Value> & { open(value: Value): void } {
  let open: (value: Value) => void = () => {};
  const opened = new Promise<Value>((resolve) => (open = resolve));
  return Object.assign(opened, { open });
}

/** Resolves to the error that `work` rejects with, which must be of this class. */
export async function thrown<Kind>(
  kind: abstract new (...args: never[]) => Kind,
  work: Promise<unknown>,
): Promise<Kind> {
  const error: unknown = await work.then(
    (value) =>
      assert.fail(`it resolved to ${JSON.stringify(value)}, and was to throw ${kind.name}`),
    (error: unknown) => error,
  );
  assert.ok(error instanceof kind, `it threw ${error}, and was to throw ${kind.name}`);
  return error;
}
