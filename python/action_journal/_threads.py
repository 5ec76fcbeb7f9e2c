"""The threads that do the disk's work for event loops.

The loop's own executor will not do: tools that block can fill it, and outcomes would then wait.
"""

import asyncio
import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_WAITER: contextvars.ContextVar[asyncio.Future[Any]] = contextvars.ContextVar("waiter")

# A step can wait in an approver or a reconciler, so outcomes have threads of their own.
_steps: ThreadPoolExecutor
_outcomes: ThreadPoolExecutor


def _make_pools() -> None:
    global _steps, _outcomes
    _steps = ThreadPoolExecutor(256, "journal-step")
    _outcomes = ThreadPoolExecutor(64, "journal-outcome")


_make_pools()
os.register_at_fork(after_in_child=_make_pools)


def step(work: Callable[[], T]) -> "asyncio.Future[T]":
    """The work is left undone if whoever awaits it is cancelled before it starts."""
    waiter: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()
    context.run(_WAITER.set, waiter)
    _submit(_steps, lambda: waiter.cancelled() or context.run(_fulfil, waiter, work))
    return waiter


def caller_has_left() -> bool:
    """Inside a step."""
    waiter = _WAITER.get(None)
    return waiter is not None and waiter.cancelled()


def main_has_returned() -> bool:
    """The main thread counts as alive while it joins the pools, but they then refuse work."""
    try:
        _outcomes.submit(lambda: None)
    except RuntimeError:
        return True
    return False


def record(work: Callable[[], T]) -> "asyncio.Future[T]":
    """The work is done even if whoever awaits it is cancelled."""
    waiter: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    _submit(_outcomes, lambda: _fulfil(waiter, work))
    return waiter


def leave(work: Callable[[], object]) -> None:
    """Has work done that may wait for a step, and that nobody waits for."""
    # A task can be destroyed while the interpreter ends, and starting a thread would then hang.
    if not sys.is_finalizing():
        _submit(_steps, work)


def _submit(pool: ThreadPoolExecutor, work: Callable[[], object]) -> None:
    claim = threading.Lock()

    def once() -> None:
        """A pool that fails to start a thread has queued the work all the same."""
        if claim.acquire(blocking=False):
            work()

    try:
        pool.submit(once)
    except RuntimeError:
        # No pool takes work once the main thread has returned, though other threads' loops run on.
        threading.Thread(target=once).start()


def _fulfil(waiter: "asyncio.Future[T]", work: Callable[[], T]) -> None:
    """The pool's own future will not do, since the work may run outside the pool."""
    try:
        settle = functools.partial(waiter.set_result, work())
    except BaseException as error:
        settle = functools.partial(waiter.set_exception, error)
    with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
        waiter.get_loop().call_soon_threadsafe(lambda: waiter.cancelled() or settle())
