"""A Pydantic AI tool times out while its thread runs on. The retry waits for its result.

python pydantic_ai_timeout.py FOLDER
"""

import sys
import threading
from pathlib import Path

from bank import Bank
from pydantic import BaseModel
from pydantic_ai import Agent, ModelMessage, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from action_journal import Journal

folder = Path(sys.argv[1])
journal, bank = Journal(folder / "journal"), Bank(folder)
bank_answers = threading.Event()


def scripted_model(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    last = messages[-1].parts[-1]
    if last.part_kind == "tool-return":
        print(repr(last.content))
        if last.outcome == "success":
            return ModelResponse([TextPart("It is refunded.")])
        threading.Timer(0.3, bank_answers.set).start()
    return ModelResponse(
        [ToolCallPart("refund", {"request_id": "r-1", "order_id": "order-17", "cents": 5000})]
    )


agent = Agent(FunctionModel(scripted_model))


class Receipt(BaseModel):
    order_id: str
    cents: int


@agent.tool(timeout=2)
@journal.tool(id="refund:{request_id}", wait=10, ignore="context", return_message=True)
def refund(context: RunContext, request_id: str, order_id: str, cents: int) -> Receipt:
    """Pays a customer's refund request."""
    receipt = bank.refund(request_id, order_id, cents)
    bank_answers.wait()  # The money has moved, and the reply is slow.
    return Receipt.model_validate(receipt)


agent.run_sync("Pay refund request r-1, for order 17.")
