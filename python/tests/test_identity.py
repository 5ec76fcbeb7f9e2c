"""Which calls are one operation, and how a caller learns that its call was a repeat."""

import asyncio
import enum
import logging
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from uuid import UUID

import attrs
import openai
import pytest
import stripe
from pydantic import BaseModel

from action_journal import (
    AlreadyDone,
    Applied,
    Conflict,
    Denied,
    Invalid,
    Journal,
    Policy,
    Unknown,
    calling,
    current_attempt,
    track_calls,
)


class Client:
    def __init__(self, account):
        self.account = account


@pytest.mark.parametrize("tenant", ["{client.account}", lambda client: client.account, None])
def test_two_tenants_with_one_order_each_get_their_own_receipt(journal, world, tenant):
    @journal.tool(id="refund:{order}", ignore="client", tenant=tenant)
    def refund(client, order):
        world.act(current_attempt().idempotency_key)
        return client.account

    for account in ["north", "south"] * 2:
        with calling(tenant=None if tenant else account):
            assert refund(Client(account), 17) == account
    assert len(world.effects) == len(set(world.effects)) == 2
    assert journal.history("tenant:south/refund:17").result == "south"


def test_thread_that_has_lost_its_tenant_gets_no_other_tenants_receipt(journal, world):
    @journal.tool(id="refund:{order}", ignore="client")
    def refund(client, order):
        world.act()
        return client.account

    with ThreadPoolExecutor() as pool:
        with calling(tenant="north"):
            assert pool.submit(refund, Client("north"), 17).result() == "north"
        with calling(tenant="south"):
            with pytest.raises(Invalid, match="copy_context"):
                pool.submit(refund, Client("south"), 17).result()
            assert pool.submit(copy_context().run, refund, Client("south"), 17).result() == "south"
    assert len(world.effects) == 2


@pytest.mark.parametrize("account", [None, "", "north ", object()])
def test_call_without_its_tenant_does_not_run(journal, world, account):
    refund = journal.tool(id="refund", name="refund", ignore="client", tenant="{client.account}")
    with pytest.raises(Invalid, match="tenant"):
        refund(lambda client: world.act())(Client(account))
    assert world.effects == []


@pytest.mark.parametrize("tenant", ["client.account", "{clent.account}", lambda shop: shop])
def test_mistaken_tenant_is_refused_when_the_tool_is_defined(journal, tenant):
    with pytest.raises(ValueError, match="tenant"):
        journal.tool(id="{n}", name="refund", tenant=tenant)(lambda client, n: None)


def test_file_tools_and_undo_stay_within_their_tenant(journal, tmp_path):
    for shop in "north", "south":
        with calling(tenant=shop if shop == "north" else 7):
            journal.call("create_file", {"path": shop, "content": ""}, id="note:17")
    with calling(tenant="north"):
        journal.undo("note:17")
    assert [(tmp_path / shop).exists() for shop in ("north", "south")] == [False, True]


def test_template_collision_names_its_cause_and_keeps_the_stored_id(journal, world):
    link = journal.tool(id="{a}:{b}", name="link")(lambda a, b: world.act())
    link("x:y", "z")
    with pytest.raises(Conflict, match=r'template "\{a\}:\{b\}" gives the same ID .* a and b'):
        link("x", "y:z")
    assert ([it.id for it in journal.operations()], len(world.effects)) == (["x:y:z"], 1)


def test_caller_and_log_are_told_of_a_replay(journal, caplog):
    mail = journal.tool(id="mail:{n}", name="mail")(lambda n: n)

    @journal.tool(id="refund:{n}")
    async def refund(n):
        return mail(n)

    async def twice():
        return [await asyncio.wait_for(refund(1), 60) for _ in range(2)]

    with caplog.at_level(logging.INFO, "action_journal"), track_calls() as calls:
        assert (asyncio.run(twice()), mail(2)) == ([1, 1], 2)
    told = [(it.id, it.replayed) for it in calls]
    assert told == [("refund:1", False), ("refund:1", True), ("mail:2", False)]
    assert caplog.messages == ['refund: "refund:1" was already done, and was not run again']


@pytest.mark.parametrize(
    ("tell_replay", "told"), [(None, [False, True]), (True, [True] * 2), (False, [False] * 2)]
)
@pytest.mark.parametrize("result", ["re_1", None])
def test_model_is_told_of_a_replay(journal, tell_replay, told, result):
    from langchain.tools import tool

    @journal.tool(id="refund:{n}", return_message=True, tell_replay=tell_replay)
    def refund(n: int):
        """Refunds."""
        return result

    assert tool(refund).invoke({"n": 1}) == result
    for reply, is_told in zip([refund(1), tool(refund).invoke({"n": 1})], told, strict=True):
        assert "already done" in reply and (result or "") in reply if is_told else reply == result


def test_methods_need_no_ignore(journal, world):
    class Shop:
        def __init__(self, name):
            self.name, self.client = name, Client(name)

        @journal.tool(id="{self.name}:{n}")
        def refund(self, n):
            world.act(self.name)

        @journal.tool(id="close:{n}")
        @classmethod
        def close(cls, n):
            world.act(cls.__name__)

        @journal.tool(id="open:{n}")
        @staticmethod
        def open(n):
            world.act("open")

    for shop in map(Shop, ["north", "south", "north"]):
        shop.refund(1), shop.close(1), shop.open(1)
    assert world.effects == ["north", "Shop", "open", "south"]
    assert journal.history("north:1").args == {"self": {"name": "north"}, "n": 1}


def test_method_does_not_replay_another_accounts_result(journal):
    class Shop(Client):
        @journal.tool(id="refund:{n}")
        def refund(self, n):
            self.last_call = "refund"
            return self.account

    north = Shop("north")
    assert north.refund(1) == north.refund(1) == Shop("north").refund(1) == "north"
    with pytest.raises(Conflict, match=r"self\.account"):
        Shop("south").refund(1)


@pytest.mark.parametrize("client", [None, Client("north")])
def test_data_of_a_dataclass_counts_for_its_methods(journal, client):
    @dataclass
    class Shop:
        name: str
        client: Client | None

        @journal.tool(id="refund:{n}")
        def refund(self, n):
            return self.name

    assert Shop("north", client).refund(1) == Shop("north", client).refund(1) == "north"
    with pytest.raises(Conflict, match=r"self\.name"):
        Shop("south", client).refund(1)


@dataclass
class Line:
    sku: str
    seen_at: object = None


class Order(BaseModel):
    lines: list[Line]
    headers: dict[str, str]


@pytest.mark.parametrize(
    "ignore",
    [
        ["order.lines.seen_at", "order.headers.api_key"],
        ["/order/lines/*/seen_at", "/order/headers/api_key"],
    ],
)
def test_nested_ignore_leaves_out_only_those_fields(journal, ignore):
    @journal.tool(id="ship:{n}", ignore=ignore)
    def ship(n, order):
        raise TimeoutError(order.headers["api_key"], type(order.lines[0].seen_at))

    def order(sku, key):
        return Order(lines=[Line(sku, object())], headers={"api_key": key, "region": "eu"})

    for key in "first-key", "second-key":
        with pytest.raises(Unknown, match=r"\[masked\].*object"):
            ship(1, order("a", key))
    with pytest.raises(Conflict, match=r"order\.lines\[0\]\.sku"):
        ship(1, order("b", "first-key"))
    kept = {"lines": [{"sku": "a"}], "headers": {"region": "eu"}}
    assert journal.history("ship:1").args == {"n": 1, "order": kept}


def test_reconciler_reaches_what_was_ignored_but_not_in_recovery(journal, world):
    def look(inquiry):
        return Applied(
            [inquiry["self"].client.account, inquiry["client"].account, inquiry["meta.trace"]]
        )

    class Shop:
        def __init__(self, account):
            self.client = Client(account)

        @journal.tool(id="pay:{n}", ignore=["client", "meta.trace"], reconciler=look, settle=0)
        def pay(self, n, client, meta):
            world.act()
            raise TimeoutError

    with pytest.raises(Unknown):
        Shop("a").pay(1, Client("b"), {"trace": "c"})
    [recovered] = journal.recover()
    assert recovered.state == "unknown"
    assert "'self', which is not stored, so repeat the call" in recovered.reason
    assert Shop("a").pay(1, Client("b"), {"trace": "d"}) == ["a", "b", "d"]
    assert len(world.effects) == 1


def test_self_that_is_all_data_is_on_record_for_recovery(journal):
    @dataclass
    class Shop:
        name: str

        @journal.tool(id="pay:{n}", reconciler=lambda it: Applied(it["self"]["name"]), settle=0)
        def pay(self, n):
            raise TimeoutError

    for n in 1, 2:
        with pytest.raises(Unknown):
            Shop("north").pay(n)
    assert Shop("north").pay(1) == "north"
    assert [it.state for it in journal.recover()] == ["done"]


def test_ignored_field_may_lead_back_to_its_owner(journal):
    line = Line("a")
    line.seen_at = line
    journal.tool(id="{line.sku}", name="ship", ignore="line.seen_at")(lambda line: None)(line)
    assert journal.history("a").args == {"line": {"sku": "a"}}


def test_new_parameter_or_field_at_its_default_is_no_conflict(journal, world):
    @dataclass
    class NewLine:
        sku: str
        seen_at: object = None
        tags: list = field(default_factory=list)

    declare = journal.tool(id="ship:{n}", name="ship")
    declare(lambda n, lines, fee=0: world.act())(1, [Line("a")])
    ship = declare(lambda n, lines, fee=0, notify=True: world.act())
    ship(1, [NewLine("a")]), ship(1, [Line("a")], notify=True)
    for other in {"notify": False}, {"notify": 1}, {"fee": 1}, {"lines": [NewLine("a", tags=[1])]}:
        with pytest.raises(Conflict):
            ship(1, **{"lines": [NewLine("a")]} | other)
    with pytest.raises(Conflict, match="fee: 0 then, 2 now"):
        declare(lambda n, lines, fee=2: world.act())(1, [Line("a")])
    assert len(world.effects) == 1


def test_policy_sees_a_new_parameter_when_an_older_call_was_approved(world):
    rule = "[[rule]]\ndecision = 'deny'\ntool = 'ship'\nargs = { '/speed' = 'express' }"
    asking, denying = Journal(policy=Policy()), Journal(policy=Policy(rule))
    asking.tool(id="ship:{n}", name="ship", return_message=True)(lambda n: world.act())(1)
    asking.approve("ship:1")
    with pytest.raises(Denied):
        denying.tool(id="ship:{n}", name="ship")(lambda n, speed="express": world.act())(1)
    assert world.effects == []


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("key", "text"),
    [
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (date(2026, 1, 2), "2026-01-02"),
        (Colour.RED, "red"),
        (10**30, str(10**30)),
    ],
)
def test_keys_and_big_integers_are_exact_in_ids_arguments_and_results(journal, world, key, text):
    @journal.tool(id="keep:{name}")
    def keep(name, amounts) -> dict[type(key), int]:
        world.act()
        return amounts

    assert keep(key, {key: 2**64}) == keep(key, {key: 2**64}) == {key: 2**64}
    with pytest.raises(Conflict):
        keep(key, {key: 2**64 + 1})
    assert journal.history(f"keep:{text}").args["amounts"] == {text: str(2**64)}
    assert len(world.effects) == 1


def test_integer_that_fits_64_bits_stays_a_number_beside_one_that_does_not(journal):
    journal.tool(id="keep:{$args}", name="keep")(lambda numbers: None)([2**64 - 1, -(2**63), 2**64])
    [kept] = journal.operations()
    assert journal.history(kept.id).args == {"numbers": [2**64 - 1, -(2**63), str(2**64)]}


@attrs.define
class Shipment:
    number: int


class Generated:
    """As OpenAPI generators write them."""

    def __init__(self, total):
        self.total = total

    def to_dict(self):
        return {"total": self.total}


class Paid:
    def __init__(self, receipt):
        self.receipt = receipt


DATA = {"id": "re_1", "object": "refund", "amount": 5, "metadata": {"order": "17"}}
REFUND = stripe.Refund.construct_from(DATA, "sk_test_not_stored")
UPLOAD = openai.types.FileObject


@pytest.mark.parametrize(
    ("annotation", "result", "read", "expected"),
    [
        (stripe.Refund, REFUND, lambda it: (type(it), it.metadata.order), (stripe.Refund, "17")),
        (list[stripe.Refund] | None, [REFUND], lambda it: it[0].id, "re_1"),
        (stripe.Refund | str, "none", str, "none"),
        (dict, REFUND, lambda it: it["metadata"]["order"], "17"),
        (Paid | None, Paid("re_1"), lambda it: (type(it), it.receipt), (Paid, "re_1")),
        (UPLOAD, UPLOAD.construct(id="f", status="newer"), lambda it: it.status, "newer"),
        (Shipment, Shipment(7), lambda it: it.number, 7),
        (Generated, Generated(7), lambda it: it.total, 7),
    ],
)
def test_sdk_object_is_replayed(journal, world, annotation, result, read, expected):
    @journal.tool(id="refund:{n}")
    def refund(n) -> annotation:
        world.act()
        return result

    assert refund(1) is result
    assert read(refund(1)) == expected
    assert len(world.effects) == 1


def test_sdk_object_can_be_passed_to_the_next_tool(journal):
    journal.tool(id="mail:{refund.id}", name="mail")(lambda refund: None)(REFUND)
    assert journal.history("mail:re_1").args == {"refund": DATA}


@pytest.mark.parametrize("kind", [Generated, Paid])
def test_sdk_object_that_would_come_back_changed_is_not_replayed(journal, kind):
    @journal.tool(id="total")
    def total() -> kind:
        return kind(Decimal("1.10"))

    total()
    with pytest.raises(AlreadyDone):
        total()
