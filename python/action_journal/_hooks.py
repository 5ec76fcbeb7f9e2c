"""Reconcilers and approvers, in the form that the journal calls them."""

import asyncio
import concurrent.futures
import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from . import _native, _threads
from ._defaults import pointer_to
from ._errors import NotApplied, OutcomeError
from ._records import Question, read
from ._results import Results

T = TypeVar("T")
Loop: TypeAlias = asyncio.AbstractEventLoop | None

NOT_STORED = object()


@dataclass(frozen=True)
class Applied(Generic[T]):
    """A reconciler's word that the effect applied, with the result that the tool had."""

    result: T


class Inquiry:
    """What a reconciler is told about the operation."""

    def __init__(self, native: _native.Inquiry, ignored: Mapping[str, Any]) -> None:
        self._native, self._ignored = native, ignored
        self.operation_id = native.operation_id
        self.idempotency_key = native.idempotency_key
        self.request_keys = native.request_keys
        """Under `http=`, the keys that the journal gave to the requests which may have applied."""

    def __getitem__(self, name: str) -> Any:
        """An argument, in its JSON form. What `ignore` names, or a `self` that is left out, is the
        object that the repeated call was given.

        `recover` has only the record. There it raises `LookupError` for what was ignored or masked.
        """
        if (ignored := self._ignored.get(name, NOT_STORED)) is not NOT_STORED:
            return ignored
        try:
            return json.loads(self._native.arg(pointer_to(name)))
        except LookupError:
            if name not in self._ignored:
                raise
        raise LookupError(f"it needs {name!r}, which is not stored, so repeat the call")


Verdict: TypeAlias = Applied[Any] | NotApplied | None
Reconciler: TypeAlias = Callable[[Inquiry], Verdict | Awaitable[Verdict]]
Approver: TypeAlias = Callable[[Question], bool | Awaitable[bool | None] | None]


def reconcile(
    reconciler: Reconciler,
    results: Callable[[], Results],
    loop: Loop,
    ignored: Mapping[str, Any],
    inquiry: _native.Inquiry,
) -> tuple[str, str]:
    match _wait_for(reconciler(Inquiry(inquiry, ignored)), loop):
        case Applied(result):
            text, stored = results().encode(result)
            return "applied" if stored else "applied_without_result", text
        case NotApplied() as verdict if not isinstance(verdict, OutcomeError):
            return "not_applied", ""
        case None:
            return "unknown", "it found no evidence"
        case other:
            return "unknown", f"it gave a {type(other).__name__}, not Applied(…) or NotApplied()"


def approve(approver: Approver, loop: Loop, question: str) -> bool | None:
    try:
        answer = _wait_for(approver(read(Question, question)), loop)
        # "no" is true too.
        if answer is None or isinstance(answer, bool):
            return answer
        raise TypeError(f"an approver returns True, False or None, not a {type(answer).__name__}")
    except _Abandoned:
        return None
    except Exception:
        logging.getLogger("action_journal").exception(
            "the approver failed, so the question is open"
        )
        return None


class _Abandoned(Exception):
    pass


def _has_running_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def _wait_for(value: object, loop: Loop) -> object:
    """Runs an async hook on the caller's loop, or without one on a loop of its own."""
    if not inspect.isawaitable(value):
        return value

    async def awaited() -> object:
        return await value

    if loop is None and _has_running_loop():
        with concurrent.futures.ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(asyncio.run, awaited()).result()
    if loop is None:
        return asyncio.run(awaited())
    future = asyncio.run_coroutine_threadsafe(awaited(), loop)
    while not concurrent.futures.wait([future], timeout=0.1).done:
        if loop.is_closed() or (not loop.is_running() and _threads.main_has_returned()):
            raise _Abandoned("its event loop has ended")
        if future.cancelled() or _threads.caller_has_left():
            future.cancel()
            raise _Abandoned("its caller has left")
    return future.result()
