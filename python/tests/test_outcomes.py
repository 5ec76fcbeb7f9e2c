import pickle
from concurrent.futures import Future
from pathlib import Path

import pytest

from action_journal import (
    AlreadyDone,
    Applied,
    Conflict,
    Failed,
    InProgress,
    JournalError,
    NotApplied,
    Unknown,
    calling,
    current_attempt,
)


def test_repeat_gets_the_stored_result_and_other_arguments_conflict(journal, world):
    @journal.tool(id="refund:{order_id}")
    def refund(order_id: str, cents: int) -> dict:
        world.act(order_id)
        return {"cents": cents}

    assert [refund("a", 5), refund("a", 5), refund("b", 5)] == [{"cents": 5}] * 3
    with pytest.raises(Conflict, match="cents: 5 then, 6 now") as raised:
        refund("a", 6)
    assert world.effects == ["a", "b"]

    sent = pickle.loads(pickle.dumps(raised.value))
    assert (type(sent), sent.id, sent.message) == (Conflict, "refund:a", str(raised.value))
    assert [(it.field, it.then, it.now) for it in sent.differences] == [("cents", "5", "6")]


def test_error_is_unknown_until_a_person_settles_it(journal, world):
    @journal.tool(id="mail:{to}")
    def mail(to: str) -> str:
        world.act()
        raise TimeoutError("no reply")

    with pytest.raises(Unknown, match="TimeoutError: no reply") as raised:
        mail("a")
    assert isinstance(raised.value.__cause__, TimeoutError)
    with pytest.raises(Unknown):
        mail("a")
    journal.resolve("mail:a", "done", reason="it is in the Sent folder")
    with pytest.raises(AlreadyDone, match="Sent folder"):
        mail("a")
    assert len(world.effects) == 1


@pytest.mark.parametrize("refusal", [NotApplied("refused"), ConnectionRefusedError("refused")])
@pytest.mark.parametrize("returned", [False, True])
def test_not_applied_lets_the_repeat_run(journal, world, refusal, returned):
    @journal.tool(id="mail:{to}", not_applied=ConnectionRefusedError)
    def mail(to: str) -> int:
        if current_attempt().number > 1:
            world.act()
            return current_attempt().number
        if returned and isinstance(refusal, NotApplied):
            return refusal
        raise refusal

    with pytest.raises(Failed, match="refused"):
        mail("a")
    assert (mail("a"), mail("a"), len(world.effects)) == (2, 2, 1)


def test_message_is_returned_and_chosen_errors_are_reraised(journal):
    @journal.tool(id="mail:{to}", return_message=True, reraise=KeyError)
    def mail(to: str) -> dict:
        raise KeyError(to)

    with pytest.raises(KeyError):
        mail("a")
    assert "Do not repeat it" in mail("a")
    assert "white space" in mail("a ")


@pytest.mark.parametrize(
    ("safety", "effects"),
    [({"idempotent": True}, 2), ({"idempotent_for": 3600}, 2), ({"idempotent_for": 0}, 1)],
)
def test_repeat_that_is_declared_safe_sends_the_same_key(journal, world, safety, effects):
    @journal.tool(id="pay:{invoice}", return_message=True, **safety)
    def pay(invoice: int) -> None:
        world.act(current_attempt().idempotency_key)
        raise TimeoutError

    pay(1), pay(1)
    assert world.effects == [journal.history("pay:1").idempotency_key] * effects
    with pytest.raises(LookupError):
        current_attempt()


@pytest.mark.parametrize(
    ("verdict", "settle", "expected", "attempts"),
    [
        (Applied("found"), 60, "found", 1),
        (NotApplied(), 0, "again", 2),
        (NotApplied(), 0.2, "again", 2),
        (NotApplied(), 60, "settle time", 1),
        (None, 0, "no evidence", 1),
        (False, 0, "gave a bool", 1),
        (NotApplied, 0, "gave a type", 1),
    ],
)
def test_reconciler_decides_the_repeat(journal, world, verdict, settle, expected, attempts):
    def look(inquiry):
        assert (inquiry.operation_id, inquiry["to"]) == ("mail:a", "a")
        return verdict

    @journal.tool(id="mail:{to}", reconciler=look, settle=settle, wait=10, return_message=True)
    def mail(to: str) -> str:
        world.act()
        if current_attempt().number == 1:
            raise TimeoutError
        return "again"

    mail("a")
    assert expected in mail("a")
    assert len(world.effects) == attempts


def test_reconciler_that_raises_not_applied_proves_nothing(journal, world):
    def look(_):
        raise NotApplied("the look-up was refused")

    @journal.tool(id="mail:{to}", reconciler=look, settle=0, return_message=True)
    def mail(to: str) -> None:
        world.act()
        raise TimeoutError

    mail("a")
    assert "the reconciler failed" in mail("a")
    assert len(world.effects) == 1


def test_recovery_asks_reconcilers_and_hands_them_no_masked_text(journal):
    def look(inquiry):
        return Applied(inquiry[inquiry["by"]])

    @journal.tool(id="pay:{by}", secrets="pin", reconciler=look, settle=0, return_message=True)
    def pay(by: str, pin: str, card: str) -> str:
        raise TimeoutError(f"pin {pin}")

    assert "73915" not in pay("card", "73915", "visa") + pay("pin", "73915", "visa")
    assert {it.id: it.state for it in journal.recover()} == {
        "pay:card": "done",
        "pay:pin": "unknown",
    }
    assert pay("card", "73915", "visa") == "visa"
    assert not any(b"73915" in file.read_bytes() for file in Path(journal.path).glob("log/*"))


def test_function_that_hands_back_unfinished_work_is_not_done(journal):
    async def send():
        raise AssertionError

    mail = journal.tool(id="mail:{to}", name="mail")(lambda to: send())
    with pytest.raises(Unknown, match="coroutine"):
        mail("a")
    with pytest.raises(TypeError, match="generator"):

        @journal.tool(id="mail:{to}")
        def stream(to):
            yield to


def test_tool_that_calls_itself_is_in_progress(journal):
    @journal.tool(id="job:{n}")
    def job(n: int) -> str:
        with pytest.raises(InProgress):
            job(n)
        return "once"

    assert job(1) == "once"


def test_queries_show_who_called(journal):
    @journal.tool(id="note:{$session}:{n}")
    def note(n: int) -> int:
        return n

    with pytest.raises(JournalError, match="named by its session"):
        note(1)
    with calling(session="s", user="ops"):
        for call_id in ["call_1", "call_2"]:
            with calling(call_id=call_id):
                note(1)
    history = journal.history("note:s:1")
    assert (history.args, history.result, history.replays) == ({"n": 1}, 1, 1)
    assert [it.call_id for it in history.events if it.user == "ops"] == ["call_1", "call_2"]

    found = journal.operations(state=["done", "interrupted"], session="s", since=history.created_at)
    assert [it.id for it in found] == ["note:s:1"]
    assert journal.operations(state="unknown") == journal.operations(tool="other") == []
    with pytest.raises(ValueError, match="no such state"):
        journal.operations(state="finished")
    with pytest.raises(JournalError) as raised:
        journal.history("nothing")
    assert pickle.loads(pickle.dumps(raised.value)).kind == "no_such_operation"


def test_closing_refuses_new_calls_and_records_the_running_one(journal, command):
    @journal.tool(id="job:{n}")
    def job(n: int) -> None:
        journal.close()

    job(1)
    with pytest.raises(JournalError, match="closed"):
        job(2)
    assert '"state":"done"' in command("inspect", "job:1", "--json").stdout


def test_recovery_does_not_ask_a_namesakes_reconciler(journal, world):
    def refund_at(bank):
        def reconciler(_):
            return Applied(None) if bank in world.effects else NotApplied()

        @journal.tool(id=bank + ":{order}", reconciler=reconciler, settle=0)
        def refund(order) -> None:
            world.act(bank)
            raise TimeoutError

        return refund

    first, _ = refund_at("first"), refund_at("second")
    with pytest.raises(Unknown):
        first(1)
    journal.recover()
    assert (first(1), world.effects) == (None, ["first"])


def test_inner_tools_word_that_nothing_happened_does_not_speak_for_the_outer(journal, world):
    @journal.tool(id="mail:{order}", reraise=Exception)
    def mail(order):
        raise NotApplied("no connection")

    @journal.tool(id="checkout:{order}")
    def checkout(order):
        world.act()
        mail(order)

    for _ in range(2):
        with pytest.raises(Unknown):
            checkout(1)
    assert world.effects == ["effect"]


@pytest.mark.parametrize("work", [Future(), map(print, [1])])
def test_work_that_is_only_handed_back_is_not_done(journal, work):
    with pytest.raises(Unknown):
        journal.tool(id="send:{order}", name="send")(lambda order: work)(1)


def test_id_function_that_names_no_parameter_is_refused_at_once(journal):
    with pytest.raises(ValueError, match="'oid', which is no parameter"):
        journal.tool(id=lambda oid: oid, name="send")(lambda order: None)


def test_outer_tool_does_not_take_an_inner_tools_message_for_its_result(journal):
    from langchain.tools import tool

    @journal.tool(id="mail:{order}", return_message=True)
    def mail(order: int) -> str:
        """Mails a receipt."""
        raise NotApplied("no connection")

    @journal.tool(id="checkout:{order}")
    def checkout(order):
        return mail(order)

    @journal.tool(id="delegate:{order}")
    def run_a_subagent(order):
        return tool(mail).invoke({"order": order})

    with pytest.raises(Unknown):
        checkout(1)
    assert "no connection" in run_a_subagent(1)
