import asyncio
import contextlib
import fcntl
import inspect
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from action_journal import Applied, Failed, NotApplied, Unknown, current_attempt


@contextlib.contextmanager
def disk_held_up(journal):
    """Holds the append lock, as a stopped process would."""
    log = os.open(f"{journal.path}/log", os.O_RDONLY)
    fcntl.flock(log, fcntl.LOCK_EX)
    try:
        yield
    finally:
        os.close(log)


@pytest.fixture(params=["first call", "later call"])
def warm_up(request):
    """A tool's first call takes a thread. Later ones take tickets."""

    async def warm_up(tool):
        if request.param == "later call":
            await tool(0)

    return warm_up


def test_many_tasks_share_one_effect_for_each_id(journal, world):
    @journal.tool(id="job:{n}", wait=60)
    async def job(n: int) -> str:
        world.act(n)
        await asyncio.sleep(0)
        return current_attempt().operation_id

    async def main():
        return await asyncio.gather(*(job(n % 50) for n in range(400)))

    assert inspect.iscoroutinefunction(job)
    assert asyncio.run(main()) == [f"job:{n % 50}" for n in range(400)]
    assert len(world.effects) == 50


def test_timeout_ends_the_wait_and_the_late_result_is_kept(journal, world, warm_up):
    began, reply = asyncio.Event(), asyncio.Event()

    @journal.tool(id="pay:{n}", wait=60)
    async def pay(n: int) -> str:
        if n:
            world.act()
            began.set()
            await reply.wait()
        return "late"

    async def main():
        await warm_up(pay)
        first = asyncio.create_task(pay(1))
        await began.wait()
        first.cancel()
        with pytest.raises(asyncio.CancelledError):
            await first
        reply.set()
        return await pay(1)

    assert (asyncio.run(main()), len(world.effects)) == ("late", 1)


def test_loop_runs_while_the_disk_is_held_up_and_a_caller_who_left_starts_nothing(
    journal, world, warm_up
):
    @journal.tool(id="pay:{n}", wait=60)
    async def pay(n: int) -> None:
        if n:
            world.act()

    async def main():
        await warm_up(pay)
        with disk_held_up(journal), pytest.raises(TimeoutError):
            await asyncio.wait_for(pay(1), 0.2)
        assert world.effects == []
        await pay(1)

    asyncio.run(main())
    assert len(world.effects) == 1


def test_result_is_kept_if_its_loop_ends_while_the_disk_is_held_up(journal, world, warm_up):
    hold = contextlib.ExitStack()

    @journal.tool(id="pay:{n}", wait=60)
    async def pay(n: int) -> str:
        if n:
            world.act()
            hold.enter_context(disk_held_up(journal))
            returned.set()
        return "receipt"

    async def leave_early():
        await warm_up(pay)
        task = asyncio.create_task(pay(1))
        await returned.wait()
        return task

    returned = asyncio.Event()
    with hold:
        assert asyncio.run(leave_early()).cancelled()
    assert (asyncio.run(pay(1)), len(world.effects)) == ("receipt", 1)


@pytest.mark.parametrize("meanwhile", ["pass", "with suppress(Conflict): await pay(1, 'other')"])
def test_result_is_kept_if_its_loop_never_runs_again(journal, world, program, meanwhile):
    process = program(f"""
        from contextlib import suppress

        @journal.tool(id="pay:{{n}}")
        async def pay(n, note):
            if n:
                act()
                {meanwhile}
                loop.stop()
            return "receipt"

        loop = asyncio.new_event_loop()
        loop.run_until_complete(pay(0, ""))
        task = loop.create_task(pay(1, ""))
        loop.run_forever()
    """)
    assert process.wait(60) == 0
    assert (journal.history("pay:1").state, len(world.effects)) == ("done", 1)


def test_full_default_executor_holds_up_nothing(journal):
    @journal.tool(id="pay:{n}")
    async def pay(n: int) -> int:
        return n

    async def main():
        loop, release = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, release.wait)
        try:
            return await asyncio.wait_for(pay(1), 60)
        finally:
            release.set()

    assert asyncio.run(main()) == 1


def test_attempt_that_its_loop_ends_is_unknown_until_recovery_finds_it(journal, world, warm_up):
    began = asyncio.Event()

    async def look(inquiry):
        await asyncio.sleep(0)
        return Applied(inquiry["n"])

    @journal.tool(id="pay:{n}", reconciler=look, settle=60)
    async def pay(n: int) -> int:
        if n:
            world.act()
            began.set()
            await asyncio.Event().wait()
        return n

    async def leave_early():
        await warm_up(pay)
        task = asyncio.create_task(pay(1))
        await began.wait()
        return task

    asyncio.run(leave_early())
    assert journal.history("pay:1").state == "unknown"
    assert [it.state for it in asyncio.run(journal.recover_async())] == ["done"]
    assert (asyncio.run(pay(1)), len(world.effects)) == (1, 1)


@pytest.mark.parametrize(("error", "outcome"), [(NotApplied, Failed), (TimeoutError, Unknown)])
def test_errors_are_as_for_a_def(journal, error, outcome, warm_up):
    @journal.tool(id="pay:{n}")
    async def pay(n: int) -> None:
        if n:
            raise error

    asyncio.run(warm_up(pay))
    with pytest.raises(outcome) as raised:
        asyncio.run(pay(1))
    assert isinstance(raised.value.__cause__, error)


def test_other_threads_run_while_one_waits_for_the_disk(journal):
    pay = journal.tool(id="pay:{n}", name="pay")(lambda n: n)
    with ThreadPoolExecutor() as pool:
        with disk_held_up(journal):
            waiting = pool.submit(pay, 1)
            with pytest.raises(TimeoutError):
                waiting.result(0.2)
        assert waiting.result() == 1
