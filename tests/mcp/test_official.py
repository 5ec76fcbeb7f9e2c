"""The official Python client, against the official filesystem server and a slow one."""

import os
import signal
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


def edit_that_can_be_applied_twice(site):
    plan = site.path / "plan.txt"
    plan.write_text("start\n")
    return plan, {"path": str(plan), "edits": [{"oldText": "start", "newText": "start\nstep"}]}


async def time_out(site, client):
    (site.path / "hold").touch()
    async with anyio.create_task_group() as group:
        group.start_soon(client.call_tool, "refund", {"order": "17"})
        await anyio.to_thread.run_sync(site.until, lambda: refunds(site))
        group.cancel_scope.cancel()


async def test_retried_edit_is_applied_once_across_a_restart_too(site):
    plan, edit = edit_that_can_be_applied_twice(site)
    async with filesystem(site) as client:
        first = await client.call_tool("edit_file", edit)
        second = await client.call_tool("edit_file", edit)
    async with filesystem(site) as client:
        third = await client.call_tool("edit_file", edit)

    assert plan.read_text() == "start\nstep\n"
    assert not first.is_error and "already done" not in said(first)
    for retry in second, third:
        assert not retry.is_error and "already done" in said(retry)
        assert retry.structured_content == first.structured_content


async def test_model_can_repeat_on_purpose_and_that_repeat_is_safe_to_retry(site):
    plan, edit = edit_that_can_be_applied_twice(site)
    async with filesystem(site) as client:
        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        assert "action_journal_repeat" in schemas["edit_file"]["properties"]
        assert "action_journal_repeat" not in schemas["read_text_file"]["properties"]
        await client.call_tool("edit_file", edit)
        for _ in range(2):
            await client.call_tool("edit_file", {**edit, "action_journal_repeat": "second time"})
    assert plan.read_text() == "start\nstep\nstep\n"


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


@pytest.mark.parametrize("server", [filesystem, bank])
async def test_each_sdks_refusal_is_a_failure_and_not_a_doubt(site, server):
    tool = "edit_file" if server is filesystem else "refund"
    async with server(site) as client:
        for name in tool, "no_such_tool":
            assert (await client.call_tool(name, {"nonsense": 1})).is_error
            assert site.states(name) == ["failed"]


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
    assert retry.is_error and retry.meta["action-journal/outcome"]["outcome"] == "unknown"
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

    assert retry.meta["action-journal/outcome"]["outcome"] == state
    assert site.states("refund") == [state]
    assert refunds(site) == ["17"]


async def test_continuation_is_not_taken_for_a_duplicate(site):
    asked = []

    async def answer(_, form):
        asked.append(form.message)
        return ElicitResult(action="accept", content={"reason": "late"})

    async with bank(site, elicitation_callback=answer) as client:
        first = await client.call_tool("refund_with_reason", {"order": "17"})
        retry = await client.call_tool("refund_with_reason", {"order": "17"})
    assert said(first) == 'refunded 17: {"reason": "late"}'
    assert said(first) in said(retry) and "already done" in said(retry)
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
