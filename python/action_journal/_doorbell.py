"""Lets an event loop await the usual call's commits, which then need no thread of their own."""

import asyncio
import contextvars
import itertools
import weakref
from collections.abc import Callable
from typing import TypeVar

from . import _native
from ._forks import at_fork

T = TypeVar("T")


class Doorbell:
    """One loop's connection to the journals' threads."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._native = _native.Doorbell()
        self._numbers = itertools.count()
        self._waiters: dict[int, asyncio.Future[None]] = {}
        # The loop keeps the context in which a reader is added.
        contextvars.Context().run(loop.add_reader, self._native.fileno(), self._answer)

    async def submit(self, start: Callable[[T, _native.Doorbell, int], bool], given: T) -> None:
        """`start` returns whether it will ring."""
        number = next(self._numbers)
        if start(given, self._native, number):
            self._waiters[number] = waiter = asyncio.get_running_loop().create_future()
            try:
                await waiter
            finally:
                del self._waiters[number]

    def _answer(self) -> None:
        for number in self._native.take():
            if (waiter := self._waiters.get(number)) is not None and not waiter.done():
                waiter.set_result(None)


_DOORBELLS: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Doorbell]
_DOORBELLS = weakref.WeakKeyDictionary()
at_fork(after_in_child=_DOORBELLS.clear)


def of_loop(loop: asyncio.AbstractEventLoop) -> Doorbell | None:
    """`None` if the loop cannot watch a descriptor, or there is none to spare."""
    try:
        return _DOORBELLS.get(loop) or _DOORBELLS.setdefault(loop, Doorbell(loop))
    except (NotImplementedError, OSError):
        return None
