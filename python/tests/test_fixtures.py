"""The `crash` fixture leaves what a kill would."""

import asyncio

import httpx
import pytest

from action_journal import Applied, NotApplied, Unknown, journaled


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("is_async", [False, True])
def test_reconciler_settles_a_crash_with_one_effect(journal, crash, world, when, is_async):
    def look(_):
        return Applied("found") if world.effects else NotApplied()

    def pay(n) -> str:
        world.act()
        return "paid"

    async def pay_later(n) -> str:
        await asyncio.sleep(0)
        return pay(n)

    declare = journal.tool(id="pay:{n}", reconciler=look, settle=0)
    tool = declare(pay_later if is_async else pay)

    def call():
        return asyncio.run(tool(1)) if is_async else tool(1)

    with crash(tool, when):
        call()
        pytest.fail("the block went on")
    assert journal.history("pay:1").status == "interrupted"
    assert len(world.effects) == (when == "after")
    assert call() == ("found" if when == "after" else "paid")
    assert len(world.effects) == 1


def test_crash_of_an_http_tool_is_settled_by_what_it_sent(journal, crash, bank):
    client = journaled(httpx.Client())
    pay = journal.tool(id="pay:{n}", name="pay", http=True)(lambda n: client.post(bank.url).json())
    bank.open()
    for n, when in enumerate(["before", "after"]):
        with crash(pay, when):
            pay(n)
    assert pay(0) == {"receipt": 2}
    with pytest.raises(Unknown):
        pay(1)
    assert len(bank.payments) == 2


def test_crash_of_an_inner_tool_interrupts_the_outer_too(journal, crash):
    mail = journal.tool(id="mail", name="mail")(lambda: None)
    checkout = journal.tool(id="checkout", name="checkout")(lambda: mail())
    with crash("mail", "after"):
        checkout()
    assert [it.status for it in journal.operations()] == ["interrupted"] * 2


def test_crash_that_never_happens_fails_the_test(journal, crash):
    mail = journal.tool(id="mail", name="mail")(lambda: None)
    mail()
    with pytest.raises(pytest.fail.Exception, match="no attempt"), crash("mail", "before"):
        mail()
