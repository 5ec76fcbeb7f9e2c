"""A fresh home folder, project and journal for one test."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

PROGRAM = Path(
    os.environ.get("JOURNAL_PROGRAM", Path(__file__).parents[2] / "target/debug/journal")
)


class Site:
    def __init__(self, path):
        self.path = path
        self.home, self.work, temporary = path / "home", path / "my project", path / "tmp"
        for folder in self.home, self.work, temporary:
            folder.mkdir()
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(temporary),
            "PATH": f"{PROGRAM.parent}:{os.environ['PATH']}",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
        }

    def journal(self, *args, input="", check=True):
        done = subprocess.run(
            [PROGRAM, *args],
            cwd=self.work,
            env=self.env,
            input=input,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def operations(self):
        lines = self.journal("inspect", "--json").stdout.splitlines()
        return sorted(map(json.loads, lines), key=lambda operation: operation["created_at"])

    def details(self, operation_id):
        return json.loads(self.journal("inspect", operation_id, "--json").stdout)

    def interrupt(self, process):
        """Sends Ctrl-C. Once the process has gone, kills whatever it has left running."""
        descendants = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        try:
            process.wait(60)
        finally:
            self.kill(process)
            for descendant in descendants:
                with contextlib.suppress(psutil.NoSuchProcess):
                    descendant.kill()

    def kill(self, process):
        """Kills a process that a test started, and all its descendants, without warning."""
        if process.poll() is None:
            parent = psutil.Process(process.pid)
            family = [parent, *parent.children(recursive=True)]
            for stop in psutil.Process.suspend, psutil.Process.kill:
                for member in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        stop(member)
        process.wait()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def tree(folder):
    """Every path below a folder, with its mode and its content or target."""

    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {
        str(path.relative_to(folder)): (oct(path.lstat().st_mode), content(path))
        for path in folder.rglob("*")
    }
