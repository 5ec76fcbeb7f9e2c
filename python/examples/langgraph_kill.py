"""A LangGraph agent is killed just after the bank has paid. Run again, it finds the refund.

python langgraph_kill.py FOLDER --die
python langgraph_kill.py FOLDER
"""

import os
import signal
import sys
from pathlib import Path

from bank import Bank
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from action_journal import Applied, Inquiry, Journal, NotApplied

folder, dies = Path(sys.argv[1]), "--die" in sys.argv
journal, bank = Journal(folder / "journal"), Bank(folder)


def ask_the_bank(inquiry: Inquiry) -> Applied[dict] | NotApplied:
    order_id, cents = inquiry["order_id"], inquiry["cents"]
    if f"{inquiry['request_id']} {order_id} {cents}" in bank.refunds():
        return Applied({"order_id": order_id, "cents": cents})
    return NotApplied()


@tool
@journal.tool(
    id="refund:{request_id}",
    ignore="runtime",
    reconciler=ask_the_bank,
    settle=60,
    return_message=True,
)
def refund(request_id: str, order_id: str, cents: int, runtime: ToolRuntime) -> dict:
    """Pays a customer's refund request."""
    receipt = bank.refund(request_id, order_id, cents)
    if dies:
        os.kill(os.getpid(), signal.SIGKILL)
    return receipt


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools: object, **options: object) -> "ScriptedModel":
        return self


call = {
    "name": "refund",
    "args": {"request_id": "r-1", "order_id": "order-17", "cents": 5000},
    "id": "call_1",
}
script = [AIMessage("", tool_calls=[call])] if dies else [AIMessage("It is refunded.")]
request = (
    {"messages": [("user", "Pay refund request r-1, for order 17.")]} if dies else None
)  # None resumes.

with SqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
    agent = create_agent(ScriptedModel(messages=iter(script)), [refund], checkpointer=saver)
    state = agent.invoke(request, {"configurable": {"thread_id": "812"}}, durability="sync")
print(state["messages"][-2].content)
