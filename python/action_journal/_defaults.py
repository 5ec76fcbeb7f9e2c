"""Which arguments are at their defaults. A record from before they were added still matches."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from . import _arguments

_EMPTY_FACTORIES = (list, dict, set, tuple)


def pointer_to(name: str) -> str:
    return "/" + name.replace("~", "~0").replace("/", "~1")


def is_default(value: object, default: object) -> bool:
    try:
        is_alike = isinstance(value, bool) == isinstance(default, bool)
        return value is default or (is_alike and bool(value == default))
    except Exception:
        return False


def fields_at_default(value: object, pointer: str = "") -> Iterator[str]:
    """Points to such fields of the dataclasses and models in `value`."""
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from fields_at_default(item, f"{pointer}/{index}")
    elif (fields := _arguments.fields_of(value)) is not None:
        defaults = {} if isinstance(value, Mapping) else _defaults_of(type(value))
        for name, item in fields.items():
            inner = pointer + pointer_to(str(name))
            yield from fields_at_default(item, inner)
            if name in defaults and is_default(item, defaults[name]):
                yield inner


def _defaults_of(kind: Any) -> dict[str, object]:
    """A field without a default has a marker here, which no value equals."""
    is_dataclass = dataclasses.is_dataclass(kind)
    fields = {it.name: it for it in dataclasses.fields(kind)} if is_dataclass else kind.model_fields
    return {
        name: field.default_factory()
        if field.default_factory in _EMPTY_FACTORIES
        else field.default
        for name, field in fields.items()
    }
