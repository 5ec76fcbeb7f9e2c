"""A call's arguments by name, however they were passed."""

import inspect
from typing import Any

from ._defaults import is_default, pointer_to


class Parameters:
    def __init__(self, tool: str, signature: inspect.Signature, ignore: tuple[str, ...]) -> None:
        self._tool, self._signature = tool, signature
        every = signature.parameters.values()
        self.names = list(signature.parameters)
        self.keywords = next((it.name for it in every if it.kind is it.VAR_KEYWORD), None)
        self._spreads_keywords = self.keywords not in ignore
        self._is_usual = all(it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY) for it in every)
        self._positional = [it.name for it in every if it.kind is it.POSITIONAL_OR_KEYWORD]
        self._required = {it.name for it in every if it.default is it.empty}
        self._defaults = {it.name: it.default for it in every}
        optional = (it for it in every if it.default is not it.empty)
        self._optional = [(it.name, it.default, pointer_to(it.name)) for it in optional]

    def at_default(self, arguments: dict[str, Any]) -> list[str]:
        """Points to those that have their default values, whether or not they were passed."""
        return [
            pointer
            for name, default, pointer in self._optional
            if name in arguments and ((it := arguments[name]) is default or is_default(it, default))
        ]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """In the signature's order, and with its defaults."""
        # `Signature.bind` is slow, so it is kept for unusual signatures and for mistakes.
        if self._is_usual:
            given = dict(zip(self._positional, args, strict=False), **kwargs)
            has_each_once = len(given) == len(args) + len(kwargs)
            if has_each_once and self._required <= given.keys() <= self._defaults.keys():
                return self._defaults | given
        return self._bind_any(args, kwargs)

    def _bind_any(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._tool}(): {error}") from None
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        if self.keywords is not None and self._spreads_keywords:
            keywords = arguments.pop(self.keywords)
            if both := arguments.keys() & keywords.keys():
                raise TypeError(f"{self._tool}() has two arguments named {min(both)!r}")
            arguments.update(keywords)
        return arguments
