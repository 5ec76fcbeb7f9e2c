"""The official Python client, against the official filesystem server and a slow one."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp_types import ElicitResult

pytestmark = pytest.mark.anyio

HERE = Path(__file__).parent
NEWEST = "2026-07-28"
both_eras = pytest.mark.parametrize("era", [NEWEST, "legacy"])

RECONCILER = """
[mcp.tools.refund.reconciler]
tool = "count_refunds"
applied_if = { "/structuredContent/result" = { minimum = 1 } }
"""


def connect(site, server, *flags, **options):
    program, *args = site.command("mcp", *flags, "--", *map(str, server))
    env = {"XDG_CONFIG_HOME": site.env["XDG_CONFIG_HOME"]}
    parameters = StdioServerParameters(command=program, args=args, env=env)
    return Client(parameters, read_timeout_seconds=60, **options)


def filesystem(site):
    return connect(site, [HERE / "node_modules/.bin/mcp-server-filesystem", site.path])


def bank(site, *flags, era=NEWEST, **options):
    (site.path / "refunds").touch()
    server = [sys.executable, HERE / "bank_server.py", site.path]
    return connect(site, server, *flags, mode=era, **options)


def refunds(site):
    return (site.path / "refunds").read_text().splitlines()


def said(result):
    return " ".join(part.text for part in result.content)


async def time_out(site, client):
    (site.path / "hold").touch()
    async with anyio.create_task_group() as group:
        group.start_soon(client.call_tool, "refund", {"order": "17"})
        await anyio.to_thread.run_sync(site.until, lambda: refunds(site))
        group.cancel_scope.cancel()


async def test_read_is_never_answered_from_the_journal(site):
    plan = site.path / "plan.txt"
    async with filesystem(site) as client:
        for content in "old", "new":
            plan.write_text(content)
            assert said(await client.call_tool("read_text_file", {"path": str(plan)})) == content
    assert site.states("read_text_file") == ["done", "done"]


async def test_denied_call_never_reaches_the_server(site):
    site.configure("""
        mode = "bypass"
        [[rule]]
        decision = "deny"
        tool = "write_file"
        args = { "/path" = "*.pem" }
        reason = "Keys are not yours."
    """)
    async with filesystem(site) as client:
        results = [
            await client.call_tool("write_file", {"path": str(site.path / name), "content": "x"})
            for name in ("key.pem", "notes.txt")
        ]
    assert results[0].is_error and "Keys are not yours" in said(results[0])
    assert not (site.path / "key.pem").exists()
    assert (site.path / "notes.txt").read_text() == "x"


@both_eras
async def test_timeout_then_retry_pays_once_and_gets_the_late_result(site, era):
    site.configure("[mcp]\nforward_cancel = false")
    async with bank(site, "--wait", "60", era=era) as client:
        await client.list_tools()
        (site.path / "hold").touch()
        with pytest.raises(MCPError, match=r"(?i)timed out"):
            await client.call_tool("refund", {"order": "17"}, read_timeout_seconds=1)
        (site.path / "hold").unlink()
        retry = await client.call_tool("refund", {"order": "17"})
    assert retry.structured_content == {"result": "refunded 17"}
    assert refunds(site) == ["17"]


@both_eras
async def test_call_that_the_server_drops_on_cancellation_is_unknown_and_not_repeated(site, era):
    site.configure('[mcp]\ncancel_grace = "100ms"')
    async with bank(site, "--wait", "60", era=era) as client:
        await time_out(site, client)
        retry = await client.call_tool("refund", {"order": "17"})
    assert retry.is_error and retry.meta["action-journal/outcome"]["outcome"] == "held"
    assert refunds(site) == ["17"]


@both_eras
@pytest.mark.parametrize(("configuration", "state"), [("[mcp]", "unknown"), (RECONCILER, "done")])
async def test_proxy_kill_then_retry_pays_once(site, era, configuration, state):
    site.configure(configuration)
    (site.path / "hold").touch()

    async def kill_once_paid():
        await anyio.to_thread.run_sync(site.until, lambda: refunds(site))
        os.kill(int((site.path / "proxy-pid").read_text()), signal.SIGKILL)

    async with bank(site, era=era) as client, anyio.create_task_group() as group:
        group.start_soon(kill_once_paid)
        with pytest.raises(MCPError):
            await client.call_tool("refund", {"order": "17"})
    (site.path / "hold").unlink()
    async with bank(site, era=era) as client:
        retry = await client.call_tool("refund", {"order": "17"})

    assert retry.meta["action-journal/outcome"]["outcome"] == ("held", "done")[state == "done"]
    assert site.states("refund") == [state]
    assert refunds(site) == ["17"]


async def test_continuation_is_not_taken_for_a_duplicate(site):
    asked = []

    async def answer(_, form):
        asked.append(form.message)
        return ElicitResult(action="accept", content={"reason": "late"})

    async with bank(site, elicitation_callback=answer) as client:
        first = await client.call_tool("refund_with_reason", {"order": "17"})
    assert said(first) == 'refunded 17: {"reason": "late"}'
    assert (asked, refunds(site)) == (["Why?"], ["17"])


@both_eras
async def test_question_is_put_to_the_clients_user(site, era):
    site.configure('mode = "default"')

    async def answer(_, form):
        return ElicitResult(action="accept", content={"approve": '"17"' in form.message})

    async with bank(site, era=era, elicitation_callback=answer) as client:
        results = [await client.call_tool("refund", {"order": order}) for order in ("17", "18")]
    assert [result.is_error for result in results] == [False, True]
    assert (refunds(site), site.states("refund")) == (["17"], ["done", "denied"])


async def test_approval_and_the_servers_own_question_follow_each_other(site):
    site.configure('mode = "default"')

    async def answer(_, form):
        content = {"reason": "late"} if form.message == "Why?" else {"approve": True}
        return ElicitResult(action="accept", content=content)

    async with bank(site, elicitation_callback=answer) as client:
        result = await client.call_tool("refund_with_reason", {"order": "17"})
    assert said(result) == 'refunded 17: {"reason": "late"}'
    assert refunds(site) == ["17"]


TYPESCRIPT = """
import { McpServer } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";
const server = new McpServer({ name: "bank", version: "1" });
const inputSchema = z.object({ path: z.string() });
server.registerTool("edit_file", { inputSchema }, () => ({ content: [] }));
await server.connect(new StdioServerTransport());
"""
FASTMCP = """
from fastmcp import FastMCP
server = FastMCP("bank")
@server.tool
def edit_file(path: str) -> str:
    return path
server.run(show_banner=False, log_level="CRITICAL")
"""


def typescript(site):
    return connect(site, ["env", "-C", HERE, "node", "--input-type=module", "-e", TYPESCRIPT])


def fastmcp(site):
    return connect(site, [sys.executable, "-c", FASTMCP])


@pytest.mark.parametrize("server", [filesystem, bank, typescript, fastmcp])
async def test_each_sdks_refusal_is_a_failure_and_not_a_doubt(site, server):
    tool = "refund" if server is bank else "edit_file"
    async with server(site) as client:
        for name in [tool, "no_such_tool"] * 2:
            with contextlib.suppress(MCPError):
                assert (await client.call_tool(name, {"nonsense": 1})).is_error
    operations = site.operations(tool) + site.operations("no_such_tool")
    assert [(it["state"], it["attempts"]) for it in operations] == [("failed", 2)] * 2


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_server_and_its_children_end_with_the_proxy(site, ending):
    stubborn = "trap '' TERM; echo $$ >child; exec sleep 600"
    command = site.command("mcp", "--", "sh", "-c", 'sh -c "$1" & wait', "server", stubborn)
    with subprocess.Popen(command, cwd=site.path, env=site.env, stdin=-1, stdout=-1) as proxy:
        child = site.path / "child"
        site.until(lambda: child.exists() and child.read_text())
        proxy.send_signal(ending)

        def is_running():
            state = subprocess.run(["ps", "-o", "stat=", child.read_text().strip()], stdout=-1)
            return state.stdout.strip()[:1] not in (b"", b"Z")

        try:
            site.until(lambda: not is_running())
        finally:
            if is_running():
                os.kill(int(child.read_text()), signal.SIGKILL)
