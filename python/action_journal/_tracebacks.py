"""What a traceback shows of work besides the step that failed: redirects, retries and other tasks.

A client that follows a redirect or tries again raises only its last error. The frames that the
error passed through still hold the client's count of what came before.
"""

from collections.abc import Iterator, Sequence
from types import CodeType, FrameType

from ._bytecode import ControlFlow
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
    "aiohttp",
    "anyio",
    "asyncio",
    "contextlib",
    "httpcore",
    "httpcore2",
    "requests",
    "socket",
    "tenacity",
    "urllib",
    "urllib3",
}

_RETRY_LIBRARIES = {"backoff", "retry", "retrying", "stamina"}

_WRITES = {"delete", "patch", "post", "put", "urlopen"}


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
        history = getattr(vars(error).get("response"), "history", vars(error).get("history"))
        if isinstance(history, list | tuple) and history:
            return "an earlier request was answered with a redirect"
        if doubt := earlier_try(error) or _parallel_work(error):
            return doubt
        frames = list(_frames(error))
        for depth, (package, frame, offset) in enumerate(frames):
            if _has_sent_before(package, frame):
                return "an earlier request was redirected or sent again"
            is_known = (
                package in _HARMLESS_LOOPS or _EARLIER_REQUESTS.get(package) in frame.f_locals
            )
            if not is_known and (distrusts_loops or package in TOOL_PACKAGES):
                callees = [it.f_code for of, it, _ in frames[depth + 1 :] if of not in HTTP_CLIENTS]
                if doubt := _earlier_step(frame.f_code, offset, callees):
                    return doubt
    return ""


def retried_errors(chain: Sequence[BaseException]) -> Iterator[BaseException]:
    """The errors after which urllib3 tried again."""
    for error in chain:
        for package, frame, _ in _frames(error):
            yield from (it for it in _retries(package, frame) if it is not None)


def _earlier_step(code: CodeType, offset: int, callees: list[CodeType]) -> str:
    """`callees` are the functions below it, other than an HTTP client's."""
    flow = ControlFlow(code, offset)
    if code in callees or flow.is_in_loop():
        return f"{code.co_name}() was in a loop, and an earlier pass may have applied"
    if flow.has_used_twice(_WRITES) or flow.has_used_twice([it.co_name for it in callees[:1]]):
        return f"{code.co_name}() may have sent another request first"
    return ""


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
    # aiohttp sends these again if the server hangs up, and clears this flag when it does.
    may_resend = package == "aiohttp" and frame.f_locals.get("method") in ("PUT", "DELETE")
    if may_resend and frame.f_locals.get("retry_persistent_connection") is False:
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
