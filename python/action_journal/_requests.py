"""Records the requests of a `requests.Session`."""

import copy
import functools
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from urllib3 import Retry
from urllib3.exceptions import ConnectTimeoutError, ProtocolError, ProxyError, SSLError

from ._http import LOST, NOT_SENT, SEEN, Reply, Send, is_watched, recorded

# What became of each of urllib3's own tries, during one call of an adapter.
_TRIES: ContextVar[list[Reply]] = ContextVar("action_journal.tries")

# The steps of an adapter that check its settings, such as the path of a certificate.
_BEFORE_SENDING = ("cert_verify", "get_connection_with_tls_context", "request_url")


def attach(session: Any) -> None:
    """Wraps each adapter as the session picks it, so that one mounted later is covered too."""
    if "get_adapter" not in vars(session):
        session.get_adapter = functools.partial(_get_adapter, session.get_adapter)


def _get_adapter(choose: Callable[[str], Any], url: str) -> Any:
    adapter = choose(url)
    # The adapter itself is changed, because digest authentication resends straight through it.
    if getattr(adapter.send, "func", None) is not _send:
        adapter.send = functools.partial(_send, adapter, adapter.send)
    return adapter


def _send(adapter: Any, inner: Callable[..., Any], request: Any, *args: Any, **options: Any) -> Any:
    if not is_watched():
        return inner(request, *args, **options)
    _watch_retries(adapter)
    # An adapter that hands the request on to another must not have it recorded twice.
    if _TRIES.get(None) is not None and hasattr(request, SEEN):
        return inner(request, *args, **options)
    headers = [(_text(name), _text(value)) for name, value in request.headers.items()]
    body = request.body.encode() if isinstance(request.body, str) else request.body
    body = b"" if body is None else body
    send = Send(request.method, request.url, headers, body if isinstance(body, bytes) else None)
    keyed = request.copy()  # A redirect must not take the key to another host.
    vars(request)[SEEN] = vars(keyed)[SEEN] = True
    if send.header:
        keyed.headers[send.header[0]] = send.header[1]
    if send.body:
        keyed.body, keyed.headers["Content-Length"] = send.body, str(len(send.body))

    send.commit()
    tries: list[Reply] = []
    token = _TRIES.set(tries)
    try:
        with recorded():
            response = inner(keyed, *args, **options)
    except BaseException as error:
        if not (tries and _came_from_retry(error)):
            is_early = any(_was_raised_in(error, "requests.adapters", it) for it in _BEFORE_SENDING)
            tries.append(NOT_SENT if is_early else LOST)
        send.end(tries)
        raise
    finally:
        _TRIES.reset(token)
    # A custom adapter may send through one that the session does not know.
    if not tries and getattr(getattr(response.raw, "retries", None), "history", None):
        tries.append(LOST)
    send.end([*tries, (response.status_code, list(response.headers.items()))])
    response.request = request
    _watch_body(response, send)
    return response


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _watch_body(response: Any, send: Send) -> None:
    """`content`, `text` and `json` all read through `iter_content`."""
    inner = response.iter_content

    def iter_content(*args: Any, **options: Any) -> Iterator[Any]:
        return _watched(inner(*args, **options), send)

    response.iter_content = iter_content


def _watched(chunks: Iterator[Any], send: Send) -> Iterator[Any]:
    with send.reading():
        yield from chunks


class _WatchedRetry(Retry):
    """urllib3 reports every failed try to `increment`, even when it is not to retry."""

    def increment(self, *args: Any, **details: Any) -> Any:
        if (tries := _TRIES.get(None)) is not None:
            if (response := details.get("response")) is not None:
                tries.append((response.status, list(response.headers.items())))
            else:
                tries.append(NOT_SENT if _is_from_connecting(details.get("error")) else LOST)
        return super().increment(*args, **details)


def _watch_retries(adapter: Any) -> None:
    retry = getattr(adapter, "max_retries", None)
    if isinstance(retry, int):
        retry = Retry.from_int(retry)
    if isinstance(retry, Retry) and not isinstance(retry, _WatchedRetry):
        watched = copy.copy(retry)
        kind: type = type(retry)
        watched.__class__ = _watched_type(kind)
        adapter.max_retries = watched


@functools.cache
def _watched_type(kind: type) -> type:
    return _WatchedRetry if kind is Retry else type(kind.__name__, (_WatchedRetry, kind), {})


def _came_from_retry(error: BaseException) -> bool:
    """Whether urllib3 gave up after the last try that it reported, and began no other."""
    cause = error.args[0] if error.args and isinstance(error.args[0], BaseException) else error
    return _was_raised_in(cause, "urllib3.util.retry", "increment")


def _is_from_connecting(error: BaseException | None) -> bool:
    """The type alone does not tell: a TLS or a proxy error can also come after the request."""
    if isinstance(error, ProxyError | SSLError | ProtocolError):
        inner = [part for part in error.args if isinstance(part, BaseException)]
        return bool(inner) and _is_from_connecting(inner[0])
    return isinstance(error, ConnectTimeoutError) or any(
        _was_raised_in(cause, "urllib3.connection", "connect")
        for cause in (error, error and error.__cause__)
        if cause is not None
    )


def _was_raised_in(error: BaseException, module: str, function: str) -> bool:
    return any(
        (frame.f_globals.get("__name__"), frame.f_code.co_name) == (module, function)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )
