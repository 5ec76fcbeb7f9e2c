"""Which arguments are at their defaults. A record from before they were added still matches."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from . import _arguments

SCALARS = {str, int, float, bool, type(None)}

_EMPTY_FACTORIES = (list, dict, set, tuple)
_NO_DEFAULT = ("_MISSING_TYPE", "PydanticUndefinedType")


def pointer_to(name: str) -> str:
    return "/" + name.replace("~", "~0").replace("/", "~1")


def is_default(value: object, default: object) -> bool:
    try:
        return bool(value == default) and isinstance(value, bool) == isinstance(default, bool)
    except Exception:
        return False


def fields_at_default(value: object, kept: object, pointer: str) -> list[str]:
    """Points to such fields of the dataclasses and models in `value`, which is at `pointer`.

    `kept` is `value` without what is ignored.
    """
    kind: Any = type(value)
    parts, defaults, found = _parts(value), _defaults_of(kind), []
    for name, kept_part in (parts if kept is value else _parts(kept)).items():
        if type(kept_part) not in SCALARS:
            found += fields_at_default(parts.get(name), kept_part, pointer + pointer_to(str(name)))
        if name in defaults and is_default(parts.get(name), defaults[name]):
            found.append(pointer + pointer_to(name))
    return found


def _parts(value: object) -> Mapping[Any, Any]:
    return (
        dict(enumerate(value))
        if isinstance(value, list | tuple)
        else _arguments.fields_of(value) or {}
    )


@functools.lru_cache(1024)
def _defaults_of(kind: Any) -> dict[str, object]:
    if dataclasses.is_dataclass(kind):
        fields: Any = {field.name: field for field in dataclasses.fields(kind)}
    else:
        fields = getattr(kind, "model_fields", {})
    defaults = {
        name: it.default_factory() if it.default_factory in _EMPTY_FACTORIES else it.default
        for name, it in fields.items()
    }
    # Both libraries mark a field that has no default with an object of their own.
    return {name: it for name, it in defaults.items() if type(it).__name__ not in _NO_DEFAULT}
