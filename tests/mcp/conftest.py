import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from wire import Wire

PROGRAM = os.environ.get("JOURNAL_PROGRAM", str(Path(__file__).parents[2] / "target/debug/journal"))


class Site:
    """A folder with a journal and a policy file of its own."""

    def __init__(self, path):
        self.path = path
        self.env = {**os.environ, "XDG_CONFIG_HOME": str(path / "config")}

    def configure(self, text):
        (self.path / "journal.toml").write_text(text)

    def command(self, *args):
        root = [] if args[0] == "prune" else ["--root", str(self.path)]
        return [PROGRAM, "--journal", str(self.path / "journal"), *root, *args]

    def run(self, *args):
        return subprocess.run(self.command(*args), env=self.env, capture_output=True, text=True)

    def operations(self, tool):
        lines = self.run("inspect", "--json", "--tool", tool).stdout.splitlines()
        return sorted(map(json.loads, lines), key=lambda operation: operation["created_at"])

    def states(self, tool):
        return [operation["state"] for operation in self.operations(tool)]

    def needing_a_person(self):
        lines = self.run("inspect", "--json").stdout.splitlines()
        return [it["id"] for it in map(json.loads, lines) if it["status"] != "settled"]

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def start(site):
    wires = []

    def start(*flags, **options):
        wires.append(Wire(site, flags, **options))
        return wires[-1]

    yield start
    for wire in wires:
        wire.kill()
