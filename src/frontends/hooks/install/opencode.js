// Written by `journal hooks install opencode`, and removed by `journal hooks uninstall opencode`.
// It passes the events of OpenCode 1 and 2 to action-journal, which makes every decision.
import { spawn } from "node:child_process";

const COMMAND = "";
const TIME_LIMIT_MS = 600_000;
const READS = ["read", "glob", "grep"];

/** Resolves to the hook's reply, or to `{ failure, refused }`. It never rejects. */
function runHook(event) {
  return new Promise((resolve) => {
    // On Windows the shell is cmd, which would run a journal.bat in its folder if there were one.
    const env = { ...process.env, NoDefaultCurrentDirectoryInExePath: "1" };
    const options = { shell: true, cwd: "/", env, timeout: TIME_LIMIT_MS, windowsHide: true };
    // The time limit ends only this child, so it must be the hook and not a shell above it.
    const line = process.platform === "win32" ? COMMAND : `exec ${COMMAND.replace(/^exec /, "")}`;
    const child = spawn(line, options);
    const output = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"]) {
      child[name].setEncoding("utf8").on("data", (text) => {
        output[name] += text;
      });
    }
    child.on("error", (error) => resolve({ failure: error.message }));
    child.on("close", (code, signal) => {
      const failure = output.stderr.trim() || `it ended with ${signal ?? code}`;
      try {
        resolve(code === 0 ? JSON.parse(output.stdout || "{}") : { failure, refused: code === 2 });
      } catch (error) {
        resolve({ failure: error.message });
      }
    });
    child.stdin.on("error", () => {}); // The exit code says more than a closed pipe does.
    child.stdin.end(JSON.stringify(event));
  });
}

/** One conversation, or one subagent. Its events reach the journal in the order of their coming. */
class Session {
  openCalls = [];
  callCount = 0;
  prompt = null;
  notes = [];

  constructor(id, directory, parentOf) {
    this.fields = { session_id: id, cwd: directory };
    this.queue = this.start(id, parentOf);
  }

  async start(id, parentOf) {
    const parent = (child) => parentOf(child).catch(() => undefined);
    for (let above = await parent(id); above; above = await parent(above)) {
      Object.assign(this.fields, { session_id: above, agent_id: id });
    }
    if (!this.fields.agent_id) await this.run("SessionStart", {});
  }

  async run(name, fields) {
    const reply = await runHook({ hook_event_name: name, ...this.fields, ...fields });
    const note = reply.hookSpecificOutput?.additionalContext;
    if (note) this.notes.push(note);
    return reply;
  }

  send(name, fields = {}) {
    this.queue = this.queue.then(() => this.run(name, fields));
    return this.queue;
  }

  /** What to tell the model. A prompt waits for this moment, since it may come in mid-call. */
  async beforeRequest() {
    await this.queue;
    const prompt = this.prompt;
    this.prompt = null;
    if (prompt !== null && !this.fields.agent_id) await this.send("UserPromptSubmit", { prompt });
    return this.notes;
  }

  /** Throws if the call must not run. */
  async before(id, tool, input) {
    // The calls that a script makes have the script's own ID.
    const isInner = this.openCalls.some((call) => call.id === id);
    const ownId = isInner ? `${id}:${++this.callCount}` : id;
    const call = { id, fields: { tool_name: tool, tool_input: input, tool_use_id: ownId } };
    const reply = await this.send("PreToolUse", call.fields);
    const answer = reply.hookSpecificOutput;
    if (answer?.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason);
    if (reply.refused) throw new Error(reply.failure);
    if (reply.failure && !READS.includes(tool)) {
      throw new Error(
        `This call was NOT run, because action-journal's hook failed: ${reply.failure}. A person ` +
          `can mend it with \`journal hooks install opencode\`, or delete ${import.meta.url}.`,
      );
    }
    this.openCalls.push(call);
  }

  /** Without `tool`, it is the outermost call with this ID. */
  async after({ id, tool, input }, ending) {
    const calls = this.openCalls.filter(
      (call) => call.id === id && (!tool || call.fields.tool_name === tool),
    );
    const hasInput = (call) => JSON.stringify(call.fields.tool_input) === JSON.stringify(input);
    const call = calls.find(hasInput) ?? calls[0];
    if (!call) return;
    this.openCalls.splice(this.openCalls.indexOf(call), 1);
    const name = "error" in ending ? "PostToolUseFailure" : "PostToolUse";
    await this.send(name, { ...call.fields, ...ending });
  }

  compacted() {
    this.notes = [];
    if (!this.fields.agent_id) this.send("SessionStart", { source: "compact" });
  }

  idle() {
    this.notes = [];
    this.send("Stop");
  }
}

class Sessions extends Map {
  constructor(directory, parentOf) {
    super();
    this.create = (id) => new Session(id, directory, parentOf);
  }

  open(id) {
    if (!this.has(id)) this.set(id, this.create(id));
    return this.get(id);
  }

  async close() {
    await Promise.all([...this.values()].map((session) => session.queue));
  }
}

/** OpenCode 1. */
async function server({ client, directory }) {
  const parentOf = async (id) => (await client.session.get({ path: { id } })).data?.parentID;
  const sessions = new Sessions(directory, parentOf);
  return {
    "chat.message": async ({ sessionID }, { parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
      if (typed.length) sessions.open(sessionID).prompt = typed.map((part) => part.text).join("\n");
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      if (sessionID) system.push(...(await sessions.open(sessionID).beforeRequest()));
    },
    "tool.execute.before": ({ sessionID, callID, tool }, { args }) =>
      sessions.open(sessionID).before(callID, tool, args),
    "tool.execute.after": ({ sessionID, callID, tool, args }, result) =>
      sessions.open(sessionID).after({ id: callID, tool, input: args }, { tool_response: result }),
    event: async ({ event: { type, properties } }) => {
      const part = properties?.part;
      const session = sessions.get(part?.sessionID ?? properties?.sessionID);
      if (type === "session.compacted") session?.compacted();
      if (type === "session.idle") session?.idle();
      if (type === "message.part.updated" && part.state?.status === "error") {
        await session?.after({ id: part.callID }, { error: part.state.error });
      }
    },
    dispose: () => sessions.close(),
  };
}

/** OpenCode 2. OpenCode 1 calls this too, but gives it no tools. */
async function setup(context) {
  if (!context.tool) return;
  const parentOf = async (sessionID) => (await context.session.get({ sessionID })).parentID;
  const sessions = new Sessions(context.location.directory, parentOf);
  await context.session.hook("prompt", ({ sessionID, prompt }) => {
    sessions.open(sessionID).prompt = prompt.text;
  });
  await context.session.hook("context", async ({ sessionID, system }) => {
    const notes = await sessions.open(sessionID).beforeRequest();
    system.push(...notes.map((text) => ({ type: "text", text })));
  });
  await context.session.hook("compaction", async ({ sessionID }) => {
    sessions.open(sessionID).compacted();
  });
  await context.tool.hook("execute.before", ({ sessionID, id, tool, input }) =>
    sessions.open(sessionID).before(id, tool, input),
  );
  await context.tool.hook("execute.after", (call) => {
    const ending = call.error
      ? { error: call.error.message, error_type: call.error.error?._tag }
      : { tool_response: { content: call.result.content, metadata: call.result.metadata } };
    return sessions.open(call.sessionID).after(call, ending);
  });

  const stop = new AbortController();
  const follow = async () => {
    for await (const { type, data } of context.event.subscribe({ signal: stop.signal })) {
      const session = sessions.get(data?.sessionID);
      if (type === "session.tool.failed") {
        session?.after({ id: data.id }, { error: data.error.message, error_type: data.error.type });
      }
      if (/^session\.execution\.(succeeded|failed|interrupted)$/.test(type)) session?.idle();
    }
  };
  follow().catch(() => {}); // Without these events, the next prompt ends the calls that are open.
  return () => {
    stop.abort();
    return sessions.close();
  };
}

export default { id: "action-journal", server, setup };
