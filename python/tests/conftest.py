import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import pytest
from loopback import Bank

from action_journal import Journal


class World:
    """Effects are lines in a file, so that other processes' count too."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def act(self, what="effect"):
        with self.path.open("a") as file:
            file.write(f"{what}\n")

    @property
    def effects(self):
        return self.path.read_text().splitlines()


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("ACTION_JOURNAL", str(tmp_path / "journal"))


@pytest.fixture
def journal(tmp_path):
    with Journal(tmp_path / "journal") as journal:
        yield journal


@pytest.fixture
def url(tmp_path):
    schema = f"t{uuid.uuid4().hex}"
    return f"{os.environ['TEST_POSTGRES']}?schema={schema}&locks={tmp_path / 'locks'}"


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "effects")


@pytest.fixture
def bank(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Bank() as bank:
        yield bank


@pytest.fixture
def closed_url(bank):
    """Its port refuses connections."""
    with Bank() as closed:
        yield closed.url


@pytest.fixture
def command():
    def run(*args, **options):
        program = Path(sys.executable).with_name("journal")
        return subprocess.run([program, *args], capture_output=True, text=True, **options)

    return run


@pytest.fixture
def program(world):
    """Starts Python code that has `journal` and `act`."""
    started = []

    def start(code, under=(), **options):
        prelude = f"""
            import asyncio, os, signal, sys, time
            from action_journal import *
            signal.signal(signal.SIGINT, signal.default_int_handler)
            journal = Journal("journal")
            def act(what="effect"):
                with open({str(world.path)!r}, "a") as file:
                    file.write(what + "\\n")
        """
        source = textwrap.dedent(prelude) + textwrap.dedent(code)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        argv = [*under, sys.executable, "-uc", source]
        started.append(subprocess.Popen(argv, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
