"""Stands between the proxy and a real server. It counts calls, and injects a fault on request.

Usage: faults.py CONTROL SERVER...

The file CONTROL/fault names what happens to the next call. Each call that reaches the server adds
a line to CONTROL/calls. The files `killed` and `delayed` tell the agent that a fault has struck.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

control, proxy = Path(sys.argv[1]), os.getppid()
server = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
faults = {}


def kill(pid):
    (control / "killed").touch()
    os.kill(pid, signal.SIGKILL)
    os._exit(1)


def pass_requests():
    for line in open(0, "rb"):  # noqa: SIM115
        request = json.loads(line)
        if request.get("method") == "tools/call":
            if (control / "fault").exists():
                faults[request["id"]] = (control / "fault").read_text()
                (control / "fault").unlink()
            if faults.get(request["id"]) == "proxy killed before":
                kill(proxy)
            with (control / "calls").open("a") as calls:
                print(request["params"]["name"], file=calls)
        server.stdin.write(line)
        server.stdin.flush()
    server.stdin.close()


threading.Thread(target=pass_requests, daemon=True).start()
for line in server.stdout:
    reply = json.loads(line)
    match "method" not in reply and faults.pop(reply.get("id"), None):
        case "proxy killed after":
            kill(proxy)
        case "server killed after":
            kill(server.pid)
        case "timeout":
            (control / "delayed").touch()
            time.sleep(2.5)
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
os._exit(server.wait())
