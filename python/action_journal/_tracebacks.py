"""What a traceback shows of work besides the step that failed: redirects, retries and other tasks.

A client that follows a redirect or tries again raises only its last error. The frames that the
error passed through still hold the client's count of what came before.
"""

import dis
import itertools
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType

from ._context import TOOL_PACKAGES

HTTP_CLIENTS = {
    "aiohttp",
    "httpcore",
    "httpcore2",
    "httpx",
    "httpx2",
    "requests",
    "urllib",
    "urllib3",
}

# The local variable in which a client counts or lists the requests that it has sent for one call.
_EARLIER_REQUESTS = {
    "aiohttp": "history",
    "httpx": "history",
    "httpx2": "history",
    "stripe": "num_retries",
}

# requests and urllib follow a redirect in these functions.
_REDIRECTS = {"resolve_redirects", "http_error_302"}

# Their loops try addresses or handlers, and send nothing twice that this module would not see.
_HARMLESS_LOOPS = {
    "action_journal",
    "aiohappyeyeballs",
    "anyio",
    "asyncio",
    "httpcore",
    "httpcore2",
    "requests",
    "socket",
    "tenacity",
    "urllib",
    "urllib3",
}

_RETRY_LIBRARIES = {"backoff", "retry", "retrying", "stamina"}

_NO_NEXT_INSTRUCTION = {
    "JUMP_BACKWARD",
    "JUMP_BACKWARD_NO_INTERRUPT",
    "JUMP_FORWARD",
    "RAISE_VARARGS",
    "RERAISE",
    "RETURN_CONST",
    "RETURN_VALUE",
}


def package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def earlier_try(error: BaseException) -> str:
    """Says so if a retry library may have hidden another error."""
    for package, frame, _ in _frames(error):
        state = frame.f_locals.get("retry_state") if package == "tenacity" else None
        if package in _RETRY_LIBRARIES or getattr(state, "attempt_number", 1) > 1:
            return f"{package} hides how the earlier tries ended"
    return ""


def other_work(chain: Sequence[BaseException], distrusts_loops: bool) -> str:
    """Says what else may have applied. A loop counts in the program's own code, and with
    `distrusts_loops` in any library that is not known here."""
    for error in chain:
        if getattr(vars(error).get("response"), "history", None):
            return "an earlier request was answered with a redirect"
        if doubt := earlier_try(error) or _parallel_work(error):
            return doubt
        entered: set[CodeType] = set()
        for package, frame, offset in _frames(error):
            code, counter = frame.f_code, _EARLIER_REQUESTS.get(package)
            if _has_sent_before(package, frame):
                return "an earlier request was redirected or sent again"
            if package in _HARMLESS_LOOPS or counter in frame.f_locals:
                continue
            is_suspect = distrusts_loops or package in TOOL_PACKAGES
            if is_suspect and (code in entered or is_in_loop(code, offset)):
                return f"{code.co_name}() was in a loop, and an earlier pass may have applied"
            entered.add(code)
    return ""


def retried_errors(chain: Sequence[BaseException]) -> Iterator[BaseException]:
    """The errors after which urllib3 tried again."""
    for error in chain:
        for package, frame, _ in _frames(error):
            yield from (it for it in _retries(package, frame) if it is not None)


def is_in_loop(code: CodeType, offset: int) -> bool:
    """Whether the instruction at `offset` can run twice in one call. It needs no source file."""
    bytecode = dis.Bytecode(code)
    instructions = {it.offset: it for it in bytecode}
    following = dict(itertools.pairwise(instructions))
    handlers = bytecode.exception_entries  # type: ignore[attr-defined]

    def successors(at: int) -> Iterator[int]:
        instruction = instructions[at]
        # An `await` jumps back to its `SEND` until it has a result.
        is_jump = instruction.opcode in dis.hasjrel
        if is_jump and not (
            instruction.argval < at and instructions[instruction.argval].opname == "SEND"
        ):
            yield instruction.argval
        if instruction.opname not in _NO_NEXT_INSTRUCTION and at in following:
            yield following[at]
        yield from (it.target for it in handlers if it.start <= at < it.end)

    start = max((at for at in instructions if at <= offset), default=0)
    reached, waiting = set(), list(successors(start))
    while waiting and start not in reached:
        if (at := waiting.pop()) not in reached:
            reached.add(at)
            waiting.extend(successors(at))
    return start in reached


def _frames(error: BaseException) -> Iterator[tuple[str, FrameType, int]]:
    """Each frame with its top-level package, and the offset at which the error passed through."""
    entry = error.__traceback__
    while entry is not None:
        module = str(entry.tb_frame.f_globals.get("__name__"))
        # One exception object may be raised again and again, and keeps the frames of earlier calls.
        if module == "action_journal._running" and entry is not error.__traceback__:
            return
        yield module.partition(".")[0], entry.tb_frame, entry.tb_lasti
        entry = entry.tb_next


def _has_sent_before(package: str, frame: FrameType) -> bool:
    if package in HTTP_CLIENTS and frame.f_code.co_name in _REDIRECTS:
        return True
    if package in _EARLIER_REQUESTS:
        return bool(frame.f_locals.get(_EARLIER_REQUESTS[package]))
    return None in _retries(package, frame)


def _retries(package: str, frame: FrameType) -> list[BaseException | None]:
    """How each of urllib3's earlier tries ended. `None` stands for a reply."""
    retries = frame.f_locals.get("retries") if package == "urllib3" else None
    return [it.error for it in getattr(retries, "history", ())]


def _parallel_work(error: BaseException) -> str:
    """A task that succeeded, was cancelled or still runs leaves no error of its own."""
    frames = [frame for _, frame, _ in _frames(error)]
    modules = {frame.f_globals.get("__name__") for frame in frames}
    leaves_a_group = any(frame.f_code.co_name == "__aexit__" for frame in frames)
    if (
        (leaves_a_group and isinstance(error, BaseExceptionGroup))
        or {"concurrent.futures._base", "concurrent.futures.thread"} <= modules
        or any({"gather", "as_completed"} & set(frame.f_code.co_names) for frame in frames)
    ):
        return "it came from one of several tasks, and another may have applied"
    return ""
