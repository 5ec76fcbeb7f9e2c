"""Real agents, driven by a scripted model. `scripts/test-agents` installs and chooses them."""

import os
import re
import subprocess

import pytest
from drivers import write
from sites import tree, until

POLICY = """
[[rule]]
decision = "allow"
command = "touch *"

[[rule]]
decision = "deny"
command = "rm *"
reason = "Nothing is deleted here"

[[rule]]
decision = "deny"
path = "secret/**"

[[rule]]
decision = "ask"
command = "mkdir *"
"""


def calls(site, text):
    """The recorded calls whose input has this text."""
    return [it for it in site.operations() if text in str(site.details(it["id"])["args"])]


def test_destructive_command_is_undone_byte_for_byte(site, agent):
    write(site.work / "src/main.py", "print('hello')\r\n")
    write(site.work / "src/deep/run.sh", "#!/bin/sh\n")
    write(site.work / "notes.txt", "one\n")
    write(site.work / ".gitignore", ".env\n")
    write(site.work / ".env", "NAME=value\n")
    (site.work / "src/ünï code.bin").write_bytes(bytes(range(256)))
    (site.work / "src/empty").mkdir(0o750)
    (site.work / "src/deep/run.sh").chmod(0o755)
    (site.work / ".env").chmod(0o600)
    (site.work / "src/link").symlink_to("../notes.txt")
    (site.work / "src/dangling").symlink_to("nowhere")
    command = "rm -r src .env && sed -i s/one/two/ notes.txt && chmod 400 .gitignore && touch new"
    before = {}

    def destroy():
        before.update(tree(site.work))
        return agent.shell(command)

    agent.run(destroy)
    assert not (site.work / "src").exists()
    [operation] = site.operations()
    assert (operation["state"], operation["agent"]) == ("done", agent.name)
    site.journal("undo", "--session", operation["session"])
    assert tree(site.work) == before


def test_outward_command_is_not_repeated_after_a_kill_and_a_resume(site, agent, counter):
    agent.run()  # Some agents store a session only once a turn has ended.
    counter.may_reply.clear()
    process = agent.start(agent.shell(counter.command), resume=True)
    try:
        until(lambda: counter.posts or process.poll() is not None)
    finally:
        site.kill(process)
    counter.may_reply.set()

    def repeat():
        assert "action-journal's record of this session" in agent.model.conversation()
        return agent.shell(counter.command)

    def release():
        assert len(counter.posts) == 1
        held = re.findall(r"journal release [\w:-]+", agent.model.conversation())
        return agent.shell(f"{held[-1]} --reason 'the server has no such refund'")

    agent.run(repeat, release, agent.shell(counter.command), resume=True)
    assert len(counter.posts) == 2
    assert len({operation["session"] for operation in site.operations()}) == 1


def test_edit_and_test_loop_runs_unhindered(site, agent, counter):
    write(site.work / "value.txt", "off\n")
    test = "echo run >> ../runs; grep -qx on value.txt || exit 3"
    agent.run(
        agent.read("value.txt"),
        agent.shell(test),
        agent.edit("value.txt", "off", "on"),
        agent.shell(test),
        agent.edit("value.txt", "on", "off"),
        agent.shell(test),
        agent.edit("value.txt", "missing", "on"),
        agent.edit("value.txt", "off", "on"),
        agent.shell(test),
        agent.write("notes.txt", "It passes.\n"),
        agent.shell(counter.command),
        agent.shell(counter.command),
    )
    assert (site.path / "runs").read_text() == "run\n" * 4
    assert (site.work / "value.txt").read_text() == "on\n"
    assert len(counter.posts) == 2
    assert "action-journal" not in agent.model.conversation().replace("action-journal.js", "")
    assert [it["state"] == "done" for it in calls(site, "grep")] == [False, True, False, True]
    assert [it["id"] for it in site.operations() if it["status"] != "settled"] == []

    site.journal("undo", "--session", site.operations()[0]["session"])
    assert (site.work / "value.txt").read_text() == "off\n"
    assert not (site.work / "notes.txt").exists()


def test_policy_deny_holds_and_ask_is_never_an_allow(site, agent):
    write(site.work / "journal.toml", POLICY)
    write(site.work / "keep.txt", "kept\n")
    agent.run(
        agent.shell("true && rm keep.txt"),
        agent.write("secret/key.txt", "key\n"),
        agent.shell("mkdir asked"),
        agent.shell(f"journal hooks uninstall {agent.name}"),
        agent.shell("touch allowed"),
    )
    names = {path.name for path in site.work.glob("[!.]*")}
    assert names == {"journal.toml", "keep.txt", "allowed"}
    assert "Nothing is deleted here" in agent.model.conversation()
    assert '"installed":true' in site.journal("hooks", "status", agent.name, "--json").stdout

    if agent.name != "claude-code":  # It puts the question itself.
        [asked] = calls(site, "mkdir asked")
        site.journal("approve", asked["id"])
        agent.run(agent.shell("mkdir asked"), resume=True)
        assert (site.work / "asked").is_dir()


def test_result_lost_to_a_compaction_is_given_back_and_not_repeated(site, agent, counter):
    agent.run(agent.shell("seq 2000"))  # Gemini CLI summarizes only earlier turns.
    steps = [agent.shell(counter.command), *agent.compaction(), agent.shell(counter.command)]
    agent.run(*steps, resume=True)
    assert len(counter.posts) == 1
    assert "receipt-1" in agent.model.conversation()


def test_command_that_the_agent_refuses_stays_refused_and_can_run_later(site, agent, counter):
    permissions, refused = agent.permissions, agent.refusing(counter.command)
    if refused is None:
        pytest.skip("this agent refuses nothing when it has no terminal")
    agent.run(refused)
    assert counter.posts == []
    agent.permissions = permissions
    agent.run(agent.shell(counter.command), resume=True)
    assert len(counter.posts) == 1
    assert [it["id"] for it in site.operations() if it["status"] != "settled"] == []


def test_mcp_and_subagent_calls_are_recorded_once_with_both_installations(site, agent):
    agent.add_bank()
    site.journal("hooks", "install", agent.name, "--user")
    subagent = agent.subagent(agent.shell("touch helped"))
    agent.run(agent.shell("touch first"), *agent.refund(), *subagent)
    assert (site.home / "refunds").read_text() == "17\n"
    operations = site.operations()
    assert [it["state"] for it in operations if "refund" in it["tool"]] == ["done"]
    assert [it["state"] for it in calls(site, "touch")] == ["done"] * (2 if subagent else 1)
    assert len({it["session"] for it in operations}) == 1
    assert {site.details(it["id"])["events"][0]["turn"] for it in operations} == {1}

    site.journal("hooks", "uninstall", agent.name)
    agent.run(agent.shell("touch second"))
    assert len(calls(site, "touch second")) == 1


def test_unusable_journal_lets_reads_go_on_and_stops_writes(site, agent):
    write(site.work / "notes.txt", "a line to read\n")
    write(site.home / ".local/state/action-journal", "not a folder")
    agent.run(agent.read("notes.txt"), agent.shell("touch written"))
    assert "a line to read" in agent.model.conversation()
    assert "journal hooks uninstall" in agent.model.conversation()
    assert not (site.work / "written").exists()


def test_hooks_work_when_the_program_is_not_on_the_path(site, agent):
    site.env["PATH"] = agent.env["PATH"] = os.environ["PATH"]
    site.journal("hooks", "install", agent.name, "--journal", "../the $HOME's journal")
    agent.run(agent.shell("touch made"))
    site.env["ACTION_JOURNAL"] = str(site.path / "the $HOME's journal")
    assert [it["state"] for it in site.operations()] == ["done"]


def test_push_that_is_interrupted_is_not_repeated_blindly(site, agent):
    remote, pushes = site.path / "remote.git", site.path / "pushes"
    identity = "-c user.name=Test -c user.email=test@example.com"
    setup = f"git init -q --bare {remote} && git init -q -b main && git remote add origin {remote}"
    setup += f" && git {identity} commit -q --allow-empty -m First"
    subprocess.run(setup, shell=True, cwd=site.work, env=site.env, check=True)
    # The push has landed, and its reply never comes.
    write(remote / "hooks/post-receive", f"#!/bin/sh\necho >> {pushes}\nexec sleep 100\n")
    (remote / "hooks/post-receive").chmod(0o755)
    agent.run()
    process = agent.start(agent.shell("git push origin main"), resume=True)
    until(lambda: pushes.exists() or process.poll() is not None)
    site.interrupt(process)

    agent.run(agent.shell("git push origin main"), resume=True)
    assert "This call was NOT run" in agent.model.conversation()
    assert [it["state"] for it in calls(site, "git push")] == ["done", "denied"]


def test_server_in_the_background_does_not_get_in_the_way_of_an_undo(site, agent):
    write(site.work / "notes.txt", "one\n")
    server = "for _ in $(seq 600); do test -e ../stop && break; sleep 0.1; done"

    def stop():
        (site.path / "stop").touch()
        return "Done."

    agent.run(agent.background(server), agent.shell("rm notes.txt"), stop)
    assert [it["state"] for it in site.operations()] == ["done", "done"]
    site.journal("undo", "--turn")
    assert (site.work / "notes.txt").read_text() == "one\n"
