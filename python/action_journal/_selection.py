"""Which parts of a call's arguments are fingerprinted, and which are ignored."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any
from uuid import UUID

from . import _arguments
from ._sdk_objects import is_sdk_class

# The attributes that say whom an object acts for. They are fingerprinted, so this cannot change.
_OWNER = re.compile("_?(account|merchant|org|organi[sz]ation|shop|tenant|workspace)(_id|_name)?")


class Selection:
    def __init__(
        self, parameters: Sequence[str], ignore: Sequence[str], in_template: Iterable[str]
    ) -> None:
        """`in_template` has the paths that the ID template names."""
        paths = {name: path_of(name) for name in ignore}
        self._whole = {name: path[0] for name, path in paths.items() if len(path) == 1}
        self._nested = {name: path for name, path in paths.items() if len(path) > 1}
        self._in_template = [name.split(".") for name in in_template if "." in name]
        is_method = bool(parameters) and parameters[0] in ("self", "cls")
        self.receiver = parameters[0] if is_method else None
        """A method's first parameter."""
        self.has_nested = bool(self._nested)
        self._keeps_all = not (ignore or is_method)

    def split(self, arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """What is kept, and what is ignored, by the names that `ignore` has for it."""
        if self._keeps_all:
            return arguments, {}
        kept, paths = dict(arguments), self._in_template
        ignored = {name: kept.pop(top, None) for name, top in self._whole.items()}
        for name, path in self._nested.items():
            ignored[name] = field_at(arguments, path)
            kept = _without(kept, path)
        if self.receiver in kept and self.receiver and not _is_all_data(kept[self.receiver]):
            ignored[self.receiver] = arguments[self.receiver]
            _keep_only_data(kept, self.receiver)
            if self.receiver not in kept:
                owner = ([self.receiver, name] for name in _owner_of(arguments[self.receiver]))
                paths = [*paths, *(it for it in owner if it not in self._nested.values())]
        for path in paths:
            if path[0] not in kept and path[0] in arguments:
                kept[path[0]] = _only(arguments[path[0]], path[:1], paths)
        return kept, ignored


def path_of(name: str) -> list[str]:
    """Reads `order.trace_id`, or the JSON pointer `/order/trace_id`."""
    if name.startswith("/"):
        return [part.replace("~1", "/").replace("~0", "~") for part in name.split("/")[1:]]
    return name.split(".")


def field_at(value: Any, path: Sequence[str]) -> Any:
    """`None` if there is none. A path that leads through a list gives a list."""
    if not path or value is None:
        return value
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        if path[0].isdecimal():
            return field_at(dict(enumerate(value)).get(int(path[0])), path[1:])
        return [field_at(item, path[path[0] == "*" :]) for item in value]
    is_mapping = isinstance(value, Mapping)
    return field_at(value.get(path[0]) if is_mapping else getattr(value, path[0], None), path[1:])


def _without(value: Any, path: Sequence[str]) -> Any:
    name, rest = path[0], path[1:]
    if isinstance(value, list | tuple):
        names = getattr(value, "_fields", ())
        if not (names or name == "*" or name.isdecimal()):
            return [_without(item, path) for item in value]
        chosen = {at for at in range(len(value)) if name in ("*", str(at), *names[at : at + 1])}
        return [
            (_without(item, rest) if rest else None) if at in chosen else item
            for at, item in enumerate(value)
        ]
    if (fields := _arguments.fields_of(value)) is None:
        return value
    return {
        key: _without(item, rest) if name in ("*", key) else item
        for key, item in fields.items()
        if rest or name not in ("*", key)
    }


def _is_all_data(value: object) -> bool:
    return not is_sdk_class(type(value)) and _arguments.can_encode(value)


def _owner_of(value: object) -> list[str]:
    """Other attributes, such as a counter or a session's ID, may differ on a retry."""
    return [
        name
        for name, it in list(getattr(value, "__dict__", {}).items())
        if _OWNER.fullmatch(name) and isinstance(it, str | int | UUID | Enum)
    ]


def _keep_only_data(kept: dict[str, Any], receiver: str) -> None:
    """A dataclass or a model counts by its data. A client or a connection in it is no data."""
    if (fields := _arguments.fields_of(kept[receiver])) is None:
        del kept[receiver]
    else:
        kept[receiver] = {name: it for name, it in fields.items() if _arguments.can_encode(it)}


def _only(value: Any, start: list[str], paths: list[list[str]]) -> Any:
    """The parts of an ignored value that `paths` name. `start` is the path to the value."""
    inner = [path for path in paths if path[: len(start)] == start]
    if start in inner:
        return value
    names = dict.fromkeys(path[len(start)] for path in inner)
    return {name: _only(field_at(value, [name]), [*start, name], inner) for name in names}
