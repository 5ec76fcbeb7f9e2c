/** Loads the addon, and brings its replies to the jobs that wait for them. */

import { AsyncResource } from "node:async_hooks";

import { JournalError, type JournalErrorKind } from "./errors.js";
import { readRecord } from "./json.js";
import { type Listener, noticeDepth, notify, warn } from "./logging.js";
import { cannotUse, nativeFile } from "./platform.js";

/** `text` is JSON. The comments say of what. */
export interface Reply {
  readonly kind:
    | "value" // What was asked for.
    | "outcome" // The call's outcome.
    | "run" // The attempt's operation ID, number and key.
    | "reconcile" // An inquiry.
    | "compensate" // A compensation's attempt, and the call that it takes back.
    | "ask" // A question.
    | "wait"; // Milliseconds.
  readonly text: string;
  /** A result, exactly as it is stored. */
  readonly result: string | undefined;
}

/** What a step is answered with. The text is a result as JSON for `applied`, or else a reason. */
export type Answer = readonly [
  word:
    | "applied"
    | "applied_without_result"
    | "not_applied"
    | "unknown"
    | "error"
    | "not_started"
    | "out_of_time"
    | "crashed"
    | "approve"
    | "deny"
    | "none",
  text: string,
];

type Answerer = (question: Reply) => Promise<Answer>;

export const NO_ANSWER: Answer = ["none", ""];

export interface NativeHandle {
  open(job: number, source: string, create: boolean): void;
  close(job: number): void;
  begin(job: number, tool: NativeTool, args: string, options: string): void;
  resume(job: number, ...answer: Answer): void;
  finish(job: number, word: Answer[0], text: string, unrecorded: string | undefined): void;
  withdraw(job: number): void;
  recorder(job: number): NativeRecorder | null;
  timeLeft(job: number): number | null;
  callBuiltIn(job: number, call: string, args: string, policy: NativePolicy | undefined): void;
  recover(job: number, tools: NativeTool[]): void;
  recoverInBackground(job: number, tools: NativeTool[], interval: string): void;
  addToRecovery(job: number, place: number, tool: NativeTool): void;
  undo(job: number, what: string, tools: NativeTool[], policy: NativePolicy | undefined): void;
  request(job: number, request: string): void;
}

export interface NativeTool {
  idArguments(): string[];
}

export interface NativePolicy {
  parse(toml: string, mode: string | undefined): string[];
  load(port: Port, job: number, sources: string): void;
}

export interface NativeRecorder {
  begin(isAttributed: boolean, head: string, body: Buffer | undefined): NativeSend | null;
}

export interface NativeSend {
  header(): [string, string] | null;
  body(): Buffer | null;
  isWrite(): boolean;
  commit(job: number): void;
  end(replies: string): void;
  loseAnswer(): void;
}

interface Port {
  keepAlive(isBusy: boolean): void;
  answer(job: number, ...answer: Answer): void;
  abort(job: number): void;
  stopWaiting(job: number): void;
}

/** What a job needs of its span. */
export interface Span {
  around<Value>(work: () => Value): Value;
  end(ending: string | undefined): void;
}

interface Addon {
  Port: new (receiver: typeof receive) => Port;
  Handle: new (port: Port) => NativeHandle;
  Tool: new (declaration: string, policy: NativePolicy | undefined) => NativeTool;
  Policy: new () => NativePolicy;
  setEnvironment(variables: string): void;
  replayText(result: string): string;
  spanStart(tool: string, session?: string, agent?: string, callId?: string): string;
}

export const addon: Addon = loadAddon();
export const port: Port = new addon.Port(receive);

const LAST_JOB_NUMBER = 2 ** 30;

const jobs = new Map<number, Job>();
let latestNumber = 0;
let jobsThatKeepAlive = 0;

/** Hears from the addon's own threads, which work for no job. It is that of the latest job. */
let lastListener: Listener = {};

/** Something that the addon does on its own threads. It keeps the process alive until it ends. */
export class Job {
  readonly number: number;
  readonly noticeDepth = noticeDepth();
  /** It ends with the job. */
  span: Span | undefined;
  #answerer: Answerer | undefined;
  #spanEnding: string | undefined;
  #keepsAlive = false;
  #resolve: (reply: Reply) => void = ignore;
  #reject: (error: JournalError) => void = ignore;

  constructor(readonly listener: Listener) {
    do {
      latestNumber = (latestNumber % LAST_JOB_NUMBER) + 1;
    } while (jobs.has(latestNumber));
    this.number = latestNumber;
    jobs.set(this.number, this);
    lastListener = listener;
    this.keepProcessAlive(true);
  }

  /** For a job whose thread waits for answers. They are worked out in the current async context. */
  answerWith(answerer: Answerer): void {
    this.#answerer = AsyncResource.bind(answerer);
  }

  keepProcessAlive(keepsAlive: boolean): void {
    if (keepsAlive === this.#keepsAlive) return;
    this.#keepsAlive = keepsAlive;
    jobsThatKeepAlive += keepsAlive ? 1 : -1;
    if (jobsThatKeepAlive === (keepsAlive ? 1 : 0)) port.keepAlive(keepsAlive);
  }

  /** The reply to what has just been asked. Call it in the same tick. */
  reply(): Promise<Reply> {
    return new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  take(reply: Reply | JournalError, spanEnding: string | undefined): void {
    this.#spanEnding = spanEnding;
    if (reply instanceof JournalError) return this.#reject(reply);
    const isFinal = reply.kind === "value" || reply.kind === "outcome";
    if (isFinal || this.#answerer === undefined) return this.#resolve(reply);
    void this.#answerer(reply)
      .catch(() => NO_ANSWER)
      .then((answer) => port.answer(this.number, ...answer));
  }

  end(): void {
    jobs.delete(this.number);
    this.keepProcessAlive(false);
    this.span?.end(this.#spanEnding);
  }
}

/** Does a job that has one reply. */
export async function perform(
  start: (job: number) => void,
  listener: Listener = {},
): Promise<Reply> {
  const job = new Job(listener);
  try {
    start(job.number);
    return await job.reply();
  } finally {
    job.end();
  }
}

/** Calls a method of the addon that answers at once, and throws its error as a `JournalError`. */
export function directly<Value>(call: () => Value): Value {
  try {
    return call();
  } catch (error) {
    const { message } = error as Error;
    if (message.startsWith("{")) throw journalError(message);
    throw new JournalError(`the journal has a bug: ${message}`, "internal", "report it");
  }
}

function receive(
  number: number,
  kind: Reply["kind"] | "error" | "warning" | "notice",
  text: string,
  result: string | null,
  spanEnding: string | null,
): void {
  const job = jobs.get(number);
  const listener = job?.listener ?? lastListener;
  if (kind === "warning") return warn(listener.logger, JSON.parse(text));
  if (kind === "notice") return void notify(listener, readRecord(text), job?.noticeDepth ?? 0);
  const reply = kind === "error" ? journalError(text) : { kind, text, result: result ?? undefined };
  job?.take(reply, spanEnding ?? undefined);
}

function journalError(text: string): JournalError {
  const fields: {
    kind: JournalErrorKind;
    message: string;
    hint: string;
    effect_may_have_run: boolean;
  } = JSON.parse(text);
  return new JournalError(fields.message, fields.kind, fields.hint, fields.effect_may_have_run);
}

function loadAddon(): Addon {
  const path = nativeFile("action-journal.node");
  const loaded = { exports: {} };
  try {
    process.dlopen(loaded, path);
  } catch (cause) {
    throw new Error(cannotUse("addon", path), { cause });
  }
  return loaded.exports as Addon;
}

function ignore(): void {}
