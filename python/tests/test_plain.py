"""The short cuts for usual arguments and results lead where the long way does."""

import enum
import inspect
import itertools
import json
from typing import Annotated, Any

import pytest
from pydantic import Field

from action_journal import AlreadyDone, Invalid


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


@pytest.mark.parametrize("value", [2**64, -(2**63) - 1, float("inf"), nested(64)])
def test_argument_past_a_limit_is_invalid(journal, world, value):
    with pytest.raises(Invalid):
        journal.tool(id="keep:{$args}", name="keep")(lambda items: world.act())([value])
    assert world.effects == []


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
