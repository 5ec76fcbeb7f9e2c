import contextlib
import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from action_journal import Unknown

PACKAGE = Path(__file__).parent.parent
RECEIPT = "{'order_id': 'order-17', 'cents': 5000}"
REPLAY = "This was already done, and was not run again. The result then was:"


@pytest.fixture
def example(tmp_path):
    def run(name, *args, ends=0):
        argv = [sys.executable, PACKAGE / "examples" / name, tmp_path, *args]
        process = subprocess.run(argv, stdout=subprocess.PIPE, text=True, timeout=120)
        assert process.returncode == ends
        assert (tmp_path / "refunds.txt").read_text() == "r-1 order-17 5000\n"
        return process.stdout.splitlines()

    return run


def call_ids(journal):
    return [it.call_id for it in journal.history("refund:r-1").events if it.call_id]


def test_langgraph_node_is_resumed_three_times(example, journal):
    assert example("langgraph_resume.py") == [f"{RECEIPT} ['yes', 'yes', 'yes']"]
    assert journal.history("refund:r-1").replays == 3


def test_langgraph_agent_is_killed_after_the_effect(example, journal):
    example("langgraph_kill.py", "--die", ends=-signal.SIGKILL)
    assert journal.history("refund:r-1").status == "interrupted"
    notice, result = example("langgraph_kill.py")
    assert notice == REPLAY
    assert json.loads(result) == {"order_id": "order-17", "cents": 5000}
    assert call_ids(journal) == ["call_1", "call_1"]


def test_openai_agents_model_calls_again_after_a_timeout(example, journal):
    first, notice, second = example("openai_agents_timeout.py")
    assert "timed out" in first
    assert (notice, second) == (REPLAY, '{"order_id":"order-17","cents":5000}')
    assert call_ids(journal) == ["call_1", "call_2"]


def test_pydantic_ai_retries_while_the_first_thread_runs(example, journal):
    first, second = example("pydantic_ai_timeout.py")
    assert "Timed out" in first
    assert second == repr(REPLAY + '\n{"order_id":"order-17","cents":5000}')
    assert len(set(call_ids(journal))) == 2


@pytest.mark.parametrize("asks_first", [False, True])
def test_interrupt_inside_a_tool_reaches_langgraph(journal, world, asks_first):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.errors import GraphInterrupt
    from langgraph.func import entrypoint
    from langgraph.types import Command, interrupt

    @journal.tool(id="pay:{n}", not_applied=[GraphInterrupt] if asks_first else [])
    def pay(n):
        world.act(interrupt("Sure?"))

    @entrypoint(checkpointer=InMemorySaver())
    def graph(n):
        pay(n)

    thread = {"configurable": {"thread_id": "1"}}
    assert "__interrupt__" in graph.invoke(1, thread)
    with contextlib.nullcontext() if asks_first else pytest.raises(Unknown):
        graph.invoke(Command(resume="yes"), thread)
    assert world.effects == ["yes"] * asks_first


def test_frameworks_build_the_same_schema(journal):
    import agents
    import langchain.tools
    import pydantic_ai

    def refund(order_id: str, cents: int = 5, tags: list[str] | None = None) -> dict:
        """Refunds an order.

        Args:
            order_id: As on the invoice.
        """

    def schemas(function):
        return [
            agents.function_tool(function).params_json_schema,
            langchain.tools.tool(function).tool_call_schema.model_json_schema(),
            pydantic_ai.Tool(function).tool_def,
        ]

    assert schemas(journal.tool(id="refund:{order_id}")(refund)) == schemas(refund)


@pytest.mark.parametrize("path", ["README.md", "python/README.md", "docs/python.md"])
def test_first_example_pays_each_request_once_and_the_command_reads_it(command, world, path):
    page = (PACKAGE.parent / path).read_text()
    names = {"bank": SimpleNamespace(refund=lambda *args: world.act() or {"id": "re_1"})}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["refund"]("r-1", "17", 5000) == names["refund"]("r-1", "17", cents=5000)
    assert len(world.effects) == 1
    names["refund"]("r-2", "17", 5000)
    assert len(world.effects) == 2
    shown = command("inspect", "refund:r-1", "--json")
    assert json.loads(shown.stdout)["result"] == {"id": "re_1"}
