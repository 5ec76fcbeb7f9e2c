from __future__ import annotations

import enum
import inspect
import os
import typing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr

from action_journal import AlreadyDone, Conflict, Invalid


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Order:
    id: str
    at: datetime


class Receipt(BaseModel):
    total: Decimal = Field(serialization_alias="Total", validation_alias="sum")
    orders: list[Order]


class Card(BaseModel):
    number: SecretStr
    note: str = Field("", exclude=True)


NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


@pytest.fixture
def keep(journal, world):
    @journal.tool(id="keep:{key}")
    def keep(value, key=1):
        world.act()

    return keep


def test_signature_docstring_and_types_are_kept(journal):
    def refund(order: Order, /, cents: int = 5, *, note: str | None = None) -> Receipt:
        """Refunds an order."""

    wrapped = journal.tool(id="refund:{order.id}")(refund)
    assert inspect.signature(wrapped) == inspect.signature(refund)
    assert typing.get_type_hints(wrapped) == typing.get_type_hints(refund)
    assert (wrapped.__name__, wrapped.__doc__) == ("refund", "Refunds an order.")


def test_every_way_of_passing_is_one_call(journal, world):
    @journal.tool(id="refund:{order}", ignore="context")
    def refund(order, cents=5, *, context=None, **tags):
        world.act()

    refund(17, a=1, b=2)
    refund(17.0, 5.0, b=2, a=1, context=object())
    refund(cents=5, order=17, a=1, b=2)
    assert len(world.effects) == 1
    assert journal.history("refund:17").args == {"order": 17, "cents": 5, "a": 1, "b": 2}


def test_the_form_of_each_type_is_the_documented_one(journal, keep):
    eastern = NOON.astimezone(timezone(timedelta(hours=2)))
    uuid = "12345678-1234-5678-1234-567812345678"
    forms = [
        (Order("a", eastern), {"id": "a", "at": "2026-01-02T12:00:00+00:00"}),
        (Receipt(sum="19.90", orders=[]), {"total": "19.9", "orders": []}),
        ({"b", "a", 1}, ["a", "b", 1]),
        ((Colour.RED, UUID(uuid), Path("a/b")), ["red", uuid, "a/b"]),
        ((NOON.date(), timedelta(minutes=1.5), Decimal("1E+2")), ["2026-01-02", 90, "100"]),
        (b"\xff", {"base64": "/w=="}),
    ]
    keep([value for value, _ in forms])
    assert journal.history("keep:1").args["value"] == [form for _, form in forms]


def test_set_is_the_same_in_every_process(program, world):
    code = """
        journal.tool(id="tag:{$args}", name="tag")(lambda tags: act())(set("abcdefgh"))
    """
    for seed in "123":
        assert program(code, env={**os.environ, "PYTHONHASHSEED": seed}).wait() == 0
    assert len(world.effects) == 1


@pytest.mark.parametrize(
    "other", [Card(number="4000-0002"), Card(number="4000-0001", note="hidden from dumps")]
)
def test_what_pydantic_hides_still_counts_and_is_not_stored(journal, keep, other):
    keep(Card(number="4000-0001"))
    with pytest.raises(Conflict):
        keep(other)
    assert not any(b"4000-000" in file.read_bytes() for file in Path(journal.path).glob("log/*"))


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        (object(), TypeError, r"'value' of keep .* holds a object.*ignore=\['value'\]"),
        ([iter([1])], TypeError, "list_iterator"),
        ({(1, 2): 3}, TypeError, "keys must be"),
        (float("nan"), Invalid, "'value' of keep"),
        (Decimal("Infinity"), Invalid, "out of range"),
        (CYCLE, Invalid, "Circular"),
        ({NOON.date(): "a", "2026-01-02": "b"}, Invalid, "twice"),
        ({1: "a", "1": "b"}, Invalid, "twice"),
        ("\ud800", Invalid, "not valid JSON"),
    ],
)
def test_what_cannot_be_fingerprinted_is_refused_before_any_effect(
    keep, world, value, error, cause
):
    with pytest.raises(error, match=cause):
        keep(value)
    assert world.effects == []


@pytest.mark.parametrize("key", [None, "", " a", "a\nb", [1], "x" * 600, SecretStr("hush")])
def test_argument_that_makes_no_id_is_invalid(keep, world, key):
    with pytest.raises(Invalid):
        keep(1, key)
    assert world.effects == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"id": "refund:{order_id}"}, "'order_id', which is no parameter.*order, api_key"),
        ({"id": "refund"}, "names no parameter"),
        ({"id": "refund:{}"}, "no parameter"),
        ({"id": "refund:{order:05d}"}, "no parameter"),
        ({"id": "refund:{order"}, "unclosed"),
        ({"id": "refund:{api_key}"}, "secret"),
        ({"id": "refund:{order.pin}", "secrets": "/order/pin"}, "secret"),
        ({"id": "refund:{order}", "ignore": "order"}, "ignored"),
        ({"id": "refund:{order}", "ignore": "ctx"}, "ignore list"),
        ({"id": "refund:{order}", "wait": -1}, "length of time"),
        ({"id": "refund:{order}", "wait": "10s"}, "number of seconds"),
        ({"id": "refund:{order}", "idempotent": 3600}, "idempotent_for"),
        ({"id": "refund:{order}", "reconciler": print}, "settle"),
    ],
)
def test_mistaken_option_is_refused_when_the_tool_is_defined(journal, options, cause):
    def refund(order, api_key):
        raise AssertionError

    with pytest.raises((TypeError, ValueError), match=cause):
        journal.tool(**options)(refund)


def test_function_makes_the_id_from_the_arguments_that_it_names(journal):
    @dataclass
    class Shop:
        name: str

        @journal.tool(id=lambda self, order: f"{self.name}:{order}", ignore="self")
        def refund(self, order, cents):
            return cents

    assert (Shop("north").refund(1, 5), Shop("south").refund(1, 6)) == (5, 6)
    assert [it.id for it in journal.operations()] == ["north:1", "south:1"]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        ("Receipt", Receipt(sum="1.10", orders=[Order("a", NOON)])),
        ("list[Order] | None", [Order("a", NOON)]),
        ("tuple[Colour, set[int], bytes]", (Colour.RED, {1}, b"\xff")),
        ("dict[int, Decimal]", {1: Decimal("0.10")}),
        ("dict", {"wei": 10**30, "ratio": 1.0, "text": "é" * 20_000}),
        ("None", None),
    ],
)
def test_replay_has_the_annotated_type(journal, annotation, value):
    def tool():
        return value

    tool.__annotations__["return"] = annotation
    tool = journal.tool(id="once")(tool)
    assert tool() is value
    assert repr(tool()).replace("TzInfo(0)", "datetime.timezone.utc") == repr(value)


def test_annotation_may_name_a_local_class_but_not_a_missing_one(journal, world):
    @dataclass
    class Local:
        n: int

    @journal.tool(id="a:{n}")
    def local(n: OnlyForTypeCheckers) -> Local:  # noqa: F821
        return Local(n)

    @journal.tool(id="b:{n}")
    def missing(n: int) -> OnlyForTypeCheckers:  # noqa: F821
        world.act()

    assert local(1) == local(1) == Local(1)
    with pytest.raises(TypeError, match="needs its return type"):
        missing(1)
    assert world.effects == []


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        ("object", object()),
        ("float", float("nan")),
        ("Card", Card(number="4000-0001")),
        ("int", "not a number"),
        ("typing.Any", iter([1])),
    ],
)
def test_result_that_cannot_come_back_is_still_done(journal, world, annotation, value):
    def tool():
        world.act()
        return value

    tool.__annotations__["return"] = annotation
    tool = journal.tool(id="once")(tool)
    assert tool() is value
    with pytest.raises(AlreadyDone):
        tool()
    assert len(world.effects) == 1


def test_decimals_that_a_float_would_confuse_conflict_and_replay_exactly(journal, world):
    first, second = Decimal("0.10000000000000000001"), Decimal("0.10000000000000000002")

    @journal.tool(id="pay:{n}")
    def pay(n: int, amount: Decimal) -> Decimal:
        world.act()
        return amount

    assert pay(1, first) == pay(1, first) == first
    with pytest.raises(Conflict):
        pay(1, second)
    assert len(world.effects) == 1


@pytest.mark.parametrize(
    ("annotation", "wrap"),
    [
        (float, lambda it: it),
        (list[float], lambda it: (it,)),
        (dict[str, float], lambda it: {"amount": it}),
        (set[float], lambda it: {it}),
    ],
)
def test_decimal_that_its_annotation_would_round_is_not_replayed(journal, annotation, wrap):
    def pay(amount):
        return wrap(Decimal(amount))

    pay.__annotations__["return"] = annotation
    pay = journal.tool(id="pay:{amount}")(pay)

    for amount in "0.5", "0.10000000000000000001":
        assert pay(amount) == wrap(Decimal(amount))
    pay("0.5")
    with pytest.raises(AlreadyDone):
        pay("0.10000000000000000001")


def test_command_refuses_a_number_that_it_would_round(command):
    args = '{"path": "a", "content": "", "amount": 0.10000000000000000001}'
    refused = command("call", "--id", "a", "create_file", args)
    assert refused.returncode != 0
    assert "cannot be held exactly" in refused.stderr
