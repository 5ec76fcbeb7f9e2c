"""Keeps each answer to LangGraph's `interrupt()` with the operation that asked for it.

LangGraph resumes a node by running it again, and hands out the stored answers in order: the first
`interrupt()` gets the answer in slot 0, and the next gets the one in slot 1. A replayed call does
not run its function, so it takes no answer, and the next question would get the answer that was
meant for it. Tasks and subgraphs are matched to their stored results by order in the same way.

So the journal records the slot of each question that an operation asks, and this module takes over
the node's counters. An operation gets the answers in its own slots, and nobody else gets those.
"""

import contextlib
import hashlib
import importlib
import itertools
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from . import _native
from ._errors import JournalError, describe
from ._forks import at_fork

# A slot that never has an answer, so that `interrupt()` asks.
_UNANSWERED = sys.maxsize

# How long a call waits for the question that a parallel call has just asked to be recorded.
_RECORDING_SECONDS = 30

# How long a call in a resumed node waits for an attempt that the node's last run left behind.
_LEFT_BEHIND_SECONDS = 5

_ADVICE = "call interrupt() in the node, before the journaled tool, instead of inside the tool"

# The calls whose functions are running in this thread or task, outermost first.
_ASKERS: ContextVar[tuple["Asker", ...]] = ContextVar("action_journal.askers", default=())

_installing: threading.Lock


def _make_lock() -> None:
    global _installing
    _installing = threading.Lock()


_make_lock()
at_fork(after_in_child=_make_lock)


class _Node:
    """One run of a node. `interrupt()` calls it, in place of a counter, to get its slot."""

    def __init__(self, pad: Any, send: Callable[[Any], None], namespace: str) -> None:
        self._pad, self._send, self._namespace = pad, send, namespace
        self._lock = threading.RLock()
        self._has_own_question = False
        self.open_question: _Question | None = None
        self.pruned: str | None = None
        """An operation that may own a slot, although the record of that is gone."""
        counters = {name: getattr(pad, name) for name in ("call_counter", "subgraph_counter")}
        self._answers: list[Any] = pad.resume
        self._taken = set(range(pad.interrupt_counter()))
        # The scratchpad is a frozen dataclass.
        object.__setattr__(pad, "interrupt_counter", self)
        for name, counter in counters.items():
            object.__setattr__(pad, name, self._apart_from_calls(counter))

    def __call__(self) -> int:
        askers = self._askers()
        with self._lock:
            return self._slot_for_call(askers) if askers else self._slot_for_node()

    def mark(self, slot: int) -> str:
        """Names a slot in the journal, by the ID that LangGraph gives to its question."""
        name = f"{self._namespace}|{slot}" if slot else self._namespace
        return str(importlib.import_module("xxhash").xxh3_128_hexdigest(name.encode()))

    def answered_slots(self) -> range:
        with self._lock:
            return range(len(self._answers) + (self._pad.get_null_resume(False) is not None))

    def reserve(self, slots: list[int]) -> None:
        with self._lock:
            if len(self._answers) in slots:
                self._store_new_answer()
            self._taken.update(slots)

    def keep_answers(self) -> None:
        """`interrupt()` saves the answers only up to the one that it takes, so this saves all."""
        with self._lock:
            if self._answers:
                self._send([("__resume__", self._answers)])

    def _askers(self) -> list["Asker"]:
        return [asker for asker in _ASKERS.get() if asker.node is self]

    def _slot_for_call(self, askers: list["Asker"]) -> int:
        for slot in askers[-1].slots:
            if slot not in self._taken:
                self.reserve([slot])
                if slot < len(self._answers):
                    return slot
        if self._has_own_question:
            raise RuntimeError(_in_parallel())
        self._store_new_answer()  # If there is one, it is for somebody else.
        self.keep_answers()
        if self.open_question is None:
            self.open_question = _Question(askers, self.mark(len(self._answers)))
        for asker in askers:
            asker.question = self.open_question
        return _UNANSWERED

    def _slot_for_node(self) -> int:
        slot = next(slot for slot in itertools.count() if slot not in self._taken)
        self._taken.add(slot)
        if slot in self.answered_slots():
            if self.pruned is not None:
                raise RuntimeError(
                    f'"{self.pruned}" was pruned from the journal, so there is no telling whether '
                    f"the next stored answer was meant for it; {_ADVICE}"
                )
        elif self.open_question is not None:
            raise self.open_question.error or RuntimeError(_in_parallel())
        else:
            self._has_own_question = True
            self.keep_answers()
        return slot

    def _store_new_answer(self) -> None:
        """Moves the answer that this run was resumed with into the next slot."""
        if (answer := self._pad.get_null_resume(True)) is not None:
            self._answers.append(answer)
            self.keep_answers()

    def _apart_from_calls(self, counter: Callable[[], int]) -> Callable[[], int]:
        """Numbers an operation's tasks or subgraphs by its ID, so that replays shift no others."""
        counts: dict[str, Iterator[int]] = {}

        def number() -> int:
            if not (askers := self._askers()):
                return counter()
            id = askers[-1].id
            start = int.from_bytes(hashlib.sha256(id.encode()).digest()[:7])
            return next(counts.setdefault(id, itertools.count(start)))

        return number


class _Question:
    """A node has room for one open question. Calls that ask in parallel all raise that one."""

    def __init__(self, askers: list["Asker"], mark: str) -> None:
        self.askers, self.mark = askers, mark
        self.error: BaseException | None = None
        self.is_recorded = threading.Event()


class Asker:
    """A call that is made inside a LangGraph node."""

    def __init__(self, node: _Node, may_ask: bool) -> None:
        self.node, self._may_ask = node, may_ask
        self.id = ""
        self.slots: list[int] = []
        """The slots that hold answers to this operation's questions."""
        self.question: _Question | None = None
        self._started = time.monotonic()

    @classmethod
    def here(cls, may_ask: bool) -> "Asker | None":
        """`None` outside a node. `may_ask` says that the tool can run again after it has asked."""
        if (config := _config()) is None:
            return None
        try:
            pad = config["__pregel_scratchpad"]
            with _installing:
                if not isinstance(pad.interrupt_counter, _Node):
                    _Node(pad, config["__pregel_send"], config["checkpoint_ns"])
        except (KeyError, AttributeError):
            return None  # If the tool does ask, `refuse_untracked` stops the run.
        return cls(pad.interrupt_counter, may_ask)

    def should_repeat(self, answer: "_native._Answer | None") -> bool:
        """Whether to make the call again, because another caller has its operation for now.

        `asyncio.gather` raises the first question at once, while the parallel calls go on. If the
        node is resumed straight away, they may not have recorded their outcomes yet.
        """
        return (
            answer is not None
            and self._may_ask
            and time.monotonic() - self._started < _LEFT_BEHIND_SECONDS
            and json.loads(answer[0]).get("outcome") == "in_progress"
        )

    def look_up(
        self, handle: _native.Handle, call: _native.Call, answer: "_native._Answer | None"
    ) -> None:
        """Finds its slots. If the journal has given an `answer`, they are set aside unused."""
        self.id = call.attempt()[0] if answer is None else json.loads(answer[0]).get("id", "")
        if not self.id or not (answered := self.node.answered_slots()):
            return
        try:
            events = json.loads(handle.history(self.id))["events"]
        except JournalError as error:
            if error.kind != "no_such_operation":
                raise
            return
        story = " ".join(event["description"] for event in events)
        self.slots = [slot for slot in answered if self.node.mark(slot) in story]
        if self._may_ask and any(event["event"] == "pruned" for event in events):
            self.node.pruned = self.id
        if answer is not None:
            self.node.reserve(self.slots)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _ASKERS.set((*_ASKERS.get(), self))
        try:
            yield
        finally:
            _ASKERS.reset(token)
            self.node.keep_answers()

    def fail(self, error: BaseException, record: Callable[[str], BaseException]) -> BaseException:
        """Calls `record` with the reason to store. Returns what the caller is to get."""
        if (question := self.question) is None:
            return record(describe(error))
        if self in question.askers:
            try:
                instead = record(
                    f"it asked LangGraph's question {question.mark}: {describe(error)}"
                )
                question.error = error if is_interrupt(error) else question.error
                return instead
            finally:
                question.is_recorded.set()
        # The error's text would name the slot, which belongs to the other call.
        instead = record(f"{type(error).__name__}: a parallel call's question was open")
        if not is_interrupt(instead):
            return instead
        question.is_recorded.wait(_RECORDING_SECONDS)
        return question.error or RuntimeError(_in_parallel())


def is_interrupt(error: BaseException) -> bool:
    module = sys.modules.get("langgraph.errors")
    return isinstance(error, getattr(module, "GraphInterrupt", ()))


def refuse_untracked(tool: str, error: BaseException) -> BaseException:
    """Returns what the caller is to get, when a call that has no `Asker` raises `error`."""
    if not is_interrupt(error) or _config() is None:
        return error
    return RuntimeError(
        f"{tool} called interrupt(), but with this version of LangGraph the journal cannot keep "
        f"its answer from going to another call; {_ADVICE}"
    )


def _config() -> Any:
    """LangGraph's settings for the code that is running, or `None` outside a graph."""
    if (module := sys.modules.get("langgraph.config")) is None:
        return None
    try:
        return module.get_config()["configurable"]
    except (RuntimeError, KeyError, AttributeError):
        return None


def _in_parallel() -> str:
    return (
        "a journaled tool and other code in one LangGraph node called interrupt() at the same "
        f"time, so an answer could go to the wrong one; {_ADVICE}"
    )
