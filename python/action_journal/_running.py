"""Takes a call through the journal, on the caller's thread or on its event loop."""

import asyncio
import atexit
import functools
import inspect
import json
import logging
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from types import AsyncGeneratorType, GeneratorType
from typing import Any, TypeAlias

from . import _doorbell, _native, _threads
from ._context import RUNNING, TOOL_PACKAGES, TRACKERS, Completed, refuse_if_tenant_may_be_lost
from ._effect import NOTHING, Effect, Proposal
from ._errors import JournalError, NotApplied, OutcomeError
from ._forks import at_fork
from ._interrupts import Asker, refuse_untracked
from ._tool import Tool

Opener: TypeAlias = Callable[[], _native.Handle]
# The value, the error to raise in its place, and whether the operation is done.
Ending: TypeAlias = tuple[Any, BaseException | None, bool]

_UNFINISHED = (GeneratorType, AsyncGeneratorType, Future, map, filter)

# The pause before a call is repeated because another caller had its operation.
_REPEAT_SECONDS = 0.02

_LOG = logging.getLogger("action_journal")

# A loop holds its tasks only weakly.
_ATTEMPTS: set["asyncio.Task[None]"] = set()

_SUBMITTED: set[_native.Call] = set()

# Asking the system for it would cost each call a system call.
_process = os.getpid()


def _note_fork() -> None:
    global _process
    _process = os.getpid()
    _SUBMITTED.clear()


at_fork(after_in_child=_note_fork)


@atexit.register
def _record_submitted() -> None:
    """A result that was handed back waits for its loop, which may never run again."""
    for call in list(_SUBMITTED):
        call.record_submitted()


def wrap(tool: Tool, handle: Opener) -> Callable[..., Any]:
    function = tool.function
    spoken = OutcomeError if tool.options.return_message else ()

    def blocking(*args: Any, **kwargs: Any) -> Any:
        try:
            proposal = tool.propose(args, kwargs, None)
            with proposal.span:
                return run(tool, handle, proposal, _tells_replay(tool))
        except spoken as outcome:
            if _is_called_by_a_tool():
                raise
            return str(outcome)

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        try:
            proposal = tool.propose(args, kwargs, asyncio.get_running_loop())
            with proposal.span:
                return await run_async(tool, handle, proposal, _tells_replay(tool))
        except spoken as outcome:
            if _is_called_by_a_tool():
                raise
            return str(outcome)

    TOOL_PACKAGES.add(str(getattr(function, "__module__", "")).partition(".")[0])
    return functools.wraps(function)(awaiting if tool.is_async else blocking)


def _is_called_by_a_tool() -> bool:
    """Such a caller would take a message for a result. A framework that a tool runs would not."""
    return RUNNING.get(None) is not None and _package_of_caller() in TOOL_PACKAGES


def _tells_replay(tool: Tool) -> bool:
    """A framework hands the result to a model. The program's own code wants the result itself."""
    if not tool.options.return_message or tool.options.tell_replay is False:
        return False
    package = _package_of_caller()
    if tool.options.tell_replay:
        return RUNNING.get(None) is None or package not in TOOL_PACKAGES
    # A framework awaits a tool itself. The event loop calls it only for `gather` or the like.
    return package not in TOOL_PACKAGES and package != "asyncio"


def _package_of_caller() -> str | None:
    """For a function that the decorator's wrapper calls."""
    frame = sys._getframe(2).f_back
    return frame and str(frame.f_globals.get("__name__")).partition(".")[0]


def _replay(tool: Effect, answer: "_native._Answer", tells: bool) -> Any:
    """Any answer but a result is raised."""
    value = tool.results.replay(*answer)
    if not tool.has_tenant:
        refuse_if_tenant_may_be_lost(tool.name)
    if not (tells or TRACKERS.get() or _LOG.isEnabledFor(logging.INFO)):
        return value
    particulars = json.loads(answer[0])
    _LOG.info('%s: "%s" was already done, and was not run again', tool.name, particulars["id"])
    _track(Completed(particulars["id"], tool.name, replayed=True))
    if not tells:
        return value
    if value is None:
        return particulars["message"]
    return _native.replay_text(value if isinstance(value, str) else str(answer[1]))


def _track_fresh(tool: Effect, call: _native.Call) -> None:
    if TRACKERS.get():
        _track(Completed(call.attempt()[0], tool.name, replayed=False))


def _track(completed: Completed) -> None:
    for attempt, calls in TRACKERS.get():
        if attempt is RUNNING.get(None):
            calls.append(completed)


def run(tool: Effect, handle: Opener, proposal: Proposal, tells_replay: bool = False) -> Any:
    call = proposal.new_call()
    results, asker, outer = tool.results, _asker(tool), RUNNING.get(None)
    try:
        while True:
            while isinstance(step := call.step(handle()), float):
                time.sleep(step)
            if not (asker and asker.should_repeat(step)):
                break
            time.sleep(_REPEAT_SECONDS)
            call = proposal.new_call()
        if asker:
            asker.look_up(handle(), call, step)
        if step is not None:
            return _replay(tool, step, tells_replay)
        callers_error = sys.exception()
        RUNNING.set(call)
        try:
            with asker.running() if asker else NOTHING:
                value = _checked(proposal.effect(call))
        except BaseException as error:
            instead = _fail(tool, call, asker, error, callers_error)
            if instead is error:
                raise
            raise instead from error
        finally:
            RUNNING.set(outer)
        if call.succeed(*results.encode(value)):
            _track_fresh(tool, call)
        return value
    except BaseException:
        RUNNING.set(outer)  # Ctrl-C can come just outside the inner `try`.
        call.close()
        raise


async def run_async(
    tool: Effect, handle: Opener, proposal: Proposal, tells_replay: bool = False
) -> Any:
    call, asker = proposal.new_call(), _asker(tool)

    def take_step() -> "float | _native._Answer | None":
        nonlocal call
        _ = tool.results  # The first use is slow, and may fail.
        step = call.step(handle())
        if asker and not isinstance(step, float):
            if asker.should_repeat(step):
                call = proposal.new_call()
                return _REPEAT_SECONDS
            asker.look_up(handle(), call, step)
        return step

    loop, answer = asyncio.get_running_loop(), None
    bell = _doorbell.of_loop(loop) if asker is None and tool.is_ready_in == _process else None
    try:
        if bell:
            await bell.submit(call.submit_start, handle())
        if not (bell and call.collect()):
            while isinstance(step := await _threads.step(take_step), float):
                await asyncio.sleep(step)
            answer, tool.is_ready_in = step, _process
    except BaseException:
        _threads.leave(call.withdraw)
        raise
    if answer is not None:
        return _replay(tool, answer, tells_replay)

    effect = functools.partial(proposal.effect, call)
    caller: asyncio.Future[Ending] = loop.create_future()
    # The attempt is a task of its own: a caller's timeout ends its wait, and not the attempt.
    work = _attempt_for(caller, tool, call, effect, asker, bell)
    attempt = loop.create_task(work, name=f"journal: {tool.name}")
    _ATTEMPTS.add(attempt)
    attempt.add_done_callback(functools.partial(_forget, call, caller))
    value, error, is_done = await caller
    if error is not None:
        raise error
    if is_done:
        _track_fresh(tool, call)
    return value


async def _attempt_for(caller: "asyncio.Future[Ending]", *terms: Any) -> None:
    ending = await _attempt(*terms)
    if not caller.done():
        caller.set_result(ending)
    elif isinstance(error := ending[1], JournalError):
        _LOG.warning("a call failed after its caller left: %s", error)


async def _attempt(
    tool: Effect,
    call: _native.Call,
    effect: Callable[[], Any],
    asker: Asker | None,
    bell: _doorbell.Doorbell | None,
) -> Ending:
    callers_error = sys.exception()
    RUNNING.set(call)
    try:
        try:
            with asker.running() if asker else NOTHING:
                value = _checked(await effect())
        except GeneratorExit:
            raise  # The task is being destroyed, and can await nothing more.
        except BaseException as error:
            fail = functools.partial(_fail, tool, call, asker, error, callers_error)
            return None, await _threads.record(fail), False
        text, is_stored = tool.results.encode(value)
        succeed = functools.partial(call.succeed, text, is_stored)
        if bell and is_stored:
            _SUBMITTED.add(call)
            await bell.submit(call.submit_success, text)
            if call.collect():
                return value, None, True
        return value, None, await _threads.record(succeed)
    except JournalError as error:
        return None, error, False


def _asker(tool: Effect) -> Asker | None:
    return Asker.here(tool.may_ask) if tool.tracks_interrupts else None


def _fail(
    tool: Effect,
    call: _native.Call,
    asker: Asker | None,
    error: BaseException,
    callers_error: BaseException | None,
) -> BaseException:
    if asker:
        return asker.fail(error, functools.partial(tool.fail, call, error, callers_error))
    instead = tool.fail(call, error, callers_error)
    return refuse_untracked(tool.name, instead) if tool.tracks_interrupts else instead


def _forget(
    call: _native.Call, caller: "asyncio.Future[Ending]", attempt: "asyncio.Task[None]"
) -> None:
    _ATTEMPTS.discard(attempt)
    _SUBMITTED.discard(call)
    if attempt.cancelled():
        # That may have been before its first line, or while its result was being recorded.
        _threads.leave(call.withdraw)
        caller.cancel()
    elif (error := attempt.exception()) and not caller.done():
        caller.set_exception(error)


def _checked(value: object) -> object:
    if isinstance(value, NotApplied):
        raise value
    if isinstance(value, _UNFINISHED) or inspect.isawaitable(value):
        if inspect.iscoroutine(value):
            value.close()
        raise TypeError(
            f"it returned a {type(value).__name__}, so its work was not finished; "
            "decorate the function that does the work"
        )
    return value
