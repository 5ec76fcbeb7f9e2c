import asyncio
import contextlib

import pytest

from action_journal import (
    AwaitingApproval,
    Denied,
    Failed,
    Journal,
    JournalError,
    Policy,
    calling,
)

RULES = """
[[rule]]
decision = "allow"
args = { "/to" = "friend" }

[[rule]]
decision = "deny"
args = { "/to" = "stranger" }
reason = "Not to strangers."
"""


@pytest.fixture
def make(world):
    def make(**options):
        journal = Journal("journal", policy=Policy(RULES), **options)

        @journal.tool(id="pay:{to}")
        def pay(to: str, cents: list[int] | None = None) -> str:
            world.act(to)
            return "paid"

        return journal, pay

    return make


def test_rules_allow_deny_and_ask(make, world, command):
    journal, pay = make()
    assert pay("friend") == "paid"
    with pytest.raises(Denied, match="Not to strangers"):
        pay("stranger")
    for to in ["a", "b", "c", "d"]:
        with pytest.raises(AwaitingApproval) as raised:
            pay(to)
    assert raised.value.question == journal.pending_questions()[-1]
    assert raised.value.question.args == {"to": "d", "cents": None}

    journal.approve("pay:d", token=raised.value.question.token, user="ops")
    assert command("approve", "pay:a").returncode == 0
    journal.deny("pay:b", reason="too soon")
    journal.cancel("pay:c")
    assert journal.pending_questions() == []
    assert (pay("d"), pay("a")) == ("paid", "paid")
    with pytest.raises(Denied, match="too soon"):
        pay("b")
    with pytest.raises(AwaitingApproval):
        pay("c")
    assert world.effects == ["friend", "d", "a"]


@pytest.mark.parametrize(
    ("answer", "refusal"), [(False, Denied), (None, AwaitingApproval), ("no", AwaitingApproval)]
)
def test_only_true_approves(make, world, answer, refusal):
    _, pay = make(approver=lambda question: question.id == "pay:a" or answer)
    assert pay("a") == "paid"
    with pytest.raises(refusal):
        pay("b")
    assert world.effects == ["a"]


def test_arguments_that_change_while_a_person_decides_do_not_run(make, world):
    cents = [5]
    _, pay = make(approver=lambda _: cents.append(5000) or True)
    with pytest.raises(Failed, match="were changed"):
        pay("a", cents)
    assert world.effects == []


def test_async_approver_runs_on_the_callers_loop():
    async def approver(_):
        return asyncio.get_running_loop() is loop

    @Journal("journal", policy=Policy(), approver=approver).tool(id="pay:{to}")
    async def pay(to: str) -> str:
        return "paid"

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        assert runner.run(pay("a")) == "paid"


def test_grant_answers_for_its_session_until_it_is_used_up_or_revoked(make, world):
    journal, pay = make()
    journal.grant("s", tool="pay", args={"/to": "a*"}, max_uses=1, lasts=3600)
    journal.revoke_grant("s", journal.grant("s", tool="pay"))
    for session, to in [("other", "a0"), ("s", "b"), ("s", "a1"), ("s", "a2")]:
        with calling(session=session), contextlib.suppress(AwaitingApproval):
            pay(to)
    assert world.effects == ["a1"]


def test_policy_files_are_found_and_their_mistakes_named(tmp_path):
    def save(id, **options):
        journal = Journal("journal", policy=Policy.load(**options))
        return journal.call("create_dir", {"path": id}, id=id)

    with pytest.raises(AwaitingApproval):
        save("without-a-file")
    (tmp_path / "journal.toml").write_text('mode = "accept_edits"')
    assert save("with-a-file")["changes"][0]["change"] == "created"
    with pytest.raises(Denied):
        save("planning", mode="plan")
    with pytest.raises(JournalError, match="line 1"):
        Policy("mod = 'plan'")
    with pytest.raises(ValueError, match="without a policy"):
        Journal("journal", approver=lambda _: False)
