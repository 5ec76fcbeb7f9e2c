"""Whether an exception proves that a tool had no effect, given what its `not_applied` declares.

An exception speaks only for the step that raised it. A refused connection is no proof after a
redirect or a lost reply, so a declared exception does not count where such a step came before it.
"""

import inspect
import socket
import ssl
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from . import _tracebacks
from ._context import TOOL_PACKAGES
from ._errors import Failed, NotApplied, OutcomeError, declared_type

Predicate: TypeAlias = Callable[[Any], object]

# Marks an exception that has left a tool. It says nothing of what the tool around that one did.
RECORDED = "_action_journal_recorded"

# Holds the requests of the attempt that an exception has ended, until the exception is judged.
REQUESTS = "_action_journal_requests"

READING_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PROPFIND")

_NETWORK_ERRORS = (ConnectionError, TimeoutError, socket.gaierror, ssl.SSLError)
_BROKEN_OFF = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError, TimeoutError)

# The HTTP clients' own names for errors before and after a request was sent.
_NOT_CONNECTED = {"ConnectError", "ConnectTimeout", "ConnectTimeoutError", "NewConnectionError"}
_NOT_ANSWERED = {"ReadError", "ReadTimeout", "WriteError", "ProtocolError", "RemoteProtocolError"}


@dataclass
class Request:
    method: str
    status: int | None = None
    """`None` if no answer came, and 0 if nothing was sent."""


class Finding(NamedTuple):
    not_applied: bool
    doubt: str = ""
    """Why it is no proof, although `not_applied` declares it."""


_UNDECLARED = Finding(False)


class Declaration:
    """A tool's `not_applied`."""

    def __init__(self, given: Any) -> None:
        items = tuple(given) if isinstance(given, Iterable) else (given,)
        self.types = tuple(it for it in items if isinstance(it, type))
        self._predicates: list[Predicate] = [it for it in items if not isinstance(it, type)]
        if not all(issubclass(it, BaseException) for it in self.types) or not all(
            callable(it) and not inspect.iscoroutinefunction(it) for it in self._predicates
        ):
            raise TypeError(
                "not_applied= takes exception types, or a plain function of the exception, "
                f"and not {given!r}"
            )
        self.is_empty = not items
        self.has_predicate = bool(self._predicates)

    def judge(self, error: BaseException, callers_error: BaseException | None) -> Finding:
        """`callers_error` is what the tool's caller was handling when it made the call."""
        requests = vars(error).pop(REQUESTS, [])
        if RECORDED in vars(error):
            return _UNDECLARED
        if isinstance(error, OutcomeError):
            return Finding(self._declares(error, is_general=True))
        return self._examine(error, {id(callers_error)}, is_inner=False, requests=requests)

    def _examine(
        self, error: BaseException, seen: set[int], is_inner: bool, requests: Sequence[Request] = ()
    ) -> Finding:
        """`seen` has the errors that need no look, or are being looked at already."""
        if not is_inner and isinstance(error, NotApplied):
            return Finding(True)
        chain = [error]
        for inner in list(wrapped_errors(error))[1:]:
            if RECORDED in vars(inner) or isinstance(inner, OutcomeError):
                break
            chain.append(inner)
        seen.update(map(id, chain))
        is_unsent = any(map(never_connected, chain))
        is_direct = not is_inner and self._declares(error, is_general=True)
        inner_errors = chain if is_inner else chain[1:]
        if not is_direct and not any(self._covers(it, is_unsent) for it in inner_errors):
            if not isinstance(group := chain[-1], BaseExceptionGroup):
                return _UNDECLARED
            if not all(self._examine(it, seen, True).not_applied for it in group.exceptions):
                return _UNDECLARED

        # A class of the program's own is its considered word, and not a report on one request.
        is_own = _tracebacks.package_of(type(error)) in TOOL_PACKAGES
        if is_direct and (is_own or not any(map(_is_about_a_request, chain))):
            doubt = _tracebacks.earlier_try(error)
        else:
            doubt = (
                ("" if is_unsent else self._lost_reply(chain))
                or _tracebacks.other_work(chain, distrusts_loops=not is_direct)
                or self._earlier_error(chain, seen)
                or _earlier_write(requests, is_unsent)
            )
        return Finding(not doubt, doubt)

    def _declares(self, error: BaseException, is_general: bool) -> bool:
        """Without `is_general`, Python's own types do not count."""
        kind = declared_type(error)
        if issubclass(kind, socket.gaierror) and issubclass(ConnectionRefusedError, self.types):
            return True
        types = tuple(it for it in self.types if is_general or it.__module__ != "builtins")
        is_asked = is_general or _tracebacks.package_of(kind) in _tracebacks.HTTP_CLIENTS
        return issubclass(kind, types) or (is_asked and self._satisfies(error))

    def _covers(self, inner: BaseException, is_unsent: bool) -> bool:
        """Under another error, a `ValueError` may as well come from reading a success's reply."""
        return self._declares(inner, is_general=is_unsent)

    def _satisfies(self, error: BaseException) -> bool:
        # Another tool's outcome has the attributes of the error behind it, which a predicate would
        # take for this tool's.
        if isinstance(error, OutcomeError):
            return False
        return any(_is_true(predicate, error) for predicate in self._predicates)

    def _lost_reply(self, chain: list[BaseException]) -> str:
        """`ConnectionError`, in Python and in requests, also covers a reply that never came."""
        if len(chain) == 1 and type(chain[0]) in self.types:
            return ""
        is_lost = any(
            isinstance(it, _BROKEN_OFF) or type(it).__name__ in _NOT_ANSWERED for it in chain
        )
        return "the request may have arrived before the connection failed" if is_lost else ""

    def _earlier_error(self, chain: list[BaseException], seen: set[int]) -> str:
        contexts = [it.__context__ for it in chain]
        for earlier in (*contexts, *_tracebacks.retried_errors(chain)):
            if earlier is None or id(earlier) in seen or isinstance(earlier, Failed):
                continue
            is_foreign = RECORDED in vars(earlier) or isinstance(earlier, OutcomeError)
            if is_foreign or not self._examine(earlier, seen, is_inner=False).not_applied:
                return f"it followed a {type(earlier).__name__}, which is no proof"
        return ""


def wrapped_errors(error: BaseException) -> Iterator[BaseException]:
    """The error, the one that it was raised `from` or was given as an argument, and so on."""
    seen: set[int] = set()
    inner: BaseException | None = error
    while inner is not None:
        yield inner
        seen.add(id(inner))
        links = (it for it in (inner.__cause__, *inner.args) if isinstance(it, BaseException))
        inner = next((it for it in links if id(it) not in seen), None)


def never_connected(error: BaseException) -> bool:
    if isinstance(error, ConnectionRefusedError | socket.gaierror):
        return True
    is_a_clients = _tracebacks.package_of(type(error)) in _tracebacks.HTTP_CLIENTS
    return is_a_clients and type(error).__name__ in _NOT_CONNECTED


def _earlier_write(requests: Sequence[Request], is_unsent: bool) -> str:
    """An error that is not from connecting may speak for the last request, if that one failed."""
    if requests and not is_unsent and (requests[-1].status or 400) >= 400:
        requests = requests[:-1]
    writes = (it.method for it in requests if it.method not in READING_METHODS and it.status != 0)
    return next((f"a {method} was sent before it, and may have applied" for method in writes), "")


def _is_about_a_request(error: BaseException) -> bool:
    is_a_clients = _tracebacks.package_of(type(error)) in _tracebacks.HTTP_CLIENTS
    return is_a_clients or isinstance(error, _NETWORK_ERRORS)


def _is_true(predicate: Predicate, error: BaseException) -> bool:
    """`lambda error: error.response.status_code == 429` raises for most errors, which means no."""
    try:
        answer = predicate(error)
        return not inspect.isawaitable(answer) and bool(answer)
    except Exception:
        return False
