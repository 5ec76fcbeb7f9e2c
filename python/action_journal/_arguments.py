"""Arguments as the JSON that is fingerprinted.

Journals hold those fingerprints, so the form of each type here can never change. Pydantic's own
would not do: it leaves out excluded fields, hides secrets, empties iterators, and lists a set in an
order that differs from one process to the next.
"""

import base64
import dataclasses
import json
import re
import sys
from collections import deque
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from uuid import UUID

from ._errors import Invalid
from ._loading import load_pydantic
from ._native import plain_json
from ._sdk_objects import data_of

if TYPE_CHECKING:
    from pydantic import BaseModel

_TEXT = (UUID, PurePath, IPv4Address, IPv4Network, IPv6Address, IPv6Network)

# The integers that the journal takes as numbers, and what any other must look like in JSON.
_INTEGERS = range(-(2**63), 2**64)
_MANY_DIGITS = re.compile("[0-9]{19}")


def encode(tool: str, arguments: Mapping[str, object]) -> str:
    return plain_json(arguments) or encode_any(tool, arguments)


def encode_any(tool: str, arguments: Mapping[str, object]) -> str:
    """For arguments that are not plain JSON as they stand."""
    try:
        return _to_json(arguments)
    except (TypeError, ValueError, RecursionError):
        for name, value in arguments.items():
            _blame(tool, name, value)
        raise


def encode_ignored(arguments: Mapping[str, object]) -> str:
    """The ignored arguments that could be or hold a secret, such as a key or a dict of headers.

    They are not stored. The journal reads them only to mask an error or a result that repeats one.
    """

    def simple(value: object) -> object:
        if type(value).__module__.startswith("pydantic") and hasattr(value, "get_secret_value"):
            return {"secret": simple(value.get_secret_value())}
        if isinstance(value, str):
            return value.encode(errors="backslashreplace").decode()
        return value if isinstance(value, (bytes, int)) else None

    def flat(value: object) -> object:
        if isinstance(value, dict):
            return {key: simple(it) for key, it in list(value.items()) if isinstance(key, str)}
        return simple(value)

    return _to_json({name: flat(value) for name, value in arguments.items()})


def are_unchanged(tool: str, arguments: Mapping[str, object], text: str) -> bool:
    """`text` is what they were encoded as. The two encoders spell some values differently."""
    return encode(tool, arguments) == text or _to_json(arguments) == _to_json(json.loads(text))


def can_encode(value: object) -> bool:
    """A value that is of a known type but out of range counts, so that `encode` refuses it."""
    try:
        _to_json(value)
    except (TypeError, RecursionError):
        return False
    except ValueError as error:
        return "Circular" not in str(error)
    return True


def fields_of(value: object) -> Mapping[Any, Any] | None:
    """Those of a mapping, a dataclass or a model."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, getattr(sys.modules.get("pydantic.main"), "BaseModel", ())):
        model: Any = value
        return fields_of(model.root) if model.__pydantic_root_model__ else fields_of_model(model)
    return None


def _to_json(value: object) -> str:
    """Python's encoder has no hook for keys or integers, so a value that needs one is rewritten."""
    try:
        text = _encode(value)
    except TypeError:
        text = None
    return _encode(_rewritten(value)) if text is None or _MANY_DIGITS.search(text) else text


def _rewritten(value: object) -> object:
    match value:
        case int() if int(value) not in _INTEGERS:
            return str(int(value))
        case str() | int() | float() | None:
            return value
        case list() | tuple():
            return [_rewritten(item) for item in value]
        case dict():
            fields = {_key(key): _rewritten(item) for key, item in value.items()}
            if len(fields) < len(value):
                raise ValueError("it has one key twice, once they are written as text")
            return fields
    return _rewritten(_plain(value))


def _key(key: object) -> object:
    if isinstance(key, str | int | float | None):
        return key
    if isinstance(key, (Enum, date, time, timedelta, Decimal, *_TEXT)):
        return _key(_plain(key))
    raise TypeError(f"keys must be text, numbers, UUIDs, dates or enums, not {type(key).__name__}")


def _blame(tool: str, name: str, value: object) -> None:
    what = f"the argument {name!r} of {tool} cannot be fingerprinted"
    try:
        _to_json(value)
    except TypeError as error:
        hint = f"convert it, or if the tool's effect does not depend on it, give ignore=[{name!r}]"
        raise TypeError(f"{what}: {error}; {hint}") from None
    except (ValueError, RecursionError) as error:
        raise Invalid.because(f"{what}: {error}") from None


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    match value:
        case Enum():
            return value.value
        case set() | frozenset():
            return sorted(value, key=_sort_key)
        case Mapping():
            return dict(value)
        case deque():
            return list(value)
        case bytes() | bytearray():
            return {"base64": base64.b64encode(value).decode()}
        case datetime() if value.utcoffset() is not None:
            return value.astimezone(UTC).isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Decimal():
            return _decimal(value)
        case _ if isinstance(value, _TEXT):
            return str(value)
    return _of_pydantic(value)


def _decimal(value: Decimal) -> str:
    if not value.is_finite() or abs(value.adjusted()) > 1000:
        raise ValueError(f"{value} is out of range")
    text = format(value, "f") if value else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def fields_of_model(model: "BaseModel") -> dict[str, object]:
    """Iterating over it would not do: that can be overridden, and shows cached properties."""
    fields = {name: vars(model)[name] for name in type(model).model_fields if name in vars(model)}
    return fields | (model.model_extra or {})


def _of_pydantic(value: object) -> object:
    if "pydantic" in sys.modules:
        load_pydantic()
        from pydantic import AnyUrl, BaseModel, RootModel, Secret, SecretBytes, SecretStr

        match value:
            case RootModel():
                return value.root
            case BaseModel():
                return fields_of_model(value)
            case SecretStr() | SecretBytes() | Secret():
                return {"secret": value.get_secret_value()}  # The journal masks it by this name.
            case AnyUrl():
                return str(value)
    return data_of(value)


_encode = json.JSONEncoder(default=_plain, allow_nan=False, separators=(",", ":")).encode
_sort_key = json.JSONEncoder(default=_plain, allow_nan=False, sort_keys=True).encode
