/** Starts the `journal` command that was built for this platform, and ends as it does. */

import { spawn } from "node:child_process";
import { constants } from "node:os";
import { isatty } from "node:tty";

import { cannotUse, nativeFile } from "./platform.js";

const ON_WINDOWS = process.platform === "win32";
const SIGNALS = ["SIGBREAK", "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"] as const;
/** The command's own exit code for a journal that cannot be used. */
const UNUSABLE = 8;

const program = nativeFile(ON_WINDOWS ? "journal.exe" : "journal");

function forward(signal: NodeJS.Signals): void {
  // The command gets these by itself. On Windows, `kill` would end it before it records the outcome.
  const fromKeyboard = (signal === "SIGINT" || signal === "SIGQUIT") && [0, 1, 2].some(isatty);
  if (!ON_WINDOWS && !fromKeyboard) command.kill(signal);
}
for (const signal of SIGNALS) process.on(signal, forward);

// The command must not take this process for the agent or the client that has started it.
const env = { ...process.env, ACTION_JOURNAL_LAUNCHER: String(process.pid) };
const command = spawn(program, process.argv.slice(2), { env, stdio: "inherit" });
command.on("error", (error) => {
  console.error(`error: ${cannotUse("command", program)}\ncause: ${error.message}`);
  process.exit(UNUSABLE);
});
command.on("exit", (code, signal) => {
  if (signal === null) process.exit(code);
  // A shell stops its script only if the child died of the signal.
  process.removeAllListeners(signal);
  process.kill(process.pid, signal);
  process.exit(128 + constants.signals[signal]);
});
