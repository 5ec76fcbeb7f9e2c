"""A working session with the real git and filesystem servers, and no configuration."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import Site

HERE = Path(__file__).parent
# It needs an older MCP library than the other two, so it has an environment of its own.
ADAPTERS_PYTHON = HERE.parents[1] / "target/langchain-mcp-adapters-env/bin/python"
each_client = pytest.mark.parametrize("client", ["official", "langchain", "langchain_mcp_adapters"])

NOT_IDEMPOTENT = {"edit_file", "move_file", "git_checkout", "git_commit", "git_create_branch"}


def work(site, client, proxied=True, faulty=False):
    repo, control = site.path / "repo", site.path / "control"
    control.mkdir()
    for args in (
        ["init", "--quiet", "--initial-branch", "main", repo],
        ["-C", repo, "config", "user.name", "Agent"],
        ["-C", repo, "config", "user.email", "agent@example.com"],
        ["-C", repo, "commit", "--quiet", "--allow-empty", "--message", "Start"],
    ):
        subprocess.run(["git", *args], check=True)
    servers = {
        "git": [Path(sys.executable).with_name("mcp-server-git"), "--repository", repo],
        "files": [HERE / "node_modules/.bin/mcp-server-filesystem", repo],
    }
    before = site.command("mcp", "--") if proxied else []
    before += [sys.executable, "-I", HERE / "session/faults.py", control] if faulty else []
    settings = {
        "client": client,
        "repo": repo,
        "control": control,
        "faulty": faulty,
        "servers": {name: before + command for name, command in servers.items()},
        "env": {"XDG_CONFIG_HOME": site.env["XDG_CONFIG_HOME"]},
    }
    python = ADAPTERS_PYTHON if client == "langchain_mcp_adapters" else sys.executable
    command = [python, HERE / "session/agent.py", json.dumps(settings, default=os.fspath)]
    return json.loads(subprocess.check_output(command, cwd=site.path, timeout=900))


@pytest.fixture(scope="module")
def without_proxy(tmp_path_factory):
    report = work(Site(tmp_path_factory.mktemp("direct")), "official", proxied=False)
    assert len(report["steps"]) >= 40 and len(report["errors"]) == 4
    assert report["end"]["files"]["plan.txt"].count("step") == 4
    return report


@each_client
def test_session_ends_as_it_does_without_the_proxy_and_needs_nobody(site, client, without_proxy):
    assert work(site, client) == without_proxy
    assert site.needing_a_person() == []


@each_client
def test_session_with_timeouts_and_kills_repeats_no_effect(site, client, without_proxy):
    report = work(site, client, faulty=True)
    assert report["faults"] == 11 and report["held"] >= 6
    assert (report["end"], report["errors"]) == (without_proxy["end"], without_proxy["errors"])
    calls = (site.path / "control/calls").read_text().split()
    expected = [tool for tool in report["steps"] if tool in NOT_IDEMPOTENT]
    assert [tool for tool in calls if tool in NOT_IDEMPOTENT] == expected
