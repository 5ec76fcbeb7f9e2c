"""The short cuts for usual arguments and results lead where the long way does."""

import enum
import inspect
import itertools
import json
import sys
from typing import Annotated, Any

import pytest
from pydantic import Field

from action_journal import AlreadyDone, Invalid, Journal, Policy, calling


class Size(enum.IntEnum):
    LARGE = 3


def nested(depth):
    return [nested(depth - 1)] if depth else 0


VALUES = [
    *(None, True, False, 0, Size.LARGE, 2**63 - 1, -(2**63), 2**64 - 1),
    *(1.0, -0.0, 0.1, 1e-7, 5e-324, 2.0**53 - 1, 2.0**53, 1e22, 1.7976931348623157e308),
    *("", 'a"\\/\n\x00\x7f', "é退\u2028\U0001f600", "x" * 20_000),
    *([], {}, {"b": [1, {"": None}], "a": 2.5}, nested(30), nested(31), nested(32), nested(33)),
]


@pytest.mark.parametrize("value", [*VALUES, "\ud83d\ude00", {1: 2}], ids=lambda it: ascii(it)[:20])
def test_argument_is_the_same_call_in_a_list_and_in_a_tuple(journal, world, value):
    keep = journal.tool(id="keep:{$args}", name="keep")(lambda items: world.act())
    keep([value])
    keep((value,))
    assert len(world.effects) == 1


@pytest.mark.parametrize("value", [float("inf"), nested(64)])
def test_argument_past_a_limit_is_invalid(journal, world, value):
    with pytest.raises(Invalid):
        journal.tool(id="keep:{$args}", name="keep")(lambda items: world.act())([value])
    assert world.effects == []


def test_limit_on_size_counts_escaped_text_and_the_callers_string_does_not_grow(journal):
    text = "é" * 12_000_000
    size = sys.getsizeof(text)
    for value in text, ["é" * 1000] * 12_000:
        with pytest.raises(Invalid, match="64 MiB"):
            journal.tool(id="keep:{n}", name="keep")(lambda n, value: None)(1, value)
    assert sys.getsizeof(text) == size


@pytest.mark.parametrize("item", ["é", 1e-7])
def test_list_that_becomes_a_tuple_during_the_wait_is_no_change(world, item):
    order = {"items": [item]}

    def approve(question):
        order["items"] = (item,)
        return True

    with Journal("journal", policy=Policy(), approver=approve) as journal:
        journal.tool(id="ship:{n}", name="ship")(lambda n, order: world.act())(1, order)
    assert order == {"items": (item,)}
    assert len(world.effects) == 1


def test_caller_of_the_wrong_type_is_named(journal):
    with pytest.raises(TypeError, match="user"), calling(user=5):
        journal.tool(id="pay:{n}", name="pay")(lambda n: None)(1)


@pytest.mark.parametrize("value", VALUES, ids=lambda it: ascii(it)[:20])
def test_result_comes_back_as_it_was(journal, value):
    for n, annotation in enumerate([Any, type(value)]):

        def give(n) -> annotation:
            return value

        give = journal.tool(id="give:{n}")(give)
        assert give(n) is value
        assert json.dumps(give(n)) == json.dumps(value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(int, "5"), (str, 5), (dict[str, int], {"a": "5"}), (Annotated[int, Field(gt=9)], 5)],
)
def test_result_that_its_annotation_would_change_or_refuse_is_not_replayed(
    journal, annotation, value
):
    @journal.tool(id="give")
    def give() -> annotation:
        return value

    assert give() is value
    with pytest.raises(AlreadyDone):
        give()


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b=-2, *, c=-3: None,
        lambda a=-1, *, b, c: None,
        lambda a, /, b, c=-3: None,
        lambda a, *b, c=-3: None,
    ],
)
def test_arguments_are_bound_as_python_binds_them(journal, function):
    tool = journal.tool(id="{$new}", name="tool")(function)
    keywords = [names for count in range(4) for names in itertools.permutations("abcd", count)]
    expected = []
    for count, names in itertools.product(range(4), keywords):
        args, kwargs = range(count), {name: name for name in names}
        try:
            bound = inspect.signature(function).bind(*args, **kwargs)
        except TypeError:
            with pytest.raises(TypeError, match=r"^tool\(\): "):
                tool(*args, **kwargs)
        else:
            tool(*args, **kwargs)
            bound.apply_defaults()
            expected.append(json.dumps(bound.arguments))
    recorded = [json.dumps(journal.history(it.id).args) for it in journal.operations()]
    assert recorded == expected
