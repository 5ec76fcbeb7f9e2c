"""A person's answer reaches the call that asked for it, and no other."""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from action_journal import Journal, NotApplied, Policy


class State(TypedDict, total=False):
    result: object


class Run:
    """A graph of one node, and a person who answers its questions."""

    def __init__(self, node):
        builder = StateGraph(State).add_node("node", node).add_edge(START, "node")
        self.graph = builder.compile(checkpointer=InMemorySaver())
        self.is_async = asyncio.iscoroutinefunction(node)
        self.asked = []

    def invoke(self, given, thread="1"):
        config = {"configurable": {"thread_id": thread}}
        if self.is_async:
            self.state = asyncio.run(self.graph.ainvoke(given, config))
        else:
            self.state = self.graph.invoke(given, config)
        return self

    def answer(self, answers, *, by_id=False, most=8, thread="1"):
        while "__interrupt__" in self.state and (most := most - 1) >= 0:
            [question] = self.state["__interrupt__"]
            self.asked.append(question.value)
            answer = answers[question.value]
            self.invoke(Command(resume={question.id: answer} if by_id else answer), thread)
        return self


@pytest.fixture
def ask_and_pay(world):
    def refund(order):
        if interrupt(order) != "yes":
            return "refused"
        world.act(order)
        return "paid"

    return refund


@pytest.fixture
def tool(journal):
    return functools.partial(journal.tool, id="refund:{order}", not_applied=GraphInterrupt)


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("answers", ["yes no no", "no yes no", "yes yes yes", "yes no yes"])
@pytest.mark.parametrize("how", ["sync", "async", "gather", "threads"])
def test_each_refund_in_a_node_gets_its_own_answer(tool, ask_and_pay, world, how, answers, by_id):
    answers = dict(zip("abc", answers.split(), strict=True))
    refund = tool()(ask_and_pay)

    @tool(name="refund")
    async def refund_async(order):
        return ask_and_pay(order)

    def sync(_):
        return {"result": [refund(order) for order in "abc"]}

    def threads(_):
        with ThreadPoolExecutor(3) as pool:
            calls = [pool.submit(copy_context().run, refund, order) for order in "abc"]
            return {"result": [call.result() for call in calls]}

    async def in_turn(_):
        return {"result": [await refund_async(order) for order in "abc"]}

    async def gather(_):
        results = await asyncio.gather(*map(refund_async, "abc"), return_exceptions=True)
        for result in results:
            if isinstance(result, Exception):
                raise result
        return {"result": results}

    node = {"sync": sync, "async": in_turn, "gather": gather, "threads": threads}[how]
    run = Run(node).invoke({}).answer(answers, by_id=by_id)
    assert sorted(world.effects) == [order for order in "abc" if answers[order] == "yes"]
    assert run.state["result"] == ["paid" if answers[it] == "yes" else "refused" for it in "abc"]
    assert sorted(run.asked) == ["a", "b", "c"]


def test_node_that_is_resumed_at_once_waits_for_the_calls_that_it_left_behind(
    tool, ask_and_pay, world
):
    has_started, may_go_on = asyncio.Event(), asyncio.Event()

    @tool()
    async def refund(order):
        if order == "a":
            await has_started.wait()
        else:
            has_started.set()
            await may_go_on.wait()
        return ask_and_pay(order)

    async def node(_):
        return {"result": await asyncio.gather(refund("a"), refund("b"))}

    async def main():
        graph, config = Run(node).graph, {"configurable": {"thread_id": "1"}}
        state, asked = await graph.ainvoke({}, config), []
        # The first call of "b" is still running when the node is resumed.
        asyncio.get_running_loop().call_later(0.3, may_go_on.set)
        while "__interrupt__" in state and len(asked) < 4:
            asked.append(state["__interrupt__"][0].value)
            answer = {"a": "no", "b": "yes"}[asked[-1]]
            state = await graph.ainvoke(Command(resume=answer), config)
        return asked, state.get("result")

    assert asyncio.run(main()) == (["a", "b"], ["refused", "paid"])
    assert world.effects == ["b"]


@pytest.mark.parametrize("end", [None, TimeoutError, NotApplied])
def test_nodes_own_questions_keep_their_answers_however_the_tool_ends(tool, end):
    @tool(return_message=True)
    def refund(order):
        assert [interrupt("first"), interrupt("second")] == ["1", "2"]
        if end:
            raise end

    def node(_):
        before = interrupt("before")
        refund("a")
        refund("a")
        return {"result": [before, interrupt("after"), interrupt("last")]}

    answers = {"before": "b", "first": "1", "second": "2", "after": "a", "last": "l"}
    assert Run(node).invoke({}).answer(answers).state["result"] == ["b", "a", "l"]


def test_answer_for_a_refund_that_another_thread_has_paid_goes_to_no_other(
    tool, ask_and_pay, world
):
    refund = tool()(ask_and_pay)
    run = Run(lambda state: {"result": [refund(order) for order in state["result"]]})
    paused = run.invoke({"result": "ab"}).state
    run.invoke({"result": "a"}, "2").answer({"a": "yes"}, thread="2")
    run.state = paused
    assert run.answer({"a": "yes", "b": "no"}).state["result"] == ["paid", "refused"]
    assert run.invoke({"result": "ac"}, "3").answer({"c": "no"}, thread="3").asked == list("aabc")
    assert world.effects == ["a"]


def test_tool_that_is_let_through_later_does_not_take_the_nodes_answer(ask_and_pay, world):
    journal = Journal("journal", policy=Policy())
    refund = journal.tool(id="r:{order}", not_applied=GraphInterrupt, return_message=True)
    refund = refund(ask_and_pay)
    run = Run(lambda _: {"result": [refund("a"), interrupt("close the ticket?")]}).invoke({})
    journal.approve("r:a")
    run.answer({"close the ticket?": "yes"}, most=1)
    assert (world.effects, run.state["__interrupt__"][0].value) == ([], "a")


@pytest.mark.parametrize("through", ["task", "subgraph"])
def test_question_that_a_tool_asks_through_other_graph_code_is_its_own(tool, world, through):
    ask = StateGraph(State).add_node("ask", lambda state: {"result": interrupt(state["result"])})
    subgraph = ask.add_edge(START, "ask").compile()

    @task
    def ask_in_a_task(order):
        return interrupt(order)

    @tool()
    def refund(order):
        if through == "task":
            answer = ask_in_a_task(order).result()
        else:
            answer = subgraph.invoke({"result": order})["result"]
        if answer == "yes":
            world.act(order)

    run = Run(lambda _: {"result": [refund("a"), refund("b")]}).invoke({})
    assert (run.answer({"a": "yes", "b": "no"}).asked, world.effects) == (["a", "b"], ["a"])


def test_tool_with_a_new_id_for_each_call_is_asked_once(tool, ask_and_pay, world):
    refund = tool(id="refund:{$new}")(ask_and_pay)
    run = Run(lambda _: {"result": refund("a")}).invoke({}).answer({"a": "yes"})
    assert (run.asked, world.effects) == (["a"], ["a"])


def test_run_stops_if_a_prune_has_taken_the_record_of_who_asked(tool, ask_and_pay, world, command):
    refund = tool(return_message=True)(ask_and_pay)
    run = Run(lambda _: {"result": [refund("a"), interrupt("b")]}).invoke({})
    run.answer({"a": "yes"}, most=1)
    assert command("prune", "--older-than", "0s").returncode == 0
    with pytest.raises(RuntimeError, match="pruned"):
        run.answer({"b": "no"})
    assert world.effects == ["a"]


def test_pydantic_ai_pays_only_the_refund_that_was_approved(journal, world):
    from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, RunContext
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def model(messages, _):
        calls = [ToolCallPart("refund", {"order": it}, tool_call_id=it) for it in "ab"]
        return ModelResponse(calls if len(messages) == 1 else [TextPart("finished")])

    agent = Agent(FunctionModel(model), output_type=[str, DeferredToolRequests])

    @agent.tool
    @journal.tool(id="refund:{order}", ignore="ctx", not_applied=ApprovalRequired)
    def refund(ctx: RunContext, order: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        world.act(order)
        return "paid"

    paused = agent.run_sync("Refund both.")
    for _ in range(2):
        answers = paused.output.build_results(approvals={"a": True, "b": False})
        resumed = agent.run_sync(
            message_history=paused.all_messages(), deferred_tool_results=answers
        )
        assert (resumed.output, world.effects) == ("finished", ["a"])
