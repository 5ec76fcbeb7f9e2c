"""An OpenAI Agents tool times out, and the model calls again. It gets the first call's late result.

python openai_agents_timeout.py FOLDER
"""

import asyncio
import sys
from pathlib import Path

from agents import Agent, RunContextWrapper, Runner, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from bank import Bank

from action_journal import Journal

folder = Path(sys.argv[1])
journal, bank = Journal(folder / "journal"), Bank(folder)
bank_answers = asyncio.Event()


@function_tool(timeout=2)
@journal.tool(id="refund:{request_id}", wait=10, ignore="context", return_message=True)
async def refund(context: RunContextWrapper, request_id: str, order_id: str, cents: int) -> dict:
    """Pays a customer's refund request."""
    receipt = bank.refund(request_id, order_id, cents)
    await bank_answers.wait()  # The money has moved, and the reply is slow.
    return receipt


def call_again(_: object) -> list:
    bank_answers.set()
    return [function_call("refund", args, call_id="call_2")]


set_tracing_disabled(True)
args = {"request_id": "r-1", "order_id": "order-17", "cents": 5000}
model = ScriptedModel(
    [
        [function_call("refund", args, call_id="call_1")],
        ModelStep.respond(call_again),
        [assistant_message("It is refunded.")],
    ]
)
agent = Agent(name="support", model=model, tools=[refund])
result = asyncio.run(Runner.run(agent, "Pay refund request r-1, for order 17."))
for item in result.new_items:
    if item.type == "tool_call_output_item":
        print(item.output)
