"""What passes byte for byte, and what does not pass."""

import json

import pytest
from wire import RELEASE, TOOLS, outcome, said, text

CALL = b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"pay","arguments":{}}}'


def test_all_else_passes_byte_for_byte_both_ways(start):
    wire = start()
    lines = [
        b'{ "method" : "ping",\t"id": 1.0, "jsonrpc":"2.0" }\r\n',
        b'{"jsonrpc":"2.0","method":"n","params":{"big":12345678901234567890123,"e":"\\u00e9"}}\n',
        b'{"jsonrpc":"2.0","id":"s1","result":{"a":1,"a":2}}\n',
        b'[{"jsonrpc":"2.0","id":2,"method":"ping"}, {"jsonrpc":"2.0","method":"n"}]\n',
        b"\n",
    ]
    for sender, receiver in (wire.client, wire.server), (wire.server, wire.client):
        for line in lines:
            sender.write(line)
            assert receiver.line() == line
    wire.server.write(b"starting up \xff\n")
    assert wire.client.line() == b"starting up \xff\n"


def test_call_and_its_reply_pass_byte_for_byte_too(start):
    wire = start()
    call = CALL.replace(b"{}", b'{ "b": 1.50, "a": "\\u00e9" }') + b"\n"
    wire.client.write(call)
    assert wire.server.line() == call
    reply = b'{"result": {"content": [], "n": 1.50}, "id": 7, "jsonrpc": "2.0"}\n'
    wire.server.write(reply)
    assert wire.client.line() == reply


@pytest.mark.parametrize(
    "line",
    [
        b"[" + CALL + b"]",
        b"[[" + CALL + b"]]",
        CALL + CALL,
        CALL + b" // note",
        CALL[:-1],
        CALL.replace(b"{}", b'{"a":NaN}'),
        CALL.replace(b"{}", b'{"a":"\xff"}'),
        CALL.replace(b"{}", b'{"cents":1,"cents":9999}'),
        CALL.replace(b"{}", b'{"a":{"b":1,"\\u0062":2}}'),
        CALL.replace(b"{}", b'{"a":' + b"[" * 100 + b"]" * 100 + b"}"),
        CALL.replace(b"{}", b'"{}"'),
        CALL.replace(b'"name"', b'"name":"find","name"'),
        CALL.replace(b'"name"', b'"name":"find","Name"'),
        CALL.replace(b'"method"', b'"method":"ping","method"'),
        CALL.replace(b'"method"', b'"method":"ping","Method"'),
        CALL.replace(b"tools/call", b"Tools/Call"),
        CALL.replace(b'"id":7,', b""),
        b'{"method":"ping","params":\r' + CALL + b"\r}",
    ],
)
def test_line_that_could_hide_a_call_is_refused(start, line):
    wire = start()
    wire.client.write(line + b"\n")
    assert "was not passed on" in json.dumps(wire.client.message())
    wire.assert_server_got_nothing()


@pytest.mark.parametrize("line", [b"\xef\xbb\xbf" + CALL, CALL.replace(b"s/c", b"s\\/\\u0063")])
def test_call_is_judged_however_it_is_spelled(site, start, line):
    site.configure("tools = []")
    wire = start()
    wire.client.write(line + b"\r\n")
    assert outcome(wire.client.message()) == "denied"
    wire.assert_server_got_nothing()


@pytest.mark.parametrize("line", [CALL.replace(b"{}", b"NaN"), CALL.replace(b"meth", b"Meth")])
def test_refusal_names_the_request_where_that_can_be_told(start, line):
    wire = start()
    wire.client.write(line + b"\n")
    assert wire.client.message()["id"] == 7


def test_other_requests_reply_cannot_pass_for_a_calls(site, start):
    wire = start()
    id = wire.call()
    wire.server.message()
    wire.client.send(id=id, method="ping")
    assert "no reply yet" in wire.client.message()["error"]["message"]
    wire.assert_server_got_nothing()


def test_oversized_message_is_refused_by_its_id_and_the_proxy_goes_on(site, start):
    wire, huge = start(), "x" * (64 << 20)
    wire.client.send(
        method="tools/call", params={"name": "pay", "arguments": {"a": huge}}, id="big"
    )
    refusal = wire.client.message()
    assert refusal["id"] == "big" and "64 MiB" in refusal["error"]["message"]

    dropped = wire.served(reply={"result": {"content": [], "a": huge}})
    assert dropped["id"] == 1 and "64 MiB" in dropped["error"]["message"]
    assert outcome(wire.held()) == "held"


def test_server_that_cannot_start_is_named(site):
    result = site.run("mcp", "--", "no-such-server")
    assert (result.returncode, result.stdout) == (2, "")
    assert "cannot start no-such-server" in result.stderr


def test_schemas_pass_unchanged_and_the_last_page_gains_one_strict_tool(start):
    wire, pages = start(), []
    for page in {"tools": TOOLS[:2], "nextCursor": "2"}, {"tools": TOOLS[2:], "ttlMs": 5}:
        wire.client.send(id=1, method="tools/list")
        wire.server.send(id=wire.server.message()["id"], result=page)
        pages.append((wire.client.message()["result"], page))
    added = pages[1][0]["tools"].pop()
    assert all(listed == page for listed, page in pages)
    schema = added["inputSchema"]
    assert added["name"] == RELEASE and schema["additionalProperties"] is False
    assert sorted(schema["required"]) == sorted(schema["properties"])


def test_list_with_nothing_that_could_be_held_gains_no_tool(start):
    wire = start()
    wire.client.send(id=1, method="tools/list")
    wire.server.send(id=wire.server.message()["id"], result={"tools": TOOLS[2:]})
    assert wire.client.message()["result"] == {"tools": TOOLS[2:]}


@pytest.mark.parametrize(
    ("value", "other"),
    [
        (b'"cut \\ud83d"', b'"cut \\ud83e"'),
        (b"20000000000000000000", b"20000000000000000001"),
        (b"0.10000000000000000001", b"0.10000000000000000002"),
        (b"1e999", b"1e998"),
    ],
)
def test_unusual_argument_reaches_the_server_and_is_told_from_its_neighbour(start, value, other):
    wire = start()
    calls = [CALL.replace(b"{}", b'{"a":%s}' % it) + b"\n" for it in (value, other)]
    for call in calls:
        wire.client.write(call)
        assert wire.server.line() == call
        wire.server.send(id=7, result={**text("no"), "isError": True})
        assert outcome(wire.client.message()) is None
    wire.client.write(calls[0])
    assert outcome(wire.client.message()) == "held"


def test_cancellation_inside_a_batch_counts(start):
    wire = start()
    id, ping = wire.forwarded(), {"jsonrpc": "2.0", "id": "p", "method": "ping"}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}
    wire.client.write(json.dumps([cancel, ping]).encode() + b"\n")
    heard = [wire.server.message() for _ in range(2)]
    assert cancel in heard and [ping] in heard
    wire.server.send(id=id, result=text("paid late"))
    wire.client.message()
    assert said(wire.held()).startswith("paid late")
