"""A proxy between two ends that the test plays itself, a line at a time."""

import contextlib
import json
import os
import queue
import subprocess
import threading

TOOLS = [
    {"name": "pay", "inputSchema": {"type": "object"}},
    {"name": "put", "inputSchema": {"type": "object"}, "annotations": {"idempotentHint": True}},
    {"name": "find", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
]

# Copies between the proxy and two named pipes.
RELAY = 'cat <"$1" & exec cat >"$2"'


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def said(reply):
    return " ".join(part["text"] for part in reply["result"]["content"])


def outcome(reply):
    """What the proxy says in the server's place, or None for the server's own reply."""
    return reply["result"].get("_meta", {}).get("action-journal/outcome", {}).get("outcome")


class End:
    def __init__(self, reader, writer, answers=lambda line: False):
        self.writer, self.lines = writer, queue.Queue()
        threading.Thread(target=self.read, args=(reader, answers), daemon=True).start()

    def read(self, reader, answers):
        with reader:
            for line in reader:
                if not answers(line):
                    self.lines.put(line)
        self.lines.put(b"")

    def write(self, line):
        self.writer.write(line)
        self.writer.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def line(self):
        return self.lines.get(timeout=60)

    def message(self):
        return json.loads(self.line())

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self.writer.close()


class Wire:
    def __init__(self, site, number, flags, name="bank", tools=TOOLS):
        replies, requests = site.path / f"replies-{number}", site.path / f"requests-{number}"
        os.mkfifo(replies)
        os.mkfifo(requests)
        server = ["sh", "-c", RELAY, "relay", replies, requests]
        command = site.command("mcp", "--name", name, *flags, "--", *server)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=site.env, **pipes)
        self.tools, self.last_id = tools, 0
        self.client = End(self.process.stdout, self.process.stdin)
        self.server = End(requests.open("rb"), replies.open("wb"), self.answer_listing)

    def answer_listing(self, line):
        is_the_proxys = b'"id":"action-journal/' in line and b'"tools/list"' in line
        if is_the_proxys:
            self.server.send(id=json.loads(line)["id"], result={"tools": self.tools})
        return is_the_proxys

    def call(self, tool="pay", arguments=None, **params):
        self.last_id += 1
        params = {"name": tool, "arguments": arguments or {"order": "17"}, **params}
        self.client.send(id=self.last_id, method="tools/call", params=params)
        return self.last_id

    def served(self, *args, reply=None, **params):
        """Makes a call that must reach the server, and returns what the client gets."""
        id = self.call(*args, **params)
        assert self.server.message()["id"] == id
        self.server.send(id=id, **(reply or {"result": text("paid")}))
        return self.client.message()

    def held(self, *args, **params):
        """Makes a call that the proxy must answer itself."""
        id = self.call(*args, **params)
        reply = self.client.message()
        assert reply["id"] == id
        self.assert_server_got_nothing()
        return reply

    def cancel(self, id):
        self.client.send(method="notifications/cancelled", params={"requestId": id})

    def assert_server_got_nothing(self):
        self.client.send(method="notifications/probe")
        assert self.server.message().get("method") == "notifications/probe"

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()
        self.server.close()
