"""A failure that is safe to retry looks like the error behind it. One that is not safe does not."""

import asyncio
import dataclasses
import pickle
import urllib.error
import urllib.request

import httpx
import pydantic
import pytest
import tenacity

from action_journal import Failed, NotApplied, Unknown, current_attempt, journaled


def retrying(kind):
    retry = tenacity.retry_if_exception_type(kind)
    return tenacity.retry(retry=retry, stop=tenacity.stop_after_attempt(3), reraise=True)


@pytest.mark.parametrize(
    ("options", "attempts"),
    [
        ({"not_applied": ConnectionError}, 3),
        ({"idempotent": True}, 3),
        ({"idempotent_for": 0}, 1),
        ({}, 1),
    ],
)
def test_tenacity_retries_only_where_that_is_safe(journal, world, options, attempts):
    @retrying(ConnectionError)
    @journal.tool(id="pay:{n}", **options)
    def pay(n):
        world.act()
        raise ConnectionError("no luck")

    with pytest.raises(Failed if "not_applied" in options else Unknown) as raised:
        pay(1)
    is_safe = attempts > 1
    assert len(world.effects) == attempts
    assert raised.value.retry_is_safe == isinstance(raised.value, ConnectionError) == is_safe
    assert ("Do not repeat" in str(raised.value)) != is_safe
    assert ("A retry is safe" in str(raised.value)) == ("idempotent" in options)


@pytest.mark.parametrize("kind", [NotApplied, ConnectionError])
def test_not_applied_is_retried_by_its_own_type_and_by_the_error_that_it_handled(journal, kind):
    @retrying(kind)
    @journal.tool(id="pay:{n}")
    def pay(n):
        try:
            if current_attempt().number < 3:
                raise ConnectionRefusedError
        except ConnectionError:
            raise NotApplied("the bank is closed")  # noqa: B904
        return current_attempt().number

    assert pay(1) == 3


def test_tenacity_retries_what_a_journaled_client_shows_was_refused(journal, bank):
    client = journaled(httpx.Client())

    @retrying(httpx.HTTPError)
    @journal.tool(id="pay:{n}", http=True)
    def pay(n):
        return client.post(bank.url).raise_for_status().json()

    bank.open(429, "pay", "lose")
    assert pay(1) == {"receipt": 1}
    with pytest.raises(Unknown):
        pay(2)
    assert (len(bank.payments), [it.attempts for it in journal.operations()]) == (2, [2, 1])


def test_handler_finds_the_attributes_of_the_error_that_it_names(journal, bank):
    @journal.tool(id="a:{n}", not_applied=httpx.HTTPStatusError)
    def with_httpx(n):
        httpx.post(bank.url).raise_for_status()

    @journal.tool(id="b:{n}", not_applied=urllib.error.HTTPError)
    def with_urllib(n):
        urllib.request.urlopen(bank.url, b"")

    bank.open(429, 429)
    with pytest.raises(httpx.HTTPStatusError) as raised:
        with_httpx(1)
    assert (raised.value.response.status_code, raised.value.request.method) == (429, "POST")
    with pytest.raises(urllib.error.HTTPError) as raised:
        with_urllib(1)
    assert (raised.value.code, raised.value.read()) == (429, b'{"receipt": 0}')
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), urllib.error.HTTPError)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    id: int
    outcome: str


def local_error():
    class Local(KeyError):
        def __new__(cls, *, needed):
            return super().__new__(cls)

        def __init__(self, *, needed):
            self.unpicklable = needed

    return Local(needed=lambda: None)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ConnectionRefusedError(111, "refused"), ConnectionRefusedError),
        (httpx.ConnectError("refused"), httpx.ConnectError),
        (UnicodeDecodeError("ascii", b"\xff", 0, 1, "no"), UnicodeDecodeError),
        (pydantic.ValidationError.from_exception_data("Order", []), ValueError),
        (Frozen(17, "declined"), Frozen),
        (local_error(), KeyError),
        (ExceptionGroup("all", [KeyError()]), KeyError),
    ],
)
def test_failure_of_any_type_is_still_a_failed_that_pickles(journal, error, kind):
    @journal.tool(id="pay:{n}", not_applied=Exception)
    def pay(n):
        raise error

    with pytest.raises(Failed) as raised:
        pay(1)
    assert raised.value.__cause__ is error
    for failed in raised.value, pickle.loads(pickle.dumps(raised.value)):
        assert isinstance(failed, Failed)
        assert isinstance(failed, kind)
        assert (failed.id, failed.outcome, failed.attempts) == ("pay:1", "failed", 1)
        assert failed.message.startswith('"pay:1" failed and had no effect')


def test_celery_task_that_is_bound_retries_itself(journal, world):
    from celery import Celery

    @Celery(set_as_current=False).task(bind=True)
    @journal.tool(id="pay:{n}", not_applied=ConnectionRefusedError)
    def pay(self, n):
        try:
            if not self.request.retries:
                raise ConnectionRefusedError
        except ConnectionError as error:
            raise self.retry(exc=error, countdown=0) from error
        world.act()

    assert pay.apply([1]).successful()
    assert (journal.history("pay:1").attempts, len(world.effects)) == (2, 1)


@pytest.mark.parametrize("is_declared", [False, True])
def test_tool_failed_reaches_pydantic_ai(journal, world, is_declared):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, ToolFailed
    from pydantic_ai.models.function import FunctionModel

    replies = []

    def model(messages, _):
        replies.extend(it for it in messages[-1].parts if it.part_kind == "tool-return")
        return ModelResponse(
            [ToolCallPart("pay", {"n": 1}) if len(replies) < 2 else TextPart("no")]
        )

    agent = Agent(FunctionModel(model))

    @agent.tool_plain
    @journal.tool(id="pay:{n}", not_applied=ToolFailed if is_declared else (), return_message=True)
    def pay(n: int) -> str:
        world.act()
        raise ToolFailed("The card was declined.")

    asyncio.run(agent.run("Pay."))
    assert (replies[0].outcome, replies[0].content) == ("failed", "The card was declined.")
    assert len(world.effects) == (2 if is_declared else 1)
    assert journal.history("pay:1").state == ("failed" if is_declared else "unknown")
