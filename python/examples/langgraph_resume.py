"""LangGraph runs a node again from its start whenever it is resumed. The refund happens once.

python langgraph_resume.py FOLDER
"""

import sys
from pathlib import Path
from typing import TypedDict

from bank import Bank
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from action_journal import Journal

folder = Path(sys.argv[1])
journal, bank = Journal(folder / "journal"), Bank(folder)


@journal.tool(id="refund:{request_id}")
def refund(request_id: str, order_id: str, cents: int) -> dict:
    return bank.refund(request_id, order_id, cents)


class State(TypedDict, total=False):
    request_id: str
    order_id: str
    receipt: dict
    answers: list[str]


def refund_and_follow_up(state: State) -> State:
    receipt = refund(state["request_id"], state["order_id"], 5000)
    questions = ["Tell the customer?", "Close the ticket?", "Ask for a review?"]
    return {"receipt": receipt, "answers": [interrupt(question) for question in questions]}


builder = StateGraph(State).add_node(refund_and_follow_up).add_edge(START, "refund_and_follow_up")
graph = builder.compile(checkpointer=InMemorySaver())
thread = {"configurable": {"thread_id": "ticket-812"}}

state = graph.invoke({"request_id": "r-1", "order_id": "order-17"}, thread)
while "__interrupt__" in state:
    state = graph.invoke(Command(resume="yes"), thread)
print(state["receipt"], state["answers"])
