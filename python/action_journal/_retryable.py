"""Outcomes that a retry library recognizes.

Celery and tenacity retry by an exception's type. So where a retry is safe, a tool's `Failed` or
`Unknown` is also an instance of the errors behind it. Where a retry is not safe, it is not.
"""

import contextlib
import functools
import socket
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ._causes import RECORDED, wrapped_errors
from ._errors import Failed, NotApplied, OutcomeError, is_control_flow

# Python gives these a meaning of their own, or needs fields that an outcome does not have.
_UNFIT = (OutcomeError, BaseExceptionGroup, StopIteration, StopAsyncIteration, SyntaxError)

_BORROWED = "_action_journal_borrowed"


def with_types_of(
    outcome: OutcomeError, error: BaseException, callers_error: BaseException | None
) -> OutcomeError:
    """A copy of `outcome` that has the types and attributes of `error` and of what that wraps."""
    errors = list(_errors_behind(error, callers_error))
    kinds = [kind for it in errors for kind in type(it).__mro__]
    if any(isinstance(it, socket.gaierror) for it in errors):
        kinds.append(ConnectionError)
    if not isinstance(outcome, Failed):
        kinds = [kind for kind in kinds if not issubclass(kind, NotApplied)]
    combined = _new(type(outcome), kinds, outcome.args)
    borrowed = {
        name: value
        for it in reversed(errors)
        for name, value in vars(it).items()
        if not (hasattr(outcome, name) or name.startswith("__") or name in (RECORDED, _BORROWED))
    }
    vars(combined).update(borrowed | vars(outcome) | {_BORROWED: set(borrowed)})
    numbered = next((it for it in errors if isinstance(it, OSError) and it.errno), None)
    if numbered is not None and isinstance(combined, OSError):
        combined.errno, combined.strerror = numbered.errno, numbered.strerror
    return combined


def _errors_behind(
    error: BaseException, callers_error: BaseException | None
) -> Iterator[BaseException]:
    chain = list(wrapped_errors(error))
    yield from chain
    last = chain[-1]
    if isinstance(last, BaseExceptionGroup):
        for member in last.exceptions:
            yield from wrapped_errors(member)
    handled = None if last.__suppress_context__ else last.__context__
    if isinstance(last, NotApplied) and handled is not None and handled is not callers_error:
        yield from wrapped_errors(handled)


def _new(outcome: Any, kinds: Iterable[type], args: tuple[Any, ...]) -> OutcomeError:
    combined = _combine(outcome, tuple(kinds))
    error = _blank(combined)
    error.args = args
    return error


def _blank(kind: type[OutcomeError]) -> OutcomeError:
    """An instance, made without a constructor that a library wrote."""
    maker: Any = next(it for it in kind.__mro__ if it.__module__ == "builtins")
    error: OutcomeError = (OSError if issubclass(kind, OSError) else maker).__new__(kind)
    return error


@functools.lru_cache(256)
def _combine(outcome: type[OutcomeError], kinds: tuple[type, ...]) -> type[OutcomeError]:
    # With the plain class's name, Celery's JSON results are read back as that class.
    members = {
        "__module__": outcome.__module__,
        "__doc__": outcome.__doc__,
        "__getattr__": _attribute_of_cause,
        "__reduce__": _reduce,
        "__reduce_ex__": lambda self, _: _reduce(self),
    }
    for name in "__init__", "__str__", "__repr__", "__setattr__", "__eq__", "__hash__":
        members[name] = getattr(Exception, name)
    combined = outcome
    bases: tuple[type, ...] = (outcome,)
    for kind in kinds:
        is_fit = issubclass(kind, Exception) and not issubclass(kind, _UNFIT)
        if is_fit and not is_control_flow(kind) and not issubclass(combined, kind):
            wider = (*(it for it in bases if not issubclass(kind, it)), kind)
            # Some classes cannot be extended, or not together. Their base classes come next.
            with contextlib.suppress(Exception):
                combined = type(_blank(type(outcome.__name__, wider, members)))
                bases = wider
    return combined


def _attribute_of_cause(self: OutcomeError, name: str) -> Any:
    if self.__cause__ is None or name.startswith("__"):
        raise AttributeError(name)
    return getattr(self.__cause__, name)


def _reduce(self: OutcomeError) -> tuple[Any, ...]:
    """Leaves out what was borrowed, which may be a connection or hold a secret."""
    outcome, *others = type(self).__mro__[1:]
    names = [(kind.__module__, kind.__qualname__) for kind in others]
    borrowed = vars(self).get(_BORROWED, set()) | {_BORROWED}
    state = {name: value for name, value in vars(self).items() if name not in borrowed}
    return _restore, (outcome, names, self.args, state)


def _restore(
    outcome: type[OutcomeError],
    names: list[tuple[str, str]],
    args: tuple[Any, ...],
    state: dict[str, Any],
) -> OutcomeError:
    """The process that reads it may lack a library. Nothing there can catch that one's types."""
    kinds: list[object] = []
    for module, name in names:
        with contextlib.suppress(KeyError, AttributeError):
            kinds.append(functools.reduce(getattr, name.split("."), sys.modules[module]))
    error = _new(outcome, (kind for kind in kinds if isinstance(kind, type)), args)
    vars(error).update(state)
    return error
