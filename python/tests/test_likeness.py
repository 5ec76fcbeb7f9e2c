"""A replay is the first result or none, and an argument is all of its fields."""

import functools
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field, field_validator

from action_journal import AlreadyDone, Conflict


@dataclass
class Paid:
    id: str


@dataclass
class Declined:
    id: str


class InCents(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def convert(cls, amount):
        return 100 * amount


class Checked(BaseModel):
    ok: bool = Field(default=True, exclude=True)


class Cart(BaseModel):
    to: str

    def __iter__(self):
        return iter([("item", 1)])

    @functools.cached_property
    def total(self):
        return 3


@pytest.mark.parametrize(
    ("annotation", "result"),
    [
        (Paid | Declined, Declined("a")),
        (list[InCents], [InCents(amount=5)]),
        (dict[str, Checked], {"a": Checked(ok=False)}),
    ],
)
def test_result_that_would_come_back_as_another_is_not_replayed(journal, annotation, result):
    @journal.tool(id="pay:{order}")
    def pay(order) -> annotation:
        return result

    assert pay(1) is result
    with pytest.raises(AlreadyDone):
        pay(1)


def test_iterator_inside_a_result_reaches_the_caller_unread(journal):
    @journal.tool(id="list:{order}")
    def rows(order):
        return {"rows": [iter([1, 2])]}

    assert list(rows(1)["rows"][0]) == [1, 2]


def test_model_is_known_by_its_fields_alone(journal):
    @journal.tool(id="ship:{order}")
    def ship(order, cart):
        return cart.total

    cart = Cart(to="north")
    assert ship(1, cart) == ship(1, cart) == 3
    with pytest.raises(Conflict):
        ship(1, Cart(to="south"))
