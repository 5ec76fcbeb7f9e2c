"""`not_applied` follows an exception's causes, and only as far as they are proof."""

import asyncio
import contextlib
import functools
import socket
import ssl
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import pytest
import requests
import tenacity
import urllib3

from action_journal import Failed, NotApplied, OutcomeError, Unknown

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the usual certificates is slow.


def with_httpx(url):
    httpx.post(url, follow_redirects=True, verify=TLS).raise_for_status()


async def post(url):
    async with httpx.AsyncClient(follow_redirects=True, verify=TLS) as client:
        (await client.post(url)).raise_for_status()


def with_async_httpx(url):
    asyncio.run(post(url))


def with_streaming_httpx(url):
    with httpx.stream("POST", url, follow_redirects=True, verify=TLS) as reply:
        reply.raise_for_status()


def with_aiohttp(url, method="POST"):
    async def send():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.request(method, url)

    asyncio.run(send())


def with_requests(url):
    requests.post(url).raise_for_status()


def with_urllib(url):
    urllib.request.urlopen(url, b"").close()


def with_urllib3_retries(url):
    retries = urllib3.Retry(total=2, allowed_methods=None, status_forcelist=[500])
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.post(url).raise_for_status()


def with_own_wrapper(url):
    try:
        with_httpx(url)
    except httpx.HTTPError as error:
        raise RuntimeError("the bank failed") from error


CLIENTS = [
    with_httpx,
    with_async_httpx,
    with_streaming_httpx,
    with_aiohttp,
    with_requests,
    with_urllib,
    with_own_wrapper,
]


def is_refusal(error):
    return (getattr(error, "status", None) or error.response.status_code) in (404, 429)


@pytest.fixture
def outcomes(journal):
    """Makes a tool of `work`, and gives a function that calls it and names the outcome."""

    def tool(work, not_applied=ConnectionRefusedError):
        pay = journal.tool(id="pay", name="pay", not_applied=not_applied)(lambda: work())

        def call():
            try:
                pay()
            except OutcomeError as error:
                return error.outcome
            return "done"

        return call

    return tool


@pytest.mark.parametrize("send", [*CLIENTS, with_urllib3_retries])
def test_refused_connection_is_failed_and_the_retry_pays_once(outcomes, bank, send):
    pay = outcomes(lambda: send(bank.url))
    assert pay() == "failed"
    bank.open()
    assert (pay(), pay(), len(bank.payments)) == ("done", "done", 1)


@pytest.mark.parametrize("send", CLIENTS)
def test_unknown_host_is_failed_and_a_connection_error(journal, bank, monkeypatch, send):
    def no_such_host(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    pay = journal.tool(id="pay:{url}", not_applied=ConnectionRefusedError)(send)
    monkeypatch.setattr(socket, "getaddrinfo", no_such_host)
    with pytest.raises(Failed) as raised:
        pay(bank.url.replace("127.0.0.1", "localhost"))
    assert isinstance(raised.value, ConnectionError)


def test_async_tool_is_failed_when_every_address_refuses(journal, bank, monkeypatch):
    twice = socket.getaddrinfo(*bank.socket.getsockname(), type=socket.SOCK_STREAM) * 2
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: twice)
    pay = journal.tool(id="pay:{url}", not_applied=ConnectionRefusedError)(post)
    with pytest.raises(Failed) as raised:
        asyncio.run(pay(bank.url.replace("127.0.0.1", "localhost")))
    assert isinstance(raised.value, ConnectionRefusedError)


@pytest.mark.parametrize("send", CLIENTS)
@pytest.mark.parametrize("ending", ["lose", "redirect"])
def test_payment_before_the_error_stays_unknown(outcomes, bank, closed_url, send, ending):
    bank.open(closed_url if ending == "redirect" else ending)
    declared = [ConnectionError, httpx.ConnectError, requests.ConnectionError]
    pay = outcomes(lambda: send(bank.url), declared)
    assert (pay(), pay(), len(bank.payments)) == ("unknown", "unknown", 1)


@pytest.mark.parametrize("send", CLIENTS)
@pytest.mark.parametrize(
    ("script", "outcome"), [([429], "failed"), ([500], "unknown"), (["redirect", 404], "unknown")]
)
def test_predicate_counts_for_the_only_request(outcomes, bank, send, script, outcome):
    bank.open(*(bank.url if it == "redirect" else it for it in script))
    assert outcomes(lambda: send(bank.url), is_refusal)() == outcome


def in_a_handler(send):
    try:
        send()
    except Exception:
        send()


def in_a_loop(send):
    for left in (1, 0):
        try:
            return send()
        except Exception:
            if not left:
                raise


def after_a_loop(send):
    for _ in range(2):
        try:
            return send()
        except Exception as error:
            last = error
    raise RuntimeError("it gave up") from last


def by_recursion(send, left=1):
    if not left:
        return send()
    with contextlib.suppress(Exception):
        return send()
    return by_recursion(send, left - 1)


def by_tenacity(send, reraise=False):
    tenacity.Retrying(stop=tenacity.stop_after_attempt(2), reraise=reraise)(send)


def in_a_group(send):
    errors = []
    for _ in range(2):
        try:
            send()
        except Exception as error:
            errors.append(error)
    raise ExceptionGroup("both failed", errors)


RETRIES = [in_a_handler, in_a_loop, after_a_loop, by_recursion, by_tenacity, in_a_group]


@pytest.mark.parametrize("retry", [*RETRIES, functools.partial(by_tenacity, reraise=True)])
@pytest.mark.parametrize("declared", [ConnectionRefusedError, httpx.ConnectError])
def test_refusal_after_a_lost_reply_is_unknown(outcomes, bank, retry, declared):
    bank.open("vanish")
    pay = outcomes(lambda: retry(lambda: with_httpx(bank.url)), declared)
    assert (pay(), len(bank.payments)) == ("unknown", 1)


def test_urllib3s_own_retry_after_a_lost_reply_is_unknown_and_says_why(journal, bank):
    bank.open("vanish")
    pay = journal.tool(id="pay:{url}", not_applied=ConnectionRefusedError)(with_urllib3_retries)
    with pytest.raises(Unknown, match="does not count here: it followed a ProtocolError"):
        pay(bank.url)
    assert len(bank.payments) == 1


def test_aiohttps_own_resend_after_a_lost_reply_is_unknown(outcomes, bank):
    pay = outcomes(lambda: with_aiohttp(bank.url, "PUT"))
    assert pay() == "failed"
    bank.open("vanish")
    assert (pay(), len(bank.payments)) == ("unknown", 1)


def two_writes(first, second):
    requests.post(first)
    requests.put(second)


def one_helper_twice(first, second):
    with_urllib(first)
    with_urllib(second)


def each_in_turn(*urls):
    return [with_httpx(url) for url in urls]


@pytest.mark.parametrize("send", [two_writes, one_helper_twice, each_in_turn])
def test_refusal_after_a_write_in_the_same_function_is_unknown(outcomes, bank, closed_url, send):
    bank.open()
    pay = outcomes(lambda: send(bank.url, closed_url))
    assert (pay(), pay(), len(bank.payments)) == ("unknown", "unknown", 1)


@pytest.mark.parametrize("first", CLIENTS)
@pytest.mark.parametrize("ending", ["refused", 429])
def test_refusal_after_a_write_in_a_helper_is_unknown(outcomes, bank, closed_url, first, ending):
    def work():
        first(bank.url)
        with_requests(closed_url if ending == "refused" else bank.url)

    bank.open("pay", 429)
    pay = outcomes(work, [ConnectionRefusedError, is_refusal])
    assert (pay(), pay(), len(bank.payments)) == ("unknown", "unknown", 1)


def test_refused_read_after_a_write_is_unknown(journal, bank, closed_url):
    @journal.tool(id="pay", not_applied=ConnectionRefusedError)
    async def pay():
        await post(bank.url)
        await asyncio.to_thread(requests.get, closed_url)

    bank.open()
    with pytest.raises(Unknown, match="a POST was sent before it"):
        asyncio.run(pay())


def test_what_comes_before_the_only_write_raises_no_doubt(outcomes, bank, closed_url):
    async def pay(is_new):
        for _ in range(2):
            await asyncio.sleep(0)
        async with httpx.AsyncClient(verify=TLS) as client:
            await client.get(bank.url)
            await client.put(closed_url) if is_new else await client.post(closed_url)
            await client.post(bank.url)

    bank.open(404)
    assert outcomes(lambda: asyncio.run(pay(False)))() == "failed"


def test_error_while_handling_a_refusal_is_unknown(outcomes, bank, closed_url):
    bank.open("lose")
    urls = iter([closed_url, bank.url])
    pay = outcomes(lambda: in_a_handler(lambda: with_httpx(next(urls))))
    assert (pay(), len(bank.payments)) == ("unknown", 1)


def test_refusals_that_are_all_in_sight_are_failed(outcomes, closed_url):
    def both_refused():
        raise ExceptionGroup("both", [ConnectionRefusedError(), ConnectionRefusedError()])

    assert outcomes(lambda: in_a_handler(lambda: with_httpx(closed_url)))() == "failed"
    assert outcomes(both_refused)() == "failed"


async def in_a_task_group(*works):
    async with asyncio.TaskGroup() as group:
        [group.create_task(work) for work in works]


async def gathered(*works):
    await asyncio.gather(*works)


async def in_threads(*works):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(asyncio.run, works))


@pytest.mark.parametrize("together", [in_a_task_group, gathered, in_threads])
def test_refusal_beside_a_task_that_paid_is_unknown(outcomes, world, closed_url, together):
    async def pay():
        world.act()

    call = outcomes(lambda: asyncio.run(together(pay(), post(closed_url))))
    assert (call(), call(), len(world.effects)) == ("unknown", "unknown", 1)


def test_error_that_the_caller_is_handling_is_no_part_of_the_attempt(outcomes, closed_url):
    try:
        raise TimeoutError
    except TimeoutError:
        assert outcomes(lambda: with_requests(closed_url))() == "failed"


class Declined(Exception):
    pass


@pytest.mark.parametrize(
    ("outer", "inner", "declared", "outcome"),
    [
        (RuntimeError, Declined, Declined, "failed"),
        (Declined, TimeoutError, Declined, "failed"),
        (NotApplied, TimeoutError, (), "failed"),
        (RuntimeError, NotApplied, (), "unknown"),
        (RuntimeError, ValueError, ValueError, "unknown"),
        (Declined, ValueError, lambda error: not isinstance(error, Declined), "unknown"),
    ],
)
def test_cause_counts_only_if_it_was_meant(outcomes, outer, inner, declared, outcome):
    def work():
        raise outer from inner()

    assert outcomes(work, declared)() == outcome


@pytest.mark.parametrize("declared", [ConnectionError, lambda error: error.errno])
def test_inner_tools_refusal_does_not_speak_for_the_outer(
    journal, outcomes, world, closed_url, declared
):
    mail = journal.tool(id="mail:{url}", not_applied=ConnectionRefusedError)(with_httpx)
    checkout = outcomes(lambda: world.act() or mail(closed_url), declared)
    assert (checkout(), checkout(), len(world.effects)) == ("unknown", "unknown", 1)


@pytest.mark.parametrize("mistake", ["ConnectionError", int, post, ValueError()])
def test_what_is_no_exception_type_or_predicate_is_refused(journal, mistake):
    with pytest.raises(TypeError, match="not_applied= takes"):
        journal.tool(id="pay", not_applied=mistake)
