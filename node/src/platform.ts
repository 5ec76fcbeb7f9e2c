/** Finds the native files that were built for this platform. */

import { join } from "node:path";

const PLATFORM = `${process.platform}-${process.arch}`;

export function nativeFile(name: string): string {
  return join(__dirname, PLATFORM, name);
}

/** The message for a native file that is missing, or was built for another C library. */
export function cannotUse(what: string, path: string): string {
  return (
    `action-journal has no ${what} that works on this ${PLATFORM} machine: ${path} cannot be loaded\n` +
    "hint: build it here with Rust: install the package from its git URL, or run `npm pack` in " +
    "the project's node folder. If you use a bundler, mark action-journal as external"
  );
}
