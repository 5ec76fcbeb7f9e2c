import signal
import subprocess
import sys

import pytest

from action_journal import InProgress, Unknown

SLOW = """
    @journal.tool(id="pay:{n}", wait=600)
    def pay(n):
        act()
        print("acting")
        sys.stdin.readline()
        return "paid"
"""


@pytest.fixture
def pay(journal, world):
    return journal.tool(id="pay:{n}", name="pay")(lambda n: world.act())


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGINT])
def test_death_inside_the_tool_is_unknown(program, world, pay, death):
    worker = program(SLOW + "    pay(1)")
    assert worker.stdout.readline() == "acting\n"
    with pytest.raises(InProgress):
        pay(1)
    worker.send_signal(death)
    assert worker.wait() == -death
    with pytest.raises(Unknown):
        pay(1)
    assert len(world.effects) == 1


@pytest.mark.parametrize(
    "waiting",
    [
        "pay(1)",
        "asyncio.run(journal.tool(id='pay:{n}', name='pay', wait=600)(later)(1))",
        "journal.call('command', {'argv': ['sleep', '600']}, id='sleep')",
        "Journal('journal', policy=Policy()).call('create_dir', {'path': 'a'}, id='a', wait=600)",
        "Journal('journal', policy=Policy(), approver=lambda _: time.sleep(600))"
        ".tool(id='b:{n}', name='b')(lambda n: act())(1)",
    ],
)
def test_ctrl_c_ends_every_kind_of_wait(program, world, waiting):
    holder = program(SLOW + "    pay(1)")
    assert holder.stdout.readline() == "acting\n"
    waiter = program(f"""{SLOW}
    async def later(n):
        act()
    import pydantic.type_adapter, threading
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    {waiting}
    """)
    assert waiter.wait(60) == -signal.SIGINT
    assert len(world.effects) == 1


def test_ctrl_c_at_any_moment_repeats_nothing_and_leaves_no_lock(program, journal, world):
    worker = program("""
        @journal.tool(id="job:{n}", return_message=True)
        def job(n):
            act(str(n))

        job(-1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        kept = []
        for n in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, (n + 1) / 100_000)
                job(n)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt as interrupt:
                kept.append(interrupt)
            assert "in progress" not in (job(n) or "")
        print(len(kept))
    """)
    assert int(worker.stdout.readline()) > 0
    assert len(world.effects) == len(set(world.effects))
    done = {it.id for it in journal.operations(state="done")}
    assert done <= {f"job:{n}" for n in world.effects}
    assert journal.operations(state="failed") == []


def test_forked_workers_share_the_handle_from_before_the_fork(program, world):
    parent = program("""
        import multiprocessing

        @journal.tool(id="job:{n}", wait=60)
        def job(n: int) -> int:
            act(f"job {n}")
            return n

        @journal.tool(id="task:{n}", wait=60)
        async def task(n: int) -> int:
            act(f"task {n}")
            return n

        def both(n):
            return job(n) + asyncio.run(task(n))

        both(0)
        numbers = [n // 4 for n in range(80)]
        with multiprocessing.get_context("fork").Pool(4) as pool:
            assert pool.map(both, numbers, chunksize=1) == [2 * n for n in numbers]
        assert both(20) == 40
    """)
    assert parent.wait(120) == 0
    assert len(world.effects) == len(set(world.effects)) == 42


@pytest.mark.parametrize("first", ["pay(0)", "journal.operations()"])
@pytest.mark.parametrize("warm_up", ["", "pay(-1, '')"])
def test_child_forked_while_another_thread_makes_the_first_call_can_call(
    program, world, warm_up, first
):
    process = program(f"""
        import threading

        @journal.tool(id="pay:{{n}}")
        def pay(n, note="sk- private key :// cookie token"):  # Each cues a pattern.
            act(str(n))

        {warm_up}
        thread, children = threading.Thread(target=lambda: {first}), []
        thread.start()
        while not children or (thread.is_alive() and len(children) < 12):
            time.sleep(0.001)
            children.append(os.fork())
            if children[-1] == 0:
                signal.alarm(60)
                pay(len(children))
                journal.operations()
                os._exit(0)
        print(len(children), *set(os.waitpid(child, 0)[1] for child in children))
    """)
    children, *statuses = process.communicate(timeout=120)[0].split()
    assert statuses == ["0"]
    assert sorted(n for n in map(int, world.effects) if n > 0) == [*range(1, int(children) + 1)]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs both threads on one core")
@pytest.mark.parametrize(
    "use",
    [
        "pay(n)",
        "with suppress(JournalError): journal.history('nothing')",
        "journal.operations(until=datetime.now())",
        "journal.history('pay:-1')",
        "with suppress(Conflict): pay(-1, 'another note')",
        "journal.grant('chat', tool='pay')",
        "journal.call('create_dir', {'path': f'd{n}'}, id=f'dir:{n}')",
    ],
)
def test_child_forked_whenever_a_first_use_lets_go_of_the_gil_can_do_the_same(
    program, journal, use
):
    journal.tool(id="pay:{n}", name="pay")(lambda n, note: None)(-1, "")
    process = program(f"""
        import ctypes, pydantic.type_adapter
        from concurrent.futures import ThreadPoolExecutor
        from contextlib import suppress
        from datetime import datetime

        @journal.tool(id="pay:{{n}}")
        def pay(n, note=""):
            return n, "paid"

        def use(n):
            {use}

        def give_way():
            os.nice(19)
            use(0)

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        sys.setswitchinterval(1)
        sleep_with_the_gil = ctypes.PyDLL(None).usleep
        (turn, give_turn), children = os.pipe(), 0
        first = ThreadPoolExecutor().submit(give_way)
        while not children or (not first.done() and children < 100):
            sleep_with_the_gil(2000)
            children += 1
            if os.fork() == 0:
                os.close(give_turn)
                os.read(turn, 1)
                signal.alarm(60)
                use(children)
                os._exit(0)
            time.sleep(0.0001)
        first.result()
        for _ in range(children):
            os.write(give_turn, b".")
            assert os.wait()[1] == 0
    """)
    assert process.wait(120) == 0


@pytest.mark.parametrize("needs_a_lock", ["logging.getLogger('new')", "pool.submit(int)"])
def test_fork_during_the_first_call_holds_no_lock_that_it_needs(program, world, needs_a_lock):
    process = program(f"""
        import logging, threading
        from concurrent.futures import ThreadPoolExecutor
        from pydantic_core import core_schema

        class Receipt:
            @classmethod
            def __get_pydantic_core_schema__(cls, source, handler):
                loading.set()
                time.sleep(0.3)
                {needs_a_lock}
                return core_schema.any_schema()

        @journal.tool(id="pay:{{n}}")
        def pay(n) -> Receipt:
            act()

        loading, pool = threading.Event(), ThreadPoolExecutor()
        thread = threading.Thread(target=pay, args=[0])
        thread.start()
        loading.wait()
        os.fork() or os._exit(0)
        thread.join()
    """)
    assert (process.wait(30), len(world.effects)) == (0, 1)


def test_call_with_a_model_does_not_wait_for_another_tool_to_load(program, world):
    process = program("""
        import threading
        from pydantic import BaseModel
        from pydantic_core import core_schema

        class Order(BaseModel):
            number: int

        class Receipt:
            @classmethod
            def __get_pydantic_core_schema__(cls, source, handler):
                loading.set()
                paid.wait()
                return core_schema.any_schema()

        @journal.tool(id="pay:{n}")
        def pay(n, order):
            act()

        @journal.tool(id="slow:{n}")
        def slow(n) -> Receipt:
            act()

        loading, paid = threading.Event(), threading.Event()
        pay(0, Order(number=0))
        threading.Thread(target=slow, args=[0]).start()
        loading.wait()
        pay(1, Order(number=1))
        paid.set()
    """)
    assert (process.wait(30), len(world.effects)) == (0, 3)


def test_child_forked_inside_a_tool_neither_records_its_outcome_nor_keeps_its_lock(program, pay):
    parent = program("""
        @journal.tool(id="pay:{n}")
        def pay(n):
            if os.fork():
                time.sleep(600)

        try:
            pay(1)
        except JournalError as error:
            print(error.kind)
            sys.stdin.read()
    """)
    assert parent.stdout.readline() == "stale_handle\n"
    with pytest.raises(InProgress):
        pay(1)
    parent.kill()
    parent.wait()
    with pytest.raises(Unknown):
        pay(1)


def test_approver_is_cancelled_with_its_caller_and_the_program_exits(program, world):
    process = program("""
        async def never(question):
            try:
                asked.put_nowait(question)
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        @Journal("journal", policy=Policy(), approver=never).tool(id="a:{n}")
        async def pay(n):
            act()

        async def main():
            call = asyncio.create_task(pay(1))
            await asked.get()
            call.cancel()
            await cancelled.wait()
            left_waiting.append(asyncio.create_task(pay(2)))
            await asked.get()

        asked, cancelled, left_waiting = asyncio.Queue(), asyncio.Event(), []
        asyncio.new_event_loop().run_until_complete(main())
    """)
    assert (process.wait(60), world.effects) == (0, [])


def test_loop_on_another_thread_records_outcomes_after_the_main_one_has_returned(program, journal):
    process = program("""
        import threading

        @journal.tool(id="a:{n}")
        async def pay(n):
            threading.main_thread().join()

        async def main():
            await pay(1)
            await pay(2)

        threading.Thread(target=asyncio.run, args=[main()]).start()
    """)
    assert process.wait(60) == 0
    assert [operation.state for operation in journal.operations()] == ["done", "done"]


@pytest.mark.parametrize("pool", ["journal-step", "journal-outcome"])
def test_pool_that_cannot_start_a_thread_does_no_work_twice(program, journal, world, pool):
    process = program(
        f"""
        import threading

        start = threading.Thread.start

        def fail_once(thread):
            if not thread.name.startswith({pool!r}):
                return start(thread)
            threading.Thread.start = start
            raise RuntimeError("can't start new thread")

        threading.Thread.start = fail_once

        @journal.tool(id="a:{{n}}")
        async def pay(n):
            act(str(n))

        for n in 1, 2:
            asyncio.run(pay(n))
        """,
        stderr=subprocess.PIPE,
    )
    assert process.communicate(timeout=60) == ("", "")
    assert world.effects == ["1", "2"]
    assert [operation.state for operation in journal.operations()] == ["done", "done"]


def test_outcome_is_recorded_even_if_no_thread_can_start(program, journal):
    process = program("""
        import threading

        def fail(thread):
            raise RuntimeError("can't start new thread")

        @journal.tool(id="pay:{n}")
        async def pay(n):
            threading.Thread.start = fail
            return "paid"

        print(asyncio.run(pay(1)))
    """)
    assert process.communicate(timeout=60)[0] == "paid\n"
    assert [operation.state for operation in journal.operations()] == ["done"]


def test_async_reconciler_serves_a_def_that_is_called_inside_a_loop(program):
    process = program("""
        async def found(inquiry):
            return Applied(5)

        @journal.tool(id="a:{n}", reconciler=found, settle=0, return_message=True)
        def pay(n) -> int:
            raise TimeoutError

        async def main():
            pay(1)
            print(pay(1))

        asyncio.run(main())
    """)
    assert process.stdout.read() == "5\n"


@pytest.mark.parametrize("variable", ["ACTION_JOURNAL", "XDG_STATE_HOME"])
def test_default_journal_is_the_commands_from_any_folder(
    program, world, command, tmp_path, monkeypatch, variable
):
    monkeypatch.delenv("ACTION_JOURNAL")
    monkeypatch.setenv(variable, str(tmp_path / "default"))
    for folder in tmp_path / "here", tmp_path / "there":
        folder.mkdir()
        code = 'Journal().tool(id="pay:{n}", name="pay")(lambda n: act())(1)'
        assert program(code, cwd=folder).wait(120) == 0
    assert len(world.effects) == 1
    assert command("inspect", "pay:1").returncode == 0
