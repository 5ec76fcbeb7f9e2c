"""Sees the requests that a tool makes through httpx, aiohttp or `http.client`, journaled or not.

requests, urllib and botocore all send through `http.client`. The libraries' own methods are
wrapped, because Python has no audit event for a request that httpx sends on an open connection.
Outside a `Watch`, a wrapper only calls the method.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias

from ._causes import REQUESTS, Request, never_connected, wrapped_errors
from ._loading import LOADING

End: TypeAlias = Callable[[int | None], None]
"""Takes the status, or `None` if no answer came, or 0 if nothing was sent."""

_WATCHERS: ContextVar[tuple["Watch", ...]] = ContextVar("action_journal.watchers", default=())
_WRAPPED: set[str] = set()


class Watch:
    """A block whose requests are told to `begin`.

    It is no generator, because `contextlib` cannot pass on an exception that is a frozen dataclass.
    """

    def begin(self, method: str, url: str) -> End:
        raise NotImplementedError

    def leave(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def __enter__(self) -> None:
        for name, wrap in _LIBRARIES.items():
            if name not in _WRAPPED and name in sys.modules:
                # An attribute is missing while another thread is still importing the library.
                with LOADING, contextlib.suppress(AttributeError):
                    if name not in _WRAPPED:
                        wrap(sys.modules[name])
                        _WRAPPED.add(name)
        self._watchers = _WATCHERS.set((*_WATCHERS.get(), self))

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with contextlib.suppress(ValueError):  # A task may be destroyed in another context.
            _WATCHERS.reset(self._watchers)
        self.leave(error)


class RequestList(Watch):
    """An exception that leaves the block has the block's requests, for `not_applied` to weigh."""

    def __init__(self) -> None:
        self._requests: list[Request] = []

    def begin(self, method: str, url: str) -> End:
        self._requests.append(request := Request(method.upper()))
        return functools.partial(setattr, request, "status")

    def leave(self, error: BaseException | None) -> None:
        if error is not None:
            vars(error)[REQUESTS] = self._requests


def _begin(method: str, url: object) -> End:
    ends = [watcher.begin(method, str(url)) for watcher in _WATCHERS.get()]

    def end(status: int | None) -> None:
        for each in ends:
            each(status)

    return end


@contextlib.contextmanager
def _ending_on_error(end: End) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        end(0 if any(map(never_connected, wrapped_errors(error))) else None)
        raise


def _wrap_httpx(httpx: Any) -> None:
    send = httpx.HTTPTransport.handle_request
    send_async = httpx.AsyncHTTPTransport.handle_async_request

    @functools.wraps(send)
    def blocking(self: Any, request: Any) -> Any:
        if not _WATCHERS.get():
            return send(self, request)
        with _ending_on_error(end := _begin(request.method, request.url)):
            response = send(self, request)
        end(response.status_code)
        return response

    @functools.wraps(send_async)
    async def awaiting(self: Any, request: Any) -> Any:
        if not _WATCHERS.get():
            return await send_async(self, request)
        with _ending_on_error(end := _begin(request.method, request.url)):
            response = await send_async(self, request)
        end(response.status_code)
        return response

    httpx.HTTPTransport.handle_request = blocking
    httpx.AsyncHTTPTransport.handle_async_request = awaiting


def _wrap_aiohttp(aiohttp: Any) -> None:
    send = aiohttp.ClientSession._request

    @functools.wraps(send)
    async def awaiting(self: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        if not _WATCHERS.get():
            return await send(self, method, str_or_url, **options)
        with _ending_on_error(end := _begin(method, str_or_url)):
            response = await send(self, method, str_or_url, **options)
        end((*response.history, response)[0].status)
        return response

    aiohttp.ClientSession._request = awaiting


def _wrap_http_client(client: Any) -> None:
    kind = client.HTTPConnection
    put, send, receive = kind.putrequest, kind.endheaders, kind.getresponse

    @functools.wraps(put)
    def putrequest(self: Any, method: str, url: str, *args: Any, **options: Any) -> None:
        put(self, method, url, *args, **options)
        self._action_journal_end = None
        if _WATCHERS.get():
            scheme = "https" if self.default_port == client.HTTPS_PORT else "http"
            whole = url if "://" in url[:8] else f"{scheme}://{self.host}:{self.port}{url}"
            self._action_journal_end = _begin(method, whole)

    @functools.wraps(send)
    def endheaders(self: Any, *args: Any, **options: Any) -> None:
        if (end := vars(self).get("_action_journal_end")) is None:
            send(self, *args, **options)
            return
        with _ending_on_error(end):
            send(self, *args, **options)

    @functools.wraps(receive)
    def getresponse(self: Any, *args: Any, **options: Any) -> Any:
        if (end := vars(self).pop("_action_journal_end", None)) is None:
            return receive(self, *args, **options)
        with _ending_on_error(end):
            response = receive(self, *args, **options)
        end(response.status)
        return response

    kind.putrequest, kind.endheaders, kind.getresponse = putrequest, endheaders, getresponse


_LIBRARIES: dict[str, Callable[[Any], None]] = {
    "aiohttp": _wrap_aiohttp,
    "http.client": _wrap_http_client,
    "httpx": _wrap_httpx,
    "httpx2": _wrap_httpx,
}
