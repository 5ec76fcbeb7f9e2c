"""The threads that do the disk's work for event loops.

The loop's own executor will not do: tools that block can fill it, and outcomes would then wait.
"""

import asyncio
import contextvars
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_WAITERS: contextvars.ContextVar[Sequence[asyncio.Future[Any]]] = contextvars.ContextVar("waiters")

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
    waiters: list[asyncio.Future[T]] = []
    context = contextvars.copy_context()
    context.run(_WAITERS.set, waiters)
    waiters.append(asyncio.wrap_future(_submit(_steps, lambda: context.run(work))))
    return waiters[0]


def caller_has_left() -> bool:
    """Inside a step."""
    return any(waiter.cancelled() for waiter in _WAITERS.get(()))


def main_has_returned() -> bool:
    """The main thread counts as alive while it joins the pools, but they then refuse work."""
    try:
        _outcomes.submit(lambda: None)
    except RuntimeError:
        return True
    return False


def record(work: Callable[[], T]) -> "asyncio.Future[T]":
    """The work is done even if whoever awaits it is cancelled."""
    return asyncio.shield(asyncio.wrap_future(_submit(_outcomes, work)))


def leave(work: Callable[[], object]) -> None:
    """Has work done that may wait for a step, and that nobody waits for."""
    # A task can be destroyed while the interpreter ends, and starting a thread would then hang.
    if not sys.is_finalizing():
        _submit(_steps, work)


def _submit(pool: ThreadPoolExecutor, work: Callable[[], T]) -> Future[T]:
    try:
        return pool.submit(work)
    except RuntimeError:
        # No pool takes work once the main thread has returned, though other threads' loops run on.
        future: Future[T] = Future()
        threading.Thread(target=_fulfil, args=(future, work)).start()
        return future


def _fulfil(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
