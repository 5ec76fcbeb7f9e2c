"""A function that has an effect: running it in its attempt, and recording how it failed."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import _hooks, _http, _native, _watch
from ._causes import RECORDED, Finding
from ._errors import (
    NotApplied,
    SimulatedCrash,
    declared_type,
    describe,
    is_control_flow,
    outcome_error,
)
from ._loading import LOADING
from ._options import Traits
from ._results import Results
from ._retryable import with_types_of

NOTHING = contextlib.nullcontext()


class Proposal(NamedTuple):
    """One use of an effect. Each call that `new_call` makes has the same ID and arguments."""

    new_call: Callable[[], _native.Call]
    effect: Callable[[_native.Call], Any]
    span: contextlib.AbstractContextManager[object] = NOTHING


class _OutOfTime(TimeoutError):
    """The journal has cancelled a coroutine, which proves nothing about its effect."""


class Effect:
    """A tool's function, or its compensation."""

    has_tenant = False
    tracks_interrupts = False
    """Whether LangGraph's answers to `interrupt()` must be matched to its calls."""
    may_ask = False
    """Whether it can run again after it has called `interrupt()`."""

    is_ready_in = 0
    """The process in which a call has done the slow work of a first one, such as opening."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        traits: Traits,
        scope: Mapping[str, Any],
        reraise: tuple[type[BaseException], ...] = (),
    ) -> None:
        """`scope` has the local names that the function's annotation may use."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{name} is a generator, so its effect would come after its return")
        self.name, self.function, self.traits = name, function, traits
        self.is_async = any(map(inspect.iscoroutinefunction, [function, type(function).__call__]))
        self._scope, self._reraise = scope, reraise
        self._results: Results | None = None

    @property
    def results(self) -> Results:
        """Made at the first call, when the names in the annotation have been defined."""
        if self._results is None:
            with LOADING:
                self._results = self._results or Results(self.name, self.function, self._scope)
        return self._results

    def asking(
        self, loop: _hooks.Loop, inquire: Callable[[_native.Inquiry], _hooks.Inquiry]
    ) -> "_native._Reconcile | None":
        """Its reconciler, as the journal calls it."""
        if (hook := self.traits.reconciler) is None:
            return None
        ask = functools.partial(_hooks.reconcile, hook, lambda: self.results, loop, inquire)
        return ask, self.traits.settle

    def enter(self, call: _native.Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs the function, or for an `async def` returns what is to be awaited."""
        if refusal := call.enter():
            raise NotApplied(refusal)
        traits = self.traits
        if not (traits.has_http or traits.has_longest_run) and traits.not_applied.is_empty:
            return self.invoke(args, kwargs)
        listing = NOTHING if traits.not_applied.is_empty else _watch.RequestList()
        recording = _http.Attempt(call) if traits.has_http else NOTHING

        async def awaiting() -> Any:
            limit = asyncio.timeout(call.time_left())
            try:
                with listing, recording:
                    async with limit:
                        return await self.invoke(args, kwargs)
            except Exception as error:
                if limit.expired():
                    raise _OutOfTime("it was stopped at the end of its longest run") from error
                raise

        if self.is_async:
            return awaiting()
        with listing, recording:
            return self.invoke(args, kwargs)

    def invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The `crash` fixture replaces this."""
        return self.function(*args, **kwargs)

    def fail(
        self,
        call: _native.Call,
        error: BaseException,
        callers_error: BaseException | None,
        reason: str = "",
    ) -> BaseException:
        """Records that the function raised `error`, and returns what its caller is to get.

        `callers_error` is what the caller was handling when it made the call.
        """
        if isinstance(error, SimulatedCrash):
            call.abandon()
            return error
        if isinstance(error, _OutOfTime):
            (not_applied, doubt), reason = Finding(False), str(error)
        else:
            not_applied, doubt = self.traits.not_applied.judge(error, callers_error)
        reason = reason or describe(error)
        if doubt:
            reason += f" (not_applied does not count here: {doubt})"
        particulars, _ = call.fail(reason, not_applied)
        if self._passes_through(error):
            vars(error)[RECORDED] = True
            return error
        outcome = outcome_error(particulars)
        if outcome.retry_is_safe:
            outcome = with_types_of(outcome, error, callers_error)
        outcome.__cause__ = error
        return outcome

    def _passes_through(self, error: BaseException) -> bool:
        kind = declared_type(error)
        return (
            not issubclass(kind, Exception)
            or issubclass(kind, self._reraise)
            or is_control_flow(kind)
        )
