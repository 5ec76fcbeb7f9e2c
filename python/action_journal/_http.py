"""Tools that declare `http=`, and what every transport does around one send."""

import asyncio
import contextlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar

from . import _native, _threads, _watch
from ._context import RUNNING
from ._forks import at_fork

C = TypeVar("C")
Headers: TypeAlias = list[tuple[str, str]]
Reply: TypeAlias = tuple[int | None, Headers]

NOT_SENT: Reply = (0, [])
LOST: Reply = (None, [])

# Marks a client's request object that has gone through a journaled client.
SEEN = "_action_journal_seen"

_has_a_client = False


class HttpProfile:
    """What the provider at `urls` promises about idempotency keys. `docs/http.md` has the fields.

    `HttpProfile("https://bank.example", like="ietf", window=3600)` starts from a shipped profile.
    """

    def __init__(self, urls: str | Iterable[str] | None = None, **fields: object) -> None:
        if urls is not None:
            fields["urls"] = [urls] if isinstance(urls, str) else list(urls)
        if isinstance(window := fields.get("window"), timedelta):
            fields["window"] = window.total_seconds()
        self._json = json.dumps(fields, default=list)
        self._native = _native.Profile(self._json)

    def __repr__(self) -> str:
        return f"HttpProfile(**{json.loads(self._json)!r})"


Declared: TypeAlias = bool | HttpProfile | Iterable[HttpProfile]


def profiles_of(http: Declared) -> list[_native.Profile] | None:
    if http is None or isinstance(http, bool):
        return [] if http else None
    is_several = isinstance(http, Iterable) and not isinstance(http, str | Mapping)
    profiles: list[Any] = list(http) if is_several else [http]  # type: ignore[arg-type]
    if not all(isinstance(profile, HttpProfile) for profile in profiles):
        raise TypeError(
            "http= is True, which covers Stripe, or one or more profiles such as "
            'HttpProfile("https://bank.example", like="ietf", window=3600)'
        )
    return [profile._native for profile in profiles]


def journaled(client: C) -> C:
    """Makes `client` tell the journal of the requests that tools send with it, and returns it.

    It takes an httpx `Client` or `AsyncClient`, a `requests.Session`, or the Stripe SDK's
    `RequestsClient` or `HTTPXClient`. The client keeps its settings, proxies and retries.
    """
    global _has_a_client
    _has_a_client = True
    kinds = {(it.__module__.partition(".")[0], it.__name__) for it in type(client).__mro__}
    if kinds & {(it, name) for it in ("httpx", "httpx2") for name in ("Client", "AsyncClient")}:
        from . import _httpx

        _httpx.attach(client)
    elif ("requests", "Session") in kinds:
        from . import _requests

        _requests.attach(client)
    elif kinds & {("stripe", "RequestsClient"), ("stripe", "HTTPXClient")}:
        _attach_to_stripe(client)
    else:
        raise TypeError(
            f"the journal cannot record the requests of {client!r:.80}; give it an httpx.Client, "
            "an httpx.AsyncClient, a requests.Session, a stripe.RequestsClient or a "
            "stripe.HTTPXClient"
        )
    return client


def _attach_to_stripe(client: Any) -> None:
    if client.name == "requests":
        client._session = journaled(client._session or client.requests.Session())
        client._thread_local = type(client._thread_local)()  # It caches a session for each thread.
        inner = [client._async_fallback_client]
    else:
        inner = [client._client_async, client._client]
    for other in filter(None, inner):
        # The SDK has this stand-in, which sends nothing, if no async library is installed.
        if type(other).__name__ != "NoImportFoundAsyncClient":
            journaled(other)


class Attempt(_watch.Watch):
    """A running attempt of a tool that has declared `http=`."""

    def __init__(self, call: _native.Call) -> None:
        self.call, self.recorder = call, call.recorder()
        self.has_requests = False

    def __enter__(self) -> None:
        super().__enter__()
        self._enclosing = _ENCLOSING.set((*_ENCLOSING.get(), self))
        _ALL.add(self)

    def leave(self, error: BaseException | None) -> None:
        _ALL.discard(self)
        with contextlib.suppress(ValueError):  # A task may be destroyed in another context.
            _ENCLOSING.reset(self._enclosing)
        if isinstance(error, Exception):
            # A client that was not watched, as in another thread, may still show in its error.
            request = self._unrecorded_request(error)
            if request and (send := self.recorder.begin(False, *request, [], None)):
                send.commit()
        elif error is None and not _has_a_client:
            logging.getLogger("action_journal").warning(
                '"%s" declares http=, but no client is journaled(), so no request gets a key',
                self.call.attempt()[0],
            )

    def begin(self, method: str, url: str) -> _watch.End:
        """Records a write of a client that is not journaled.

        Such a client may hide a resend, so no reply counts as a refusal.
        """
        send = None if _IS_RECORDED.get() else self.recorder.begin(False, method, url, [], None)
        if send is None:
            return lambda _: None
        logging.getLogger("action_journal").warning(
            '"%s" declares http=, but sends a %s through another client; wrap that in journaled()',
            self.call.attempt()[0],
            method,
        )
        send.commit()

        def end(status: int | None) -> None:
            send.end([] if status == 0 else [LOST], (status, []))

        return end

    def _unrecorded_request(self, error: BaseException | None) -> tuple[str, str] | None:
        """The method and URL of a request that `error` is about, if no journaled client sent it."""
        for _ in range(16):  # A chain of causes can be a circle.
            if error is None:
                break
            package, fields = type(error).__module__.partition(".")[0], vars(error)
            request = fields.get("request") or fields.get("_request")
            if package in ("httpx", "httpx2", "requests") and request is not None:
                return None if hasattr(request, SEEN) else (request.method, str(request.url))
            is_stripes = package == "stripe" and fields.get("http_status")
            if package in ("aiohttp", "urllib") or (is_stripes and not self.has_requests):
                return "POST", "an unknown host"
            error = error.__cause__ or error.__context__
        return None


_ENCLOSING: ContextVar[tuple[Attempt, ...]] = ContextVar("action_journal.http", default=())
_IS_RECORDED: ContextVar[bool] = ContextVar("action_journal.recorded", default=False)
_ALL: set[Attempt] = set()
at_fork(after_in_child=_ALL.clear)


@contextlib.contextmanager
def recorded() -> Iterator[None]:
    """Goes around a send that a journaled client has put on record."""
    token = _IS_RECORDED.set(True)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # A task may be destroyed in another context.
            _IS_RECORDED.reset(token)


def is_watched() -> bool:
    """Whether a request that is made here could matter to any attempt."""
    return bool(_ALL or _ENCLOSING.get())


class Send:
    """One send of a request, in the record of every attempt that may have made it."""

    def __init__(self, method: str, url: str, headers: Headers, body: bytes | None) -> None:
        request, call, enclosing = (method, url, headers, body), RUNNING.get(None), _ENCLOSING.get()
        own, others = None, list(enclosing)
        if enclosing and enclosing[-1].call is call:
            enclosing[-1].has_requests = True
            own = others.pop().recorder.begin(True, *request)
            call = call if own is not None else None
        if call is None:
            # A new thread does not inherit the context, so it may be working for any running tool.
            others = list(_ALL.copy())
        for attempt in others:
            attempt.has_requests = True
        sends = [own, *(attempt.recorder.begin(False, *request) for attempt in others)]
        self._sends = [send for send in sends if send is not None]
        self.header = own and own.header
        self.body = own and own.body

    def commit(self) -> None:
        try:
            self._commit()
        except BaseException:
            self._end([NOT_SENT])
            raise

    async def commit_async(self) -> None:
        try:
            if any(send.is_write for send in self._sends):
                await _off_the_loop(self._commit)
        except BaseException:
            self._end([NOT_SENT])
            raise

    def end(self, replies: list[Reply]) -> None:
        """`replies` has one for each time that the client sent the request."""
        for send in self._end(replies):
            send.flush()

    def end_without_blocking(self, replies: list[Reply]) -> None:
        for send in self._end(replies):
            _threads.leave(send.flush)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Goes around the reading of the answer's body."""
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException:
            for send in self._sends:
                send.lose_answer()
            raise

    def _commit(self) -> None:
        for send in self._sends:
            send.commit()

    def _end(self, replies: list[Reply]) -> list[_native.Sending]:
        return [send for send in self._sends if send.end(replies[:-1], replies[-1])]


async def _off_the_loop(work: Callable[[], None]) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return work()  # Another thread may run httpx under trio.
    await _threads.record(work)
