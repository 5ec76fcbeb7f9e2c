"""Records the requests of an httpx client. It serves httpx2 too, and so imports neither."""

import functools
import sys
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any

from ._http import LOST, NOT_SENT, SEEN, Reply, Send, is_watched, recorded

# A transport raises these before it writes any of the request.
_BEFORE_SENDING = (
    "ConnectError",
    "ConnectTimeout",
    "PoolTimeout",
    "ProxyError",
    "UnsupportedProtocol",
)

# A multipart body of up to this many bytes is read into memory, so that it can be compared.
_LARGEST_UPLOAD = 16 << 20


def attach(client: Any) -> None:
    """Wraps the transport that the client chooses for each URL.

    A transport that is given as `transport=` would turn off the environment's proxies, and a
    `proxy=` or a mount would go round it.
    """
    packages = (kind.__module__.partition(".")[0] for kind in type(client).__mro__)
    httpx = sys.modules[next(name for name in packages if name in ("httpx", "httpx2"))]
    if "_transport_for_url" not in vars(client):
        choose = client._transport_for_url
        client._transport_for_url = lambda url: _Transport(httpx, choose(url))


class _Transport:
    def __init__(self, httpx: ModuleType, inner: Any) -> None:
        self._httpx, self._inner = httpx, inner

    def handle_request(self, request: Any) -> Any:
        if not is_watched():
            return self._inner.handle_request(request)
        exchange = _Exchange(self._httpx, request)
        keyed = exchange.keyed_request(exchange.trace)
        exchange.send.commit()
        try:
            with recorded():
                response = self._inner.handle_request(keyed)
        except BaseException as error:
            exchange.send.end(exchange.replies_after(error))
            raise
        exchange.send.end(exchange.replies_with(response))
        return exchange.watched(response)

    async def handle_async_request(self, request: Any) -> Any:
        if not is_watched():
            return await self._inner.handle_async_request(request)
        exchange = _Exchange(self._httpx, request)
        keyed = exchange.keyed_request(exchange.trace_async)
        await exchange.send.commit_async()
        try:
            with recorded():
                response = await self._inner.handle_async_request(keyed)
        except BaseException as error:
            exchange.send.end_without_blocking(exchange.replies_after(error))
            raise
        exchange.send.end_without_blocking(exchange.replies_with(response))
        return exchange.watched(response)


class _Exchange:
    """Follows one request through httpcore's trace, which shows each time that it is written."""

    def __init__(self, httpx: ModuleType, request: Any) -> None:
        self._httpx, self._request = httpx, request
        setattr(request, SEEN, True)
        is_small_upload = (
            type(request.stream).__name__ == "MultipartStream"
            and int(request.headers.get("Content-Length", _LARGEST_UPLOAD + 1)) <= _LARGEST_UPLOAD
        )
        is_at_hand = is_small_upload or isinstance(request.stream, httpx.ByteStream)
        body = request.read() if is_at_hand else None
        self.send = Send(request.method, str(request.url), request.headers.multi_items(), body)
        self._outer_trace = request.extensions.get("trace")
        self._replies: list[Reply] = []
        self._is_traced = self._is_tunnel = False

    def keyed_request(self, trace: Any) -> Any:
        """A copy, so that a redirect does not take the key to another host."""
        request, headers, stream = self._request, self._request.headers.copy(), self._request.stream
        if self.send.header:
            headers[self.send.header[0]] = self.send.header[1]
        if self.send.body:
            headers["Content-Length"] = str(len(self.send.body))
            stream = self._httpx.ByteStream(self.send.body)
        extensions = {**request.extensions, "trace": trace}
        copy = self._httpx.Request(
            request.method, request.url, headers=headers, stream=stream, extensions=extensions
        )
        if isinstance(stream, self._httpx.ByteStream):
            copy.read()  # Other transports expect its `content`.
        return copy

    def trace(self, event: str, info: dict[str, Any]) -> Any:
        self._is_traced = True
        if event.endswith(".send_request_headers.started"):
            self._is_tunnel = info["request"].method == b"CONNECT"
            self._replies += [] if self._is_tunnel else [LOST]
        elif event.endswith(".send_request_headers.failed") and not self._is_tunnel:
            # Such as a key with a newline in it. It is found before any byte is written.
            if type(info["exception"]).__name__ == "LocalProtocolError":
                self._replies[-1] = NOT_SENT
        elif event.endswith(".receive_response_headers.complete") and not self._is_tunnel:
            status = next(part for part in info["return_value"] if isinstance(part, int))
            self._replies[-1:] = [(status, [])]
        return self._outer_trace and self._outer_trace(event, info)

    async def trace_async(self, event: str, info: dict[str, Any]) -> None:
        if outer := self.trace(event, info):
            await outer

    def replies_with(self, response: Any) -> list[Reply]:
        return [*self._replies[:-1], (response.status_code, response.headers.multi_items())]

    def replies_after(self, error: BaseException) -> list[Reply]:
        if self._replies:
            return [*self._replies[:-1], NOT_SENT if self._replies[-1] is NOT_SENT else LOST]
        early = tuple(getattr(self._httpx, name) for name in _BEFORE_SENDING)
        return [NOT_SENT if self._is_traced or isinstance(error, early) else LOST]

    def watched(self, response: Any) -> Any:
        response.stream = _stream_type(self._httpx)(response.stream, self.send)
        return response


class _WatchedStream:
    def __init__(self, inner: Any, send: Send) -> None:
        self._inner, self._send = inner, send

    def __iter__(self) -> Iterator[bytes]:
        with self._send.reading():
            yield from self._inner

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._send.reading():
            async for chunk in self._inner:
                yield chunk

    def close(self) -> None:
        self._inner.close()

    async def aclose(self) -> None:
        await self._inner.aclose()


@functools.cache
def _stream_type(httpx: ModuleType) -> type:
    return type("WatchedStream", (_WatchedStream, httpx.SyncByteStream, httpx.AsyncByteStream), {})
