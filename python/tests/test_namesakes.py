"""Functions of one name never judge each other's calls."""

import pytest

from action_journal import Applied, Journal, NotApplied, Unknown


@pytest.fixture
def refund_at(world):
    def define(journal, bank, id, *, is_checked=True):
        def reconciler(_):
            return Applied(None) if bank in world.effects else NotApplied()

        @journal.tool(id=id, **({"reconciler": reconciler, "settle": 0} if is_checked else {}))
        def refund(order) -> None:
            world.act(bank)
            raise TimeoutError

        return refund

    return define


def lose_the_reply(refund):
    with pytest.raises(Unknown):
        refund(1)


def recovered(journal):
    return [it.state for it in journal.recover()]


def test_recovery_asks_each_functions_own_reconciler(journal, refund_at):
    lose_the_reply(refund_at(journal, "a", "a:{order}"))
    refund_at(journal, "b", "b:{order}")
    assert recovered(journal) == ["done"]


@pytest.mark.parametrize("is_checked", [False, True])
@pytest.mark.parametrize("id", ["r:{order}", lambda order: f"r:{order}"])
def test_recovery_does_not_guess_between_twins(journal, refund_at, world, id, is_checked):
    first = refund_at(journal, "a", id, is_checked=is_checked)
    refund_at(journal, "b", id)
    lose_the_reply(first)
    assert recovered(journal) == ["unknown"]
    first(1) if is_checked else lose_the_reply(first)
    assert world.effects == ["a"]


def test_another_programs_function_is_not_asked(journal, refund_at):
    lose_the_reply(refund_at(journal, "a", "a:{order}"))
    with Journal(journal.path) as other:
        refund_at(other, "b", "b:{order}")
        assert recovered(other) == ["unknown"]


def test_function_that_is_defined_again_alike_is_still_asked(journal, refund_at):
    lose_the_reply(refund_at(journal, "a", "a:{order}"))
    refund_at(journal, "a", "a:{order}")
    assert recovered(journal) == ["done"]
