"""The threads that do the disk's work for event loops.

The loop's own executor will not do: tools that block can fill it, and outcomes would then wait.
"""

import asyncio
import contextlib
import contextvars
import functools
import logging
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ._forks import at_fork

T = TypeVar("T")

_LOOP: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar("loop")
_WAITER: contextvars.ContextVar[asyncio.Future[Any]] = contextvars.ContextVar("waiter")

# A step can wait in an approver or a reconciler, so outcomes have threads of their own.
_steps: ThreadPoolExecutor
_outcomes: ThreadPoolExecutor


def _make_pools() -> None:
    global _steps, _outcomes
    _steps = ThreadPoolExecutor(256, "journal-step")
    _outcomes = ThreadPoolExecutor(64, "journal-outcome")


_make_pools()
at_fork(after_in_child=_make_pools)


def step(work: Callable[[], T]) -> "asyncio.Future[T]":
    """The work is left undone if whoever awaits it is cancelled before it starts."""
    waiter: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()
    context.run(_WAITER.set, waiter)

    def run() -> None:
        if not waiter.cancelled():
            context.run(_fulfil, waiter, work)

    try:
        _submit(_steps, _at_most_once(run))
    except RuntimeError:
        waiter.cancel()  # No thread can start, and the pool must not run it once one can.
        raise
    return waiter


def caller_has_left() -> bool:
    """Inside a step."""
    waiter = _WAITER.get(None)
    return waiter is not None and waiter.cancelled()


def for_loop(loop: asyncio.AbstractEventLoop | None, work: Callable[[], T]) -> T:
    token = _LOOP.set(loop)
    try:
        return work()
    finally:
        _LOOP.reset(token)


def callers_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop that this thread is working for."""
    return _LOOP.get(None)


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
    context = contextvars.copy_context()
    run = _at_most_once(lambda: context.run(_fulfil, waiter, work))
    try:
        _submit(_outcomes, run)
    except RuntimeError:
        run()  # No thread can start, and a blocked loop is better than a lost outcome.
    return waiter


def leave(work: Callable[[], object]) -> None:
    """Has work done that may wait for a step, and that nobody waits for."""

    def run() -> None:
        try:
            work()
        except Exception as error:
            logging.getLogger("action_journal").warning(
                "a call failed after its caller left: %s", error
            )

    # A task can be destroyed while the interpreter ends, and starting a thread would then hang.
    if not sys.is_finalizing():
        _submit(_steps, _at_most_once(run))


def _submit(pool: ThreadPoolExecutor, work: Callable[[], None]) -> None:
    """A pool that fails to start a thread has queued the work, so it may be called twice."""
    try:
        pool.submit(work)
    except RuntimeError:
        # No pool takes work once the main thread has returned, though other threads' loops run on.
        threading.Thread(target=work).start()


def _at_most_once(work: Callable[[], None]) -> Callable[[], None]:
    claim = threading.Lock()
    return lambda: work() if claim.acquire(blocking=False) else None


def _fulfil(waiter: "asyncio.Future[T]", work: Callable[[], T]) -> None:
    """Does the work, and hands its end to `waiter` on that one's loop."""
    try:
        settle = functools.partial(waiter.set_result, for_loop(waiter.get_loop(), work))
    except BaseException as error:
        settle = functools.partial(waiter.set_exception, error)
    with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
        waiter.get_loop().call_soon_threadsafe(lambda: None if waiter.cancelled() else settle())
