"""What a function may have done before it came to an instruction. It needs no source file."""

import dis
import itertools
from collections.abc import Collection, Iterator
from types import CodeType

_NO_NEXT_INSTRUCTION = {
    "JUMP_BACKWARD",
    "JUMP_BACKWARD_NO_INTERRUPT",
    "JUMP_FORWARD",
    "RAISE_VARARGS",
    "RERAISE",
    "RETURN_CONST",
    "RETURN_VALUE",
}

_LOADS_A_FUNCTION = {"LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_METHOD"}


class ControlFlow:
    """The ways through a function to the instruction at `offset`."""

    def __init__(self, code: CodeType, offset: int) -> None:
        bytecode = dis.Bytecode(code)
        self._instructions = {it.offset: it for it in bytecode}
        self._next = dict(itertools.pairwise(self._instructions))
        self._handlers = bytecode.exception_entries  # type: ignore[attr-defined]
        self._here = max((at for at in self._instructions if at <= offset), default=0)

    def is_in_loop(self) -> bool:
        return self._here in self._reachable(self._here, through_handlers=True)

    def has_used_twice(self, names: Collection[str]) -> bool:
        """Whether one way here, without an exception, uses two functions that have these names."""
        uses = {
            at: self._reachable(at, through_handlers=False)
            for at, it in self._instructions.items()
            if it.opname in _LOADS_A_FUNCTION and it.argval in names
        }
        on_the_way = [at for at, later in uses.items() if self._here in later]
        return any(second in uses[first] for first, second in itertools.permutations(on_the_way, 2))

    def _reachable(self, start: int, through_handlers: bool) -> set[int]:
        reached: set[int] = set()
        waiting = [start]
        while waiting:
            new = set(self._successors(waiting.pop(), through_handlers)) - reached
            reached |= new
            waiting += new
        return reached

    def _successors(self, at: int, through_handlers: bool) -> Iterator[int]:
        instruction = self._instructions[at]
        if instruction.opcode in dis.hasjrel:
            target = self._instructions[instruction.argval]
            # An `await` jumps back to its `SEND` until it has a result. That is no loop.
            if target.offset > at or target.opname != "SEND":
                yield target.offset
        if instruction.opname not in _NO_NEXT_INSTRUCTION and at in self._next:
            yield self._next[at]
        if through_handlers:
            yield from (it.target for it in self._handlers if it.start <= at < it.end)
