"""Calls that have no business ID: a blind retry never runs, and a deliberate repeat does."""

import json
import shutil
import time
from pathlib import Path

import pytest
from wire import RELEASE, TOOLS, about, error, outcome, said, text

SLOW = 2.2
TIMED_OUT = error("upstream timed out")


def slowly_served(wire, *args):
    id = wire.forwarded(*args)
    time.sleep(SLOW)
    wire.server.send(id=id, result=text("paid slowly"))
    wire.client.message()


def killed(wire, *args):
    wire.forwarded(*args)
    wire.kill()


def test_repeat_of_a_success_that_the_client_saw_is_new_work(site, start):
    wire = start()
    for turn in range(50):
        assert said(wire.served(reply={"result": text(f"answer {turn}")})) == f"answer {turn}"
    assert site.states("pay") == ["done"] * 50


def test_client_that_connects_afresh_for_each_call_is_still_one_client(site, start):
    for _ in range(3):
        wire = start()
        wire.served()
        wire.client.close()
    assert site.states("pay") == ["done"] * 3


def test_calls_that_one_client_makes_together_on_two_connections_run_once(start):
    first, second = start(), start()
    second.assert_server_got_nothing()
    first.served()
    assert outcome(second.held()) == "held"


def test_another_client_is_held_and_told_the_result_and_how_to_go_on(start):
    start().served(reply={"result": text("receipt 41")})
    wire = start(new_client=True)
    for _ in range(2):
        held = wire.held()
        assert held["result"]["isError"] and outcome(held) == "held"
        assert all(part in said(held) for part in ("receipt 41", RELEASE, about(held)["id"]))


@pytest.mark.parametrize(
    "difference", ["token", "url", "user", "agent", "session", "folder", "display"]
)
def test_no_result_passes_to_another_scope(site, start, difference):
    def connect(name):
        (site.path / name).mkdir(exist_ok=True)
        flags = [f"--{difference}", name] if difference in ("user", "agent", "session") else []
        env = {"token": {"API_TOKEN": f"secret-of-{name}"}, "url": {"API_URL": name}}
        env["display"] = {"DISPLAY": name}
        cwd = site.path / name if difference == "folder" else None
        return start(*flags, env=env.get(difference, {}), cwd=cwd, new_client=True)

    for name in "ann", "bob":
        assert said(connect(name).served(reply={"result": text(f"{name}'s")})) == f"{name}'s"
    retry = said(connect("ann").held())
    assert "ann's" in retry and "bob's" not in retry


def test_clients_that_differ_only_in_a_secret_do_not_wait_for_each_other(site, start):
    ann, bob = (
        start(env={"API_TOKEN": f"secret-of-{name}"}, new_client=True) for name in ("ann", "bob")
    )
    id = ann.forwarded()
    assert said(bob.served(reply={"result": text("bob's")})) == "bob's"
    ann.server.send(id=id, result=text("ann's"))
    assert said(ann.client.message()) == "ann's"
    assert site.states("pay") == ["done"] * 2


def test_call_whose_client_has_left_holds_its_twin_while_it_runs(site, start):
    first = start(env={"API_TOKEN": "old-token"}, new_client=True)
    second = start(env={"API_TOKEN": "new-token"}, new_client=True)
    first.forwarded()
    first.client.close()
    assert first.server.line() == b""
    assert outcome(second.held()) in ("in_progress", "held")
    assert len(site.states("pay")) == 1


def test_variables_that_differ_at_every_start_make_no_new_scope(start):
    start(env={"TMUX_PANE": "%1"}).served()
    assert outcome(start(env={"TMUX_PANE": "%2"}, new_client=True).held()) == "held"


def test_call_with_no_outcome_holds_its_twin_in_another_scope_and_shows_nothing(site, start):
    site.configure('[mcp]\nsettle = "0s"')
    start(env={"API_TOKEN": "old-token"}).served(reply=error("account 5512 timed out"))
    assert said(start("--user", "bob").served()) == "paid"
    for env in {"API_TOKEN": "new-token"}, {"API_URL": "elsewhere"}:
        wire = start(env=env)
        held = wire.held()
        assert outcome(held) == "held" and "5512" not in said(held)
        assert outcome(wire.release(held)) == "done"
        assert said(wire.served()) == "paid"
    assert outcome(start(env={"API_TOKEN": "old-token"}).held()) == "held"
    assert len(site.needing_a_person()) == 1


def test_two_agents_in_two_folders_run_the_same_long_call_side_by_side(site, start):
    for name in "one", "two":
        (site.path / name).mkdir()
        start(cwd=site.path / name, new_client=True).forwarded()


def test_calls_that_differ_only_in_a_secret_are_not_identical(start):
    start().served("pay", {"password": "first-one"})
    wire = start(new_client=True)
    wire.served("pay", {"password": "second-one"})
    assert outcome(wire.held("pay", {"password": "first-one"})) == "held"


def test_error_holds_its_repeat_until_another_tool_has_changed_a_closed_world(site, start):
    wire = start()
    for tool in "move", "pay":
        wire.served(tool, reply=error("no such folder"))
    wire.served("find")
    wire.served("put", reply=error("no"))
    wire.served("move", {"order": "18"})
    assert "no such folder" in said(wire.held("move"))
    start().served("put")
    assert said(wire.served("move")) == "paid"
    assert outcome(wire.held("pay")) == "held"
    site.until(lambda: not site.needing_a_person())


def test_write_beside_a_call_whose_outcome_was_missed_does_not_let_its_retry_run(start):
    wire = start()
    wire.abandoned("move")
    wire.served("put")
    assert "paid late" in said(wire.held("move"))
    killed(wire, "move", {"order": "18"})
    wire = start()
    wire.served("put")
    assert outcome(wire.held("move", {"order": "18"})) == "held"


def test_timeout_stays_held_until_a_release_which_is_good_for_one_run(site, start):
    site.configure('[mcp]\nretry_window = "0s"')
    wire = start()
    wire.served(reply=TIMED_OUT)
    held = [wire.held() for _ in range(3)][-1]
    assert outcome(held) == "held" and "upstream timed out" in said(held)
    assert site.needing_a_person() == [about(held)["id"]]

    assert not wire.release(held)["result"].get("isError")
    assert site.needing_a_person() == []
    wire.served(reply=TIMED_OUT)
    wire.release(held)
    assert outcome(wire.held()) == "held"
    assert site.states("pay") == ["unknown", "unknown"]
    assert "I have looked" in site.run("inspect", about(held)["id"]).stdout


def test_success_or_a_plain_error_is_forgotten_after_the_window(site, start):
    site.configure('[mcp]\nretry_window = "0s"')
    start().served(reply=error("403"))
    for _ in range(2):
        start(new_client=True).served()


def test_release_can_come_with_the_call_and_that_call_is_safe_to_retry(start):
    wire = start()
    wire.served(reply=error("403"))
    meta = {"action-journal/release": {"id": about(wire.held())["id"], "reason": "signed in"}}
    wire.served(_meta=meta, reply=TIMED_OUT)
    assert outcome(wire.held(_meta=meta)) == "held"


def test_call_can_be_declared_repeatable_for_this_client_alone(start):
    wire = start()
    wire.served(reply=TIMED_OUT)
    wire.release(wire.held(), repeatable=True)
    for _ in range(3):
        wire.served(reply=TIMED_OUT)
    assert outcome(start(new_client=True).held()) == "held"
    wire.served("pay", {"order": "18"}, reply=TIMED_OUT)
    assert outcome(wire.held("pay", {"order": "18"})) == "held"


def test_release_is_refused_while_the_earlier_attempt_can_still_act(site, start):
    wire = start("--wait", "0")
    wire.forwarded()
    assert wire.release(wire.held())["result"]["isError"]
    wire.kill()
    wire = start("--wait", "0")
    refusal = wire.release(wire.held())
    assert refusal["result"]["isError"] and "seconds" in said(refusal)
    assert outcome(wire.held()) == "held"

    site.configure('[mcp.tools.pay]\nsettle = "0s"')
    wire = start()
    assert outcome(wire.release(wire.held())) == "done"
    assert said(wire.served()) == "paid"


def test_release_never_applies_to_a_business_id_or_to_another_scopes_call(start):
    wire, named = start(), {"_meta": {"action-journal/operation-id": "mcp:bank:pay:0:1"}}
    wire.served(reply=TIMED_OUT, **named)
    assert wire.release(wire.held(**named))["result"]["isError"]
    assert outcome(wire.held(**named)) == "unknown"

    wire.served(reply=TIMED_OUT)
    assert start("--user", "bob").release(wire.held())["result"]["isError"]
    assert wire.release(wire.held(), reason=" ")["result"]["isError"]
    assert outcome(wire.held()) == "held"


def test_late_success_voids_a_release(site, start):
    site.configure('[mcp]\ncancel_grace = "0s"\nsettle = "0s"')
    wire = start()
    id = wire.forwarded()
    wire.cancel(id)
    wire.server.message()
    assert outcome(wire.release(wire.held())) == "done"
    wire.server.send(id=id, result=text("paid late"))
    wire.client.message()
    assert "paid late" in said(wire.held())


@pytest.mark.parametrize("wait", ["0", "60"])
def test_of_two_identical_calls_that_arrive_together_one_runs(site, start, wait):
    wire, params = start("--wait", wait), {"name": "pay", "arguments": {"order": "17"}}
    wire.served("find")
    calls = [{"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params} for id in "ab"]
    wire.client.write("".join(json.dumps(call) + "\n" for call in calls).encode())
    wire.server.send(id=wire.server.message()["id"], result=text("paid"))
    outcomes = {outcome(wire.client.message()) for _ in calls}
    assert outcomes in ({None, "held"}, {None, "in_progress"})
    assert wire.held()["result"]["isError"]
    assert site.states("pay") == ["done"]


def test_client_that_may_have_timed_out_in_silence_is_held(start):
    wire = start()
    slowly_served(wire)
    wire.served("find")
    held = wire.held()
    assert outcome(held) == "held" and "paid slowly" in said(held)


def test_no_reply_is_slow_for_a_client_that_sends_cancellations(start):
    wire = start()
    wire.abandoned("find")
    slowly_served(wire)
    wire.served()


def test_retry_of_a_cancelled_call_gets_its_result_which_then_counts_as_seen(start):
    wire = start()
    wire.abandoned()
    retry = wire.held()
    assert outcome(retry) == "done" and said(retry).startswith("paid late")
    assert said(wire.served()) == "paid"


def test_retry_joins_a_cancelled_call_that_is_still_running(start):
    wire = start("--wait", "60")
    first = wire.forwarded()
    wire.cancel(first)
    retry = wire.call()
    wire.server.message()
    wire.server.send(id=first, result=text("paid late"))
    replies = {reply["id"]: reply for reply in (wire.client.message(), wire.client.message())}
    assert outcome(replies[retry]) == "done"
    wire.assert_server_got_nothing()


def test_cancellation_that_crosses_the_reply_counts(start):
    wire = start()
    wire.cancel(wire.served()["id"])
    wire.server.message()
    assert outcome(wire.held()) == "done"


def test_cancelled_call_is_not_reported_done_once_something_else_was_written(start):
    wire = start()
    wire.abandoned("move", {"to": "topic"})
    wire.served("move", {"to": "main"})
    assert outcome(wire.held("move", {"to": "topic"})) == "held"


@pytest.mark.parametrize("table", ["mcp", "mcp.tools.move"])
def test_setting_holds_every_repeat(site, start, table):
    site.configure(f"[{table}]\nhold_repeats = true")
    wire = start()
    wire.served("move")
    wire.served("put")
    assert outcome(wire.held("move")) == "held"


def test_retry_that_spells_out_defaults_is_the_same_call(site, start):
    line = {"properties": {"count": {"default": 1}}}
    properties = {
        "notify": {"default": True},
        "note": {"default": None},
        "lines": {"anyOf": [{"items": {"$ref": "#/$defs/line"}}, {"type": "null"}]},
    }
    schema = {"type": "object", "properties": properties, "$defs": {"line": line}}
    wire = start(tools=[*TOOLS, {"name": "ship", "inputSchema": schema}])
    wire.served("ship", {"lines": [{}]}, reply=error("no"))
    spelled_out = {"lines": [{"count": 1.0}], "notify": True, "note": None}
    assert outcome(wire.held("ship", spelled_out)) == "held"
    wire.served("ship", {**spelled_out, "notify": False})


def test_retry_that_spells_out_a_default_runs_what_the_person_approved(site, start):
    site.configure('mode = "default"')
    schema = {"type": "object", "properties": {"notify": {"default": True}}}
    wire = start(tools=[{"name": "pay", "inputSchema": schema}])
    id, spelled_out = about(wire.held())["id"], {"order": "17", "notify": True}
    assert about(wire.held("pay", spelled_out))["id"] == id
    assert site.run("approve", id).returncode == 0
    wire.call("pay", spelled_out)
    assert wire.server.message()["params"]["arguments"] == {"order": "17"}


@pytest.mark.parametrize("doubt", ["killed", "timed out", "cancelled"])
def test_reworded_retry_is_held_and_unrelated_work_is_not(site, start, doubt):
    site.configure('[mcp]\nsettle = "0s"')
    wire, first = start(), {"order": "17", "why": "it came broken"}
    if doubt == "killed":
        killed(wire, "pay", first)
        wire = start()
    elif doubt == "timed out":
        wire.served("pay", first, reply=TIMED_OUT)
    else:
        wire.abandoned("pay", first)
    reworded = {"order": "17", "why": "damaged in transit"}
    assert outcome(wire.held("pay", reworded)) == "held"
    wire.served("pay", {**first, "order": "18"})
    wire.release(wire.held("pay", reworded))
    wire.served("pay", reworded)
    assert outcome(wire.held("pay", first)) == "held"


def test_interrupted_read_or_idempotent_call_needs_nobody(site, start):
    for tool in "find", "put":
        killed(start(), tool)
        start().served(tool, reply=TIMED_OUT)
    assert site.needing_a_person() == []
    assert site.run("recover").returncode == 0


def test_prune_frees_errors_that_are_history_and_lets_no_retry_through(site, start):
    wire = start()
    wire.served("move", reply=error("private detail"))
    wire.served("pay")
    wire.client.close()
    wire.server.close()
    wire.process.wait(60)
    assert site.run("prune", "--older-than", "0s").returncode == 0
    exported = site.run("export", "--unmasked").stdout
    assert "private detail" not in exported and '"caller"' not in exported
    wire = start(new_client=True)
    assert [outcome(wire.held(tool)) for tool in ("move", "pay")] == ["held", "held"]
    assert outcome(wire.release(wire.held("move"))) == "done"
    wire.served("move")
    assert site.needing_a_person() == []


def test_calls_that_the_first_release_left_in_doubt_are_still_protected(site, start):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1-mcp", site.path / "journal")
    site.configure('[mcp]\nsettle = "0s"\nretry_window = "36500d"')
    wire = start()
    for order in "done", "error", "killed":
        held = wire.held("pay", {"order": order})
        assert outcome(held) == "held"
        assert outcome(wire.release(held)) == "done"
        wire.served("pay", {"order": order})
        wire.served("pay", {"order": order})
    assert site.needing_a_person() == []


@pytest.mark.parametrize("retry", ["twin", "reworded"])
def test_held_call_stays_held_once_the_first_turns_out_to_have_succeeded(site, start, retry):
    killed(start(), "pay", {"order": "17", "why": "it came broken"})
    wire = start(env={"API_TOKEN": "rotated"} if retry == "twin" else {})
    arguments = {"order": "17", "why": "it came broken" if retry == "twin" else "it was damaged"}
    id = about(wire.held("pay", arguments))["id"]
    assert site.run("resolve", id, "done", "--reason", "it is on the statement").returncode == 0
    assert outcome(wire.held("pay", arguments)) == "held"


def test_success_that_nobody_saw_holds_its_twin(start):
    start(env={"API_TOKEN": "old-token"}).abandoned()
    held = start(env={"API_TOKEN": "new-token"}).held()
    assert outcome(held) == "held" and "paid late" not in said(held)


def test_another_clients_write_lifts_no_hold(start):
    wire = start()
    wire.served("move", reply=TIMED_OUT)
    start(new_client=True).served("put")
    assert outcome(wire.held("move")) == "held"


def test_write_through_another_server_makes_a_missed_result_stale(start):
    wire = start()
    wire.abandoned()
    start(name="files").served("put")
    assert outcome(wire.held()) == "held"
