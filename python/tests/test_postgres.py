import asyncio
from urllib.parse import urlsplit

import pytest

from action_journal import Journal, JournalError, Unknown


def test_another_handle_replays_and_the_command_reads_it(url, world, command):
    for _ in range(2):
        with Journal(url) as journal:

            @journal.tool(id="pay:{n}")
            def pay(n: int) -> int:
                world.act("pay")
                return n

            @journal.tool(id="send:{n}")
            async def send(n: int) -> int:
                world.act("send")
                return n

            assert (pay(1), asyncio.run(send(2))) == (1, 2)
            assert sorted(found.id for found in journal.operations()) == ["pay:1", "send:2"]
            assert journal.history("pay:1").state == "done"
    assert world.effects == ["pay", "send"]
    assert "done" in command("--journal", url, "inspect", "pay:1").stdout


def test_password_shows_nowhere(url):
    password = urlsplit(url).password
    with Journal(url) as journal:
        assert journal.path.startswith("postgres://tester@")
        assert password not in f"{journal!r} {journal.path}"
    with pytest.raises(JournalError) as raised:
        Journal(url.replace(password, "wrong-" + password))
    assert raised.value.kind == "io"
    assert password not in f"{raised.value!r} {raised.value}"


def test_killed_call_is_recovered_and_not_repeated(url, program, world):
    killed = program(f"""
        @Journal({url!r}).tool(id="pay:{{n}}")
        def pay(n):
            act()
            os.kill(os.getpid(), signal.SIGKILL)
        pay(1)
    """)
    killed.wait()
    with Journal(url) as journal:

        @journal.tool(id="pay:{n}", wait=60)
        def pay(n):
            world.act()

        with pytest.raises(Unknown):
            pay(1)
        assert [(found.id, found.state) for found in journal.recover()] == [("pay:1", "unknown")]
    assert world.effects == ["effect"]


def test_forked_workers_make_connections_of_their_own(url, program, world):
    parent = program(f"""
        import multiprocessing

        @Journal({url!r}).tool(id="job:{{n}}", wait=60)
        def job(n: int) -> int:
            act(f"job {{n}}")
            return n

        job(0)
        numbers = [n // 4 for n in range(40)]
        with multiprocessing.get_context("fork").Pool(4) as pool:
            assert pool.map(job, numbers, chunksize=1) == numbers
        assert job(10) == 10
    """)
    assert parent.wait() == 0
    assert sorted(world.effects) == sorted(f"job {n}" for n in range(11))
