"""What becomes of a call after it has been forwarded."""

import signal

import pytest
from wire import outcome, said, text

BROKEN = {"error": {"code": -32603, "message": "the bank hung up"}}
TOOL_ERROR = {"result": {**text("no funds"), "isError": True}}
RECONCILER = """
[mcp.tools.pay.reconciler]
tool = "{tool}"
args = {{ key = "{{order}}" }}
applied_if = {{ "/content/0/text" = "found" }}
not_applied_if = {{ "/content/0/text" = "absent" }}
settle = "{settle}"
"""


def forwarded(wire):
    id = wire.call()
    assert wire.server.message()["id"] == id
    return id


@pytest.mark.parametrize("reply", [BROKEN, TOOL_ERROR])
def test_error_is_passed_on_and_leaves_doubt(start, reply):
    wire = start()
    assert wire.served(reply=reply) == {"jsonrpc": "2.0", "id": 1, **reply}
    retry = wire.held()
    assert retry["result"]["isError"] and outcome(retry) == "unknown"


def test_refusal_or_an_error_that_is_declared_harmless_lets_the_retry_run(site, start):
    site.configure('[mcp.tools.ship]\nerrors_mean = "not_applied"')
    wire = start()
    wire.served("pay", reply={"error": {"code": -32602, "message": "Invalid params"}})
    wire.served("ship", reply=TOOL_ERROR)
    assert [said(wire.served(tool)) for tool in ("pay", "ship")] == ["paid", "paid"]


@pytest.mark.parametrize("cancel_grace", ["0s", "1h"])
def test_late_reply_settles_a_cancelled_call(site, start, cancel_grace):
    site.configure(f'[mcp]\ncancel_grace = "{cancel_grace}"')
    wire = start("--wait", "0")
    id = forwarded(wire)
    wire.cancel(id)
    assert wire.server.message()["params"] == {"requestId": id}
    if cancel_grace == "0s":
        site.until(lambda: site.states("pay") == ["unknown"])
    assert outcome(wire.held()) == ("unknown" if cancel_grace == "0s" else "in_progress")

    wire.server.send(id=id, result=text("paid late"))
    assert wire.client.message()["id"] == id
    assert said(wire.held()).startswith("paid late")


def test_servers_death_is_no_failure(site, start):
    wire = start()
    forwarded(wire)
    wire.server.close()
    assert outcome(wire.client.message()) == "unknown"
    assert wire.process.wait(60) == 0
    assert outcome(start().held()) == "unknown"


def test_reply_that_comes_after_the_client_has_left_is_recorded(site, start):
    wire = start()
    id = forwarded(wire)
    wire.client.close()
    assert wire.server.line() == b""
    wire.server.send(id=id, result=text("paid"))
    wire.server.close()
    wire.process.wait(60)
    assert site.states("pay") == ["done"]


def test_signal_goes_to_the_server_and_the_doubt_is_recorded(site, start):
    wire = start()
    forwarded(wire)
    wire.process.send_signal(signal.SIGTERM)
    assert wire.server.line() == b""
    wire.server.close()
    assert wire.process.wait(60) == 128 + signal.SIGTERM
    assert site.states("pay") == ["unknown"]


def test_outcome_that_the_client_has_seen_survives_a_kill(start):
    wire = start()
    wire.served()
    wire.kill()
    assert said(start().held()).startswith("paid")


def test_calls_run_side_by_side_and_each_gets_its_own_reply(site, start):
    wire = start()
    for id, order in (1, "number"), ("1", "text"):
        params = {"name": "pay", "arguments": {"order": order}}
        wire.client.send(id=id, method="tools/call", params=params)
        wire.server.message()
    for id, order in ("1", "text"), (1, "number"):
        wire.server.send(id=id, result=text(order))
        assert wire.client.message()["id"] == id
    wire.last_id = 1
    assert said(wire.held("pay", {"order": "text"})).startswith("text")


def test_task_handle_is_no_outcome(site, start):
    wire = start("--wait", "0")
    wire.served(reply={"result": {"task": {"taskId": "t", "status": "working"}}})
    assert outcome(wire.held()) == "in_progress"
    wire.client.send(id="fetch", method="tasks/result", params={"taskId": "t"})
    wire.server.send(id=wire.server.message()["id"], result=text("paid at last"))
    assert said(wire.client.message()) == "paid at last"
    assert said(wire.held()).startswith("paid at last")


def test_only_the_expected_continuation_gets_through_and_only_once(start):
    wire = start("--wait", "0")
    wire.served(reply={"result": {"resultType": "input_required", "requestState": "s"}})
    assert outcome(wire.held()) == "in_progress"
    assert outcome(wire.held(requestState="other")) == "in_progress"
    assert said(wire.served(requestState="s")) == "paid"
    assert outcome(wire.held(requestState="s")) == "done"


@pytest.mark.parametrize(
    ("found", "settle", "expected"),
    [
        ("found", "1h", "done"),
        ("absent", "0s", None),
        ("absent", "1h", "unknown"),
        ("down for maintenance", "0s", "unknown"),
    ],
)
def test_reconciler_decides_the_retry(site, start, found, settle, expected):
    site.configure(RECONCILER.format(tool="find", settle=settle))
    wire = start("--wait", "0")
    forwarded(wire)
    wire.kill()

    wire = start("--wait", "0")
    id = wire.call()
    look_up = wire.server.message()
    assert look_up["params"] == {"name": "find", "arguments": {"key": "17"}}
    wire.server.send(id=look_up["id"], result=text(found))
    if expected is None:
        assert wire.server.message()["id"] == id
        wire.server.send(id=id, result=text("paid"))
    assert outcome(wire.client.message()) == expected
    wire.assert_server_got_nothing()


def test_tool_that_may_write_is_not_used_as_a_reconciler(site, start):
    site.configure(RECONCILER.format(tool="put", settle="0s"))
    wire = start()
    wire.served(reply=BROKEN)
    retry = wire.held()
    assert outcome(retry) == "unknown" and "read-only" in said(retry)


def test_persons_word_settles_it(site, start):
    wire = start()
    wire.served(reply=BROKEN)
    id = site.operations("pay")[0]["id"]
    assert site.run("resolve", id, "failed", "--reason", "no such payment").returncode == 0
    assert said(wire.served()) == "paid"


@pytest.mark.parametrize(
    "error",
    [
        {"code": -32600, "message": "Elicitation not supported"},
        {"code": -32602, "message": "Invalid request parameters"},
    ],
)
def test_code_that_a_tool_may_have_passed_up_is_no_refusal(start, error):
    wire = start()
    wire.served(reply={"error": error})
    assert outcome(wire.held()) == "unknown"


def test_refusal_proves_nothing_once_the_server_has_asked_the_client_something(start):
    wire = start()
    id = forwarded(wire)
    wire.server.send(id="s", method="roots/list")
    wire.server.send(id=id, error={"code": -32602, "message": "Invalid params"})
    assert [wire.client.message()["id"] for _ in range(2)] == ["s", id]
    assert outcome(wire.held()) == "unknown"


@pytest.mark.parametrize("cause", ["cancelled", "output", "too long"])
def test_only_the_tools_own_error_is_covered_by_its_configuration(site, start, cause):
    site.configure('[mcp.tools.pay]\nerrors_mean = "not_applied"')
    wire = start()
    id = forwarded(wire)
    if cause == "cancelled":
        wire.cancel(id)
        wire.server.message()
        wire.server.send(id=id, error={"code": 0, "message": "Request cancelled"})
    elif cause == "output":
        error = text("MCP error -32602: Output validation error: no")
        wire.server.send(id=id, result={**error, "isError": True})
    else:
        wire.server.send(id=id, result=text("x" * (64 << 20)))
    assert wire.client.message()["id"] == id
    assert outcome(wire.held()) == "unknown"


@pytest.mark.parametrize("flaw", [b"NaN", b'"\xff"'])
def test_reply_that_is_not_json_is_passed_on_once_the_doubt_is_on_record(site, start, flaw):
    wire = start()
    line = b'{"jsonrpc":"2.0","id":%d,"result":{"content":[],"a":%s}}\n' % (forwarded(wire), flaw)
    wire.server.write(line)
    assert wire.client.line() == line
    assert site.states("pay") == ["unknown"]


def test_late_success_overrules_a_failure(site, start):
    site.configure('[mcp]\ncancel_grace = "0s"')
    wire = start()
    id = forwarded(wire)
    wire.cancel(id)
    wire.server.message()
    site.until(lambda: site.states("pay") == ["unknown"])
    operation = site.operations("pay")[0]["id"]
    site.until(lambda: site.run("resolve", operation, "failed", "--reason", "no").returncode == 0)
    wire.server.send(id=id, result=text("paid late"))
    wire.client.message()
    assert said(wire.held()).startswith("paid late")


def test_servers_end_is_noticed_although_its_child_keeps_its_output_open(start):
    wire = start()
    forwarded(wire)
    wire.process.terminate()
    assert outcome(wire.client.message()) == "unknown"
    assert wire.process.wait(60) == 128 + signal.SIGTERM
