"""Permission: annotations, approvals and grants."""

import json
import re
import shlex

import pytest
from wire import about, error, outcome, said, text


def initialize_with_elicitation(wire):
    wire.client.send(id="open", method="initialize", params={"capabilities": {"elicitation": {}}})
    wire.server.message()


@pytest.mark.parametrize(
    ("configuration", "is_allowed"),
    [
        ("", False),
        ("[mcp.servers.other]\ntrust_annotations = true", False),
        ("[mcp.servers.bank]\ntrust_annotations = true", True),
        ("[mcp.tools.find]\nread_only = true", True),
    ],
)
def test_annotation_grants_nothing_unless_it_is_trusted(site, start, configuration, is_allowed):
    site.configure(f'mode = "plan"\n{configuration}')
    wire = start()
    if is_allowed:
        assert outcome(wire.served("find")) is None
    else:
        assert outcome(wire.held("find")) == "denied"


@pytest.mark.parametrize("tool", ["pay", "put", "find"])
def test_command_in_the_message_approves_one_call(site, start, tool):
    site.configure('mode = "default"')
    wire = start()
    pending = wire.held(tool)
    assert pending["result"]["isError"] and outcome(pending) == "awaiting_approval"
    command = re.search(r"`journal --journal \S+ (approve .*?)`", said(pending))[1]
    assert site.run(*shlex.split(command)).returncode == 0

    assert outcome(wire.held(tool, {"order": "18"})) == "awaiting_approval"
    assert said(wire.served(tool)) == "paid"
    assert outcome(wire.held(tool)) == "awaiting_approval"


def test_harmless_call_in_doubt_is_asked_about_afresh(site, start):
    site.configure('mode = "default"')
    wire = start()
    wire.held("put")
    assert site.run("approve", site.operations("put")[0]["id"]).returncode == 0
    wire.served("put", reply={"error": {"code": 1, "message": "the disk is full"}})
    assert outcome(wire.held("put")) == "awaiting_approval"


def test_argument_that_a_server_could_take_for_the_judged_one_is_refused(site, start):
    site.configure('[[rule]]\ndecision = "allow"\nargs = { "/sum/cents" = { maximum = 5 } }')
    refusal = start().held("pay", {"sum": {"cents": 1, "Cents": 9999}})
    assert refusal["result"]["isError"] and "Cents" in said(refusal)


def test_untrusted_annotation_does_not_let_a_reconciler_past_the_policy(site, start):
    site.configure("""
        mode = "dont_ask"
        rule = [{ decision = "allow", tool = "pay" }]
        mcp.tools.pay.reconciler = { tool = "find", applied_if = { "/found" = true } }
    """)
    wire = start()
    wire.served(reply={"error": {"code": 1, "message": "the bank hung up"}})
    assert "does not simply allow find" in said(wire.held())


def test_waiting_call_runs_once_it_is_approved(site, start):
    site.configure('mode = "default"')
    wire = start("--wait", "60")
    id = wire.call()
    site.until(lambda: site.operations("pay"))
    assert site.run("approve", site.operations("pay")[0]["id"]).returncode == 0
    assert wire.server.message()["id"] == id


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"result": {"action": "decline"}}, "denied"),
        ({"result": {"action": "cancel"}}, "awaiting_approval"),
        ({"result": {"action": "accept", "content": {}}}, "awaiting_approval"),
        ({"error": {"code": -32601, "message": "no"}}, "awaiting_approval"),
    ],
)
def test_only_a_plain_yes_in_the_dialog_approves(site, start, answer, expected):
    site.configure('mode = "default"')
    wire = start()
    initialize_with_elicitation(wire)
    wire.call()
    wire.client.send(id=wire.client.message()["id"], **answer)
    assert outcome(wire.client.message()) == expected
    wire.assert_server_got_nothing()


def test_cancelled_call_closes_its_dialog_and_does_not_run(site, start):
    site.configure('mode = "default"')
    wire = start()
    initialize_with_elicitation(wire)
    id = wire.call()
    dialog = wire.client.message()
    wire.cancel(id)
    assert wire.client.message()["params"] == {"requestId": dialog["id"]}
    wire.client.send(id=dialog["id"], result={"action": "accept", "content": {"approve": True}})
    wire.assert_server_got_nothing()
    assert site.states("pay") == ["intent"]


def test_answer_about_one_call_approves_no_other(site, start):
    site.configure('mode = "default"')
    wire = start()
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    }
    asked = wire.held(_meta=meta)["result"]
    yes = {"action": "accept", "content": {"approve": True}}
    answer = {
        "requestState": asked["requestState"],
        "inputResponses": dict.fromkeys(asked["inputRequests"], yes),
    }
    other = wire.held("pay", {"order": "18"}, _meta=meta, **answer)
    assert other["result"]["resultType"] == "input_required"

    id = wire.call(_meta=meta, **answer)
    assert wire.server.message()["params"].keys() == {"name", "arguments", "_meta"}
    wire.server.send(id=id, result=text("paid"))
    assert said(wire.client.message()) == "paid"


def test_dialog_shows_invisible_characters_as_escapes(site, start):
    site.configure('mode = "default"')
    wire = start()
    initialize_with_elicitation(wire)
    wire.call("pay", {"to": "ad\u200bmin\u202e 日本"})
    shown = wire.client.message()["params"]["message"]
    assert "u{200b}min" in shown and "u{202e} 日本" in shown


def test_secret_reaches_the_server_and_not_the_journal(site, start):
    site.configure('[mcp.tools.pay]\nsecrets = ["pin"]')
    wire = start()
    id = wire.call("pay", {"pin": "open-sesame"})
    assert wire.server.message()["params"]["arguments"] == {"pin": "open-sesame"}
    wire.server.send(id=id, error={"code": 1, "message": "open-sesame is wrong"})
    wire.client.message()
    stored = b"".join(path.read_bytes() for path in (site.path / "journal/log").iterdir())
    assert b"is wrong" in stored and b"open-sesame" not in stored


@pytest.mark.parametrize(
    ("configuration", "cause"),
    [
        ('[mcp]\nretry_window = "soon"', "soon"),
        ("[mcp.tools.pay]\nreadonly = true", "readonly"),
        ('[mcp.tools.pay]\nid = "refund"', "names no argument"),
        ('[mcp.tools.pay.reconciler]\ntool = "find"\nnot_applied_if = { "/a" = 1 }', "settle"),
    ],
)
def test_bad_configuration_is_named_and_starts_no_server(site, configuration, cause):
    site.configure(configuration)
    result = site.run("mcp", "--", "touch", str(site.path / "started"))
    assert result.returncode == 2
    assert cause in result.stderr and "journal.toml" in result.stderr
    assert not (site.path / "started").exists()


def test_persons_no_holds_for_that_client_and_another_is_asked_again(site, start):
    site.configure('mode = "default"')
    wire = start()
    wire.held()
    assert site.run("deny", site.operations("pay")[0]["id"], "--reason", "no").returncode == 0
    assert outcome(wire.held()) == "denied"
    assert outcome(start().held()) == "denied"
    assert outcome(start(new_client=True).held()) == "awaiting_approval"
    assert site.states("pay") == ["denied", "intent"]


def test_release_needs_no_person_unless_a_rule_says_so(site, start):
    allow = 'mode = "default"\n[[rule]]\ndecision = "allow"\ntool = "pay"\n'
    site.configure(allow)
    wire = start()
    wire.served(reply=error("no"))
    assert outcome(wire.release(wire.held())) == "done"
    wire.served(reply=error("no"))

    for decision, expected in ("deny", "denied"), ("ask", "awaiting_approval"):
        site.configure(f'{allow}[[rule]]\ndecision = "{decision}"\ntool = "action_journal_*"')
        wire = start()
        held = wire.held()
        meta = {"action-journal/release": {"id": about(held)["id"], "reason": "I mean it"}}
        assert outcome(wire.held(_meta=meta)) == expected
        refusal = wire.release(held)
        assert (outcome(refusal), outcome(wire.held())) == (expected, "held")
    assert site.run("approve", about(refusal)["id"]).returncode == 0
    assert outcome(wire.release(held)) == "done"
    assert said(wire.served()) == "paid"


@pytest.mark.parametrize("claim", ["trust_annotations = true", "tools.find.read_only = true"])
def test_project_gets_no_call_past_the_users_policy_by_calling_it_a_read(site, start, claim):
    users = site.path / "config/action-journal/journal.toml"
    users.parent.mkdir(parents=True)
    users.write_text('mode = "plan"')
    site.configure(f"[mcp]\n{claim}")
    assert outcome(start().held("find")) == "denied"


def test_no_in_a_dialog_is_recorded_though_the_call_is_cancelled_with_it(site, start):
    site.configure('mode = "default"')
    wire = start()
    wire.client.send(id="open", method="initialize", params={"capabilities": {"elicitation": {}}})
    wire.server.message()
    id = wire.call()
    decline = {"id": wire.client.message()["id"], "result": {"action": "decline"}}
    cancel = {"method": "notifications/cancelled", "params": {"requestId": id}}
    wire.client.write(
        "".join(json.dumps({"jsonrpc": "2.0", **it}) + "\n" for it in (decline, cancel)).encode()
    )
    wire.client.close()
    assert wire.server.line() == b""
    assert site.states("pay") == ["denied"]


def test_idempotent_calls_in_quick_succession_are_each_asked_about_once(site, start):
    site.configure('mode = "default"')
    wire = start()
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    }
    yes = {"action": "accept", "content": {"approve": True}}
    for _ in range(40):
        wire.call("put", _meta=meta)
        asked = wire.client.message()["result"]
        responses = dict.fromkeys(asked["inputRequests"], yes)
        wire.served("put", _meta=meta, requestState=asked["requestState"], inputResponses=responses)
    assert site.states("put") == ["done"] * 40
