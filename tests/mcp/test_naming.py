"""Which calls are the same operation."""

import pytest
from wire import TOOLS, error, outcome, said, text


def named(id):
    return {"_meta": {"action-journal/operation-id": id}}


def test_clients_id_outranks_the_template_and_the_annotations(site, start):
    site.configure('[mcp.tools.put]\nid = "put:{order}"')
    wire = start()
    wire.served("put", **named("mine:1"))
    wire.served("put", **named("mine:2"))
    assert outcome(wire.held("put", **named("mine:1"))) == "done"
    assert [operation["id"] for operation in site.operations("put")] == ["mine:1", "mine:2"]


def test_template_holds_past_the_window_and_names_what_differs(site, start):
    site.configure('[mcp]\nretry_window = "0s"\n[mcp.tools.pay]\nid = "refund:{order}"')
    wire = start()
    wire.served("pay", {"order": "17", "cents": 5})
    assert outcome(wire.held("pay", {"cents": 5.0, "order": "17"})) == "done"
    conflict = wire.held("pay", {"order": "17", "cents": 6})
    assert outcome(conflict) == "conflict" and "cents" in said(conflict)
    nameless = wire.held("pay", {"cents": 5})
    assert nameless["result"]["isError"] and "order" in said(nameless)


@pytest.mark.parametrize("tool", ["put", "find"])
def test_harmless_tools_are_always_forwarded_and_recorded(site, start, tool):
    wire = start()
    ids = [wire.call(tool) for _ in range(3)]
    assert sorted(wire.server.message()["id"] for _ in ids) == ids
    for id in ids:
        wire.server.send(id=id, result=text(f"reply {id}"))
        assert said(wire.client.message()) == f"reply {id}"
    wire.served(tool)
    assert site.states(tool) == ["done"] * 4


def test_configuration_overrides_an_annotation_either_way(site, start):
    site.configure("[mcp.tools]\nput.idempotent = false\npay.idempotent = true")
    wire = start()
    for tool in "put", "pay", "pay":
        wire.served(tool, reply=error("no"))
    assert outcome(wire.held("put")) == "held"


def test_same_call_to_another_server_is_another_operation(site, start):
    for name in "one", "two":
        start(name=name).served()
    assert site.states("pay") == ["done", "done"]


def test_id_that_another_named_server_has_used_is_a_conflict_and_no_replay(start):
    start(name="staging").served(**named("refund:17"))
    assert outcome(start(name="live").held(**named("refund:17"))) == "conflict"


def test_tools_are_asked_for_again_after_the_server_has_failed_to_list_them(start):
    wire = start(tools=None)
    wire.served()
    wire.tools = TOOLS
    assert [outcome(wire.served("find")) for _ in range(2)] == [None, None]


def test_proxies_that_share_a_journal_forward_each_call_once(start):
    wires = [start("--wait", "60", new_client=True) for _ in range(3)]
    orders = [str(n) for n in range(20)]
    for order in orders:
        for wire in wires:
            wire.call("pay", {"order": order})
    paid = []
    while len(paid) < len(orders):
        for wire in (wire for wire in wires if not wire.server.lines.empty()):
            request = wire.server.message()
            paid.append(request["params"]["arguments"]["order"])
            wire.server.send(id=request["id"], result=text(f"paid {paid[-1]}."))
    for wire in wires:
        for reply in (wire.client.message() for _ in orders):
            assert f"paid {orders[reply['id'] - 1]}." in said(reply)
        wire.assert_server_got_nothing()
    assert sorted(paid) == sorted(orders)
