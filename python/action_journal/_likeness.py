"""Whether a result comes through JSON as itself. It imports Pydantic, which is slow to load."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from types import NoneType

from pydantic import BaseModel

from ._arguments import fields_of_model
from ._sdk_objects import data_of, is_sdk_class

_SCALARS = (str, int, float, bool, NoneType)


def holds_iterator(value: object) -> bool:
    if type(value) in _SCALARS:
        return False
    parts = list(value) if isinstance(value, set | frozenset) else (_parts(value) or {}).values()
    return isinstance(value, Iterator) or any(map(holds_iterator, parts))


def is_like(replay: object, first: object) -> bool:
    """Where an annotation is loose, the replay has the JSON form, such as text for a date."""
    if type(first) in _SCALARS:
        return replay == first
    again, parts = _parts(replay), _parts(first)
    if type(replay) in (*_SCALARS, dict, list) and type(replay) is not type(first):
        return _keeps_digits(replay, first)
    if is_sdk_class(type(replay)):
        return isinstance(first, type(replay)) and bool(data_of(replay) == data_of(first))
    if again is None or parts is None:
        compares_identity = type(first).__eq__ is object.__eq__ and type(replay) is type(first)
        return replay == first or (compares_identity and vars(replay) == vars(first))
    if isinstance(first, Mapping):
        return len(again) == len(parts) and all(map(is_like, again.values(), parts.values()))
    is_same_kind = isinstance(first, type(replay)) or isinstance(replay, tuple | deque)
    return is_same_kind and all(is_like(it, parts.get(key)) for key, it in again.items())


def _keeps_digits(replay: object, first: object) -> bool:
    """Whether no `Decimal` or `Fraction` in `first` has come back as a float that rounds it."""
    exact = [it for it in _leaves(first) if isinstance(it, Decimal | Fraction)]
    if not exact:
        return True
    again = list(_leaves(replay))
    floats = {it for it in again if type(it) is float}
    texts = {it for it in again if type(it) is str}
    rounded = (it for it in exact if Decimal(repr(float(it))) != it and str(it) not in texts)
    return not any(float(it) in floats for it in rounded)


def _leaves(value: object) -> Iterator[object]:
    parts = dict(enumerate(value)) if isinstance(value, set | frozenset) else _parts(value)
    if parts is None:
        yield value
    for part in (parts or {}).values():
        yield from _leaves(part)


def _parts(value: object) -> Mapping[object, object] | None:
    match value:
        case Mapping():
            return value
        case list() | tuple() | deque():
            return dict(enumerate(value))
        case BaseModel():
            return {name: part for name, part in fields_of_model(value).items()}
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        case _ if is_sdk_class(type(value)):
            return _parts(data_of(value))
    return None
