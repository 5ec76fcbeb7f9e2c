"""The threads that do the disk's work for event loops.

The loop's own executor will not do: tools that block can fill it, and outcomes would then wait.
"""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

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
    return asyncio.wrap_future(_steps.submit(contextvars.copy_context().run, work))


def record(work: Callable[[], T]) -> "asyncio.Future[T]":
    """The work is done even if whoever awaits it is cancelled."""
    return asyncio.shield(asyncio.wrap_future(_outcomes.submit(work)))


def leave(work: Callable[[], object]) -> None:
    """Has work done that may wait for a step, and that nobody waits for."""
    _steps.submit(work)
