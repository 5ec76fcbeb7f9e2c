"""Records again what each real agent sends to its hooks, for test_recorded.py.

Run it with `scripts/test-agents record.py` after a change of an agent's version.
"""

import json
import re
import sys
from pathlib import Path

from drivers import write
from sites import PROGRAM, until
from test_recorded import DESTRUCTIVE, FAILING, OUTWARD

# It stands in for `journal`, and keeps each input.
RECORDER = """#!{python}
import subprocess, sys
event = sys.stdin.buffer.read()
with open({log!r}, "ab") as log:
    log.write(event.strip() + b"\\n")
sys.exit(subprocess.run([{program!r}, *sys.argv[1:]], input=event).returncode)
"""

# These say nothing to the hook, and hold the agent's own wording or this machine's details.
LEFT_OUT = ["transcript_path", "timestamp", "model", "context_window", "estimated_cache_write_usd"]


def test_record(site, agent, counter):
    log, recorder = site.path / "events", site.path / "bin/journal"
    write(recorder, RECORDER.format(python=sys.executable, log=str(log), program=str(PROGRAM)))
    recorder.chmod(0o755)
    agent.env["PATH"] = f"{recorder.parent}:{agent.env['PATH']}"
    for config in site.home.glob(".kimi-code/config.toml"):  # It names the program by its path.
        config.write_text(config.read_text().replace(str(PROGRAM), str(recorder)))
    write(site.work / "notes.txt", "one\n")
    write(site.work / "src/main.py", "pass\n")
    edits = [agent.edit("notes.txt", "one", "two"), agent.write("new.txt", "new\n")]

    def end():
        until(lambda: all(it["state"] != "executing" for it in site.operations()))
        return "Done."

    agent.run(agent.read("notes.txt"), *edits, agent.shell(FAILING), agent.shell(DESTRUCTIVE), end)
    counter.may_reply.clear()
    process = agent.start(agent.shell(counter.command), resume=True)
    until(lambda: counter.posts)
    site.kill(process)
    counter.may_reply.set()
    agent.run(agent.shell(counter.command), resume=True)

    text = log.read_text().replace(counter.command, OUTWARD).replace(str(site.work), "/project")
    text = re.sub(r'"title":"[^"]*"', '"title":""', text)
    events = [json.loads(line) for line in text.splitlines()]
    events = [{key: it for key, it in event.items() if key not in LEFT_OUT} for event in events]
    lines = "".join(json.dumps(event) + "\n" for event in events)
    assert str(site.path)[1:] not in lines
    write(Path(__file__).parent / f"recorded/{agent.package}.jsonl", lines)
