"""Objects of an SDK's own classes, such as a `stripe.Refund`, to their data and back."""

import dataclasses
import functools
import operator
import typing
from collections.abc import Callable
from enum import Enum
from types import UnionType
from typing import Annotated, Any


def is_sdk_class(kind: object) -> bool:
    """Whether it shows its data through `to_dict` or attrs, and in no way that Pydantic knows."""
    return (
        isinstance(kind, type)
        and (callable(getattr(kind, "to_dict", None)) or hasattr(kind, "__attrs_attrs__"))
        and not dataclasses.is_dataclass(kind)
        and not hasattr(kind, "__get_pydantic_core_schema__")
        and not issubclass(kind, Enum | tuple)
    )


def data_of(value: Any) -> Any:
    kind = type(value)
    if not is_sdk_class(kind):
        raise TypeError(f"it holds a {kind.__qualname__}")
    if hasattr(kind, "to_dict"):
        return value.to_dict()
    return {field.alias: getattr(value, field.name) for field in kind.__attrs_attrs__}


def made_storable(annotation: Any) -> Any:
    """The annotation, with the means for Pydantic to write and rebuild each SDK class in it."""
    from pydantic import PlainSerializer, PlainValidator, WrapValidator

    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if is_sdk_class(kind := origin or annotation):
        build = PlainValidator(functools.partial(_build, kind))
        return Annotated[Any, build, PlainSerializer(_data_if_any)]
    if origin is None and _is_generated_model(kind):
        return Annotated[annotation, WrapValidator(functools.partial(_build_model, kind))]
    if origin is None and _is_plain_class(kind):
        build = PlainValidator(functools.partial(_build_plain, kind))
        return Annotated[Any, build, PlainSerializer(functools.partial(_attributes_if, kind))]
    if origin in (None, Annotated, typing.Literal):
        return annotation
    storable = tuple(map(made_storable, parts))
    if all(map(operator.is_, storable, parts)):
        return annotation
    return (typing.Union if origin is UnionType else origin)[storable]


def _is_generated_model(kind: object) -> bool:
    """SDKs such as OpenAI's build their models from replies without validating them."""
    return isinstance(kind, type) and hasattr(kind, "to_dict") and hasattr(kind, "model_construct")


def _build_model(kind: Any, data: Any, validate: Callable[[object], object]) -> object:
    try:
        return validate(data)
    except ValueError:
        if not isinstance(data, dict):
            raise
        return kind.model_construct(**data)


def _is_plain_class(kind: Any) -> bool:
    """Whether Pydantic knows nothing of it, and all of an instance is in its `__dict__`."""
    from pydantic import PydanticSchemaGenerationError, TypeAdapter

    if kind.__new__ is not object.__new__ or not isinstance(kind, type):
        return False
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__get_pydantic_core_schema__"):
        return False
    try:
        TypeAdapter(kind)
    except PydanticSchemaGenerationError:
        return not any(vars(base).get("__slots__") for base in kind.__mro__)
    return False


def _attributes_if(kind: type, value: object) -> object:
    if type(value) is not kind:
        return value
    if private := [name for name in vars(value) if name.startswith("_")]:
        raise TypeError(f"a {kind.__qualname__} has the private attribute {private[0]}")
    return vars(value)


def _build_plain(kind: type, data: object) -> object:
    """Its constructor is not called, since that may be what has the effect."""
    if not isinstance(data, dict):
        raise ValueError(f"a {kind.__qualname__} is stored as an object")
    value: object = object.__new__(kind)
    vars(value).update(data)
    return value


def _data_if_any(value: object) -> object:
    """In a union, Pydantic offers each member's values to it."""
    return data_of(value) if is_sdk_class(type(value)) else value


def _build(kind: Any, data: object) -> object:
    if not isinstance(data, dict):
        raise ValueError(f"a {kind.__qualname__} is stored as an object")
    if hasattr(kind, "construct_from"):
        return kind.construct_from(data, None)  # Stripe's. The second argument is an API key.
    return kind.from_dict(data) if hasattr(kind, "from_dict") else kind(**data)
