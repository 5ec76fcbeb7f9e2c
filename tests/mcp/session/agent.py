"""A scripted agent that works on a repository through the git and filesystem servers.

Usage: agent.py SETTINGS, where SETTINGS is JSON. It prints what happened as JSON.

When a call gets no answer, the agent retries it blindly. When a call is held, it looks at the
repository, and releases the call only if the work has not been done.
"""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import clients

settings = json.loads(sys.argv[1])
repo, control = Path(settings["repo"]), Path(settings["control"])


def git(tool, fault=None, **args):
    return "git", f"git_{tool}", {"repo_path": str(repo), **args}, fault


def files(tool, fault=None, **args):
    for name in args.keys() & {"path", "source", "destination"}:
        args[name] = str(repo / args[name])
    return "files", tool, args, fault


def edit(path, old, new, fault=None):
    return files("edit_file", fault, path=path, edits=[{"oldText": old, "newText": new}])


def add_step(fault=None):
    """An edit that would apply twice."""
    return edit("plan.txt", "start", "start\nstep", fault)


STEPS = [
    git("status"),
    files("write_file", path="flag.txt", content="off\n"),
    files("write_file", "proxy killed after", path="plan.txt", content="start\n"),
    git("add", files=["."]),
    git("commit", message="wip"),
    git("create_branch", branch_name="topic"),
    git("checkout", branch_name="topic"),
    git("checkout", branch_name="main"),
    git("checkout", branch_name="topic"),
    edit("flag.txt", "off", "on"),
    edit("flag.txt", "on", "off"),
    edit("flag.txt", "off", "on"),
    files("read_text_file", "timeout", path="flag.txt"),
    git("add", files=["."]),
    git("commit", "timeout", message="wip"),
    add_step("timeout"),
    git("add", files=["."]),
    git("commit", "proxy killed after", message="wip"),
    git("log"),
    files("write_file", path="notes.txt", content="notes\n"),
    files("move_file", source="notes.txt", destination="docs/notes.txt"),  # It fails.
    files("create_directory", path="docs"),
    files("move_file", source="notes.txt", destination="docs/notes.txt"),
    files("list_directory", path="docs"),
    add_step("proxy killed after"),
    git("checkout", branch_name="next"),  # It fails.
    git("create_branch", "server killed after", branch_name="next"),
    git("checkout", branch_name="next"),
    git("add", files=["."]),
    git("commit", "proxy killed before", message="wip"),
    edit("flag.txt", "absent", "x"),  # It fails.
    files("edit_file", path="flag.txt"),  # It breaks the schema.
    add_step("server killed after"),
    add_step("proxy killed before"),
    files("read_text_file", path="plan.txt"),
    git("add", files=["plan.txt"]),
    git("reset"),
    git("add", files=["plan.txt"]),
    git("commit", message="wip"),
    files("move_file", "timeout", source="docs/notes.txt", destination="notes.txt"),
    files("move_file", source="notes.txt", destination="docs/notes.txt"),
    files("move_file", source="docs/notes.txt", destination="notes.txt"),
    files("list_directory", path="."),
    git("status"),
]


def snapshot():
    """The files, and every branch's history without its times."""

    def ask(*args):
        return subprocess.check_output(["git", "-C", repo, *args], text=True)

    paths = [it for it in repo.rglob("*") if it.is_file() and ".git" not in it.parts]
    branches = ask("branch", "--format=%(refname:short)").split()
    return {
        "files": {str(path.relative_to(repo)): path.read_text() for path in paths},
        "branches": {branch: ask("log", "--format=%T %s", branch) for branch in branches},
        "status": ask("status", "--short", "--branch"),
    }


class Server:
    """A connection that is made again after it breaks. Its own task enters and leaves it."""

    def __init__(self, command):
        self.command, self.task = command, None

    async def hold_open(self, opened):
        connect = getattr(clients, settings["client"])
        async with connect(self.command, settings["env"]) as call:
            opened.set_result(call)
            await self.closing.wait()

    async def call(self, name, args):
        if not self.task:
            self.closing, self.opened = asyncio.Event(), asyncio.Future()
            self.task = asyncio.create_task(self.hold_open(self.opened))
        await asyncio.wait([self.opened, self.task], return_when=asyncio.FIRST_COMPLETED)
        return await self.opened.result()(name, args)

    async def close(self):
        if self.task:
            self.closing.set()
            await asyncio.wait([self.task])
            self.task.exception()
            self.task = None


async def attempt(server, name, args):
    """Returns None if a fault leaves the call without an answer."""
    call = asyncio.create_task(server.call(name, args))
    while not call.done() and not (control / "delayed").exists():
        await asyncio.sleep(0.01)
    if not call.done():
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
        (control / "delayed").unlink()
    elif (control / "killed").exists():
        call.exception()
        await server.close()
        (control / "killed").unlink()
    else:
        return call.result()
    return None


async def take(server, name, args, fault, report):
    """Returns whether the step ended in an error."""
    before = snapshot()
    if fault and settings["faulty"]:
        (control / "fault").write_text(fault)
    for _ in range(6):
        if not (answer := await attempt(server, name, args)):
            report["faults"] += 1
            continue
        held = re.search(r"the tool (action_journal_release\S+) with (\{.*?\})", answer[1])
        if not held:
            return answer[0]
        report["held"] += 1
        if snapshot() != before:
            return False
        refused, why = await server.call(held[1], {**json.loads(held[2]), "repeatable": False})
        assert not refused, why
    raise AssertionError(f"{name} never got through: {answer}")


async def main():
    servers = {name: Server(command) for name, command in settings["servers"].items()}
    report = {"faults": 0, "held": 0, "errors": []}
    for number, (server, *step) in enumerate(STEPS):
        if await take(servers[server], *step, report):
            report["errors"].append(number)
    for server in servers.values():
        await server.close()
    print(json.dumps({**report, "steps": [step[1] for step in STEPS], "end": snapshot()}))


asyncio.run(main())
