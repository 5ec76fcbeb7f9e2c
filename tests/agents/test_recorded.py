"""The hook, on inputs that record.py took from the real agents.

Each recording has three runs of one session. In the first, the model reads, edits, writes and runs
two commands. The second is killed during an outward command, which the third repeats.
"""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from drivers import AGENTS, write
from sites import PROGRAM, tree

FAILING = "echo broken; exit 3"
DESTRUCTIVE = "rm -r src"
OUTWARD = "curl -sS -X POST -d order=17 http://127.0.0.1:9/refunds"  # It is never run.
BEFORE = ("PreToolUse", "BeforeTool")


class Recording:
    def __init__(self, site, package):
        self.site, self.agent = site, AGENTS[package].name
        text = (Path(__file__).parent / f"recorded/{package}.jsonl").read_text()
        self.events = [
            json.loads(it) for it in text.replace("/project", str(site.work)).splitlines()
        ]
        starts = [n for n, it in enumerate(self.events) if it["hook_event_name"] == "SessionStart"]
        self.runs = [self.events[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]

    def before(self, text):
        calls = [it for it in self.events if it["hook_event_name"] in BEFORE]
        return next(it for it in calls if text in json.dumps(it["tool_input"]))

    def send(self, event):
        return self.site.journal("hook", self.agent, input=json.dumps(event), check=False)

    def play_in_a_process_that_ends(self, events):
        script = "import subprocess, sys\nfor event in sys.stdin:\n"
        script += "    subprocess.run(sys.argv[1:], input=event, text=True, check=True)"
        command = ["python3", "-c", script, PROGRAM, "hook", self.agent]
        lines = "\n".join(map(json.dumps, events))
        options = {"cwd": self.site.work, "env": self.site.env, "text": True}
        return subprocess.check_output(command, input=lines, **options)


def decision(done):
    assert done.returncode == 0, done.stderr
    reply = json.loads(done.stdout or "{}")
    return reply.get("decision") or reply.get("hookSpecificOutput", {}).get("permissionDecision")


@pytest.fixture(params=AGENTS)
def recording(request, site):
    return Recording(site, request.param)


def test_calls_are_recorded_with_their_outcomes_and_can_be_undone(site, recording):
    write(site.work / "notes.txt", "one\n")
    write(site.work / "src/main.py", "pass\n")
    before = tree(site.work)
    effects = {"two": "echo two > notes.txt", "new.txt": "echo new > new.txt", "src": DESTRUCTIVE}
    for event in recording.runs[0]:
        done = recording.send(event)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        for text, effect in effects.items():
            if event is recording.before(text):
                subprocess.run(effect, shell=True, cwd=site.work, check=True)
    operations = site.operations()
    # Codex gives an exit code only in its transcript.
    expected = [True, True, True, recording.agent == "codex", True]
    assert [it["state"] == "done" for it in operations] == expected
    assert {it["session"] for it in operations} == {recording.events[0]["session_id"]}
    site.journal("undo", "--session", operations[0]["session"])
    assert tree(site.work) == before


def test_outward_command_is_held_after_a_kill_and_the_model_is_told(recording):
    assert recording.play_in_a_process_that_ends(recording.runs[1]) == ""
    replies = recording.play_in_a_process_that_ends(recording.runs[2]).splitlines()
    assert "record of this session" in replies[0] and OUTWARD in replies[0]
    assert '"deny"' in replies[1] and "journal release" in replies[1]


@pytest.mark.parametrize("rule", ["deny", "ask"])
def test_one_policy_stops_commands_and_edits_of_every_agent(site, recording, rule):
    conditions = ['command = "rm *"', 'path = "notes.txt"', 'path = "new.txt"']
    rules = [f'[[rule]]\ndecision = "{rule}"\n{condition}\n' for condition in conditions]
    write(site.work / "journal.toml", "".join(rules))
    expected = rule if recording.agent == "claude-code" else "deny"
    for text in DESTRUCTIVE, "two", "new.txt":
        assert decision(recording.send(recording.before(text))) == expected


@pytest.mark.parametrize(
    "command", ["journal hooks uninstall codex", "echo {} | journal hook kimi"]
)
def test_agent_cannot_switch_off_or_feed_its_own_hooks(recording, command):
    event = {**recording.before(DESTRUCTIVE), "tool_input": {"command": command}}
    assert decision(recording.send(event)) in ("deny", "ask")


def test_new_fields_are_passed_over_and_missing_ones_stop_the_call(recording):
    event = recording.before(DESTRUCTIVE)
    assert decision(recording.send({**event, "added": {"in": "a newer version"}})) is None
    for key in "session_id", "cwd", "tool_name", "tool_input", "hook_event_name":
        done = recording.send({name: it for name, it in event.items() if name != key})
        assert done.returncode == 2 and key in done.stderr
    for change, named in [
        ({"tool_input": {"cmd": DESTRUCTIVE}}, '"command"'),
        ({"hook_event_name": "Renamed"}, '"Renamed"'),
    ]:
        done = recording.send({**event, **change})
        assert done.returncode == 2 and named in done.stderr


def test_every_file_of_a_patch_is_judged(site):
    recording = Recording(site, "codex")
    write(site.work / "journal.toml", '[[rule]]\ndecision = "deny"\npath = "secret/**"\n')
    for number, change in enumerate(
        ["Delete File: secret/a", "Update File: b\n*** Move to: secret/b", "Add File: secret/c\r"]
    ):
        patch = f"*** Begin Patch\n*** Add File: a\n+a\n*** {change}\n*** End Patch"
        event = {"tool_use_id": str(number), "tool_input": {"command": patch}}
        done = recording.send({**recording.before("two"), **event})
        assert decision(done) == "deny" and "secret/" in done.stdout


def test_calls_announced_together_are_each_running_once(site):
    event = Recording(site, "claude-code").before(DESTRUCTIVE)
    events = [json.dumps({**event, "tool_use_id": str(number // 2)}) for number in range(16)]
    with ThreadPoolExecutor(len(events)) as pool:
        list(pool.map(lambda it: site.journal("hook", "claude-code", input=it), events))
    assert [it["state"] for it in site.operations()] == ["executing"] * 8


def with_transcript(site, event, *lines):
    path = site.path / "transcript"
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    return {**event, "transcript_path": str(path)}


def test_codex_transcript_gives_exit_codes_and_refusals(site):
    recording = Recording(site, "codex")
    failing, outward = recording.before(FAILING), recording.before(OUTWARD)
    ended = {"payload": {"item": {"id": failing["tool_use_id"], "exit_code": 3}}}
    output = "exec command rejected by user"
    refused = {"payload": {"call_id": outward["tool_use_id"], "output": output}}
    after = recording.events[recording.events.index(failing) + 1]
    for event in outward, failing, with_transcript(site, after, ended, refused):
        assert decision(recording.send(event)) is None
    first, second = site.operations()
    assert first["state"] == "failed"
    assert "exited with code 3" in json.dumps(site.details(second["id"]))


def test_gemini_transcript_shows_a_compaction_until_a_call_has_succeeded(site):
    recording = Recording(site, "gemini")
    before = recording.before(OUTWARD)
    response = {"llmContent": "Output: receipt\nProcess Group PGID: 9", "returnDisplay": "receipt"}
    after = {**before, "hook_event_name": "AfterTool", "tool_response": response}
    summarized = {"content": [{"text": "Got it. Thanks for the additional context!"}]}
    scheduled, ended = ({"toolCalls": [{"status": it}]} for it in ("scheduled", "success"))
    for event in before, after, with_transcript(site, before, summarized, ended), after:
        assert decision(recording.send(event)) is None
    done = recording.send(with_transcript(site, before, ended, summarized, scheduled))
    assert decision(done) == "deny" and "receipt" in done.stdout
